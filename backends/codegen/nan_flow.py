"""Where a NaN must be made canonical.

Hardware picks its own NaN bits. Fixing them after every op is slow, and would hide contraction from the
negative controls, so it is put off until the bits can be seen. A value is *loose* if any NaN in it stands
for the canonical one, whatever its bits are now.
"""

from collections.abc import Iterable, Iterator

from conformance.ops.ir import nodes as ir
from conformance.ops.ir.uniformity import reachable

_EXACT = object()


class NanFlow:
    def __init__(self, parameters: Iterable[ir.Var], body: ir.Block) -> None:
        flows_into: dict[object, list[object]] = {_EXACT: [parameter.name for parameter in parameters]}
        for statement in ir.statements(body):
            if isinstance(statement, ir.Let | ir.Assign) and statement.value.type.kind == "float":
                for source in _sources(statement.value):
                    flows_into.setdefault(source, []).append(statement.name)
        self._exact = reachable([_EXACT], flows_into)

    def is_loose(self, expr: ir.Expr) -> bool:
        return expr.type.kind == "float" and self._exact.isdisjoint(_sources(expr))


def _sources(expr: ir.Expr) -> Iterator[object]:
    """Lists what could put a NaN with meaningful bits into a float expression."""
    match expr:
        case ir.Var(name):
            yield name
        case ir.Const(t, bits):
            if bits & (t.sign_bit - 1) > t.infinity_bits and bits != t.nan_bits:
                yield _EXACT
        case ir.Apply(op, operands) if op.name == "select":
            yield from _sources(operands[1])
            yield from _sources(operands[2])
        case ir.Apply(op) if not op.moves_bits:
            pass
        case _:
            yield _EXACT

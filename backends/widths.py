"""Which programs can run as the lanes of vectors: those whose threads share nothing and never diverge."""

from collections.abc import Iterator

from conformance.backends.dialects import Dialect
from conformance.ops import ir
from conformance.ops.errors import Unsupported

WIDTHS = (1, 2, 4, 8, 16)


def check_width(program: ir.Program, dialect: Dialect, width: int) -> None:
    if width == 1:
        return
    if dialect.vector_ops is None:
        raise Unsupported(
            "unsupported-width", "its language has no vector arithmetic, so the width must be 1"
        )
    for obstacle in _obstacles(program):
        raise Unsupported("unsupported-width", f"a program with {obstacle} is lowered only at width 1")


def _obstacles(program: ir.Program) -> Iterator[str]:
    if any(buffer.role == "shared" for buffer in program.buffers):
        yield "shared memory"
    for statement in ir.statements(program.body):
        if isinstance(statement, ir.If | ir.Atomic | ir.Barrier):
            yield "a branch, an atomic or a barrier"
        if isinstance(statement, ir.Loop) and not (
            isinstance(statement.count, ir.Const) or statement.count in program.scalars
        ):
            yield "a computed loop count"
    nodes = ir.nodes_in(program.body)
    opened: set[ir.Op] = set()
    for node in nodes:  # which grows by each composed op's definition
        if isinstance(node, ir.Load | ir.Lookup):
            yield "a load or a table"
        elif isinstance(node, ir.Index) and node.kind != "global_id":
            yield node.kind
        elif isinstance(node, ir.Apply) and node.op.body and node.op not in opened:
            opened.add(node.op)
            nodes += ir.postorder(node.op.body)

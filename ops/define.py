"""How the library's modules declare an op."""

from collections.abc import Callable

from conformance.ops.ir import Expr, Op
from conformance.ops.registry import INTERNAL_OPS, OPS
from conformance.ops.types import Array, Type, canonical
from conformance.ops.values import Value, expr_of


def define(
    name: str,
    operands: tuple[Type, ...],
    result: Type,
    meaning: Callable[..., Array],
    definition: Callable[..., Value] | None = None,
    *,
    moves_bits: bool = False,
    internal: bool = False,
) -> None:
    """Add an op. The NaN policy stands here alone: only ops that move bits keep a payload."""

    def canonical_meaning(*arrays: Array) -> Array:
        return canonical(meaning(*arrays), result)

    def body() -> Expr:
        assert definition is not None
        return expr_of(definition(*map(Value, op.parameters)), result, op.id)

    op = Op(
        id=f"{name}.{operands[-1]}",
        operands=operands,
        result=result,
        meaning=canonical_meaning if result.is_float and not moves_bits else meaning,
        definition=body if definition else None,
        moves_bits=moves_bits,
    )
    (INTERNAL_OPS if internal else OPS)[op.id] = op

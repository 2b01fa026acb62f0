"""How the library's modules declare an op."""

from collections.abc import Callable

from conformance.ops.ir.nodes import Expr
from conformance.ops.ir.types import Array, Type, canonical
from conformance.ops.ir.values import Value, expr_of
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS
from conformance.ops.library.scalar import ScalarOp

SCALAR_OPS: dict[str, ScalarOp] = {}


def define(
    name: str,
    operands: tuple[Type, ...],
    result: Type,
    oracle: Callable[..., Array],
    definition: Callable[..., Value] | None = None,
    *,
    moves_bits: bool = False,
    internal: bool = False,
) -> None:
    """Adds an op. The NaN policy stands here alone: only ops that move bits keep a payload."""

    def canonical_oracle(*arrays: Array) -> Array:
        return canonical(oracle(*arrays), result)

    def body() -> Expr:
        assert definition is not None
        return expr_of(definition(*map(Value, op.parameters)), result, op.id)

    op = ScalarOp(
        id=f"{name}.{operands[-1]}",
        operands=operands,
        result=result,
        oracle=canonical_oracle if result.is_float and not moves_bits else oracle,
        definition=body if definition else None,
        moves_bits=moves_bits,
    )
    if internal:
        INTERNAL_OPS[op.id] = op
    else:
        OPS[op.id] = SCALAR_OPS[op.id] = op

"""OpenCL C's relational functions. On scalars true is 1, and in a vector it is all ones."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from conformance.commands.builtins.function import VECTORS, WIDTHS, Builtin, Operands
from conformance.commands.builtins.promises import exactly, fixed, same_bits
from conformance.commands.builtins.rows.integers import INTEGER_TYPES
from conformance.ops.ir.types import F16, F32, F64, I32, Array, Type, bits_of
from conformance.ops.oracles.allowed import Allowed

FLOAT_TYPES = (F32, F64, F16)

_TESTS: dict[str, Callable[..., Array]] = {
    "isequal": lambda t, x, y: x == y,
    "isnotequal": lambda t, x, y: x != y,
    "isgreater": lambda t, x, y: x > y,
    "isgreaterequal": lambda t, x, y: x >= y,
    "isless": lambda t, x, y: x < y,
    "islessequal": lambda t, x, y: x <= y,
    "islessgreater": lambda t, x, y: (x < y) | (x > y),
    "isordered": lambda t, x, y: (x == x) & (y == y),
    "isunordered": lambda t, x, y: np.isnan(x) | np.isnan(y),
    "isfinite": lambda t, x: np.isfinite(x),
    "isinf": lambda t, x: np.isinf(x),
    "isnan": lambda t, x: np.isnan(x),
    "isnormal": lambda t, x: np.isfinite(x) & (np.abs(x) >= 2.0 ** (1 - t.bias)),
    "signbit": lambda t, x: np.signbit(x),
}


def _truths(result: Type, true: int, test: Callable[..., Array], *operands: Array) -> Allowed:
    return exactly(result, test(*operands) * true)


def tests_of(name: str, test: str, t: Type, family: str = "relational", *outputs: str) -> Iterator[Builtin]:
    """Gives a test's row for scalars and its row for vectors."""
    types = (t,) * (_TESTS[test].__code__.co_argcount - 1)
    for result, true, widths in ((I32, 1, WIDTHS[:1]), (t.signed, -1, VECTORS)):
        rule = fixed(types, partial(_truths, result, true, partial(_TESTS[test], t)))
        yield Builtin(name, family, types, (result,), rule, outputs, widths=widths)


def _over_lanes(reduce: Callable[..., Array], width: int, x: Array) -> Allowed:
    return exactly(I32, reduce((x < 0).reshape(-1, width), axis=1).repeat(width))


def _few_signs_apart(t: Type, width: int, x: Array) -> Operands:
    """Leaves a third of the vectors as they are. In the rest all signs agree, or all but one lane's."""
    vector, lane = np.divmod(np.arange(len(x)), width)
    is_set = (vector % 3 == 1) ^ (lane == vector // 3 % (width + 1))
    forced = bits_of(x) & (t.sign_bit - 1) | is_set * t.bits_dtype.type(t.sign_bit)
    return (np.where(vector % 3 == 2, x, t.from_bits(forced)),)


def _reductions(t: Type) -> Iterator[Builtin]:
    for name, reduce in (("any", np.any), ("all", np.all)):
        for width in WIDTHS:
            rule, shape = (
                fixed((t,), partial(_over_lanes, reduce, width)),
                partial(_few_signs_apart, t, width),
            )
            call = f"({{R0}}){name}({{0}})"  # in every lane
            yield Builtin(name, "relational", (t,), (I32,), rule, (call,), widths=(width,), shape=shape)


def _selected(least: int, a: Array, b: Array, mask: Array) -> Array:
    return np.where(mask >= least, b, a)


def _choices(t: Type) -> Iterator[Builtin]:
    blend = same_bits(t, lambda a, b, mask: a & ~mask | b & mask)
    yield Builtin("bitselect", "relational", (t, t, t), (t,), blend, never_flushed=(t,))
    for mask in (t.signed, t.unsigned):
        for widths, least in ((WIDTHS[:1], 1), (VECTORS, t.sign_bit)):
            yield Builtin(
                "select",
                "relational",
                (t, t, mask),
                (t,),
                same_bits(t, partial(_selected, least)),
                widths=widths,
                overload=f"{mask.kind} mask",
                never_flushed=(t,),
            )


def rows() -> Iterator[Builtin]:
    for t in FLOAT_TYPES:
        for name in _TESTS:
            yield from tests_of(name, name, t)
    for t in (*INTEGER_TYPES, *FLOAT_TYPES):
        yield from _reductions(t) if t.is_signed else ()
        yield from _choices(t)

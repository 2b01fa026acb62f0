"""The elementary functions in the IR: f64 arithmetic with no branch and no table, rounded to f32 once."""

from collections.abc import Callable, Sequence

from conformance.ops.elementary import constants
from conformance.ops.types import F32, F64
from conformance.ops.values import Value, const, from_bits, to_bits

# Adding this to a number below 2^51 rounds it to a whole one, which the sum's low bits then hold.
_ROUNDER = 1.5 * 2.0**52


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = const(F64, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _clamped(x: Value, limit: float) -> Value:
    return (x < -limit).select(-limit, (x > limit).select(limit, x))


def exp(a: Value) -> Value:
    x = _clamped(a, 110).to(F64)
    shifted = x.fma(constants.LOG2_E, _ROUNDER + F64.bias)
    whole = shifted - (_ROUNDER + F64.bias)
    rest = whole.fma(-constants.LN_2[1], whole.fma(-constants.LN_2[0], x))
    return (_horner(rest, (1, *constants.EXP)) * from_bits(to_bits(shifted) << 52, F64)).to(F32)


def rsqrt(a: Value) -> Value:
    return (1 / a.to(F64).sqrt()).to(F32)


DEFINITIONS: dict[str, Callable[..., Value]] = {f.__name__: f for f in (exp, rsqrt)}

"""The kinds of promise that a specification makes: fixed bytes, correct rounding, a bound, or nothing."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import gmpy2
import numpy as np

from conformance.commands.builtins.function import Outputs, Profile, Promise, Rule
from conformance.ops.ir.types import Array, Type, bits_of, canonical
from conformance.ops.oracles.allowed import ANYTHING, Allowed, ranks_of
from conformance.ops.oracles.formats import rounded, widened

Real = Callable[..., Any]  # a function of MPFR's numbers, which rounds as the current context says
MODES = {"rte": gmpy2.RoundToNearest, "rtz": gmpy2.RoundToZero, "rtp": gmpy2.RoundUp, "rtn": gmpy2.RoundDown}
_EXTRA_BITS = 64


def as_numbers(types: Sequence[Type], operands: Sequence[Array]) -> list[Array]:
    """Gives floats as f64, and leaves integers as they are."""
    return [widened(t, x) if t.is_float else x for t, x in zip(types, operands, strict=True)]


def exactly(t: Type, values: Array, *, any_zero: Array | bool = False) -> Allowed:
    """Allows these numbers of the type alone. A NaN may be any NaN."""
    if not t.is_float:
        return Allowed(t, values.astype(t.dtype))
    best = canonical(rounded(t, values.astype(np.float64)), t)
    ranks, either = ranks_of(best, t), (values == 0) & any_zero
    return Allowed(t, best, ((np.where(either, -1, ranks), np.where(either, 0, ranks)),))


def ranges_of(allowed: Allowed) -> tuple[tuple[Array, Array], ...]:
    return allowed.ranges or ((ranks_of(allowed.best, allowed.type),) * 2,)


def one_of(first: Allowed, *others: Allowed) -> Allowed:
    return Allowed(first.type, first.best, tuple(r for each in (first, *others) for r in ranges_of(each)))


def open_where(where: Array | bool, allowed: Allowed) -> Allowed:
    """Allows anything in these cases."""
    own = ranks_of(allowed.best, allowed.type)
    free = np.where(where, ANYTHING[0], own), np.where(where, ANYTHING[1], own)
    return Allowed(allowed.type, allowed.best, (*allowed.ranges, free))


def fixed(types: Sequence[Type], compute: Callable[..., Allowed | Outputs], *, rounds: bool = False) -> Rule:
    """Promises what `compute` gives, which takes floats as f64."""

    def allowed(*operands: Array) -> Outputs:
        with np.errstate(all="ignore"):
            found = compute(*as_numbers(types, operands))
        return found if isinstance(found, tuple) else (found,)

    return lambda _: Promise("specification", "", allowed, rounds)


def same_bits(t: Type, compute: Callable[..., Array]) -> Rule:
    """Promises the very bits that `compute` makes of the operands' bits, even those of a NaN."""

    def allowed(*operands: Array) -> Outputs:
        return (Allowed(t, t.from_bits(compute(*map(bits_of, operands)))),)

    return lambda _: Promise("specification", "", allowed)


@cache
def _format(t: Type, mode: int) -> Any:
    least = 2 - t.bias - t.fraction_bits  # MPFR's significands lie in [1/2, 1)
    return gmpy2.context(precision=t.precision, emin=least, emax=t.bias + 1, subnormalize=True, round=mode)


def true_values(real: Real, t: Type, numbers: Sequence[Array], mode: int = gmpy2.RoundAwayZero) -> list[Any]:
    """Computes a function with 64 bits to spare. Rounding outward keeps each result in its own binade."""
    with gmpy2.context(precision=t.precision + _EXTRA_BITS, round=mode):
        columns = [list(map(gmpy2.mpfr, x.tolist())) for x in numbers]
        return list(map(real, *columns))


def round_once(real: Real, t: Type, numbers: Sequence[Array], mode: str = "rte") -> Array:
    """Gives a function's correctly rounded values, as f64."""
    with gmpy2.context(precision=_EXTRA_BITS):
        columns = [list(map(gmpy2.mpfr, x.tolist())) for x in numbers]
    with gmpy2.context(_format(t, MODES[mode])):
        values = list(map(real, *columns))
    return np.array(list(map(float, values)), np.float64)


def _flushed(real: Real, t: Type, numbers: Sequence[Array], nearest: Array) -> Allowed:
    """Allows either zero where a value is subnormal before it is rounded, even to zero or to a normal one."""
    least, is_tiny = 2.0 ** (1 - t.bias), np.zeros(len(nearest), np.bool_)
    small = np.abs(nearest) <= least
    ends = np.abs([round_once(real, t, [x[small] for x in numbers], mode) for mode in ("rtn", "rtp")])
    is_tiny[small] = (ends.min(axis=0) < least) & (ends.max(axis=0) > 0)
    return exactly(t, np.where(is_tiny, 0.0, nearest), any_zero=is_tiny)


def correctly_rounded(types: Sequence[Type], t: Type, real: Real, mode: str = "") -> Rule:
    """Promises one rounding of `real`, which is a single operation of MPFR. No mode means the device's."""

    def promise(profile: Profile) -> Promise:
        modes = [mode or "rte", *["rtz"] * (not mode and bool(profile.toward_zero & {t, *types}))]

        def allowed(*operands: Array) -> Outputs:
            numbers = as_numbers(types, operands)
            values = [round_once(real, t, numbers, m) for m in modes]
            zeros = [_flushed(real, t, numbers, values[0])] if t in profile.flushed else []
            return (one_of(*(exactly(t, x) for x in values), *zeros),)

        return Promise("specification", "correctly rounded", allowed)

    return promise


def _ulp(value: Any, t: Type) -> Any:
    """Gives the gap between the two floats that are nearest to a finite value."""
    exponent, significand = gmpy2.frexp(value)
    binade = exponent - 1 - (abs(significand) == 0.5) if value else -t.bias
    return gmpy2.exp2(min(max(binade, 1 - t.bias), t.bias) - t.fraction_bits)


def around(t: Type, values: Sequence[Any], reach: Callable[[Any], Any]) -> Allowed:
    """Allows each float that is within reach of the true value. Infinity stands at the next power of two."""
    near, up, down = (_format(t, MODES[mode]) for mode in ("rte", "rtp", "rtn"))
    rows = []
    with gmpy2.context(precision=t.precision + 2 * _EXTRA_BITS):
        beyond = gmpy2.exp2(t.bias + 1)
        for value in values:
            best = low = high = float(near.plus(value))
            if gmpy2.is_finite(value):
                distance = reach(value)
                low = -np.inf if value - distance <= -beyond else float(up.sub(value, distance))
                high = np.inf if value + distance >= beyond else float(down.add(value, distance))
                low, high = min(low, best), max(high, best)
            rows.append((best, low, high))
    bests, lows, highs = (rounded(t, column) for column in np.array(rows, np.float64).reshape(-1, 3).T.copy())
    least, most = ranks_of(lows, t), ranks_of(highs, t)
    # Both zeros are equally far from anything.
    ends = np.where(least == 0, -1, least), np.where(most == -1, 0, most)
    return Allowed(t, canonical(bests, t), (ends,))


def within_ulps(
    types: Sequence[Type],
    t: Type,
    real: Real,
    ulps: float | None,
    unlisted: Callable[..., Array] | None = None,
) -> Callable[..., Outputs]:
    """Allows an error of so many ulp, or of any size, except in the edge cases whose results are prescribed.

    Those are the cases whose true result is zero, infinite or a NaN, and those in which an operand is zero or
    infinite, or a base is one, and the result is a float. `unlisted` finds the few that the lists leave out.
    """

    def allowed(*operands: Array) -> Outputs:
        values = true_values(real, t, numbers := as_numbers(types, operands))
        found = around(t, values, lambda value: (ulps or 0) * _ulp(value, t))
        best, ((low, high),) = widened(t, found.best), found.ranges
        is_exact = np.array([value == x for value, x in zip(values, best.tolist(), strict=True)], np.bool_)
        at_edge = np.logical_or.reduce([(x == 0) | ~np.isfinite(x) for x in numbers])
        at_edge |= (best == 0) | np.isinf(best) | ((numbers[0] == 1) & (real.__name__ in ("power", "powr")))
        is_fixed = np.isnan(best) | (is_exact & at_edge & ~(unlisted(*numbers) if unlisted else np.False_))
        own = ranks_of(found.best, t)
        if not ulps:
            low, high = (np.full(len(best), end) for end in ANYTHING)
        return (Allowed(t, found.best, ((np.where(is_fixed, own, low), np.where(is_fixed, own, high)),)),)

    return allowed


def bounded(
    types: Sequence[Type],
    t: Type,
    real: Real,
    ulps: float | None,
    unlisted: Callable[..., Array] | None = None,
) -> Promise:
    """Promises a bound in ulp. With None, only the edge cases are promised."""
    words = f"within {ulps:g} ulp" if ulps else "right in the edge cases, with no bound elsewhere"
    return Promise("bound", words, within_ulps(types, t, real, ulps, unlisted), rounds=True)


def within_distance(types: Sequence[Type], t: Type, real: Real, distance: str) -> Promise:
    def allowed(*operands: Array) -> Outputs:
        return (around(t, true_values(real, t, as_numbers(types, operands)), lambda _: gmpy2.mpfr(distance)),)

    return Promise("bound", f"within {distance}", allowed, rounds=True)


def unpromised(types: Sequence[Type], t: Type, real: Real) -> Promise:
    """Promises nothing. The nearest float is worked out only to give the digest something to start from."""

    def allowed(*operands: Array) -> Outputs:
        values = true_values(real, t, as_numbers(types, operands))
        return (open_where(True, around(t, values, lambda _: 0)),)

    return Promise(
        "first-run", "its accuracy is left to the implementation, so it only has to repeat", allowed
    )

"""The real functions that gmpy2 lacks, with the edge cases that OpenCL C and CUDA give them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import gmpy2
from gmpy2 import const_pi, inf, is_finite, is_infinite, is_integer, is_nan, mpfr, nan

_WORKING_BITS = 256


def _composed(steps: Callable[..., Any]) -> Callable[..., Any]:
    """Takes several steps so precisely that a result which is a float comes out as that very float."""

    @wraps(steps)
    def function(*operands: Any) -> Any:
        precision = gmpy2.get_context().precision
        with gmpy2.context(precision=_WORKING_BITS):
            value = steps(*operands)
            return mpfr(value, precision)

    return function


def power(x: Any, y: Any) -> Any:
    return x**y


def powr(x: Any, y: Any) -> Any:
    is_indeterminate = (y == 0 and (x == 0 or is_infinite(x))) or (x == 1 and is_infinite(y))
    return nan() if x < 0 or is_nan(x) or is_nan(y) or is_indeterminate else abs(x) ** y


@_composed
def rootn(x: Any, n: Any) -> Any:
    if n == 0 or (x < 0 and n % 2 == 0):
        return nan()
    root = gmpy2.rootn(x if n % 2 else abs(x), abs(int(n)))
    return root if n > 0 else 1 / root


def rsqrt(x: Any) -> Any:
    return 1 / x if x == 0 else gmpy2.rec_sqrt(x)


def divide(x: Any, y: Any) -> Any:
    return x / y


def reciprocal(x: Any) -> Any:
    return 1 / x


def lgamma(x: Any) -> Any:
    return gmpy2.lgamma(x)[0]


@_composed
def sinpi(x: Any) -> Any:
    if not is_finite(x):
        return nan()
    if is_integer(x):
        return gmpy2.copy_sign(mpfr(0), x)
    whole = gmpy2.rint(x)
    return gmpy2.sin(const_pi() * (x - whole)) * (-1 if whole % 2 else 1)


@_composed
def cospi(x: Any) -> Any:
    if not is_finite(x):
        return nan()
    whole = gmpy2.rint(x)
    return (
        mpfr(0) if abs(x - whole) == 0.5 else gmpy2.cos(const_pi() * (x - whole)) * (-1 if whole % 2 else 1)
    )


@_composed
def tanpi(x: Any) -> Any:
    if not is_finite(x):
        return nan()
    if is_integer(x):
        return gmpy2.copy_sign(mpfr(0), -x if x % 2 else x)
    if is_integer(2 * x):
        return inf(-1 if gmpy2.floor(x) % 2 else 1)
    return gmpy2.tan(const_pi() * (x - gmpy2.rint(x)))


@_composed
def asinpi(x: Any) -> Any:
    return gmpy2.asin(x) / const_pi()


@_composed
def _over_pi(angle: Callable[..., Any], *operands: Any) -> Any:
    return angle(*operands) / const_pi()


def _just_beyond(value: Any) -> Any:
    """Moves a half outward, for a true value that is too little beyond it to show, but has a larger ulp."""
    return (gmpy2.next_above if value > 0 else gmpy2.next_below)(value) if abs(value) == 0.5 else value


def acospi(x: Any) -> Any:
    value = _over_pi(gmpy2.acos, x)
    return _just_beyond(value) if x < 0 else value


def atanpi(x: Any) -> Any:
    return _over_pi(gmpy2.atan, x)


def atan2pi(y: Any, x: Any) -> Any:
    value = _over_pi(gmpy2.atan2, y, x)
    return _just_beyond(value) if x < 0 and is_finite(y) else value


@_composed
def degrees(x: Any) -> Any:
    return x * 180 / const_pi()


@_composed
def radians(x: Any) -> Any:
    return x * const_pi() / 180


@_composed
def mix(x: Any, y: Any, a: Any) -> Any:
    return x + (y - x) * a


@_composed
def smoothstep(low: Any, high: Any, x: Any) -> Any:
    t = mpfr(0) if x <= low else mpfr(1) if x >= high else (x - low) / (high - low)
    return t * t * (3 - 2 * t)

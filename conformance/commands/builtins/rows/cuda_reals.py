"""The real functions of CUDA that neither MPFR nor OpenCL C has. Each works at the context's precision."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import gmpy2
from gmpy2 import const_pi, copy_sign, erf, erfc, exp, inf, is_infinite, is_nan, mpfr, nan, sqrt

_SETTLED = 2.0**-45  # after a step of Newton's that is this small, about 90 bits are right
_ASYMPTOTIC = 4096  # from here four terms of erfcx's series give 90 bits
_BESSEL_OVERFLOWS = 800


def rcbrt(x: Any) -> Any:
    return 1 / gmpy2.cbrt(x)


def rhypot(x: Any, y: Any) -> Any:
    return 1 / gmpy2.hypot(x, y)


def norm3d(x: Any, y: Any, z: Any) -> Any:
    return gmpy2.hypot(gmpy2.hypot(x, y), z)


def rnorm3d(x: Any, y: Any, z: Any) -> Any:
    return 1 / norm3d(x, y, z)


def j1(x: Any) -> Any:
    return 1 / x if is_infinite(x) else gmpy2.j1(x)


def normcdf(x: Any) -> Any:
    return erfc(-x / sqrt(2)) / 2


def erfcx(x: Any) -> Any:
    if x > _ASYMPTOTIC:
        u = 1 / (2 * x * x)
        return (1 - u * (1 - 3 * u * (1 - 5 * u))) / (x * sqrt(const_pi()))
    return exp(x * x) * erfc(x)


def _root(y: Any, step: Callable[[Any], Any]) -> Any:
    while abs(change := step(y)) > _SETTLED * abs(y):
        y += change
    return y + change


def _slope(y: Any) -> Any:
    """Gives the derivative of erf."""
    return 2 * exp(-y * y) / sqrt(const_pi())


def _rough_erfcinv(x: Any) -> Any:
    return -NormalDist().inv_cdf(max(float(x / 2), 5e-324)) / sqrt(2)


def erfinv(x: Any) -> Any:
    if not abs(x) <= 0.5:
        return copy_sign(erfcinv(1 - abs(x)), x)
    start = x / _slope(0) if abs(x) < 1e-3 else _rough_erfcinv(1 - x)
    return _root(start, lambda y: (x - erf(y)) / _slope(y)) if x else x


def erfcinv(x: Any) -> Any:
    if not 0 <= x <= 2:
        return nan()
    if x >= 0.5:
        return erfinv(1 - x) if x <= 1.5 else -erfcinv(2 - x)

    def step(y: Any) -> Any:
        tail = erfc(y)
        return gmpy2.log(tail / x) * tail / _slope(y)

    return _root(_rough_erfcinv(x), step) if x else inf()


def normcdfinv(x: Any) -> Any:
    return -sqrt(2) * erfcinv(2 * x)


def _modified_bessel(order: int, x: Any) -> Any:
    if is_nan(x) or is_infinite(x) or abs(x) > _BESSEL_OVERFLOWS:
        return inf() * (x if order else abs(x))
    term = total = x / 2 if order else mpfr(1)
    square, negligible, k = x * x / 4, gmpy2.exp2(-gmpy2.get_context().precision), 0
    while abs(term) > negligible * abs(total):
        k += 1
        term = term * square / (k * (k + order))
        total += term
    return total


def cyl_bessel_i0(x: Any) -> Any:
    return _modified_bessel(0, x)


def cyl_bessel_i1(x: Any) -> Any:
    return _modified_bessel(1, x)

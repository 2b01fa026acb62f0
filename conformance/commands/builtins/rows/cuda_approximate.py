"""CUDA's math functions and fast intrinsics that have an error bound, or no promise of accuracy.

The bounds are those of the programming guide's appendix "Mathematical Functions", for CUDA 13. The edge cases
are those that the CUDA Math API lists.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import pi
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from conformance.commands.builtins import reals
from conformance.commands.builtins.function import Builtin, Operands, Outputs, Profile, Promise, Rule
from conformance.commands.builtins.promises import Real, around, true_values, unpromised
from conformance.commands.builtins.rows import cuda_reals
from conformance.commands.builtins.rows.approximate import in_range_powers
from conformance.commands.builtins.rows.cuda_row import near_rounded, row, ulps_around
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F32, F64, Array, Type
from conformance.ops.oracles.allowed import ANYTHING, Allowed
from conformance.ops.oracles.formats import rounded, widened

Where = Callable[..., Array]  # takes floats as f64


class Row(NamedTuple):
    real: Real
    single: int  # the bound in ulp for f32
    double: int
    arity: int = 1
    unlisted: Where | None = None  # edge cases whose results the Math API does not fix


def _finite(*operands: Array) -> Array:
    found: Array = np.logical_and.reduce([np.isfinite(x) for x in operands])
    return found


def _finite_and_not_zero(*operands: Array) -> Array:
    found: Array = _finite(*operands) & np.logical_or.reduce([x != 0 for x in operands])
    return found


def _inside(low: float, high: float) -> Where:
    return lambda x: (x > low) & (x < high)


FUNCTIONS = {
    "acos": Row(gmpy2.acos, 2, 2),
    "acosh": Row(gmpy2.acosh, 4, 3),
    "asin": Row(gmpy2.asin, 2, 2),
    "asinh": Row(gmpy2.asinh, 3, 3),
    "atan": Row(gmpy2.atan, 2, 2),
    "atan2": Row(gmpy2.atan2, 3, 2, 2),
    "atanh": Row(gmpy2.atanh, 3, 2),
    "cbrt": Row(gmpy2.cbrt, 1, 1),
    "cos": Row(gmpy2.cos, 2, 2),
    "cosh": Row(gmpy2.cosh, 2, 1),
    "cospi": Row(reals.cospi, 1, 2, unlisted=_finite_and_not_zero),
    "cyl_bessel_i0": Row(cuda_reals.cyl_bessel_i0, 6, 6),
    "cyl_bessel_i1": Row(cuda_reals.cyl_bessel_i1, 6, 6),
    "erf": Row(gmpy2.erf, 2, 2),
    "erfc": Row(gmpy2.erfc, 4, 5, unlisted=_finite),
    "erfcinv": Row(cuda_reals.erfcinv, 4, 6, unlisted=_inside(0, 2)),
    "erfcx": Row(cuda_reals.erfcx, 4, 4, unlisted=_finite),
    "erfinv": Row(cuda_reals.erfinv, 2, 5),
    "exp": Row(gmpy2.exp, 2, 1),
    "exp2": Row(gmpy2.exp2, 2, 1),
    "exp10": Row(gmpy2.exp10, 2, 1),
    "expm1": Row(gmpy2.expm1, 1, 1),
    "hypot": Row(gmpy2.hypot, 3, 2, 2),
    "j0": Row(gmpy2.j0, 9, 7, unlisted=_finite),
    "j1": Row(cuda_reals.j1, 9, 7),
    "lgamma": Row(reals.lgamma, 6, 4),
    "log": Row(gmpy2.log, 1, 1),
    "log2": Row(gmpy2.log2, 1, 1),
    "log10": Row(gmpy2.log10, 2, 1),
    "log1p": Row(gmpy2.log1p, 1, 1),
    "norm3d": Row(cuda_reals.norm3d, 3, 2, 3, _finite_and_not_zero),
    "normcdf": Row(cuda_reals.normcdf, 5, 5, unlisted=_finite),
    "normcdfinv": Row(cuda_reals.normcdfinv, 5, 8, unlisted=_inside(0, 1)),
    "pow": Row(reals.power, 4, 2, 2),
    "rcbrt": Row(cuda_reals.rcbrt, 1, 1),
    "rhypot": Row(cuda_reals.rhypot, 2, 1, 2, _finite_and_not_zero),
    "rnorm3d": Row(cuda_reals.rnorm3d, 2, 1, 3, _finite_and_not_zero),
    "rsqrt": Row(reals.rsqrt, 2, 1),
    "sin": Row(gmpy2.sin, 2, 2),
    "sinh": Row(gmpy2.sinh, 3, 2),
    "sinpi": Row(reals.sinpi, 1, 2, unlisted=_finite_and_not_zero),
    "tan": Row(gmpy2.tan, 4, 2),
    "tanh": Row(gmpy2.tanh, 2, 1),
    "tgamma": Row(gmpy2.gamma, 5, 10),
    "y0": Row(gmpy2.y0, 9, 7),
    "y1": Row(gmpy2.y1, 9, 7),
}
_LGAMMA_UNBOUNDED = {F32: (-10.001, -2.264), F64: (-23.0001, -2.2637)}
_BESSEL_ERROR = {F32: 2.2e-6, F64: 5e-12}  # absolute, from 8 outward


def name_for(name: str, t: Type) -> str:
    return name + "f" * (t is F32)


def _within_distance(real: Real, t: Type, x: Array, distance: Callable[[Any], Any]) -> tuple[Array, Array]:
    """Gives the ranks that are within a distance of the true value, or of the correctly rounded one."""
    exact = around(t, true_values(real, t, [widened(t, x)]), distance)
    nearest = around(t, list(map(gmpy2.mpfr, widened(t, exact.best).tolist())), distance)
    return np.minimum(exact.ranges[0][0], nearest.ranges[0][0]), np.maximum(
        exact.ranges[0][1], nearest.ranges[0][1]
    )


def _except(promise: Promise, t: Type, where: Where, ranks: Callable[[Array], Any], words: str) -> Promise:
    """Allows other ranks for some operands, unless the result there is an edge case."""

    def allowed(x: Array) -> Outputs:
        (found,) = promise.allowed(x)
        ((low, high),) = found.ranges
        cases = np.flatnonzero(where(widened(t, x)) & (low != high))
        low[cases], high[cases] = ranks(x[cases])
        return (found,)

    return promise._replace(words=f"{promise.words}, {words}", allowed=allowed)


def _promise(name: str, t: Type, _: Profile) -> Promise:
    real, single, double, arity, unlisted = FUNCTIONS[name]
    promise = near_rounded((t,) * arity, t, real, single if t is F32 else double, unlisted)
    if name == "lgamma":
        low, high = _LGAMMA_UNBOUNDED[t]
        words = f"with no bound from {low} to {high}"
        return _except(promise, t, lambda x: (x >= low) & (x <= high), lambda _: ANYTHING, words)
    if name in ("j0", "j1", "y0", "y1"):
        ranks = partial(_within_distance, real, t, distance=lambda _: gmpy2.mpfr(_BESSEL_ERROR[t]))
        return _except(promise, t, lambda x: abs(x) >= 8, ranks, f"or {_BESSEL_ERROR[t]} from 8 outward")
    return promise


def _both(first: Rule, second: Rule, at: Profile) -> Promise:
    sine, cosine = first(at), second(at)
    words = sine.words if sine.words == cosine.words else f"{sine.words}, and {cosine.words}"
    return sine._replace(words=words, allowed=lambda x: sine.allowed(x) + cosine.allowed(x))


def _sincos(name: str, t: Type, sine: Rule, cosine: Rule, domain: Where | None = None) -> Builtin:
    call = f"{{T}} sine, cosine; {name}({{0}}, &sine, &cosine);"
    rule = partial(_both, sine, cosine)
    return row(name, "math", (t,), (t, t), rule, ("sine", "cosine"), call, domain=domain)


def _probabilities(t: Type, stream: Stream, count: int) -> Operands:
    """Draws values between 0 and 2 that crowd toward 0, 1 and 2, where the inverses are steep."""
    gap = np.ldexp(stream.bits(count, 53) + 1.0, -53 - stream.below(count, t.precision).astype(np.int64))
    return (rounded(t, np.choose(stream.below(count, 3).astype(np.intp), [gap, 1 - gap, 2 - gap])),)


def _standard_rows(t: Type) -> Iterator[Builtin]:
    for name, function in FUNCTIONS.items():
        aim = partial(in_range_powers, t, t) if name == "pow" else None
        aim = partial(_probabilities, t) if name.endswith("inv") else aim
        yield row(name_for(name, t), "math", (t,) * function.arity, (t,), partial(_promise, name, t), aim=aim)
    for ending in ("", "pi"):
        sine, cosine = (partial(_promise, stem + ending, t) for stem in ("sin", "cos"))
        yield _sincos(name_for(f"sincos{ending}", t), t, sine, cosine)


def _fast(real: Real, words: str, ulps: Callable[..., Array | int], _: Profile) -> Promise:
    """Promises a bound in ulp and no edge case, since a fast intrinsic may treat those otherwise."""

    def allowed(*operands: Array) -> Outputs:
        numbers = [widened(F32, x) for x in operands]
        best = around(F32, true_values(real, F32, numbers), lambda _: 0).best
        with np.errstate(invalid="ignore"):
            return (Allowed(F32, best, (ulps_around(F32, best, ulps(*numbers)),)),)

    return Promise("bound", f"within {words} ulp of the correctly rounded result", allowed, rounds=True)


def _fast_exponential(real: Real, slope: float, at: Profile) -> Promise:
    return _fast(real, f"2 + floor(|{slope} x|)", lambda x: 2 + np.abs(slope * x).astype(np.int64), at)


def _fast_logarithm(real: Real, ulps: int, power: float, at: Profile) -> Promise:
    ranks = partial(_within_distance, real, F32, distance=lambda _: gmpy2.exp2(power))
    promise = _fast(real, str(ulps), lambda _: ulps, at)
    return _except(promise, F32, lambda x: (x >= 0.5) & (x <= 2), ranks, f"or 2^{power} from 0.5 to 2")


def _fast_within(real: Real, power: float, _: Profile, *, is_relative: bool = False) -> Promise:
    def distance(value: Any) -> Any:
        return gmpy2.exp2(power) * (abs(value) if is_relative else 1)

    def allowed(x: Array) -> Outputs:
        best = around(F32, true_values(real, F32, [widened(F32, x)]), lambda _: 0).best
        return (Allowed(F32, best, (_within_distance(real, F32, x, distance),)),)

    return Promise("bound", f"within {'a relative ' * is_relative}2^{power}", allowed, rounds=True)


def _is_normal(x: Array) -> Array:
    found: Array = (np.abs(x) >= 2.0**-126) & np.isfinite(x)
    return found


def _fast_rows() -> Iterator[Builtin]:
    def unary(name: str, rule: Rule, domain: Where) -> Builtin:
        return row(name, "math", (F32,), (F32,), rule, domain=domain)

    def divisible(x: Array, y: Array) -> Array:
        found: Array = _is_normal(x) & _is_normal(y) & _is_normal(x / y) & (np.abs(y) <= 2.0**126)
        return found

    # The exponentials' domains are where their results are normal.
    yield unary("__expf", partial(_fast_exponential, gmpy2.exp, 1.173), _inside(-87, 88))
    yield unary("__exp10f", partial(_fast_exponential, gmpy2.exp10, 2.97), _inside(-37, 38))
    for name, ulps, power in (("log", 3, -21.41), ("log2", 2, -22), ("log10", 3, -24)):
        rule = partial(_fast_logarithm, FUNCTIONS[name].real, ulps, power)
        yield unary(f"__{name}f", rule, lambda x: _is_normal(x) & (x > 0))
    # The guide's editions give the cosine 2^-21.19 and 2^-21.41. This is the wider one.
    sine, cosine = partial(_fast_within, gmpy2.sin, -21.41), partial(_fast_within, gmpy2.cos, -21.19)
    yield unary("__sinf", sine, _inside(-pi, pi))
    yield unary("__cosf", cosine, _inside(-pi, pi))
    yield _sincos("__sincosf", F32, sine, cosine, domain=_inside(-pi, pi))
    yield unary("__tanhf", partial(_fast_within, gmpy2.tanh, -11, is_relative=True), _is_normal)
    yield unary("__tanf", lambda _: unpromised((F32,), F32, gmpy2.tan), _inside(-pi, pi))
    pair, quotient = (F32, F32), partial(_fast, reals.divide, "2", lambda x, y: 2)
    yield row("__fdividef", "math", pair, (F32,), quotient, domain=divisible)
    free = unpromised(pair, F32, reals.power)
    yield row("__powf", "math", pair, (F32,), lambda _: free, domain=lambda x, y: _finite(x, y) & (x > 0))


def rows() -> Iterator[Builtin]:
    for t in (F32, F64):
        yield from _standard_rows(t)
    yield from _fast_rows()

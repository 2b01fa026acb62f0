"""CUDA's functions of float and double whose results are fixed, and its intrinsics that round as named."""

import operator
from collections.abc import Callable, Iterator
from functools import partial

import gmpy2
import numpy as np

from conformance.commands.builtins import reals
from conformance.commands.builtins.function import Builtin, Outputs
from conformance.commands.builtins.promises import Real, correctly_rounded, exactly, fixed, open_where
from conformance.commands.builtins.rows import exact
from conformance.commands.builtins.rows.conversions import fits, hard_to_convert, to_integer
from conformance.commands.builtins.rows.cuda_approximate import name_for
from conformance.commands.builtins.rows.cuda_row import ROUNDINGS, row
from conformance.ops.ir.types import F32, F64, I32, I64, Array, Type
from conformance.ops.oracles.allowed import Allowed

# Those that mean what OpenCL C's do, and the two that go by another name there.
_AS_IN_OPENCL = "ceil copysign fabs fdim floor fma fmax fmin fmod ldexp logb remainder rint round trunc"
_RENAMED = {"nearbyint": "rint", "scalbn": "ldexp"}
_TESTS: dict[str, Callable[[Array], Array]] = {
    "isfinite": np.isfinite,
    "isinf": np.isinf,
    "isnan": np.isnan,
    "signbit": np.signbit,
}
# The names for f32 and f64, the operation, and the number of operands.
_OPERATIONS: tuple[tuple[str, str, Real, int], ...] = (
    ("fadd", "dadd", operator.add, 2),
    ("fsub", "dsub", operator.sub, 2),
    ("fmul", "dmul", operator.mul, 2),
    ("fdiv", "ddiv", operator.truediv, 2),
    ("fmaf", "fma", gmpy2.fma, 3),
    ("frcp", "drcp", reals.reciprocal, 1),
    ("fsqrt", "dsqrt", gmpy2.sqrt, 1),
)


def _ilogb(x: Array) -> Allowed:
    exponent = np.where(np.isinf(x), I32.max, np.frexp(x)[1] - 1)
    return exactly(I32, np.where((x == 0) | np.isnan(x), I32.min, exponent))


def _frexp(t: Type, x: Array) -> Outputs:
    fraction, exponent = exact.frexp(t, x)
    return fraction, open_where(~np.isfinite(x), exponent)


def _remquo(t: Type, x: Array, y: Array) -> Outputs:
    """Only three bits of the quotient are promised, and none where the remainder is a NaN."""
    remainder, low_bits, stored = exact.remquo(t, 8, x, y)
    return remainder, open_where(np.isnan(remainder.best), low_bits), stored


def _holds(test: Callable[[Array], Array], x: Array) -> Allowed:
    return exactly(I32, test(x))


def _to_long(whole: Callable[[Array], Array], x: Array) -> Allowed:
    return to_integer(I64, "rte", whole(x))


def _library(t: Type) -> Iterator[Builtin]:
    for name in (*_AS_IN_OPENCL.split(), *_RENAMED):
        types, rule = exact.exact_rule(_RENAMED.get(name, name), t)
        yield row(name_for(name, t), "math", types, (t,), rule)
    yield row(
        name_for("scalbln", t), "math", (t, I64), (t,), correctly_rounded((t, I64), t, exact.ROUNDED["ldexp"])
    )
    yield row(name_for("sqrt", t), "math", (t,), (t,), correctly_rounded((t,), t, gmpy2.sqrt))
    yield row(name_for("nextafter", t), "math", (t, t), (t,), partial(exact.nextafter, t))
    yield row(name_for("ilogb", t), "math", (t,), (I32,), fixed((t,), _ilogb))
    for stem, second, compute in (("frexp", I32, _frexp), ("modf", t, exact.modf)):
        name, rule = name_for(stem, t), fixed((t,), partial(compute, t))
        call = f"{{R1}} second; {{R0}} first = {name}({{0}}, &second);"
        yield row(name, "math", (t,), (t, second), rule, ("first", "second"), call)
    name, rule = name_for("remquo", t), fixed((t, t), partial(_remquo, t))
    call = f"int k; {{R0}} r = {name}({{0}}, {{1}}, &k);"
    yield row(name, "math", (t, t), (t, I32, I32), rule, ("r", "k % 8", "k"), call)
    for name in ("lrint", "llrint", "lround", "llround"):
        rule = fixed((t,), partial(_to_long, exact.EXACT[name.lstrip("l")][0]))
        domain, aim = partial(fits, t, I64, "rte"), partial(hard_to_convert, t, I64)
        yield row(name_for(name, t), "math", (t,), (I64,), rule, domain=domain, aim=aim)
    for name, test in _TESTS.items():  # any value but 0 means true
        yield row(
            name, "relational", (t,), (I32,), fixed((t,), partial(_holds, test)), (f"{name}({{0}}) != 0",)
        )


def _intrinsics() -> Iterator[Builtin]:
    for *stems, real, count in _OPERATIONS:
        for stem, t in zip(stems, (F32, F64), strict=True):
            for ending, mode in ROUNDINGS.items():
                rule = correctly_rounded((t,) * count, t, real, mode)
                yield row(f"__{stem}_{ending}", "arithmetic", (t,) * count, (t,), rule)
    yield row("__frsqrt_rn", "arithmetic", (F32,), (F32,), correctly_rounded((F32,), F32, reals.rsqrt))
    yield row("fdividef", "arithmetic", (F32, F32), (F32,), correctly_rounded((F32, F32), F32, reals.divide))
    rule = fixed((F32,), lambda x: exactly(F32, np.where(x > 0, np.minimum(x, 1), 0.0)))
    yield row("__saturatef", "arithmetic", (F32,), (F32,), rule)


def rows() -> Iterator[Builtin]:
    for t in (F32, F64):
        yield from _library(t)
    yield from _intrinsics()

"""CUDA's arithmetic, comparisons and math on __half and __nv_bfloat16.

A packed form is the scalar's row at width 2, so `__hadd.f16` calls __hadd2 there. The packed comparisons give
other values than the scalar ones, and have ids of their own.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import gmpy2
import numpy as np

from conformance.commands.builtins import reals
from conformance.commands.builtins.function import Builtin, Rule
from conformance.commands.builtins.promises import Real, correctly_rounded, exactly, fixed, round_once
from conformance.commands.builtins.rows.cuda_row import call_of, near_rounded, row
from conformance.commands.builtins.rows.exact import exact_rule
from conformance.ops.ir.types import BF16, HALVES, I16, I32, Array, Type
from conformance.ops.oracles.allowed import Allowed

_ARITHMETIC: dict[str, tuple[Real, int]] = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "fma": (gmpy2.fma, 3),
}
# The programming guide gives each of these an error of 0 ulp.
_MATH: dict[str, Real] = {"rcp": reals.reciprocal, "rsqrt": reals.rsqrt}
_OF_MPFR = "cos exp exp2 exp10 log log2 log10 sin sqrt tanh"
_MATH |= {name: getattr(gmpy2, name) for name in _OF_MPFR.split()}
_FROM_SM_80 = "#if __CUDA_ARCH__ < 800\n#error it needs sm_80\n#endif"
_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def with_packed(scalar: Builtin, packed: str) -> tuple[Builtin, Builtin]:
    return scalar, replace(scalar, widths=(2,), outputs=(call_of(packed, len(scalar.operands)),))


def _clamped(t: Type, real: Real, ending: str, *operands: Array) -> Allowed:
    """Rounds, and clamps as _sat or _relu does. Only the zero that replaces a NaN has a stated sign."""
    x = round_once(real, t, operands)
    value = np.where(x > 0, np.minimum(x, 1), 0.0) if ending == "_sat" else np.where(x <= 0, 0.0, x)
    return exactly(t, value, any_zero=np.signbit(x) & ~np.isnan(x))


def _extreme(t: Type, name: str, keeps_nan: bool, x: Array, y: Array) -> Allowed:
    """Takes the greater or the lesser, where -0 is less than +0."""
    is_less = (x < y) | ((x == y) & np.signbit(x))
    value = np.where(np.isnan(x), y, np.where(np.isnan(y) | (is_less == (name == "min")), x, y))
    return exactly(t, np.where(keeps_nan & (np.isnan(x) | np.isnan(y)), np.nan, value))


def _arithmetic(t: Type) -> Iterator[Builtin]:
    def both(stem: str, ending: str, count: int, rule: Rule, packed: str = "") -> tuple[Builtin, Builtin]:
        preamble = _FROM_SM_80 * (stem == "fma" and t is BF16)
        scalar = row(f"__h{stem}{ending}", "arithmetic", (t,) * count, (t,), rule, preamble=preamble)
        return with_packed(scalar, packed or f"__h{stem}2{ending}")

    for stem, (real, count) in _ARITHMETIC.items():
        for ending in ("",) if stem == "fma" else ("", "_rn"):
            yield from both(stem, ending, count, correctly_rounded((t,) * count, t, real))
        for ending in ("_sat", "_relu") if stem == "fma" else ("_sat",):
            yield from both(stem, ending, count, fixed((t,) * count, partial(_clamped, t, real, ending)))
    yield from both("div", "", 2, correctly_rounded((t, t), t, reals.divide), "__h2div")
    yield from both("abs", "", 1, exact_rule("fabs", t)[1])
    yield from both("neg", "", 1, fixed((t,), lambda x: exactly(t, -x)))
    for stem, ending in product(("max", "min"), ("", "_nan")):
        yield from both(stem, ending, 2, fixed((t, t), partial(_extreme, t, stem, bool(ending))))


def _math(t: Type) -> Iterator[Builtin]:
    rules = {name: exact_rule(name, t)[1] for name in ("ceil", "floor", "rint", "trunc")}
    rules |= {name: correctly_rounded((t,), t, real) for name, real in _MATH.items()}
    rules["tanh_approx"] = lambda _: near_rounded((t,), t, gmpy2.tanh, 1)
    for name, rule in rules.items():
        yield from with_packed(row(f"h{name}", "math", (t,), (t,), rule), f"h2{name}")


def _holds(relation: str, x: Array, y: Array) -> Array:
    """Compares. With a NaN, a relation that ends in u holds, and any other does not."""
    return np.where(np.isnan(x) | np.isnan(y), relation.endswith("u"), getattr(operator, relation[:2])(x, y))


def _truth(t: Type, result: Type, true: int, count: int, test: Callable[..., Array]) -> Rule:
    return fixed((t,) * count, lambda *operands: exactly(result, test(*operands) * true))


def _in_both_lanes(relation: str, x: Array, y: Array, z: Array) -> Array:
    found: Array = _holds(relation, x, y) & _holds(relation, y, z)
    return found


def _comparisons(t: Type) -> Iterator[Builtin]:
    for relation in map("".join, product(_RELATIONS, ("", "u"))):
        name, test, pair = f"__h{relation}", partial(_holds, relation), (t, t)
        yield row(name, "relational", pair, (I32,), _truth(t, I32, 1, 2, test))
        yield row(f"{name}2", "relational", pair, (t,), _truth(t, t, 1, 2, test), widths=(2,))
        call, lanes = f"unsigned mask = {name}2_mask({{0}}, {{1}});", ("make_short2(mask, mask >> 16)",)
        rule = _truth(t, I16, -1, 2, test)
        yield row(f"{name}2_mask", "relational", pair, (I16,), rule, lanes, call, widths=(2,))
        # This one gives a single answer for both lanes, which are made of three scalars.
        call = f"__hb{relation}2({{T}}2({{0}}, {{1}}), {{T}}2({{1}}, {{2}}))"
        rule = _truth(t, I32, 1, 3, partial(_in_both_lanes, relation))
        yield row(f"__hb{relation}2", "relational", (t, t, t), (I32,), rule, (call,))
    yield row("__hisnan", "relational", (t,), (I32,), _truth(t, I32, 1, 1, np.isnan))
    yield row("__hisnan2", "relational", (t,), (t,), _truth(t, t, 1, 1, np.isnan), widths=(2,))
    rule = _truth(t, I32, 1, 1, lambda x: np.where(np.isinf(x), np.sign(x), 0))
    yield row("__hisinf", "relational", (t,), (I32,), rule)


def rows() -> Iterator[Builtin]:
    for t in HALVES:
        yield from _arithmetic(t)
        yield from _math(t)
        yield from _comparisons(t)

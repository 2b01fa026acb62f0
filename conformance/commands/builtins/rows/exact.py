"""OpenCL C's math and common functions whose results are fixed, or nearly so, and its operators on halves."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import gmpy2
import numpy as np

from conformance.commands.builtins import reals
from conformance.commands.builtins.function import Builtin, Operands, Outputs, Profile, Promise, Rule
from conformance.commands.builtins.promises import (
    bounded,
    correctly_rounded,
    exactly,
    fixed,
    one_of,
    open_where,
    round_once,
    unpromised,
    within_distance,
)
from conformance.commands.builtins.rows.integers import in_order, with_scalars
from conformance.commands.builtins.rows.relational import FLOAT_TYPES, tests_of
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F16, F32, I32, Array, Type
from conformance.ops.oracles.allowed import Allowed, from_ranks, ranks_of
from conformance.ops.oracles.formats import rounded, widened


def _round(x: Array) -> Array:
    whole: Array = np.copysign(np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5), x)
    return whole


def _by_size(x: Array, y: Array, tie: Callable[[Array, Array], Array]) -> Array:
    wanted = tie(np.abs(x), np.abs(y))
    return np.where(np.abs(x) == np.abs(y), tie(x, y), np.where(np.abs(x) == wanted, x, y))


def _logb(x: Array) -> Array:
    return np.where(x == 0, -np.inf, np.where(np.isfinite(x), np.frexp(x)[1] - 1.0, np.abs(x)))


# Functions of f64 values whose results every float type holds, and whether they choose among operands.
EXACT: dict[str, tuple[Callable[..., Array], bool]] = {
    "ceil": (lambda x: np.ceil(x), False),
    "copysign": (lambda x, y: np.copysign(x, y), False),
    "fabs": (lambda x: np.abs(x), False),
    "floor": (lambda x: np.floor(x), False),
    "fmax": (lambda x, y: np.fmax(x, y), True),
    "fmin": (lambda x, y: np.fmin(x, y), True),
    "logb": (_logb, False),
    "maxmag": (lambda x, y: _by_size(x, y, np.fmax), True),
    "minmag": (lambda x, y: _by_size(x, y, np.fmin), True),
    "rint": (lambda x: np.rint(x), False),
    "round": (_round, False),
    "trunc": (lambda x: np.trunc(x), False),
    "clamp": (lambda x, low, high: np.fmin(np.fmax(x, low), high), True),
    "max": (lambda x, y: np.fmax(x, y), True),
    "min": (lambda x, y: np.fmin(x, y), True),
    "step": (lambda edge, x: np.where(x < edge, 0.0, 1.0), False),
}
# Functions that are one operation of MPFR.
ROUNDED: dict[str, Callable[..., object]] = {
    "fdim": lambda x, y: gmpy2.mpfr(0) if x <= y else x - y,
    "fma": lambda x, y, z: gmpy2.fma(x, y, z),
    "fmod": lambda x, y: gmpy2.fmod(x, y),
    "ldexp": lambda x, n: (gmpy2.mul_2exp if n > 0 else gmpy2.div_2exp)(x, min(abs(int(n)), 4096)),
    "remainder": lambda x, y: gmpy2.remainder(x, y),
}
_COMMON = ("clamp", "max", "min", "mix", "sign", "smoothstep", "step")
_SCALARS = {"clamp": (1, 2), "mix": (2,), "smoothstep": (0, 1), "step": (0,)}
_SCALARS |= dict.fromkeys(("fmax", "fmin", "ldexp", "max", "min"), (1,))
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_TESTS = ("isequal", "isnotequal", "isless", "islessequal", "isgreater", "isgreaterequal")


def exact_rule(name: str, t: Type) -> tuple[tuple[Type, ...], Rule]:
    """Gives the operands' types and the rule of a function in EXACT or ROUNDED."""
    if name in ROUNDED:
        types = (t, I32) if name == "ldexp" else (t,) * ROUNDED[name].__code__.co_argcount
        return types, correctly_rounded(types, t, ROUNDED[name])
    function, is_a_choice = EXACT[name]
    types = (t,) * function.__code__.co_argcount

    def compute(*operands: Array) -> Allowed:
        values, zeros, signs = function(*operands), np.equal(operands, 0), np.signbit(operands)
        is_open = is_a_choice & (values == 0) & (zeros & signs).any(axis=0) & (zeros & ~signs).any(axis=0)
        # NumPy's choice between two zeros differs between hosts, so the digest starts from the positive one.
        return exactly(t, np.where(is_open, 0.0, values), any_zero=is_open)

    return types, fixed(types, compute)


def nextafter(t: Type, profile: Profile) -> Promise:
    def compute(x: Array, y: Array) -> Allowed:
        place = ranks_of(rounded(t, np.where(x == 0, np.copysign(0, y), np.nan_to_num(x, posinf=np.inf))), t)
        place = np.where(x == -np.inf, -1 - t.infinity_bits, place)
        moved = widened(t, from_ranks(place + (y > x) - (y < x), t))
        answer = exactly(t, np.where(np.isnan(x) | np.isnan(y), np.nan, moved), any_zero=True)
        if t not in profile.flushed:
            return answer
        least = np.copysign(2.0 ** (1 - t.bias), y)  # such a device may step over the subnormals
        return one_of(
            answer, exactly(t, np.where((x == 0) & (np.abs(y) > 0), least, widened(t, answer.best)))
        )

    return fixed((t, t), compute)(profile)


def _sign(t: Type, x: Array) -> Allowed:
    return exactly(t, np.where(np.isnan(x), 0, np.copysign(x != 0, x)), any_zero=np.isnan(x))


def ilogb(x: Array) -> Allowed:
    """The exponent. For zero and a NaN, an implementation picks between two values."""
    exponent = np.where(np.isfinite(x), np.frexp(x)[1] - 1, I32.max)
    first = np.where(x == 0, I32.min, exponent)
    second = np.where(x == 0, -I32.max, np.where(np.isnan(x), I32.min, exponent))
    return one_of(exactly(I32, first), exactly(I32, second))


def frexp(t: Type, x: Array) -> Outputs:
    fraction, exponent = np.frexp(x)
    return exactly(t, fraction), exactly(I32, np.where(np.isfinite(x), exponent, 0))


def modf(t: Type, x: Array) -> Outputs:
    return exactly(t, np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x)), exactly(t, np.trunc(x))


def _fract(t: Type, profile: Profile) -> Promise:
    def compute(x: Array) -> Outputs:
        is_edge, below_one, fractions = (x == 0) | np.isinf(x), 1 - 2.0**-t.precision, []
        for mode in ("rte", *["rtz"] * (t in profile.toward_zero)):
            rest = np.minimum(round_once(operator.sub, t, [x, np.floor(x)], mode), below_one)
            fractions.append(exactly(t, np.where(is_edge, np.copysign(0, x), rest), any_zero=~is_edge))
        return one_of(*fractions), exactly(t, np.floor(x))

    return fixed((t,), compute)(profile)


def remquo(t: Type, modulus: int, x: Array, y: Array) -> Outputs:
    """The remainder, the quotient's low bits with its sign, and the quotient as it was stored."""

    def low_bits(x: float, y: float) -> int:
        if not np.isfinite(x) or not np.isfinite(y) or y == 0:
            return 0
        whole = int(round(gmpy2.mpq(x) / gmpy2.mpq(y)))  # noqa: RUF046 - it is gmpy2's integer
        return abs(whole) % modulus * (-1 if whole < 0 else 1)

    quotient = exactly(I32, np.array(list(map(low_bits, x.tolist(), y.tolist())), np.int32))
    return exactly(t, round_once(gmpy2.remainder, t, [x, y])), quotient, open_where(True, quotient)


def _mad(t: Type, profile: Profile) -> Promise:
    if t is not F32 or profile.is_embedded:
        return unpromised((t, t, t), t, gmpy2.fma)

    def compute(x: Array, y: Array, z: Array) -> Allowed:
        product = round_once(operator.mul, t, [x, y])
        products = [product]
        if t in profile.flushed:
            products += [np.where(np.abs(x * y) < 2.0 ** (1 - t.bias), zero, product) for zero in (0.0, -0.0)]
        sums = [round_once(gmpy2.fma, t, [x, y, z]), *(round_once(operator.add, t, [p, z]) for p in products)]
        return one_of(*(exactly(t, total, any_zero=True) for total in sums))

    return fixed((t, t, t), compute, rounds=True)(profile)._replace(words="fused, or rounded twice")


def _blend(name: str, t: Type, profile: Profile) -> Promise:
    real, distance = (reals.mix, "1e-3") if name == "mix" else (reals.smoothstep, "1e-5")
    if t is F32 and not profile.is_embedded:
        return within_distance((t, t, t), t, real, distance)
    return unpromised((t, t, t), t, real)


def _moderate(*operands: Array) -> Array:
    """An absolute bound means nothing for large values, and a difference of tiny ones may be flushed."""
    inside: Array = np.logical_and.reduce(
        [(x == 0) | ((abs(x) >= 2.0**-8) & (abs(x) <= 64)) for x in operands]
    )
    return inside


def beside_ties(t: Type, stream: Stream, count: int) -> Operands:
    """Draws products a little short of half a step of the addend, which a wider sum rounds up to a tie."""
    gap = (stream.below(count, 4) + 1.0) * 2.0**-t.fraction_bits
    scale = np.ldexp(1.0, stream.below(count, 9).astype(np.int64) - 6)
    addend = (stream.bits(count, t.fraction_bits) + 2.0**t.fraction_bits) * 2 * scale
    signs = [np.where(stream.bits(count, 1) == 1, -1, 1) for _ in range(2)]
    return tuple(rounded(t, x) for x in ((1 + gap) * signs[0], (1 - gap) * scale, addend * signs[1]))


def _edges_in_order(a: Array, b: Array, x: Array) -> Operands:
    return *in_order(x, a, b)[1:], x


_DOMAINS: dict[str, Callable[..., Array]] = {
    "clamp": lambda x, low, high: low <= high,
    "max": lambda x, y: np.isfinite(x) & np.isfinite(y),
    "min": lambda x, y: np.isfinite(x) & np.isfinite(y),
    "mix": lambda x, y, a: _moderate(x, y, a) & (a >= 0) & (a <= 1),
    "smoothstep": lambda low, high, x: _moderate(low, high, x) & (low < high),
}
_SHAPES: dict[str, Callable[..., Operands]] = {"clamp": in_order, "smoothstep": _edges_in_order}


def _plain_rows(t: Type) -> Iterator[Builtin]:
    rules = {name: exact_rule(name, t) for name in (*EXACT, *ROUNDED)}
    rules |= {"nextafter": ((t, t), partial(nextafter, t)), "sign": ((t,), fixed((t,), partial(_sign, t)))}
    rules |= {name: ((t, t, t), partial(_blend, name, t)) for name in ("mix", "smoothstep")}
    for name, (types, rule) in (rules | {"mad": ((t, t, t), partial(_mad, t))}).items():
        family = "common" if name in _COMMON else "math"
        row = Builtin(name, family, types, (t,), rule, domain=_DOMAINS.get(name), shape=_SHAPES.get(name))
        yield replace(row, aim=partial(beside_ties, t)) if name in ("fma", "mad") else row
        if name in _SCALARS:
            yield with_scalars(row, *_SCALARS[name])


def _rows_with_other_results(t: Type) -> Iterator[Builtin]:
    yield Builtin("ilogb", "math", (t,), (I32,), fixed((t,), ilogb))
    for name, second, rule in (
        ("fract", t, partial(_fract, t)),
        ("frexp", I32, fixed((t,), partial(frexp, t))),
        ("modf", t, fixed((t,), partial(modf, t))),
    ):
        call = f"{{R1}} second; {{R0}} first = {name}({{0}}, &second);"
        yield Builtin(name, "math", (t,), (t, second), rule, ("first", "second"), call)
    rule, call = fixed((t, t), partial(remquo, t, 128)), "{R1} k; {R0} r = remquo({0}, {1}, &k);"
    yield Builtin("remquo", "math", (t, t), (t, I32, I32), rule, ("r", "k % 128", "k"), call)

    def quiet(code: Array) -> Outputs:
        return exactly(t, np.full(len(code), np.nan)), exactly(t.unsigned, np.full(len(code), t.nan_bits))

    # The second output shows that the NaN is a quiet one.
    bits = f"as_{{R1}}(nan({{0}})) & ({{S1}}){t.nan_bits:#x}"
    yield Builtin(
        "nan", "math", (t.unsigned,), (t, t.unsigned), fixed((t.unsigned,), quiet), ("nan({0})", bits)
    )


def _operators_on_halves() -> Iterator[Builtin]:
    pair = F16, F16
    for name, sign in _OPERATORS.items():
        rule = correctly_rounded(pair, F16, getattr(operator, "truediv" if name == "div" else name))
        row = Builtin(f"operator_{name}", "arithmetic", pair, (F16,), rule, (f"{{0}} {sign} {{1}}",))
        yield replace(row, rule=lambda _: bounded(pair, F16, reals.divide, 1)) if name == "div" else row
    yield Builtin(
        "operator_neg", "arithmetic", (F16,), (F16,), fixed((F16,), lambda x: exactly(F16, -x)), ("-{0}",)
    )
    for (name, sign), test in zip(_COMPARISONS.items(), _TESTS, strict=True):
        yield from tests_of(f"operator_{name}", test, F16, "arithmetic", f"{{0}} {sign} {{1}}")


def rows() -> Iterator[Builtin]:
    for t in FLOAT_TYPES:
        yield from _plain_rows(t)
        yield from _rows_with_other_results(t)
    yield from _operators_on_halves()

"""The laws of the elementary functions.

Algebra cannot pin their last bit, so most have an *enclosure*: an estimate in f64, by a method that neither
the definition nor the oracle uses, and a bound on its error. That leaves two answers for about one input in
40,000, and *known answers* settle the likeliest of those to be met.
"""

import math
from collections.abc import Callable, Mapping
from math import inf, nan

from conformance.laws.kinds import MONOTONE, is_number
from conformance.laws.law import Claim, Rule, Subject, holds, same
from conformance.ops.types import F32, F64, I64, U32, U64
from conformance.ops.values import Value, const, from_bits, lookup, to_bits

ERROR_BOUND = 2.0**-40  # relative, of every estimate
_LN_2 = 0.6931471805599453
_PI_PLACES = 320


def _exponential(x: Value) -> Value:
    """Taylor's series on a 1,024th of |x|, then e^2y - 1 = (e^y - 1)(e^y + 1) ten times."""
    y, ratio = abs(x).min(128) / 1024, const(F64, 1)
    for n in range(11, 1, -1):
        ratio = 1 + ratio * y / n
    excess = ratio * y
    for _ in range(10):
        excess = excess * (excess + 2)
    return (x < 0).select(1 / (1 + excess), 1 + excess)


def _logarithm(x: Value) -> Value:
    """Briggs's repeated roots: the mean (x - 1) / ln x is that of sqrt x, times (1 + sqrt x) / 2."""
    root, mean = x, const(F64, 1)
    for _ in range(16):
        root = root.sqrt()
        mean = mean * (1 + root) / 2
    return (x - 1) / (mean * (1 + 4 * root.sqrt() + root) / 6)


def _hyperbolic_tangent(x: Value) -> Value:
    """Lambert's continued fraction. From 10 up, the answer is 1."""
    x = x.min(10).max(-10)
    square, tail = x * x, const(F64, 55)
    for odd in range(53, 0, -2):
        tail = odd + square / tail
    return x / tail


def _scaled_pi() -> int:
    """Machin's formula, times 2^_PI_PLACES."""

    def arccot(n: int) -> int:
        terms = ((1 << _PI_PLACES) // (n ** (2 * k + 1) * (2 * k + 1)) for k in range(_PI_PLACES // 4))
        return sum(-term if k % 2 else term for k, term in enumerate(terms))

    return 16 * arccot(5) - 4 * arccot(239)


def _reduced(a: Value, quarter_turns: int) -> Value:
    """An angle within a quarter turn of 0, with the sine of |a| + `quarter_turns`. Turns wrap at 2^128."""
    pi, bits = _scaled_pi(), to_bits(abs(a))
    field = (bits >> F32.fraction_bits).max(1)
    significand = (bits - ((field - 1) << F32.fraction_bits)).to(U64)
    last_places = [(1 << _PI_PLACES + 127 + n - F32.bias - F32.fraction_bits) // pi for n in range(256)]
    high, low = (lookup(U64, [x >> n & U64.all_ones for x in last_places], field) for n in (64, 0))
    turns = significand * high + significand.mul_hi(low) + (quarter_turns << 62)
    rest = ((turns << 1).to(I64) >> 1).to(F64) + (significand * low).to(F64) * 2.0**-64
    angle = rest * (math.pi * 2.0**-63)
    return ((turns + (1 << 62)) >> 63 == 1).select(-angle, angle)


def _taylor_sine(angle: Value) -> Value:
    square, ratio = angle * angle, const(F64, 1)
    for n in range(22, 0, -2):
        ratio = 1 - ratio * square / (n * (n + 1))
    return ratio * angle


def _sine(a: Value) -> Value:
    x, angle = a.to(F64), _reduced(a, 0)
    return _taylor_sine((abs(a) < 1).select(x, (a < 0).select(-angle, angle)))


def _is_finite(a: Value) -> Value:
    return abs(a) < inf


def _is_positive(a: Value) -> Value:
    return (a > 0) & (a < inf)


# Each function's estimate, and where that holds.
ESTIMATES: dict[str, tuple[Callable[[Value], Value], Callable[[Value], Value]]] = {
    "exp": (lambda a: _exponential(a.to(F64)), is_number),
    "exp2": (lambda a: _exponential(a.to(F64) * _LN_2), is_number),
    "log": (lambda a: _logarithm(a.to(F64)), _is_positive),
    "log2": (lambda a: _logarithm(a.to(F64)) / _LN_2, _is_positive),
    "sin": (_sine, _is_finite),
    "cos": (lambda a: _taylor_sine(_reduced(a, 1)), _is_finite),
    "tanh": (lambda a: _hyperbolic_tangent(a.to(F64)), is_number),
}

# From MPFR, as bits: plain inputs that the enclosure leaves open, and the hardest of all.
KNOWN_ANSWERS: dict[str, Mapping[int, int]] = {
    "exp": {
        0x337FFFFF: 0x3F800000,
        0x33800000: 0x3F800001,
        0x33800001: 0x3F800001,
        0xB2FFFFFE: 0x3F800000,
        0xB2FFFFFF: 0x3F800000,
        0xB3000000: 0x3F800000,
        0xB3000001: 0x3F7FFFFF,
        0xC16912CD: 0x34FD331B,
        0xBBF0EDF1: 0x3F7E1FE9,
        0xBAE0E25C: 0x3F7F8FA7,
    },
    "exp2": {0xC3160000: 0x00000000, 0xB52D1F9A: 0x3F7FFFF8, 0xBCF3A937: 0x3F7AC6B1},
    "log": {0x3F7FFFFE: 0xB4000001, 0x65D890D3: 0x4254D1F9, 0x4C5D65A5: 0x418F034B, 0x4D604EBE: 0x419A352C},
    "log2": {0x3EA07AB9: 0xBFD63DA2, 0x002452A4: 0xC2FFA268, 0x7F114A90: 0x42FE5D98},
    "sin": {0x73243F06: 0x3E943A84, 0x46199998: 0xBEB1FA5D, 0x55CAFB2A: 0xBF7E7A17},
    "cos": {
        0x397FFFFF: 0x3F800000,
        0x39800000: 0x3F800000,
        0x39800001: 0x3F7FFFFF,
        0xB97FFFFF: 0x3F800000,
        0xB9800000: 0x3F800000,
        0xB9800001: 0x3F7FFFFF,
        0x6115CB11: 0x3F78142F,
        0x5F18B878: 0x3F7F14BB,
        0x59443C0A: 0x3F425F62,
    },
    "tanh": {0x3AC37DE2: 0x3AC37DD9, 0x3EEE0566: 0x3EDE3CBE, 0x40ACB4D0: 0x3F7FFD50},
}


def _pinning(name: str) -> list[Rule]:
    estimate_of, domain = ESTIMATES[name]
    answers = KNOWN_ANSWERS[name]

    def encloses(f: Subject, a: Value) -> Claim:
        result, estimate = f(a), estimate_of(a)
        inner, outer = ((estimate * factor).to(F32) for factor in (1 - ERROR_BOUND, 1 + ERROR_BOUND))
        return same(result, (result == outer).select(outer, inner), domain(a))

    def knows(f: Subject, a: Value) -> Claim:
        row = a % len(answers)
        operand, answer = (from_bits(lookup(U32, bits, row), F32) for bits in (answers, answers.values()))
        return same(f(operand), answer)

    return [Rule("enclosure", encloses), Rule("known-answer", knows, (U32,))]


def _root_rounds(f: Subject, a: Value) -> Claim:
    """Exact: a midpoint's square fits an f64, and one rounding keeps a sign."""
    root = f(a)
    below, above = ((root.to(F64) + from_bits(to_bits(root) + 1 - n, F32).to(F64)) / 2 for n in (2, 0))
    under, over = ((midpoint * midpoint).fma(a.to(F64), -1) for midpoint in (below, above))
    return holds((root > 0) & (under < 0) & (over > 0), _is_positive(a))


def _exact_powers(claim: Callable[[Subject, Value, Value], Claim]) -> Rule:
    """`claim(f, n, 2^n)`, for each n that f32 has a power for."""

    def state(f: Subject, a: Value) -> Claim:
        field = a % (2 * F32.bias + F32.fraction_bits) + (F64.bias - F32.bias - F32.fraction_bits + 1)
        return claim(f, field.to(F32) - F64.bias, from_bits(field.to(U64) << F64.fraction_bits, F64).to(F32))

    return Rule("exact-powers", state, (U32,))


def _nan_outside(domain: Callable[[Value], Value]) -> Rule:
    return Rule("nan-canonical", lambda f, a: same(f(a), nan, ~domain(a)))


def _limits(at_zero: Callable[[Value], Value], at_infinity: float) -> Rule:
    return Rule(
        "limits", lambda f, a: same(f(a), (a == 0).select(at_zero(a), at_infinity), (a == 0) | (a == inf))
    )


def elementary_laws() -> dict[str, list[Rule]]:
    total, not_negative = _nan_outside(is_number), _nan_outside(lambda a: a >= 0)
    periodic = [_nan_outside(_is_finite), Rule("bounded", lambda f, a: holds(abs(f(a)) <= 1, _is_finite(a)))]
    odd = Rule("odd", lambda f, a: same(f(-a), -f(a), _is_finite(a)))
    logarithm = [
        not_negative,
        _limits(lambda a: const(F32, -inf), inf),
        Rule("monotone", lambda f, a, b: holds(f(a) <= f(b), (a >= 0) & (a <= b))),
    ]
    algebraic = {
        "exp": [total, MONOTONE],
        "exp2": [total, MONOTONE, _exact_powers(lambda f, n, power: same(f(n), power))],
        "log": logarithm,
        "log2": [*logarithm, _exact_powers(lambda f, n, power: same(f(power), n))],
        "sin": [*periodic, odd],
        "cos": [*periodic, Rule("even", lambda f, a: same(f(-a), f(a)))],
        "tanh": [total, MONOTONE, odd],
    }
    return {name: [*rules, *_pinning(name)] for name, rules in algebraic.items()} | {
        "rsqrt": [not_negative, _limits(lambda a: 1 / a, 0), Rule("rounds-to-nearest", _root_rounds)]
    }

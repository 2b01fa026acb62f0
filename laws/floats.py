"""The laws of the float ops, by op name. Float addition and multiplication are not associative."""

import operator
from collections.abc import Callable
from functools import reduce
from math import inf, nan

from conformance.laws import kinds
from conformance.laws.kinds import (
    ASSOCIATIVE,
    COMMUTATIVE,
    IDEMPOTENT,
    INVOLUTION,
    MONOTONE,
    identity,
    is_number,
)
from conformance.laws.law import Claim, Rule, Subject, holds, same
from conformance.ops.types import Type
from conformance.ops.values import Value, from_bits, to_bits


def is_finite(*values: Value) -> Value:
    return reduce(Value.__and__, [abs(x) < inf for x in values])


def is_negative(x: Value) -> Value:
    return to_bits(x) >= x.type.sign_bit


def is_even(x: Value) -> Value:
    return to_bits(x) & 1 == 0


def _moderate(*values: Value) -> Value:
    """So far inside the range that products and their errors are exact."""
    limit = 2.0 ** (values[0].type.bias // 4)
    return reduce(Value.__and__, [(abs(x) > 1 / limit) & (abs(x) < limit) for x in values])


def _gap_toward(x: Value, direction: Value) -> Value:
    bits = to_bits(x)
    outward = (x == 0) | (is_negative(x) ^ ~is_negative(direction))
    return abs(from_bits(outward.select(bits + 1, bits - 1), x.type) - x)


def is_nearest(result: Value, error: Value, scale: Value | float = 1) -> Value:
    """The exact answer, `result + error / scale`, is within half a step; and at a tie the result is even."""
    twice, gap = abs(error + error), _gap_toward(result, error) * scale
    return (twice < gap) | ((twice == gap) & is_even(result))


def _sum_rounds(total: Value, a: Value, b: Value) -> Claim:
    return holds(is_nearest(total, b - (total - a)), (abs(a) >= abs(b)) & is_finite(a + a))


def _product_rounds(f: Subject, a: Value, b: Value) -> Claim:
    product = f(a, b)
    return holds(is_nearest(product, a.fma(b, -product)), _moderate(a, b))


def _quotient_rounds(f: Subject, a: Value, b: Value) -> Claim:
    quotient = f(a, b)
    return holds(is_nearest(quotient, (-quotient).fma(b, a), b), _moderate(a, b) & (b > 0))


def _root_rounds(f: Subject, a: Value) -> Claim:
    """Tuckerman's test: the operand lies between the root times each of its neighbours."""
    root = f(a)
    below, above = (from_bits(to_bits(root) + 1 - step, a.type) for step in (2, 0))
    return holds((root.fma(below, -a) < 0) & (root.fma(above, -a) >= 0), _moderate(a) & (a > 0))


def _keeps_product_error(f: Subject, a: Value, b: Value) -> Claim:
    """With b cut to a few bits and a split in two, both part products are exact."""
    t = a.type
    short, high = (from_bits(to_bits(x) >> n << n, t) for x, n in ((b, t.precision - 8), (a, 8)))
    product = a * short
    return holds(f(a, short, -product) == (high * short - product) + (a - high) * short, _moderate(a, b))


def _nan_rules(arity: int, propagates: bool = True) -> list[Rule]:
    def canonical(f: Subject, *operands: Value) -> Claim:
        nans = [x.is_nan() for x in operands]
        return same(f(*operands), nan, reduce(operator.or_ if propagates else operator.and_, nans))

    states: list[Callable[..., Claim]] = [
        lambda f, a: canonical(f, a),
        lambda f, a, b: canonical(f, a, b),
        lambda f, a, b, c: canonical(f, a, b, c),
    ]
    return [Rule("nan-canonical", states[arity - 1])]


def _rounding_to_whole(within: Callable[[Value, Value], Value]) -> list[Rule]:
    return [
        IDEMPOTENT,
        MONOTONE,
        *_nan_rules(1),
        Rule("keeps-sign", lambda f, a: same(is_negative(f(a)), is_negative(a), is_number(a))),
        Rule("whole", lambda f, a: holds(_is_whole(f(a)), is_number(a))),
        Rule("bounded", lambda f, a: holds((f(a) == a) | (within(f(a), a) & ~_is_whole(a)), is_number(a))),
    ]


def _is_whole(x: Value) -> Value:
    integer = x.type.signed
    return (abs(x) >= 2.0**x.type.fraction_bits) | (x.to(integer).to(x.type) == x)


def _within_half(breaks_tie: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda r, a: (
        (r - 0.5 <= a) & (a <= r + 0.5) & (((r - 0.5 != a) & (r + 0.5 != a)) | breaks_tie(r, a))
    )


def _extremum(prefers: Callable[[Value, Value], Value], zero: float, propagates: bool) -> list[Rule]:
    return [
        COMMUTATIVE,
        ASSOCIATIVE,
        IDEMPOTENT,
        *_nan_rules(2, propagates),
        *([] if propagates else [identity(nan)]),
        Rule("order", lambda f, a, b: same(f(a, b), a, prefers(a, b))),
        Rule("orders-zeros", lambda f, a: same(f(a, -a), zero, a == 0)),
    ]


def float_laws(t: Type) -> dict[str, list[Rule]]:
    sign_symmetry = Rule("sign-symmetry", lambda f, a, b: same(f(-a, b), -f(a, b), is_number(f(a, b))))
    multiply_add = [
        *_nan_rules(3),
        Rule("commutative", lambda f, a, b, c: same(f(a, b, c), f(b, a, c))),
        Rule("unit-factor-adds", lambda f, a, b: same(f(a, 1, b), a + b)),
        Rule("zero-addend-multiplies", lambda f, a, b: same(f(a, b, -0.0), a * b)),
    ]
    keeps_magnitude = Rule("keeps-magnitude", lambda f, a: same(to_bits(f(a)) << 1, to_bits(a) << 1))
    return {
        **kinds.comparison_laws(),
        "add": [
            COMMUTATIVE,
            identity(-0.0),
            *_nan_rules(2),
            Rule("cancels-to-plus-zero", lambda f, a: same(f(a, -a), 0.0, is_finite(a))),
            Rule("rounds-to-nearest", lambda f, a, b: _sum_rounds(f(a, b), a, b)),
        ],
        "sub": [
            identity(0.0),
            *_nan_rules(2),
            Rule("gradual-underflow", lambda f, a, b: same(f(a, b) == 0, a == b, is_finite(a, b))),
            Rule("adds-the-negation", lambda f, a, b: same(f(a, b), a + -b)),
        ],
        "mul": [
            COMMUTATIVE,
            identity(1),
            *_nan_rules(2),
            sign_symmetry,
            Rule("rounds-to-nearest", _product_rounds),
        ],
        "div": [identity(1), *_nan_rules(2), sign_symmetry, Rule("rounds-to-nearest", _quotient_rounds)],
        "sqrt": [
            *_nan_rules(1),
            Rule("keeps-zeros", lambda f, a: same(f(a), a, a == 0)),
            Rule("scaling", lambda f, a: same(f(a * 2.0**64), f(a) * 2.0**32, is_finite(a * 2.0**64))),
            Rule("rounds-to-nearest", _root_rounds),
        ],
        "mul_add": [
            *multiply_add,
            Rule("rounds-twice", lambda f, a, b: same(f(a, b, -(a * b)), 0, is_finite(a * b))),
        ],
        "fma": [*multiply_add, Rule("keeps-product-error", _keeps_product_error)],
        "min": _extremum(Value.__lt__, -0.0, True),
        "max": _extremum(Value.__gt__, 0.0, True),
        "min_num": _extremum(Value.__lt__, -0.0, False),
        "max_num": _extremum(Value.__gt__, 0.0, False),
        "floor": _rounding_to_whole(lambda r, a: (r < a) & (a < r + 1)),
        "ceil": _rounding_to_whole(lambda r, a: (r - 1 < a) & (a < r)),
        "trunc": _rounding_to_whole(lambda r, a: (abs(r) < abs(a)) & (abs(a) < abs(r) + 1)),
        "rint": _rounding_to_whole(_within_half(lambda r, a: _is_whole(r / 2))),
        "round": _rounding_to_whole(_within_half(lambda r, a: abs(r) > abs(a))),
        "neg": [
            INVOLUTION,
            keeps_magnitude,
            Rule("flips-sign", lambda f, a: holds(is_negative(f(a)) ^ is_negative(a))),
        ],
        "abs": [IDEMPOTENT, keeps_magnitude, Rule("clears-sign", lambda f, a: holds(~is_negative(f(a))))],
        "copysign": [
            Rule("keeps-magnitude", lambda f, a, b: same(abs(f(a, b)), abs(a))),
            Rule("takes-sign", lambda f, a, b: same(is_negative(f(a, b)), is_negative(b))),
        ],
        "is_nan": [
            Rule("sign-symmetry", lambda f, a: same(f(-a), f(a))),
            Rule("unordered", lambda f, a: same(f(a), a != a)),
        ],
    }

"""The laws of the integer ops, by op name."""

from collections.abc import Callable

from conformance.laws import kinds
from conformance.laws.kinds import ASSOCIATIVE, COMMUTATIVE, IDEMPOTENT, INVOLUTION, absorbing, identity
from conformance.laws.law import Claim, Rule, Subject, holds, same
from conformance.ops.numbers import integer_of
from conformance.ops.types import Type
from conformance.ops.values import Value, const, to_bits


def integer_laws(t: Type) -> dict[str, list[Rule]]:
    ones, top = integer_of(t.all_ones, t), t.width - 1
    group = [COMMUTATIVE, ASSOCIATIVE]
    count_wraps = Rule("count-wraps", lambda f, a, b: same(f(a, b + t.width), f(a, b)))
    rotation = [
        identity(0),
        count_wraps,
        Rule("composes", lambda f, a, b, c: same(f(f(a, b), c), f(a, b + c))),
    ]

    def shift_step(once: Callable[[Value], Value]) -> Rule:
        return Rule("step", lambda f, a, b: same(f(a, b + 1), once(f(a, b)), b & top != top))

    return {
        **kinds.bitwise_laws(0, ones),
        **kinds.comparison_laws(),
        "add": [*group, identity(0), kinds.inverse_of(Value.__sub__)],
        "sub": [identity(0), kinds.self_inverse(0), kinds.inverse_of(Value.__add__)],
        "mul": [*group, identity(1), absorbing(0), kinds.distributes_over("add")],
        "neg": [INVOLUTION, Rule("inverse-of", lambda f, a: same(a + f(a), 0))],
        "abs": [
            IDEMPOTENT,
            Rule("sign-symmetry", lambda f, a: same(f(-a), f(a))),
            Rule("keeps-positives", lambda f, a: same(f(a), a, -a <= a)),
        ],
        "mul_hi": [COMMUTATIVE, absorbing(0), Rule("step", _mul_hi_step)],
        "div": [
            identity(1),
            Rule("division-identity", lambda f, a, b: same(f(a, b) * b + a % b, a)),
            Rule("by-zero", lambda f, a: same(f(a, 0), ones)),
        ],
        "rem": [
            kinds.self_inverse(0),
            Rule("division-identity", lambda f, a, b: same(a / b * b + f(a, b), a)),
        ],
        "add_sat": [
            COMMUTATIVE,
            identity(0),
            Rule("step", lambda f, a, b: _saturating_step(f(a, b + 1), f(a, b), b != t.max)),
        ],
        "sub_sat": [
            identity(0),
            kinds.self_inverse(0),
            Rule("step", lambda f, a, b: _saturating_step(f(a, b), f(a, b + 1), b != t.max)),
        ],
        "min": [*group, IDEMPOTENT, identity(t.max), Rule("order", lambda f, a, b: same(f(a, b), a, a <= b))],
        "max": [*group, IDEMPOTENT, identity(t.min), Rule("order", lambda f, a, b: same(f(a, b), a, a >= b))],
        "popcount": [
            Rule("complement", lambda f, a: same(f(a) + f(~a), t.width)),
            Rule("step", lambda f, a: same(f(a & (a - 1)) + 1, f(a), a != 0)),
        ],
        "reverse_bits": [
            INVOLUTION,
            Rule("mirrors-each-bit", lambda f, a, b: same((f(a) >> b) & 1, (a >> ~b) & 1)),
        ],
        "clz": [
            Rule("finds-top-bit", lambda f, a: holds(to_bits(a) >> to_bits(top - f(a)) == 1, a != 0)),
            Rule("bounded", lambda f, a: _counts_to_width(f(a), a)),
        ],
        "ctz": [
            Rule("finds-low-bit", lambda f, a: same(1 << f(a), a & -a, a != 0)),
            Rule("bounded", lambda f, a: _counts_to_width(f(a), a)),
        ],
        "shl": [identity(0), count_wraps, shift_step(lambda x: x + x)],
        "shr": [identity(0), count_wraps, shift_step(lambda x: (x - (x & 1)) / 2)],
        "rotl": [*rotation, kinds.inverse_of(lambda x, b: x.rotr(b))],
        "rotr": [*rotation, kinds.inverse_of(lambda x, b: x.rotl(b))],
    }


def _mul_hi_step(f: Subject, a: Value, b: Value) -> Claim:
    """Adding one to b adds a to the double-width product."""
    t = a.type
    carry = (to_bits(a * b + a) < to_bits(a)).select(const(t, 1), 0)
    return same(f(a, b + 1), f(a, b) + carry - (a < 0).select(const(t, 1), 0), b != t.max)


def _saturating_step(upper: Value, lower: Value, given: Value) -> Claim:
    """Neighbouring results are one apart, or both held at the same end of the range."""
    t = upper.type
    held = (upper == lower) & ((upper == t.max) | (upper == t.min))
    return holds(held | ((lower < upper) & (upper == lower + 1)), given)


def _counts_to_width(count: Value, a: Value) -> Claim:
    return holds((a == 0).select(to_bits(count) ^ a.type.width, to_bits(count) / a.type.width) == 0)

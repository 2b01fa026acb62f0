"""The laws of conversions and reinterpretations."""

from math import inf

from conformance.laws.floats import is_even, is_negative
from conformance.laws.kinds import MONOTONE
from conformance.laws.law import Claim, Rule, Subject, holds, same
from conformance.ops.ir import Op
from conformance.ops.types import F32, F64, Type
from conformance.ops.values import Value, call, const, const_bits, from_bits, to_bits


def conversion_laws(op: Op) -> list[Rule]:
    source, target = op.type, op.result
    if op.name.startswith("as_"):
        return [Rule("inverse-of", lambda f, a: same(call(f"as_{source}", f(a)), a))]
    if source.is_integer and target.is_integer:
        return [
            Rule("keeps-low-bits", lambda f, a: same(f(a).to(source) << _spare(op), a << _spare(op))),
            Rule("step", lambda f, a: same(f(a + 1), f(a) + 1, a != source.max)),
        ]
    if source.is_integer:
        return [MONOTONE, Rule("rounds-to-nearest", _integer_rounds), Rule("keeps-sign", _keeps_integer_sign)]
    if target.is_integer:
        return [
            MONOTONE,
            Rule("nan-gives-zero", lambda f, a: same(f(a), 0, a.is_nan())),
            Rule("truncates", lambda f, a: holds(f(a).to(source) == a.trunc(), _fits(a, target))),
            Rule("saturates", _saturates),
        ]
    rules = [
        Rule("nan-canonical", lambda f, a: same(f(a), const_bits(target, target.nan_bits), _is_nan(a))),
        Rule("keeps-sign", lambda f, a: same(is_negative(f(a)), is_negative(a), ~_is_nan(a))),
    ]
    if target.width < source.width:
        return [*rules, Rule("rounds-to-nearest", _narrowing_rounds)]
    return [*rules, Rule("exact", _widening_is_exact)]


def _spare(op: Op) -> int:
    return max(op.type.width - op.result.width, 0)


def _is_nan(a: Value) -> Value:
    return to_bits(a) & (a.type.sign_bit - 1) > a.type.infinity_bits


def _fits(a: Value, t: Type) -> Value:
    return (a.trunc() >= t.min) & (a < t.max + 1)


def _saturates(f: Subject, a: Value) -> Claim:
    t = f.op.result
    return same(f(a), (a < 0).select(const(t, t.min), t.max), ~_fits(a, t) & ~a.is_nan())


def _keeps_integer_sign(f: Subject, a: Value) -> Claim:
    return same(is_negative(f(a)), a < 0)


def _integer_rounds(f: Subject, a: Value) -> Claim:
    """In integers: the result is a whole number of steps, and at most half a step from the operand."""
    t, unsigned = f.op.result, a.type.unsigned
    magnitude, result = to_bits((a < 0).select(-a, a)), abs(f(a))
    dropped = (unsigned.width - magnitude.clz()).max(t.precision) - t.precision
    steps = result / (1 << dropped).to(t)
    error = (steps.to(unsigned) << dropped) - magnitude
    twice, step = error.min(-error).add_sat(error.min(-error)), 1 << dropped
    return holds((steps == steps.trunc()) & ((twice < step) | ((twice == step) & is_even(result))))


def _widened(x: Value) -> Value:
    return x.to(F32).to(F64) if x.type.kind == "half" else x.to(F64)


def _narrowing_rounds(f: Subject, a: Value) -> Claim:
    """The operand lies between the midpoints on each side of the result. Infinity counts as one step more."""
    t, size = f.op.result, abs(a).to(F64)
    bits = to_bits(f(a)) & (t.sign_bit - 1)
    below, result, above = (
        _widened(from_bits(x, t)).min(2.0 ** (t.bias + 1)) for x in (bits - 1, bits, bits + 1)
    )
    low = (bits == 0).select(-1.0, (below + result) / 2)
    high = (bits == t.infinity_bits).select(inf, (result + above) / 2)
    inside = ((low < size) & (size < high)) | (((size == low) | (size == high)) & (bits & 1 == 0))
    return holds(inside, ~a.is_nan())


def _widening_is_exact(f: Subject, a: Value) -> Claim:
    """The result narrows back to the operand, and has no bits beyond the narrow format's."""
    wide = f(a)
    extra = to_bits(wide) & ((1 << (wide.type.precision - a.type.precision)) - 1)
    return holds((to_bits(wide.to(a.type)) == to_bits(a)) & (extra == 0), ~_is_nan(a))

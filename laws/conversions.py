"""The laws of conversions and reinterpretations."""

from conformance.laws.floats import is_finite
from conformance.laws.kinds import MONOTONE
from conformance.laws.law import Claim, Rule, Subject, characterisation, holds, same, specification
from conformance.laws.reals import is_nearest, is_negative, magnitude, size_of
from conformance.ops.ir.nodes import Op
from conformance.ops.ir.types import U64, Type
from conformance.ops.ir.values import Value, call, const, const_bits


def conversion_laws(op: Op) -> list[Rule]:
    source, target = op.type, op.result
    if op.name.startswith("as_"):
        return [Rule("inverse-of", lambda f, a: same(call(f"as_{source}", f(a)), a))]
    if source.is_integer and target.is_integer:
        return _between_integers(source, target)
    if source.is_integer:
        return [
            specification("keeps-sign", lambda f, a: same(is_negative(f(a)), a < 0)),
            specification("rounds-to-nearest", lambda f, a: holds(is_nearest(f(a), size_of(a)))),
        ]
    if target.is_integer:
        return [
            MONOTONE,
            specification("nan-gives-zero", lambda f, a: same(f(a), 0, a.is_nan())),
            specification("truncates", _truncates),
            specification("saturates", _saturates),
        ]
    return _between_floats(source, target)


def _between_integers(source: Type, target: Type) -> list[Rule]:
    if target.width < source.width:
        return [
            characterisation(
                "keeps-low-bits", lambda f, a: same(f(a).to(source) << target.width, a << target.width)
            )
        ]

    def extends(f: Subject, a: Value) -> Claim:
        return same(f(a) >> source.width, (a < 0).select(~const(target, 0), 0) >> source.width)

    inverse = Rule("inverse-of", lambda f, a: same(f(a).to(source), a))
    return [inverse, specification("extends-the-sign", extends)] if target.width > source.width else [inverse]


def _between_floats(source: Type, target: Type) -> list[Rule]:
    def is_nan(a: Value) -> Value:
        return magnitude(a) > source.infinity_bits

    def keeps_infinities(f: Subject, a: Value) -> Claim:
        return same(magnitude(f(a)), target.infinity_bits, magnitude(a) == source.infinity_bits)

    if target.width < source.width:
        value = specification(
            "rounds-to-nearest", lambda f, a: holds(is_nearest(f(a), size_of(a)), is_finite(a))
        )
    else:
        value = specification("exact", lambda f, a: holds(size_of(f(a)).equals(size_of(a)), is_finite(a)))
    return [
        specification(
            "nan-canonical", lambda f, a: same(f(a), const_bits(target, target.nan_bits), is_nan(a))
        ),
        specification("keeps-sign", lambda f, a: same(is_negative(f(a)), is_negative(a), ~is_nan(a))),
        specification("infinities", keeps_infinities),
        value,
    ]


def _fits(a: Value, t: Type) -> Value:
    return (a >= t.min) & (a < t.max + 1)


def _truncates(f: Subject, a: Value) -> Claim:
    whole, size = f(a), size_of(a)
    between = ~(size < size_of(whole)) & (size < size_of(magnitude(whole).to(U64) + 1))
    return holds(between & ((whole < 0) ^ (a > -1)), _fits(a, whole.type))


def _saturates(f: Subject, a: Value) -> Claim:
    t = f.op.result
    return same(f(a), (a < 0).select(const(t, t.min), t.max), ~_fits(a, t) & ~a.is_nan())

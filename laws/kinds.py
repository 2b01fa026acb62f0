"""The kinds of law that many ops share."""

from collections.abc import Callable

from conformance.laws.law import Claim, Rule, Subject, holds, same
from conformance.ops.types import BOOL
from conformance.ops.values import Number, Value, call, const

COMMUTATIVE = Rule("commutative", lambda f, a, b: same(f(a, b), f(b, a)))
ASSOCIATIVE = Rule("associative", lambda f, a, b, c: same(f(f(a, b), c), f(a, f(b, c))))
INVOLUTION = Rule("involution", lambda f, a: same(f(f(a)), a))


def is_number(a: Value) -> Value:
    return ~a.is_nan() if a.type.kind == "float" else const(BOOL, True)


def identity(element: Number) -> Rule:
    return Rule("identity", lambda f, a: same(f(a, element), a, is_number(a)))


def absorbing(element: Number) -> Rule:
    return Rule("absorbing", lambda f, a: same(f(a, element), element, is_number(a)))


def self_inverse(result: Number) -> Rule:
    return Rule("self-inverse", lambda f, a: same(f(a, a), result))


def _idempotent(f: Subject, a: Value) -> Claim:
    return same(f(a, a), a, is_number(a)) if len(f.op.operands) == 2 else same(f(f(a)), f(a))


IDEMPOTENT = Rule("idempotent", _idempotent)
MONOTONE = Rule("monotone", lambda f, a, b: holds(f(a) <= f(b), a <= b))


def distributes_over(name: str) -> Rule:
    return Rule("distributive", lambda f, a, b, c: same(f(a, call(name, b, c)), call(name, f(a, b), f(a, c))))


def de_morgan(dual: str) -> Rule:
    return Rule("de-morgan", lambda f, a, b: same(~f(a, b), call(dual, ~a, ~b)))


def complement(result: Number) -> Rule:
    return Rule("complement", lambda f, a: same(f(a, ~a), result))


def inverse_of(undo: Callable[[Value, Value], Value]) -> Rule:
    return Rule("inverse-of", lambda f, a, b: same(undo(f(a, b), b), a))


def bitwise_laws(zero: Number, ones: Number) -> dict[str, list[Rule]]:
    """Boolean algebra, for `bool` and for each bit of an integer."""
    lattice = [COMMUTATIVE, ASSOCIATIVE, IDEMPOTENT]
    return {
        "and": [*lattice, identity(ones), absorbing(zero), complement(zero), de_morgan("or")],
        "or": [*lattice, identity(zero), absorbing(ones), complement(ones), de_morgan("and")],
        "xor": [COMMUTATIVE, ASSOCIATIVE, identity(zero), self_inverse(zero), inverse_of(Value.__xor__)],
        "not": [INVOLUTION, Rule("complement", lambda f, a: same(f(a) ^ a, ones))],
    }


def _trichotomy(strict: bool, below: Callable[[Value, Value], Value]) -> Rule:
    """An ordering is the denial of its converse, wherever the operands are ordered at all."""

    def state(f: Subject, a: Value, b: Value) -> Claim:
        denied = (below(b, a) | (a == b)) if strict else below(b, a)
        return same(f(a, b), ~denied & is_number(a) & is_number(b))

    return Rule("trichotomy", state)


def comparison_laws() -> dict[str, list[Rule]]:
    transitive = Rule("transitive", lambda f, a, b, c: holds(f(a, c), f(a, b) & f(b, c)))
    reflexive = Rule("reflexive", lambda f, a: same(f(a, a), is_number(a)))
    irreflexive = Rule("irreflexive", lambda f, a: same(f(a, a), False))
    return {
        "eq": [
            COMMUTATIVE,
            reflexive,
            Rule("antisymmetry", lambda f, a, b: same(f(a, b), (a <= b) & (b <= a))),
        ],
        "ne": [COMMUTATIVE, Rule("complement", lambda f, a, b: same(f(a, b), ~(a == b)))],
        "lt": [irreflexive, transitive, _trichotomy(True, lambda a, b: b > a)],
        "gt": [irreflexive, transitive, _trichotomy(True, lambda a, b: b < a)],
        "le": [reflexive, transitive, _trichotomy(False, lambda a, b: a < b)],
        "ge": [reflexive, transitive, _trichotomy(False, lambda a, b: a > b)],
        "select": [
            Rule("true-takes-first", lambda f, c, a, b: same(f(c, a, b), a, c)),
            Rule("false-takes-second", lambda f, c, a, b: same(f(c, a, b), b, ~c)),
        ],
    }

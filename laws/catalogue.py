"""Laws that might hold for an op. An escape is answered with those that do, and that catch the defendant."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from conformance.laws import kinds
from conformance.laws.law import Law, Rule
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.nodes import Op
from conformance.ops.ir.types import BOOL, Type
from conformance.ops.ir.values import Number
from conformance.support.errors import InvalidProgram

_SIDES: tuple[kinds.Side, ...] = ("left-", "right-")


def _elements(t: Type) -> list[Number]:
    if t is BOOL:
        return [False, True]
    return [0.0, -0.0, 1.0] if t.is_float else list(dict.fromkeys([0, 1, t.min, t.max]))


def _generic_rules(op: Op) -> Iterator[Rule]:
    yield from (kinds.COMMUTATIVE, kinds.ASSOCIATIVE, kinds.IDEMPOTENT, kinds.INVOLUTION, kinds.MONOTONE)
    for element in _elements(op.type):
        sided = [kind(element, side) for kind in (kinds.identity, kinds.absorbing) for side in _SIDES]
        for rule in (*sided, kinds.self_inverse(element), kinds.complement(element)):
            yield replace(rule, name=f"{rule.name}({element})")
    for other in ("add", "and", "or", "xor", "min", "max"):
        if other != op.name:
            for rule in (kinds.distributes_over(other), kinds.de_morgan(other), kinds.absorption(other)):
                yield replace(rule, name=f"{rule.name}({other})")


@lru_cache(maxsize=1)
def generic_laws(op: Op, seed: int) -> tuple[Law, ...]:
    """Lists the generic kinds of law whose types fit an op, where the reference obeys them."""
    laws = []
    for rule in _generic_rules(op):
        with suppress(InvalidProgram):
            laws.append(rule.about(op))
    trials = {law: law.try_on(by_oracle, law.inputs(seed)) for law in laws}
    return tuple(law for law, trial in trials.items() if trial.met.any() and not trial.broken.any())

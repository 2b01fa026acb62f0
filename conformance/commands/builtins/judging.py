"""Holds what a built-in gave at one width to what its specification allows, and digests it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conformance.checks.examples import shown, simplest
from conformance.checks.ulps import farthest
from conformance.commands.builtins.cases import GROUP_SIZE
from conformance.commands.builtins.function import Builtin, Operands, Outputs, Profile, Promise
from conformance.commands.builtins.kernels import FORMS, Arm
from conformance.commands.builtins.running import Ran
from conformance.commands.builtins.waivers import allowed_for, profile_for
from conformance.ops.digest import Digest
from conformance.ops.ir.types import Array, Type, bits_of, canonical
from conformance.ops.oracles.allowed import Allowed, ranks_of
from conformance.ops.oracles.formats import widened
from conformance.report.outcomes import Errored, Failed, Outcome, Passed, no_answer
from conformance.report.results import Example, Worst
from conformance.support.errors import DeviceError

_LANES_SHOWN = 4
_DIAGNOSES = {
    "unwritten": "the kernel stores nothing there, as when a compiler takes the call for undefined",
    "repeat": "two launches of one kernel on the same inputs gave different bytes",
    "ftz": "subnormals are taken for zero, though the device says that it has them",
    "sign-of-zero": "a zero has the wrong sign",
    "beyond-bound": "the error is beyond the bound",
    "special-value": "the answer is wrong where an operand or the result is zero, infinite or a NaN",
    "wrong-value": "the answer is wrong",
}


@dataclass(frozen=True)
class Expectation:
    """A built-in's cases, and what a device of one profile may answer."""

    builtin: Builtin
    operands: Operands
    profile: Profile

    @cached_property
    def promise(self) -> Promise:
        return self.builtin.rule(profile_for(self.builtin, self.profile))

    @cached_property
    def allowed(self) -> Outputs:
        return allowed_for(self.builtin, self.profile, self.promise, self.operands)


class Breach(NamedTuple):
    """The elements of one output of one arm that the specification does not allow."""

    arm: Arm
    output: int
    allowed: Allowed
    actual: Array
    places: Array
    diagnosis: str = ""  # if it takes no looking at the values


def breaches(expected: Expectation, arm: Arm, ran: Ran) -> Iterator[Breach]:
    for number, (whole, (values, again, is_unwritten)) in enumerate(zip(expected.allowed, ran, strict=True)):
        is_in_order = arm.form in ("memory", "singly") and not arm.places[0]
        allowed = whole[slice(len(values)) if is_in_order else arm.places]
        if is_unwritten.any():
            yield Breach(arm, number, allowed, values, np.flatnonzero(is_unwritten), "unwritten")
        elif len(places := np.flatnonzero(~allowed.admits(values))):
            yield Breach(arm, number, allowed, values, places)
        elif len(places := np.flatnonzero(bits_of(again) != bits_of(values))):
            yield Breach(arm, number, Allowed(allowed.type, values), again, places, "repeat")


def simplest_place(expected: Expectation, breach: Breach) -> int:
    operands = [x[breach.arm.places] for x in expected.operands]
    return simplest(operands, expected.builtin.operands, breach.places)[1]


def _example(expected: Expectation, breach: Breach, place: int) -> Example:
    arm, t, types = breach.arm, breach.allowed.type, breach.arm.builtin.operands
    vector, lane = divmod(place, arm.width)
    where = [FORMS[arm.form], *[f"output {breach.output + 1}"] * (len(expected.allowed) > 1)]
    where += [f"lane {lane}"] * (arm.width > 1)
    if 1 < arm.width <= _LANES_SHOWN:
        cases = arm.cases.reshape(-1, arm.width)[vector]
        lanes = (
            ", ".join(shown(x, n, u).decimal for n in cases)
            for x, u in zip(expected.operands, types, strict=True)
        )
        where[-1] += f" of ({'), ('.join(lanes)})"
    operands = tuple(shown(x, arm.places[place], u) for x, u in zip(expected.operands, types, strict=True))
    return Example(
        operands, shown(breach.allowed.best, place, t), shown(breach.actual, place, t), ", ".join(where)
    )


def _diagnosis(expected: Expectation, breach: Breach) -> str:
    builtin, t, cases = expected.builtin, breach.allowed.type, breach.arm.places[breach.places]
    actual = breach.actual[breach.places]
    if (
        t.is_float
        and not (widened(t, actual) != 0).any()
        and not widened(t, breach.allowed.best[breach.places]).any()
    ):
        return "sign-of-zero"
    if floats := frozenset(u for u in (*builtin.operands, t) if u.is_float) - expected.profile.flushed:
        flushing = expected.profile._replace(flushed=expected.profile.flushed | floats)
        if (
            Expectation(builtin, expected.operands, flushing)
            .allowed[breach.output][cases]
            .admits(actual)
            .all()
        ):
            return "ftz"
    numbers = [
        widened(u, x[cases]) for u, x in zip(builtin.operands, expected.operands, strict=True) if u.is_float
    ]
    if numbers and np.logical_or.reduce([(x == 0) | ~np.isfinite(x) for x in numbers]).all():
        return "special-value"
    return "beyond-bound" if expected.promise.oracle == "bound" and t.is_float else "wrong-value"


def _digest(expected: Expectation, answers: Sequence[tuple[Arm, Ran]], *, of_any_nan: bool) -> str:
    """Digests the outputs, as their differences from answers that every width and device shares.

    Outputs from memory are set against the nearest answers, and the others against those from memory. So two
    digests are equal just if the same cases gave the same bytes, though each width takes other literals.
    """

    def bits(values: Array, t: Type) -> Array:
        return bits_of(canonical(values, t) if of_any_nan and t.is_float else values)

    digest = Digest()
    digest.add(np.frombuffer(expected.builtin.id.encode(), np.uint8))
    for number, allowed in enumerate(expected.allowed):
        # A host picks the bits of the NaNs that it computes.
        known = bits(
            canonical(allowed.best, allowed.type) if allowed.ranges else allowed.best, allowed.type
        ).copy()
        for arm, ran in answers:
            actual = bits(ran[number].values, allowed.type)
            if len(places := np.flatnonzero(actual != known[arm.places])):
                digest.add(np.array([number, list(FORMS).index(arm.form), len(places)], np.int64))
                digest.add(arm.places[places].astype(np.int64))
                digest.add(actual[places])
            if arm.form == "memory":
                known[arm.places] = actual
    return digest.hex()


def _differing_form(answers: Sequence[tuple[Arm, Ran]], seen: Callable[[Array, Type], Array]) -> str | None:
    """Names the first form of the call whose results, seen so, are not those that came from memory."""
    (_, usual), *others = answers
    for arm, ran in others:
        for t, known, own in zip(arm.builtin.results, usual, ran, strict=True):
            if (seen(known.values[arm.places], t) != seen(own.values, t)).any():
                return FORMS[arm.form]
    return None


def _failure(expected: Expectation, found: Sequence[Breach], cases: int, digest: str | None) -> Failed:
    first, promise = found[0], expected.promise
    diagnosis = first.diagnosis or _diagnosis(expected, first)
    is_inaccurate = (
        diagnosis in ("beyond-bound", "wrong-value") and first.allowed.type.is_float and promise.words
    )
    sentences = [_DIAGNOSES[diagnosis], *[f"it must be {promise.words}"] * bool(is_inaccurate)]
    if diagnosis == "unwritten" and len(first.places) == len(first.actual) and len(first.arm.cases) > 1:
        sentences.append("no call stored anything, so the one at fault may not be the example")
    if first.arm.form != "memory":
        sentences.append("it is right from memory, in groups of 16")
    worst = farthest(first.allowed.best[first.places], first.actual[first.places], first.allowed.type)
    worst = None if diagnosis == "unwritten" else worst
    return Failed(
        cases=cases,
        mismatches=sum(
            len(np.unique(np.concatenate([b.places for b in found if b.arm.form == form])))
            for form in {b.arm.form for b in found}
        ),
        digest=digest,
        diagnosis=diagnosis,
        message="; ".join(sentences),
        example=_example(expected, first, simplest_place(expected, first)),
        worst=worst and Worst(worst[0], _example(expected, first, int(first.places[worst[1]]))),
    )


def judge(
    expected: Expectation, arms: Sequence[Arm], answers: Sequence[Ran | DeviceError]
) -> tuple[Outcome, str | None]:
    """Gives the outcome of one width, and its digest with every NaN made canonical."""
    ran, lacking = list[tuple[Arm, Ran]](), list[tuple[Arm, DeviceError]]()
    for arm, answer in zip(arms, answers, strict=True):
        if isinstance(answer, DeviceError):
            lacking.append((arm, answer))
        else:
            ran.append((arm, answer))
    cases = sum(arm.cases.size for arm, _ in ran)
    digest, of_any_nan = (None if lacking else _digest(expected, ran, of_any_nan=x) for x in (False, True))
    for arm, error in lacking:
        if isinstance(outcome := no_answer(error), Errored):
            return replace(outcome, message=f"{error}\nThe call was {FORMS[arm.form]}."), None
    if found := [breach for arm, answer in ran for breach in breaches(expected, arm, answer)]:
        return _failure(expected, found, cases, digest), of_any_nan
    if lacking:
        return no_answer(lacking[0][1]), None
    words = [expected.promise.words] * (expected.promise.oracle != "specification")
    reason = None
    if form := _differing_form(ran, ranks_of):
        reason = "forms-differ"
        words.append(f"it gives other numbers {form} than {FORMS['memory']} in groups of {GROUP_SIZE}")
    elif _differing_form(ran, lambda values, _: bits_of(values)):
        reason = "forms-differ-in-nans"
    return Passed(cases=cases, digest=digest, reason=reason, message="; ".join(words) or None), of_any_nan

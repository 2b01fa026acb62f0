"""Says three things apart: whether a kernel repeats, whether a launch's shape matters, and whether it ports.

A "no" rests on a finding or on a warning that was measured. A "yes" needs every check that could have said
no to have run, and names what it ran on. Everything else is not shown.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from conformance.backends.cuda.audit import FLOAT_ATOMIC
from conformance.backends.interface import Device
from conformance.backends.source import spell_extent
from conformance.commands.check.detecting import BackendRuns
from conformance.commands.check.explaining import PORTABILITY
from conformance.commands.check.quoting import Quoter
from conformance.commands.check.request import CheckRequest
from conformance.report.kernel_summary import QUESTIONS, Answer, Question
from conformance.report.results import Caution, Result, is_finding
from conformance.report.views.builtins import listed
from conformance.report.views.text import DETECTED, grouped, kind_of_finding
from conformance.support.interruption import interruption

_PLACES_IN_AN_ANSWER = 4
_UNSTEADY = DETECTED | {
    "repeat": "the bytes change from run to run",
    "unwritten": "part of an output is never written",
    "float-atomic": f"it {FLOAT_ATOMIC}",
}
_SHAPED = {
    "group-size": "the bytes change with the group size",
    "batch-size": "a row's bytes change with the size of its batch",
    "batch-place": "a row's bytes change with its place in the batch",
}
_LEFT_TO_THE_DEVICE = {
    "fast-math": "it uses an approximation whose bits each device chooses",
    "ftz": "it uses an instruction that flushes subnormals",
    "fma": "the compiler may fuse a product with a sum, or not",
    "conversion": "a float that does not fit is converted to an integer",
    "sub-group": "the bytes change with the sub-group size, which the driver picks",
}
_UNMEASURED = re.compile(r"may not fit|may depend|no result")
_LOOSENINGS = {"fma": "contraction", "ftz": "flushing", "fast-math": "fast-math"}
# The checks that could say no to each question.
_NEEDED: dict[Question, tuple[str, ...]] = {
    "repeats": ("determinism", "written", "races", "audit"),
    "shape": ("determinism", "batch"),
    "portable": ("determinism", "parity", "baseline", "audit"),
}


class _Cause(NamedTuple):
    words: str
    text: str | None = None  # that names its lines


class _Shown(NamedTuple):
    """What ran, where nothing was found."""

    is_enough: bool
    words: str
    next_step: str | None = None
    text: str | None = None  # that names the lines in doubt


def unanswered(why: str) -> tuple[Answer, ...]:
    return tuple(Answer(question, "not-shown", why) for question in QUESTIONS)


@dataclass
class Answering:
    request: CheckRequest
    runs: BackendRuns
    results: Sequence[Result]  # that the report holds
    cautions: Sequence[Caution]
    quoter: Quoter
    baseline_device: Device | None = None

    def answers(self) -> tuple[Answer, ...]:
        return (
            self._answer("repeats", list(map(_cause_of, self._unsteady)), self._repeats),
            self._answer(
                "shape",
                [self._suspected(_SHAPED[r.diagnosis or ""], r) for r in self._trusted(_is_shaped)],
                self._shape,
            ),
            self._answer("portable", list(self._unportable()), self._portable),
        )

    def _answer(self, question: Question, causes: Sequence[_Cause], shown: Callable[[], _Shown]) -> Answer:
        if causes:
            named = dict.fromkeys(cause.words for cause in causes)
            words = "; ".join([each for each in named if each != _UNSTEADY["repeat"]] or named)  # a symptom
            return Answer(question, "no", words, self._places(*(cause.text for cause in causes)))
        found = self._hindrance(question) or shown()
        notes = [found.words, *(self._limits() if found.is_enough else ())]
        words, places = "; ".join(notes), self._places(found.text)
        return Answer(question, "yes" if found.is_enough else "not-shown", words, places, found.next_step)

    def _places(self, *texts: str | None) -> tuple[str, ...]:
        places = dict.fromkeys(str(place) for text in texts for place in self.quoter.places_in(text))
        return tuple(places)[:_PLACES_IN_AN_ANSWER]

    def _limits(self) -> Iterator[str]:
        if excluded := self.request.narrowing.exclude:
            yield f"--exclude {', '.join(excluded)} left outputs out"
        if any(caution.kind == "not-finite" for caution in self.cautions):
            yield "NaNs or infinities may hide differences"

    # What was found.

    @cached_property
    def _findings(self) -> list[Result]:
        return [result for result in self.results if is_finding(result)]

    @cached_property
    def _unsteady(self) -> list[Result]:
        def is_one(result: Result) -> bool:
            if result.check == "audit":  # its diagnosis names only the gravest of its instructions
                return FLOAT_ATOMIC in (result.message or "")
            return result.check == "races" or (
                result.check in ("determinism", "written") and kind_of_finding(result) in _UNSTEADY
            )

        return [r for r in self._findings if is_one(r) and (r.status == "fail" or r.check != "races")]

    def _trusted(self, is_wanted: Callable[[Result], bool]) -> list[Result]:
        """Picks differences between runs, unless bytes that do not repeat could be behind them."""
        spoilt = {result.op for result in self._unsteady if result.check != "written"}
        is_all_spoilt = any(result.check in ("races", "audit") for result in self._unsteady)
        return [r for r in self._findings if is_wanted(r) and not (is_all_spoilt or r.op in spoilt)]

    def _suspected(self, words: str, result: Result) -> _Cause:
        """The lines in a difference's message are those of warnings, which may not be its cause."""
        doubt = ", perhaps through what a warning names" * bool(self.quoter.places_in(result.message))
        return _Cause(words + doubt, result.message)

    def _unportable(self) -> Iterator[_Cause]:
        on_tensor_cores = any(caution.kind == "tensor-core" for caution in self.cautions)
        for result in self._trusted(lambda r: r.check in ("parity", "baseline")):
            if result.diagnosis == "miscompile":
                yield _Cause(f"{result.backend} gives other bytes than the language fixes", result.message)
            elif result.check == "parity":
                why = ", and it uses tensor cores, which each architecture rounds in its own way"
                words = f"{result.subject} and {result.backend} give other bytes"
                yield (
                    _Cause(words + why, result.message) if on_tensor_cores else self._suspected(words, result)
                )
            elif (other := self.baseline_device) and _name(other) != _name(self._devices[result.backend]):
                words = f"{result.backend} does not give the bytes of the baseline from {_name(other)}"
                yield self._suspected(words, result)
        for result in self._findings:
            if result.check == "audit" and result.diagnosis in _LEFT_TO_THE_DEVICE:
                yield _Cause(_LEFT_TO_THE_DEVICE[result.diagnosis], result.message)
            elif result.reason == "build-failed":
                yield _Cause(f"it does not build on {result.backend}")
        for caution in self.cautions:
            is_measured = caution.place and not _UNMEASURED.search(caution.message)
            if is_measured and caution.kind in ("fma", "conversion", "sub-group"):
                yield _Cause(_LEFT_TO_THE_DEVICE[caution.kind], caution.place)

    # What ran.

    @cached_property
    def _devices(self) -> dict[str, Device]:
        return {backend.id: backend.device for backend, _ in self.runs}

    def _passes(self, check: str) -> list[Result]:
        return [result for result in self.results if result.check == check and result.status == "pass"]

    def _hindrance(self, question: Question) -> _Shown | None:
        """Says why the runs cannot give a yes, whatever they were."""
        if interruption():
            return _Shown(False, "the check was interrupted", "run it to the end")
        if self._unsteady:
            return _Shown(False, "it has to repeat before its bytes can be compared")
        has: dict[str, object] = {
            "audit": any(seen.opcodes for _, seen in self.runs),
            "batch": self.request.max_batch,
        }
        has |= {"baseline": self.request.baseline, "parity": len(self.runs) > 1}
        has |= dict.fromkeys(("races", "written"), bool(self.request.paths))
        needed = [check for check in _NEEDED[question] if has.get(check, True)]
        if left_out := [check for check in needed if not self.request.narrowing.takes(check)]:
            return _Shown(False, f"--check left out {listed(left_out)}", "leave out --check")
        for result in self.results:
            if (
                result.check in needed
                and result.check != "races"
                and result.status in ("error", "unsupported")
            ):
                why = result.reason or result.status
                return _Shown(
                    False, f"the {result.check} check on {result.backend} ended in {why}", "mend that first"
                )
        if not any(result.check == "determinism" for result in self.results):
            return _Shown(False, "no output was compared")
        return None

    def _repeats(self) -> _Shown:
        real = [name for name, device in self._devices.items() if device.is_real]
        words = f"{self.request.repeats} runs gave the same bytes on {listed(real or list(self._devices))}"
        watches = [result for result in self.results if result.check == "races"]
        if not self.request.paths:  # the reference is a program's detector
            if all(device.kind != "reference" for device in self._devices.values()):
                return _Shown(False, f"{words}, but races were not looked for", "add the backend reference")
            words += ", and the reference found no race"
        elif not watches or any(result.status != "pass" for result in watches):
            step = "leave out --no-races" if self.request.races is False else "let the race detector run"
            return _Shown(False, f"{words}, but races were not looked for", step)
        else:
            detector = "Oclgrind" if watches[0].oracle == "oclgrind" else "the emulator"
            words += f", and {detector} found no race" + f" in {watches[0].subject}" * bool(
                watches[0].subject
            )
        for caution in self.cautions:
            if caution.kind == "float-atomic":
                doubt = f"{words}, but it {FLOAT_ATOMIC}"
                return _Shown(False, doubt, "give more groups, and inputs that round", caution.place)
            if caution.kind == "races":
                return _Shown(False, f"{words}, but it watched only a part, as a warning says")
            if caution.kind == "fence":
                return _Shown(False, f"{words}, but a wait has no fence", "add the fence", caution.place)
            if caution.kind in ("order", "uninitialised") and not caution.place:
                return _Shown(False, f"{words}, but one further run gave no result, as a warning says")
        if not real:
            return _Shown(False, f"{words}, but no real device ran it", "run it on a real device")
        return _Shown(True, words)

    def _shape(self) -> _Shown:
        sizes = {
            f"{backend.id}{' (emulated)' * (backend.device.kind == 'emulated')}": dict.fromkeys(seen.groups)
            for backend, seen in self.runs
        }
        varied = {name: groups for name, groups in sizes.items() if len(groups) > 1}
        is_fixed = all(seen.is_group_fixed for _, seen in self.runs)
        if varied and not is_fixed:
            words = "; ".join(
                f"groups of {spelled} gave the same bytes on {listed(names)}"
                for spelled, names in grouped(
                    varied, lambda n: listed([*map(spell_extent, varied[n])])
                ).items()
            )
        elif is_fixed:
            words = "its group size is fixed"
        else:
            words = f"it ran in groups of {spell_extent(self.runs[0][1].groups[0])} only"
        batches, steps = self._passes("batch"), []
        if batches:
            words += f"; each row was the same in every batch ({batches[0].message})"
        elif self.request.paths:
            words += "; the number of rows was not varied"
            steps.append("if it works on rows, name them with --batched")
        if not (varied or is_fixed):
            steps.insert(0, "give a second --local" if self.request.paths else "give a second group size")
        is_enough = bool(batches if is_fixed else varied)
        return _Shown(is_enough, words, "; ".join(steps) or None)

    def _portable(self) -> _Shown:
        is_cuda = any(seen.opcodes for _, seen in self.runs)
        devices = self._agreeing()
        real = list(dict.fromkeys(_name(device) for device in devices if device.is_real))
        words = (
            f"{listed(real)} gave the same bytes" if len(real) > 1 else "no two real devices were compared"
        )
        if len(real) < 2 and len(self.runs) > 1 and self._passes("parity"):
            words = f"{listed(list(self._devices))} gave the same bytes, but are not two real devices"
        doubts = [
            c for c in self.cautions if c.kind in (*PORTABILITY, "tensor-core", "optimiser", "misaligned")
        ]
        doubts += [c for c in self.cautions if c.kind == "compiler" and self.quoter.places_in(c.place)]
        loose = dict.fromkeys(_LOOSENINGS[c.kind] for c in doubts if c.kind in _LOOSENINGS and not c.place)
        if doubts := [c for c in doubts if c.place or c.kind not in _LOOSENINGS]:
            words += f"; warnings leave it in doubt: {', '.join(dict.fromkeys(c.kind for c in doubts))}"
            places = "\n".join(caution.place or "" for caution in doubts)
            return _Shown(False, words, "avoid what they name, or keep to devices that you compare", places)
        if self._passes("audit"):
            words += "; by the audit, each instruction has one result on every NVIDIA GPU, but for NaNs' bits"
        if loose:
            words += f"; it must be built without {' or '.join(loose)}"
        if any(is_finding(result) and result.check in ("parity", "baseline") for result in self.results):
            return _Shown(False, "the bytes are not the baseline's, but it is not from another device")
        if len(real) > 1:
            return _Shown(True, f"{words}; no other device was tried")
        step = "run it on two GPUs" if is_cuda and not real else "add a second driver with --icd"
        step = "add a second GPU" if is_cuda and real else step
        return _Shown(False, words, f"{step}, or carry a --baseline to another machine")

    def _agreeing(self) -> list[Device]:
        """Gives the most devices that are known to give the same bytes for every output."""
        outputs = {result.op for result in self.results if result.check == "determinism"}
        sets: dict[str | None, list[Device]] = {}
        passes = [*self._passes("parity"), *self._passes("baseline")]
        for (first, backend), own in grouped(passes, lambda r: (r.subject, r.backend)).items():
            other = self._devices[first] if first else self.baseline_device
            if other and {result.op for result in own} >= outputs:
                sets.setdefault(first, [other]).append(self._devices[backend])
        return max(sets.values(), key=lambda own: len({_name(d) for d in own if d.is_real}), default=[])


def _name(device: Device) -> str:
    """Tells devices apart. Two of one model under one driver count as one."""
    return f"{device.name} ({device.driver})"


def _is_shaped(result: Result) -> bool:
    return result.diagnosis in _SHAPED


def _cause_of(result: Result) -> _Cause:
    if result.check == "audit":
        lines = (line for line in (result.message or "").splitlines() if FLOAT_ATOMIC in line)
        return _Cause(_UNSTEADY["float-atomic"], "\n".join(lines))
    kind = kind_of_finding(result)
    return _Cause(_UNSTEADY.get(kind, f"the detector found a {kind}"), result.message)

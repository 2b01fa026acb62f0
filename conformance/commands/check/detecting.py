"""Runs each language's detector once the backends have run, and sets its outputs beside theirs."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from conformance.backends.cuda.discovery import architecture_of
from conformance.backends.interface import Described
from conformance.commands.check.differences import differ
from conformance.commands.check.emulating import emulated
from conformance.commands.check.races import Detector, Watch, Watched, sub_group_cautions
from conformance.commands.check.reading import code_of
from conformance.commands.check.rebuilds import is_steady
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import Output, Seen
from conformance.commands.check.subjects import SourceSubject
from conformance.commands.check.witnesses import (
    Witness,
    Witnessed,
    beside,
    has_fixed_bits,
    odd_one_out,
    optimiser_caution,
)
from conformance.engine.plan import Runs
from conformance.engine.task import HOST, Bundle, Task
from conformance.report.outcomes import Outcome, no_answer, result_of
from conformance.report.results import Caution, Result, is_finding
from conformance.support.errors import DeviceError, Unsupported

BackendRuns = list[tuple[Described, Seen]]

# The opcodes by which threads work together.
_COOPERATING = re.compile(
    r".*\.shared|(bar|barrier|mbarrier|shfl|vote|match|redux|activemask|w?mma|\w+matrix)\b"
)


def detect(task: Task, subject: SourceSubject, request: CheckRequest) -> Seen:
    """Carries out a `races` task."""
    match task.part:
        case str(selector):
            return emulated(subject, request, selector)
        case Watch() as watch:
            return Detector(subject, request, watch).watched()
        case _:
            watch, group = task.part
            return Detector(subject, request, watch).unoptimised(group)


class Detection:
    """The results and warnings that the detector and the witnesses add to a check."""

    def __init__(
        self, executor: Runs, subject: SourceSubject, request: CheckRequest, runs: BackendRuns
    ) -> None:
        self.results, self.cautions = list[Result](), list[Caution]()
        self._executor, self._subject, self._request, self._runs = executor, subject, request, runs
        self._witnessed = [(backend, seen) for backend, seen in runs if isinstance(seen, Witnessed)]
        self._oclgrind = Watched()
        self._watch = next((seen.watch for _, seen in self._witnessed if seen.watch.threads), None)

    def run(self, results: Sequence[Result]) -> None:
        """Runs the detector. It explains a crash or an overrun best, but a hang would recur."""
        request, runs = self._request, [result for result in results if result.check != "audit"]
        ran = [result for result in runs if result.status != "unsupported" or result.reason == "no-effect"]
        is_wanted = request.races is not False and request.narrowing.takes("races")
        if is_wanted and ran and all(result.reason != "hang" for result in ran):
            if self._subject.source.language == "opencl":
                self._watch_on_oclgrind()
            elif built := [(backend, seen.opcodes) for backend, seen in self._runs if seen.opcodes]:
                selector, opcodes = f"ptx:{architecture_of(built[0][0].device)}", built[0][1]
                self._take(selector, selector, "emulator", cooperates=any(map(_COOPERATING.match, opcodes)))
        if self._witnessed and not self._oclgrind.groups:
            words = "may depend on the sub-group size, which the driver picks"
            free = [source for source in self._subject.sources if not code_of(source).sub_group_size]
            self.cautions += sub_group_cautions(free, words)
        if not any(map(is_finding, self.results)):
            for backend, seen in self._witnessed:
                self.results += self._miscompiled(backend, seen) if is_steady(seen, but_for="written") else ()

    def _ask(self, part: Any) -> Any:
        task = Task("races", self._subject.name, HOST, part)
        return self._executor.run([Bundle((task,))]).get(task)

    def _watch_on_oclgrind(self) -> None:
        if self._watch:
            has_local = any(argument.role == "local" for argument in self._subject.arguments)
            cooperates = has_local or any(code_of(source).cooperates for source in self._subject.sources)
            if isinstance(
                seen := self._take(self._watch, "oclgrind", "oclgrind", cooperates=cooperates), Watched
            ):
                self._oclgrind = seen

    def _take(self, part: Any, backend: str, oracle: str, *, cooperates: bool) -> Any:
        """Adds the detector's answer. Threads that work together cannot pass without one."""
        answer, outcomes = self._ask(part), list[Outcome]()
        if isinstance(answer, Unsupported) and not (self._request.races or cooperates):
            self.cautions.append(Caution("races", f"races were not looked for: {answer}"))
        elif isinstance(answer, Unsupported) and not self._request.races:
            why = "\nThe kernel's threads work together, so a pass needs the detector, or --no-races"
            outcomes.append(no_answer(Unsupported(answer.reason, f"{answer}{why}")))
        elif isinstance(answer, DeviceError):
            outcomes.append(no_answer(answer))
        elif answer:
            outcomes += [outcome for *_, outcome in answer.outcomes]
            self.cautions += answer.cautions
        self.results += [result_of(each, "races", backend, self._subject.name, oracle) for each in outcomes]
        return answer

    @cached_property
    def _oclgrind_unoptimised(self) -> Watched:
        answer = self._ask((self._watch, self._oclgrind.groups[0]))
        return answer if isinstance(answer, Watched) else Watched()

    def _miscompiled(self, backend: Described, seen: Witnessed) -> Iterator[Result]:
        """Accuses a driver only where the language fixes the bytes, and elsewhere warns."""
        codes = [code_of(source) for source in self._subject.sources]
        is_fixed = not self._request.options.loosen and has_fixed_bits(codes, backend, seen)
        has_floats = any(code.floats for code in codes)
        for position, (name, output) in enumerate(seen.outputs.items()):
            if name in seen.structs:
                continue
            own = beside(output, seen.unoptimised.get(name, output.values), has_floats=has_floats)
            if not is_fixed:
                self.cautions += optimiser_caution(backend, name, output, own)
                continue
            witnesses = [
                Witness("its own unoptimised build", own),
                *self._of_oclgrind(name, output, has_floats),
            ]
            if any(differ(output.values, witness.values).any() for witness in witnesses):
                witnesses += self._of_other_drivers(position, output, has_floats)
            if failure := odd_one_out(backend, output, witnesses):
                oracle = "unoptimised" if differ(output.values, own).any() else "oclgrind"
                yield result_of(failure, "parity", backend.id, f"{self._subject.name}:{name}", oracle)

    def _of_oclgrind(self, name: str, output: Output, has_floats: bool) -> Iterator[Witness]:
        """Gives Oclgrind's values where they differ, unless its own optimiser is what changed them."""
        if name not in self._oclgrind.values or self._oclgrind.groups[0] != output.group:
            return
        values = beside(output, self._oclgrind.values[name], has_floats=has_floats)
        if differ(output.values, values).any():
            again = self._oclgrind_unoptimised.values.get(name, self._oclgrind.values[name])
            if not differ(values, beside(output, again, has_floats=has_floats)).any():
                yield Witness("Oclgrind", values)
                yield from [Witness("Oclgrind unoptimised", values)] * (
                    name in self._oclgrind_unoptimised.values
                )

    def _of_other_drivers(self, position: int, output: Output, has_floats: bool) -> Iterator[Witness]:
        for backend, seen in self._witnessed:
            if (
                is_steady(seen, but_for="written")
                and (other := list(seen.outputs.values())[position]).group == output.group
            ):
                name = f"{backend.id} ({backend.device.driver})"
                yield Witness(name, beside(output, other.values, has_floats=has_floats))

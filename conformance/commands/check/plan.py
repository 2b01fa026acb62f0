"""Carries out a `check`: the kernel's runs on each backend, and then what needs them all."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace as with_fields

from conformance.backends.cuda.discovery import architecture_of
from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Defaults, Selection
from conformance.backends.source import spell_extent
from conformance.commands.check.advice import KIND
from conformance.commands.check.baseline import Baseline
from conformance.commands.check.differences import compared
from conformance.commands.check.emulating import emulated
from conformance.commands.check.evidence import read_evidence
from conformance.commands.check.lint import pointers_into
from conformance.commands.check.races import watched
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.runs import KernelCheck
from conformance.commands.check.seen import Output, Seen
from conformance.commands.check.subjects import SourceSubject, Subject
from conformance.engine.plan import Plan, Progress, Runs
from conformance.engine.task import HOST, Bundle, Task
from conformance.report.outcomes import Outcome, no_answer, result_of
from conformance.report.pictures.stored import MAX_KEPT_BYTES
from conformance.report.results import Caution, Result, is_finding
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError, Unsupported, UsageError

_POINTERS_IN_A_MESSAGE = 4
_ORACLES = {"determinism": "first-run", "written": "poison", "audit": "allow-list"}
_ORACLES |= {"parity": "first-backend", "baseline": "baseline", "expected": "file", "batch": "first-run"}
_ROUNDINGS = ("vendor-math", "fast-math", "mad", KIND)
# The kinds of source line that could be behind each diagnosis.
_SUSPECTS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("backend", "baseline", "group-size", "rounding", "precision"), (*_ROUNDINGS, "float-atomic")
)
_SUSPECTS |= {
    "repeat": ("float-atomic",),
    "order": ("float-atomic",),
    "float-atomic": ("float-atomic",),
    "fast-math": _SUSPECTS["backend"],
}

_BackendRuns = list[tuple[Described, Seen]]


class CheckPlan(Plan):
    """Its tasks need each other's outputs, so they stay in one shard, and `--rerun` takes them all."""

    request: CheckRequest
    check_names = (*_ORACLES, "races")
    is_device_bound = True
    selecting_settings = ()

    def __init__(self, request: CheckRequest, subject: Subject) -> None:
        super().__init__(request)
        self._subject = subject
        self._source = subject.source if isinstance(subject, SourceSubject) else None
        self._baseline = Baseline(request.baseline, self.settings()) if request.baseline else None
        evidence = read_evidence(request.builtins) if request.builtins else ()
        self._pointers = list(dict.fromkeys(pointers_into(self._source, evidence))) if self._source else []
        if request.races and not self._source:
            raise UsageError("races is for a source file; the reference finds those of a program")

    def settings(self) -> dict[str, Any]:
        return self.request.settings() | self._subject.settings()

    def open(self, executor: Runs) -> Selection[Described]:
        """Opens the named backends, or else those that take the source's language."""
        if self.request.backends or not self._source:
            return super().open(executor)
        found = executor.open(Defaults([self._source.language]), self.request.options)
        if self._source.language == "opencl" or any(
            backend.device.kind == "gpu" for backend in found.backends
        ):
            return found
        emulator = executor.open(Defaults(["ptx"]), self.request.options)
        return Selection(emulator.backends, found.missing + emulator.missing)

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        if self.request.keep_outputs and isinstance(self._subject, SourceSubject):
            each = sum(a.size for a in self._subject.arguments if a.role in ("out", "inout"))
            if (size := each * len(backends)) > MAX_KEPT_BYTES:
                limit = f"{MAX_KEPT_BYTES >> 20} MiB of outputs over all backends"
                raise UsageError(f"--keep-outputs holds up to {limit}, and these take {size:,} bytes")
        return [Bundle((Task("determinism", self._subject.name, b.id),), group=b.id) for b in backends]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        for task in tasks:
            if task.check == "determinism":
                yield KernelCheck(self._subject, self.request, backends[task.backend]).run()
            else:
                assert isinstance(self._subject, SourceSubject)
                yield (
                    emulated(self._subject, self.request, task.part)
                    if task.part
                    else watched(self._subject, self.request)
                )

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        answers = {task.backend: answer for task, answer in executor.run(bundles).items()}
        runs = [
            (backend, seen if isinstance(seen, Seen) else Seen([("determinism", "", no_answer(seen))]))
            for backend in selection.backends
            if (seen := answers.get(backend.id))
        ]
        for _, seen in runs:
            if seen.refusal:
                raise seen.refusal
        own = [self._result(backend, *outcome) for backend, seen in runs for outcome in seen.outcomes]
        _refuse_if_it_builds_nowhere(own if self._source else ())
        cautions = list(self._pointers) if runs else []
        found = [*own, *self._across_backends(runs), *self._against_baseline(runs)]
        match self._races(executor, runs, own):
            case Result() as result:
                found.append(result)
            case Caution() as caution:
                cautions.append(caution)
        findings = self._narrowed([self._explained(r, cautions) if is_finding(r) else r for r in found])
        if (earlier := self.request.narrowing.earlier) is not None:  # no setting tells if the detector ran
            races = [r for r in earlier.results if r.check == "races" and r.status != "pass"]
            if races and all(result.check != "races" for result in found):
                findings.unchecked.append(self.request.narrowing.left_out(races[0]))
        findings.warnings = [*cautions, *(caution for _, seen in runs for caution in seen.cautions)]
        findings.measures = {"group_sizes": {b.id: list(map(spell_extent, seen.groups)) for b, seen in runs}}
        return findings

    def _narrowed(self, results: list[Result]) -> Findings:
        """Applies `--exclude` to outputs, and `--check`. Every check rests on the runs, whose faults stay."""
        narrowing, outputs = self.request.narrowing, {result.op for result in results if ":" in result.op}
        excluded = {
            glob: {op for op in outputs if fnmatchcase(op, glob) or fnmatchcase(op.rpartition(":")[2], glob)}
            for glob in narrowing.exclude
        }
        unchecked = [f"--exclude {glob} matches no output" for glob in excluded if not excluded[glob]]
        kept = [
            result
            for result in results
            if not any(result.op in ops and result.op != self._subject.name for ops in excluded.values())
            and (narrowing.takes(result.check) or (result.check == "determinism" and result.status != "pass"))
        ]
        made = {result.check for result in kept}
        return Findings(
            kept,
            unchecked + [f"nothing was checked for --check {c}" for c in narrowing.checks if c not in made],
        )

    def _result(self, backend: Described, check: str, output: str, outcome: Outcome) -> Result:
        op = f"{self._subject.name}:{output}" if output else self._subject.name
        return result_of(outcome, check, backend.id, op, _ORACLES[check])

    def _across_backends(self, runs: _BackendRuns) -> Iterator[Result]:
        """Holds each backend to the first. An output that changes from run to run has no bytes to compare."""
        firsts: dict[tuple[int, tuple[int, ...]], tuple[Described, Output]] = {}
        for backend, seen in runs:
            for position, (name, output) in enumerate(seen.outputs.items()):
                if "repeat" in output.findings:
                    continue
                # A device that could not take the first group size is held to the others all the same.
                key = position, output.group if "group-size" in output.findings else ()
                first, expected = firsts.setdefault(key, (backend, output))
                if first is not backend:
                    pair = " and ".join(f"{each.id} ({each.device.driver})" for each in (first, backend))
                    sentence = f"the bytes change with the backend: {pair} differ"
                    outcome = compared(expected.typed, output.values, "backend", sentence, **output.known)
                    yield self._result(backend, "parity", name, replace(outcome, subject=first.id))

    def _against_baseline(self, runs: _BackendRuns) -> Iterator[Result]:
        for backend, seen in runs:
            for position, (name, output) in enumerate(seen.outputs.items()):
                if self._baseline:
                    yield self._result(backend, "baseline", name, self._baseline.compared(position, output))

    def _races(
        self, executor: Runs, runs: _BackendRuns, results: Sequence[Result]
    ) -> Result | Caution | None:
        """Runs the language's detector. It explains a crash or an overrun best, but a hang would recur."""
        request, ran = self.request, [result for result in results if result.status != "unsupported"]
        is_wanted = self._source and request.races is not False and request.narrowing.takes("races")
        if not (self._source and is_wanted and ran) or any(result.reason == "hang" for result in ran):
            return None
        selector, is_required = "", request.races
        if self._source.language != "opencl":
            built = [(backend, seen.opcodes) for backend, seen in runs if seen.opcodes]
            if not built or any(not backend.device.is_real for backend, _ in built):
                return None  # no GPU built the kernel, or the emulator has run it already
            selector = f"ptx:{architecture_of(built[0][0].device)}"
            is_required = is_required or any(
                ".shared" in code for code in built[0][1]
            )  # a GPU may hide those
        task = Task("races", self._subject.name, HOST, selector)
        if (answer := executor.run([Bundle((task,))]).get(task)) is None:
            return None
        if isinstance(answer, Unsupported) and not is_required:
            return Caution("races", f"races were not looked for: {answer}")
        outcome = no_answer(answer) if isinstance(answer, DeviceError) else answer
        return result_of(
            outcome, "races", selector or "oclgrind", task.target, "emulator" if selector else "oclgrind"
        )

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {"check"}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {"check"}

    def _explained(self, result: Result, cautions: list[Caution]) -> Result:
        """Adds the source lines that could be the cause, and the command that shows it again."""
        suspects = [c for c in cautions if c.place and c.kind in _SUSPECTS.get(result.diagnosis or "", ())]
        suspects.sort(key=lambda caution: caution.kind == KIND)  # most of those differ on few inputs
        lines = [f"{c.place}: {c.message}" for c in suspects[:_POINTERS_IN_A_MESSAGE]]
        request = self.request
        if result.check in ("determinism", "written", "audit"):
            request = replace(
                self.request, races=None, baseline=None, backends=(result.backend.partition("#")[0],)
            )
        message = "\n".join([result.message or "", *lines])
        return with_fields(result, message=message, reproduce=request.command_line() or None)


def _refuse_if_it_builds_nowhere(results: Sequence[Result]) -> None:
    """Blames the file if no compiler takes it. Where only some compilers refuse it, that is a finding."""
    tried = [result for result in results if result.status != "unsupported"]
    if tried and all(result.reason == "build-failed" for result in tried):
        raise UsageError(f"on {tried[0].backend}, {tried[0].message}")

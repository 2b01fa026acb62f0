"""Carries out a `check`: the kernel's runs on each backend, and then what needs them all."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace as with_fields

from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Defaults, Selection
from conformance.backends.source import spell_extent
from conformance.commands.check.answering import Answering, unanswered
from conformance.commands.check.baseline import Baseline
from conformance.commands.check.detecting import BackendRuns, Detection, detect
from conformance.commands.check.differences import compared
from conformance.commands.check.evidence import read_evidence
from conformance.commands.check.explaining import (
    explained,
    why_tensor_cores_differ,
    with_causes,
    worth_telling,
)
from conformance.commands.check.lint import pointers_into
from conformance.commands.check.quoting import Quoter, tidy
from conformance.commands.check.reading import code_of
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.runs import KernelCheck
from conformance.commands.check.seen import Output, Seen
from conformance.commands.check.subjects import SourceSubject, Subject
from conformance.commands.check.witnesses import Witnessed, witnessed
from conformance.engine.plan import Plan, Progress, Runs
from conformance.engine.task import Bundle, Task
from conformance.report.outcomes import Outcome, no_answer, result_of
from conformance.report.pictures.stored import MAX_KEPT_BYTES
from conformance.report.results import Caution, Result, is_finding
from conformance.report.verdict import Findings
from conformance.report.views.checking import COMPILERS, with_compiler
from conformance.support.errors import UsageError

_ORACLES = {"determinism": "first-run", "written": "poison", "audit": "allow-list"}
_ORACLES |= {"parity": "first-backend", "baseline": "baseline", "expected": "file", "batch": "first-run"}
_FLOAT_MMA = re.compile(r"(mma|wmma\.mma)\..*\.(f16|bf16|tf32|f32|f64)\b")
_TENSOR_CORES = ("ptx:sm_90", "ptx:sm_80")  # which add up a product's terms in different ways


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
        self._evidence = read_evidence(request.builtins) if request.builtins else ()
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
        subject = self._subject
        for task in tasks:
            if task.check == "races":
                assert isinstance(subject, SourceSubject)
                yield detect(task, subject, self.request)
                continue
            seen = KernelCheck(subject, self.request, backend := backends[task.backend]).run()
            if isinstance(subject, SourceSubject) and subject.source.language == "opencl":
                seen = witnessed(seen, subject, backend)
            yield seen

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        runs = self._runs(executor, selection.backends, bundles)
        cautions = self._add_tensor_cores(executor, selection, runs)
        own = [self._result(backend, *outcome) for backend, seen in runs for outcome in seen.outcomes]
        _refuse_if_it_builds_nowhere(own if self._source else ())
        found, has_sum = [*own, *self._across_backends(runs), *self._against_baseline(runs)], True
        if isinstance(self._subject, SourceSubject) and any(_was_built(seen) for _, seen in runs):
            sources = dict.fromkeys(self._subject.sources)
            cautions += [each for source in sources for each in pointers_into(source, self._evidence)]
            (detection := Detection(executor, self._subject, self.request, runs)).run(own)
            found, cautions = found + detection.results, cautions + detection.cautions
            has_sum = any(code.has_sum for code in map(code_of, sources))
        cautions = list(dict.fromkeys([*cautions, *(each for _, seen in runs for each in seen.cautions)]))
        found = with_causes(found, cautions)
        watched = [result for result in found if result.check == "races"]
        is_race_free = bool(watched) and all(r.status == "pass" or r.diagnosis == "order" for r in watched)
        explain = partial(explained, cautions=cautions, has_sum=has_sum, is_race_free=is_race_free)
        findings = self._narrowed([self._reproducible(explain(r)) if is_finding(r) else r for r in found])
        if (earlier := self.request.narrowing.earlier) is not None:  # no setting tells if the detector ran
            races = [r for r in earlier.results if r.check == "races" and r.status != "pass"]
            if races and all(result.check != "races" for result in found):
                findings.unchecked.append(self.request.narrowing.left_out(races[0]))
        findings.warnings = worth_telling(cautions, found)
        findings.measures = {"group_sizes": {b.id: list(map(spell_extent, seen.groups)) for b, seen in runs}}
        if compilers := {backend.id: seen.compiler for backend, seen in runs if seen.compiler}:
            findings.measures[COMPILERS] = compilers
        self._sum_up(findings, runs)
        return findings

    def not_begun(self) -> Findings:
        return Findings(answers=unanswered("the kernel did not run"))

    def _sum_up(self, findings: Findings, runs: BackendRuns) -> None:
        """Spells each place in one way, quotes its lines, and gives the three answers."""
        quoter = Quoter(self._subject.sources if isinstance(self._subject, SourceSubject) else ())
        findings.results = [
            with_fields(result, message=result.message and quoter.tidied(result.message))
            for result in findings.results
        ]
        findings.warnings = [
            with_fields(
                each, message=quoter.tidied(each.message), place=each.place and quoter.tidied(each.place)
            )
            for each in findings.warnings
        ]
        findings.excerpts = quoter.excerpts(findings.results, findings.warnings)
        other = self._baseline.device if self._baseline else None
        findings.answers = Answering(
            self.request, runs, findings.results, findings.warnings, quoter, other
        ).answers()

    def _runs(self, executor: Runs, backends: Sequence[Described], bundles: list[Bundle]) -> BackendRuns:
        answers = {task.backend: answer for task, answer in executor.run(bundles).items()}
        runs = [
            (backend, seen if isinstance(seen, Seen) else Seen([("determinism", "", no_answer(seen))]))
            for backend in backends
            if (seen := answers.get(backend.id))
        ]
        for _, seen in runs:
            if seen.refusal:
                raise seen.refusal
        return runs

    def _add_tensor_cores(
        self, executor: Runs, selection: Selection[Described], runs: BackendRuns
    ) -> list[Caution]:
        """Runs a kernel that uses tensor cores as each architecture would, unless backends were named."""
        opcodes = [code for _, seen in runs for code in seen.opcodes]
        if self.request.backends or self.request.options.require or not any(map(_FLOAT_MMA.match, opcodes)):
            return []
        wanted = [each for each in _TENSOR_CORES if all(backend.selector != each for backend, _ in runs)]
        opened, cautions = executor.open(Defaults(wanted), self.request.options), []
        selection.missing += opened.missing
        for backend, seen in self._runs(executor, opened.backends, self.bundles(opened.backends)):
            if seen.groups:
                selection.backends.append(backend)
                runs.append((backend, seen))
            else:  # as when the kernel is written for a later architecture
                cause = next((o.message for check, _, o in seen.outcomes if check == "determinism"), "")
                cautions.append(Caution("tensor-core", f"it was not compared here: {cause}", backend.id))
        return cautions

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

    def _across_backends(self, runs: BackendRuns) -> Iterator[Result]:
        """Holds each backend to the first. An output that changes from run to run has no bytes to compare."""
        firsts: dict[Hashable, tuple[Described, Output]] = {}
        drivers = {backend.id: with_compiler(backend.device, seen.compiler) for backend, seen in runs}
        for backend, seen in runs:
            for position, (name, output) in enumerate(seen.outputs.items()):
                if "repeat" in output.findings:
                    continue
                # A device that could not take the first group size is held to the others all the same.
                key = position, output.group if "group-size" in output.findings else ()
                # Where PTX leaves bits open, an emulator that nobody asked for is not held to a GPU.
                is_aside = bool(seen.opcodes) and not (self.request.backends or backend.device.is_real)
                first, expected = firsts.setdefault((key, is_aside and bool(self._source)), (backend, output))
                if first is not backend:
                    is_alike = drivers[first.id] == drivers[backend.id]
                    pair = " and ".join(
                        b.id + f" ({drivers[b.id]})" * (not is_alike) for b in (first, backend)
                    )
                    sentence = f"the bytes change with the backend: {pair} differ"
                    outcome = compared(expected.typed, output.values, "backend", sentence, **output.known)
                    if outcome.mismatches and any(map(_FLOAT_MMA.match, seen.opcodes)):
                        why = why_tensor_cores_differ(first.device, backend.device)
                        outcome = replace(outcome, message=f"{outcome.message}\n{why}".rstrip())
                    yield self._result(backend, "parity", name, replace(outcome, subject=first.id))

    def _against_baseline(self, runs: BackendRuns) -> Iterator[Result]:
        for backend, seen in runs:
            for position, (name, output) in enumerate(seen.outputs.items()):
                if self._baseline:
                    yield self._result(backend, "baseline", name, self._baseline.compared(position, output))

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {"check"}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {"check"}

    def _reproducible(self, result: Result) -> Result:
        """Adds the command that shows a failure again."""
        request = replace(
            self.request,
            paths=tuple(Path(tidy(str(path))) for path in self.request.paths),
            includes=tuple(map(tidy, self.request.includes)),
            pre_includes=tuple(map(tidy, self.request.pre_includes)),
        )
        if result.check in ("determinism", "written", "audit"):
            request = replace(
                request, races=None, baseline=None, backends=(result.backend.partition("#")[0],)
            )
        return with_fields(result, reproduce=request.command_line() or None)


def _was_built(seen: Seen) -> bool:
    """Says whether a compiler got through the file. Only then is it parsed here, with no time limit."""
    return bool(seen.groups or seen.opcodes or (isinstance(seen, Witnessed) and seen.watch.threads))


def _refuse_if_it_builds_nowhere(results: Sequence[Result]) -> None:
    """Blames the file if no compiler takes it. Where only some compilers refuse it, that is a finding."""
    tried = [result for result in results if result.status != "unsupported"]
    if tried and all(result.reason == "build-failed" for result in tried):
        raise UsageError(f"on {tried[0].backend}, {tried[0].message}")

"""Carries out a `trace`: records each run, compares them, and explains the first divergence."""

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from conformance.backends.interface import Backend, Described, Device
from conformance.backends.selection import Defaults, Selection
from conformance.commands.trace import explaining
from conformance.commands.trace.blaming import is_across_drivers
from conformance.commands.trace.captures import MAX_CAPTURED_BYTES, Captured, Wanted, read_captures
from conformance.commands.trace.cases import NotSavable, save_case
from conformance.commands.trace.checking import Explanation, checked
from conformance.commands.trace.comparing import Comparison, compare_runs, devices_of
from conformance.commands.trace.entries import Launch
from conformance.commands.trace.opencl.poison import OPPOSITE_SALTS, ZERO_FILL
from conformance.commands.trace.records import as_text, read_entries
from conformance.commands.trace.replaying import SharedInput
from conformance.commands.trace.running import Run, record_run
from conformance.commands.trace.sides import Side
from conformance.commands.trace.steps import inputs_of
from conformance.engine.plan import Plan, Progress, Runs
from conformance.engine.request import Request, check_count
from conformance.engine.task import HOST, Bundle, Task
from conformance.report.results import Caution, is_finding
from conformance.report.verdict import Findings
from conformance.report.views.tracing import CHECK, SAVED
from conformance.support.errors import UsageError
from conformance.support.interruption import Interrupted, interruptible, interruption

MAX_RUNS = 1000
EACH_KERNEL = "kernels"  # the folder for the cases of --check-all


@dataclass(frozen=True)
class TraceRequest(Request):
    words: tuple[str, ...] = ()  # the user's command
    runs: int | None = None  # on each driver; by default two in all, or one on each of several
    save: Path | None = None
    torch: bool = False
    check_all: bool = False
    explain: bool = True
    zero_fill: bool = False
    any_device: bool = False
    run_timeout: float | None = None
    is_quiet: bool = False  # the program's output goes to standard error

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.runs is not None:
            check_count("--runs", self.runs, 1 if len(self.options.icds) > 1 else 2, MAX_RUNS)
        for_opencl = {"--icd": self.options.icds, "--backend": self.backends, "--check-all": self.check_all}
        for flag, given in (for_opencl | {"--any-device": self.any_device}).items():
            if given and self.torch:
                raise UsageError(f"{flag} is for OpenCL, so it cannot go with --torch")
        if any(selector.partition(":")[0] != "opencl" for selector in self.backends):
            raise UsageError("--backend takes only opencl or opencl:N here: no other API can be recorded yet")

    def settings(self) -> dict[str, Any]:
        kept = {name: value for name, value in super().settings().items() if name in ("backends", "icds")}
        own = {
            name: getattr(self, name) for name in ("runs", "torch", "check_all", "zero_fill", "any_device")
        }
        return kept | {"program": list(map(as_text, self.words))} | {name: x for name, x in own.items() if x}


class TracePlan(Plan):
    """The program picks its own device, so a backend is opened only to name and to test a driver."""

    request: TraceRequest
    check_names = (CHECK,)

    def __init__(self, request: TraceRequest, scratch: Path, shared: SharedInput) -> None:
        super().__init__(replace(request, jobs=1))
        self._scratch, self._shared = scratch, shared
        self.uses_backends = bool(request.backends or request.options.icds)

    def open(self, executor: Runs) -> Selection[Described]:
        return executor.open(self.request.backends or Defaults(["opencl"]), self.request.options)

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        """Gives the runs two poisons, so that unset bytes differ between those that are compared."""
        request, runs = self.request, list[Run]()
        libraries = list(dict.fromkeys(backend.libraries[0] for backend in backends)) or [""]
        for place, library in enumerate(libraries):
            for turn in range(request.runs or (2 if len(libraries) == 1 else 1)):
                run = Run(
                    request.words,
                    (request.save or self._scratch) / f"run-{len(runs) + 1}.trace",
                    request.torch,
                    library,
                    ZERO_FILL if request.zero_fill else OPPOSITE_SALTS[bool(place) != bool(turn)],
                    request.any_device,
                    Wanted(each_kernel=request.check_all and not runs),
                    request.run_timeout,
                    sys.stderr.fileno() if request.is_quiet else None,
                )
                runs.append(run)
        return [Bundle((Task(CHECK, f"run {n}", HOST, run),)) for n, run in enumerate(runs, 1)]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        for task in tasks:
            yield record_run(task.part, self._shared).launches

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        done: dict[Side, Run] = {}
        launches = 0
        for bundle in bundles:
            (task,) = bundle.tasks
            if launches:  # a seed from the clock must differ in this run, and C's time() may lag by a tick
                time.sleep(1.02 - time.time() % 1)
            if not interruption() and task in (answers := executor.run([bundle])):
                done[Side(task.target, task.part.record)], launches = task.part, answers[task]
        groups = [list(own) for _, own in groupby(done, lambda side: done[side].library)]
        pairs = [(own[0], side) for own in groups for side in own[1:]]
        pairs += [(groups[0][0], own[0]) for own in groups[1:]]
        comparisons = sorted((compare_runs(*pair) for pair in pairs), key=lambda each: each.cause is None)
        devices = devices_of(list(done))
        saved = [str(run.record) for run in done.values()]
        further = Findings(unchecked=list(_other_drivers(done, selection.backends)))
        further.unchecked += ["there was only one run, so nothing was compared"] * (len(done) == 1)
        with suppress(Interrupted):
            if comparisons and not interruption():
                saved += self._explain(executor, comparisons[0], done, devices)
                if not (self.request.check_all or comparisons[0].cause):
                    explaining.warn_of_luck(comparisons[0])
                if self.request.check_all:
                    saved += self._check_each_kernel(list(done.values()), further, devices)
        findings = _joined([*(each.findings for each in comparisons), further])
        findings.devices = devices
        findings.measures |= {SAVED: saved} if self.request.save and saved else {}
        return findings

    def _explain(
        self, executor: Runs, comparison: Comparison, done: dict[Side, Run], devices: dict[str, Device]
    ) -> list[str]:
        """Runs the program once more for the launch's data, and gives `check` that. Lists what it saved."""
        launch, cause = explaining.launch_to_explain(comparison), comparison.cause
        if not (launch and cause):
            return []
        case, captured, findings = None, None, comparison.findings
        if self.request.explain:
            wanted = Wanted(frozenset({cause.place or 0}), inputs_of(launch))
            run = replace(done[cause.side], record=self._scratch / "again.trace", wanted=wanted)
            run = replace(run, output=subprocess.DEVNULL, errors=subprocess.DEVNULL)
            executor.run([Bundle((Task(CHECK, "capture", HOST, run),))])
            with interruptible():
                if captured := explaining.capture_in(run.record, launch, cause.place):
                    case = explaining.saved(captured, self.request.save or self._scratch, findings)
                else:
                    explaining.not_explained(findings, _why_not_captured(launch))
        if not (captured and case):
            with interruptible():
                explaining.explain_from_the_source(comparison, devices)
            return []
        if inputs_of(captured.launch) != inputs_of(launch):
            words = (
                "the launch had other inputs again in the run that captured it, and `check` was given those"
            )
            findings.warnings.append(Caution("inputs", words))
        runs = [done[side] for side in comparison.sides]
        explanation = self._checked(captured, case, runs, across=is_across_drivers(comparison.sides))
        explaining.merge(findings, devices, explanation)
        explaining.explain(comparison, explanation)
        with interruptible():
            explaining.explain_from_the_source(comparison, devices, first=1)
        return [str(case)]

    def _checked(self, captured: Captured, case: Path, runs: Sequence[Run], *, across: bool) -> Explanation:
        """Checks a case on the drivers that these runs were given, in the user's words if that is all."""
        options, libraries = (
            self.request.options,
            tuple(dict.fromkeys(run.library for run in runs if run.library)),
        )
        if len(libraries) != len(options.icds):
            options = replace(options, icds=libraries)
        return checked(captured, case, options, across_drivers=across, is_kept=bool(self.request.save))

    def _check_each_kernel(
        self, runs: Sequence[Run], findings: Findings, devices: dict[str, Device]
    ) -> list[str]:
        """Checks the first launch of each kernel. If one cannot be checked, the verdict is incomplete."""
        (folder := (self.request.save or self._scratch) / EACH_KERNEL).mkdir(exist_ok=True)
        left = {(e.build, e.name): e for e in read_entries(runs[0].record) if isinstance(e, Launch)}
        cases = []
        for captured in read_captures(runs[0].record):
            if interruption():
                break
            left.pop((captured.launch.build, name := captured.launch.name), None)
            try:
                cases.append(case := save_case(captured, folder))
            except NotSavable as error:
                findings.unchecked.append(f"{name} was not checked: {error}")
                continue
            explanation = self._checked(captured, case, runs, across=runs[0].library != runs[-1].library)
            explaining.merge(findings, devices, explanation)
            findings.unchecked += explanation.findings.unchecked
            idle = (result for result in explanation.findings.results if result.status == "unsupported")
            findings.unchecked += [f"{name} was not fully checked" for _ in islice(idle, 1)]
        findings.unchecked += [f"{e.name} was not checked: {_why_not_captured(e)}" for e in left.values()]
        return [str(folder)] if cases else []


def _why_not_captured(launch: Launch) -> str:
    if sum(argument.size for argument in launch.arguments) > MAX_CAPTURED_BYTES:
        return f"its buffers take more than the limit of {MAX_CAPTURED_BYTES >> 30} GiB"
    return "the run that was to capture it did not make that launch"


def _other_drivers(done: dict[Side, Run], backends: Sequence[Described]) -> Iterator[str]:
    """Notices a program that chose its own driver, so that two runs on one do not pass for two drivers."""
    for side, run in done.items():
        named = {backend.device.driver for backend in backends if run.library in backend.libraries}
        for device in side.devices if named else ():
            if device.driver not in named:
                yield f"{side.name} was to use {', '.join(sorted(named))}, and used {device.driver}"


def _joined(parts: Sequence[Findings]) -> Findings:
    """Joins the comparisons, with the first one's timeline. The runs' own failures stay first."""
    results = [result for part in parts for result in part.results]
    return replace(
        parts[0],
        results=sorted(results, key=lambda result: (result.check != CHECK, not is_finding(result))),
        unchecked=[cause for part in parts for cause in part.unchecked],
        warnings=list(dict.fromkeys(caution for part in parts for caution in part.warnings)),
        excerpts=tuple(dict.fromkeys(excerpt for part in parts for excerpt in part.excerpts)),
    )

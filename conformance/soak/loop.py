"""Runs cycles until there is a reason to stop, and can give the report so far at any time between them."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from conformance.backends.interface import Backend
from conformance.backends.receipts import Ledger
from conformance.backends.selection import Selection, open_backends
from conformance.gallery import with_few_pictures
from conformance.results import Report, Result, is_finding, verdict_of
from conformance.runner import Opener, conduct_on
from conformance.soak.cycle import CyclePlan
from conformance.soak.gauges import MemoryGauge, Stopwatch, resident_mib
from conformance.soak.history import History
from conformance.soak.request import SoakRequest
from conformance.soak_summary import SoakSummary
from conformance.sweep.plan import real_devices

HARNESS = "harness"
_POLL_SECONDS = 0.05


@dataclass
class Controls:
    """Plain attributes and no lock, because signal handlers set them too."""

    stopped_by: str | None = None
    paused: bool = False
    backends: Sequence[Backend] = ()

    def stop(self, cause: str) -> None:
        self.stopped_by = self.stopped_by or cause
        for backend in self.backends:
            backend._interrupt()


@dataclass(frozen=True)
class Cycle:
    number: int
    seconds: float
    cases: int
    findings: list[Result]
    built: bool  # a kernel, so its time says nothing of the device
    anomalous: bool
    is_news: bool  # some op failed in a way that it had not before


Watcher = Callable[["Soak", Cycle | None], None]  # called after each cycle, and with None while waiting


def conduct_soak(
    request: SoakRequest,
    controls: Controls | None = None,
    watchers: Sequence[Watcher] = (),
    opener: Opener = open_backends,
) -> Report:
    controls = controls or Controls()
    plan = CyclePlan(request, lambda: controls.stopped_by is not None)
    find: Opener = opener if request.backends else partial(real_devices, opener)
    with find(request.backends, request.options) as selection:
        if controls.stopped_by:  # the signal may have killed a worker as it started
            selection = replace(selection, missing=[m for m in selection.missing if not m.broken])
        controls.backends = selection.backends
        soak = Soak(plan, selection, controls, watchers)
        soak.run()
        return soak.report()


@dataclass
class Soak:
    plan: CyclePlan
    selection: Selection
    controls: Controls
    watchers: Sequence[Watcher]
    cycles: int = 0
    failed_cycles: int = 0
    seconds: float = 0.0  # leaving out pauses
    ended: str = "running"
    _stopwatch: Stopwatch = field(default_factory=Stopwatch)
    _gauges: dict[str, MemoryGauge] = field(default_factory=dict)
    _ledger: Ledger = field(default_factory=Ledger)
    _kernels: set[tuple[str, int | None, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.request, self._history = self.plan.request, History(self.plan)
        self._frame = conduct_on(self.plan, self.selection)  # no cycle yet: the devices, and what is missing

    def run(self) -> None:
        self._tell(None)
        while not (ended := self._reason_to_end()):
            self._tell(self._cycle())
            self._wait()
        self.ended = ended
        self._tell(None)

    def _tell(self, cycle: Cycle | None) -> None:
        for watcher in self.watchers:
            watcher(self, cycle)

    def _reason_to_end(self) -> str | None:
        request = self.request
        reasons = {
            "no backend": not self.selection.backends,
            "cycles": self.cycles == request.cycles_wanted,
            "duration": request.duration and self.seconds >= request.duration,
            "max-failures": self.failed_cycles == request.max_failures,
        }
        return next((reason for reason, holds in reasons.items() if holds), self.controls.stopped_by)

    def _wait(self) -> None:
        left = self.request.interval
        while (left > 0 or self.controls.paused) and not self._reason_to_end():
            began, paused = time.monotonic(), self.controls.paused
            time.sleep(_POLL_SECONDS if paused else min(left, _POLL_SECONDS))
            self._tell(None)
            if not paused:
                waited = time.monotonic() - began
                left, self.seconds = left - waited, self.seconds + waited

    def _cycle(self) -> Cycle | None:
        """None if it was cut short and had found nothing."""
        plan, began = self.plan, time.monotonic()
        number = plan.number = (self.request.first_cycle or 1) + self.cycles
        plan.trials = []
        report = conduct_on(plan, self.selection)
        seconds = time.monotonic() - began
        self.seconds += seconds
        self._ledger.merge(report.receipts)
        findings = [trial.result for trial in plan.trials if is_finding(trial.result)]
        whole = len(plan.trials) == len(plan.every_op) * len(self.selection.backends)
        if not whole and not findings:
            return None
        news = [self._history.add(trial) for trial in plan.trials]
        self.cycles, self.failed_cycles = self.cycles + 1, self.failed_cycles + bool(findings)
        self._frame = report if whole else self._frame
        built = self._measure_memory(report)
        anomalous = whole and not built and self._stopwatch.add(number, seconds, failed=bool(findings))
        cases = sum(trial.result.cases for trial in plan.trials)
        return Cycle(number, seconds, cases, findings, built, anomalous, any(news))

    def _measure_memory(self, report: Report) -> bool:
        """Whether the cycle built a kernel, as the receipts show."""
        pids = {backend.id: backend._worker_pid() for backend in self.selection.backends}
        used = {(r.asked, pids.get(r.asked), kernel.sha256) for r in report.receipts for kernel in r.kernels}
        built = self.cycles == 1 or not used <= self._kernels
        self._kernels = {kernel for kernel in self._kernels | used if kernel[1] == pids.get(kernel[0])}
        for name, pid in (pids | {HARNESS: os.getpid()}).items():
            if pid and (mib := resident_mib(pid)):
                self._gauges.setdefault(name, MemoryGauge()).add(pid, mib, built=built)
        return built

    def summary(self) -> SoakSummary:
        return SoakSummary(
            cycles=self.cycles,
            failed_cycles=self.failed_cycles,
            seconds=round(self.seconds, 3),
            ended=self.ended,
            failures=self._history.failures(),
            timing=self._stopwatch.timing(),
            memory={name: gauge.memory() for name, gauge in self._gauges.items()},
        )

    def report(self) -> Report:
        summary, receipts = self.summary(), self._ledger.take()
        self._ledger.merge(receipts)
        limits = list(self._limits(summary))
        results = (
            *(result for result in self._frame.results if result.check == "startup"),
            *self._history.results(),
            *(limit for limit in limits if isinstance(limit, Result)),
        )
        unchecked = (*self._frame.unchecked, *(limit for limit in limits if isinstance(limit, str)))
        if any(result.cases for result in results):  # the frame speaks of one cycle alone
            unchecked = tuple(cause for cause in unchecked if cause != "no case ran")
        if self.ended == "running":
            unchecked += (f"the soak was still running, after {self.cycles:,} cycles",)
        elif self.ended not in ("cycles", "duration", "no backend") and not self.request.is_endless:
            unchecked += (f"the soak was stopped by {self.ended} after {self.cycles:,} cycles",)
        verdict = verdict_of(results, unchecked)
        return msgspec.structs.replace(
            self._frame,
            verdict=verdict,
            unchecked=unchecked,
            results=with_few_pictures(results),
            receipts=receipts,
            soak=summary,
        )

    def _limits(self, summary: SoakSummary) -> Iterator[Result | str]:
        """A result for each threshold that the user set, or why there can be none."""
        request = self.request

        def judged(backend: str, op: str, value: float, limit: float, words: str) -> Result:
            over = value > limit
            return Result(
                check="soak-limit",
                backend=backend,
                op=op,
                status="fail" if over else "pass",
                oracle="threshold",
                cases=self.cycles,
                mismatches=0,
                reason="over-threshold" if over else None,
                message=f"{words.format(value)}, and the limit is {limit:g}",
                reproduce=request.command_line() if over else None,
            )

        if request.max_cycle_time is not None:
            if summary.timing:
                words = "the slowest cycle took {:.3f} s"
                yield judged(HARNESS, "cycle-time", summary.timing.maximum, request.max_cycle_time, words)
            else:
                yield "--max-cycle-time was not checked: every cycle built kernels"
        if request.max_memory_growth is not None:
            for name in (backend.id for backend in self.selection.backends):
                # The reference runs in the harness's own process.
                gauge = self._gauges.get(HARNESS if name == "reference" else name)
                if gauge and gauge.knows_growth:
                    growth, words = gauge.memory().growth, "its memory grew by {:.1f} MiB"
                    yield judged(name, "memory", growth, request.max_memory_growth, words)
                else:
                    yield f"--max-memory-growth was not checked on {name}: every cycle built kernels"

"""Runs cycles until there is a reason to stop, and can give the report so far at any time between them."""

import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from conformance.backends.interface import Backend, Described
from conformance.backends.receipts import Receipt
from conformance.backends.selection import Selection
from conformance.checks.context import CheckContext
from conformance.commands.soak.cycle import USUAL_OPS, CycleResult, try_op
from conformance.commands.soak.gauges import MemoryGauge, Stopwatch, resident_mib
from conformance.commands.soak.history import History
from conformance.commands.soak.request import SoakRequest
from conformance.engine.executor import LOST
from conformance.engine.implementation import DeviceImplementation
from conformance.engine.plan import Plan, Progress, Runs, open_real_devices
from conformance.engine.runner import report_of
from conformance.engine.task import Bundle, Task
from conformance.report.outcomes import Failed, Passed, no_answer, result_of
from conformance.report.results import Report, Result, is_finding
from conformance.report.soak_summary import SoakSummary
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError

HARNESS = "harness"
_POLL_SECONDS = 0.05


@dataclass
class Controls:
    """Plain attributes and no lock, because signal handlers set them too."""

    stopped_by: str | None = None
    paused: bool = False
    executor: Runs | None = None

    def stop(self, cause: str) -> None:
        self.stopped_by = self.stopped_by or cause
        if self.executor:
            self.executor.stop()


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


class SoakPlan(Plan):
    """Its bundles are those of one cycle. A task's `part` is its cycle, and the last that its op passed."""

    request: SoakRequest
    check_names = ("soak",)
    needs_a_device = is_device_bound = True

    def __init__(
        self, request: SoakRequest, controls: Controls | None = None, watchers: Sequence[Watcher] = ()
    ) -> None:
        super().__init__(request)
        self.ops = request.library.select(request.ops or USUAL_OPS, request.narrowing.exclude)
        self._controls, self._watchers = controls or Controls(), watchers

    def __reduce__(self) -> tuple[object, ...]:
        return SoakPlan, (self.request,)

    def open(self, executor: Runs) -> Selection[Described]:
        selection = open_real_devices(executor, self.request)
        if self._controls.stopped_by:  # the signal may have killed a worker as it started
            selection.missing = [missing for missing in selection.missing if not missing.broken]
        self._controls.executor = executor
        return selection

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        # Ops with the same operand types share their inputs, which are kept only for a while.
        ops = sorted(self.ops, key=lambda op: str(op.operands))
        return [
            Bundle((Task("soak", op.id, backend.id),), group=backend.id) for backend in backends for op in ops
        ]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[CycleResult]:
        for task in tasks:
            context = CheckContext(DeviceImplementation(backends[task.backend], self.ops), self.request)
            yield try_op(context, self.request.library.ops[task.target], *task.part)

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        soak = Soak(self, executor, selection, bundles, self._controls, self._watchers)
        soak.run()
        return soak.findings()

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {*super().keys_of_task(task), "soak-limit"}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {"soak-limit"} if result.check == "soak-limit" else super().keys_of_result(result)


@dataclass
class Soak:
    plan: SoakPlan
    executor: Runs
    selection: Selection[Described]
    bundles: list[Bundle]
    controls: Controls
    watchers: Sequence[Watcher]
    cycles: int = 0
    failed_cycles: int = 0
    seconds: float = 0.0  # leaving out pauses
    ended: str = "running"
    _is_lost: bool = False
    _stopwatch: Stopwatch = field(default_factory=Stopwatch)
    _gauges: dict[str, MemoryGauge] = field(default_factory=dict)
    _last_passed: dict[tuple[str, str], int] = field(default_factory=dict)  # by backend and op
    _kernels: set[tuple[str, int | None, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.request, self._history = (
            self.plan.request,
            History(self.plan.request, [op.id for op in self.plan.ops]),
        )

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
            "no backend": not self.bundles,
            LOST: self._is_lost,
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
        """Runs the next cycle. Gives None if it was cut short and had found nothing."""
        number, began = (self.request.first_cycle or 1) + self.cycles, time.monotonic()
        bundles = [
            bundle._replace(
                tasks=tuple(
                    replace(t, part=(number, self._last_passed.get((t.backend, t.target))))
                    for t in bundle.tasks
                )
            )
            for bundle in self.bundles
        ]
        earlier = self.executor.ledger.take()
        tried = [self._checked(task, answer) for task, answer in self.executor.run(bundles).items()]
        if self.controls.stopped_by:  # stopping kills the workers
            tried = [each for each in tried if each.result.reason not in ("crash", "interrupted")]
        self.seconds += (seconds := time.monotonic() - began)
        self.executor.ledger.merge((*earlier, *(receipts := self.executor.ledger.take())))
        findings = [each.result for each in tried if is_finding(each.result)]
        if not (whole := len(tried) == len(bundles)) and not findings:
            return None
        news = [self._history.add(each) for each in tried]
        self._last_passed |= {
            (e.result.backend, e.result.op): number for e in tried if e.result.status == "pass"
        }
        self.cycles, self.failed_cycles = self.cycles + 1, self.failed_cycles + bool(findings)
        built = self._measure_memory(tried, receipts)
        anomalous = whole and not built and self._stopwatch.add(number, seconds, failed=bool(findings))
        cases = sum(each.result.cases for each in tried)
        return Cycle(number, seconds, cases, findings, built, anomalous, any(news))

    def _checked(self, task: Task, answer: CycleResult | DeviceError) -> CycleResult:
        if isinstance(answer, CycleResult):
            return answer
        self._is_lost = True
        return CycleResult(
            result_of(no_answer(answer), "soak", task.backend, task.target, "none"), task.part[0], "cut short"
        )

    def _measure_memory(self, tried: list[CycleResult], receipts: Sequence[Receipt]) -> bool:
        """Feeds the gauges, and says whether the cycle built a kernel, as the receipts show."""
        workers: dict[str, dict[int, float]] = {HARNESS: {os.getpid(): resident_mib(os.getpid()) or 0}}
        for each in tried:
            workers.setdefault(each.result.backend, {}).update([each.worker] if each.worker else [])
        # Of several workers for one backend, the gauge follows one for as long as it lives.
        pids = {name: min(sizes, default=None) for name, sizes in workers.items()}
        used = {(r.asked, pids.get(r.asked), kernel.sha256) for r in receipts for kernel in r.kernels}
        built = self.cycles == 1 or not used <= self._kernels
        self._kernels = {kernel for kernel in self._kernels | used if kernel[1] == pids.get(kernel[0])}
        for name, pid in reversed(pids.items()):
            if pid and (mib := workers[name][pid]):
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

    def findings(self) -> Findings:
        limits = list(self._limits(summary := self.summary()))
        results = [*self._history.results(), *(limit for limit in limits if isinstance(limit, Result))]
        unchecked = [limit for limit in limits if isinstance(limit, str)]
        if self.ended == "running":
            unchecked.append(f"the soak was still running, after {self.cycles:,} cycles")
        elif self.ended not in ("cycles", "duration", "no backend") and not self.request.is_endless:
            unchecked.append(f"the soak was stopped by {self.ended} after {self.cycles:,} cycles")
        return Findings(results, unchecked, soak=summary)

    def report(self) -> Report:
        """Gives the report so far."""
        self.executor.ledger.merge(receipts := self.executor.ledger.take())
        return report_of(self.plan, self.selection, self.findings(), receipts)

    def _limits(self, summary: SoakSummary) -> Iterator[Result | str]:
        """Gives a result for each threshold that the user set, or why there can be none."""
        request = self.request

        def judged(backend: str, op: str, value: float, limit: float, words: str) -> Result:
            message = f"{words.format(value)}, and the limit is {limit:g}"
            if value <= limit:
                return result_of(
                    Passed(cases=self.cycles, message=message), "soak-limit", backend, op, "threshold"
                )
            over = Failed(cases=self.cycles, reason="over-threshold", message=message)
            return result_of(over, "soak-limit", backend, op, "threshold", reproduce=request.command_line())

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

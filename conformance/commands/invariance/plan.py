"""The plan of `assert_reproducible` on a function: a task for each thing that is varied."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Selection
from conformance.checks.context import attempted
from conformance.commands.invariance import batches, conditions
from conformance.commands.invariance.caller import CALLER, vary_caller
from conformance.commands.invariance.runner import Runner
from conformance.engine.plan import Plan, Progress, Runs
from conformance.engine.task import HOST, Bundle, Task
from conformance.report.outcomes import Outcome, Passed, no_answer, result_of
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError
from conformance.support.interruption import Interrupted, interruptible


class _Variation(NamedTuple):
    asked_as: str
    run: Callable[[Runner], Outcome]
    rests_on: tuple[str, ...] = ("repeat",)  # if one of these did not pass, a change would have two causes


_VARIATIONS = {
    "repeat": _Variation("repeat", conditions.vary_repeat, ()),
    "batch-size": _Variation("batch", batches.vary_size),
    "batch-place": _Variation("batch", batches.vary_place),
    "batch-neighbours": _Variation("batch", batches.vary_neighbours),
    "layout": _Variation("layout", conditions.vary_layout),
    "alignment": _Variation("alignment", conditions.vary_alignment),
    "process": _Variation("process", conditions.vary_process),
    "threads": _Variation("threads", conditions.vary_threads, ("repeat", "process")),
}


class InvariancePlan(Plan):
    """Its tasks share the workers of an open runner, so they make one bundle, which stays in this process."""

    check_names = ("determinism",)
    uses_backends = False

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner.request)
        self._runner = runner

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"batched": list(self._runner.subject.batched)}

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        asked, target = {"repeat", *self._runner.request.vary}, f"{self._runner.subject.name}:result"
        names = [name for name, variation in _VARIATIONS.items() if variation.asked_as in asked]
        return [Bundle(tuple(Task("determinism", target, HOST, name) for name in names))]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Outcome | str]:
        """Gives each task's outcome, or the name of the variation that kept it from being tried."""
        unmet: set[str] = set()
        for task in tasks:
            variation = _VARIATIONS[task.part]
            obstacle = next((name for name in variation.rests_on if name in unmet), None)
            answer = obstacle or attempted(partial(variation.run, self._runner))
            if not isinstance(answer, Passed):
                unmet.add(task.part)
            yield answer

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        findings, untried = Findings(), dict[str, list[str]]()
        answers, tasks = dict(executor.run(bundles)), [task for bundle in bundles for task in bundle.tasks]
        # Only now is it known neither to crash nor to hang. The executor's threads are not the caller's.
        if tasks and all(isinstance(answers.get(task), Passed) for task in tasks):
            with suppress(Interrupted), interruptible():
                own = Task("determinism", tasks[0].target, HOST, CALLER)
                answers[own] = attempted(partial(vary_caller, self._runner))
        for task, answer in answers.items():
            if isinstance(answer, str):
                untried.setdefault(answer, []).append(task.part)
                continue
            outcome = no_answer(answer) if isinstance(answer, DeviceError) else answer
            findings.results.append(
                result_of(outcome, task.check, task.backend, task.target, "first-run", subject=task.part)
            )
        for obstacle, names in untried.items():
            findings.unchecked.append(f"not tried, since {obstacle} did not pass: {', '.join(names)}")
        findings.warnings += self._runner.cautions.values()
        return findings

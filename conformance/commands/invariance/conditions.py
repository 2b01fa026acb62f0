"""Runs the same operands again: later, in other processes, with other threads, and elsewhere in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from conformance.commands.invariance.changes import change_between, elements_in, with_trees
from conformance.commands.invariance.operands import Layout, Operand
from conformance.commands.invariance.runner import Process, Run, Runner, refusable, require_substance
from conformance.ops.digest import Digest
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import Unsupported

_HASH_SEEDS = (2, 3)


class Condition(NamedTuple):
    words: str
    process: Process = Process()
    layouts: Mapping[int, Layout] = {}

    def of(self, sample: Run) -> Run:
        return Run(self.words, sample.call._replace(layouts=self.layouts), self.process)


def _held(runner: Runner, cause: str, usual: Condition, others: Sequence[Condition]) -> Passed | Failed:
    """Holds the outputs under each of the other conditions to those under the usual one."""
    samples, cases = runner.samples, 0
    try:
        if usual.process != Process():
            samples = [(sample, runner.outputs(usual.of(sample))) for sample, _ in samples]
        for other in others:
            for sample, expected in samples:
                cases += elements_in(expected)
                both = (sample.call, expected), (sample.call, runner.outputs(other.of(sample)))
                if change := change_between(*runner.subject.comparable(*both)):
                    words = f"differs {other.words} from what it is {usual.words} ({sample.words})"
                    failure = change.failure(cause, words)
                    if cause == "repeat" or (index := change.element) is None:
                        return failure
                    sides = (usual.of(sample), index), (other.of(sample), index)
                    return with_trees(runner, failure, change.name, *sides)
            runner.release(*{other.process} - {Process()})
    finally:
        runner.release(*{condition.process for condition in (usual, *others)} - {Process()})
    require_substance(outputs for _, outputs in samples)
    return Passed(cases=cases)


def vary_repeat(runner: Runner) -> Passed | Failed:
    later = [Condition(f"in run {number + 1}") for number in range(1, runner.request.repeats)]
    if isinstance(outcome := _held(runner, "repeat", Condition("in the first run"), later), Failed):
        return outcome
    digest = Digest()
    for name in sorted(runner.first):
        digest.add(runner.first[name].array.ravel().view("u1"))
    return replace(outcome, digest=digest.hex())


def vary_process(runner: Runner) -> Passed | Failed:
    fresh = [Condition(f"in a new process with PYTHONHASHSEED={seed}", Process(seed)) for seed in _HASH_SEEDS]
    return _held(runner, "process", Condition(f"with PYTHONHASHSEED={Process().hash_seed}"), fresh)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def vary_threads(runner: Runner) -> Passed | Failed:
    counts = sorted(set(runner.request.thread_counts))
    first, *others = (Condition(f"with {n} thread{'s' * (n > 1)}", Process(threads=n)) for n in counts)
    outcome = _held(runner, "threads", first, [*others, Condition("with the default threads")])
    if isinstance(outcome, Failed):
        return outcome
    if (cores := usable_cores()) <= counts[0]:
        raise Unsupported(
            "too-few-cores", f"with {cores} core(s), a library may ignore a higher thread count"
        )
    beyond = f"; a library may use no more than the {cores} cores" * (counts[-1] > cores)
    return replace(outcome, message=f"{', '.join(map(str, counts))} threads were asked for{beyond}")


def _placings(runner: Runner, layouts_of: Callable[[Operand], Iterable[Layout]]) -> Iterator[Condition]:
    """Moves one operand at a time, and then all of them alike."""
    alike: dict[object, dict[int, Layout]] = {}
    names = runner.subject.names
    for place, operand in runner.subject.operands.items():
        for layout in layouts_of(operand) if operand.has_layouts else ():
            yield Condition(f"with {names[place]} {layout.words}", layouts={place: layout})
            alike.setdefault(layout.offset or layout.words, {})[place] = layout
    for layouts in (layouts for layouts in alike.values() if len(layouts) > 1):
        words = " and ".join(f"{names[place]} {layout.words}" for place, layout in layouts.items())
        yield Condition(f"with {words}", layouts=layouts)


def vary_layout(runner: Runner) -> Passed | Failed:
    with refusable():
        return _held(
            runner, "layout", Condition("in the given layout"), [*_placings(runner, lambda x: x.layouts())]
        )


def vary_alignment(runner: Runner) -> Passed | Failed:
    with refusable():
        others = [*_placings(runner, lambda x: x.alignments())]
        return _held(runner, "alignment", Condition("with aligned operands"), others)

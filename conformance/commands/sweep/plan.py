"""A sweep's tasks: digests from the device, held against the pins, and wrong blocks read back."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Selection
from conformance.commands.sweep.device import ReadBack, digest_blocks, read_back, scale_of, usual_width
from conformance.commands.sweep.folding import BLOCK
from conformance.commands.sweep.journal import Journal
from conformance.commands.sweep.pins import pinned_blocks, sweepable_ops
from conformance.commands.sweep.request import SweepRequest
from conformance.engine.plan import Plan, Progress, Runs, open_real_devices
from conformance.engine.task import Bundle, Task
from conformance.ops.digest import digest_of_digests
from conformance.ops.ir.nodes import Op
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Failed, Outcome, Passed, no_answer, result_of
from conformance.report.results import Result
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError
from conformance.support.interruption import interruption

BLOCKS_READ_BACK = 8  # reading back is some thirty times slower than sweeping


class SweepPlan(Plan):
    """A task stands for one op at one width. It runs as many, each with some inputs in its `part`."""

    request: SweepRequest
    check_names = ("sweep",)
    needs_a_device = is_device_bound = True

    def __init__(self, request: SweepRequest) -> None:
        super().__init__(request)
        self.ops = {
            op.id: op for op in sweepable_ops(request.ops, request.narrowing.exclude, request.library)
        }

    def open(self, executor: Runs) -> Selection[Described]:
        return open_real_devices(executor, self.request)

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        return [
            Bundle(
                tuple(Task("sweep", op, backend.id, width or usual_width(backend)) for backend in backends)
            )
            for op in self.ops
            for width in self.request.widths or [None]
            if backends
        ]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        for task in tasks:
            (width, stretch), work = task.part, digest_blocks if task.check == "sweep" else read_back
            require_ieee_host()
            yield work(backends[task.backend], stretch, self.ops[task.target], width)

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        """Sweeps one op at a time, on every backend at once. Progress is counted in inputs."""
        backends, every = {b.id: b for b in selection.backends}, list[_Sweep]()
        done, totals = Counter[str](), Counter[str]()
        totals.update({name: len(self.request.inputs) * len(bundles) for name in backends})

        def advance(name: str, inputs: int, resumed: int = 0) -> None:
            done[name] += inputs
            totals[name] -= resumed  # so that they do not flatter the rate
            progress(name, done[name], totals[name])

        for bundle in takewhile(lambda _: not interruption(), bundles):
            sweeps = {
                t.backend: _Sweep(
                    backends[t.backend], self.request, self.ops[t.target], t.part, partial(advance, t.backend)
                )
                for t in bundle.tasks
            }
            every += sweeps.values()
            try:
                for step in (_Sweep.blocks_to_digest, _Sweep.stretches_to_read):
                    tasks = [task for sweep in sweeps.values() for task in step(sweep)]
                    executor.run(
                        [Bundle((task,), group=task.backend) for task in tasks],
                        lambda task, answer: sweeps[task.backend].take(task, answer),  # noqa: B023
                    )
            finally:
                for sweep in sweeps.values():
                    sweep.journal.save()
        return Findings([r for name in backends for s in every if s.backend.id == name and (r := s.finish())])

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {(task.target, task.backend, task.part)}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {(result.op, result.backend, result.vector_width)}

    def is_finished(self, result: Result) -> bool:
        return result.cases == len(self.request.inputs)


def _inputs_of(block: int) -> range:
    return range(block * BLOCK, (block + 1) * BLOCK)


def _runs(blocks: list[int], longest: int) -> list[range]:
    runs: list[range] = []
    for block in blocks:
        joins = runs and runs[-1].stop == block and len(runs[-1]) < longest
        runs.append(range(runs.pop().start if joins else block, block + 1))
    return runs


class _Sweep:
    """One op at one width on one backend. Where a range ends inside a block, that end is read back."""

    def __init__(
        self, backend: Described, request: SweepRequest, op: Op, width: int, advance: Callable[..., None]
    ) -> None:
        self.backend, self._request, self._op, self._width, self._advance = (
            backend,
            request,
            op,
            width,
            advance,
        )
        self._suspect = inputs = request.inputs  # narrowed once a fault is located
        self.blocks = range(-(-inputs.start // BLOCK), inputs.stop // BLOCK)
        head = range(inputs.start, min(self.blocks.start * BLOCK, inputs.stop))
        tail = range(max(self.blocks.stop * BLOCK, head.stop), inputs.stop)
        self._ends = [end for end in (head, tail) if end]
        self.journal = Journal(backend, request.options, op, width, inputs)
        self._notes, self._pins, self._read = list[str](), list[str](), dict[range, ReadBack]()
        self._error: DeviceError | None = None
        try:
            self._pins = pinned_blocks(op)
        except DeviceError as error:
            self._error = error

    def _tasks(self, check: str, stretches: list[range]) -> list[Task]:
        return [
            Task(check, self._op.id, self.backend.id, (self._width, s)) for s in stretches if not self._error
        ]

    def _left(self) -> list[int]:
        return [block for block in self.blocks if block not in self.journal.digests]

    def _wrong(self) -> list[int]:
        digests = self.journal.digests
        return [block for block in self.blocks if block in digests and digests[block] != self._pins[block]]

    def _to_read(self) -> list[range]:
        return sorted(
            [*self._ends, *map(_inputs_of, self._wrong()[:BLOCKS_READ_BACK])], key=lambda r: r.start
        )

    def blocks_to_digest(self) -> list[Task]:
        if self._request.fresh:
            self.journal.discard()  # at once, or a driver that now dies at its start would leave it to resume
        elif self._pins:
            self.journal.resume()
        if resumed := len(self.blocks) - len(left := self._left()):
            self._notes.append(f"resumed with {resumed:,} of {len(self.blocks):,} blocks done")
        self._advance(0, resumed * BLOCK)
        return self._tasks("sweep", _runs(left, scale_of(self.backend).inputs // BLOCK))

    def stretches_to_read(self) -> list[Task]:
        return [] if self._left() else self._tasks("read-back", self._to_read())

    def take(self, task: Task, answer: list[str] | ReadBack | DeviceError) -> None:
        _, stretch = task.part
        if isinstance(answer, DeviceError):
            self._error = self._error or answer
        elif isinstance(answer, ReadBack):
            self._read[stretch] = answer
            self._advance(len(stretch) * (stretch in self._ends))
        else:
            self.journal.add(stretch, answer)
            self._advance(len(stretch) * BLOCK)

    def finish(self) -> Result | None:
        """Gives the result, unless a signal came before any block. The journal stays if work is left."""
        self._notes += filter(None, [self.journal.trouble])
        is_whole = not self._left() and self._read.keys() == set(self._to_read())
        if self._error and not self._wrong():
            outcome: Outcome = no_answer(self._error)
        elif is_whole:
            outcome = self._of_every_block()
        elif self.journal.digests:
            outcome = self._of_blocks_so_far()
        else:
            return None
        if is_whole or (self._error and not self._left() and outcome.status != "error"):
            self.journal.discard()
        request, labels = self._request, {"subject": self._request.part and f"only {self._request.part}"}
        if isinstance(outcome, Failed):
            narrow = replace(request.for_ops(self._op.id), widths=(self._width,), inputs=self._suspect)
            labels["reproduce"] = narrow.for_backend(self.backend.selector).command_line()
        oracle = "pinned-digest" if self.blocks else "numpy"
        return result_of(
            outcome, "sweep", self.backend.id, self._op.id, oracle, vector_width=self._width, **labels
        )

    def _of_blocks_so_far(self) -> Outcome:
        """Judges the digests alone. A wrong one stands even if the device then dies."""
        digests = [self.journal.digests[block] for block in self.blocks if block in self.journal.digests]
        is_part = self._left() or not self._error
        cases, part = (
            len(digests) * BLOCK,
            f"only {len(digests):,} of {len(self.blocks):,} blocks" if is_part else None,
        )
        if not (wrong := self._wrong()):
            return Passed(cases=cases, subject=part, digest=digest_of_digests(digests), strength="witnessed")
        self._suspect = _inputs_of(wrong[0])
        found = f"{len(wrong):,} of {len(self.blocks):,} blocks are wrong, and count as one input each"
        cause = f"they could not be read back: {self._error or 'the sweep was interrupted'}"
        message = "; ".join([found, *self._notes, cause])
        return Failed(cases=cases, subject=part, mismatches=len(wrong), diagnosis="unknown", message=message)

    def _of_every_block(self) -> Outcome:
        ends = [self._read[end] for end in self._ends]
        actual = [self.journal.digests[block] for block in self.blocks] + [end.digest for end in ends]
        expected = [self._pins[block] for block in self.blocks] + [end.expected_digest for end in ends]
        outcome: Passed | Failed = Passed()
        if self._wrong() or any(back.outcome.mismatches for back in self._read.values()):
            outcome = replace(self._failure(self._wrong()), expected_digest=digest_of_digests(expected))
        outcome = replace(outcome, cases=len(self._request.inputs), digest=digest_of_digests(actual))
        message = "; ".join(filter(None, [outcome.message, *self._notes])) or None
        return replace(outcome, message=message, strength="witnessed" if self._request.part else "exhaustive")

    def _failure(self, wrong: list[int]) -> Failed:
        """Explains wrong digests. Each stands whatever reading back shows, and counts at least once."""
        read = {inputs: self._read[inputs].outcome for inputs in self._to_read()}
        located = {inputs: outcome for inputs, outcome in read.items() if isinstance(outcome, Failed)}
        unlocated = [block for block in wrong if _inputs_of(block) not in located]
        self._suspect = next(iter(located)) if located else _inputs_of(wrong[0])
        found = located.get(self._suspect) or Failed(
            diagnosis="unknown",
            message="a block's digest is wrong but its outputs read back right, "
            "so the fault comes and goes, is in the folding kernel alone, or is in one device of a fleet",
        )
        if any(self._read[_inputs_of(b)].expected_digest != self._pins[b] for b in wrong[:BLOCKS_READ_BACK]):
            found = Failed(diagnosis="changed", message="the op's oracle no longer gives the pinned digest")
        notes = [str(found.message)]
        if wrong:
            notes.append(f"{len(wrong):,} of {len(self.blocks):,} blocks are wrong")
        if unlocated:
            notes.append(f"the count is a lower bound, in which {len(unlocated):,} of them count as one each")
        mismatches = sum(outcome.mismatches for outcome in located.values()) + len(unlocated)
        return replace(found, mismatches=mismatches, message="; ".join(notes), picture=None)

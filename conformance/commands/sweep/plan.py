"""A sweep's tasks: digests from the device, held against the pins, and wrong blocks read back."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import Any

from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Selection
from conformance.commands.sweep.device import digest_blocks, read_back, scale_of, usual_width
from conformance.commands.sweep.folding import BLOCK, whole_blocks
from conformance.commands.sweep.journal import Journal
from conformance.commands.sweep.pins import derive_block, pinned_blocks, sweepable_ops
from conformance.commands.sweep.request import SweepRequest
from conformance.commands.sweep.tally import OpSweep, Pins
from conformance.engine.library import BUILT_IN
from conformance.engine.plan import Plan, Progress, Runs, open_real_devices
from conformance.engine.task import HOST, Bundle, Task
from conformance.ops.ir.nodes import Op
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.results import Result
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError
from conformance.support.interruption import interruption

BLOCKS_READ_BACK = 8  # reading back is some thirty times slower than sweeping
_SECONDS_TO_DERIVE = 0.2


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
            require_ieee_host()
            if task.check == "derive":
                yield derive_block(self.ops[task.target], task.part)
            else:
                (width, stretch), work = task.part, digest_blocks if task.check == "sweep" else read_back
                yield work(backends[task.backend], stretch, self.ops[task.target], width)

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        """Sweeps one op at a time, on every backend at once. Progress is counted in inputs."""
        backends, every = {b.id: b for b in selection.backends}, list[OpSweep]()
        done, totals = Counter[str](), Counter[str]()
        for task in (task for bundle in bundles for task in bundle.tasks):
            totals[task.backend] += len(self.request.inputs)

        @cache  # an op has a bundle for each width, and a user's takes minutes
        def pins_of(op_id: str) -> Pins:
            return self._pins(executor, self.ops[op_id], progress)

        def take(task: Task, answer: Any) -> None:
            done[task.backend] += sweeps[task.backend].take(task, answer)
            progress(task.backend, done[task.backend], totals[task.backend])

        for bundle in takewhile(lambda _: not interruption(), bundles):
            pins = pins_of(bundle.tasks[0].target)
            sweeps = {t.backend: self._sweep_of(t, backends[t.backend], pins) for t in bundle.tasks}
            every += sweeps.values()
            try:
                for name, sweep in sweeps.items():
                    totals[name] -= sweep.resume()  # so that they do not flatter the rate
                    progress(name, done[name], totals[name])
                longest = {name: scale_of(backends[name]).inputs // BLOCK for name in sweeps}
                self._run(
                    executor, [t for n, s in sweeps.items() for t in s.blocks_to_digest(longest[n])], take
                )
                self._run(executor, [t for s in sweeps.values() for t in s.stretches_to_read()], take)
            finally:
                for sweep in sweeps.values():
                    sweep.journal.save()
        return Findings(
            [r for name in backends for s in every if s.task.backend == name and (r := s.finish())]
        )

    def _sweep_of(self, task: Task, backend: Described, pins: Pins) -> OpSweep:
        request = self.request
        journal = Journal(backend, request.options, self.ops[task.target], task.part, request.inputs)
        return OpSweep(task, request, pins, journal, BLOCKS_READ_BACK)

    def _run(self, executor: Runs, tasks: list[Task], take: Callable[[Task, Any], None]) -> None:
        executor.run([Bundle((task,), group=task.backend) for task in tasks], take)

    def _pins(self, executor: Runs, op: Op, progress: Progress) -> Pins:
        """Gives the blocks' right digests. A user's op has none stored, so its oracle computes them now."""
        if op.id in BUILT_IN.ops:
            try:
                return dict(enumerate(pinned_blocks(op)))
            except DeviceError as error:
                return error
        blocks, derived = whole_blocks(self.request.inputs), dict[int, Any]()

        def take(task: Task, answer: Any) -> None:
            derived[task.part] = answer
            progress(f"the oracle of {op.id}", len(derived) * BLOCK, len(blocks) * BLOCK)

        executor.run([Bundle((Task("derive", op.id, HOST, b),), _SECONDS_TO_DERIVE) for b in blocks], take)
        answers = (derived.get(b, DeviceError("interrupted", "the sweep was interrupted")) for b in blocks)
        return next((answer for answer in answers if isinstance(answer, DeviceError)), derived)

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {(task.target, task.backend, task.part)}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {(result.op, result.backend, result.vector_width)}

    def is_finished(self, result: Result) -> bool:
        return result.cases == len(self.request.inputs)

"""Finds the dispatch behind a finding: its check runs again, while the reference follows each dispatch."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conformance.backends.interface import Backend, Described
from conformance.backends.reference.interpreter import Reference
from conformance.checks.context import CheckContext
from conformance.commands.run import RunPlan
from conformance.commands.sweep.device import digest_blocks, read_back
from conformance.commands.sweep.folding import BLOCK, EVERY_INPUT
from conformance.commands.sweep.request import parse_range
from conformance.engine.implementation import DeviceImplementation
from conformance.engine.task import Task
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Op, Program
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.library.protocol import AnyOp
from conformance.report.outcomes import Outcome, Undecided
from conformance.report.results import Result
from conformance.support.errors import DeviceError, Unsupported

TRIES = 200  # dispatches that a fault which comes and goes is given to show itself
PATIENCE = 3.0  # and seconds

_SWEPT_AROUND = 256

Rerun = Callable[[Backend], object]


@dataclass(frozen=True)
class Fault:
    """One dispatch that went wrong."""

    program: Program
    launch: Launch
    expected: dict[str, Array]
    wrong: Array  # positions in the first output that differs
    error: DeviceError | None = None
    output: str = ""  # the name of that output


def fault_in(backend: Backend, program: Program, launch: Launch, expected: dict[str, Array]) -> Fault | None:
    try:
        actual = backend._run(program, launch)
    except DeviceError as error:
        return Fault(program, launch, expected, np.zeros(0, np.intp), error)
    for name, values in expected.items():
        if len(wrong := np.flatnonzero(bits_of(values) != bits_of(actual[name]))):
            return Fault(program, launch, expected, wrong, output=name)
    return None


def interpreted(program: Program, launch: Launch) -> dict[str, Array]:
    return Reference()._dispatch(program, launch)


class _Seen(Exception):
    """Not a DeviceError, so that it passes through the check."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Follower(Backend):
    def __init__(self, backend: Backend, result: Result) -> None:
        self.id, self.device, self._backend = backend.id, backend.device, backend
        self._refusals_count = result.check == "claim"
        self.dispatches = 0

    def _dispatch(self, program: Program, launch: Launch) -> dict[str, Array]:
        self.dispatches += 1
        expected = interpreted(program, launch)
        if fault := fault_in(self._backend, program, launch, expected):
            if isinstance(fault.error, Unsupported) and not self._refusals_count:
                raise fault.error
            raise _Seen(fault)
        return expected  # the device gave the same bytes

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class _Narrowed(CheckContext):
    """Of a check's several results, such as an op's rewrites, it attempts only the one with this subject."""

    subject: str | None = None

    def judge(
        self, check: str, op: str, oracle: str, attempt: Callable[[], Outcome], **labels: Any
    ) -> Result:
        if self.subject and labels.get("subject") not in (None, self.subject):
            attempt = Undecided
        return super().judge(check, op, oracle, attempt, **labels)


def find_fault(backend: Backend, result: Result, reruns: list[Rerun]) -> Fault | None:
    follower, began = _Follower(backend, result), None
    try:
        while began is None or (0 < follower.dispatches < TRIES and time.monotonic() - began < PATIENCE):
            for rerun in reruns:
                rerun(follower)
            began = began or time.monotonic()
    except _Seen as seen:
        return seen.fault
    return None


def reruns_of(result: Result, plan: RunPlan, backend: Described) -> Iterator[Rerun]:
    """Gives ways to make a result's dispatches again, the one with the smallest kernel first."""
    keys, ops = plan.keys_of_result(result), plan.request.library.ops

    def rerun(task: Task, packed: Sequence[AnyOp], backend: Backend) -> object:
        return plan.check(
            task,
            _Narrowed(
                DeviceImplementation(backend, packed), plan.request, plan.corpus, subject=result.subject
            ),
        )

    if result.check == "sweep" and isinstance(op := ops[result.op], Op):
        yield partial(_sweep_again, op, result)
    for task in plan.tasks([backend]):
        if (task.check, task.target, task.backend) in keys:
            yield partial(rerun, task, ())
            if isinstance(ops.get(task.target), Op) and len(plan.ops) > 1:
                yield partial(rerun, task, plan.ops)


def _sweep_again(op: Op, result: Result, backend: Backend) -> None:
    """Reads back around the first wrong input, or else sweeps the first wrong block."""
    width, (_, narrowed, part) = result.vector_width or 1, (result.reproduce or "").rpartition("--range ")
    suspect = parse_range(part) if narrowed else EVERY_INPUT
    start = int(result.example.operands[0].hex, 16) if result.example else suspect.start
    start -= start % _SWEPT_AROUND
    read_back(backend, range(start, start + _SWEPT_AROUND), op, width)
    digest_blocks(backend, range(start // BLOCK, start // BLOCK + 1), op, width)

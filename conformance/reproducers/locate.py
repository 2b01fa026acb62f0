"""Finds the dispatch behind a finding: its check runs again, while the reference follows each dispatch."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.reference import Reference
from conformance.checks.bench import Bench
from conformance.checks.claims import PROBES, check_claim
from conformance.checks.replay import check_program
from conformance.evaluator import Evaluator
from conformance.ops.errors import DeviceError, Unsupported
from conformance.ops.ir import Op, Program
from conformance.ops.launch import Launch
from conformance.ops.types import Array, bits_of
from conformance.plan import COMMANDS, Plan
from conformance.results import Result
from conformance.sweep.device import digest_blocks, read_back
from conformance.sweep.folding import BLOCK, EVERY_INPUT
from conformance.sweep.request import parse_range

TRIES = 200  # dispatches that a fault which comes and goes is given to show itself
PATIENCE = 3.0  # and seconds

_SWEPT_AROUND = 256
# A word in the name of each function that gives results of this check.
_FUNCTIONS = {"law": "laws", "replay": "vectors", "pinned": "pin"}

Rerun = Callable[[Backend], object]


@dataclass(frozen=True)
class Fault:
    """One dispatch that went wrong."""

    program: Program
    launch: Launch
    expected: dict[str, Array]
    wrong: Array  # positions in the first output that differs
    error: DeviceError | None = None


def fault_in(backend: Backend, program: Program, launch: Launch, expected: dict[str, Array]) -> Fault | None:
    try:
        actual = backend._run(program, launch)
    except DeviceError as error:
        return Fault(program, launch, expected, np.zeros(0, np.intp), error)
    for name, values in expected.items():
        if len(wrong := np.flatnonzero(bits_of(values) != bits_of(actual[name]))):
            return Fault(program, launch, expected, wrong)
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
class _Narrowed(Bench):
    """Of a check's several results, such as an op's rewrites, it attempts only the one with this subject."""

    subject: str | None = None

    def judge(
        self, check: str, op: str, oracle: str, attempt: Callable[[], dict[str, Any]], **labels: Any
    ) -> Result:
        if self.subject and labels.get("subject") not in (None, self.subject):
            attempt = partial(dict, status="unsupported", cases=0, mismatches=0)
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


def reruns_of(result: Result, plan: Plan) -> Iterator[Rerun]:
    """Ways to make a result's dispatches again, the one with the smallest kernel first."""
    request, run = plan.request, COMMANDS["run"]

    def on_bench(check: Callable[..., object], subject: object, ops: list[Op], backend: Backend) -> object:
        evaluator = Evaluator(backend, ops)
        return check(
            _Narrowed(
                evaluator, request.seed, request.cases, plan.corpus, request.laws, subject=result.subject
            ),
            subject,
        )

    if result.check == "sweep":
        yield partial(_sweep_again, result)
    elif result.check == "claim" and result.op in PROBES:
        yield partial(on_bench, check_claim, result.op, [])
    elif op := next((op for op in plan.every_op if op.id == result.op), None):
        every = run.on_each_backend if isinstance(op, Op) else run.arrays_on_each_backend
        word = _FUNCTIONS.get(result.check, result.check)
        checks = [check for check in every if word in check.__name__] or every
        for ops in [[op], plan.ops][: 1 + (len(plan.ops) > 1)] if isinstance(op, Op) else [[]]:
            yield from (partial(on_bench, check, op, ops) for check in checks)
    else:
        cases = [case for case in plan.corpus.programs if case.origin == result.subject]
        yield from (partial(on_bench, check_program, case, []) for case in cases)


def _sweep_again(result: Result, backend: Backend) -> None:
    width, (_, narrowed, part) = result.vector_width or 1, (result.reproduce or "").rpartition("--range ")
    suspect = parse_range(part) if narrowed else EVERY_INPUT
    start = int(result.example.operands[0].hex, 16) if result.example else suspect.start
    start -= start % _SWEPT_AROUND
    read_back(backend, range(start, start + _SWEPT_AROUND), result.op, width)
    digest_blocks(backend, range(start // BLOCK, start // BLOCK + 1), result.op, width)

"""Cuts a wrong dispatch down. A load past a buffer's end gives 0 and a store there is dropped, so most cuts
leave a valid dispatch; the reference refuses the others, and gives the expected bytes of the rest."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import gcd

import numpy as np

from conformance.backends.interface import Backend
from conformance.checks.examples import simplest
from conformance.commands.reproducers.cuts import (
    arm_alone,
    arms_taken,
    bare,
    branches_of,
    is_straight,
    path_alone,
)
from conformance.commands.reproducers.locate import PATIENCE, TRIES, Fault, fault_in, interpreted
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array
from conformance.support.errors import InvalidProgram

_KEPT = 4
_BUILDS = 60

Recurs = Callable[[Fault, Program, Launch], Fault | None]


def shrink(backend: Backend, fault: Fault) -> tuple[Fault, bool]:
    """Finds the smallest dispatch with the same kind of fault, and says whether that comes and goes."""
    if fault.error and fault.error.reason == "hang":
        # Each try costs a whole timeout.
        return _recurs(backend, fault, fault.program, _picked(fault, lambda x: x[:1]), 1) or fault, False
    steady = all(fault_in(backend, fault.program, fault.launch, fault.expected) for _ in range(2))
    recurs = partial(_recurs, backend, tries=1 if steady else TRIES)
    fault = _with_fewer_inputs(fault, recurs)
    builds = _BUILDS if steady and is_straight(fault.program) else 0
    if (shorter := _with_less_code(fault, recurs, builds)) is not fault:
        fault = _with_fewer_inputs(shorter, recurs)
    if is_straight(fault.program):
        fault = _first(recurs(fault, *each) for each in bare(fault.program, fault.launch)) or fault
    return fault, not steady


def _first(tried: Iterator[Fault | None]) -> Fault | None:
    return next(filter(None, tried), None)


def _with_fewer_inputs(fault: Fault, recurs: Recurs) -> Fault:
    while smaller := _first(recurs(fault, fault.program, launch) for launch in _smaller(fault)):
        fault = smaller
    return fault


def _with_less_code(fault: Fault, recurs: Recurs, builds: int) -> Fault:
    """Tries the wrong thread's path alone. If the fault needs more, it takes the branches out one by one."""

    def taken() -> dict[int, bool]:
        return arms_taken(fault.program, fault.launch, int(fault.wrong[0]) if len(fault.wrong) else 0)

    program, launch = path_alone(fault.program, fault.launch, taken(), fault.output)
    if program == fault.program:
        return fault
    if alone := recurs(fault, program, launch):
        return alone
    at = 0
    while builds > 0 and at < len(branches := branches_of(fault.program)):
        # Wrong bytes must stay those of the same expression. Any arm may be what a compiler dies of.
        first = taken().get(id(branches[at].condition))
        arms = [True, False] if first is None else [first, not first] if fault.error else [first]
        builds -= len(arms)
        cuts = (arm_alone(fault.program, fault.launch, branches[at], arm) for arm in arms)
        if shorter := _first(recurs(fault, *cut) for cut in cuts):
            fault = shorter
        else:
            at += 1
    return fault


def _recurs(backend: Backend, fault: Fault, program: Program, launch: Launch, tries: int) -> Fault | None:
    try:
        expected = interpreted(program, launch)
    except InvalidProgram:
        return None
    began = time.monotonic()
    for _ in range(tries):
        if found := fault_in(backend, program, launch, expected):
            same = (found.error and found.error.reason) == (fault.error and fault.error.reason)
            return found if same else None
        if time.monotonic() - began > PATIENCE:
            break
    return None


def _smaller(fault: Fault) -> Iterator[Launch]:
    launch, wrong = fault.launch, fault.wrong
    buffers = [b for b in fault.program.buffers if b.role == "input" and len(launch.inputs[b.name])]
    operands = [launch.inputs[buffer.name] for buffer in buffers]
    sizes = {*map(len, operands), *launch.lengths.values()} - {0}
    if launch.threads > 1 and fault.error:
        yield _picked(fault, lambda x: x[:1])
    elif launch.threads > 1 and operands and sizes == {launch.threads}:
        _, plainest = simplest(operands, [buffer.type for buffer in buffers], wrong)
        yield _picked(fault, lambda x: x[[plainest]])
        some = [*dict.fromkeys([plainest, *wrong[:: -(-len(wrong) // _KEPT)]])][:_KEPT]
        if launch.threads > _KEPT:
            yield _picked(fault, lambda x: x[some])
    if max(sizes, default=0) > _KEPT and launch.threads > 1:
        if len(wrong) and sizes == {launch.threads} and wrong[0] + 1 < launch.threads:
            yield _picked(fault, lambda x: x[: wrong[0] + 1])
        # An array op's buffers each hold the same number of rows, so one row may do.
        if len(wrong) and (rows := gcd(launch.threads, *sizes)) > 2:
            row = int(wrong[0]) * rows // max(launch.lengths.values())
            yield _picked(fault, lambda x: x.reshape(rows, -1)[row])
        yield _picked(fault, lambda x: x[: -(-len(x) // 2)])
        yield _picked(fault, lambda x: x[len(x) // 2 :])


def _picked(fault: Fault, pick: Callable[[Array], Array]) -> Launch:
    """Makes the same cut of every buffer, and of the threads."""

    def count(length: int) -> int:
        return length and len(pick(np.empty(length, np.uint8)))

    launch = fault.launch
    names = [b.name for b in fault.program.buffers if b.role == "input" and len(launch.inputs[b.name])]
    return replace(
        launch,
        inputs={**launch.inputs, **{name: pick(launch.inputs[name]) for name in names}},
        lengths={name: count(length) for name, length in launch.lengths.items()},
        threads=count(launch.threads),
    )

"""Cuts a wrong dispatch down. A load past a buffer's end gives 0 and a store there is dropped, so most cuts
leave a valid dispatch; the reference refuses the others, and gives the expected bytes of the rest."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import gcd

import numpy as np

from conformance.backends.interface import Backend
from conformance.checks.examples import simplest
from conformance.commands.reproducers.locate import PATIENCE, TRIES, Fault, fault_in, interpreted
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.types import Array
from conformance.support.errors import InvalidProgram

_KEPT = 4


def shrink(backend: Backend, fault: Fault) -> tuple[Fault, bool]:
    """Finds the smallest dispatch with the same kind of fault, and says whether that comes and goes."""
    if fault.error and fault.error.reason == "hang":
        # Each try costs a whole timeout.
        return _recurs(backend, fault, _picked(fault, lambda x: x[:1]), 1) or fault, False
    steady = all(fault_in(backend, fault.program, fault.launch, fault.expected) for _ in range(2))
    while True:
        tried = (_recurs(backend, fault, launch, 1 if steady else TRIES) for launch in _smaller(fault))
        if not (smaller := next(filter(None, tried), None)):
            return fault, not steady
        fault = smaller


def _recurs(backend: Backend, fault: Fault, launch: Launch, tries: int) -> Fault | None:
    try:
        expected = interpreted(fault.program, launch)
    except InvalidProgram:
        return None
    began = time.monotonic()
    for _ in range(tries):
        if found := fault_in(backend, fault.program, launch, expected):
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
    if launch.threads > _KEPT and fault.error:
        yield _picked(fault, lambda x: x[:1])
    elif launch.threads > _KEPT and operands and sizes == {launch.threads}:
        _, plainest = simplest(operands, [buffer.type for buffer in buffers], wrong)
        some = [*dict.fromkeys([plainest, *wrong[:: -(-len(wrong) // _KEPT)]])][:_KEPT]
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

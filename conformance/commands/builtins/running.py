"""Runs arms on a device, many to a kernel, and finds the one at fault when such a kernel does not run."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from conformance.backends.interface import Span
from conformance.backends.source import Grid, Source
from conformance.backends.worker.backend import NOT_TRIED, WorkerBackend
from conformance.backends.worker.guards import EMPTY, BufferArgument, Dispatch, is_poison
from conformance.commands.builtins.function import Operands
from conformance.commands.builtins.kernels import ENTRY, INPUTS, OUTPUTS, Arm, packed
from conformance.ops.ir.types import U32, Array
from conformance.support.errors import DeviceError, Unsupported

Work = tuple[Arm, Operands]
_NAME = "built-ins"  # in receipts
_POISONS = 0xA5, 0xC3  # an element that holds each in its turn was never written
_HOPELESS = ("interrupted", "closed", "device-mismatch")


class Output(NamedTuple):
    """One output of an arm, which is launched twice."""

    values: Array
    again: Array
    is_unwritten: Array


Ran = tuple[Output, ...]


def run_arms(work: Sequence[Work], backend: WorkerBackend, may_cache: bool) -> list[Ran | DeviceError]:
    """Gives each arm's answer. An arm that ends its worker gets the error, and the rest are built again."""
    answers = list[Ran | DeviceError]()
    with backend._reserved():
        while left := work[len(answers) :]:
            try:
                with backend._hurried(*("build", "run") * (len(left) > 1)):
                    _compile(left, backend, may_cache)
            except DeviceError as error:
                return answers + (_given_up(error, len(left), backend) or _apart(error, left, backend))
            for number, (arm, operands) in enumerate(left):
                try:
                    with backend._hurried("run"):
                        answers.append(_launch(number, arm, operands, backend))
                except DeviceError as error:
                    if error.reason == "overrun" or isinstance(error, Unsupported):
                        answers.append(error)
                    else:
                        # A driver may compile again at any launch, so only an arm alone can be said to hang.
                        is_unsure = error.reason == "hang" and len(left) > 1
                        answers += _given_up(error, len(left) - number, backend) or (
                            run_arms([(arm, operands)], backend, False) if is_unsure else [error]
                        )
                        break
    return answers


def _compile(work: Sequence[Work], backend: WorkerBackend, may_cache: bool) -> None:
    """Builds a kernel, and launches it with no arm, since a driver may compile only then."""
    arm, text = work[0][0], packed(work)
    standard, may_cache = arm.builtin.standard_on(backend.device), may_cache and backend._is_probed
    backend._build_source(
        Source(arm.builtin.language, "", text, ENTRY, may_cache=may_cache, standard=standard, is_plain=True)
    )
    buffers = [BufferArgument(name, "accumulated", U32, 1) for name in INPUTS + OUTPUTS]
    backend._run_source(_NAME, Dispatch([*buffers, len(work).to_bytes(4, sys.byteorder)], _grid(arm)))


def _grid(arm: Arm) -> Grid:
    return Grid((arm.threads // arm.group_size,), (arm.group_size,))


def _launch(number: int, arm: Arm, operands: Operands, backend: WorkerBackend) -> Ran:
    builtin, length = arm.builtin, len(arm.stored)
    inputs: list[BufferArgument | Span] = [
        BufferArgument(name, "input", t, len(values), values)
        for name, t, values in zip(INPUTS, builtin.operands, arm.inputs(operands), strict=False)
    ]
    outputs = [
        BufferArgument(name, "written", t, length) for name, t in zip(OUTPUTS, builtin.results, strict=False)
    ]
    arguments = [*inputs, *[EMPTY] * (3 - len(inputs)), *outputs, *[EMPTY] * (3 - len(outputs))]
    dispatches = (Dispatch([*arguments, number.to_bytes(4, sys.byteorder)], _grid(arm), x) for x in _POISONS)
    first, second = (
        {name: arm.results_in(buffer) for name, buffer in backend._run_source(_NAME, x).items()}
        for x in dispatches
    )
    return tuple(
        Output(
            first[name],
            second[name],
            is_poison(first[name], _POISONS[0]) & is_poison(second[name], _POISONS[1]),
        )
        for name, *_ in outputs
    )


def _given_up(error: DeviceError, count: int, backend: WorkerBackend) -> list[Ran | DeviceError]:
    """Answers for all the arms that are left, if the device cannot go on. Otherwise it gives nothing."""
    if error.reason in _HOPELESS:
        return [error] * count
    if error.reason != "build-failed" and not isinstance(error, Unsupported):
        try:
            backend._probe()
        except DeviceError as again:  # a driver that dies on everything would cost a timeout for each arm
            cause = f"{NOT_TRIED}, since even on a trivial kernel {again}"
            return [error, *[DeviceError(again.reason, cause)] * (count - 1)]
    return []


def _apart(error: DeviceError, work: Sequence[Work], backend: WorkerBackend) -> list[Ran | DeviceError]:
    """Finds the arms that keep a kernel from compiling. The failure stands even if each half compiles.

    Slowness is no fault, and some compilers take exponential time. After a timeout each arm is built alone.
    """
    if len(work) == 1:
        return [error]
    if error.reason == "hang":
        return [answer for one in work for answer in run_arms([one], backend, False)]
    middle = len(work) // 2
    answers = [x for half in (work[:middle], work[middle:]) for x in run_arms(half, backend, False)]
    is_explained = any(isinstance(x, DeviceError) and not isinstance(x, Unsupported) for x in answers)
    if not is_explained and not isinstance(error, Unsupported):
        cause = f"it compiles alone, but not in a kernel with {len(work) - 1} other calls: {error}"
        answers[0] = DeviceError(error.reason, cause)
    return answers

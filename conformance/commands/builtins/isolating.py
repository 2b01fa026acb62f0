"""Cuts a built-in's finding down to the fewest calls and threads that still show it."""

from collections.abc import Callable, Iterator

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.worker.backend import WorkerBackend
from conformance.checks.compiler import run_case
from conformance.commands.builtins.cases import GROUP_SIZE, cases_for
from conformance.commands.builtins.function import profile_of
from conformance.commands.builtins.judging import Expectation, breaches, simplest_place
from conformance.commands.builtins.kernels import ENTRY, FORMS, INPUTS, OUTPUTS, Arm, alone, arms_of
from conformance.commands.builtins.request import BuiltinsRequest
from conformance.commands.builtins.running import run_arms
from conformance.commands.builtins.table import builtins_of
from conformance.corpus.kernel_cases import KernelArgument, KernelCase
from conformance.engine.request import Request
from conformance.report.outcomes import Failed
from conformance.report.results import Result
from conformance.support.errors import DeviceError, Unsupported


def _case(expected: Expectation, arm: Arm, backend: Backend) -> KernelCase:
    row = arm.builtin
    inputs = map(KernelArgument, INPUTS, row.operands, arm.inputs(expected.operands))
    outputs = (
        KernelArgument(o, x.type, None, x[arm.stored])
        for o, x in zip(OUTPUTS, expected.allowed, strict=False)
    )
    return KernelCase(
        row.id,
        row.language,
        alone(arm, expected.operands),
        ENTRY,
        (*inputs, *outputs),
        arm.threads // arm.group_size,
        arm.group_size,
        row.standard_on(backend.device),
        note=f"{row.id} {FORMS[arm.form]}",
    )


def _around(arm: Arm, place: int) -> Iterator[Arm]:
    """Gives ever larger parts of an arm that hold one element of its output."""
    call, thread = divmod(place // arm.width, arm.threads)
    for size in dict.fromkeys((1, min(GROUP_SIZE, arm.threads), arm.threads)):
        start = thread // size * size
        yield arm._replace(cases=arm.cases[call : call + 1, start : start + size])


def _halved(arm: Arm, shows: Callable[[Arm], bool]) -> Arm:
    """Drops half of the calls for as long as the fault shows, and then tries the first thread alone."""
    while (size := len(arm.cases)) > 1:
        halves = (arm._replace(cases=x) for x in np.split(arm.cases, [size // 2]))
        if not (smaller := next(filter(shows, halves), None)):
            break
        arm = smaller
    return first if arm.threads > 1 and shows(first := arm._replace(cases=arm.cases[:, :1])) else arm


def case_of(result: Result, request: Request, backend: Backend) -> KernelCase | None:
    """Gives a small kernel that shows a finding again, if the built-in fails with no other beside it."""
    assert isinstance(request, BuiltinsRequest)
    assert isinstance(backend, WorkerBackend)
    width, rows = result.vector_width or 1, builtins_of(backend.language_name)[result.op]
    row = next(row for row in rows if width in row.widths and row.overload == (result.subject or ""))
    operands = cases_for(row, request.seed, request.count)
    expected = Expectation(row, operands, profile_of(backend.device, row.language))

    def shows(arm: Arm) -> bool:
        with backend._hurried("run"):
            return isinstance(run_case(_case(expected, arm, backend), backend), Failed)

    for arm in arms_of(row, width, request.count):
        (answer,), parts = run_arms([(arm, operands)], backend, False), list[Arm]()
        if not isinstance(answer, DeviceError):
            if not (breach := next(breaches(expected, arm, answer), None)):
                continue
            parts += _around(arm, simplest_place(expected, breach))
        elif isinstance(answer, Unsupported):
            continue
        if smallest := next(filter(shows, [*parts, arm]), None):
            return _case(expected, _halved(smallest, shows), backend)
    return None

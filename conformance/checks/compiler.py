"""Plain source kernels, built as they are written, and held to the outputs that their language allows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.source import Grid, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.backends.worker.guards import BufferArgument, Dispatch
from conformance.checks.context import CheckContext, attempted
from conformance.checks.tally import Tally
from conformance.corpus.kernel_cases import KernelArgument, KernelCase
from conformance.engine.implementation import DeviceImplementation
from conformance.ops.digest import Digest
from conformance.ops.ir.types import Array, bits_of
from conformance.report.outcomes import Failed, Outcome, Passed, result_of
from conformance.report.results import Result
from conformance.support.errors import DeviceError, Unsupported


def check_kernel(context: CheckContext, origin: str) -> list[Result]:
    (case,) = (case for case in context.corpus.kernels if case.origin == origin)
    device = context.implementation
    assert isinstance(device, DeviceImplementation)
    outcome = run_case(case, device.backend)
    if isinstance(outcome, Failed):
        # The usual advice is for a kernel's author, and this kernel is taken to be right.
        step = "report it to the driver's makers; --reproducers DIR writes a program that shows it"
        outcome = replace(outcome, next_step=step)
    return [result_of(outcome, "compiler", device.id, case.name, "file", subject=origin)]


def run_case(case: KernelCase, backend: Backend) -> Outcome:
    """Builds and launches a case, and judges its outputs. A device's error or refusal is an outcome too."""
    return attempted(lambda: judge_outputs(case, outputs_of(case, backend)))


def outputs_of(case: KernelCase, backend: Backend, *, may_cache: bool = False) -> dict[str, Array]:
    """Gives each output by name. Raises DeviceError if the device gives no answer, or cannot be asked."""
    # With no path, a driver adds nothing to the text.
    source = Source(case.language, "", case.text, case.entry, may_cache=may_cache, standard=case.standard)
    if not isinstance(backend, WorkerBackend) or backend.language_name != case.language:
        raise source.wrong_language()
    device = backend.device
    if unmet := case.unmet_needs({*device.features, *device.claims, *device.offers}):
        cause = f"the kernel needs {' and '.join(unmet)}, which the device does not declare"
        raise Unsupported("missing-capability", cause)
    if case.group_size > device.max_group_size:
        cause = f"the device takes groups of up to {device.max_group_size} threads, not {case.group_size}"
        raise Unsupported("unsupported-size", cause)
    dispatch = Dispatch(list(map(_passed, case.arguments)), Grid((case.groups,), (case.group_size,)))
    try:
        with backend._reserved():
            backend._build_source(source._replace(is_plain=True))
            return backend._run_source(case.name, dispatch)
    except DeviceError as error:
        if error.reason == "unknown-instruction":  # the emulator's gap, and no fault of the compiler
            raise Unsupported(error.reason, f"the kernel was not run: {error}") from None
        raise


def _passed(argument: KernelArgument) -> BufferArgument | bytes:
    name, t, values = argument.name, argument.type, argument.values
    if argument.is_scalar:
        assert values is not None, f"the scalar {name} has no value"
        return values.tobytes()
    role = "written" if values is None else "accumulated" if argument.allowed else "input"
    return BufferArgument(name, role, t, argument.length, values)


def judge_outputs(case: KernelCase, outputs: Mapping[str, Array]) -> Passed | Failed:
    """Counts each element as a case. The first output that is wrong gives the example and the diagnosis."""
    digest, cases, failures = Digest(), 0, list[Failed]()
    for argument in case.arguments:
        if allowed := argument.allowed:
            actual, tally = outputs[argument.name], Tally(argument.type)
            expected = np.where(allowed.admits(actual), bits_of(actual), bits_of(allowed.best))
            tally.add((), expected.view(actual.dtype), actual, lambda n: f"{argument.name}[{n}]")  # noqa: B023
            digest.add(actual)
            cases += tally.cases
            if isinstance(outcome := tally.outcome(), Failed):
                failures.append(outcome)
    assert cases, f"{case.name} has no output, so it would pass whatever the device did"
    if not failures:
        return Passed(cases=cases, digest=digest.hex())
    wrong = sum(failure.mismatches for failure in failures)
    return replace(failures[0], cases=cases, mismatches=wrong, digest=digest.hex(), expected_digest=None)

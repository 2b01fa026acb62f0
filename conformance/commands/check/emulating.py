"""Runs a CUDA kernel on the emulator beside a GPU: only that poisons shared memory and staggers warps."""

from dataclasses import replace

from conformance.backends.selection import open_backends
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.runs import KernelCheck
from conformance.commands.check.seen import Seen
from conformance.commands.check.subjects import SourceSubject
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import Unsupported
from conformance.support.interruption import raise_if_interrupted

_FAULTS_OF_THE_KERNEL = ("overrun", "unwritten", "divergent-barrier")


def emulated(subject: SourceSubject, request: CheckRequest, selector: str) -> Seen:
    """Holds the emulator to itself alone: where PTX leaves bits open, its own are not a GPU's.

    Raises Unsupported if the emulator cannot tell.
    """
    with open_backends([selector], replace(request.options, require=None)) as found:
        if not found.backends:
            raise Unsupported(found.missing[0].reason, f"there is no emulator: {found.missing[0].message}")
        seen = KernelCheck(subject, request, found.backends[0], warns=False).run()
    raise_if_interrupted()
    if seen.refusal:
        raise seen.refusal
    outcomes = [(name, outcome) for check, name, outcome in seen.outcomes if check != "audit"]
    for name, outcome in outcomes:
        if isinstance(outcome, Failed) and (
            outcome.status == "fail" or outcome.reason in _FAULTS_OF_THE_KERNEL
        ):
            message = f"on the emulator, in {subject.name}{f':{name}' if name else ''}: {outcome.message}"
            fault = replace(outcome, message=message, subject=None, digest=None, expected_digest=None)
            return Seen([("races", "", fault)])
    for _, outcome in outcomes:
        if outcome.status != "pass":
            cause = f"the emulator could not run the kernel: {outcome.message}"
            raise Unsupported(outcome.reason or "missing-capability", cause)
    return Seen([("races", "", Passed(cases=sum(outcome.cases for _, outcome in outcomes)))])

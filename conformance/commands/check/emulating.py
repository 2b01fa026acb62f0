"""Runs a CUDA kernel under the emulator's detectors of races, unset data and overruns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.backends.cuda.ptx.kernel import COMMUNICATES, WATCHED_PACES
from conformance.backends.cuda.ptx.watching.builds import FAULTS_OF_A_KERNEL
from conformance.backends.cuda.ptx.watching.findings import Finding
from conformance.backends.cuda.ptx.watching.history import HistoryFull
from conformance.backends.selection import open_backends
from conformance.backends.source import Extent, spell_extent
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.differences import differ
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import POISON, Seen
from conformance.commands.check.subjects import Built, SourceSubject
from conformance.report.outcomes import Failed, Outcome, Passed, Undecided
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, Unsupported
from conformance.support.interruption import raise_if_interrupted

_FINDINGS_SHOWN = 4
_GRAVEST_FIRST = (*FAULTS_OF_A_KERNEL, "data-race", "uninitialised", "order")


def emulated(subject: SourceSubject, request: CheckRequest, selector: str) -> Seen:
    """Watches a run at each group size. A case is a thread. Raises Unsupported if it cannot be emulated."""
    with open_backends([selector], replace(request.options, require=None)) as found:
        if not found.backends:
            raise Unsupported(found.missing[0].reason, f"there is no emulator: {found.missing[0].message}")
        try:
            backend = found.backends[0]
            assert isinstance(backend, WorkerBackend)
            return _watched(subject.build(backend, lambda source: source._replace(watched=True)), backend)
        except DeviceError as error:
            raise_if_interrupted()
            if error.reason in ("hang", "unsupported-size"):  # the user can mend these
                outcome = Undecided(reason=error.reason, message=f"the detectors did not finish: {error}")
                return Seen([("races", "", outcome)])
            raise Unsupported(error.reason, f"the emulator could not run the kernel: {error}") from None


def _watched(built: Built, backend: WorkerBackend) -> Seen:
    findings: list[Finding] = []
    outcomes: list[Outcome] = []
    threads, too_large = 0, None
    for group in built.groups:
        try:
            findings += (own := list(_findings_at(group, built, backend)))
        except Unsupported as error:
            if error.reason != "unsupported-size" or isinstance(error, HistoryFull):
                raise
            too_large = error  # which the plain runs report
            continue
        threads += built.threads(group)
        if outcomes := _failures(own, group, built.threads(group)):
            break
    if too_large and not threads:
        raise too_large
    cautions = [
        Caution(found.kind, found.message + "".join(f" (with {p})" for p in found.places[1:]), place=place)
        for found in findings
        if not found.is_fault
        for place in found.places[:1] or [None]
    ]
    return Seen([("races", "", each) for each in outcomes or [Passed(cases=threads)]], cautions=cautions)


def _findings_at(group: Extent, built: Built, backend: WorkerBackend) -> Iterator[Finding]:
    """Runs once, since what has no race goes one way. With atomics it runs at every pace."""
    runs = []
    for _ in range(len(WATCHED_PACES) if any(map(COMMUNICATES.fullmatch, built.opcodes)) else 1):
        fault = None
        try:
            runs.append(built.run(group, POISON))
        except DeviceError as error:
            # A worker that has died has lost its findings, and is no fault of the kernel.
            if error.reason not in FAULTS_OF_A_KERNEL or not backend._process.is_open:
                raise
            fault = Finding(error.reason, (), str(error))
        yield from (found := backend._call("findings"))
        yield from [fault] if fault else []
        if fault or any(each.is_fault for each in found):
            return
    first, *others = runs
    if changed := [repr(name) for name in first if any(differ(first[name], o[name]).any() for o in others)]:
        yield Finding(
            "order", (), f"the bytes of {' and '.join(changed)} change with the order of the threads"
        )


def _failures(findings: Sequence[Finding], group: Extent, threads: int) -> list[Outcome]:
    failures: list[Outcome] = []
    for kind in _GRAVEST_FIRST:
        lines = {
            ": ".join(filter(None, [" and ".join(found.places), found.message])): None
            for found in findings
            if found.is_fault and found.kind == kind
        }
        if lines:
            message = "\n".join(
                [f"in groups of {spell_extent(group)}, the emulator found", *lines][: 1 + _FINDINGS_SHOWN]
            )
            failures.append(Failed(cases=threads, mismatches=len(lines), diagnosis=kind, message=message))
    return failures

"""Runs a plan: opens its backends, narrows its tasks, has them carried out, and says what went unchecked."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from conformance.backends.interface import Described, Missing, check_choice
from conformance.backends.receipts import Receipt
from conformance.backends.selection import Selection, absences, open_backends
from conformance.engine.executor import Executor
from conformance.engine.local import LocalExecutor, Opener
from conformance.engine.plan import Plan, Progress
from conformance.engine.rerun import compare_with_earlier, not_passed
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Errored, result_of
from conformance.report.results import Report, Result
from conformance.report.verdict import Findings, build_report
from conformance.support.errors import BackendUnavailable
from conformance.support.interruption import Interrupted, interruptible, interruption

_NEXT_STEP = (
    "none of this device's work was tried. Repair or update its driver, "
    "or choose another with --backend or --icd; `conformance backends` lists them"
)


def run_plan(plan: Plan, progress: Progress | None = None, opener: Opener = open_backends) -> Report:
    for name in plan.request.narrowing.checks:
        check_choice("--check", name, plan.check_names)
    try:
        require_ieee_host()
    except BackendUnavailable as error:
        # Without the reference there are no expected values, so no backend can be judged.
        missing = Missing("reference", error.reason, error.message)
        return report_of(plan, Selection(missing=[missing], named=True), plan.not_begun())
    with ExitStack() as cleanup:
        selection = Selection[Described]()
        with suppress(Interrupted), interruptible():
            executor = _executor_for(plan, cleanup, opener)
            if plan.uses_backends:
                selection = _worth_running(plan.open(executor))
        if interruption():
            return report_of(plan, selection, plan.not_begun())
        # Work on the host must not stand in for a missing backend.
        every = plan.bundles(selection.backends) if selection.backends or not selection.missing else []
        bundles = not_passed(plan, plan.request.narrowing.shard_of(every))
        findings = plan.collect(executor, selection, bundles, progress or (lambda *_: None))
        compare_with_earlier(plan, selection, every, findings)
        return report_of(plan, selection, findings, executor.ledger.take())


def _executor_for(plan: Plan, cleanup: ExitStack, opener: Opener) -> Executor:
    if plan.request.scheduler is None:
        return LocalExecutor(plan, cleanup, opener)
    from conformance.engine.cluster import ClusterExecutor

    return ClusterExecutor(plan, cleanup, plan.request.scheduler)


def _worth_running(selection: Selection[Described]) -> Selection[Described]:
    """Drops the reference and an unnamed emulator if no real device works: they would only delay."""
    is_named = selection.named and any(backend.device.kind != "reference" for backend in selection.backends)
    if selection.has_real_device or is_named or not any(m.is_finding for m in selection.missing):
        return selection
    spared = [
        Missing(b.id, "not-tried", "not tried, since no real device works", optional=True)
        for b in selection.backends
    ]
    return Selection([], selection.missing + spared, selection.named)


def report_of(
    plan: Plan, selection: Selection[Described], findings: Findings, receipts: Sequence[Receipt] = ()
) -> Report:
    """Adds what holds for every command, about broken and absent backends, and builds the report."""
    results = [*_broken_drivers(plan, selection), *findings.results]
    unchecked = [*_unchecked(plan, selection, results), *findings.unchecked]
    devices = findings.devices or {backend.id: backend.device for backend in selection.backends}
    places = {name: place for place, name in enumerate(devices)}
    return build_report(
        plan.request.command,
        plan.settings(),
        replace(findings, results=results, unchecked=unchecked),
        devices,
        selection.missing,
        sorted(
            receipts,
            key=lambda receipt: (places.get(receipt.asked, len(places)), receipt.asked, repr(receipt.ran)),
        ),
    )


def _broken_drivers(plan: Plan, selection: Selection[Described]) -> Iterator[Result]:
    for missing in selection.missing:
        if missing.is_finding:
            error = Errored(reason=missing.reason, message=missing.message, next_step=_NEXT_STEP)
            command = plan.request.for_backend(missing.backend).command_line()
            yield result_of(error, "startup", missing.backend, "", "none", reproduce=command or None)


def _unchecked(plan: Plan, selection: Selection[Described], results: Sequence[Result]) -> Iterator[str]:
    options, has_device = plan.request.options, selection.has_real_device
    yield from absences(selection.missing, named=selection.named, icds=options.icds)
    if cause := interruption():
        yield cause
        return
    if options.require and not has_device:
        yield f"no device of class {options.require} ran"
    elif plan.needs_a_device and not selection.named and not has_device:
        yield f"no real device {'works' if any(m.is_finding for m in selection.missing) else 'was found'}"
    builds_nothing = all(backend.device.kind == "reference" for backend in selection.backends)
    if options.loosen and plan.uses_backends and builds_nothing:
        yield "no backend was there to be loosened"
    for result in results:
        if result.status == "pass" and not result.cases:
            yield f"{result.subject or result.op} compared nothing on {result.backend}"
    if not any(result.cases for result in results):
        yield "no case ran"

"""`--rerun`: which tasks run again, and whether a pass of those would answer for the earlier report."""

from collections.abc import Hashable, Iterator
from typing import Any

from conformance.backends.interface import Described
from conformance.backends.selection import Selection
from conformance.engine.plan import Plan
from conformance.engine.task import Bundle
from conformance.report.results import Caution, Report
from conformance.report.verdict import Findings

_FIXES = ("loosen", "icds")  # changing one of these may be the very fix that is being tried
_NOT_OF_THE_WORK = (*_FIXES, "timeout", "rerun", "shrink")


def _is_whole(report: Report) -> bool:
    return not report.unchecked and all(result.op or result.status == "pass" for result in report.results)


def not_passed(plan: Plan, bundles: list[Bundle]) -> list[Bundle]:
    """Keeps the tasks that did not pass in the earlier report, and those that it did not finish."""
    if (earlier := plan.request.narrowing.earlier) is None:
        return bundles
    passed, others, is_whole = set[Hashable](), set[Hashable](), _is_whole(earlier)
    for result in earlier.results:
        is_settled = result.status == "pass" and (is_whole or plan.is_finished(result))
        (passed if is_settled else others).update(plan.keys_of_result(result))

    def is_wanted(keys: set[Hashable]) -> bool:
        return bool(keys & others) or not (is_whole or keys & passed)

    kept = (b._replace(tasks=tuple(t for t in b.tasks if is_wanted(plan.keys_of_task(t)))) for b in bundles)
    return [bundle for bundle in kept if bundle.tasks]


def compare_with_earlier(
    plan: Plan, selection: Selection[Described], every: list[Bundle], findings: Findings
) -> None:
    """Notes each way in which a pass now would not answer for the earlier report."""
    narrowing = plan.request.narrowing
    if (earlier := narrowing.earlier) is None:
        return
    settings = plan.settings()
    # A rerun may be divided into shards. But a report of one shard must be answered within that shard.
    bundles = narrowing.shard_of(every) if "shard" in earlier.settings else every
    findings.unchecked += _left_out(plan, earlier, selection, bundles)
    findings.unchecked += _changes(plan, earlier, selection, settings)
    for key in _FIXES:
        if isinstance(before := earlier.settings.get(key), list) and {*map(str, before)} != {*settings[key]}:
            message = f"{narrowing.rerun} was made with other {key!r} settings"
            findings.warnings.append(Caution("rerun", message))


def _left_out(
    plan: Plan, earlier: Report, selection: Selection[Described], bundles: list[Bundle]
) -> Iterator[str]:
    keys = plan.keys_of_bundles(bundles)
    tried = {b.id for b in selection.backends} | {m.backend for m in selection.missing if m.is_finding}
    for result in earlier.results:
        is_of_a_backend = result.check in ("startup", "cluster") and result.backend in (*tried, "host")
        if result.status != "pass" and not is_of_a_backend and not keys & plan.keys_of_result(result):
            yield plan.request.narrowing.left_out(result)
            return


def _changes(
    plan: Plan, earlier: Report, selection: Selection[Described], now: dict[str, Any]
) -> Iterator[str]:
    """Finds other devices and other work. What a report that is not whole left out cannot be told."""
    path, is_whole = plan.request.narrowing.rerun, _is_whole(earlier)
    names = {backend.id: backend.device.name for backend in selection.backends}
    for backend, device in earlier.backends.items():
        if (name := names.get(backend, device.name if is_whole else "absent")) != device.name:
            yield f"{backend} is {name}, and in {path} it was {device.name}"
    free = (*_NOT_OF_THE_WORK, *(plan.selecting_settings if is_whole else ()))
    for key in now | earlier.settings:
        if key not in free and now.get(key) != earlier.settings.get(key):
            yield f"{path} was made with other {key!r} settings, so this is not the same work"
    if earlier.unchecked and (first := earlier.settings.get("rerun")):
        yield f"{path} is an incomplete rerun itself, so rerun {first}"
    if earlier.verdict == "pass":
        yield f"everything passed in {path}"

"""The one place where a report is built, and its verdict decided."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from conformance import __version__
from conformance.backends.interface import Device, Missing
from conformance.backends.receipts import Receipt
from conformance.report.gallery import with_few_pictures
from conformance.report.kernel_summary import Answer, Excerpt
from conformance.report.results import (
    FORMAT,
    Caution,
    Gate,
    GatedVerdict,
    Report,
    Result,
    Verdict,
    is_finding,
)
from conformance.report.soak_summary import SoakSummary
from conformance.report.timeline import Timeline


@dataclass
class Findings:
    """What a command's work came to."""

    results: list[Result] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # why there can be no pass, beyond the results
    warnings: list[Caution] = field(default_factory=list)
    measures: dict[str, Any] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)  # that a user's program chose for itself
    answers: tuple[Answer, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    soak: SoakSummary | msgspec.UnsetType = msgspec.UNSET
    timeline: Timeline | msgspec.UnsetType = msgspec.UNSET


def verdict_of(results: Sequence[Result], unchecked: Sequence[str]) -> Verdict:
    if any(map(is_finding, results)):
        return "fail"
    complete = not unchecked and all(result.status == "pass" for result in results)
    return "pass" if complete and any(result.cases for result in results) else "incomplete"


def gated_verdict_of(results: Sequence[Result], unchecked: Sequence[str], gate: Gate) -> GatedVerdict:
    """Excuses the findings that a file lists, and nothing else. It never gives a pass."""
    excused = {mention.result for mention in gate.expected}
    if gate.fixed or any(is_finding(r) and place not in excused for place, r in enumerate(results)):
        return "fail"
    complete = not unchecked and all(result.status != "unsupported" for result in results)
    return "as-expected" if complete and any(result.cases for result in results) else "incomplete"


def build_report(
    command: str,
    settings: dict[str, Any],
    findings: Findings,
    backends: Mapping[str, Device] | None = None,
    unavailable: Iterable[Missing] = (),
    receipts: Iterable[Receipt] = (),
) -> Report:
    return Report(
        format=FORMAT,
        command=command,
        verdict=verdict_of(findings.results, findings.unchecked),
        version=__version__,
        settings=settings,
        backends=dict(backends or {}),
        unavailable=tuple(dict.fromkeys(unavailable)),
        unchecked=tuple(dict.fromkeys(findings.unchecked)),
        warnings=tuple(findings.warnings),
        results=with_few_pictures(findings.results),
        receipts=tuple(receipts),
        answers=findings.answers or msgspec.UNSET,
        excerpts=findings.excerpts or msgspec.UNSET,
        soak=findings.soak,
        timeline=findings.timeline,
        measures=findings.measures,
    )

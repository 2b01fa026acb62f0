"""One of the runs that `compare` sets side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.commands.certify.document import Certificate, document_from, read_json
from conformance.commands.certify.grading import BackendGrader
from conformance.commands.certify.seal import is_intact
from conformance.report.results import Report


@dataclass(frozen=True)
class Side:
    path: Path
    report: Report
    altered: bool = False
    conditions: frozenset[str] = frozenset()  # that keep a certificate's devices from being certified
    driver: tuple[Report, ...] = ()  # of a certificate's tracks `builtins` and `compiler`

    @property
    def reports(self) -> tuple[Report, ...]:
        return self.report, *self.driver

    def settings(self) -> dict[str, Any]:
        settings = self.report.settings
        return {"array_cases": settings.get("cases")} | settings

    def shortfalls(self) -> Iterator[str]:
        """Says why this run has fewer bytes than it was asked for."""
        report = self.report
        if self.altered:
            yield f"{self.path} has been changed since it was sealed"
        # What only keeps a device from being certified leaves its bytes whole.
        causes = [cause for cause in report.unchecked if cause not in self.conditions]
        causes += [
            f"{result.subject or result.backend} gave none ({result.reason})"
            for result in report.results
            if result.status == "error" and result.check in ("startup", "cluster", "replay") and not result.op
        ]
        if causes:
            yield f"{self.path} is not whole: {causes[0]}"


def load_side(path: Path) -> Side:
    raw = read_json(path)
    if not isinstance(document := document_from(raw, str(path)), Certificate):
        return Side(path, document)
    graders = [BackendGrader(document.scope, document.report, name) for name in document.report.backends]
    conditions = frozenset(cause for grader in graders for cause, _ in grader.conditions())
    driver = tuple(record.report for record in document.driver.values())
    return Side(path, document.report, not is_intact(raw), conditions, driver)

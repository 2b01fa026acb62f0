"""What a person is told about the programs that `fuzz` made."""

from collections.abc import Iterator

import msgspec

from conformance.report.results import Report

_UNSEEN_LISTED = 6


class FuzzMeasures(msgspec.Struct, frozen=True):
    programs: int
    distinct_programs: int
    outputs: int
    live_share: float
    coverage: dict[str, dict[str, int]]  # by kind of node, how often each was generated

    @property
    def unseen(self) -> dict[str, list[str]]:
        return {
            kind: [name for name, count in counts.items() if not count]
            for kind, counts in self.coverage.items()
        }

    def __str__(self) -> str:
        return (
            f"{self.programs:,} programs ({self.distinct_programs:,} distinct); "
            f"{self.live_share:.1%} of their {self.outputs:,} numeric outputs are live "
            "(not zero, infinite or NaN)"
        )


def fuzz_measures(report: Report) -> FuzzMeasures | None:
    """Reads a report's fuzzing measures, if it has any of this shape: they are free in form."""
    try:
        return msgspec.convert(report.measures, FuzzMeasures)
    except (msgspec.ValidationError, UnicodeError):
        return None


def fuzz_notes(report: Report, verbose: bool) -> Iterator[str]:
    if not (measures := fuzz_measures(report)):
        return
    yield str(measures)
    coverage = measures.coverage
    shares = [f"{sum(map(bool, counts.values()))}/{len(counts)} {kind}" for kind, counts in coverage.items()]
    yield f"coverage of the IR: {', '.join(shares)}"
    if unseen := [name for names in measures.unseen.values() for name in names]:
        shown = unseen if verbose else unseen[:_UNSEEN_LISTED]
        yield f"never generated: {', '.join(shown)}" + ", ..." * (len(shown) < len(unseen))
    yield ""

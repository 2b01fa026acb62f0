"""What a person is told about the programs that `fuzz` made."""

from collections.abc import Iterator

from conformance.results import Report

_UNSEEN_LISTED = 6


def fuzz_notes(report: Report, verbose: bool) -> Iterator[str]:
    if report.command != "fuzz" or not (measures := report.measures):
        return
    yield (
        f"{measures['programs']:,} programs ({measures['distinct_programs']:,} distinct); "
        f"{measures['live_share']:.1%} of their {measures['outputs']:,} numeric outputs are live "
        "(not zero, infinite or NaN)"
    )
    coverage = measures["coverage"]
    shares = [f"{sum(map(bool, counts.values()))}/{len(counts)} {kind}" for kind, counts in coverage.items()]
    yield f"coverage of the IR: {', '.join(shares)}"
    if unseen := [name for counts in coverage.values() for name, count in counts.items() if not count]:
        shown = unseen if verbose else unseen[:_UNSEEN_LISTED]
        yield f"never generated: {', '.join(shown)}" + ", ..." * (len(shown) < len(unseen))
    yield ""

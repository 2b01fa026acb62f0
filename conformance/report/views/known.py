"""The wording of a report's known failures, which the views share."""

from collections.abc import Iterator

from conformance.report.results import Gate, Mention, Report, Result


def differences(gate: Gate) -> dict[str, tuple[Mention, ...]]:
    """Gives the lists that fail a run, by their labels."""
    return {"new": gate.new, "changed": gate.changed, "fixed": gate.fixed}


def listings(report: Report, *, with_expected: bool) -> dict[str, tuple[Mention, ...]]:
    """Gives the lists that a reader is shown, by their labels. None is empty."""
    if not (gate := report.known):
        return {}
    every = differences(gate) | {"undecided": gate.undecided, "known": gate.expected * with_expected}
    return {label: mentions for label, mentions in every.items() if mentions}


def expected_places(report: Report) -> set[int | None]:
    return {mention.result for mention in report.known.expected} if report.known else set()


def unexpected_results(report: Report) -> list[Result]:
    """Gives the results that no file of known failures excuses."""
    expected = expected_places(report)
    return [result for at, result in enumerate(report.results) if at not in expected]


def explanation(gate: Gate, mention: Mention) -> str:
    place = f"{gate.file}:{mention.line}" if mention.line else None
    return ": ".join(filter(None, [place, mention.message]))


def known_caveats(report: Report) -> Iterator[str]:
    if gate := report.known:
        counts = [f"{len(each):,} {label}" for label, each in differences(gate).items() if each]
        yield f"{', '.join([*counts, f'{len(gate.expected):,} known'])} failure(s) by {gate.file}"
        if gate.unpinned:
            yield f"{gate.unpinned:,} known failure(s) are not pinned to any bytes"
        if gate.not_run:
            yield f"{gate.not_run:,} of its entries are for work that did not run"

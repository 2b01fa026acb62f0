"""Pairs a report's results with the entries that are about them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from conformance.report.known.entries import Entry, Identity, hides_work, identity_of
from conformance.report.known.scope import Scope
from conformance.report.results import Report, Result, is_finding

Kind = Literal["expected", "new", "changed", "fixed", "spared", "undecided", "not-run"]


class Match(NamedTuple):
    """What became of a result, of an entry, or of the two. `spared` is a flaky entry that did not fail."""

    kind: Kind
    place: int | None  # in the report's results
    entry: Entry | None


def matches_of(report: Report, entries: Sequence[Entry]) -> list[Match]:
    """Gives one match for each finding, and for whatever else an entry is about."""
    places: dict[Identity, list[int]] = {}
    for place, result in enumerate(report.results):
        # Such a pass shows nothing of one op: it compared nothing, or counts the programs that did not fail.
        if result.status != "pass" or (result.cases and result.op):
            places.setdefault(identity_of(result), []).append(place)
    exact: dict[Identity, list[Entry]] = {}
    for entry in entries:
        if not entry.is_glob:
            exact.setdefault(entry.identity, []).append(entry)
    globs = [entry for entry in entries if entry.is_glob]
    by_op = {op: [glob for glob in globs if glob["op"].matches(op)] for op in {op for _, _, op, *_ in places}}
    matches, met = list[Match](), set[Entry]()
    for identity, own in places.items():
        about = [glob for glob in by_op[report.results[own[0]].op] if glob.is_about(identity)]
        met.update(about, exact.get(identity, ()))
        matches += _matched({at: report.results[at] for at in own}, exact.get(identity) or about)
    scope = Scope(report)
    for entry in entries:
        if entry not in met and entry.mark != "passes":
            matches.append(Match(_unless_flaky(entry) if scope.covers(entry) else "not-run", None, entry))
    return matches


def _unless_flaky(entry: Entry) -> Kind:
    return "spared" if entry.mark == "flaky" else "fixed"


def _matched(results: dict[int, Result], entries: list[Entry]) -> Iterator[Match]:
    """Matches results of one identity. There is seldom more than one, but an exact entry excuses only one."""
    left = sorted((e for e in entries if e.mark != "passes"), key=lambda e: e["digest"].is_glob)
    findings, unmatched = {at: r for at, r in results.items() if is_finding(r)}, []
    for place, finding in findings.items():
        if hides_work(finding):
            yield Match("new", place, None)
        elif entry := next((e for e in left if not e.misfits(finding)), None):
            yield Match("expected", place, entry)
            left = left if entry.is_glob else [e for e in left if e is not entry]
        else:
            unmatched.append(place)
    for place in unmatched:
        entry = min(left, key=lambda e: len(e.misfits(findings[place])), default=None)
        yield Match("changed" if entry else "new", place, entry)
        left = [e for e in left if e is not entry or e.is_glob]
    if left and left[0].is_glob:  # they are alternatives, so one speaks for all
        left = [] if findings else [max(left, key=lambda e: e.mark == "flaky")]
    unknown = [at for at, r in results.items() if r.status == "unsupported" or hides_work(r)]
    passed = next((at for at in results if at not in findings), None)
    for entry in left:
        yield Match("undecided", unknown[0], entry) if unknown else Match(_unless_flaky(entry), passed, entry)

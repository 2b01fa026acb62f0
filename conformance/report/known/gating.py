"""Holds a report to a file of known failures."""

from msgspec.structs import replace

from conformance.ops.digest import digest_of_digests
from conformance.report.known.entries import COLUMNS, IDENTITY, Entry, entry_for, hides_work, identity_of
from conformance.report.known.file import KnownFile, Section, spell_entry
from conformance.report.known.matching import Kind, Match, matches_of
from conformance.report.known.scope import heading_of
from conformance.report.results import Gate, Mention, Report
from conformance.report.verdict import gated_verdict_of


def gated(report: Report, known: KnownFile, file: str, earlier: Report | None = None) -> Report:
    """Adds how the findings compare with the file, and decides the verdict again. `earlier` is a rerun's."""
    heading = heading_of(report)
    entries = known.sections.get(heading, Section()).entries
    matches = matches_of(report, entries)
    alike = (each for name, each in known.sections.items() if name.partition(" ")[0] == report.command)

    def listed(kind: Kind) -> tuple[Mention, ...]:
        return tuple(_mention(match, report) for match in matches if match.kind == kind)

    gate = Gate(
        file=file,
        heading=heading,
        digest=digest_of_digests(sorted(ascii((spell_entry(entry), entry.mark)) for entry in entries)),
        new=listed("new"),
        changed=listed("changed"),
        fixed=listed("fixed"),
        expected=listed("expected"),
        undecided=listed("undecided"),
        unpinned=sum(m.kind == "expected" and not _pins_bytes(m.entry) for m in matches),
        not_run=len(listed("not-run")) + sum(len(each.entries) for each in alike) - len(entries),
    )
    unchecked = report.unchecked
    if earlier is not None and (stale := _fixed_before(earlier, report, entries, matches)):
        name = spell_entry(stale[0], IDENTITY[len(COLUMNS) :])
        cause = f"{file} still lists {name}, which was fixed in {report.settings['rerun']}"
        unchecked += (f"{cause}; update it without --rerun",)
    verdict = gated_verdict_of(report.results, unchecked, gate)
    return replace(report, verdict=verdict, unchecked=unchecked, known=gate)


def _fixed_before(earlier: Report, rerun: Report, entries: list[Entry], matches: list[Match]) -> list[Entry]:
    """Finds the entries that the earlier report shows to be out of date, and that the rerun did not try."""
    tried, met = set(map(identity_of, rerun.results)), {m.entry for m in matches if m.kind != "not-run"}
    return [
        entry
        for kind, place, entry in matches_of(earlier, entries)
        if entry and kind == "fixed"
        if (entry not in met if place is None else identity_of(earlier.results[place]) not in tried)
    ]


def _pins_bytes(entry: Entry | None) -> bool:
    return entry is not None and "digest" in entry.words and not entry["digest"].is_glob


def _mention(match: Match, report: Report) -> Mention:
    kind, place, entry = match
    result = None if place is None else report.results[place]
    named = entry_for(result) if result else entry
    assert named
    message = None
    if result is None:
        message = "the run has no such failure"
    elif kind == "new" and hides_work(result):
        message = "it stands for work that was not done, so it cannot be listed"
    elif kind == "changed" and entry:
        message = "; ".join(
            f"{name} {entry[name].text or 'none'} is now {value or 'none'}"
            for name, value in entry.misfits(result).items()
        )
        if entry.mark == "flaky" and entry.misfits(result).keys() <= {"digest", "mismatches"}:
            message += "; if its bytes vary, write digest=*"
    elif kind == "fixed":
        message = "it passes"
    elif kind == "undecided":
        message = f"it was not checked: {result.reason}"
    return Mention(
        spell_entry(named, IDENTITY[len(COLUMNS) :]), place, entry.line if entry else None, message
    )

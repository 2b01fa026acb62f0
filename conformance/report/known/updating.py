"""Brings a file of known failures up to date with a report, and changes no more than that takes."""

from dataclasses import replace

from conformance.report.known.entries import IDENTITY, Entry, entry_for, identity_of
from conformance.report.known.file import KnownFile, Section
from conformance.report.known.matching import Match, matches_of
from conformance.report.known.scope import Scope, heading_of
from conformance.report.results import Report, Result, is_finding


def updated(known: KnownFile, report: Report) -> KnownFile:
    """Takes the report of a run that was not cut short."""
    heading = heading_of(report)
    section = known.sections.get(heading, Section())
    matches = matches_of(report, section.entries)
    spent = _spent_globs(section.entries, matches, report)
    entries = [entry for entry in section.entries if entry not in spent]
    globs = [entry for entry in entries if entry.is_glob]
    # The comments of a spent glob go to the first entry that takes its place.
    heirs = {m.place: glob for glob in spent if (m := _first_change(glob, matches))}
    failing = {identity_of(result) for result in report.results if is_finding(result)}
    gone, added = set[Entry](), list[Entry]()
    matches = matches_of(report, entries)
    for kind, place, entry in matches:
        result = None if place is None else report.results[place]
        if entry and not entry.is_glob and kind in ("changed", "fixed"):
            gone.add(entry)
        if result and kind in ("new", "changed"):
            added.append(_pinned(result, entry, heirs.get(place)))
        elif result and kind == "fixed":
            named = {name: word for name, word in entry_for(result).words.items() if name in IDENTITY}
            added.append(Entry(named, "passes"))
    # An exact entry hides every glob from its identity, so another finding of that identity needs one too.
    pinned = {entry.identity for entry in added}
    for kind, place, entry in matches:
        if kind == "expected" and place is not None and entry and entry.is_glob:
            added += [own for own in [_pinned(report.results[place], entry)] if own.identity in pinned]

    def stays(entry: Entry) -> bool:
        if entry.mark == "passes":
            return entry.identity not in failing and any(glob.is_about(entry.identity) for glob in globs)
        return entry not in gone

    section = replace(section, entries=list(filter(stays, entries + added)))
    return replace(known, sections=known.sections | {heading: section})


def _spent_globs(entries: list[Entry], matches: list[Match], report: Report) -> set[Entry]:
    """Finds the globs that excuse nothing, though all that they are about has run."""
    found = [(m, report.results[m.place]) for m in matches if m.place is not None]
    to_pin = {identity_of(result) for m, result in found if m.kind in ("new", "changed")}
    excused = [
        (identity, result)
        for m, result in found
        if m.kind == "expected"
        and m.entry
        and m.entry.is_glob
        and (identity := identity_of(result)) not in to_pin
    ]
    scope = Scope(report)
    return {
        glob
        for glob in entries
        if glob.is_glob
        and glob.mark != "flaky"
        and scope.covers(glob)
        and not any(glob.is_about(identity) and not glob.misfits(result) for identity, result in excused)
    }


def _first_change(glob: Entry, matches: list[Match]) -> Match | None:
    return next((match for match in matches if match.entry is glob and match.kind == "changed"), None)


def _pinned(finding: Result, old: Entry | None, commented: Entry | None = None) -> Entry:
    """Gives a finding's entry, with whatever still holds of the one that it takes the place of."""
    entry = entry_for(finding)
    if old:
        misfits = old.misfits(finding)
        loose = {n: w for n, w in old.words.items() if w.is_glob and n not in IDENTITY and n not in misfits}
        words = entry.words | loose
        entry, commented = replace(entry, words=words, mark=old.mark), commented if old.is_glob else old
    return replace(entry, above=commented.above, beside=commented.beside) if commented else entry

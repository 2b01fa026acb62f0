"""Which entries a run answers for. One for other work is neither fixed nor dropped."""

from fnmatch import fnmatchcase
from pathlib import PurePath

from conformance.report.known.entries import Entry, Word, hides_work
from conformance.report.known.file import spell_word
from conformance.report.results import Report, is_finding

# For each command, the settings that make its results those of other work, though their names are the same.
_IN_THE_HEADING = {
    "check": "kernel",
    "fuzz": "seed first programs ops exclude shard group_sizes optimiser batch shrink without_f64 no_detours",
    "gauntlet": "defendants",
    "sweep": "range",
}
# The settings that leave no result out, and those whose choice is followed below.
_UNDERSTOOD = """seed cases icds loosen require timeout optimise without_f64 no_detours nan libraries
backends checks widths ops functions paths"""
_SILENT_UNLESS_FOUND = ("audit", "written")  # checks that may give no result where all is well
_OF_FILES = ("replay", "compiler")  # checks whose subject is a file


def heading_of(report: Report) -> str:
    """Names the section of the file that a report is held to."""
    words = [report.command]
    for name in _IN_THE_HEADING.get(report.command, "").split():
        if value := report.settings.get(name):
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words.append(name if value is True else f"{name}={spell_word(Word(text))}")
    return " ".join(words)


def cut_short_by(report: Report) -> str | None:
    """Gives a reason for which some of the work that was asked for has no result of its own."""
    lost = (f"{r.backend} gave {r.reason}" for r in report.results if is_finding(r) and hides_work(r))
    return next(lost, next(iter(report.unchecked), None))


class Scope:
    """The work that a run is known to have done in full. In doubt, an entry is outside it."""

    def __init__(self, report: Report) -> None:
        self._command, self._backends = report.command, list(report.backends)
        self._settings = {name: value for name, value in report.settings.items() if value}
        self._is_whole = not cut_short_by(report) and all(r.status != "unsupported" for r in report.results)
        self._made = {(r.backend, r.check, str(r.vector_width or "")) for r in report.results}
        self._stopped = {r.backend for r in report.results if r.status == "error" and ":" not in r.op}

    def covers(self, entry: Entry) -> bool:
        """Says whether every result that the entry is about would be in the report."""
        return self._is_whole and self._made_its_check(entry) and self._selects(entry)

    def _made_its_check(self, entry: Entry) -> bool:
        backend, check, width = words = entry["backend"], entry["check"], entry["width"]
        chosen = zip(("backends", "checks", "widths"), words, strict=True)
        if any(word.is_glob and name in self._settings for name, word in chosen):
            return False
        if check.text in _SILENT_UNLESS_FOUND and any(map(backend.matches, self._backends)):
            return check.text in self._settings.get("checks", _SILENT_UNLESS_FOUND)
        return any(backend.matches(b) and check.matches(c) and width.matches(w) for b, c, w in self._made)

    def _selects(self, entry: Entry) -> bool:
        settings, op, subject = self._settings, entry["op"].text, PurePath(entry["subject"].text)
        if self._command == "fuzz":  # its heading holds all that selects
            return True
        if self._command == "check":  # a kernel that crashes has no outputs to judge
            is_hidden = ":" in op and any(map(entry["backend"].matches, self._stopped))
            return "exclude" not in settings and not is_hidden
        if settings.keys() - f"{_UNDERSTOOD} {_IN_THE_HEADING.get(self._command, '')}".split():
            return False
        # A stored program, whose `op` names an output, is chosen by the ops inside it.
        globs = settings.get("ops") or settings.get("functions")
        if globs and (":" in op or not any(fnmatchcase(op, glob) for glob in globs)):
            return False
        is_of_a_file = "paths" in settings or any(map(entry["check"].matches, _OF_FILES))
        return not is_of_a_file or any(map(subject.is_relative_to, settings.get("paths", ["corpus"])))

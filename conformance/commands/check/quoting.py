"""Finds the source lines that messages name, and quotes them from the files that the build used."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from clang import cindex

from conformance.backends.cuda.ptx.places import files_in
from conformance.backends.source import Source
from conformance.commands.check.parsing import Parsed
from conformance.commands.check.scanning import files_of, without_comments
from conformance.report.kernel_summary import Excerpt, Passage, Remark
from conformance.report.results import Caution, Result, is_finding
from conformance.report.views.checking import message_of, told_once
from conformance.report.views.text import grouped, kind_of_finding
from conformance.support.errors import UsageError
from conformance.support.files import read_text

MAX_EXCERPTS = 16
MAX_PLACES = 4  # of one excerpt
CONTEXT = 2  # lines on either side
MAX_LINE_LENGTH = 200

_LINE_NUMBER = re.compile(r":(\d{1,9})\b")
_BARE_NAME = re.compile(r"[^\s(]+\.[A-Za-z]\w*$")
_LINE_DIRECTIVE = re.compile(r"^[ \t]*(#|%:)[ \t]*(line\b|\d)", re.MULTILINE)
_LONGEST_PATH = 1024
_BEHIND_PTX = {".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".jl", ".rs"}


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def tidy(path: str) -> str:
    """Shortens `a/../b` to `b`, unless a link makes those two files."""
    with suppress(OSError, ValueError):
        if ".." in Path(path).parts and Path(path).samefile(short := os.path.normpath(path)):
            return short
    return path


class Quoter:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = list(dict.fromkeys(sources))
        self._lines: dict[str, list[str]] = {}

    def tidied(self, text: str) -> str:
        for start, end, place in reversed(list(self._find(text))):
            text = f"{text[:start]}{place}{text[end:]}"
        for source in self._sources:  # which is also named with no line
            text = text.replace(source.path, tidy(source.path))
        return text

    def places_in(self, text: str | None) -> list[Place]:
        return list(dict.fromkeys(place for *_, place in self._find(text or "")))

    def excerpts(self, results: Sequence[Result], cautions: Sequence[Caution]) -> tuple[Excerpt, ...]:
        """Gathers what is said of each set of lines. Findings come before warnings."""
        warned = {f"{c.place}: {c.message}": c.kind for c in cautions if c.place}
        # A failure repeats the warnings that could be its cause, and so their lines come first.
        said = [
            (line, warned.get(line, kind_of_finding(result)), line not in warned)
            for result in told_once(results)
            if is_finding(result) and result.reason != "build-failed"
            for line in message_of(result).splitlines()
        ]
        said += [(line, kind, False) for line, kind in warned.items()]
        found: dict[frozenset[Place], tuple[list[Place], dict[Remark, None]]] = {}
        for line, kind, is_fault in said:
            if places := self.places_in(line)[:MAX_PLACES]:
                words = line.removeprefix(f"{' and '.join(map(str, places))}: ")
                remark = Remark(kind, words.removeprefix(f"{places[0]}: "), is_fault)
                found.setdefault(frozenset(places), (places, {}))[1][remark] = None
        merged: list[tuple[list[Place], tuple[Remark, ...]]] = []
        for places, remarks in found.values():  # lone lines of which the same is said go together
            alike = (own for own, words in merged if words == tuple(remarks) and len(own) < MAX_PLACES)
            if len(places) == 1 and (
                own := next((own for own in alike if frozenset(own[:1]) in found), None)
            ):
                own += places
            elif len(merged) < MAX_EXCERPTS:
                merged.append((list(places), tuple(remarks)))
        return tuple(
            Excerpt(tuple(map(str, places)), remarks, tuple(self._passages(places)))
            for places, remarks in merged
        )

    def _find(self, text: str) -> Iterator[tuple[int, int, Place]]:
        """Finds each `file:line`. A name may hold spaces only if the source names such a file."""
        done = 0
        for number in _LINE_NUMBER.finditer(text):
            first = max(done, text.rfind("\n", 0, number.start()) + 1, number.start() - _LONGEST_PATH)
            before = text[first : number.start()]
            starts = (n for n in range(len(before)) if not n or before[n - 1] in " (")
            name = next((before[n:] for n in starts if self._is_named(before[n:])), None)
            if name := name or ((bare := _BARE_NAME.search(before)) and bare[0]):
                yield number.start() - len(name), (done := number.end()), Place(tidy(name), int(number[1]))

    @cached_property
    def _named(self) -> set[str]:
        """The files that the sources name, whether or not they may be quoted."""
        behind = {name for s in self._sources if s.is_ptx for name in files_in(s.text).values()}
        return behind | {str(path) for source in self._sources for path in files_of(source)}

    def _is_named(self, name: str) -> bool:
        # A sentence that ends in "a/../b" has the real path of b, but is no file.
        return name in self._named or (os.path.isfile(name) and os.path.realpath(name) in self._named)  # noqa: PTH113

    def _passages(self, places: Sequence[Place]) -> Iterator[Passage]:
        for file, own in grouped(places, lambda place: place.file).items():
            if file not in self._lines:
                self._lines[file] = re.split(r"\r\n?|\n", self._text_of(file).rstrip())
            lines, runs = self._lines[file], list[list[int]]()
            for line in sorted(place.line for place in own if any(lines) and 0 < place.line <= len(lines)):
                if runs and line - runs[-1][-1] <= 2 * CONTEXT + 1:
                    runs[-1].append(line)
                else:
                    runs.append([line])
            for run in runs:
                first = max(run[0] - CONTEXT, 1)
                yield Passage(file, first, tuple(map(cut, lines[first - 1 : run[-1] + CONTEXT])), tuple(run))

    def _text_of(self, file: str) -> str:
        """Gives nothing for a file that no build used, or whose lines a directive has numbered anew."""
        if "\0" in file:
            return ""
        real, text = os.path.realpath(file), ""
        own = [source.text for source in self._sources if os.path.realpath(source.path) == real]
        if own:
            text = own[0]
        elif path := real if real in self._headers else self._beside_ptx(file):
            with suppress(UsageError):
                text = read_text(Path(path))
        is_c = not file.endswith((".py", ".jl"))
        return "" if is_c and _LINE_DIRECTIVE.search(without_comments(text.replace("\r", "\n"))) else text

    @cached_property
    def _headers(self) -> set[str]:
        """The files that a preprocessor opens. A `#line` directive opens none."""
        found = set[str]()
        for source in self._sources:
            with suppress(cindex.TranslationUnitLoadError):
                found |= set() if source.is_ptx else Parsed(source).headers()
        return found

    def _beside_ptx(self, file: str) -> str | None:
        """Finds a source file that the PTX names, if it lies under the PTX's own folder."""
        for source in self._sources:
            if source.is_ptx and file in map(tidy, files_in(source.text).values()):
                folder = Path(os.path.realpath(Path(source.path).parent))
                path = Path(os.path.realpath(folder / file))
                if path.is_relative_to(folder) and path.suffix in _BEHIND_PTX and os.path.isfile(path):  # noqa: PTH113
                    return str(path)
        return None


def cut(line: str) -> str:
    line = line.rstrip()
    return line if len(line) <= MAX_LINE_LENGTH else line[: MAX_LINE_LENGTH - 3] + "..."

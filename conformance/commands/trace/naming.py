"""Names each line of a saved copy by the user's own file, wherever a report tells of it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as with_fields

from conformance.commands.check.quoting import cut, tidy
from conformance.commands.trace.copies import Copy
from conformance.report.kernel_summary import Excerpt, Passage
from conformance.report.verdict import Findings


def _shortened(path: str) -> str:
    """Spells a file that lies under the working folder from there."""
    here, full = Path.cwd(), Path(tidy(path))
    return str(full.relative_to(here) if full.is_relative_to(here) else full)


class Naming:
    """`names` says what to call each copy where it is not the user's file."""

    def __init__(self, folder: Path, files: Mapping[str, Copy], names: Mapping[str, str]) -> None:
        self._files, self._names = files, names
        spellings = {str(folder), str(folder.absolute()), str(folder.resolve()), tidy(str(folder))}
        spellings |= {_shortened(each) for each in spellings}
        folders = "|".join(re.escape(each + os.sep) for each in sorted(spellings, key=len, reverse=True))
        self._place = re.compile(rf"(?:{folders})?({'|'.join(map(re.escape, files))}):(\d+)")

    def _file_of(self, name: str, line: int) -> str:
        copy = self._files[name]
        return _shortened(copy.origin) if line in copy.shared else self._names[name]

    def named(self, text: str) -> str:
        return self._place.sub(lambda found: f"{self._file_of(found[1], int(found[2]))}:{found[2]}", text)

    def throughout(self, findings: Findings) -> Findings:
        named = self.named
        return replace(
            findings,
            results=[with_fields(r, message=r.message and named(r.message)) for r in findings.results],
            warnings=[
                with_fields(c, message=named(c.message), place=c.place and named(c.place))
                for c in findings.warnings
            ],
            answers=tuple(with_fields(a, places=tuple(map(named, a.places))) for a in findings.answers),
            excerpts=tuple(
                Excerpt(
                    tuple(map(named, excerpt.places)),
                    tuple(with_fields(remark, message=named(remark.message)) for remark in excerpt.remarks),
                    tuple(new for passage in excerpt.passages for new in self._passages(passage)),
                )
                for excerpt in findings.excerpts
            ),
        )

    def _passages(self, passage: Passage) -> Iterator[Passage]:
        """Quotes the marked lines that are the user's from that file, and any others from the copy."""
        if (copy := self._files.get(name := Path(passage.file).name)) is None:
            yield passage
            return
        if own := tuple(line for line in passage.marked if line in copy.shared):
            lines = copy.lines[passage.first_line - 1 :][: len(passage.lines)]
            yield Passage(_shortened(copy.origin), passage.first_line, tuple(map(cut, lines)), own)
        if others := tuple(line for line in passage.marked if line not in copy.shared):
            yield with_fields(passage, file=self._names[name], marked=others)

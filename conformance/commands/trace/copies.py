"""Turns a recorded build into files side by side, which `check` builds as one source.

A line keeps the number that it has in the user's file. So whatever came before that file's text, and every
other unit of a linked program, is a header that is read first.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from conformance.backends.source import Source
from conformance.commands.check.scanning import without_comments
from conformance.commands.trace.build_options import Flags, flags_of, switches_of
from conformance.commands.trace.entries import Build, Unit
from conformance.commands.trace.origins import origin_of, texts_in, with_plain_lines
from conformance.support.errors import ConformanceError, UsageError, quoted
from conformance.support.files import read_text

MAX_FILES = 256

_INCLUDE = re.compile(r'^([ \t]*#[ \t]*)include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w+))', re.MULTILINE)
_LINE = re.compile(r'^[ \t]*#[ \t]*(?:line[ \t]+)?\d+(?:[ \t]+"[^"\n]*"[ \t\d]*)?', re.MULTILINE)
_DEFINED = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_STATIC = re.compile(r"\bstatic\b[\w\s*]*?\b(\w+)\s*[(=\[]")
# The words by which a preprocessor opens a file, even if a backslash splits them over lines.
_SPLICES = r"(?:(?:\\|\?\?/)[^\S\n]*\n)*"
_OPENING = re.compile(
    "|".join(rf"(?<![a-z]){_SPLICES.join(w)}(?![a-z])" for w in ("include", "import", "embed", "dependency"))
)
_RELAXED = "__FAST_RELAXED_MATH__"


class NotSavable(ConformanceError):
    """No case would be faithful to the launch. The message is the cause, as a phrase."""


class Copy(NamedTuple):
    text: str
    origin: str = ""  # the user's file, or the name of a header that was passed as a program
    lines: tuple[str, ...] = ()  # of that file
    shared: range = range(0)  # the lines' numbers that mean the same in both


class Copies:
    """The files of one kernel's build, by name.

    The user's file may lie in the folders `near`. `is_foreign` keeps every file of this machine closed.
    """

    def __init__(
        self, build: Build, kernel: str, stem: str, near: Sequence[str] = (), *, is_foreign: bool = False
    ) -> None:
        if not build.units:
            raise NotSavable("its program was made from a binary, so there is no source")
        self._build, self._kernel, self._stem, self._is_foreign = build, kernel, stem, is_foreign
        self.main, self._near = f"{stem}.cl", list(map(Path, near))
        self.files: dict[str, Copy] = {self.main: Copy("")}
        self.pre_includes: list[str] = []
        self._names: dict[object, str] = {}  # of the headers, by path or by name and text
        self._users: dict[str, set[int]] = {}  # the units that include each of them
        defining = re.compile(rf"\b{re.escape(kernel)}\s*\([^;{{]*\{{")
        self._units = sorted(build.units, key=lambda unit: bool(defining.search(unit.source)))
        self._flags = [flags_of(unit.options) for unit in self._units]
        for number, unit in enumerate(self._units):
            self._add_unit(number, unit)
        self._share_headers()
        self.standard = max(flags.standard.upper() for flags in self._flags)
        self.defines = list(map(self._closed, self._flags[0].defines.values()))
        if "-cl-fast-relaxed-math" in switches_of(build) and any(
            _RELAXED in c.text for c in self.files.values()
        ):
            self.defines.append(_RELAXED)  # so that the same code is selected

    def source_in(self, folder: Path) -> Source:
        """Gives the source as it would be read from that folder, where nothing need be written yet."""
        folder = folder.resolve()
        return Source(
            "opencl",
            str(folder / self.main),
            self.files[self.main].text,
            self._closed(self._kernel),
            tuple(self.defines),
            (str(folder),),
            working_folder=str(folder),
            decoded=tuple(
                (str(folder / n), c.text.encode()) for n, c in self.files.items() if n != self.main
            ),
            pre_includes=tuple(str(folder / name) for name in self.pre_includes),
        )

    def _folders(self, flags: Flags) -> list[Path]:
        return [] if self._is_foreign else [Path(self._build.folder, name) for name in (*flags.folders, ".")]

    @cached_property
    def _texts(self) -> Mapping[Path, str]:
        return texts_in(
            [*self._near, *(each for flags in self._flags for each in self._folders(flags)[::-1])]
        )

    def _new_name(self, wanted: str) -> str:
        if len(self.files) >= MAX_FILES:
            raise NotSavable(f"it includes more than {MAX_FILES} files")
        plain = re.sub(r"[^\w-]", "_", Path(wanted).stem, flags=re.ASCII)[:40]
        self.files[name := f"{self._stem}.{len(self.files)}-{plain}.h"] = Copy("")
        return name

    def _add_unit(self, number: int, unit: Unit) -> None:
        is_last, text = number == len(self._units) - 1, with_plain_lines(unit.source)
        if not is_last and (statics := self._statics(number)):
            self._add_lines("names", [f"#define {name} {name}_of_unit_{number}" for name in statics])
        for wanted in self._flags[number].pre_includes:
            if name := self._header(wanted, number, Path(self._build.folder)):
                self.pre_includes.append(name)
            elif not self._is_foreign:
                raise NotSavable(f"the file of -include {quoted(wanted, 200)} is no longer there")
        *before, own = self._pieces(text, self._kernel if is_last else "")
        if self._is_foreign:
            own = _whole(text, "<source>" if is_last else f"<unit-{number + 1}>")
        for piece in [*before, *[own] * (not is_last)]:
            name = self._new_name(piece.origin or ("unit" if piece is own else "prefix"))
            self.files[name] = self._flattened(piece, number, None)
            self.pre_includes.append(name)
        if is_last:
            self.files[self.main] = self._flattened(own, number, None)
            return
        # The next unit starts with its own macros, and with none of this one's.
        gone = [*self._flags[number].defines, *_DEFINED.findall(text), *self._statics(number)]
        given = Source("opencl", "", "", "", tuple(self._flags[number + 1].defines.values()))
        self._add_lines("macros", [*(f"#undef {name}" for name in gone), *given.define_lines])

    def _add_lines(self, wanted: str, lines: list[str]) -> None:
        if lines:
            self.pre_includes.append(name := self._new_name(wanted))
            self.files[name] = Copy(self._closed("\n".join([*lines, ""])))

    def _statics(self, number: int) -> list[str]:
        """Lists the names that are a unit's own, and that another unit uses too."""
        words = {w for n, u in enumerate(self._units) if n != number for w in re.findall(r"\w+", u.source)}
        return sorted(words.intersection(_STATIC.findall(without_comments(self._units[number].source))))

    def _pieces(self, text: str, word: str) -> Iterator[Copy]:
        """Cuts a text where the user's file begins, and gives the rest that file's line numbers."""
        is_numbered = "__LINE__" in text  # then no line may move
        origin = origin_of(text, self._texts, word)
        cut = text.rfind("\n", 0, origin.start) + 1 if origin else 0
        is_in_place = origin and text.count("\n", 0, cut) + 1 == origin.line
        if not origin or not (is_in_place or (not is_numbered and _stands_alone(text[:cut]))):
            yield Copy(text)
            return
        shared = range(origin.line, origin.line + text.count("\n", origin.start, origin.end) + 1)
        if not is_in_place:
            if text[:cut].strip():
                yield from self._pieces(text[:cut], "")
            text = "\n" * (origin.line - 1) + text[cut:]
        yield Copy(text, str(origin.path), tuple(origin.lines), shared)

    def _flattened(self, copy: Copy, number: int, includer: Path | str | None) -> Copy:
        """Points each #include at a copy. Drops each #line, since only some tools would follow it."""
        text = copy.text if "__LINE__" in copy.text else _LINE.sub("", copy.text)
        code, parts, done = without_comments(text), [], 0
        for found in _INCLUDE.finditer(text):
            if "#" in code[found.start() : found.end(1)]:
                wanted = found[2] or found[3] or self._named_by(found[4], number, text)
                if name := self._header(wanted, number, None if found[3] else includer):
                    parts += [self._closed(text[done : found.start()]), f'{found[1]}include "{name}"']
                    done = found.end()
        return copy._replace(text="".join([*parts, self._closed(text[done:])]))

    def _closed(self, text: str) -> str:
        """Spoils the words that would open a file, if the text is from elsewhere."""
        return _OPENING.sub(lambda found: found[0][:-1] + "_", text) if self._is_foreign else text

    def _named_by(self, macro: str, number: int, text: str) -> str:
        """Gives the header of an #include that a macro names."""
        given = self._flags[number].defines.get(macro, "").partition("=")[2]
        written = re.findall(rf"#\s*define\s+{macro}\s+(\S+)", f"{self._units[number].source}\n{text}")
        if (
            len(names := {name.strip('"<>') for name in (given, *written) if name}) != 1
            and not self._is_foreign
        ):
            raise NotSavable(f"the header that the macro {macro} names cannot be told")
        return min(names, default="")

    def _header(self, wanted: str, number: int, includer: Path | str | None) -> str | None:
        """Copies a header, and gives the copy's name. One that is not found is left to the compiler.

        `includer` is the folder of a file, or the name of a header that was passed as a program.
        """
        passed = self._units[number].headers
        beside = posixpath.join(posixpath.dirname(includer), wanted) if isinstance(includer, str) else wanted
        folders = self._folders(self._flags[number])
        folders[:0] = [includer] if folders and isinstance(includer, Path) else []
        if name := next((each for each in (posixpath.normpath(beside), wanted) if each in passed), None):
            return self._copied((name, passed[name]), name, passed[name], number, name)
        path = next((f / wanted for f in folders if os.path.isfile(f / wanted)), None)  # noqa: PTH113 - it never raises
        if path is None:
            return None
        try:
            return self._copied(path.resolve(), str(path), read_text(path), number, path.parent)
        except UsageError as error:
            raise NotSavable(f"its header {error}") from None

    def _copied(self, key: object, origin: str, text: str, number: int, within: Path | str) -> str:
        if (name := self._names.get(key)) is None:
            name = self._names[key] = self._new_name(origin)
            self.files[name] = self._flattened(_whole(with_plain_lines(text), origin), number, within)
        self._users.setdefault(name, set()).add(number)
        return name

    def _share_headers(self) -> None:
        """Has a header that several units include read only once, if it means the same in each."""
        shared = [name for name, users in self._users.items() if len(users) > 1]
        for name in shared:  # which grows
            copy, users = self.files[name], self._users[name]
            for inner in (each for each in self._users if f'"{each}"' in copy.text and each not in shared):
                self._users[inner] |= users
                shared.append(inner)
            own = [self._macros_of(number) for number in users]
            varying = {macro for macro, _ in set.union(*own) - set.intersection(*own)}
            if (used := varying & set(re.findall(r"\w+", copy.text))) and not self._is_foreign:
                raise NotSavable(f"its units include {copy.origin} with different values of {min(used)}")
            self.files[name] = copy._replace(text=f"{copy.text}\n#pragma once\n")

    def _macros_of(self, number: int) -> set[tuple[str, str]]:
        written = re.findall(r"#[ \t]*define[ \t]+(\w+)(.*)", self._units[number].source)
        return {*self._flags[number].defines.items(), *written}


def _whole(text: str, origin: str) -> Copy:
    return Copy(text, origin, lines := tuple(text.split("\n")), range(1, len(lines) + 1))


def _stands_alone(text: str) -> bool:
    """Says whether a text leaves no comment, condition, bracket or line open."""
    code = without_comments(f"{text}\n;")
    conditions = len(re.findall(r"#\s*if", code)) - len(re.findall(r"#\s*endif", code))
    is_closed = code.count("{") == code.count("}") and code.count("(") == code.count(")")
    return code.endswith(";") and is_closed and not conditions and not text.rstrip().endswith("\\")

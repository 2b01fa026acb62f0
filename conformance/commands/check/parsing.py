"""Parses a user's file with clang, and edits it at the places that clang reports."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from clang import cindex

from conformance.backends.source import Source
from conformance.commands.check.preludes import PRELUDES

Cursor = Any

_PRELUDE = "/conformance-prelude.h"
_KEEP_GOING = 0x200  # past a header that is missing
_FLAGS = {
    "opencl": "-x cl -target spir64 -cl-std=CL2.0 -cl-no-stdinc -Xclang -fdeclare-opencl-builtins",
    "cuda": "-x c++ -target nvptx64-nvidia-cuda -std=c++20",
}


class Stretch(NamedTuple):
    """Some bytes of a file. For code that a macro wrote, they are those of the macro's use."""

    file: str
    start: int
    end: int
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def holds(self, other: "Stretch") -> bool:
        return self.file == other.file and self.start <= other.start and other.end <= self.end


class Edit(NamedTuple):
    file: str
    start: int
    end: int
    text: str


class Token(NamedTuple):
    text: str
    at: Stretch


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("items", ctypes.POINTER(cindex.SourceRange)))


class Parsed:
    """A file and its includes, under one choice of the macros that a driver may define."""

    def __init__(self, source: Source, *lines: str) -> None:
        self._source, self._names = source, dict[str, str]()
        prelude = "\n".join([PRELUDES[source.language], *lines, *source.define_lines, ""])
        self._main = os.fsencode(Path(source.working_folder, source.path).absolute())
        files = [(self._main, _bytes(source.text)), (_PRELUDE, _bytes(prelude))]
        files += [(os.fsencode(path), text) for path, text in source.decoded]
        flags = [*_FLAGS[source.language].split(), "-nostdinc", "-w", "-ferror-limit=0", "-include", _PRELUDE]
        flags += [f"-I{Path(source.working_folder, folder).absolute()}" for folder in (*source.folders, ".")]
        flags += [word for header in source.pre_includes for word in ("-include", header)]
        options = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | _KEEP_GOING
        self.unit = cindex.Index.create().parse(self._main, list(map(os.fsencode, flags)), files, options)

    def _named(self, file: Any) -> str:
        """Names a file as the user would. The prelude has no name."""
        if (name := os.fsdecode(_name_of(file)) if file else _PRELUDE) not in self._names:
            folders = (*self._source.folders, ".")
            bases = {Path(self._source.working_folder, folder).absolute(): folder for folder in folders}
            within = (
                Path(bases[b], Path(name).relative_to(b)) for b in bases if Path(name).is_relative_to(b)
            )
            own = {_PRELUDE: "", os.fsdecode(self._main): self._source.path}
            self._names[name] = own.get(name, str(next(within, name)))
        return self._names[name]

    def stretch(self, cursor: Cursor) -> Stretch:
        start, end = (extent := cursor.extent).start, extent.end
        return Stretch(self._named(start.file), start.offset, max(end.offset, start.offset), start.line)

    def point(self, location: Any) -> Stretch:
        return Stretch(self._named(location.file), location.offset, location.offset, location.line)

    def tokens(self, extent: Any) -> Iterator[Token]:
        for token in self.unit.get_tokens(extent=extent):
            if token.kind != cindex.TokenKind.COMMENT:
                try:
                    yield Token(token.spelling, self.stretch(token))
                except UnicodeDecodeError:
                    continue  # a literal in another encoding

    def skipped(self) -> list[Stretch]:
        """Gives the stretches that conditions leave out."""
        find = _function("clang_getAllSkippedRanges", ctypes.POINTER(_Ranges), cindex.c_object_p)
        ranges = find(self.unit.obj).contents
        return [self.point(r.start)._replace(end=r.end.offset) for r in ranges.items[: ranges.count]]

    def headers(self) -> set[str]:
        """Gives the real path of each file that was included."""
        return {os.path.realpath(os.fsdecode(_name_of(each.include))) for each in self.unit.get_includes()}

    def files(self) -> Iterator[list[Token]]:
        """Gives the tokens of each of the user's files, before any preprocessing."""
        files = [self.unit.get_file(self._main), *(each.include for each in self.unit.get_includes())]
        for name, file in {self._named(file): file for file in files}.items():
            if name:
                size = len(text_of(self._source, name))
                ends = (cindex.SourceLocation.from_offset(self.unit, file, n) for n in (0, size))
                yield list(self.tokens(cindex.SourceRange.from_locations(*ends)))


@cache
def _function(name: str, result: Any, *arguments: Any) -> Any:
    """Binds a function of libclang that its Python module lacks, or decodes too strictly."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, cindex.conf.lib))


def _string(value: Any) -> bytes:
    text: bytes = _function("clang_getCString", ctypes.c_char_p, cindex._CXString)(value)
    return text or b""


def _name_of(file: Any) -> bytes:
    return _string(_function("clang_getFileName", cindex._CXString, cindex.c_object_p)(file.obj))


def operator_of(cursor: Cursor) -> str:
    kind = _function("clang_getCursorBinaryOperatorKind", ctypes.c_int, cindex.Cursor)(cursor)
    if not kind:  # it is no binary operator, and libclang would crash on spelling that
        return ""
    return _string(
        _function("clang_getBinaryOperatorKindSpelling", cindex._CXString, ctypes.c_int)(kind)
    ).decode()


def printed(cursor: Cursor) -> bytes:
    """Prints a declaration with its macros expanded."""
    printer = _function("clang_getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, ctypes.c_void_p)
    return _string(printer(cursor, None))


def has_initialiser(variable: Cursor) -> bool:
    find = _function("clang_Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor)
    return not _function("clang_Cursor_isNull", ctypes.c_int, cindex.Cursor)(find(variable))


def kind_of(cursor: Cursor) -> str:
    try:
        return str(cursor.kind.name)
    except ValueError:  # the module lists fewer kinds than its library has
        return ""


def walk(root: Cursor) -> Iterator[tuple[Cursor, str, Sequence[Cursor]]]:
    """Gives each node in the order of the text, with its kind and its children."""
    unread = [root]
    while unread:
        children = list((cursor := unread.pop()).get_children())
        yield cursor, kind_of(cursor), children
        unread += reversed(children)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _real(source: Source, file: str) -> str:
    return os.path.realpath(Path(source.working_folder, file))


def text_of(source: Source, file: str) -> bytes:
    if file == source.path:
        return _bytes(source.text)
    decoded = dict(source.decoded).get(real := _real(source, file))
    return Path(real).read_bytes() if decoded is None else decoded


def with_header(source: Source, name: str, text: str) -> Source:
    """Puts a header first, which only the compiler sees."""
    path = _real(source, name)
    return source._replace(
        pre_includes=(path, *source.pre_includes), decoded=(*source.decoded, (path, text.encode()))
    )


def edited(source: Source, edits: Iterable[Edit]) -> Source:
    """Makes the edits in the file and in copies of its headers. Those at one place keep their order."""
    texts: dict[str, bytes] = {}
    for file, start, end, new in sorted(edits, key=lambda edit: edit[:3])[::-1]:
        text = texts[file] if file in texts else text_of(source, file)
        texts[file] = text[:start] + _bytes(new) + text[end:]
    own = texts.pop(source.path, _bytes(source.text)).decode(errors="surrogateescape")
    headers = dict(source.decoded) | {_real(source, file): text for file, text in texts.items()}
    return source._replace(text=own, decoded=tuple(headers.items()))

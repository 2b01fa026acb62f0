"""Lists a source's headers before any compiler can read them, and its functions for NVRTC's sake.

This reads text and is no compiler, so no check rests on it. What a kernel does is read by `reading.py`.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from conformance.backends.source import Source
from conformance.support.errors import UsageError
from conformance.support.files import read_text

_MAX_DEPTH = 64  # of includes

DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)

_NOT_CODE = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'""", re.DOTALL
)
_DIRECTIVE_PARTS = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\\\n|[^\n])*", re.MULTILINE)
_CALL = re.compile(
    r"\b(?!__attribute__|__launch_bounds__|reqd_|work_group_size|vec_type|__align__)(\w+)\s*\("
)
_WORD = re.compile(r"\w+")


class Definition(NamedTuple):
    """A function or a macro."""

    name: str
    path: str
    line: int
    text: str

    @property
    def is_macro(self) -> bool:
        return bool(_MACRO.match(self.text))


def _read(source: Source) -> tuple[list[Definition], dict[str, str]]:
    """Reads every definition, where those of -D have no path, and lists every file that was opened."""
    macros: dict[str, str] = {}
    seen = {os.path.realpath(source.path): source.path}
    given = list(_definitions("", "\n".join(source.define_lines), source, macros, seen, 0))
    firsts = "\n".join(f'#include "{header}"' for header in source.pre_includes)
    given += _definitions(source.path, firsts, source, macros, seen, 0)
    return [*given, *_definitions(source.path, source.text, source, macros, seen, 0)], seen


def files_of(source: Source) -> list[Path]:
    """Gives the source file and those that it includes."""
    return sorted(map(Path, _read(source)[1]))


def decoded_headers(source: Source) -> tuple[tuple[str, bytes], ...]:
    """Decodes every included file, unless compilers can read them all as they are."""
    texts, is_plain = [], True
    for path in [Path(name) for name in _read(source)[1].values()][1:]:
        with suppress(OSError, UsageError):  # the compiler will say
            text = read_text(path)
            data = path.read_bytes()
            # Only UTF-16 and UTF-32 hold NULs. Other bytes are kept, since a string literal may hold them.
            plain = text.encode() if b"\0" in data else data.removeprefix(codecs.BOM_UTF8)
            texts.append((os.path.realpath(path), plain))
            is_plain &= plain == data
    return () if is_plain else tuple(texts)


def reachable_code(source: Source) -> list[Definition]:
    """Lists the code that the kernel reaches, or all code if it is not found, as when a macro writes it."""
    (found, _), entry = _read(source), source.plain_name
    words: dict[str, set[str]] = {}
    for definition in found:
        words.setdefault(definition.name, set()).update(_WORD.findall(definition.text))
    needed: set[str] = set()
    unread = {entry, "operator"} & words.keys() if entry in words else set(words)
    while unread:
        needed.add(name := unread.pop())
        unread |= (words[name] & words.keys()) - needed
    return [definition for definition in found if definition.name in needed]


def blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def without_comments(text: str) -> str:
    """Comments and strings become spaces."""
    return _NOT_CODE.sub(blank, text)


def _definitions(
    path: str, text: str, source: Source, macros: dict[str, str], seen: dict[str, str], depth: int
) -> Iterator[Definition]:
    text = re.sub(r"\r\n?", "\n", text)
    lines = without_comments(text).split("\n")
    branches: list[list[bool | None]] = []  # of each open #if, whether each of its branches so far is taken
    for number, (line, original) in enumerate(zip(lines, text.split("\n"), strict=True)):
        word, rest = found.groups() if (found := _DIRECTIVE_PARTS.match(line)) else ("", "")
        if word in ("if", "ifdef", "ifndef"):
            branches.append([_truth(word, rest.strip(), macros)])
        elif word in ("elif", "else") and branches:
            own = word == "else" or _truth("if", rest.strip(), macros)
            branches[-1].append(False if True in branches[-1] else own)
        elif word == "endif" and branches:
            branches.pop()
        elif any(taken[-1] is False for taken in branches):
            lines[number] = ""
        elif word in ("define", "undef") and (name := _WORD.match(rest)):
            quoted = re.search(r'\s("[^"]+")\s*(//.*)?$', original)  # it may name a header
            macros[name[0]] = rest[name.end() :].strip() or (quoted[1] if quoted else "")
            if word == "undef":
                del macros[name[0]]
        elif word == "include" and depth < _MAX_DEPTH:
            header = _included(macros.get(rest.strip(), original), path, source, seen)
            yield from _definitions(*header, source, macros, seen, depth + 1) if header else ()
        if word and word != "define":
            lines[number] = ""
    code = "\n".join(lines)
    yield from _cut_out(code, ((found[1], *found.span()) for found in _MACRO.finditer(code)), path)
    code = _MACRO.sub(blank, code)
    yield from _cut_out(code, _functions(code), path)


def _cut_out(code: str, spans: Iterator[tuple[str, int, int]], path: str) -> Iterator[Definition]:
    line, position = 1, 0
    for name, start, end in spans:
        line, position = line + code.count("\n", position, start), start
        yield Definition(name, path, line, code[start:end])


def _truth(directive: str, condition: str, macros: dict[str, str]) -> bool | None:
    """Evaluates a condition. Gives None for an expression, or a macro that the compiler may define."""
    condition = {"ifdef": "defined ", "ifndef": "!defined "}.get(directive, "") + condition
    if not (found := re.fullmatch(r"(!?) ?(defined\b)? ?\(? ?(\w+) ?\)?", " ".join(condition.split()))):
        return None
    negated, is_test, name = found.groups()
    if name not in macros and re.match(r"_|cl_|CL_|FP_", name):
        return None
    value = str(int(name in macros)) if is_test else name if name.isdigit() else macros.get(name, "0")
    return bool(value.strip("0")) != bool(negated) if value.isdigit() else None


def _included(line: str, includer: str, source: Source, seen: dict[str, str]) -> tuple[str, str] | None:
    found = re.search(r'["<]([^">]+)[">]', line)
    folders = [Path(includer).parent, *map(Path, source.folders), Path()]
    paths = (folder / found[1] for folder in folders if found)
    path = next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 - Path's may raise
    if path is None or os.path.realpath(path) in seen:
        return None
    seen[os.path.realpath(path)] = str(path)
    try:
        return str(path), read_text(path)
    except UsageError:
        return None  # the compiler will say


def _functions(code: str) -> Iterator[tuple[str, int, int]]:
    """Braces behind a list of parameters. Those of a namespace or a struct are looked into."""
    name, start, depth = "", 0, 0
    for mark in re.finditer(r"[{};]", code):
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            if not depth:
                yield name, start, mark.end()
        elif mark[0] == "{":
            head = code[start : mark.start()]
            called = re.search(r"\b(operator)\b", head) or _CALL.search(head)
            if called:
                name, depth = called[1], 1
        if not depth:
            start = mark.end()

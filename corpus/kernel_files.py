"""Kernel files: source that carries its launch, inputs and right output in comments. See docs/formats.md."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from conformance.corpus.allowed_text import allowed_of, parse_element
from conformance.corpus.kernel_cases import NEEDS, KernelArgument, KernelCase
from conformance.corpus.kernel_heads import FORMS, KernelParameter, kernels_in, without_comments
from conformance.ops.ir.numbers import parse_bits
from conformance.ops.ir.types import BOOL, TYPES, Type
from conformance.support.errors import UsageError, did_you_mean, quoted

FORMAT = 1
MARK = "conformance-kernel"
LANGUAGE_OF_SUFFIX = {".cl": "opencl", ".cu": "cuda"}

MAX_CHARACTERS = 1 << 20
MAX_ELEMENTS = 1 << 20  # in all the arguments
MAX_THREADS = 1 << 24

_SETTINGS = ("entry", "groups", "group-size", "standard", "needs", "note")
_ROLES = ("input", "output", "scalar")
_STANDARDS = ("CL1.1", "CL1.2", "CL2.0", "CL3.0")
_TYPES = {name: t for name, t in TYPES.items() if t is not BOOL}
_NEEDS_OF_TYPES = {"f64": "f64", "i64": "i64", "u64": "i64"}

_LINE_END = re.compile(r"\r\n?")
_MARKED = re.compile(rf"(?:^|(?<=\r))[ \t]*(?://|/?\*)[ \t/*]*{MARK}(?![\w.-])", re.MULTILINE | re.IGNORECASE)
_STRAY = re.compile(
    rf"\s*//\s*(?:(?:{'|'.join(_SETTINGS[:-1])})|(?:{'|'.join(_ROLES)})\s+\w+\s+\w+)\s*:", re.I
)


def is_marked(text: str) -> bool:
    """Says whether source text is meant as a case."""
    return bool(_MARKED.search(text))


@dataclass
class _Values:
    line: int  # the first that gives some
    type: Type
    elements: list[Any] = field(default_factory=list)


class _Reader:
    def __init__(self, text: str, origin: str) -> None:
        self.text, self.origin = _LINE_END.sub("\n", text), origin
        self.language = LANGUAGE_OF_SUFFIX[PurePath(origin).suffix.lower()]
        self.settings: dict[str, Any] = {}
        self.lines: dict[str, int] = {}  # of the settings
        self.values: dict[tuple[str, str], _Values] = {}  # by name and role
        self.room = MAX_ELEMENTS
        mark = _MARKED.search(self.text)
        self.first = self.line_at(self.text, mark.start() if mark else 0)

    @staticmethod
    def line_at(text: str, position: int) -> int:
        return text.count("\n", 0, position) + 1

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise UsageError(f"{self.origin}:{line}: {error}") from None

    def read_header(self) -> None:
        """Reads from the mark to the first line that is no `//` comment."""
        mark, *lines = self.text.split("\n")[self.first - 1 :]
        with self.at(self.first):
            if not (version := re.fullmatch(rf"//\s*{MARK}\s*:\s*([1-9][0-9]{{0,8}})", mark.strip(), re.I)):
                raise ValueError(f"a kernel case begins with the line '// {MARK}: {FORMAT}'")
            if int(version[1]) > FORMAT:
                raise ValueError(f"has format {version[1]}, but this release reads up to {FORMAT}; upgrade")
        has_ended = False
        for number, line in enumerate(map(str.strip, lines), self.first + 1):
            with self.at(number):
                if line and not line.startswith("//"):
                    break
                if has_ended and _STRAY.match(line):
                    raise ValueError("a blank line has ended the header, so this line would not count")
                has_ended |= not line
                if not has_ended and (content := line[2:].strip()):
                    self.read_line(content, number)

    def read_line(self, content: str, number: int) -> None:
        head, colon, rest = content.partition(":")
        key, *words = head.split() or [""]
        key = key.lower().replace("_", "-")
        if key not in (keys := (*_SETTINGS, *_ROLES)):
            hint = did_you_mean(key, keys) or "; free text goes after 'note:', or after a blank line"
            raise ValueError(f"{quoted(key)} is not a key of the header{hint}")
        if not colon or len(words) != 2 * (key in _ROLES):
            form = f"{key} NAME TYPE: VALUES" if key in _ROLES else f"{key}: VALUE"
            raise ValueError(f"write this line as '// {form}'")
        if key == "note":
            self.settings[key] = f"{self.settings.get(key, '')} {rest.strip()}".strip()
            return
        given = rest.partition("#")[0].replace(",", " ")
        if key in _ROLES:
            self.read_values(key, words[0], words[1].lower(), given, number)
        elif self.lines.setdefault(key, number) != number:
            raise ValueError(f"{key} was given on line {self.lines[key]} already")
        else:
            self.settings[key] = self.setting(key, given.split())

    def setting(self, key: str, words: list[str]) -> Any:
        if key in ("needs", "standard") and self.language != "opencl":
            raise ValueError(f"only an OpenCL kernel takes '{key}'")
        if key == "needs":
            return tuple(_one_of(word.lower(), tuple(NEEDS), "needs") for word in words)
        if len(words) != 1:
            raise ValueError(f"{key} takes one value, and this line has {len(words)}")
        if key == "standard":
            return _one_of(words[0].upper(), _STANDARDS, "standards")
        return words[0] if key == "entry" else _count(words[0], key, MAX_THREADS)

    def read_values(self, role: str, name: str, type_name: str, given: str, number: int) -> None:
        t = _TYPES[_one_of(type_name, tuple(_TYPES), "types")]
        values = self.values.setdefault((name, role), _Values(number, t))
        if values.type is not t:
            raise ValueError(f"{name} is {values.type} on line {values.line}, and {t} here")
        # Spaces around a sign that joins two numbers do not part them.
        words = re.sub(r" ?(\*|\||\.\.) ?", r"\1", " ".join(given.split())).split()
        if not words:
            raise ValueError(f"{name} has no values")
        for word in words:
            value, star, times = word.partition("*")
            count = _count(times, f"the count in {quoted(word)}", MAX_ELEMENTS) if star else 1
            self.room -= count
            if self.room < 0:
                raise ValueError(f"a case may have {MAX_ELEMENTS:,} elements in all")
            values.elements += [parse_element(value, t) if role == "output" else parse_bits(value, t)] * count

    def entry(self) -> tuple[str, list[KernelParameter]]:
        kernels = kernels_in(self.text, self.language)
        with self.at(self.lines.get("entry", self.first)):
            if not kernels:
                raise ValueError(f"no kernel was found; write one as '{FORMS[self.language]}'")
            if "entry" not in self.settings and len(kernels) > 1:
                raise ValueError(f"pick one of the kernels {', '.join(kernels)} with '// entry: NAME'")
            name = _one_of(self.settings.get("entry", next(iter(kernels))), tuple(kernels), "kernels")
        return name, kernels[name]

    def argument(self, parameter: KernelParameter) -> KernelArgument:
        name = parameter.name
        own = {role: self.values[name, role] for role in _ROLES if (name, role) in self.values}
        with self.at(max((values.line for values in own.values()), default=self.first)):
            _check_fit(parameter, own, self.language)
            t, before = next(iter(own.values())).type, own.get("input") or own.get("scalar")
            allowed = allowed_of(own["output"].elements, t) if "output" in own else None
        values = t.from_bits(before.elements) if before else None
        return KernelArgument(name, t, values, allowed, is_scalar="scalar" in own)

    def case(self) -> KernelCase:
        self.read_header()
        code = without_comments(self.text)
        if found := re.search(r"^[ \t]*#[ \t]*include\b", code, re.MULTILINE):
            with self.at(self.line_at(code, found.start())):
                raise ValueError("a case is one file, so it cannot include another")
        entry, parameters = self.entry()
        for (name, _), values in self.values.items():
            with self.at(values.line):
                _one_of(name, tuple(parameter.name for parameter in parameters), f"parameters of {entry}")
        arguments = tuple(map(self.argument, parameters))
        groups, group_size = self.settings.get("groups", 1), self.settings.get("group-size", 1)
        with self.at(self.lines.get("groups", self.first)):
            if groups * group_size > MAX_THREADS:
                raise ValueError(f"a case may have {MAX_THREADS:,} threads, not {groups * group_size:,}")
        with self.at(self.first):
            if not any(x.allowed and not _is_free(self.values[x.name, "output"]) for x in arguments):
                raise ValueError("no output has a right value, so the case would pass whatever a device did")
        implied = [_NEEDS_OF_TYPES[x.type.name] for x in arguments if x.type.name in _NEEDS_OF_TYPES]
        needs = tuple(sorted({*self.settings.get("needs", ()), *implied}))
        texts = {key: self.settings.get(key, "") for key in ("standard", "note")}
        name = PurePath(self.origin).stem
        return KernelCase(
            name,
            self.language,
            self.text,
            entry,
            arguments,
            groups,
            group_size,
            **texts,
            needs=needs,
            origin=self.origin,
        )


def _is_free(values: _Values) -> bool:
    return set(values.elements) == {parse_element("any", values.type)}


def _one_of(word: str, choices: tuple[str, ...], what: str) -> str:
    if word not in choices:
        raise ValueError(f"{quoted(word)} is not among the {what}: {', '.join(choices) or 'there are none'}")
    return word


def _count(word: str, what: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", word) or not 1 <= int(word) <= most:
        raise ValueError(f"{what} must be a whole number from 1 to {most}, not {quoted(word)}")
    return int(word)


def _check_fit(parameter: KernelParameter, own: dict[str, _Values], language: str) -> None:
    """Holds the header's lines for one parameter to the kernel's declaration of it."""
    name, roles = parameter.name, ("input", "output") if parameter.is_pointer else ("scalar",)
    if parameter.is_local:
        raise ValueError(f"{name} is a local pointer; declare the array inside the kernel instead")
    if not own or own.keys() - set(roles):
        kind = "a pointer" if parameter.is_pointer else "passed by value"
        forms = " or ".join(f"'// {role} {name} {parameter.type or 'TYPE'}: VALUES'" for role in roles)
        raise ValueError(f"the parameter {name} is {kind}, and takes {forms}")
    first, *others = own.values()
    if parameter.type not in (None, first.type):
        raise ValueError(f"the kernel declares {name} as {parameter.type}, not {first.type}")
    if any((other.type, len(other.elements)) != (first.type, len(first.elements)) for other in others):
        before, after = (f"{len(values.elements)} of {values.type}" for values in own.values())
        raise ValueError(f"{name} has {before} as an input, and {after} as an output")
    count, lanes = len(first.elements), 4 if (parameter.lanes, language) == (3, "opencl") else parameter.lanes
    if parameter.type and not parameter.is_pointer and count != lanes:
        raise ValueError(f"{name} takes {lanes} value(s), not {count}")
    if count % lanes:
        raise ValueError(f"each vector of {name} takes {lanes} values, and there are {count} in all")


def parse_kernel_case(text: str, origin: str) -> KernelCase:
    """Reads a kernel file. The suffix of `origin` gives the language, and its stem the case's name."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{origin}: a kernel case may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
    if "\0" in text:
        raise UsageError(f"{origin}:{_Reader.line_at(text, text.index(chr(0)))}: holds a NUL character")
    return _Reader(text, origin).case()

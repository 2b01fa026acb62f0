"""Reads and writes a file of known failures. docs/gating.md describes the format."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.report.known.entries import COLUMNS, IDENTITY, MARKS, PINS, Entry, Word
from conformance.support.errors import UsageError, did_you_mean, quoted
from conformance.support.files import check_format

FORMAT = 1
MAX_LINES = 200_000
MAX_LINE_LENGTH = 20_000
MAX_GLOBS = 1_000

_KIND = "conformance-known-failures"
_NAMED = (*IDENTITY[len(COLUMNS) :], *PINS)
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_HEADER = re.compile(rf"{_KIND}\s+([0-9]{{1,9}})\s*(#.*)?")
_SECTION = re.compile(rf'\[((?:{_QUOTED}|[^\]"])++)\]\s*(#.*)?')
_TOKEN = re.compile(rf'\s*(?:(?P<comment>#.*)|(?:(?P<name>\w+)=)?(?P<value>{_QUOTED}|[^\s"=]++)(?!\S))')
_PLAIN = re.compile(r"[\w.:/+@,-]+", re.ASCII)
_SHAPES = {
    "width": ("[1-9][0-9]*", "a number from 1"),
    "mismatches": ("[1-9][0-9]*", "a number from 1"),
    "digest": ("[0-9a-f]{32}", "32 hexadecimal digits in lower case"),
}


@dataclass
class Section:
    """The entries of one command's work."""

    above: list[str] = field(default_factory=list)  # comments before its heading
    notes: list[str] = field(default_factory=list)  # comments that belong to no one entry
    entries: list[Entry] = field(default_factory=list)


@dataclass
class KnownFile:
    notes: list[str] = field(default_factory=list)
    sections: dict[str, Section] = field(default_factory=dict)


def parse_known(text: str, origin: str) -> KnownFile:
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text, maxsplit=MAX_LINES)]
    if len(lines) > MAX_LINES:
        raise UsageError(f"{origin}: has more than the limit of {MAX_LINES:,} lines")
    known, section, has_header, pending = KnownFile(), None, False, list[str]()
    for number, line in enumerate([*lines, ""], 1):
        place, notes = f"{origin}:{number}", (section or known).notes
        if len(line) > MAX_LINE_LENGTH:
            raise UsageError(f"{place}: is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        if line.startswith("#"):
            pending.append(line)
            continue
        if not line:
            notes += [*pending, ""] if pending else []
        elif not has_header:
            comments = [*pending, *filter(None, [_header(line, place)])]
            notes += [*comments, ""] if comments else []
            has_header = True
        elif heading := _SECTION.fullmatch(line):
            name = " ".join(re.findall(rf"(?:{_QUOTED}|\S)+", heading[1]))
            section = known.sections.setdefault(name, Section())
            section.above += [*pending, *filter(None, [heading[2]])]
        elif section:
            section.entries.append(_entry(line, number, tuple(pending), place))
        else:
            raise UsageError(f"{place}: an entry needs a heading above it that names its command, as [run]")
        pending = []
    if sum(entry.is_glob for each in known.sections.values() for entry in each.entries) > MAX_GLOBS:
        raise UsageError(f"{origin}: has more than the limit of {MAX_GLOBS:,} entries with globs")
    return known


def _header(line: str, place: str) -> str | None:
    """Checks the first line, and gives its comment."""
    if not (header := _HEADER.fullmatch(line)):
        raise UsageError(f"{place}: is not a file of known failures, which begins with `{_KIND} {FORMAT}`")
    check_format({"format": int(header[1])}, FORMAT, place)
    return header[2]


def _tokens(line: str, place: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(line):
        if not (token := _TOKEN.match(line, at)):
            rest = quoted(line[at:].strip())
            raise UsageError(f'{place}: {rest} does not begin with a word, "quoted text" or name=value')
        yield token
        at = token.end()


def _word(value: str, place: str) -> Word:
    if not value.startswith('"'):
        return Word(value, is_glob=any(sign in value for sign in "*?["))
    try:
        return Word(json.loads(value, strict=False))
    except json.JSONDecodeError as error:
        raise UsageError(f"{place}: {quoted(value)} is not quoted as in JSON: {error.msg}") from None


def _entry(line: str, number: int, above: tuple[str, ...], place: str) -> Entry:
    tokens = list(_tokens(line, place))
    beside = tokens.pop()["comment"] if tokens[-1]["comment"] else ""
    columns, rest = tokens[: len(COLUMNS)], tokens[len(COLUMNS) :]
    if len(columns) < len(COLUMNS) or any(token["name"] for token in columns):
        raise UsageError(f'{place}: an entry begins with a backend, a check and an op; write "" for no op')
    words = {name: _word(token["value"], place) for name, token in zip(COLUMNS, columns, strict=True)}
    marks = []
    for name, value in (token.group("name", "value") for token in rest):
        if name is None and value in MARKS:
            marks.append(value)
        elif name not in _NAMED:
            choices = [*(f"{each}=" for each in _NAMED), *MARKS]
            given = f"{name}=" if name else value
            hint = did_you_mean(given, choices) or f"; an entry takes {', '.join(choices)}"
            raise UsageError(f"{place}: {quoted(given)} is unknown{hint}")
        elif name in words:
            raise UsageError(f"{place}: {name}= is given twice")
        else:
            words[name] = _word(value, place)
    if len(marks) > 1:
        raise UsageError(f"{place}: an entry takes one mark, and has {' and '.join(marks)}")
    entry = Entry(words, "".join(marks), number, above=above, beside=beside)
    for fault in _faults(entry):
        raise UsageError(f"{place}: {fault}")
    return entry


def _faults(entry: Entry) -> Iterator[str]:
    for name, (pattern, shape) in _SHAPES.items():
        if name in entry.words and not (entry[name].is_glob or re.fullmatch(pattern, entry[name].text)):
            yield f"{name}= takes {shape}, or *, not {quoted(entry[name].text)}"
    if entry.mark == "passes":
        if entry.is_glob or entry.words.keys() & PINS:
            yield "an entry that `passes` names one result, with no glob and nothing of a failure"
    elif not entry.words.keys() & {"digest", "reason"}:
        yield "an entry needs digest= for wrong bytes, or reason= for an error; digest=* accepts any bytes"


def spell_word(word: Word) -> str:
    if word.is_glob or _PLAIN.fullmatch(word.text):
        return word.text
    return json.dumps(word.text, ensure_ascii=not word.text.isprintable())


def spell_entry(entry: Entry, names: tuple[str, ...] = _NAMED) -> str:
    """Spells an entry's columns and these of its fields, without its mark and comments."""
    named = (f"{name}={spell_word(entry[name])}" for name in names if name in entry.words)
    return " ".join([*(spell_word(entry[name]) for name in COLUMNS), *named])


def _order(entry: Entry) -> tuple[object, ...]:
    *names, width = entry.identity
    return *names, len(width), width, spell_entry(entry)


def spell_known(known: KnownFile) -> str:
    lines = [f"{_KIND} {FORMAT}", "", *known.notes]
    for name, section in sorted(known.sections.items()):
        if section.above or section.notes or section.entries:
            lines += [*section.above, f"[{name}]", *section.notes]
            for entry in sorted(section.entries, key=_order):
                lines += [
                    *entry.above,
                    " ".join(filter(None, [spell_entry(entry), entry.mark, entry.beside])),
                ]
            lines += [""] * bool(lines[-1])
    return "\n".join(lines)

"""Built-ins for a person: what a run covered, and which are safe."""

import re
import textwrap
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from conformance.report.results import Report, Result
from conformance.report.safety import CHECK, STANDINGS, Cause, CauseKind, Matrix, Row, Standing, but_for_nans
from conformance.report.views.text import grouped

PROMISES = {"specification": "fixed bytes", "bound": "a bound", "first-run": "nothing"}
TONES: dict[Standing, str] = dict.fromkeys(("wrong", "forms", "widths", "drivers"), "fail")
TONES |= {"uncompared": "unsupported", "nan-bits": "as-expected", "one-driver": "pass", "safe": "pass"}

_PHRASES: dict[CauseKind, str] = {
    "wrong": "is wrong on",
    "forms": "differs with the form of the call on",
    "widths": "differs between widths on",
    "drivers": "differs between",
    "nan-bits": "differs in the bits of its NaNs on",
    "error": "gave no answer on",
    "unsupported": "could not be run on",
    "missing": "was not run on",
    "other-inputs": "had other inputs on",
    "altered": "comes from an altered certificate on",
}
_MODE = re.compile(r"_(?:rt[eznp]|r[nzud])$")
_TYPES_NAMED = 3
_LINES_OF_A_LIST = 14
_WIDTH_OF_A_LIST = 110


def function_of(op: str) -> str:
    return op.partition(".")[0]


def type_of(op: str) -> str:
    return op.partition(".")[2]


def listed(words: Iterable[object], last: str = "and") -> str:
    *others, final = map(str, words)
    return f"{', '.join(others)} {last} {final}" if others else final


def _widths(widths: Sequence[int]) -> str:
    return f"width{'s' * (len(widths) > 1)} {listed(widths or ['none'])}"


def _where(kind: CauseKind, widths: Sequence[int]) -> str:
    if kind == "widths":
        return f" ({_widths(widths[1:])} from {_widths(widths[:1])})"
    return "" if kind in ("nan-bits", "other-inputs", "altered") else f" at {_widths(widths)}"


def phrase(cause: Cause) -> str:
    """Words a cause, to follow a built-in's name."""
    return f"{_PHRASES[cause.kind]} {listed(cause.backends)}{_where(cause.kind, cause.widths)}"


def phrase_by_type(kind: CauseKind, drivers: Sequence[str], types: dict[tuple[int, ...], list[str]]) -> str:
    """Words the causes of one kind on the same drivers. `types` are by the widths at which they have it."""
    places = (f"for {listed(own)}{_where(kind, widths)}" for widths, own in types.items())
    return f"{_PHRASES[kind]} {listed(drivers)}, {', and '.join(places)}"


def _by_types(chosen: Iterable[str], every: Iterable[str]) -> dict[str, list[str]]:
    """Sorts the functions of some ids by their types among them, and folds rounding modes that agree."""
    whole, own = grouped(dict.fromkeys(every), function_of), grouped(dict.fromkeys(chosen), function_of)
    labels = {}
    for name, ids in own.items():
        rest = [type_of(op) for op in whole[name] if op not in ids]
        but = f" but {' '.join(rest)}" * bool(rest)
        is_most = len(ids) > max(len(rest), _TYPES_NAMED)
        labels[name] = f"each type that ran{but}" if is_most else " ".join(map(type_of, ids))
    groups: dict[str, list[str]] = {}
    for stem, names in grouped(whole, lambda name: _MODE.sub("", name)).items():
        is_folded = len(names) > 1 and len(set(map(labels.get, names))) == 1
        for name in filter(labels.__contains__, names[:1] if is_folded else names):
            groups.setdefault(labels[name], []).append(f"{stem}[_mode]" if is_folded else name)
    # The shortest come first, so that a list which is cut loses conversions before other functions.
    return dict(sorted(groups.items(), key=lambda group: sum(map(len, group[1]))))


def _list(heading: str, chosen: Iterable[str], every: Iterable[str], verbose: bool) -> str:
    lines = []
    for types, names in _by_types(chosen, every).items():
        text = f"{types}: {', '.join(names)}"
        lines += textwrap.wrap(text, _WIDTH_OF_A_LIST, subsequent_indent="  ", break_long_words=False)
    if not verbose and len(lines) > _LINES_OF_A_LIST + 1:
        lines[_LINES_OF_A_LIST:] = ["and more; --verbose lists them"]
    return "\n".join([heading, *lines])


def _coverage(backend: str, ran: Sequence[Result]) -> Iterator[str]:
    oracles = {result.op: result.oracle for result in ran}
    functions, types = {function_of(op) for op in oracles}, {type_of(op) for op in oracles}
    widths, held = sorted({result.vector_width or 1 for result in ran}), Counter(oracles.values())
    yield (
        f"{backend} ran {len(functions):,} built-in function(s) on {len(types):,} type(s), "
        f"which make {len(oracles):,} id(s), at {_widths(widths)}"
    )
    yield (
        f"{held['specification']:,} are held to fixed bytes, {held['bound']:,} to a bound "
        f"(the vendor's promise, not ours), and {held['first-run']:,} only to repeat"
    )


def _between_widths(ran: Sequence[Result], verbose: bool) -> Iterator[str]:
    ids = dict.fromkeys(result.op for result in ran)
    rows = grouped((r for r in ran if r.digest), lambda r: (r.op, r.subject))
    unlike = dict.fromkeys(op for (op, _), own in rows.items() if len(set(map(but_for_nans, own))) > 1)
    in_nans = {op for (op, _), own in rows.items() if len({r.digest for r in own}) > 1} - unlike.keys()
    if unlike:
        yield _list(f"{len(unlike):,} differ between widths", unlike, ids, verbose)
    elif any(len(own) > 1 for own in rows.values()) and not in_nans:
        yield "none differs between widths"
    if in_nans:
        heading = f"{len(in_nans):,} differ between widths only in the bits of their NaNs"
        yield _list(heading, filter(in_nans.__contains__, ids), ids, verbose) if verbose else heading


def builtin_notes(report: Report, verbose: bool = False, *, with_widths: bool = True) -> Iterator[str]:
    """Says what each backend's built-ins were held to, so that a pass is not taken for more than it is."""
    ran = (result for result in report.results if result.check == CHECK and result.status in ("pass", "fail"))
    for backend, own in grouped(ran, lambda result: result.backend).items():
        yield from _coverage(backend, own)
        yield from _between_widths(own, verbose) if with_widths else ()


def ids_by_standing(matrix: Matrix) -> dict[Standing, list[tuple[str, str]]]:
    """Sorts each language's ids by their worst overload."""
    rows = grouped(matrix.rows, lambda row: (row.language, row.op))
    worst = grouped(rows, lambda key: min((row.standing for row in rows[key]), key=list(STANDINGS).index))
    return {standing: worst[standing] for standing in STANDINGS if standing in worst}


def safety_lines(matrix: Matrix, verbose: bool = False) -> Iterator[tuple[Standing, str]]:
    """Lists the built-ins of each standing, the safe ones first."""
    languages = grouped(matrix.rows, lambda row: row.language)
    for standing, ids in reversed(ids_by_standing(matrix).items()):
        for language, own in grouped(ids, lambda key: key[0]).items():
            heading = STANDINGS[standing] + f", in {language}" * (len(languages) > 1) + f" ({len(own):,})"
            yield (
                standing,
                _list(heading, (op for _, op in own), (r.op for r in languages[language]), verbose),
            )


class Line(NamedTuple):
    """A line of the page: the rows of one function that have the same marks."""

    name: str
    modes: list[str]  # the rounding modes that are folded into it
    types: list[str]
    rows: list[Row]

    @property
    def first(self) -> Row:
        return self.rows[0]


def _pattern(row: Row) -> Hashable:
    return row.language, row.subject, row.standing, row.oracle, row.marks, row.causes


def folded(matrix: Matrix) -> list[Line]:
    """Folds types that agree, and then rounding modes that agree on the same types. The worst come first."""
    alike = grouped(matrix.rows, lambda row: (function_of(row.op), _pattern(row))).values()

    def but_for_mode(rows: Sequence[Row]) -> Hashable:
        return _MODE.sub("", function_of(rows[0].op)), _pattern(rows[0]), *(type_of(row.op) for row in rows)

    lines = []
    for modes in grouped(alike, but_for_mode).values():
        name, *others = names = [function_of(rows[0].op) for rows in modes]
        stem = _MODE.sub("", name) if others else name
        endings = [each.removeprefix(stem) or "plain" for each in names] if others else []
        types = [type_of(row.op) for row in modes[0]]
        lines.append(Line(stem, endings, types, [row for rows in modes for row in rows]))
    return sorted(lines, key=lambda line: (list(STANDINGS).index(line.first.standing), line.name))

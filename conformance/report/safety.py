"""Which built-ins gave the same bytes on some drivers, and at every width."""

from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Literal, NamedTuple

import msgspec

from conformance.report.results import Report, Result
from conformance.support.errors import UsageError
from conformance.support.files import check_format

FORMAT = 1
CHECK = "builtin"
MEASURE = "builtins"  # where a report of `compare` keeps the matrix

Standing = Literal["wrong", "forms", "widths", "drivers", "uncompared", "nan-bits", "one-driver", "safe"]
Gap = Literal["error", "unsupported", "missing", "other-inputs", "altered"]
CauseKind = Literal["wrong", "forms", "widths", "drivers", "nan-bits"] | Gap

# The worst comes first.
STANDINGS: dict[Standing, str] = {
    "wrong": "wrong",
    "forms": "differs with the form of the call",
    "widths": "differs between widths",
    "drivers": "differs between drivers",
    "uncompared": "not comparable",
    "nan-bits": "the same but for NaNs",
    "one-driver": "alike on one driver",
    "safe": "safe",
}
GAPS: tuple[Gap, ...] = ("error", "unsupported", "missing", "other-inputs", "altered")
WRONG, UNKNOWN, ABSENT, OTHER_NAN = "!", "?", "-", "'"
_UNSTEADY = ("repeat", "unwritten")  # diagnoses of bytes that are not even the same twice


class Driver(msgspec.Struct, frozen=True):
    backend: str
    language: str
    description: str


class Cause(msgspec.Struct, frozen=True):
    """Why a built-in is not safe. For `widths`, the first width is the one that the others differ from."""

    kind: CauseKind
    backends: tuple[str, ...]
    widths: tuple[int, ...]


class Row(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One overload of one built-in on one type. docs/builtins.md describes the fields."""

    op: str
    subject: str | None = None
    language: str
    oracle: str
    standing: Standing
    differs: bool
    marks: tuple[str, ...]  # for each driver, a word for each of the matrix's widths
    causes: tuple[Cause, ...] = ()

    @property
    def is_whole(self) -> bool:
        return not any(cause.kind in GAPS for cause in self.causes)


class Matrix(msgspec.Struct, frozen=True):
    format: int
    drivers: tuple[Driver, ...]
    widths: tuple[int, ...]
    rows: tuple[Row, ...]


class Column(NamedTuple):
    """One driver's results in one run."""

    driver: Driver
    results: Sequence[Result]
    inputs: object = None  # what picked the cases, but for their number
    is_altered: bool = False


class _Cells(NamedTuple):
    """One driver's results for one row."""

    column: Column
    results: Sequence[Result]

    @property
    def hashed(self) -> list[Result]:
        return list(filter(_has_bytes, self.results))

    def has_the_inputs_of(self, other: "_Cells") -> bool:
        counts = {r.vector_width: r.cases for r in other.hashed}
        same_counts = all(counts.get(r.vector_width, r.cases) == r.cases for r in self.hashed)
        return self.column.inputs == other.column.inputs and same_counts


def but_for_nans(result: Result) -> str | None:
    return result.canonical_digest or result.digest


def _has_bytes(result: Result) -> bool:
    return bool(result.digest) and result.status in ("pass", "fail")


def _width(result: Result) -> int:
    return result.vector_width or 1


def _own_causes(cells: _Cells, widths: Sequence[int]) -> Iterator[Cause]:
    """Finds what one driver's results say by themselves."""
    hashed, ran = sorted(cells.hashed, key=_width), set(map(_width, cells.results))
    unlike = [_width(r) for r in hashed if but_for_nans(r) != but_for_nans(hashed[0])]
    found: dict[CauseKind, Sequence[int]] = {
        "wrong": [_width(r) for r in cells.results if r.status == "fail"],
        "forms": [_width(r) for r in hashed if r.reason == "forms-differ"],
        "widths": [_width(hashed[0]), *unlike] if unlike else [],
        "error": [_width(r) for r in cells.results if r.status == "error"],
        "unsupported": [_width(r) for r in cells.results if r.status != "error" and not _has_bytes(r)],
        "missing": [width for width in widths if width not in ran],
        "altered": widths if cells.column.is_altered else [],
    }
    for kind, where in found.items():
        if where:
            yield Cause(kind, (cells.column.driver.backend,), tuple(dict.fromkeys(where)))


def _varies_its_nans(cells: _Cells) -> bool:
    """Takes results with the same numbers, and says whether the width or the form changes their NaNs."""
    hashed = cells.hashed
    return len({r.digest for r in hashed}) > 1 or any(r.reason == "forms-differ-in-nans" for r in hashed)


def _shared_causes(group: Sequence[_Cells]) -> Iterator[Cause]:
    """Finds how drivers that ran the same inputs differ: each from the first that has bytes at that width."""
    firsts: dict[int, tuple[str, Result]] = {}
    unlike: dict[tuple[str, str], list[int]] = {}
    by_number: dict[str | None, set[str | None]] = {}
    for cells in group:
        for result in cells.hashed:
            name, first = firsts.setdefault(_width(result), (cells.column.driver.backend, result))
            if but_for_nans(result) != but_for_nans(first):
                unlike.setdefault((name, cells.column.driver.backend), []).append(_width(result))
            by_number.setdefault(but_for_nans(result), set()).add(result.digest)
    yield from (Cause("drivers", pair, tuple(widths)) for pair, widths in unlike.items())
    if len(by_number) == 1:
        own = list(filter(_varies_its_nans, group))
        if own or len(set().union(*by_number.values())) > 1:
            names = tuple(cells.column.driver.backend for cells in own or group if cells.hashed)
            yield Cause("nan-bits", names, tuple(sorted(firsts)))


def _marks(groups: Sequence[Sequence[_Cells]]) -> dict[tuple[str, int], str]:
    """Names each backend's bytes at each width. Equal letters mean equal numbers, from equal inputs."""
    variants: dict[tuple[int, str | None], str | None] = {}
    marks = {}
    placed = [
        (n, c.column.driver.backend, r) for n, group in enumerate(groups) for c in group for r in c.results
    ]
    # Right answers get the first letters, and a wrong one is never hidden by a second result at its width.
    for number, backend, result in sorted(placed, key=lambda place: place[2].status != "pass"):
        mark = ""
        if _has_bytes(result):
            first = variants.setdefault(key := (number, but_for_nans(result)), result.digest)
            turn, letter = divmod(list(variants).index(key), len(ascii_lowercase))
            mark = f"{ascii_lowercase[letter]}{turn or ''}{OTHER_NAN * (result.digest != first)}"
        marks[backend, _width(result)] = mark + WRONG * (result.status == "fail") or UNKNOWN
    return marks


def _standing(causes: Sequence[Cause], drivers: int) -> Standing:
    kinds = {"uncompared" if cause.kind in GAPS else cause.kind for cause in causes}
    return next((s for s in STANDINGS if s in kinds), "safe" if drivers > 1 else "one-driver")


def _row(
    every: Sequence[_Cells], widths: Sequence[int], drivers: Sequence[Driver], shown: Sequence[int]
) -> Row:
    groups: list[list[_Cells]] = []
    for cells in sorted(every, key=lambda cells: not cells.hashed):
        alike = (g for g in groups if not cells.hashed or all(map(cells.has_the_inputs_of, g)))
        if group := next(alike, None):
            group.append(cells)
        else:
            groups.append([cells])
    causes = [cause for cells in every for cause in _own_causes(cells, widths)]
    causes += [cause for group in groups for cause in _shared_causes(group)]
    if strays := tuple(cells.column.driver.backend for group in groups[1:] for cells in group):
        causes.append(Cause("other-inputs", strays, tuple(widths)))
    marks, results = _marks(groups), [result for cells in every for result in cells.results]
    language = every[0].column.driver.language
    return Row(
        op=results[0].op,
        subject=results[0].subject,
        language=language,
        oracle=min((r.oracle for r in results), key=lambda o: (o != "first-run", o != "bound")),
        standing=_standing(causes, len(every)),
        differs=any(cause.kind in ("forms", "widths", "drivers", "nan-bits") for cause in causes)
        or any(r.diagnosis in _UNSTEADY for r in results),
        marks=tuple(
            " ".join(
                marks.get((d.backend, w), UNKNOWN if w in widths and d.language == language else ABSENT)
                for w in shown
            )
            for d in drivers
        ),
        causes=tuple(causes),
    )


def classify(columns: Sequence[Column], widths_of: Callable[[str, str, str | None], Sequence[int]]) -> Matrix:
    """Sets drivers of one language side by side. `widths_of` takes a language, an id and an overload."""
    found: dict[tuple[str, str, str | None], dict[int, list[Result]]] = {}
    for number, column in enumerate(columns):
        for result in column.results:
            key = column.driver.language, result.op, result.subject
            found.setdefault(key, {}).setdefault(number, []).append(result)
    widths = {
        key: sorted({*widths_of(*key), *(_width(r) for results in own.values() for r in results)})
        for key, own in found.items()
    }
    drivers, shown = tuple(c.driver for c in columns), tuple(sorted(set().union(*widths.values())))
    rows = []
    for key, own in found.items():
        every = [_Cells(c, own.get(n, ())) for n, c in enumerate(columns) if c.driver.language == key[0]]
        rows.append(_row(every, widths[key], drivers, shown))
    return Matrix(FORMAT, drivers, shown, tuple(rows))


def stored_matrix(report: Report, origin: str) -> Matrix | None:
    """Reads the matrix that a report of `compare` holds, if it holds one."""
    if report.command != "compare" or not isinstance(stored := report.measures.get(MEASURE), dict):
        return None
    check_format(stored, FORMAT, f"{origin}: measures.{MEASURE}")
    try:
        matrix = msgspec.convert(stored, Matrix)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{origin}: measures.{MEASURE} is no matrix of built-ins: {error}") from None
    names = {driver.backend for driver in matrix.drivers}
    for row in matrix.rows:
        if (
            [len(marks.split()) for marks in row.marks] != [len(matrix.widths)] * len(matrix.drivers)
            or not all(c.backends and c.widths and names.issuperset(c.backends) for c in row.causes)
            or row.standing != _standing(row.causes, sum(d.language == row.language for d in matrix.drivers))
        ):
            raise UsageError(f"{origin}: measures.{MEASURE} contradicts itself in the row of {row.op}")
    return matrix

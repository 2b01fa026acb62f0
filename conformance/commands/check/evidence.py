"""What is known of a built-in that a kernel calls: by its specification, and by runs of `builtins`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from conformance.commands.builtins.cases import UNIT, cases_for
from conformance.commands.builtins.function import Builtin, Profile
from conformance.commands.builtins.table import builtins_of
from conformance.commands.safety import columns_of, matrix_of
from conformance.report.safety import Cause, CauseKind, Column, Matrix, stored_matrix
from conformance.report.views.builtins import function_of, phrase_by_type, type_of
from conformance.support.errors import UsageError

MAX_REPORTS = 26

_STRICT = Profile(has_exact_sqrt=True)
_TOLD: tuple[CauseKind, ...] = ("wrong", "error", "forms", "widths", "drivers", "nan-bits")  # the worst first
_CAUSES_TOLD = 4
_WIDTH = re.compile(r"(convert_[a-z]+|v(?:load|store)a?_half)(?:2|3|4|8|16)(_\w+)?")


def read_evidence(paths: Sequence[Path]) -> tuple[Matrix, ...]:
    """Reads the matrix of each comparison, and sets the drivers of all other files side by side."""
    from conformance.commands.certify.sides import load_side  # slow to import, and seldom needed

    if len(paths) > MAX_REPORTS:
        raise UsageError(f"--builtins takes up to {MAX_REPORTS} files, not {len(paths):,}")
    matrices, columns = list[Matrix | None](), list[Column]()
    for number, side in enumerate(map(load_side, paths)):
        if side.altered:
            raise UsageError(
                f"{side.path}: has been changed since it was sealed, so --builtins cannot use it"
            )
        stored, own = stored_matrix(side.report, str(side.path)), columns_of(side.reports, f"{number} ")
        if not stored and not own:
            wanted = "a report of `builtins`, a comparison of such reports, or a certificate that has them"
            raise UsageError(f"{side.path}: holds no built-ins; --builtins takes {wanted}")
        matrices.append(stored)
        columns += own
    return tuple(filter(None, [*matrices, matrix_of(columns)]))


@cache
def _by_name(language: str) -> dict[str, list[Builtin]]:
    table: dict[str, list[Builtin]] = {}
    for rows in builtins_of(language).values():
        table.setdefault(rows[0].name, []).extend(rows)
    return table


def rows_called(name: str, language: str) -> list[Builtin]:
    """Gives the table's rows for a name as a kernel spells it, which may hold a width."""
    spelled = _WIDTH.fullmatch(name)
    return _by_name(language).get(spelled[1] + (spelled[2] or "") if spelled else name, [])


@cache
def left_open(row: Builtin) -> str:
    """Words what the specification leaves open of a result, but for a NaN's bits. Empty if it is fixed."""
    promise = row.rule(_STRICT)
    if promise.oracle != "specification":
        return "its last bits"
    if not any(t.is_float for t in row.operands) or row.family in ("conversion", "storage"):
        return ""
    ends: list[tuple[int, int]] = []
    for allowed in promise.allowed(*cases_for(row, 0, UNIT)):
        if allowed.ranges:
            low, high = np.min(allowed.ranges, axis=(0, 1)), np.max(allowed.ranges, axis=(0, 1))
            ends += zip(low[low != high].tolist(), high[low != high].tolist(), strict=True)
    return "" if not ends else "the sign of a zero" if set(ends) == {(-1, 0)} else "some of its results"


def _causes(matrix: Matrix, rows: Sequence[Builtin]) -> Iterator[tuple[Cause, str]]:
    """Gives each cause, with its drivers described, and the type that it is of."""
    ids, names = {row.id for row in rows}, {driver.backend: driver.description for driver in matrix.drivers}
    for row in matrix.rows:
        for cause in row.causes if row.op in ids and row.language == rows[0].language else ():
            yield (
                Cause(cause.kind, tuple(map(names.__getitem__, cause.backends)), cause.widths),
                type_of(row.op),
            )


def measured_fault(evidence: Sequence[Matrix], rows: Sequence[Builtin]) -> tuple[str, list[str]]:
    """Words the worst that was measured for each type, and lists those types. Both may be empty."""
    found = [pair for matrix in evidence for pair in _causes(matrix, rows) if pair[0].kind in _TOLD]
    worst: dict[str, CauseKind] = {}
    places: dict[tuple[CauseKind, tuple[str, ...]], dict[str, dict[int, None]]] = {}
    for cause, t in sorted(found, key=lambda pair: _TOLD.index(pair[0].kind)):
        if worst.setdefault(t, cause.kind) == cause.kind:
            widths = places.setdefault((cause.kind, cause.backends), {}).setdefault(t, {})
            if not (widths and cause.kind == "widths"):  # each overload's widths differ from its own first
                widths |= dict.fromkeys(cause.widths)
    phrases = []
    for (kind, drivers), by_type in places.items():
        types: dict[tuple[int, ...], list[str]] = {}
        for t, widths in by_type.items():
            types.setdefault(tuple(widths if kind == "widths" else sorted(widths)), []).append(t)
        phrases.append(phrase_by_type(kind, drivers, types))
    more = len(phrases) - _CAUSES_TOLD
    return ", and ".join(phrases[:_CAUSES_TOLD] + [f"has {more} more such faults"] * (more > 0)), list(worst)


def is_measured_safe(evidence: Sequence[Matrix], rows: Sequence[Builtin]) -> bool:
    """Says whether every matrix of the language has each row safe, on drivers that are not all one."""
    language, wanted = rows[0].language, {(row.id, row.overload or None) for row in rows}
    drivers = [{d.description for d in matrix.drivers if d.language == language} for matrix in evidence]
    name = function_of(rows[0].id)
    return any(len(each) > 1 for each in drivers) and all(
        wanted
        <= {
            (row.op, row.subject)
            for row in matrix.rows
            if function_of(row.op) == name and row.language == language and not row.causes
        }
        for matrix, own in zip(evidence, drivers, strict=True)
        if own
    )

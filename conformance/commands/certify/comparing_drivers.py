"""Compares what drivers do by themselves: their built-ins, and the kernels that have been miscompiled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

import msgspec
from rich.console import Console

from conformance.backends.interface import Device
from conformance.commands.certify.sides import Side
from conformance.commands.safety import columns_of, matrix_of
from conformance.report.outcomes import Failed, Outcome, Passed, result_of
from conformance.report.results import Report, Result
from conformance.report.safety import GAPS, MEASURE, STANDINGS, Matrix, Row
from conformance.report.verdict import Findings, build_report
from conformance.report.views.builtins import TONES, ids_by_standing, listed, phrase, safety_lines
from conformance.report.views.printing import say
from conformance.support.errors import UsageError, quoted

MAX_FILES = len(ascii_uppercase)
_STYLES = {"pass": "green", "fail": "red", "unsupported": "yellow", "incomplete": "yellow"}


def _lettered(sides: Sequence[Side]) -> Iterator[tuple[str, Side]]:
    return ((f"{letter} ", side) for letter, side in zip(ascii_uppercase, sides, strict=False))


def devices_of(sides: Sequence[Side]) -> dict[str, Device]:
    return {
        at + name: device for at, side in _lettered(sides) for name, device in side.report.backends.items()
    }


@dataclass(frozen=True)
class DriverComparison:
    matrix: Matrix | None
    kernels: dict[str, str]  # what became of each case of the check `compiler`

    def measures(self) -> dict[str, Any]:
        found = {MEASURE: msgspec.to_builtins(self.matrix), "compiler": self.kernels}
        return {name: value for name, value in found.items() if value}


def _kernels(sides: Sequence[Side]) -> Iterator[tuple[str, str]]:
    runs = [
        (at + r.backend, r)
        for at, side in _lettered(sides)
        for report in side.reports
        for r in report.results
    ]
    by_case: dict[str, list[tuple[str, Result]]] = {}
    for name, result in runs:
        if result.check == "compiler":
            by_case.setdefault(result.op, []).append((name, result))
    for case, own in by_case.items():
        digests = {result.digest for _, result in own}
        is_whole = None not in digests and len({name[0] for name, _ in own}) == len(sides)
        is_whole &= not any(side.altered for side in sides)
        words = [
            "other bytes" if len(digests - {None}) > 1 else "the same bytes" if is_whole else "not comparable"
        ]
        for status, label in (("fail", "wrong"), ("error", "no answer")):
            if names := [name for name, result in own if result.status == status]:
                words.append(f"{label} on {listed(names)}")
        yield case, "; ".join(words)


def compare_drivers(sides: Sequence[Side]) -> DriverComparison:
    columns = [
        c for at, side in _lettered(sides) for c in columns_of(side.reports, at, is_altered=side.altered)
    ]
    return DriverComparison(matrix_of(columns), dict(_kernels(sides)))


def _result(row: Row, matrix: Matrix) -> Result:
    outcome: Outcome = Passed(cases=1)
    if row.differs:
        message = "; ".join(f"it {phrase(cause)}" for cause in row.causes)
        kinds = {cause.kind for cause in row.causes}
        diagnosis = next((kind for kind in STANDINGS if kind in kinds), None)
        outcome = Failed(cases=1, mismatches=1, diagnosis=diagnosis, message=message)
    backends = " / ".join(driver.backend for driver in matrix.drivers if driver.language == row.language)
    return result_of(outcome, "compare", backends, row.op, "other-run", subject=row.subject)


def _gaps(matrix: Matrix) -> Iterator[str]:
    if short := [row for row in matrix.rows if not row.is_whole]:
        cause = next(cause for cause in short[0].causes if cause.kind in GAPS)
        count = len({(row.language, row.op) for row in short})
        yield f"{count:,} built-in(s) are not fully compared, such as {short[0].op}, which {phrase(cause)}"
    for driver in matrix.drivers:
        if _count(matrix, driver.language) == 1:
            yield f"{driver.backend} is the only driver that ran the built-ins of {driver.language}"


def _refuse_other_inputs(sides: Sequence[Side]) -> None:
    """Refuses runs of which no two drew the same inputs. A certificate's `cases` are those of its ops."""
    are_alike = all(side.report.command == "builtins" for side in sides)
    for name in ("seed", *["cases"] * are_alike) if len(sides) > 1 else ():
        values = [quoted(side.report.settings.get(name)) for side in sides]
        if len(set(values)) == len(values):
            files = listed(side.path for side in sides)
            raise UsageError(
                f"{files} cannot be compared: they ran on other inputs: {name} is {listed(values)}"
            )


def compare_builtins(sides: Sequence[Side]) -> tuple[Report, DriverComparison]:
    """Makes the report of a comparison that rests on the built-ins alone."""
    for side in sides:
        if not columns_of(side.reports):
            raise UsageError(
                f"{side.path} cannot be compared with a report of `builtins`: it holds no built-in"
            )
    _refuse_other_inputs(sides)
    matrix = compare_drivers(sides).matrix
    assert matrix
    if len(matrix.drivers) < 2:
        raise UsageError(f"{sides[0].path} holds the built-ins of one backend; name another file too")
    compared, paths = DriverComparison(matrix, {}), [str(side.path) for side in sides]
    rows = [row for row in matrix.rows if row.differs or (row.is_whole and _count(matrix, row.language) > 1)]
    runs = [replace(side, report=r) for side in sides for r in side.reports if columns_of([r])]
    unchecked = [*(cause for run in runs for cause in run.shortfalls()), *_gaps(matrix)]
    findings = Findings([_result(row, matrix) for row in rows], unchecked, measures=compared.measures())
    return build_report("compare", {"paths": paths, "of": "builtins"}, findings, devices_of(sides)), compared


def _count(matrix: Matrix, language: str) -> int:
    return sum(driver.language == language for driver in matrix.drivers)


def _print_lists(console: Console, compared: DriverComparison, verbose: bool = False) -> None:
    for standing, text in safety_lines(compared.matrix, verbose) if compared.matrix else ():
        say(console, text, _STYLES.get(TONES[standing], ""))
    if kernels := compared.kernels:
        others = {case: words for case, words in kernels.items() if words != "the same bytes"}
        say(
            console,
            f"compiler: {len(kernels) - len(others):,} of {len(kernels):,} kernels are right and alike",
        )
        for case, words in others.items():
            say(console, f"  {case}: {words}")


def print_beside(console: Console, compared: DriverComparison | None, verbose: bool) -> None:
    """Prints what two certificates say of their drivers, if they say anything."""
    if compared and (compared.matrix or compared.kernels):
        say(console, "The drivers' own built-ins and compilers, which do not bear on the verdict:", "bold")
        _print_lists(console, compared, verbose)
        say(console)


def print_builtins(console: Console, report: Report, compared: DriverComparison, verbose: bool) -> None:
    assert compared.matrix
    for driver in compared.matrix.drivers:
        say(console, f"{driver.backend}: {driver.description}")
    say(console)
    _print_lists(console, compared, verbose)
    say(console)
    ids = ids_by_standing(compared.matrix)
    differing = len({(row.language, row.op) for row in compared.matrix.rows if row.differs})
    summary = (
        f"of {sum(map(len, ids.values())):,} built-in(s), {len(ids.get('safe', ())):,} are safe on these "
        f"drivers, {differing:,} differ in their bytes and {len(ids.get('wrong', ())):,} are wrong"
    )
    line = f"{report.verdict.upper()}: {'; '.join([summary, *report.unchecked])}"
    say(console, line, f"bold {_STYLES[report.verdict]}")

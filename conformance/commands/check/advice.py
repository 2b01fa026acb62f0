"""Decides whether a called built-in is safe, and what to say if it is not."""

from collections.abc import Sequence
from typing import NamedTuple

from conformance.commands.builtins.function import Builtin
from conformance.commands.check.evidence import is_measured_safe, left_open, measured_fault, rows_called
from conformance.commands.check.replacements import header_of, is_float, replacement
from conformance.report.safety import Matrix
from conformance.report.views.builtins import listed

KIND = "unsafe-builtin"


class Advice(NamedTuple):
    kind: str
    fault: str  # follows the name
    remedy: str = ""  # beside the op that replaces it


class Adviser:
    """Knows the types of float that one kernel uses, and what was measured."""

    def __init__(self, language: str, floats: set[str], evidence: Sequence[Matrix]) -> None:
        self._absent = {"f16", "bf16", "f32", "f64"} - floats
        self._language, self._evidence = language, evidence
        self._known: dict[tuple[str, Advice | None, bool], tuple[str, str] | None] = {}

    def knows(self, name: str) -> bool:
        return bool(rows_called(name, self._language))

    def warning(self, name: str, usual: Advice | None, *, is_of_floats: bool) -> tuple[str, str] | None:
        """Gives a warning's kind, and its words after the name. `usual` is what the name alone tells."""
        if (key := (name, usual, is_of_floats)) not in self._known:
            self._known[key] = self._warning(*key)
        return self._known[key]

    def _warning(self, name: str, usual: Advice | None, is_of_floats: bool) -> tuple[str, str] | None:
        every = rows_called(name, self._language)
        rows = [row for row in every if row.operands[0].name not in self._absent] or every
        fault, types = measured_fault(self._evidence, rows) if rows else ("", [])
        if fault:
            advice = usual._replace(fault=fault) if usual else Advice(KIND, fault)
        elif rows and is_measured_safe(self._evidence, rows):
            return None
        elif usual:
            advice, types = usual, _types(rows) or ["f32"]
        elif open_rows := _open_rows(rows, is_of_floats):
            types = _types(open_rows)
            advice = Advice(KIND, f"leaves {left_open(open_rows[0])} to the driver, for {listed(types)}")
        else:
            return None
        called = rows[0].name if rows else name
        words = [
            advice.fault,
            replacement(called, self._language, types, was_measured=bool(fault)),
            advice.remedy,
        ]
        if usual and not advice.remedy and "prints" not in words[1]:
            words[2] = f"compose it from arithmetic, sqrt and the functions of {header_of(self._language)}"
        return advice.kind, "; ".join(filter(None, words))


def _types(rows: Sequence[Builtin]) -> list[str]:
    return list(dict.fromkeys(row.operands[0].name for row in rows))


def _open_rows(rows: Sequence[Builtin], is_of_floats: bool) -> list[Builtin]:
    """Finds the rows whose bytes are not fixed. `min` and its like count only if an operand is a float."""
    takes_integers = not all(map(is_float, _types(rows)))
    return [] if takes_integers and not is_of_floats else list(filter(left_open, rows))

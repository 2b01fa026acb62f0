"""Vector files: one case a line, as `op operand... -> result`. See docs/formats.md."""

import re
from dataclasses import dataclass

from conformance.ops.errors import UsageError, quoted
from conformance.ops.ir import Op
from conformance.ops.numbers import parse_bits
from conformance.ops.registry import op_named
from conformance.ops.types import Array

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Vectors:
    """The cases of one op in one file."""

    op: Op
    origin: str
    lines: tuple[int, ...]
    operands: tuple[Array, ...]
    expected: Array


def parse_vectors(text: str, origin: str) -> list[Vectors]:
    rows: dict[Op, list[tuple[int, ...]]] = {}
    for number, line in enumerate(_LINE_END.split(text), 1):
        # A byte-order mark turns up inside files that were joined together.
        case = line.partition("#")[0].replace(",", " ").replace("\ufeff", " ").strip()
        if case:
            try:
                op, bits = _parse_case(case)
            except (UsageError, ValueError) as error:
                raise UsageError(f"{origin}:{number}: {error}") from None
            rows.setdefault(op, []).append((number, *bits))
    sets = []
    for op, cases in rows.items():
        lines, *operands, expected = zip(*cases, strict=True)
        columns = tuple(t.from_bits(column) for t, column in zip(op.operands, operands, strict=True))
        sets.append(Vectors(op, origin, lines, columns, op.result.from_bits(expected)))
    return sets


def _parse_case(case: str) -> tuple[Op, list[int]]:
    left, arrow, right = case.partition("->")
    if not arrow or not left or "->" in right:
        raise ValueError(f"a case is an op, its operands, one '->' and the result, not {quoted(case)}")
    (name, *operands), results = left.split(), right.split()
    op = op_named(name.lower())
    if len(operands) != len(op.operands):
        raise ValueError(f"{op.id} takes {len(op.operands)} operand(s), and this line has {len(operands)}")
    if len(results) != 1:
        raise ValueError(f"one result must follow '->', and this line has {len(results)}")
    return op, list(map(parse_bits, (*operands, *results), (*op.operands, op.result)))

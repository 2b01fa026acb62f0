"""Vector files: one case a line, as `op operand... -> result`. See docs/formats.md."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformance.corpus.brackets import parse_array, split_items
from conformance.ops.ir.numbers import parse_bits
from conformance.ops.ir.types import Array
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.table import op_named
from conformance.support.errors import UsageError, quoted

_BAD_LINES_BEFORE_GIVING_UP = 20
_LINE_END = re.compile(r"\r\n|\r|\n")


class Cases(NamedTuple):
    """Cases that run together. The first axis of each array has an item for each line."""

    lines: tuple[int, ...]
    operands: tuple[Array, ...]
    expected: Array


class Vectors(NamedTuple):
    """The cases of one op in one file. An array op's lines run apart, since each has shapes of its own."""

    op: AnyOp
    origin: str
    batches: tuple[Cases, ...]


def parse_vectors(text: str, origin: str, bad_lines: list[str] | None = None) -> list[Vectors]:
    """Reads a vector file. Given `bad_lines`, it notes each bad line there and reads on."""
    rows: dict[AnyOp, list[tuple[int, ...]]] = {}
    arrays: dict[AnyOp, list[Cases]] = {}
    for number, line in enumerate(_LINE_END.split(text), 1):
        # A byte-order mark turns up inside files that were joined together.
        case = line.partition("#")[0].replace(",", " ").replace("\ufeff", " ").strip()
        if case:
            try:
                op, left, right = _split_case(case)
                if isinstance(op, ArrayOp):
                    arrays.setdefault(op, []).append(Cases((number,), *_parse_arrays(op, left, right)))
                else:
                    rows.setdefault(op, []).append((number, *_parse_numbers(op, left, right)))
            except (UsageError, ValueError) as error:
                if bad_lines is None:
                    raise UsageError(f"{origin}:{number}: {error}") from None
                bad_lines.append(f"{origin}:{number}: {error}")
                if len(bad_lines) == _BAD_LINES_BEFORE_GIVING_UP:
                    bad_lines.append(f"{origin}: the lines after {number} were not read")
                    break
    sets: list[Vectors] = []
    for op, cases in rows.items():
        lines, *operands, expected = zip(*cases, strict=True)
        columns = tuple(t.from_bits(column) for t, column in zip(op.operands, operands, strict=True))
        sets.append(Vectors(op, origin, (Cases(lines, columns, op.result.from_bits(expected)),)))
    return sets + [Vectors(op, origin, tuple(cases)) for op, cases in arrays.items()]


def _split_case(case: str) -> tuple[AnyOp, str, str]:
    left, arrow, right = case.partition("->")
    if not arrow or not left or "->" in right:
        raise ValueError(f"a case is an op, its operands, one '->' and the result, not {quoted(case)}")
    name = left.split(maxsplit=1)[0]
    name = name.partition("[")[0] or name
    return op_named(name.lower()), left.removeprefix(name), right


def _check_counts(op: AnyOp, operands: Sequence[object], results: Sequence[object]) -> None:
    if len(operands) != len(op.operands):
        raise ValueError(f"{op.id} takes {len(op.operands)} operand(s), and this line has {len(operands)}")
    if len(results) != 1:
        raise ValueError(f"one result must follow '->', and this line has {len(results)}")


def _parse_numbers(op: AnyOp, left: str, right: str) -> list[int]:
    if "[" in left or "[" in right:
        raise ValueError(f"{op.id} takes and gives single numbers, not arrays in brackets")
    _check_counts(op, operands := left.split(), results := right.split())
    return list(map(parse_bits, (*operands, *results), (*op.operands, op.result)))


def _parse_arrays(op: ArrayOp, left: str, right: str) -> tuple[tuple[Array, ...], Array]:
    _check_counts(op, items := split_items(left), results := split_items(right))
    operands = tuple(map(parse_array, items, op.operands, map(len, op.axes)))
    batch, shapes = op.shapes(operands)
    shape, expected = batch + shapes[-1], parse_array(results[0], op.result)
    if expected.shape != (shape[: shape.index(0) + 1] if 0 in shape else shape):
        given = f"the result on this line has {list(expected.shape)}"
        raise ValueError(f"these operands give {op.id} a result of the shape {list(shape)}, and {given}")
    return tuple(x[np.newaxis] if x.ndim else x for x in operands), expected.reshape(1, *shape)

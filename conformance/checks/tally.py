"""Counts cases and mismatches as they stream past, keeping only what a failure's message needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from conformance.diagnosis import Elements, Mismatches, diagnose
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.digest import Digest
from conformance.ops.formula import Formula
from conformance.ops.numbers import format_decimal, format_hex
from conformance.ops.types import Array, Type, bits_of
from conformance.results import Example, Number

_EXAMINED = 4096
_BATCHES_EXAMINED = 16
_ELEMENTS_SHOWN = 12

Where = Callable[[int], str]  # describes a case, given its position


def _thinned(positions: Array) -> Array:
    return positions[:: -(-len(positions) // _EXAMINED)]


def shown(values: Array, position: int, t: Type) -> Number:
    bits = int(bits_of(values)[position])
    return Number(format_hex(bits, t), format_decimal(bits, t))


def simplest(operands: Sequence[Array], types: Sequence[Type], among: Array) -> tuple[float, int]:
    """Of the positions `among`, the one whose operands take the fewest bits to say, and that cost."""
    costs = sum((_cost(x[among], t) for x, t in zip(operands, types, strict=True)), np.zeros(len(among)))
    return float(costs.min()), int(among[costs.argmin()])


def _cost(values: Array, t: Type) -> Array:
    bits = bits_of(values).astype(np.uint64)
    if not t.is_float:
        size = np.abs(values.astype(np.float64)) if t.is_integer else bits
        cost: Array = np.log2(size + 1.0) + (values < 0) / 2
        return cost
    fraction = bits & ((1 << t.fraction_bits) - 1)
    exponent = ((bits & t.infinity_bits) >> t.fraction_bits).astype(np.int64) - t.bias
    cost = 1 + np.bitwise_count(fraction) + np.log2(np.abs(exponent) + 1.0)
    return np.where(bits & (t.sign_bit - 1) == 0, 0, cost) + (bits >= t.sign_bit) / 2


def example_of(
    operands: Sequence[Array], types: Sequence[Type], expected: Array, actual: Array, t: Type, among: Array
) -> tuple[float, int, Example]:
    cost, at = simplest(operands, types, among)
    numbers = tuple(shown(x, at, u) for x, u in zip(operands, types, strict=True))
    return cost, at, Example(numbers, shown(expected, at, t), shown(actual, at, t))


class Tally:
    """The one place where a device's outputs are compared with what was expected."""

    def __init__(self, subject: Formula | Type) -> None:
        self._formula = subject if isinstance(subject, Formula) else None
        self._type = subject.type if isinstance(subject, Formula) else subject
        self.cases = self.mismatches = 0
        self.digest, self._expected_digest = Digest(), Digest()
        self._wrong: list[Mismatches] = []
        self._simplest: tuple[float, Example] | None = None

    def add(
        self,
        operands: Sequence[Array],
        expected: Array,
        actual: Array,
        where: Where | None = None,
    ) -> None:
        if actual.shape != expected.shape or actual.dtype != expected.dtype:
            raise AssertionError(
                f"{actual.dtype}{actual.shape} cannot be compared with {expected.dtype}{expected.shape}"
            )
        differs = bits_of(expected) != bits_of(actual)
        wrong = np.flatnonzero(differs.any(axis=tuple(range(1, differs.ndim))))
        self.cases += len(expected)
        self.mismatches += len(wrong)
        self.digest.add(actual)
        self._expected_digest.add(expected)
        if len(wrong):
            cost, example = self._examine(operands, expected, actual, wrong, where)
            if self._simplest is None or cost < self._simplest[0]:
                self._simplest = cost, example

    def _examine(
        self, operands: Sequence[Array], expected: Array, actual: Array, wrong: Array, where: Where | None
    ) -> tuple[float, Example]:
        """Keep a sample for the diagnosis, and give the simplest of the wrong cases with its cost."""
        if not self._wrong:
            some = _thinned(wrong)
            picked = tuple(x[some] for x in operands)
            self._wrong.append(Mismatches(self._type, expected[some], actual[some], picked, self._formula))
        types = self._formula.operands if self._formula else ()
        cost, at, example = example_of(operands, types, expected, actual, self._type, wrong)
        return cost, replace(example, where=where(at) if where else None)

    def fields(self) -> dict[str, Any]:
        """This tally's part of a Result."""
        fields: dict[str, Any] = {"status": "pass", "cases": self.cases, "mismatches": self.mismatches}
        fields["digest"] = self.digest.hex()
        if self._wrong and self._simplest:
            diagnosis, message = diagnose(*self._wrong)
            fields |= {
                "status": "fail",
                "diagnosis": diagnosis,
                "message": message,
                "example": self._simplest[1],
            }
            fields["expected_digest"] = self._expected_digest.hex()
        return fields


def _listed(arrays: Sequence[Array], t: Type) -> tuple[Number, ...]:
    """Every element, for an example, or none if there are too many to read."""
    if sum(x.size for x in arrays) > _ELEMENTS_SHOWN:
        return ()
    return tuple(shown(x.ravel(), position, t) for x in arrays for position in range(x.size))


def example_of_rows(op: ArrayOp, rows: Array, expected: Array, actual: Array, among: Array) -> Example:
    """From an array law's inputs, which have the smallest first, and one element of each row's results."""
    at = int(among[0])
    case = rows[at].batch.only([rows[at].number])
    return Example(
        _listed(case.operands, op.type),
        shown(expected, at, op.result),
        shown(actual, at, op.result),
        case.describe(0),
    )


class ArrayTally(Tally):
    """A case is one item along the first axis. An operand with no axes belongs to every case."""

    def __init__(self, op: ArrayOp) -> None:
        super().__init__(op.result)
        self._op = op

    def _examine(
        self, operands: Sequence[Array], expected: Array, actual: Array, wrong: Array, where: Where | None
    ) -> tuple[float, Example]:
        t, differing = self._type, np.flatnonzero(bits_of(expected) != bits_of(actual))
        right, given = expected.ravel(), actual.ravel()
        if len(self._wrong) < _BATCHES_EXAMINED:
            some = _thinned(differing)
            self._wrong.append(
                Mismatches(t, right[some], given[some], tuple(operands), Elements(self._op, some))
            )
        row, *element = map(int, np.unravel_index(at := int(differing[0]), expected.shape))
        case = [np.asarray(x[row]) if x.ndim else x for x in operands]
        places = [where(row)] if where else []
        places += [f"element {element}"] if element else []
        example = Example(
            _listed(case, self._op.type), shown(right, at, t), shown(given, at, t), ", ".join(places)
        )
        return sum(x.size for x in case), example

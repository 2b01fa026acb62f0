"""Finds rows on which an array defendant differs from the oracle. That only tells the laws where to look."""

from collections.abc import Iterator
from itertools import chain, count

import numpy as np

from conformance.laws.arrays.declared import halves
from conformance.laws.arrays.law import first_differences, rows_of
from conformance.laws.defendants.differences import Difference
from conformance.laws.defendants.faults import Defendant
from conformance.ops.inputs.arrays import parity_batches
from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.library.arrays.op import ArrayOp

_CASES = 1 << 15
_SEEDS = 3


def _parts(op: ArrayOp, batch: Batch) -> list[Batch]:
    """Gives the smaller cases from which the op's laws build this one."""
    x, *others = batch.operands
    if x.shape[-1] < 2:
        return []
    if op.name == "gemm":
        return [Batch((x[:, :, :-1], others[0][:, :-1]), batch.patterns)]
    if op.axes[0] != ["n"]:
        return []
    pieces = [halves(operand) if operand.ndim == 2 else (operand, operand) for operand in batch.operands]
    return [Batch(half, batch.patterns) for half in zip(*pieces, strict=True)]


class ArraySearch:
    """Small batches first, and the oracle's answers to them kept for the op's next defendant."""

    def __init__(self, op: ArrayOp, seed: int) -> None:
        self._op = op
        self._unmade = chain.from_iterable(parity_batches(op, seed + n, _CASES) for n in range(_SEEDS))
        self._known: list[tuple[Batch, Array]] = []

    def differences(self, defendant: Defendant) -> Iterator[Difference]:
        for batch, expected in self._answered():
            suspects, found = self._compare(batch, expected, defendant)
            yield found
            # A defendant that is as wrong on the parts obeys the law that joins them, so follow it down.
            while len(found.actual):
                for part in _parts(self._op, suspects):
                    suspects, found = self._compare(part, self._op(*part.operands), defendant)
                    if len(found.actual):
                        yield found
                        break
                else:
                    break

    def _answered(self) -> Iterator[tuple[Batch, Array]]:
        for number in count():
            if number == len(self._known):
                if (batch := next(self._unmade, None)) is None:
                    return
                self._known.append((batch, self._op(*batch.operands)))
            yield self._known[number]

    @staticmethod
    def _compare(batch: Batch, expected: Array, defendant: Defendant) -> tuple[Batch, Difference]:
        expected, actual = first_differences(expected, defendant(*batch.operands))
        wrong = np.flatnonzero(bits_of(expected) != bits_of(actual))
        suspects = batch.only(wrong.tolist())
        return suspects, Difference(len(actual), rows_of([suspects]), expected[wrong], actual[wrong])

"""Finds rows on which an array defendant differs from the oracle. That only tells the laws where to look."""

from collections.abc import Generator, Iterator
from itertools import chain, count

import numpy as np

from conformance.laws.arrays.law import first_differences, rows_of
from conformance.laws.arrays.stating import cut_of
from conformance.laws.defendants.differences import Difference
from conformance.laws.defendants.faults import Defendant
from conformance.laws.defendants.users import UserDefendant
from conformance.ops.inputs.arrays import common_batches, longest_batches, parity_batches, wide_batches
from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.library.arrays.op import ArrayOp
from conformance.support.errors import UsageError

_CASES = 1 << 15
_SEEDS = 3
# Of the batches with a difference: how many are followed down, and how many more a user's laws are shown.
# One is enough for laws that pin every bit.
_LEADS = 3
_MORE_LEADS = 13

Wrong = tuple[Batch, Difference]  # the rows that differ, of which there may be none


class _Answered:
    """Batches that are drawn as they are needed. The oracle's answers are kept for the next defendant."""

    def __init__(self, op: ArrayOp, unmade: Iterator[Batch]) -> None:
        self._op, self._unmade = op, unmade
        self._known: list[tuple[Batch, Array]] = []

    def __iter__(self) -> Iterator[tuple[Batch, Array]]:
        for number in count():
            if number == len(self._known):
                if (batch := next(self._unmade, None)) is None:
                    return
                self._known.append((batch, self._op(*batch.operands)))
            yield self._known[number]


def _compare(batch: Batch, expected: Array, defendant: Defendant) -> Wrong:
    expected, actual = first_differences(expected, defendant(*batch.operands))
    wrong = np.flatnonzero(bits_of(expected) != bits_of(actual))
    suspects = batch.only(wrong.tolist())
    return suspects, Difference(len(actual), rows_of([suspects]), expected[wrong], actual[wrong])


class ArraySearch:
    """Small batches come first. A user's defendant that they do not convict then meets every larger size."""

    def __init__(self, op: ArrayOp, seed: int) -> None:
        small = [parity_batches(op, seed + n, _CASES) for n in range(_SEEDS)]
        self._op = op
        self._usual = _Answered(op, chain(small[0], common_batches(op, seed), *small[1:]))
        self._further = _Answered(op, chain(wide_batches(op, seed), longest_batches(op, seed)))
        # Laws build a case from its parts along the last axis of the first array: a row, or a product's `k`.
        self._axis = next((axes[-1] for axes in op.axes[:-1] if axes), "0")

    def differences(self, defendant: Defendant) -> Iterator[Difference]:
        is_a_users, leads = isinstance(defendant, UserDefendant), 0
        for batch, expected in chain(self._usual, self._further if is_a_users else ()):
            suspects, found = _compare(batch, expected, defendant)
            yield found
            if not len(suspects):
                continue
            # A defendant that is as wrong on the parts obeys the law that joins them, so follow it down.
            if leads < _LEADS and not self._axis.isdigit():
                yield from self._shortest((yield from self._halved(suspects, defendant)), defendant)
            if (leads := leads + 1) == _LEADS + _MORE_LEADS * is_a_users:
                return

    def _halved(self, suspects: Batch, defendant: Defendant) -> Generator[Difference, None, Batch]:
        """Goes into a wrong half while there is one, and returns the rows whose halves are both right."""
        while (length := self._length(suspects)) > 1:
            halves = (slice(cut_of(length)), slice(cut_of(length), None))
            if not (wrong := next(filter(None, (self._part(suspects, h, defendant) for h in halves)), None)):
                break
            suspects, found = wrong
            yield found
        return suspects

    def _shortest(self, suspects: Batch, defendant: Defendant) -> Iterator[Difference]:
        """Bisects for rows that are wrong, and right without their last element."""
        right, last = -1, None
        while (length := self._length(suspects)) > right + 1:
            middle = (right + length) // 2
            if wrong := self._part(suspects, slice(middle), defendant):
                suspects, last = wrong
            else:
                right = middle
        if last:
            yield last

    def _length(self, batch: Batch) -> int:
        pairs = zip(batch.operands, self._op.axes, strict=False)
        return int(next(x.shape[-1] for x, axes in pairs if axes))

    def _part(self, batch: Batch, part: slice, defendant: Defendant) -> Wrong | None:
        """Tries a part of each row. There is nothing if it is right, or if the op does not take it."""
        cuts = [[part if axis == self._axis else slice(None) for axis in axes] for axes in self._op.axes]
        operands = tuple(x[:, *cut] if cut else x for x, cut in zip(batch.operands, cuts, strict=False))
        try:
            self._op.shapes(operands)
        except UsageError:
            return None
        wrong = _compare(Batch(operands, batch.patterns), self._op(*operands), defendant)
        return wrong if len(wrong[0]) else None

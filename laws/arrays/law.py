"""A law about whole arrays. It has the methods of `Law` that the checks and the gauntlet use.

Those take inputs as columns with an item for each case, so here there is one column, of `Row` objects.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from conformance.laws.law import Law, LawEvaluation, LawKind
from conformance.ops.inputs.arrays import law_batches
from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.evaluate import ApplyOp
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.library.arrays.op import ArrayOp


class Claim(NamedTuple):
    """Two batches have the same bits in each row where `given` holds."""

    left: Array
    right: Array
    given: Array | bool = True


State = Callable[..., Claim | None]  # (f, *operands), and None for shapes of which the law says nothing


@dataclass(frozen=True)
class Row:
    batch: Batch
    number: int


def rows_of(batches: Iterable[Batch]) -> tuple[Array]:
    return (np.array([Row(batch, n) for batch in batches for n in range(len(batch.patterns))], object),)


def _batches_in(rows: Array) -> Iterator[Batch]:
    for batch, some in groupby(rows, lambda row: row.batch):
        yield batch.only([row.number for row in some])


def first_differences(left: Array, right: Array) -> tuple[Array, Array]:
    """Finds in each row the first two elements that differ, or else two that do not."""
    if (left.shape, left.dtype) != (right.shape, right.dtype):
        raise AssertionError(f"{left.dtype}{left.shape} cannot be compared with {right.dtype}{right.shape}")
    if not left.size:
        return np.zeros(len(left), left.dtype), np.zeros(len(left), left.dtype)
    left, right = left.reshape(len(left), -1), right.reshape(len(left), -1)
    at = np.arange(len(left)), (bits_of(left) != bits_of(right)).argmax(axis=1)
    return left[at], right[at]


@lru_cache(maxsize=4)
def _sample(op: ArrayOp, seed: int) -> tuple[Array]:
    return rows_of(law_batches(op, seed))


@dataclass(frozen=True, eq=False)
class ArrayLaw:
    name: str
    op: ArrayOp
    state: State
    kind: LawKind = "algebraic"
    is_exhaustible = False

    def inputs(self, seed: int) -> tuple[Array, ...]:
        return _sample(self.op, seed)

    def try_on(self, apply: ApplyOp, inputs: tuple[Array, ...]) -> LawEvaluation:
        """Evaluates the law with `apply` as the op under test. Every other op goes by its oracle."""
        parts = []
        for batch in _batches_in(inputs[0]):
            with np.errstate(all="ignore"):
                claim = self.state(partial(apply, self.op), *batch.operands)
            nothing = np.zeros(len(batch.patterns), self.op.result.dtype)
            left, right, given = claim or Claim(nothing, nothing, False)
            parts.append((np.broadcast_to(given, len(nothing)), *first_differences(left, right)))
        met, left, right = map(np.concatenate, zip(*parts, strict=True))
        return LawEvaluation(met, met & (bits_of(left) != bits_of(right)), left, right)


AnyLaw = Law | ArrayLaw

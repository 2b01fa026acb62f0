"""The answers that a specification allows, where it may allow more than one."""

from dataclasses import dataclass

import numpy as np

from conformance.ops.ir.types import Array, Type, bits_of, is_nan

NAN = np.iinfo(np.int64).max  # the rank of every NaN
ANYTHING = np.iinfo(np.int64).min, NAN


def ranks_of(values: Array, t: Type) -> Array:
    """Numbers floats in order, with -0 just below +0 and every NaN last. An integer's rank is its bits."""
    bits = bits_of(values).astype(np.int64)
    if not t.is_float:
        return bits
    size = bits & (t.sign_bit - 1)
    return np.where(is_nan(values, t), NAN, np.where(size == bits, size, -1 - size))


def from_ranks(ranks: Array, t: Type) -> Array:
    """Undoes `ranks_of`. A NaN comes back as the canonical one."""
    if not t.is_float:
        return t.from_bits(ranks.astype(t.bits_dtype))
    negative = (-1 - ranks).astype(np.uint64) | np.uint64(t.sign_bit)
    bits = np.where(ranks == NAN, t.nan_bits, np.where(ranks < 0, negative, ranks.astype(np.uint64)))
    return t.from_bits(bits.astype(t.bits_dtype))


@dataclass(frozen=True)
class Allowed:
    """What each element of one output may be."""

    type: Type
    best: Array  # the answer that is shown as expected. With no ranges, only its very bits will do.
    ranges: tuple[tuple[Array, Array], ...] = ()  # the least and greatest ranks; any one range will do

    def admits(self, actual: Array) -> Array:
        if actual.shape != self.best.shape or actual.itemsize != self.best.itemsize:
            raise AssertionError(
                f"{actual.dtype}{actual.shape} is no answer for {self.type}{self.best.shape}"
            )
        if not self.ranges:
            same: Array = bits_of(actual) == bits_of(self.best)
            return same
        ranks = ranks_of(actual, self.type)
        within: Array = np.logical_or.reduce([(low <= ranks) & (ranks <= high) for low, high in self.ranges])
        return within

    def __getitem__(self, where: Array | slice) -> "Allowed":
        return Allowed(self.type, self.best[where], tuple((x[where], y[where]) for x, y in self.ranges))

"""A whole output that went wrong, and the views of it that the fault classes share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.ops.ir.types import Array, Type, bits_of
from conformance.report.pictures.scales import numbers_of

_ROUNDING_BITS = 7  # that a long sum may lose, whatever its order


@dataclass(frozen=True, eq=False)
class Output:
    """Only `expected` and `actual` are needed. Whatever else is known lets more faults be named."""

    type: Type
    expected: Array
    actual: Array
    inputs: tuple[Array, ...] = ()
    reruns: tuple[Array, ...] = ()  # of the very same dispatch
    group_size: int | None = None

    @property
    def size(self) -> int:
        return self.expected.size

    @cached_property
    def width(self) -> int:
        """Of a row. A vector is one row."""
        return next((n for n in reversed(self.expected.shape) if n > 1), 1)

    @cached_property
    def differs(self) -> Array:
        differs: Array = (bits_of(self.expected) != bits_of(self.actual)).ravel()
        return differs

    @cached_property
    def wrong(self) -> Array:
        return np.flatnonzero(self.differs)

    @cached_property
    def right(self) -> Array:
        """Every expected value, flat, as f64."""
        return numbers_of(self.expected, self.type).ravel()

    @cached_property
    def given(self) -> Array:
        return numbers_of(self.actual, self.type).ravel()

    @cached_property
    def error(self) -> Array:
        """Actual minus expected. Integers wrap, as their sums do."""
        if self.type.is_integer:
            wrapped = bits_of(self.actual) - bits_of(self.expected)
            return wrapped.view(f"i{wrapped.itemsize}").astype(np.float64).ravel()
        return np.where(self.differs, self.given - self.right, 0)

    @cached_property
    def magnitude(self) -> Array:
        """What each error is measured against: a result that cancelled has the error of a typical one."""
        sizes = np.abs(self.right)
        usual = sizes[np.isfinite(sizes) & self.differs]
        magnitude: Array = np.maximum(sizes, np.median(usual) if len(usual) else 0)
        return magnitude

    @cached_property
    def noise(self) -> Array:
        """How far rounding alone may move each element."""
        if not self.type.is_float:
            return np.zeros(self.size)
        step = 2.0 ** min(_ROUNDING_BITS - self.type.precision, -6)
        noise: Array = np.maximum(self.magnitude, np.abs(self.given)) * step
        return noise

    @cached_property
    def gross(self) -> Array:
        """The positions of the finite errors that rounding cannot explain."""
        return np.flatnonzero(np.isfinite(self.error) & (np.abs(self.error) > 4 * self.noise))

    def counted(self, where: Array) -> str:
        return f"{np.count_nonzero(where):,} of {len(where):,}"


def mostly(where: Array, least: int = 1) -> bool:
    return len(where) >= least and bool(where.mean() >= 0.9)

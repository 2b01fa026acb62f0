"""The inputs that make a sum betray its order, and the record of a tree."""

from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from conformance.ops.ir.types import Array
from conformance.support.errors import UsageError

Sum = Callable[[Array], float]
Tree = int | tuple["Tree", ...]


class NoFixedOrder(UsageError):
    """No tree of additions gives the function's results."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"the function is not a sum in a fixed order: {evidence}")


class Node(NamedTuple):
    """A summand, or one step that adds its children."""

    least: int  # of the summands under it
    size: int = 1
    children: tuple["Node", ...] = ()

    @staticmethod
    def over(*children: "Node") -> "Node":
        ordered = sorted(children, key=lambda child: child.least)
        return Node(ordered[0].least, sum(child.size for child in ordered), tuple(ordered))

    def steps(self) -> list["Node"]:
        """Lists the additions, each after those that it needs. A tree may be too deep for recursion."""
        found = [self] if self.children else []
        for node in found:
            found.extend(child for child in node.children if child.children)
        return found[::-1]

    def as_tuples(self, names: "range | list[int]") -> Tree:
        made: dict[int, Tree] = dict(enumerate(names))
        for step in self.steps():
            made[step.least] = tuple(made[child.least] for child in step.children)
        return made[self.least]


class Scale(NamedTuple):
    """The powers of two between which the inputs lie."""

    lowest: int
    highest: int

    @property
    def unit(self) -> float:
        return 2.0**self.lowest

    @property
    def huge(self) -> float:
        return 1.5 * 2.0**self.highest  # not a power of two, below which the steps are finer


# Widest first. The narrower ones serve a function that narrows its input, or flushes subnormal halves.
_SCALES = (Scale(-60, 300), Scale(-60, 120), Scale(-24, 15), Scale(-14, 15))


class Probes:
    """Calls a sum of `count` numbers, each time on an array of its own."""

    def __init__(self, function: Sum, count: int, dtype: np.dtype[Any]) -> None:
        self._function, self.count, self.dtype = function, count, dtype
        self.precision = int(np.finfo(dtype).nmant) + 1
        ratios = []
        for self.scale in (scale for scale in _SCALES if scale.highest < np.finfo(dtype).maxexp):
            ratios.append(self.of({}, self.scale.unit) / self.scale.unit)
            if ratios[-1] == count and isfinite(self.of({0: self.scale.huge})):
                return
        raise NoFixedOrder(f"for {count:,} equal summands it gives {ratios[0]:g} times one of them")

    def __call__(self, values: Array) -> float:
        """Gives the sum, rounded to the summands' type."""
        with np.errstate(all="ignore"):
            return float(self.dtype.type(self._function(values.astype(self.dtype))))

    def of(self, given: Mapping[int, float], others: float = 0.0) -> float:
        values = np.full(self.count, others, self.dtype)
        for place, value in given.items():
            values[place] = value
        return self(values)

    def lost(self, first: int, second: int) -> int:
        """Counts the summands that meet a huge number or its negative before those two meet and cancel."""
        huge, unit = self.scale.huge, self.scale.unit
        left = self.of({first: huge, second: -huge}, unit) / unit
        if not (left.is_integer() and 0 <= left <= self.count - 2):
            raise NoFixedOrder(
                f"where summands {first} and {second} cancel, what is left is no sum of some of the others"
            )
        return self.count - int(left)

    def survives(self, first: int, second: int, small: int, bits: int | None = None) -> bool:
        """Says whether one summand, so many bits below two that cancel, is still there afterwards."""
        huge = self.scale.huge
        value = self.scale.unit if bits is None else 2.0 ** (self.scale.highest - bits)
        return self.of({first: huge, second: -huge, small: value}) == value

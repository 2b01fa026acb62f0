"""An operand that is a list of rows. The floats and the arrays in its rows are varied where they stand."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conformance.commands.invariance.nesting import mapped
from conformance.commands.invariance.operands import Layout, Operand
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array


@dataclass(frozen=True, eq=False)
class ListOperand(Operand):
    model: Operand | None = None  # the array with the most axes, whose layouts stand for those of all
    holds_numbers: bool = False  # floats or arrays

    @staticmethod
    def of_rows(rows: list[Any] | tuple[Any, ...]) -> "ListOperand":
        parts = _parts_of(values := _as_rows(rows))
        arrays = [part for part in parts[1:] if part.has_layouts]
        model = max(arrays, key=lambda part: part.values.ndim, default=None)
        holds_numbers = any(part.values.size for part in parts)
        return ListOperand(
            values, "object", type(rows), (0,), bool(model), model=model, holds_numbers=holds_numbers
        )

    @property
    def has_floats(self) -> bool:
        return any(part.has_floats for part in _parts_of(self.values))

    @property
    def is_sparse(self) -> bool:
        return any(part.is_sparse for part in _parts_of(self.values))

    def unreached(self) -> object:
        return mapped(list(self.values), lambda leaf, _: None if Operand.within(leaf, None) else leaf)

    def layouts(self) -> Iterator[Layout]:
        return self.model.layouts() if self.model else iter(())

    def alignments(self) -> Iterator[Layout]:
        return self.model.alignments() if self.model else iter(())

    def laid_out(self, values: Array, layout: Layout) -> Any:
        def moved(leaf: Any, _: str) -> Any:
            if not ((part := Operand.within(leaf, None)) and part.has_layouts):
                return leaf
            axes = layout.axes and tuple(axis for axis in layout.axes if axis < part.values.ndim)
            return part.laid_out(part.values, layout._replace(axes=axes))

        rows: Any = deepcopy(list(values))
        return self.convert(rows if layout == Layout() else mapped(rows, moved))

    def made_up(self, values: Array, stream: Stream, dense: bool = False) -> Array:
        return _changed(values, lambda part: part.made_up(part.values, stream, dense))

    def enlarged(self, values: Array) -> Array:
        return _changed(values, lambda part: part.enlarged(part.values))

    def filled(self, values: Array, number: float) -> Array:
        return _changed(values, lambda part: part.filled(part.values, number))


def _as_rows(rows: list[Any] | tuple[Any, ...]) -> Array:
    return np.fromiter(rows, object, len(rows))


def _part(leaf: Any) -> Operand | None:
    return Operand.within(np.asarray(leaf) if isinstance(leaf, np.inexact) else leaf, None)


def _parts_of(rows: Array) -> list[Operand]:
    """Gives all of Python's floats as one array, and then each array that the rows hold."""
    floats, parts = list[float](), list[Operand]()

    def note(leaf: Any, _: str) -> Any:
        if type(leaf) is float:
            floats.append(leaf)
        elif part := _part(leaf):
            parts.append(part)
        return leaf

    mapped(list(rows), note)
    return [Operand(np.array(floats, np.float64), "float64", np.asarray, (0,)), *parts]


def _changed(rows: Array, change: Callable[[Operand], Array]) -> Array:
    next_float = partial(next, iter(change(_parts_of(rows)[0]).tolist()))

    def replaced(leaf: Any, _: str) -> Any:
        if type(leaf) is float:
            return next_float()
        if not ((part := _part(leaf)) and part.has_floats):
            return leaf
        return change(part)[()] if isinstance(leaf, np.inexact) else part.laid_out(change(part), Layout())

    return _as_rows(mapped(list(rows), replaced))

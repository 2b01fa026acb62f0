"""The function with its operands, as it is sent to a worker, and the one way in which it is called there."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from math import nan
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.functions.worker import raised
from conformance.commands.invariance.operands import Layout, Operand
from conformance.commands.invariance.values import Outputs, Value, outputs_in, value_of
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported, UsageError, quoted

# Every batch is a list of rows of the pool: made-up rows, then given ones, and last these three.
MADE_UP_ROWS = 64
ODD_ROWS = {"zeros": -3, "256 times as large": -2, "NaNs": -1}
_MOST_GIVEN_ROWS = 4096


class Summands(NamedTuple):
    """Stands in for the float operands, to see the order of a sum. The rest of them are ones."""

    operand: int
    axes: tuple[
        int, ...
    ]  # along which it holds the values, which are the same at each place along the others
    zeros: tuple[int, ...]  # the operands that are zeros instead, such as a bias
    values: Array


class Call(NamedTuple):
    sample: int = 0  # 0 for the given values, and any other for made-up ones
    rows: Array | None = None  # of the pool, in place of the batched operands
    layouts: Mapping[int, Layout] = {}
    summands: Summands | None = None


class Subject:
    def __init__(self, function: Callable[..., Any], given: Sequence[Any], batched: Sequence[int], seed: int):
        self.function, self.batched, self._seed = function, tuple(batched), seed
        self.operands: dict[int, Operand] = {}
        for place, value in enumerate(given):
            try:
                operand = Operand.of(value, function)
            except (TypeError, BufferError) as error:
                raise UsageError(f"operand {place} cannot be copied: {error}") from None
            if place in batched and isinstance(value, list | tuple):
                operand = Operand.of_list(value)
            if place in batched and not (operand and operand.values.ndim and len(operand.values)):
                raise UsageError(f"operand {place} is batched, so it needs one row or more: {quoted(value)}")
            if operand:
                self.operands[place] = operand
        self._plain = [None if place in self.operands else value for place, value in enumerate(given)]
        if len(sizes := {len(self.operands[place].values) for place in batched}) > 1:
            raise UsageError(f"the batched operands must have the same number of rows, not {sorted(sizes)}")
        self.batch_size = max(sizes, default=0)
        self.given_rows = MADE_UP_ROWS + np.arange(min(self.batch_size, _MOST_GIVEN_ROWS))
        self.row_bytes = sum(self.operands[place].values[:1].nbytes for place in batched)
        self._sample = 0, {place: operand.values for place, operand in self.operands.items()}

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return str(getattr(function, "__name__", type(function).__name__))

    @cached_property
    def _pool(self) -> dict[int, Array]:
        pool = {}
        for place in self.batched:
            given = (operand := self.operands[place]).values[:_MOST_GIVEN_ROWS]
            models = given[np.arange(MADE_UP_ROWS) % len(given)]
            made_up = operand.made_up(models, Stream("rows", self._seed, place))
            odd = operand.filled(given[:1], 0), operand.enlarged(made_up[:1]), operand.filled(given[:1], nan)
            pool[place] = np.concatenate([made_up, given, *odd], dtype=given.dtype)
        return pool

    def _values_for(self, call: Call) -> dict[int, Array]:
        if self._sample[0] != call.sample:
            self._sample = (
                call.sample,
                {
                    place: x.made_up(x.values, Stream(self._seed, call.sample, place))
                    if call.sample
                    else x.values
                    for place, x in self.operands.items()
                },
            )
        values = dict(self._sample[1])
        if call.rows is not None:
            values |= {place: rows[call.rows] for place, rows in self._pool.items()}
        if summands := call.summands:
            values = {at: self.operands[at].filled(x, at not in summands.zeros) for at, x in values.items()}
            shape = values[summands.operand].shape
            along = [n if axis in summands.axes else 1 for axis, n in enumerate(shape)]
            values[summands.operand] = np.broadcast_to(summands.values.reshape(along), shape)
        return values

    def call(self, call: Call, watched: Sequence[int] | None) -> Outputs:
        """Calls the function on new copies of its operands, and copies what it gives before it can change.

        The watched operands count as outputs. With None, those do that the function changed.
        """
        values, arguments = self._values_for(call), deepcopy(self._plain)
        for place, operand in self.operands.items():
            own = deepcopy(values[place]) if values[place].dtype.hasobject else values[place]
            arguments[place] = operand.laid_out(own, call.layouts.get(place, Layout()))
        try:
            returned = self.function(*arguments)
        except BaseException as error:
            raise raised(error) from None
        if returned is None:
            raise Unsupported("no-output", "it returned None; if it works in place, return what it wrote")
        try:
            outputs = dict(outputs_in(returned))
        except TypeError as error:
            raise Unsupported("no-output", str(error)) from None
        for place in self.operands if watched is None else watched:
            if not values[place].dtype.hasobject:
                after = value_of(arguments[place])
                if watched or not after.same_as(Value(after.kind, values[place])):
                    outputs[operand_name(place)] = after
        return outputs

    def element(self, call: Call, watched: Sequence[int], name: str, index: tuple[int, ...]) -> float:
        """Gives one number of an output, or NaN if there is none at that place."""
        try:
            return float(self.call(call, watched)[name].array[index].real)
        except LookupError:
            return nan


def operand_name(place: int) -> str:
    return f"operand {place}"

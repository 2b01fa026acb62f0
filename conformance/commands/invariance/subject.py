"""The function with its operands, as it is sent to a worker, and the one way in which it is called there."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from math import nan
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.functions.shipping import ship
from conformance.backends.functions.worker import raised
from conformance.commands.invariance.lists import ListOperand
from conformance.commands.invariance.nesting import holds_an_array, is_list_of_floats, mapped
from conformance.commands.invariance.operands import Layout, Operand
from conformance.commands.invariance.values import Outputs, Value, outputs_in, value_of
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported, UsageError, quoted
from conformance.support.interruption import Interrupted

# A batch is a list of the pool's rows: dense made-up rows, other made-up rows, given ones, and these three.
MADE_UP_ROWS = 64  # of each of the two sorts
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
    sample: int = 0  # 0 for the given values, and any other for made-up ones, which below 0 are dense
    rows: Array | None = None  # of the pool, in place of the batched operands
    layouts: Mapping[int, Layout] = {}
    summands: Summands | None = None


class _Slot:
    """Marks the place of an operand among the arguments."""


class Subject:
    """`operands` has each array by its place. Those inside containers are numbered on from the last."""

    def __init__(self, function: Callable[..., Any], given: Sequence[Any], batched: Sequence[int], seed: int):
        self.function, self.batched, self._seed = function, tuple(batched), seed
        self.operands: dict[int, Operand] = {}
        self.names: dict[int, str] = {}
        self._slots: dict[int, _Slot] = {}
        self._arguments: list[Any] = [None] * len(given)
        for place, value in enumerate(given):
            name = f"operand {place}"
            try:
                operand = Operand.of(value, function)
            except (TypeError, BufferError) as error:
                raise UsageError(f"{name} cannot be copied: {error}") from None
            if (place in batched and isinstance(value, list | tuple)) or is_list_of_floats(value):
                operand = ListOperand.of_rows(value)
            if place in batched and not (operand and operand.values.ndim and len(operand.values)):
                raise UsageError(f"{name} is batched, so it needs one row or more: {quoted(value)}")
            self._arguments[place] = (
                self._slot(place, name, operand)
                if operand
                else mapped(value, self._nested, name, is_list_of_floats)
            )
        if len(sizes := {len(self.operands[place].values) for place in batched}) > 1:
            raise UsageError(f"the batched operands must have the same number of rows, not {sorted(sizes)}")
        self.batch_size = max(sizes, default=0)
        self.given_rows = 2 * MADE_UP_ROWS + np.arange(min(self.batch_size, _MOST_GIVEN_ROWS))
        self.row_bytes = sum(self.operands[place].values[:1].nbytes for place in batched)
        self._sample = 0, {place: operand.values for place, operand in self.operands.items()}

    def _slot(self, place: int, name: str, operand: Operand) -> _Slot:
        self.operands[place], self.names[place], self._slots[place] = operand, name, _Slot()
        return self._slots[place]

    def _nested(self, leaf: Any, name: str) -> Any:
        operand = (
            ListOperand.of_rows(leaf) if is_list_of_floats(leaf) else Operand.within(leaf, self.function)
        )
        return self._slot(len(self._arguments) + len(self.operands), name, operand) if operand else leaf

    def out_of_reach(self) -> list[str]:
        """Names whatever holds an array that can be neither varied nor watched."""
        holders = {"the function": self.function} | {f"operand {n}": x for n, x in enumerate(self._arguments)}
        holders |= {self.names[place]: operand.unreached() for place, operand in self.operands.items()}
        return [name for name, holder in holders.items() if holds_an_array(holder)]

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
            dense = operand.made_up(models, Stream("dense rows", self._seed, place), dense=True)
            odd = operand.filled(given[:1], 0), operand.enlarged(made_up[:1]), operand.filled(given[:1], nan)
            pool[place] = np.concatenate([dense, made_up, given, *odd], dtype=given.dtype)
        return pool

    def _values_for(self, call: Call) -> dict[int, Array]:
        if self._sample[0] != call.sample:
            self._sample = (
                call.sample,
                {
                    place: x.made_up(x.values, Stream(self._seed, call.sample, place), call.sample < 0)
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

    def call(self, call: Call) -> Outputs:
        """Calls the function on new copies of its operands, and copies what it gives before it can change.

        Each array that it changes counts as an output.
        """
        values = self._values_for(call)
        copies = {
            at: x.laid_out(values[at], call.layouts.get(at, Layout())) for at, x in self.operands.items()
        }
        arguments = deepcopy(self._arguments, {id(self._slots[at]): copy for at, copy in copies.items()})
        lists = {
            place: ship(copies[place])
            for place, operand in self.operands.items()
            if isinstance(operand, ListOperand) and operand.holds_numbers
        }
        try:
            returned = self.function(*arguments)
        except (KeyboardInterrupt, Interrupted):
            raise
        except BaseException as error:
            raise raised(error) from None
        if returned is None:
            raise Unsupported("no-output", "it returned None; if it works in place, return what it wrote")
        try:
            outputs = dict(outputs_in(returned))
        except TypeError as error:
            raise Unsupported("no-output", str(error)) from None
        for place in (place for place, before in lists.items() if ship(copies[place]) != before):
            raise Unsupported(
                "no-output",
                f"it changes {self.names[place]}, a list, which cannot be compared; pass an array",
            )
        for place in (place for place in self.operands if not values[place].dtype.hasobject):
            if not (after := value_of(copies[place])).same_as(Value(after.kind, values[place])):
                outputs[self.names[place]] = after
        return outputs

    def comparable(self, *sides: tuple[Call, Outputs]) -> list[Outputs]:
        """Gives each call's outputs, with every operand that any of the calls changed."""
        changed = {at: name for at, name in self.names.items() if any(name in x for _, x in sides)}
        return [outputs | self._as_passed(call, changed, outputs) for call, outputs in sides]

    def _as_passed(self, call: Call, names: Mapping[int, str], outputs: Outputs) -> Outputs:
        missing = {place: name for place, name in names.items() if name not in outputs}
        values = self._values_for(call) if missing else {}
        return {name: Value(self.operands[place].kind, values[place]) for place, name in missing.items()}

    def element(self, call: Call, name: str, index: tuple[int, ...]) -> float:
        """Gives one number of an output, or NaN if there is none at that place."""
        outputs = self.call(call)
        try:
            return float((outputs | self._as_passed(call, self.names, outputs))[name].array[index].real)
        except LookupError:
            return nan

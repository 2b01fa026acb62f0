"""Holds each row of a kernel's outputs to be the same in batches of every size, and in another place."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.backends.interface import Device
from conformance.backends.source import Extent
from conformance.commands.batch_sizes import ROWS_AT_A_SIZE, batch_sizes
from conformance.commands.check.chance import Side, lapses
from conformance.commands.check.differences import compared, differ
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.outputs import Typed
from conformance.commands.check.seen import POISON, Output
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Failed, Outcome, Passed, Undecided, no_answer
from conformance.support.errors import DeviceError, UsageError

_COST_OF_EMULATION = 1 << 14  # a row counts as so many, which leaves fewer sizes


def _windows(size: int, whole: int) -> Iterator[Array]:
    """Deals rows into batches of one size, since two orders often round one row alike."""
    starts = {min(start, whole - size) for start in (*range(0, min(whole, ROWS_AT_A_SIZE), size), whole)}
    return (np.arange(start, start + size) for start in sorted(starts))


class BatchCheck:
    """Goes up through the sizes, and holds each row to the bytes that it had when it first ran."""

    def __init__(self, launcher: Launcher, outputs: dict[str, Output], device: Device) -> None:
        layout, self._device = launcher.layout, device
        self._launcher, self._whole = launcher, layout.request.max_batch or 0
        self._outputs = outputs  # those that have rows
        self._group: Extent = next(iter(outputs.values())).group
        self._rows = {name: self._by_row(output).copy() for name, output in self._outputs.items()}
        self._first_size = np.zeros(self._whole, np.int64)  # of the batch in which each row first ran
        self._first_start = np.zeros(self._whole, np.int64)  # the row with which that batch starts
        self._cases = dict.fromkeys(self._outputs, 0)
        self._failures: dict[str, Failed] = {}
        row_bytes = sum(layout.arguments[n].size for n in layout.batched) // self._whole
        cost = 1 if device.is_real else _COST_OF_EMULATION
        self._sizes = [1, *batch_sizes(self._whole, row_bytes * cost)]

    def _by_row(self, output: Output) -> Array:
        return output.values.reshape(self._whole, -1)

    def outcomes(self) -> list[tuple[str, str, Outcome]]:
        tried, size = list[int](), self._whole
        try:
            self._move_rows()
            for size in self._sizes:
                if len(self._failures) < len(self._outputs) and self._can_launch(size):
                    for rows in _windows(size, self._whole):
                        self._hold(rows, tried)
                    tried.append(size)
        except DeviceError as error:
            stopped = replace(no_answer(error), message=f"in a batch of {size} rows, {error}")
            return [("batch", "", stopped), *(("batch", *failure) for failure in self._failures.items())]
        return [
            ("batch", name, self._failures.get(name) or self._summary(name, tried))
            for name, output in self._outputs.items()
            if "repeat" not in output.findings
        ]

    def _can_launch(self, size: int) -> bool:
        try:
            self._launcher.with_rows(self._group, np.arange(size))
        except UsageError:  # so many rows do not fill whole groups
            return False
        return True

    def _launch(self, rows: Array) -> dict[str, Array]:
        return self._launcher.launch(self._launcher.with_rows(self._group, rows), POISON)

    def _run(self, rows: Array) -> dict[str, Array]:
        outputs = self._launch(rows)
        return {
            name: outputs[name].reshape(len(rows), -1) for name in self._outputs if name not in self._failures
        }

    def _rule_out_chance(self, name: str, row: int, *batches: tuple[Array, Array]) -> None:
        """Launches again the batches that differ in a row. Each is given with that row's bytes."""

        def own(rows: Array) -> dict[str, Array]:
            return {name: self._launch(rows)[name].reshape(len(rows), -1)[rows == row].ravel()}

        sides = [Side.of({name: values}, partial(own, rows)) for rows, values in batches]
        if any(lapses(self._device, *sides)):
            sentence = f"the bytes of row {row} change from one run to the next"
            (_, first), (_, other) = batches
            self._outputs[name].hold(first, other, "repeat", sentence)

    def _fail(self, name: str, expected: Array, actual: Array, cause: str, sentence: str) -> Failed:
        outcome = compared(Typed(self._outputs[name].type, expected), actual.ravel(), cause, sentence)
        assert isinstance(outcome, Failed)
        return outcome

    def _move_rows(self) -> None:
        """Runs the whole batch in another order, so that a row's place is not blamed on the size."""
        rows = np.roll(np.arange(self._whole), 1)
        for name, actual in self._run(rows).items():
            if (changed := differ(expected := self._rows[name][rows], actual)).any():
                at = int(changed.any(axis=1).argmax())
                whole = np.arange(self._whole)
                self._rule_out_chance(name, rows[at], (whole, expected[at]), (rows, actual[at]))
                sentence = f"a row's bytes change when a batch of {self._whole} is moved by one place"
                self._failures[name] = self._fail(name, expected, actual, "batch-place", sentence)

    def _hold(self, rows: Array, tried: list[int]) -> None:
        size, is_new = len(rows), self._first_size[rows] == 0
        self._first_size[rows[is_new]], self._first_start[rows[is_new]] = size, rows[0]
        for name, actual in self._run(rows).items():
            self._rows[name][rows[is_new]] = actual[is_new]
            self._cases[name] += actual[~is_new].size
            if (changed := differ(expected := self._rows[name][rows], actual)).any():
                row = rows[at := int(changed.any(axis=1).argmax())]
                earlier = self._first_start[row] + np.arange(self._first_size[row])
                self._rule_out_chance(name, row, (earlier, expected[at]), (rows, actual[at]))
                before = int(self._first_size[rows[changed.any(axis=1)]].max())
                before = (
                    tried[-1] if tried and rows[-1] < ROWS_AT_A_SIZE else before
                )  # these ran at every size
                sentence = f"a row's bytes change as the batch goes from {before} rows to {size}"
                failure = self._fail(name, expected, actual, "batch-size", sentence)
                self._failures[name] = replace(failure, batch_size=size)

    def _summary(self, name: str, tried: list[int]) -> Passed | Undecided:
        if len(tried) < 2:
            remedy = "round the threads up, as in --global '(batch+63)//64*64', or give --groups"
            return Undecided(
                reason="unsupported-size", message=f"no smaller batch fills whole groups; {remedy}"
            )
        if len(tried) == self._whole:
            return Passed(cases=self._cases[name], message=f"every size from 1 to {self._whole:,} was tried")
        message = f"{len(tried):,} sizes from {tried[0]:,} to {tried[-1]:,} were tried"
        return Passed(cases=self._cases[name], message=message)

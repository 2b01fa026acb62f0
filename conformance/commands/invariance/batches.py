"""Holds each row's bytes to be the same whatever the batch's size, the row's place, and its neighbours."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformance.commands.invariance.changes import Change, change_between, elements_in, with_trees
from conformance.commands.invariance.request import DEFAULT_MAX_BATCH
from conformance.commands.invariance.runner import Run, Runner, refusable, require_substance
from conformance.commands.invariance.subject import ODD_ROWS, Call
from conformance.commands.invariance.values import NOTHING, Outputs, Value
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import Unsupported

_ROWS_AT_A_SIZE = 128  # the fewest compared, since two orders often round one row alike
_MIXED_SIZES = (2, 3, 7, 17, 64, 67, 259, 1031)  # at which rows are moved, and get other neighbours


def _batch(rows: Array, words: str = "") -> Run:
    return Run(words or f"in a batch of {len(rows)}", Call(rows=rows))


def _by_row(outputs: Outputs, run: Run, size: int) -> Outputs:
    for name, value in outputs.items():
        if value.kind != NOTHING and value.array.shape[:1] != (size,):
            raise Unsupported(
                "no-batch-axis", f"{run.words}, {name} is {value}, whose first axis is not the batch's"
            )
    return outputs


def _outputs(runner: Runner, rows: Array) -> Outputs:
    return _by_row(runner.outputs(run := _batch(rows)), run, len(rows))


def _only(outputs: Outputs, places: Array) -> Outputs:
    return {name: value.rows(places) for name, value in outputs.items()}


def _batches(runner: Runner, size: int) -> Iterator[Array]:
    """Deals the pool's rows into batches of one size, until enough have had a turn."""
    for start in range(0, min(len(runner.rows), _ROWS_AT_A_SIZE), size):
        yield runner.rows[(start + np.arange(size)) % len(runner.rows)]
    if size == runner.subject.batch_size:
        yield np.resize(runner.subject.given_rows, size)


class _Found(NamedTuple):
    rows: Array
    change: Change


class _SizeSearch:
    """Compares rows in batches with the same rows alone."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.cases = runner, 0
        self.alone = [_outputs(runner, row) for row in runner.rows[:, None]]
        forms = {str([(name, str(value)) for name, value in sorted(each.items())]) for each in self.alone}
        if len(forms) > 1:
            raise Unsupported(
                "no-batch-axis", "rows that are alone give results of different shapes or types"
            )
        self._table = {
            name: Value(kind, np.concatenate([each[name].array for each in self.alone], dtype=array.dtype))
            for name, (kind, array) in self.alone[0].items()
        }

    def among(self, rows: Array) -> _Found | None:
        expected = _only(self._table, rows - self._runner.rows[0])
        self.cases += elements_in(expected)
        change = change_between(expected, _outputs(self._runner, rows))
        return _Found(rows, change) if change else None

    def at(self, size: int) -> _Found | None:
        return next(filter(None, map(self.among, _batches(self._runner, size))), None)

    def least(self, found: _Found, cleared: list[int]) -> tuple[_Found, int]:
        """Looks below a size that fails, and gives the least, with the size up to which all were tried.

        A change may touch only one place in the batch. So the row that showed it fills every place, if it
        shows it there too, and the sizes that were cleared with other rows are tried again.
        """
        row = found.rows[(found.change.element or (0,))[0]]
        is_witness = self.among(np.full(len(found.rows), row)) is not None

        def at(size: int) -> _Found | None:
            return self.among(np.full(size, row)) if is_witness else self.at(size)

        low = max(cleared, default=1)
        while len(found.rows) - low > 1:
            smaller = at(middle := (low + len(found.rows)) // 2)
            found, low = (smaller, low) if smaller else (found, middle)
        reach = len(found.rows) - 1
        if not self._runner.request.every_size:
            reach = min(reach, DEFAULT_MAX_BATCH)
        again = sorted(set(range(2, reach + 1)).difference(() if is_witness else cleared))
        found = next(filter(None, map(at, again)), found)
        return found, min(reach, len(found.rows) - 1)


def vary_size(runner: Runner) -> Passed | Failed:
    sizes = runner.request.batch_sizes(runner.subject)
    with refusable():
        search = _SizeSearch(runner)
        for count, size in enumerate(sizes):
            if found := search.at(size):
                return _size_failure(runner, search, found, sizes[:count])
    require_substance(search.alone)
    every = next((count + 1 for count, size in enumerate(sizes) if size != count + 2), sizes[-1])
    rest = f", and {len(sizes) + 1 - every:,} more up to {sizes[-1]:,}" * (every < sizes[-1])
    return Passed(cases=search.cases, message=f"every size from 1 to {every:,} was tried{rest}")


def _size_failure(runner: Runner, search: _SizeSearch, found: _Found, cleared: list[int]) -> Failed:
    try:
        with refusable():
            found, reach = search.least(found, cleared)
    except Unsupported:  # a smaller size was refused, and the change stands
        reach = 1
    (rows, change), size = found, len(found.rows)
    words = f"changes in a batch of {size} rows from what each row gives alone"
    if size > 2 and reach == size - 1:
        words = f"is the same in every batch of up to {reach} rows, and changes in a batch of {size}"
    elif size > 2:
        words += " (some smaller sizes were not tried)"
    failure = replace(change.failure("batch-size", words), batch_size=size)
    if (index := change.element) is None:
        return failure
    alone = _batch(rows[index[0], None], "alone"), (0, *index[1:])
    return with_trees(runner, failure, change.name, alone, (_batch(rows), index))


class _Remix(NamedTuple):
    """Another batch of the same size, in which some of the rows stand again."""

    words: str
    rows: Array
    before: Array  # their places in the usual batch
    after: Array


def _moves(runner: Runner, rows: Array) -> Iterator[_Remix]:
    places = np.arange(len(rows))
    for words, order in (("reversed", places[::-1]), ("moved by one place", np.roll(places, 1))):
        yield _Remix(f"with the rows {words}", rows[order], order, places)


def _neighbours(runner: Runner, rows: Array) -> Iterator[_Remix]:
    places, pool = np.arange(len(rows)), runner.rows
    others = {
        "other rows": pool[(rows - pool[0] + len(pool) // 2 + 1) % len(pool)],
        "copies of one row": rows[0],
    }
    for words, other in (others | {f"rows that are {name}": row for name, row in ODD_ROWS.items()}).items():
        for kept in (places[::2], places[1::2], places[:1]):
            yield _Remix(f"among {words}", np.where(np.isin(places, kept), rows, other), kept, kept)


def _remixed(runner: Runner, cause: str) -> Passed | Failed:
    limit, cases, compared = runner.request.max_batch, 0, []
    sizes = sorted(size for size in {*_MIXED_SIZES, runner.subject.batch_size, limit} if 2 <= size <= limit)
    for rows in (rows for size in sizes for rows in _batches(runner, size)):
        compared.append(usual := _outputs(runner, rows))
        for remix in (_moves if cause == "batch-place" else _neighbours)(runner, rows):
            run = _batch(remix.rows, f"{remix.words} in a batch of {len(rows)}")
            if (outputs := runner.if_taken(run) if remix.rows.min() < 0 else runner.outputs(run)) is None:
                continue
            expected = _only(usual, remix.before)
            cases += elements_in(expected)
            if change := change_between(expected, _only(_by_row(outputs, run, len(rows)), remix.after)):
                failure = change.failure(cause, f"changes {run.words}")
                if (index := change.element) is None:
                    return failure
                before, after = int(remix.before[index[0]]), int(remix.after[index[0]])
                return with_trees(
                    runner,
                    failure,
                    change.name,
                    (_batch(rows, f"at place {before} of {len(rows)}"), (before, *index[1:])),
                    (run._replace(words=f"at place {after}, {remix.words}"), (after, *index[1:])),
                )
    require_substance(compared)
    return Passed(cases=cases, message=f"batches of {', '.join(map(str, sizes))} were tried")


def vary_place(runner: Runner) -> Passed | Failed:
    with refusable():
        return _remixed(runner, "batch-place")


def vary_neighbours(runner: Runner) -> Passed | Failed:
    with refusable():
        return _remixed(runner, "batch-neighbours")

"""Holds each row's bytes to be the same whatever the batch's size, the row's place, and its neighbours."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from conformance.commands.batch_sizes import ROWS_AT_A_SIZE
from conformance.commands.invariance.changes import Change, change_between, elements_in, with_trees
from conformance.commands.invariance.request import DEFAULT_MAX_BATCH
from conformance.commands.invariance.runner import Run, Runner, refusable, require_substance
from conformance.commands.invariance.subject import MADE_UP_ROWS, ODD_ROWS, Call
from conformance.commands.invariance.values import NOTHING, Outputs, Value
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import Unsupported

MIXED_SIZES = (2, 3, 7, 17, 64, 67, 259, 1031)  # at which rows are moved, and get other neighbours
_MOST_TOP_SIZES = 16
_LAST_ROWS = 61  # a prime, so that sizes a block apart end in different rows


def _batch(sample: int, rows: Array, words: str = "") -> Run:
    return Run(words or f"in a batch of {len(rows)}", Call(sample, rows))


def _beside(sample: int) -> str:
    return ", with made-up values in the unbatched operands" * bool(sample)


def _by_row(runner: Runner, outputs: Outputs, run: Run, size: int) -> Outputs:
    for place, name in runner.subject.names.items():
        if name in outputs and place not in runner.subject.batched:
            raise Unsupported("no-batch-axis", f"{run.words}, it changes {name}, which is not batched")
    for name, value in outputs.items():
        if value.kind != NOTHING and value.array.shape[:1] != (size,):
            raise Unsupported(
                "no-batch-axis", f"{run.words}, {name} is {value}, whose first axis is not the batch's"
            )
    return outputs


def _outputs(runner: Runner, sample: int, rows: Array) -> Outputs:
    return _by_row(runner, runner.outputs(run := _batch(sample, rows)), run, len(rows))


def _only(outputs: Outputs, places: Array) -> Outputs:
    return {name: value.rows(places) for name, value in outputs.items()}


def _batches(runner: Runner, size: int) -> Iterator[Array]:
    """Deals the pool's rows into batches of one size, until enough have had a turn."""
    pool = runner.rows
    wanted = ROWS_AT_A_SIZE + np.count_nonzero(pool < MADE_UP_ROWS)  # dense rows displace no others
    for start in range(0, min(len(pool), int(wanted)), size):
        rows = pool[(start + np.arange(size)) % len(pool)]
        # A long batch ends in made-up rows, since the given ones may add up alike in any order.
        yield np.roll(rows, -1 - size % _LAST_ROWS) if size > MADE_UP_ROWS else rows
    if size == runner.subject.batch_size:
        yield np.resize(runner.subject.given_rows, size)


def _turns(runner: Runner, size: int) -> Iterator[Array]:
    """Puts each of the pool's first rows, which are the made-up ones, in every place of a batch."""
    rows = runner.rows[:MADE_UP_ROWS]
    for start in range(len(rows)):
        yield rows[(start + np.arange(size)) % len(rows)]


def _edges(runner: Runner, limit: int) -> list[int]:
    """Lists the sizes at which a change in one place alone might have no other size at which to show.

    They are the last ones, since few lie above a threshold that is near the limit, and those that start
    another block.
    """
    top = min(_MOST_TOP_SIZES, max(1, DEFAULT_MAX_BATCH // limit))
    blocks = [(1 << shift) + 1 for shift in range(min(limit, DEFAULT_MAX_BATCH).bit_length())]
    sizes = {*blocks, runner.subject.batch_size, *range(limit - top + 1, limit + 1)}
    return sorted(size for size in sizes if 2 <= size <= limit)


class _Found(NamedTuple):
    rows: Array
    change: Change
    sample: int


class _SizeSearch:
    """Compares rows in batches with the same rows alone, for one sample of the unbatched operands."""

    def __init__(self, runner: Runner, sample: int) -> None:
        self._runner, self._sample, self.cases = runner, sample, 0
        self._cleared, self._turned = set[int](), set[int]()
        sides = [(Call(sample, row), _outputs(runner, sample, row)) for row in runner.rows[:, None]]
        self.alone = [outputs for _, outputs in sides]
        alone = runner.subject.comparable(*sides)
        if len({str([(name, str(value)) for name, value in sorted(each.items())]) for each in alone}) > 1:
            raise Unsupported(
                "no-batch-axis", "rows that are alone give results of different shapes or types"
            )
        self._table = {
            name: Value(kind, np.concatenate([each[name].array for each in alone], dtype=array.dtype))
            for name, (kind, array) in alone[0].items()
        }

    def among(self, rows: Array) -> _Found | None:
        call, expected = Call(self._sample, rows), _only(self._table, rows - self._runner.rows[0])
        self.cases += elements_in(expected)
        both = (call, expected), (call, _outputs(self._runner, self._sample, rows))
        change = change_between(*self._runner.subject.comparable(*both))
        return _Found(rows, change, self._sample) if change else None

    def at(self, size: int) -> _Found | None:
        return self._first(size, _batches(self._runner, size), self._cleared)

    def in_every_place(self, size: int) -> _Found | None:
        return self._first(size, _turns(self._runner, size), self._turned)

    def _first(self, size: int, batches: Iterator[Array], cleared: set[int]) -> _Found | None:
        if size not in cleared and (found := next(filter(None, map(self.among, batches)), None)):
            return found
        cleared.add(size)
        return None

    def up_to(self, limit: int) -> _Found | None:
        sizes = (size for size in self._runner.request.batch_sizes(self._runner.subject) if size <= limit)
        tries = chain(map(self.at, sizes), map(self.in_every_place, _edges(self._runner, limit)))
        return next(filter(None, tries), None)

    def below(self, found: _Found) -> _Found | None:
        """Looks for a smaller size that fails, and gives None only if it has tried all within reach.

        A change may touch only one place in the batch. So the row that showed it fills every place, if it
        shows it there too, and the sizes that were cleared with other rows are tried again.
        """
        size, row = len(found.rows), found.rows[(found.change.element or (0,))[0]]
        is_witness = found.sample == self._sample and self.among(np.full(size, row)) is not None

        def at(size: int) -> _Found | None:
            return self.among(np.full(size, row)) if is_witness else self.at(size)

        low, least = 1, found
        while len(least.rows) - low > 1:
            middle = (low + len(least.rows)) // 2
            smaller = at(middle) or (None if is_witness else self.in_every_place(middle))
            least, low = (smaller, low) if smaller else (least, middle)
        if least is not found:
            return least
        again = map(at, range(2, _reach(self._runner, size) + 1))
        return next(filter(None, again), None) or self.up_to(size - 1)


def _reach(runner: Runner, size: int) -> int:
    """Gives the size up to which all are tried, below one that fails."""
    return size - 1 if runner.request.every_size else min(size - 1, DEFAULT_MAX_BATCH)


def vary_size(runner: Runner) -> Passed | Failed:
    sizes, searches = runner.request.batch_sizes(runner.subject), dict[int, _SizeSearch]()
    with refusable():
        for sample in runner.batch_samples:
            searches[sample] = _SizeSearch(runner, sample)
            if found := searches[sample].up_to(runner.request.max_batch):
                return _size_failure(runner, searches, found)
    require_substance(outputs for search in searches.values() for outputs in search.alone)
    every = next((count + 1 for count, size in enumerate(sizes) if size != count + 2), sizes[-1])
    rest = f", and {len(sizes) + 1 - every:,} more up to {sizes[-1]:,}" * (every < sizes[-1])
    cases = sum(search.cases for search in searches.values())
    return Passed(cases=cases, message=f"every size from 1 to {every:,} was tried{rest}")


def _size_failure(runner: Runner, searches: dict[int, _SizeSearch], found: _Found) -> Failed:
    try:
        with refusable():
            for sample in sorted(runner.batch_samples, key=lambda sample: sample != found.sample):
                search = searches.get(sample) or _SizeSearch(runner, sample)
                while smaller := search.below(found):
                    found = smaller
        reach = _reach(runner, len(found.rows))
    except Unsupported:  # a smaller size was refused, and the change stands
        reach = 1
    (rows, change, sample), size = found, len(found.rows)
    words = f"changes in a batch of {size} rows from what each row gives alone"
    if size > 2 and reach == size - 1:
        words = f"is the same in every batch of up to {reach} rows, and changes in a batch of {size}"
    elif size > 2:
        words += " (some smaller sizes were not tried)"
    failure = replace(change.failure("batch-size", words + _beside(sample)), batch_size=size)
    if (index := change.element) is None:
        return failure
    alone = _batch(sample, rows[index[0], None], "alone"), (0, *index[1:])
    return with_trees(runner, failure, change.name, alone, (_batch(sample, rows), index))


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
    sizes = sorted(size for size in {*MIXED_SIZES, runner.subject.batch_size, limit} if 2 <= size <= limit)
    batches = [rows for size in sizes for rows in _batches(runner, size)]
    for sample, rows in product(runner.batch_samples, batches):
        compared.append(usual := _outputs(runner, sample, rows))
        for remix in (_moves if cause == "batch-place" else _neighbours)(runner, rows):
            run = _batch(sample, remix.rows, f"{remix.words} in a batch of {len(rows)}")
            if (outputs := runner.if_taken(run) if remix.rows.min() < 0 else runner.outputs(run)) is None:
                continue
            both = (Call(sample, rows), usual), (run.call, _by_row(runner, outputs, run, len(rows)))
            expected, actual = map(_only, runner.subject.comparable(*both), (remix.before, remix.after))
            cases += elements_in(expected)
            if change := change_between(expected, actual):
                failure = change.failure(cause, f"changes {run.words}{_beside(sample)}")
                if (index := change.element) is None:
                    return failure
                before, after = int(remix.before[index[0]]), int(remix.after[index[0]])
                return with_trees(
                    runner,
                    failure,
                    change.name,
                    (_batch(sample, rows, f"at place {before} of {len(rows)}"), (before, *index[1:])),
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

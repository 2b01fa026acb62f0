"""Pairs the steps of two runs, which may differ in number and in order."""

from array import array
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, zip_longest
from operator import attrgetter
from typing import NamedTuple

from conformance.commands.trace.sides import Side
from conformance.commands.trace.steps import Step
from conformance.report.timeline import State

ROWS_OF_CONTEXT = 4

_Key = Callable[[Step], Hashable]
_CALL, _INPUTS, _NAME, _OUTCOME = map(attrgetter, ("call", "inputs", "name", "outcome"))


class Row(NamedTuple):
    """A step of each run, or of only one. Each number is a place among its run's steps."""

    steps: tuple[Step | None, Step | None]
    numbers: tuple[int | None, int | None]

    @property
    def step(self) -> Step:
        return next(filter(None, self.steps))

    @property
    def state(self) -> State:
        first, other = self.steps
        if not (first and other):
            return "unpaired"
        return (
            "same"
            if first.outcome == other.outcome
            else "origin"
            if first.inputs == other.inputs
            else "differs"
        )


@dataclass
class Alignment:
    """The steps that agree from the start are only counted, so two runs that agree take little memory."""

    early: "array[int]" = field(default_factory=lambda: array("I"))  # the launch of each such step
    early_reads: int = 0
    context: deque[Row] = field(default_factory=lambda: deque(maxlen=ROWS_OF_CONTEXT))  # the last of them
    rows: list[Row] = field(default_factory=list)  # the rest, in the first run's order
    agreed: Counter[str] = field(default_factory=Counter)  # launches, by kernel
    absorbed: dict[str, Row] = field(default_factory=dict)  # a kernel's first whose inputs alone differ
    is_reordered: bool = False

    def tally(self, row: Row) -> None:
        first, other = row.steps
        if first and other and first.outcome == other.outcome and not first.is_read:
            self.agreed[first.name] += 1
            if first.inputs != other.inputs:
                self.absorbed.setdefault(first.name, row)


def align(first: Side, other: Side) -> Alignment:
    found, lefts, rights = Alignment(), first.steps(), other.steps()
    rest: tuple[list[Step], list[Step]] = [], []
    for number, (left, right) in enumerate(zip_longest(lefts, rights)):
        if (row := Row((left, right), (number, number))).state != "same":
            rest = list(filter(None, chain([left], lefts))), list(filter(None, chain([right], rights)))
            break
        found.early.append(left.launch)
        found.early_reads += left.is_read
        found.context.append(row)
        found.tally(row)
    is_threaded = first.is_threaded or other.is_threaded
    pairs = _paired(*rest, is_threaded)
    found.rows = list(_rows(*rest, pairs, len(found.early)))
    found.is_reordered = _is_reordered(found.rows)
    for place, side in enumerate((first, other)):
        if side.may_lack_steps:
            found.rows = _without_what_is_lacking(found.rows, place, is_threaded)
    for row in found.rows:
        found.tally(row)
    return found


def _is_reordered(rows: list[Row]) -> bool:
    """Says whether steps that one thread made in each run came in another order."""
    shared: dict[tuple[str, str], list[tuple[int | None, int]]] = {}
    for (first, other), (_, number) in rows:
        if first and other:
            shared.setdefault((first.thread, other.thread), []).append((number, other.outcome))
    return any(a != b for own in shared.values() for (_, a), (_, b) in zip(own, sorted(own), strict=True))


def _without_what_is_lacking(rows: list[Row], place: int, is_threaded: bool) -> list[Row]:
    """Drops the steps that a run which ended early never came to."""
    last = 0 if is_threaded else max((n for n, row in enumerate(rows) if row.steps[place]), default=0)
    return [row for n, row in enumerate(rows) if row.steps[place] or n < last]


def _paired(lefts: list[Step], rights: list[Step], is_threaded: bool) -> dict[int, int]:
    """Pairs by equal inputs first, so that equal inputs which give other outputs are never missed."""
    pairs = dict(_nearest(lefts, rights, range(len(lefts)), range(len(rights)), [_INPUTS]))
    anchors, taken = [(-1, -1), *pairs.items(), (len(lefts), len(rights))], set(pairs.values())

    def free(mine: range, theirs: range) -> tuple[list[int], list[int]]:
        return [n for n in mine if n not in pairs], [n for n in theirs if n not in taken]

    everywhere = range(len(lefts)), range(len(rights))
    for key in (_INPUTS, _OUTCOME):
        pairs |= _anywhere(lefts, rights, *free(*everywhere), key)
        taken = set(pairs.values())
    if len(pairs) == len(lefts) == len(rights):
        return pairs
    if not is_threaded and list(map(_NAME, lefts)) == list(map(_NAME, rights)):
        return {n: n for n in range(len(lefts))}
    for key in (_CALL, _NAME) if is_threaded else ():
        pairs |= _anywhere(lefts, rights, *free(*everywhere), key)
        taken = set(pairs.values())
    for (a, b), (c, d) in pairwise(anchors):
        pairs |= _nearest(lefts, rights, *free(range(a + 1, c), range(b + 1, d)), [_CALL, _NAME])
    return pairs


def _nearest(
    lefts: list[Step], rights: list[Step], mine: Sequence[int], theirs: Sequence[int], keys: Sequence[_Key]
) -> Iterator[tuple[int, int]]:
    """Walks both runs, and skips as few steps as it can to the next two that have one key.

    What it skips is paired by the further keys. Its time is linear, where a shortest edit's is not.
    """
    if not keys:
        return
    key, a, b, ends = keys[0], 0, 0, (len(mine), len(theirs))
    while a < len(mine) and b < len(theirs):
        seen_left, seen_right, meetings = dict[Hashable, int](), dict[Hashable, int](), []
        for skip in range(max(len(mine) - a, len(theirs) - b)):
            new = []
            for steps, places, at, seen in ((lefts, mine, a, seen_left), (rights, theirs, b, seen_right)):
                if at + skip < len(places):
                    new.append(key(steps[places[at + skip]]))
                    seen.setdefault(new[-1], at + skip)
            if meetings := [(seen_left[k], seen_right[k]) for k in new if k in seen_left and k in seen_right]:
                break
        # Of two that are as near, the better leaves the runs with more nearly as many steps.
        c, d = min(meetings, key=lambda m: (sum(m), abs(ends[0] - m[0] - ends[1] + m[1])), default=ends)
        yield from _nearest(lefts, rights, mine[a:c], theirs[b:d], keys[1:])
        if c < len(mine):
            yield mine[c], theirs[d]
        a, b = c + 1, d + 1


def _anywhere(
    lefts: list[Step], rights: list[Step], mine: list[int], theirs: list[int], key: _Key
) -> dict[int, int]:
    """Pairs the nth step that has a key with the nth of the other run."""
    waiting: dict[Hashable, list[int]] = {}
    for n in reversed(theirs):
        waiting.setdefault(key(rights[n]), []).append(n)
    return {n: found.pop() for n in mine if (found := waiting.get(key(lefts[n])))}


def _rows(lefts: list[Step], rights: list[Step], pairs: dict[int, int], skipped: int) -> Iterator[Row]:
    """Puts a step that only the second run has before the first pair that came after it there."""
    taken, done = set(pairs.values()), 0

    def extras(until: int) -> Iterator[Row]:
        return (Row((None, rights[n]), (None, skipped + n)) for n in range(done, until) if n not in taken)

    for n, left in enumerate(lefts):
        if (partner := pairs.get(n)) is None:
            yield Row((left, None), (skipped + n, None))
        else:
            yield from extras(partner)
            done = max(done, partner)
            yield Row((left, rights[partner]), (skipped + n, skipped + partner))
    yield from extras(len(rights))

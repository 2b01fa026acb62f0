"""Atomics. Those that meet at one address take their turns in another order at each launch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.backends.cuda.ptx.floats import flushed, with_hostile_nans
from conformance.backends.cuda.ptx.integers import COMBINE
from conformance.backends.cuda.ptx.memory import QUALIFIERS, Reach, locate, manner_of
from conformance.backends.cuda.ptx.operations import (
    ADDRESS,
    DTYPES,
    Operation,
    opcodes,
    operation_of,
    unsigned,
)
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array

_UPDATES: dict[str, Callable[..., Any]] = {
    **COMBINE,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _queues(index: Array, shuffled: Array) -> tuple[Array, Array]:
    """Sorts shuffled positions by element. Gives them, and each one's turn at its element."""
    order = shuffled[np.argsort(index[shuffled], kind="stable")]
    return order, np.arange(len(index)) - np.searchsorted(ordered := index[order], ordered)


def _in_rounds(
    update: Callable[..., Any], elements: Array, index: Array, turn: Array, *values: Array
) -> Array:
    """Does queued updates in rounds, each of which touches no element twice. Gives what each one found."""
    seen = np.empty(len(index), elements.dtype)
    for some in np.split(np.argsort(turn, kind="stable"), np.bincount(turn).cumsum()[:-1]):
        seen[some] = old = elements[index[some]]
        elements[index[some]] = update(old, *[value[some] for value in values])
    return seen


def _exchange(elements: Array, index: Array, turn: Array, new: Array) -> Array:
    seen = np.where(turn == 0, elements[index], np.roll(new, 1))
    is_last = np.roll(turn == 0, -1)
    elements[index[is_last]] = new[is_last]
    return seen


def _compare_and_swap(elements: Array, index: Array, turn: Array, expected: Array, new: Array) -> Array:
    """Takes a round only for each swap that changes its element, since most of those at a lock fail."""
    seen, left = np.empty(len(index), elements.dtype), np.arange(len(index))
    while len(left):
        seen[left] = old = elements[index[left]]
        changing = left[(old == expected[left]) & (old != new[left])]
        firsts = changing[np.unique(index[changing], return_index=True)[1]]
        elements[index[firsts]] = new[firsts]
        cuts = np.full(len(index), len(index))  # by the start of each queue
        cuts[firsts - turn[firsts]] = firsts
        left = left[left > cuts[left - turn[left]]]
    return seen


def _add_integers(elements: Array, index: Array, turn: Array, value: Array) -> Array:
    before = np.cumsum(value, dtype=value.dtype) - value
    seen: Array = elements[index] + before - before[np.arange(len(index)) - turn]
    np.add.at(elements, index, value)
    return seen


_AT_ONCE: dict[str, Callable[..., Array]] = {
    "exch": _exchange,
    "cas": _compare_and_swap,
    "add": _add_integers,
}


def _sum_of_floats(t: str, space: str) -> Callable[[Array, Array], Array]:
    if "16" in t:
        return operation_of(f"add.rn.{t}").compute
    if space == "shared":
        return lambda old, value: with_hostile_nans(old + value, t)
    return lambda old, value: with_hostile_nans(flushed(flushed(old) + flushed(value)), t)


@opcodes(rf"(atom|red){QUALIFIERS}\.(add|min|max|and|or|xor|exch|cas|inc|dec){QUALIFIERS}\.([bsu](?:32|64))")
@opcodes(rf"(atom){QUALIFIERS}\.(cas){QUALIFIERS}\.(b16)")
@opcodes(rf"(atom|red){QUALIFIERS}\.(add){QUALIFIERS}\.(f32|f64)")
@opcodes(rf"(atom|red){QUALIFIERS}\.(add){QUALIFIERS}\.noftz\.(b?f16(?:x2)?)")
def _atomic(name: str, before: str, kind: str, after: str, t: str) -> Operation:
    manner, is_float = manner_of(before + after, "gpu"), "f" in t
    held = t if "f16" not in t else "b32" if "x2" in t else "b16"

    def update(threads: Threads, reach: Reach, values: list[Array], *, returns: bool) -> Array:
        elements, watch = reach.region.elements(DTYPES[held]), threads.batch.watch
        index = reach.indices(elements)
        if kind in COMBINE and not (returns or is_float or watch):
            COMBINE[kind].at(elements, index, values[0])
            return values[0]
        order, turn = _queues(index, threads.batch.queue(len(index)))
        queued = elements, index[order], turn, *[value[order] for value in values]
        seen = np.empty(len(index), elements.dtype)
        if is_float:
            seen[order] = _in_rounds(_sum_of_floats(t, reach.region.space), *queued)
        else:
            seen[order] = _AT_ONCE[kind](*queued) if kind in _AT_ONCE else _in_rounds(_UPDATES[kind], *queued)
        if watch:
            wrote = seen == values[0] if kind == "cas" else np.ones(len(index), np.bool_)
            watch.update(threads, reach, manner, elements.itemsize, order, wrote, returns=returns)
        return seen

    def move_masks(threads: Threads, reach: Reach, masks: list[Array]) -> Array:
        """Takes an element for unset if any update of it is, whatever their order."""
        elements = reach.region.elements(bits := DTYPES[unsigned(held)], of_masks=True)
        index, given = reach.indices(elements), np.any([mask.view(bits) for mask in masks], axis=0)
        seen = elements[index]
        if kind == "exch":
            elements[index] = 0
        elements[index[given]] = np.iinfo(bits).max
        assert threads.batch.watch
        threads.batch.watch.load(threads, reach, manner, [seen])
        threads.batch.watch.store(threads, reach, manner, [], [elements[index]])
        found: Array = np.where(seen | elements[index], ~bits.type(0), bits.type(0))
        return found.view(DTYPES[held])

    def made(*, returns: bool) -> Operation:
        def compute(threads: Threads, address: Array, *values: Array) -> Array:
            threads.batch.has_polled |= returns
            seen = np.empty(len(threads.lanes), DTYPES[held])
            for reach in locate(threads, manner.space, threads.spread(address), seen.itemsize):
                own = [threads.spread(value)[reach.some] for value in values]
                if threads.moves_masks:
                    seen[reach.some] = move_masks(threads, reach, own)
                else:
                    seen[reach.some] = update(threads, reach, own, returns=returns)
            return seen

        sources = (ADDRESS, held, held) if kind == "cas" else (ADDRESS, held)
        return Operation(compute, (held,) * returns, sources, sees_threads=True)

    silent = made(returns=False)
    return silent if name == "red" else made(returns=True)._replace(if_unused=silent)

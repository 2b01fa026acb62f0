"""Fills new memory so that a kernel which reads it is caught, and one which leaves it alone is not.

Each byte of the poison is one of two values, which its place fixes, and a run's salt picks between them. So
two runs start with different bytes. Wherever poison may be left, a digest takes the two values for one.
Format 1 of records rests on these bytes, so they never change.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import shake_128
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from conformance.ops.ir.types import Array

PERIOD = 1 << 18
OPPOSITE_SALTS = ("0" * 16, "f" * 16)  # which differ in every byte; any other two differ in half
ZERO_FILL = "zero"  # in place of a salt
_FLIP = np.uint8(0xD5)
_BYTES_OF_A_LONG_PATCH = 1 << 12
_WHOLE_WORD = 0x01010101


def _drawn(seed: str) -> Array:
    return np.frombuffer(shake_128(seed.encode()).digest(PERIOD), np.uint8)


@cache
def _first_values() -> Array:
    """As floats these are in the thousands, and the others tiny and negative, so no sum hides both."""
    values = _drawn("poison").copy()
    values[3::4] = values[3::4] & 3 | 0x44
    return np.tile(values, 2)


@cache
def _salted(salt: str) -> Array:
    sides = np.uint8(OPPOSITE_SALTS.index(salt)) if salt in OPPOSITE_SALTS else np.tile(_drawn(salt) & 1, 2)
    values: Array = _first_values() ^ sides * _FLIP
    return values


class Patch(NamedTuple):
    """Bytes of an allocation that may still be unset."""

    start: int
    stop: int
    phase: int | None = None  # added to a byte's offset, it gives its place in the poison. None: not filled

    def moved(self, distance: int) -> "Patch":
        phase = None if self.phase is None else self.phase - distance
        return Patch(self.start + distance, self.stop + distance, phase)

    def within(self, table: Array) -> Array:
        """Gives this patch's part of a table. It is no longer than the period."""
        return table[(self.start + (self.phase or 0)) % PERIOD :][: self.stop - self.start]

    def by_words(self) -> list["Patch"]:
        """Cuts it into the bytes before its first whole word, its whole words, and the bytes after them."""
        first = min(self.stop, self.start + -(self.start + (self.phase or 0)) % 4)
        edges = self.start, first, first + (self.stop - first) // 4 * 4, self.stop
        return [Patch(start, stop, self.phase) for start, stop in pairwise(edges) if start < stop]

    def split(self) -> Iterator["Patch"]:
        for start in range(self.start, self.stop, PERIOD):
            yield Patch(start, min(start + PERIOD, self.stop), self.phase)


class Patches:
    """The patches of one allocation, in order."""

    def __init__(self, size: int = 0) -> None:
        self._all = [Patch(0, size)] if size else []

    def __len__(self) -> int:
        return len(self._all)

    def _touching(self, start: int, stop: int) -> slice:
        first = bisect_right(self._all, start, key=lambda patch: patch.stop)
        return slice(first, bisect_left(self._all, stop, first, key=lambda patch: patch.start))

    def between(self, start: int, stop: int) -> list[Patch]:
        found = self._all[self._touching(start, stop)]
        return [Patch(max(start, patch.start), min(stop, patch.stop), patch.phase) for patch in found]

    def replace(self, start: int, stop: int, others: Iterable[Patch] = ()) -> None:
        old = self._all[touched := self._touching(start, stop)]
        left = [patch._replace(stop=start) for patch in old[:1] if patch.start < start]
        right = [patch._replace(start=stop) for patch in old[-1:] if patch.stop > stop]
        self._all[touched] = [*left, *others, *right]


def phase_for(user: str, origin: int) -> int:
    """Gives each parameter its own poison, so that a kernel which copies unset bytes has written them."""
    return xxhash.xxh3_64_intdigest(user.encode()) % PERIOD // 8 * 8 - origin


def fill(target: Array, patch: Patch, salt: str) -> None:
    for part in patch.split():
        values = 0 if salt == ZERO_FILL else part.within(_salted(salt))
        target[part.start - patch.start : part.stop - patch.start] = values


class Left(NamedTuple):
    """What is left of the poison in a patch."""

    size: int  # the bytes that have one of its values; by chance, 1 in 128 of the written ones do
    has_word: bool  # four such bytes make an aligned word, which is no chance


def hide(values: Array, patch: Patch, *, is_of_words: bool) -> Left:
    """Makes the poison in a patch's bytes the same in every run, unless none can be left.

    A kernel that is given words writes whole ones, so if no word is left, what looks like poison is not.
    """
    changed = values ^ patch.within(_first_values())
    is_second = changed == _FLIP
    is_left = is_second | (changed == 0)
    if not (count := int(np.count_nonzero(is_left))):
        return Left(0, False)
    has_word = bool(_whole_words(is_left, patch).any())
    if is_of_words and not has_word and count < values.size and count <= 3 + values.size // 8:
        return Left(0, False)
    values ^= is_second * _FLIP
    return Left(count, has_word)


def hide_if_untouched(values: Array, patch: Patch, salt: str) -> Left | None:
    """Does as `hide` does, and faster, for a long patch that still has all of this run's poison."""
    own = patch.within(_salted(salt))
    if (
        values.size < _BYTES_OF_A_LONG_PATCH
        or values[-8:].tobytes() != own[-8:].tobytes()
        or (values != own).any()
    ):
        return None
    values[:] = patch.within(_first_values())
    return Left(values.size, True)


def _whole_words(flags: Array, patch: Patch) -> Array:
    flags = flags[-(patch.start + (patch.phase or 0)) % 4 :]
    words: Array = flags[: flags.size // 4 * 4].view(np.uint32) == _WHOLE_WORD
    return words


def surely_unset(values: Array, patch: Patch, salt: str) -> Array:
    """Marks the bytes of a patch that are in whole words of this run's poison, or all if all are."""
    is_same: Array = values == patch.within(_salted(salt))
    if is_same.all():
        return is_same
    marks, skipped = np.zeros_like(is_same), -(patch.start + (patch.phase or 0)) % 4
    words = _whole_words(is_same, patch).repeat(4)
    marks[skipped : skipped + words.size] = words
    return marks

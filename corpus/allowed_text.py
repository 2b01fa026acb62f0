"""An output's allowed values as text: a word for each element, such as `1.5`, `0|-0`, `1..2` or `nan`."""

from collections.abc import Sequence

import numpy as np

from conformance.ops.ir.numbers import format_hex, parse_bits
from conformance.ops.ir.types import Type, bits_of
from conformance.ops.oracles.allowed import ANYTHING, NAN, Allowed, from_ranks, ranks_of
from conformance.support.errors import quoted

MAX_CHOICES = 8

Choices = tuple[tuple[int, int], ...]  # ranges of ranks


def _rank(bits: int, t: Type) -> int:
    return int(ranks_of(t.from_bits(bits), t)[0])


def _bits(rank: int, t: Type) -> int:
    return int(bits_of(from_ranks(np.array([rank], np.int64), t))[0])


def parse_element(word: str, t: Type) -> int | Choices:
    """Gives the bits if only one pattern will do, and otherwise ranges. Raises ValueError with the cause."""
    if word.lower() == "any":
        return (ANYTHING,)
    if "|" not in word and ".." not in word and not _is_any_nan(word, t):
        return parse_bits(word, t)
    if len(choices := word.split("|")) > MAX_CHOICES:
        raise ValueError(f"an element may have {MAX_CHOICES} choices, and {quoted(word)} has {len(choices)}")
    return tuple(_parse_range(choice, t) for choice in choices)


def _is_any_nan(word: str, t: Type) -> bool:
    return t.is_float and word.lower() in ("nan", "+nan", "-nan")


def _parse_range(word: str, t: Type) -> tuple[int, int]:
    if _is_any_nan(word, t):
        return NAN, NAN
    first, dots, last = word.partition("..")
    if dots and not t.is_float:
        raise ValueError(f"{quoted(word)} is a range, which only floats have; list the choices with |")
    if "..." in word:
        raise ValueError(f"{quoted(word)} has too many dots; a range is written as 1..2")
    low, high = (_rank(parse_bits(end, t), t) for end in (first, last if dots else first))
    if t.is_float and NAN in (low, high):
        raise ValueError(f"in {quoted(word)}, a NaN can only be a choice of its own, written as nan")
    if low > high:
        raise ValueError(f"the range {quoted(word)} is empty; put the lesser value first")
    return low, high


def allowed_of(elements: Sequence[int | Choices], t: Type) -> Allowed:
    """Joins parsed elements. The middle of an element's first range is shown as expected."""
    if all(isinstance(element, int) for element in elements):
        return Allowed(t, t.from_bits(elements))
    as_ranges = {x: ((_rank(x, t),) * 2,) if isinstance(x, int) else x for x in dict.fromkeys(elements)}
    if t.is_float and any(isinstance(x, int) and ranges[0][0] == NAN for x, ranges in as_ranges.items()):
        raise ValueError("one output cannot hold both a NaN's exact bits and elements that have a choice")
    count, places = max(map(len, as_ranges.values())), {x: place for place, x in enumerate(as_ranges)}
    order = np.fromiter(map(places.__getitem__, elements), np.intp)
    table = np.array([(ranges * count)[:count] for ranges in as_ranges.values()], np.int64)[order]
    middles = [0 if ranges[0] == ANYTHING else sum(ranges[0]) // 2 for ranges in as_ranges.values()]
    best = from_ranks(np.array(middles, np.int64)[order], t)
    return Allowed(t, best, tuple((table[:, n, 0], table[:, n, 1]) for n in range(count)))


def spell_allowed(allowed: Allowed) -> list[str]:
    """Spells each element, with every number as its bits."""
    t = allowed.type
    if not allowed.ranges:
        return [format_hex(bits, t) for bits in bits_of(allowed.best).tolist()]
    columns = (
        zip(*(np.broadcast_to(x, allowed.best.shape).tolist() for x in ends), strict=True)
        for ends in allowed.ranges
    )
    rows = list(zip(*columns, strict=True))
    words = {row: _spell_choices(row, t) for row in set(rows)}
    return [words[row] for row in rows]


def _spell_choices(choices: Choices, t: Type) -> str:
    if ANYTHING in choices:
        return "any"
    if t.is_float:
        parts = [(-1 - t.last_number_bits, t.last_number_bits)]
    else:  # the upper half of 64 bits has negative ranks
        parts = [(0, min(t.all_ones, NAN)), *[(ANYTHING[0], -1)] * (t.width == 64)]
    ranges = {(max(low, least), min(high, most)) for low, high in choices for least, most in parts}
    words = [
        "..".join(format_hex(_bits(end, t), t) for end in dict.fromkeys((low, high)))
        for low, high in sorted(ranges)
        if low <= high
    ]
    return "|".join(words + ["nan"] * (t.is_float and any(high == NAN for _, high in choices)))

"""Arrays as vector files spell them: numbers in nested square brackets."""

import re
from collections.abc import Iterator

from conformance.ops.ir.numbers import parse_bits
from conformance.ops.ir.types import Array, Type
from conformance.support.errors import quoted

MAX_DEPTH = 8

Item = str | list["Item"]

_TOKEN = re.compile(r"[\[\]]|[^\s\[\]]+")


def split_items(text: str) -> list[Item]:
    """Splits one side of a case into words and bracketed lists. Raises ValueError with the cause."""
    open_lists: list[list[Item]] = [[]]
    for token in _TOKEN.findall(text):
        if token == "[":
            if len(open_lists) > MAX_DEPTH:
                raise ValueError(f"brackets are nested more than {MAX_DEPTH} deep")
            open_lists.append([])
        elif token == "]":
            if len(open_lists) == 1:
                raise ValueError("a ']' has no '[' before it")
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            open_lists[-1].append(token)
    if len(open_lists) > 1:
        raise ValueError("a '[' is not closed; an array stands on one line, and on one side of '->'")
    return open_lists[0]


def parse_array(item: Item, t: Type, least_axes: int = 0) -> Array:
    """Parses an array. An empty `[]` hides the later axes, so any that are missing count as empty."""
    shape: list[int] = []
    first: Item | None = item
    while isinstance(first, list):
        shape.append(len(first))
        first = first[0] if first else None
    bits = [parse_bits(word, t) for word in _words(item, shape)]
    return t.from_bits(bits).reshape(shape + [0] * (least_axes - len(shape) if first is None else 0))


def _words(item: Item, shape: list[int]) -> Iterator[str]:
    if isinstance(item, str):
        if shape:
            raise ValueError(f"the array is ragged: {quoted(item)} stands beside rows in brackets")
        yield item
    elif not shape:
        raise ValueError("the array is ragged: a row in brackets stands beside numbers")
    elif len(item) != shape[0]:
        raise ValueError(f"the array is ragged: one row has {shape[0]} item(s), and a later one {len(item)}")
    else:
        for inner in item:
            yield from _words(inner, shape[1:])

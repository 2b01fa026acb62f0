"""Says why a step differs between two runs, as far as their records tell."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from conformance.backends.opencl.names import ELEMENTS
from conformance.backends.source import spell_extent
from conformance.commands.check.arguments import TYPES_BY_NAME
from conformance.commands.trace.aligning import Row
from conformance.commands.trace.entries import Argument, Launch, Transfer
from conformance.commands.trace.provenance import Bytes, guilty_write
from conformance.commands.trace.pytorch.advice import advice_for
from conformance.commands.trace.sides import Side
from conformance.commands.trace.steps import aliases_of
from conformance.support.errors import quoted

_MOST_DIFFERENCES = 4
_FOR_THE_HOST = (
    "Fix the host's seed, and look for a clock, an address, an unordered container, a thread, or memory that "
    "the host never set."
)
_FOR_A_SHAPE = (
    "If the host shapes the launch by the device's limits, give it fixed sizes. Otherwise look for a seed, a "
    "clock or a search for the fastest."
)
_FOR_A_BRANCH = "Find the host's branch or loop that decides on it. Its condition is not reproducible."


class Blame(NamedTuple):
    diagnosis: str
    message: str
    remedy: str
    side: Side  # the first that has the step
    entry: Launch | Transfer
    place: int | None  # of a launch, in that run


def _name(argument: Argument, position: int) -> str:
    return argument.name or f"argument {position + 1}"


def differing_outputs(first: Launch, other: Launch) -> tuple[str, ...]:
    """Names the arguments and the results that differ after a launch."""
    pairs = enumerate(zip(first.arguments, other.arguments, strict=False))
    return tuple(_name(a, n) for n, (a, b) in pairs if a.after != b.after or (a.role == "result" and a != b))


def entries_of(sides: tuple[Side, Side], row: Row) -> list[Launch | Transfer]:
    """Reads a row's step in full, from each run that has it."""
    return [side.entries({n})[n] for side, n in zip(sides, row.numbers, strict=True) if n is not None]


def is_across_drivers(sides: tuple[Side, Side]) -> bool:
    return sides[0].devices.keys() != sides[1].devices.keys()


def blame(sides: tuple[Side, Side], row: Row) -> Blame:
    entries = entries_of(sides, row)
    side, first, other = sides[row.steps[0] is None], entries[0], entries[-1]
    if row.state == "unpaired":
        what = (
            f"read {first.size:,} bytes here"
            if isinstance(first, Transfer)
            else f"made this launch{_at(first)}"
        )
        counts = " and ".join(f"{each.launches:,}" for each in sides)
        words = f"the host is the cause: only {side.name} {what}"
        words += f". The runs have {counts} launches" * (sides[0].launches != sides[1].launches)
        found = "extra-read" if row.step.is_read else "extra-launch", words, _FOR_A_BRANCH
    elif not (isinstance(first, Launch) and isinstance(other, Launch)):
        found = "host", _of_a_read(sides, row, first, other), _FOR_THE_HOST
    elif row.state == "origin":
        found = _of_the_kernel(sides, first, other)
    else:
        found = _of_the_host(sides, row, first, other)
    return Blame(*found, side, first, None if row.step.is_read else row.step.launch)


def _at(launch: Launch) -> str:
    return f", at {launch.place}" if launch.place else ""


def _of_the_kernel(sides: tuple[Side, Side], first: Launch, other: Launch) -> tuple[str, str, str]:
    outputs = ", ".join(differing_outputs(first, other)) or "its results"
    words = f"its inputs agree, and afterwards the bytes of {outputs} differ{_at(first)}"
    is_torch, across = first.api == "torch", is_across_drivers(sides)
    if unset := [_name(a, n) for n, a in enumerate(first.arguments) if a.has_unset]:
        if is_torch:
            words = f"it computes from {', '.join(unset)}, some of which nobody had written{_at(first)}"
            return "uninitialised", words, advice_for(first, "unset")
        words += f"\nit started with unset bytes in {', '.join(unset)}, which matters if it reads them"
    remedy = advice_for(first, "origin") if is_torch else ""
    return "backend" if across else "repeat", words, remedy


def _of_the_host(sides: tuple[Side, Side], row: Row, first: Launch, other: Launch) -> tuple[str, str, str]:
    pairs = list(zip(first.arguments, other.arguments, strict=False))
    if first.api == "torch" and any(a.name == "generator" and a != b for a, b in pairs):
        words = f"it draws random numbers from a generator whose state differs between the runs{_at(first)}"
        return "unseeded", words, advice_for(first, "generator")
    lines = [f"the host is the cause, since the inputs differ first{_at(first)}"]
    lines += islice(input_differences(sides, row, first, other), _MOST_DIFFERENCES)
    if first.api == "torch":
        return "host", "\n".join(lines), advice_for(first, "host")
    if all(a.after == b.after or (a.after, b.after) == (a.before, b.before) for a, b in pairs):
        lines.append("nothing that this launch wrote differs, so it may not read what does")
    is_reshaped = (first.threads, first.group, first.build) != (other.threads, other.group, other.build)
    return "host", "\n".join(lines), _FOR_A_SHAPE if is_reshaped else _FOR_THE_HOST


def _spelled(argument: Argument, api: str) -> str:
    element = ELEMENTS.get(argument.type.rstrip("0123456789").replace("unsigned ", "u"))
    if api == "opencl" and element and argument.role == "value":
        with suppress(ValueError):
            values = np.frombuffer(bytes.fromhex(argument.value), TYPES_BY_NAME[element].dtype)
            return ", ".join(map(str, values[:16]))
    return quoted(argument.value or argument.role).strip("'")


def _both(sides: tuple[Side, Side], what: str, left: object, right: object) -> str:
    return f"{what} is {left} in {sides[0].name}, and {right} in {sides[1].name}"


def input_differences(sides: tuple[Side, Side], row: Row, first: Launch, other: Launch) -> Iterator[str]:
    """Lists what the host did otherwise. What is most likely to matter comes first."""
    both = partial(_both, sides)
    for what, field in (("the global size", "threads"), ("the offset", "offset")):
        if (left := getattr(first, field)) != (right := getattr(other, field)):
            yield both(what, spell_extent(left) or 0, spell_extent(right) or 0)
    if len(first.arguments) != len(other.arguments):
        yield both("the number of arguments", len(first.arguments), len(other.arguments))
    pairs = list(enumerate(zip(first.arguments, other.arguments, strict=False)))
    for n, (a, b) in sorted(pairs, key=lambda pair: (pair[1][0].role == "struct", not pair[1][0].is_const)):
        if "result" in (a.role, b.role):
            continue
        if (a.role, a.value) != (b.role, b.value):
            padding = "; a struct's padding may be all that differs" * (a.role == "struct")
            yield both(_name(a, n), _spelled(a, first.api), _spelled(b, first.api)) + padding
        elif (a.size, a.shape) != (b.size, b.shape):
            sizes = (spell_extent(each.shape) or f"{each.size:,} bytes" for each in (a, b))
            yield both(f"the size of {_name(a, n)}", *sizes)
        elif a.before != b.before:
            yield f"{_name(a, n)} differs: {_write_of(sides, row, a, b)}"
    if aliases_of(first) != aliases_of(other):
        yield "its arguments share memory in another way"
    if first.group != other.group:
        yield both(
            "the group size", *(spell_extent(each.group) or "the driver's choice" for each in (first, other))
        )
    if first.build != other.build:
        yield _build_difference(sides, first, other)


def _write_of(sides: tuple[Side, Side], row: Row, a: Argument | Transfer, b: Argument | Transfer) -> str:
    if a.memory is None or b.memory is None:
        return "no operator that was recorded made it so"
    left, right = (
        Bytes(x.memory or 0, x.offset, x.size, n or 0) for x, n in zip((a, b), row.numbers, strict=True)
    )
    if a.offset != b.offset:
        return _both(sides, "its offset in its buffer", f"{a.offset:,}", f"{b.offset:,}")
    return guilty_write(sides, (left, right)) or (
        "no write that was recorded made it so. It is another buffer, the host changed it through its own "
        "pointer, or an earlier kernel wrote out of bounds"
    )


def _of_a_read(sides: tuple[Side, Side], row: Row, first: Launch | Transfer, other: Launch | Transfer) -> str:
    words = f"the host is the cause: after {row.step.launch:,} launch(es) that agree, it reads other bytes"
    if isinstance(first, Transfer) and isinstance(other, Transfer):
        if first.size != other.size:
            return f"{words}\n{_both(sides, 'their number', first.size, other.size)}"
        return f"{words}\n{_write_of(sides, row, first, other)}"
    return words


def _build_difference(sides: tuple[Side, Side], first: Launch, other: Launch) -> str:
    builds = [side.build(launch.build) for side, launch in zip(sides, (first, other), strict=True)]
    units = [build.units if build else () for build in builds]
    sources = ["\n".join(unit.source for unit in own).splitlines() for own in units]
    for number, (left, right) in enumerate(zip_longest(*sources, fillvalue=""), 1):
        if left != right:
            return _both(sides, f"line {number} of the source", quoted(left.strip()), quoted(right.strip()))
    left, right = (quoted(" ".join(unit.options for unit in own), 200) for own in units)
    return f"it is built otherwise; the options are {left} and {right}"

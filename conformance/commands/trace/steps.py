"""Reduces each launch and each read of a record to the few numbers by which two runs are compared."""

import sys
from typing import NamedTuple

import msgspec
import xxhash

from conformance.commands.trace.entries import Argument, Launch, Transfer


class Step(NamedTuple):
    name: str
    launch: int  # its place among the launches; for a read, that of the next launch
    is_read: bool
    thread: str
    call: int  # a key of its sizes and scalars
    inputs: int  # a key of all that its outputs may depend on
    outcome: int  # a key of all that must agree: its scalars, and every byte afterwards


def _key(*parts: object) -> int:
    return xxhash.xxh3_128_intdigest(msgspec.json.encode(parts))


def overlap(first: Argument, other: Argument) -> bool:
    is_shared = first.memory is not None and first.memory == other.memory
    return is_shared and first.offset < other.offset + other.size and other.offset < first.offset + first.size


def aliases_of(launch: Launch) -> list[tuple[int, int, int]]:
    """Lists the pairs of arguments that share bytes, each with the distance between their starts."""
    given = [(n, a) for n, a in enumerate(launch.arguments) if a.before and a.memory is not None]
    if len({a.memory for _, a in given}) == len(given):
        return []
    return [(m, n, b.offset - a.offset) for m, a in given for n, b in given if m < n and overlap(a, b)]


def _task_of(launch: Launch) -> int:
    """Leaves out a struct, whose padding nobody sets, and how the work is built and dealt to threads."""
    given = [
        (a.role, a.value, a.shape) for a in launch.arguments if a.role not in ("struct", "local", "result")
    ]
    return _key(launch.api, launch.name, given)


def _call_of(launch: Launch) -> int:
    return _key(_task_of(launch), launch.threads, launch.offset)


def inputs_of(launch: Launch) -> int:
    given = [(a.role, a.size, a.value, a.before) for a in launch.arguments if a.role != "result"]
    return _key(_call_of(launch), launch.build, launch.group, given, aliases_of(launch))


def step_of(entry: Launch | Transfer, place: int) -> Step:
    if isinstance(entry, Transfer):
        call = _key("read", entry.size)
        return Step(
            sys.intern(entry.call),
            place,
            True,
            sys.intern(entry.thread),
            call,
            *[_key(call, entry.digest)] * 2,
        )
    after = [(a.after, a.shape, a.value) for a in entry.arguments if a.after or a.role == "result"]
    outcome = _key(_task_of(entry), after)
    return Step(
        sys.intern(entry.name),
        place,
        False,
        sys.intern(entry.thread),
        _call_of(entry),
        inputs_of(entry),
        outcome,
    )

"""The grids and the arguments of a request's launches, at any group size and any size of the batch."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

import numpy as np

from conformance.backends.source import Extent, Grid, in_three_dimensions, spell_extent
from conformance.commands.check.arguments import (
    BUFFER_ROLES,
    MAX_ARGUMENTS,
    OUTPUT_ROLES,
    Argument,
    Given,
    Wanted,
    extent_of,
    make_arguments,
)
from conformance.commands.check.request import USUAL_GROUPS, CheckRequest, batched_positions, check_launch
from conformance.commands.check.settings import Step
from conformance.commands.check.sizes import Words, named_in, threads_of, words_of
from conformance.ops.digest import digest_of, digest_of_digests
from conformance.ops.ir.types import Array
from conformance.support.errors import UsageError, did_you_mean, quoted

_BY_GROUP = {"local", "groups", "global", "len"}
_ROWS_FIRST = re.compile(r"[^\[]*\[\s*batch\s*(\*\s*\d+\s*)*[,\]](?!.*\bbatch\b).*", re.DOTALL)


class Laid(NamedTuple):
    arguments: list[Argument]  # one for each slot
    grids: list[Grid]  # one for each launch


class Layout:
    """Each argument has a *slot*. The launches of a sequence share the slots of its buffers."""

    def __init__(self, request: CheckRequest) -> None:
        self.request, self.names = request, request.buffer_names
        self.steps = request.steps or (Step(request.paths[0], request.kernel, ()),)
        self._given: list[Given] = list(request.arguments)
        if len(self._given) > MAX_ARGUMENTS:
            raise UsageError(f"there are {len(self._given)} arguments, and the limit is {MAX_ARGUMENTS}")
        self._labels = [f"buffer {name}" for name in self.names]
        self.slots = [list(self._slots_of(n, step)) for n, step in enumerate(request.steps)] or [
            list(range(len(self._given)))
        ]
        if unused := [name for n, name in enumerate(self.names) if all(n not in each for each in self.slots)]:
            raise UsageError(f"{request.paths[0]}: no launch takes the buffer {quoted(unused[0])}")
        self._made: dict[int, Argument] = {}
        self.arguments = self.at(request.groups[0] if request.groups else request.usual_group).arguments
        self._made = dict(enumerate(self.arguments))
        self.batched = self._batched_slots() if request.max_batch else []
        for group in request.groups[1:]:
            self._check_same_inputs(group)
        for n, argument in enumerate(self.arguments if request.steps else ()):
            if (argument.role in BUFFER_ROLES) != (n < len(self.names)):
                rule = "a buffer is named in [buffers], and any other argument is given in its launch"
                raise UsageError(
                    f"{request.paths[0]}: {self._labels[n]} is {quoted(argument.spec)}, but {rule}"
                )

    def _slots_of(self, number: int, step: Step) -> Iterator[int]:
        place = f"{self.request.paths[0]}: launch {number + 1}"
        if len(step.arguments) > MAX_ARGUMENTS:
            raise UsageError(f"{place} has {len(step.arguments)} arguments, and the limit is {MAX_ARGUMENTS}")
        for position, spec in enumerate(step.arguments):
            if spec in self.names:
                yield self.names.index(spec)
            elif spec.isidentifier() and spec != "null":
                raise UsageError(
                    f"{place}: there is no buffer {quoted(spec)}{did_you_mean(spec, self.names)}"
                )
            else:
                self._given.append(spec)
                self._labels.append(f"launch {number + 1}, argument {position + 1}")
                yield len(self._given) - 1

    def settings(self) -> dict[str, object]:
        """Gives the arguments for a report. `inputs` tells whether two reports are of the same launch."""
        specs = [
            g if isinstance(g, str) else a.spec for g, a in zip(self._given, self.arguments, strict=True)
        ]
        parts = []
        for spec, a in zip(specs, self.arguments, strict=True):
            if named_in(spec) & _BY_GROUP and a.role != "local":  # the same at any group size
                parts.append(
                    f"{''.join(spec.split())} {self.request.seed if a.role.startswith('in') else ''}"
                )
            elif a.role != "local":
                parts.append(f"{a.role} {a.size} {'' if (set_ := a.over(0)) is None else digest_of(set_)}")
                parts += [] if a.unset is None else [digest_of(np.packbits(a.unset))]
        for step, slots in zip(self.request.steps, self.slots, strict=False):
            buffers = [n for n in slots if n < len(self.names)]
            parts.append(f"{buffers} {step.threads} {step.group_counts}")
            parts += [f"from {step.offset}"] * any(step.offset)
        return {"args": specs, "inputs": digest_of_digests(parts)}

    def grid(self, group: Extent, rows: int | None = None) -> Grid:
        """Gives the request's own grid. Raises UsageError if so many rows do not fill whole groups."""
        request = self.request
        size = request.group_counts or request.threads
        if rows and request.size_by_batch:
            size = extent_of(request.size_by_batch, "the launch's size", {"batch": rows})
            size = in_three_dimensions(size)[: len(request.threads)]
        return _grid(size, bool(request.group_counts), group, "--local")

    def at(self, group: Extent, required: Sequence[Extent | None] = (), rows: Array | None = None) -> Laid:
        """Lays out the launches. `required` is each kernel's own group size, and `rows` picks a batch."""
        count = self.request.max_batch if rows is None else len(rows)
        own, batch = self.grid(group, count), {"batch": count} if count else {}
        words = words_of(own) | batch
        # A batched buffer is made whole, and its rows are picked from that.
        whole = {
            n: words_of(self.grid(group)) | {"batch": self.request.max_batch or 0} for n in self._picked(rows)
        }
        wanted = [
            Wanted(given, whole.get(n, words), self._labels[n] if self.names else f"argument {n + 1}")
            for n, given in enumerate(self.request.arguments)
        ]
        if not self.request.steps:
            return Laid(self._with_rows(make_arguments(wanted, self.request.seed, self._made), rows), [own])
        buffers = self._with_rows(make_arguments(wanted, self.request.seed, self._made), rows)
        lengths = {f"len({name})": a.length for name, a in zip(self.names, buffers, strict=True)}
        grids, wanted = [], []
        for number, (step, slots) in enumerate(zip(self.steps, self.slots, strict=True)):
            with _within(f"{self.request.paths[0]}: launch {number + 1}"):
                grids.append(
                    self._grid_of(step, own, words | lengths, required[number] if required else None)
                )
            known = words_of(grids[-1]) | batch | lengths
            wanted += [Wanted(self._given[n], known, self._labels[n]) for n in slots if n >= len(self.names)]
        return Laid(buffers + make_arguments(wanted, self.request.seed), grids)

    def _grid_of(self, step: Step, own: Grid, words: Words, required: Extent | None) -> Grid:
        """Gives a launch's grid. It has the request's group size, unless it or its kernel says otherwise."""
        spelled, counts_groups = step.threads or step.group_counts, bool(step.group_counts)
        if spelled:
            size = extent_of(spelled, "groups" if counts_groups else "global", words)
        elif counts_groups := bool(self.request.group_counts):
            size = own.groups
        else:
            size = threads_of(own)
        fixed = required and fitted(required, len(size))
        group = extent_of(step.group, "local", words) if step.group else fixed or own.group
        if fixed and group != fixed:
            raise UsageError(f"{step.kernel} requires groups of {spell_extent(fixed)}")
        if counts_groups:
            size, group = (in_three_dimensions(each)[: max(len(size), len(group))] for each in (size, group))
        if not (step.group or fixed or counts_groups or self.request.groups):
            group = tuple(map(gcd, size, USUAL_GROUPS[len(size)])) if spelled else group
        if step.offset and len(step.offset) != len(size):
            raise UsageError(f"offset takes a number for each of the launch's {len(size)} dimension(s)")
        return _grid(size, counts_groups, group, "local")._replace(offset=step.offset)

    def _picked(self, rows: Array | None) -> list[int]:
        return [] if rows is None else self.batched

    def _with_rows(self, arguments: list[Argument], rows: Array | None) -> list[Argument]:
        whole = self.request.max_batch
        for n in self._picked(rows):
            assert whole and rows is not None
            a = arguments[n]
            arguments[n] = a._replace(
                length=a.length // whole * len(rows),
                shape=(a.shape[0] // whole * len(rows), *a.shape[1:]),
                values=None if a.values is None else a.values.reshape(whole, -1)[rows].ravel(),
                unset=None if a.unset is None else a.unset.reshape(whole, -1)[rows].ravel(),
            )
        return arguments

    def _batched_slots(self) -> list[int]:
        """Finds the buffers that have rows, and refuses a batch in which rows could not be compared."""
        request = self.request
        by_word = [
            n
            for n, given in enumerate(self._given)
            if isinstance(given, str) and _ROWS_FIRST.fullmatch(given)
        ]
        slots = {
            *batched_positions(vars(request)),
            *(n for n in by_word if self.arguments[n].role != "local"),
        }
        for n, (given, a) in enumerate(zip(self._given, self.arguments, strict=True)):
            place = f"{self._labels[n] if self.names else f'argument {n + 1}'} ({quoted(a.spec, 200)})"
            if n in slots and (a.role not in BUFFER_ROLES or (*a.shape, 1)[0] % (request.max_batch or 1)):
                raise UsageError(f"{place} is batched, but is no buffer of {request.max_batch} rows")
            if "batch" in named_in(given) and n not in by_word and (n in slots or a.role in ("in", "inout")):
                raise UsageError(f"{place}: to have rows, a buffer starts with them, as in f32[batch,64]")
        if not any(self.arguments[n].role in OUTPUT_ROLES for n in slots):
            raise UsageError("no output is batched; write it as out:f32[batch,64], or name it with --batched")
        sizes = [request.size_by_batch, *(s.threads + " " + s.group_counts for s in request.steps)]
        sizes += [
            g
            for g, a in zip(self._given, self.arguments, strict=True)
            if isinstance(g, str) and a.role == "value"
        ]
        if not any(named_in(size) & {"batch", "len"} for size in sizes):
            remedy = "write --global batch, --groups batch, or a scalar such as u32=batch"
            raise UsageError(f"nothing tells the kernel the size of the batch; {remedy}")
        return sorted(slots)

    def _check_same_inputs(self, group: Extent) -> None:
        for first, other in zip(self.arguments, self.at(group).arguments, strict=True):
            if first.role == "in" and first.spec != other.spec:
                cause = f"an input changes with the group size, from {first.spec} to {other.spec}"
                raise UsageError(
                    f"{cause}, so the runs could not be compared; give one --local, or a fixed size"
                )


def fitted(required: Extent, dimensions: int) -> Extent:
    """Drops the dimensions of size 1 that a launch does not have."""
    return required[:dimensions] if set(required[dimensions:]) <= {1} else required


def _grid(size: Extent, counts_groups: bool, group: Extent, origin: str) -> Grid:
    check_launch(size, counts_groups, group, origin)
    return Grid(
        size if counts_groups else tuple(n // each for n, each in zip(size, group, strict=True)), group
    )


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None

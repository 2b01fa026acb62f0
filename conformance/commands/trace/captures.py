"""Chooses the launches whose data a record holds, and reads them back."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance.commands.trace.entries import Build, Data, Header, Launch
from conformance.commands.trace.records import read_entries
from conformance.commands.trace.steps import inputs_of
from conformance.ops.ir.types import Array
from conformance.support.errors import UsageError

MAX_CAPTURED_BYTES = 1 << 30  # of one launch, which is all that `check` takes


@dataclass
class Wanted:
    """The launches to capture in one run."""

    places: frozenset[int] = frozenset()
    inputs: int | None = None  # the first launch that has these inputs, wherever it comes
    each_kernel: bool = False  # the first launch of each kernel of each build
    _seen: set[object] = field(default_factory=set)

    def takes(self, place: int, launch: Launch) -> bool:
        keys: set[object] = {(launch.build, launch.name)} if self.each_kernel else set()
        if self.inputs is not None and inputs_of(launch) == self.inputs:
            keys.add(self.inputs)
        is_new = not keys <= self._seen
        self._seen |= keys
        return is_new or place in self.places


class Captured(NamedTuple):
    place: int  # among the record's launches, from 0
    launch: Launch
    build: Build
    contents: dict[int, Array]  # the bytes of each buffer and image before the launch, by its position
    unset: dict[int, Array]  # for each of those, a boolean for each byte that nobody had written
    folders: tuple[str, ...] = ()  # of the files that the command names, where its source may lie too


def read_captures(path: Path) -> Iterator[Captured]:
    """Gives each launch whose data the record holds."""
    builds, pieces, place = dict[str, Build](), dict[int, list[Data]](), 0
    for entry in read_entries(path):
        if isinstance(entry, Header):
            files = filter(os.path.isfile, entry.command[1:])
            folders = tuple(dict.fromkeys(str(Path(name).parent) for name in files))
        elif isinstance(entry, Build):
            builds[entry.id] = entry
        elif isinstance(entry, Data):
            pieces.setdefault(entry.capture, []).append(entry)
        elif isinstance(entry, Launch):
            if entry.capture is not None and entry.build in builds:
                own = pieces.pop(entry.capture, [])
                contents, unset = _joined(entry, own, f"{path}: launch {place}")
                yield Captured(place, entry, builds[entry.build], contents, unset, folders)
            place += 1


def _joined(launch: Launch, pieces: list[Data], origin: str) -> tuple[dict[int, Array], dict[int, Array]]:
    contents, unset = {}, {}
    for position, argument in enumerate(launch.arguments):
        if argument.role in ("buffer", "image"):
            own = [piece for piece in pieces if piece.argument == position]
            contents[position] = np.frombuffer(b"".join(piece.contents for piece in own), np.uint8)
            if not own or contents[position].size != argument.size:
                raise UsageError(f"{origin}: the data of argument {position + 1} is not whole")
            bits = [(np.frombuffer(piece.unset or b"\0", np.uint8), len(piece.contents)) for piece in own]
            unset[position] = np.concatenate([np.unpackbits(b, count=n) for b, n in bits]).view(np.bool_)
    return contents, unset

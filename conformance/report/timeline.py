"""How far a difference spreads through two runs of a program. docs/reports.md describes the fields."""

from typing import Annotated, Literal

import msgspec

MAX_STRETCHES = 200
MAX_MOMENTS = 40

# same: the bytes agree. origin: the inputs agree and the outputs differ. differs: the inputs differ too.
# unpaired: only one of the runs has the step.
State = Literal["same", "origin", "differs", "unpaired"]

_Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class Stretch(msgspec.Struct, frozen=True, omit_defaults=True):
    """Steps that follow each other, counted by their state. A step is a launch, or a read by the host."""

    launch: _Count  # the place in the first run at which it begins
    same: _Count = 0
    origin: _Count = 0
    differs: _Count = 0
    unpaired: _Count = 0


class Moment(msgspec.Struct, frozen=True, omit_defaults=True):
    """One step near the first divergence."""

    name: str
    state: State
    launches: tuple[_Count | None, _Count | None]  # its place in each run; for a read, the next launch's
    is_read: bool = False
    outputs: tuple[str, ...] = ()  # the arguments that differ afterwards
    place: str = ""  # the user's file and line


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    """Two runs, aligned. It never bears on the verdict."""

    runs: tuple[str, str]
    launches: tuple[_Count, _Count]  # in each run
    launches_differing: _Count  # with those that only one run has
    reads: _Count
    reads_differing: _Count
    stretches: tuple[Stretch, ...]  # all the steps, in order
    moments: tuple[Moment, ...]  # from a few steps before the first divergence

"""What a soak adds to its report. No part grows with the number of cycles. docs/soak.md describes them."""

from typing import Literal

import msgspec

Pattern = Literal["single", "intermittent", "repeated", "drift"]  # the gravest last


class Failures(msgspec.Struct, frozen=True):
    """Of one backend. A failure is one op that went wrong in one cycle."""

    pattern: Pattern
    count: int
    first_cycles: tuple[int, ...]


class Timing(msgspec.Struct, frozen=True):
    """In seconds, of the cycles that built no kernel."""

    cycles: int
    mean: float
    maximum: float
    variation: float  # the standard deviation over the mean
    trace: tuple[float, ...]
    anomalies: int
    first_anomalies: tuple[int, ...]
    slowdown: float | None  # the last quarter over the first, where that is worth a flag


class Memory(msgspec.Struct, frozen=True):
    """Resident MiB of one process."""

    last: float
    peak: float
    growth: float  # leaving out builds and restarts
    trace: tuple[float, ...]
    leak: bool


class SoakSummary(msgspec.Struct, frozen=True, kw_only=True):
    cycles: int
    failed_cycles: int
    seconds: float
    ended: str
    failures: dict[str, Failures]
    timing: Timing | None
    memory: dict[str, Memory]

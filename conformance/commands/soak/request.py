"""What `soak` was asked for."""

import math
from dataclasses import dataclass
from typing import Any

from conformance.engine.request import Request, check_count
from conformance.ops.library.protocol import DEFAULT_CASES
from conformance.support.errors import UsageError, quoted

DEFAULT_CYCLES = 100
CASES_IN_A_CYCLE = 4096
MAX_CASES_IN_A_CYCLE = 1 << 22
MAX_CYCLES = 10**12

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(option: str, text: str) -> float:
    word = text.strip().lower()
    try:
        return float(word[:-1]) * _UNITS[word[-1]] if word[-1:] in _UNITS else float(word)
    except ValueError:
        raise UsageError(f"{option} takes a time, as 90, 90s, 10m, 8h or 2d, not {quoted(text)}") from None


@dataclass(frozen=True)
class SoakRequest(Request):
    cases: int = CASES_IN_A_CYCLE
    cycles: int | None = None
    duration: float | None = None
    first_cycle: int | None = None
    interval: float = 0.0
    max_failures: int | None = None
    max_cycle_time: float | None = None
    max_memory_growth: float | None = None

    def __post_init__(self) -> None:
        for option, count, most in (
            ("--cases", self.cases, MAX_CASES_IN_A_CYCLE),
            ("--cycles", self.cycles, MAX_CYCLES),
            ("--cycle", self.first_cycle, MAX_CYCLES),
            ("--max-failures", self.max_failures, MAX_CYCLES),
        ):
            if count is not None:
                check_count(option, count, 1, most)
        if self.duration is not None and not self.duration > 0:
            raise UsageError(f"--duration takes a time above 0, not {self.duration:g}")
        for option, number in (
            ("--interval", self.interval),
            ("--max-cycle-time", self.max_cycle_time),
            ("--max-memory-growth", self.max_memory_growth),
        ):
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{option} takes a finite number, 0 or more, not {number:g}")
        super().__post_init__()

    @property
    def cycles_wanted(self) -> int | None:
        if self.cycles or self.duration:
            return self.cycles
        return 1 if self.first_cycle else DEFAULT_CYCLES

    @property
    def is_endless(self) -> bool:
        return self.duration == math.inf and not self.cycles

    def _own(self) -> dict[str, Any]:
        return {
            "cycle": self.first_cycle,
            "cycles": self.cycles,
            "duration": "inf" if self.duration == math.inf else self.duration,  # JSON has no infinity
            "interval": self.interval or None,
            "max_failures": self.max_failures,
            "max_cycle_time": self.max_cycle_time,
            "max_memory_growth": self.max_memory_growth,
        }

    def settings(self) -> dict[str, Any]:
        return super().settings() | self._own() | {"cycles": self.cycles_wanted}

    def command_line(self) -> str:
        # The base leaves out --cases at `run`'s default, which is not this command's.
        given = self._own() | {"cases": self.cases if self.cases == DEFAULT_CASES else None}
        words = [f"--{name.replace('_', '-')} {value}" for name, value in given.items() if value is not None]
        return " ".join([super().command_line(), *words])

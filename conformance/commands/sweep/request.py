"""What `sweep` was asked for."""

from dataclasses import dataclass
from typing import Any

from conformance.backends.codegen.widths import WIDTHS
from conformance.commands.sweep.folding import EVERY_INPUT
from conformance.engine.request import Request
from conformance.support.errors import UsageError, quoted


def parse_range(text: str) -> range:
    try:
        start, stop = (int(word, 0) for word in text.split(":"))
    except ValueError:
        raise UsageError(
            f"--range takes START:STOP, as in 0x3f800000:0x40000000, not {quoted(text)}"
        ) from None
    if not 0 <= start < stop <= EVERY_INPUT.stop:
        raise UsageError(f"--range {quoted(text)} needs 0 <= START < STOP <= {EVERY_INPUT.stop:#x}")
    return range(start, stop)


@dataclass(frozen=True)
class SweepRequest(Request):
    inputs: range = EVERY_INPUT
    widths: tuple[int, ...] = ()  # none: the one that suits each device
    fresh: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for width in self.widths:
            if width not in WIDTHS:
                raise UsageError(f"--width takes {', '.join(map(str, WIDTHS))}, not {quoted(width)}")

    @property
    def part(self) -> str | None:
        return None if self.inputs == EVERY_INPUT else f"{self.inputs.start:#x}:{self.inputs.stop:#x}"

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"range": self.part, "widths": list(self.widths)}

    def command_line(self) -> str:
        words = [f"--width {width}" for width in self.widths] + [f"--range {self.part}"] * bool(self.part)
        return " ".join([super().command_line(), *words])

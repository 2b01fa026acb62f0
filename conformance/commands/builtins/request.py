"""What `builtins` was asked for."""

from dataclasses import dataclass, replace
from typing import Any

from conformance.commands.builtins.cases import UNIT
from conformance.commands.builtins.function import WIDTHS
from conformance.engine.request import Request, check_count, shell_word
from conformance.ops.library.protocol import DEFAULT_CASES as USUAL_CASES
from conformance.support.errors import UsageError, quoted

DEFAULT_CASES = 16 * UNIT
MAX_CASES = 1 << 20


@dataclass(frozen=True)
class BuiltinsRequest(Request):
    cases: int = DEFAULT_CASES
    functions: tuple[str, ...] = ()  # globs
    widths: tuple[int, ...] = ()  # none: all

    def __post_init__(self) -> None:
        check_count("--cases", self.cases, 1, MAX_CASES)
        super().__post_init__()
        for width in self.widths:
            if width not in WIDTHS:
                raise UsageError(f"--width takes {', '.join(map(str, WIDTHS))}, not {quoted(width)}")

    @property
    def count(self) -> int:
        """The cases from memory, rounded up to fill whole groups at every width."""
        return -(-self.cases // UNIT) * UNIT

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"functions": list(self.functions), "widths": list(self.widths)}

    def command_line(self) -> str:
        words = [f"--function {shell_word(glob)}" for glob in self.functions]
        words += [f"--width {width}" for width in self.widths]
        words += [f"--cases {self.cases}"] * (self.cases != DEFAULT_CASES)
        return " ".join([Request.command_line(replace(self, cases=USUAL_CASES)), *words])

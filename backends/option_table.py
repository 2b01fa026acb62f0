"""Every option of a backend, defined once: its name, aliases, default and range are the same for all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from conformance.support.errors import UsageError, did_you_mean, quoted


def check_choice(option: str, word: str, choices: Sequence[str]) -> None:
    if not isinstance(word, str) or word not in choices:
        hint = did_you_mean(str(word), choices)
        raise UsageError(f"{option} takes {' or '.join(choices)}, not {quoted(word)}{hint}")


@dataclass(frozen=True)
class Row:
    """The default gives the shape: a tuple is a repeatable option, and a bool a switch that inverts it."""

    flag: str
    default: Any
    help: str
    aliases: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    unit: str = ""
    most: float | None = None  # of a number, which must also be above 0

    @property
    def metavar(self) -> str:
        return "|".join(self.choices) or self.unit.upper()

    def check(self, value: Any) -> None:
        if self.choices and value != self.default:
            for word in value if isinstance(self.default, tuple) else [value]:
                check_choice(self.flag, word, self.choices)
        elif self.most is not None and not (isinstance(value, int | float) and 0 < value <= self.most):
            limits = f"above 0 and up to {self.most:,}"
            raise UsageError(f"{self.flag} takes {self.unit}, {limits}, not {quoted(value)}")
        elif isinstance(self.default, bool) and not isinstance(value, bool):
            raise UsageError(f"{self.flag} is on or off, not {quoted(value)}")

    def words(self, value: Any) -> list[str]:
        """Spells this value as the command line asks for it."""
        if value == self.default:
            return []
        if isinstance(value, bool):
            return [self.flag]
        values = value if isinstance(value, tuple) else [value if self.most is None else f"{value:g}"]
        return [word for each in values for word in (self.flag, each)]


# By the field of Options that holds each.
OPTIONS = {
    "icds": Row("--icd", (), "Use just this OpenCL driver: a library or .icd file. Repeatable.", unit="path"),
    "loosen": Row(
        "--loosen", (), "The negative control: really build that way.", choices=("fma", "ftz", "fast-math")
    ),
    "timeout": Row("--timeout", 120.0, "For one build or dispatch.", unit="seconds", most=7 * 24 * 3600),
    "require": Row(
        "--require", None, "A device of another class counts as unavailable.", choices=("gpu", "cpu")
    ),
    "optimise": Row("--no-optimise", True, "Turn the compiler's optimiser off.", aliases=("--no-optimize",)),
    "cache": Row("--no-cache", True, "Compile every kernel, and keep none for later runs."),
    "f64": Row("--without-f64", True, "Treat each device as one with no f64."),
    "detours": Row("--no-detours", True, "Write plain code, with no way round a driver's known fault."),
}

"""What was asked for, checked once for the command line and the Python API alike."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from conformance.backends.interface import Options
from conformance.backends.option_table import OPTIONS
from conformance.checks.bench import DEFAULT_CASES, DEFAULT_SEED
from conformance.laws.choices import LawChoices
from conformance.ops.errors import UsageError, quoted
from conformance.ops.validate import is_count

MAX_CASES = 1 << 40
MAX_SEED = (1 << 64) - 1


def paths_of(names: Sequence[str]) -> tuple[Path, ...]:
    if "" in names:
        raise UsageError("a path is empty; for the current folder, write '.'")
    return tuple(map(Path, names))


def shell_word(word: str) -> str:
    """A name that is not printable text is spelled by its bytes, as bash reads them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


@dataclass(frozen=True)
class Request:
    command: str
    backends: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    seed: int = DEFAULT_SEED
    cases: int = DEFAULT_CASES
    paths: tuple[Path, ...] = ()
    options: Options = field(default_factory=Options)
    laws: LawChoices = field(default_factory=LawChoices)

    def __post_init__(self) -> None:
        for option, value, low, high in (
            ("--seed", self.seed, 0, MAX_SEED),
            ("--cases", self.cases, 1, MAX_CASES),
        ):
            if not is_count(value, low, high):
                raise UsageError(f"{option} takes a whole number from {low} to {high}, not {quoted(value)}")

    def settings(self) -> dict[str, Any]:
        """As a report records them."""
        options = self.options
        return {
            "backends": list(self.backends),
            "ops": list(self.ops),
            "seed": self.seed,
            "cases": self.cases,
            "paths": list(map(str, self.paths)),
            "icds": list(options.icds),
            "loosen": list(options.loosen),
            "require": options.require,
            "timeout": options.timeout,
            "optimise": options.optimise,
        } | self.laws.settings()

    def command_line(self) -> str:
        """The shell command that asks for the same."""
        flags: dict[str, Sequence[object]] = {
            "--backend": self.backends,
            "--op": self.ops,
            "--seed": [self.seed] * (self.seed != DEFAULT_SEED),
            "--cases": [self.cases] * (self.cases != DEFAULT_CASES),
        }
        paths = [f"./{path}" if str(path).startswith("-") else str(path) for path in self.paths]
        words = [word for flag, values in flags.items() for value in values for word in (flag, str(value))]
        # --require picks devices, and a command that reproduces a finding names its own.
        options = replace(self.options, require=None)
        words += [word for name, row in OPTIONS.items() for word in row.words(getattr(options, name))]
        arguments = [self.command, *paths, *words, *self.laws.words()]
        return " ".join(["python -m conformance", *map(shell_word, arguments)])

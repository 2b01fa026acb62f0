"""What was asked for, checked once for the command line and the Python API alike."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.backends.interface import DEFAULT_TIMEOUT, Options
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


def _shell_word(word: str) -> str:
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
        } | self.laws.settings()

    def command_line(self) -> str:
        """The shell command that asks for the same."""
        options = self.options
        flags: dict[str, Sequence[object]] = {
            "--backend": self.backends,
            "--icd": options.icds,
            "--op": self.ops,
            "--loosen": options.loosen,
            "--seed": [self.seed] * (self.seed != DEFAULT_SEED),
            "--cases": [self.cases] * (self.cases != DEFAULT_CASES),
            "--timeout": [f"{options.timeout:g}"] * (options.timeout != DEFAULT_TIMEOUT),
        }
        paths = [f"./{path}" if str(path).startswith("-") else str(path) for path in self.paths]
        words = [word for flag, values in flags.items() for value in values for word in (flag, str(value))]
        arguments = [self.command, *paths, *words, *self.laws.words()]
        return " ".join(["python -m conformance", *map(_shell_word, arguments)])

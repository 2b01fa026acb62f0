"""What was asked for, checked once for the command line and the Python API alike."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from conformance.backends.interface import Options
from conformance.backends.option_table import OPTIONS
from conformance.engine.library import BUILT_IN, Library
from conformance.engine.narrowing import Narrowing
from conformance.laws.choices import LawChoices
from conformance.ops.ir.validate import is_count
from conformance.ops.library.protocol import DEFAULT_CASES, AnyOp
from conformance.support.errors import UsageError, quoted

if TYPE_CHECKING:
    from conformance.laws.arrays.law import AnyLaw

DEFAULT_SEED = 0
MAX_JOBS = 256
MAX_CASES = 1 << 40
MAX_SEED = (1 << 64) - 1


def paths_of(names: Sequence[str]) -> tuple[Path, ...]:
    if "" in names:
        raise UsageError("a path is empty; for the current folder, write '.'")
    return tuple(map(Path, names))


def shell_word(word: str) -> str:
    """Quotes a word for the shell. One that is not printable is spelled by its bytes, as bash reads them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def check_count(option: str, value: object, low: int, high: int) -> None:
    if not is_count(value, low, high):
        raise UsageError(f"{option} takes a whole number from {low} to {high}, not {quoted(value)}")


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
    library: Library = BUILT_IN
    narrowing: Narrowing = field(default_factory=Narrowing)
    jobs: int | None = None  # None: as many as help
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check_count("--seed", self.seed, 0, MAX_SEED)
        check_count("--cases", self.cases, 1, MAX_CASES)
        if self.jobs is not None:
            check_count("--jobs", self.jobs, 1, MAX_JOBS)

    def settings(self) -> dict[str, Any]:
        """Gives the settings as a report records them. Nothing that only says where the work ran is one."""
        options, users = self.options, self.library.users
        return (
            {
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
            }
            | ({} if options.f64 else {"without_f64": True})
            | ({} if options.detours else {"no_detours": True})
            | ({"libraries": msgspec.json.decode(msgspec.json.encode(users))} if users else {})
            | self.laws.settings()
            | self.narrowing.settings()
        )

    def select_ops(self) -> list[AnyOp]:
        return self.library.select(self.ops, self.narrowing.exclude)

    def laws_of(self, op: AnyOp) -> list["AnyLaw"]:
        return [law for law in self.library.laws_of(op) if self.laws.takes(law.name)]

    def for_ops(self, *op_ids: str) -> Self:
        return replace(self, ops=op_ids, narrowing=Narrowing())

    def for_backend(self, selector: str) -> Self:
        """Narrows the request to one backend, without the options that mean nothing to it."""
        options = self.options
        if selector == "reference":
            options = Options(timeout=options.timeout, f64=options.f64)
        elif not selector.startswith("opencl"):
            options = replace(options, icds=())
        return replace(self, backends=(selector,), options=options)

    def command_line(self) -> str:
        """Spells the shell command that asks for the same, in full and on this machine."""
        flags: dict[str, Sequence[object]] = {
            "--backend": self.backends,
            "--library": self.library.words,
            "--op": self.ops,
            "--exclude": self.narrowing.exclude,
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

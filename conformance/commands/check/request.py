"""What `check` was asked for, and the TOML file that can say it."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from math import prod
from operator import mul
from pathlib import Path
from typing import Any

import msgspec

from conformance.backends.interface import check_choice
from conformance.backends.source import Extent, spell_extent
from conformance.commands.check.arguments import Given, parse_extent, with_folder
from conformance.engine.request import DEFAULT_SEED, Request, shell_word
from conformance.ops.ir.launch import MAX_ELEMENTS
from conformance.ops.ir.validate import is_count
from conformance.support.errors import UsageError, quoted
from conformance.support.files import check_format, read_text

FORMAT = 1
DEFAULT_REPEATS = 3
MAX_REPEATS = 10_000
MAX_GROUP_SIZES = 64
SOURCE_LANGUAGES = ("opencl", "cuda", "ptx")
USUAL_GROUPS = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}

_KERNEL = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>,* -]*>)?", re.ASCII)
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*(?<!\\))?", re.ASCII)


@dataclass(frozen=True)
class CheckRequest(Request):
    """`paths` holds the source file. A program from Python has none."""

    kernel: str = ""
    arguments: tuple[Given, ...] = field(default=(), compare=False)
    threads: Extent = ()  # with `group_counts`, at the largest group size; `threads_at` is exact
    group_counts: Extent = ()  # of `--groups`
    groups: tuple[Extent, ...] = ()  # none: the one that the kernel requires, or a usual one
    defines: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    pre_includes: tuple[str, ...] = ()
    language: str = ""  # if not that of the file's suffix
    standard: str = ""
    repeats: int = DEFAULT_REPEATS
    baseline: Path | None = None
    keep_outputs: bool = False
    races: bool | None = None  # None: wherever a detector is able to
    builtins: tuple[
        Path, ...
    ] = ()  # reports that tell which built-ins are safe; only warnings depend on them

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_count(self.repeats, 2, MAX_REPEATS):
            raise UsageError(f"--repeats takes a number from 2 to {MAX_REPEATS}, not {quoted(self.repeats)}")
        if not isinstance(self.races, bool | None):
            raise UsageError(f"races is True, False or None, not {quoted(self.races)}")
        if len(self.groups) > MAX_GROUP_SIZES:
            raise UsageError(f"there are {len(self.groups)} group sizes, and the limit is {MAX_GROUP_SIZES}")
        if self.paths:
            self._check_source()

    def _check_source(self) -> None:
        if not self.kernel or not self.threads:
            missing = "--global N, the number of threads, or --groups N" if self.kernel else "--kernel NAME"
            raise UsageError(f"{self.paths[0]}: check needs {missing}")
        if not _KERNEL.fullmatch(self.kernel):
            raise UsageError(f"--kernel takes a function's name, not {quoted(self.kernel)}")
        for define in self.defines:
            if not (_DEFINE.fullmatch(define) and define.isprintable()):
                raise UsageError(f"-D takes NAME or NAME=VALUE on one line, not {quoted(define)}")
        if self.language:
            check_choice("--language", self.language, SOURCE_LANGUAGES)
        for name in self.pre_includes:
            if not name or not name.isprintable() or '"' in name:
                raise UsageError(f"--pre-include takes a header's name or path, not {quoted(name)}")
        for group in self.groups:
            self.check_group(group, "--local")

    def threads_at(self, group: Extent) -> Extent:
        return tuple(map(mul, self.group_counts, group)) if self.group_counts else self.threads

    def check_group(self, group: Extent, origin: str) -> None:
        local, whole = f"{origin} {spell_extent(group)}", " ".join(self._size_words())
        if len(group) != len(self.threads):
            raise UsageError(f"{local} and {whole} must have as many dimensions")
        if self.group_counts:
            if prod(self.threads_at(group)) > MAX_ELEMENTS:
                raise UsageError(f"{whole} with {local} is more than the limit of {MAX_ELEMENTS} threads")
            return
        rounded = tuple(count + -count % size for count, size in zip(self.threads, group, strict=True))
        if rounded != self.threads:
            remedy = f"if the kernel checks its bounds, round up to {spell_extent(rounded)}"
            raise UsageError(f"{whole} counts threads, and is not a multiple of {local}; {remedy}")

    def _size_words(self) -> list[str]:
        return [
            "--groups" if self.group_counts else "--global",
            spell_extent(self.group_counts or self.threads),
        ]

    def settings(self) -> dict[str, Any]:
        shared = {name: value for name, value in super().settings().items() if name not in ("ops", "cases")}
        if_given = {
            "groups": list(self.group_counts),
            "language": self.language,
            "pre_includes": list(self.pre_includes),
            "std": self.standard,
        }
        shared |= {name: value for name, value in if_given.items() if value}
        return shared | {
            "kernel": self.kernel,
            "global": [] if self.group_counts else list(self.threads),
            "local": list(map(list, self.groups)),
            "defines": list(self.defines),
            "includes": list(self.includes),
            "repeats": self.repeats,
            "baseline": self.baseline and str(self.baseline),
        }

    def command_line(self) -> str:
        """Spells the command. It is empty if the kernel or an argument exists only in Python."""
        if not self.paths or not all(isinstance(argument, str) for argument in self.arguments):
            return ""
        flags: dict[str, Any] = {
            "--kernel": [self.kernel],
            "--arg": self.arguments,
            self._size_words()[0]: self._size_words()[1:],
            "--local": map(spell_extent, self.groups),
            "-D": self.defines,
            "-I": self.includes,
            "--pre-include": self.pre_includes,
            "--language": filter(None, [self.language]),
            "--std": filter(None, [self.standard]),
            "--repeats": [self.repeats] * (self.repeats != DEFAULT_REPEATS),
            "--baseline": filter(None, [self.baseline]),
            "--builtins": self.builtins,
        }
        words = [word for flag, values in flags.items() for value in values for word in (flag, str(value))]
        words += {True: ["--races"], False: ["--no-races"], None: []}[self.races]
        return " ".join([super().command_line(), *map(shell_word, words)])


class _File(msgspec.Struct, forbid_unknown_fields=True):
    source: str
    kernel: str = ""
    args: tuple[str, ...] = ()
    threads: int | str | list[int] | None = msgspec.field(default=None, name="global")
    groups: int | str | list[int] | None = None
    local: int | str | list[int | str | list[int]] = []
    defines: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    pre_includes: tuple[str, ...] = ()
    language: str = ""
    std: str = ""
    backends: tuple[str, ...] = ()
    seed: int = DEFAULT_SEED
    repeats: int = DEFAULT_REPEATS
    baseline: str | None = None
    keep_outputs: bool = False
    races: bool | None = None
    builtins: tuple[str, ...] = ()
    format: int = FORMAT


def extent_of(size: object, what: str) -> Extent:
    return parse_extent("x".join(map(str, size)) if isinstance(size, list | tuple) else str(size), what)


def read_settings(path: Path) -> dict[str, Any]:
    """Reads the fields of a CheckRequest that a TOML file gives. Its paths are from its own folder."""
    try:
        document = tomllib.loads(read_text(path))
        check_format({"format": FORMAT} | document, FORMAT, str(path))
        file = msgspec.convert(document, _File)
    except RecursionError:
        raise UsageError(f"{path}: is nested too deeply") from None
    except msgspec.ValidationError as error:
        keys = ", ".join(_File.__struct_encode_fields__)
        raise UsageError(f"{path}: {error}; the keys are {keys}") from None
    except ValueError as error:
        raise UsageError(f"{path}: is not TOML: {error}") from None
    if "\0" in "".join([file.source, *file.args, *file.includes, *file.builtins, file.baseline or ""]):
        raise UsageError(f"{path}: a path holds a NUL character")
    folder, groups = path.parent, file.local if isinstance(file.local, list) else [file.local]
    return {
        "paths": (folder / file.source,),
        "kernel": file.kernel,
        "arguments": tuple(with_folder(spec, folder) for spec in file.args),
        "threads": () if file.threads is None else extent_of(file.threads, f"{path}: global"),
        "groups": tuple(extent_of(group, f"{path}: local") for group in groups),
        "group_counts": () if file.groups is None else extent_of(file.groups, f"{path}: groups"),
        "defines": file.defines,
        # A name that is no file here is a header for the compiler to find.
        "pre_includes": tuple(
            str(folder / name) if os.path.isfile(folder / name) else name  # noqa: PTH113 - it never raises
            for name in file.pre_includes
        ),
        "language": file.language,
        "standard": file.std,
        "includes": tuple(str(folder / name) for name in file.includes),
        "backends": file.backends,
        "seed": file.seed,
        "repeats": file.repeats,
        "baseline": None if file.baseline is None else folder / file.baseline,
        "keep_outputs": file.keep_outputs,
        "races": file.races,
        "builtins": tuple(folder / name for name in file.builtins),
    }


def request_for_file(path: Path, **given: Any) -> CheckRequest:
    """Makes the request for a source or a TOML file. What is given replaces what the TOML file says."""
    fields: dict[str, Any] = read_settings(path) if path.suffix.lower() == ".toml" else {"paths": (path,)}
    given = {name: value for name, value in given.items() if value is not None and value != ()}
    if given.keys() & {"threads", "group_counts"}:
        fields |= {"threads": (), "group_counts": ()}
    fields |= given
    fields["groups"] = tuple(dict.fromkeys(fields.get("groups", ())))
    if counts := fields.get("group_counts"):
        if fields.get("threads"):
            raise UsageError(f"{path}: --groups is in place of --global, so give only one of them")
        fitting = [group for group in fields["groups"] if len(group) == len(counts)]
        fields["threads"] = tuple(map(mul, counts, max(fitting, key=prod, default=USUAL_GROUPS[len(counts)])))
    return CheckRequest("check", **fields)

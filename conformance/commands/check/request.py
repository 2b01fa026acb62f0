"""What `check` was asked for."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import gcd, prod
from operator import mul
from pathlib import Path
from typing import Any

from conformance.backends.interface import check_choice
from conformance.backends.source import Extent, in_three_dimensions, spell_extent
from conformance.commands.check.arguments import Given, extent_of, shape_of, spelled_size
from conformance.commands.check.settings import DEFAULT_REPEATS as DEFAULT_REPEATS
from conformance.commands.check.settings import Step, read_settings
from conformance.commands.check.sizes import named_in
from conformance.engine.request import Request, check_count, shell_word
from conformance.ops.ir.launch import MAX_ELEMENTS
from conformance.ops.ir.types import Array
from conformance.ops.ir.validate import is_count
from conformance.support.errors import UsageError, did_you_mean, quoted

MAX_REPEATS = 10_000
MAX_GROUP_SIZES = 64
MAX_BATCH = 1 << 24
SUFFIXES = {".cl": "opencl", ".cu": "cuda", ".cuh": "cuda", ".ptx": "ptx"}
USUAL_GROUPS = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}

_KERNEL = re.compile(r"[A-Za-z_][\w:$]*(<[\w:<>,* -]*>)?", re.ASCII)
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*(?<!\\))?", re.ASCII)


@dataclass(frozen=True)
class CheckRequest(Request):
    """`paths` holds the source file, or the TOML file of a sequence. A program from Python has none."""

    kernel: str = ""
    arguments: tuple[Given, ...] = field(default=(), compare=False)  # of a sequence, its buffers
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
    is_hurried: bool = False  # Oclgrind gets only seconds, and then watches the first and last group
    builtins: tuple[Path, ...] = ()  # reports that tell which built-ins are safe, for warnings
    expected: tuple[tuple[str, Path | Array], ...] = field(default=(), compare=False)  # by name or place
    batched: tuple[str, ...] = ()  # by place, or in a sequence by name
    max_batch: int | None = None
    size_by_batch: str = ""  # `--global` or `--groups` as it was given, if it names `batch`
    steps: tuple[Step, ...] = ()
    buffer_names: tuple[str, ...] = ()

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
            raise UsageError(f"{self.paths[0]}: check needs {missing}; --init writes a file to start from")
        self.check_build([step.kernel for step in self.steps] or [self.kernel])
        for group in self.groups:
            self.check_group(group, "--local")

    def check_build(self, kernels: Iterable[str]) -> None:
        """Refuses the words that must not reach a compiler."""
        for kernel in kernels:
            if not _KERNEL.fullmatch(kernel):
                raise UsageError(f"--kernel takes a function's name, not {quoted(kernel)}")
        for define in self.defines:
            if not (_DEFINE.fullmatch(define) and define.isprintable()):
                raise UsageError(f"-D takes NAME or NAME=VALUE on one line, not {quoted(define)}")
        for name in self.pre_includes:
            if not name or not name.isprintable() or '"' in name:
                raise UsageError(f"--pre-include takes a header's name or path, not {quoted(name)}")

    @property
    def usual_group(self) -> Extent:
        """The group size if none is given, and the kernel requires none."""
        return tuple(map(gcd, self.threads, USUAL_GROUPS[len(self.threads)]))

    def threads_at(self, group: Extent) -> Extent:
        return tuple(map(mul, self.group_counts, group)) if self.group_counts else self.threads

    def check_group(self, group: Extent, origin: str) -> None:
        check_launch(self.group_counts or self.threads, bool(self.group_counts), group, origin)

    def settings(self) -> dict[str, Any]:
        shared = {name: value for name, value in super().settings().items() if name not in ("ops", "cases")}
        if_given = {
            "groups": list(self.group_counts),
            "language": self.language,
            "pre_includes": list(self.pre_includes),
            "std": self.standard,
            "expect": {name: str(x) if isinstance(x, Path) else "an array" for name, x in self.expected},
            "batched": list(self.batched),
            "max_batch": self.max_batch,
            "launches": list(map(_settings_of, self.steps)),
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
        given = [*self.arguments, *(values for _, values in self.expected)]
        if not self.paths or not all(isinstance(each, str | Path) for each in given):
            return ""
        size = self.size_by_batch or spell_extent(self.group_counts or self.threads)
        flags: dict[str, Any] = {} if self.steps else {"--kernel": [self.kernel], "--arg": self.arguments}
        flags |= {
            "--groups" if self.group_counts else "--global": [size],
            "--local": map(spell_extent, self.groups),
            "-D": self.defines,
            "-I": self.includes,
            "--pre-include": self.pre_includes,
            "--language": filter(None, [self.language]),
            "--std": filter(None, [self.standard]),
            "--repeats": [self.repeats] * (self.repeats != DEFAULT_REPEATS),
            "--expect": [f"{name}={values}" for name, values in self.expected],
            "--batched": self.batched,
            "--max-batch": filter(None, [self.max_batch]),
            "--baseline": filter(None, [self.baseline]),
            "--builtins": self.builtins,
        }
        words = [word for flag, values in flags.items() for value in values for word in (flag, str(value))]
        words += {True: ["--races"], False: ["--no-races"], None: []}[self.races]
        return " ".join([super().command_line(), *map(shell_word, words)])


def _settings_of(step: Step) -> dict[str, Any]:
    settings = step._asdict() | {"path": str(step.path)}
    return {name: value for name, value in settings.items() if value or name != "offset"}


def check_launch(size: Extent, counts_groups: bool, group: Extent, origin: str) -> None:
    """Refuses a group size that does not fit so many threads, or so many groups."""
    local = f"{origin} {spell_extent(group)}"
    whole = f"{'--groups' if counts_groups else '--global'} {spell_extent(size)}"
    if len(group) != len(size):
        raise UsageError(f"{local} and {whole} must have as many dimensions")
    rounded = tuple(count + -count % each for count, each in zip(size, group, strict=True))
    if counts_groups and prod(size) * prod(group) > MAX_ELEMENTS:
        raise UsageError(f"{whole} with {local} is more than the limit of {MAX_ELEMENTS} threads")
    if not counts_groups and rounded != size:
        remedy = f"if the kernel checks its bounds, round up to {spell_extent(rounded)}"
        raise UsageError(f"{whole} counts threads, and is not a multiple of {local}; {remedy}")


def language_of(path: Path, given: str) -> str:
    if given:
        check_choice("--language", given, tuple(dict.fromkeys(SUFFIXES.values())))
    if not (language := given or SUFFIXES.get(path.suffix.lower())):
        kinds = "OpenCL C (.cl), CUDA C (.cu, .cuh), PTX (.ptx), or a .toml file of settings"
        raise UsageError(f"{path}: check takes {kinds}; for another name, give --language")
    return language


def batched_positions(fields: Mapping[str, Any]) -> list[int]:
    """Finds the arguments that `--batched` names, from a request's fields. A place is a parameter's."""
    arguments, names = fields.get("arguments", ()), fields.get("buffer_names", ())
    places = list(range(len(arguments)))
    if fields.get("batched") and not names:
        if language_of(fields["paths"][0], fields.get("language", "")) != "opencl":
            places = [n for n in places if not str(arguments[n]).strip().startswith("local:")]
        names = tuple(map(str, range(len(places))))
    for name in fields.get("batched", ()):
        if name not in names:
            wanted = "a buffer's name" if fields.get("steps") else f"one of {len(places)} places, from 0"
            raise UsageError(f"--batched takes {wanted}, not {quoted(name)}{did_you_mean(name, names)}")
    return [places[names.index(name)] for name in fields.get("batched", ())]


def _with_sizes(fields: dict[str, Any], path: Path) -> dict[str, Any]:
    """Turns the batch's size and the launch's into numbers."""
    rows = fields.get("max_batch")
    for position in batched_positions(fields):
        if rows is None and "batch" not in named_in(given := fields["arguments"][position]):
            rows = (*shape_of(position, given), 1)[0]
    if rows is not None:
        check_count("--max-batch, or the first size of a batched argument,", rows, 2, MAX_BATCH)
    threads, counts = fields.get("threads"), fields.get("group_counts")
    if threads is not None and counts is not None:
        raise UsageError(f"{path}: --groups is in place of --global, so give only one of them")
    fields = fields | {"max_batch": rows, "threads": (), "group_counts": ()}
    if threads is None and counts is None:
        return fields
    spelled = spelled_size(threads if counts is None else counts)
    size = extent_of(spelled, "--global" if counts is None else "--groups", {"batch": rows} if rows else {})
    fields["size_by_batch"] = spelled if "batch" in named_in(spelled) else ""
    if counts is None:
        return fields | {"threads": size}
    dimensions = max(map(len, (size, *fields["groups"])))  # the others are 1, as in CUDA's dim3
    size, *groups = (in_three_dimensions(extent)[:dimensions] for extent in (size, *fields["groups"]))
    largest = max(groups, key=prod, default=USUAL_GROUPS[dimensions])
    fields["groups"] = tuple(dict.fromkeys(groups))
    return fields | {"group_counts": size, "threads": tuple(map(mul, size, largest))}


def request_for_file(path: Path, buffers: Mapping[str, Given] | None = None, **given: Any) -> CheckRequest:
    """Makes the request for a source or a TOML file. What is given replaces what the TOML file says.

    `threads` and `group_counts` may be given as they are written. `buffers` replaces some of a sequence's.
    """
    given = {name: x for name, x in given.items() if x is not None and not (isinstance(x, tuple) and not x)}
    fields: dict[str, Any] = read_settings(path) if path.suffix.lower() == ".toml" else {"paths": (path,)}
    if fields.get("steps") and given.keys() & {"kernel", "arguments"}:
        raise UsageError(f"{path}: runs several launches, which name their own kernels and arguments")
    names = fields.get("buffer_names", ())
    for name, buffer in (buffers or {}).items():
        if name not in names:
            raise UsageError(
                f"{path}: has no buffer {quoted(name)}; one kernel takes a list of its arguments"
            )
        fields["arguments"] = tuple(
            (dict(zip(names, fields["arguments"], strict=True)) | {name: buffer}).values()
        )
    if given.keys() & {"threads", "group_counts"}:
        fields |= {"threads": None, "group_counts": None}
    fields |= given
    fields["groups"] = tuple(dict.fromkeys(fields.get("groups", ())))
    return CheckRequest("check", **_with_sizes(fields, path))

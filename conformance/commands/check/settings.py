"""The TOML file that says what `check` is to run."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from conformance.commands.check.arguments import MAX_ARGUMENTS, extent_of, spelled_size, with_folder
from conformance.engine.request import DEFAULT_SEED
from conformance.support.errors import UsageError, quoted
from conformance.support.files import check_format, read_text

FORMAT = 1
DEFAULT_REPEATS = 3
MAX_LAUNCHES = 64

_Size = int | str | list[int | str]
_Id = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class Step(NamedTuple):
    """One launch of a sequence. A size that is empty is that of the whole request."""

    path: Path
    kernel: str
    arguments: tuple[str, ...]  # a buffer goes by its name
    threads: str = ""
    group_counts: str = ""
    group: str = ""
    offset: tuple[int, ...] = ()  # the first thread's global ids


class _Launch(msgspec.Struct, forbid_unknown_fields=True):
    source: str = ""
    kernel: str = ""
    args: tuple[str, ...] = ()
    threads: _Size | None = msgspec.field(default=None, name="global")
    groups: _Size | None = None
    local: int | str | list[int | str | list[int]] = []


class _Step(_Launch, forbid_unknown_fields=True):
    offset: _Id | tuple[_Id, ...] = ()


class _File(_Launch, forbid_unknown_fields=True):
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
    expect: dict[str, str] = {}
    batched: tuple[int | str, ...] = ()
    max_batch: int | None = None
    buffers: dict[str, str] = {}
    launch: tuple[_Step, ...] = ()
    format: int = FORMAT


def _parsed(path: Path) -> _File:
    try:
        document = tomllib.loads(read_text(path))
        check_format({"format": FORMAT} | document, FORMAT, str(path))
        file = msgspec.convert(document, _File)
    except RecursionError:
        raise UsageError(f"{path}: is nested too deeply") from None
    except msgspec.ValidationError as error:
        keys = ", ".join((_Step if "$.launch[" in str(error) else _File).__struct_encode_fields__)
        raise UsageError(f"{path}: {error}; the keys are {keys}") from None
    except ValueError as error:
        raise UsageError(f"{path}: is not TOML: {error}") from None
    paths = [
        *file.includes,
        *file.builtins,
        file.baseline or "",
        *file.expect.values(),
        *file.buffers.values(),
    ]
    if "\0" in "".join(paths + [word for each in (file, *file.launch) for word in (each.source, *each.args)]):
        raise UsageError(f"{path}: a path holds a NUL character")
    return file


def read_settings(path: Path) -> dict[str, Any]:
    """Reads the fields of a CheckRequest that a TOML file gives. Its paths are from its own folder."""
    file, folder = _parsed(path), path.parent
    launches = _sequence(path, file) if file.launch else _one_kernel(path, file)
    return launches | {
        "defines": file.defines,
        "includes": tuple(str(folder / name) for name in file.includes),
        # A name that is no file here is a header for the compiler to find.
        "pre_includes": tuple(
            str(folder / name) if os.path.isfile(folder / name) else name  # noqa: PTH113 - it never raises
            for name in file.pre_includes
        ),
        "language": file.language,
        "standard": file.std,
        "backends": file.backends,
        "seed": file.seed,
        "repeats": file.repeats,
        "baseline": None if file.baseline is None else folder / file.baseline,
        "keep_outputs": file.keep_outputs,
        "races": file.races,
        "builtins": tuple(folder / name for name in file.builtins),
        "expected": tuple((name, folder / values) for name, values in file.expect.items()),
        "batched": tuple(map(str, file.batched)),
        "max_batch": file.max_batch,
    }


def _group_sizes(launch: _Launch) -> list[Any]:
    return launch.local if isinstance(launch.local, list) else [launch.local]


def _sizes(path: Path, launch: _Launch) -> dict[str, Any]:
    return {
        "threads": launch.threads,
        "group_counts": launch.groups,
        "groups": tuple(extent_of(group, f"{path}: local") for group in _group_sizes(launch)),
    }


def _one_kernel(path: Path, file: _File) -> dict[str, Any]:
    if not file.source:
        raise UsageError(f"{path}: lacks the key `source`")
    if file.buffers:
        raise UsageError(f"{path}: [buffers] is for a file that has [[launch]] tables")
    arguments = tuple(with_folder(spec, path.parent) for spec in file.args)
    return {"paths": (path.parent / file.source,), "kernel": file.kernel, "arguments": arguments} | _sizes(
        path, file
    )


def _sequence(path: Path, file: _File) -> dict[str, Any]:
    """Reads several launches. If the file gives no size of its own, it has that of the first."""
    if file.kernel or file.args:
        raise UsageError(f"{path}: with [[launch]] tables, `kernel` and `args` go in each of them")
    if len(file.launch) > MAX_LAUNCHES or len(file.buffers) > MAX_ARGUMENTS:
        raise UsageError(f"{path}: the limits are {MAX_LAUNCHES} launches and {MAX_ARGUMENTS} buffers")
    for name in file.buffers:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name == "null":
            raise UsageError(f"{path}: {quoted(name)} cannot be a buffer's name")
    first, *rest = file.launch
    if file.threads is None and file.groups is None:
        file.threads, file.groups, file.local = first.threads, first.groups, first.local or file.local
        first = _Step(first.source, first.kernel, first.args, offset=first.offset)
    steps = []
    for number, launch in enumerate([first, *rest], 1):
        place, groups = f"{path}: launch {number}", _group_sizes(launch)
        if not (launch.kernel and (source := launch.source or file.source)):
            raise UsageError(f"{place} lacks the key `{'source' if launch.kernel else 'kernel'}`")
        if launch.threads is not None and launch.groups is not None:
            raise UsageError(f"{place}: `groups` is in place of `global`, so give only one of them")
        if len(groups) > 1:
            raise UsageError(f"{place} has one group size; the sizes to compare go in the file's own `local`")
        threads, counts, group = map(spelled_size, (launch.threads, launch.groups, *(groups or [None])))
        offset = launch.offset if isinstance(launch.offset, tuple) else (launch.offset,)
        steps.append(Step(path.parent / source, launch.kernel, launch.args, threads, counts, group, offset))
    return _sizes(path, file) | {
        "paths": (path,),
        "kernel": "+".join(dict.fromkeys(step.kernel for step in steps)),
        "arguments": tuple(with_folder(spec, path.parent) for spec in file.buffers.values()),
        "buffer_names": tuple(file.buffers),
        "steps": tuple(steps),
    }

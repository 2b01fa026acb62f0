"""Writes a TOML file for a kernel from its signature, with guesses that have been tried on a device."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import NamedTuple

from conformance.backends.interface import Backend
from conformance.backends.selection import Defaults, open_backends
from conformance.backends.source import Extent, Parameter, Signature, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.arguments import TYPES_BY_NAME
from conformance.commands.check.differences import differ
from conformance.commands.check.host_code import signature_on
from conformance.commands.check.layout import fitted
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.runs import KernelCheck
from conformance.commands.check.scanning import reachable_code
from conformance.commands.check.seen import Seen
from conformance.commands.check.signature import image_dimensions
from conformance.commands.check.subjects import SourceSubject, read_source
from conformance.support.errors import DeviceError, UsageError
from conformance.support.files import check_writable, write_atomically
from conformance.support.interruption import raise_if_interrupted

_GROUPS: dict[int, list[Extent]] = {1: [(64,), (256,)], 2: [(16, 16)], 3: [(4, 4, 4)]}
_IMAGE_SIDE = 16
_AXIS = re.compile(r"\bget_\w+_id\s*\(\s*([12])\s*\)|%(?:tid|ctaid)\.([yz])")
_STARTS_AT_ZERO = re.compile(r"offset|^off$|^start|^begin", re.IGNORECASE)
_NO_KERNEL = "conformance_init"
_ONLY_KERNEL = re.compile(r"its kernels are: (?!none$)(\S+)$")


class _Scale(NamedTuple):
    number: int  # the value of each integer
    length: int  # of each buffer, in its own elements


class _Guess(NamedTuple):
    spec: str
    comment: str


class _Candidate(NamedTuple):
    request: CheckRequest
    guesses: list[_Guess]


def write_starter(path: Path, destination: Path, request: CheckRequest) -> bool:
    """Writes the file, unless there is one. Says whether its guesses ran."""
    if os.path.lexists(destination):
        raise UsageError(f"{destination}: exists, and --init replaces nothing; name another file with --out")
    check_writable(destination)
    source = read_source(path, request.kernel or _NO_KERNEL, request)
    selectors = request.backends or Defaults(["opencl" if source.language == "opencl" else "ptx"])
    with open_backends(selectors, request.options) as found:
        able = [
            b for b in found.backends if isinstance(b, WorkerBackend) and b.language.name == source.language
        ]
        if not able:
            causes = "".join(f"; {missing.message}" for missing in found.missing)
            raise UsageError(f"{path}: --init needs a backend that can build it{causes}")
        source, signature = _built(able[0], source)
        candidates = list(_candidates(replace(request, kernel=source.entry), source, signature))
        sound = _search(candidates, path, able[0])
    has_run = sound is not None
    text = _as_toml(path, sound or candidates[0], destination.parent, has_run)
    try:
        destination.touch(exist_ok=False)  # so that a file which came meanwhile is kept too
    except OSError as error:
        raise UsageError(f"{destination}: cannot be written: {error.strerror}") from None
    write_atomically(destination, text.encode(errors="backslashreplace"))
    return has_run


def _built(backend: WorkerBackend, source: Source) -> tuple[Source, Signature]:
    """Builds the kernel that was named, or else the file's only one."""
    try:
        return source, signature_on(backend, source)
    except DeviceError as error:
        raise UsageError(f"on {backend.id}, {error}") from None
    except UsageError as error:
        if source.entry != _NO_KERNEL:
            raise
        if only := _ONLY_KERNEL.search(str(error)):
            return _built(backend, source._replace(entry=only[1]))
        _, sign, kernels = str(error).partition("; its kernels are")
        raise UsageError(f"{source.path}: --init needs --kernel NAME{sign}{kernels}") from None


def _groups_for(source: Source, signature: Signature) -> Sequence[Extent]:
    code = signature.ptx if source.language == "cuda" else " ".join(d.text for d in reachable_code(source))
    dimensions = max((2 + ("".join(axis) in "2z") for axis in _AXIS.findall(code)), default=1)
    if not signature.group:
        return _GROUPS[dimensions]
    return [min((fitted(signature.group, n) for n in range(dimensions, 4)), key=len)]


def _candidates(request: CheckRequest, source: Source, signature: Signature) -> Iterator[_Candidate]:
    """Lists launches to try: with the sizes of a vector or a picture, of matrices, and of small tensors."""
    integers = [p for p in signature.parameters if p.space == "value" and str(p.element)[0] in "iu"]
    sizes = [p for p in integers if not _STARTS_AT_ZERO.search(p.name)]
    for group in _groups_for(source, signature):
        threads = tuple(size * (4 if len(group) == 1 else 1) for size in group)
        # Several sizes may be multiplied together, and a read beyond a buffer does not always show.
        scales = [_Scale(threads[0], prod(threads) * times) for times in (1, 4)] * (len(sizes) < 2)
        for scale in (*scales, _Scale(16, 1 << 16), _Scale(4, 1 << 16)):
            yield _Candidate(
                replace(request, threads=threads, groups=(group,)), _guesses(source, signature, scale)
            )


def _tried(candidate: _Candidate, path: Path, backend: Backend) -> tuple[SourceSubject, Seen]:
    specs = tuple(guess.spec for guess in candidate.guesses)
    request = replace(candidate.request, paths=(path,), arguments=specs, repeats=2)
    seen = KernelCheck(subject := SourceSubject(request), request, backend, warns=False).run()
    raise_if_interrupted()
    return subject, seen


def _search(candidates: Sequence[_Candidate], path: Path, backend: Backend) -> _Candidate | None:
    """Finds guesses with which the kernel changes something and stays within its buffers."""
    for candidate in candidates:
        subject, seen = _tried(candidate, path, backend)
        if any(outcome.reason == "hang" for *_, outcome in seen.outcomes):
            return None
        if not _is_sound(seen):
            continue
        outputs = [(n, a.values) for n, a in enumerate(subject.arguments) if a.role == "inout"]
        for (n, before), output in zip(outputs, seen.outputs.values(), strict=True):
            assert before is not None
            guesses = list(candidate.guesses)
            rest, is_written = guesses[n].spec.removeprefix("inout"), differ(before, output.values).any()
            guesses[n] = guesses[n]._replace(
                spec="out" + rest.partition("=")[0] if is_written else "in" + rest
            )
            if _is_sound(_tried(narrower := candidate._replace(guesses=guesses), path, backend)[1]):
                candidate = narrower
        return candidate
    return None


def _is_sound(seen: Seen) -> bool:
    """Says whether nothing is wrong that the guesses could be blamed for."""
    return bool(seen.outputs) and all(
        check == "audit"
        or outcome.status == "pass"
        or getattr(outcome, "diagnosis", "") in ("repeat", "order")
        for check, _, outcome in seen.outcomes
    )


def _guesses(source: Source, signature: Signature, scale: _Scale) -> list[_Guess]:
    guesses = []
    for parameter in signature.parameters:
        spec, remark = _guess(parameter, source, scale)
        guesses.append(_Guess(spec, f"{parameter.spelled} {parameter.name}".strip() + f": {remark}"))
    if signature.has_dynamic_shared:
        guesses.append(_Guess("local:f32[4*local]", "dynamic shared memory: set its size"))
    return guesses


def _guess(parameter: Parameter, source: Source, scale: _Scale) -> tuple[str, str]:
    element, role = parameter.element, "in" if parameter.is_const else "inout"
    lanes = re.search(r"[a-z](2|3|4|8|16)\s*\*$", parameter.spelled) if element else None
    width = int(lanes[1]) + (lanes[1] == "3" and source.language == "opencl") if lanes else 1
    match parameter.space:
        case "buffer" if element:
            small = f"=0..{min(scale.number - 1, 127)}" * (not TYPES_BY_NAME[element].is_float)
            return f"{role}:{element}[{scale.length * width}]{small}", "set its length and its contents"
        case "buffer":
            return f"{role}:f32[{scale.length}]", "its type is a guess too"
        case "other" if source.is_ptx:
            return (
                f"inout:f32[{scale.length}]",
                "taken for a pointer to floats; for a number, write u64=VALUE",
            )
        case "local":
            return (
                f"local:{element or 'f32'}[{f'{width}*' * (width > 1)}local]",
                "one for each thread of a group",
            )
        case "image":
            sizes = f"{_IMAGE_SIDE}," * image_dimensions(parameter)
            return f"{role}:f32[{sizes}4]", "its sizes from the slowest, and then its channels"
        case "sampler":
            return "sampler=nearest,clamp_to_edge", "or linear, clamp, repeat, normalized"
        case "value":
            return _value(parameter, scale), "set its value"
    raise UsageError(f"{source.path}: {parameter.spelled} {parameter.name} cannot be given")


def _value(parameter: Parameter, scale: _Scale) -> str:
    size = parameter.size or 4
    t = TYPES_BY_NAME[parameter.element or ("u8" if size % 4 else "u32")]
    number = (
        "0.5" if t.is_float else 0 if _STARTS_AT_ZERO.search(parameter.name) else min(scale.number, t.max)
    )
    return f"{t}=" + ",".join([str(number)] * (size // t.dtype.itemsize))


def _as_toml(path: Path, candidate: _Candidate, folder: Path, has_run: bool) -> str:
    request, guesses = candidate

    def spelled(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    def from_folder(name: str | Path) -> str:
        return os.path.relpath(Path(name).parent.resolve() / Path(name).name, folder.resolve())

    given = {
        "language": request.language,
        "std": request.standard,
        "defines": request.defines,
        "includes": [from_folder(name) for name in request.includes],
        "pre_includes": [
            from_folder(name) if Path(name).is_file() else name for name in request.pre_includes
        ],
    }
    width = max((len(spelled(guess.spec)) + 1 for guess in guesses), default=0)
    lines = [
        "# The sizes and values below are guesses"
        + (", with which the kernel ran." if has_run else ". The kernel did NOT run properly with them."),
        "# Change them to those of a real launch: a pass says nothing of other inputs.",
        f"source = {spelled(from_folder(path))}",
        f"kernel = {spelled(request.kernel)}",
        *(f"{key} = {spelled(value)}" for key, value in given.items() if value),
        "",
        "# `in` is only read, `out` is written in full, and `inout` is an output that starts with contents.",
        "# Contents are random, or a range (in:i32[64]=0..9), one value (=0), or a file (in:data.npy).",
        "args = [",
        *(f"    {spelled(g.spec) + ',':{width}}  # {' '.join(g.comment.split())}" for g in guesses),
        "]",
        "",
        "# The threads in all. For so many groups at every group size, write `groups` in its place.",
        f"global = {list(request.threads)}",
        "# Add each group size that the kernel is meant to take. Their outputs are compared.",
        f"local = [{list(request.groups[0])}]",
    ]
    return "\n".join([*lines, ""])

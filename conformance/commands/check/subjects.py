"""The two things that can be checked, a source file and a program, behind one way to build and run them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from math import gcd
from pathlib import Path
from typing import Any, NamedTuple

from conformance.backends.interface import Backend
from conformance.backends.source import (
    Extent,
    Grid,
    Local,
    Signature,
    Source,
    in_three_dimensions,
    spell_extent,
)
from conformance.backends.worker.backend import WorkerBackend
from conformance.backends.worker.guards import BufferArgument, Dispatch
from conformance.commands.check.arguments import Argument, read_arguments
from conformance.commands.check.host_code import signature_on
from conformance.commands.check.request import USUAL_GROUPS, CheckRequest
from conformance.commands.check.scanning import decoded_headers
from conformance.commands.check.signature import bind
from conformance.ops.digest import digest_of, digest_of_digests
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array, Type
from conformance.report.pictures.scales import as_numbers
from conformance.support.errors import DeviceError, InvalidProgram, UsageError, quoted
from conformance.support.files import read_text

_LANGUAGES = {".cl": "opencl", ".cu": "cuda", ".cuh": "cuda", ".ptx": "ptx"}
_STANDARDS = {"opencl": ("CL", r"\d\.\d", "CL1.2 or CL3.0"), "cuda": ("c++", r"\d\d", "c++17 or c++20")}
_ROLES = {"in": "input", "out": "written", "inout": "accumulated"}


class Built(NamedTuple):
    run: Callable[[Extent, int], dict[str, Array]]  # the outputs, given a group size and a poison byte
    groups: Sequence[Extent]
    outputs: dict[str, Type]
    poisoned: Sequence[str] = ()  # the outputs that start as the poison, and may be left so
    opcodes: Sequence[str] = ()
    inputs: tuple[Array, ...] = ()
    shapes: Mapping[str, Extent] = {}
    signatures: Sequence[Signature] = ()  # of each kernel that runs


class ProgramSubject:
    def __init__(self, program: Program, launches: Sequence[Launch]) -> None:
        self.name, self._program = program.name, program
        self._launches: dict[Extent, Launch] = {(launch.group_size,): launch for launch in launches}

    def settings(self) -> dict[str, Any]:
        launch = next(iter(self._launches.values()))
        parts = [*map(digest_of, launch.inputs.values()), *map(str, launch.lengths.values())]
        return {"inputs": digest_of_digests(parts)}

    def build(self, backend: Backend) -> Built:
        def run(group: Extent, _: int) -> dict[str, Array]:
            try:
                return backend._run(self._program, self._launches[group])
            except InvalidProgram as error:  # the reference has met a race
                raise DeviceError(error.rule, str(error)) from None

        return Built(run, list(self._launches), {b.name: b.type for b in self._program.outputs})


class SourceSubject:
    """Reads every file at once, so that a slip is found before any work."""

    def __init__(self, request: CheckRequest) -> None:
        (path,), self.name, self._request = request.paths, request.kernel, request
        if not (language := request.language or _LANGUAGES.get(path.suffix.lower())):
            kinds = "OpenCL C (.cl), CUDA C (.cu, .cuh), PTX (.ptx), or a .toml file of settings"
            raise UsageError(f"{path}: check takes {kinds}; for another name, give --language")
        if "\0" in (text := read_text(path)):
            raise UsageError(f"{path}: is not text: it holds a NUL character")
        for folder in request.includes:
            if not os.path.isdir(folder):  # noqa: PTH112 - unlike Path's, it does not raise on a name too long
                raise UsageError(f"-I {quoted(folder, 200)}: there is no such folder")
        if language == "ptx" and (request.defines or request.pre_includes or request.standard):
            raise UsageError(f"{path}: PTX is compiled already, so it takes no -D, --pre-include or --std")
        try:
            working_folder = str(Path.cwd())
        except FileNotFoundError:
            raise UsageError("the working folder no longer exists; change to one that does") from None
        source = Source(
            "cuda" if language == "ptx" else language,
            str(path),
            text,
            request.kernel,
            request.defines,
            (str(path.parent), *request.includes),
            standard=request.standard and _standard(request.standard, language),
            is_ptx=language == "ptx",
            # The compiler looks for any other as it does for an #include.
            pre_includes=tuple(
                str(Path(name).absolute()) if os.path.isfile(name) else name  # noqa: PTH113
                for name in request.pre_includes
            ),
        )
        self.source = source._replace(working_folder=working_folder, decoded=decoded_headers(source))
        self.arguments = read_arguments(request.arguments, request.seed)
        self._bound: dict[str, list[tuple[str, Argument]]] = {}  # by backend, from its first build

    def settings(self) -> dict[str, Any]:
        """Gives the launch's settings. `inputs` tells whether two reports are of the same launch."""
        parts = [
            f"{a.role} {a.size} {'' if a.values is None else digest_of(a.values)}"
            for a in self.arguments
            if a.role != "local"
        ]
        return {"args": [argument.spec for argument in self.arguments], "inputs": digest_of_digests(parts)}

    @property
    def sources(self) -> list[Source]:
        """The kernels that run, in turn."""
        return [self.source]

    def build(self, backend: Backend, vary: Callable[[Source], Source] | None = None) -> Built:
        """Builds each source, as `vary` changes it. What it gives lasts until the backend's next build."""
        if not isinstance(backend, WorkerBackend):
            raise self.source.wrong_language()
        source = vary(self.source) if vary else self.source
        signature = signature_on(backend, source)
        # Only the first build's parameters are known in full, and the others' are the same.
        if not vary or backend.id not in self._bound:
            self._bound[backend.id] = bind(self.source, signature, self.arguments)
        named = self._bound[backend.id]
        outputs = {name: argument.type for name, argument in named if argument.role in ("out", "inout")}
        if not outputs:
            raise UsageError(f"{self.source.path}: no argument is out or inout, so nothing could be compared")
        passed = [_passed(name, argument) for name, argument in named]

        def run(group: Extent, poison: int) -> dict[str, Array]:
            threads = self._request.threads_at(group)
            counts = tuple(count // size for count, size in zip(threads, group, strict=True))
            return backend._run_source(self.name, Dispatch(passed, Grid(counts, group), poison))

        poisoned = [name for name, argument in named if argument.role == "out"]
        buffers = [a for a in self.arguments if a.role != "value"]
        inputs = tuple(as_numbers(a.values, a.type) for a in buffers if a.values is not None)
        shapes = {name: argument.shape for name, argument in named}
        groups = self._groups(signature.group)
        return Built(run, groups, outputs, poisoned, signature.opcodes, inputs, shapes, [signature])

    def _groups(self, required: Extent | None) -> Sequence[Extent]:
        request, dimensions = self._request, len(self._request.threads)
        if required is None:
            return request.groups or [tuple(map(gcd, request.threads, USUAL_GROUPS[dimensions]))]
        if in_three_dimensions(required[:dimensions]) == required:
            required = required[:dimensions]
        origin = f"{self.name}'s reqd_work_group_size"
        request.check_group(required, origin)
        if set(request.groups) - {required}:
            raise UsageError(
                f"{self.source.path}: {origin} is {spell_extent(required)}, so --local can be nothing else"
            )
        return [required]


def _standard(given: str, language: str) -> str:
    """Spells a language's version as its compiler does."""
    prefix, number, examples = _STANDARDS[language]
    if not (found := re.fullmatch(f"(?:{re.escape(prefix)})?({number})", given, re.IGNORECASE | re.ASCII)):
        raise UsageError(f"--std takes a version such as {examples}, not {quoted(given)}")
    return prefix + found[1]


def _passed(name: str, argument: Argument) -> BufferArgument | Local | bytes:
    role, t, length, values, *_ = argument
    if role == "value" and values is not None:
        return values.tobytes()
    return Local(argument.size) if role == "local" else BufferArgument(name, _ROLES[role], t, length, values)


Subject = SourceSubject | ProgramSubject

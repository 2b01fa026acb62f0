"""The two things that can be checked, a source file and a program, behind one way to build and run them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from conformance.backends.interface import Backend
from conformance.backends.source import (
    Extent,
    Signature,
    Source,
    spell_extent,
)
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.expected import read_expected
from conformance.commands.check.host_code import signature_on
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.layout import Layout, fitted
from conformance.commands.check.request import CheckRequest, language_of
from conformance.commands.check.scanning import decoded_headers
from conformance.commands.check.signature import Bound, bind
from conformance.ops.digest import digest_of, digest_of_digests
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array, Type
from conformance.report.pictures.scales import as_numbers
from conformance.support.errors import DeviceError, InvalidProgram, UsageError, quoted
from conformance.support.files import read_text

_STANDARDS = {"opencl": ("CL", r"\d\.\d", "CL1.2 or CL3.0"), "cuda": ("c++", r"\d\d", "c++17 or c++20")}


class Built(NamedTuple):
    run: Callable[[Extent, int], dict[str, Array]]  # the outputs, given a group size and a poison byte
    groups: Sequence[Extent]
    outputs: dict[str, Type]
    poisoned: Sequence[str] = ()  # the outputs that start as the poison, and may be left so
    opcodes: Sequence[str] = ()
    inputs: tuple[Array, ...] = ()
    shapes: Mapping[str, Extent] = {}
    signatures: Sequence[Signature] = ()  # of each kernel that runs
    launcher: Launcher | None = None  # of a source

    def threads(self, group: Extent) -> int:
        """Counts the threads that a run of a source starts, over all of its launches."""
        assert self.launcher
        return self.launcher.threads(group)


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
        self.name, self._request = request.kernel, request
        kernels = [(step.path, step.kernel) for step in request.steps] or [(request.paths[0], request.kernel)]
        read = {kernel: read_source(*kernel, request) for kernel in dict.fromkeys(kernels)}
        self.sources = [read[kernel] for kernel in kernels]  # the kernels that run, in turn
        self.source = self.sources[0]
        if any(source.language != self.source.language for source in self.sources):
            raise UsageError(f"{request.paths[0]}: its kernels must all be in OpenCL, or all in CUDA")
        if self.source.language != "opencl" and any(step.offset for step in request.steps):
            raise UsageError(f"{request.paths[0]}: only a launch in OpenCL has an offset")
        self.layout = Layout(request)
        self.arguments = self.layout.arguments
        self.expected = read_expected(request)
        self._bound: dict[str, list[Bound]] = {}  # by backend, from its first build

    def settings(self) -> dict[str, Any]:
        return self.layout.settings()

    def build(self, backend: Backend, vary: Callable[[Source], Source] | None = None) -> Built:
        """Builds each source, as `vary` changes it. What it gives lasts until the backend's next build."""
        if not isinstance(backend, WorkerBackend):
            raise self.source.wrong_language()
        built: dict[Source, Signature] = {}
        for source in dict.fromkeys(self.sources):
            with backend._source_slot(self.sources.index(source)):
                built[source] = signature_on(backend, vary(source) if vary else source)
        signatures = [built[source] for source in self.sources]
        groups = self._groups(signatures[0].group)
        # Only the first build's parameters are known in full, and the others' are the same.
        if not vary or backend.id not in self._bound:
            self._bound[backend.id] = self._bind(signatures, groups)
        launcher = Launcher(backend, self.layout, signatures, self._bound[backend.id])
        if not launcher.outputs:
            raise UsageError(f"{self.source.path}: no argument is out or inout, so nothing could be compared")
        arguments = launcher.laid(groups[0]).arguments
        outputs = {name: arguments[slot] for name, slot in launcher.outputs.items()}
        buffers = [arguments[slot] for slot in launcher.buffers.values()]
        return Built(
            launcher.run,
            groups,
            {name: argument.type for name, argument in outputs.items()},
            [name for name, argument in outputs.items() if argument.role == "out"],
            tuple(code for signature in built.values() for code in signature.opcodes),
            tuple(as_numbers(a.values, a.type) for a in buffers if a.values is not None),
            {name: argument.shape for name, argument in outputs.items()},
            signatures,
            launcher,
        )

    def _bind(self, signatures: Sequence[Signature], groups: Sequence[Extent]) -> list[Bound]:
        """Holds the arguments to the parameters at each group size, since a value may follow it."""
        for group in groups:
            arguments = self.layout.at(group, [signature.group for signature in signatures]).arguments
            bound = [
                bind(source, signature, [arguments[slot] for slot in slots])
                for source, signature, slots in zip(self.sources, signatures, self.layout.slots, strict=True)
            ]
        return bound

    def _groups(self, required: Extent | None) -> Sequence[Extent]:
        request, first = self._request, self.layout.steps[0]
        if required is None or first.threads or first.group_counts or first.group:
            return request.groups or [request.usual_group]
        required, origin = fitted(required, len(request.threads)), f"{first.kernel}'s reqd_work_group_size"
        request.check_group(required, origin)
        if set(request.groups) - {required}:
            raise UsageError(
                f"{self.source.path}: {origin} is {spell_extent(required)}, so --local can be nothing else"
            )
        return [required]


def read_source(path: Path, kernel: str, request: CheckRequest) -> Source:
    language = language_of(path, request.language)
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
        kernel,
        request.defines,
        (str(path.parent), *request.includes),
        standard=request.standard and _standard(request.standard, language),
        is_ptx=language == "ptx",
        reading=uuid4().hex,
        # The compiler looks for any other as it does for an #include.
        pre_includes=tuple(
            str(Path(name).absolute()) if os.path.isfile(name) else name  # noqa: PTH113
            for name in request.pre_includes
        ),
    )
    return source._replace(working_folder=working_folder, decoded=decoded_headers(source))


def _standard(given: str, language: str) -> str:
    """Spells a language's version as its compiler does."""
    prefix, number, examples = _STANDARDS[language]
    if not (found := re.fullmatch(f"(?:{re.escape(prefix)})?({number})", given, re.IGNORECASE | re.ASCII)):
        raise UsageError(f"--std takes a version such as {examples}, not {quoted(given)}")
    return prefix + found[1]


Subject = SourceSubject | ProgramSubject

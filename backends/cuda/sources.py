"""Builds a user's CUDA or PTX file, and has the compiler say what the kernel is called and what it takes."""

import re
from collections.abc import Hashable, Sequence
from contextlib import chdir
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from conformance.backends.cuda import ptx_files
from conformance.backends.cuda.debug_info import parameter_names
from conformance.backends.cuda.headers import STAND_INS, remedy_for
from conformance.backends.cuda.nvcc import Nvcc, compilers
from conformance.backends.cuda.nvrtc import Compiled, compile_cuda, nvrtc_flags, nvrtc_version
from conformance.backends.cuda.places import kernel_of, users_name, warnings_in
from conformance.backends.cuda.probe import addresses_of, parameters_of, probe_for, without_addresses
from conformance.backends.cuda.ptx.parse import NAME, opcodes_in
from conformance.backends.cuda.removed import TEXTURE_MARK, removed_in
from conformance.backends.includes import IncludeFolders, include_folders
from conformance.backends.source import Parameter, Signature, Source
from conformance.support.errors import DeviceError, Unsupported, UsageError

_BUILDS_KEPT = 32


class CompiledSource(NamedTuple):
    ptx: str  # of the kernel and what it calls
    cubin: bytes  # empty for a virtual architecture
    entry: str  # as mangled
    signature: Signature
    debug: "CompiledSource | DeviceError | None" = None  # the unoptimised build, or why it failed


class _Way(NamedTuple):
    """How a file is built."""

    nvcc: Nvcc | None  # or else NVRTC
    removed: tuple[tuple[str, str], ...] = ()  # the names and declarations of what old host code needs

    @property
    def compiler(self) -> str:
        return str(self.nvcc or "NVRTC {}.{}".format(*nvrtc_version()))


_First = tuple[_Way, CompiledSource] | DeviceError | UsageError
_first_builds: dict[Hashable, _First] = {}  # the oldest first


def compile_source(
    source: Source, architecture: str, loosen: Sequence[str], newest: int | None = None
) -> CompiledSource:
    """Builds the kernel. `newest` is the last major version of CUDA whose code the device's driver loads.

    A source's own loosenings use the compiler that took it without them.
    """
    usable = tuple(nvcc for nvcc in compilers() if newest is None or nvcc.major <= newest)
    plain = source._replace(loosen=(), watched=False, mirrored=False)
    if source.is_ptx:
        return _of_ptx(plain, architecture, (*loosen, *source.loosen), usable)
    key = plain, architecture, tuple(loosen), usable
    # The headers may have changed since an earlier reading. A loosened build reads them again below.
    if key not in _first_builds or not (source.reading or source.loosen):
        _first_builds.pop(key, None)
        _first_builds[key] = _first_build(*key)
        if len(_first_builds) > _BUILDS_KEPT:
            del _first_builds[next(iter(_first_builds))]
    if isinstance(first := _first_builds[key], Exception):
        raise first
    way, built = first
    if not source.loosen:
        return built
    with include_folders(source) as folders:
        compiled = _probed(source, way, nvrtc_flags(architecture, (*loosen, *source.loosen)), folders)
        ptx = kernel_of(compiled.ptx, compiled.names[0], partial(users_name, source, folders))
    signature = built.signature._replace(opcodes=opcodes_in(ptx), ptx=ptx)
    return CompiledSource(ptx, compiled.cubin, compiled.names[0], signature)


def _first_build(source: Source, architecture: str, loosen: Sequence[str], usable: Sequence[Nvcc]) -> _First:
    """Tries each nvcc, or else NVRTC. If all refuse the file, it gives the first one's error."""
    errors: list[DeviceError | UsageError] = []
    passed_over = [source.nvcc_refusal] if source.nvcc_refusal else []
    passed_over += [f"{nvcc} is newer than the driver" for nvcc in compilers() if nvcc not in usable]
    for nvcc in usable if usable and not source.nvcc_refusal else [None]:
        with include_folders(source) as folders:
            try:
                way, compiled = _with_removed(source, _Way(nvcc), nvrtc_flags(architecture, loosen), folders)
                return way, _described(source, way, compiled, architecture, folders, passed_over)
            except (DeviceError, UsageError) as error:
                errors.append(error)
                passed_over.append(first_complaint(error))
    return errors[0]


def first_complaint(error: Exception) -> str:
    """Shortens a refusal to the compiler's name and its first error."""
    head, *log = str(error).splitlines()
    cause = next((line for line in log if re.search(r"\b(?:error|fatal)\b", line)), "".join(log[-1:]))
    return f"{head} {cause.strip()}".strip()


def _with_removed(
    source: Source, way: _Way, flags: Sequence[str], folders: IncludeFolders
) -> tuple[_Way, Compiled]:
    """Builds, and again for as long as nvcc misses further things that CUDA has removed."""
    while True:
        try:
            return way, _probed(source, way, flags, folders)
        except DeviceError as error:
            removed = dict(way.removed) | removed_in(error.message)
            if not way.nvcc or len(removed) == len(way.removed):
                raise
            way = way._replace(removed=tuple(removed.items()))


def _probed(source: Source, way: _Way, flags: Sequence[str], folders: IncludeFolders) -> Compiled:
    """Compiles the file with the probe. If that fails, it finds whether the file or the name is at fault."""
    flags = [*flags, "-lineinfo"]
    try:
        compiled = _compile(source, way, flags, folders, *probe_for(source.entry))
    except DeviceError as error:
        if way.nvcc and removed_in(error.message).keys() - dict(way.removed).keys():
            raise
        try:
            kernels = ptx_files.entries_in(_compile(source, way, flags, folders).ptx).values()
        except DeviceError as own:
            remedy = remedy_for(own.message, is_nvcc=bool(way.nvcc))
            log = folders.as_named(own.message).rstrip()
            raise DeviceError(own.reason, f"{log}\n{remedy}".rstrip()) from None
        raise _misnamed(source, [name.rpartition(":")[2] for name in kernels], error) from None
    if len(compiled.names) < 2 or compiled.names[0] not in ptx_files.entries_in(compiled.ptx):
        raise UsageError(f"{source.path}: {source.entry} is not a __global__ function")
    return compiled


def _misnamed(source: Source, kernels: list[str], error: DeviceError) -> UsageError:
    # A template that nothing uses is not in the PTX.
    found = list(dict.fromkeys(re.findall(r"__global__[^;{]*?\b(?!__)(\w+)\s*\(", source.text) + kernels))
    complaint = re.search(r"error: (.*)", error.message)
    is_template = source.entry != source.plain_name and complaint and "undefined" not in complaint[1]
    if source.plain_name not in found and not (is_template and "not a template" not in error.message):
        return source.no_such_kernel(found)
    cause = f"{source.entry} is overloaded, a template or in a namespace"
    cause += "; name one kernel in full, as in 'ns::scale<float>'"
    if source.entry != source.plain_name and complaint:
        cause += f" ({complaint[1]})"
    return UsageError(f"{source.path}: {cause}")


def _compile(
    source: Source,
    way: _Way,
    flags: Sequence[str],
    folders: IncludeFolders,
    behind: str = "",
    names: Sequence[str] = (),
) -> Compiled:
    text = source.after(*dict(way.removed).values()) + "\n" + behind
    standard = [f"--std={source.standard}"] * bool(source.standard)
    if way.nvcc:
        ptx, log = way.nvcc.compile(text + addresses_of(names), [*flags, *standard], folders)
        ptx, mangled = without_addresses(ptx)
        is_virtual = "=compute_" in flags[0]
        return Compiled(
            ptx, b"" if is_virtual else way.nvcc.assemble(ptx, flags, folders.scratch), mangled, log
        )
    (stand_ins := folders.scratch / "conformance-headers").mkdir(exist_ok=True)
    for name, header in STAND_INS.items():
        Path(stand_ins, name).write_text(header)
    search = [f"--include-path={folder}" for folder in (*folders.links, stand_ins, *folders.last)]
    # NVRTC looks first beside its "kernel.cu", which is to say in the working folder.
    with chdir(folders.scratch):
        return _with_any_toolkit_header(text, [*flags, *standard, *search], names)


def _described(
    source: Source,
    way: _Way,
    compiled: Compiled,
    architecture: str,
    folders: IncludeFolders,
    passed_over: Sequence[str],
) -> CompiledSource:
    """Adds what only a debug build tells: the parameters' names, and every line that the kernel reaches."""
    (entry, probe), rename = compiled.names, partial(users_name, source, folders)
    ptx = reached = kernel_of(compiled.ptx, entry, rename)
    if ptx.count(TEXTURE_MARK) > 1:
        cause = f"{source.entry} reads a texture reference, which CUDA 12 removed; use a texture object"
        raise DeviceError("build-failed", f"the kernel did not build with {way.compiler}: {cause}")
    names: list[str] = []
    unoptimised: CompiledSource | DeviceError
    try:
        flags = [*nvrtc_flags(architecture.replace("sm", "compute")), "-G"]
        debug = _compile(source, way, flags, folders, names=[source.entry])
        names, reached = (
            parameter_names(debug.ptx, debug.names[0]),
            kernel_of(debug.ptx, debug.names[0], rename),
        )
        unoptimised = CompiledSource(reached, b"", debug.names[0], Signature())
    except DeviceError as error:  # some inline PTX builds only when it is optimised
        unoptimised = DeviceError(error.reason, first_complaint(error))
    notes = [f"it was built with {way.compiler}, since {cause}" for cause in passed_over[:1]]
    if way.removed:
        missed = ", ".join(dict(way.removed))
        notes.append(f"code that the kernel does not reach uses what {way.compiler} lacks: {missed}")
    warnings = (*warnings_in(compiled.log, reached, rename), *((source.path, note) for note in notes))
    signature = _signature(ptx, parameters_of(probe, names), way.compiler)._replace(warnings=warnings)
    return CompiledSource(ptx, compiled.cubin, entry, signature, unoptimised)


def _signature(ptx: str, parameters: tuple[Parameter, ...], compiler: str) -> Signature:
    dynamic = re.findall(r"\.extern\s+\.shared[^;]*?([\w$]+)\[\]", ptx)
    is_used = any(NAME.findall(ptx.partition("\n.file ")[0]).count(name) > 1 for name in dynamic)
    return Signature(parameters, None, opcodes_in(ptx), is_used, ptx, compiler=compiler)


@lru_cache(_BUILDS_KEPT)
def _of_ptx(
    source: Source, architecture: str, loosen: tuple[str, ...], usable: tuple[Nvcc, ...]
) -> CompiledSource:
    text = ptx_files.text_of(source)
    found = ptx_files.assembled(source, text, ptx_files.target_on(text, architecture), loosen, usable)
    absent = "no nvcc here can assemble this PTX"
    if not found and architecture.startswith("sm"):
        raise Unsupported("missing-capability", f'{absent}; install the extra, as `pip install ".[nvcc]"`')
    entry = ptx_files.entry_named(source, text)
    parameters, group = ptx_files.interface_of(source, text, entry)
    try:
        ptx = kernel_of(ptx_files.with_lines(source, text), entry)
    except (KeyError, ValueError):
        raise UsageError(f"{source.path}: is not valid PTX; it may have been cut short") from None
    signature = _signature(ptx, parameters, f"the assembler of {found[1]}" if found else "none: it is PTX")
    warnings = () if found else ((source.path, f"{absent}, so it is not known to be valid"),)
    return CompiledSource(
        ptx, found[0] if found else b"", entry, signature._replace(group=group, warnings=warnings)
    )


def _with_any_toolkit_header(text: str, flags: list[str], names: Sequence[str]) -> Compiled:
    """Compiles, adding NVRTC's own cuda_fp16.h and its like only if needed: they take a second."""
    try:
        return compile_cuda(text, flags, names)
    except DeviceError as error:
        if "cannot open source file" not in str(error):
            raise
        try:
            return compile_cuda(text, flags, names, with_toolkit=True)
        except DeviceError as again:
            raise (error if "INVALID_OPTION" in str(again) else again) from None


def compile_plain(source: Source, flags: Sequence[str]) -> Compiled:
    """Compiles plain source.

    It is `Unsupported` if this NVRTC lacks a header or an intrinsic, or it stops at `#error it needs sm_NN`.
    """
    header = re.search(r"#include <(cuda_\w+\.h)>", source.text)
    try:
        return compile_cuda(source.text, flags, may_cache=source.may_cache, with_toolkit=bool(header))
    except DeviceError as error:
        if need := re.search(r"#error directive: (it needs sm_\d+)", str(error)):
            raise Unsupported("missing-capability", f"the kernel was not run: {need[1]} or later") from None
        if found := re.search(
            r'(?:cannot open source file "(?=cuda_)|identifier "(?=__))([\w.]+)"', str(error)
        ):
            lacked = found[1]
        elif header and "--use-bundled-headers" in str(error):
            lacked = header[1]
        else:
            raise
        cause = "NVRTC {}.{} has no {}; a later nvidia-cuda-nvrtc may".format(*nvrtc_version(), lacked)
        raise Unsupported("missing-capability", cause) from None

"""Compiles CUDA C with NVRTC, which needs no GPU and no driver."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec

from conformance.backends.interface import Span
from conformance.support.cache import CacheEntry, loaded_libraries
from conformance.support.errors import BackendUnavailable, DeviceError

DEFAULT_ARCHITECTURE = "sm_90"
# Given beside the loosenings. It acts on the assembler, so the PTX that is audited and emulated is the same.
UNOPTIMISED = "unoptimised"

_CACHES = (12, 9)  # the first version with a cache, and with the flag that turns it off
_STRICT = {"fmad": "false", "ftz": "false", "prec-div": "true", "prec-sqrt": "true"}
_LOOSE = {
    "fma": {"fmad": "true"},
    "ftz": {"ftz": "true"},
    "fast-math": {"fmad": "true", "ftz": "true", "prec-div": "false", "prec-sqrt": "false"},
    UNOPTIMISED: {"ptxas-options": "-O0"},
}


def nvrtc_flags(architecture: str, loosen: Sequence[str] = ()) -> tuple[str, ...]:
    settings = dict(_STRICT)
    for loosening in loosen:
        settings |= _LOOSE[loosening]
    return (f"--gpu-architecture={architecture}", *(f"--{name}={value}" for name, value in settings.items()))


def may_contract(loosen: Sequence[str]) -> bool:
    return any(_LOOSE[loosening].get("fmad") == "true" for loosening in loosen)


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes  # assembled from that PTX; empty for a virtual architecture such as compute_90
    names: tuple[str, ...] = ()  # the mangled form of each name that was asked for
    log: str = ""


def compile_cuda(
    source: str,
    flags: Sequence[str],
    names: Sequence[str] = (),
    *,
    may_cache: bool = False,
    with_toolkit: bool = False,
) -> Compiled:
    """Compiles. `with_toolkit` offers cuda_fp16.h and the other headers that a recent NVRTC carries."""
    entry = CacheEntry(_compiler(), *flags, *names, source) if may_cache else None
    if with_toolkit:
        flags = [*flags, f"--use-bundled-headers={_toolkit_folder().name}"]
    if not entry:
        return _compile(source, flags, names)
    if stored := entry.read():
        return msgspec.msgpack.decode(stored, type=Compiled)
    entry.write(msgspec.msgpack.encode(compiled := _compile(source, flags, names)))
    return compiled


@cache
def _toolkit_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="conformance-headers-")


@cache
def _compiler() -> str:
    """Names this build of NVRTC. Two builds may give one version number."""
    return f"{nvrtc_version()} {loaded_libraries('libnvrtc.')}"


def _compile(source: str, flags: Sequence[str], names: Sequence[str]) -> Compiled:
    nvrtc = _library()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        # Its cache would start the GPU's driver, and stand between the source and the compiler under test.
        options = [os.fsencode(flag) for flag in (*flags, *["--no-cache"] * (nvrtc_version() >= _CACHES))]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise DeviceError("build-failed", f"the kernel did not build: {status.name}\n{log}")
        mangled = tuple(nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names)
        ptx = _fetch(nvrtc, program, "PTX").rstrip(b"\0").decode()
        return Compiled(ptx, _fetch(nvrtc, program, "CUBIN"), mangled, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def require_architecture(architecture: str) -> None:
    known = [f"sm_{number}" for number in _library().nvrtcGetSupportedArchs()[1]]
    if architecture not in known:
        compiler = "NVRTC {}.{}".format(*nvrtc_version())
        raise BackendUnavailable(
            "device-mismatch", f"{compiler} builds for {', '.join(known)}, not for {architecture}"
        )


def argument_bytes(arguments: Sequence[Span | bytes], address: int) -> list[bytes]:
    """Packs a kernel's arguments, for a block of memory that lies at this address."""
    return [a if isinstance(a, bytes) else (address + a.offset).to_bytes(8, "little") for a in arguments]


def _fetch(nvrtc: Any, program: Any, what: str) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    data = bytearray(size)
    if size:
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return bytes(data)


@cache
def _prefer_the_bindings_own() -> None:
    """Loads CUDA 12's NVRTC for its bindings. They would take 13, whose code a CUDA 12 driver refuses."""
    from importlib.metadata import PackageNotFoundError, files, version

    with suppress(PackageNotFoundError):
        for file in files("nvidia-cuda-nvrtc-cu12") or ():
            if file.name == "libnvrtc.so.12" and version("cuda-bindings").startswith("12."):
                ctypes.CDLL(str(file.locate()))


@cache
def _library() -> Any:
    try:
        _prefer_the_bindings_own()
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        remedy = "`pip install cuda-bindings nvidia-cuda-nvrtc`; for CUDA 12, `nvidia-cuda-nvrtc-cu12`"
        raise BackendUnavailable("no-driver", f"NVRTC cannot be loaded ({error}); {remedy}") from None
    return nvrtc

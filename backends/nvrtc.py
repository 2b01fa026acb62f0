"""Compiles CUDA C with NVRTC, which needs no GPU and no driver."""

from collections.abc import Sequence
from typing import Any, Literal

from conformance.ops.errors import BackendUnavailable, DeviceError

DEFAULT_ARCHITECTURE = "sm_90"

_STRICT = {"fmad": "false", "ftz": "false", "prec-div": "true", "prec-sqrt": "true"}
_LOOSE = {
    "fma": {"fmad": "true"},
    "ftz": {"ftz": "true"},
    "fast-math": {"fmad": "true", "ftz": "true", "prec-div": "false", "prec-sqrt": "false"},
}


def nvrtc_flags(architecture: str, loosen: Sequence[str] = ()) -> tuple[str, ...]:
    settings = dict(_STRICT)
    for loosening in loosen:
        settings |= _LOOSE[loosening]
    return (f"--gpu-architecture={architecture}", *(f"--{name}={value}" for name, value in settings.items()))


def compile_cuda(source: str, flags: Sequence[str], output: Literal["PTX", "CUBIN"]) -> bytes:
    nvrtc = _library()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError("build-failed", f"the kernel did not build: {status.name}\n{log}")
        data = _fetch(nvrtc, program, output)
        return data.rstrip(b"\0") if output == "PTX" else data
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(nvrtc: Any, program: Any, what: str) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    data = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return bytes(data)


def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        remedy = "`pip install cuda-bindings nvidia-cuda-nvrtc`"
        raise BackendUnavailable("no-driver", f"NVRTC cannot be loaded ({error}); {remedy}") from None
    return nvrtc

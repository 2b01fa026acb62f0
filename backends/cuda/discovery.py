"""The backends that run NVRTC's output: GPUs through either binding, and the PTX emulator."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from conformance.backends.cuda.audit import explain, refused
from conformance.backends.cuda.nvrtc import DEFAULT_ARCHITECTURE, UNOPTIMISED
from conformance.backends.interface import Backend, Described, Device, Missing, Options
from conformance.backends.source import Signature
from conformance.backends.worker.backend import DriverSpec, WorkerBackend
from conformance.ops.ir.nodes import Program
from conformance.support.errors import BackendUnavailable, DeviceError

_GPU = "conformance.backends.cuda.driver:CudaDriver"
_EMULATOR = "conformance.backends.cuda.ptx.driver:EmulatorDriver"


class CudaBackend(WorkerBackend):
    """Audits each kernel between its build and its first launch, which is when the driver loads it."""

    def __init__(self, backend_id: str, spec: DriverSpec, options: Options) -> None:
        super().__init__(backend_id, spec, options)
        self.architecture = architecture_of(self.device)
        self.findings: dict[str, None] = {}  # refused opcodes that ran anyway, because of --loosen

    def _build_program(self, key: int, program: Program, width: int) -> Signature:
        signature = super()._build_program(key, program, width)
        found = refused(signature.opcodes, program)
        if found and not self._options.loosen:
            self._call("release", key)
            _, causes = explain(found, self.architecture)
            raise DeviceError("build-failed", f"the audit refused the kernel's PTX: {causes}")
        self.findings |= dict.fromkeys(found)
        return signature


def runs_ptx(backend: Described) -> bool:
    return backend.selector.partition(":")[0] in ("cuda", "pycuda", "ptx")


def architecture_of(device: Device) -> str:
    return "sm_" + device.flags[0].rpartition("_")[2]


def _open(
    backend_id: str, factory: str, arguments: dict[str, Any], options: Options
) -> CudaBackend | Missing:
    unoptimised = {"loosen": (*options.loosen, UNOPTIMISED)}
    spec = DriverSpec(factory, arguments | {"loosen": options.loosen}, unoptimised=unoptimised)
    try:
        return CudaBackend(backend_id, spec, options)
    except BackendUnavailable as error:
        return Missing(backend_id, error.reason, error.message)
    except DeviceError as error:
        return Missing(backend_id, error.reason, error.message, broken=True)


def find_emulator(variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    architecture = variant or DEFAULT_ARCHITECTURE
    yield _open(f"ptx:{architecture}", _EMULATOR, {"architecture": architecture}, options)


def find_gpus(binding: str, variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    """Opens every device, or just the numbered one. CUDA gives the numbers, under CUDA_VISIBLE_DEVICES."""
    for index in count() if variant is None else [int(variant)]:
        found = _open(f"{binding}:{index}", _GPU, {"binding": binding, "index": index}, options)
        if variant is None and isinstance(found, Missing) and found.reason in ("no-driver", "no-device"):
            if index == 0:
                yield Missing(binding, found.reason, found.message)
            return
        yield found
        # A device that is too old or is taken hides none after it, but a broken driver would never end.
        if found.broken if isinstance(found, Missing) else index + 1 == found.device_count:
            return

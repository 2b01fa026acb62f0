"""One OpenCL device through PyOpenCL. Imported only in a worker, which sees a single driver."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from conformance.backends.interface import Device, DeviceClass, Span
from conformance.backends.receipts import Provenance
from conformance.backends.witness import source_hash
from conformance.ops.errors import BackendUnavailable, DeviceError, Unsupported
from conformance.ops.types import Array

_LOOSE_FLAGS = {"ftz": "-cl-denorms-are-zero", "fast-math": "-cl-fast-relaxed-math"}
_CLASSES: dict[int, DeviceClass] = {
    cl.device_type.CPU: "cpu",
    cl.device_type.GPU: "gpu",
    cl.device_type.ACCELERATOR: "accelerator",
}
_FEATURES = {
    "f64": {"cl_khr_fp64"},
    "atomics64": {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"},
}
_CLAIMS = {
    "f32-subnormals": cl.device_fp_config.DENORM,
    "f32-fma": cl.device_fp_config.FMA,
    "f32-correctly-rounded-div-sqrt": cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
}


class _Built(NamedTuple):
    kernel: Any
    program: Any  # kept, since some drivers will not give it back through the kernel


class OpenCLDriver:
    def __init__(self, index: int, loosen: Sequence[str], optimise: bool = True) -> None:
        devices = _devices()
        if index >= len(devices):
            raise BackendUnavailable(
                "no-device", "it loads no device" if not devices else "a device has gone"
            )
        self.device_count = len(devices)
        self._device = devices[index]
        self._context = cl.Context([self._device])
        self._queue = cl.CommandQueue(self._context)
        self.device = describe(self._device, loosen, optimise)

    def build(self, source: str, entry: str) -> _Built:
        try:
            program = cl.Program(self._context, source).build(list(self.device.flags))
            return _Built(cl.Kernel(program, entry), program)
        except cl.Error as error:
            raise DeviceError("build-failed", f"the kernel did not build: {error}") from None

    def launch(
        self,
        built: _Built,
        memory: Array,
        arguments: Sequence[Span | bytes],
        group_count: int,
        group_size: int,
    ) -> None:
        if memory.nbytes > (limit := self._device.max_mem_alloc_size):
            raise Unsupported(
                "unsupported-size", f"the buffers take {memory.nbytes} bytes, and it has {limit}"
            )
        with ExitStack() as cleanup:
            whole = cl.Buffer(
                self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=memory
            )
            cleanup.callback(whole.release)
            parts: dict[Span | bytes, cl.Buffer] = {}
            for span in {argument for argument in arguments if isinstance(argument, Span)}:
                parts[span] = whole.get_sub_region(span.offset, max(span.size, 1))  # size 0 is an error
                cleanup.callback(parts[span].release)
            for position, argument in enumerate(arguments):
                built.kernel.set_arg(position, parts.get(argument, argument))
            self._run(built.kernel, group_count, group_size)
            cl.enqueue_copy(self._queue, memory, whole)

    def testify(self, built: _Built) -> tuple[Provenance, str]:
        return _testimony(built.program, self._queue.device)

    def _run(self, kernel: Any, group_count: int, group_size: int) -> None:
        try:
            cl.enqueue_nd_range_kernel(self._queue, kernel, (group_count * group_size,), (group_size,)).wait()
        except cl.Error as error:
            # Asked only after a refusal: some drivers state a lower limit than they enforce.
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
            if error.code != cl.status_code.INVALID_WORK_GROUP_SIZE or group_size <= limit:
                raise
            cause = f"this kernel runs in groups of up to {limit}, not {group_size}"
            raise Unsupported("unsupported-size", cause) from None


@lru_cache(maxsize=16)
def _testimony(program: Any, device: cl.Device) -> tuple[Provenance, str]:
    """A program cannot be built again while it has a kernel, so the answers hold for every launch."""
    described = describe(device, ())
    flags = program.get_build_info(device, cl.program_build_info.OPTIONS)
    provenance = Provenance(
        backend="opencl",
        kind=described.kind,
        device=described.name,
        driver=described.driver,
        compiler=device.opencl_c_version.strip(),
        # PyOpenCL adds the folder of its headers, whose path is no business of a report's reader.
        flags=tuple(flags.replace(str(Path(cl.__file__).parent), "<pyopencl>").split()),
    )
    return provenance, source_hash(program.get_info(cl.program_info.SOURCE))


def _devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    # Both calls report "none" as an error.
    with suppress(cl.LogicError):
        for platform in cl.get_platforms():
            with suppress(cl.RuntimeError):
                devices += platform.get_devices()
    return devices


def describe(device: cl.Device, loosen: Sequence[str], optimise: bool = True) -> Device:
    extensions = set(device.extensions.split())
    claims = tuple(name for name, bit in _CLAIMS.items() if device.single_fp_config & bit)
    flags = [flag for name, flag in _LOOSE_FLAGS.items() if name in loosen]
    # Without it a GPU may be 2.5 ulp off in division. Asking a device that lacks it fails the build.
    if "f32-correctly-rounded-div-sqrt" in claims and "fast-math" not in loosen:
        flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if not optimise:
        flags.append("-cl-opt-disable")
    classes = [name for bit, name in _CLASSES.items() if device.type & bit]
    return Device(
        name=device.name.strip(),
        driver=f"{device.platform.name.strip()} {device.driver_version.strip()}",
        # A simulator claims every class at once, and must not pass for a GPU.
        kind=classes[0] if len(classes) == 1 else "emulated" if classes else "unknown",
        features=tuple(name for name, needed in _FEATURES.items() if needed <= extensions),
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        flags=tuple(flags),
        claims=claims,
    )

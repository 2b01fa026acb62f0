"""The few calls of NVIDIA's driver that a launch needs, as cuda-bindings and PyCUDA each spell them."""

import atexit
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np

from conformance.backends.source import Grid, in_three_dimensions
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported

Description = tuple[str, tuple[int, int], int]  # a name, a compute capability, and the largest group


class Binding(Protocol):
    """Making one loads the driver's library. A call that fails raises `error`, in the driver's words."""

    name: str
    error: type[Exception]

    def initialise(self) -> None: ...
    def driver_version(self) -> int: ...
    def device_count(self) -> int: ...
    def describe(self, index: int) -> Description: ...
    def make_current(self, index: int) -> None: ...
    def load(self, cubin: bytes, entry: str) -> Any: ...
    def device_attribute(self, index: int, name: str) -> int: ...
    def attribute(self, function: Any, name: str) -> int: ...
    def allow_dynamic_shared(self, function: Any, size: int) -> None: ...
    def allocated(self, size: int) -> AbstractContextManager[int]: ...
    def upload(self, address: int, memory: Array) -> None: ...
    def run(self, function: Any, arguments: list[bytes], grid: Grid, shared: int) -> None: ...
    def download(self, memory: Array, address: int) -> None: ...


class _CallFailed(Exception):
    pass


class _Function:
    """Its module is unloaded with it, as PyCUDA's is."""

    handle: Any


class _CudaBindings:
    error: type[Exception] = _CallFailed

    def __init__(self) -> None:
        from cuda.bindings import driver

        self.name, self._cu = f"cuda-bindings {version('cuda-bindings')}", driver
        driver.cuDriverGetVersion()  # the first call loads the library

    def _call(self, name: str, *arguments: object) -> Any:
        status, *results = getattr(self._cu, name)(*arguments)
        if status:
            _, words = self._cu.cuGetErrorString(status)
            raise _CallFailed(f"{name} failed: {words.decode() if words else status.name}")
        return results[0] if results else None

    def initialise(self) -> None:
        self._call("cuInit", 0)

    def driver_version(self) -> int:
        return int(self._call("cuDriverGetVersion"))

    def device_count(self) -> int:
        return int(self._call("cuDeviceGetCount"))

    def device_attribute(self, index: int, name: str) -> int:
        attribute = getattr(self._cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self._call("cuDeviceGet", index)))

    def describe(self, index: int) -> Description:
        device = self._call("cuDeviceGet", index)
        major, minor, max_group_size = (
            self.device_attribute(index, name)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MAX_THREADS_PER_BLOCK")
        )
        name = self._call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        return name, (major, minor), max_group_size

    def make_current(self, index: int) -> None:
        self._call(
            "cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", index))
        )

    def load(self, cubin: bytes, entry: str) -> _Function:
        module, function = self._call("cuModuleLoadData", cubin), _Function()
        weakref.finalize(function, self._cu.cuModuleUnload, module)
        function.handle = self._call("cuModuleGetFunction", module, entry.encode())
        return function

    def attribute(self, function: _Function, name: str) -> int:
        attribute = getattr(self._cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._call("cuFuncGetAttribute", attribute, function.handle))

    def allow_dynamic_shared(self, function: _Function, size: int) -> None:
        attribute = self._cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call("cuFuncSetAttribute", function.handle, attribute, size)

    @contextmanager
    def allocated(self, size: int) -> Iterator[int]:
        address = self._call("cuMemAlloc", size)
        try:
            yield int(address)
        finally:
            self._cu.cuMemFree(address)  # unchecked: after a fault it fails too, and would hide the cause

    def upload(self, address: int, memory: Array) -> None:
        self._call("cuMemcpyHtoD", address, memory.ctypes.data, memory.nbytes)

    def run(self, function: _Function, arguments: list[bytes], grid: Grid, shared: int) -> None:
        values = [np.frombuffer(argument, np.uint8) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        geometry = (*in_three_dimensions(grid.groups), *in_three_dimensions(grid.group))
        self._call("cuLaunchKernel", function.handle, *geometry, shared, 0, pointers.ctypes.data, 0)
        self._call("cuCtxSynchronize")

    def download(self, memory: Array, address: int) -> None:
        self._call("cuMemcpyDtoH", memory.ctypes.data, address, memory.nbytes)


class _PyCuda:
    def __init__(self) -> None:
        import pycuda.driver

        self.name, self._cu = f"PyCUDA {pycuda.VERSION_TEXT}", pycuda.driver
        self.error: type[Exception] = pycuda.driver.Error

    def initialise(self) -> None:
        self._cu.init()

    def driver_version(self) -> int:
        return int(self._cu.get_driver_version())

    def device_count(self) -> int:
        return int(self._cu.Device.count())

    def describe(self, index: int) -> Description:
        device = self._cu.Device(index)
        return device.name(), device.compute_capability(), device.max_threads_per_block

    def make_current(self, index: int) -> None:
        context = self._cu.Device(index).retain_primary_context()
        context.push()
        atexit.register(context.detach)  # PyCUDA aborts a process that ends with a context pushed

    def load(self, cubin: bytes, entry: str) -> Any:
        return self._cu.module_from_buffer(cubin).get_function(entry)

    def device_attribute(self, index: int, name: str) -> int:
        return int(self._cu.Device(index).get_attribute(getattr(self._cu.device_attribute, name)))

    def attribute(self, function: Any, name: str) -> int:
        return int(function.get_attribute(getattr(self._cu.function_attribute, name)))

    def allow_dynamic_shared(self, function: Any, size: int) -> None:
        function.set_attribute(self._cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    @contextmanager
    def allocated(self, size: int) -> Iterator[int]:
        allocation = self._cu.mem_alloc(size)
        try:
            yield int(allocation)
        finally:
            allocation.free()

    def upload(self, address: int, memory: Array) -> None:
        self._cu.memcpy_htod(address, memory)

    def run(self, function: Any, arguments: list[bytes], grid: Grid, shared: int) -> None:
        # As NumPy integers, which PyCUDA aligns as the kernel expects. It cannot know a struct's alignment.
        if any(len(argument) not in (1, 2, 4, 8) for argument in arguments):
            raise Unsupported("missing-capability", "PyCUDA passes values of 1, 2, 4 or 8 bytes; use `cuda`")
        values = [np.frombuffer(argument, f"u{len(argument)}")[0] for argument in arguments]
        groups, group = map(in_three_dimensions, (grid.groups, grid.group))
        function(*values, grid=groups, block=group, shared=shared)
        self._cu.Context.synchronize()

    def download(self, memory: Array, address: int) -> None:
        self._cu.memcpy_dtoh(memory, address)


BINDINGS: dict[str, Callable[[], Binding]] = {"cuda": _CudaBindings, "pycuda": _PyCuda}

"""One NVIDIA GPU, through either binding of the driver's API. Imported only in a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from conformance.backends.cuda.bindings import BINDINGS, Binding
from conformance.backends.cuda.limits import PLAIN_SHARED_BYTES, check_grid, check_shared
from conformance.backends.cuda.nvrtc import (
    argument_bytes,
    compile_cuda,
    nvrtc_flags,
    nvrtc_version,
    require_architecture,
)
from conformance.backends.cuda.ptx.parse import opcodes_in, parse
from conformance.backends.cuda.sources import compile_plain, compile_source
from conformance.backends.interface import ALL_FEATURES, Device
from conformance.backends.source import Argument, Grid, Signature, Source, without_local
from conformance.ops.ir.types import Array
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported

_REMEDY = "It needs an NVIDIA GPU and its driver; without them, `--backend ptx` emulates one."


@dataclass
class _Kernel:
    cubin: bytes
    entry: str
    loaded: Any = None


class CudaDriver:
    language = "cuda"

    def __init__(self, binding: str, index: int, loosen: Sequence[str]) -> None:
        compiler = nvrtc_version()
        self._api = api = _start(binding)
        self.device_count = api.device_count()
        if index >= self.device_count:
            last = f"the last CUDA device is {binding}:{self.device_count - 1}"
            raise BackendUnavailable(
                "no-device", last if self.device_count else f"CUDA has no device. {_REMEDY}"
            )
        major, minor = divmod(api.driver_version() // 10, 100)
        if major < compiler[0]:
            cause = f"the NVIDIA driver is for CUDA {major}.{minor}, too old for NVRTC {compiler[0]}"
            remedy = (
                "update it"
                + ', or install this package with its extra, as `pip install ".[cuda12]"`' * (major == 12)
            )
            raise BackendUnavailable("no-driver", f"{cause}; {remedy}")
        name, capability, max_group_size = api.describe(index)
        architecture = "sm_{}{}".format(*capability)
        require_architecture(architecture)
        self._index, self._architecture, self._loosen, self._major = index, architecture, loosen, major
        try:
            api.make_current(index)
        except api.error as error:
            raise BackendUnavailable("device-busy", f"{name} gives no context: {error}") from None
        self.device = Device(
            name=name,
            driver=f"CUDA {major}.{minor}, NVRTC {compiler[0]}.{compiler[1]}, {api.name}",
            kind="gpu",
            features=ALL_FEATURES,
            max_group_size=max_group_size,
            flags=nvrtc_flags(architecture, loosen),
        )

    def build(self, source: Source) -> tuple[_Kernel, Signature]:
        if source.path:
            _, cubin, entry, signature, _ = compile_source(
                source, self._architecture, self._loosen, self._major
            )
            return _Kernel(cubin, entry), signature
        if source.is_plain:
            ptx, cubin, *_ = compile_plain(source, self.device.flags)
            return _Kernel(cubin, source.entry), Signature(opcodes=opcodes_in(ptx))
        compiled = compile_cuda(source.text, self.device.flags, may_cache=source.may_cache)
        return _Kernel(compiled.cubin, source.entry), Signature(opcodes=parse(compiled.ptx).opcodes)

    def launch(self, kernel: _Kernel, memory: Array, arguments: Sequence[Argument], grid: Grid) -> None:
        api, (values, shared) = self._api, without_local(arguments)
        try:
            kernel.loaded = kernel.loaded or api.load(kernel.cubin, kernel.entry)
            check_grid(grid, api.attribute(kernel.loaded, "MAX_THREADS_PER_BLOCK"))
            if shared:
                self._make_room(kernel.loaded, shared)
            with api.allocated(memory.nbytes) as address:
                api.upload(address, memory)
                api.run(kernel.loaded, argument_bytes(values, address), grid, shared)
                api.download(memory, address)
        except api.error as error:
            if "out of memory" in str(error):
                cause = f"the buffers take {memory.nbytes} bytes, and the device is out of memory"
                raise Unsupported("unsupported-size", cause) from None
            raise DeviceError("driver-error", str(error)) from None

    def _make_room(self, function: Any, dynamic: int) -> None:
        """Asks for the shared memory beyond what every kernel gets."""
        api = self._api
        if (static := api.attribute(function, "SHARED_SIZE_BYTES")) + dynamic > PLAIN_SHARED_BYTES:
            check_shared(
                static, dynamic, api.device_attribute(self._index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            )
            api.allow_dynamic_shared(function, dynamic)


def _start(binding: str) -> Binding:
    try:
        api = BINDINGS[binding]()
    except ModuleNotFoundError as error:
        remedy = 'install the project with its extra, as `pip install ".[pycuda]"`, or use `--backend cuda`'
        raise BackendUnavailable("no-driver", f"{error.name} is not installed; {remedy}") from None
    except (ImportError, RuntimeError, OSError) as error:
        cause = f"NVIDIA's driver cannot be loaded ({str(error).strip().splitlines()[0]})"
        raise BackendUnavailable("no-driver", f"{cause}. {_REMEDY}") from None
    try:
        api.initialise()
    except api.error as error:
        raise BackendUnavailable("no-device", f"{error}. {_REMEDY}") from None
    return api

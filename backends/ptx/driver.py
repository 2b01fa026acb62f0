"""The emulator as a device. Imported only in a worker."""

from collections.abc import Sequence

from conformance.backends.interface import ALL_FEATURES, Device, Span
from conformance.backends.nvrtc import compile_cuda, nvrtc_flags, nvrtc_version, require_architecture
from conformance.backends.ptx.kernel import Kernel
from conformance.backends.ptx.parse import parse
from conformance.ops.types import Array


class EmulatorDriver:
    device_count = 1

    def __init__(self, architecture: str, loosen: Sequence[str]) -> None:
        require_architecture(architecture)
        self.device = Device(
            name=f"PTX for {architecture}, emulated on the CPU",
            driver="NVRTC {}.{}".format(*nvrtc_version()),
            kind="emulated",
            features=ALL_FEATURES,
            max_group_size=1024,
            # The virtual architecture gives the same PTX, and skips the assembler.
            flags=nvrtc_flags(architecture.replace("sm", "compute"), loosen),
        )

    def build(self, source: str, entry: str) -> Kernel:
        return Kernel(parse(compile_cuda(source, self.device.flags).ptx), entry)

    def launch(
        self,
        kernel: Kernel,
        memory: Array,
        arguments: Sequence[Span | bytes],
        group_count: int,
        group_size: int,
    ) -> None:
        kernel.launch(memory, arguments, group_count, group_size)

"""The emulator as a device. Imported only in a worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from conformance.backends.cuda.nvrtc import (
    compile_cuda,
    may_contract,
    nvrtc_flags,
    nvrtc_version,
    require_architecture,
)
from conformance.backends.cuda.ptx.fusing import fused
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.cuda.ptx.watching.builds import WatchedKernel
from conformance.backends.cuda.ptx.watching.findings import Findings
from conformance.backends.cuda.sources import CompiledSource, compile_plain, compile_source
from conformance.backends.interface import ALL_FEATURES, Device
from conformance.backends.source import Argument, Grid, Signature, Source, local_poison
from conformance.ops.ir.types import Array
from conformance.ops.oracles.host import require_ieee_host
from conformance.support.errors import DeviceError, Unsupported


class EmulatorDriver:
    device_count = 1
    language = "cuda"

    def __init__(self, architecture: str, loosen: Sequence[str]) -> None:
        require_ieee_host()  # the five basic operations are the host's
        require_architecture(architecture)
        # The virtual architecture gives the same PTX, and skips the assembler.
        self._architecture, self._loosen = architecture.replace("sm", "compute"), loosen
        self.findings = Findings()
        self.device = Device(
            name=f"PTX for {architecture}, emulated on the CPU",
            driver="NVRTC {}.{}".format(*nvrtc_version()),
            kind="emulated",
            features=ALL_FEATURES,
            max_group_size=1024,
            flags=nvrtc_flags(self._architecture, loosen),
        )

    def build(self, source: Source) -> tuple[Any, Signature]:
        """Compiles to PTX. A user's is read at its first launch, so that it is audited in any case."""
        if source.path:
            built = compile_source(source, self._architecture, self._loosen)
            if source.watched:
                return WatchedKernel(built, self._architecture, self.findings), built.signature
            contracts = may_contract((*self._loosen, *source.loosen))
            return cache(lambda: self._users_kernel(built, contracts=contracts)), built.signature
        if source.is_plain:
            ptx = compile_plain(source, self.device.flags).ptx
            with _as_the_emulators_gap():
                exact = Kernel(parse(ptx), source.entry, self._architecture, is_exact=True)
            return lambda: exact, Signature(opcodes=exact.opcodes)
        ptx = compile_cuda(source.text, self.device.flags, may_cache=source.may_cache).ptx
        return (kernel := Kernel(parse(ptx), source.entry)), Signature(opcodes=kernel.opcodes)

    def _users_kernel(self, built: CompiledSource, *, contracts: bool) -> Kernel:
        module = parse(built.ptx)
        if contracts:  # the assembler fuses what the compiler has left apart
            module.functions = {name: fused(function) for name, function in module.functions.items()}
        return Kernel(module, built.entry, self._architecture)

    def launch(self, kernel: Any, memory: Array, arguments: Sequence[Argument], grid: Grid) -> None:
        if isinstance(kernel, Kernel):
            kernel.launch(memory, arguments, grid)
            return
        with _as_the_emulators_gap():
            users = kernel if isinstance(kernel, WatchedKernel) else kernel()
            users.launch(memory, arguments, grid, local_poison(memory))


@contextmanager
def _as_the_emulators_gap() -> Iterator[None]:
    """Makes an unknown instruction `unsupported`. Only in rendered code is it our fault."""
    try:
        yield
    except DeviceError as error:
        if error.reason == "unknown-instruction":
            raise Unsupported(error.reason, f"the kernel was not run: {error}") from None
        raise

"""A PTX module with its variables laid out, ready to launch."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from conformance.backends.cuda.limits import check_grid, check_shared, most_shared_bytes
from conformance.backends.cuda.nvrtc import DEFAULT_ARCHITECTURE, argument_bytes
from conformance.backends.cuda.ptx.decode import Symbol, literal
from conformance.backends.cuda.ptx.flow import ENDS_A_BLOCK
from conformance.backends.cuda.ptx.memory import WINDOWS
from conformance.backends.cuda.ptx.operations import JUNK_BYTE, operation_of
from conformance.backends.cuda.ptx.parse import Module, Variable
from conformance.backends.cuda.ptx.routine import CALLS, Routine
from conformance.backends.cuda.ptx.threads import Batch
from conformance.backends.interface import Span
from conformance.backends.source import Grid, Local, without_local
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

_LANES_IN_A_BATCH = 1 << 15  # enough to hide Python's cost of a step, and few enough for the cache
_BYTES_IN_A_BATCH = 1 << 26  # of shared and local memory
_MAX_THREADS = 1024
_LEADERS = (None, None, 1, 0)  # by launch; the first two differ only in what memory held beforehand


class Kernel:
    def __init__(
        self, module: Module, entry: str, architecture: str = DEFAULT_ARCHITECTURE, *, is_exact: bool = False
    ) -> None:
        """An exact kernel approximates nothing. It refuses only the launches that reach what it cannot do."""
        self.opcodes, self._most_shared = module.opcodes, most_shared_bytes(architecture)
        self._architecture = int(architecture.partition("_")[2])
        for opcode in () if is_exact else self.opcodes:
            if opcode not in ENDS_A_BLOCK and opcode not in CALLS:
                operation_of(opcode)  # an unknown one is an error even where no thread goes
        if entry not in module.functions:
            raise DeviceError("build-failed", f"there is no kernel called {entry!r}")
        self._entry = module.functions[entry]
        self._images = {space: bytearray() for space in WINDOWS if space != "global"}
        self._launches = count()
        outer = {name: self._allocate(v) for name, v in module.variables.items() if v.size}
        arguments = self._entry.parameters
        own = {
            name: {n: self._allocate(v, is_argument=n in arguments) for n, v in function.variables.items()}
            for name, function in module.functions.items()
        }
        for image in self._images.values():
            image += bytes(-len(image) % 16)
        # Dynamic shared memory lies last, so that a use of more than the launch gave is a fault.
        dynamic = [name for name, v in module.variables.items() if v.space == "shared" and not v.size]
        outer |= dict.fromkeys(dynamic, Symbol("shared", len(self._images["shared"]), 0))
        routines: dict[str, Routine] = {}
        for name, function in module.functions.items():
            routines[name] = Routine(function, outer | own[name], routines, is_exact)
        self._routine, self._parameters = routines[entry], [own[entry][name] for name in arguments]
        # A call runs to its end, so a barrier inside one needs all the warps together.
        self._can_stagger = not any(r.has_barrier for r in routines.values() if r is not self._routine)

    def _allocate(self, variable: Variable, *, is_argument: bool = False) -> Symbol:
        # The parameters of a call differ from thread to thread, so they live in local memory.
        homes = {"global": "static", "param": "param" if is_argument else "local"}
        space = homes.get(variable.space, variable.space)
        image = self._images[space]
        image += bytes(-len(image) % variable.alignment)
        address = len(image) + (WINDOWS[space] if space == "static" else 0)
        initial = b"".join(literal(value, variable.type).tobytes() for value in variable.values)
        image += initial.ljust(variable.size, b"\0")
        return Symbol(space, address, variable.size)

    def launch(
        self, memory: Array, given: Sequence[Span | Local | bytes], grid: Grid, poison: int | None = None
    ) -> None:
        """Runs the kernel. `memory` is the global space, and is changed in place.

        A user's kernel has not been validated. Its shared and local memory start as the `poison`, and its
        warps keep other paces from launch to launch.
        """
        (arguments, dynamic), (group_count, group_size) = without_local(given), grid.counts
        check_grid(grid, self._entry.max_threads or _MAX_THREADS)
        check_shared(len(self._images["shared"]), dynamic, self._most_shared)
        spaces = {"global": memory, "param": self._packed(arguments)}
        spaces |= {space: np.array(self._images[space], np.uint8) for space in ("static", "const")}
        shared, local = len(self._images["shared"]) + dynamic + -dynamic % 16, len(self._images["local"])
        bytes_of_a_group = max(1, shared + local * group_size)
        step = max(1, min(_LANES_IN_A_BATCH // group_size, _BYTES_IN_A_BATCH // bytes_of_a_group))
        number, junk = next(self._launches), JUNK_BYTE if poison is None else poison
        leaders = _LEADERS[number % len(_LEADERS)] if poison is not None and self._can_stagger else None
        with np.errstate(all="ignore"):
            for first in reversed(range(0, group_count, step)):  # a GPU promises no order among groups
                groups = min(step, group_count - first)
                spaces["shared"] = np.full((groups, shared), junk, np.uint8)
                spaces["local"] = np.full((groups * group_size, local), junk, np.uint8)
                batch = Batch(
                    spaces, first, groups * group_size, group_size, grid, number, self._architecture, leaders
                )
                self._routine.run(batch, batch.lanes, is_kernel=True)

    def _packed(self, arguments: Sequence[Span | bytes]) -> Array:
        values = argument_bytes(arguments, WINDOWS["global"])
        given, wanted = [len(value) for value in values], [symbol.size for symbol in self._parameters]
        if given != wanted:
            raise DeviceError("bad-arguments", f"the kernel takes arguments of {wanted} bytes, not {given}")
        packed = bytearray(self._images["param"])
        for value, (_, start, size) in zip(values, self._parameters, strict=True):
            packed[start : start + size] = value
        return np.frombuffer(packed, np.uint8)

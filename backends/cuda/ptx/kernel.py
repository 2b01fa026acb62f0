"""A PTX module with its variables laid out, ready to launch."""

import re
from collections import deque
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import count, pairwise

import numpy as np

from conformance.backends.cuda.limits import capability_of, check_grid, check_shared, most_shared_bytes
from conformance.backends.cuda.nvrtc import DEFAULT_ARCHITECTURE
from conformance.backends.cuda.ptx.decode import spelled_for_the_table
from conformance.backends.cuda.ptx.flow import BARRIER, ENDS_A_BLOCK
from conformance.backends.cuda.ptx.operations import JUNK_BYTE, operation_of
from conformance.backends.cuda.ptx.parse import Function, Module
from conformance.backends.cuda.ptx.pointers import addresses_of, with_direct_calls
from conformance.backends.cuda.ptx.routine import Routine
from conformance.backends.cuda.ptx.scheduler import Pace, Scheduler
from conformance.backends.cuda.ptx.spaces import LaunchMemory, Layout, Memory, Symbol
from conformance.backends.cuda.ptx.threads import Batch
from conformance.backends.cuda.ptx.watching.findings import Enough, Findings
from conformance.backends.cuda.ptx.watching.frames import with_arrays_apart
from conformance.backends.cuda.ptx.watching.watch import LaunchWatch, Watch
from conformance.backends.interface import Span
from conformance.backends.source import Grid, Local, without_local
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

_LANES_IN_A_BATCH = 1 << 15  # enough to hide Python's cost of a step, and few enough for the cache
_LANES_THAT_CONTEND = 1 << 9  # at a lock, each turn costs as much as there are lanes that wait
_BYTES_IN_A_BATCH = 1 << 27  # of shared and local memory, and of a user's registers
_RESIDENT_THREADS = 1 << 19  # that can wait for each other: more than any GPU holds
_MAX_THREADS = 1024
_GROUPS_ALONE = 4  # when groups take turns, so many of the first run each by itself, and so does the last

# By launch. The first two differ only in what memory held beforehand, and in the turns of atomics.
_PACES = (Pace(), Pace(), Pace(1, runs_ahead=True, ascends=True), Pace(0))
WATCHED_PACES = (Pace(), Pace(1, runs_ahead=True, ascends=True, takes_turns=True), Pace(0, takes_turns=True))
COMMUNICATES = re.compile(
    r"(atom|red|mbarrier)\..*|(ld|st).*\.(volatile|relaxed|acquire|release)\b.*|activemask.*"
)


class Kernel:
    def __init__(
        self,
        module: Module,
        entry: str,
        architecture: str = DEFAULT_ARCHITECTURE,
        *,
        is_exact: bool = False,
        findings: Findings | None = None,
        atomic_lines: Container[str] | None = None,
    ) -> None:
        """An exact kernel approximates nothing, and a watched one adds to `findings`.

        Those two refuse only the launches that reach what they cannot do. An unoptimised build hides what
        its loads are for, so it is given the `atomic_lines`, on which the optimised one's start a swap.
        """
        self.opcodes, self._most_shared, self._findings = (
            module.opcodes,
            most_shared_bytes(architecture),
            findings,
        )
        self._architecture = capability_of(architecture)
        if entry not in module.functions:
            raise DeviceError("build-failed", f"there is no kernel called {entry!r}")
        mode = "exact" if is_exact else "" if findings is None else "watched"
        if not mode:
            _require_known(module)
        self._entry, self._layout, self._launches = module.functions[entry], Layout(), count()
        self._layout.symbols = {n: self._layout.add(n, v, v.space) for n, v in module.variables.items()}
        self._layout.symbols |= (addresses := addresses_of(module))
        routines: dict[str, Routine] = {}
        for name, function in module.functions.items():
            symbols = self._layout.symbols | self._own_symbols(function)
            if atomic_lines is not None:  # so the build is not optimised
                function = with_arrays_apart(function, symbols, self._layout)
            routines[name] = Routine(
                with_direct_calls(function, addresses), symbols, routines, mode, atomic_lines
            )
        self._routine = routines[entry]
        self._parameters = [self._routine.decoder.symbols[name] for name in self._entry.parameters]
        self._instruction_count = sum(len(function.instructions) for function in module.functions.values())

    def _own_symbols(self, function: Function) -> dict[str, Symbol]:
        """Lays out a function's variables. A call's parameters differ by thread, so they are local memory."""
        symbols = {}
        for name, variable in function.variables.items():
            is_argument = function is self._entry and name in function.parameters
            space = "local" if variable.space == "param" and not is_argument else variable.space
            symbols[name] = self._layout.add(name, variable, space)
        return symbols

    def launch(
        self, memory: Array, given: Sequence[Span | Local | bytes], grid: Grid, poison: int | None = None
    ) -> None:
        """Runs the kernel. `memory` holds the buffers, and is changed in place.

        A user's kernel has not been validated. Its shared and local memory start as the `poison`, and its
        threads keep other paces from launch to launch.
        """
        arguments, dynamic = without_local(given)
        check_grid(grid, self._entry.max_threads or _MAX_THREADS)
        static = self._layout.sizes["shared"]
        check_shared(static + -static % 16, dynamic, self._most_shared)
        spans = [argument for argument in arguments if isinstance(argument, Span)]
        launch = LaunchMemory(self._layout, memory, spans, dynamic, JUNK_BYTE if poison is None else poison)
        launch.set_parameters(self._packed(arguments, launch.addresses))
        watch = None if self._findings is None else LaunchWatch(self._findings)
        with np.errstate(all="ignore"), suppress(Enough):
            self._run(launch, grid, watch, is_users=poison is not None)
            if watch:
                watch.finish()

    def _run(self, launch: LaunchMemory, grid: Grid, watch: LaunchWatch | None, *, is_users: bool) -> None:
        """Runs batch after batch. One that waits stays resident, and takes turns with those after it."""
        (group_count, group_size), number = grid.counts, next(self._launches)
        paces = (WATCHED_PACES if watch else _PACES) if is_users else _PACES[:1]
        pace = paces[number % len(paces)]
        if not any(map(COMMUNICATES.fullmatch, self.opcodes if is_users else ())):
            pace = pace._replace(runs_ahead=False, takes_turns=False)
        step = self._groups_in_a_batch(group_size, launch.dynamic, is_users=is_users)
        bounds = {*range(0, group_count, step), group_count}
        if pace.takes_turns:  # the groups of a batch keep in step, which hides what one does to another
            bounds |= {*range(min(_GROUPS_ALONE + 1, group_count)), group_count - 1}

        def start(first: int, end: int) -> Iterator[None]:
            groups = end - first
            memory, size = Memory(launch, groups, groups * group_size), groups * group_size
            batch = Batch(memory, first, size, group_size, grid, number, self._architecture)
            batch.watch = Watch(watch, batch) if watch else None
            batch.turns = pace.takes_turns * (1 if pace.ascends else -1)
            return Scheduler(batch, self._routine, pace).run()

        firsts, resident, ascends = deque(pairwise(sorted(bounds))), deque[Iterator[None]](), pace.ascends
        while firsts or resident:
            # As many start as there are waiting, so that a wait for the whole grid takes few rounds.
            room = max(1, _RESIDENT_THREADS // (step * group_size)) + _GROUPS_ALONE + 1 - len(resident)
            for _ in range(min(len(firsts), room, len(resident) or 1)):
                resident.append(start(*(firsts.popleft() if ascends else firsts.pop())))
            resident = deque(run for run in resident if next(run, False) is None)
            ascends |= bool(resident)  # groups wait for earlier ones, as GPUs start those first

    def _groups_in_a_batch(self, group_size: int, dynamic: int, *, is_users: bool) -> int:
        lanes, own = _LANES_IN_A_BATCH, self._layout.sizes["local"]
        if is_users:
            own += self._instruction_count  # a few bytes for each of the registers that outlive a block
            if any(re.match(r"atom.*\.(cas|exch)", opcode) for opcode in self.opcodes):
                lanes = _LANES_THAT_CONTEND
        of_a_group = max(1, self._layout.sizes["shared"] + dynamic + own * group_size)
        budget = _BYTES_IN_A_BATCH // (1 if self._findings is None else 4)
        return max(1, min(lanes // group_size, budget // of_a_group))

    def _packed(self, arguments: Sequence[Span | bytes], addresses: dict[Span, int]) -> Array:
        values = [a if isinstance(a, bytes) else addresses[a].to_bytes(8, "little") for a in arguments]
        given, wanted = [len(value) for value in values], [symbol.size for symbol in self._parameters]
        if given != wanted:
            raise DeviceError("bad-arguments", f"the kernel takes arguments of {wanted} bytes, not {given}")
        packed = bytearray(self._layout.sizes["param"])
        for value, (_, start, size) in zip(values, self._parameters, strict=True):
            packed[start : start + size] = value
        return np.frombuffer(packed, np.uint8)


def _require_known(module: Module) -> None:
    """Refuses an unknown opcode even where no thread goes."""
    samples = {i.opcode: i for function in module.functions.values() for i in function.instructions}
    for opcode, instruction in samples.items():
        if opcode not in ENDS_A_BLOCK and not BARRIER.fullmatch(opcode):
            operation_of(spelled_for_the_table(instruction)[0])

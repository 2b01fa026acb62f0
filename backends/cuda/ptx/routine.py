"""Runs one function: threads part at branches, and meet again at joins and barriers."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.decode import Decoder, Reader, Step, Symbol
from conformance.backends.cuda.ptx.flow import blocks_of
from conformance.backends.cuda.ptx.operations import require_fixed_result
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction, cannot_emulate
from conformance.backends.cuda.ptx.threads import Batch, Registers, Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError, quoted

CALLS = ("call", "call.uni")
_CALL = re.compile(r"(?:\((?P<results>[^)]*)\)\s*,)?\s*(?P<name>[\w$]+)\s*(?:,\s*\((?P<arguments>[^)]*)\))?")

Queue = dict[int, list[Array]]  # the lanes that stand before each block


class _Decoded(NamedTuple):
    steps: list[tuple[Step, list[str]]]  # each with the registers that are dead after it
    outputs: set[str]  # what it writes and another block may read
    choose: Reader | None


class Routine:
    """A block is decoded when it is first reached: one launch of a packed kernel reaches few of them."""

    def __init__(
        self, function: Function, symbols: dict[str, Symbol], routines: dict[str, "Routine"], is_exact: bool
    ) -> None:
        self._function, self._routines, self._is_exact = function, routines, is_exact
        self._decoder = Decoder(function, symbols)
        self._blocks = blocks_of(function)
        self._decoded: dict[int, _Decoded] = {}
        self._is_running = False
        texts = [" ".join([b.selector, *(i.operands for i in b.instructions)]) for b in self._blocks]
        self._blocks_naming = Counter(name for text in texts for name in set(NAME.findall(text)))

    @property
    def has_barrier(self) -> bool:
        return any(block.ending == "barrier" for block in self._blocks)

    def run(self, batch: Batch, lanes: Array, *, is_kernel: bool) -> None:
        if self._is_running:
            raise cannot_emulate("recursion")
        self._is_running = True
        try:
            registers = Registers(batch, self._decoder.types)
            ready: Queue = {0: [lanes]}
            while ready:
                waiting: Queue = {}
                for turn in _in_turns(batch, ready) if is_kernel else [ready]:
                    while turn:
                        threads = Threads(registers, _joined(batch, turn.pop(at := min(turn))))
                        self._follow(at, threads, turn, waiting, is_kernel)
                for parts in waiting.values():
                    _require_whole_groups(batch, np.concatenate(parts))
                ready = waiting
        finally:
            self._is_running = False

    def _follow(self, at: int, threads: Threads, ready: Queue, waiting: Queue, is_kernel: bool) -> None:
        """Runs these threads until they part, end, or should wait for others."""
        while True:
            block = self._blocks[at]
            steps, outputs, choose = self._decoded.get(at) or self._decode(at)
            for step, dead in steps:
                step(threads)
                for name in dead:
                    threads.pop(name, None)
            threads.changed |= outputs
            if block.ending == "trap":
                raise DeviceError("crash", "the kernel trapped")
            if not block.targets:
                if is_kernel or block.ending == "exit":
                    threads.batch.alive[threads.lanes] = False
                return
            parts = _parted(threads.lanes, block.targets, choose(threads) if choose else None)
            at = parts[0][0]
            must_wait = block.ending == "barrier" and len(threads.lanes) < threads.batch.size
            if len(parts) > 1 or must_wait or (ready and min(ready) <= at):
                threads.save(others_matter=bool(ready or waiting) or threads.batch.leaders is not None)
                for target, lanes in parts:
                    (waiting if must_wait else ready).setdefault(target, []).append(lanes)
                return

    def _decode(self, at: int) -> _Decoded:
        block, steps = self._blocks[at], []
        for instruction in block.instructions if self._is_exact else ():
            require_fixed_result(instruction.opcode)
        outputs: set[str] = set()
        needed_later = set(NAME.findall(block.selector))
        for instruction in reversed(block.instructions):
            names = set(NAME.findall(instruction.operands))
            dead = [name for name in names - needed_later if self._blocks_naming[name] == 1]
            if instruction.opcode in CALLS:
                step = self._call(instruction)
            else:
                step, written = self._decoder.step(instruction, dead)
                outputs.update(name for name in written if self._blocks_naming[name] != 1)
            steps.append((step, dead))
            needed_later |= names
        choose = self._decoder.reader(block.selector, block.selector_type) if block.selector else None
        self._decoded[at] = _Decoded(steps[::-1], outputs, choose)
        return self._decoded[at]

    def _call(self, instruction: Instruction) -> Step:
        found = _CALL.fullmatch(instruction.operands)
        if not found or found["name"] not in self._routines:
            raise cannot_emulate(f"the call {quoted(' '.join(instruction.operands.split()))}")
        callee, own = self._routines[found["name"]], self._decoder.symbols
        theirs = callee._decoder.symbols
        arguments = [own[name] for name in NAME.findall(found["arguments"] or "")]
        results = [own[name] for name in NAME.findall(found["results"] or "")]
        pass_arguments = _copier(arguments, [theirs[name] for name in callee._function.parameters])
        pass_results = _copier([theirs[name] for name in callee._function.results], results)

        def call(threads: Threads) -> None:
            pass_arguments(threads)
            callee.run(threads.batch, threads.lanes, is_kernel=False)
            if not threads.batch.alive[threads.lanes].all():
                raise cannot_emulate("`exit` inside a called function")
            pass_results(threads)

        return call


def _joined(batch: Batch, parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return batch.lanes if sum(map(len, parts)) == batch.size else np.concatenate(parts)


def _in_turns(batch: Batch, ready: Queue) -> list[Queue]:
    """Splits the ready lanes into leaders and others. Warps in step would hide a missing barrier."""
    if batch.leaders is None:
        return [ready]
    lanes = {at: np.concatenate(parts) for at, parts in ready.items()}
    return [
        {at: [some] for at, all_of in lanes.items() if len(some := all_of[batch.is_leader[all_of] == leads])}
        for leads in (True, False)
    ]


def _copier(sources: list[Symbol], targets: list[Symbol]) -> Step:
    def copy(threads: Threads) -> None:
        local, lanes = threads.batch.memory["local"], threads.lanes
        for (_, source, size), (_, target, _) in zip(sources, targets, strict=True):
            local[lanes, target : target + size] = local[lanes, source : source + size]

    return copy


def _parted(lanes: Array, targets: tuple[int, ...], choice: Array | None) -> list[tuple[int, Array]]:
    if choice is None:
        return [(targets[0], lanes)]
    if len(choice) == 1:
        return [(targets[int(choice[0])], lanes)]
    if choice.dtype == np.bool_:
        if (taken := np.count_nonzero(choice)) in (0, len(choice)):
            return [(targets[1 if taken else 0], lanes)]
        # Several times as fast as indexing by a mask that follows no pattern.
        return [(targets[0], lanes.compress(~choice)), (targets[1], lanes.compress(choice))]
    return [(targets[number], lanes[choice == number]) for number in np.unique(choice).tolist()]


def _require_whole_groups(batch: Batch, lanes: Array) -> None:
    """Refuses a barrier that only part of a group has reached. Exited threads are not waited for."""
    alive = batch.alive.reshape(-1, batch.group_size).sum(axis=1)
    arrived = np.bincount(batch.groups[lanes], minlength=len(alive))
    if ((arrived != 0) & (arrived != alive)).any():
        raise DeviceError("divergent-barrier", "the threads of one group wait at different barriers")

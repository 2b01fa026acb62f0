"""One function's blocks as steps. Each is decoded when it is first reached: a pack's launch reaches few."""

import re
from collections import Counter
from collections.abc import Callable, Container
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx.dataflow import written_by
from conformance.backends.cuda.ptx.decode import Decoder, Reader, Step
from conformance.backends.cuda.ptx.flow import Block, blocks_of, guesses_in, polls_in
from conformance.backends.cuda.ptx.operations import ADDRESS, require_fixed_result
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction, cannot_emulate
from conformance.backends.cuda.ptx.spaces import Symbol
from conformance.backends.cuda.ptx.threads import UNSET, Threads
from conformance.backends.cuda.ptx.watching import unset
from conformance.support.errors import DeviceError, quoted

_CALL = re.compile(r"(?:\((?P<results>[^)]*)\)\s*,)?\s*(?P<name>[\w$]+)\s*(?:,\s*\((?P<arguments>[^)]*)\))?")

Passer = Callable[[Threads, Threads], None]  # from one function's threads to another's


class Call(NamedTuple):
    callee: "Routine"
    arguments: list[Passer]
    results: list[Passer]


class Steps(NamedTuple):
    block: Block
    steps: list[tuple[Step, list[str], str]]  # each with the registers that are dead after it, and its place
    outputs: set[str]  # what it writes and another block may read
    selectors: list[Reader]
    call: Call | None


class Routine:
    def __init__(
        self,
        function: Function,
        symbols: dict[str, Symbol],
        routines: dict[str, "Routine"],
        mode: str,
        atomic_lines: Container[str] | None,
    ) -> None:
        """The mode is "exact" to refuse approximations, "watched" to follow unset bits, or else empty."""
        self._function, self._routines, self._mode = function, routines, mode
        self._atomic_lines = atomic_lines
        self.decoder = Decoder(function, symbols)
        self._decoded: dict[int, Steps] = {}

    @cached_property
    def _blocks(self) -> list[Block]:
        return blocks_of(self._function)

    @cached_property
    def _polls(self) -> set[Instruction]:
        """The loads that are taken for atomic ones. An optimised build has judged every volatile load."""
        if self._mode != "watched":
            return set()
        if (lines := self._atomic_lines) is None:
            return polls_in(self._blocks) | guesses_in(self._function)
        return {i for i in self._function.instructions if ".volatile" in i.opcode or i.place in lines}

    @cached_property
    def _blocks_naming(self) -> Counter[str]:
        texts = [
            " ".join([b.last.guard, b.last.operands, *(i.operands for i in b.instructions)])
            for b in self._blocks
        ]
        counts = Counter(name for text in texts for name in set(NAME.findall(text)))
        # What passes to or from a call outlives its block.
        calls = " ".join(block.last.operands for block in self._blocks if block.ending == "call")
        return counts + Counter([*self._function.parameters, *self._function.results, *NAME.findall(calls)])

    def steps_at(self, number: int) -> Steps:
        if number not in self._decoded:
            self._decoded[number] = self._decode(self._blocks[number])
        return self._decoded[number]

    def _decode(self, block: Block) -> Steps:
        is_watched, steps = self._mode == "watched", []
        for instruction in block.instructions if self._mode == "exact" else ():
            require_fixed_result(instruction.opcode)
        outputs: set[str] = set()
        needed_later = set(NAME.findall(" ".join(block.selectors)))
        carried = self._carried(block)
        for instruction in reversed(block.instructions):
            names = set(NAME.findall(instruction.operands))
            dead = [n for n in names - needed_later - carried if self._blocks_naming[n] == 1]
            decoded = self.decoder.decode(instruction, dead, is_poll=instruction in self._polls)
            outputs.update(
                n for n in decoded.results if n != "_" and (self._blocks_naming[n] != 1 or n in carried)
            )
            step = unset.tracked(decoded, self.decoder, instruction.place) if is_watched else decoded.step
            if is_watched and decoded.operation.waits_for == "warp" and ADDRESS in decoded.operation.sources:
                step = partial(_as_one_warp, step)
            steps.append((step, dead + [name + UNSET for name in dead if is_watched], instruction.place))
            needed_later |= names
        outputs |= {name + UNSET for name in outputs if is_watched}
        t = "pred" if block.last.opcode.startswith("bra") else "u32"
        selectors = [self.decoder.reader(operand, t) for operand in block.selectors]
        steps.reverse()
        if is_watched:
            steps += [(unset.decides(word, t, self.decoder, block.last), [], "") for word in block.selectors]
        call = self._call(block.last, steps) if block.ending == "call" else None
        return Steps(block, steps, outputs, selectors, call)

    @staticmethod
    def _carried(block: Block) -> set[str]:
        """Gives the registers that a block may read before it writes them, as it would in a loop."""
        written: set[str] = set()
        carried: set[str] = set()
        for instruction in block.instructions:
            results = written_by(instruction)
            carried.update(set(NAME.findall(instruction.operands)[len(results) :]) - written)
            written.update(results)
        return carried & written

    def _call(self, instruction: Instruction, steps: list[tuple[Step, list[str], str]]) -> Call | None:
        """Decodes a call. One of the driver's own functions becomes a step instead."""
        found = _CALL.fullmatch(instruction.operands)
        arguments, results = (
            re.findall(r"[^\s,]+", (found and found[part]) or "") for part in ("arguments", "results")
        )
        if found and (callee := self._routines.get(found["name"])):
            theirs = callee._function
            if (len(arguments), len(results)) == (len(theirs.parameters), len(theirs.results)):
                passers = [
                    self._passer(a, callee, p) for a, p in zip(arguments, theirs.parameters, strict=True)
                ]
                return Call(
                    callee,
                    [callee._unset_all, *passers] if self._mode == "watched" else passers,
                    [callee._passer(p, self, a) for a, p in zip(results, theirs.results, strict=True)],
                )
        elif found and found["name"] == "vprintf":
            return None  # what it prints is no output, and what it returns is unset
        elif found and found["name"] == "__assertfail":
            steps.append((_fail_assertion, [], instruction.place))
            return None
        elif found:
            raise cannot_emulate(f"the call of {quoted(found['name'])}, which has no body in this file")
        raise cannot_emulate(f"the call {quoted(' '.join(instruction.operands.split()))}")

    def _unset_all(self, _: Threads, own: Threads) -> None:
        """Keeps what an earlier call left in this function's registers and variables from counting as set."""
        own.registers.forget(own.lanes)
        local = own.batch.memory.region("local")
        for space, start, size in map(self.decoder.symbols.__getitem__, self._function.variables):
            if local and space == "local":
                local.masks.reshape(-1, local.stride)[own.lanes, start : start + size] = 255

    def _passer(self, operand: str, receiver: "Routine", name: str) -> Passer:
        """Passes an operand of this function to a register or a parameter of another."""
        is_watched = self._mode == "watched"
        source, target = self.decoder.symbols.get(operand), receiver.decoder.symbols.get(name)
        if source and target and source.space == target.space == "local" and source.size == target.size:
            ours, theirs = (slice(each.address, each.address + each.size) for each in (source, target))

            def copy(giver: Threads, _: Threads) -> None:
                local = giver.batch.memory.region("local")
                assert local
                for rows in (local.data, local.masks) if is_watched else (local.data,):
                    rows = rows.reshape(-1, local.stride)
                    rows[giver.lanes, theirs] = rows[giver.lanes, ours]

            return copy
        if source or not receiver.decoder.register_in(name):
            raise cannot_emulate(f"how to pass {quoted(operand)} as {quoted(name)}")
        t = receiver.decoder.types[name]
        read = self.decoder.reader(operand, f"f{t[1:]}" if re.match(r"0[fFdD]|.*\.", operand) else t)
        register, bits = (
            self.decoder.register_in(operand),
            np.dtype(bool if t == "pred" else f"u{int(t[1:]) // 8}"),
        )

        def move(giver: Threads, taker: Threads) -> None:
            taker[name] = read(giver).view(bits)
            taker.changed.add(name)
            if is_watched:
                unset.pass_on(giver, register, taker, name)

        return move


def _as_one_warp(step: Step, threads: Threads) -> None:
    """Loads or stores a matrix. That is the whole warp's doing, and so in program order for each lane."""
    assert threads.batch.watch
    clocks, everyone = threads.batch.watch.clocks, np.full(len(threads.lanes), 2**32 - 1, np.uint32)
    clocks.synchronise_warps(threads.lanes, everyone)
    step(threads)
    clocks.synchronise_warps(threads.lanes, everyone)


def _fail_assertion(_: Threads) -> None:
    raise DeviceError("crash", "an assertion failed")

"""Turns one instruction into a step: a Python function that does it for the running threads."""

import re
from collections.abc import Callable, Container
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.cuda.ptx import (  # noqa: F401 - they fill the table
    atomics,
    copies,
    instructions,
    mbarriers,
    memory,
)
from conformance.backends.cuda.ptx.forms import operation_with
from conformance.backends.cuda.ptx.literals import literal
from conformance.backends.cuda.ptx.operations import ADDRESS, CARRY, DTYPES, Operation, operation_of, unsigned
from conformance.backends.cuda.ptx.parse import Function, Instruction, cannot_emulate
from conformance.backends.cuda.ptx.spaces import Symbol
from conformance.backends.cuda.ptx.threads import SPECIAL_REGISTERS, Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import quoted

Step = Callable[[Threads], None]
Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]

_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}|]+")
_ADDRESS = re.compile(r"\[?\s*([^\s+\]]+)\s*(?:\+\s*(-?\w+))?\s*\]?")


class Decoded(NamedTuple):
    step: Step
    opcode: str  # as the table has it
    operation: Operation
    results: list[str]  # an operand for each of the operation's, where "_" takes one that is not wanted
    sources: list[str]


def spelled_for_the_table(instruction: Instruction) -> tuple[str, list[str]]:
    """Gives an opcode and its operands, for the forms that only their operands tell apart."""
    opcode, text = instruction.opcode, instruction.operands
    operands = _OPERAND.findall(text)
    if "::cache_hint" in opcode:
        operands = operands[:-1]
    if opcode.startswith("mov.b") and "{" in text:
        opcode = f"{'unpack' if text[0] == '{' else 'pack'}{len(operands) - 1}{opcode[3:]}"
    elif opcode.startswith(("shfl", "match.all")) and "|" not in text:
        operands.insert(1, "_")
    elif opcode in ("mov.u64", "mov.b64") and operands[-1:] == ["%globaltimer"]:
        opcode, operands = "globaltimer", operands[:-1]
    elif opcode.startswith("createpolicy") and len(operands) == 1:
        operands.append("1.0")
    return opcode, operands


class Decoder:
    def __init__(self, function: Function, symbols: dict[str, Symbol]) -> None:
        self._function, self.symbols = function, symbols
        self.reader = cache(self._reader)
        # Of the registers met so far. Each holds its bits as this unsigned type.
        self.types = dict.fromkeys(SPECIAL_REGISTERS, "u32") | {CARRY: "pred"}

    def decode(self, instruction: Instruction, unread: Container[str], *, is_poll: bool) -> Decoded:
        opcode, operands = spelled_for_the_table(instruction)
        if opcode.startswith("cp.async.c") and len(operands) == 4:
            opcode += ".ignore" if self._type_of(operands[3].lstrip("!")) == "pred" else ".count"
        elif opcode.startswith(("ld.param", "st.param")):
            symbol, start = self._parameter(instruction.operands)
            if symbol.space == "local" if symbol else not self._function.is_kernel:
                opcode = re.sub(r"\.param(::\w+)?", ".local", opcode)
            elif symbol and opcode.startswith("ld") and len(operands) == 2:
                return self._load_argument(opcode, operands[0], symbol, start)
        operation = operation_with(opcode, len(operands))
        if operation.if_unused and operands and (operands[0] in unread or operands[0] == "_"):
            operation, operands = operation.if_unused, operands[1:]
        if is_poll:
            operation = operation.if_polling or operation
        operands[1:1] = [CARRY] * operation.writes_carry
        operands += [CARRY] * operation.reads_carry
        count = len(operation.results)
        if len(operands) != count + len(operation.sources):
            raise cannot_emulate(f"these operands of {opcode}: {quoted(instruction.operands)}")
        results, sources = operands[:count], operands[count:]
        return Decoded(self._step(operation, results, sources), opcode, operation, results, sources)

    def _step(self, operation: Operation, results: list[str], sources: list[str]) -> Step:
        compute, writers = operation.compute, list(map(self.writer, results, operation.results))
        readers: list[Callable[[Threads], object]] = [lambda threads: threads] * operation.sees_threads
        readers += map(self.reader, sources, operation.sources)
        if len(results) == 1 and self.types.get(results[0]) == unsigned(operation.results[0]):
            return _plain_step(results[0], DTYPES[self.types[results[0]]], compute, readers)

        def single(threads: Threads) -> None:
            writers[0](threads, compute(*[read(threads) for read in readers]))

        def several(threads: Threads) -> None:
            values = compute(*[read(threads) for read in readers])
            for position, write in enumerate(writers):
                write(threads, values[position])

        return single if len(results) == 1 else several

    def register_in(self, operand: str) -> str | None:
        """Gives the register that an operand reads, unless it is one that is always set."""
        name = base_and_offset(operand)[0] if operand[0] == "[" else operand.lstrip("!")
        return name if name not in SPECIAL_REGISTERS and self._type_of(name) else None

    def _reader(self, operand: str, t: str) -> Reader:
        if not operand.strip("!"):
            raise cannot_emulate("an empty operand")
        if t == ADDRESS:
            base, offset = base_and_offset(operand)
            width = self._type_of(base) or "u64"  # the sum wraps at the register's width
            read, distance = self.reader(base, width), literal(str(offset), width)
            if width == "u64" and not offset:
                return read
            return lambda threads: (read(threads) + distance).astype(np.uint64, copy=False)
        if operand[0] == "!" and t == "pred":
            negated = self.reader(operand[1:], t)
            return lambda threads: ~negated(threads)
        dtype, bits = DTYPES[t], DTYPES[unsigned(t)]
        if held := self._type_of(operand):
            if held != unsigned(t):
                return lambda threads: threads[operand].astype(bits).view(dtype)
            return itemgetter(operand) if dtype == bits else lambda threads: threads[operand].view(dtype)
        base, offset = (operand, 0) if operand[0] in "-0123456789" else base_and_offset(operand)
        number = str(self.symbols[base].address + offset) if base in self.symbols else operand
        constant = literal(number, t).view(dtype)
        return lambda threads: constant

    def writer(self, operand: str, t: str) -> Writer:
        if operand == "_":
            return lambda threads, value: None
        if operand in SPECIAL_REGISTERS or not (held := self._type_of(operand)):
            raise cannot_emulate(f"the register {quoted(operand)}")
        bits = DTYPES[held]

        def write(threads: Threads, value: Array) -> None:
            threads[operand] = value.view(bits)

        def extend(threads: Threads, value: Array) -> None:
            threads[operand] = value.view(DTYPES[t if t[0] == "s" else unsigned(t)]).astype(bits)

        return write if held == unsigned(t) else extend

    def _type_of(self, name: str) -> str | None:
        if name not in self.types:
            registers = self._function.registers
            if not (declared := registers.get(name) or registers.get(name.rstrip("0123456789") + "<")):
                return None
            self.types[name] = unsigned(declared)
        return self.types[name]

    def _parameter(self, operands: str) -> tuple[Symbol | None, int]:
        base, offset = base_and_offset(operands[max(operands.find("["), 0) :])
        symbol = self.symbols.get(base)
        return symbol, offset + (symbol.address if symbol else 0)

    def _load_argument(self, opcode: str, register: str, symbol: Symbol, start: int) -> Decoded:
        """Decodes a load of an argument. Packs begin with dozens, so these skip the address checks."""
        t = operation_of(opcode).results[0]
        write, dtype = self.writer(register, t), DTYPES[t]
        where = slice(start, start + dtype.itemsize)
        if not symbol.address <= start <= symbol.address + symbol.size - dtype.itemsize:
            raise cannot_emulate(f"a load from beside a parameter, into {quoted(register)}")

        def step(threads: Threads) -> None:
            write(threads, threads.batch.memory.launch.regions["param", 0].data[where].view(dtype))

        return Decoded(step, "argument", Operation(step, (t,), ()), [register], [])


def _plain_step(
    register: str,
    bits: np.dtype[Any],
    compute: Callable[..., Any],
    readers: list[Callable[[Threads], object]],
) -> Step:
    """Makes the step of an instruction with one result. Most are, so it makes no call that it can spare."""
    first, second, third, *_ = *readers, id, id, id

    def unary(threads: Threads) -> None:
        value = compute(first(threads))
        threads[register] = value if value.dtype is bits else value.view(bits)

    def binary(threads: Threads) -> None:
        value = compute(first(threads), second(threads))
        threads[register] = value if value.dtype is bits else value.view(bits)

    def ternary(threads: Threads) -> None:
        value = compute(first(threads), second(threads), third(threads))
        threads[register] = value if value.dtype is bits else value.view(bits)

    def general(threads: Threads) -> None:
        threads[register] = compute(*[read(threads) for read in readers]).view(bits)

    return {1: unary, 2: binary, 3: ternary}.get(len(readers), general)


def base_and_offset(operand: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(operand.partition("]")[0])):
        raise cannot_emulate(f"the operand {quoted(operand)}")
    return found[1], int(literal(found[2] or "0", "s64").view(np.int64)[0])

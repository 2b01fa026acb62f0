"""Turns one instruction into a step: a Python function that does it for the running threads."""

import re
from collections.abc import Callable, Container
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.cuda.ptx import instructions  # noqa: F401 - it fills the table
from conformance.backends.cuda.ptx.memory import ADDRESS
from conformance.backends.cuda.ptx.operations import CARRY, DTYPES, operation_of, unsigned, width_of
from conformance.backends.cuda.ptx.parse import Function, Instruction, cannot_emulate
from conformance.backends.cuda.ptx.threads import SPECIAL_REGISTERS, Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import quoted

Step = Callable[[Threads], None]
Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]

_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}|]+")
_ADDRESS = re.compile(r"\[?\s*([^\s+\]]+)\s*(?:\+\s*(-?\w+))?\s*\]?")


class Symbol(NamedTuple):
    space: str
    address: int  # as `mov` gives it
    size: int


@lru_cache(maxsize=1024)
def literal(text: str, t: str) -> Array:
    """Parses a number into its bits, as an unsigned integer of the type's width."""
    bits = DTYPES[unsigned(t)]
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text) and 4 * len(text[2:]) == width_of(t):
        return np.array([int(text[2:], 16)], bits)
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)U?", text) and t[0] != "f":
        return np.array([int(text.removesuffix("U"), 0) % 2**64], np.uint64).astype(bits)
    raise cannot_emulate(f"the {t} operand {quoted(text)}")


class Decoder:
    def __init__(self, function: Function, symbols: dict[str, Symbol]) -> None:
        self._declared, self.symbols = function.registers, symbols
        self.reader = cache(self._reader)
        # Of the registers met so far. Each holds its bits as this unsigned type.
        self.types = dict.fromkeys(SPECIAL_REGISTERS, "u32") | {CARRY: "pred"}

    def step(self, instruction: Instruction, unread: Container[str]) -> tuple[Step, list[str]]:
        """Decodes an instruction. Gives its step, and the registers that it writes."""
        opcode, operands = instruction.opcode, _OPERAND.findall(instruction.operands)
        if opcode.startswith("mov") and "{" in instruction.operands:
            opcode = (
                f"{'unpack' if instruction.operands[0] == '{' else 'pack'}{len(operands) - 1}{opcode[3:]}"
            )
        elif opcode.startswith("shfl") and "|" not in instruction.operands:
            operands.insert(1, "_")
        elif ".param" in opcode:
            symbol, offset = self._parameter(instruction.operands)
            if symbol and symbol.space == "local":
                opcode = opcode.replace(".param", ".local")
            elif symbol and opcode.startswith("ld") and len(operands) == 2:
                return self._load_argument(operands[0], opcode.rpartition(".")[2], offset), operands[:1]
        operation = operation_of(opcode)
        if operation.if_unused and operands[0] in unread:
            operation, operands = operation.if_unused, operands[1:]
        operands[1:1] = [CARRY] * operation.writes_carry
        operands += [CARRY] * operation.reads_carry
        count, compute = len(operation.results), operation.compute
        if len(operands) != count + len(operation.sources):
            raise cannot_emulate(f"these operands of {opcode}: {quoted(instruction.operands)}")
        writers = list(map(self._writer, operands, operation.results))
        readers: list[Callable[[Threads], object]] = (
            [lambda threads: threads] if operation.sees_threads else []
        )
        readers += map(self.reader, operands[count:], operation.sources)

        written = [name for name in operands[:count] if name != "_"]
        if count == 1 and written and self.types[written[0]] == unsigned(operation.results[0]):
            return _plain_step(written[0], DTYPES[self.types[written[0]]], compute, readers), written

        def single(threads: Threads) -> None:
            writers[0](threads, compute(*[read(threads) for read in readers]))

        def several(threads: Threads) -> None:
            results = compute(*[read(threads) for read in readers])
            for position, write in enumerate(writers):
                write(threads, results[position])

        return single if count == 1 else several, written

    def _reader(self, operand: str, t: str) -> Reader:
        if t == ADDRESS:
            base, offset = _base_and_offset(operand)
            width = self._type_of(base) or "u64"  # the sum wraps at the register's width
            read, distance = self.reader(base, width), literal(str(offset), width)
            if width == "u64" and not offset:
                return read
            return lambda threads: (read(threads) + distance).astype(np.uint64, copy=False)
        if operand[0] == "!":
            negated = self.reader(operand[1:], t)
            return lambda threads: ~negated(threads)
        dtype, bits = DTYPES[t], DTYPES[unsigned(t)]
        if held := self._type_of(operand):
            if held != unsigned(t):
                return lambda threads: threads[operand].astype(bits).view(dtype)
            return itemgetter(operand) if dtype == bits else lambda threads: threads[operand].view(dtype)
        base, offset = (operand, 0) if operand[0].isdigit() else _base_and_offset(operand)
        number = str(self.symbols[base].address + offset) if base in self.symbols else operand
        constant = literal(number, t).view(dtype)
        return lambda threads: constant

    def _writer(self, operand: str, t: str) -> Writer:
        if operand == "_":
            return lambda threads, value: None
        if not (held := self._type_of(operand)):
            raise cannot_emulate(f"the register {quoted(operand)}")
        bits = DTYPES[held]

        def write(threads: Threads, value: Array) -> None:
            threads[operand] = value.view(bits)

        def extend(threads: Threads, value: Array) -> None:
            threads[operand] = value.view(DTYPES[t if t[0] == "s" else unsigned(t)]).astype(bits)

        return write if held == unsigned(t) else extend

    def _type_of(self, name: str) -> str | None:
        if name not in self.types:
            if not (
                declared := self._declared.get(name) or self._declared.get(name.rstrip("0123456789") + "<")
            ):
                return None
            self.types[name] = unsigned(declared)
        return self.types[name]

    def _parameter(self, operands: str) -> tuple[Symbol | None, int]:
        base, offset = _base_and_offset(operands[max(operands.find("["), 0) :])
        symbol = self.symbols.get(base)
        return symbol, offset + (symbol.address if symbol else 0)

    def _load_argument(self, register: str, t: str, start: int) -> Step:
        """Decodes a load of an argument. Packs begin with dozens, so these skip the address checks."""
        write, dtype = self._writer(register, t), DTYPES[t]
        where = slice(start, start + dtype.itemsize)
        return lambda threads: write(threads, threads.batch.memory["param"][where].view(dtype))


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


def _base_and_offset(operand: str) -> tuple[str, int]:
    if not (found := _ADDRESS.match(operand)):
        raise cannot_emulate(f"the operand {quoted(operand)}")
    return found[1], int(found[2] or "0", 0)

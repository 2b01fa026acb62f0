"""Finds an instruction's form where its opcode does not say all: some operands are optional."""

from conformance.backends.cuda.ptx.operations import Operation, operation_of
from conformance.backends.cuda.ptx.parse import cannot_emulate
from conformance.support.errors import DeviceError


def unknown(opcode: str) -> DeviceError:
    return cannot_emulate(f"the instruction {opcode!r}")


def operation_with(opcode: str, count: int) -> Operation:
    """Gives the form that has `count` operands, or else the usual one.

    The table has each further form under its count, as `setp.eq.s32/4` for the one with two results.
    """
    usual = operation_of(opcode)
    if _count_of(usual) == count:
        return usual
    try:
        other = operation_of(f"{opcode}/{count}")
    except DeviceError:
        return usual
    return other if _count_of(other) == count else usual


def _count_of(operation: Operation) -> int:
    return len(operation.results) + len(operation.sources) - operation.reads_carry - operation.writes_carry

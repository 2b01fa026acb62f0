"""Imports the modules that fill the table of opcodes."""

from conformance.backends.cuda.ptx import (  # noqa: F401
    bit_fields,
    comparisons,
    conversions,
    halves,
    lanes,
    matrices,
    matrix_moves,
    warps,
)
from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.operations import Operation, opcodes, operation_of

_ARITHMETIC = "add|sub|mul|fma|mad|madc|mad24|div|sqrt|rsqrt|rcp|ex2|lg2|sin|cos|min|max|cvt|set|setp"
# The table spells these in this order, after any other modifier and before the types.
_LATE = ("and", "or", "xor", "cc", "ftz", "NaN", "xorsign", "abs", "sat", "satfinite", "relu")


@opcodes(rf"(({_ARITHMETIC})((?:\.[a-zA-Z]+)+)(\..*))")
def _in_another_order(opcode: str, name: str, modifiers: str, types: str) -> Operation:
    """Takes modifiers in any order, as the assembler does. It is tried after the forms themselves."""
    ordered = sorted(modifiers.split(".")[1:], key=lambda word: _LATE.index(word) if word in _LATE else -1)
    if (usual := ".".join([name, *ordered]) + types) == opcode:
        raise unknown(opcode)
    return operation_of(usual)

"""Contraction: a `mul` and an `add` or `sub` of its result may become one `fma`, if neither names a rounding.

The ISA leaves the choice to the assembler. Every pair that it allows is taken here.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from conformance.backends.cuda.ptx.dataflow import Dataflow, operands_of
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction

UNROUNDED = re.compile(r"(add|sub|mul)(\.ftz)?(\.sat)?\.((?:b?f16|f32)(?:x2)?|f64)")
_WIDTHS = {"f16": 16, "bf16": 16, "f16x2": 32, "bf16x2": 32, "f32": 32, "f32x2": 64, "f64": 64}


class Pair(NamedTuple):
    type: str
    chain: tuple[int, ...]  # the places among the instructions of the `mul`, and of each `mov` or `neg` after
    sum: int
    side: int  # which of the sum's two terms is the product


def pairs_in(function: Function) -> Iterator[Pair]:
    """Finds the sums that may be fused. Of two products it takes the first, as the assembler does."""
    flow = Dataflow(function)
    for at, instruction in enumerate(function.instructions):
        found = UNROUNDED.fullmatch(instruction.opcode)
        if found and found[1] != "mul" and len(operands := operands_of(instruction)) == 3:
            for side, term in enumerate(operands[1:]):
                if chain := _product_behind(function, flow, term, at, found[2] or "", found[4]):
                    yield Pair(found[4], chain, at, side)
                    break


def _product_behind(
    function: Function, flow: Dataflow, name: str, at: int, ftz: str, t: str
) -> tuple[int, ...]:
    chain: list[int] = []
    while (origin := flow.origin(name, at)) is not None and origin not in chain:
        chain.insert(0, at := origin)
        opcode, operands = function.instructions[at].opcode, operands_of(function.instructions[at])
        if opcode == f"mul{ftz}.{t}" and len(operands) == 3:
            return tuple(chain)
        is_link = opcode.startswith("mov.") or opcode in (f"neg.{t}", f"neg{ftz}.{t}")
        if not (is_link and len(operands) == 2 and all(map(NAME.fullmatch, operands))):
            break
        name = operands[1]
    return ()


def fused(function: Function) -> Function:
    """Gives the function with every such sum made an `fma`. The `mul` stays, for its other readers.

    Each instruction of a chain first copies the factors on, as their own registers may change before the sum.
    """
    if not (pairs := list(pairs_in(function))):
        return function
    registers, old = dict(function.registers), function.instructions
    new = {at: [instruction] for at, instruction in enumerate(old)}
    for t, chain, at, side in pairs:
        factors = operands_of(old[chain[0]])[1:]
        for link in chain:
            copies = [f"%factor${link}$a", f"%factor${link}$b"]
            registers |= dict.fromkeys(copies, f"b{_WIDTHS[t]}")
            first = _copy(old[link], t, copies[0], factors[0], negated=old[link].opcode.startswith("neg"))
            new[link] = [first, _copy(old[link], t, copies[1], factors[1]), old[link]]
            factors = copies
        result, *terms = operands_of(old[at])
        operands, new[at] = [*factors, terms[1 - side]], []
        if old[at].opcode.startswith("sub"):
            place, negative = 0 if side else 2, f"%negative${at}"
            registers[negative] = f"b{_WIDTHS[t]}"
            new[at].append(_copy(old[at], t, negative, operands[place], negated=True))
            operands[place] = negative
        opcode = f"fma.rn{old[at].opcode[3:]}"
        new[at].append(old[at]._replace(opcode=opcode, operands=", ".join([result, *operands])))
    starts = [0, *accumulate(map(len, new.values()))]
    return replace(
        function,
        instructions=[instruction for several in new.values() for instruction in several],
        labels={label: starts[at] for label, at in function.labels.items()},
        registers=registers,
    )


def _copy(beside: Instruction, t: str, target: str, source: str, *, negated: bool = False) -> Instruction:
    """Makes an instruction with the guard and the place of another."""
    if negated and t == "f32x2":  # it has no `neg`
        return beside._replace(opcode="xor.b64", operands=f"{target}, {source}, 0x8000000080000000")
    opcode = f"neg.{t}" if negated else f"mov.{t}" if t in ("f32", "f64") else f"mov.b{_WIDTHS[t]}"
    return beside._replace(opcode=opcode, operands=f"{target}, {source}")

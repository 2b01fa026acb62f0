"""A function as basic blocks, in the order that brings divergent threads together soonest."""

import re
from itertools import pairwise
from typing import NamedTuple

from conformance.backends.cuda.ptx.parse import Function, Instruction, cannot_emulate

_BARRIERS = ("bar.sync", "bar.cta.sync", "barrier.sync", "barrier.sync.aligned", "barrier.cta.sync.aligned")
ENDS_A_BLOCK = {"bra", "bra.uni", "brx.idx", "brx.idx.uni", "ret", "ret.uni", "exit", "trap", *_BARRIERS}


class Block(NamedTuple):
    instructions: list[Instruction]
    ending: str  # "jump", "barrier", "ret", "exit" or "trap"
    targets: tuple[int, ...] = ()
    selector: str = ""  # the operand that picks one of several targets
    selector_type: str = "pred"


def blocks_of(function: Function) -> list[Block]:
    """Splits a function into blocks, ordered so that running the earliest lets threads catch up."""
    instructions = [*function.instructions, Instruction("ret", "")]
    ends = {at + 1 for at, instruction in enumerate(instructions) if instruction.opcode in ENDS_A_BLOCK}
    bounds = sorted({0, *ends, *function.labels.values()})
    blocks = {start: _block(function, instructions[start:end], end) for start, end in pairwise(bounds)}
    order = _ordered({start: block.targets for start, block in blocks.items()})
    numbers = {start: number for number, start in enumerate(order)}
    return [blocks[s]._replace(targets=tuple(numbers[t] for t in blocks[s].targets)) for s in order]


def _block(function: Function, instructions: list[Instruction], following: int) -> Block:
    *body, (opcode, operands, guard, _) = instructions
    if opcode not in ENDS_A_BLOCK:
        return Block(instructions, "jump", (following,))
    if opcode in _BARRIERS:
        if not operands.isdigit():
            raise cannot_emulate(f"a barrier for part of a group: {opcode} {operands}")
        return Block(body, "barrier", (following,))
    if opcode.startswith("bra"):
        target = function.labels[operands]
        return Block(body, "jump", (following, target) if guard else (target,), guard)
    if opcode.startswith("brx"):
        index, table = re.split(r"\s*,\s*", operands)
        targets = tuple(function.labels[name] for name in function.jump_tables[table])
        return Block(body, "jump", targets, index, "u32")
    return Block(body, opcode.removesuffix(".uni"))


def _ordered(successors: dict[int, tuple[int, ...]]) -> list[int]:
    """Orders blocks in reverse postorder, with the whole of a loop before whatever follows it."""
    finished: list[int] = []
    predecessors: dict[int, list[int]] = {0: []}
    stack = [(0, iter(successors[0]))]
    while stack:
        node, remaining = stack[-1]
        if (target := next(remaining, None)) is None:
            finished.append(stack.pop()[0])
            continue
        if target not in predecessors:
            stack.append((target, iter(successors[target])))
        predecessors.setdefault(target, []).append(node)

    ranks = {node: rank for rank, node in enumerate(reversed(finished))}
    loops: dict[int, list[int]] = {node: [] for node in ranks}  # the ranks of their heads, outermost first
    for head, rank in ranks.items():
        body: set[int] = set()
        unvisited = list(predecessors[head])
        while unvisited:
            if (node := unvisited.pop()) not in body and ranks[node] > rank:
                body.add(node)
                loops[node].append(rank)
                unvisited += predecessors[node]
    return sorted(ranks, key=lambda node: [*loops[node], ranks[node]])

"""A function as basic blocks, in the order that brings divergent threads together soonest."""

import re
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from conformance.backends.cuda.ptx.operations import operation_of
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction, cannot_emulate
from conformance.support.errors import DeviceError, quoted

CALLS = ("call", "call.uni")
ENDS_A_BLOCK = {"bra", "bra.uni", "brx.idx", "brx.idx.uni", "ret", "ret.uni", "exit", "trap", *CALLS}
BARRIER = re.compile(r"bar(?:rier)?(?:\.cta)?\.(sync|arrive)(?:\.aligned)?")


class Block(NamedTuple):
    instructions: list[Instruction]
    # "jump", "call", "ret", "exit", "trap"; or whom to wait for: "members", "warp", "group" or "count"
    ending: str
    targets: tuple[int, ...] = ()
    selectors: tuple[str, ...] = ()  # what picks the target; or a mask; or a barrier's number and count
    last: Instruction = Instruction("", "")  # the one that ends it, or that is waited for


def blocks_of(function: Function) -> list[Block]:
    """Splits a function into blocks, ordered so that running the earliest lets threads catch up.

    An instruction for which threads wait begins a block, and the wait ends the block before.
    """
    # Instruction n is in slot 2n + 1. The wait for it is in slot 2n, and so is its label.
    instructions = [*function.instructions, Instruction("ret", "")]
    bounds = {0}
    for at, (opcode, operands, *_) in enumerate(instructions):
        if _waits_for(opcode):
            bounds.add(2 * at + 1)
        elif opcode in ENDS_A_BLOCK or BARRIER.fullmatch(opcode):
            bounds |= {2 * at + 2, *_slots_of_targets(function, opcode, operands)}
    blocks = {
        start: _block(function, instructions[start // 2 : end // 2], instructions[(end - 1) // 2], end)
        for start, end in pairwise(sorted(bounds))
    }
    order = _ordered({start: block.targets for start, block in blocks.items()})
    numbers = {start: number for number, start in enumerate(order)}
    return [blocks[s]._replace(targets=tuple(numbers[t] for t in blocks[s].targets)) for s in order]


@cache
def _waits_for(opcode: str) -> str:
    try:
        return "" if opcode in ENDS_A_BLOCK or BARRIER.fullmatch(opcode) else operation_of(opcode).waits_for
    except DeviceError:  # it is refused when it is decoded
        return ""


def _slots_of_targets(function: Function, opcode: str, operands: str) -> list[int]:
    if not opcode.startswith("br"):
        return []
    name = operands.rpartition(",")[2].strip()
    labels = function.jump_tables.get(name, [name])
    if not all(label in function.labels for label in labels):
        raise cannot_emulate(f"the target of {opcode} {quoted(operands)}")
    return [2 * function.labels[label] for label in labels]


def _block(function: Function, instructions: list[Instruction], last: Instruction, end: int) -> Block:
    opcode, operands, guard, _ = last
    words = tuple(word.strip() for word in operands.split(","))
    if end % 2:
        selectors = {"members": words[-1:], "warp": (), "group": words[1:2]}[_waits_for(opcode)]
        return Block(instructions, _waits_for(opcode), (end,), selectors, last)
    if BARRIER.fullmatch(opcode):
        if len(words) > 2 or (len(words) < 2 and "arrive" in opcode):
            raise cannot_emulate(f"these operands of {opcode}: {quoted(operands)}")
        return Block(instructions[:-1], "count" if len(words) > 1 else "group", (end,), words, last)
    if opcode not in ENDS_A_BLOCK:
        return Block(instructions, "jump", (end,))
    if opcode.startswith("br"):
        targets = (*[end] * bool(guard), *_slots_of_targets(function, opcode, operands))
        selectors = words[:1] if opcode.startswith("brx") else (guard,) * bool(guard)
        return Block(instructions[:-1], "jump", targets, selectors, last)
    return Block(instructions[:-1], opcode.removesuffix(".uni"), (end,) * (opcode in CALLS), (), last)


def polls_in(blocks: list[Block]) -> set[Instruction]:
    """Finds the volatile loads by which threads wait: those that decide when a loop that holds them ends.

    Compilers peel a loop's first turn, so the other volatile loads on such a line count too.
    """
    volatile = [i for block in blocks for i in block.instructions if i.opcode.startswith("ld.volatile")]
    loops = {t: end for end, block in enumerate(blocks) for t in block.targets if t <= end and volatile}
    polls = set()
    for head, end in loops.items():
        body = blocks[head : end + 1]
        exits = [block for block in body if not all(head <= target <= end for target in block.targets)]
        deciding, count = set(NAME.findall(" ".join(word for b in exits for word in b.selectors))), 0
        while count < (count := len(deciding)):
            for instruction in (i for block in body for i in block.instructions):
                result, *sources = NAME.findall(instruction.operands) or [""]
                if result in deciding and instruction.opcode.startswith("ld.volatile"):
                    polls.add(instruction)
                elif result in deciding and not instruction.opcode.startswith(("ld.", "st.")):
                    deciding.update(sources)
    lines = {poll.place for poll in polls} - {""}
    return polls | {instruction for instruction in volatile if instruction.place in lines}


def guesses_in(function: Function) -> set[Instruction]:
    """Finds the loads that give a compare-and-swap the value to expect. It fails if that has changed."""
    named = [(i, NAME.findall(i.operands)) for i in function.instructions]
    swaps = [i for i in function.instructions if re.match(r"atom\b.*\.cas\b", i.opcode)]
    expected, count = {name for i in swaps for name in NAME.findall("".join(i.operands.split(",")[2:3]))}, 0
    while count < (count := len(expected)):
        for instruction, names in named:
            if instruction.opcode.startswith("mov.") and expected.intersection(names[:1]):
                expected.update(names)
    loads = [(i, names) for i, names in named if re.match(r"ld\.(?!param|local|const)", i.opcode)]
    return {instruction for instruction, names in loads if expected.intersection(names[:1])}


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

"""Which instruction gave a register its value. PTX may write a register many times."""

import re
from collections import defaultdict
from functools import cached_property

from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction

_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s][^,]*")


def operands_of(instruction: Instruction) -> list[str]:
    """Splits the operands at their commas. A list in brackets stays whole."""
    return [operand.strip() for operand in _OPERAND.findall(instruction.operands)]


def written_by(instruction: Instruction) -> list[str]:
    """Lists the names that an instruction may write."""
    first = operands_of(instruction)[:1]
    return NAME.findall(first[0]) if first and first[0][0] != "[" else []


class Dataflow:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.writers: dict[str, set[int]] = defaultdict(set)
        for at, instruction in enumerate(function.instructions):
            for name in written_by(instruction):
                self.writers[name].add(at)

    @cached_property
    def _predecessors(self) -> dict[int, list[int]]:
        function, found = self._function, defaultdict(list)
        for at, instruction in enumerate(function.instructions):
            name = instruction.opcode.partition(".")[0]
            if instruction.guard or name not in ("bra", "brx", "ret", "exit", "trap"):
                found[at + 1].append(at)
            if name in ("bra", "brx"):
                target = instruction.operands.rpartition(",")[2].strip()
                for label in function.jump_tables.get(target, [target]):
                    found[function.labels.get(label, -1)].append(at)
        return found

    def origin(self, name: str, at: int) -> int | None:
        """Gives the one instruction whose result this one reads, or None if that depends on the path.

        A path on which nothing sets the register does not count.
        """
        writers = self.writers.get(name, set())
        if name in self._function.parameters:
            return None
        if len(writers) <= 1:
            return min(writers, default=None)
        found, seen, unvisited = set[int](), set[int](), list(self._predecessors[at])
        while unvisited and len(found) < 2:
            if (before := unvisited.pop()) not in seen:
                seen.add(before)
                if before in writers:
                    found.add(before)
                if before not in writers or self._function.instructions[before].guard:
                    unvisited += self._predecessors[before]
        return min(found) if len(found) == 1 else None

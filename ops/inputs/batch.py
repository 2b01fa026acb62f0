"""Some inputs of one op."""

from dataclasses import dataclass

from conformance.ops.ir.types import Array


@dataclass(frozen=True, eq=False)
class Batch:
    """A case is one item along the first axis. An operand with no axes belongs to every case."""

    operands: tuple[Array, ...]
    patterns: tuple[str, ...] = ()  # for an array op, the pattern of each case

    def __len__(self) -> int:
        return len(next(x for x in self.operands if x.ndim))

    def only(self, cases: slice | list[int]) -> "Batch":
        operands = tuple(x[cases] if x.ndim else x for x in self.operands)
        if isinstance(cases, slice):
            return Batch(operands, self.patterns[cases])
        return Batch(operands, tuple(self.patterns[case] for case in cases))

    def describe(self, case: int) -> str | None:
        """Says which case this is. A scalar op's case is told by its operands alone."""
        shapes = " and ".join(str(list(x.shape[1:])) for x in self.operands if x.ndim > 1)
        return f"the pattern {self.patterns[case]!r} in the shape {shapes}" if self.patterns else None

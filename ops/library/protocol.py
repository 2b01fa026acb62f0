"""What checks need of an op, whether it works on single elements or on whole arrays."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.evaluate import ApplyOp
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array, Type
from conformance.ops.library.arrays.passes import Geometry

DEFAULT_CASES = 1 << 17


class Variation(NamedTuple):
    """Another way to run some cases of a batch, which must not change their bytes."""

    cause: str
    geometry: Geometry
    cases: slice | list[int] = slice(None)


class AnyOp(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def operands(self) -> tuple[Type, ...]: ...
    @property
    def result(self) -> Type: ...
    @property
    def type(self) -> Type:
        """The type in the op's id."""

    @property
    def spelled_types(self) -> Sequence[str]:
        """The type of each operand and then of the result, as `ops` lists them."""

    @property
    def programs(self) -> Sequence[Program]:
        """The kernels that compute this op alone."""

    def __call__(self, *operands: Array) -> Array:
        """Computes the op by its oracle."""

    def compute(self, operands: Sequence[Array], apply: ApplyOp) -> Array:
        """Computes the op as its oracle does, but with `apply` for each scalar op."""

    def parity_batches(self, seed: int, cases: int) -> Iterator[Batch]:
        """Gives the inputs of the parity check, a batch at a time."""

    def soak_batch(self, seed: int, cycle: int, cases: int) -> Batch:
        """Gives inputs whose values and size both change with the cycle."""

    def variations(
        self, seed: int, cases: int, usual: Geometry, is_steady: bool
    ) -> tuple[Batch, list[Variation]]:
        """Gives the determinism check's batch and runs. A steady implementation needs few repeats."""

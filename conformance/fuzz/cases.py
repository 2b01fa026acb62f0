"""A program with a launch, what it must give, and whether a backend gives that."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from conformance.backends.interface import Backend
from conformance.backends.reference import Reference
from conformance.checks.replay import tally_of
from conformance.corpus.stored import StoredCase
from conformance.ops import ir
from conformance.ops.digest import digest_of
from conformance.ops.errors import DeviceError, Unsupported
from conformance.ops.evaluate import by_meaning
from conformance.ops.launch import Launch
from conformance.ops.types import Array

Fields = dict[str, Any]  # of a Result


@dataclass(frozen=True, eq=False)
class Sample:
    program: ir.Program
    launch: Launch

    @cached_property
    def expected(self) -> dict[str, Array]:
        """By each op's meaning, so it passes through neither a definition nor the renderer."""
        return Reference(apply=by_meaning)._run(self.program, self.launch)

    @cached_property
    def digest(self) -> str:
        return digest_of(*(self.expected[name] for name in sorted(self.expected)))

    def in_groups_of(self, size: int) -> "Sample":
        return Sample(self.program, replace(self.launch, group_size=size))

    def stored(self, note: str = "") -> StoredCase:
        return StoredCase(self.program, self.launch, self.expected, note=note)


def fault_in(backend: Backend, sample: Sample, run_as: Sample | None = None) -> Fields | None:
    """What went wrong, if anything. `run_as` is the sample's place in a batch. Raises Unsupported."""
    running = run_as or sample
    try:
        outputs = backend._run(running.program, running.launch)
    except DeviceError as error:
        if isinstance(error, Unsupported) or error.reason == "interrupted":
            raise
        return {"status": "error", "reason": error.reason, "message": str(error)}
    for output in sample.program.outputs:
        if outputs[output.name].tobytes() != sample.expected[output.name].tobytes():
            return tally_of(sample.stored(), output, outputs[output.name]).fields()
    return None


def ops_in(program: ir.Program) -> list[ir.Op]:
    return [node.op for node in ir.nodes_in(program.body) if isinstance(node, ir.Apply)]

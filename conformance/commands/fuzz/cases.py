"""A program with a launch, what it must give, and whether a backend gives that."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from conformance.backends.interface import Backend
from conformance.backends.reference.interpreter import Reference
from conformance.checks.replay import tally_of
from conformance.corpus.stored import StoredCase
from conformance.ops.digest import digest_of
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Errored, Failed
from conformance.support.errors import DeviceError, Unsupported


@dataclass(frozen=True, eq=False)
class Sample:
    program: ir.Program
    launch: Launch

    @cached_property
    def expected(self) -> dict[str, Array]:
        """The outputs by each op's oracle, which pass through neither a definition nor the renderer."""
        return Reference(apply=by_oracle)._run(self.program, self.launch)

    @cached_property
    def digest(self) -> str:
        return digest_of(*(self.expected[name] for name in sorted(self.expected)))

    def in_groups_of(self, size: int) -> "Sample":
        return Sample(self.program, replace(self.launch, group_size=size))

    def stored(self, note: str = "") -> StoredCase:
        return StoredCase(self.program, self.launch, self.expected, note=note)


def fault_in(backend: Backend, sample: Sample, run_as: Sample | None = None) -> Failed | None:
    """Runs a sample and says what went wrong, if anything. `run_as` is the sample's place in a batch."""
    running = run_as or sample
    try:
        outputs = backend._run(running.program, running.launch)
    except DeviceError as error:
        if isinstance(error, Unsupported) or error.reason == "interrupted":
            raise
        return Errored(reason=error.reason, message=str(error))
    for output in sample.program.outputs:
        if outputs[output.name].tobytes() != sample.expected[output.name].tobytes():
            return cast(Failed, tally_of(sample.stored(), output, outputs[output.name]).outcome())
    return None


def ops_in(program: ir.Program) -> list[ir.Op]:
    return [node.op for node in ir.nodes_in(program.body) if isinstance(node, ir.Apply)]

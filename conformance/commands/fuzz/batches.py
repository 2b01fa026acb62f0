"""Many programs in one kernel, of which a scalar picks one. Compiling costs far more than running."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.commands.fuzz.cases import Sample
from conformance.commands.fuzz.expressions import apply, count
from conformance.commands.fuzz.rewriting import renamed
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.types import U32
from conformance.ops.ir.validate import MAX_PARAMETERS, validate

_WHICH = ir.Var("which", U32)
_MEMBERS_WITH_BARRIERS = 6


class Batch:
    """Parameters of one name are shared. A batch of one is that program as it is."""

    def __init__(self, members: Sequence[ir.Program]) -> None:
        self.members = list(members)
        self.program = members[0]
        if len(members) > 1:
            buffers = tuple(dict.fromkeys(buffer for member in members for buffer in member.buffers))
            scalars = tuple(dict.fromkeys(scalar for member in members for scalar in member.scalars))
            self.program = ir.Program("batch", buffers, (*scalars, _WHICH), self._choice(range(len(members))))
            validate(self.program)

    def _choice(self, among: range) -> ir.Block:
        if len(among) == 1:
            return renamed(self.members[among.start], f"p{among.start}_")
        low, high = among[: len(among) // 2], among[len(among) // 2 :]
        return (ir.If(apply("lt", _WHICH, count(high.start)), self._choice(low), self._choice(high)),)

    def running(self, sample: Sample) -> Sample:
        """Gives the launch of this kernel that does what the member would do alone."""
        program, launch = self.program, sample.launch
        if len(self.members) == 1:
            return sample
        inputs = {b.name: np.zeros(0, b.type.dtype) for b in program.buffers if b.role == "input"}
        inputs |= {scalar.name: scalar.type.from_bits(0) for scalar in program.scalars}
        which = self.members.index(sample.program)
        inputs |= {**launch.inputs, _WHICH.name: U32.from_bits(which)}
        lengths = {output.name: 0 for output in program.outputs} | dict(launch.lengths)
        return Sample(program, replace(launch, inputs=inputs, lengths=lengths))


def batches_of(programs: Sequence[ir.Program], most: int) -> list[Batch]:
    """Batches programs. Those with barriers are kept apart, since such a kernel is slow to compile.
    Each loop around a barrier doubles PoCL's time again, so no two such programs share a kernel."""
    batches = []
    for cooperating, limit in ((False, most), (True, min(most, _MEMBERS_WITH_BARRIERS))):
        alike = [program for program in programs if ir.has_barrier(program.body) == cooperating]
        alike.sort(key=_waits_in_a_loop)
        parts = max(-(-len(alike) // limit), sum(map(_waits_in_a_loop, alike)))
        batches += [batch for part in range(parts) for batch in _fitting(alike[part::parts])]
    return batches


def _waits_in_a_loop(program: ir.Program) -> bool:
    return any(isinstance(s, ir.Loop) and ir.has_barrier(s.body) for s in ir.statements(program.body))


def _fitting(programs: list[ir.Program]) -> list[Batch]:
    parameters = {p for program in programs for p in (*program.buffers, *program.scalars)}
    if len(programs) == 1 or len(parameters) < MAX_PARAMETERS:
        return [Batch(programs)]
    return _fitting(programs[::2]) + _fitting(programs[1::2])

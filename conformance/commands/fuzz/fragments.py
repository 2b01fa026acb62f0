"""The short cut in shrinking: one or two of a program's ops by themselves, on the values that they met."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.reference.interpreter import Reference
from conformance.commands.fuzz.batches import Batch, batches_of
from conformance.commands.fuzz.cases import Sample, fault_in
from conformance.commands.fuzz.expressions import GLOBAL_ID
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Failed

_PER_KERNEL = 48


@lru_cache(maxsize=4096)
def _program(outer: ir.Op, position: int = -1, inner: ir.Op | None = None) -> ir.Program:
    """Builds a program of `outer` on inputs, with `inner` on inputs as one operand."""
    buffers: list[ir.Buffer] = []

    def applied(op: ir.Op, at: int) -> ir.Expr:
        operands = []
        for n, t in enumerate(op.operands):
            if n == at and inner:
                operands.append(applied(inner, -1))
            else:
                buffers.append(ir.Buffer(f"x{len(buffers)}_{t}", t, "input"))
                operands.append(ir.Load(buffers[-1].name, t, GLOBAL_ID))
        return ir.Apply(op, tuple(operands))

    store = ir.Store(f"y_{outer.result}", GLOBAL_ID, applied(outer, position))
    return ir.Program("shrunk", (*buffers, ir.Buffer(store.buffer, outer.result, "written")), (), (store,))


def _fragments(sample: Sample) -> Iterator[Sample]:
    launch, met = sample.launch, dict[int, list[Array]]()

    def watch(node: ir.Expr, values: Array) -> None:
        met.setdefault(id(node), []).append(np.resize(values, launch.threads))

    def fragment(program: ir.Program, leaves: list[ir.Expr]) -> Sample:
        turns = min(len(met[id(leaf)]) for leaf in leaves)
        columns = [np.concatenate(met[id(leaf)][:turns]) for leaf in leaves]
        inputs = {buffer.name: column for buffer, column in zip(program.buffers, columns, strict=False)}
        threads = len(columns[0])
        return Sample(program, Launch(inputs, {program.outputs[0].name: threads}, threads, launch.group_size))

    Reference(apply=by_oracle, watch=watch)._run(sample.program, launch)
    body = sample.program.body
    lets = {let.name: let.value for let in ir.statements(body) if isinstance(let, ir.Let)}
    applied = [node for node in ir.nodes_in(body) if isinstance(node, ir.Apply) and id(node) in met]
    for node in applied:
        yield fragment(_program(node.op), list(node.operands))
    for node in applied:
        for at, operand in enumerate(node.operands):
            inner = lets.get(operand.name) if isinstance(operand, ir.Var) else operand
            if isinstance(inner, ir.Apply) and id(inner) in met:
                leaves = [*node.operands[:at], *inner.operands, *node.operands[at + 1 :]]
                yield fragment(_program(node.op, at, inner.op), leaves)


class Isolator:
    """Remembers what it has built and what has failed, so that a fault met again costs no compiling."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._built: dict[ir.Program, Batch] = {}
        self._culprits: set[ir.Program] = set()

    def isolate(self, sample: Sample) -> tuple[Sample, Failed] | None:
        """Finds a fragment that gives wrong bytes when it is built alone."""
        fragments = list(_fragments(sample))
        for fragment in fragments:
            if fragment.program in self._culprits and (found := self._confirmed(fragment)):
                return found
        unbuilt = dict.fromkeys(f.program for f in fragments if f.program not in self._built)
        for batch in batches_of(list(unbuilt), _PER_KERNEL):
            self._built |= dict.fromkeys(batch.members, batch)
        for fragment in fragments:
            outcome = fault_in(self._backend, fragment, self._built[fragment.program].running(fragment))
            if outcome and outcome.status == "error":
                return None
            if outcome and (found := self._confirmed(fragment)):
                self._culprits.add(fragment.program)
                return found
        return None

    def _confirmed(self, fragment: Sample) -> tuple[Sample, Failed] | None:
        outcome = fault_in(self._backend, fragment)
        return (fragment, outcome) if outcome and outcome.status == "fail" else None

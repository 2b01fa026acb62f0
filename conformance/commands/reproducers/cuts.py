"""Smaller programs for a wrong dispatch: the branch that failed, without the others that share its kernel."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from conformance.backends.codegen.render import BareProgram
from conformance.backends.reference.interpreter import Reference
from conformance.commands.fuzz.rewriting import mapped, tidied, without_copies, without_dead_code
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.types import Array

Dispatch = tuple[ir.Program, Launch]


def _met(program: ir.Program, launch: Launch) -> list[tuple[ir.Expr, Array]]:
    """Lists each expression that the reference computes, with its value in each thread or in all."""
    met: list[tuple[ir.Expr, Array]] = []
    Reference(watch=lambda node, values: met.append((node, values)))._dispatch(program, launch)
    return met


def _with_body(program: ir.Program, launch: Launch, body: ir.Block) -> Dispatch:
    """Gives the dispatch with another body, and without the parameters that this no longer names."""
    smaller = replace(tidied(program, body), name=program.name, group_size=program.group_size)
    names = {buffer.name for buffer in smaller.buffers} | {scalar.name for scalar in smaller.scalars}
    inputs = {name: values for name, values in launch.inputs.items() if name in names}
    return smaller, replace(
        launch, inputs=inputs, lengths={b.name: launch.lengths[b.name] for b in smaller.outputs}
    )


def is_straight(program: ir.Program) -> bool:
    """Whether it has no loop and no barrier, as the kernel of a scalar op has none."""
    return not any(isinstance(s, ir.Loop | ir.Barrier) for s in ir.statements(program.body))


def arms_taken(program: ir.Program, launch: Launch, thread: int) -> dict[int, bool]:
    """Says whether the thread takes the first arm of each branch on its way, by the condition's id().

    Where threads may work together, the way ends at a loop, and at a branch that they do not all take alike.
    """
    works_alone = is_straight(program)
    values = {id(node): each for node, each in _met(program, launch)}

    def along(block: ir.Block) -> Iterator[tuple[int, bool]]:
        for branch in block:
            if not isinstance(branch, ir.If) or (each := values.get(id(branch.condition))) is None:
                continue
            if works_alone or each.all() or not each.any():
                yield id(branch.condition), (first := bool(each[thread % len(each)]))
                yield from along(branch.then if first else branch.otherwise)

    return dict(along(program.body))


def path_alone(program: ir.Program, launch: Launch, taken: dict[int, bool], output: str) -> Dispatch:
    """Keeps only the arms that are taken. If an output is named, it keeps only what that one needs."""
    others = {buffer.name for buffer in program.outputs if output and buffer.name != output}
    others -= {node.buffer for node in ir.nodes_in(program.body) if isinstance(node, ir.Load)}

    def kept(statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If) and id(statement.condition) in taken:
            return statement.then if taken[id(statement.condition)] else statement.otherwise
        return (
            () if isinstance(statement, ir.Store | ir.Atomic) and statement.buffer in others else (statement,)
        )

    live = without_dead_code(without_copies(mapped(program.body, kept)))
    return _with_body(program, launch, without_copies(live))  # which numbers the locals afresh


def branches_of(program: ir.Program) -> list[ir.If]:
    return [statement for statement in ir.statements(program.body) if isinstance(statement, ir.If)]


def arm_alone(program: ir.Program, launch: Launch, branch: ir.If, first: bool) -> Dispatch:
    """Puts one arm of one branch in the branch's place."""
    return path_alone(program, launch, {id(branch.condition): first}, "")


def bare(program: ir.Program, launch: Launch) -> Iterator[Dispatch]:
    """Lists the dispatch without the guards that have nothing to do in it, the barest first.

    A store needs no test of its index if each thread has an element, which takes a group of just that size.
    """
    lengths = {b.name: len(launch.inputs[b.name]) for b in program.buffers if b.role == "input"}
    lengths |= launch.lengths
    exact = replace(launch, group_size=min(launch.group_size, launch.threads) or 1)
    has_an_element_each = (
        launch.width == 1
        and program.group_size in (None, exact.group_size)
        and launch.threads % exact.group_size == 0
        and all(
            buffer.name in program.elementwise_buffers and lengths[buffer.name] == launch.threads
            for buffer in program.buffers
        )
    )
    for candidate, in_bounds in [(exact, True)] * has_an_element_each + [(launch, False)]:
        met = _met(program, candidate)
        no_nan = not any(node.type.kind == "float" and np.isnan(values).any() for node, values in met)
        if in_bounds or no_nan:
            parts = program.name, program.buffers, program.scalars, program.body, program.group_size
            yield BareProgram(*parts, stays_in_bounds=in_bounds, makes_no_nan=no_nan), candidate

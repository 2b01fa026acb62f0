"""Stored cases and pinned digests, replayed on a backend."""

from functools import partial
from typing import Any

from conformance.checks.context import CheckContext
from conformance.checks.tally import Tally, tally_for
from conformance.corpus.pins import pinned_inputs
from conformance.corpus.stored import StoredCase
from conformance.corpus.vectors import Vectors
from conformance.engine.task import HOST
from conformance.ops.digest import digest_of
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.formula import Formula
from conformance.ops.ir.nodes import Buffer
from conformance.ops.ir.types import Array
from conformance.ops.ir.values import Value
from conformance.ops.library.protocol import AnyOp
from conformance.report.outcomes import Errored, Failed, Outcome, result_of
from conformance.report.results import Result
from conformance.support.errors import DeviceError, InvalidProgram, UsageError

_DAMAGED = "damaged-entry"


def check_damaged(context: CheckContext, origin: str) -> list[Result]:
    error = Errored(reason=_DAMAGED, message=context.corpus.damaged[origin])
    return [result_of(error, "replay", HOST, "", "file", subject=origin)]


def check_vectors(context: CheckContext, op: AnyOp) -> list[Result]:
    def attempt(vectors: Vectors) -> Outcome:
        tally = tally_for(op)
        for lines, operands, expected in vectors.batches:
            actual = context.implementation.apply(op, *operands)
            tally.add(operands, expected, actual, lambda n: f"{vectors.origin}:{lines[n]}")  # noqa: B023
        return tally.outcome()

    return [
        context.judge("replay", op.id, "file", partial(attempt, vectors), subject=vectors.origin)
        for vectors in context.corpus.vectors
        if vectors.op is op
    ]


def check_pin(context: CheckContext, op: AnyOp) -> list[Result]:
    def attempt() -> Outcome:
        tally, pinned = tally_for(op), context.request.library.pins.get(op.id)
        operands, expected = context.shared(
            ("pinned", op.id), lambda: (inputs := pinned_inputs(op), op(*inputs))
        )
        tally.add(operands, expected, context.implementation.apply(op, *operands))
        outcome = tally.outcome()
        counts: dict[str, Any] = {
            "cases": tally.cases,
            "mismatches": tally.mismatches,
            "digest": outcome.digest,
        }
        if pinned is None:
            step = f'declare it in its library: .pin("{op.id}", "{digest_of(expected)}")'
            return Errored(reason="no-pin", message=f"{op} has no pinned digest", next_step=step, **counts)
        if digest_of(expected) != pinned:
            message = "the reference no longer gives the bytes that were pinned for the op"
            return Failed(diagnosis="changed", message=message, expected_digest=pinned, **counts)
        return outcome

    return [context.judge("pinned", op.id, "pinned-digest", attempt)]


def tally_of(case: StoredCase, output: Buffer, actual: Array) -> Tally:
    formula, operands = _as_formula(case) or (None, [])
    tally = Tally(formula or output.type)
    tally.add(operands, case.expected[output.name], actual, lambda n: f"{output.name}[{n}]")
    return tally


def _as_formula(case: StoredCase) -> tuple[Formula, list[Array]] | None:
    """Reads a program that only stores a function of each thread's inputs as a formula, to diagnose."""
    program, launch = case.program, case.launch
    match program.body:
        case (ir.Store(name, ir.Index("global_id"), ir.Apply(op) as root),) if len(program.outputs) == 1:
            operands = dict[ir.Expr, Array]()
        case _:
            return None

    def over_operands(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Apply | ir.Const):
            return ir.with_children(node, map(over_operands, ir.children(node)))
        if not isinstance(node, ir.Load) or node.index != ir.Index("global_id"):
            raise LookupError
        operands[node] = launch.inputs[node.buffer]
        return ir.Var(ir.OPERAND_NAMES[list(operands).index(node)], node.type)

    try:
        value = Value(over_operands(root))
    except LookupError:  # another kind of leaf, or more operands than have names
        return None
    if {len(values) for values in operands.values()} != {launch.lengths[name]}:
        return None
    types = tuple(load.type for load in operands)
    return Formula(op, program.name, types, lambda *_: value), list(operands.values())


def check_program(context: CheckContext, origin: str) -> list[Result]:
    """Replays a stored program. There is one result for each output that is compared."""
    outputs: dict[str, Array] = {}
    (case,) = (case for case in context.corpus.programs if case.origin == origin)

    def attempt(output: Buffer) -> Outcome:
        if not outputs:
            try:
                outputs.update(context.implementation.run(case.program, case.launch))
            except InvalidProgram as error:
                if case.origin in context.corpus.named:
                    raise UsageError(f"{case.origin}: {error}") from None
                raise DeviceError(_DAMAGED, f"{case.origin}: {error}") from None
        return tally_of(case, output, outputs[output.name]).outcome()

    return [
        context.judge(
            "replay",
            f"{case.program.name}:{output.name}",
            "file",
            partial(attempt, output),
            subject=case.origin,
        )
        for output in case.compared
    ]

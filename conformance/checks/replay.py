"""Stored cases and pinned digests, replayed on a backend."""

from functools import partial
from typing import Any

import numpy as np

from conformance.checks.bench import Bench
from conformance.checks.tally import ArrayTally, Tally
from conformance.corpus.loading import Corpus
from conformance.corpus.pins import pinned_arrays, pinned_digests, pinned_operands
from conformance.corpus.stored import StoredCase
from conformance.corpus.vectors import ArrayVectors, Vectors
from conformance.ops import ir
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.errors import DeviceError, InvalidProgram, UsageError
from conformance.ops.formula import Formula, plain
from conformance.ops.ir import Buffer, Op
from conformance.ops.types import Array
from conformance.ops.values import Value
from conformance.results import Result

_DAMAGED = "damaged-entry"


def damaged_entries(corpus: Corpus) -> list[Result]:
    fields: dict[str, Any] = {"op": "", "oracle": "file", "cases": 0, "mismatches": 0, "reason": _DAMAGED}
    return [
        Result(check="replay", backend="host", status="error", subject=origin, message=message, **fields)
        for origin, message in corpus.damaged.items()
    ]


def check_vectors(bench: Bench, op: Op) -> list[Result]:
    def attempt(vectors: Vectors) -> dict[str, Any]:
        tally, actual = Tally(plain(op)), bench.evaluator.apply(op, *vectors.operands)
        tally.add(
            vectors.operands, vectors.expected, actual, lambda n: f"{vectors.origin}:{vectors.lines[n]}"
        )
        return tally.fields()

    return [
        bench.judge("replay", op.id, "file", partial(attempt, vectors), subject=vectors.origin)
        for vectors in bench.corpus.vectors
        if vectors.op is op
    ]


def check_array_vectors(bench: Bench, op: ArrayOp) -> list[Result]:
    def attempt(vectors: ArrayVectors) -> dict[str, Any]:
        tally = ArrayTally(op)
        for line, operands, expected in vectors.cases:
            actual, place = bench.evaluator.apply(op, *operands), f"{vectors.origin}:{line}"
            # A line is one case, even if it holds a batch.
            as_one = [x[np.newaxis] if x.ndim else x for x in operands]
            tally.add(as_one, expected[np.newaxis], actual[np.newaxis], lambda _: place)  # noqa: B023
        return tally.fields()

    return [
        bench.judge("replay", op.id, "file", partial(attempt, vectors), subject=vectors.origin)
        for vectors in bench.corpus.array_vectors
        if vectors.op is op
    ]


def check_pin(bench: Bench, op: Op | ArrayOp) -> list[Result]:
    def attempt() -> dict[str, Any]:
        operands = pinned_arrays(op) if isinstance(op, ArrayOp) else pinned_operands(op.operands)
        tally = ArrayTally(op) if isinstance(op, ArrayOp) else Tally(plain(op))
        pinned = pinned_digests().get(op.id)
        tally.add(operands, op(*operands), bench.evaluator.apply(op, *operands))
        fields = tally.fields()
        if pinned is None:
            return fields | {"status": "error", "reason": "no-pin", "message": "the op has no pinned digest"}
        if fields.get("expected_digest", fields["digest"]) != pinned:
            message = "this release's reference no longer gives the bytes that were pinned for the op"
            return fields | {
                "status": "fail",
                "diagnosis": "changed",
                "message": message,
                "expected_digest": pinned,
            }
        return fields

    return [bench.judge("pinned", op.id, "pinned-digest", attempt)] if bench.corpus.built_in else []


def tally_of(case: StoredCase, output: Buffer, actual: Array) -> Tally:
    formula, operands = _as_formula(case) or (None, [])
    tally = Tally(formula or output.type)
    tally.add(operands, case.expected[output.name], actual, lambda n: f"{output.name}[{n}]")
    return tally


def _as_formula(case: StoredCase) -> tuple[Formula, list[Array]] | None:
    """A program that only stores a function of each thread's inputs can be diagnosed as an op is."""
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


def check_program(bench: Bench, case: StoredCase) -> list[Result]:
    """One result for each output that is compared."""
    outputs: dict[str, Array] = {}

    def attempt(output: Buffer) -> dict[str, Any]:
        if not outputs:
            try:
                outputs.update(bench.evaluator.backend._run(case.program, case.launch))
            except InvalidProgram as error:
                if case.origin in bench.corpus.named:
                    raise UsageError(f"{case.origin}: {error}") from None
                raise DeviceError(_DAMAGED, f"{case.origin}: {error}") from None
        return tally_of(case, output, outputs[output.name]).fields()

    return [
        bench.judge(
            "replay",
            f"{case.program.name}:{output.name}",
            "file",
            partial(attempt, output),
            subject=case.origin,
        )
        for output in case.compared
    ]

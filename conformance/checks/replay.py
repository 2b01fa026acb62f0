"""Stored cases and pinned digests, replayed on a backend."""

from functools import partial
from typing import Any

import numpy as np

from conformance.checks.bench import Bench
from conformance.checks.tally import ArrayTally, Tally
from conformance.corpus.pins import pinned_arrays, pinned_digests, pinned_operands
from conformance.corpus.stored import StoredCase
from conformance.corpus.vectors import ArrayVectors, Vectors
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.errors import InvalidProgram, UsageError
from conformance.ops.formula import plain
from conformance.ops.ir import Buffer, Op
from conformance.ops.types import Array
from conformance.results import Result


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


def check_program(bench: Bench, case: StoredCase) -> list[Result]:
    """One result for each output."""
    outputs: dict[str, Array] = {}

    def attempt(output: Buffer) -> dict[str, Any]:
        if not outputs:
            try:
                outputs.update(bench.evaluator.backend._run(case.program, case.launch))
            except InvalidProgram as error:
                raise UsageError(f"{case.origin}: {error}") from None
        tally = Tally(output.type)
        tally.add((), case.expected[output.name], outputs[output.name], lambda n: f"{output.name}[{n}]")
        return tally.fields()

    return [
        bench.judge(
            "replay",
            f"{case.program.name}:{output.name}",
            "file",
            partial(attempt, output),
            subject=case.origin,
        )
        for output in case.program.outputs
    ]

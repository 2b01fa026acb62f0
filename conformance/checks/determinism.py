"""Determinism: the same bytes over repeats, group sizes, tiles, lengths and batches."""

from dataclasses import replace
from functools import partial

from conformance.checks.context import CheckContext
from conformance.checks.tally import tally_for
from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.nodes import Op
from conformance.ops.library.arrays.passes import Geometry
from conformance.ops.library.protocol import AnyOp
from conformance.report.outcomes import Failed, Outcome, with_cause
from conformance.report.results import Result

_CHANGES = {
    "repeat": "from one run to the next",
    "group-size": "with the group size",
    "tile-size": "with the tile size",
    "length": "with the length",
    "batch": "with the other rows of the batch",
}


def _place(batch: Batch, geometry: Geometry, case: int) -> str:
    if described := batch.describe(case):
        return f"{described}, in {geometry}"
    return f"{len(batch)} elements in groups of {geometry.group_size}"


def check_determinism(context: CheckContext, op: AnyOp) -> list[Result]:
    implementation, request = context.implementation, context.request
    # The interpreter has no scheduler that could differ between runs.
    batch, variations = op.variations(
        request.seed, request.cases, implementation.geometry, context.is_reference
    )

    def attempt() -> Outcome:
        first = implementation.apply(op, *batch.operands)
        tally, causes, lowered = tally_for(op), [], {}
        for cause, geometry, cases in variations:
            some, before = batch.only(cases), tally.mismatches
            wanted = min(geometry.group_size, implementation.device.max_group_size)
            size, actual = implementation.apply_up_to(op, some.operands, replace(geometry, group_size=wanted))
            lowered[wanted], where = size, partial(_place, some, replace(geometry, group_size=size))
            tally.add(some.operands, first[cases], actual, where, first.copy if cause == "repeat" else None)
            if tally.mismatches > before:
                causes.append(cause)
        if isinstance(outcome := tally.outcome(), Failed):
            # A device that differs from itself on a plain repeat differs under every other change too.
            sentence = f"the bytes change {_CHANGES[causes[0]]}"
            if isinstance(op, Op):
                return replace(outcome, diagnosis=causes[0], message=f"{sentence}; {outcome.message}")
            return with_cause(outcome, causes[0], sentence, ("unknown", "expectation"))
        changes = ", ".join(f"{ran} in place of {wanted}" for wanted, ran in lowered.items() if ran != wanted)
        return replace(
            outcome, message=f"the kernel takes only smaller groups: {changes}" if changes else None
        )

    return [context.judge("determinism", op.id, "first-run", attempt)]

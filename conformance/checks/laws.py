"""The declared laws, tried on a backend."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from conformance.checks.bench import Bench
from conformance.checks.tally import example_of
from conformance.laws.declared import laws_of
from conformance.laws.law import Law
from conformance.ops.evaluate import ApplyOp
from conformance.ops.inputs import operands_for
from conformance.ops.ir import Op
from conformance.ops.types import BOOL, Array
from conformance.results import Result

_CASES = 1 << 13
_EXHAUSTIVE_CASES = 1 << 16


def _value_counts(law: Law) -> list[int]:
    return [2 if t is BOOL else 1 << t.width for t in law.types]


def law_inputs(law: Law, seed: int) -> tuple[Array, ...]:
    """Every input if there are few enough, and otherwise a sample."""
    if prod(_value_counts(law)) > _EXHAUSTIVE_CASES:
        return operands_for(law.types, seed, _CASES)
    grids = np.meshgrid(*map(np.arange, _value_counts(law)))
    return tuple(t.from_bits(grid.ravel()) for t, grid in zip(law.types, grids, strict=True))


def try_law(law: Law, apply: ApplyOp, inputs: tuple[Array, ...]) -> dict[str, Any]:
    """This trial's part of a Result."""
    trial = law.try_on(apply, inputs)
    broken = np.flatnonzero(trial.broken)
    fields: dict[str, Any] = {
        "status": "pass",
        "cases": int(np.count_nonzero(trial.met)),
        "mismatches": len(broken),
    }
    if len(broken):
        *_, example = example_of(inputs, law.types, trial.right, trial.left, law.claim.left.type, broken)
        fields |= {"status": "fail", "example": example, "message": f"the law {law.name!r} does not hold"}
    elif not fields["cases"]:
        fields |= {
            "status": "error",
            "reason": "vacuous-law",
            "message": "no input met the law's precondition",
        }
    return fields


def check_laws(bench: Bench, op: Op) -> list[Result]:
    return [
        bench.judge(
            "law",
            op.id,
            "law",
            partial(try_law, law, bench.evaluator.apply, law_inputs(law, bench.seed)),
            law=law.name,
            strength="exhaustive" if prod(_value_counts(law)) <= _EXHAUSTIVE_CASES else "witnessed",
        )
        for law in laws_of(op)
    ]

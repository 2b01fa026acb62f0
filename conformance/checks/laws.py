"""The declared laws, tried on a backend, and on request searched and proved."""

from functools import partial
from typing import Any

import numpy as np

from conformance.checks.bench import Bench
from conformance.checks.examples import example_of, example_of_rows
from conformance.laws.arrays.law import AnyLaw, ArrayLaw
from conformance.laws.law import Law, Trial
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.evaluate import ApplyOp, by_meaning
from conformance.ops.ir import Op
from conformance.ops.types import Array
from conformance.results import Result

Fields = dict[str, Any]  # a part of a Result


def evidence(law: AnyLaw, inputs: tuple[Array, ...], trial: Trial) -> Fields:
    """A trial's counts, and the simplest input that broke the law, if any did."""
    broken = np.flatnonzero(trial.broken)
    fields: Fields = {"cases": int(np.count_nonzero(trial.met)), "mismatches": len(broken)}
    if len(broken) and isinstance(law, ArrayLaw):
        fields["example"] = example_of_rows(law.op, inputs[0], trial.right, trial.left, broken)
    elif len(broken) and isinstance(law, Law):
        *_, fields["example"] = example_of(
            inputs, law.types, trial.right, trial.left, law.claim.left.type, broken
        )
    return fields


def try_law(law: AnyLaw, apply: ApplyOp, inputs: tuple[Array, ...]) -> Fields:
    fields = evidence(law, inputs, law.try_on(apply, inputs))
    if fields["mismatches"]:
        return fields | _broken(law)
    if not fields["cases"]:
        message = "no input met the law's precondition"
        return fields | {"status": "error", "reason": "vacuous-law", "message": message}
    return fields | {"status": "pass"}


def _broken(law: AnyLaw) -> Fields:
    return {"status": "fail", "reason": None, "message": f"the law {law.name!r} does not hold"}


def _with_counterexample(fields: Fields, law: Law, inputs: tuple[Array, ...], trial: Trial) -> Fields:
    """One shrunk input stands as the example. It is counted only if the sample had found nothing."""
    counts = {} if fields["mismatches"] else {"cases": fields["cases"] + 1, "mismatches": 1}
    return fields | counts | _broken(law) | {"example": evidence(law, inputs, trial)["example"]}


def with_search(fields: Fields, law: Law, apply: ApplyOp, examples: int, seed: int) -> Fields:
    from conformance.laws.search import search

    found = search(law, apply, examples, seed)
    return _with_counterexample(fields, law, *found) if found else fields


def with_proof(fields: Fields, law: Law) -> Fields:
    """`fields` are the reference's. The solver may add to them, but never takes a finding back."""
    from conformance.laws.prover import prove

    proof = prove(law)
    if proof.verdict == "refuted":
        trial = law.try_on(by_meaning, proof.counterexample)
        if trial.broken[0]:
            return _with_counterexample(fields, law, proof.counterexample, trial)
    elif proof.verdict == "unknown":
        return {"reason": proof.reason, "message": proof.message, "width": proof.width} | fields
    elif not fields["mismatches"]:
        return fields | {"strength": "proved"} if fields["cases"] else fields
    message = f"the solver {proof.verdict} the law, but the reference disagrees: one of them is wrong"
    return fields | {"status": "error", "reason": "solver-disagrees", "message": message}


def _remembering(apply: ApplyOp) -> ApplyOp:
    """Most of an op's laws call it on the same sample, and one dispatch serves them all."""
    known: dict[tuple[int, ...], tuple[Array, tuple[Array, ...]]] = {}

    def remembered(op: Op, *operands: Array) -> Array:
        key = tuple(map(id, operands))
        if key not in known:
            known[key] = apply(op, *operands), operands  # kept, so that their ids are not used again
        return known[key][0]

    return remembered


def check_laws(bench: Bench, op: Op | ArrayOp) -> list[Result]:
    choices, apply = bench.laws, _remembering(bench.evaluator.apply)

    def attempt(law: AnyLaw) -> Fields:
        fields = try_law(law, apply, law.inputs(bench.seed))
        if isinstance(law, ArrayLaw):
            note = {"message": "a law of an array op is sampled, and neither searched nor proved"}
            return note | fields if choices.search or choices.prove else fields
        if choices.search:
            fields = with_search(fields, law, bench.evaluator.apply, choices.search, bench.seed)
        # A proof is about the IR. Of a device, only what ran on it is known.
        return with_proof(fields, law) if choices.prove and bench.is_reference else fields

    return [
        bench.judge(
            "law",
            op.id,
            "law",
            partial(attempt, law),
            law=law.name,
            strength="exhaustive" if law.is_exhaustible else "witnessed",
        )
        for law in choices.laws_of(op)
    ]

"""The gauntlet: wrong references against the laws. One that obeys them all shows a gap in the law set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conformance.checks.bench import DEFAULT_CASES
from conformance.checks.laws import law_inputs, try_law
from conformance.checks.tally import example_of
from conformance.laws.faults import Meaning
from conformance.laws.law import Law
from conformance.ops.evaluate import by_meaning
from conformance.ops.host import require_ieee_host
from conformance.ops.inputs import operands_for
from conformance.ops.ir import Op
from conformance.ops.types import bits_of
from conformance.results import Result


def run_gauntlet(op: Op, laws: Sequence[Law], defendants: Mapping[str, Meaning], seed: int) -> list[Result]:
    require_ieee_host()
    labels: dict[str, Any] = {"backend": "reference", "op": op.id, "oracle": "law"}
    # A false law would catch every defendant, the right one included.
    trials = {law: try_law(law, by_meaning, law_inputs(law, seed)) for law in laws}
    sound = [law for law in laws if trials[law]["status"] == "pass"]
    results = [
        Result(check="law", law=law.name, strength="witnessed", **labels, **trials[law])
        for law in laws
        if law not in sound
    ]
    for name, defendant in defendants.items():
        results.append(Result(check="gauntlet", defendant=name, **labels, **_try(op, sound, defendant, seed)))
    return results


def _try(op: Op, laws: Sequence[Law], defendant: Meaning, seed: int) -> dict[str, Any]:
    for law in laws:
        trial = law.try_on(lambda _, *operands: defendant(*operands), law_inputs(law, seed))
        if trial.broken.any():
            counts = {
                "cases": int(np.count_nonzero(trial.met)),
                "mismatches": int(np.count_nonzero(trial.broken)),
            }
            return {"status": "pass", "outcome": "caught", "law": law.name, **counts}
    operands = operands_for(op.operands, seed, DEFAULT_CASES)
    expected, actual = op(*operands), defendant(*operands)
    wrong = np.flatnonzero(bits_of(expected) != bits_of(actual))
    counts = {"cases": len(expected), "mismatches": len(wrong)}
    if not len(wrong):
        return {"status": "pass", "outcome": "equivalent", **counts}
    *_, example = example_of(operands, op.operands, expected, actual, op.result, wrong)
    message = "this wrong reference obeys every law that was tried, so the law set has a gap"
    return {"status": "fail", "outcome": "escaped", "example": example, "message": message, **counts}

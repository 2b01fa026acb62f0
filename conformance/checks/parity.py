"""Parity: a backend's bytes against the op's meaning, on many inputs."""

from typing import Any

from conformance.checks.bench import DEFAULT_CASES, Bench
from conformance.checks.tally import Tally
from conformance.ops.exact import exactly
from conformance.ops.formula import plain
from conformance.ops.inputs import operands_for
from conformance.ops.ir import Op
from conformance.results import Result

_BLOCK = DEFAULT_CASES  # cases in memory at once
_CHECKED_EXACTLY = 251  # a prime, so that the sample does not keep step with the grid of boundaries


def check_parity(bench: Bench, op: Op) -> list[Result]:
    # The reference computes a primitive by that same meaning, so there it needs a second opinion.
    second_opinion = bench.is_reference and op.body is None

    def attempt() -> dict[str, Any]:
        tally = Tally(plain(op))
        for block, start in enumerate(range(0, bench.cases, _BLOCK)):
            operands = operands_for(op.operands, bench.seed, min(_BLOCK, bench.cases - start), block)
            expected = op(*operands)
            if second_opinion:
                sample = slice(None, None, len(expected) // _CHECKED_EXACTLY | 1)
                expected = expected.copy()
                expected[sample] = exactly(op, *[x[sample] for x in operands])
            tally.add(operands, expected, bench.evaluator.apply(op, *operands))
        return tally.fields()

    return [bench.judge("parity", op.id, "exact-sample" if second_opinion else "numpy", attempt)]

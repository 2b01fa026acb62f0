"""Checks that only a function needs: other lengths of array, and the caller's process."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as with_fields

from conformance.checks.context import CheckContext
from conformance.checks.parity import check_parity
from conformance.checks.tally import tally_for
from conformance.commands.judge.functions import Candidates, FunctionImplementation, Table
from conformance.engine.request import Request
from conformance.ops.ir.nodes import Op
from conformance.ops.library.protocol import DEFAULT_CASES, AnyOp
from conformance.report.outcomes import Outcome
from conformance.report.results import Result, is_finding

_IN_A_TAIL = 7  # all of such an array is the tail of a loop over vectors of 8 or more
_ALONE = 4099  # cases; the first ones cross the boundary values
_LENGTHS = range(2, 131)
_LONG = (1 << 20) + 4099  # past where libraries start threads, and odd
_STATE = (
    "it is right in a process of its own, and wrong in the caller's. "
    "Look for state that was set while the program ran, such as a flag of a module or of a library"
)


def check_lengths(context: CheckContext, op: AnyOp) -> list[Result]:
    """Tries parity's inputs in short arrays and in a long one, where a function may take another path."""
    function = context.implementation
    assert isinstance(function, FunctionImplementation)
    if not isinstance(op, Op):
        return []  # an array op's parity has every size

    def attempt() -> Outcome:
        batch = next(op.parity_batches(context.request.seed, min(context.request.cases, DEFAULT_CASES)))
        tally, expected, count = tally_for(op), op(*batch.operands), len(batch)
        for lengths in (
            [1] * min(count, _ALONE),
            [_IN_A_TAIL] * -(-count // _IN_A_TAIL),
            [*_LENGTHS],
            [_LONG],
        ):
            operands, ends = [np.resize(x, sum(lengths)) for x in batch.operands], np.cumsum(lengths)

            def where(case: int) -> str:
                piece = int(np.searchsorted(ends, case, "right"))  # noqa: B023
                return f"element {case - ends[piece] + lengths[piece]} of an array of {lengths[piece]}"  # noqa: B023

            actual = function.apply_in_pieces(op, operands, lengths)
            tally.add(operands, np.resize(expected, len(actual)), actual, where)
        return tally.outcome()

    return [context.judge("lengths", op.id, "numpy", attempt)]


def check_in_caller(
    candidates: Candidates, table: Table, request: Request, results: Iterable[Result]
) -> Iterator[Result]:
    """Tries again, in this process, each function that its worker has shown to be right and safe to call."""
    passed: dict[tuple[str, str], bool] = {}
    for result in results:
        key = result.backend, result.op
        passed[key] = passed.get(key, True) and result.status == "pass"
    sample = replace(request, cases=min(request.cases, DEFAULT_CASES))
    for backend, op_id in filter(passed.get, passed):
        function = FunctionImplementation(candidates, backend, table)
        with warnings.catch_warnings(action="ignore"):  # a test suite may have made them exceptions
            (result,) = check_parity(CheckContext(function, sample), request.library.ops[op_id])
        step = _STATE if is_finding(result) else None
        yield with_fields(result, check="caller", subject=function.name, next_step=step)

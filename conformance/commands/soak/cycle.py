"""One cycle: each op on inputs that the seed and its number decide, and a second look at any failure."""

from typing import Literal, NamedTuple

from conformance.checks.context import CheckContext
from conformance.checks.tally import tally_for
from conformance.commands.soak.gauges import resident_mib
from conformance.engine.implementation import DeviceImplementation
from conformance.ops.library.protocol import AnyOp
from conformance.report.outcomes import Outcome
from conformance.report.results import Result, is_finding

# One or two for each unit of a processor, and array ops for shared memory, barriers and atomics.
USUAL_OPS = (
    *("add.u32", "mul.u32", "div.u32", "xor.u32", "shl.u32", "popcount.u32", "mul.u64", "mul_hi.u64"),
    *("add.f32", "mul.f32", "div.f32", "mul_add.f32", "fma.f32", "sqrt.f32", "exp.f32", "to_i32.f32"),
    *("add.f64", "mul.f64", "div.f64"),
    *("sum.f32", "gemm.f32", "histogram.u32"),
)
_RETRIES = 3

# Whether the same inputs then passed or always failed. "drifted": so did inputs that had passed before.
SecondLook = Literal["passed", "failed", "drifted", "cut short"]


class CycleResult(NamedTuple):
    """One op on one backend in one cycle."""

    result: Result
    cycle: int
    second_look: SecondLook | None = None
    worker: tuple[int, float] | None = None  # the id and resident MiB of the driver's process, afterwards


def try_op(context: CheckContext, op: AnyOp, cycle: int, last_passed: int | None) -> CycleResult:
    """Checks an op, and takes a second look at a failure."""
    device, is_cut_short = context.implementation, False
    assert isinstance(device, DeviceImplementation)

    def attempt(number: int) -> Result:
        batch, tally = op.soak_batch(context.request.seed, number, context.request.cases), tally_for(op)

        def where(case: int) -> str:
            return f"cycle {number}, {batch.describe(case) or f'element {case} of {len(batch)}'}"

        def compare() -> Outcome:
            tally.add(batch.operands, op(*batch.operands), device.afresh().apply(op, *batch.operands), where)
            return tally.outcome()

        return context.judge("soak", op.id, "numpy", compare)

    def always_fails(number: int) -> bool:
        nonlocal is_cut_short
        for _ in range(1 if result.reason == "hang" else _RETRIES):
            again = attempt(number)
            if (is_cut_short := again.reason == "interrupted") or not is_finding(again):
                return False
        return True

    look: SecondLook | None = None
    if is_finding(result := attempt(cycle)):
        if always_fails(cycle):
            look = "drifted" if last_passed and always_fails(last_passed) else "failed"
        else:
            look = "cut short" if is_cut_short else "passed"
    pid = device.backend._worker_pid()
    return CycleResult(result, cycle, look, (pid, mib) if pid and (mib := resident_mib(pid)) else None)

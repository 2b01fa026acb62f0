"""One cycle: each op on inputs that the seed and its number decide, and a second look at any failure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from conformance.backends.interface import Backend
from conformance.checks.bench import Bench
from conformance.checks.tally import ArrayTally, Tally
from conformance.evaluator import Evaluator
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.arrays.patterns import drawn_batch
from conformance.ops.formula import plain
from conformance.ops.inputs import operands_for
from conformance.ops.ir import Op
from conformance.ops.randomness import Stream
from conformance.ops.registry import select_array_ops, select_ops
from conformance.plan import Command, Plan, Task
from conformance.results import Result, is_finding
from conformance.soak.request import SoakRequest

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


@dataclass(frozen=True)
class Trial:
    """One op on one backend in one cycle."""

    result: Result
    cycle: int
    second_look: SecondLook | None = None


class CyclePlan(Plan):
    """Its tasks are those of cycle `number`, and leave their outcomes in `trials`."""

    request: SoakRequest

    def __init__(self, request: SoakRequest, stopped: Callable[[], bool]) -> None:
        super().__init__(request, Command((self._check,), needs_a_device=True))
        if not request.ops:
            self.ops, self.array_ops = select_ops(USUAL_OPS), select_array_ops(USUAL_OPS)
        self.number: int | None = None
        self.trials: list[Trial] = []
        self._stopped = stopped
        self._last_passed: dict[tuple[str, str], int] = {}

    def tasks_on(self, backend: Backend) -> list[Task]:
        bench = Bench(Evaluator(backend, ()), self.request.seed, self.request.cases, self.corpus)
        # Ops with the same operand types share their inputs, which are kept only for a while.
        ops = sorted(self.every_op, key=lambda op: str(op.operands))
        return [partial(self._check, bench, op) for op in ops if self.number]

    def _check(self, bench: Bench, op: Op | ArrayOp) -> list[Result]:
        if self._stopped() or not (number := self.number):
            return []
        result = self._attempt(bench, op, number)
        look = self._look_again(bench, op, result, number) if is_finding(result) else None
        if self._stopped() and result.reason in ("crash", "interrupted"):
            return []  # stopping kills the worker
        if result.status == "pass":
            self._last_passed[result.backend, op.id] = number
        self.trials.append(Trial(result, number, look))
        return [result]

    def _look_again(self, bench: Bench, op: Op | ArrayOp, result: Result, number: int) -> SecondLook:
        def always_fails(cycle: int) -> bool:
            tries = 1 if result.reason == "hang" else _RETRIES
            return all(
                is_finding(self._attempt(bench, op, cycle)) and not self._stopped() for _ in range(tries)
            )

        if not always_fails(number):
            return "cut short" if self._stopped() else "passed"
        earlier = self._last_passed.get((result.backend, op.id))
        return "drifted" if earlier and always_fails(earlier) else "failed"

    def _attempt(self, bench: Bench, op: Op | ArrayOp, number: int) -> Result:
        # A new one, since an evaluator remembers a crash and would not try again.
        evaluator, stream = Evaluator(bench.evaluator.backend, self.ops), Stream("soak", bench.seed, number)

        def attempt() -> dict[str, Any]:
            if isinstance(op, ArrayOp):
                batch, tally = drawn_batch(op, int(stream.bits(1)[0])), ArrayTally(op)
                actual = evaluator.apply(op, *batch.operands)
                tally.add(
                    batch.operands,
                    op(*batch.operands),
                    actual,
                    lambda n: f"cycle {number}, {batch.describe(n)}",
                )
                return tally.fields()
            count = 1 + int(stream.below(1, bench.cases)[0])
            operands, scalars = operands_for(op.operands, bench.seed, count, number), Tally(plain(op))
            actual = evaluator.apply(op, *operands)
            scalars.add(operands, op(*operands), actual, lambda n: f"cycle {number}, element {n} of {count}")
            return scalars.fields()

        return bench.judge("soak", op.id, "numpy", attempt)

"""What each level runs. What it must have run is stated apart, in scope.py."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from conformance.backends.interface import Described
from conformance.backends.selection import Selection
from conformance.checks.table import CHECKS
from conformance.commands.certify.document import LevelName
from conformance.commands.certify.scope import track_of, track_of_program
from conformance.commands.run import RunPlan
from conformance.engine.plan import Runs, open_real_devices
from conformance.engine.request import Request
from conformance.engine.task import Task
from conformance.ops.ir.nodes import Op
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import DEFAULT_CASES


@dataclass(frozen=True)
class Stage:
    """One opening of the devices."""

    name: str
    rows: tuple[str, ...]  # of the table of checks
    cases: int = DEFAULT_CASES
    optimise: bool = True
    packs_ops: bool = True
    spares: tuple[str, type] = ("", object)  # a check that it leaves out for one kind of op

    def check_name(self, check: str) -> str:
        """Gives what the certificate calls a check of this stage."""
        return "unoptimised" if check == "parity" and not self.optimise else check


@dataclass(frozen=True)
class Level:
    stages: tuple[Stage, ...]
    cases: int = DEFAULT_CASES  # of scalar parity
    array_cases: int = DEFAULT_CASES
    sweeps: bool = False
    samples_the_driver: bool = False  # takes only a few of its built-ins and of the known miscompilations


_CASES = 1 << 20
_ARRAY_CASES = 2 * _CASES  # the largest batch has half as many elements

_STORED = ("vectors", "programs", "damaged", "claim", "loosened")
_STANDARD = (
    Stage("alone", ("parity",), _CASES, packs_ops=False, spares=("parity", ArrayOp)),
    Stage(
        "shared",
        ("parity", "literals", "rewrites", "determinism", "law", "pinned", *_STORED),
        _ARRAY_CASES,
        spares=("parity", Op),
    ),
    Stage("unoptimised", ("parity",), optimise=False),
)

LEVELS: dict[LevelName, Level] = {
    "quick": Level(
        (Stage("quick", ("parity", "determinism", *_STORED), spares=("determinism", ArrayOp)),),
        samples_the_driver=True,
    ),
    "standard": Level(_STANDARD, _CASES, _ARRAY_CASES),
    "exhaustive": Level(_STANDARD, _CASES, _ARRAY_CASES, sweeps=True),
}


class StagePlan(RunPlan):
    def __init__(self, request: Request, stage: Stage) -> None:
        """Takes the request of `certify`, whose `--check` gives checks by their names in a certificate."""
        names = [CHECKS[row].name for row in stage.rows]
        narrowing, options = request.narrowing, replace(request.options, optimise=stage.optimise)
        rows = [
            row
            for row, name in zip(stage.rows, names, strict=True)
            if narrowing.takes(stage.check_name(name))
        ]
        request = replace(request, command="run", cases=stage.cases, options=options)
        super().__init__(
            replace(request, narrowing=replace(narrowing, checks=())), stage.rows, packs_ops=stage.packs_ops
        )
        self._stage, self._wanted = stage, rows

    def open(self, executor: Runs) -> Selection[Described]:
        return open_real_devices(executor, self.request)

    def tasks(self, backends: Sequence[Described]) -> list[Task]:
        (row, kind), ops = self._stage.spares, self.request.library.ops
        narrow = {op.id for op in self.ops if track_of(op) == "narrow"}
        narrow |= {case.origin for case in self.corpus.programs if track_of_program(case.program) == "narrow"}
        lacking = {backend.id for backend in backends if "narrow" not in backend.device.features}
        every = (task for task in super().tasks(backends) if task.part in self._wanted)
        every = (task for task in every if not (task.backend in lacking and task.target in narrow))
        return [task for task in every if not (task.part == row and isinstance(ops[task.target], kind))]

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return super().keys_of_task(replace(task, check=self._stage.check_name(task.check)))

"""`judge` and `assert_correct`: the `judge` command, for a program or a test."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from conformance.api import Libraries, Names, library_of, narrowed, require_pass
from conformance.backends.interface import DEFAULT_TIMEOUT, Options
from conformance.commands.judge.functions import Table
from conformance.commands.judge.plan import JudgePlan, JudgeRequest
from conformance.commands.judge.sweeping import FunctionSweepPlan, FunctionSweepRequest
from conformance.engine.request import DEFAULT_SEED
from conformance.engine.runner import run_plan
from conformance.ops.ir.validate import plain_int
from conformance.ops.library.protocol import DEFAULT_CASES
from conformance.report.results import Report
from conformance.support.files import path_of


def judge(
    implementations: Table | str | PathLike[str],
    *,
    nan: str = "canonical",
    sweep: bool = False,
    ops: Names | None = None,
    libraries: Libraries | None = None,
    seed: int = DEFAULT_SEED,
    cases: int = DEFAULT_CASES,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
) -> Report:
    """Does what `python -m conformance judge` does, or with `sweep`, what `sweep FILE.py` does."""
    table = implementations if isinstance(implementations, Mapping) else None
    given: dict[str, Any] = {
        "paths": () if table is not None else (path_of(implementations, "what is not a dict of functions"),),
        "nan": nan,
        "ops": narrowed("ops", ops),
        "library": library_of(libraries),
        "seed": plain_int(seed),
        "cases": plain_int(cases),
        "options": Options(timeout=timeout),
        "jobs": plain_int(jobs),
    }
    if sweep:
        return run_plan(FunctionSweepPlan(FunctionSweepRequest("sweep", **given), table))
    return run_plan(JudgePlan(JudgeRequest("judge", **given), table))


def assert_correct(op: str, function: Callable[..., Any], **options: Any) -> Report:
    """Raises AssertionError unless `judge` passes this one function. The options are those of `judge`."""
    __tracebackhide__ = True
    name = str(getattr(function, "__name__", type(function).__name__))[:100]
    return require_pass(judge({op: {name: function}}, **options), name, f"is not a correct {op}")

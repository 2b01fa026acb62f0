"""The `sweep` command."""

from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from conformance.cli.delivery import run_command
from conformance.cli.options import (
    BACKEND_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    TASK_OPTIONS,
    Shared,
    with_options,
)
from conformance.commands.sweep.folding import EVERY_INPUT
from conformance.commands.sweep.plan import SweepPlan
from conformance.commands.sweep.request import SweepRequest, parse_range
from conformance.engine.request import paths_of
from conformance.report.views.sweeps import sweep_progress
from conformance.support.errors import UsageError

Range = Annotated[
    str | None, Option("--range", metavar="START:STOP", help="Only these bit patterns; STOP is left out.")
]
Widths = Annotated[
    list[int] | None,
    Option(
        "--width",
        metavar="N",
        help="Vector width: 1, 2, 4, 8 or 16. Repeatable. Default: 16 on an OpenCL CPU, else 1.",
    ),
]
File = Annotated[
    str | None,
    Argument(metavar="[FILE.py]", help="Sweep its IMPLEMENTATIONS, as `judge` reads them, and no device."),
]
Fresh = Annotated[bool, Option("--fresh", help="Do not resume an unfinished sweep.")]


@with_options(BACKEND_OPTIONS, "no_cache without_f64 nan ops", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS)
def sweep(
    shared: Shared, file: File = None, part: Range = None, widths: Widths = None, fresh: Fresh = False
) -> None:
    """Check every input of an op. Its operands must total 32 bits."""
    inputs, distinct = EVERY_INPUT if part is None else parse_range(part), tuple(dict.fromkeys(widths or ()))
    given: dict[str, Any] = shared.for_request("sweep") | {
        "inputs": inputs,
        "widths": distinct,
        "fresh": fresh,
    }
    if file is not None:
        from conformance.commands.judge.sweeping import FunctionSweepPlan, FunctionSweepRequest

        asked = FunctionSweepRequest(**given, paths=paths_of([file]), nan=shared.nan)
        run_command(shared, asked, partial(FunctionSweepPlan, asked), watching=sweep_progress)
    if shared.nan != "canonical":
        raise UsageError("--nan is for a file of functions; a device must give the canonical NaN")
    request = SweepRequest(**given)
    run_command(shared, request, partial(SweepPlan, request), watching=sweep_progress)

"""The `sweep` command."""

from functools import partial
from typing import Annotated

from typer import Option

from conformance.cli.delivery import run_command
from conformance.cli.options import BACKEND_OPTIONS, REPORT_OPTIONS, TASK_OPTIONS, Shared, with_options
from conformance.commands.sweep.folding import EVERY_INPUT
from conformance.commands.sweep.plan import SweepPlan
from conformance.commands.sweep.request import SweepRequest, parse_range
from conformance.report.views.sweeps import sweep_progress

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
Fresh = Annotated[bool, Option("--fresh", help="Do not resume an unfinished sweep.")]


@with_options(BACKEND_OPTIONS, "no_cache ops", TASK_OPTIONS, REPORT_OPTIONS)
def sweep(shared: Shared, part: Range = None, widths: Widths = None, fresh: Fresh = False) -> None:
    """Check every input of the ops with one 32-bit operand."""
    inputs, distinct = EVERY_INPUT if part is None else parse_range(part), tuple(dict.fromkeys(widths or ()))
    request = SweepRequest(**shared.for_request("sweep"), inputs=inputs, widths=distinct, fresh=fresh)
    run_command(shared, request, partial(SweepPlan, request), watching=sweep_progress)

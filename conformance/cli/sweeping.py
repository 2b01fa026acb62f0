"""The `sweep` command."""

from typing import Annotated

from rich.console import Console
from typer import Option

from conformance.backends.interface import DEFAULT_TIMEOUT
from conformance.cli import options as o
from conformance.cli.checking import carry_out
from conformance.results import Report
from conformance.sweep.folding import EVERY_INPUT
from conformance.sweep.plan import conduct_sweep
from conformance.sweep.request import SweepRequest, parse_range
from conformance.views.sweeps import sweep_progress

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


def sweep(
    backends: o.Backends = None,
    icds: o.Icds = None,
    ops: o.Ops = None,
    part: Range = None,
    widths: Widths = None,
    fresh: Fresh = False,
    loosen: o.Loosen = None,
    require: o.Require = None,
    timeout: o.Timeout = DEFAULT_TIMEOUT,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
    report: o.ReportFile = None,
    junit: o.JunitFile = None,
    verbose: o.Verbose = False,
) -> None:
    """Check every input of the ops with one 32-bit operand."""
    request = SweepRequest(
        "sweep",
        tuple(backends or ()),
        tuple(ops or ()),
        options=o.backend_options(icds, loosen, timeout, require),
        inputs=EVERY_INPUT if part is None else parse_range(part),
        widths=tuple(dict.fromkeys(widths or ())),
        fresh=fresh,
    )

    def conductor() -> Report:
        with sweep_progress(Console(stderr=True)) as progress:
            return conduct_sweep(request, scheduler, progress)

    carry_out(request, as_json, report, junit, verbose, conductor)

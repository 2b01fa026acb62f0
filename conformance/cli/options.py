"""Options, declared once so that each is the same wherever it applies."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from conformance.backends.interface import Options
from conformance.backends.option_table import OPTIONS


def _from_table(name: str) -> Any:
    row = OPTIONS[name]
    return Option(row.flag, *row.aliases, metavar=row.metavar or None, help=row.help)


Backends = Annotated[
    list[str] | None,
    Option(
        "--backend",
        metavar="SEL",
        help="reference, opencl[:N], cuda[:N], pycuda[:N], ptx[:sm_NN], webgpu[:N] or a plug-in. Repeatable. "
        "Default: those found.",
    ),
]
Ops = Annotated[
    list[str] | None, Option("--op", metavar="GLOB", help="Only these ops, as 'add.*'. Repeatable.")
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Picks the inputs.")]
Cases = Annotated[int, Option("--cases", metavar="N", help="Parity inputs for each op.")]
Icds = Annotated[list[str] | None, _from_table("icds")]
Loosen = Annotated[list[str] | None, _from_table("loosen")]
Require = Annotated[str | None, _from_table("require")]
Timeout = Annotated[float, _from_table("timeout")]
NoOptimise = Annotated[bool, _from_table("optimise")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use the devices of a Dask cluster's workers.")
]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
ReportFile = Annotated[Path | None, Option("--report", metavar="FILE", help="Save the report as JSON.")]
JunitFile = Annotated[Path | None, Option("--junit", metavar="FILE", help="Save the report as JUnit XML.")]
Reproducers = Annotated[
    Path | None, Option("--reproducers", metavar="DIR", help="Save each failure as a stand-alone program.")
]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every op and every finding.")]


def backend_options(
    icds: Icds, loosen: Loosen, timeout: float, require: str | None, no_optimise: bool = False
) -> Options:
    return Options(tuple(icds or ()), tuple(dict.fromkeys(loosen or ())), timeout, require, not no_optimise)

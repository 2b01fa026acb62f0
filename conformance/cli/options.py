"""Options, declared once so that each is the same wherever it applies."""

from pathlib import Path
from typing import Annotated

from typer import Option

from conformance.backends.interface import Options

Backends = Annotated[
    list[str] | None,
    Option(
        "--backend",
        metavar="SEL",
        help="reference, opencl[:N], cuda[:N], pycuda[:N] or ptx[:sm_NN]. Repeatable. Default: all found.",
    ),
]
Icds = Annotated[
    list[str] | None,
    Option("--icd", metavar="PATH", help="Use just this OpenCL driver: a library or .icd file. Repeatable."),
]
Ops = Annotated[
    list[str] | None, Option("--op", metavar="GLOB", help="Only these ops, as 'add.*'. Repeatable.")
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Picks the inputs.")]
Cases = Annotated[int, Option("--cases", metavar="N", help="Parity inputs for each op.")]
Loosen = Annotated[
    list[str] | None,
    Option("--loosen", metavar="fma|ftz|fast-math", help="The negative control: really build that way."),
]
Require = Annotated[
    str | None,
    Option("--require", metavar="gpu|cpu", help="A device of another class counts as unavailable."),
]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", help="For one build or dispatch.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use the devices of a Dask cluster's workers.")
]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
ReportFile = Annotated[Path | None, Option("--report", metavar="FILE", help="Save the report as JSON.")]
JunitFile = Annotated[Path | None, Option("--junit", metavar="FILE", help="Save the report as JUnit XML.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every op and every finding.")]


def backend_options(icds: Icds, loosen: Loosen, timeout: float, require: str | None) -> Options:
    return Options(tuple(icds or ()), tuple(dict.fromkeys(loosen or ())), timeout, require)

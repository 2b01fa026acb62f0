"""The `audit` command."""

from conformance.backends.interface import DEFAULT_TIMEOUT
from conformance.cli import options as o
from conformance.cli.checking import carry_out
from conformance.request import Request


def audit(
    ops: o.Ops = None,
    loosen: o.Loosen = None,
    as_json: o.Json = False,
    report: o.ReportFile = None,
    junit: o.JunitFile = None,
    verbose: o.Verbose = False,
) -> None:
    """Compile every op for CUDA and check its PTX. Needs no GPU."""
    options = o.backend_options(None, loosen, DEFAULT_TIMEOUT, None)
    carry_out(Request("audit", ops=tuple(ops or ()), options=options), as_json, report, junit, verbose)

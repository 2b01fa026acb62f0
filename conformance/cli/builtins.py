"""The `builtins` command."""

from functools import partial
from typing import Annotated, Any

from typer import Option

from conformance.cli.delivery import run_command
from conformance.cli.options import BACKEND_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS, Shared, with_options
from conformance.commands.builtins.plan import BuiltinsPlan
from conformance.commands.builtins.request import DEFAULT_CASES, BuiltinsRequest

Functions = Annotated[
    list[str] | None,
    Option("--function", "--op", metavar="GLOB", help="Only these, as 'sin.f32' or 'convert_*'. Repeatable."),
]
Widths = Annotated[
    list[int] | None,
    Option("--width", metavar="N", help="Only this vector width: 1, 2, 3, 4, 8 or 16. Repeatable."),
]
Cases = Annotated[int, Option("--cases", metavar="N", help="Inputs for each function, type and width.")]


@with_options(
    BACKEND_OPTIONS,
    "no_optimise no_cache seed checks exclude shard rerun jobs scheduler",
    REPORT_OPTIONS,
    "reproducers",
    KNOWN_OPTIONS,
)
def builtins(
    shared: Shared, functions: Functions = None, widths: Widths = None, count: Cases = DEFAULT_CASES
) -> None:
    """Check a driver's own functions, such as sin. Each is held to its language's specification."""
    own: dict[str, Any] = {
        "cases": count,
        "functions": tuple(functions or ()),
        "widths": tuple(dict.fromkeys(widths or ())),
    }
    request = BuiltinsRequest(**shared.for_request("builtins") | own)
    run_command(shared, request, partial(BuiltinsPlan, request))

"""The `judge` command."""

from functools import partial
from typing import Annotated

from typer import Argument

from conformance.cli.delivery import run_command
from conformance.cli.options import KNOWN_OPTIONS, REPORT_OPTIONS, TASK_OPTIONS, Shared, with_options
from conformance.commands.judge.plan import JudgePlan, JudgeRequest
from conformance.engine.request import paths_of


@with_options("nan ops seed cases timeout", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS)
def judge(
    shared: Shared,
    file: Annotated[str, Argument(metavar="FILE.py", help="Is run, and must set IMPLEMENTATIONS.")],
) -> None:
    """Check your own Python functions, as a device is checked."""
    request = JudgeRequest(**shared.for_request("judge"), paths=paths_of([file]), nan=shared.nan)
    run_command(shared, request, partial(JudgePlan, request))

"""The command line. docs/commands.md describes it."""

import sys
from typing import Annotated

import typer

from conformance import __version__
from conformance.cli import (
    auditing,
    certifying,
    checking,
    fuzzing,
    importing,
    kernel_checking,
    listing,
    showing,
    soaking,
    sweeping,
)
from conformance.ops.errors import BackendUnavailable, ConformanceError, UsageError
from conformance.views.text import printable

app = typer.Typer(
    help="Byte-exact determinism conformance for GPU compute. Exit status: 0 everything held, "
    "1 something was found, 2 bad usage or input, 3 not all could be checked.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _command in (
    checking.run,
    listing.backends,
    listing.ops,
    listing.lower,
    checking.replay,
    checking.laws,
    checking.gauntlet,
    auditing.audit,
    sweeping.sweep,
    certifying.certify,
    certifying.keygen,
    certifying.verify,
    certifying.compare,
    soaking.soak,
    kernel_checking.check,
    fuzzing.fuzz,
    importing.import_testfloat,
    showing.report,
    showing.draw,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="conformance")
    except ConformanceError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 3 if isinstance(error, BackendUnavailable) else 1)

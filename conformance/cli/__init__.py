"""The command line. docs/commands.md describes it."""

import gc
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from conformance import __version__
from conformance.cli.commands import Command
from conformance.report.views.text import printable
from conformance.support.errors import BackendUnavailable, ConformanceError, UsageError
from conformance.support.interruption import Interrupted, interruption

# By module, the packages that only some commands import, and that a small installation leaves out.
_PACKAGES = {"PIL": "pillow", "z3": "z3-solver"}
_PACKAGES |= {name: name for name in ("cloudpickle", "cryptography", "hypothesis", "jinja2", "psutil")}

app = typer.Typer(
    help="Byte-exact determinism conformance for GPU compute. Exit status: 0 everything held, "
    "1 something was found, 2 bad usage or input, 3 not all could be checked.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Each command with its module, in the order of --help. Only the module that is needed is imported.
_COMMANDS = {
    "run": "run",
    "backends": "listing",
    "ops": "listing",
    "lower": "listing",
    **dict.fromkeys(("replay", "laws", "gauntlet", "audit"), "run"),
    "judge": "judge",
    "sweep": "sweep",
    "builtins": "builtins",
    **dict.fromkeys(("certify", "keygen", "verify", "compare"), "certify"),
    "soak": "soak",
    **dict.fromkeys(("trace", "record"), "trace"),
    "check": "check",
    "fuzz": "fuzz",
    "import-testfloat": "import_testfloat",
    **dict.fromkeys(("report", "draw"), "report"),
}


def add_commands(names: Iterable[str] = _COMMANDS) -> None:
    for name in names:
        # Whatever follows the name of a user's program is that program's own.
        settings = {"allow_interspersed_args": _COMMANDS[name] != "trace"}
        app.command(name, cls=Command, context_settings=settings)(
            getattr(import_module(f"{__name__}.{_COMMANDS[name]}"), name.replace("-", "_"))
        )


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
    status = _run()
    if cause := interruption():
        print(cause, file=sys.stderr)
        with suppress(UsageError):
            sys.stdout.flush()
        os._exit(status)  # an ordinary exit would wait for any task that was left behind
    gc.freeze()  # collecting at exit would only keep the user waiting
    sys.exit(status)


def _run() -> int:
    """Runs the command, and gives its exit status."""
    try:
        add_commands([name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS)
        app(prog_name="conformance")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Interrupted:
        return 3
    except ConformanceError as error:
        _complain(str(error))
        return 2 if isinstance(error, UsageError) else 3 if isinstance(error, BackendUnavailable) else 1
    except MemoryError as error:
        _complain(
            "; ".join(filter(None, ["out of memory", str(error), "ask for smaller buffers or fewer cases"]))
        )
        return 3
    except ModuleNotFoundError as error:
        if (module := str(error.name).partition(".")[0]) not in _PACKAGES:
            raise
        _complain(f"this needs a package that is not installed: `pip install {_PACKAGES[module]}`")
        return 3
    return 0


def _complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)

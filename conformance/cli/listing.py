"""The commands that show what there is, and check nothing."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console

from conformance.backends.plugins.discovery import installed_plugins
from conformance.backends.selection import FAMILIES, Defaults, open_backends, required
from conformance.cli.options import Shared, with_options
from conformance.commands.lower import HEADER, lowered
from conformance.corpus.stored import parse_program
from conformance.report.views.laws import laws_by_kind
from conformance.report.views.printing import print_table, say
from conformance.support.errors import UsageError
from conformance.support.files import read_text


@with_options("backends icds require timeout as_json")
def backends(shared: Shared) -> None:
    """List each backend, or why it is unavailable."""
    selectors, options = shared.backends, shared.options
    plugins, refused = ({}, []) if selectors else installed_plugins(FAMILIES)
    with open_backends(selectors or Defaults([*FAMILIES, *plugins]), options) as found:
        devices, missing = {backend.id: backend.device for backend in found.backends}, found.missing + refused
    if shared.as_json:
        print(json.dumps(msgspec.to_builtins({"backends": devices, "unavailable": missing}), indent=1))
    else:
        console = Console()
        for name, device in devices.items():
            say(console, f"{name}: {device.name} ({device.kind})", "bold")
            facts = {
                "driver": [device.driver],
                "has": [*device.features, f"groups of {device.max_group_size}"],
            }
            for label, words in (
                facts | {"claims": list(device.claims), "flags": list(device.flags)}
            ).items():
                if words:
                    say(console, f"  {label:<7} {', '.join(words)}")
        for absent in missing:
            say(console, f"{absent.backend}: unavailable: {absent.message}", "yellow")
    # A plug-in that nobody named is listed, and leaves the status alone.
    if any(absent.is_finding and absent.backend.partition(":")[0] not in plugins for absent in missing):
        raise typer.Exit(1)
    asked_for = required(missing, named=bool(selectors), icds=options.icds)
    if asked_for or (options.require and not found.has_real_device):
        raise typer.Exit(3)


@with_options("ops libraries as_json")
def ops(shared: Shared) -> None:
    """List each op with its signature and laws."""
    entries: list[dict[str, Any]] = []
    library = shared.library
    for op in library.select(shared.ops or ()):
        (*operands, result), laws = op.spelled_types, [law.name for law in library.laws_of(op)]
        entries.append({"id": op.id, "operands": operands, "result": result, "laws": laws})
        entries[-1]["law_kinds"] = {law.name: law.kind for law in library.laws_of(op)}
    if shared.as_json:
        print(json.dumps({"ops": entries}, indent=1))
    else:
        rows = [
            [e["id"], f"({', '.join(e['operands'])}) -> {e['result']}", laws_by_kind(e["law_kinds"])]
            for e in entries
        ]
        print_table(Console(), [["op", "signature", "laws"], *rows])


@with_options("libraries loosen without_f64 no_detours")
def lower(
    shared: Shared,
    subject: Annotated[
        str | None, typer.Argument(metavar="OP", help="An op's id, or a stored program's .json file.")
    ] = None,
    target: Annotated[
        str, typer.Option("--target", metavar="opencl|cuda|ptx|wgsl", help="The language.")
    ] = "opencl",
    header: Annotated[
        bool, typer.Option("--header", help="In place of an op: exact functions and sums, to include.")
    ] = False,
) -> None:
    """Print the code that is generated for an op."""
    if header == (subject is not None):
        raise UsageError("lower takes either an op or --header")
    _ = shared.library  # loading it declares its ops
    subject = HEADER if subject is None else subject
    is_file = subject.lower().endswith(".json")
    program = parse_program(read_text(Path(subject)), subject) if is_file else subject
    switches = {"without_f64": shared.without_f64, "detours": not shared.no_detours}
    sys.stdout.write(lowered(program, target, shared.loosen or (), **switches))

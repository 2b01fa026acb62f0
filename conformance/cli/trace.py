"""The `trace` and `record` commands, and `compare` for two records."""

import math
import os
import re
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit, Option

from conformance.backends.opencl.icds import named_icds
from conformance.cli.delivery import check_destinations, run_command
from conformance.cli.options import REPORT_OPTIONS, Shared, with_options
from conformance.commands.trace.captures import Wanted
from conformance.commands.trace.comparing import compare_runs, devices_of
from conformance.commands.trace.explaining import explain_records
from conformance.commands.trace.opencl.poison import OPPOSITE_SALTS, ZERO_FILL
from conformance.commands.trace.plan import EACH_KERNEL, TracePlan, TraceRequest
from conformance.commands.trace.records import is_record
from conformance.commands.trace.replaying import SharedInput
from conformance.commands.trace.running import Run, record_run
from conformance.commands.trace.sides import Side
from conformance.report.results import Report
from conformance.report.verdict import build_report
from conformance.report.views.printing import say
from conformance.support.errors import UsageError, quoted
from conformance.support.files import check_writable, write_atomically

Words = Annotated[list[str], Argument(metavar="COMMAND", help="Your program and its arguments, after --.")]
Torch = Annotated[bool, Option("--torch", help="Record PyTorch's operators, in place of OpenCL.")]
ZeroFill = Annotated[
    bool,
    Option("--zero-fill", help="Start new buffers as zeros and not as poison, to look past unset bytes."),
]
AnyDevice = Annotated[
    bool, Option("--any-device", help="Give a program that asks for a GPU, or a CPU, any type of device.")
]
Timeout = Annotated[
    float | None, Option("--timeout", metavar="SECONDS", help="Stop a run after so long. Default: never.")
]


def _checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--timeout takes a number of seconds above 0, not {quoted(seconds)}")
    return seconds


def _make_folder(folder: Path | None) -> None:
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            check_writable(folder / "run-1.trace")
    except OSError as error:
        raise UsageError(f"--save {folder}: cannot be made a folder: {error.strerror}") from None


def _named_in(words: list[str]) -> list[Path]:
    """Takes each word of the command for a file of the user's, which nothing of ours may replace."""
    return [Path(word) for word in words if word]


@with_options("icds", REPORT_OPTIONS)
def trace(
    shared: Shared,
    words: Words,
    runs: Annotated[
        int | None,
        Option("--runs", metavar="N", help="Runs on each driver. Default: 2, or 1 on each of several."),
    ] = None,
    save: Annotated[
        Path | None,
        Option(
            "--save", metavar="DIR", help="Keep the records, and the guilty launch as a case for `check`."
        ),
    ] = None,
    backends: Annotated[
        list[str] | None,
        Option(
            "--backend",
            metavar="opencl[:N]",
            help="Run on each driver found, or on that device's. Repeatable.",
        ),
    ] = None,
    torch: Torch = False,
    check_all: Annotated[
        bool, Option("--check-all", help="Also run `check` on the first launch of every kernel.")
    ] = False,
    no_explain: Annotated[
        bool, Option("--no-explain", help="After a divergence, do not run the program again for its data.")
    ] = False,
    zero_fill: ZeroFill = False,
    any_device: AnyDevice = False,
    run_timeout: Timeout = None,
    html: Annotated[
        Path | None, Option("--html", metavar="OUT", help="Save a page, with the timeline.")
    ] = None,
) -> None:
    """Name the first launch at which a program's runs diverge.

    It runs your OpenCL or PyTorch program twice, or once on each --icd, and explains the first difference.
    """
    request = TraceRequest(
        "trace",
        tuple(backends or ()),
        options=shared.options,
        words=tuple(words),
        runs=runs,
        save=save,
        torch=torch,
        check_all=check_all,
        explain=not no_explain,
        zero_fill=zero_fill,
        any_device=any_device,
        run_timeout=_checked_timeout(run_timeout),
        is_quiet=shared.as_json,
    )
    _make_folder(save / EACH_KERNEL if save and check_all else save)
    check_destinations(_named_in(words), [*shared.destinations, *filter(None, [html])])

    def before_delivery(report: Report) -> None:
        if html:
            from conformance.report.views.html import to_html

            write_atomically(html, to_html(report))

    with TemporaryDirectory(prefix="conformance-") as scratch, closing(SharedInput()) as given:
        plan = partial(TracePlan, request, Path(scratch), given)
        run_command(shared, request, plan, watching=lambda _: nullcontext(), before_delivery=before_delivery)


def _wanted(words: list[str]) -> Wanted:
    for word in words:
        if not re.fullmatch(r"[0-9]{1,9}|kernels", word):
            raise UsageError(f"--data takes a launch's place from 0, or 'kernels', not {quoted(word)}")
    return Wanted(frozenset(int(word) for word in words if word.isdigit()), each_kernel="kernels" in words)


@with_options("icds")
def record(
    shared: Shared,
    words: Words,
    out: Annotated[Path, Option("--out", metavar="FILE", help="The record. It holds your kernels' source.")],
    data: Annotated[
        list[str] | None,
        Option(
            "--data",
            metavar="N|kernels",
            help="Also keep the buffers of launch N, or of each kernel's first launch. Repeatable.",
        ),
    ] = None,
    poison: Annotated[
        int | None,
        Option(
            "--poison",
            metavar="1|2",
            help="Give two records opposite poisons, as `trace` does. Default: random.",
        ),
    ] = None,
    torch: Torch = False,
    zero_fill: ZeroFill = False,
    any_device: AnyDevice = False,
    run_timeout: Timeout = None,
) -> None:
    """Save one run of a program, for `compare`. The exit status is the program's."""
    if len(icds := named_icds(shared.options.icds)) > 1:
        raise UsageError("a record is of one run, so it takes one --icd; `trace` runs on each of several")
    if torch and (icds or data or any_device):
        raise UsageError("--icd, --data and --any-device are for OpenCL, so they cannot go with --torch")
    library, wanted = "".join(icd.library for icd in icds), _wanted(data or [])
    run = Run(tuple(words), out, torch, library, any_device=any_device, wanted=wanted)
    if poison is not None and (zero_fill or poison not in (1, 2)):
        raise UsageError("--poison takes 1 or 2, and cannot go with --zero-fill")
    salt = ZERO_FILL if zero_fill else OPPOSITE_SALTS[poison - 1] if poison else run.salt
    run = replace(run, timeout=_checked_timeout(run_timeout), salt=salt)
    check_destinations([*_named_in(words), *map(Path, shared.options.icds)], [out])
    writer, console = record_run(run), Console(stderr=True)
    held = "your command" + (
        ", file names, shapes and scalars" if torch else ", your kernels' source and scalars"
    )
    held += ", and the data that you asked for" * bool(data)
    say(console, f"{out}: {writer.launches:,} launch(es) recorded. It holds {held}")
    for cause in filter(None, [*writer.causes, writer.interruption]):
        say(console, f"not whole: {cause}", "yellow")
    raise Exit(3 if writer.interruption else writer.status if writer.status >= 0 else 128 - writer.status)


def compare_records(files: list[Path], save: Path | None) -> Report:
    if len(files) != 2:
        raise UsageError(f"compare takes two records, not {len(files)} files")
    for path in files:
        if not is_record(path):
            cause = "is not a record" if os.path.lexists(path) else "there is no such file"
            raise UsageError(f"{path}: {cause}, and a record is compared only with another")
    _make_folder(save)
    names = list(map(str, files))
    sides = [Side(names[0], files[0]), Side(names[1] + " again" * (names[0] == names[1]), files[1])]
    comparison = compare_runs(*sides)
    explain_records(comparison, devices := devices_of(sides), save)
    return build_report("compare", {"paths": names}, comparison.findings, devices)

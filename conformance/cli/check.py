"""The `check` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from conformance.cli.delivery import check_destinations, run_command
from conformance.cli.options import (
    BACKEND_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    TASK_OPTIONS,
    Shared,
    with_options,
)
from conformance.commands.check.arguments import parse_extent
from conformance.commands.check.baseline import check_replaceable
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.request import DEFAULT_REPEATS, CheckRequest, request_for_file
from conformance.commands.check.scanning import files_of
from conformance.commands.check.starter import write_starter
from conformance.commands.check.subjects import SourceSubject
from conformance.report.results import Report
from conformance.report.views.printing import say
from conformance.support.errors import UsageError, quoted
from conformance.support.files import write_atomically

_NOT_WITH_INIT = {
    "arguments": "--arg",
    "threads": "--global",
    "group_counts": "--groups",
    "groups": "--local",
}
_NOT_WITH_INIT |= {"expected": "--expect", "batched": "--batched", "max_batch": "--max-batch"}
_NOT_WITH_INIT |= {"baseline": "--baseline"}

File = Annotated[
    Path, Argument(metavar="FILE", help="A .cl, .cu, .cuh or .ptx file, or a .toml file of these settings.")
]
Kernel = Annotated[str | None, Option("--kernel", metavar="NAME", help="The kernel, as the source names it.")]
Arguments = Annotated[
    list[str] | None,
    Option(
        "--arg",
        metavar="SPEC",
        help="Each argument in order: in:f32[4096], in:f32[4096]=0..1, in:data.npy, out:f32[64], "
        "inout:u32[16]=0, local:f32[256] or u32=4096.",
    ),
]
Global = Annotated[str | None, Option("--global", metavar="N", help="Threads in all, as 4096 or 64x64.")]
Groups = Annotated[
    str | None, Option("--groups", metavar="N", help="In place of --global: the groups, at every group size.")
]
Locals = Annotated[
    list[str] | None, Option("--local", metavar="N", help="A group size, as 64 or 8x8. Repeatable.")
]
Defines = Annotated[list[str] | None, Option("-D", "--define", metavar="NAME[=VALUE]", help="Repeatable.")]
Includes = Annotated[
    list[str] | None,
    Option("-I", "--include", metavar="DIR", help="Searched after the file's own folder. Repeatable."),
]
PreIncludes = Annotated[
    list[str] | None, Option("--pre-include", metavar="FILE", help="A header to read first. Repeatable.")
]
Language = Annotated[
    str | None,
    Option("--language", metavar="NAME", help="opencl, cuda or ptx. Default: by the file's suffix."),
]
Standard = Annotated[
    str | None, Option("--std", metavar="VERSION", help="The language's version, as CL3.0 or c++20.")
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="Picks the generated inputs.")]
Repeats = Annotated[
    int | None, Option("--repeats", metavar="N", help=f"Runs at each group size. Default: {DEFAULT_REPEATS}.")
]
Baseline = Annotated[
    Path | None, Option("--baseline", metavar="FILE", help="Hold the outputs to this saved report.")
]
Update = Annotated[bool, Option("--update-baseline", help="Save this run as the baseline, if it passes.")]
Keep = Annotated[
    bool,
    Option("--keep-outputs", help="Save the outputs in the baseline or report, so that they can be drawn."),
]
Expect = Annotated[
    list[str] | None,
    Option(
        "--expect",
        metavar="ARG=FILE.npy",
        help="The right contents of an output, by its parameter's name or its place from 0. Repeatable.",
    ),
]
Batched = Annotated[
    list[str] | None,
    Option(
        "--batched", metavar="PLACE", help="An argument whose first axis is the batch, from 0. Repeatable."
    ),
]
MaxBatch = Annotated[
    int | None,
    Option("--max-batch", metavar="N", help="Compare each row in batches of up to N. Sizes may say `batch`."),
]
Races = Annotated[
    bool | None,
    Option("--races/--no-races", help="Require the race detector, or leave it out. Default: if it can run."),
]
Builtins = Annotated[
    list[Path] | None,
    Option(
        "--builtins",
        metavar="REPORT",
        help="Warn of the built-ins that this report of `builtins` or `compare`, or this certificate, "
        "shows to be unsafe. Repeatable.",
    ),
]


Init = Annotated[
    bool, Option("--init", help="Write a TOML file from the kernel's signature, with guesses that are tried.")
]
Out = Annotated[
    Path | None, Option("--out", metavar="FILE", help="For --init. Default: the source's path, with .toml.")
]


def _initialise(file: Path, out: Path | None, given: dict[str, Any]) -> None:
    if file.suffix.lower() == ".toml" or (out and out.suffix.lower() != ".toml"):
        raise UsageError("--init takes a source file, and writes a .toml file")
    if others := [flag for name, flag in _NOT_WITH_INIT.items() if given[name]]:
        raise UsageError(f"--init makes its own guesses, so it takes no {others[0]}")
    request = CheckRequest("check", **{name: value for name, value in given.items() if value is not None})
    request.check_build(filter(None, [request.kernel]))
    has_run = write_starter(file, out := out or file.with_suffix(".toml"), request)
    state = "its guesses ran" if has_run else "no guess ran properly"
    say(Console(stderr=True), f"{out}: written; {state}. Set its sizes and values, and give it to `check`")


def _expectation(word: str) -> tuple[str, Path]:
    name, _, file = word.partition("=")
    if not (name and file):
        raise UsageError(f"--expect takes ARG=FILE.npy, not {quoted(word)}")
    return name.strip(), Path(file)


@with_options(BACKEND_OPTIONS, "no_optimise", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS)
def check(
    shared: Shared,
    file: File,
    kernel: Kernel = None,
    arguments: Arguments = None,
    threads: Global = None,
    group_counts: Groups = None,
    groups: Locals = None,
    defines: Defines = None,
    includes: Includes = None,
    pre_includes: PreIncludes = None,
    language: Language = None,
    standard: Standard = None,
    repeats: Repeats = None,
    expect: Expect = None,
    batched: Batched = None,
    max_batch: MaxBatch = None,
    baseline: Baseline = None,
    update: Update = False,
    keep_outputs: Keep = False,
    races: Races = None,
    builtins: Builtins = None,
    seed: Seed = None,
    init: Init = False,
    out: Out = None,
) -> None:
    """Check that your own kernel is reproducible. It is native code, and runs with your rights."""
    given: dict[str, Any] = dict(
        kernel=kernel,
        arguments=tuple(arguments or ()),
        threads=threads,
        groups=tuple(parse_extent(group, "--local") for group in groups or ()),
        defines=tuple(defines or ()),
        includes=tuple(includes or ()),
        group_counts=group_counts,
        pre_includes=tuple(pre_includes or ()),
        language=language,
        standard=standard,
        repeats=repeats,
        expected=tuple(map(_expectation, expect or ())),
        batched=tuple(batched or ()),
        max_batch=max_batch,
        baseline=baseline,
        keep_outputs=keep_outputs or None,
        races=races,
        builtins=tuple(builtins or ()),
        seed=seed,
        **{
            name: value
            for name, value in shared.for_request("check").items()
            if name not in ("command", "seed")
        },
    )
    if init:
        if update or shared.destinations:
            raise UsageError("--init checks nothing, so it saves no report or baseline")
        _initialise(file, out, given)
        return
    if out:
        raise UsageError("--out is for --init; a report is saved with --report")
    request = request_for_file(file, **given)
    if update and (shared.checks or shared.exclude):
        raise UsageError("a baseline holds every output, so --update-baseline takes no --check or --exclude")
    if update and not request.baseline:
        raise UsageError("--update-baseline needs --baseline FILE, or a baseline in the TOML file")
    subject, saved = SourceSubject(request), request.baseline if update else None
    read = [
        file,
        *request.builtins,
        *map(Path, request.pre_includes),
        *(each for source in subject.sources for each in files_of(source)),
        *(argument.file for argument in (*subject.arguments, *subject.expected.values()) if argument.file),
        *(argument.mask_file for argument in subject.arguments if argument.mask_file),
    ]
    read += [request.baseline] if request.baseline and not update else []
    check_destinations(read, [*filter(None, [saved]), *shared.destinations])
    if saved:
        check_replaceable(saved)

    def save(report: Report) -> None:
        if saved and report:
            write_atomically(saved, report.to_json().encode())
        if saved:
            say(
                Console(stderr=True),
                f"{saved}: {'saved' if report else 'not saved, since this did not pass'}",
            )

    plan = partial(CheckPlan, replace(request, baseline=None) if update else request, subject)
    run_command(shared, request, plan, before_delivery=save)

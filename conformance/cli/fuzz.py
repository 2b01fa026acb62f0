"""The `fuzz` command."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Option

from conformance.cli.delivery import check_destinations, run_command
from conformance.cli.options import (
    BACKEND_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    TASK_OPTIONS,
    Shared,
    with_options,
)
from conformance.commands.fuzz.request import (
    DEFAULT_BATCH,
    DEFAULT_GROUP_SIZES,
    DEFAULT_PROGRAMS,
    FuzzRequest,
)
from conformance.engine.request import DEFAULT_SEED, paths_of
from conformance.support.errors import UsageError

Programs = Annotated[int, Option("--programs", metavar="N", help="How many programs.")]
First = Annotated[int, Option("--first", metavar="N", help="The number of the first program.")]
Save = Annotated[
    str | None, Option("--save", metavar="DIR", help="Save each shrunk failure here, for `replay`.")
]
Vocabulary = Annotated[
    list[str] | None, Option("--op", metavar="GLOB", help="Make programs of these ops. Repeatable.")
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Picks the programs and their inputs.")]
GroupSizes = Annotated[
    list[int] | None,
    Option("--group-size", metavar="N", help="Threads in a group. Repeatable. Default: 64, 12 and 1."),
]
Optimiser = Annotated[str, Option("--optimiser", metavar="on|off|both", help="The compiler's optimiser.")]
BatchSize = Annotated[int, Option("--batch", metavar="N", help="The most programs in one kernel.")]
NoShrink = Annotated[bool, Option("--no-shrink", help="Report each failing program as it ran.")]


@with_options(
    BACKEND_OPTIONS, "no_optimise without_f64 no_detours", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS
)
def fuzz(
    shared: Shared,
    programs: Programs = DEFAULT_PROGRAMS,
    save: Save = None,
    no_shrink: NoShrink = False,
    seed: Seed = DEFAULT_SEED,
    first: First = 0,
    group_sizes: GroupSizes = None,
    optimiser: Optimiser = "both",
    batch: BatchSize = DEFAULT_BATCH,
    ops: Vocabulary = None,
) -> None:
    """Run random programs, and shrink those that fail."""
    from conformance.commands.fuzz.plan import FuzzPlan  # Hypothesis is slow to import

    if shared.no_optimise and optimiser == "on":
        raise UsageError("--no-optimise contradicts --optimiser on")
    request = FuzzRequest(
        **replace(shared, seed=seed, no_optimise=False).for_request("fuzz"),
        programs=programs,
        first=first,
        globs=tuple(ops or ()),
        group_sizes=tuple(dict.fromkeys(group_sizes or DEFAULT_GROUP_SIZES)),
        optimiser="off" if shared.no_optimise else optimiser,
        batch=batch,
        shrink=not no_shrink,
        save=None if save is None else paths_of([save])[0],
    )
    if request.save:
        check_destinations([request.save], shared.destinations)
    run_command(shared, request, partial(FuzzPlan, request))

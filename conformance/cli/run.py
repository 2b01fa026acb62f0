"""The commands `run`, `replay`, `laws`, `gauntlet` and `audit`, which share one plan."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conformance.cli.delivery import run_command
from conformance.cli.options import (
    BACKEND_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    TASK_OPTIONS,
    Shared,
    with_options,
)
from conformance.commands.run import RunPlan
from conformance.engine.request import Request, paths_of
from conformance.laws.choices import LawChoices

OnlyLaws = Annotated[
    list[str] | None, Option("--only-law", metavar="NAME", help="Only laws of this name. Repeatable.")
]
Prove = Annotated[bool, Option("--prove", help="Prove each law with an SMT solver.")]
Search = Annotated[
    int, Option("--search", metavar="N", help="Let Hypothesis try N inputs a law, and shrink.")
]
Defendants = Annotated[
    Path | None,
    Option("--defendants", metavar="FILE.py", help="Run this file, and try its defendants instead."),
]
Synthesize = Annotated[
    bool, Option("--synthesize", help="Ask the solver for another function that obeys the laws.")
]
Redundant = Annotated[
    bool, Option("--redundant", help="List the laws that catch nothing that the others miss.")
]
Settle = Annotated[
    bool, Option("--prove", help="Let the solver work longer on built-in defendants that show no difference.")
]
Sweep = Annotated[
    bool, Option("--sweep", help="Try each uncaught defendant of a one-operand 32-bit op on every input.")
]
Paths = Annotated[
    list[str] | None,
    Argument(
        help="Files or folders. Default: the built-in corpus, "
        "whose known miscompilations run only with --check compiler."
    ),
]


def _run(shared: Shared, request: Request) -> None:
    run_command(shared, request, partial(RunPlan, request))


@with_options(
    BACKEND_OPTIONS,
    "no_optimise no_cache without_f64 no_detours ops seed cases",
    TASK_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    "reproducers",
)
def run(shared: Shared) -> None:
    """Check parity, determinism, laws, gauntlet and corpus."""
    _run(shared, Request(**shared.for_request("run")))


@with_options(
    BACKEND_OPTIONS,
    "no_optimise no_cache without_f64 no_detours ops",
    TASK_OPTIONS,
    KNOWN_OPTIONS,
    REPORT_OPTIONS,
    "reproducers",
)
def replay(shared: Shared, paths: Paths = None) -> None:
    """Replay vector files, stored programs and kernel cases."""
    _run(shared, Request(**shared.for_request("replay"), paths=paths_of(paths or ())))


@with_options(
    BACKEND_OPTIONS, "no_optimise no_cache without_f64 ops seed", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS
)
def laws(shared: Shared, prove: Prove = False, search: Search = 0, only: OnlyLaws = None) -> None:
    """Check the declared laws."""
    named = shared.backends or []
    # Proofs are the reference's results. With no device asked for in any way, it runs alone.
    if prove and "reference" not in named and (named or not (shared.icds or shared.loosen or shared.require)):
        shared = replace(shared, backends=["reference", *named])
    choices = LawChoices(tuple(only or ()), prove=prove, search=search)
    _run(shared, Request(**shared.for_request("laws"), laws=choices))


@with_options("ops seed", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS)
def gauntlet(
    shared: Shared,
    defendants: Defendants = None,
    only: OnlyLaws = None,
    synthesize: Synthesize = False,
    redundant: Redundant = False,
    sweep: Sweep = False,
    prove: Settle = False,
) -> None:
    """Try wrong references against the laws."""
    choices = LawChoices(
        tuple(only or ()),
        prove,
        defendants=defendants,
        synthesize=synthesize,
        redundant=redundant,
        sweep=sweep,
    )
    _run(shared, Request(**shared.for_request("gauntlet"), laws=choices))


@with_options("ops loosen no_cache", TASK_OPTIONS, KNOWN_OPTIONS, REPORT_OPTIONS)
def audit(shared: Shared) -> None:
    """Compile every op for CUDA and check its PTX. Needs no GPU."""
    _run(shared, Request(**shared.for_request("audit")))

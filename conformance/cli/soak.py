"""The `soak` command."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated

from rich.console import Console
from typer import Option

from conformance.cli.delivery import run_command
from conformance.cli.options import BACKEND_OPTIONS, REPORT_OPTIONS, TASK_OPTIONS, Shared, with_options
from conformance.commands.soak.request import CASES_IN_A_CYCLE, DEFAULT_CYCLES, SoakRequest, parse_seconds
from conformance.support.interruption import ending_signals

Cycles = Annotated[
    int | None,
    Option(
        "--cycles", metavar="N", help=f"Stop after N cycles. Default: {DEFAULT_CYCLES}, without --duration."
    ),
]
Duration = Annotated[
    str | None, Option("--duration", metavar="TIME", help="Stop after this long: 90, 10m, 8h, 2d, or inf.")
]
Interval = Annotated[str, Option("--interval", metavar="TIME", help="Rest this long between cycles.")]
MaxFailures = Annotated[
    int | None, Option("--max-failures", metavar="N", help="Stop once N cycles have failed.")
]
FirstCycle = Annotated[
    int | None,
    Option("--cycle", metavar="N", help="Run cycle N alone; with --cycles or --duration, start there."),
]
Cases = Annotated[int, Option("--cases", metavar="N", help="The most inputs for a scalar op in a cycle.")]
MaxCycleTime = Annotated[
    str | None, Option("--max-cycle-time", metavar="TIME", help="Fail if a cycle takes longer, builds aside.")
]
MaxMemoryGrowth = Annotated[
    float | None, Option("--max-memory-growth", metavar="MIB", help="Fail if a worker grows by more.")
]


@with_options(BACKEND_OPTIONS, "no_optimise no_cache ops seed", TASK_OPTIONS, REPORT_OPTIONS)
def soak(
    shared: Shared,
    cycles: Cycles = None,
    duration: Duration = None,
    interval: Interval = "0",
    max_failures: MaxFailures = None,
    first_cycle: FirstCycle = None,
    max_cycle_time: MaxCycleTime = None,
    max_memory_growth: MaxMemoryGrowth = None,
    cases: Cases = CASES_IN_A_CYCLE,
) -> None:
    """Repeat with fresh inputs, to find intermittent faults."""
    from conformance.commands.soak.loop import Controls, SoakPlan, Watcher
    from conformance.commands.soak.monitor import watching
    from conformance.commands.soak.saving import Saver

    request = SoakRequest(
        **replace(shared, cases=cases).for_request("soak"),
        cycles=cycles,
        duration=None if duration is None else parse_seconds("--duration", duration),
        first_cycle=first_cycle,
        interval=parse_seconds("--interval", interval),
        max_failures=max_failures,
        max_cycle_time=None if max_cycle_time is None else parse_seconds("--max-cycle-time", max_cycle_time),
        max_memory_growth=max_memory_growth,
    )
    controls = Controls()
    for ending in ending_signals():
        signal.signal(ending, lambda number, _: controls.stop(signal.Signals(number).name))

    saver, watchers = Saver(shared.report, shared.junit), list[Watcher]()

    @contextmanager
    def monitoring(console: Console) -> Iterator[None]:
        with watching(console, controls, saver) as watcher:
            watchers.extend([saver, watcher])
            yield

    run_command(shared, request, partial(SoakPlan, request, controls, watchers), watching=monitoring)

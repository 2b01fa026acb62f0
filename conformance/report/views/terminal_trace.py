"""A trace for a person: the first cause, and how far the difference spreads."""

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from conformance.report.results import Report, is_finding
from conformance.report.timeline import State, Timeline
from conformance.report.views import tracing
from conformance.report.views.checking import told_once
from conformance.report.views.known import unexpected_results
from conformance.report.views.printing import Cell, print_table, say
from conformance.report.views.sections import (
    FINDINGS_IN_FULL,
    GROUPS_OF_FINDINGS,
    LINES_OF_A_LISTING,
    print_answers,
    print_devices,
    print_finding,
    print_findings,
    print_known,
    print_summary,
    print_verdict,
    print_warnings,
)
from conformance.report.views.text import details, grouped, is_in, kind_of_finding, one_line, title

_MOMENTS_BEFORE, _MOMENTS_IN_ALL = 2, 8
_WIDTH_OF_A_STRIP = 70
_MARKS: dict[State, tuple[str, str]] = {
    "same": (".", ""),
    "origin": ("X", "red"),
    "differs": ("#", "yellow"),
    "unpaired": ("?", "yellow"),
}


def print_trace(console: Console, report: Report, verbose: bool) -> None:
    """Tells the first cause, what `check` adds to it, any other causes, and how far the difference went."""
    results = told_once(unexpected_results(report))
    causes = [r for r in results if r.check == tracing.CHECK and is_finding(r)]
    checked = grouped((r for r in results if r.check != tracing.CHECK), lambda result: result.launch)
    shown, told = causes[: None if verbose else FINDINGS_IN_FULL], ""
    for cause in shown:
        own = print_finding(console, cause, details(cause), in_full=True)
        told += f"{own}\n{print_findings(console, checked.pop(cause.launch, []), verbose, own)}\n"
    if others := causes[len(shown) :]:
        say(console, f"{len(others):,} more cause(s); --verbose tells each:")
        for cause in others[:GROUPS_OF_FINDINGS]:
            say(console, one_line(f"  {title(cause)} on {cause.backend}: {kind_of_finding(cause)}"))
        say(console)
    told += print_findings(console, [r for own_results in checked.values() for r in own_results], verbose)
    print_known(console, report, verbose)
    untold = tuple(c for c in report.warnings if not is_in(f"{c.place}: {c.message}", told))
    if print_warnings(console, replace(report, warnings=untold), told):
        say(console)
    print_answers(console, report)
    if isinstance(report.timeline, Timeline) and tracing.has_diverged(report.timeline):
        _print_spread(console, report.timeline, verbose)
    if any(r.launch not in {cause.launch for cause in causes} for r in results if r.check != tracing.CHECK):
        print_summary(console, [r for r in report.results if r.check != tracing.CHECK], with_hash=False)
        say(console)
    for line in tracing.agreement(report):
        say(console, one_line(line))
    print_devices(console, report)
    if offer := tracing.offer(report):
        say(console, offer)
    saved = tracing.saved_files(report)
    for path in saved[: None if verbose else LINES_OF_A_LISTING]:
        say(console, one_line(f"saved {path}"))
    if not verbose and (more := len(saved) - LINES_OF_A_LISTING) > 0:
        say(console, f"and {more:,} more; --verbose lists them")
    say(console)
    print_verdict(console, report)


def _print_spread(console: Console, timeline: Timeline, verbose: bool) -> None:
    say(console, one_line(f"spread: {tracing.spread(timeline)}"), "bold")
    rows = tracing.rows_of(timeline)
    first = next((at for at, row in enumerate(rows) if row.is_first), 0)
    rows = rows if verbose else rows[max(0, first - _MOMENTS_BEFORE) :][:_MOMENTS_IN_ALL]
    states = [tracing.worst_state(s) for s in tracing.merged(timeline.stretches, _WIDTH_OF_A_STRIP)]
    if len(states) > len(rows):
        key = ", ".join(f"{mark} {tracing.STATES[s][0]}" for s, (mark, _) in _MARKS.items() if s in states)
        console.print(Text.assemble("[", *(_MARKS[s] for s in states), f"]  {key}"), soft_wrap=True)
    table: list[list[Cell]] = [["", *timeline.runs, "step", "state", "differs afterwards", "place"]]
    for row in rows:
        state = tracing.STATES[row.state][0], _MARKS[row.state][1]
        table.append([">" * row.is_first, *row.launches, row.name, state, row.outputs, row.place])
    if columns := [column for column in zip(*table, strict=True) if any(column[1:])]:
        print_table(console, list(zip(*columns, strict=True)))
    say(console)

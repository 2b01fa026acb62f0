"""A report for a person: the ops, the first findings, and a summary."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from conformance.ops.digest import digest_of_digests
from conformance.report.kernel_summary import QUESTIONS
from conformance.report.results import Report, Result, is_finding
from conformance.report.timeline import State, Timeline
from conformance.report.views import tracing
from conformance.report.views.builtins import builtin_notes
from conformance.report.views.checking import drivers_in, told_once, warnings_told_once
from conformance.report.views.fuzzing import fuzz_notes
from conformance.report.views.known import expected_places, explanation, listings
from conformance.report.views.laws import catch_rates, is_unsettled, law_notes, outcome_counts
from conformance.report.views.soak import soak_notes
from conformance.report.views.sweeps import sweep_rows
from conformance.report.views.text import (
    by_cause,
    caveats,
    details,
    grouped,
    headline,
    is_in,
    kind_of_finding,
    new_details,
    one_line,
    printable,
    title,
)

_FINDINGS_IN_FULL = 2
_GROUPS_OF_FINDINGS = 5
_LINES_OF_A_LISTING = 20
_LINES_OF_A_MESSAGE = 6
_OPS_ALWAYS_LISTED = 12
_WIDTH_OF_A_LIST = 100
_MOMENTS_BEFORE, _MOMENTS_IN_ALL = 2, 8
_WIDTH_OF_A_STRIP = 70
_MARKS: dict[State, tuple[str, str]] = {
    "same": (".", ""),
    "origin": ("X", "red"),
    "differs": ("#", "yellow"),
    "unpaired": ("?", "yellow"),
}
_STYLES = {"pass": "green", "as-expected": "cyan", "fail": "red", "incomplete": "yellow"}
_STYLES |= {"yes": "green", "no": "red", "not-shown": "yellow"}

Cell = str | tuple[str, str]  # text, or text and its style


def say(console: Console, text: str = "", style: str = "") -> None:
    """Prints text. Further lines are indented, so that no name or log can pass for a line of ours."""
    console.print(Text(printable(text).replace("\n", "\n  "), style), soft_wrap=True)


def print_table(console: Console, rows: Sequence[Sequence[Cell]]) -> None:
    """Prints plain columns. Nothing is cut or wrapped, so a digest or a command can be copied."""
    table = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(one_line(text)) for text, _ in column) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        cells = [
            (one_line(text).ljust(width + 2), style) for (text, style), width in zip(row, widths, strict=True)
        ]
        line = Text.assemble(*cells, style="" if number else "bold")
        line.rstrip()
        console.print(line, soft_wrap=True)


def print_report(console: Console, report: Report, *, verbose: bool = False) -> None:
    if tracing.is_trace(report):
        _print_trace(console, report, verbose)
        return
    # A built-in may have the id of an op, and is not that op.
    unlisted = ("startup",) if report.command == "builtins" else ("startup", "builtin")
    by_op = grouped([r for r in report.results if r.check not in unlisted], lambda result: result.op)
    if by_op and report.command == "sweep":
        print_table(console, list(sweep_rows(report)))
        say(console)
    elif by_op and report.command != "fuzz" and (verbose or len(by_op) <= _OPS_ALWAYS_LISTED):
        _print_ops(console, report, by_op)
    expected = expected_places(report)
    unexpected = [r for at, r in enumerate(report.results) if at not in expected]
    told = print_findings(console, told_once(unexpected), verbose)
    _print_known(console, report, verbose)
    _print_warnings(console, report, told)
    for note in (
        *builtin_notes(report, verbose),
        *law_notes(report, verbose),
        *soak_notes(report),
        *fuzz_notes(report, verbose),
    ):
        say(console, note)
    _print_devices(console, report)
    if report.results:
        say(console)
        _print_summary(console, report.results, with_hash=report.command != "check")
    say(console)
    _print_answers(console, report)
    say(console, _verdict_line(report), f"bold {_STYLES[report.verdict]}")


def _print_trace(console: Console, report: Report, verbose: bool) -> None:
    """Tells the first cause, what `check` adds to it, any other causes, and how far the difference went."""
    expected = expected_places(report)
    results = told_once([r for at, r in enumerate(report.results) if at not in expected])
    causes = [r for r in results if r.check == tracing.CHECK and is_finding(r)]
    checked = grouped((r for r in results if r.check != tracing.CHECK), lambda result: result.launch)
    shown, told = causes[: None if verbose else _FINDINGS_IN_FULL], ""
    for cause in shown:
        own = _print_finding(console, cause, details(cause), in_full=True)
        told += f"{own}\n{print_findings(console, checked.pop(cause.launch, []), verbose, own)}\n"
    if others := causes[len(shown) :]:
        say(console, f"{len(others):,} more cause(s); --verbose tells each:")
        for cause in others[:_GROUPS_OF_FINDINGS]:
            say(console, one_line(f"  {title(cause)} on {cause.backend}: {kind_of_finding(cause)}"))
        say(console)
    told += print_findings(console, [r for own_results in checked.values() for r in own_results], verbose)
    _print_known(console, report, verbose)
    untold = tuple(c for c in report.warnings if not is_in(f"{c.place}: {c.message}", told))
    if _print_warnings(console, replace(report, warnings=untold), told):
        say(console)
    _print_answers(console, report)
    if isinstance(report.timeline, Timeline) and tracing.has_diverged(report.timeline):
        _print_spread(console, report.timeline, verbose)
    if any(r.launch not in {cause.launch for cause in causes} for r in results if r.check != tracing.CHECK):
        _print_summary(console, [r for r in report.results if r.check != tracing.CHECK], with_hash=False)
        say(console)
    for line in tracing.agreement(report):
        say(console, one_line(line))
    _print_devices(console, report)
    if offer := tracing.offer(report):
        say(console, offer)
    saved = tracing.saved_files(report)
    for path in saved[: None if verbose else _LINES_OF_A_LISTING]:
        say(console, one_line(f"saved {path}"))
    if not verbose and (more := len(saved) - _LINES_OF_A_LISTING) > 0:
        say(console, f"and {more:,} more; --verbose lists them")
    say(console)
    say(console, _verdict_line(report), f"bold {_STYLES[report.verdict]}")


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


def _print_warnings(console: Console, report: Report, told: str) -> bool:
    """Prints the warnings that are not told yet, and says whether there were any."""
    warnings = warnings_told_once(report, told)
    for caution, places in warnings:
        where = "".join(f"{place}: " for place in places)
        say(console, f"warning: {where}{caution.message} [{caution.kind}]", "yellow")
    return bool(warnings)


def _print_devices(console: Console, report: Report) -> None:
    drivers, lines = drivers_in(report), {}
    for name, device in report.backends.items():
        flags = f"; flags: {' '.join(device.flags)}" if device.flags else ""
        lines[name] = f"{device.name} ({device.kind}), {drivers[name]}{flags}"
    are_runs = tracing.is_trace(report)  # which mostly share a device
    for names in grouped(lines, lambda name: lines[name] if are_runs else name).values():
        say(console, f"{', '.join(names)}: {lines[names[0]]}")
    for missing in report.unavailable:
        say(console, f"{missing.backend}: unavailable: {missing.summary}", "yellow")


def _print_known(console: Console, report: Report, verbose: bool) -> None:
    """Lists the new, changed and fixed failures apart, and on request the known ones."""
    if not (gate := report.known):
        return
    for label, mentions in listings(report, with_expected=verbose).items():
        style = {"known": "cyan", "undecided": "yellow"}.get(label, "red")
        say(console, f"{len(mentions):,} {label} failure(s):", f"bold {style}")
        shown = mentions[: None if verbose else _LINES_OF_A_LISTING]
        for mention in shown:
            why = explanation(gate, mention)
            say(console, one_line(f"  {mention.name}" + f" ({why})" * bool(why)))
        if more := len(mentions) - len(shown):
            say(console, f"  and {more:,} more; --verbose lists them")
        say(console)


def _print_answers(console: Console, report: Report) -> None:
    """Says the three things apart, so that a pass is not taken for more than it is."""
    width = max(map(len, QUESTIONS.values())) + 2
    for answer in report.answers or ():
        words = answer.message + f", at {', '.join(answer.places)}" * bool(answer.places)
        label = (answer.answer.replace("-", " "), f"bold {_STYLES[answer.answer]}")
        line = Text.assemble(f"{QUESTIONS[answer.question]}?".ljust(width + 1), label, f": {one_line(words)}")
        console.print(line, soft_wrap=True)
        if answer.next_step:
            say(console, f"{'':{width + 1}}next: {one_line(answer.next_step)}")
    if report.answers:
        say(console)


def _style_of(results: Sequence[Result]) -> str:
    return (
        "red"
        if any(map(is_finding, results))
        else ""
        if all(r.status == "pass" for r in results)
        else "yellow"
    )


def _score(results: Sequence[Result]) -> Cell:
    counts = Counter(result.status for result in results)
    others = "".join(f", {count:,} {status}" for status, count in counts.items() if status != "pass")
    return (f"{counts['pass']:,}/{len(results):,}{others}" if results else "-"), _style_of(results)


def _print_ops(console: Console, report: Report, by_op: dict[str, list[Result]]) -> None:
    checks = {result.check for result in report.results}
    rows: list[list[Cell]] = []
    for op, results in by_op.items():
        row: dict[str, Cell] = {"op": op}
        for name in (
            *report.backends,
            *dict.fromkeys(r.backend for r in report.results if r.check == "races"),
        ):
            own = [r for r in results if r.backend == name and r.check != "gauntlet"]
            hashed = "determinism" if report.command == "check" else "parity"
            digests = [r.digest[:12] for r in own if r.check == hashed and r.digest]
            worst = min(
                (r.status for r in own), key=("fail", "error", "unsupported", "pass").index, default="-"
            )
            row[name] = " ".join([*digests, worst]), _style_of(own)
        if "law" in checks:
            row["laws held"] = _score([r for r in results if r.check == "law"])
        if "gauntlet" in checks:
            tried = [r for r in results if r.outcome in ("caught", "escaped")]
            row["defendants caught"] = _score(tried)
        rows += [list(row.values())] if rows else [list(row), list(row.values())]
    print_table(console, rows)
    say(console)


def _print_finding(console: Console, result: Result, lines: Iterable[tuple[str, str]], in_full: bool) -> str:
    """Prints a finding with its labelled lines, and gives those."""
    say(
        console,
        f"{result.status.upper()} {title(result)} on {result.backend}: {headline(result)}",
        "bold red",
    )
    told = []
    for label, text in lines:
        kept = text.splitlines()[: None if in_full or label == "trees" else _LINES_OF_A_MESSAGE]
        say(console, f"  {label:<10} " + f"\n{'':11}".join(kept))
        told += kept
    say(console)
    return "\n".join(told)


def print_findings(console: Console, results: Sequence[Result], verbose: bool = False, said: str = "") -> str:
    """Prints each cause once: its first finding in full, and which others share it. Gives their details.

    What is `said` already is left out.
    """
    findings, told = [result for result in results if is_finding(result)], []
    causes = by_cause(findings)
    kinds = grouped(findings, lambda r: f"{r.backend}, {kind_of_finding(r)}")
    if not verbose:
        # A broken device, and then one of each kind before a second of any.
        firsts = {id(group[0]) for group in kinds.values()}
        broken = sum(result.check == "startup" for result in findings)
        causes = sorted(causes, key=lambda group: id(group[0]) not in firsts)[
            : max(_FINDINGS_IN_FULL, broken)
        ]
    for first, *others in causes:
        lines = *(new_details(first, said) if said else details(first)), *_sharers(others if verbose else [])
        told.append(_print_finding(console, first, lines, in_full=verbose or first.check == "startup"))
    if not verbose and len(findings) > len(causes):
        say(
            console, f"{len(findings):,} findings in all; --verbose lists them, and --report FILE saves each:"
        )
        for label, group in sorted(kinds.items(), key=lambda item: -len(item[1]))[:_GROUPS_OF_FINDINGS]:
            ops = list(dict.fromkeys(result.op for result in group))
            more = f" and {len(ops) - 4} more ops" if len(ops) > 4 else ""
            say(console, f"  {len(group):>5,} {label}: {', '.join(ops[:4])}{more}")
        say(console)
    return "\n".join(told)


def _sharers(others: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """Names the further findings of one cause: for each check, its ops."""
    lines = []
    for check, own in grouped(others, lambda result: result.check).items():
        ops = [op + f" ({n})" * (n > 1) for op, n in Counter(one_line(r.op) or "-" for r in own).items()]
        lines += textwrap.wrap(f"{check}: {', '.join(ops)}", _WIDTH_OF_A_LIST, subsequent_indent="  ")
    if lines:
        yield "also", "\n".join([f"{len(others):,} more result(s) have this cause", *lines])


def _summary_row(result: Result) -> str:
    """Picks a result's row. Laws that rest on computed numbers, not on algebra, are counted apart."""
    apart = result.check == "law" and result.law in ("enclosure", "known-answer")
    return f"{result.law} law" if apart else result.check


def _print_summary(console: Console, every: Sequence[Result], with_hash: bool) -> None:
    by_check = grouped(every, _summary_row)
    tried = by_check.pop("gauntlet", [])
    names = list(dict.fromkeys(result.backend for results in by_check.values() for result in results))
    rows: list[list[Cell]] = [["passed", *names]]
    for check, results in by_check.items():
        rows.append([check, *(_score([r for r in results if r.backend == name]) for name in names)])
    if with_hash and (parity := by_check.get("parity")):
        digests = [[r.digest or "" for r in parity if r.backend == name] for name in names]
        rows.append(
            ["parity hash", *(digest_of_digests(each)[:16] if any(each) else "-" for each in digests)]
        )
    if by_check:
        print_table(console, rows)
    if rates := catch_rates(tried):
        print_table(console, rates)
    if tried:
        say(console, f"gauntlet: {outcome_counts(tried)}", _style_of(tried))


def _verdict_line(report: Report) -> str:
    statuses = Counter("unsettled" if is_unsettled(r) else r.status for r in report.results)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    return f"{report.verdict.upper()}: {'; '.join(filter(None, [counts, *caveats(report)]))}"

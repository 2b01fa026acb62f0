"""The parts that printed reports share: findings, warnings, devices, counts and the verdict."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from conformance.ops.digest import digest_of_digests
from conformance.report.kernel_summary import QUESTIONS
from conformance.report.results import Report, Result, is_finding
from conformance.report.views import tracing
from conformance.report.views.checking import drivers_in, warnings_told_once
from conformance.report.views.known import explanation, listings
from conformance.report.views.laws import catch_rates, is_unsettled, outcome_counts
from conformance.report.views.printing import Cell, print_table, say
from conformance.report.views.text import (
    by_cause,
    caveats,
    details,
    grouped,
    headline,
    kind_of_finding,
    new_details,
    one_line,
    title,
)

FINDINGS_IN_FULL = 2
GROUPS_OF_FINDINGS = 5
LINES_OF_A_LISTING = 20
_LINES_OF_A_MESSAGE = 6
_WIDTH_OF_A_LIST = 100
_STYLES = {"pass": "green", "as-expected": "cyan", "fail": "red", "incomplete": "yellow"}
_STYLES |= {"yes": "green", "no": "red", "not-shown": "yellow"}


def print_warnings(console: Console, report: Report, told: str) -> bool:
    """Prints the warnings that are not told yet, and says whether there were any."""
    warnings = warnings_told_once(report, told)
    for caution, places in warnings:
        where = "".join(f"{place}: " for place in places)
        say(console, f"warning: {where}{caution.message} [{caution.kind}]", "yellow")
    return bool(warnings)


def print_devices(console: Console, report: Report) -> None:
    drivers, lines = drivers_in(report), {}
    for name, device in report.backends.items():
        flags = f"; flags: {' '.join(device.flags)}" if device.flags else ""
        lines[name] = f"{device.name} ({device.kind}), {drivers[name]}{flags}"
    are_runs = tracing.is_trace(report)  # which mostly share a device
    for names in grouped(lines, lambda name: lines[name] if are_runs else name).values():
        say(console, f"{', '.join(names)}: {lines[names[0]]}")
    for missing in report.unavailable:
        say(console, f"{missing.backend}: unavailable: {missing.summary}", "yellow")


def print_known(console: Console, report: Report, verbose: bool) -> None:
    """Lists the new, changed and fixed failures apart, and on request the known ones."""
    if not (gate := report.known):
        return
    for label, mentions in listings(report, with_expected=verbose).items():
        style = {"known": "cyan", "undecided": "yellow"}.get(label, "red")
        say(console, f"{len(mentions):,} {label} failure(s):", f"bold {style}")
        shown = mentions[: None if verbose else LINES_OF_A_LISTING]
        for mention in shown:
            why = explanation(gate, mention)
            say(console, one_line(f"  {mention.name}" + f" ({why})" * bool(why)))
        if more := len(mentions) - len(shown):
            say(console, f"  and {more:,} more; --verbose lists them")
        say(console)


def print_answers(console: Console, report: Report) -> None:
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


def style_of(results: Sequence[Result]) -> str:
    return (
        "red"
        if any(map(is_finding, results))
        else ""
        if all(r.status == "pass" for r in results)
        else "yellow"
    )


def score(results: Sequence[Result]) -> Cell:
    counts = Counter(result.status for result in results)
    others = "".join(f", {count:,} {status}" for status, count in counts.items() if status != "pass")
    return (f"{counts['pass']:,}/{len(results):,}{others}" if results else "-"), style_of(results)


def print_finding(console: Console, result: Result, lines: Iterable[tuple[str, str]], in_full: bool) -> str:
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
        causes = sorted(causes, key=lambda group: id(group[0]) not in firsts)[: max(FINDINGS_IN_FULL, broken)]
    for first, *others in causes:
        lines = *(new_details(first, said) if said else details(first)), *_sharers(others if verbose else [])
        told.append(print_finding(console, first, lines, in_full=verbose or first.check == "startup"))
    if not verbose and len(findings) > len(causes):
        say(
            console, f"{len(findings):,} findings in all; --verbose lists them, and --report FILE saves each:"
        )
        for label, group in sorted(kinds.items(), key=lambda item: -len(item[1]))[:GROUPS_OF_FINDINGS]:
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


def print_summary(console: Console, every: Sequence[Result], with_hash: bool) -> None:
    by_check = grouped(every, _summary_row)
    tried = by_check.pop("gauntlet", [])
    names = list(dict.fromkeys(result.backend for results in by_check.values() for result in results))
    rows: list[list[Cell]] = [["passed", *names]]
    for check, results in by_check.items():
        rows.append([check, *(score([r for r in results if r.backend == name]) for name in names)])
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
        say(console, f"gauntlet: {outcome_counts(tried)}", style_of(tried))


def print_verdict(console: Console, report: Report) -> None:
    statuses = Counter("unsettled" if is_unsettled(r) else r.status for r in report.results)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    line = f"{report.verdict.upper()}: {'; '.join(filter(None, [counts, *caveats(report)]))}"
    say(console, line, f"bold {_STYLES[report.verdict]}")

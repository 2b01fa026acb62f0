"""A report for a person: the ops, the first findings, and a summary."""

from rich.console import Console

from conformance.report.results import Report, Result
from conformance.report.views import tracing
from conformance.report.views.builtins import builtin_notes
from conformance.report.views.checking import told_once
from conformance.report.views.fuzzing import fuzz_notes
from conformance.report.views.known import unexpected_results
from conformance.report.views.laws import law_notes
from conformance.report.views.printing import Cell, print_table, say
from conformance.report.views.sections import (
    print_answers,
    print_devices,
    print_findings,
    print_known,
    print_summary,
    print_verdict,
    print_warnings,
    score,
    style_of,
)
from conformance.report.views.soak import soak_notes
from conformance.report.views.sweeps import sweep_rows
from conformance.report.views.terminal_trace import print_trace
from conformance.report.views.text import grouped

_OPS_ALWAYS_LISTED = 12


def print_report(console: Console, report: Report, *, verbose: bool = False) -> None:
    if tracing.is_trace(report):
        print_trace(console, report, verbose)
        return
    # A built-in may have the id of an op, and is not that op.
    unlisted = ("startup",) if report.command == "builtins" else ("startup", "builtin")
    by_op = grouped([r for r in report.results if r.check not in unlisted], lambda result: result.op)
    if by_op and report.command == "sweep":
        print_table(console, list(sweep_rows(report)))
        say(console)
    elif by_op and report.command != "fuzz" and (verbose or len(by_op) <= _OPS_ALWAYS_LISTED):
        _print_ops(console, report, by_op)
    told = print_findings(console, told_once(unexpected_results(report)), verbose)
    print_known(console, report, verbose)
    print_warnings(console, report, told)
    for note in (
        *builtin_notes(report, verbose),
        *law_notes(report, verbose),
        *soak_notes(report),
        *fuzz_notes(report, verbose),
    ):
        say(console, note)
    print_devices(console, report)
    if report.results:
        say(console)
        print_summary(console, report.results, with_hash=report.command != "check")
    say(console)
    print_answers(console, report)
    print_verdict(console, report)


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
            row[name] = " ".join([*digests, worst]), style_of(own)
        if "law" in checks:
            row["laws held"] = score([r for r in results if r.check == "law"])
        if "gauntlet" in checks:
            tried = [r for r in results if r.outcome in ("caught", "escaped")]
            row["defendants caught"] = score(tried)
        rows += [list(row.values())] if rows else [list(row), list(row.values())]
    print_table(console, rows)
    say(console)

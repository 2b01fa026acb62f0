"""Certificates, verifications and comparisons for a person."""

from collections.abc import Sequence

from rich.console import Console

from conformance.backends.interface import UNDECLARED_NARROW
from conformance.commands.certify.comparing import Comparison, Pair
from conformance.commands.certify.document import Certificate
from conformance.commands.certify.summary import driver_lines, standing
from conformance.commands.certify.tracks import Grades, graded_tracks
from conformance.commands.certify.verifying import Verification
from conformance.report.results import GatedVerdict, Result
from conformance.report.views.printing import Cell, print_table, say
from conformance.report.views.sections import print_findings

_STYLES = {"certified": "green", "failed": "red", "held": ""}
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold yellow"}


def _print_grades(console: Console, certificate: Certificate, grades: Grades) -> None:
    rows: list[list[Cell]] = [["track", *grades]]
    for track in graded_tracks(certificate):
        rows.append([track, *((own[track], _STYLES.get(own[track], "yellow")) for own in grades.values())])
    if grades:
        print_table(console, rows)
    for name in grades if "narrow" in certificate.scope.tracks else ():
        if "narrow" not in certificate.report.backends[name].features:
            say(console, f"the track narrow was not tried on {name}: {UNDECLARED_NARROW}", "yellow")
    for library in certificate.libraries:
        source = f"source {library.sha256}" if library.sha256 else "of unknown source"
        say(
            console,
            f"covers the library {library.name} {library.version}, {source}: {', '.join(library.ops)}",
        )
    if grades and (globs := certificate.report.settings["ops"]):
        say(console, f"only the ops that match {', '.join(globs)} ran, so no track is complete", "yellow")
    for control in certificate.controls:
        effect = {
            "caught": f"caught, in {len(control.changed):,} result(s)",
            "no-effect": "no effect on this driver",
            "not-run": f"could not be run: {control.message}",
        }[control.outcome]
        say(console, f"control {control.loosen} on {control.backend}: {effect}")


def _print_standing(
    console: Console, certificate: Certificate, verdict: GatedVerdict, grades: Grades, tracks: Sequence[str]
) -> None:
    for line, tells_of_a_failure in driver_lines(certificate):
        say(console, line, "red" if tells_of_a_failure else "")
    is_spotless = {grade for own in grades.values() for grade in own.values()} == {"certified"}
    style = _VERDICT_STYLES["incomplete" if verdict == "pass" and not is_spotless else verdict]
    say(console, standing(certificate.level, verdict, grades, tracks), style)


def print_issued(
    console: Console, certificate: Certificate, verdict: GatedVerdict, tracks: Sequence[str]
) -> None:
    """Takes the verdict of the `tracks` that decide the exit status."""
    _print_grades(console, certificate, certificate.grades)
    _print_standing(console, certificate, verdict, certificate.grades, tracks)


def print_verification(console: Console, certificate: Certificate, found: Verification) -> None:
    for note in found.notes:
        say(console, f"note: {note}")
    if found.faults:
        for fault in found.faults:
            say(console, f"refused: {fault}", "red")
        say(console, "DOES NOT VERIFY: nothing in it can be relied on", "bold red")
        return
    issued = f"issued {certificate.issued} by suite {certificate.suite.version}"
    say(console, f"level {certificate.level}, seed {certificate.seed}, {issued}")
    for name, device in certificate.report.backends.items():
        say(console, f"{name}: {device.name} ({device.kind}), {device.driver}")
    _print_grades(console, certificate, found.grades)
    for cause in found.unchecked:
        say(console, f"incomplete: {cause}", "yellow")
    signer = {
        "checked": f"signed with the given key, {certificate.signer}",
        "unchecked": f"the signer is unchecked: give --public-key to learn whose key {certificate.signer} is",
        "unsigned": "it is unsigned, so the signer is unchecked: anyone could have written it",
    }[found.signer]
    say(console, f"the content is intact; {signer}", "" if found.signer == "checked" else "yellow")
    _print_standing(console, certificate, found.verdict, found.grades, found.settings.get("tracks", ()))


def _outcome(result: Result) -> str:
    return f"{result.backend} {(result.digest or '')[:12]} {result.diagnosis or result.status}"


def print_comparison(console: Console, comparison: Comparison) -> None:
    report = comparison.as_report()
    for name, device in report.backends.items():
        say(console, f"{name}: {device.name} ({device.kind}), {device.driver}")
    differing: dict[tuple[str, str, str], list[Pair]] = {}
    for pair in comparison.pairs:
        if pair.differs:
            differing.setdefault((pair.first.op, pair.first.backend, pair.second.backend), []).append(pair)
    rows = [
        [op, _outcome(pairs[0].first), _outcome(pairs[0].second), ", ".join(_checks(pairs))]
        for (op, *_), pairs in differing.items()
    ]
    if rows:
        say(console)
        print_table(console, [["op", "A", "B", "differs in"], *rows])
    print_findings(console, [r for r in report.results if r.picture and r.cases > 1])
    count, total = len({op for op, *_ in differing}), len({pair.first.op for pair in comparison.pairs})
    summary = f"{count:,} of {total:,} op(s) differ" if count else f"{total:,} op(s) have the same bytes"
    say(console)
    say(
        console,
        f"{report.verdict.upper()}: {'; '.join([summary, *report.unchecked])}",
        _VERDICT_STYLES[report.verdict],
    )


def _checks(pairs: list[Pair]) -> list[str]:
    return list(dict.fromkeys(pair.first.check for pair in pairs))

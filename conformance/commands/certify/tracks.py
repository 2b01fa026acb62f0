"""All of a certificate's tracks together: their grades, and the report that rests on those of `--track`."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import get_args

from conformance.backends.interface import UNDECLARED_NARROW
from conformance.backends.option_table import check_choice
from conformance.backends.receipts import Ledger
from conformance.commands.certify.document import Certificate, Grade, Track
from conformance.commands.certify.driver_grading import DriverGrader, graders_of
from conformance.commands.certify.grading import BackendGrader, absent_devices, assess, tracks_in
from conformance.commands.certify.scope import DRIVER_TRACKS
from conformance.report.results import OTHER_TRACK, Caution, Report, is_finding
from conformance.report.verdict import Findings, build_report

ALL = "all"

Grades = dict[str, dict[Track, Grade]]


def check_tracks(names: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        check_choice("--track", name, [*get_args(Track), ALL])
    return tuple(dict.fromkeys(names))


def graded_tracks(certificate: Certificate) -> list[Track]:
    return [*tracks_in(certificate.scope), *certificate.scope.driver]


def driver_graders(certificate: Certificate) -> list[DriverGrader]:
    reports = {track: record.report for track, record in certificate.driver.items()}
    return graders_of(certificate.scope, certificate.report, reports)


def grades_of(certificate: Certificate) -> Grades:
    """Works out every grade, and reads none that is stored."""
    grades = assess(certificate.scope, certificate.report, certificate.controls).grades
    for grader in driver_graders(certificate):
        grades[grader.backend][grader.track] = grader.grade()
    return grades


def failures_outside(grades: Grades, tracks: Sequence[Track]) -> list[Caution]:
    """Warns of each other track that failed, and of the driver's if they are too short to tell."""
    states = {"failed": "failed", "incomplete": "is incomplete"}
    return [
        Caution(
            OTHER_TRACK, f"the track {track} {states[grade]}, and this verdict does not rest on it", backend
        )
        for backend, own in grades.items()
        for track, grade in own.items()
        if track not in tracks and (grade == "failed" or (grade == "incomplete" and track in DRIVER_TRACKS))
    ]


def _not_tried(certificate: Certificate, names: Sequence[str], tracks: Sequence[Track]) -> Iterator[str]:
    """Names each chosen track that had nothing to pass. `all` means those that --op has left."""
    scope, report = certificate.scope, certificate.report
    for track in tracks:
        if track not in graded_tracks(certificate):
            yield f"the release that issued it had no track {track}"
        elif track not in scope.driver:
            ops = [*scope.tracks.get(track, ()), *scope.array_types.get(track, ())]
            if globs := report.settings["ops"]:
                ops = [op for op in ops if ":" not in op and any(fnmatchcase(op, glob) for glob in globs)]
            if not ops and (track in names or not globs):
                yield f"no op of the track {track} was tried"
            for name, device in report.backends.items() if ops and track == "narrow" else ():
                if "narrow" not in device.features:
                    yield f"the track narrow was not tried on {name}: {UNDECLARED_NARROW}"


def report_on(certificate: Certificate, names: Sequence[str]) -> Report:
    """Gives the report whose results and verdict are those of the named tracks, or else of the library's."""
    if not names:
        return certificate.report
    scope, main = certificate.scope, certificate.report
    tracks: list[Track] = [track for track in get_args(Track) if track in names or ALL in names]
    if ALL in names and not scope.array_types:  # `array` holds all that those would
        tracks = [track for track in tracks if track in names or not track.startswith("array-")]
    graders = {backend: BackendGrader(scope, main, backend) for backend in main.backends}
    reservations = [x for grader in graders.values() for x in grader.reservations(certificate.controls)]
    # A stored cause that belongs to no track, such as an interruption, holds back all of them.
    placed = {cause for cause, _ in reservations}
    findings = Findings(
        [r for r in main.results if r.backend not in graders or graders[r.backend].bears_on(r, tracks)],
        [*(cause for cause in main.unchecked if cause not in placed), *absent_devices(main)],
        failures_outside(grades_of(certificate), tracks),
    )
    findings.unchecked += [cause for cause, held_back in reservations if {*held_back} & {*tracks}]
    findings.unchecked += _not_tried(certificate, names, tracks)
    for grader in driver_graders(certificate):
        findings.unchecked += grader.reservations() if grader.track in tracks else ()
    ledger, missing = Ledger(), list(main.unavailable)
    ledger.merge(main.receipts)
    for track, record in certificate.driver.items():
        if track in tracks:
            findings.results += (r for r in record.report.results if r.backend in graders or is_finding(r))
            ledger.merge(record.report.receipts)
            missing += record.report.unavailable
    settings = main.settings | {"tracks": list(names)}
    return build_report(main.command, settings, findings, main.backends, missing, ledger.take())

"""What a certificate comes to, in the words that the terminal and the page share."""

from collections.abc import Iterator, Sequence

from conformance.commands.certify.document import Certificate, DriverTrack, Track
from conformance.commands.certify.driver_grading import DriverGrader
from conformance.commands.certify.scope import DRIVER_TRACKS, TRACKS
from conformance.commands.certify.tracks import Grades, driver_graders
from conformance.report.results import Result, is_finding

_NAMED = 8  # functions or kernels in a line
_THINGS: dict[DriverTrack, str] = {"builtins": "built-in function(s)", "compiler": "kernel(s)"}


def _briefly(results: Sequence[Result]) -> str:
    """Names each function once, with its types if it has several."""
    types: dict[str, list[str]] = {}
    for op in dict.fromkeys(result.op for result in results):
        name, _, t = op.partition(".")
        types.setdefault(name, []).append(t)
    names = [
        f"{name} ({len(own)} types)" if len(own) > 1 else ".".join(filter(None, [name, *own]))
        for name, own in types.items()
    ]
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


def _count(results: Sequence[Result]) -> str:
    return f"{len({result.op for result in results}):,}"


def _account(grader: DriverGrader) -> Iterator[str]:
    results = [result for result in grader.results if result.op]
    tried = f"{'a sample of ' * grader.is_a_sample}{_count(results)} {_THINGS[grader.track]}"
    if not grader.is_tried:
        yield "not tried, since the track has nothing for this backend"
    elif wrong := list(filter(is_finding, results)):
        yield f"THE DRIVER GOT {_count(wrong)} WRONG of {tried}: {_briefly(wrong)}"
    else:
        yield f"nothing wrong was found in {tried}" if results else "nothing ran"
    yield from (f"the device was lost ({r.reason})" for r in grader.results if not r.op)
    if undecided := [result for result in results if result.status == "unsupported"]:
        yield f"{_count(undecided)} unsupported"
    if results:
        yield from [f"{len(grader.missing()):,} required result(s) are missing"] * bool(grader.missing())
        yield from (f"{count:,} left out for lack of {need}" for need, count in grader.left_out().items())


def driver_lines(certificate: Certificate) -> list[tuple[str, bool]]:
    """Gives a line for each of the driver's tracks on each device, and whether it tells of a failure."""
    if not certificate.scope.driver:
        return [("the driver's built-ins and known miscompilations were not tried by that release", False)]
    return [
        (f"{grader.track} on {grader.backend}: {'; '.join(_account(grader))}", grader.grade() == "failed")
        for grader in driver_graders(certificate)
    ]


def driver_findings(certificate: Certificate) -> list[Result]:
    return [r for record in certificate.driver.values() for r in record.report.results if is_finding(r)]


def account_of(certificate: Certificate) -> list[str]:
    """Gives the last lines of `certify`, the standing first, for a certificate that verifies."""
    first = standing(certificate.level, certificate.verdict, certificate.grades)
    return [first, *(line for line, _ in driver_lines(certificate))]


def _with_grade(grades: Grades, grade: str) -> str:
    parts = []
    for backend, own in grades.items():
        tracks = [track for track in own if own[track] == grade]
        tracks = [track for track in tracks if not (track.startswith("array-") and "array" in tracks)]
        parts += [f"{', '.join(tracks)} on {backend}"] * bool(tracks)
    return "; ".join(parts)


def standing(level: str, verdict: str, grades: Grades, names: Sequence[str] = ()) -> str:
    """Says what is certified and what failed. `verdict` is that of the tracks in `names`."""

    def holds(tracks: Sequence[Track]) -> bool:
        return bool(grades) and all(own.get(t) == "certified" for own in grades.values() for t in tracks)

    earned, failed = _with_grade(grades, "certified"), _with_grade(grades, "failed")
    on = f" on --track {', '.join(names)}" * bool(names)
    library = [track for track in TRACKS if any(track in own for own in grades.values())]
    if level == "quick":
        line = f"NO CERTIFICATION: level quick is a smoke test; its verdict{on} is {verdict}"
    elif verdict != "pass" or not earned:
        line = f"NOT CERTIFIED: the verdict{on} at level {level} is {verdict}"
        line += f"; tracks earned: {earned}" * bool(earned)
    elif holds([*library, *DRIVER_TRACKS]):
        line = f"CERTIFIED at level {level}, on every track"
    elif holds(library):
        line = f"CERTIFIED at level {level}, on the library's tracks"
    else:
        line = f"CERTIFIED at level {level}, but not on every track; tracks earned: {earned}"
    of_drivers: Grades = {
        name: {t: x for t, x in own.items() if t in DRIVER_TRACKS} for name, own in grades.items()
    }
    short = _with_grade(of_drivers, "incomplete") if verdict == "pass" else ""
    return line + f"; FAILED: {failed}" * bool(failed) + f"; INCOMPLETE: {short}" * bool(short)

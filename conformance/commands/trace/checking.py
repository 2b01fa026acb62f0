"""Explains a launch that diverged: by running `check` on its saved case, or from its source alone."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from conformance.backends.interface import Device, Options
from conformance.backends.source import Source
from conformance.commands.check.lint import pointers_into
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.quoting import Quoter
from conformance.commands.check.request import request_for_file
from conformance.commands.check.subjects import SourceSubject
from conformance.commands.trace.build_options import loose_options
from conformance.commands.trace.captures import Captured
from conformance.commands.trace.cases import stem_of
from conformance.commands.trace.copies import Copies, NotSavable
from conformance.commands.trace.entries import Build, Launch
from conformance.commands.trace.naming import Naming
from conformance.commands.trace.suspects import (
    Suspect,
    lines_reading,
    of_drivers,
    of_strict_builds,
    of_timing,
)
from conformance.engine.request import Request
from conformance.engine.runner import run_plan
from conformance.report.results import Caution, Report, Result, is_finding
from conformance.report.verdict import Findings
from conformance.report.views.checking import message_of
from conformance.report.views.text import kind_of_finding
from conformance.support.errors import UsageError

MAX_READ_BYTES = 1 << 20  # of a source that is read with no compiler having taken it here

_SUSPECTS_TOLD = 4
_PLACES_TOLD = 3
_UNSET_READ = re.compile(r"the kernel reads bytes of (.+) that were never set")
# The remedy for each fault that `check` finds. One that comes earlier may be the cause of the later ones.
_REMEDIES = {
    "overrun": "keep each access within its buffer, or make the buffer longer",
    "crash": "look for an index or a pointer that is out of range",
    "hang": "look for a loop that does not end, or for a wait on another group",
    "divergent-barrier": "have every thread of a group reach the same barriers",
    "data-race": "put a barrier between the two accesses, make them atomic, or give each its own place",
    "uninitialised": "set that memory before it is read",
    "order": "derive each result's place from the thread's id, or sort the results afterwards",
    "repeat": "look for accesses of different threads that nothing orders",
    "miscompile": "rule out undefined behaviour, and then report the case to the driver's maker",
    "backend": "keep to one driver, or narrow the case down to the operation that differs",
}


class Explanation(NamedTuple):
    findings: Findings
    backends: dict[str, Device]
    diagnosis: str | None
    cause: str  # the kernel's lines and the fault; empty if there is no diagnosis
    remedy: str
    command: str  # that checks the saved case


def checked(
    captured: Captured, case: Path, options: Options, *, across_drivers: bool, is_kept: bool = True
) -> Explanation:
    """Runs `check` on a launch's saved case. `across_drivers` says that the runs had different drivers.

    Unless the case `is_kept`, its files are not named, and no command is given.
    """
    launch, build = captured.launch, captured.build
    command = Request("check", paths=(case,), options=options).command_line() * is_kept
    try:
        copies = Copies(build, launch.name, stem_of(captured), captured.folders)
        request = request_for_file(case, options=options, is_hurried=True)
        report = run_plan(CheckPlan(request, SourceSubject(request)))
    except (UsageError, NotSavable) as error:
        unchecked = [f"launch {captured.place} ({launch.name}) could not be checked: {error}"]
        guess = suspected(launch, build, across_drivers=across_drivers)
        guess.findings.unchecked += unchecked
        return guess._replace(command=command)
    findings = Findings(
        [
            replace(r, launch=captured.place, reproduce=command if r.reproduce and is_kept else None)
            for r in report.results
        ],
        [f"in the check of launch {captured.place} ({launch.name}), {why}" for why in report.unchecked],
        [*report.warnings, *loose_options(build), *_left_out(build)],
        answers=report.answers or (),
        excerpts=report.excerpts or (),
    )
    if not any(r.cases or (r.op and is_finding(r)) for r in report.results):  # as with no driver
        guess = suspected(launch, build, across_drivers=across_drivers)
        return guess._replace(findings=findings, backends=report.backends, command=command)
    source = copies.source_in(case.parent)
    suspects = _found(report, source, launch, build, across_drivers)
    names = {
        name: str(case.parent / name) if is_kept else f"<source-of-{launch.name}>" for name in copies.files
    }
    naming = Naming(case.parent, copies.files, names)
    return _explanation(findings, suspects, source, naming)._replace(
        backends=report.backends, command=command
    )


def suspected(launch: Launch, build: Build, *, across_drivers: bool) -> Explanation:
    """Reads a launch's source for likely causes. Nothing is run, and no file that it names is opened."""
    findings = Findings(warnings=loose_options(build))
    size = sum(len(text) for unit in build.units for text in (unit.source, *unit.headers.values()))
    try:
        if size > MAX_READ_BYTES:
            raise NotSavable(f"its source is longer than {MAX_READ_BYTES >> 20} MiB")
        copies = Copies(build, launch.name, "source", is_foreign=True)
    except NotSavable as error:
        findings.warnings.append(Caution("source", f"{launch.name} was not read for a cause: {error}"))
        return Explanation(findings, {}, None, "", "", "")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name, copy in copies.files.items():
            (folder / name).write_bytes(copy.text.encode())
        source = copies.source_in(folder)
        findings.warnings[:0] = cautions = list(pointers_into(source))
        suspects = of_timing(cautions)
        suspects += of_drivers(source, launch, build, cautions, is_measured=False) if across_drivers else []
        names = dict.fromkeys(copies.files, "<options>")
        return _explanation(findings, suspects, source, Naming(folder, copies.files, names))


def _left_out(build: Build) -> list[Caution]:
    option = "-cl-single-precision-constant"
    message = f"the program is built with {option} and the case is not, so its constants may be wider"
    return [Caution("compiler", message)] * any(option in unit.options for unit in build.units)


def _found(report: Report, source: Source, launch: Launch, build: Build, across: bool) -> list[Suspect]:
    """Gives the cause of the gravest failure, or else what the strict build or luck may have hidden."""
    ranks = {kind: rank for rank, kind in enumerate(_REMEDIES)}
    failures = sorted(
        (r for r in report.results if is_finding(r) and r.op and (across or r.check != "parity")),
        key=lambda r: (ranks.get(kind_of_finding(r), len(ranks)), r.check != "races"),
    )
    atomics = of_timing(report.warnings)
    parities = [result for result in report.results if result.check == "parity"]
    if not across:
        hidden = []
    elif any(map(is_finding, parities)):  # strict builds differ, so no loosening is needed to explain it
        hidden = of_strict_builds(report.warnings)
    else:
        hidden = of_drivers(source, launch, build, report.warnings, is_measured=bool(parities))
    if not failures or (failures[0].diagnosis == "backend" and (atomics or hidden)):
        return atomics + hidden
    if _are_behind(atomics, failures[0]):
        return atomics
    # A race that only the detector saw need not be what changed the bytes.
    is_steady = all(result.check != "determinism" for result in failures)
    return [_of_failure(failures[0], source), *(atomics + hidden if is_steady else ())]


def _are_behind(atomics: Sequence[Suspect], failure: Result) -> bool:
    """Says whether float atomics explain a failure. A loop that swaps races with its own first read."""
    if not atomics or failure.diagnosis != "data-race":
        return bool(atomics) and failure.diagnosis in ("repeat", "order")
    lines = [re.escape(Path(place).name) for suspect in atomics for place in suspect.places]
    _, *races = message_of(failure).splitlines()
    return all(re.search(rf"(?:{'|'.join(lines)})\b", race) for race in races)


def _of_failure(failure: Result, source: Source) -> Suspect:
    kind, message = kind_of_finding(failure), message_of(failure)
    if read := _UNSET_READ.search(message):
        places = lines_reading(source, re.findall(r"'(\w+)'", read[1]))
        remedy = f"fill {read[1]} before the launch, or have the kernel write it before reading it"
        return Suspect(kind, places, read[0], remedy)
    return Suspect(kind, (), message, _REMEDIES.get(kind) or failure.next_step or "")


def _explanation(
    findings: Findings, suspects: Sequence[Suspect], source: Source, naming: Naming
) -> Explanation:
    if not suspects:
        findings.excerpts = findings.excerpts or Quoter([source]).excerpts([], findings.warnings)
        return Explanation(naming.throughout(findings), {}, None, "", "", "")
    told = suspects[:_SUSPECTS_TOLD]
    lines = [f"{', '.join(s.places[:_PLACES_TOLD])}: {s.fault}" if s.places else s.fault for s in told]
    quoted = {naming.named(place) for excerpt in findings.excerpts for place in excerpt.places}
    said = [Caution(s.diagnosis, s.fault, place=place) for s in told for place in s.places[:_PLACES_TOLD]]
    unquoted = [caution for caution in said if naming.named(caution.place or "") not in quoted]
    findings.excerpts = (*Quoter([source]).excerpts([], unquoted), *findings.excerpts)
    remedy = "\n".join(dict.fromkeys(filter(None, (s.remedy for s in told))))
    return Explanation(
        naming.throughout(findings), {}, told[0].diagnosis, naming.named("\n".join(lines)), remedy, ""
    )

"""Adds to a divergence what `check` makes of its launch."""

import re
from pathlib import Path

from msgspec.structs import replace

from conformance.backends.interface import Device
from conformance.commands.trace.blaming import is_across_drivers
from conformance.commands.trace.captures import Captured, read_captures
from conformance.commands.trace.cases import NotSavable, save_case
from conformance.commands.trace.checking import Explanation, suspected
from conformance.commands.trace.comparing import Comparison
from conformance.commands.trace.entries import Build, Launch
from conformance.commands.trace.records import read_entries
from conformance.commands.trace.steps import inputs_of
from conformance.engine.request import shell_word
from conformance.report.results import Caution, Result
from conformance.report.verdict import Findings
from conformance.report.views.tracing import SAVED

_OF_THE_KERNEL = ("repeat", "backend", "crash")
_ATOMIC = re.compile(r"cmpxchg|compare_exchange|atomic_fetch_(add|sub)")
_MOST_KERNELS_READ = 16


def launch_to_explain(comparison: Comparison) -> Launch | None:
    entry = comparison.cause and comparison.cause.entry
    return entry if isinstance(entry, Launch) and entry.api == "opencl" else None


def capture_in(record: Path, launch: Launch, place: int | None) -> Captured | None:
    """Finds a launch's data by its inputs, or else by its place, since a host's inputs may never recur."""
    nearest = None
    for captured in read_captures(record):
        if inputs_of(captured.launch) == inputs_of(launch):
            return captured._replace(place=captured.place if place is None else place)
        if (captured.place, captured.launch.name) == (place, launch.name):
            nearest = captured
    return nearest


def saved(captured: Captured, folder: Path, findings: Findings) -> Path | None:
    try:
        return save_case(captured, folder)
    except NotSavable as error:
        not_explained(findings, f"it cannot be saved as a case: {error}")
        return None


def not_explained(findings: Findings, cause: str) -> None:
    findings.warnings.append(Caution("not-checked", f"`check` was not run on the launch, as {cause}"))


def merge(findings: Findings, devices: dict[str, Device], explanation: Explanation) -> None:
    own = explanation.findings
    findings.results += own.results
    findings.warnings = list(dict.fromkeys([*findings.warnings, *own.warnings]))
    findings.excerpts += own.excerpts
    devices |= explanation.backends


def _reworded(result: Result, explanation: Explanation) -> Result:
    told = str(result.message)
    if not explanation.diagnosis:
        return result
    if result.diagnosis == "host":
        also = "if the kernel does not read what differs, the cause may be its own"
        return replace(result, message=f"{told}\n{also}:\n{explanation.cause}")
    if result.reason == "crash":
        remedy = result.next_step or explanation.remedy or None
        return replace(result, message=f"{told}\n{explanation.cause}", next_step=remedy)
    if result.diagnosis not in _OF_THE_KERNEL:
        return result
    message = f"{told.splitlines()[0]}\n{explanation.cause}"
    return replace(
        result, diagnosis=explanation.diagnosis, message=message, next_step=explanation.remedy or None
    )


def explain(comparison: Comparison, explanation: Explanation) -> None:
    """Rewords the first result. The verdict rests on the runs, so a `check` that fell short only warns."""
    findings = comparison.findings
    findings.answers = explanation.findings.answers
    findings.warnings += [Caution("not-checked", cause) for cause in explanation.findings.unchecked]
    findings.results[0] = replace(
        _reworded(findings.results[0], explanation), reproduce=explanation.command or None
    )


def warn_of_luck(comparison: Comparison) -> None:
    """Points at the float atomics of a program that passed, since a quiet machine may keep to one order."""
    builds, read = dict[str, Build](), set[tuple[str, str]]()
    for entry in read_entries(comparison.sides[0].path):
        if isinstance(entry, Build) and any(_ATOMIC.search(unit.source) for unit in entry.units):
            builds[entry.id] = entry
        elif isinstance(entry, Launch) and entry.build in builds and (entry.build, entry.name) not in read:
            read.add((entry.build, entry.name))
            found = suspected(entry, builds[entry.build], across_drivers=False).findings.warnings
            comparison.findings.warnings += [
                replace(caution, message=f"{entry.name} may have agreed by luck: {caution.message}")
                for caution in found
                if caution.kind == "float-atomic"
            ]
            if len(read) >= _MOST_KERNELS_READ:
                return


def explain_from_the_source(comparison: Comparison, devices: dict[str, Device], first: int = 0) -> None:
    """Points at the lines that may be behind each cause from this one on, with no data and no device."""
    findings, across = comparison.findings, is_across_drivers(comparison.sides)
    for place, cause in list(enumerate(comparison.causes))[first:]:
        if not (isinstance(launch := cause.entry, Launch) and cause.diagnosis in _OF_THE_KERNEL):
            continue
        if (build := cause.side.build(launch.build)) and build.units:
            merge(findings, devices, explanation := suspected(launch, build, across_drivers=across))
            guess = explanation._replace(cause=f"not tried, but likely:\n{explanation.cause}")
            findings.results[place] = _reworded(findings.results[place], guess)


def explain_records(comparison: Comparison, devices: dict[str, Device], folder: Path | None) -> None:
    """Explains two saved records. They may come from anywhere, so their kernels are saved and never run."""
    explain_from_the_source(comparison, devices)
    findings, launch, cause = comparison.findings, launch_to_explain(comparison), comparison.cause
    if not cause:
        warn_of_luck(comparison)
    if not (launch and cause and (folder or cause.diagnosis in _OF_THE_KERNEL)):
        return
    found = (
        capture_in(side.path, launch, cause.place) for side in dict.fromkeys((cause.side, *comparison.sides))
    )
    if not (captured := next(filter(None, found), None)):
        again = f"record the run again with `--data {cause.place}`, and give `compare` a folder with --save"
        not_explained(findings, f"neither record holds its data; {again}")
    elif not folder:
        not_explained(findings, "`compare` runs no kernel; --save DIR writes it as a case")
    elif case := saved(captured, folder, findings):
        findings.measures[SAVED] = [str(case)]
        command = f"python -m conformance check {shell_word(str(case))}"
        findings.results[0] = replace(findings.results[0], reproduce=command)

"""Compares two recorded runs, and gives the results."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from conformance.backends.interface import Device
from conformance.commands.trace.aligning import Alignment, Row, align
from conformance.commands.trace.blaming import Blame, blame, entries_of, input_differences
from conformance.commands.trace.entries import ENDED, Launch
from conformance.commands.trace.sides import Side
from conformance.commands.trace.spreading import timeline_of
from conformance.report.outcomes import Errored, Failed, Passed, result_of
from conformance.report.results import Caution
from conformance.report.verdict import Findings
from conformance.report.views.tracing import CHECK

_MOST_CAUSES = 8
_MOST_ABSORBED = 4
_NOTHING_LAUNCHED = (
    "the program launched nothing that could be seen. OpenCL must go through a loader that takes layers "
    "(ocl-icd 2.3 or later, or Khronos's), and PyTorch needs --torch"
)


@dataclass
class Comparison:
    sides: tuple[Side, Side]
    findings: Findings
    causes: list[Blame]  # of the first results

    @property
    def cause(self) -> Blame | None:
        return next(iter(self.causes), None)


def compare_runs(first: Side, other: Side) -> Comparison:
    sides, alignment = (first, other), align(first, other)
    differences = [row for row in alignment.rows if row.state != "same"]
    counts = Counter(row.step.name for row in differences)
    causes = [blame(sides, row) for row in _causes(differences)]
    causes += islice(filter(None, map(_crash, sides)), 1)
    project = partial(result_of, check=CHECK, backend=other.name, oracle="first-run", subject=first.name)
    results = []
    for cause in causes:
        name = cause.entry.name if isinstance(cause.entry, Launch) else cause.entry.call
        found = Failed(diagnosis=cause.diagnosis, message=cause.message, next_step=cause.remedy or None)
        if cause.diagnosis == "crash":
            found = Errored(reason="crash", message=found.message, next_step=found.next_step)
            results.append(project(found, op=name, launch=cause.place, backend=cause.side.name))
        else:
            found = replace(found, cases=counts[name] + alignment.agreed[name], mismatches=counts[name])
            results.append(project(found, op=name, launch=cause.place))
    results += [
        project(Passed(cases=count, digest=other.digest_of(name)), op=name)
        for name, count in alignment.agreed.items()
        if name not in counts and count == first.kernels[name] == other.kernels[name]
    ]
    unchecked = [*first.shortfalls(), *other.shortfalls()]
    if not (unchecked or first.launches or other.launches):
        unchecked.append(_NOTHING_LAUNCHED)
    elif not (unchecked or first.has_bytes or other.has_bytes):
        unchecked.append("no launch and no read has memory that was written, so no bytes were compared")
    warnings = list(dict.fromkeys([*first.cautions, *other.cautions, *_cautions(sides, alignment)]))
    findings = Findings(results, unchecked, warnings, timeline=timeline_of(first, other, alignment))
    return Comparison(sides, findings, causes)


def _causes(differences: list[Row]) -> list[Row]:
    """Picks the first difference, and then each further kernel that makes one of its own."""
    firsts = {row.step.name: row for row in differences[:1]}
    for row in differences:
        if row.state == "origin" and len(firsts) < _MOST_CAUSES:
            firsts.setdefault(row.step.name, row)
    return list(firsts.values())


def _crash(side: Side) -> Blame | None:
    """Blames a launch in which the program died or the driver failed, unless the run was stopped."""
    if not (side.unfinished and side.end) or side.end.interruption:
        return None
    place, launch = side.unfinished
    if side.end.status >= 0 and launch.failure == ENDED:
        return None
    message, remedy = f"it did not finish: {launch.failure}", ""
    if unset := [argument.name for argument in launch.arguments if argument.has_unset]:
        message += f"\nnobody had written some of {', '.join(unset)}, so that held poison"
        remedy = "If the program counts on new buffers being zero, fill them. --zero-fill looks past this."
    return Blame("crash", message, remedy, side, launch, place)


def _cautions(sides: tuple[Side, Side], alignment: Alignment) -> Iterator[Caution]:
    headers = [side.header for side in sides if side.header]
    if len({header.id for header in headers}) == 1:
        yield Caution("same-run", "both records are of one and the same run, so they could only agree")
    if any(header.zero_fill for header in headers):
        yield Caution("zero-fill", "new buffers were filled with zeros, so a read of unset bytes went unseen")
    if alignment.is_reordered and all(row.state == "same" for row in alignment.rows):
        yield Caution(
            "order", "the same launches gave the same bytes, but the host made them in another order"
        )
    differing = {row.step.is_read for row in alignment.rows if row.state != "same"}
    if sides[0].is_threaded and differing == {False} and all(row.state != "origin" for row in alignment.rows):
        words = "no read by the host differs, so threads may only have taken other turns at a buffer"
        yield Caution("threads", f"{words}; trace it with one thread")
    for name, row in islice(alignment.absorbed.items(), _MOST_ABSORBED):
        first, other = entries_of(sides, row)
        if isinstance(first, Launch) and isinstance(other, Launch):
            why = next(input_differences(sides, row, first, other), "its inputs differ")
            words = f"launch {row.step.launch}, of {name}, left the same bytes in both runs, although {why}"
            yield Caution("inputs", words, place=first.place or None)


def devices_of(sides: list[Side]) -> dict[str, Device]:
    """Names each run's device. Any further one has a number too."""
    return {
        side.name + f" #{number + 1}" * bool(number): device
        for side in sides
        for number, device in enumerate(side.devices)
    }

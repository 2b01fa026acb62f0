"""A soak's statistics in words, for the report and the live monitor alike."""

from collections.abc import Iterator
from typing import NamedTuple

from conformance.report.results import Report
from conformance.report.soak_summary import Failures, Memory, SoakSummary, Timing

_CYCLES_NAMED = 5


def _some(cycles: tuple[int, ...]) -> str:
    more = ", ..." * (len(cycles) > _CYCLES_NAMED)
    return f"cycle{'s' * (len(cycles) > 1)} {', '.join(map(str, cycles[:_CYCLES_NAMED]))}{more}"


def failure_words(failures: Failures) -> str:
    return f"{failures.pattern}, {failures.count:,} in all, in {_some(failures.first_cycles)}"


def timing_words(timing: Timing) -> str:
    words = f"mean {timing.mean:.3f} s, maximum {timing.maximum:.3f} s, variation {timing.variation:.0%}"
    if timing.anomalies:
        words += f"; ANOMALY: {timing.anomalies:,} unusually slow ({_some(timing.first_anomalies)})"
    if timing.slowdown:
        words += f"; SLOWING: the last quarter takes {timing.slowdown:g} times as long as the first"
    return words


def memory_words(memory: Memory) -> str:
    words = f"{memory.last:,.0f} MiB, peak {memory.peak:,.0f}, growth {memory.growth:+,.1f}"
    return words + "; LEAK: it keeps growing" * memory.leak


class SoakLine(NamedTuple):
    label: str
    words: str
    trace: tuple[float, ...] = ()


def soak_lines(report: Report) -> Iterator[SoakLine]:
    if not isinstance(soak := report.soak, SoakSummary):
        return
    totals = f"{soak.cycles:,} in {soak.seconds:,.1f} s, of which {soak.failed_cycles:,} failed"
    yield SoakLine("cycles", totals)
    for name, failures in soak.failures.items():
        yield SoakLine(f"failures on {name}", failure_words(failures))
    if soak.timing:
        yield SoakLine("cycle time", timing_words(soak.timing), soak.timing.trace)
    for name, memory in soak.memory.items():
        yield SoakLine(f"memory of {name}", memory_words(memory), memory.trace)


def soak_notes(report: Report) -> Iterator[str]:
    return (f"{line.label}: {line.words}" for line in soak_lines(report))


def soak_flags(report: Report) -> list[str]:
    if not isinstance(soak := report.soak, SoakSummary):
        return []
    raised = {
        "ANOMALY": soak.timing and soak.timing.anomalies,
        "SLOWING": soak.timing and soak.timing.slowdown,
        "LEAK": any(memory.leak for memory in soak.memory.values()),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]

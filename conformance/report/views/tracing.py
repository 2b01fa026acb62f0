"""The wording and the geometry that the views share for a traced program."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conformance.report.results import Report, Result, is_finding
from conformance.report.timeline import MAX_MOMENTS, MAX_STRETCHES, Moment, State, Stretch, Timeline

CHECK = "trace"
SAVED = "saved"  # the measure that lists the files which were saved

# Each state's name and meaning. The first that a stretch has is the one that stands for it.
STATES: dict[State, tuple[str, str]] = {
    "origin": ("cause", "the inputs agree and the outputs differ"),
    "unpaired": ("one run", "only one of the runs has it"),
    "differs": ("differs", "its inputs differ already"),
    "same": ("same", "the bytes agree"),
}

_NARROWEST = 0.5  # percent of the picture's width, so that one step in a million shows
_LOWEST = 0.3  # of a lane's height


def is_trace(report: Report) -> bool:
    return isinstance(report.timeline, Timeline) or any(r.check == CHECK for r in report.results)


def causes_in(report: Report) -> list[Result]:
    return [result for result in report.results if result.check == CHECK and is_finding(result)]


def saved_files(report: Report) -> list[str]:
    saved = report.measures.get(SAVED)
    return [path for path in saved if isinstance(path, str)] if isinstance(saved, list | tuple) else []


def _launches(count: int) -> str:
    return f"{count:,} launch{'es' * (count != 1)}"


def _reads(count: int) -> str:
    return f"{count:,} read{'s' * (count != 1)} by the host"


def headline_of_cause(result: Result) -> str:
    step = "what the host read" if result.launch is None else "this launch"
    words = f"{step} differs from {result.subject or 'the first run'}"
    if result.launch is not None and result.mismatches > 1:
        words += f" ({result.mismatches:,} of the {_launches(result.cases)} of that name do)"
    return words


def agreement(report: Report) -> Iterator[str]:
    """Says, for each later run, how much gave the same bytes throughout."""
    passes: dict[tuple[str | None, str], list[Result]] = {}
    for result in report.results:
        if result.check == CHECK and result.status == "pass":
            passes.setdefault((result.subject, result.backend), []).append(result)
    is_torch = any(device.driver.startswith("PyTorch") for device in report.backends.values())
    noun = "operator" if is_torch else "kernel"
    for (first, later), own in passes.items():
        count = len({result.op for result in own})
        what = f"{_launches(sum(result.cases for result in own))} of {count:,} {noun}{'s' * (count != 1)}"
        yield f"{what} gave the same bytes in {first or 'the first run'} and {later}"


def offer(report: Report) -> str:
    """Says what a further `trace` of an OpenCL program would add."""
    if report.command != "trace" or report.settings.get("torch"):
        return ""
    if report.verdict == "pass" and not report.settings.get("check_all"):
        return "a kernel can agree by luck; --check-all runs `check` on each one, with its real inputs"
    is_of_a_launch = any(cause.launch is not None for cause in causes_in(report))
    return "--save DIR keeps the launch as a case for `check`" * (is_of_a_launch and not saved_files(report))


def has_diverged(timeline: Timeline) -> bool:
    return bool(timeline.launches_differing or timeline.reads_differing)


def spread(timeline: Timeline) -> str:
    """Counts the launches and the reads that differ."""
    (first, later), (ours, theirs) = timeline.runs, timeline.launches
    verb = "differs" if timeline.launches_differing == 1 else "differ"
    if ours == theirs >= timeline.launches_differing:
        words = f"{timeline.launches_differing:,} of {_launches(ours)} {verb}"
    else:
        words = f"{_launches(timeline.launches_differing)} {verb} ({first} has {ours:,}, {later} {theirs:,})"
    return words + f", and {timeline.reads_differing:,} of {_reads(timeline.reads)}" * bool(timeline.reads)


class Row(NamedTuple):
    """A moment, as a table shows it."""

    launches: tuple[str, str]
    name: str
    state: State
    outputs: str
    place: str
    is_first: bool  # the first divergence


def rows_of(timeline: Timeline) -> list[Row]:
    moments = timeline.moments[:MAX_MOMENTS]
    first = next((at for at, moment in enumerate(moments) if moment.state != "same"), None)
    return [
        Row((_cell(m, 0), _cell(m, 1)), m.name, m.state, ", ".join(m.outputs[:16]), m.place, at == first)
        for at, m in enumerate(moments)
    ]


def _cell(moment: Moment, run: int) -> str:
    launch = moment.launches[run]
    return "-" if launch is None else "read" if moment.is_read else str(launch)


def _steps(stretch: Stretch) -> int:
    return stretch.same + stretch.origin + stretch.differs + stretch.unpaired


def merged(stretches: Sequence[Stretch], most: int) -> list[Stretch]:
    """Joins neighbours until there are at most so many, and leaves out the empty."""
    kept = [stretch for stretch in stretches if _steps(stretch)]
    size = max(1, -(-len(kept) // most))
    return [
        Stretch(kept[at].launch, **{s: sum(getattr(one, s) for one in kept[at : at + size]) for s in STATES})
        for at in range(0, len(kept), size)
    ]


def worst_state(stretch: Stretch) -> State:
    return next(state for state in STATES if getattr(stretch, state))


class Bar(NamedTuple):
    """The steps of one state in one stretch. Lengths are percentages of a lane's width and height."""

    left: float
    width: float
    height: float
    launch: int
    steps: int


class Lanes(NamedTuple):
    bars: dict[State, list[Bar]]
    totals: dict[State, int]
    first: float | None  # where the first stretch that holds a divergence begins


def lanes_of(timeline: Timeline) -> Lanes:
    """Lays the steps out from left to right, in a lane for each state."""
    stretches = merged(timeline.stretches, MAX_STRETCHES)
    whole, done, first = sum(map(_steps, stretches)), 0, None
    bars: dict[State, list[Bar]] = {state: [] for state in STATES}
    for stretch in stretches:
        steps = _steps(stretch)
        width = max(100 * steps / whole, _NARROWEST)
        left = round(min(100 * done / whole, 100 - width), 4)
        for state in STATES:
            if count := getattr(stretch, state):
                height = round(100 * max(count / steps, _LOWEST))
                bars[state].append(Bar(left, round(width, 4), height, stretch.launch, count))
        if first is None and steps > stretch.same:
            first = left
        done += steps
    return Lanes(bars, {state: sum(bar.steps for bar in own) for state, own in bars.items()}, first)

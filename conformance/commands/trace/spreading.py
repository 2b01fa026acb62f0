"""Sums up how far a difference spreads through two aligned runs."""

from collections import Counter

from conformance.commands.trace.aligning import ROWS_OF_CONTEXT, Alignment, Row
from conformance.commands.trace.blaming import differing_outputs
from conformance.commands.trace.entries import Launch, Transfer
from conformance.commands.trace.sides import Side
from conformance.report.timeline import MAX_MOMENTS, MAX_STRETCHES, Moment, Stretch, Timeline


def timeline_of(first: Side, other: Side, alignment: Alignment) -> Timeline:
    differences = Counter(row.step.is_read for row in alignment.rows if row.state != "same")
    return Timeline(
        runs=(first.name, other.name),
        launches=(first.launches, other.launches),
        launches_differing=differences[False],
        reads=alignment.early_reads + sum(row.step.is_read for row in alignment.rows),
        reads_differing=differences[True],
        stretches=_stretches(alignment),
        moments=_moments(first, other, alignment),
    )


def _stretches(alignment: Alignment) -> tuple[Stretch, ...]:
    early, rows = alignment.early, alignment.rows
    total = len(early) + len(rows)
    length, launch, stretches = max(1, -(-total // MAX_STRETCHES)), 0, []
    for start in range(0, total, length):
        own = rows[max(0, start - len(early)) : max(0, start + length - len(early))]
        counts = Counter[str](row.state for row in own)
        counts["same"] += len(early[start : start + length])
        placed = (step.launch for row in own if (step := row.steps[0]))
        launch = early[start] if start < len(early) else next(placed, launch)
        stretches.append(Stretch(launch, **counts))
    return tuple(stretches)


def _moments(first: Side, other: Side, alignment: Alignment) -> tuple[Moment, ...]:
    rows = [*alignment.context, *alignment.rows]
    if (start := next((n for n, row in enumerate(rows) if row.state != "same"), None)) is None:
        return ()
    rows = rows[max(0, start - ROWS_OF_CONTEXT) :][:MAX_MOMENTS]
    entries = [
        side.entries({number for row in rows if (number := row.numbers[place]) is not None})
        for place, side in enumerate((first, other))
    ]
    return tuple(
        _moment(row, [own[n] for own, n in zip(entries, row.numbers, strict=True) if n is not None])
        for row in rows
    )


def _moment(row: Row, entries: list[Launch | Transfer]) -> Moment:
    (left, right), launches = row.steps, [entry for entry in entries if isinstance(entry, Launch)]
    outputs = differing_outputs(*launches) if len(launches) == 2 else ()
    places = left.launch if left else None, right.launch if right else None
    return Moment(row.step.name, row.state, places, row.step.is_read, outputs, entries[0].place)

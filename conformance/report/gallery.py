"""Chooses which failures keep their pictures, so that a report stays small however many there are."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from conformance.report.results import Result

PICTURE_BYTES = 1 << 20  # in one report


def varied_first(results: Sequence[Result]) -> list[int]:
    """Positions, with one result of each kind and op before a second of any."""
    seen: Counter[object] = Counter()
    ranks = []
    for r in results:
        kind = r.backend, r.check, r.diagnosis or r.reason, r.picture and r.picture.over
        seen.update([kind, r.op])
        ranks.append(seen[kind] + seen[r.op])
    return sorted(range(len(results)), key=ranks.__getitem__)


def with_few_pictures(results: Sequence[Result]) -> tuple[Result, ...]:
    kept, room = list(results), PICTURE_BYTES
    if sum(r.picture.weight for r in results if r.picture) > room:
        for position in varied_first(results):
            if picture := results[position].picture:
                room -= picture.weight
                if room < 0:
                    kept[position] = replace(results[position], picture=None)
    return tuple(kept)

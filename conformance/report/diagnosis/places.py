"""Faults that show in where the wrong elements lie, or in when they appear."""

from typing import NamedTuple

import numpy as np

from conformance.ops.ir.types import Array, bits_of
from conformance.report.diagnosis.output import Output, mostly
from conformance.report.pictures.scales import numbers_of

_WARPS = (32, 64)
_PERIODS = (*range(2, 65), 96, 128, 192, 256, 512, 1024)
_TILES = (4, 8, 12, 16, 24, 32, 64)
_LEAST_REPEATS = 3


class _Rhythm(NamedTuple):
    period: int
    lanes: Array  # whether each place in the period goes wrong

    @property
    def at_the_edges(self) -> bool:
        places = np.flatnonzero(self.lanes)
        depth = np.minimum(places, self.period - 1 - places).max()
        return bool(4 * len(places) <= self.period + 4 and depth < len(places))

    def __str__(self) -> str:
        places = np.flatnonzero(self.lanes)
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        spelled = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
        return f"{', '.join(spelled[:6])}{', ...' if len(runs) > 6 else ''} of every {self.period}"


def _rhythm(differs: Array) -> _Rhythm | None:
    """Finds the shortest period in which some places nearly always go wrong, and others nearly never."""
    wrong, wrong_or_right = np.flatnonzero(differs), min(differs.sum(), (~differs).sum())
    for period in (p for p in _PERIODS if p * _LEAST_REPEATS <= len(differs)):
        counts = np.bincount(wrong % period, minlength=period)
        turns = (len(differs) - np.arange(period) + period - 1) // period
        lanes = 2 * counts > turns
        # The first or the last turn may differ: nothing lies beyond it.
        misfits = np.where(lanes, turns - counts - 1, counts - lanes.mean().round()).clip(0).sum()
        if (
            0 < lanes.sum() < period
            and misfits <= 0.1 * wrong_or_right
            and counts[lanes].min() >= _LEAST_REPEATS
        ):
            return _Rhythm(period, lanes)
    return None


def _tile_pattern(o: Output) -> Array | None:
    """Finds which places of a square tile go wrong, if every whole tile of a matrix has the same ones."""
    differs = o.differs.reshape(-1, o.width)
    for tile in (t for t in _TILES if 2 * t <= min(differs.shape)):
        rows, columns = (n // tile for n in differs.shape)
        tiles = differs[: rows * tile, : columns * tile].reshape(rows, tile, columns, tile).swapaxes(1, 2)
        pattern: Array = tiles.mean(axis=(0, 1)) > 0.5
        if (tiles != pattern).sum() <= 0.25 * min(tiles.sum(), (~tiles).sum()) and 0 < pattern.mean() < 1:
            return pattern
    return None


def race(o: Output) -> str | None:
    if not o.reruns:
        return None
    runs = np.array([numbers_of(run, o.type).ravel() for run in (o.actual, *o.reruns)])
    moved = np.ptp(runs, axis=0) > 4 * o.noise
    # A fault that differs only by rounding is reordering, and a few flipped bits are outliers.
    if moved.any() and not (_flipped(o).all() and outliers(o)):
        some = (
            "1 element changes" if (count := np.count_nonzero(moved)) == 1 else f"{count:,} elements change"
        )
        return f"{some}, by more than rounding, between identical runs"
    return None


def _is_stale(o: Output, distance: int) -> bool:
    """Says whether the wrong values are those of the group before, which used the same local memory."""
    at = o.wrong[o.wrong >= distance]
    stale = o.given[at] == o.right[at - distance]
    return bool(2 * stale.sum() > len(o.wrong) and len(np.unique(o.given[at[stale]])) >= 4)


def missing_barrier(o: Output) -> str | None:
    stale = "give the values of the group before, as stale local memory does"
    if rhythm := _rhythm(o.differs):
        if (o.group_size or 0) % rhythm.period == 0 and _is_stale(o, o.group_size or rhythm.period):
            return f"threads {rhythm} {stale}"
        if rhythm.period == o.group_size and rhythm.lanes.mean() > 0.75:
            return f"threads {rhythm} are wrong in each group, as when they read local memory out of turn"
    if (pattern := _tile_pattern(o)) is not None:
        threads = f"{np.count_nonzero(pattern)} threads of each {len(pattern)} by {len(pattern)} tile"
        if _is_stale(o, len(pattern)):
            return f"{threads} {stale}"
        if pattern.mean() > 0.75 and pattern[0, 0] != pattern[-1, -1]:
            return (
                f"{threads} are wrong, all but those at one end, as when they read local memory out of turn"
            )
    return None


def _seams(lines: Array) -> _Rhythm | None:
    rhythm = _rhythm(lines) if lines.any() else None
    return rhythm if rhythm and rhythm.period >= 4 and rhythm.at_the_edges else None


def _few_seams(lines: Array) -> _Rhythm | None:
    """Looks for wrong inner edges among too few tiles for a rhythm, so the match must be exact."""
    for tile in (t for t in _TILES[1:] if 2 * t <= len(lines)):
        rhythm = _Rhythm(tile, np.roll(lines[tile // 2 : tile // 2 + tile], tile // 2))
        inner = slice(tile // 4, -(tile // 4))
        fits = (np.resize(rhythm.lanes, len(lines)) == lines)[inner].all()
        if fits and rhythm.lanes.any() and rhythm.at_the_edges:
            return rhythm
    return None


def tile_seam(o: Output) -> str | None:
    differs = o.differs.reshape(-1, o.width)
    rhythm = _seams(o.differs)
    # One lane of a warp and the edge of a tile as wide look the same, unless the group is that wide.
    like_a_warp = rhythm and rhythm.period in _WARPS and rhythm.period != o.group_size
    if rhythm and not like_a_warp and rhythm.period < o.width:
        return f"the wrong elements are at the edges of tiles, in places {rhythm}"
    if len(differs) < 8:
        return None
    rows, columns = differs.mean(axis=1) > 0.75, differs.mean(axis=0) > 0.75
    found = {
        name: seams for name, lines in (("rows", rows), ("columns", columns)) if (seams := _seams(lines))
    }
    few = {"rows": _few_seams(rows), "columns": _few_seams(columns)}
    if any(few.values()) and rows.sum() + columns.sum() > 1:  # one line alone is no grid
        found |= {name: seams for name, seams in few.items() if seams}
    on_seams = (rows[:, None] & ("rows" in found)) | (columns & ("columns" in found))
    if found and mostly(on_seams[differs]) and not (like_a_warp and "rows" not in found):
        return "the wrong elements lie along " + " and ".join(
            f"{name} {seams}" for name, seams in found.items()
        )
    return None


def warp_periodic(o: Output) -> str | None:
    rhythm = _rhythm(o.differs)
    if rhythm and rhythm.period in _WARPS:
        return f"the {len(o.wrong):,} wrong elements fall in lanes {rhythm}"
    return None


def _flipped(o: Output) -> Array:
    single: Array = np.bitwise_count((bits_of(o.expected) ^ bits_of(o.actual)).ravel()[o.wrong]) == 1
    return single


def outliers(o: Output) -> str | None:
    wrong = o.wrong
    if 100 * len(wrong) > o.size or _rhythm(o.differs):
        return None
    alone = ~np.isin(wrong + 1, wrong) & ~np.isin(wrong + o.width, wrong)
    # The ends of an output and of its rows are where bounds go wrong, and an even spacing is no accident.
    inside = (wrong % o.width > 0) & (wrong % o.width < o.width - 1)
    spaced = len(wrong) > 3 and len(np.unique(np.diff(wrong))) <= len(wrong) // 3
    flipped = _flipped(o)
    if alone.mean() >= 0.75 and not spaced and (inside.mean() > 0.5 or flipped.all()):
        single = f"; {np.count_nonzero(flipped):,} differ in a single bit" if flipped.any() else ""
        return f"{len(wrong):,} of {o.size:,} elements are wrong, far apart and in no pattern{single}"
    return None

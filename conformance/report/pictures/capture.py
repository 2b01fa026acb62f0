"""Makes the picture of a failure, and the heatmap of any output."""

from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from conformance.ops.ir.types import Array, Type, bits_of, is_nan
from conformance.report.pictures.layout import Sheet, along_detail, along_operand, kinds_of
from conformance.report.pictures.scales import Scale, numbers_of, ulps_between
from conformance.report.pictures.stored import EMPTY, NAN, SAME, STORED_SIDE, TOP, Picture, pack

_AT_ONCE = 1 << 20  # elements
_REGIONS_LISTED = 4

Fit = Callable[[Array], Scale]


def _wrong_positions(expected: Array, actual: Array) -> Iterator[Array]:
    for start in range(0, len(expected), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        yield start + np.flatnonzero(bits_of(expected[part]) != bits_of(actual[part]))


def _grids(
    t: Type,
    expected: Array,
    actual: Array,
    cells: tuple[int, int],
    cell_of: Callable[[Array], Array],
    stand_ins: Array,
    fit: Fit = Scale.fitted,
) -> dict[str, Any]:
    """Fills the cells. Each shows its most wrong element, or failing that one of the `stand_ins`."""
    chosen, worst = np.full(cells[0] * cells[1], -1), np.zeros(cells[0] * cells[1], np.uint64)
    chosen[cell_of(stand_ins)] = stand_ins
    for wrong in _wrong_positions(expected, actual):
        cell, ulps = cell_of(wrong), ulps_between(expected[wrong], actual[wrong], t)
        np.maximum.at(worst, cell, ulps)
        leading = ulps == worst[cell]
        chosen[cell[leading]] = wrong[leading]
    right, given, filled = expected[chosen], actual[chosen], chosen >= 0
    numbers = np.array([numbers_of(right, t), numbers_of(given, t)])
    # Fitted to what was expected, so that one wild value does not flatten both panels.
    scale = fit(numbers[0, filled])
    if scale.low == scale.high:
        scale = fit(numbers[:, filled])
    with_nan = (worst > 0) & (is_nan(right, t) | is_nan(given, t))
    most = int(worst[~with_nan].max(initial=0))
    heat = np.rint(np.log2(np.maximum(worst, 1).astype(np.float64)) / np.log2(float(max(most, 2))) * TOP)
    difference = np.select([worst == 0, with_nan], [SAME, NAN], heat)
    grids = [
        pack(np.where(filled, grid, EMPTY).astype(np.uint8)) for grid in (*scale.levels(numbers), difference)
    ]
    return dict(zip(("expected", "actual", "difference"), grids, strict=True)) | {
        "rows": cells[0],
        "columns": cells[1],
        "scale": scale.name,
        "values": (f"{scale.low:.3g}", f"{scale.high:.3g}"),
        "ulps": f"{most:.2g}" if most >= 10**6 else f"{most:,}" if most else "",
    }


def _touching(cells: set[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    while cells:
        group = [cells.pop()]
        for row, column in group:
            near = cells.intersection((row + i, column + j) for i in (-1, 0, 1) for j in (-1, 0, 1))
            cells -= near
            group += near
        yield group


def _regions(sheet: Sheet, expected: Array, actual: Array) -> tuple[str, ...]:
    """Describes the groups of touching cells with wrong elements, largest first, with their bounds."""
    count = sheet.cells[0] * sheet.cells[1]
    wrong_in, low, high = np.zeros(count, int), np.full((2, count), sheet.size), np.zeros((2, count), int)
    for wrong in _wrong_positions(expected, actual):
        cell = sheet.cell_of(wrong)
        wrong_in += np.bincount(cell, minlength=count)
        for axis, place in enumerate((wrong, wrong % sheet.width)):
            np.minimum.at(low[axis], cell, place)
            np.maximum.at(high[axis], cell, place)
    marked = {divmod(int(cell), sheet.cells[1]) for cell in np.flatnonzero(wrong_in)}
    groups = [[row * sheet.cells[1] + column for row, column in group] for group in _touching(marked)]
    groups.sort(key=lambda group: (-wrong_in[group].sum(), min(group)))

    def span(noun: str, first: int, last: int) -> str:
        return f"{noun} {first:,}" if first == last else f"{noun}s {first:,} to {last:,}"

    lines = []
    for group in groups[:_REGIONS_LISTED]:
        (first, left), (last, right) = low[:, group].min(axis=1), high[:, group].max(axis=1)
        box = f"{span('row', first // sheet.width, last // sheet.width)}, {span('column', left, right)}"
        lines.append(
            f"{span('element', first, last) if sheet.wrapped else box}: {wrong_in[group].sum():,} wrong"
        )
    if rest := groups[_REGIONS_LISTED:]:
        lines.append(f"{len(rest):,} more region(s): {sum(wrong_in[group].sum() for group in rest):,} wrong")
    return tuple(lines)


def picture_of_output(
    t: Type, expected: Array, actual: Array, about: str = "", fit: Fit = Scale.fitted, side: int = STORED_SIDE
) -> Picture:
    sheet, flat = Sheet.of(expected.shape, side), (expected.ravel(), actual.ravel())
    notes = [about, f"{t}{list(expected.shape)}", *sheet.notes()]
    across, down = sheet.axes()
    return Picture(
        over="output",
        caption="; ".join(filter(None, notes)),
        across=across,
        down=down,
        regions=_regions(Sheet.of(expected.shape, STORED_SIDE), *flat),
        **_grids(t, *flat, sheet.cells, sheet.cell_of, sheet.corners(), fit),
    )


def _gatherings(named: dict[str, tuple[Array, Type]], wrong: Array) -> tuple[str, ...]:
    """Gives the kinds of value that are much commoner among the wrong cases than among all."""
    found = []
    for name, (values, t) in named.items():
        for kind, where in kinds_of(values, t).items():
            among, overall = where[wrong].mean(), where.mean()
            if among >= max(0.2, 1.5 * overall):
                found.append(
                    (-among, f"{name} is {kind} in {among:.0%} of the wrong cases, and {overall:.0%} of all")
                )
    return tuple(line for _, line in sorted(found)[:_REGIONS_LISTED])


def picture_of_inputs(
    t: Type, expected: Array, actual: Array, operands: Sequence[Array], types: Sequence[Type]
) -> Picture:
    """Draws a scalar op's cases, with the first operand across and the second down."""
    named = dict(zip(ascii_lowercase, zip(operands, types, strict=True), strict=False))
    x, columns, across = along_operand(*named["a"], "a")
    y, rows, down = along_operand(*named["b"], "b") if "b" in named else along_detail(*named["a"])
    cell, wrong = y * columns + x, bits_of(expected) != bits_of(actual)
    others = f", whatever {' and '.join(list(named)[2:])} may be" if len(named) > 2 else ""
    return Picture(
        over="inputs",
        caption=f"{len(cell):,} inputs by sign and magnitude; a cell shows its worst case{others}",
        across=across,
        down=down,
        regions=_gatherings(named | {"the expected result": (expected, t)}, wrong),
        **_grids(t, expected, actual, (rows, columns), cell.__getitem__, np.arange(len(cell))),
    )


def heatmap(t: Type, values: Array, side: int, fit: Fit) -> tuple[Array, Scale, Sheet]:
    """Draws values. A cell of many shows a NaN, else an infinity, else the furthest from the median."""
    sheet, numbers = Sheet.of(values.shape, side), numbers_of(values, t).ravel()
    scale, finite = fit(numbers), numbers[np.isfinite(numbers)]
    middle = np.percentile(finite, 50, method="nearest") if len(finite) else 0.0
    lines = np.pad(numbers, (0, -sheet.size % sheet.width), constant_values=middle).reshape(-1, sheet.width)
    starts = np.arange(0, sheet.height, sheet.block[0]), np.arange(0, sheet.width, sheet.block[1])
    with np.errstate(all="ignore"):
        low, high = (
            f.reduceat(f.reduceat(lines, starts[0], 0), starts[1], 1) for f in (np.minimum, np.maximum)
        )
        levels = scale.levels(np.where(middle / 2 - low / 2 > high / 2 - middle / 2, low, high))
    filled = np.isin(np.arange(levels.size), sheet.cell_of(sheet.corners())).reshape(levels.shape)
    return np.where(filled, levels, EMPTY).astype(np.uint8), scale, sheet

"""Draws two orders of summing side by side, as text."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from conformance.report.results import Order

_CELL = 2  # characters for each level


def _drawn(tree: str) -> list[str]:
    """Draws a tree with a line for each summand. Each sum goes on along the line of its first term.

    Raises ValueError if the text is not a tree.
    """
    names: list[str] = []
    lines: list[str] = []
    open_steps: list[list[int]] = [[]]  # the line of each term so far
    for token in re.findall(r"\d+|[()]", tree):
        if token == "(":
            open_steps.append([])
        elif token != ")":
            open_steps[-1].append(len(lines))
            names.append(f"x[{token}]")
            lines.append("")
        elif len(terms := open_steps.pop()) < 2 or not open_steps:
            raise ValueError(tree)
        else:
            column = max(map(len, lines[terms[0] :])) + _CELL - 1
            marks = dict.fromkeys(terms, "┤") | {terms[0]: "┬", terms[-1]: "┘"}
            for row in range(terms[0], terms[-1] + 1):
                lines[row] = lines[row].ljust(column, "─" if row in marks else " ") + marks.get(row, "│")
            open_steps[-1].append(terms[0])
    if list(map(len, open_steps)) != [1]:
        raise ValueError(tree)
    lines[0] += "─"
    return [f"{name:>{max(map(len, names))}} {line}" for name, line in zip(names, lines, strict=True)]


def side_by_side(orders: Sequence[Order], labels: Sequence[str]) -> str:
    try:
        columns = [[label, *_drawn(order.tree)] for order, label in zip(orders, labels, strict=True)]
    except ValueError:
        return "the trees in the file are damaged"
    widths = [max(map(len, column)) + 4 for column in columns]
    lines = ["".join(map(str.ljust, cells, widths)).rstrip() for cells in zip_longest(*columns, fillvalue="")]
    if (shown := len(columns[0]) - 1) < orders[0].summands:
        lines.append(f"{shown} of the {orders[0].summands:,} summands are shown")
    return "\n".join(lines)

"""Prints text and tables, so that what a user or a driver wrote stays text."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from conformance.report.views.text import one_line, printable

Cell = str | tuple[str, str]  # text, or text and its style


def say(console: Console, text: str = "", style: str = "") -> None:
    """Prints text. Further lines are indented, so that no name or log can pass for a line of ours."""
    console.print(Text(printable(text).replace("\n", "\n  "), style), soft_wrap=True)


def print_table(console: Console, rows: Sequence[Sequence[Cell]]) -> None:
    """Prints plain columns. Nothing is cut or wrapped, so a digest or a command can be copied."""
    table = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(one_line(text)) for text, _ in column) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        cells = [
            (one_line(text).ljust(width + 2), style) for (text, style), width in zip(row, widths, strict=True)
        ]
        line = Text.assemble(*cells, style="" if number else "bold")
        line.rstrip()
        console.print(line, soft_wrap=True)

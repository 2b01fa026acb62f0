"""A sweep for a person: its progress, and a row for each result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from conformance.report.results import Report
from conformance.report.views.progress import logging_progress


def progress_line(name: str, done: int, total: int, seconds: float) -> str:
    if not done or not seconds:
        return f"{name}: starting"
    rate = done / seconds
    left = timedelta(seconds=round((total - done) / rate))
    return f"{name}: {done / total:.1%}, {rate / 1e6:,.1f} million inputs a second, {left} left"


@contextmanager
def sweep_progress(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    began: dict[str, float] = {}
    live = Live(console=console, transient=True)
    with nullcontext(dict[str, str]()) if console.is_terminal else logging_progress(console) as lines:

        def update(name: str, done: int, total: int) -> None:
            now = time.monotonic()
            lines[name] = progress_line(name, done, total, now - began.setdefault(name, now))
            if console.is_terminal:
                live.start()
                live.update(Text("\n".join(list(lines.values()))))

        try:
            yield update
        finally:
            live.stop()


def sweep_rows(report: Report) -> Iterator[list[str]]:
    yield ["op", "backend", "width", "cases", "inputs", "digest", "status"]
    for r in report.results:
        if r.check == "sweep":
            status = f"pass; {r.message}" if r.status == "pass" and r.message else r.status
            extent = (r.subject or "all") if r.cases else "-"
            yield [
                r.op,
                r.backend,
                str(r.vector_width),
                f"{r.cases:,}",
                extent,
                (r.digest or "-")[:16],
                status,
            ]

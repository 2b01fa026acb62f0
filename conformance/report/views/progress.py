"""Shows that work is going on: bars on a terminal, and a line now and then in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

SECONDS_BETWEEN_LINES = 10


@contextmanager
def logging_progress(console: Console) -> Iterator[dict[str, str]]:
    """Gives a dict for each backend's latest phrase, and prints it by the clock, even during a long task."""
    phrases: dict[str, str] = {}
    began, ended = time.monotonic(), threading.Event()

    def tick() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            state = "; ".join(phrases.copy().values()) or "working"
            console.print(Text(f"after {time.monotonic() - began:.0f} s: {state}"), soft_wrap=True)

    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield phrases
    finally:
        ended.set()
        ticker.join()


@contextmanager
def progress_bars(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    if not console.is_terminal:
        with logging_progress(console) as phrases:

            def note(name: str, done: int, total: int) -> None:
                phrases[name] = f"{name} {done:,}/{total:,}"
                if done == total:
                    del phrases[name]

            yield note
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True) as bars:
        ids: dict[str, TaskID] = {}

        def update(name: str, done: int, total: int) -> None:
            if name not in ids:
                ids[name] = bars.add_task(name, total=total)
            bars.update(ids[name], completed=done)

        yield update

"""A soak while it runs: a live panel with keys on a terminal, and plain lines anywhere else."""

import os
import re
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from conformance.commands.soak.gauges import Stopwatch
from conformance.commands.soak.loop import Controls, Cycle, Soak, Watcher
from conformance.commands.soak.saving import Saver
from conformance.report.soak_summary import SoakSummary
from conformance.report.views.printing import say
from conformance.report.views.soak import failure_words, memory_words, timing_words
from conformance.report.views.text import printable

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_LONGEST_SPARKLINE = 200
_CYCLES_ALL_LOGGED = 100
_SECONDS_BETWEEN_LINES = 10
_OPS_NAMED = 4
_ESCAPES = re.compile(rb"\x1b(\[[0-?]*|O)?.")  # F2 ends in Q, and must not quit


def _named(cycle: Cycle) -> str:
    names = [f"{result.op} on {result.backend}" for result in cycle.findings]
    return ", ".join(names[:_OPS_NAMED]) + f" and {len(names) - _OPS_NAMED} more" * (len(names) > _OPS_NAMED)


class Log:
    """A line for each cycle at first. Later, only for news and every few seconds."""

    def __init__(self, console: Console, saver: Saver) -> None:
        self._console, self._saver, self._logged_at, self._note = console, saver, 0.0, ""

    def __call__(self, soak: Soak, cycle: Cycle | None) -> None:
        lines = [self._saver.note] * (self._saver.note != self._note)
        self._note, due = self._saver.note, time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LINES
        if cycle and (due or soak.cycles <= _CYCLES_ALL_LOGGED or cycle.is_news or cycle.anomalous):
            self._logged_at = time.monotonic()
            outcome = f"FAIL {_named(cycle)}" if cycle.findings else "ok"
            remark = " (built kernels)" * cycle.built + " (unusually slow)" * cycle.anomalous
            counts = f"{cycle.cases:,} cases in {cycle.seconds:.3f} s{remark}"
            lines.append(f"cycle {cycle.number}: {outcome}; {counts}; {soak.failed_cycles:,} failed so far")
        for line in lines:
            with suppress(OSError):  # a log's reader may go away
                print(printable(line), file=self._console.file, flush=True)


class Monitor:
    """A Watcher, and what Rich draws from its own thread. Resetting it changes nothing in the report."""

    def __init__(self, controls: Controls, saver: Saver) -> None:
        self._controls, self._saver, self._lock = controls, saver, threading.Lock()
        self._summary: SoakSummary | None = None
        self._goal, self._devices, self._last_failure = "", "starting", ""
        self.has_keys = False
        self._clear("")

    def _clear(self, remark: str) -> None:
        self._recent: deque[tuple[float, bool]] = deque(maxlen=_LONGEST_SPARKLINE)
        self._stopwatch, self._remark = Stopwatch(), remark
        self._passed = self._failed = self._cases = 0

    def press(self, key: str) -> None:
        match key.lower():
            case "q":
                self._controls.stop("the q key")
            case "p" | " ":
                self._controls.paused = not self._controls.paused
            case "r":
                with self._lock:
                    self._clear(" since the reset")
            case "s":
                self._saver.asked = True

    def __call__(self, soak: Soak, cycle: Cycle | None) -> None:
        wanted = soak.request.cycles_wanted
        with self._lock:
            self._summary, self._goal = soak.summary(), f" of {wanted:,}" if wanted else ""
            self._devices = ", ".join(f"{b.id} ({b.device.name})" for b in soak.selection.backends)
            if not cycle:
                return
            self._passed, self._failed = (
                self._passed + (not cycle.findings),
                self._failed + bool(cycle.findings),
            )
            self._cases += cycle.cases
            if cycle.findings:
                self._last_failure = f"cycle {cycle.number}: {_named(cycle)}"
            if not cycle.built:
                self._stopwatch.add(cycle.number, cycle.seconds, failed=bool(cycle.findings))
                self._recent.append((cycle.seconds, bool(cycle.findings)))

    def _sparkline(self, width: int, bars: str) -> Text:
        shown = list(self._recent)[-max(width, 1) :]
        longest = max((seconds for seconds, _ in shown), default=0)
        levels = [(round(seconds / longest * (len(bars) - 1)), failed) for seconds, failed in shown]
        return Text.assemble(*((bars[level], "red" if failed else "green") for level, failed in levels))

    def _rows(self, summary: SoakSummary) -> Iterator[tuple[str, str, str]]:
        elapsed = timedelta(seconds=round(summary.seconds))
        yield "cycles", f"{summary.cycles:,}{self._goal} in {elapsed}", ""
        counts = f"{self._passed:,} passed, {self._failed:,} failed, {self._cases:,} cases{self._remark}"
        yield "counts", counts, "red" if self._failed else "green"
        for name, failures in summary.failures.items():
            yield "failures", f"{name}: {failure_words(failures)}", "red"
        if self._last_failure:
            yield "latest", self._last_failure, "red"
        for name, memory in summary.memory.items():
            yield "memory", f"{name}: {memory_words(memory)}", "yellow" * memory.leak
        timing = self._stopwatch.timing()
        yield "time", timing_words(timing) if timing else "-" if summary.cycles else "building kernels", ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", min_width=8, no_wrap=True)
        grid.add_column()
        with self._lock:
            rows = [("devices", self._devices, ""), *(self._rows(self._summary) if self._summary else ())]
            sparkline = self._sparkline(options.max_width - 14, _ASCII_BARS if options.ascii_only else _BARS)
        for label, text, style in rows:
            grid.add_row(label, Text(printable(text), style))
        grid.add_row("", sparkline)
        if self._saver.note:
            grid.add_row("report", Text(printable(self._saver.note)))
        paused = self._controls.paused
        keys = f"q quit   p {'resume' if paused else 'pause'}   r reset   s save" if self.has_keys else None
        yield Panel(grid, title="soak: paused" if paused else "soak", subtitle=keys)


@contextmanager
def _keyboard(press: Callable[[str], None]) -> Iterator[bool]:
    """Listens for keys, and says whether there is a keyboard."""
    if os.name != "posix" or not sys.stdin or not sys.stdin.isatty():
        yield False
        return
    import termios
    import tty

    terminal, done = sys.stdin.fileno(), threading.Event()
    usual = None

    def in_foreground() -> bool:
        try:
            return os.tcgetpgrp(terminal) == os.getpgrp()
        except OSError:
            return True  # it is not the controlling terminal, so there is no job control

    def listen() -> None:
        nonlocal usual
        with suppress(OSError, termios.error):  # the terminal may go away
            while not done.wait(0.05):
                # A background job must not touch the terminal, and a shell resets it after Ctrl-Z.
                if in_foreground():
                    usual = usual or termios.tcgetattr(terminal)
                    tty.setcbreak(terminal, termios.TCSANOW)
                    if select.select([terminal], [], [], 0)[0]:
                        for key in _ESCAPES.sub(b"", os.read(terminal, 1024)):
                            press(chr(key))

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield True
    finally:
        done.set()
        listener.join()
        if usual and in_foreground():
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)


@contextmanager
def watching(console: Console, controls: Controls, saver: Saver) -> Iterator[Watcher]:
    if not console.is_terminal or console.is_dumb_terminal:
        yield Log(console, saver)
        return
    monitor = Monitor(controls, saver)
    with _keyboard(monitor.press) as monitor.has_keys, Live(monitor, console=console, transient=True):
        yield monitor
    if saver.note:
        say(console, saver.note)

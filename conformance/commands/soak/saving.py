"""Keeps the report so far on disk, so that not even SIGKILL loses it."""

import math
import time
from pathlib import Path

from conformance.commands.soak.loop import Cycle, Soak
from conformance.report.views.junit import to_junit
from conformance.support.errors import UsageError
from conformance.support.files import is_stream, write_atomically

_SECONDS_BETWEEN_SAVES = 1.0


class Saver:
    """A Watcher. `note` says what came of the last save that was asked for, or that failed."""

    def __init__(self, report: Path | None, junit: Path | None) -> None:
        # A stream cannot be rewritten, so it gets the last report alone.
        self._report, self._junit = (
            path if path and not is_stream(path) else None for path in (report, junit)
        )
        self._saved_at, self._saved_state = -math.inf, (-1, "")
        self.asked, self.note = False, ""

    def __call__(self, soak: Soak, cycle: Cycle | None) -> None:
        asked, state = self.asked, (soak.cycles, soak.ended)
        if asked:
            self.asked, self._report = False, self._report or Path(time.strftime("soak-%Y%m%d-%H%M%S.json"))
        urgent = soak.ended != "running" or (cycle and (cycle.is_news or soak.cycles == 1))
        due = urgent or time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES
        if not (self._report or self._junit) or not (asked or (due and state != self._saved_state)):
            return
        report, self._saved_at, self._saved_state = soak.report(), time.monotonic(), state
        try:
            if self._report:
                write_atomically(self._report, report.to_json().encode())
            if self._junit:
                write_atomically(self._junit, to_junit(report))
        except UsageError as error:
            self.note = str(error)  # a full disk must not end a night's run
        else:
            self.note = f"saved to {self._report} after {soak.cycles:,} cycles" if asked else self.note

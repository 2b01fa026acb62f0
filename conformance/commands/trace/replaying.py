"""Gives every run of a command the same standard input."""

import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

_STDIN = 0
_BYTES_AT_ONCE = select.PIPE_BUF  # a write of so many to a pipe that has room does not block
_SECONDS_OF_A_POLL = 0.05


class SharedInput:
    """A file is rewound, and a pipe is copied as it is read. A terminal is left to the user."""

    def __init__(self, *, is_repeated: bool = True) -> None:
        self._start: int | None = None
        self._copy: IO[bytes] | None = None
        with suppress(OSError):
            mode = os.fstat(_STDIN).st_mode if is_repeated else 0
            if stat.S_ISREG(mode):
                self._start = os.lseek(_STDIN, 0, os.SEEK_CUR)
            elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                self._copy = TemporaryFile(buffering=0)  # noqa: SIM115 - `close` does

    def close(self) -> None:
        if self._copy:
            self._copy.close()

    @contextmanager
    def opened(self) -> Iterator[int | None]:
        """Gives the descriptor for one run, or None for our own."""
        if self._start is not None:
            os.lseek(_STDIN, self._start, os.SEEK_SET)
        if not self._copy:
            yield None
            return
        (reading, writing), has_ended = os.pipe(), threading.Event()
        feeder = threading.Thread(target=_feed, args=(self._copy, writing, has_ended), daemon=True)
        feeder.start()
        try:
            yield reading
        finally:
            has_ended.set()
            feeder.join()
            os.close(reading)


def _feed(copy: IO[bytes], pipe: int, has_ended: threading.Event) -> None:
    """Sends what earlier runs were sent, and then whatever more comes. It never waits past the run's end."""
    copy.seek(0)
    with os.fdopen(pipe, "wb", buffering=0) as target:
        while not has_ended.is_set():
            if not select.select([], [pipe], [], _SECONDS_OF_A_POLL)[1]:
                continue
            if not (data := copy.read(_BYTES_AT_ONCE)):
                if not select.select([_STDIN], [], [], _SECONDS_OF_A_POLL)[0]:
                    continue
                if not (data := os.read(_STDIN, _BYTES_AT_ONCE)):
                    return
                copy.write(data)
            target.write(data)

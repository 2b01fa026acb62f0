"""Standard output that cannot turn a verdict into a traceback, or into another exit status."""

import io
import os
import sys
from typing import Any

from conformance.ops.errors import UsageError


class _Output(io.FileIO):
    _ended = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._ended else super().write(data)
        except OSError as error:
            self._ended = True
            if isinstance(error, BrokenPipeError):  # as under `| head`: the reader has all that it wants
                return len(data)
            raise UsageError(f"standard output cannot be written: {error.strerror}") from None


def harden_stdout() -> None:
    if (original := sys.__stdout__) is None:
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115 - for the life of the process
    elif sys.stdout is original:
        raw = io.BufferedWriter(_Output(original.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(raw, original.encoding, "backslashreplace", line_buffering=True)

"""Standard streams that cannot turn a verdict into a traceback, or into another exit status."""

import io
import os
import sys
from typing import Any

from conformance.support.errors import UsageError

_STDOUT = 1


class _Output(io.FileIO):
    _ended = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._ended else super().write(data)
        except OSError as error:
            self._ended = True
            # Under `| head` the reader has all that it wants. Of standard error there is nowhere to tell.
            if isinstance(error, BrokenPipeError) or self.fileno() != _STDOUT:
                return len(data)
            raise UsageError(f"standard output cannot be written: {error.strerror}") from None


def harden_streams() -> None:
    for name, original in (("stdout", sys.__stdout__), ("stderr", sys.__stderr__)):
        if original is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115 - for the life of the process
        elif getattr(sys, name) is original:
            raw = io.BufferedWriter(_Output(original.fileno(), "w", closefd=False))
            setattr(
                sys, name, io.TextIOWrapper(raw, original.encoding, "backslashreplace", line_buffering=True)
            )

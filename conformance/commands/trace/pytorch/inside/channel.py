"""Sends the lines of one process to the recorder's socket."""

from __future__ import annotations

import os
from contextlib import suppress

ADDRESS, FILL = "CONFORMANCE_TRACE", "CONFORMANCE_TRACE_FILL"


def record_process() -> None:
    pass

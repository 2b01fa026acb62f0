"""Finds a recorded command's processes, notices those that escape the recorder, and stops them."""

import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

SOCKET = "CONFORMANCE_TRACE"
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_STOP = 2
_ISOLATING = re.compile(r"-[a-zA-Z]*[IES]")  # Python's options that leave out a sitecustomize


class Family:
    """A command, and all that it starts."""

    def __init__(
        self, child: subprocess.Popen[bytes], environment: Mapping[str, str], *, torch: bool
    ) -> None:
        self._child, self._address, self._torch = child, environment[SOCKET], torch
        self._variable, self._library = (
            ("PYTHONPATH", b"libtorch") if torch else ("OPENCL_LAYERS", b"libOpenCL")
        )
        self._known, self._next_look = set[psutil.Process](), 0.0
        self.cut_off: dict[
            int, str
        ] = {}  # the name of each process that has the library and not the recorder

    def look(self) -> None:
        """Samples the processes, so one that is very brief can be missed."""
        if (began := time.monotonic()) < self._next_look:
            return
        with suppress(psutil.Error):
            root = psutil.Process(self._child.pid)
            self._known.update([root, *root.children(recursive=True)])
        self._known = set(filter(_is_running, self._known))
        for process in self._known:
            with suppress(psutil.Error, OSError):
                if (
                    self._is_cut_off(process)
                    and self._library in Path(f"/proc/{process.pid}/maps").read_bytes()
                ):
                    self.cut_off[process.pid] = process.name()
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, 50 * (time.monotonic() - began))

    def _is_cut_off(self, process: psutil.Process) -> bool:
        variables = process.environ()
        options = takewhile(lambda word: word.startswith("-"), process.cmdline()[1:] if self._torch else ())
        has_ours = variables.get(SOCKET) == self._address
        has_ours &= str(Path(self._address).parent) in variables.get(self._variable, "")
        return not has_ours or any(map(_ISOLATING.match, options))

    def running(self) -> list[psutil.Process]:
        """Lists them by their environment too, since one may have outlived its parent."""
        every = psutil.process_iter(["environ"], ad_value={})
        marked = (each for each in every if (each.info["environ"] or {}).get(SOCKET) == self._address)
        return [each for each in filter(_is_running, {*self._known, *marked}) if each.pid != self._child.pid]

    def stop(self) -> None:
        """Gives the program a moment to heed a signal that it may have been sent too, and then ends it."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_SECONDS_TO_STOP / 4)
        for end in ("terminate", "kill"):
            for process in (self._child, *(others := self.running())):
                with suppress(psutil.Error):
                    getattr(process, end)()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_SECONDS_TO_STOP)
            psutil.wait_procs(others, _SECONDS_TO_STOP / 4)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False

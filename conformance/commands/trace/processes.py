"""Finds a recorded command's processes, notices those that escape the recorder, and stops them."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from conformance.commands.trace.pytorch.inside.channel import ADDRESS

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_STOP = 2
_LOOKS_FOR_NOBODY = 4
_ISOLATING = re.compile(r"-[a-zA-Z]*[IES]")  # Python's options that leave out a sitecustomize


class Family:
    """A command, and all that it starts."""

    def __init__(
        self, child: subprocess.Popen[bytes], address: str, joined: set[int], drivers: Sequence[str] | None
    ) -> None:
        """`drivers` are the OpenCL libraries that it may load, or None if PyTorch is recorded."""
        self._child, self._address, self._joined, self._torch = child, address, joined, drivers is None
        stems = (os.fsencode(Path(name).name).partition(b".so")[0] for name in drivers or ())
        self._drivers = [b"/%s.so" % stem for stem in stems]
        self._known, self._next_look, self._suspects = set[psutil.Process](), 0.0, dict[int, str]()

    def escaped(self) -> list[str]:
        """Names the processes that were seen to use the API, and never came to the recorder."""
        return [name for pid, name in self._suspects.items() if pid not in self._joined]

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
                if process.pid not in self._joined and self._should_join(process):
                    self._suspects[process.pid] = process.name()
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, 50 * (time.monotonic() - began))

    def _should_join(self, process: psutil.Process) -> bool:
        """Says whether a process has loaded a driver, or has the API's library and not our environment."""
        mapped, variables = Path(f"/proc/{process.pid}/maps").read_bytes(), process.environ()
        variable, library = ("PYTHONPATH", b"libtorch") if self._torch else ("OPENCL_LAYERS", b"libOpenCL")
        options = takewhile(lambda word: word.startswith("-"), process.cmdline()[1:] if self._torch else ())
        has_ours = variables.get(ADDRESS) == self._address and not any(map(_ISOLATING.match, options))
        has_ours &= str(Path(self._address).parent) in variables.get(variable, "")
        # The second reading rules out a process that showed no environment because it was ending.
        is_cut_off = (
            library in mapped and not has_ours and library in Path(f"/proc/{process.pid}/maps").read_bytes()
        )
        return is_cut_off or any(driver in mapped for driver in self._drivers)

    def running(self) -> list[psutil.Process]:
        """Finds them by their environment too, since one may have outlived its parent.

        A process shows no environment while it changes its program, so an empty list takes several looks.
        """
        for _ in range(_LOOKS_FOR_NOBODY):
            every = psutil.process_iter(["environ"], ad_value={})
            self._known.update(p for p in every if (p.info["environ"] or {}).get(ADDRESS) == self._address)
            if left := [each for each in filter(_is_running, self._known) if each.pid != self._child.pid]:
                return left
            time.sleep(_SECONDS_BETWEEN_LOOKS / 10)
        return []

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

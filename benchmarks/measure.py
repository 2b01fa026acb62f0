"""Times a whole command, and watches the memory of its process tree. Linux only."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conformance.backends.opencl.icds import environment_for, installed_icds


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mib: float  # resident memory of the process and all its descendants, added up

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s {self.peak_mib:6.0f} MiB"


def conformance(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "conformance", *arguments]


def load_first_driver() -> None:
    """Shows PyOpenCL, in this process, the driver of `opencl:0`. No loader finds the default by itself."""
    os.environ.update(environment_for(installed_icds()[0].library))


def measure(command: list[str], cache: str, statuses: tuple[int, ...] = (0,)) -> Measurement:
    """Times a command. `cache` is the folder for the drivers' caches: an empty one makes a cold run."""
    environment = os.environ | {"XDG_CACHE_HOME": cache, "POCL_CACHE_DIR": f"{cache}/pocl"}
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode not in statuses:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}, so its time means nothing")
    return Measurement(time.perf_counter() - start, peak / 2**20)


def _resident_bytes(pid: int) -> int:
    total = 0
    with suppress(OSError):  # it may end while being read
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_resident_bytes(int(child)) for child in children.read_text().split())
    return total

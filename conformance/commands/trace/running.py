"""Runs a user's command once, and records it."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from conformance.commands.trace.captures import Wanted
from conformance.commands.trace.opencl.injecting import environment_for_opencl
from conformance.commands.trace.opencl.poison import ZERO_FILL
from conformance.commands.trace.pytorch.injecting import environment_for_torch
from conformance.commands.trace.recording import Recording
from conformance.commands.trace.records import Writer
from conformance.commands.trace.replaying import SharedInput
from conformance.commands.trace.serving import listening
from conformance.support.errors import BackendUnavailable, UsageError, quoted
from conformance.support.interruption import interruption

_SOCKET = "CONFORMANCE_TRACE"
_SECONDS_OF_A_POLL = 0.02
_SECONDS_FOR_STRAGGLERS = 10
_SECONDS_TO_STOP = 2


@dataclass(frozen=True)
class Run:
    command: tuple[str, ...]
    record: Path
    torch: bool = False
    library: str = ""  # the only OpenCL driver to load
    salt: str = field(default_factory=lambda: secrets.token_hex(8))
    any_device: bool = False
    wanted: Wanted = field(default_factory=Wanted)
    timeout: float | None = None
    output: int | None = None  # where its standard output goes, if not to ours
    errors: int | None = None


def record_run(run: Run, shared: SharedInput | None = None) -> Writer:
    """Gives the writer once the record has ended. With `shared`, the command reads what earlier runs did."""
    if sys.platform != "linux":
        raise BackendUnavailable("no-recorder", "a program can be recorded on Linux only")
    with TemporaryDirectory(prefix="conformance-") as name:
        scratch, address = Path(name), Path(name, "socket")
        environment = os.environ | {_SOCKET: str(address), "CONFORMANCE_TRACE_FILL": run.salt}
        if run.torch:
            environment = environment_for_torch(environment, scratch)
        else:
            environment = environment_for_opencl(environment, scratch, run.library)
        with closing(Writer(run.record, run.command, zero_fill=run.salt == ZERO_FILL)) as writer:
            with listening(address, Recording(writer, run.salt, run.wanted, run.any_device)):
                ending = _run(run, environment, writer, shared or SharedInput(is_repeated=False))
            writer.end(*ending)
    return writer


def _run(run: Run, environment: dict[str, str], writer: Writer, shared: SharedInput) -> tuple[int, str]:
    """Gives the command's status, and why it was stopped if it was."""
    with shared.opened() as given:
        try:
            child = subprocess.Popen(
                run.command,
                env=environment,
                stdin=given,
                stdout=run.output,
                stderr=run.errors,
                close_fds=False,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise UsageError(f"{quoted(run.command[0], 200)} cannot be run: {cause}") from None
        deadline, stop = time.monotonic() + (run.timeout or float("inf")), ""
        try:
            writer.begin()
            while child.poll() is None and not (stop := _cause_to_stop(run, deadline)):
                time.sleep(_SECONDS_OF_A_POLL)
            deadline = min(deadline, time.monotonic() + _SECONDS_FOR_STRAGGLERS)
            while not stop and (left := _started_with(environment[_SOCKET])):
                if interruption() or time.monotonic() > deadline:
                    writer.unseen(f"{len(left)} process(es) were still running after the command had ended")
                    break
                time.sleep(_SECONDS_OF_A_POLL)
        finally:
            if child.poll() is None:
                _stop(child, _started_with(environment[_SOCKET]))
        return child.wait(), stop or interruption() or ""


def _cause_to_stop(run: Run, deadline: float) -> str:
    is_late = time.monotonic() > deadline
    return interruption() or (f"stopped after the --timeout of {run.timeout:g} s" if is_late else "")


def _started_with(address: str) -> list[psutil.Process]:
    """Finds the command's processes by their environment, since one may have outlived its parent."""
    every = psutil.process_iter(["environ"], ad_value={})
    return [process for process in every if (process.info["environ"] or {}).get(_SOCKET) == address]


def _stop(child: subprocess.Popen[bytes], processes: Sequence[psutil.Process]) -> None:
    """Gives the program a moment to heed a signal that it has been sent too, and then ends it."""
    others = [process for process in processes if process.pid != child.pid]
    for end in ("", "terminate", "kill"):
        for process in (child, *others) if end else ():
            with suppress(psutil.Error):
                getattr(process, end)()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_STOP if end else _SECONDS_TO_STOP / 4)
        if end:
            psutil.wait_procs(others, _SECONDS_TO_STOP / 4)

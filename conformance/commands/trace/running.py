"""Runs a user's command once, and records it."""

import math
import os
import secrets
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from conformance.backends.opencl.icds import installed_icds
from conformance.commands.trace.captures import Wanted
from conformance.commands.trace.opencl.injecting import environment_for_opencl
from conformance.commands.trace.opencl.poison import ZERO_FILL
from conformance.commands.trace.processes import Family
from conformance.commands.trace.pytorch.injecting import environment_for_torch
from conformance.commands.trace.pytorch.inside.channel import ADDRESS, FILL
from conformance.commands.trace.recording import Recording
from conformance.commands.trace.records import Writer
from conformance.commands.trace.replaying import SharedInput
from conformance.commands.trace.serving import listening
from conformance.support.errors import BackendUnavailable, UsageError, quoted
from conformance.support.interruption import interruption

_SECONDS_OF_A_POLL = 0.02
_SECONDS_FOR_STRAGGLERS = 10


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
        environment = os.environ | {ADDRESS: str(address), FILL: run.salt}
        if run.torch:
            environment = environment_for_torch(environment, scratch)
        else:
            environment = environment_for_opencl(environment, scratch, run.library)
        with closing(Writer(run.record, run.command, zero_fill=run.salt == ZERO_FILL)) as writer:
            with listening(address, recording := Recording(writer, run.salt, run.wanted, run.any_device)):
                ending = _run(run, environment, recording, shared or SharedInput(is_repeated=False))
            writer.end(*ending)
    return writer


def _run(run: Run, environment: dict[str, str], recording: Recording, shared: SharedInput) -> tuple[int, str]:
    """Gives the command's status, and why it was stopped if it was."""
    drivers = (
        None if run.torch else [*filter(None, [run.library]), *(icd.library for icd in installed_icds())]
    )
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
        family, writer = Family(child, environment[ADDRESS], recording.joined, drivers), recording.writer
        deadline, stop = time.monotonic() + (run.timeout or math.inf), ""
        try:
            writer.begin()
            while child.poll() is None and not (stop := _cause_to_stop(run, deadline)):
                family.look()
                time.sleep(_SECONDS_OF_A_POLL)
            deadline = min(deadline, time.monotonic() + _SECONDS_FOR_STRAGGLERS)
            while not (stop or interruption()) and (left := family.running()):
                if time.monotonic() > deadline:
                    writer.unseen(
                        f"{len(left)} process(es) outlived the command, and the rest was not recorded"
                    )
                    break
                family.look()
                time.sleep(_SECONDS_OF_A_POLL)
        finally:
            if child.poll() is None or interruption():
                family.stop()
    for name in family.escaped():
        writer.unseen(
            f"the process {quoted(name)} was not recorded: its environment or loader left the recorder out"
        )
    return child.wait(), stop or interruption() or ""


def _cause_to_stop(run: Run, deadline: float) -> str:
    is_late = time.monotonic() > deadline
    return interruption() or (f"stopped after the --timeout of {run.timeout:g} s" if is_late else "")

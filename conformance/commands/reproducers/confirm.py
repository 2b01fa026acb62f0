"""Runs a reproducer, to see that it fails by itself, and in the way that was found."""

import os
import subprocess
import sys
from pathlib import Path

from conformance.report.results import Result

_SECONDS_TO_START = 60
_SYMPTOMS = {"crash": "a crash", "hang": "a hang", "unwritten": "wrong bytes", "overrun": "wrong bytes"}


def _symptom_of(result: Result) -> str:
    if result.status == "fail" and not result.reason:
        return "wrong bytes"
    return _SYMPTOMS.get(result.reason or "", "an error")


def _symptom_in(done: subprocess.CompletedProcess[bytes]) -> str | None:
    if b"\nFAIL: " in done.stdout:
        return "wrong bytes"
    if b"\nPASS: " in done.stdout or b"cannot run: " in done.stdout:
        return None
    if b"Timeout (" in done.stderr:
        return "a hang"
    return "an error" if done.returncode == 1 and b"Traceback (" in done.stderr else "a crash"


def confirmation(folder: Path, result: Result, timeout: float) -> str:
    """Runs a reproducer, and says what came of it, in the words of the index."""
    if result.backend.partition(":")[0] == "ptx":
        return "NOT CONFIRMED: it fails in the emulator, and its host program needs a GPU"
    # These would send it to another driver than the one that it records.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD_")}
    command = [sys.executable, str(folder.absolute() / "reproduce.py")]
    limit = 3 * timeout + _SECONDS_TO_START
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return "NOT CONFIRMED: its host program did not finish"
    if (seen := _symptom_in(done)) == (found := _symptom_of(result)):
        return "confirmed"
    # Where a compiler takes a call for undefined, nothing is left of a kernel that holds only that call.
    if (result.diagnosis, seen) == ("unwritten", "a crash") and b"device: " in done.stdout:
        return "confirmed, though with the call alone the driver crashes"
    output = done.stdout if seen in (None, "wrong bytes") else done.stdout + done.stderr
    last = b"".join(output.strip().splitlines()[-1:]).decode(errors="replace")
    if seen is None:
        return f"NOT CONFIRMED: it fails in the harness, but its host program says: {last}"
    return f"NOT CONFIRMED: the harness found {found}, and its host program ends in {seen}: {last}"

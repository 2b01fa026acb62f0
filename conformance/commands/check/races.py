"""Runs an OpenCL kernel on Oclgrind, which watches every access for races and overruns."""

import os
import re
import shutil
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from conformance.backends.interface import Options
from conformance.backends.opencl.discovery import driver_spec
from conformance.backends.opencl.icds import environment_for
from conformance.backends.source import Extent, spell_extent
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import POISON
from conformance.commands.check.subjects import SourceSubject
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported
from conformance.support.files import read_text

MAX_THREADS_WATCHED = 1 << 16  # beyond this, only the first and the last group run
_MAX_COMPLAINTS = 200
_COMPLAINTS_SHOWN = 4
_KINDS = {"data race": "data-race", "Invalid read": "overrun", "Invalid write": "overrun"}
_KINDS |= {"Index": "overrun", "divergence": "divergent-barrier"}


def _library() -> str:
    """Finds it beside the `oclgrind` on the path, as Debian and a build from source each lay it out."""
    prefix = Path(os.path.realpath(program)).parent.parent if (program := shutil.which("oclgrind")) else None
    for pattern in ("lib*/oclgrind/liboclgrind-rt-icd.so", "lib*/liboclgrind-rt-icd.so"):
        if prefix and (found := sorted(prefix.glob(pattern))):
            return str(found[0])
    raise Unsupported("no-driver", "Oclgrind is not installed (`apt-get install oclgrind`)")


def watched(subject: SourceSubject, request: CheckRequest) -> Passed | Failed:
    """Runs the kernel on Oclgrind. A case is a thread. Raises Unsupported if Oclgrind cannot tell."""
    options, threads = Options(timeout=request.options.timeout), prod(request.threads)
    spec, is_partial = driver_spec(library := _library(), 0, options), threads > MAX_THREADS_WATCHED
    environment = {
        name: value for name, value in environment_for(library).items() if not name.startswith("OCLGRIND_")
    }
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        settings = {"LOG": log, "DATA_RACES": 1, "MAX_ERRORS": _MAX_COMPLAINTS, "QUICK": int(is_partial)}
        environment |= {f"OCLGRIND_{name}": str(value) for name, value in settings.items()}
        spec = replace(
            spec, arguments={**spec.arguments, "buffers_apart": True}, environment=environment.copy
        )
        try:
            with WorkerBackend("oclgrind", spec, options) as backend:
                built = subject.build(backend)
                for group in (groups := built.groups):
                    try:
                        built.run(group, POISON)
                    except DeviceError as error:
                        if error.reason != "overrun" and not _complaints(log, subject):
                            raise
                    if complaints := _complaints(log, subject):
                        return _finding(complaints, group, threads)
        except (DeviceError, BackendUnavailable) as error:
            raise Unsupported(error.reason, f"Oclgrind could not run the kernel: {error}") from None
    if is_partial:
        return Passed(cases=sum(2 * prod(group) for group in groups), subject="the first and last group")
    return Passed(cases=threads * len(groups))


def _complaints(log: Path, subject: SourceSubject) -> dict[str, str]:
    """Gives each distinct complaint, without its addresses and with its source lines, and its kind."""
    found: dict[str, str] = {}
    for complaint in re.split(r"\n(?=\S)", read_text(log) if log.exists() else ""):
        title = re.sub(r"\s+(at \w+ memory )?(address|at) 0x\w+", "", complaint.strip().partition("\n")[0])
        if kind := next((kind for words, kind in _KINDS.items() if words in title), None):
            places = re.findall(r"At line (\d+)(?: \(column \d+\))? of (.+):\n", complaint)
            lines = dict.fromkeys(f"{_as_named(file, subject)}:{line}" for line, file in places)
            found[f"{' and '.join(sorted(lines)) or subject.source.path}: {title}"] = kind
    return found


def _as_named(file: str, subject: SourceSubject) -> str:
    path = subject.source.path
    return path if Path(file).name == Path(path).name else Path(file).name


def _finding(complaints: dict[str, str], group: Extent, threads: int) -> Failed:
    message = "\n".join(
        [f"in groups of {spell_extent(group)}, Oclgrind found", *list(complaints)[:_COMPLAINTS_SHOWN]]
    )
    kind = next(iter(complaints.values()))
    return Failed(cases=threads, mismatches=len(complaints), diagnosis=kind, message=message)

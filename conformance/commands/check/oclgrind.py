"""Runs an OpenCL kernel on Oclgrind, and reads what it complains of."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from conformance.backends.interface import Options
from conformance.backends.opencl.discovery import driver_spec
from conformance.backends.opencl.icds import environment_for
from conformance.backends.source import Extent, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check import sub_groups
from conformance.commands.check.scanning import files_of
from conformance.commands.check.seen import POISON
from conformance.commands.check.subjects import SourceSubject
from conformance.ops.ir.types import Array
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported, UsageError

MISALIGNED = "misaligned"

_MAX_COMPLAINTS = 20_000
# No less than a driver has.
_ROOM = {"LOCAL_MEM_SIZE": 1 << 18, "CONSTANT_MEM_SIZE": 1 << 30, "MAX_WGSIZE": 1 << 13}
_KINDS = {"data race": "data-race", "Invalid read": "overrun", "Invalid write": "overrun"}
_KINDS |= {"Index": "overrun", "divergence": "divergent-barrier"}
_KINDS |= {"without waiting for events": "data-race", "not aligned": MISALIGNED}


class Complaint(NamedTuple):
    kind: str
    title: str
    places: tuple[str, ...]
    threads: tuple[tuple[Extent, Extent], ...]  # of a race: each one's place in its group, and its group


class Run(NamedTuple):
    group: Extent
    complaints: list[Complaint]
    outputs: Mapping[str, Array]  # none if it stopped at a fault
    is_cut_short: bool  # it had more complaints than it lists
    misaligned: Sequence[str] = ()  # the places of such accesses


def _library() -> str:
    """Finds it beside the `oclgrind` on the path, as Debian and a build from source each lay it out."""
    prefix = Path(os.path.realpath(program)).parent.parent if (program := shutil.which("oclgrind")) else None
    for pattern in ("lib*/oclgrind/liboclgrind-rt-icd.so", "lib*/liboclgrind-rt-icd.so"):
        if prefix and (found := sorted(prefix.glob(pattern))):
            return str(found[0])
    raise Unsupported("no-driver", "Oclgrind is not installed (`apt-get install oclgrind`)")


def run_on_oclgrind(
    subject: SourceSubject, group: Extent, vary: Callable[[Source], Source], timeout: float, **settings: int
) -> Run:
    """Runs the kernel once, with these OCLGRIND_ settings. Raises Unsupported if Oclgrind cannot."""
    options = Options(timeout=timeout)
    spec, outputs = driver_spec(library := _library(), 0, options), dict[str, Array]()
    environment = {
        name: value for name, value in environment_for(library).items() if not name.startswith("OCLGRIND_")
    }
    with TemporaryDirectory() as scratch:
        log, failure = Path(scratch, "log"), None
        chosen = {"LOG": log, "MAX_ERRORS": _MAX_COMPLAINTS, **_ROOM, **settings}
        environment |= {f"OCLGRIND_{name}": str(value) for name, value in chosen.items()}
        spec = replace(
            spec, arguments={**spec.arguments, "buffers_apart": True}, environment=environment.copy
        )
        try:
            with WorkerBackend("oclgrind", spec, options) as backend:
                outputs = subject.build(backend, vary).run(group, POISON)
        except (DeviceError, BackendUnavailable, UsageError) as error:
            failure = error
        text = log.read_text(errors="replace") if log.exists() else ""
    every = dict.fromkeys(_complaints(text, subject.sources))
    complaints = [each for each in every if each.kind != MISALIGNED]
    misaligned = [place for each in every if each.kind == MISALIGNED for place in each.places]
    if fatal := re.search(r"OCLGRIND FATAL ERROR.*\n(.*)", text):  # it stops there, and its launch succeeds
        failure, outputs = DeviceError("missing-capability", fatal[1].strip()), {}
    if failure and not complaints:
        reason = "build-failed" if isinstance(failure, UsageError) else failure.reason
        raise Unsupported(reason, f"Oclgrind could not run the kernel: {failure}")
    return Run(group, complaints, outputs, "suppressing further" in text, misaligned)


def _complaints(log: str, sources: Sequence[Source]) -> Iterator[Complaint]:
    paths = [*(path for source in sources for path in files_of(source)), *(Path(s.path) for s in sources)]
    here = Path(sources[0].working_folder)
    named = {path.name: str(path.relative_to(here) if path.is_relative_to(here) else path) for path in paths}
    named |= {Path(source.name_in_logs).name: source.path for source in sources}
    for complaint in re.split(r"\n(?=\S)", log):
        title = re.sub(r"\s+(at \w+ memory )?(address|at) 0x\w+", "", complaint.strip().partition("\n")[0])
        kind = next((kind for words, kind in _KINDS.items() if words in title), None)
        found = re.findall(r"At line (\d+)(?: \(column \d+\))? of (.+):\n", complaint)
        lines = sorted({(Path(file).name, int(line)) for line, file in found})
        own = [(file, line) for file, line in lines if file != sub_groups.FILE]
        # A thread that has ended is missed at the sub-groups' own barrier, which is no fault.
        if kind and (own or not lines):
            threads = re.findall(r"Local\((\d+),(\d+),(\d+)\) Group\((\d+),(\d+),(\d+)\)", complaint)
            numbers = [tuple(map(int, thread)) for thread in threads if kind == "data-race"]
            places = tuple(f"{named.get(file, file)}:{line}" for file, line in own if line)
            yield Complaint(kind, title, places, tuple((n[:3], n[3:]) for n in numbers))

"""Writes a folder for each finding, runs it, and keeps an index that says what came of each."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from conformance.backends.dialects import DIALECTS
from conformance.backends.interface import Backend, Options
from conformance.backends.opencl import _SCRUBBED
from conformance.backends.option_table import OPTIONS
from conformance.backends.render import entry_name, render
from conformance.backends.selection import open_backends
from conformance.ops.errors import ConformanceError, UsageError
from conformance.ops.files import check_writable, write_atomically
from conformance.ops.types import Array, bits_of
from conformance.plan import COMMANDS, Plan
from conformance.reproducers.locate import TRIES, Fault, find_fault, reruns_of
from conformance.reproducers.shrink import shrink
from conformance.request import Request
from conformance.results import Report, Result, is_finding
from conformance.runner import Opener
from conformance.views.text import headline, printable, title

FORMAT = 1
INDEX = "reproducers.txt"

_APIS = {"opencl": "opencl", "cuda": "cuda", "pycuda": "cuda", "ptx": "cuda"}
_KERNEL_FILES = {"opencl": "kernel.cl", "cuda": "kernel.cu"}
_SECONDS_TO_START = 60


class _NoReproducer(Exception):
    pass


def check_folder(folder: Path, request: Request) -> None:
    """Asked before long work, so that a slip in the path costs nothing."""
    if os.path.lexists(folder) and not os.path.isdir(folder):  # noqa: PTH112 - Path's can raise
        raise UsageError(f"{folder}: cannot hold reproducers: it is not a folder")
    check_writable(folder / INDEX if os.path.isdir(folder) else folder)  # noqa: PTH112
    if any(Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(path)) for path in request.paths):
        raise UsageError(f"{folder}: is inside a folder of cases, where reproducers would be taken for some")


def export_reproducers(
    report: Report, request: Request, folder: Path, *, opener: Opener = open_backends
) -> list[Path]:
    """The folders written. INDEX, beside them, accounts for every finding, with a reproducer or without."""
    findings = [result for result in report.results if is_finding(result)]
    if not findings and not (folder / INDEX).exists():
        return []
    _make(folder)
    lines = []
    with ExitStack() as cleanup:
        exporter = _Exporter(report, Plan(request, COMMANDS["run"]), folder, opener, cleanup)
        for result in findings:
            lines.append(f"{title(result)} on {result.backend}: {exporter.outcome_of(result)}")
    write_atomically(folder / INDEX, "".join(f"{printable(' '.join(x.split()))}\n" for x in lines).encode())
    return exporter.written


def _make(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"{folder}: cannot be made: {error.strerror}") from None


@dataclass
class _Exporter:
    report: Report
    plan: Plan
    folder: Path
    opener: Opener
    cleanup: ExitStack
    written: list[Path] = field(default_factory=list)
    _backends: dict[tuple[str, Options], list[Backend]] = field(default_factory=dict)
    _by_dispatches: dict[object, str] = field(default_factory=dict)
    _by_case: dict[str, str] = field(default_factory=dict)

    def outcome_of(self, result: Result) -> str:
        # The laws of one op share their dispatches.
        key = result.backend, result.check, result.op, result.subject, result.vector_width, result.reproduce
        if key not in self._by_dispatches:
            try:
                self._by_dispatches[key] = self._export(result)
            except _NoReproducer as cause:
                self._by_dispatches[key] = f"no reproducer: {cause}"
        return self._by_dispatches[key]

    def _open(self, result: Result) -> Backend:
        name, options = result.backend, self.plan.request_for(result.backend).options
        # One request may be carried out with the optimiser both on and off.
        if OPTIONS["optimise"].flag in (result.reproduce or "").split():
            options = replace(options, optimise=False)
        if (name, options) not in self._backends:
            try:
                found = self.cleanup.enter_context(self.opener((name,), options))
            except ConformanceError as error:
                raise _NoReproducer(error) from None
            self._backends[name, options] = found.backends
        for backend in self._backends[name, options]:
            if backend.device.name == self.report.backends[name].name:
                return backend
        raise _NoReproducer("the device that failed cannot be opened here")

    def _export(self, result: Result) -> str:
        reruns = list(reruns_of(result, self.plan))
        if not reruns or result.check in ("gauntlet", "audit") or result.backend not in self.report.backends:
            raise _NoReproducer("it is not a fault of a dispatch")
        if not (api := _APIS.get(result.backend.partition(":")[0])):
            raise _NoReproducer("there is a host program for OpenCL and CUDA alone")
        backend = self._open(result)
        if not (fault := find_fault(backend, result, reruns)):
            raise _NoReproducer(
                "run again, every dispatch gave the reference's bytes, "
                "so the fault comes and goes or what was expected is in doubt"
            )
        fault, comes_and_goes = shrink(backend, fault)
        options = self.plan.request.options
        source = render(
            fault.program, DIALECTS[api], contract="fma" in options.loosen, width=fault.launch.width
        )
        case = _case_of(fault, backend, api) | {"timeout": options.timeout}
        case["launches"] = 5 * TRIES if comes_and_goes else 2
        key = json.dumps([result.backend, source, case])
        if key not in self._by_case:
            finding = f"{title(result)} on {backend.device.name}, {backend.device.driver}: "
            finding += f"{headline(result)}; {result.message}"
            path = self._write(
                result, source, {"kind": "reproducer", "format": FORMAT, "finding": printable(finding)} | case
            )
            self._by_case[key] = f"{path.name}: {_confirmation(path, result, options.timeout)}"
        return self._by_case[key]

    def _write(self, result: Result, source: str, case: dict[str, Any]) -> Path:
        name = re.sub(r"[^\w.]+", "-", f"{result.backend}-{result.check}-{result.op}", flags=re.ASCII)[:100]
        names = [name] + [f"{name}-{number + 2}" for number in range(len(self.written))]
        path = next(self.folder / name for name in names if self.folder / name not in self.written)
        _make(path)
        write_atomically(path / case["kernel"], source.encode())
        write_atomically(path / "case.json", json.dumps(case, indent=1).encode() + b"\n")
        write_atomically(path / "reproduce.py", files(__package__).joinpath("host.py").read_bytes())
        self.written.append(path)
        return path


def _words(values: Array) -> str:
    return " ".join(f"0x{bits:0{2 * values.itemsize}x}" for bits in bits_of(values).tolist())


def _buffers_of(fault: Fault) -> Iterator[dict[str, Any]]:
    for buffer in fault.program.buffers:
        described = {"name": buffer.name, "type": buffer.type.name, "bytes": buffer.type.dtype.itemsize}
        if buffer.role == "input":
            yield described | {"before": _words(fault.launch.inputs[buffer.name])}
        elif buffer.role != "shared":
            after = fault.expected[buffer.name]
            zeros = {"before": _words(bits_of(after) * 0)} if buffer.role == "accumulated" else {}
            yield described | zeros | {"after": _words(after)}


def _case_of(fault: Fault, backend: Backend, api: str) -> dict[str, Any]:
    launch, number = fault.launch, backend.id.partition(":")[2]
    place: dict[str, Any] = {"index": int(number) if number.isdigit() else 0}
    if api == "opencl":
        place = {"library": next(iter(getattr(backend, "libraries", ())), None), "unset": _SCRUBBED}
    return {
        "api": api,
        "device": backend.device.name,
        **place,
        "kernel": _KERNEL_FILES[api],
        "entry": entry_name(fault.program),
        "flags": backend.device.flags,
        "groups": launch.group_count,
        "group_size": launch.group_size // launch.width,
        "buffers": list(_buffers_of(fault)),
        "scalars": {scalar.name: _words(launch.inputs[scalar.name]) for scalar in fault.program.scalars},
    }


def _confirmation(path: Path, result: Result, timeout: float) -> str:
    """The small case has failed in the harness. Only running it shows that it fails without."""
    if result.backend.startswith("ptx"):
        return "NOT CONFIRMED: it fails in the emulator, and its host program needs a GPU"
    # These would send it to another driver than the one that it records.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD_")}
    command, limit = [sys.executable, str(path.absolute() / "reproduce.py")], 3 * timeout + _SECONDS_TO_START
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return "NOT CONFIRMED: its host program did not finish"
    last = b"".join((done.stdout + done.stderr).strip().splitlines()[-1:]).decode(errors="replace")
    if done.returncode in (0, 2):
        return f"NOT CONFIRMED: it fails in the harness, but its host program says: {last}"
    if result.status == "fail" and result.mismatches and b"\nFAIL: " not in done.stdout:
        return f"NOT CONFIRMED: its host program fails, but not on wrong bytes: {last}"
    return "confirmed"

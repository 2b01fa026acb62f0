"""Writes a folder for each finding, runs it, and keeps an index that says what came of each."""

import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.backends.codegen.render import entry_name
from conformance.backends.interface import Backend
from conformance.backends.opencl.icds import SCRUBBED
from conformance.backends.selection import open_backends
from conformance.backends.worker.backend import NOT_TRIED, WorkerBackend
from conformance.checks.table import CHECKS
from conformance.commands.reproducers.confirm import confirmation
from conformance.commands.reproducers.locate import TRIES, Fault, find_fault, reruns_of
from conformance.commands.reproducers.shrink import shrink
from conformance.commands.run import RunPlan
from conformance.engine.local import Opener
from conformance.engine.request import Request
from conformance.ops.ir.types import Array, bits_of
from conformance.report.results import Report, Result, is_finding
from conformance.report.views.text import headline, printable, title
from conformance.support.errors import ConformanceError, UsageError
from conformance.support.files import check_writable, write_atomically

FORMAT = 1
INDEX = "reproducers.txt"

# By a backend's family, the function of host.py that launches there. Any other family is a plug-in.
_APIS = {"opencl": "opencl", "cuda": "cuda", "pycuda": "cuda", "ptx": "cuda", "webgpu": "webgpu"}
_ROWS = [row for row, check in CHECKS.items() if not check.on_the_host and row != "loosened"]
_HANGS_EXPORTED = 2  # of one backend, since each takes three timeouts


class _NoReproducer(Exception):
    pass


def check_folder(folder: Path, request: Request) -> None:
    """Refuses a bad folder before long work, so that a slip in the path costs nothing."""
    if os.path.lexists(folder) and not os.path.isdir(folder):  # noqa: PTH112 - Path's can raise
        raise UsageError(f"{folder}: cannot hold reproducers: it is not a folder")
    check_writable(folder / INDEX if os.path.isdir(folder) else folder)  # noqa: PTH112
    if any(Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(path)) for path in request.paths):
        raise UsageError(f"{folder}: is inside a folder of cases, where reproducers would be taken for some")


def export_reproducers(
    report: Report, request: Request, folder: Path, *, opener: Opener = open_backends
) -> list[Path]:
    """Writes the reproducers, and gives their folders. INDEX, beside them, accounts for every finding."""
    findings = [result for result in report.results if is_finding(result)]
    if not findings and not (folder / INDEX).exists():
        return []
    _make(folder)
    lines = []
    with ExitStack() as cleanup:
        exporter = _Exporter(report, RunPlan(request, _ROWS), folder, opener, cleanup)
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
    plan: RunPlan
    folder: Path
    opener: Opener
    cleanup: ExitStack
    written: list[Path] = field(default_factory=list)
    _backends: dict[str, list[Backend]] = field(default_factory=dict)
    _by_dispatches: dict[object, str] = field(default_factory=dict)
    _by_case: dict[str, str] = field(default_factory=dict)
    _hangs: Counter[str] = field(default_factory=Counter)

    def outcome_of(self, result: Result) -> str:
        # The laws of one op share their dispatches.
        key = result.backend, result.check, result.op, result.subject, result.vector_width, result.reproduce
        if key not in self._by_dispatches:
            try:
                self._by_dispatches[key] = self._export(result)
            except _NoReproducer as cause:
                self._by_dispatches[key] = f"no reproducer: {cause}"
        return self._by_dispatches[key]

    def _open(self, name: str) -> WorkerBackend:
        if name not in self._backends:
            opening = self.opener((name,), self.plan.request.for_backend(name).options)
            self._backends[name] = self.cleanup.enter_context(opening).backends
        for backend in self._backends[name]:
            if isinstance(backend, WorkerBackend) and backend.device.name == self.report.backends[name].name:
                return backend
        raise _NoReproducer("the device that failed cannot be opened here")

    def _locate(self, result: Result) -> tuple[WorkerBackend, Fault]:
        has_driver = result.backend in self.report.backends and result.backend != "reference"
        if not has_driver or not result.op or result.check == "audit":
            raise _NoReproducer("it is not a fault of a driver's dispatch")
        if (result.message or "").startswith(NOT_TRIED):
            raise _NoReproducer("it was not tried, after the driver had died on a trivial kernel")
        self._hangs[result.backend] += result.reason == "hang"
        if result.reason == "hang" and self._hangs[result.backend] > _HANGS_EXPORTED:
            raise _NoReproducer(f"only the first {_HANGS_EXPORTED} hangs are exported; --op picks another")
        try:
            backend = self._open(result.backend)
            fault = find_fault(backend, result, list(reruns_of(result, self.plan, backend)))
        except ConformanceError as error:  # such as a stored program that the reference refuses
            raise _NoReproducer(error) from None
        if not fault:
            raise _NoReproducer(
                "run again, every dispatch gave the reference's bytes, "
                "so the fault comes and goes or what was expected is in doubt"
            )
        return backend, fault

    def _export(self, result: Result) -> str:
        backend, fault = self._locate(result)
        fault, comes_and_goes = shrink(backend, fault)
        source = backend._render(fault.program, fault.launch.width)
        timeout = self.plan.request.options.timeout
        case = _case_of(fault, backend) | {"timeout": timeout, "launches": 5 * TRIES if comes_and_goes else 2}
        key = json.dumps([result.backend, source, case])
        if key not in self._by_case:
            finding = f"{title(result)} on {backend.device.name}, {backend.device.driver}: "
            finding += f"{headline(result)}; {result.message}"
            path = self._write(
                result, source, {"kind": "reproducer", "format": FORMAT, "finding": printable(finding)} | case
            )
            self._by_case[key] = f"{path.name}: {confirmation(path, result, timeout)}"
        return self._by_case[key]

    def _write(self, result: Result, source: str, case: dict[str, Any]) -> Path:
        name = re.sub(r"[^\w.]+", "-", f"{result.backend}-{result.check}-{result.op}", flags=re.ASCII)[:100]
        names = [name] + [f"{name}-{number + 2}" for number in range(len(self.written))]
        path = next(self.folder / name for name in names if self.folder / name not in self.written)
        _make(path)
        write_atomically(path / case["kernel"], source.encode())
        write_atomically(path / "case.json", json.dumps(case, indent=1).encode() + b"\n")
        write_atomically(path / "reproduce.py", host_program(case["api"]).encode())
        self.written.append(path)
        return path


def host_program(api: str) -> str:
    """Gives host.py, without the launchers for other APIs."""
    from conformance.commands.reproducers import host

    text = inspect.getsource(host)
    for other in {*_APIS.values(), "plugin"} - {api}:
        text = text.replace(inspect.getsource(getattr(host, other)) + "\n\n", "")
    return text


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


def _case_of(fault: Fault, backend: WorkerBackend) -> dict[str, Any]:
    launch, (family, _, number) = fault.launch, backend.id.partition(":")
    api = _APIS.get(family, "plugin")
    place: dict[str, Any] = {"index": int(number) if number.isdigit() else 0}
    if api == "opencl":
        place = {"library": next(iter(backend.libraries), None), "unset": SCRUBBED}
    elif api == "plugin":
        place |= {"class": backend._spec.arguments["target"], "switches": backend._spec.arguments["switches"]}
    return {
        "api": api,
        "device": backend.device.name,
        **place,
        "kernel": f"kernel{backend.language.suffix}",
        "entry": entry_name(fault.program),
        "flags": backend.device.flags,
        "groups": launch.group_count,
        "group_size": launch.group_size // launch.width,
        "buffers": list(_buffers_of(fault)),
        "scalars": {scalar.name: _words(launch.inputs[scalar.name]) for scalar in fault.program.scalars},
    }

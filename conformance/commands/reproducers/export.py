"""Writes a folder for each finding, runs it, and keeps an index that says what came of each."""

import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from conformance.backends.interface import Backend
from conformance.backends.selection import open_backends
from conformance.backends.worker.backend import NOT_TRIED, WorkerBackend
from conformance.checks.table import CHECKS
from conformance.commands.builtins.isolating import case_of
from conformance.commands.reproducers.confirm import confirmation
from conformance.commands.reproducers.described import APIS, of_kernel, of_program
from conformance.commands.reproducers.locate import TRIES, find_fault, reruns_of
from conformance.commands.reproducers.shrink import shrink
from conformance.commands.run import RunPlan
from conformance.corpus.kernel_cases import KernelCase
from conformance.corpus.loading import built_in_kernels, load_corpus
from conformance.engine.local import Opener
from conformance.engine.request import Request
from conformance.report.results import Report, Result, is_finding
from conformance.report.views.text import headline, printable, title
from conformance.support.errors import ConformanceError, UsageError
from conformance.support.files import check_writable, write_atomically

INDEX = "reproducers.txt"

_ROWS = [
    row for row, check in CHECKS.items() if not check.on_the_host and row not in ("loosened", "compiler")
]
_HANGS_EXPORTED = 2  # of one backend, since each takes three timeouts
_BUILT_INS_EXPORTED = 40  # of one backend, where one fault may fail hundreds of types and widths
_SECONDS_OF_A_HUNG_BUILT_IN = 30.0  # its one call compiles in a second or two
_LAUNCHES_OF_A_KERNEL = 100  # in case its fault comes and goes


class _NoReproducer(Exception):
    pass


def _stored_kernel(result: Result, request: Request, _: Backend) -> KernelCase | None:
    cases = load_corpus([Path(result.subject or "")]).kernels if request.paths else built_in_kernels()
    return next((case for case in cases if case.origin == result.subject), None)


# The checks that build plain source text, each with the function that gives the kernel behind a finding.
_KERNEL_OF: dict[str, Callable[[Result, Request, Backend], KernelCase | None]] = {
    "compiler": _stored_kernel,
    "builtin": case_of,
}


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
    with ExitStack() as cleanup:
        exporter = _Exporter(report, request, folder, opener, cleanup)
        outcomes = {at: exporter.outcome_of(findings[at]) for at in _in_order_of_export(findings)}
    lines = [f"{title(result)} on {result.backend}: {outcomes[at]}" for at, result in enumerate(findings)]
    write_atomically(folder / INDEX, "".join(f"{printable(' '.join(x.split()))}\n" for x in lines).encode())
    return exporter.written


def _in_order_of_export(findings: Sequence[Result]) -> list[int]:
    """Gives each built-in a turn before any gets a second type, and each type before any a second width."""
    turns, widths, types = list[tuple[int, int]](), Counter[object](), Counter[object]()
    for result in findings:
        width = widths[result.backend, result.check, result.op]
        function = result.backend, result.op.partition(".")[0], width
        turns.append((width, types[function]) if result.check == "builtin" else (0, 0))
        widths[result.backend, result.check, result.op] += 1
        types[function] += result.check == "builtin"
    return sorted(range(len(findings)), key=turns.__getitem__)


def _make(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"{folder}: cannot be made: {error.strerror}") from None


@dataclass
class _Exporter:
    report: Report
    request: Request
    folder: Path
    opener: Opener
    cleanup: ExitStack
    written: list[Path] = field(default_factory=list)
    _backends: dict[str, list[Backend]] = field(default_factory=dict)
    _by_dispatches: dict[object, str] = field(default_factory=dict)
    _by_case: dict[str, str] = field(default_factory=dict)
    _hangs: Counter[str] = field(default_factory=Counter)
    _built_ins: Counter[str] = field(default_factory=Counter)

    @cached_property
    def plan(self) -> RunPlan:
        return RunPlan(self.request, _ROWS)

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
            opening = self.opener((name,), self.request.for_backend(name).options)
            self._backends[name] = self.cleanup.enter_context(opening).backends
        for backend in self._backends[name]:
            if isinstance(backend, WorkerBackend) and backend.device.name == self.report.backends[name].name:
                return backend
        raise _NoReproducer("the device that failed cannot be opened here")

    def _admit(self, result: Result) -> None:
        """Refuses a finding that has no dispatch, or is beyond a limit."""
        has_driver = result.backend in self.report.backends and result.backend != "reference"
        if not has_driver or not result.op or result.check == "audit":
            raise _NoReproducer("it is not a fault of a driver's dispatch")
        if (result.message or "").startswith(NOT_TRIED):
            raise _NoReproducer("it was not tried, after the driver had died on a trivial kernel")
        self._hangs[result.backend] += result.reason == "hang"
        if result.reason == "hang" and self._hangs[result.backend] > _HANGS_EXPORTED:
            raise _NoReproducer(f"only the first {_HANGS_EXPORTED} hangs are exported; --op picks another")
        self._built_ins[result.backend] += result.check == "builtin"
        if result.check == "builtin" and self._built_ins[result.backend] > _BUILT_INS_EXPORTED:
            limit = f"only {_BUILT_INS_EXPORTED} findings of a backend's built-ins are exported"
            raise _NoReproducer(f"{limit}; --function picks others")

    def _kernel(self, result: Result, backend: WorkerBackend) -> tuple[str, dict[str, Any]]:
        if not (case := _KERNEL_OF[result.check](result, self.request, backend)):
            raise _NoReproducer("no kernel of its own showed the fault again")
        return case.text, of_kernel(case, backend) | {"launches": _LAUNCHES_OF_A_KERNEL}

    def _program(self, result: Result, backend: WorkerBackend) -> tuple[str, dict[str, Any]]:
        fault = find_fault(backend, result, list(reruns_of(result, self.plan, backend)))
        if not fault:
            raise _NoReproducer(
                "run again, every dispatch gave the reference's bytes, "
                "so the fault comes and goes or what was expected is in doubt"
            )
        fault, comes_and_goes = shrink(backend, fault)
        launches = {"launches": 5 * TRIES if comes_and_goes else 2}
        return backend._render(fault.program, fault.launch.width), of_program(fault, backend) | launches

    def _export(self, result: Result) -> str:
        self._admit(result)
        try:
            backend = self._open(result.backend)
            source, case = (self._kernel if result.check in _KERNEL_OF else self._program)(result, backend)
        except ConformanceError as error:  # such as a stored program that the reference refuses
            raise _NoReproducer(error) from None
        timeout = self.request.options.timeout
        if (result.check, result.reason) == ("builtin", "hang"):
            timeout = min(timeout, _SECONDS_OF_A_HUNG_BUILT_IN)
        case["timeout"] = timeout
        key = json.dumps([result.backend, source, case])
        if key not in self._by_case:
            finding = f"{title(result)} on {backend.device.name}, {backend.device.driver}: "
            finding += f"{headline(result)}; {result.message}"
            heading = {"kind": "reproducer", "format": case["format"], "finding": printable(finding)}
            path = self._write(result, source, heading | case)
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
    for other in {*APIS.values(), "plugin"} - {api}:
        text = text.replace(inspect.getsource(getattr(host, other)) + "\n\n", "")
    return text

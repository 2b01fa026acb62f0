"""Runs a command that has a report, and saves and prints that report."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console

from conformance.cli.known import load_known, update_known
from conformance.cli.options import Shared
from conformance.corpus.loading import CASE_SUFFIXES
from conformance.engine.plan import Plan, Progress
from conformance.engine.request import Request
from conformance.engine.runner import run_plan
from conformance.report.known.gating import gated
from conformance.report.results import Report, is_finding
from conformance.report.verdict import Findings, build_report
from conformance.report.views.junit import to_junit
from conformance.report.views.printing import say
from conformance.report.views.progress import progress_bars
from conformance.report.views.terminal import print_report
from conformance.support.errors import BackendUnavailable, UsageError
from conformance.support.files import check_writable, decode_text, write_atomically
from conformance.support.interruption import Interrupted, interruptible


def _holds_a_key(path: Path) -> bool:
    with suppress(OSError, UsageError):
        if path.is_file():
            with path.open("rb") as file:
                return decode_text(file.read(256), str(path)).lstrip().startswith("-----BEGIN ")
    return False


def check_destinations(sources: list[Path], destinations: list[Path]) -> None:
    taken = {Path(os.path.realpath(path)) for path in sources}
    for path in destinations:
        check_writable(path)
        if _holds_a_key(path):
            raise UsageError(f"{path}: holds a key, and a key is never overwritten")
        real = Path(os.path.realpath(path))
        if real in taken:
            raise UsageError(f"{path}: is named twice, and saving a report there would overwrite the other")
        if real.suffix.lower() in CASE_SUFFIXES and taken.intersection(real.parents):
            raise UsageError(f"{path}: is inside a folder of cases, where it would be taken for one")
        taken.add(real)


def run_command(
    shared: Shared,
    request: Request,
    make_plan: Callable[[], Plan],
    *,
    watching: Callable[[Console], AbstractContextManager[Progress | None]] = progress_bars,
    before_delivery: Callable[[Report], None] = lambda report: None,
) -> NoReturn:
    if folder := shared.reproducers:
        from conformance.commands.reproducers import INDEX, check_folder, export_reproducers

        check_folder(folder, request)
    sources = [*request.paths, *map(Path, request.options.icds), *filter(None, [request.laws.defendants])]
    read, written = ([], [shared.known]) if shared.update_known else ([shared.known], [])
    sources += [*map(Path, request.library.words), *filter(None, read)]
    check_destinations(sources, [*filter(None, written), *shared.destinations])
    with reporting_interruption(shared, request):
        with interruptible():
            known = load_known(shared)
        with watching(Console(stderr=True)) as progress:
            report = run_plan(make_plan(), progress)
    before_delivery(report)
    try:
        if shared.known and shared.update_known:
            known = update_known(shared.known, shared, report)
    finally:  # a file that cannot be updated must not cost the results too
        if known:
            report = gated(report, known, str(shared.known), request.narrowing.earlier)
        deliver(shared, report)
    if folder:
        with suppress(Interrupted), interruptible():
            saved = export_reproducers(report, request, folder)
            if any(map(is_finding, report.results)):
                note = f"{len(saved):,} reproducers; {folder / INDEX} accounts for each finding"
                say(Console(stderr=True), note)
    raise typer.Exit(report.exit_status)


@contextmanager
def reporting_interruption(shared: Shared, request: Request) -> Iterator[None]:
    """Delivers an empty report if the work is cut off before it has one, so that no older one stands."""
    try:
        yield
    except (Interrupted, BackendUnavailable, MemoryError) as error:
        cause = "out of memory" if isinstance(error, MemoryError) else str(error)
        report = build_report(request.command, request.settings(), Findings(unchecked=[cause]))
        if isinstance(error, Interrupted):
            deliver(shared, report)
        else:
            deliver(replace(shared, as_json=False), report, show=lambda _: None)
        raise


def deliver(shared: Shared, report: Report, show: Callable[[Console], None] | None = None) -> None:
    """Saves and prints a report. `show` stands in for the usual view of it."""
    try:
        if shared.report:
            write_atomically(shared.report, report.to_json().encode())
        if shared.junit:
            write_atomically(shared.junit, to_junit(report))
    finally:
        # A full disk must not cost the user the results too.
        if shared.as_json:
            sys.stdout.write(report.to_json())
            for missing in report.unavailable:
                say(Console(stderr=True), f"{missing.backend}: unavailable: {missing.message}")
        elif show:
            show(Console())
        else:
            print_report(Console(), report, verbose=shared.verbose)

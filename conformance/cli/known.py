"""`--known` and `--update-known`, for every command that takes them."""

import os
from pathlib import Path

from rich.console import Console

from conformance.cli.options import Shared
from conformance.report.known.file import KnownFile, parse_known, spell_known
from conformance.report.known.gating import gated
from conformance.report.known.scope import cut_short_by
from conformance.report.known.updating import updated
from conformance.report.results import Report
from conformance.report.views.known import differences
from conformance.report.views.printing import say
from conformance.support.errors import UsageError
from conformance.support.files import is_stream, read_text, write_atomically


def load_known(shared: Shared) -> KnownFile | None:
    """Reads the file, if one is named. One that is to be written need not be there yet."""
    if (path := shared.known) is None:
        if shared.update_known:
            raise UsageError("--update-known needs --known FILE")
        return None
    if shared.update_known and is_stream(path):
        raise UsageError(f"{path}: is a stream, and --update-known needs a file that it can read and replace")
    if not os.path.lexists(path):
        if shared.update_known:
            return KnownFile()
        raise UsageError(f"{path}: there is no such file of known failures; --update-known writes one")
    return parse_known(read_text(path), str(path))


def update_known(path: Path, shared: Shared, report: Report) -> KnownFile:
    """Saves the report's findings, and gives what the file then holds."""
    known = load_known(shared) or KnownFile()  # afresh, since it may have been edited during a long run
    if cause := cut_short_by(report):
        say(Console(stderr=True), f"{path}: not updated, since the run is not whole: {cause}")
        return known
    text = spell_known(updated(known, report))
    written = parse_known(text, str(path))  # beyond a limit it would not load again
    write_atomically(path, text.encode())
    before = gated(report, known, str(path)).known
    assert before
    counts = ", ".join(f"{len(each):,} {label}" for label, each in differences(before).items())
    say(Console(stderr=True), f"{path}: updated with {counts} failure(s)")
    return written

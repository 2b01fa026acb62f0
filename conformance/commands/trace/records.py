"""Writes and reads records, a line at a time."""

import io
import json
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

import msgspec

from conformance import __version__
from conformance.commands.trace.entries import (
    FORMAT,
    Build,
    DeviceUsed,
    End,
    Entry,
    Header,
    Launch,
    Remark,
    Transfer,
    Unseen,
)
from conformance.support.errors import UsageError
from conformance.support.files import check_header, is_stream, parse_json

MAX_LINE_BYTES = 64 << 20
MAX_STEPS = 10_000_000  # launches and transfers
MAX_CAUSES = 64

_DECODER = msgspec.json.Decoder(Entry)
_BYTES_OF_A_GLANCE = 1 << 12


def as_text(word: str | bytes) -> str:
    """Makes a path, or a program's bytes, fit for a record, which is UTF-8."""
    return os.fsencode(word).decode(errors="replace")


class Writer:
    """Streams a record to disk, for any number of threads. Each line is there once `add` returns."""

    def __init__(self, path: Path, command: Sequence[str], *, zero_fill: bool = False) -> None:
        self.path, self.launches, self.causes = path, 0, list[str]()
        self.fault: UsageError | None = None  # once the disk has refused a line
        self.status, self.interruption = 0, ""  # once it has ended
        self.numbers = count(1)  # for allocations
        self._lock, self._lines, self._steps, self._said = threading.RLock(), 0, 0, set[object]()
        # An older record stays until `begin`, so a command that cannot start costs nothing.
        self._target = path if is_stream(path) else Path(os.path.realpath(path))
        self._early = path if is_stream(path) else self._target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            self._file = self._early.open("ab")
        except OSError as error:
            raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
        words, name = tuple(map(as_text, command)), secrets.token_hex(8)
        self.add(Header(format=FORMAT, version=__version__, id=name, command=words, zero_fill=zero_fill))

    def begin(self) -> None:
        """Puts the record in its place."""
        if self._early != self._target and not self.fault:
            self._early.replace(self._target)

    def add(self, entry: Entry) -> None:
        """Adds a line. A device, a build, a remark or a cause is written only once."""
        line = msgspec.json.encode(entry) + b"\n"
        with self._lock:
            if len(line) > MAX_LINE_BYTES:
                self.unseen(f"a source or a launch takes more than the limit of {MAX_LINE_BYTES >> 20} MiB")
            elif not (self.fault or self._file.closed) and self._takes(entry):
                try:
                    self._file.write(line)
                    self._file.flush()
                except OSError as error:
                    self.fault = UsageError(f"{self.path}: cannot be written: {error.strerror}")
                self._lines += 1

    def _takes(self, entry: Entry) -> bool:
        if isinstance(entry, Launch | Transfer):
            if self._steps >= MAX_STEPS:
                self.unseen(f"the program went on after the limit of {MAX_STEPS:,} launches and transfers")
                return False
            self._steps += 1
            self.launches += isinstance(entry, Launch)
        elif isinstance(entry, Unseen):
            if entry.cause in self.causes or len(self.causes) >= MAX_CAUSES:
                return False
            self.causes.append(entry.cause)
        elif isinstance(entry, Build | DeviceUsed | Remark):
            if (key := entry.id if isinstance(entry, Build) else entry) in self._said:
                return False
            self._said.add(key)
        return True

    def unseen(self, cause: str) -> None:
        self.add(Unseen(cause=as_text(cause)))

    def end(self, status: int, interruption: str = "") -> None:
        """Writes the last line. Raises UsageError if any line could not be written."""
        with self._lock:
            self.status, self.interruption = status, interruption
            self.add(End(lines=self._lines, status=status, interruption=interruption))
            self.close()
        if self.fault:
            raise self.fault

    def close(self) -> None:
        with self._lock, suppress(OSError):
            if self._early != self._target:
                self._early.unlink(missing_ok=True)
            self._file.close()


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4))
            with io.TextIOWrapper(raw, encoding, "replace") as file:
                yield file
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None


def is_record(path: Path) -> bool:
    """Says whether a file begins as a record does. A pipe is left unread, since a record is read twice."""
    with suppress(UsageError):
        if os.path.isfile(path):  # noqa: PTH113 - unlike Path's, it does not raise on a name too long
            with _opened(path) as file:
                return "".join(file.read(_BYTES_OF_A_GLANCE).split()).startswith('{"kind":"trace"')
    return False


def read_entries(path: Path) -> Iterator[Entry]:
    """Gives each line, the header first. A last line that was cut short is left out, like the rest."""
    with _opened(path) as file:
        lines, steps, has_ended = 0, 0, False
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
            place = f"{path}:{number}"
            if len(line) > MAX_LINE_BYTES:
                raise UsageError(f"{place}: is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if line.isspace():
                continue
            if not lines:
                check_header(parse_json(line, str(path)), "trace", FORMAT, str(path))
            try:
                entry: Entry = _DECODER.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                if lines and not has_ended and not line.endswith("\n"):
                    return
                raise UsageError(f"{place}: is not a line of a record: {error}") from None
            if has_ended or (lines and isinstance(entry, Header)):
                raise UsageError(f"{place}: a record holds one run, and this line comes after it")
            if (has_ended := isinstance(entry, End)) and entry.lines != lines:
                raise UsageError(f"{place}: the record had {entry.lines:,} lines, and has {lines:,} now")
            if (steps := steps + isinstance(entry, Launch | Transfer)) > MAX_STEPS:
                raise UsageError(f"{place}: the limit is {MAX_STEPS:,} launches and transfers")
            lines += 1
            yield entry
        if not lines:
            raise UsageError(f"{path}: is empty, and so is not a record")

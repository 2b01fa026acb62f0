"""Records a block of this process's own code, and the processes that it starts."""

import math
import multiprocessing
import os
import secrets
import selectors
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import msgspec

from conformance.commands.trace.entries import DeviceUsed, Launch, Unseen
from conformance.commands.trace.pytorch.injecting import environment_for_torch
from conformance.commands.trace.pytorch.inside.channel import ADDRESS, FILL, Channel
from conformance.commands.trace.records import Writer
from conformance.support.errors import UsageError

_DECODER = msgspec.json.Decoder(Launch | Unseen | DeviceUsed)
_BYTES_OF_A_READ = 1 << 16
_SECONDS_TO_DRAIN = 5  # after the block, for which a process that never stops sending is heard


class _Process(NamedTuple):
    connection: socket.socket
    number: int
    rest: bytearray  # the start of its next line


class _Listener(threading.Thread):
    """Copies the lines of every process into the record."""

    def __init__(self, address: str, writer: Writer) -> None:
        super().__init__(daemon=True)
        self._writer = writer
        self._server, self._selector = socket.socket(socket.AF_UNIX), selectors.DefaultSelector()
        try:
            self._server.bind(address)
        except OSError as error:
            self._server.close()
            raise UsageError(f"{address}: {error}; set TMPDIR to a folder with a short path") from None
        self._server.listen(socket.SOMAXCONN)
        self._waking, self._woken = socket.socketpair()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def run(self) -> None:
        processes, ending, wait = count(1), math.inf, None
        with self._selector:
            while time.monotonic() < ending and (ready := self._selector.select(wait)):
                for key, _ in ready:
                    if key.fileobj is self._woken:
                        self._selector.unregister(self._woken)
                        wait, ending = 0, time.monotonic() + _SECONDS_TO_DRAIN
                    elif key.fileobj is self._server:
                        process = _Process(self._server.accept()[0], next(processes), bytearray())
                        self._selector.register(process.connection, selectors.EVENT_READ, process)
                    else:
                        self._read(key.data)
            for key in self._selector.get_map().values():
                if key.data:
                    self._writer.unseen("a process that the block started was still running at its end")
                    key.data.connection.close()

    def _read(self, process: _Process) -> None:
        if not (data := process.connection.recv(_BYTES_OF_A_READ)):
            if process.rest.removeprefix(b"L"):
                self._writer.unseen("a process ended in the middle of a line")
            self._selector.unregister(process.connection)
            process.connection.close()
        *lines, process.rest[:] = (process.rest + data).split(b"\n")
        for line in lines:
            try:
                entry = _DECODER.decode(line.removeprefix(b"L"))
            except msgspec.DecodeError as error:
                entry = Unseen(cause=f"a process sent a line that cannot be read: {error}")
            if isinstance(entry, Launch):
                entry = msgspec.structs.replace(entry, thread=f"{process.number}.{entry.thread}")
            self._writer.add(entry)

    def finish(self) -> None:
        """Takes what has been sent so far, and ends."""
        self._waking.send(b"!")
        self.join()
        for own in (self._server, self._waking, self._woken):
            own.close()


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _has_older_processes() -> bool:
    """Those that a fork server starts have its environment, and not the block's."""
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return bool(multiprocessing.active_children() or getattr(server, "_forkserver_pid", None))


@contextmanager
def _recording(writer: Writer) -> Iterator[None]:
    from conformance.commands.trace.pytorch.inside.session import Session

    with ExitStack() as stack:
        # A TemporaryDirectory would also be removed by a forked child, as it exits.
        stack.callback(shutil.rmtree, scratch := Path(mkdtemp(prefix="conformance-")), ignore_errors=True)
        address, salt = str(scratch / "socket"), secrets.token_hex(8)
        variables = {**environment_for_torch(os.environ, scratch), ADDRESS: address, FILL: salt}
        changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
        (listener := _Listener(address, writer)).start()
        stack.callback(listener.finish)
        session = Session(stack.enter_context(closing(Channel(address))), salt)
        stack.callback(_set_variables, {name: os.environ.get(name) for name in changed})
        _set_variables(changed)
        if _has_older_processes():
            writer.unseen("a child process was already running when the block began, and is not recorded")
        stack.callback(session.stop)
        session.start(known_threads=2)
        writer.begin()
        owner = os.getpid()
        try:
            yield
        finally:
            if os.getpid() != owner:  # a forked child leaves the record to its parent
                stack.pop_all()


@contextmanager
def record_block(path: Path) -> Iterator[None]:
    if ADDRESS in os.environ:
        raise UsageError("record_torch cannot be used within another, or under `trace` or `record`")
    if not find_spec("torch"):
        raise UsageError("record_torch needs PyTorch, which is not installed in this Python")
    writer, owner, status, interruption = Writer(path, sys.orig_argv), os.getpid(), 1, ""
    try:
        with _recording(writer):
            yield
        status = 0
    except SystemExit as leaving:
        status = int(leaving.code not in (0, None))
        raise
    except KeyboardInterrupt:
        interruption = "SIGINT"
        raise
    finally:
        if os.getpid() == owner:
            writer.end(status, interruption)

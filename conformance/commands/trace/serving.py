"""Listens to the processes of a program that is being recorded. Each connection has a thread here."""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
import psutil

from conformance.commands.trace.entries import DeviceUsed, Launch, Unseen
from conformance.commands.trace.opencl.calls import HANDLERS, answer
from conformance.commands.trace.opencl.process import Process, Thread
from conformance.commands.trace.opencl.remote import Gone, Remote
from conformance.commands.trace.recording import Recording
from conformance.commands.trace.records import MAX_LINE_BYTES
from conformance.support.errors import UsageError

_LINES = msgspec.json.Decoder(Launch | DeviceUsed | Unseen)
_CREDENTIALS = struct.Struct("3i")
_SECONDS_TO_DRAIN = 10


@dataclass
class _Peer:
    identity: psutil.Process  # which tells a process from a later one with its number
    number: int
    opencl: Process
    threads: Iterator[int] = field(default_factory=lambda: count(1))


class _Server:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._numbers, self._lock = recording, count(1), threading.Lock()
        self._peers: dict[int, _Peer] = {}
        self.links: dict[socket.socket, threading.Thread] = {}

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                link = listener.accept()[0]
                self.links[link] = thread = threading.Thread(target=self._serve, args=(link,), daemon=True)
                thread.start()
        listener.close()  # so that no process waits for an answer

    def _peer(self, pid: int) -> _Peer:
        with self._lock:
            self._peers = {n: peer for n, peer in self._peers.items() if peer.identity.is_running()}
            if pid not in self._peers:
                self._peers[pid] = _Peer(
                    psutil.Process(pid), next(self._numbers), Process(self._recording, pid)
                )
            return self._peers[pid]

    def _serve(self, link: socket.socket) -> None:
        try:
            credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            self._recording.joined.add(pid := _CREDENTIALS.unpack(credentials)[0])
            if (greeting := link.recv(1)) == b"C":
                peer = self._peer(pid)
                thread = Thread(peer.opencl, f"{peer.number}.{next(peer.threads)}")
                Remote(link, HANDLERS, partial(answer, thread)).serve()
            elif greeting:
                self._take_lines(link, next(self._numbers))
        except (Gone, psutil.NoSuchProcess):
            pass
        except Exception as error:
            self._recording.writer.unseen(f"a process could not be recorded: {error!r}")
        finally:
            link.close()
            del self.links[link]

    def _take_lines(self, link: socket.socket, number: int) -> None:
        """Takes the entries of a recorder that works inside the program."""
        with link.makefile("rb") as lines:
            for line in iter(partial(lines.readline, MAX_LINE_BYTES), b""):
                if isinstance(entry := _LINES.decode(line), Launch):
                    entry = msgspec.structs.replace(entry, thread=f"{number}.{entry.thread}")
                self._recording.writer.add(entry)


@contextmanager
def listening(path: Path, recording: Recording) -> Iterator[None]:
    """Records whoever connects to a socket at this path. At the end it takes in what has been sent."""
    server = _Server(recording)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise UsageError(f"{path}: cannot be made: {error}; set TMPDIR to a short path") from None
        listener.listen(socket.SOMAXCONN)
        (accepting := threading.Thread(target=server.accept, args=(listener,), daemon=True)).start()
        try:
            yield
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RD)
            accepting.join()
            for link, thread in list(server.links.items()):
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RD)
                thread.join(_SECONDS_TO_DRAIN)
                if thread.is_alive():
                    recording.writer.unseen("a process was still sending when the record was closed")
            if Path(f"{path}.lost").exists():
                recording.writer.unseen("a process lost its link to the recorder, so some calls were missed")

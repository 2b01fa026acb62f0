"""Sends the lines of one process to the recorder's socket."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
from contextlib import suppress

ADDRESS, FILL = "CONFORMANCE_TRACE", "CONFORMANCE_TRACE_FILL"

_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_process: list[Channel] = []


class Channel:
    """A connection for all the threads of a process. A forked child gets one of its own."""

    def __init__(self, address: str) -> None:
        self.is_open = True
        self._address, self._lock, self._said = address, threading.RLock(), set[bytes]()
        self._socket = self._connected()
        self._for_children: dict[int, socket.socket | None] = {}  # by the thread that forks
        os.register_at_fork(before=self._prepare, after_in_parent=self._hand_over, after_in_child=self._adopt)

    def _connected(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(None)
            connection.connect(self._address)
            connection.sendall(b"L", _QUIETLY)
        except OSError:
            connection.close()
            return None
        return connection

    def _prepare(self) -> None:
        """The parent connects for the child, so that children are numbered in the order of their forks."""
        self._for_children[threading.get_ident()] = self._connected() if self.is_open else None

    def _hand_over(self) -> None:
        if connection := self._for_children.pop(threading.get_ident(), None):
            connection.close()

    def _adopt(self) -> None:
        own = self._for_children.pop(threading.get_ident(), None)
        for connection in filter(None, [self._socket, *self._for_children.values()]):
            with suppress(OSError):
                connection.close()
        self._socket, self._lock, self._for_children = own, threading.RLock(), {}

    def send(self, entry: dict[str, object], *, once: bool = False) -> None:
        line = _encode(entry).encode(errors="replace") + b"\n"
        with self._lock:
            if not self._socket or (once and line in self._said):
                return
            if once:
                self._said.add(line)
            try:
                self._socket.sendall(line, _QUIETLY)
            except OSError:
                self._socket.detach()
                self._socket = self._connected()
                self.unseen("a process lost its connection to the recorder")

    def unseen(self, cause: str) -> None:
        self.send({"kind": "unseen", "cause": cause}, once=True)

    def close(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self.is_open, self._socket = False, None


def record_process() -> None:
    """Records this process until it ends. The program runs on even if it cannot be recorded."""
    if _process or ADDRESS not in os.environ:
        return
    _process.append(channel := Channel(os.environ[ADDRESS]))
    try:
        from .session import Session

        Session(channel, os.environ[FILL]).start(is_alone=len(sys._current_frames()) == 1)
    except Exception as error:
        channel.unseen(f"the recorder does not work with this PyTorch: {type(error).__name__}: {error}")

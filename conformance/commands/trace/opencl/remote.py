"""The recorder's end of layer.c: one thread of the program, which waits in a call and does as it is told."""

import mmap
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from conformance.commands.trace.opencl.api import ENTRIES, NAMES, NARROW, PARAMETERS
from conformance.ops.ir.types import Array

BULK_BYTES = 1 << 22  # of the window, for buffers' contents
_SCRATCH_BYTES = 1 << 20  # the rest, for the arguments of calls
_BYTES_OF_AN_ANSWER = 1 << 12
_MESSAGE = struct.Struct("16Q")
_CALLED, _DONE, _CALL, _COPY, _MEASURE, _RETURN, _PASS = range(7)


class Gone(Exception):
    """The thread has ended, or its process has."""


class Refused(Exception):
    """The driver refused a call of the recorder's own."""


def _signed(word: int) -> int:
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)


class Call:
    """A call by the program. Its arguments go by the names of api.py."""

    def __init__(self, remote: "Remote", entry: int, words: Iterable[int]) -> None:
        self.remote, self.name, self._words = remote, NAMES[entry], list(words)
        self._places, self.result = PARAMETERS[self.name], -1
        self.was_made = False

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> int:
        word = self._words[self._places[name]]
        return word & 0xFFFFFFFF if name in NARROW else word

    def __setitem__(self, name: str, word: int) -> None:
        self._words[self._places[name]] = word

    def get(self, name: str) -> int:
        return self[name] if name in self._places else 0

    def make(self) -> int:
        """Passes the call on to the driver, and gives its result as a handle."""
        self.was_made = True
        self.result = self.remote.ask(_CALLED, 0, *self._words)
        return self.result

    def succeeds(self) -> bool:
        """Passes on a call whose result is a status."""
        return not _signed(self.make())

    @property
    def status(self) -> int:
        return _signed(self.result)


class Remote:
    def __init__(self, link: socket.socket, hooked: Iterable[str], answer: Callable[[Call], None]) -> None:
        self._link, self._answer, self._used, self.depth = link, answer, BULK_BYTES, 0
        terms = bytearray(256)
        for name in hooked:
            terms[ENTRIES[name]] = 1
        with os.fdopen(os.memfd_create("window"), "r+b") as memory:
            memory.truncate(size := BULK_BYTES + _SCRATCH_BYTES)
            self._window = mmap.mmap(memory.fileno(), size)
            socket.send_fds(link, [struct.pack("Q", size) + terms], [memory.fileno()])
        self.bulk: Array = np.frombuffer(self._window, np.uint8, BULK_BYTES)
        self.bulk_address = self._result()

    def serve(self) -> None:
        """Answers the thread's calls until it ends."""
        with suppress(Gone):
            self._result()

    def _result(self) -> int:
        """Waits for what was asked. A callback of the program's may call meanwhile."""
        while True:
            try:
                verb, word, *words = _MESSAGE.unpack(self._link.recv(_MESSAGE.size, socket.MSG_WAITALL))
            except (OSError, struct.error):
                raise Gone from None
            if verb == _DONE:
                return int(word)
            used, self.depth = self._used, self.depth + 1
            self._answer(call := Call(self, word, words))
            self._used, self.depth = used, self.depth - 1
            self._tell(_RETURN if call.was_made else _PASS, 0)

    def _tell(self, *words: int) -> None:
        try:
            self._link.sendall(_MESSAGE.pack(*words, *[0] * (16 - len(words))))
        except OSError:
            raise Gone from None

    def ask(self, *words: int) -> int:
        self._tell(*words)
        return self._result()

    def call(self, name: str, *words: int) -> None:
        if status := _signed(self.ask(_CALL, ENTRIES[name], *words)):
            raise Refused(f"{name} gave the error {status}")

    def put(self, data: bytes) -> int:
        """Gives the address of a copy in the program's memory, which lasts as long as the call."""
        start, self._used = self._used, self._used + len(data) + -len(data) % 8
        self._window[start : start + len(data)] = data
        return self.bulk_address + start

    def put_words(self, *words: int) -> int:
        return self.put(struct.pack(f"{len(words)}Q", *words))

    def pieces(self, address: int, size: int) -> Iterator[Array]:
        """Reads the program's memory. Each piece lasts until the next."""
        for start in range(0, size, BULK_BYTES):
            self.ask(_COPY, 0, self.bulk_address, address + start, length := min(BULK_BYTES, size - start))
            yield self.bulk[:length]

    def read(self, address: int, size: int) -> bytes:
        return b"".join(piece.tobytes() for piece in self.pieces(address, size))

    def words(self, address: int, count: int) -> tuple[int, ...]:
        """Reads an array of sizes or of handles. A null pointer has none."""
        return struct.unpack(f"{count}Q", self.read(address, 8 * count)) if address else ()

    def string(self, address: int) -> bytes:
        return self.read(address, self.ask(_MEASURE, 0, address)) if address else b""

    def info(self, name: str, *words: int) -> bytes:
        """Asks one of the clGet...Info functions. The words are its arguments up to the query."""
        self._window[: 8 + _BYTES_OF_AN_ANSWER] = bytes(8 + _BYTES_OF_AN_ANSWER)
        self.call(name, *words, _BYTES_OF_AN_ANSWER, self.bulk_address + 8, self.bulk_address)
        return self._window[8 : 8 + min(_BYTES_OF_AN_ANSWER, int.from_bytes(self._window[:8], "little"))]

    def number(self, name: str, *words: int) -> int:
        return int.from_bytes(self.info(name, *words), "little")

    def text(self, name: str, *words: int) -> str:
        return self.info(name, *words).partition(b"\0")[0].decode(errors="replace").strip()

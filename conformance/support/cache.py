"""Keeps compiled kernels between runs. It never holds a result, and a damaged cache is only slow."""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import platformdirs

from conformance.support.errors import UsageError
from conformance.support.files import write_atomically

MAX_CACHE_BYTES = 1 << 29


def cache_folder(purpose: str) -> Path:
    return platformdirs.user_cache_path("conformance", appauthor=False) / purpose


def loaded_libraries(named: str = "") -> list[tuple[str, int, int]]:
    """Lists this process's shared libraries, each with its size and time. Only Linux tells them."""
    with suppress(OSError):
        mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_bytes().splitlines()}
        paths = sorted(path for path in map(os.fsdecode, mapped) if ".so" in path and named in path)
        return [(path, (status := Path(path).stat()).st_size, status.st_mtime_ns) for path in paths]
    return []


class CacheEntry:
    """A file that is named by all that went into a build. It opens with a checksum of that and its data."""

    def __init__(self, *parts: str) -> None:
        self._key = sha256(ascii(parts).encode()).digest()
        self._path = cache_folder("kernels") / self._key.hex()

    def _checksum(self, data: bytes) -> bytes:
        return sha256(self._key + data).digest()

    def read(self) -> bytes | None:
        with suppress(OSError):
            if self._path.is_file() and self._path.stat().st_size < MAX_CACHE_BYTES:
                stored = self._path.read_bytes()
                if stored[:32] == self._checksum(stored[32:]):
                    return stored[32:]
        return None

    def write(self, data: bytes) -> None:
        with suppress(OSError, UsageError):
            _prepare(self._path.parent)
            self._path.unlink(missing_ok=True)  # it may be a link, or a pipe
            write_atomically(self._path, self._checksum(data) + data, durable=False)


@cache
def _prepare(folder: Path) -> None:
    """Makes the folder, and drops the oldest entries beyond the limit. Each process does so once."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    room = MAX_CACHE_BYTES
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat(follow_symlinks=False).st_mtime):
        if (room := room - entry.stat(follow_symlinks=False).st_size) < 0:
            Path(entry).unlink(missing_ok=True)

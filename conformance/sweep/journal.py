"""The block digests that an unfinished sweep has so far, kept for the same sweep to resume from."""

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from conformance.backends.dialects import DIALECTS
from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options
from conformance.backends.render import render
from conformance.cluster import Fleet
from conformance.ops.digest import digest_of_digests
from conformance.ops.errors import UsageError
from conformance.ops.files import write_atomically
from conformance.ops.ir import Op
from conformance.sweep.kernels import folding_kernel

FORMAT = 1
_SECONDS_BETWEEN_SAVES = 1
_Digests = dict[int, Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$", max_length=16)]]


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "conformance", "sweeps")  # noqa: PTH111


def _identity(backend: Backend, options: Options, op: Op, width: int, inputs: range) -> Iterator[object]:
    yield from (FORMAT, platform.node(), backend.id, backend.device, width, inputs)
    yield replace(options, loosen=tuple(sorted(options.loosen)), timeout=DEFAULT_TIMEOUT, require=None)
    # What other machines computed says nothing of a like device here.
    yield backend.model if isinstance(backend, Fleet) else None
    for dialect in DIALECTS.values():
        yield render(folding_kernel(op), dialect, width=width if dialect.vector_ops else 1)
    # A driver under development is rebuilt without a new version number.
    for library in getattr(backend, "libraries", ()):
        with suppress(OSError):
            status = Path(library).stat()
            yield library, status.st_size, status.st_mtime_ns


class Journal:
    """It holds what the device gave, right or wrong, so a resumed sweep cannot lose a finding."""

    def __init__(self, backend: Backend, options: Options, op: Op, width: int, inputs: range) -> None:
        key = digest_of_digests(list(map(repr, _identity(backend, options, op, width, inputs))))
        self._path, self._saved_at = _folder() / f"{op.id}-{key}.json", time.monotonic()
        self.digests: dict[int, str] = {}
        self.trouble: str | None = None

    def resume(self) -> None:
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            self.digests = msgspec.json.decode(self._path.read_bytes(), type=_Digests)

    def add(self, blocks: range, digests: list[str]) -> None:
        self.digests.update(zip(blocks, digests, strict=True))
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        if not self.digests:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(self.digests).encode())
        except (OSError, UsageError) as error:
            self.trouble = f"progress could not be saved: {error}"

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

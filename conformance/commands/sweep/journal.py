"""The block digests that an unfinished sweep has so far, kept for the same sweep to resume from."""

import json
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from conformance.backends.codegen.languages import DIALECTS
from conformance.backends.codegen.render import render
from conformance.backends.interface import DEFAULT_TIMEOUT, Described, Options
from conformance.commands.sweep.kernels import folding_kernel
from conformance.ops.digest import digest_of_digests
from conformance.ops.ir.nodes import Op
from conformance.support.cache import cache_folder
from conformance.support.errors import UsageError
from conformance.support.files import write_atomically

FORMAT = 1
_SECONDS_BETWEEN_SAVES = 1
_Digests = dict[int, Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$", max_length=16)]]


class _Verbatim(str):
    __repr__ = str.__str__


def _identity(backend: Described, options: Options, op: Op, width: int, inputs: range) -> Iterator[object]:
    # Neither "narrow" nor the offers change a kernel, and the journals of earlier releases do not name them.
    features = tuple(name for name in backend.device.features if name != "narrow")
    device = repr(msgspec.structs.replace(backend.device, features=features, offers=()))
    device = _Verbatim(device.removesuffix(", offers=())") + ")")
    yield from (FORMAT, platform.node(), backend.id, device, width, inputs)
    yield replace(options, loosen=tuple(sorted(options.loosen)), timeout=DEFAULT_TIMEOUT, require=None)
    # What other machines computed says nothing of a like device here.
    yield getattr(backend, "model", None)
    for dialect in DIALECTS.values():
        yield render(
            folding_kernel(op).for_features(features), dialect, width=width if dialect.vector_ops else 1
        )
    # A driver under development is rebuilt without a new version number.
    for library in backend.libraries:
        with suppress(OSError):
            status = Path(library).stat()
            yield library, status.st_size, status.st_mtime_ns


class Digests:
    """The digests so far of a sweep that is never resumed."""

    def __init__(self) -> None:
        self.digests: dict[int, str] = {}
        self.trouble: str | None = None

    def add(self, blocks: range, digests: list[str]) -> None:
        self.digests.update(zip(blocks, digests, strict=True))

    def resume(self) -> None:
        pass

    def save(self) -> None:
        pass

    def discard(self) -> None:
        pass


class Journal(Digests):
    """Holds what the device gave, right or wrong, so a resumed sweep cannot lose a finding."""

    def __init__(self, backend: Described, options: Options, op: Op, width: int, inputs: range) -> None:
        key = digest_of_digests(list(map(repr, _identity(backend, options, op, width, inputs))))
        self._path, self._saved_at = cache_folder("sweeps") / f"{op.id}-{key}.json", time.monotonic()
        super().__init__()

    def resume(self) -> None:
        with suppress(OSError, msgspec.DecodeError, UnicodeError):
            self.digests = msgspec.json.decode(self._path.read_bytes(), type=_Digests)

    def add(self, blocks: range, digests: list[str]) -> None:
        super().add(blocks, digests)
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

"""Stands beside a driver in its worker, and asks it after every launch what really ran."""

import hashlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from conformance.backends.interface import Driver, Span
from conformance.backends.receipts import Provenance
from conformance.backends.source import Grid, Signature, Source, SourceDriver
from conformance.ops.errors import DeviceError
from conformance.ops.types import Array


def source_hash(source: str) -> str:
    return hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()


@dataclass
class _Watched:
    kernel: Any
    sha256: str
    testimony: tuple[Provenance, str] | None = None  # and the hash of the source; None until it has run

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)


class Witness:
    """A Driver that is another one, whose kernels gain a `testimony`."""

    def __init__(self, factory: str, arguments: dict[str, Any]) -> None:
        self._driver: Driver = pkgutil.resolve_name(factory)(**arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def build(self, source: str, entry: str) -> _Watched:
        return _Watched(self._driver.build(source, entry), source_hash(source))

    def launch(
        self,
        watched: _Watched,
        memory: Array,
        arguments: Sequence[Span | bytes],
        group_count: int,
        group_size: int,
    ) -> None:
        self._driver.launch(watched.kernel, memory, arguments, group_count, group_size)
        self._witness(watched)

    def build_source(self, source: Source) -> tuple[_Watched, Signature]:
        kernel, signature = cast(SourceDriver, self._driver).build_source(source)
        return _Watched(kernel, source_hash(source.text)), signature

    def launch_grid(self, watched: _Watched, memory: Array, arguments: Sequence[Any], grid: Grid) -> None:
        cast(SourceDriver, self._driver).launch_grid(watched.kernel, memory, arguments, grid)
        self._witness(watched)

    def _witness(self, watched: _Watched) -> None:
        testimony = self._testimony(watched)
        if watched.testimony not in (None, testimony):
            raise DeviceError("device-mismatch", f"the kernel has moved since it first ran: {testimony[0]}")
        watched.testimony = testimony

    def _testimony(self, watched: _Watched) -> tuple[Provenance, str]:
        if testify := getattr(self._driver, "testify", None):
            testimony: tuple[Provenance, str] = testify(watched.kernel)
            return testimony
        device = self._driver.device
        provenance = Provenance(
            backend=type(self._driver).__name__,
            kind=device.kind,
            device=device.name,
            driver=device.driver,
            compiler=device.driver,
            flags=tuple(device.flags),
        )
        return provenance, watched.sha256

"""Receipts: what really ran, as the driver tells it, and the rules that hold that to what was asked for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

if TYPE_CHECKING:
    from conformance.backends.interface import Device

_CLASSES = ("cpu", "gpu", "accelerator", "emulated")


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """Where a launch ran, and how its kernel was built."""

    backend: str
    kind: str  # the device's class
    device: str
    driver: str
    compiler: str
    flags: tuple[str, ...]


class KernelUse(msgspec.Struct, frozen=True):
    name: str
    sha256: str  # of its source
    dispatches: int


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """All the dispatches that were asked of one backend and have one provenance."""

    asked: str
    asked_kind: str
    ran: Provenance
    kernels: tuple[KernelUse, ...] = ()


def discrepancies(receipt: Receipt, claimed: "Device") -> Iterator[str]:
    """Says why a receipt does not show that the device which was asked for did the work."""
    ran = receipt.ran
    for label in ("backend", "device", "driver", "compiler"):
        if getattr(ran, label).strip().lower() in ("", "unknown"):
            yield f"the receipt names no {label}"
    if ran.kind not in _CLASSES:
        yield f"the device's class is {ran.kind!r}, which is none of {', '.join(_CLASSES)}"
    for wanted in dict.fromkeys((receipt.asked_kind, claimed.kind)):
        if ran.kind != wanted:
            yield f"a device of class {wanted} was asked for, and one of class {ran.kind} ran"
    if (ran.device, ran.driver) != (claimed.name, claimed.driver):
        yield f"{ran.device!r} under {ran.driver!r} ran in place of {claimed.name!r} under {claimed.driver!r}"


class Ledger:
    """Counts dispatches by kernel, so that a run's receipts stay small."""

    def __init__(self) -> None:
        self._counts: dict[Receipt, Counter[tuple[str, str]]] = {}

    def add(self, receipt: Receipt, *uses: KernelUse) -> None:
        """Adds uses of kernels under a receipt, which lists no kernels of its own."""
        counts = self._counts.setdefault(receipt, Counter())
        for use in uses:
            counts[use.name, use.sha256] += use.dispatches

    def merge(self, receipts: Iterable[Receipt]) -> None:
        for receipt in receipts:
            self.add(replace(receipt, kernels=()), *receipt.kernels)

    def take(self) -> tuple[Receipt, ...]:
        """Gives and forgets every receipt since the last call."""
        taken, self._counts = self._counts, {}
        return tuple(
            replace(receipt, kernels=tuple(KernelUse(*kernel, n) for kernel, n in sorted(counts.items())))
            for receipt, counts in taken.items()
        )

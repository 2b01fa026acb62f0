"""Follows poison through the host, as when a program reads a partly written buffer and uploads it again."""

from collections import deque
from typing import NamedTuple

from conformance.commands.trace.opencl.poison import Patch, Patches, hide
from conformance.commands.trace.opencl.remote import Remote

_MOST_LEAKS = 8


class _Leak(NamedTuple):
    address: int
    size: int
    patches: list[Patch]  # from the start of what was read


class Leaks:
    """A thread's last few reads that may have held poison."""

    def __init__(self) -> None:
        self._all = deque[_Leak](maxlen=_MOST_LEAKS)

    def add(self, address: int, size: int, patches: list[Patch]) -> None:
        if patches and (leak := _Leak(address, size, patches)) not in self._all:
            self._all.appendleft(leak)

    def within(self, remote: Remote, address: int, size: int) -> list[Patch]:
        """Gives the patches that an upload brings back, from memory that was read into or a copy."""
        shifts = [(leak, leak.address - address) for leak in self._all]
        for leak, shift in (*shifts, *((leak, 0) for leak in self._all if leak.size == size)):
            (moved := Patches()).replace(0, 0, [patch.moved(shift) for patch in leak.patches])
            parts = [part for patch in moved.between(0, size) for part in patch.split()]
            if any(_holds_poison(remote, address, part) for part in parts):
                return parts
        return []


def _holds_poison(remote: Remote, address: int, patch: Patch) -> bool:
    (values,) = remote.pieces(address + patch.start, patch.stop - patch.start)
    return bool(hide(values, patch, is_of_words=True).size)

"""What the detectors have found."""

from collections.abc import Iterable
from typing import NamedTuple

_MAX_FAULTY_STEPS = 16  # after a fault, the rest of a launch may be its consequences, or never end


class Finding(NamedTuple):
    kind: str
    places: tuple[str, ...]  # of the guilty lines, as far as the PTX tells them
    message: str
    is_fault: bool = True  # or else it only earns a warning


class Enough(Exception):
    """Ends a launch that has shown its faults."""


class Findings:
    """Keeps the first finding of each kind at each set of lines."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, frozenset[str], bool], Finding] = {}
        self._faulty_steps = 0

    @property
    def has_fault(self) -> bool:
        return any(found.is_fault for found in self._found.values())

    def add(self, kind: str, places: tuple[str, ...], message: str, *, is_fault: bool = True) -> None:
        self.extend([Finding(kind, tuple(dict.fromkeys(filter(None, places))), message, is_fault)])
        self._faulty_steps += is_fault
        if is_fault and self._faulty_steps >= _MAX_FAULTY_STEPS:
            raise Enough

    def extend(self, others: Iterable[Finding]) -> None:
        for found in others:
            self._found.setdefault((found.kind, frozenset(found.places), found.is_fault), found)

    def warns_of(self, kind: str, place: str) -> bool:
        return any(own == kind and place in places and not is_fault for own, places, is_fault in self._found)

    def take(self) -> list[Finding]:
        found, self._found, self._faulty_steps = list(self._found.values()), {}, 0
        return found

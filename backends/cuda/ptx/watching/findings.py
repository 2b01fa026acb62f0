"""What the detectors have found."""

from typing import NamedTuple

_MAX_FAULTY_STEPS = 16  # in a launch. After a fault, the rest may be its consequences, or never end.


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
        self._found: dict[tuple[str, tuple[str, ...], bool], Finding] = {}
        self._faulty_steps = 0

    def add(self, kind: str, places: tuple[str, ...], message: str, *, is_fault: bool = True) -> None:
        places = tuple(dict.fromkeys(filter(None, places)))
        key = kind, tuple(sorted(places)), is_fault
        self._found.setdefault(key, Finding(kind, places, message, is_fault))
        self._faulty_steps += is_fault
        if self._faulty_steps >= _MAX_FAULTY_STEPS:
            raise Enough

    def warns_of(self, kind: str, place: str) -> bool:
        return any(key[0] == kind and place in key[1] and not key[2] for key in self._found)

    def take(self) -> list[Finding]:
        found, self._found, self._faulty_steps = list(self._found.values()), {}, 0
        return found

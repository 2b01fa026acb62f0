"""One of the two runs that are compared, read from its record."""

import signal
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from conformance.backends.interface import Device
from conformance.commands.trace.build_options import loose_options
from conformance.commands.trace.entries import (
    UNSET,
    Build,
    DeviceUsed,
    End,
    Header,
    Launch,
    Remark,
    Transfer,
    Unseen,
)
from conformance.commands.trace.records import MAX_CAUSES, read_entries
from conformance.commands.trace.steps import Step, step_of
from conformance.report.results import Caution


class Side:
    """Its fields are whole once `steps` has been read to its end."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self._forget()

    def _forget(self) -> None:
        self.header: Header | None = None
        self.end: End | None = None
        self.devices: dict[Device, None] = {}
        self.causes: list[str] = []
        self.cautions: dict[Caution, None] = {}
        self.launches, self.is_threaded = 0, False
        self.has_bytes = False  # to compare: of a launch's buffer or result, or of a read
        self.kernels = Counter[str]()  # the launches of each
        self.digests: dict[str, int] = {}  # of each kernel's outcomes, in any order
        self.unfinished: tuple[int, Launch] | None = None

    def steps(self) -> Iterator[Step]:
        self._forget()
        first_thread = None
        for entry in read_entries(self.path):
            if isinstance(entry, Launch | Transfer):
                first_thread = first_thread or entry.thread
                self.is_threaded |= entry.thread != first_thread
            if is_step(entry):
                assert isinstance(entry, Launch | Transfer)
                yield self._counted(step_of(entry, self.launches), entry)
            self._note(entry)

    def _counted(self, step: Step, entry: Launch | Transfer) -> Step:
        if isinstance(entry, Launch):
            self.kernels[step.name] += 1
            self.digests[step.name] = (self.digests.get(step.name, 0) + step.outcome) % (1 << 128)
            self.has_bytes |= any(
                a.after not in ("", UNSET) or (a.value and a.role == "result") for a in entry.arguments
            )
            return step
        self.has_bytes |= entry.digest != UNSET
        if entry.has_unset:
            message = "the host read bytes that nobody had written, and those were not compared"
            self.cautions[Caution("unwritten", message)] = None
        return step

    def _note(self, entry: object) -> None:
        match entry:
            case Launch():
                if entry.failure and not self.unfinished:
                    self.unfinished = self.launches, entry
                self.launches += 1
            case Header():
                self.header = entry
            case End():
                self.end = entry
            case DeviceUsed():
                self.devices[entry.device] = None
            case Build():
                self.cautions |= dict.fromkeys(loose_options(entry))
            case Remark() if len(self.cautions) < MAX_CAUSES:
                self.cautions[Caution(entry.topic, entry.message)] = None
            case Unseen() if len(self.causes) < MAX_CAUSES:
                self.causes.append(entry.cause)

    def digest_of(self, kernel: str) -> str:
        return xxhash.xxh3_128_hexdigest(self.digests.get(kernel, 0).to_bytes(16, "little"))

    @property
    def ending(self) -> str:
        """Says how the run ended, unless it ended well."""
        if self.end is None:
            return "its record was cut short"
        if self.end.interruption or not self.end.status:
            return self.end.interruption
        with suppress(ValueError):
            return f"the program was killed by {signal.Signals(-self.end.status).name}"
        return f"the program exited with status {self.end.status}"

    @property
    def may_lack_steps(self) -> bool:
        return bool(self.ending or self.unfinished or self.causes)

    def shortfalls(self) -> Iterator[str]:
        """Says why this run cannot be part of a pass."""
        if self.ending:
            yield f"{self.name}: {self.ending}"
        if self.unfinished:
            place, launch = self.unfinished
            yield f"{self.name}: launch {place}, of {launch.name}, did not finish: {launch.failure}"
        yield from self.causes

    def entries(self, numbers: Collection[int]) -> dict[int, Launch | Transfer]:
        """Reads some steps in full, by their places among the steps."""
        found: dict[int, Launch | Transfer] = {}
        for number, entry in enumerate(filter(is_step, read_entries(self.path)) if numbers else ()):
            if number in numbers and isinstance(entry, Launch | Transfer):
                found[number] = entry
                if len(found) == len(numbers):
                    break
        return found

    def build(self, name: str) -> Build | None:
        return next((e for e in read_entries(self.path) if isinstance(e, Build) and e.id == name), None)


def is_step(entry: object) -> bool:
    """A write is no step: it matters only if it reaches a launch or a read."""
    return (
        not entry.failure
        if isinstance(entry, Launch)
        else isinstance(entry, Transfer) and entry.direction == "read"
    )

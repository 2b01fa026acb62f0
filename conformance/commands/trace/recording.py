"""One run that is being recorded, as its recorders see it."""

import threading
from dataclasses import dataclass, field

from conformance.commands.trace.captures import Wanted
from conformance.commands.trace.entries import Launch
from conformance.commands.trace.records import Writer


@dataclass(eq=False)
class Recording:
    writer: Writer
    salt: str  # of the poison
    wanted: Wanted
    any_device: bool = False  # a program that asks for one type of device is given any
    joined: set[int] = field(default_factory=set)  # the processes that have connected
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def wants(self, launch: Launch) -> bool:
        """Says whether to capture the data of the launch that is about to run."""
        with self._lock:
            return self.wanted.takes(self.writer.launches, launch)

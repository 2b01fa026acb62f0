"""What the recorder knows of one process's OpenCL objects."""

import threading
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from conformance.commands.trace.entries import Build, DeviceUsed
from conformance.commands.trace.opencl.leaks import Leaks
from conformance.commands.trace.opencl.memory import Contents, Memory
from conformance.commands.trace.opencl.ordering import Ordering, Queue, Stamp, rival_of
from conformance.commands.trace.opencl.remote import Call
from conformance.commands.trace.recording import Recording

T = TypeVar("T")


class Blind(Exception):
    """The program has done something after which its commands cannot be followed."""


class Handles(Generic[T]):
    """The objects of one kind that the program holds."""

    def __init__(self, kind: str) -> None:
        self._kind, self._held, self._lock = kind, dict[int, tuple[T, int]](), threading.Lock()

    def get(self, handle: int) -> T | None:
        held = self._held.get(handle)
        return held[0] if held else None

    def __getitem__(self, handle: int) -> T:
        try:
            return self._held[handle][0]
        except KeyError:
            raise Blind(
                f"the program uses a {self._kind} that it has released, or got by an extension"
            ) from None

    def add(self, handle: int, thing: T) -> None:
        if handle:
            self._held[handle] = thing, 1

    def count(self, handle: int, change: int) -> T | None:
        """Counts a reference. Gives the object if that was its last."""
        with self._lock:
            if not (held := self._held.get(handle)):
                return None
            if held[1] + change:
                self._held[handle] = held[0], held[1] + change
                return None
            return self._held.pop(handle)[0]


class Parameter(NamedTuple):
    name: str = ""
    type: str = ""
    space: int = 0  # 0 if the driver does not say
    is_const: bool = False


@dataclass(eq=False)
class Program:
    handle: int
    build: Build
    is_written: bool = False
    parameters: dict[str, list[Parameter]] = field(default_factory=dict)  # of each kernel so far


class Given(NamedTuple):
    """An argument as clSetKernelArg took it."""

    size: int
    value: bytes | None
    memory: Memory | None = None  # whose handle the value was at the time


@dataclass(eq=False)
class Kernel:
    program: Program
    name: str
    given: dict[int, Given] = field(default_factory=dict)


@dataclass(eq=False)
class Process:
    recording: Recording
    pid: int
    memories: Handles[Memory] = field(default_factory=lambda: Handles("buffer"))
    programs: Handles[Program] = field(default_factory=lambda: Handles("program"))
    kernels: Handles[Kernel] = field(default_factory=lambda: Handles("kernel"))
    queues: dict[int, tuple[Queue, DeviceUsed]] = field(default_factory=dict)
    user_events: set[int] = field(default_factory=set)  # that have not been set
    ordering: Ordering = field(default_factory=Ordering)
    commanding: threading.Lock = field(default_factory=threading.Lock)  # held while a command runs
    noting: threading.Lock = field(default_factory=threading.Lock)  # held, briefly, to use `ordering`
    is_blind: bool = False


@dataclass(eq=False)
class Thread:
    process: Process
    name: str
    leaks: Leaks = field(default_factory=Leaks)


class Command(NamedTuple):
    """A call that enqueues work, while it has the process's memory to itself."""

    call: Call
    thread: Thread
    contents: Contents
    stamp: Stamp

    def run(self) -> bool:
        """Passes the call on, and waits for its work. Says whether the driver took it."""
        is_taken = bool(self.call.make()) if "map_flags" in self.call else self.call.succeeds()
        if is_taken:
            self.call.remote.call("clFinish", self.contents.queue)
        return is_taken

    def touches(self, memory: Memory, start: int, stop: int, name: str, *, is_write: bool) -> None:
        if rival := rival_of(memory.allocation.accesses, self.stamp, start, stop, is_write, name):
            self.thread.process.recording.writer.unseen(
                f"{name} does not wait for {rival}, and one writes memory that the other uses. "
                "Recording runs them in turn, which hides that race; join them with an event"
            )

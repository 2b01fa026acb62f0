"""What every backend is, and what every driver behind a worker is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self

import msgspec

from conformance.backends.option_table import OPTIONS
from conformance.backends.option_table import check_choice as check_choice
from conformance.backends.receipts import Receipt
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError, Unsupported
from conformance.support.interruption import raise_if_interrupted

DeviceClass = Literal["reference", "cpu", "gpu", "accelerator", "emulated", "unknown"]

DEFAULT_TIMEOUT: float = OPTIONS["timeout"].default
ALL_FEATURES = ("f64", "atomics64", "narrow")
UNDECLARED_NARROW = (
    'the device does not declare the feature "narrow", which ops on 8- and 16-bit types need; '
    "a plug-in that can build them adds it to the features of its Device"
)


class Device(msgspec.Struct, frozen=True):
    """As the driver describes it."""

    name: str
    driver: str
    kind: DeviceClass
    features: tuple[str, ...]
    max_group_size: int
    flags: tuple[str, ...] = ()  # given to its compiler
    claims: tuple[str, ...] = ()  # what it advertises about its arithmetic; never trusted
    # The optional parts of its language, which decide what its built-ins promise. See docs/builtins.md.
    offers: tuple[str, ...] = ()

    @property
    def is_real(self) -> bool:
        return self.kind not in ("reference", "emulated")


class Missing(msgspec.Struct, frozen=True, omit_defaults=True):
    """A backend that cannot run here."""

    backend: str
    reason: str
    message: str  # why, and how to get it
    broken: bool = False  # it is installed, but does not start, or cannot run a trivial kernel
    optional: bool = False  # worth telling, but nobody asked for it

    @property
    def is_finding(self) -> bool:
        return self.broken and not self.optional

    @property
    def summary(self) -> str:
        """The message, but without the driver's log where a finding shows that already."""
        return self.message.partition("\n")[0].rstrip(":") if self.is_finding else self.message


@dataclass(frozen=True)
class Options:
    """How backends are found and how they build."""

    icds: tuple[str, ...] = OPTIONS["icds"].default
    loosen: tuple[str, ...] = OPTIONS["loosen"].default
    timeout: float = DEFAULT_TIMEOUT
    require: str | None = OPTIONS["require"].default
    optimise: bool = OPTIONS["optimise"].default
    cache: bool = field(
        default=OPTIONS["cache"].default, repr=False
    )  # a sweep's journal is named by the repr
    f64: bool = field(default=OPTIONS["f64"].default, repr=False)
    detours: bool = field(default=OPTIONS["detours"].default, repr=False)

    def __post_init__(self) -> None:
        for name, row in OPTIONS.items():
            row.check(getattr(self, name))

    def treat(self, device: Device) -> Device:
        """Gives a device as these options have it used."""
        features = tuple(name for name in device.features if self.f64 or name != "f64")
        return msgspec.structs.replace(device, features=features)


class Described(Protocol):
    """What a plan knows of a backend, which may be open here or on the workers of a cluster."""

    id: str
    device: Device
    libraries: tuple[str, ...]  # the driver's own files, where they are known
    language_name: str  # of the source that it builds; empty if it builds none

    @property
    def selector(self) -> str:
        """What `--backend` calls it on a machine that has it."""


def _lack_of(features: frozenset[str]) -> str:
    others = " or ".join(sorted(features - {"narrow"}))
    causes = [f"the device has no {others}"] if others else []
    return "; ".join(causes + [UNDECLARED_NARROW] * ("narrow" in features))


class Backend(ABC):
    """One device, ready to run programs. Close it, or use it in a `with` block."""

    id: str
    device: Device
    libraries: tuple[str, ...] = ()
    language_name = ""
    _is_default = False  # its driver came with the package, and nobody named it
    _is_stopped = False

    @property
    def selector(self) -> str:
        return self.id.partition("#")[0]  # a cluster adds a number to the second model of one name

    def _run(self, program: Program, launch: Launch) -> dict[str, Array]:
        """Runs a program, and gives each output by name. Raises DeviceError if the device gives no answer."""
        program = program.for_features(self.device.features)
        if missing := program.features.difference(self.device.features):
            raise Unsupported("missing-capability", _lack_of(missing))
        if launch.group_size > self.device.max_group_size:
            limit = f"groups of up to {self.device.max_group_size} threads, not {launch.group_size}"
            raise Unsupported("unsupported-size", f"the device takes {limit}")
        with self._unless_interrupted():
            return self._dispatch(program, launch)

    @contextmanager
    def _unless_interrupted(self) -> Iterator[None]:
        """Lets a device's error through, unless the work was stopped, which kills workers."""
        try:
            yield
        except DeviceError:
            raise_if_interrupted()
            if self._is_stopped:
                raise DeviceError("interrupted", "the run was interrupted") from None
            raise

    @abstractmethod
    def _dispatch(self, program: Program, launch: Launch) -> dict[str, Array]: ...

    def _probe(self) -> None:  # noqa: B027 - only a backend with a driver has anything to show
        """Builds and runs a trivial kernel. Raises DeviceError if the device cannot."""

    def _reserved(self) -> AbstractContextManager[object]:
        """Keeps other threads off the device, for work that takes several calls."""
        return nullcontext()

    def _take_receipts(self) -> tuple[Receipt, ...]:
        """Gives the receipts of the dispatches since the last call. A backend with no driver has none."""
        return ()

    def _worker_pid(self) -> int | None:
        """Gives the id of the process that holds its driver, if there is one just now."""
        return None

    def _interrupt(self) -> None:
        """Ends the dispatch in progress, and refuses later ones. Safe from any thread."""
        self._is_stopped = True

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Span(NamedTuple):
    """A buffer's bytes within the one block of memory that a dispatch uses."""

    offset: int
    size: int

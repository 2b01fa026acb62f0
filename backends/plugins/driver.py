"""The interface that a plug-in implements, and the wrapper that holds it to it inside a worker."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Protocol

import msgspec

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.interface import Device
from conformance.backends.receipts import Provenance
from conformance.backends.source import Argument, Grid, Signature, Source, without_local
from conformance.backends.worker.service import described_by
from conformance.ops.ir.types import Array
from conformance.support.errors import BackendUnavailable, ConformanceError, DeviceError, Unsupported, quoted

MAX_DEVICES = 1000

# What each step may raise, and the reasons it may give. Any other reason becomes the first.
_Refusals = dict[type[BackendUnavailable] | type[DeviceError], tuple[str, ...]]
_AT_START: _Refusals = {BackendUnavailable: ("no-driver", "no-device", "device-busy", "missing-capability")}
_AT_WORK: _Refusals = {
    Unsupported: ("missing-capability", "unsupported-size"),
    DeviceError: ("driver-error", "build-failed"),
}


class Driver(Protocol):
    """One device of a plug-in. It lives in a worker process. docs/plugins.md is the guide."""

    language: str  # of the source that `build` takes: "opencl", "cuda" or "wgsl"
    # Those of "fma", "ftz", "fast-math" and "unoptimised" that it has, each with its flag in `device.flags`.
    switches: Mapping[str, str]
    device: Device
    device_count: int

    def __init__(self, index: int, switches: Sequence[str]) -> None:
        """Opens the numbered device, to build with these switches, or raises BackendUnavailable."""

    def build(self, source: str, entry: str) -> Any:
        """Compiles one kernel. The result is only ever handed back to `launch`."""

    def launch(
        self,
        kernel: Any,
        memory: Array,
        arguments: Sequence[tuple[int, int] | bytes],
        group_count: int,
        group_size: int,
    ) -> None:
        """Copies all of `memory` to the device, runs the kernel, and copies all of it back.

        A buffer comes as its offset and size within `memory`, and a scalar as its bytes.
        """


@contextmanager
def _raising_only(refusals: _Refusals) -> Iterator[None]:
    """Turns a plug-in's own class of error into ours. It would import the plug-in into the harness."""
    try:
        yield
    except ConformanceError as error:
        for kind, reasons in refusals.items():
            if isinstance(error, kind):
                raise kind(error.reason if error.reason in reasons else reasons[0], str(error)) from None
        raise DeviceError("driver-error", f"{type(error).__name__}: {error}") from None


class HeldDriver:
    """What the worker sees of a plug-in. The worker's own protocol may change; `Driver` may not."""

    def __init__(self, target: str, index: int, switches: Sequence[str]) -> None:
        with _raising_only(_AT_START):
            try:
                factory = pkgutil.resolve_name(target)
            except ImportError as error:
                raise BackendUnavailable("no-driver", f"{target} cannot be imported: {error}") from None
            if not isinstance(factory.switches, Mapping):
                raise TypeError(f"{target}.switches must be a dict that gives each switch's flag")
            # Ignoring a switch would pass off a strict build as a negative control.
            if lacking := [switch for switch in switches if switch not in factory.switches]:
                raise BackendUnavailable("missing-capability", f"it has no switch to build with {lacking[0]}")
            self._driver: Driver = factory(index, tuple(switches))
        self.language, self.device_count = str(self._driver.language), self._driver.device_count
        for fault in chain(self._faults(index), self._switch_faults(factory.switches, switches)):
            raise DeviceError("driver-error", f"{target} breaks the plug-in interface: {fault}")

    @property
    def device(self) -> Device:
        """Read anew each time, so that a receipt shows a plug-in that has moved to another device."""
        return msgspec.convert(msgspec.to_builtins(self._driver.device), Device)

    def _faults(self, index: int) -> Iterator[str]:
        if self.language not in LANGUAGES:
            yield f"its language is {quoted(self.language)}, not one of {', '.join(LANGUAGES)}"
        if type(self.device_count) is not int or not index < self.device_count <= MAX_DEVICES:
            yield f"it opened device {index}, and its device_count is {quoted(self.device_count)}"
        if self.device.kind == "reference":
            yield "only the harness's own interpreter is of class reference"
        if self.device.max_group_size < 1:
            yield f"its max_group_size is {self.device.max_group_size}"

    def _switch_faults(self, flag_of: Mapping[str, str], asked: Sequence[str]) -> Iterator[str]:
        """Finds switches that the flags lack or add. A receipt records the flags, so they must agree."""
        wanted, flags = {flag_of[switch] for switch in asked}, self.device.flags
        for switch, flag in flag_of.items():
            if flag in wanted and flag not in flags:
                yield f"it was asked to build with {switch}, and its device's flags lack {quoted(flag)}"
            elif flag in flags and flag not in wanted:
                yield f"it was not asked to build with {switch}, and its device's flags have {quoted(flag)}"

    def build(self, source: Source) -> tuple[Any, Signature]:
        if source.path:
            raise source.wrong_language()  # the interface has no way to pass includes, or ask for parameters
        with _raising_only(_AT_WORK):
            return self._driver.build(source.text, source.entry), Signature()

    def launch(self, kernel: Any, memory: Array, arguments: Sequence[Argument], grid: Grid) -> None:
        with _raising_only(_AT_WORK):
            self._driver.launch(kernel, memory, without_local(arguments)[0], *grid.counts)

    def testify(self, kernel: Any) -> tuple[Provenance, None]:
        return described_by(self._driver, self.device), None

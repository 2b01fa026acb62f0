"""A backend whose driver lives in a process of its own, which is started again whenever it dies."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from conformance.backends.dialects import Dialect
from conformance.backends.guards import BufferArgument, Dispatch, GridDispatch
from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options
from conformance.backends.process import WorkerProcess
from conformance.backends.receipts import KernelUse, Ledger, Receipt, discrepancies
from conformance.backends.render import entry_name, render
from conformance.backends.source import Signature, Source
from conformance.backends.widths import WIDTHS
from conformance.ops.builder import Kernel
from conformance.ops.errors import BackendUnavailable, DeviceError, Unsupported
from conformance.ops.ir import Program
from conformance.ops.launch import Launch, plan_launch
from conformance.ops.types import U32, Array

NOT_TRIED = "not tried"  # begins the message of a dispatch that a dying driver was spared

_WITNESS = "conformance.backends.witness:Witness"
_KERNELS_KEPT = 128
_DEATHS_BEFORE_PROBE = 2
_SOURCE_KEY = -1  # a user's includes may change, so one kernel is kept and it is never reused


@dataclass(frozen=True)
class DriverSpec:
    factory: str  # "module:callable", which gives a Driver and is imported in the worker alone
    dialect: Dialect
    arguments: Mapping[str, Any] = field(default_factory=dict)
    environment: Callable[[], Mapping[str, str]] = os.environ.copy
    libraries: tuple[str, ...] = ()  # the driver's own files, where they are known
    # The further arguments that turn its optimiser off.
    unoptimised: Mapping[str, Any] = field(default_factory=lambda: {"optimise": False})


class WorkerBackend(Backend):
    def __init__(self, backend_id: str, spec: DriverSpec, options: Options) -> None:
        self.id, self._spec, self._options = backend_id, spec, options
        self.libraries = spec.libraries
        self._built: dict[int, Program] = {}  # by id() and width, least recently used first
        self._ledger = Ledger()
        self._vouched: dict[int, tuple[Receipt, KernelUse]] = {}  # for each kernel that has run
        self._deaths_in_a_row = 0
        self._hopeless: DeviceError | None = None
        self.device, self.device_count = self._start()

    def _start(self) -> Any:
        self._built.clear()
        self._process = WorkerProcess(self._spec.environment())
        try:
            # Starting Python is not the driver's time, so a short --timeout does not count against it.
            limit = max(self._options.timeout, DEFAULT_TIMEOUT / 4)
            arguments = {**self._spec.arguments, **({} if self._options.optimise else self._spec.unoptimised)}
            watched = {"factory": self._spec.factory, "arguments": arguments}
            return self._process.call("open", _WITNESS, watched, timeout=limit)
        except BaseException:
            self._process.close()
            raise

    def _worker_pid(self) -> int | None:
        return self._process.pid if self._process.is_open else None

    def _interrupt(self) -> None:
        self._hopeless = DeviceError("interrupted", "the run was interrupted")
        self._process.kill()

    def close(self) -> None:
        self._hopeless = DeviceError("closed", f"{self.id} has been closed")
        self._process.close()

    def _dispatch(self, program: Program, launch: Launch) -> dict[str, Array]:
        if self._deaths_in_a_row >= _DEATHS_BEFORE_PROBE and not self._hopeless:
            self._probe()
        if self._hopeless:
            raise DeviceError(self._hopeless.reason, self._hopeless.message)
        try:
            return self._attempt(program, launch)
        finally:
            self._deaths_in_a_row = 0 if self._process.is_open else self._deaths_in_a_row + 1

    def _probe(self) -> None:
        """A driver that dies on everything would cost one timeout an op, so ask it the simplest thing."""
        try:
            self._attempt(_simplest(), plan_launch(_simplest(), {}, threads=1, group_size=1))
        except DeviceError as error:
            self._hopeless = DeviceError(error.reason, f"{NOT_TRIED}, since even on a trivial kernel {error}")

    def _attempt(self, program: Program, launch: Launch) -> dict[str, Array]:
        if not self._process.is_open:
            self._restart()
        key = id(program) * max(WIDTHS) + launch.width
        if self._built.pop(key, None) is None:
            self._vouched.pop(key, None)
            self._build(key, program, launch.width)
        self._built[key] = program
        if len(self._built) > _KERNELS_KEPT:
            del self._built[oldest := next(iter(self._built))]
            self._vouched.pop(oldest, None)
            self._call("release", oldest)
        return self._launch(key, program.name, _dispatch_of(program, launch))

    def _launch(self, key: int, name: str, dispatch: Dispatch | GridDispatch) -> dict[str, Array]:
        """Outputs count only with a receipt that shows the device that was asked for."""
        outputs: dict[str, Array] = self._call("run", key, dispatch)
        if dispatch.group_count:
            # The witness refuses a later launch whose receipt is not that of the first.
            if key not in self._vouched:
                self._vouched[key] = self._vouch_for(key, name)
            self._ledger.add(*self._vouched[key])
        return outputs

    def _vouch_for(self, key: int, name: str) -> tuple[Receipt, KernelUse]:
        ran, sha256 = self._call("inspect", key, "testimony")
        receipt = Receipt(asked=self.id, asked_kind=self._options.require or self.device.kind, ran=ran)
        use = KernelUse(name, sha256, dispatches=1)
        if causes := list(discrepancies(receipt, self.device)):
            self._ledger.add(receipt, use)
            raise DeviceError("device-mismatch", "; ".join(causes))
        return receipt, use

    def _take_receipts(self) -> tuple[Receipt, ...]:
        return self._ledger.take()

    def _build(self, key: int, program: Program, width: int) -> None:
        self._call("build", key, self._source(program, width), entry_name(program))

    def _source(self, program: Program, width: int) -> str:
        return render(program, self._spec.dialect, contract="fma" in self._options.loosen, width=width)

    def _build_source(self, source: Source) -> Signature:
        """Makes a user's kernel the one that `_run_source` runs, until the next or until a crash."""
        if self._hopeless:
            raise DeviceError(self._hopeless.reason, self._hopeless.message)
        if not self._process.is_open:
            self._restart()
        self._vouched.pop(_SOURCE_KEY, None)
        signature: Signature = self._call("build_source", _SOURCE_KEY, source)
        return signature

    def _run_source(self, name: str, dispatch: GridDispatch) -> dict[str, Array]:
        return self._launch(_SOURCE_KEY, name, dispatch)

    def _restart(self) -> None:
        try:
            device, _ = self._start()
        except BackendUnavailable as error:
            raise DeviceError("crash", f"the device did not come back after a crash: {error}") from None
        if device != self.device:
            self._process.close()
            raise DeviceError("device-mismatch", f"after a crash, {device.name!r} answered in its place")

    def _call(self, method: str, *arguments: object) -> Any:
        return self._process.call(method, *arguments, timeout=self._options.timeout)


def _dispatch_of(program: Program, launch: Launch) -> Dispatch:
    if launch.group_size % launch.width:
        cause = f"a group of {launch.group_size} threads does not fill vectors of {launch.width}"
        raise Unsupported("unsupported-width", cause)
    arguments: list[BufferArgument | bytes] = []
    for buffer in program.buffers:
        if buffer.role != "shared":
            values = launch.inputs.get(buffer.name)
            length = launch.lengths[buffer.name] if values is None else len(values)
            arguments.append(
                BufferArgument(buffer.name, buffer.role, buffer.type, length, values if length else None)
            )
            arguments.append(length.to_bytes(4, sys.byteorder))
    arguments += [launch.inputs[scalar.name].tobytes() for scalar in program.scalars]
    return Dispatch(arguments, launch.group_count, launch.group_size // launch.width)


@cache
def _simplest() -> Program:
    k = Kernel("probe")
    k.output("out", U32)[k.global_id] = k.global_id
    return k.build()

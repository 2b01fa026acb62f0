"""A backend whose driver lives in a process of its own, which is started again whenever it dies."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.codegen.render import entry_name
from conformance.backends.codegen.widths import WIDTHS
from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options, Span
from conformance.backends.receipts import KernelUse, Ledger, Receipt, discrepancies
from conformance.backends.source import Grid, Signature, Source
from conformance.backends.worker.guards import EMPTY, BufferArgument, Dispatch
from conformance.backends.worker.process import DRIVER_SERVICE, worker_for
from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.launch import Launch, plan_launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import U32, Array
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported

NOT_TRIED = "not tried"  # begins the message of a dispatch that a dying driver was spared

_KERNELS_KEPT = 128
_DEATHS_BEFORE_PROBE = 2
_SHARE_OF_A_SHORT_CALL, _LEAST_SECONDS = 1 / 12, 10.0  # of --timeout
_UNUSED = EMPTY, bytes(4)  # a buffer and its length
_SOURCE_KEY = -1  # and below. A user's includes may change, so such a kernel is never reused.


@dataclass(frozen=True)
class DriverSpec:
    factory: str  # "module:callable", which gives a Driver and is imported in the worker alone
    arguments: Mapping[str, Any] = field(default_factory=dict)
    environment: Callable[[], Mapping[str, str]] | None = None  # by default, that of this process
    libraries: tuple[str, ...] = ()  # the driver's own files, where they are known
    # The further arguments that turn its optimiser off.
    unoptimised: Mapping[str, Any] = field(default_factory=lambda: {"optimise": False})


_BACKENDS: "WeakSet[WorkerBackend]" = WeakSet()


def _after_fork() -> None:
    """Leaves each worker to the parent. The child starts one of its own when it needs one."""
    for backend in _BACKENDS:
        backend._lock, backend._ledger = threading.RLock(), Ledger()
        backend._process.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class WorkerBackend(Backend):
    """A device behind a worker. Threads that share one take turns, and unpickling one opens it again."""

    def __init__(self, backend_id: str, spec: DriverSpec, options: Options) -> None:
        self.id, self._spec, self._options = backend_id, spec, options
        self.libraries = spec.libraries
        self._built: dict[int, Program] = {}  # by id() and width, least recently used first
        self._ledger = Ledger()
        self._vouched: dict[int, tuple[Receipt, KernelUse]] = {}  # for each kernel that has run
        self._hung: dict[int, tuple[Program, DeviceError]] = {}  # builds, which are not waited for twice
        self._deaths_in_a_row = 0
        self._source_key = _SOURCE_KEY
        self._short_timeouts: dict[str, float] = {}
        self._hopeless: DeviceError | None = None
        self._is_probed = False  # this worker has compiled something
        self._lock = threading.RLock()
        self.device, self.device_count, language = self._start()
        self.language, self.language_name = LANGUAGES[language], language
        _BACKENDS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, self._spec, self._options)

    def _start(self) -> Any:
        self._built.clear()
        environment = dict((self._spec.environment or os.environ.copy)())
        self._process = worker_for(DRIVER_SERVICE, environment)
        try:
            # Starting Python is not the driver's time, so a short --timeout does not count against it.
            limit = max(self._options.timeout, DEFAULT_TIMEOUT / 4)
            arguments = {**self._spec.arguments, **({} if self._options.optimise else self._spec.unoptimised)}
            device, *rest = self._process.call(
                "open", self._spec.factory, arguments, environment, timeout=limit
            )
            return self._options.treat(device), *rest
        except BaseException:
            self._process.close()
            raise

    def _reserved(self) -> AbstractContextManager[object]:
        return self._lock

    def _worker_pid(self) -> int | None:
        return self._process.pid if self._process.is_open else None

    def _interrupt(self) -> None:
        self._is_stopped, self._hopeless = True, DeviceError("interrupted", "the run was interrupted")
        self._process.kill()

    def close(self) -> None:
        self._hopeless = DeviceError("closed", f"{self.id} has been closed")
        self._process.close()

    def _dispatch(self, program: Program, launch: Launch) -> dict[str, Array]:
        with self._lock:
            if self._deaths_in_a_row >= _DEATHS_BEFORE_PROBE and not self._hopeless:
                # A driver that dies on everything would cost one timeout an op.
                try:
                    self._probe()
                except DeviceError as error:
                    cause = f"{NOT_TRIED}, since even on a trivial kernel {error}"
                    self._hopeless = DeviceError(error.reason, cause)
            try:
                return self._attempt(program, launch)
            finally:
                self._deaths_in_a_row = 0 if self._process.is_open else self._deaths_in_a_row + 1

    def _probe(self) -> None:
        """Runs a trivial kernel. Wrong bytes and refusals are left to the checks."""
        with self._lock, suppress(Unsupported):
            self._attempt(_simplest(), plan_launch(_simplest(), {}, threads=1, group_size=1))

    def _ensure_worker(self) -> None:
        if not self._hopeless and not self._process.is_open:
            self._restart()
        if self._hopeless:
            self._process.close()
            raise DeviceError(self._hopeless.reason, self._hopeless.message)

    def _attempt(self, program: Program, launch: Launch) -> dict[str, Array]:
        self._ensure_worker()
        key = id(program) * max(WIDTHS) + launch.width
        if self._built.pop(key, None) is None:
            self._build_program(key, program, launch.width)
        self._built[key] = program
        if len(self._built) > _KERNELS_KEPT:
            del self._built[oldest := next(iter(self._built))]
            self._vouched.pop(oldest, None)
            self._call("release", oldest)
        outputs = self._launch(key, program.name, _dispatch_of(program, launch))
        return {
            b.name: outputs[b.name] if launch.lengths[b.name] else np.empty(0, b.type.dtype)
            for b in program.outputs
        }

    def _launch(self, key: int, name: str, dispatch: Dispatch) -> dict[str, Array]:
        """Launches a kernel. Its outputs count only with a receipt that shows the right device."""
        outputs: dict[str, Array] = self._call("run", key, dispatch)
        if dispatch.grid.counts[0]:
            # The worker refuses a later launch whose receipt is not that of the first.
            if key not in self._vouched:
                self._vouched[key] = self._vouch_for(key, name)
            self._ledger.add(*self._vouched[key])
        return outputs

    def _vouch_for(self, key: int, name: str) -> tuple[Receipt, KernelUse]:
        ran, sha256 = self._call("testimony", key)
        receipt = Receipt(asked=self.id, asked_kind=self._options.require or self.device.kind, ran=ran)
        use = KernelUse(name, sha256, dispatches=1)
        if causes := list(discrepancies(receipt, self.device)):
            self._ledger.add(receipt, use)
            raise DeviceError("device-mismatch", "; ".join(causes))
        return receipt, use

    def _take_receipts(self) -> tuple[Receipt, ...]:
        return self._ledger.take()

    def _build(self, key: int, source: Source) -> Signature:
        self._vouched.pop(key, None)
        signature: Signature = self._call("build", key, source)
        return signature

    def _build_program(self, key: int, program: Program, width: int) -> Signature:
        if key in self._hung:
            raise self._hung[key][1]
        # The probe tries the compiler, and makes the driver load the libraries by which the cache knows it.
        may_cache, self._is_probed = (
            self._options.cache and self._is_probed and program is not _simplest(),
            True,
        )
        text, entry = self._render(program, width), entry_name(program)
        try:
            return self._build(key, Source(self.language.name, "", text, entry, may_cache=may_cache))
        except DeviceError as error:
            if error.reason == "hang":
                self._hung[key] = program, error
            raise

    def _render(self, program: Program, width: int) -> str:
        program = program.for_features(self.device.features)
        contract, detours = "fma" in self._options.loosen, self._options.detours
        return self.language.render(program, contract=contract, width=width, detours=detours)

    def _build_source(self, source: Source) -> Signature:
        """Builds the user's kernel that `_run_source` runs next. Keep the backend `_reserved` in between."""
        if source.language != self.language.name:
            raise source.wrong_language()
        with self._unless_interrupted():
            self._ensure_worker()
            return self._build(self._source_key, source)

    def _run_source(self, name: str, dispatch: Dispatch) -> dict[str, Array]:
        with self._unless_interrupted():
            return self._launch(self._source_key, name, dispatch)

    @contextmanager
    def _source_slot(self, number: int) -> Iterator[None]:
        """Builds and runs the user's kernel of this number, so that several can be kept at once."""
        with self._lock:
            self._source_key = _SOURCE_KEY - number
            try:
                yield
            finally:
                self._source_key = _SOURCE_KEY

    @contextmanager
    def _hurried(self, *methods: str) -> Iterator[None]:
        """Waits a shorter time for these calls of the worker, unless the device is an emulator."""
        limit = max(
            self._options.timeout * _SHARE_OF_A_SHORT_CALL, min(self._options.timeout, _LEAST_SECONDS)
        )
        self._short_timeouts = dict.fromkeys(methods if self.device.is_real else (), limit)
        try:
            yield
        finally:
            self._short_timeouts = {}

    def _restart(self) -> None:
        try:
            device, *_ = self._start()
            self._is_probed = False
        except BackendUnavailable as error:
            raise DeviceError("crash", f"the device did not come back after a crash: {error}") from None
        if device != self.device:
            self._process.close()
            raise DeviceError("device-mismatch", f"after a crash, {device.name!r} answered in its place")

    def _call(self, method: str, *arguments: object) -> Any:
        timeout = self._short_timeouts.get(method, self._options.timeout)
        try:
            return self._process.call(method, *arguments, timeout=timeout)
        except DeviceError as error:
            # OpenCL and CUDA both allow a context to be unusable after an error.
            if error.reason == "driver-error":
                self._process.close()
            raise


def _dispatch_of(program: Program, launch: Launch) -> Dispatch:
    if launch.group_size % launch.width:
        cause = f"a group of {launch.group_size} threads does not fill vectors of {launch.width}"
        raise Unsupported("unsupported-width", cause)
    arguments: list[BufferArgument | Span | bytes] = []
    for buffer in program.buffers:
        if buffer.role != "shared":
            values = launch.inputs.get(buffer.name)
            if length := launch.lengths[buffer.name] if values is None else len(values):
                arguments.append(BufferArgument(buffer.name, buffer.role, buffer.type, length, values))
                arguments.append(length.to_bytes(4, sys.byteorder))
            else:
                arguments += _UNUSED  # most of a pack's buffers are, and these cost nothing to send
    arguments += [launch.inputs[scalar.name].tobytes() for scalar in program.scalars]
    return Dispatch(arguments, Grid((launch.group_count,), (launch.group_size // launch.width,)))


@cache
def _simplest() -> Program:
    k = Kernel("probe")
    k.output("out", U32)[k.global_id] = k.global_id
    return k.build()

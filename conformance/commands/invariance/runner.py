"""Has the function called in workers, each with its own environment, and keeps what the checks share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from conformance.backends.functions.shipping import ship
from conformance.backends.functions.worker import FunctionWorker
from conformance.commands.invariance.request import InvarianceRequest
from conformance.commands.invariance.subject import MADE_UP_ROWS, Call, Subject, operand_name
from conformance.commands.invariance.values import FLOAT_KINDS, Outputs
from conformance.ops.ir.types import Array
from conformance.report.pictures.scales import numbers_of
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, Unsupported

# Two orders often round one sum alike, so a function with few results is tried on more values.
_RESULTS_WANTED = 64
_MOST_SAMPLES = 24
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS", "PJRT_NPROC",
)  # fmt: skip


class Process(NamedTuple):
    hash_seed: int = 1
    threads: int | None = None

    @property
    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(_THREAD_VARIABLES, str(self.threads))
        threads |= {"OMP_DYNAMIC": "FALSE", "MKL_DYNAMIC": "FALSE"}  # or they may use fewer
        return {"PYTHONHASHSEED": str(self.hash_seed)} | (threads if self.threads else {})


class Run(NamedTuple):
    words: str  # as "with 2 threads"
    call: Call
    process: Process = Process()


class Runner:
    def __init__(self, subject: Subject, request: InvarianceRequest) -> None:
        self.subject, self.request, self._shipped = subject, request, ship(subject)
        self.cautions: dict[str, Caution] = {}
        self._workers: dict[Process, FunctionWorker] = {}
        self._lock, self._is_closed = Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:  # after Ctrl-C, the check's thread must start no more workers
            self._is_closed = True
        self.release(*self._workers)

    def release(self, *processes: Process) -> None:
        for process in processes:
            if worker := self._workers.pop(process, None):
                worker.close()

    def _run(self, run: Run, job: Callable[..., Any], *arguments: object) -> Any:
        with self._lock:
            if self._is_closed:
                raise DeviceError("closed", "the check was cut short")
            if not (worker := self._workers.get(run.process)):
                worker = self._workers[run.process] = FunctionWorker(
                    self._shipped, environment=run.process.environment, timeout=self.request.options.timeout
                )
        try:
            return worker.run(job, run.call, *arguments)
        except DeviceError as error:
            raise type(error)(error.reason, f"{run.words}, {error}") from None

    def outputs(self, run: Run) -> Outputs:
        outputs: Outputs = self._run(run, Subject.call, self._watched(run))
        return outputs

    def element(self, run: Run, name: str, index: tuple[int, ...]) -> float:
        return float(self._run(run, Subject.element, self._watched(run), name, index))

    def _watched(self, run: Run) -> list[int]:
        places = self.subject.operands if run.call.rows is None else self.subject.batched
        return [place for place in places if operand_name(place) in self.first]

    @cached_property
    def first(self) -> Outputs:
        """What the very first call gave, with the operands that it changed."""
        outputs: Outputs = self._run(Run("on the given operands", Call()), Subject.call, None)
        for name in map(operand_name, self.subject.operands):
            if name in outputs:
                self.warn("changes-operand", f"it changes {name}, which is therefore compared as an output")
        return outputs

    def warn(self, kind: str, message: str) -> None:
        self.cautions.setdefault(kind, Caution(kind, message))

    def if_taken(self, run: Run) -> Outputs | None:
        """Runs on values that the user did not give. A function may refuse those, and the report says so."""
        try:
            return self.outputs(run)
        except DeviceError as error:
            if error.reason != "raised":
                raise
            self.warn("refused-values", f"values that it refused were left out: {error}")
            return None

    @cached_property
    def samples(self) -> list[tuple[Run, Outputs]]:
        """The operands on which each variation is tried, with the first outputs for them."""
        results = max(1, sum(value.array.size for value in self.first.values()))
        count = min(_MOST_SAMPLES, -(-_RESULTS_WANTED // results))
        if not any(operand.kind in FLOAT_KINDS for operand in self.subject.operands.values()):
            count = 0
        runs = [Run("on made-up values", Call(number + 1)) for number in range(count)]
        if "batch" in self.request.vary:  # threads and other paths often serve only large batches
            size = self.request.max_batch
            runs.append(Run(f"in a batch of {size}", Call(rows=np.resize(self.rows, size))))
        taken = [(run, outputs) for run in runs if (outputs := self.if_taken(run)) is not None]
        return [(Run("on the given operands", Call()), self.first), *taken]

    @cached_property
    def rows(self) -> Array:
        """The rows of the pool from which batches are made."""
        given, made_up = self.subject.given_rows, np.arange(MADE_UP_ROWS)
        trial = Run("on made-up rows", Call(rows=np.resize(made_up, self.subject.batch_size)))
        return given if self.if_taken(trial) is None else np.concatenate([made_up, given])


@contextmanager
def refusable() -> Iterator[None]:
    """Takes an exception from the function for a variation that could not be tried. That is no pass."""
    try:
        yield
    except DeviceError as error:
        if error.reason != "raised":
            raise
        raise Unsupported("refused", f"this could not be tried: {error}") from None


def require_substance(compared: Iterable[Outputs]) -> None:
    """Refuses to let a pass rest on outputs in which no difference could have shown."""
    has_numbers: dict[str, bool] = {}
    has_content = False
    for name, (kind, array) in (item for outputs in compared for item in outputs.items()):
        if array.size and kind in FLOAT_KINDS:
            t = FLOAT_KINDS[kind]
            numbers = numbers_of(array.astype(array.dtype.newbyteorder("=")).ravel().view(t.dtype), t)
            has_numbers[name] = has_numbers.get(name, False) or not np.isnan(numbers).all()
            has_content = has_content or bool(numbers[np.isfinite(numbers)].any())
        elif array.size:
            has_content = True
    for name in (name for name, has in has_numbers.items() if not has):
        raise Unsupported("no-output", f"{name} is all NaN, which would hide any difference")
    if not has_content:
        raise Unsupported("no-output", "what it gives is empty, or holds only zeros and infinities")

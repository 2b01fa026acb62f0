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
from conformance.commands.invariance.subject import MADE_UP_ROWS, Call, Subject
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
        if holders := subject.out_of_reach():
            self.warn(
                "out-of-reach",
                f"arrays held by {' and '.join(holders)} were neither varied nor watched for changes; "
                "pass them as operands, alone or in dicts, lists, tuples or dataclasses",
            )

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
        outputs: Outputs = self._run(run, Subject.call)
        for name in (name for name in self.subject.names.values() if name in outputs):
            self.warn("changes-operand", f"it changes {name}, which is therefore compared as an output")
        return outputs

    def element(self, run: Run, name: str, index: tuple[int, ...]) -> float:
        return float(self._run(run, Subject.element, name, index))

    @cached_property
    def first(self) -> Outputs:
        """What the very first call gave, with the operands that it changed."""
        return self.outputs(Run("on the given operands", Call()))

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
        operands = self.subject.operands.values()
        numbers = range(1, count + 1) if any(operand.has_floats for operand in operands) else ()
        runs = [Run("on made-up values", Call(number)) for number in numbers]
        if any(operand.is_sparse for operand in operands):
            runs += [Run("on made-up values without zeros", Call(-number)) for number in numbers]
        if "batch" in self.request.vary:  # threads and other paths often serve only large batches
            rows = np.resize(self.rows, self.request.max_batch)
            runs += [Run(f"in a batch of {len(rows)}", Call(sample, rows)) for sample in self.batch_samples]
        taken = [(run, outputs) for run in runs if (outputs := self.if_taken(run)) is not None]
        return [(Run("on the given operands", Call()), self.first), *taken]

    @cached_property
    def rows(self) -> Array:
        """The rows of the pool from which batches are made."""
        rows, dense = self.subject.given_rows, np.arange(MADE_UP_ROWS)
        is_sparse = any(self.subject.operands[place].is_sparse for place in self.subject.batched)
        for more in (MADE_UP_ROWS + dense, dense)[: 1 + is_sparse]:
            size = self.subject.batch_size
            trials = np.resize(more, (-(-len(more) // size), size))
            if any(self.if_taken(Run("on made-up rows", Call(rows=trial))) is None for trial in trials):
                break
            rows = np.concatenate([more, rows])
        return rows

    @cached_property
    def batch_samples(self) -> list[int]:
        """The values that the unbatched operands have in batches: made-up ones, and then the given ones."""
        others = [x for place, x in self.subject.operands.items() if place not in self.subject.batched]
        rows = np.resize(self.rows, self.subject.batch_size)
        for sample in [-1] * any(x.is_sparse for x in others) + [1] * any(x.has_floats for x in others):
            if self.if_taken(Run("on made-up values", Call(sample, rows))) is not None:
                return [sample, 0]
        return [0]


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
            has_content = has_content or bool(array.tobytes().strip(b"\0"))  # 0 may be a mere status
    for name in (name for name, has in has_numbers.items() if not has):
        raise Unsupported("no-output", f"{name} is all NaN, which would hide any difference")
    if not has_content:
        raise Unsupported("no-output", "what it gives is empty, or holds only zeros and infinities")

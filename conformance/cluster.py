"""Work spread over the workers of a Dask cluster. See docs/clusters.md.

Like devices under like drivers form a fleet, which stands where a local backend would.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from msgspec.structs import replace

from conformance.backends.interface import Backend, Device, Missing, Options
from conformance.backends.receipts import Ledger, Receipt
from conformance.backends.selection import Selection, open_backends, parse_selector
from conformance.ops.digest import digest_of_digests
from conformance.ops.errors import BackendUnavailable, DeviceError, UsageError, quoted
from conformance.ops.ir import Program
from conformance.ops.launch import Launch
from conformance.ops.types import Array
from conformance.plan import Command, Plan, Task
from conformance.request import Request
from conformance.results import Report, Result
from conformance.runner import Progress, conduct

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")
Model = tuple[str, Device]  # the backend's family, and the device with its driver and flags

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_ROLL_CALLS = 0.5
_TASKS_IN_A_BATCH = 16  # neighbours share a kernel, which each worker must build


@dataclass
class _Session:
    """What a worker keeps open for one client."""

    cleanup: ExitStack = field(default_factory=ExitStack)
    idle: dict[Model, SimpleQueue[Backend]] = field(default_factory=dict)
    backends: list[Backend] = field(default_factory=list)
    tasks: dict[Backend, list[Task]] = field(default_factory=dict)


_SESSIONS: dict[str, _Session] = {}  # by client


@cache
def _code_digest() -> str:
    """A version number would not tell two checkouts apart."""
    walk = sorted(os.walk(Path(__file__).parent, followlinks=True))
    files = [Path(at, name) for at, _, names in walk for name in sorted(names) if name.endswith(".py")]
    return digest_of_digests([file.read_text("utf-8") for file in files])


def _open_session(
    client: str, clients: list[str], code: str, selectors: Sequence[str], options: Options
) -> tuple[list[tuple[str, Model]], list[Missing]]:
    if code != _code_digest():
        raise UsageError("it has other code than this machine; install the same release on both")
    for gone in _SESSIONS.keys() - set(clients):
        _close_session(gone)
    session = _SESSIONS[client] = _Session()
    selection = session.cleanup.enter_context(open_backends(selectors, options))
    session.backends = selection.backends
    found = [(b.id, (b.id.partition(":")[0], b.device)) for b in selection.backends]
    for backend, (_, model) in zip(selection.backends, found, strict=True):
        session.idle.setdefault(model, SimpleQueue()).put(backend)
    return found, selection.missing


def _close_session(client: str) -> None:
    if session := _SESSIONS.pop(client, None):
        for backend in session.backends:
            backend._interrupt()
        session.cleanup.close()


def _on_a_device(
    client: str, model: Model, work: Callable[[Backend, Any], _Answer], item: Any
) -> tuple[_Answer, tuple[Receipt, ...]]:
    if client not in _SESSIONS:
        raise DeviceError("worker-lost", "a worker was started again, and no longer has its device open")
    idle = _SESSIONS[client].idle[model]
    backend = idle.get()
    try:
        return work(backend, item), backend._take_receipts()
    finally:
        idle.put(backend)


def _run_batch(
    client: str, request: Request, command: Command, backend: Backend, batch: range
) -> list[Result]:
    known = _SESSIONS[client].tasks
    if backend not in known:
        known[backend] = Plan(request, command).tasks_on(backend)
    *tasks, audit_of_loaded = known[backend]
    refused = len(getattr(backend, "findings", ()))
    results = [result for number in batch for result in tasks[number]()]
    # What a backend loaded is known only here, and would die with this worker.
    return results + (audit_of_loaded() if len(getattr(backend, "findings", ())) > refused else [])


def _answer(client: Any, future: Any, workers: Iterable[str], stopped: threading.Event) -> Any:
    """Dask gives a dead worker's tasks to the others, but would wait for ever once none is left."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    while not stopped.is_set():
        try:
            return future.result(timeout=_SECONDS_BETWEEN_ROLL_CALLS)
        except TimeoutError:
            with suppress(OSError):
                if client.status == "running" and not client.nthreads().keys().isdisjoint(workers):
                    continue
        except (KilledWorker, FutureCancelledError, OSError):
            pass
        raise DeviceError("worker-lost", "the scheduler, or every worker with this device, has gone")
    raise DeviceError("interrupted", "the run was interrupted")


class Fleet(Backend):
    def __init__(self, client: Any, name: str, selector: str, model: Model) -> None:
        self.id, self.selector, self.device = name, selector, model[1]
        self.client, self.workers = client, set[str]()
        self._model, self._stopped = model, threading.Event()
        self._ledger = Ledger()

    def spread(
        self, work: Callable[[Backend, _Item], _Answer], items: Sequence[_Item]
    ) -> Generator[_Answer, None, None]:
        task, workers = partial(_on_a_device, self.client.id, self._model, work), sorted(self.workers)
        if self.client.status != "running":
            raise DeviceError("worker-lost", "the scheduler has gone")
        futures = self.client.map(task, items, workers=workers, pure=False)
        try:
            for future in futures:
                answer, receipts = _answer(self.client, future, workers, self._stopped)
                self._ledger.merge(replace(receipt, asked=self.id) for receipt in receipts)
                yield answer
        finally:
            for future in futures:
                future.release()

    def _dispatch(self, program: Program, launch: Launch) -> dict[str, Array]:
        raise NotImplementedError("a fleet takes whole tasks, through `spread`")

    def _take_receipts(self) -> tuple[Receipt, ...]:
        return self._ledger.take()

    def _interrupt(self) -> None:
        self._stopped.set()

    def close(self) -> None:
        pass


def spread(
    backend: Backend, work: Callable[[Backend, _Item], _Answer], items: Sequence[_Item]
) -> Generator[_Answer, None, None]:
    """`work(backend, item)` for each item in order, wherever the backend is."""
    if isinstance(backend, Fleet):
        return backend.spread(work, items)
    return (work(backend, item) for item in items)


def selector_of(backend: Backend) -> str:
    """What `--backend` calls it on a machine that has it."""
    return backend.selector if isinstance(backend, Fleet) else backend.id


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: `pip install 'conformance[cluster]'`") from None
    try:
        if not address.strip():
            raise ValueError("it is empty")
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(f"--scheduler {quoted(address)} is not like tcp://HOST:8786: {error}") from None
    except (OSError, RuntimeError) as error:
        raise BackendUnavailable("no-cluster", f"--scheduler {quoted(address)}: {error}") from None


@contextmanager
def open_fleets(address: str, selectors: Sequence[str], options: Options) -> Iterator[Selection]:
    """As `open_backends`, on each worker that the cluster has now."""
    for selector in selectors:
        parse_selector(selector)
    with _connect(address) as client:
        try:
            yield _muster(client, selectors, options)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(_close_session, client.id, on_error="ignore")


def _muster(client: Any, selectors: Sequence[str], options: Options) -> Selection:
    if not (workers := sorted(client.nthreads())):
        raise BackendUnavailable("no-cluster", "the cluster has no worker")
    clients = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
    opening = partial(_open_session, client.id, clients, _code_digest(), selectors, options)
    futures = [client.submit(opening, workers=[worker], pure=False) for worker in workers]
    selection, fleets = Selection(named=bool(selectors)), dict[Model, Fleet]()
    for worker, future in zip(workers, futures, strict=True):
        try:
            found, missing = _answer(client, future, [worker], threading.Event())
        except (UsageError, ImportError) as error:
            raise UsageError(f"the worker {worker}: {error}") from None
        except DeviceError:
            raise BackendUnavailable(
                "no-cluster", f"the worker {worker} went before it named its devices"
            ) from None
        selection.missing += [replace(m, message=f"on {worker}: {m.message}") for m in missing]
        for selector, model in found:
            if model not in fleets:
                names = (selector if number == 1 else f"{selector}#{number}" for number in count(1))
                name = next(name for name in names if all(name != other.id for other in fleets.values()))
                fleets[model] = Fleet(client, name, selector, model)
            fleets[model].workers.add(worker)
    selection.backends += fleets.values()
    return selection


class ClusterPlan(Plan):
    """Each worker makes the same list of tasks, so a batch of them is named by its numbers."""

    def tasks_on(self, backend: Backend) -> list[Task]:
        assert isinstance(backend, Fleet)
        numbers = range(len(super().tasks_on(backend)) - 1)
        batches = [numbers[at : at + _TASKS_IN_A_BATCH] for at in numbers[::_TASKS_IN_A_BATCH]]
        gathered = self._gather(backend, batches)
        return [lambda: next(gathered, [])] * (len(batches) + 1)

    def _gather(self, fleet: Fleet, batches: list[range]) -> Iterator[list[Result]]:
        """Each batch's results, and then those of the whole fleet."""
        last: dict[str, Result] = {}
        try:
            for answer in fleet.spread(
                partial(_run_batch, fleet.client.id, self.request, self.command), batches
            ):
                results = [replace(result, backend=fleet.id) for result in answer]
                last |= {result.op: result for result in results if result.check == "audit"}
                yield [result for result in results if result.check != "audit"]
        except DeviceError as error:
            fields: dict[str, Any] = {"op": "", "oracle": "none", "cases": 0, "mismatches": 0}
            fields |= {"reason": error.reason, "message": error.message}
            last[""] = Result(check="cluster", backend=fleet.id, status="error", **fields)
        yield list(last.values())


def conduct_across(address: str, request: Request, progress: Progress | None = None) -> Report:
    return conduct(request, progress, plan=ClusterPlan(request), opener=partial(open_fleets, address))

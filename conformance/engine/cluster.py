"""The executor for the workers of a Dask cluster. See docs/clusters.md."""

import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from conformance.backends.interface import Described, Device, Missing, Options
from conformance.backends.selection import Selection, are_named, parse_selector
from conformance.engine.cluster_worker import (
    Model,
    Terms,
    close_sessions,
    code_digest,
    open_session,
    perform_on_worker,
)
from conformance.engine.executor import LOST, Executor, Lane, Reply, is_for
from conformance.engine.plan import Answers, Plan
from conformance.engine.request import MAX_JOBS
from conformance.engine.task import HOST, Bundle, Task
from conformance.support.errors import BackendUnavailable, DeviceError, UsageError, quoted

_SECONDS_TO_CONNECT = 10
_SECONDS_TO_CLOSE = 5
_SECONDS_BETWEEN_ROLL_CALLS = 0.5
_GONE = "the scheduler, or every worker with this device, has gone"


@dataclass
class Fleet:
    """Like devices under like drivers, on any number of workers."""

    id: str
    selector: str
    device: Device
    model: Model
    terms: Terms
    workers: set[str] = field(default_factory=set)
    libraries: tuple[str, ...] = ()
    language_name: str = ""


class ClusterExecutor(Executor):
    """Gives each fleet's tasks to its own workers, and tasks that need no device to any."""

    def __init__(self, plan: Plan, cleanup: ExitStack, address: str) -> None:
        super().__init__(plan, cleanup)
        for selector in plan.request.backends:
            parse_selector(selector)
        self.client = cleanup.enter_context(_connect(address))
        cleanup.callback(self._close_sessions)
        self._threads: dict[str, int] = self.client.nthreads()
        if not self._threads:
            raise BackendUnavailable("no-cluster", "the cluster has no worker")
        self._pickled_plan, self._fleets = pickle.dumps(plan), dict[str, Fleet]()
        self._host = Terms(self.client.id, code_digest(), ("reference",), Options())
        if not plan.uses_backends:
            self.open(self._host.selectors, self._host.options)  # to refuse a worker with other code

    def _close_sessions(self) -> None:
        def close() -> None:
            with suppress(Exception):  # the client may be closed under it
                self.client.run(close_sessions, self.client.id, on_error="ignore")

        if self.client.status == "running":
            # A stalled worker never answers. It closes its devices when the next client comes.
            (closing := threading.Thread(target=close, daemon=True)).start()
            closing.join(_SECONDS_TO_CLOSE)

    def open(self, selectors: Sequence[str], options: Options, suffix: str = "") -> Selection[Described]:
        """Opens the backends on each worker that the cluster had at the start, and forms the fleets."""
        client, workers = self.client, sorted(self._threads)
        clients = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
        terms = self._host._replace(selectors=selectors, options=options)
        opening = partial(open_session, terms, clients)
        futures = [client.submit(opening, workers=[worker], pure=False) for worker in workers]
        selection, fleets = Selection[Described](named=are_named(selectors)), dict[Model, Fleet]()
        for worker, future in zip(workers, futures, strict=True):
            try:
                found, missing = self._answer(future, [worker])
            except UsageError as error:
                raise UsageError(f"on {worker}: {error}") from None
            except (ImportError, AttributeError, RuntimeError) as error:
                advice = "install the same release there and on the scheduler's machine"
                cause = f"{worker} cannot load this package; {advice}: {quoted(error, 200)}"
                raise UsageError(cause) from None
            except DeviceError:
                note = f"the worker {worker} went before it named its devices"
                selection.missing.append(Missing("cluster", LOST, note))
                continue
            selection.missing += [replace(m, message=f"on {worker}: {m.message}") for m in missing]
            for selector, model in found.items():
                if model not in fleets:
                    names = (selector if number == 1 else f"{selector}#{number}" for number in count(1))
                    name = next(name for name in names if all(name != other.id for other in fleets.values()))
                    fleets[model] = self._fleets[name + suffix] = Fleet(
                        name, selector, model.device, model, terms, language_name=model.language_name
                    )
                fleets[model].workers.add(worker)
        selection.backends += fleets.values()
        return selection

    def run(self, bundles: Sequence[Bundle], on_answer: Callable[[Task, Any], None] | None = None) -> Answers:
        """Splits each bundle by backend first, since no one worker need have them all."""
        parts = [
            Bundle(
                tuple(t for t in bundle.tasks if t.backend == name), bundle.seconds, f"{name} {bundle.group}"
            )
            for bundle in bundles
            for name in dict.fromkeys(task.backend for task in bundle.tasks)
        ]
        return super().run(parts, on_answer)

    def _lanes(self, bundles: Sequence[Bundle]) -> list[Lane]:
        """Keeps two bundles in flight for each thread of a fleet, or as many as `--jobs` says."""
        lanes = []
        for name in dict.fromkeys(bundle.tasks[0].backend for bundle in bundles):
            workers = sorted(self._threads if name == HOST else self._fleets[name].workers)
            width = self.plan.request.jobs or min(2 * sum(map(self._threads.__getitem__, workers)), MAX_JOBS)
            lanes += [Lane(partial(self._perform, workers), partial(is_for, name))] * width
        return lanes

    def _perform(self, workers: list[str], tasks: Sequence[Task]) -> list[Reply]:
        fleet = self._fleets.get(tasks[0].backend)
        terms, model = (fleet.terms, fleet.model) if fleet else (self._host, None)
        work = partial(
            perform_on_worker, terms, self._pickled_plan, model, fleet.id if fleet else HOST, tasks
        )
        try:
            self._require_workers(workers)
            replies: list[Reply] = self._answer(
                self.client.submit(work, workers=workers, pure=False), workers
            )
        except DeviceError as error:
            return [Reply(error)]
        return replies

    def _require_workers(self, workers: list[str]) -> None:
        with suppress(OSError):
            if self.client.status == "running" and not self.client.nthreads().keys().isdisjoint(workers):
                return
        raise DeviceError(LOST, _GONE)

    def _answer(self, future: Any, workers: list[str]) -> Any:
        """Waits for a task. Dask hands on a dead worker's tasks, and waits for ever if none is left."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            while not self._is_stopped:
                with suppress(TimeoutError):
                    return future.result(timeout=_SECONDS_BETWEEN_ROLL_CALLS)
                self._require_workers(workers)
        except (KilledWorker, FutureCancelledError, OSError):
            raise DeviceError(LOST, _GONE) from None
        finally:
            future.release()
        raise DeviceError("interrupted", "the run was interrupted")


async def _knock(address: str) -> None:
    """Asks who is there. A Client that fails to start holds up Python's exit, and then prints a traceback."""
    from distributed import Security, rpc
    from distributed.comm import get_address_host_port

    if not address.strip():
        raise ValueError("it is empty")
    if not 0 < get_address_host_port(address)[1] < 1 << 16:
        raise ValueError("there is no such port")
    arguments = Security().get_connection_args("client")
    async with rpc(address, timeout=_SECONDS_TO_CONNECT, connection_args=arguments) as peer:
        if (role := (await peer.identity())["type"]) != "Scheduler":
            raise ConnectionError(f"a Dask {role} is there")


def _connect(address: str) -> Any:
    import asyncio

    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: `pip install 'conformance[cluster]'`") from None
    try:
        asyncio.run(asyncio.wait_for(_knock(address), 2 * _SECONDS_TO_CONNECT))
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(f"--scheduler {quoted(address)} is not like tcp://HOST:8786: {error}") from None
    except Exception as error:
        # Dask takes the first bytes of any other service for a length.
        cause = "another service, such as its dashboard, does" if isinstance(error, MemoryError) else error
        message = f"--scheduler {quoted(address)}: no Dask scheduler answers there: {cause}"
        raise BackendUnavailable("no-cluster", message.rstrip(": ")) from None

"""The executor for this machine: this process is the first job, and each further job is a process."""

import atexit
import math
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import cast

from conformance.backends.interface import Backend, Described, Options
from conformance.backends.selection import Selection, open_backends
from conformance.backends.worker.process import JOB_SERVICE, worker_for
from conformance.engine.executor import LOST, Declined, Executor, Lane, Reply, is_for, perform_here
from conformance.engine.plan import Plan
from conformance.engine.task import HOST, Bundle, Task
from conformance.support.errors import BackendUnavailable, ConformanceError, DeviceError
from conformance.support.interruption import catch_signals, interruption

Opener = Callable[[Sequence[str], Options], AbstractContextManager[Selection[Backend]]]

_SECONDS_FOR_A_JOB = 4  # of guessed work; a job takes a second or two to start and to open its devices
_BYTES_FOR_A_JOB = 1 << 30
_MOST_JOBS_ON_A_GPU = 8  # each holds a context in the GPU's memory


def jobs_that_help(bundles: Sequence[Bundle], backends: Sequence[Backend]) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits.append(int(sum(bundle.seconds for bundle in bundles) / _SECONDS_FOR_A_JOB))
    limits += [_MOST_JOBS_ON_A_GPU for backend in backends if backend.device.kind in ("gpu", "accelerator")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_FOR_A_JOB)
    return max(1, min(limits))


class LocalExecutor(Executor):
    def __init__(self, plan: Plan, cleanup: ExitStack, opener: Opener = open_backends) -> None:
        super().__init__(plan, cleanup)
        self._opener, self._backends, self._jobs = opener, dict[str, Backend](), list[_Job]()

    def open(self, selectors: Sequence[str], options: Options, suffix: str = "") -> Selection[Described]:
        found = self._cleanup.enter_context(self._opener(selectors, options))
        self._backends |= {backend.id + suffix: backend for backend in found.backends}
        return cast(Selection[Described], found)

    def stop(self) -> None:
        super().stop()
        for backend in self._backends.values():
            backend._interrupt()
        for job in self._jobs:
            job.process.terminate()

    def _lanes(self, bundles: Sequence[Bundle]) -> list[Lane]:
        plan = self.plan
        jobs = plan.request.jobs or jobs_that_help(bundles, list(self._backends.values()))
        while plan.request.library.is_portable and len(self._jobs) < min(jobs, len(bundles)) - 1:
            self._jobs.append(job := _Job(plan, self._backends))
            self._cleanup.callback(job.close)
        names = dict.fromkeys(bundle.tasks[0].backend for bundle in bundles) if plan.is_device_bound else ()
        here = [Lane(self._perform, partial(is_for, name)) for name in names] or [Lane(self._perform)]
        return here + [Lane(job.perform) for job in self._jobs if job.process.is_open]

    def _perform(self, tasks: Sequence[Task]) -> Iterator[Reply]:
        replies = perform_here(self.plan, self._backends, tasks)
        while not self._is_stopped and (reply := next(replies, None)):
            yield reply


class _Job:
    """A further process, as the first sees it. It opens each device again when it first has work for it."""

    def __init__(self, plan: Plan, backends: dict[str, Backend]) -> None:
        self.process = worker_for(JOB_SERVICE, os.environ)
        self._plan, self._backends, self._sent = plan, backends, set[str]()

    def perform(self, tasks: Sequence[Task]) -> list[Reply]:
        call = partial(self.process.call, timeout=math.inf)
        try:
            if not self._sent:
                call("take_plan", pickle.dumps(self._plan))
                self._sent.add(HOST)
            for name in sorted({task.backend for task in tasks} - self._sent):
                call("take_backend", name, pickle.dumps(backend := self._backends[name]), backend.device)
                self._sent.add(name)
        except (DeviceError, BackendUnavailable):  # as from a GPU that takes one process at a time
            self.close()
            raise Declined from None
        try:
            replies, error, is_signalled = call("perform", tasks)
        except DeviceError as death:
            self._sent.clear()
            cause = death.message.replace("the driver crashed while running a kernel", "a job's process died")
            return [Reply(DeviceError(LOST, cause))]
        if error:
            raise error
        if is_signalled:  # its devices are gone, so it takes no more; the executor reports what it dropped
            self.close()
            self._sent.clear()
        return cast(list[Reply], replies)

    def close(self) -> None:
        self.process.close()


class JobService:
    """The inside of a job's process."""

    def __init__(self) -> None:
        self._backends: dict[str, Backend] = {}
        catch_signals(then=self._interrupt)

    def _interrupt(self) -> None:
        for backend in self._backends.values():
            backend._interrupt()

    def take_plan(self, pickled: bytes) -> None:
        self._plan: Plan = pickle.loads(pickled)

    def take_backend(self, name: str, pickled: bytes, device: object) -> None:
        backend = self._backends[name] = pickle.loads(pickled)
        atexit.register(backend.close)
        if backend.device != device:
            raise BackendUnavailable("device-mismatch", f"{backend.device.name} answered in its place")
        backend._probe()

    def perform(self, tasks: Sequence[Task]) -> tuple[list[Reply], Exception | None, bool]:
        """Gives the replies, or an exception that is not a driver's, and says whether a signal came."""
        try:
            return list(perform_here(self._plan, self._backends, tasks)), None, bool(interruption())
        except Exception as error:
            if not isinstance(error, ConformanceError):
                error.add_note(traceback.format_exc())
            return [], error, False

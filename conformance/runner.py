"""Carries out a request, each backend in a thread of its own, and reaches the verdict."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase

from conformance import __version__
from conformance.backends.interface import Missing, Options
from conformance.backends.selection import Selection, open_backends
from conformance.gallery import with_few_pictures
from conformance.ops.errors import BackendUnavailable
from conformance.ops.host import require_ieee_host
from conformance.plan import Plan, Task
from conformance.request import Request
from conformance.results import FORMAT, Report, Result, verdict_of

Progress = Callable[[str, int, int], None]  # a backend or "host", its tasks done, and its tasks in all
Opener = Callable[[Sequence[str], Options], AbstractContextManager[Selection]]


def conduct(
    request: Request,
    progress: Progress | None = None,
    *,
    plan: Plan | None = None,
    opener: Opener = open_backends,
) -> Report:
    plan = plan or Plan(request)
    try:
        require_ieee_host()
    except BackendUnavailable as error:
        # Without the reference there are no expected values, so no backend can be judged.
        return conduct_on(
            plan, Selection(missing=[Missing("reference", error.reason, error.message)], named=True)
        )
    wants_backends = plan.command.on_each_backend
    with opener(request.backends, request.options) if wants_backends else nullcontext(Selection()) as found:
        return conduct_on(plan, found, progress)


def conduct_on(plan: Plan, selection: Selection, progress: Progress | None = None) -> Report:
    for backend in selection.backends:
        backend._take_receipts()  # of work that is not this report's
    queues = {backend.id: plan.tasks_on(backend) for backend in selection.backends}
    if selection.backends or not selection.missing:
        queues["host"] = plan.host_tasks()
    results = (*_broken_drivers(plan, selection), *_work_through(queues, selection, progress))
    unchecked = tuple(dict.fromkeys(_unchecked(plan, selection, results)))
    return Report(
        format=FORMAT,
        command=plan.request.command,
        verdict=verdict_of(results, unchecked),
        version=__version__,
        settings=plan.request.settings(),
        backends={backend.id: backend.device for backend in selection.backends},
        unavailable=tuple(selection.missing),
        unchecked=unchecked,
        results=with_few_pictures(results),
        receipts=tuple(receipt for backend in selection.backends for receipt in backend._take_receipts()),
    )


def _work_through(
    queues: dict[str, list[Task]], selection: Selection, progress: Progress | None
) -> list[Result]:
    stopped = threading.Event()

    def drain(name: str) -> list[Result]:
        results: list[Result] = []
        for done, task in enumerate(queues[name], 1):
            if stopped.is_set():
                break
            results += task()
            if progress:
                progress(name, done, len(queues[name]))
        return results

    # Devices start first: they wait on their workers, while the others compete for this process.
    order = sorted(queues, key=lambda name: name in ("reference", "host"))
    with ThreadPoolExecutor(max(2, os.cpu_count() or 1)) as pool:
        try:
            futures = {name: pool.submit(drain, name) for name in order}
            for future in wait(futures.values(), return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stopped.set()
            for backend in selection.backends:
                backend._interrupt()
            raise
    return [result for name in queues for result in futures[name].result()]


def _broken_drivers(plan: Plan, selection: Selection) -> Iterator[Result]:
    for missing in selection.missing:
        if missing.broken:
            yield Result(
                check="startup",
                backend=missing.backend,
                op="",
                status="error",
                oracle="none",
                cases=0,
                mismatches=0,
                reason=missing.reason,
                message=missing.message,
                reproduce=plan.request_for(missing.backend).command_line(),
            )


def _unchecked(plan: Plan, selection: Selection, results: tuple[Result, ...]) -> Iterator[str]:
    options = plan.request.options
    has_device = any(backend.device.is_real for backend in selection.backends)
    if options.require and not has_device:
        yield f"no device of class {options.require} ran"
    elif plan.command.needs_a_device and not selection.named and not has_device:
        yield "no real device was found"
    builds_nothing = all(backend.device.kind == "reference" for backend in selection.backends)
    if options.loosen and plan.command.on_each_backend and builds_nothing:
        yield "no backend was there to be loosened"
    for missing in selection.missing:
        if not missing.optional and (selection.named or (options.icds and missing.backend == "opencl")):
            yield f"{missing.backend} was asked for and is unavailable"
    for origin in plan.corpus.empty:
        yield f"{origin} holds no case"
    checked = {result.op for result in results}
    for glob in plan.request.ops if results else ():
        if not any(fnmatchcase(op, glob) for op in checked):
            yield f"nothing was checked for --op {glob}"
    for result in results:
        if result.status == "pass" and not result.cases:
            yield f"{result.subject or result.op} compared nothing on {result.backend}"
    if not any(result.cases for result in results):
        yield "no case ran"

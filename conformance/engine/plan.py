"""What a command tells the engine: its tasks, how to carry them out, and what their answers come to."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from conformance.backends.interface import Backend, Described, Missing, Options
from conformance.backends.receipts import Ledger
from conformance.backends.selection import Defaults, Selection
from conformance.engine.request import Request
from conformance.engine.task import Bundle, Task
from conformance.report.results import Result
from conformance.report.verdict import Findings

Progress = Callable[[str, int, int], None]  # a backend or "host", its work done, and its work in all
Answers = dict[Task, Any]  # a task that a device or a lost worker cut short has a DeviceError


class Runs(Protocol):
    """What a plan needs of an executor."""

    ledger: Ledger

    def open(self, selectors: Sequence[str], options: Options, suffix: str = "") -> Selection[Described]:
        """Opens backends. A task names one by its id and this suffix."""

    def run(self, bundles: Sequence[Bundle], on_answer: Callable[[Task, Any], None] | None = None) -> Answers:
        """Carries out the bundles. After a signal it gives the answers so far."""

    def stop(self) -> None:
        """Ends the work in progress, and refuses any more. Safe in a signal handler."""


class Plan(ABC):
    """A plan is pickled to the processes that carry out its tasks, so it keeps no state of a run."""

    check_names: Sequence[str]  # that `--check` takes
    needs_a_device = False  # a real one, unless the backends were named
    uses_backends = True
    is_device_bound = False  # its time goes in the devices, so each gets a thread, and no processes start
    # The settings that only pick among tasks, which `--rerun` tells apart by their keys.
    selecting_settings: Sequence[str] = ("backends", "ops", "checks", "exclude", "shard", "paths", "widths")

    def __init__(self, request: Request) -> None:
        self.request = request

    def settings(self) -> dict[str, Any]:
        return self.request.settings()

    def open(self, executor: Runs) -> Selection[Described]:
        return executor.open(self.request.backends, self.request.options)

    @abstractmethod
    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        """Lists all the work, before `--shard` and `--rerun` narrow it."""

    @abstractmethod
    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        """Carries out one bundle beside its devices, and gives a picklable answer for each task."""

    @abstractmethod
    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        """Has the bundles carried out, with any work that their answers call for, and sums them up."""

    def not_begun(self) -> Findings:
        """Gives the findings of a run that ended before `collect`."""
        return Findings()

    def keys_of_task(self, task: Task) -> set[Hashable]:
        """Names a task for `--rerun`. It gives the results with which it shares a key."""
        return {(task.check, task.target, task.backend)}

    def keys_of_bundles(self, bundles: Sequence[Bundle]) -> set[Hashable]:
        return {key for bundle in bundles for task in bundle.tasks for key in self.keys_of_task(task)}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {(result.check, result.op, result.backend)}

    def is_finished(self, result: Result) -> bool:
        """Says whether a pass, in a report that was cut short, is known to cover all of its task."""
        return False


def counting_tasks(bundles: Sequence[Bundle], progress: Progress) -> Callable[[Task, Any], None]:
    """Gives an `on_answer` that tells each backend's progress, in tasks."""
    totals, done = Counter(task.backend for bundle in bundles for task in bundle.tasks), Counter[str]()

    def count(task: Task, _: Any) -> None:
        done[task.backend] += 1
        progress(task.backend, done[task.backend], totals[task.backend])

    return count


def open_real_devices(executor: Runs, request: Request) -> Selection[Described]:
    """Opens the named backends, or else the real devices. An emulator is slow, and proves nothing of one."""
    if request.backends:
        return executor.open(request.backends, request.options)
    found = executor.open(Defaults(["opencl", "cuda"]), request.options)
    selection = Selection[Described](missing=list(found.missing))
    for backend in found.backends:
        if backend.device.is_real:
            selection.backends.append(backend)
        else:
            note = f"{backend.device.name} runs only if named, as --backend {backend.selector}"
            selection.missing.append(
                Missing("opencl", "device-mismatch", note, optional=not request.options.icds)
            )
    return selection

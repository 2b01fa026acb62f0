"""Carries out bundles of tasks in lanes. A lane is a thread that works here, or feeds another process."""

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from conformance.backends.interface import Backend, Described, Options
from conformance.backends.receipts import Ledger, Receipt
from conformance.backends.selection import Selection
from conformance.engine.plan import Answers, Plan
from conformance.engine.task import Bundle, Task
from conformance.support.errors import DeviceError
from conformance.support.interruption import Interrupted, interruptible, interruption, raise_if_interrupted

LOST = "worker-lost"
_SECONDS_TO_STOP = 5  # after a signal; a task that takes longer, such as a proof, is left behind


class Reply(NamedTuple):
    answer: Any
    receipts: tuple[Receipt, ...] = ()


class Declined(Exception):
    """A lane cannot take work after all. It ends, and the bundle goes to another."""


class Lane(NamedTuple):
    perform: Callable[[Sequence[Task]], Iterable[Reply]]  # a reply for each task, unless it is cut short
    takes: Callable[[Bundle], bool] = lambda bundle: True


def is_for(backend: str, bundle: Bundle) -> bool:
    return bundle.tasks[0].backend == backend


def perform_here(plan: Plan, backends: Mapping[str, Backend], tasks: Sequence[Task]) -> Iterator[Reply]:
    """Carries out a bundle in this thread. Every executor comes down to this."""
    answers = plan.perform(tasks, backends)
    with suppress(Interrupted):
        for task in tasks:
            raise_if_interrupted()
            backend = backends.get(task.backend)
            with backend._reserved() if backend else nullcontext():
                take_receipts = backend._take_receipts if backend else tuple
                take_receipts()  # of work that is not this task's
                try:
                    answer = next(answers)
                except DeviceError as error:
                    answer = error
                reply = Reply(answer, take_receipts())
            yield reply
            if isinstance(answer, DeviceError):
                return


class _Backlog:
    """Hands out bundles. A lane keeps to its group, then starts the longest, and then helps another lane."""

    def __init__(self, bundles: Sequence[Bundle]) -> None:
        self._changed, self._started, self._out = threading.Condition(), set[str](), 0
        self._groups: dict[str, deque[Bundle]] = {}
        self._seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        for bundle in sorted(bundles, key=lambda bundle: -bundle.seconds):
            self._add(bundle)

    def _add(self, bundle: Bundle) -> None:
        self._groups.setdefault(bundle.group, deque()).append(bundle)
        self._seconds[bundle.group] += bundle.seconds

    def take(self, lane: Lane, last: str | None) -> Bundle | None:
        """Gives the lane's next bundle, or None once it can have no more."""
        with self._changed:
            while not (names := [g for g, left in self._groups.items() if left and lane.takes(left[0])]):
                if not self._out:
                    return None
                self._changed.wait()  # another lane may give its bundle back
            name = max(names, key=lambda g: (g == last, g not in self._started, self._seconds[g]))
            bundle, self._out = self._groups[name].popleft(), self._out + 1
            self._seconds[name] -= bundle.seconds
            self._started.add(name)
            return bundle

    def settle(self, declined: Bundle | None = None) -> None:
        with self._changed:
            self._out -= 1
            if declined:
                self._add(declined)
            self._changed.notify_all()

    def drop(self, group: str | None = None) -> list[Bundle]:
        """Takes out what is left of one group, or of all."""
        with self._changed:
            names = [name for name in self._groups if group in (None, name)]
            return [bundle for name in names for bundle in self._groups.pop(name)]


class Executor(ABC):
    """Runs one plan's tasks. Where they run changes no answer."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self.ledger, self._cleanup, self._is_stopped = plan, Ledger(), cleanup, False

    @abstractmethod
    def open(self, selectors: Sequence[str], options: Options, suffix: str = "") -> Selection[Described]: ...

    @abstractmethod
    def _lanes(self, bundles: Sequence[Bundle]) -> list[Lane]: ...

    def stop(self) -> None:
        self._is_stopped = True

    def run(self, bundles: Sequence[Bundle], on_answer: Callable[[Task, Any], None] | None = None) -> Answers:
        if self._is_stopped or interruption() or not bundles:
            return {}
        backlog, lanes, answers = _Backlog(bundles), self._lanes(bundles), dict[Task, Any]()
        # A task with its reply, or what a lane raised, or None as it ends.
        news: SimpleQueue[tuple[Task, Reply] | BaseException | None] = SimpleQueue()
        for lane in lanes:
            threading.Thread(target=self._drive, args=(lane, backlog, news.put), daemon=True).start()
        running = len(lanes)
        while running:
            try:
                if self._is_stopped:
                    item = news.get(timeout=_SECONDS_TO_STOP)
                else:
                    with interruptible():
                        item = news.get()
                if isinstance(item, BaseException):
                    raise item
                running -= item is None
                if item:
                    task, (answer, receipts) = item
                    self.ledger.merge(receipts)
                    if not (isinstance(answer, DeviceError) and (self._is_stopped or interruption())):
                        answers[task] = answer
                        if on_answer:
                            on_answer(task, answer)
            except Empty:
                break
            except BaseException as error:
                self.stop()
                backlog.drop()
                if not isinstance(error, Interrupted):
                    raise
        if self._is_stopped or interruption():
            return answers
        # Whatever went wrong on the way, a task is never passed over.
        lost = DeviceError(LOST, "no worker was left to carry it out")
        whole = {task: answers.get(task, lost) for bundle in bundles for task in bundle.tasks}
        for task in whole:
            if on_answer and task not in answers:
                on_answer(task, lost)
        return whole

    def _drive(self, lane: Lane, backlog: _Backlog, tell: Callable[[Any], None]) -> None:
        last = None
        try:
            while not (self._is_stopped or interruption()) and (bundle := backlog.take(lane, last)):
                last, declined = bundle.group, None
                try:
                    self._carry_out(lane, bundle, backlog, tell)
                except Declined:
                    declined = bundle
                    return
                finally:
                    backlog.settle(declined)
        except BaseException as error:
            tell(error)
        finally:
            tell(None)

    def _carry_out(self, lane: Lane, bundle: Bundle, backlog: _Backlog, tell: Callable[[Any], None]) -> None:
        """Runs a bundle. A device's error that its plan lets through answers for the rest of its group."""
        left = deque(bundle.tasks)
        for reply in lane.perform(bundle.tasks):
            tell((left.popleft(), reply))
            if isinstance(error := reply.answer, DeviceError):
                if error.reason != LOST:
                    left.extend(task for other in backlog.drop(bundle.group) for task in other.tasks)
                for task in left:
                    tell((task, Reply(error)))

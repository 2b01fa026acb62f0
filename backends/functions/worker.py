"""A user's function in a process of its own, so that a crash, a hang or a changed float mode stays there."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar, cast

from conformance.backends.functions.shipping import ship
from conformance.backends.option_table import OPTIONS
from conformance.backends.worker.process import Occupant, WorkerProcess
from conformance.support.errors import ConformanceError, DeviceError, quoted
from conformance.support.interruption import raise_if_interrupted

_SERVICE = "conformance.backends.functions.worker:FunctionService"
_FUNCTION = Occupant("the function", {"load": "being loaded"}, "running", is_users=True)
_TIMEOUT: float = OPTIONS["timeout"].default

_Answer = TypeVar("_Answer")


class FunctionWorker:
    """Runs jobs beside a function. The process starts at the first job, and again after it has died."""

    def __init__(
        self, function: object, *, environment: Mapping[str, str] | None = None, timeout: float = _TIMEOUT
    ) -> None:
        self._shipped, self._environment, self._timeout = ship(function), environment or {}, timeout
        self._process: WorkerProcess | None = None

    def run(self, job: Callable[..., _Answer], *arguments: object) -> _Answer:
        """Gives `job(function, *arguments)`. Raises DeviceError if that crashes, hangs or raises."""
        try:
            return cast(_Answer, self._started().call("run", job, arguments, timeout=self._timeout))
        except DeviceError:
            raise_if_interrupted()
            raise

    def _started(self) -> WorkerProcess:
        if not (self._process and self._process.is_open):
            self._process = WorkerProcess(_SERVICE, {**os.environ, **self._environment}, _FUNCTION)
            try:
                # Starting Python and importing a library is not the function's time.
                self._process.call("load", self._shipped.data, timeout=max(self._timeout, _TIMEOUT / 4))
            except BaseException:
                self.close()
                raise
        return self._process

    def close(self) -> None:
        if self._process:
            self._process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def raised(error: BaseException, doing: str = "the function") -> DeviceError:
    """Describes an exception in one line, with the last place in the user's own code."""
    from conformance.support.users_code import place_of

    place = f" at {place}" if (place := place_of(error)) else ""
    return DeviceError("raised", f"{doing} raised {type(error).__name__}{place}: {quoted(str(error), 300)}")


@contextmanager
def _reporting(doing: str) -> Iterator[None]:
    try:
        yield
    except ConformanceError:
        raise
    except BaseException as error:
        raise raised(error, doing) from None


class FunctionService:
    """The inside of the process."""

    def load(self, pickled: bytes) -> None:
        with _reporting("loading the function"):
            self._function = pickle.loads(pickled)

    def run(self, job: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        with _reporting("the function"):
            return job(self._function, *arguments)

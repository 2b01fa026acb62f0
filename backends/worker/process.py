"""A worker process as its parent sees it: a call that returns, raises, or ends at a time limit."""

import atexit
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from conformance.support.errors import DeviceError
from conformance.support.interruption import interruption

# Not multiprocessing: its spawn runs the user's main script again.
_BOOT = "import sys; sys.path[:] = sys.argv[2:]\n"
_BOOT += "from conformance.backends.worker import serve; serve.serve(sys.argv[1])"
_LOG_TAIL_BYTES = 2000
_SECONDS_TO_EXIT = 5
_WATCH_INTERVAL = 0.05

# A forked child's copies of its parent's workers. Collecting one would take a lock that nobody will release.
_DISOWNED: list["WorkerProcess"] = []
DRIVER_SERVICE = "conformance.backends.worker.service:DriverService"
JOB_SERVICE = "conformance.engine.local:JobService"
_SPARES: dict[str, "WorkerProcess"] = {}


class Occupant(NamedTuple):
    """What a worker holds, in the words that tell of its crash or hang."""

    name: str
    doing: Mapping[str, str]  # by the method that was called
    otherwise: str
    is_users: bool = False  # so it may start processes, which are killed with it, and a signal kills it


_DRIVER = Occupant("the driver", {"open": "starting", "build": "building"}, "running a kernel")


def _widen(*pipes: Any) -> None:
    """Lets a dispatch's buffers pass without a switch of process for every 64 KiB. Only Linux has this."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):  # a user has only so much room for pipes
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def start_spare_worker(service_class: str, *modules: str) -> None:
    """Starts a worker before it is needed, so that it imports these modules while this process does."""
    _SPARES[service_class] = spare = WorkerProcess(" ".join([*modules, service_class]), os.environ)
    atexit.register(spare.close)


def worker_for(service_class: str, environment: Mapping[str, str]) -> "WorkerProcess":
    return _SPARES.pop(service_class, None) or WorkerProcess(service_class, environment)


class WorkerProcess:
    def __init__(
        self, service_class: str, environment: Mapping[str, str], occupant: Occupant = _DRIVER
    ) -> None:
        self._occupant = occupant
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, service_class, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=occupant.is_users,
        )
        _widen(self._process.stdin, self._process.stdout)
        self.pid, self._owner = self._process.pid, os.getpid()
        self._pipes = threading.RLock()
        self._busy = self._timed_out = False
        self._deadline = math.inf
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Kills the worker at a deadline. One thread serves all calls: starting a timer for each is slow."""
        while self.is_open:
            if time.monotonic() > self._deadline:
                self._timed_out = True
                self.kill()
            elif self._occupant.is_users and (interruption() or self._process.poll() is not None):
                self.kill()  # a child that it forked would hold the pipe open
            time.sleep(_WATCH_INTERVAL)

    @property
    def is_open(self) -> bool:
        return self._owner == os.getpid() and not self._log.closed

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        with self._pipes:
            # Under the lock, only a signal handler can find a call in progress.
            if self._busy or not self.is_open:
                raise DeviceError("closed", "the device has been closed, or is in the middle of another call")
            return self._exchange(method, arguments, timeout)

    def _exchange(self, method: str, arguments: tuple[object, ...], timeout: float) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        self._busy, self._deadline = True, time.monotonic() + timeout
        try:
            pickle.dump((method, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
            self._busy = False
        except (EOFError, OSError, pickle.UnpicklingError):
            self._deadline = math.inf
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_EXIT)
        finally:
            self._deadline = math.inf
            failure = self._failure(method, timeout if self._timed_out else None)
            # An interrupted call leaves a reply in the pipe, which must never answer the next one.
            if failure:
                self.close()
        if failure:
            raise failure
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _failure(self, method: str, timeout: float | None) -> DeviceError | None:
        name, doing = self._occupant.name, self._occupant.doing.get(method, self._occupant.otherwise)
        if timeout is not None:
            return DeviceError("hang", f"{name} hung: no answer in {timeout:g} s while {doing} (--timeout)")
        if not self._busy:
            return None
        code = self._process.poll() or 0
        ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return DeviceError("crash", f"{name} crashed while {doing} ({ending}){self.log_tail()}")

    def log_tail(self) -> str:
        if not self.is_open:
            return ""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        text = self._log.read().decode(errors="replace").strip()
        return f"; it printed:\n{text}" if text else ""

    def kill(self) -> None:
        """Kills the worker. Safe from any thread: a call in progress then ends as a crash."""
        if self.is_open:
            self._process.kill()
            if self._occupant.is_users:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)

    def terminate(self) -> None:
        """Asks a worker that handles SIGTERM to cut its call short."""
        if self.is_open:
            self._process.terminate()

    def disown(self) -> None:
        """Lets go of the pipes in a forked child, so that the worker hears from its parent alone."""
        _DISOWNED.append(self)
        with open(os.devnull, "r+b") as nowhere:  # noqa: PTH123
            for pipe in (self._process.stdin, self._process.stdout):
                if pipe and not pipe.closed:
                    os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)

    def close(self) -> None:
        """Ends the worker. Safe from any thread, like `kill`."""
        if self.is_open:
            if self._busy:
                self.kill()
            with self._pipes:
                self._wind_up()

    def _wind_up(self) -> None:
        process = self._process
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.close()
        try:
            process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        process.stdout.close()
        self._log.close()

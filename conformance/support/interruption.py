"""Turns SIGINT, SIGTERM and SIGHUP into an orderly stop, so that a command can report its work so far.

A signal is only noted, unless the main thread is inside `interruptible`. Only the command line catches
signals; for a program that imports the package, nothing here has any effect.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# `timeout` and `make` pass on a signal that the whole process group has been sent already.
_SECONDS_OF_ONE_SIGNAL = 1.0
_SECONDS_TO_END = 20  # after a signal, even if the command is blocked, as on a pipe


class Interrupted(BaseException):
    """Work was cut short by a signal. It is no Exception, so that no check takes it for a device's fault."""


@dataclass
class _State:
    cause: str | None = None
    since: float = 0.0
    raises: bool = False
    then: Callable[[], None] | None = None


_STATE = _State()


def ending_signals() -> list[signal.Signals]:
    """Gives the signals that ask a command to stop. SIGHUP stays ignored where it is, as under nohup."""
    hangup = getattr(signal, "SIGHUP", None)
    is_heeded = hangup is not None and signal.getsignal(hangup) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if is_heeded else [])]


def catch_signals(then: Callable[[], None] = lambda: None) -> None:
    """Notes the signals from now on, and calls `then` at the first."""
    _STATE.then = then
    for number in ending_signals():
        signal.signal(number, _on_signal)


def _on_signal(number: int, frame: object) -> None:
    if _STATE.cause is None:
        _STATE.cause, _STATE.since = f"interrupted by {signal.Signals(number).name}", time.monotonic()
        if hasattr(signal, "alarm"):
            signal.signal(signal.SIGALRM, _give_up)
            signal.alarm(_SECONDS_TO_END)
        if _STATE.then:
            _STATE.then()
        if _STATE.raises:
            raise Interrupted(_STATE.cause)
    elif time.monotonic() - _STATE.since > _SECONDS_OF_ONE_SIGNAL:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _give_up(number: int, frame: object) -> None:
    try:
        print(f"{_STATE.cause}, and could not finish its report", file=sys.stderr, flush=True)
    finally:
        os._exit(3)


def interruption() -> str | None:
    """Says which signal has come, as a report does, or gives None."""
    return _STATE.cause


def raise_if_interrupted() -> None:
    if _STATE.cause:
        raise Interrupted(_STATE.cause)


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets a signal, or one that has come already, end this block with Interrupted."""
    is_main, before = threading.current_thread() is threading.main_thread(), _STATE.raises
    try:
        if is_main:
            _STATE.raises = True
        raise_if_interrupted()
        yield
    finally:
        if is_main:
            _STATE.raises = before

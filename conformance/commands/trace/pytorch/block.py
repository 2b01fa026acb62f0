"""Records a block of this process's own code, and the processes that it starts."""

import multiprocessing
import os
import secrets
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp

import psutil

from conformance.commands.trace.captures import Wanted
from conformance.commands.trace.pytorch.injecting import environment_for_torch
from conformance.commands.trace.pytorch.inside.channel import ADDRESS, FILL, Channel
from conformance.commands.trace.recording import Recording
from conformance.commands.trace.records import Writer
from conformance.commands.trace.serving import listening
from conformance.support.errors import UsageError


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _children() -> set[int]:
    """Gives the processes that this one started and that still run, but not multiprocessing's janitor."""
    running = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if (words := " ".join(child.cmdline())) and "multiprocessing.resource_tracker" not in words:
                running.add(child.pid)
    return running


def _has_older_processes() -> bool:
    """Those that a fork server starts have its environment, and not the block's."""
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return bool(multiprocessing.active_children() or getattr(server, "_forkserver_pid", None))


@contextmanager
def _recording(writer: Writer) -> Iterator[None]:
    from conformance.commands.trace.pytorch.inside.session import Session

    with ExitStack() as stack:
        # A TemporaryDirectory would also be removed by a forked child, as it exits.
        stack.callback(shutil.rmtree, scratch := Path(mkdtemp(prefix="conformance-")), ignore_errors=True)
        address, salt = str(scratch / "socket"), secrets.token_hex(8)
        variables = {**environment_for_torch(os.environ, scratch), ADDRESS: address, FILL: salt}
        changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
        older_threads, older_children = set(threading.enumerate()), _children()
        stack.enter_context(listening(Path(address), Recording(writer, salt, Wanted())))
        listeners = set(threading.enumerate()) - older_threads
        is_alone = len(sys._current_frames()) == 1 + len(listeners)
        session = Session(stack.enter_context(closing(Channel(address))), salt, listeners)
        stack.callback(_set_variables, {name: os.environ.get(name) for name in changed})
        _set_variables(changed)
        if _has_older_processes():
            writer.unseen("a child process was already running when the block began, and is not recorded")
        stack.callback(session.stop)
        session.start(is_alone=is_alone)
        writer.begin()
        owner = os.getpid()
        try:
            yield
        finally:
            if os.getpid() != owner:  # a forked child leaves the record to its parent
                stack.pop_all()
            elif _children() - older_children:
                writer.unseen("a process that the block started was still running at its end")


@contextmanager
def record_block(path: Path) -> Iterator[None]:
    if ADDRESS in os.environ:
        raise UsageError("record_torch cannot be used within another, or under `trace` or `record`")
    if not find_spec("torch"):
        raise UsageError("record_torch needs PyTorch, which is not installed in this Python")
    writer, owner, status, interruption = Writer(path, sys.orig_argv), os.getpid(), 1, ""
    try:
        with _recording(writer):
            yield
        status = 0
    except SystemExit as leaving:
        status = int(leaving.code not in (0, None))
        raise
    except KeyboardInterrupt:
        interruption = "SIGINT"
        raise
    finally:
        if os.getpid() == owner:
            writer.end(status, interruption)

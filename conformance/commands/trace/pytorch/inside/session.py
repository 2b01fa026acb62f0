"""Puts a dispatch mode on every thread of a process, and reports each operator that passes through it."""

from __future__ import annotations

import _thread
import os
import platform
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from .calls import Call
from .channel import Channel
from .digests import is_dense
from .loaders import Loaders
from .operators import operator_of
from .places import Places
from .unset import Memory

_COMPILED = "torch.compile ran, and its kernels are not operators"
_GRAPHED = "a CUDA graph was used, and its kernels are not operators"
_SCRIPTED = "TorchScript ran, which may fuse operators into kernels of its own"
_IGNORED = ("profiler", "prim")  # namespaces whose operators compute nothing
_COLLECTIVE = ("c10d", "_c10d_functional", "c10d_functional")  # these write after they have returned
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")  # which give a task to any of their threads
_MOST_THREADS = 1024  # whose last draws are remembered
_KINDS = {"cpu": "cpu", "cuda": "gpu", "xpu": "gpu", "mps": "gpu"}


class Session:
    """The recording of one process."""

    def __init__(self, channel: Channel, salt: str, listeners: Collection[object] = ()) -> None:
        """The `listeners` are the harness's own threads, which are left out with those that they start."""
        self._listeners = listeners
        self.channel, self.memory, self.folder = channel, Memory(salt), Path.cwd()
        self._devices, self._threads = set[object](), count(2)
        self._workspaces: WeakSet[Any] = WeakSet()
        self._states: dict[str, str] = {}  # in which each thread last left a generator
        self._undo = ExitStack()

    def start(self, *, is_alone: bool) -> None:
        if not is_alone:
            self.channel.unseen(
                "a thread was already running when the recording of PyTorch began, and is not recorded; "
                "import torch, or enter record_torch, before any thread starts"
            )
        self.notice_compiling()
        self._replace(threading.Thread, "start", self._numbering)
        self._replace(threading.Thread, "_bootstrap_inner", self._bootstrapping)
        self._replace(_thread, "start_new_thread", self._starting)
        self._replace(torch.cuda.CUDAGraph, "replay", self._telling(_GRAPHED))
        self._replace(torch._C.ScriptFunction, "__call__", self._telling(_SCRIPTED))
        self._replace(torch._C.ScriptMethod, "__call__", self._telling(_SCRIPTED))
        loaders = Loaders(self.channel)
        self._replace(_MultiProcessingDataLoaderIter, "__init__", loaders.opening)
        self._replace(_MultiProcessingDataLoaderIter, "_shutdown_workers", loaders.closing)
        os.register_at_fork(after_in_child=self._renumber)
        _push_mode(Recorder(self, 1))
        self._undo.callback(_pop_mode)

    def stop(self) -> None:
        self._undo.close()

    def notice_compiling(self) -> None:
        """Code that has been compiled can run without a question to the mode."""
        if getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0):
            self.channel.unseen(_COMPILED)

    def _replace(self, owner: Any, name: str, wrapping: Callable[[Any], Any]) -> None:
        self._undo.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, wraps(original := getattr(owner, name))(wrapping(original)))

    def _numbering(self, start: Any) -> Any:
        """Numbers threads as they are started, which is a steadier order than that in which they run."""

        def numbered(thread: Any) -> Any:
            if threading.current_thread() not in self._listeners:
                thread._conformance_number = next(self._threads)
            return start(thread)

        return numbered

    def _bootstrapping(self, run: Any) -> Any:
        def recorded(thread: Any) -> None:
            number = getattr(thread, "_conformance_number", 0)
            with self._recording(number) if number else nullcontext():
                run(thread)

        return recorded

    def _starting(self, start: Any) -> Any:
        def started(function: Any, *rest: Any) -> Any:
            return start(self._recording(next(self._threads))(function), *rest)

        return started

    def _telling(self, cause: str) -> Callable[[Any], Any]:
        def wrapping(method: Any) -> Any:
            def told(*args: Any, **kwargs: Any) -> Any:
                self.channel.unseen(cause)
                return method(*args, **kwargs)

            return told

        return wrapping

    @contextmanager
    def _recording(self, thread: int) -> Iterator[None]:
        # The mode's own __enter__ sets flags of the whole process, which threads would leave in disorder.
        _push_mode(Recorder(self, thread))
        try:
            yield
        finally:
            _pop_mode()

    def _renumber(self) -> None:
        self._threads, self._states = count(2), {}
        for mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack():
            if isinstance(mode, Recorder):
                mode.thread = "1"

    def use_device(self, device: Any) -> None:
        if device in self._devices or device.type == "meta":
            return
        flags, name = [], str(device)
        if device.type == "cpu":
            flags, name = [torch.backends.cpu.get_cpu_capability()], f"{platform.machine()} CPU"
        elif named := getattr(getattr(torch, device.type, None), "get_device_name", None):
            name = f"{named(device)} ({device})"
        fields = {"name": name, "driver": f"PyTorch {torch.__version__}", "features": [], "flags": flags}
        fields |= {"kind": _KINDS.get(device.type, "accelerator"), "max_group_size": 0}  # type: ignore[dict-item]
        self.channel.send({"kind": "device", "device": fields}, once=True)
        self._devices.add(device)

    def drawn(self, thread: str, before: str, after: str) -> str:
        """Spells a generator's state. Threads that take turns at one must take the same turns in each run."""
        is_handed_over = before != self._states.get(thread) and before in list(self._states.values())
        if len(self._states) >= _MOST_THREADS:
            self._states = dict(list(self._states.items())[_MOST_THREADS // 2 :])
        self._states[thread] = after
        target = getattr(threading.current_thread(), "_target", None)
        is_any_thread = getattr(target, "__module__", "") in _POOLS
        return f"{before} on thread {thread}" if is_handed_over and not is_any_thread else before

    def add_workspace(self, tensor: Any) -> None:
        if tensor is not None and is_dense(tensor):
            self._workspaces.add(tensor.untyped_storage())

    def is_workspace(self, tensor: Any) -> bool:
        return bool(self._workspaces) and is_dense(tensor) and tensor.untyped_storage() in self._workspaces


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """The mode of one thread. Autograd takes it along to its own threads."""

    supports_higher_order_operators = True

    def __init__(self, session: Session, thread: int) -> None:
        super().__init__()
        self.session, self.thread, self._places = session, str(thread), Places(session.folder)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's way imports the compiler at the first operator. See the end of this file for ours."""
        return False

    def ignore_compile_internals(self) -> bool:
        """torch.compile asks this of each function. Under False it would not compile the function."""
        self.session.channel.unseen(_COMPILED)
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        begun = self._aside(func, self._begin, func, args, kwargs) if self.session.channel.is_open else None
        if not begun:
            return func(*args, **kwargs)
        call, launch = begun
        try:
            returned = func(*args, **kwargs)
        except Exception as error:
            self.session.channel.send({**launch, **call.refusal(type(error).__name__)})
            raise
        self._aside(func, call.finish, returned, self.thread)
        self.session.channel.send(launch)
        return returned

    def _aside(self, func: Any, work: Callable[..., Any], *arguments: Any) -> Any:
        """Does the recorder's own work, which no other mode sees and which cannot fail the program."""
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                return work(*arguments)
        except Exception as error:
            # A signal handler of the program, such as a time limit's, may raise while the recorder works.
            if _is_from_a_handler(error):
                raise
            self.session.channel.unseen(f"{func} could not be recorded: {type(error).__name__}")
            return None

    def _begin(self, func: Any, args: Any, kwargs: Any) -> tuple[Call, dict[str, object]] | None:
        channel = self.session.channel
        self.session.notice_compiling()
        if not isinstance(func, torch._ops.OpOverload):
            channel.unseen(f"the higher-order operator {func.name()} ran, and hides the operators within it")
        elif torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            channel.unseen(_GRAPHED)
        elif func.namespace in _COLLECTIVE:
            channel.unseen("torch.distributed ran, and its collectives are not recorded")
        elif func.namespace not in _IGNORED and (place := self._places.here()) is not None:
            call = Call(self.session, func, operator := operator_of(func), args, kwargs)
            launch = {"kind": "launch", "api": "torch", "name": operator.name, "thread": self.thread}
            return call, {**launch, "arguments": call.arguments, "place": place}
        return None


def _is_from_a_handler(error: Exception) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _hide_from_compiler(function: Any) -> None:
    """Keeps torch.compile from compiling a function, and all that it calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


_hide_from_compiler(Recorder.__torch_dispatch__)

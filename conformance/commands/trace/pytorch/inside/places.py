"""Finds the line of the user's program that an operator belongs to."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from types import FrameType

import torch

MAX_NODES = 1 << 16  # of autograd, whose forward lines a thread remembers

_USER, _LIBRARY, _TORCH, _PYTHON, _TRANSPORT = range(5)  # the first three from the best place to the worst
_TORCH_FOLDER, _OWN_FOLDER = (f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))
_PYTHON_FOLDERS = (f"{Path(os.__file__).parent}{os.sep}", _OWN_FOLDER, "<frozen ", "<eval_with_key>")
# These only carry tensors between processes and threads, in whatever order they arrive.
_TRANSPORTS = ("multiprocessing/reductions.py", "utils/data/_utils/pin_memory.py")


class Places:
    """The places of one thread's operators."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._forward: dict[int, str] = {}
        self._next_node = torch.autograd._get_sequence_nr()

    def here(self) -> str | None:
        """Gives the place of the operator being dispatched, or None if it is not the program's own."""
        node = torch._C._current_autograd_node()
        forward = self._forward.get(node._sequence_nr()) if node else None
        best, place = _PYTHON, ""
        frame: FrameType | None = sys._getframe(1)
        while frame and best != _USER:
            if forward and frame.f_code.co_name == "_engine_run_backward":
                break
            rank, name = _file_of(frame.f_code.co_filename, self._folder)
            if rank == _TRANSPORT:
                return None
            if rank < best and not (name == "<string>" and _is_multiprocessings(frame)):
                best, place = rank, f"{name}:{frame.f_lineno}"
            frame = frame.f_back
        if forward and best != _USER:
            return forward
        # Autograd numbers an operator's node just before it dispatches the operator.
        if not node and (number := torch.autograd._get_sequence_nr()) != self._next_node:
            if len(self._forward) >= MAX_NODES:
                self._forward = dict(list(self._forward.items())[MAX_NODES // 2 :])
            self._next_node, self._forward[number - 1] = number, place
        return place


def _is_multiprocessings(frame: FrameType) -> bool:
    """A spawned child starts from a line given with -c."""
    return bool({"spawn_main", "multiprocessing.forkserver"} & {*frame.f_code.co_names})


@lru_cache(maxsize=4096)
def _file_of(path: str, folder: Path) -> tuple[int, str]:
    if path.startswith(_TORCH_FOLDER):
        return _TRANSPORT if path.endswith(_TRANSPORTS) else _TORCH, f"torch/{path[len(_TORCH_FOLDER) :]}"
    if not path.startswith(_OWN_FOLDER) and (installed := re.match(r".*/(?:site|dist)-packages/(.*)", path)):
        return _LIBRARY, installed[1]
    if path.startswith(_PYTHON_FOLDERS):
        return _PYTHON, path
    return _USER, os.path.relpath(path, folder) if Path(path).is_absolute() else path

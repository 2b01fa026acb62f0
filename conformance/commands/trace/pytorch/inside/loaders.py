"""Lets a DataLoader's workers finish the batches that they were asked for.

A loop that is left early would stop them wherever they had come to, which differs from run to run.
"""

from __future__ import annotations

import atexit
import os
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from torch.utils.data._utils.worker import _IterableDatasetStopIteration

from .channel import Channel

MAX_SECONDS = 30  # for each batch

_UNORDERED = "a DataLoader has in_order=False, so timing sets the order of its batches, which is not compared"


class Loaders:
    """Its methods wrap those of PyTorch's iterator over workers."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._open = channel, WeakSet[Any]()
        os.register_at_fork(after_in_child=self._open.clear)

    def opening(self, start: Any) -> Any:
        def opened(iterator: Any, *args: Any, **kwargs: Any) -> None:
            start(iterator, *args, **kwargs)
            self._open.add(iterator)
            if iterator._num_workers > 1 and not getattr(iterator, "_in_order", True):
                self._channel.unseen(_UNORDERED)
            iterator._conformance_owner = os.getpid()
            # The latest handler runs first, so this one runs before multiprocessing's ends the workers.
            atexit.unregister(self._finish_all)
            atexit.register(self._finish_all)

        return opened

    def closing(self, shut_down: Any) -> Any:
        def closed(iterator: Any) -> None:
            self._finish(iterator)
            shut_down(iterator)

        return closed

    def _finish_all(self) -> None:
        for iterator in list(self._open):
            self._finish(iterator)

    def _finish(self, iterator: Any) -> None:
        if vars(iterator).pop("_conformance_owner", None) != os.getpid():
            return
        # A task is its worker's number, and then its batch too once that has come.
        tasks = iterator._task_info.items()
        awaited = {n: task[0] for n, task in tasks if len(task) == 1 and iterator._workers_status[task[0]]}
        seconds = 0
        with suppress(Exception):  # as when a worker has died
            while awaited and seconds < MAX_SECONDS:
                has_come, answer = iterator._try_get_data(1)
                seconds = 0 if has_come else seconds + 1
                number, batch = answer or (None, None)
                awaited.pop(number, None)
                if isinstance(batch, _IterableDatasetStopIteration):
                    awaited = {n: worker for n, worker in awaited.items() if worker != batch.worker_id}
        if awaited:
            self._channel.unseen("a DataLoader's worker was stopped before it had made its batches")

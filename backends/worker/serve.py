"""The inside of a worker process: it answers pickled requests from its parent."""

import gc
import os
import pickle
import pkgutil
import signal
import threading
import time

from conformance.support.errors import ConformanceError, DeviceError, Unsupported
from conformance.support.tuning import tune_process


def serve(names: str) -> None:
    """Imports each name. The last is a "module:class", whose methods it calls until the pipe is closed."""
    # Drivers print, so the replies move off standard output, which joins the log.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # whatever reads its input must not get the requests
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    tune_process()
    service = list(map(pkgutil.resolve_name, names.split()))[-1]()
    while True:
        try:
            method, arguments = pickle.load(requests)
        except EOFError:
            gc.freeze()  # collecting at exit would only keep the parent waiting
            return
        try:
            reply = getattr(service, method)(*arguments)
        except ConformanceError as error:
            reply = error
        except MemoryError:
            reply = Unsupported("unsupported-size", "the driver's process is out of memory")
        except Exception as error:
            reply = DeviceError("driver-error", f"{type(error).__name__}: {error}")
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _exit_with_parent(parent: int) -> None:
    """Exits when the parent does. A kernel that hangs must not outlive a harness that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)

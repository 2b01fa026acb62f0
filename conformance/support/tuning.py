"""Settings for a process that the harness owns. A program that imports the API keeps its own."""

import ctypes
import gc
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    # IR and PTX are many small objects with few cycles, which the collector would scan again and again.
    gc.set_threshold(50_000, 20, 100)
    # A job stands idle until the thread that feeds it gets the GIL from the thread that works here.
    sys.setswitchinterval(0.0002)
    if platform.libc_ver()[0] == "glibc":
        # Keep NumPy's temporaries in the heap, instead of faulting fresh pages in for each one.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)

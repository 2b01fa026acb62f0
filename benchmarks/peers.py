"""The f32 elementary functions of NumPy, the C library and PyTorch, for `judge` and `sweep`.

    python -m conformance sweep benchmarks/peers.py --nan any

It needs a C compiler and PyTorch. docs/judge.md gives the results.
"""

import ctypes
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

NAMES = ("sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh")
LOOP = "void each(float (*f)(float), float *x, long n) { for (long i = 0; i < n; i++) x[i] = f(x[i]); }"

torch.set_num_threads(1)  # the sweep has a job for each core already


@cache
def c_loop() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "each.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LOOP.encode(), check=True
        )
        return ctypes.CDLL(str(library))


def in_c(name: str, x: np.ndarray) -> np.ndarray:
    c_loop().each(ctypes.CDLL("libm.so.6")[f"{name}f"], ctypes.c_void_p(x.ctypes.data), ctypes.c_long(x.size))
    return x


IMPLEMENTATIONS = {
    f"{name}.f32": {"numpy": getattr(np, name), "libm": partial(in_c, name), "torch": getattr(torch, name)}
    for name in NAMES
}
IMPLEMENTATIONS["rsqrt.f32"] = {"torch": torch.rsqrt}

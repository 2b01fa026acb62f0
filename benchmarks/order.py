"""Times `summation_order`, and measures what the sums and matrix products of common libraries depend on.

PyTorch is measured if it can be imported. `python benchmarks/order.py times` gives the times alone.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import conformance

SUMMANDS = 1024
COLUMNS = ("batch-size", "batch-place", "batch-neighbours", "threads", "layout", "alignment", "process")

Case = tuple[str, Callable[..., Any], list[Any], list[int]]


def print_times() -> None:
    sums = {
        "np.sum": np.sum,
        "sum, a chain in Python": sum,
        "np.dot with ones": lambda x: np.dot(x, np.ones_like(x)),
        "conformance.apply, sum.f32": partial(conformance.apply, "sum.f32"),
    }
    print(f"| The order of {SUMMANDS:,} summands | Seconds |\n|---|---|")
    for name, function in sums.items():
        start = time.perf_counter()
        conformance.summation_order(function, SUMMANDS, np.float32)
        print(f"| {name} | {time.perf_counter() - start:.2f} |", flush=True)


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    x, w, long = (random.standard_normal(shape, np.float32) for shape in ((8, 256), (256, 64), 1 << 20))
    yield "`np.sum(x, axis=1)`", partial(np.sum, axis=1), [x], [0]
    yield "`np.sum(v)`", np.sum, [long], []
    yield "`np.matmul(x, w)`", np.matmul, [x, w], [0]
    yield '`np.einsum("ik,kj", x, w)`', partial(np.einsum, "ik,kj"), [x, w], [0]
    if find_spec("torch"):
        torch = import_module("torch")
        torch.manual_seed(0)
        x, w, long = map(torch.from_numpy, (x, w, long))
        yield "`torch.sum(x, dim=1)`", partial(torch.sum, dim=1), [x], [0]
        yield "`torch.sum(v)`", torch.sum, [long], []
        yield "`torch.matmul(x, w)`", torch.matmul, [x, w], [0]
        yield "`torch.nn.Linear(256, 64)(x)`", torch.nn.Linear(256, 64), [x], [0]
        yield "`torch.softmax(x, dim=1)`", partial(torch.softmax, dim=1), [x], [0]


def cell(result: conformance.Result | None) -> str:
    if result is None:
        return "-"
    if result.batch_size:
        return f"**from {result.batch_size}**"
    return {"pass": "no", "fail": "**yes**"}.get(result.status) or str(result.reason)


def print_dependences() -> None:
    print(f"| Depends on | {' | '.join(COLUMNS)} | Seconds |\n|{'---|' * (len(COLUMNS) + 2)}")
    for name, function, operands, batched in cases():
        start = time.perf_counter()
        try:
            report = conformance.assert_reproducible(function, operands, batched=batched)
        except AssertionError as error:
            report = vars(error)["report"]
        results = {result.subject: result for result in report.results}
        if results["repeat"].status != "pass":
            raise SystemExit(f"{name}: {results['repeat'].message}")
        cells = " | ".join(cell(results.get(column)) for column in COLUMNS)
        print(f"| {name} | {cells} | {time.perf_counter() - start:.0f} |", flush=True)
    names = [name for name in ("numpy", "torch") if name in sys.modules]
    print("\n" + ", ".join(f"{name} {sys.modules[name].__version__}" for name in names))


if __name__ == "__main__":
    print_times()
    if sys.argv[1:] != ["times"]:
        print()
        print_dependences()

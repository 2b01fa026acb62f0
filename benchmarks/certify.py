"""`certify` on one OpenCL device with cold caches, `verify`, and what receipts add to a dispatch."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
from measure import conformance, load_first_driver, measure

from conformance import load_report
from conformance.backends.interface import Span
from conformance.backends.opencl.driver import OpenCLDriver
from conformance.backends.receipts import KernelUse, Ledger, Receipt
from conformance.backends.source import Grid, Source
from conformance.backends.worker.service import source_hash

SOURCE = "kernel void k(global uint *out) { out[0] = 1; }" + " " * 50_000  # as long as a large kernel
REPEATS = 2000


def receipt_seconds() -> tuple[float, float]:
    """Times a receipt, for each kernel and for each dispatch."""
    load_first_driver()
    driver, ledger = OpenCLDriver(0, ()), Ledger()
    built, _ = driver.build(Source("opencl", "", SOURCE, "k"))
    driver.launch(built, np.zeros(4096, np.uint8), [Span(0, 4)], Grid((1,), (1,)))
    once = timeit.timeit(lambda: (source_hash(SOURCE), driver.testify(built)), number=1)
    first = driver.testify(built)
    receipt, use = Receipt(asked="opencl:0", asked_kind="cpu", ran=first[0]), KernelUse("k", first[1], 1)
    each = timeit.timeit(lambda: (driver.testify(built) == first, ledger.add(receipt, use)), number=REPEATS)
    return once, each / REPEATS


with tempfile.TemporaryDirectory() as folder:
    times, out, saved = {}, f"{folder}/certificate.json", Path(folder, "report.json")
    for level in ("quick", "standard"):
        command = conformance("certify", "--backend", "opencl:0", "--level", level, "--out", out)
        times[level] = measure([*command, "--report", str(saved)], f"{folder}/{level}")
    times["verify"] = measure(conformance("verify", out), folder)
    times["verify --recompute"] = measure(conformance("verify", out, "--recompute"), folder)
    kernels = [use for receipt in load_report(saved).receipts for use in receipt.kernels]

standard = times["standard"].seconds
for name, time in times.items():
    print(f"{name:<19}{time}   {time.seconds / standard:.3f} of standard")
print(f"standard takes {standard / 600:.2f} of its target of ten minutes")
once, each = receipt_seconds()
dispatches = sum(use.dispatches for use in kernels)
share = (once * len(kernels) + each * dispatches) / standard
print(f"receipts for {dispatches:,} dispatches of {len(kernels):,} kernels take {share:.2%} of it")

"""`sweep` of all 2^32 inputs, as a whole warm process, beside a check that reads every output back.

That is OpenCL-CTS's `test_bruteforce -1 -d -r FUNC` on the same driver if its path is given. Otherwise it is
this project's own read-back against NumPy, timed on one block in 64 and scaled up.
"""

import argparse
import os
import tempfile
import time

from measure import conformance, measure

from conformance import open_backend
from conformance.backends.interface import Backend
from conformance.commands.sweep import device
from conformance.commands.sweep.folding import BLOCK, EVERY_INPUT
from conformance.commands.sweep.kernels import folding_kernel
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.values import Value, to_bits
from conformance.ops.ir.vocabulary import OPS

KHRONOS_NAMES = {"sqrt.f32": "sqrt_cr", "exp.f32": "exp", "log.f32": "log", "sin.f32": "sin"}
SAMPLED = 64


def plain_sum(output: Value, key: Value) -> tuple[Value, Value]:
    """Does the least that keeps the op from being optimised away."""
    return to_bits(output), key & 0


def kernel_seconds(backend: Backend, programs: list[Program]) -> list[float]:
    """Times each kernel on every input. They take turns, so a passing load slows them alike."""
    width, (threads, inputs), totals = (
        device.usual_width(backend),
        device.scale_of(backend),
        [0.0] * len(programs),
    )
    for start in [0, *EVERY_INPUT[::inputs]]:
        if start == 0:
            totals = [0.0] * len(programs)  # the first round only builds
        for n, program in enumerate(programs):
            began = time.perf_counter()
            device.run(backend, program, threads, width, start=start, turns=inputs // threads)
            totals[n] += time.perf_counter() - began
    return totals


def read_back_seconds(backend: Backend, op: str) -> float:
    width = device.usual_width(backend)
    device.read_back(backend, range(BLOCK), OPS[op], width)
    began = time.perf_counter()
    for start in EVERY_INPUT[SAMPLED * BLOCK // 2 :: SAMPLED * BLOCK]:
        device.read_back(backend, range(start, start + BLOCK), OPS[op], width)
    return (time.perf_counter() - began) * SAMPLED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_bruteforce", nargs="?")
    parser.add_argument("--icd", action="append", default=[], metavar="PATH")
    parser.add_argument("--op", action="append", choices=KHRONOS_NAMES)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache, open_backend("opencl:0", icds=asked.icd) as backend:
        # Both programs see this one driver. Python's bytecode is a cache too.
        os.environ.update(OCL_ICD_VENDORS=backend.libraries[0], PYTHONPYCACHEPREFIX=f"{cache}/python")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        print(f"{backend.device.name}, {backend.device.driver}")
        # The suite skips `sqrt_cr` on a driver that does not advertise it.
        rounds = "f32-correctly-rounded-div-sqrt" in backend.device.claims
        names = KHRONOS_NAMES | ({} if rounds else {"sqrt.f32": "sqrt"})
        baseline = "Khronos" if asked.test_bruteforce else "read-back"
        print(f"op           sweep  MiB {baseline:>9}  faster   kernel no digest rate kept")
        for op in asked.op or KHRONOS_NAMES:
            sweep = conformance("sweep", "--backend", "opencl:0", "--op", op, "--fresh")
            measure([*sweep, "--range", f"0:{32 * BLOCK}"], cache)
            ours = measure(sweep, cache)
            if asked.test_bruteforce:
                suite = [asked.test_bruteforce, "-1", "-d", "-r"]
                measure([*suite, "-w", names[op]], cache)
                theirs = measure([*suite, names[op]], cache).seconds
            else:
                theirs = read_back_seconds(backend, op)
            folded, bare = kernel_seconds(
                backend, [folding_kernel(OPS[op]), folding_kernel(OPS[op], plain_sum)]
            )
            whole = (
                f"{ours.seconds:6.2f} s {ours.peak_mib:4.0f} {theirs:7.1f} s {theirs / ours.seconds:6.1f}x"
            )
            print(f"{op:9} {whole} {folded:6.2f} s {bare:7.2f} s {bare / folded:9.0%}", flush=True)


if __name__ == "__main__":
    main()

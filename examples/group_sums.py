"""Writes a kernel in Python, runs it on the reference and on an OpenCL device, and compares the bytes."""

import numpy as np

import conformance
from conformance import f32

GROUP = 64


def group_sums() -> conformance.Program:
    """Each group adds its 64 values in a fixed tree, so the order never depends on the device."""
    k = conformance.Kernel("group_sums", group_size=GROUP)
    values, sums = k.input("values", f32), k.output("sums", f32)
    partial = k.shared("partial", f32, GROUP)
    partial[k.local_id] = values[k.global_id]  # past the end, a load gives zero
    with k.loop(6) as step:
        k.barrier()
        half = (GROUP // 2) >> step
        with k.when(k.local_id < half):
            partial[k.local_id] += partial[k.local_id + half]
    with k.when(k.local_id == 0):
        sums[k.group_id] = partial[0]
    return k.build()


if __name__ == "__main__":
    inputs = {"values": 1 / np.arange(1, 1001, dtype=np.float32)}
    for backend in ("reference", "opencl"):
        outputs = conformance.execute(group_sums(), inputs, lengths={"sums": 16}, backend=backend)
        print(f"{backend:<10}", conformance.digest(outputs["sums"]))

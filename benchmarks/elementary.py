"""The price of exactness: each elementary function beside the OpenCL driver's built-in, in one kernel text.

Times are the device's own, without copies. OCL_ICD_VENDORS picks the driver.
"""

import numpy as np
import pyopencl as cl
from measure import load_first_driver

import conformance
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.ir.vocabulary import OPS
from conformance.ops.library.elementary.definitions import DEFINITIONS

COUNT = 1 << 22
GROUP_SIZE = 256
REPEATS = 7


def best_times(queue: cl.CommandQueue, sources: list[str], x: Array) -> list[tuple[float, Array]]:
    """Nanoseconds an element, and the output. Kernels take turns, so a passing load slows them alike."""
    operand = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
    target, count = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, x.nbytes), np.uint32(len(x))
    kernels = [cl.Program(queue.context, text).build().all_kernels()[0] for text in sources]
    times, outputs = [float("inf")] * len(kernels), [np.empty_like(x) for _ in kernels]
    for _ in range(REPEATS):
        for n, kernel in enumerate(kernels):
            event = kernel(queue, (len(x),), (GROUP_SIZE,), operand, count, target, count)
            cl.enqueue_copy(queue, outputs[n], target)
            times[n] = min(times[n], (event.profile.end - event.profile.start) / len(x))
    return list(zip(times, outputs, strict=True))


def main() -> None:
    load_first_driver()
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    print(f"{queue.device.name}, {queue.device.platform.name} {queue.device.driver_version}")
    print(f"{'op':10} {'exact ns':>9} {'built-in ns':>12} {'ratio':>6} {'built-in wrong':>15}")
    # Everyday arguments, where a built-in takes its quickest path. The exact functions have just one.
    signed = np.random.default_rng(0).uniform(-10, 10, COUNT).astype(np.float32)
    for name in DEFINITIONS:
        op, x = OPS[f"{name}.f32"], np.abs(signed) if name in ("log", "log2", "rsqrt") else signed
        source = conformance.lower(op.id, "opencl")
        before, _, after = source.rpartition(f"op_{name}_f32(")  # the kernel's call comes last
        (exact, ours), (built_in, theirs) = best_times(queue, [source, f"{before}{name}({after}"], x)
        expected = bits_of(op(x))
        if (bits_of(ours) != expected).any():
            raise SystemExit(f"{op.id} is wrong on this device, so its time means nothing")
        wrong = np.mean(bits_of(theirs) != expected)
        print(f"{op.id:10} {exact:9.2f} {built_in:12.2f} {exact / built_in:6.2f} {wrong:15.2%}")


if __name__ == "__main__":
    main()

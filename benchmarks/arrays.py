"""The price of exactness: `sum` beside an ordinary tree, and `gemm` beside its own tiling built loosely.

Times are the device's own, over all passes and without copies. OCL_ICD_VENDORS picks the driver.
"""

from collections.abc import Callable

import numpy as np
import pyopencl as cl
from measure import load_first_driver

from conformance.commands.lower import lowered
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array
from conformance.ops.library.arrays.passes import Geometry
from conformance.ops.library.arrays.table import ARRAY_OPS

LENGTH, SIDE, REPEATS = 1 << 24, 256, 5
GEOMETRIES = (Geometry(), Geometry(256, 1024))

# As textbooks have it: each thread adds a few strided elements, and then the group folds them in halves.
ORDINARY_TREE = """
__kernel void ordinary(const __global float *x, uint n, __global float *totals) {
    __local float partial[GROUP];
    uint me = get_local_id(0);
    float total = 0;
    for (uint step = 0; step < TILE; step += GROUP) {
        uint at = get_group_id(0) * TILE + step + me;
        if (at < n) total += x[at];
    }
    partial[me] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint reach = GROUP / 2; reach; reach /= 2) {
        if (me < reach) partial[me] += partial[me + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (me == 0) totals[get_group_id(0)] = partial[0];
}"""


class Device:
    def __init__(self) -> None:
        load_first_driver()
        # Kept, since Intel's driver disowns a context that only its queue still holds.
        self.context = context = cl.create_some_context(interactive=False)
        self.queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.milliseconds = 0.0
        self._kernels: dict[tuple[str, str], cl.Kernel] = {}

    def run(self, source: str, flags: str, groups: int, size: int, arguments: list[Array]) -> None:
        """Runs a kernel. An argument with no axes is a scalar; the others are buffers, and are read back."""
        context = self.context
        if (source, flags) not in self._kernels:
            self._kernels[source, flags] = cl.Program(context, source).build(flags).all_kernels()[0]
        placed = [
            cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) if x.ndim and x.size else None
            for x in arguments
        ]
        values = [buffer if x.ndim else x[()] for x, buffer in zip(arguments, placed, strict=True)]
        event = self._kernels[source, flags](self.queue, (groups * size,), (size,), *values)
        for x, buffer in zip(arguments, placed, strict=True):
            if buffer is not None and x.flags.writeable:
                cl.enqueue_copy(self.queue, x, buffer)
        self.milliseconds += (event.profile.end - event.profile.start) / 1e6

    def library(self, op_id: str, geometry: Geometry, *operands: Array, loose: bool = False) -> Array:
        def dispatch(program: Program, launch: Launch) -> dict[str, Array]:
            arrays = {b.name: np.zeros(launch.lengths[b.name], b.type.dtype) for b in program.outputs}
            arrays |= launch.inputs
            arguments = []
            for buffer in program.buffers:
                if buffer.role != "shared":
                    arguments += [arrays[buffer.name], np.array(len(arrays[buffer.name]), np.uint32)]
            arguments += [arrays[scalar.name].reshape(()) for scalar in program.scalars]
            source = lowered(program, "opencl", ["fma"] * loose)
            self.run(
                source, "-cl-fast-relaxed-math" * loose, launch.group_count, launch.group_size, arguments
            )
            return arrays

        return ARRAY_OPS[op_id].run(dispatch, geometry, operands)

    def ordinary_sum(self, geometry: Geometry, x: Array) -> Array:
        flags = f"-DGROUP={geometry.group_size} -DTILE={geometry.tile}"
        while len(x) > 1:
            totals = np.zeros(-(-len(x) // geometry.tile), x.dtype)
            self.run(
                ORDINARY_TREE, flags, len(totals), geometry.group_size, [x, np.array(len(x), "u4"), totals]
            )
            x = totals
        return x

    def compare(
        self, label: str, expected: Array, exact: Callable[[], Array], usual: Callable[[], Array]
    ) -> None:
        """Times two kernels. They take turns, so a passing load slows them alike."""
        best = {exact: np.inf, usual: np.inf}
        for contender in [exact, usual] * REPEATS:
            self.milliseconds = 0
            result = contender()
            best[contender] = min(best[contender], self.milliseconds)
            right = (
                result.tobytes() == expected.tobytes()
                if contender is exact
                else np.allclose(result, expected)
            )
            if not right:
                raise SystemExit(f"{label}: a result is wrong on this device, so its time means nothing")
        print(f"{label:62} {best[exact]:9.1f} {best[usual]:9.1f} {best[exact] / best[usual]:6.2f}")


def measure(device: Device, geometry: Geometry) -> None:
    x = np.random.default_rng(0).random(LENGTH, np.float32)
    a, b = x[: 2 * SIDE * SIDE].reshape(2, SIDE, SIDE)
    device.compare(
        f"sum.f32 of {LENGTH:,}, {geometry}",
        ARRAY_OPS["sum.f32"](x),
        lambda: device.library("sum.f32", geometry, x),
        lambda: device.ordinary_sum(geometry, x),
    )
    device.compare(
        f"gemm.f32 of side {SIDE}, {geometry}",
        ARRAY_OPS["gemm.f32"](a, b),
        lambda: device.library("gemm.f32", geometry, a, b),
        lambda: device.library("gemm.f32", geometry, a, b, loose=True),
    )


def main() -> None:
    device = Device()
    found = device.queue.device
    print(f"{found.name}, {found.platform.name} {found.driver_version}")
    print(f"{'':62} {'exact ms':>9} {'usual ms':>9} {'ratio':>6}")
    for geometry in GEOMETRIES:
        measure(device, geometry)


if __name__ == "__main__":
    main()

"""Runs small CUDA kernels under the emulator's detectors."""

import numpy as np

from conformance import DeviceError, u32
from conformance.backends.cuda.ptx.driver import EmulatorDriver
from conformance.backends.cuda.ptx.kernel import WATCHED_PACES
from conformance.backends.source import Grid, Source
from conformance.backends.worker.guards import BufferArgument, Dispatch, run_guarded

# Each is on the kernel's first line, so the lines of a body count from 1.
HEAD = (
    'typedef unsigned T; extern "C" __global__ void k(const T *x, T *y, T *z, T *out) { '
    "__shared__ T s[256]; T t = threadIdx.x, b = blockIdx.x, i = b * blockDim.x + t, n = blockDim.x; "
)


def watched(body, groups=2, size=64, before="", architecture="sm_90"):
    """Gives the findings at every pace, and the outputs. x counts from 1, y and z are 0, and out is unset."""
    driver, count = EmulatorDriver(architecture, ()), groups * size
    text = f"{before}\n#line 1\n{HEAD}{body} }}"
    kernel, _ = driver.build(Source("cuda", "k.cu", text, "k", folders=(".",), watched=True))
    buffers = [BufferArgument("x", "input", u32, count, np.arange(1, count + 1, dtype=np.uint32))]
    buffers += [BufferArgument(name, "accumulated", u32, count) for name in "yz"]
    dispatch = Dispatch(
        [*buffers, BufferArgument("out", "written", u32, count)], Grid((groups,), (size,)), 0xA5
    )
    found, outputs = [], {}
    for _ in WATCHED_PACES:
        try:
            outputs = run_guarded(driver, kernel, dispatch)
        except DeviceError as error:
            return [(error.reason, (), str(error), True)], {}
        found += driver.findings.take()
    return found, outputs


def faults(body, **options):
    return {kind for kind, _, _, is_fault in watched(body, **options)[0] if is_fault}


def warnings(body, **options):
    found = watched(body, **options)[0]
    assert not any(is_fault for *_, is_fault in found), found
    return {kind for kind, *_ in found} - {"order"}

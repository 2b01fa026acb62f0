"""A probe of the calling thread's floating-point mode, which any loaded library can change."""

import numpy as np

from conformance.ops.ir.types import F32, F64, bits_of
from conformance.support.errors import BackendUnavailable

# Each sum's bits show one thing: subnormal operands, a subnormal result, then two roundings.
_PROBES = [
    (t.from_bits([1, normal + 1, one, one]), t.from_bits([1, t.sign_bit | normal, tie, tie + 1]), one)
    for t in (F32, F64)
    for normal, one in [(1 << t.fraction_bits, t.bias << t.fraction_bits)]
    for tie in [one - (t.precision << t.fraction_bits)]
]


def require_ieee_host() -> None:
    for left, right, one in _PROBES:
        with np.errstate(all="ignore"):
            sums = bits_of(left + right).tolist()
        if sums != [2, 1, one, one + 1]:
            fault = "flushes subnormals to zero" if sums[:2] != [2, 1] else "does not round to nearest"
            raise BackendUnavailable(
                "host-mode",
                f"this thread {fault}, so the reference cannot be trusted. The usual cause is a library "
                "built with -ffast-math: look at LD_PRELOAD and at what the process has imported.",
            )

"""What CUDA's rows share: how a row is made, the names of the rounding modes, and NVIDIA's kind of bound."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from conformance.commands.builtins.function import Builtin, Outputs, Promise
from conformance.commands.builtins.promises import Real, as_numbers, true_values, within_ulps
from conformance.ops.ir.types import Array, Type, bits_of
from conformance.ops.oracles.allowed import Allowed
from conformance.ops.oracles.formats import widened

row = partial(Builtin, language="cuda", widths=(1,))
ROUNDINGS = {"rn": "rte", "rz": "rtz", "ru": "rtp", "rd": "rtn"}  # by the ending of CUDA's names


def call_of(name: str, count: int) -> str:
    return f"{name}({', '.join(f'{{{n}}}' for n in range(count))})"


def ulps_around(t: Type, best: Array, ulps: Array | int) -> tuple[Array, Array]:
    """Gives the least and greatest ranks that are within so many ulp of these floats, which are not NaNs.

    NVIDIA does not say how it counts across a power of two. So above a float each neighbour is one ulp, and
    in the binade below it two neighbours are. The zeros are one number, and infinity follows the greatest.
    """
    size = (bits_of(best) & (t.sign_bit - 1)).astype(np.int64).clip(0, t.infinity_bits)
    fraction, has_finer_below = size & (1 << t.fraction_bits) - 1, size >> t.fraction_bits > 1
    inner = size - ulps - np.maximum(ulps - fraction, 0) * (has_finer_below & (size < t.infinity_bits))
    outer = np.minimum(size + ulps, t.infinity_bits)
    is_negative = bits_of(best) >= t.sign_bit
    low, high = np.where(is_negative, -outer, inner), np.where(is_negative, -inner, outer)
    return low - (low <= 0), high - (high < 0)


def near_rounded(
    types: Sequence[Type], t: Type, real: Real, ulps: int, unlisted: Callable[..., Array] | None = None
) -> Promise:
    """Promises a distance in ulp from the correctly rounded result, and the very result in the edge cases."""
    edges = within_ulps(types, t, real, None, unlisted)

    def allowed(*operands: Array) -> Outputs:
        (found,) = edges(*operands)
        ((own, last),), (low, high) = found.ranges, ulps_around(t, found.best, ulps)
        is_fixed, overflows = own == last, np.flatnonzero(np.isinf(widened(t, found.best)))
        values = true_values(real, t, as_numbers(types, [x[overflows] for x in operands]))
        is_far = np.zeros(len(own), np.bool_)  # so far beyond the greatest float that only infinity is near
        is_far[overflows] = [abs(value) >= 4 << t.bias for value in values]
        low, high = (np.where(is_far, np.where(low < 0, low, high), end) for end in (low, high))
        return (Allowed(t, found.best, ((np.where(is_fixed, own, low), np.where(is_fixed, own, high)),)),)

    return Promise("bound", f"within {ulps} ulp of the correctly rounded result", allowed, rounds=True)

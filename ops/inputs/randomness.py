"""A counter-based generator (SplitMix64), so that inputs and digests outlive NumPy's versions.

Pinned digests depend on these exact numbers.
"""

import numpy as np
import xxhash

from conformance.ops.ir.types import Array


class Stream:
    """The numbers named by a key. Different keys give unrelated streams."""

    def __init__(self, *key: object) -> None:
        self._start = xxhash.xxh3_64_intdigest("/".join(map(str, key)).encode())
        self._drawn = 0

    def bits(self, count: int, width: int = 64) -> Array:
        """Draws `count` u64 values, each of `width` random bits."""
        state = np.arange(self._drawn + 1, self._drawn + count + 1, dtype=np.uint64)
        self._drawn += count
        state *= np.uint64(0x9E3779B97F4A7C15)
        state += np.uint64(self._start)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> shift
            state *= np.uint64(factor)
        state ^= state >> 31
        state >>= 64 - width
        return state

    def below(self, count: int, limit: int) -> Array:
        """Draws `count` u64 values from 0 up to `limit`, which is at most 2^32."""
        scaled: Array = self.bits(count, 32) * np.uint64(limit) >> 32
        return scaled

"""The digest of outputs: XXH3-128 of their little-endian bytes."""

import numpy as np
import xxhash

from conformance.ops.ir.types import Array, bits_of


class Digest:
    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()

    def add(self, values: Array) -> None:
        bits = bits_of(values)
        self._hash.update(np.ascontiguousarray(bits, bits.dtype.newbyteorder("<")).ravel().data)

    def hex(self) -> str:
        return self._hash.hexdigest()


def digest_of(*arrays: Array) -> str:
    digest = Digest()
    for values in arrays:
        digest.add(values)
    return digest.hex()


def digest_of_digests(digests: list[str]) -> str:
    return xxhash.xxh3_128_hexdigest(" ".join(digests).encode())

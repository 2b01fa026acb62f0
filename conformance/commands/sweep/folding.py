"""The block digest, once in the IR and once in NumPy. Pins depend on it, so it never changes.

Each output is stirred with its input's key into two words, one to one, and each word is summed mod 2^32.
"""

from functools import lru_cache

import numpy as np

from conformance.ops.ir.types import BOOL, U32, Array, bits_of
from conformance.ops.ir.values import Value, const, to_bits

EVERY_INPUT = range(1 << 32)
BLOCK = 1 << 22
BLOCKS = len(EVERY_INPUT) // BLOCK

# An input's key is (2 input + 1) times this: always odd, so multiplying by a key loses nothing.
_GOLDEN = 0x9E3779B9
KEY_STEP = 2 * _GOLDEN % 2**32


def whole_blocks(inputs: range) -> range:
    return range(-(-inputs.start // BLOCK), inputs.stop // BLOCK)


def key_of(bits: Value) -> Value:
    return bits * KEY_STEP + _GOLDEN


def words_of(output: Value, key: Value) -> tuple[Value, Value]:
    def stir(word: Value, shift: int) -> Value:
        return (word ^ (word >> shift)) * key

    bits = output.select(const(U32, 1), 0) if output.type is BOOL else to_bits(output)
    low = bits.to(U32)
    if output.type.width < 64:
        first = stir(stir(low + key, 15), 13)
        return first, stir(first, 16)
    first = stir(stir(stir(low + key, 16) + (bits >> 32).to(U32), 15), 13)
    return first, stir(first + low, 16)


def fold(start: int, outputs: Array) -> Array:
    """Computes the two sums for consecutive inputs. It works in place, being most of a pin's cost."""
    bits = bits_of(outputs)
    key = _key_steps(len(bits)) + np.uint32((start * KEY_STEP + _GOLDEN) % 2**32)
    low = bits.astype(np.uint32, copy=False)
    word, spare = low + key, np.empty_like(key)

    def stir(shift: int) -> None:
        np.right_shift(word, shift, out=spare)
        np.bitwise_xor(word, spare, out=word)
        np.multiply(word, key, out=word)

    if bits.itemsize == 8:
        stir(16)
        word += (bits >> 32).astype(np.uint32)
    stir(15)
    stir(13)
    first = word.sum(dtype=np.uint32)
    if bits.itemsize == 8:
        word += low
    stir(16)
    return np.array([first, word.sum(dtype=np.uint32)])


def spelled(parts: Array) -> str:
    """Spells a block's digest, from the two sums of each of its parts."""
    return "{:08x}{:08x}".format(*parts.sum(axis=0, dtype=np.uint32).tolist())


@lru_cache(maxsize=4)
def _key_steps(count: int) -> Array:
    return np.arange(count, dtype=np.uint32) * np.uint32(KEY_STEP)

"""How far a wrong float is from the right one, in units in the last place."""

import numpy as np

from conformance.ops.ir.types import Array, Type, bits_of, is_nan


def _rank(values: Array, t: Type) -> Array:
    """Numbers the floats in order. The two zeros share a number, and an infinity follows the greatest."""
    bits, middle = bits_of(values).astype(np.uint64), np.uint64(t.sign_bit)
    size = bits & (middle - np.uint64(1))
    return np.where(bits & middle, middle - size, middle + size)


def farthest(expected: Array, actual: Array, t: Type) -> tuple[int, int] | None:
    """Gives the greatest distance and its first position. A NaN has no distance from anything."""
    if not t.is_float or not (numbers := ~is_nan(expected, t) & ~is_nan(actual, t)).any():
        return None
    right, given = _rank(expected, t), _rank(actual, t)
    distances = (np.maximum(right, given) - np.minimum(right, given)) * numbers
    return (int(distances[at]), at) if distances[at := int(distances.argmax())] else None

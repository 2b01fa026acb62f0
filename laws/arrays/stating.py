"""What the built-in array laws are stated with."""

from collections.abc import Callable

import numpy as np

from conformance.laws.arrays.law import Claim, State
from conformance.laws.law import LawKind
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.library.arrays.op import steps_by, type_of
from conformance.ops.library.arrays.table import ARRAY_OPS

Subject = Callable[..., Array]
Laws = dict[str, tuple[LawKind, State]]  # by name; the kinds are model-labelled

scalar = steps_by(by_oracle)


def trusted(name: str, *operands: Array) -> Array:
    """Computes another array op by its oracle."""
    return ARRAY_OPS[f"{name}.{type_of(operands[0])}"](*operands)


def holds(results: Array, condition: Array, given: Array | bool = True) -> Claim:
    """Claims a condition. A result that fails it is shown beside its complement, as any other value."""
    bits = bits_of(results)
    return Claim(results, np.where(condition, bits, ~bits).view(results.dtype), given)


def cut_of(length: int) -> int:
    """Gives where a tree cuts a row: at the greatest power of two below its length."""
    return 1 << (length - 1).bit_length() - 1


def midpoints(results: Array) -> tuple[Array, Array]:
    """Gives, in f64, where rounding to each f32 starts and ends. Infinity stands at 2^128."""
    own, below, above = (
        np.clip(x.astype(np.float64), -(2.0**128), 2.0**128)
        for x in (results, np.nextafter(results, -np.inf), np.nextafter(results, np.inf))
    )
    return (
        np.where(results == -np.inf, -np.inf, (own + below) / 2),
        np.where(results == np.inf, np.inf, (own + above) / 2),
    )


def is_nearest(results: Array, over_low: Array, under_high: Array) -> Array:
    """Says which results are right, given by how much the exact answer clears each of their midpoints."""
    margin = np.minimum(over_low, under_high)
    nearest: Array = (margin > 0) | (margin == 0) & (bits_of(results) & 1 == 0)
    return nearest

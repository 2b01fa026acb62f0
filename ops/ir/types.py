"""The scalar types and their bit layouts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["bool", "signed", "unsigned", "float", "half"]


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    name: str
    kind: Kind
    width: int
    dtype: np.dtype[Any]
    precision: int = 0  # significand bits of a float, with the hidden one

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_float(self) -> bool:
        """True of the 16-bit storage formats too."""
        return self.precision > 0

    @cached_property
    def bits_dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.width // 8}")

    @property
    def unsigned(self) -> "Type":
        """The narrowest unsigned type that holds this type's bits."""
        return U64 if self.width == 64 else U32

    @property
    def signed(self) -> "Type":
        return I64 if self.width == 64 else I32

    @property
    def all_ones(self) -> int:
        return (1 << self.width) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.width - 1)

    @property
    def min(self) -> int:
        return -self.sign_bit if self.is_signed else 0

    @property
    def max(self) -> int:
        return self.sign_bit - 1 if self.is_signed else self.all_ones

    @property
    def fraction_bits(self) -> int:
        return self.precision - 1

    @property
    def bias(self) -> int:
        return (1 << (self.width - self.precision - 1)) - 1

    @property
    def infinity_bits(self) -> int:
        return (2 * self.bias + 1) << self.fraction_bits

    @property
    def nan_bits(self) -> int:
        """The canonical NaN: positive, quiet, no payload."""
        return self.infinity_bits | 1 << (self.fraction_bits - 1)

    def from_bits(self, bits: Any) -> Array:
        """Views bit patterns as an array of this type, with at least one dimension."""
        return np.array(bits, self.bits_dtype, ndmin=1, copy=None).view(self.dtype)


BOOL = Type("bool", "bool", 8, np.dtype(np.bool_))
I32 = Type("i32", "signed", 32, np.dtype(np.int32))
U32 = Type("u32", "unsigned", 32, np.dtype(np.uint32))
I64 = Type("i64", "signed", 64, np.dtype(np.int64))
U64 = Type("u64", "unsigned", 64, np.dtype(np.uint64))
F32 = Type("f32", "float", 32, np.dtype(np.float32), 24)
F64 = Type("f64", "float", 64, np.dtype(np.float64), 53)
F16 = Type("f16", "half", 16, np.dtype(np.float16), 11)
BF16 = Type("bf16", "half", 16, np.dtype(np.uint16), 8)  # NumPy has no bfloat16, so arrays hold its bits

# As users write them.
boolean, i32, u32, i64, u64, f32, f64, f16, bf16 = BOOL, I32, U32, I64, U64, F32, F64, F16, BF16

INTEGERS = (I32, U32, I64, U64)
FLOATS = (F32, F64)
HALVES = (F16, BF16)
TYPES = {t.name: t for t in (BOOL, *INTEGERS, *FLOATS, *HALVES)}

_BITS_DTYPES = {t.dtype.itemsize: t.bits_dtype for t in TYPES.values()}


def bits_of(values: Array) -> Array:
    """Views the same memory as unsigned integers. Every comparison of outputs goes through this."""
    return values.view(_BITS_DTYPES[values.dtype.itemsize])


def is_nan(values: Array, t: Type) -> Array:
    """Finds NaNs by their bits, so it serves bf16 and ignores the host's floating-point mode."""
    if not t.is_float:
        return np.zeros(values.shape, np.bool_)
    found: Array = (bits_of(values) & (t.sign_bit - 1)) > t.infinity_bits
    return found


def canonical(values: Array, t: Type) -> Array:
    nans = np.isnan(values) if t.kind == "float" else is_nan(values, t)
    return np.where(nans, t.from_bits(t.nan_bits), values) if nans.any() else values

"""`sum_exact.f32`: every f32 is a whole number of 2^-149, so it adds integers and rounds once."""

from functools import cache

from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import BOOL, F32, I32, I64, U32, U64, Array
from conformance.ops.ir.values import Value, const, to_bits
from conformance.ops.library.arrays.passes import MAX_TILE, Passes, Tile, shared_out
from conformance.ops.library.arrays.trees import sum_rows

_DIGIT_BITS = 16  # so that a tile's digits add up within the 32-bit atomics that every device has
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_DIGITS = 20  # 277 bits for one value, and the rest for carries
_COUNTED = (F32.infinity_bits, F32.sign_bit | F32.infinity_bits, F32.nan_bits, F32.sign_bit)
_COLUMNS = _DIGITS + len(_COUNTED)


@cache
def _digits_kernel() -> Program:
    """Builds the kernel that sums each digit of a tile with no carries, and counts each of _COUNTED."""
    k = Kernel("exact_digits")
    x, out = k.input("x", F32), k.output("columns", I64)
    columns, tile = k.shared("totals", I32, _COLUMNS), Tile(k)
    with shared_out(k, tile.filled, MAX_TILE) as j:
        bits = k.let(to_bits(x[tile.start + j]))
        magnitude = k.let(bits & (F32.sign_bit - 1))
        with k.when((magnitude < F32.infinity_bits) & (bits != F32.sign_bit)):
            scale = k.let((magnitude >> F32.fraction_bits).max(1) - 1)
            whole = k.let((magnitude - (scale << F32.fraction_bits)).to(U64) << (scale % _DIGIT_BITS).to(U64))
            for place in range(3):
                digit = (whole >> place * _DIGIT_BITS & _DIGIT_MASK).to(I32)
                columns.atomic("add", scale / _DIGIT_BITS + place, (bits == magnitude).select(digit, -digit))
        with k.otherwise():
            column = const(U32, _DIGITS + _COUNTED.index(F32.nan_bits))
            for position, special in enumerate(_COUNTED):
                column = (bits == special).select(_DIGITS + position, column)
            columns.atomic("add", column, 1)
    k.barrier()
    with shared_out(k, _COLUMNS, _COLUMNS) as column:
        out[(tile.row * _COLUMNS + column) * tile.per_row + tile.number] = columns[column].to(I64)
    return k.build()


def _rounded(leading: Value, place: Value) -> Value:
    """Rounds a magnitude, from its three leading digits and the place of the first. Bit 0 is sticky."""
    unit = (place.to(I64) - 2) * _DIGIT_BITS
    scale = (64 - leading.clz().to(I64) + unit - F32.precision).max(0)
    dropped = (scale - unit).to(U64)
    kept, half = leading >> dropped, 1 << (dropped - 1)
    up = (leading & (half + half - 1)) + (kept & 1) > half
    return ((scale.to(U64) << F32.fraction_bits) + up.select(kept + 1, kept)).min(F32.infinity_bits).to(U32)


@cache
def _rounding_kernel() -> Program:
    k = Kernel("exact_rounding")
    columns, out, n = k.input("columns", I64), k.output("out", F32), k.scalar("n", U32)
    first = k.let(k.global_id * _COLUMNS)
    carry = k.local(I64, 0)
    with k.loop(_DIGITS) as place:
        carry.value = (carry.value + columns[first + place]) >> _DIGIT_BITS
    negative = k.let(carry.value < 0)

    carry.value = 0
    window, inexact = k.local(U64, 0), k.local(BOOL, False)
    leading, leading_place = k.local(U64, 0), k.local(U32, 0)
    with k.loop(_DIGITS) as place:
        column = columns[first + place]
        total = k.let(carry.value + negative.select(-column, column))
        carry.value, digit = total >> _DIGIT_BITS, k.let((total & _DIGIT_MASK).to(U64))
        inexact.value |= (window.value & _DIGIT_MASK) != 0
        window.value = window.value >> _DIGIT_BITS | digit << 2 * _DIGIT_BITS
        with k.when(digit != 0):
            leading.value, leading_place.value = window.value | inexact.value.select(const(U64, 1), 0), place

    up, down, nans, negative_zeros = (k.let(columns[first + c]) for c in range(_DIGITS, _COLUMNS))
    negative |= (negative_zeros == n.to(I64)) & (n != 0)
    bits = _rounded(leading.value, leading_place.value) | negative.select(const(U32, F32.sign_bit), 0)
    bits = (up != 0).select(F32.infinity_bits, (down != 0).select(F32.sign_bit | F32.infinity_bits, bits))
    out[k.global_id] = ((nans != 0) | (up != 0) & (down != 0)).select(F32.nan_bits, bits).as_f32()
    return k.build()


def sum_exact(p: Passes, x: Array) -> Array:
    rows, n = x.shape
    tile, tiles = p.geometry.cut(n)
    lengths = {"columns": rows * _COLUMNS * tiles}
    columns = p.on_groups(_digits_kernel(), rows * tiles, lengths, x=x, n=n, tile=tile, tiles=tiles)[
        "columns"
    ]
    if tiles > 1:
        columns = sum_rows(I64, p, columns.reshape(-1, tiles))
    return p.on_threads(_rounding_kernel(), rows, {"out": rows}, columns=columns, n=n)["out"]

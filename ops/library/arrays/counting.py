"""`histogram`, by atomics, and the counter-based generator Philox4x32-10."""

from functools import cache

from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import U32, Array
from conformance.ops.library.arrays.passes import MAX_TILE, Passes, Tile, shared_out

_SHARED_BINS = 128  # a group counts these by itself first; higher values go straight to the result


@cache
def _histogram_kernel() -> Program:
    k = Kernel("histogram_u32")
    x, counts, bins = k.input("x", U32), k.accumulator("counts", U32), k.scalar("bins", U32)
    own, tile = k.shared("own", U32, _SHARED_BINS), Tile(k)
    with shared_out(k, tile.filled, MAX_TILE) as j:
        value = k.let(x[tile.start + j])
        with k.when(value < _SHARED_BINS):
            own.atomic("add", value, 1)
        with k.otherwise(), k.when(value < bins):
            counts.atomic("add", tile.row * bins + value, 1)
    k.barrier()
    with shared_out(k, bins.min(_SHARED_BINS), _SHARED_BINS) as value, k.when((count := own[value]) != 0):
        counts.atomic("add", tile.row * bins + value, count)
    return k.build()


def histogram(p: Passes, x: Array, bins: Array) -> Array:
    rows, n = x.shape
    tile, tiles = p.geometry.cut(n)
    sizes = {"bins": int(bins[0]), "n": n, "tile": tile, "tiles": tiles}
    return p.on_groups(_histogram_kernel(), rows * tiles, {"counts": rows * sizes["bins"]}, x=x, **sizes)[
        "counts"
    ]


@cache
def _philox_kernel() -> Program:
    k = Kernel("philox4x32_10")
    counter, key, out = k.input("counter", U32), k.input("key", U32), k.output("out", U32)
    a, b, c, d = (counter[k.global_id * 4 + word] for word in range(4))
    low, high = key[k.global_id * 2], key[k.global_id * 2 + 1]
    for _ in range(10):
        mixed = (
            c.mul_hi(0xCD9E8D57) ^ b ^ low,
            c * 0xCD9E8D57,
            a.mul_hi(0xD2511F53) ^ d ^ high,
            a * 0xD2511F53,
        )
        a, b, c, d, low, high = map(k.let, (*mixed, low + 0x9E3779B9, high + 0xBB67AE85))
    for word, value in enumerate((a, b, c, d)):
        out[k.global_id * 4 + word] = value
    return k.build()


def philox(p: Passes, counter: Array, key: Array) -> Array:
    return p.on_threads(_philox_kernel(), len(counter), {"out": counter.size}, counter=counter, key=key)[
        "out"
    ]

"""Plausible wrong array ops, as a `--defendants` file. Each is right until a size or value turns it aside."""

from functools import partial, reduce

import numpy as np

from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.ops.library.table import ALL_OPS

f32, f64, u32 = np.float32, np.float64, np.uint32
SUM, DOT, SCAN, EXACT, GEMM, CONV, SOFTMAX, RMS_NORM, ARGMAX = (
    ARRAY_OPS[f"{name}.f32"]
    for name in ("sum", "dot", "prefix_sum", "sum_exact", "gemm", "conv2d", "softmax", "rms_norm", "argmax")
)
HISTOGRAM, PHILOX = ARRAY_OPS["histogram.u32"], ARRAY_OPS["philox4x32_10.u32"]


def quiet(x):
    return np.where(x != x, np.nan, x).astype(x.dtype)


def exp(x):
    return ALL_OPS["exp.f32"](np.ravel(x)).reshape(np.shape(x))


def rsqrt(x):
    return ALL_OPS["rsqrt.f32"](np.ravel(x))[0]


def blocks(x, size):
    return [x[at : at + size] for at in range(0, len(x), size)]


def added(parts):
    return quiet(reduce(np.add, parts))


def with_a_path(op_id, when, wrong, *xs):
    """Is right, but for the operands that take one path."""
    return wrong(*xs) if xs[0].size and when(*xs) else ARRAY_OPS[op_id](*xs)


def longer_than(length):
    return lambda x, *_: len(x) > length


def tame(x, *_):
    return np.isfinite(x).all() and np.abs(x).max() < 1e9


def in_lanes(x, lanes):
    return SUM(added(np.pad(x, (0, -len(x) % lanes), constant_values=-0.0).reshape(-1, lanes)))


def scan_in_blocks(size, x):
    parts = [SCAN(block) for block in blocks(x, size)]
    for n in range(1, len(parts)):
        parts[n] = parts[n - 1][-1] + parts[n]
    return quiet(np.concatenate(parts))


def in_panels(op_id, size, a, b):
    return added(ARRAY_OPS[op_id](x.T, y) for x, y in zip(blocks(a.T, size), blocks(b, size), strict=True))


def whole_tiles_in_f64(side, a, b):
    out, m, n = GEMM(a, b), len(a) & -side, b.shape[1] & -side
    if m and n:
        out[:m, :n] = quiet((a[:m].astype(f64) @ b[:, :n]).astype(f32))
    return out


def skips_zeros(a, b):
    out = np.zeros((len(a), b.shape[1]), f32)
    for column, line in zip(a.T, b, strict=True):
        out = np.where(column[:, None] == 0, out, column[:, None] * line + out)
    return quiet(out)


def by_columns(image, weights):
    return CONV(image.T, weights.T).T


def backwards(image, weights):
    return CONV(image[::-1, ::-1], weights[::-1, ::-1])[::-1, ::-1]


def filter_of(*shape):
    return lambda image, weights: weights.shape == shape


def online_softmax(size, x):
    peak, total = f32(-np.inf), f32(0)
    for block in blocks(x, size):
        higher = np.maximum(peak, block.max())
        peak, total = higher, total * exp(peak - higher) + SUM(exp(block - higher))
    return quiet(exp(x - peak) / total)


def shared_out(x, share):
    powers = exp(x - x.max())
    return quiet(share(powers, SUM(powers)).astype(f32))


def tail_by_reciprocal(powers, total):
    return np.where(np.arange(len(powers)) < len(powers) & -16, powers / total, powers * (1 / total))


def normed(formula):
    return lambda x, epsilon: quiet(formula(x, DOT(x, x) / f32(len(x)), epsilon).astype(f32))


def tail_divides(x, mean, epsilon):
    is_in_the_body = np.arange(len(x)) < len(x) & -8
    return np.where(is_in_the_body, x * rsqrt(mean + epsilon), x / np.sqrt(mean + epsilon))


def later_block_wins_a_tie(size, x):
    places = [n * size + int(ARGMAX(block)) for n, block in enumerate(blocks(x, size))][::-1]
    return u32(places[int(ARGMAX(x[places]))])


def counted_in_blocks(size, narrow, x, bins):
    return sum(HISTOGRAM(block, bins).astype(narrow).astype(u32) for block in blocks(x, size))


def fitting(bits):
    return lambda x: np.abs(x.astype(f64)).max() < 2**bits


def through(narrow, function):
    return lambda x: np.asarray(function(x.astype(narrow))).astype(np.int64).astype(x.dtype)


def key_without_its_top_bit(counter, key):
    return PHILOX(counter, key & u32(0x7FFFFFFF) if not counter.any() else key)


# Each is an op's id, a name, when it takes the wrong path, and what it does there.
_PATHS = [
    ("sum.f32", "blocks-of-8192", longer_than(8192), lambda x: added(map(SUM, blocks(x, 8192)))),
    ("sum.f32", "lanes-at-768", lambda x: len(x) == 768, partial(in_lanes, lanes=8)),
    ("sum.i32", "shorts-through-f32", fitting(16), through(f32, np.sum)),
    ("sum.i64", "ints-in-i32", fitting(31), through(np.int32, partial(np.sum, dtype=np.int32))),
    ("sum.u64", "shorts-in-u32", fitting(16), through(u32, partial(np.sum, dtype=u32))),
    ("prefix_sum.f32", "blocks-of-1024", longer_than(1024), partial(scan_in_blocks, 1024)),
    ("prefix_sum.f32", "blocks-of-8192", longer_than(8192), partial(scan_in_blocks, 8192)),
    ("prefix_sum.u64", "through-f64", fitting(53), through(f64, np.cumsum)),
    (
        "dot.f32",
        "lanes-if-aligned",
        lambda x, y: len(x) % 128 == 0 < len(x) - 256,
        lambda x, y: in_lanes(x * y, 32),
    ),
    (
        "sum_exact.f32",
        "rounds-each-block",
        longer_than(4096),
        lambda x: EXACT(np.stack([*map(EXACT, blocks(x, 4096))])),
    ),
    (
        "sum_exact.f32",
        "long-rows-in-f64",
        longer_than(2048),
        lambda x: quiet(x.astype(f64).sum().astype(f32)),
    ),
    (
        "reduce_max.f32",
        "blocks-lose-a-nan",
        longer_than(8192),
        lambda x: reduce(np.fmax, [ARRAY_OPS["reduce_max.f32"](b) for b in blocks(x, 8192)]),
    ),
    ("reduce_min.i64", "through-f64", longer_than(512), lambda x: x[x.astype(f64).argmin()]),
    ("reduce_max.u32", "drops-a-long-tail", longer_than(4096), lambda x: x[: len(x) & -4].max()),
    ("argmax.f32", "later-block-wins-a-tie", longer_than(4096), partial(later_block_wins_a_tie, 4096)),
    ("argmax.f32", "u16-places", longer_than(0), lambda x: ARGMAX(x) & u32(0xFFFF)),
    (
        "argmax.f64",
        "through-f32",
        lambda x: len(x) > 16 and tame(x) and np.abs(x).min() > 1e-9,
        lambda x: ARGMAX(x.astype(f32)),
    ),
    ("gemm.f32", "panels-of-128", lambda a, b: len(b) > 128, partial(in_panels, "gemm.f32", 128)),
    ("gemm.f64", "panels-of-4096", lambda a, b: len(b) > 4096, partial(in_panels, "gemm.f64", 4096)),
    (
        "gemm.f32",
        "splits-k-for-a-vector",
        lambda a, b: len(a) == 1 and len(b) > 64,
        partial(in_panels, "gemm.f32", 64),
    ),
    ("gemm.f32", "tiles-of-64", longer_than(63), partial(whole_tiles_in_f64, 64)),
    ("gemm.f32", "tiles-of-128", longer_than(127), partial(whole_tiles_in_f64, 128)),
    (
        "gemm.f32",
        "path-for-4x4",
        lambda a, b: a.shape == b.shape == (4, 4),
        partial(in_panels, "gemm.f32", 2),
    ),
    ("gemm.f32", "skips-zeros", longer_than(0), skips_zeros),
    ("conv2d.f32", "path-for-7x7", filter_of(7, 7), by_columns),
    ("conv2d.f32", "path-for-1x7", filter_of(1, 7), backwards),
    ("conv2d.f32", "path-for-9x1", filter_of(9, 1), backwards),
    ("conv2d.f32", "large-filters", lambda image, weights: weights.size > 256, by_columns),
    (
        "conv2d.f32",
        "3x3-on-wide-images",
        lambda image, w: w.shape == (3, 3) and image.shape[1] > 128,
        by_columns,
    ),
    ("softmax.f32", "online", longer_than(2048), partial(online_softmax, 2048)),
    ("softmax.f32", "tail-by-reciprocal", longer_than(16), partial(shared_out, share=tail_by_reciprocal)),
    (
        "softmax.f32",
        "flushes-shares",
        longer_than(2),
        partial(shared_out, share=lambda e, s: np.where(e / s < 2.0**-126, 0, e / s)),
    ),
    (
        "softmax.f32",
        "reciprocal-at-1024",
        lambda x: len(x) == 1024,
        partial(shared_out, share=lambda e, s: e * (1 / s)),
    ),
    ("rms_norm.f32", "tail-divides", longer_than(8), normed(tail_divides)),
    ("rms_norm.f32", "zero-row-gives-zeros", lambda x, epsilon: not x.any(), lambda x, epsilon: x),
    (
        "rms_norm.f32",
        "epsilon-as-a-floor",
        lambda x, epsilon: tame(x) and np.abs(x).max() < 0.01,
        normed(lambda x, mean, e: x * rsqrt(np.maximum(mean, e))),
    ),
    (
        "rms_norm.f32",
        "root-of-f32-at-4096",
        lambda x, epsilon: len(x) == 4096,
        normed(lambda x, mean, e: x * (1 / np.sqrt(mean + e))),
    ),
    ("histogram.u32", "u8-counters-a-block", longer_than(0), partial(counted_in_blocks, 256, np.uint8)),
    ("histogram.u32", "saturates-at-u16", longer_than(0), lambda x, bins: HISTOGRAM(x, bins).clip(0, 0xFFFF)),
    ("histogram.u32", "u16-bins", longer_than(0), lambda x, bins: HISTOGRAM(x[x < bins] & u32(0xFFFF), bins)),
    (
        "histogram.u32",
        "f32-counters",
        longer_than(0),
        lambda x, bins: HISTOGRAM(x, bins).astype(f32).astype(u32),
    ),
    ("philox4x32_10.u32", "signed-key-at-the-start", longer_than(0), key_without_its_top_bit),
]

DEFENDANTS = {}
for op_id, name, when, wrong in _PATHS:
    DEFENDANTS.setdefault(op_id, {})[name] = partial(with_a_path, op_id, when, wrong)

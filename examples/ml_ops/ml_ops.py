"""A library of three ops, each with an oracle, a definition, laws, defendants and a pin.

Install this folder, or try the file alone:

    python -m conformance run --library examples/ml_ops/ml_ops.py --op 'ml_*'
"""

from functools import cache

import numpy as np

import conformance
from conformance import Kernel, f32, holds, i32, same, u32

LIBRARY = conformance.OpLibrary("ml-ops", version="1.0")

# GELU, in its tanh form. Each step is rounded to f32, and tanh is rounded correctly.

ROOT, CUBIC = np.float32(np.sqrt(2 / np.pi)), np.float32(0.044715)


def gelu_with(tanh, x):
    return np.float32(0.5) * x * (1 + tanh(ROOT * (x + CUBIC * (x * x * x))))


GELU = LIBRARY.scalar_op(
    "ml_gelu",
    [f32],
    f32,
    oracle=lambda x: gelu_with(lambda inner: conformance.oracle("tanh.f32", inner), x),
    definition=lambda x: x * 0.5 * (((x * x * x).mul_add(CUBIC, x) * ROOT).tanh() + 1),
)
LIBRARY.law(GELU, "keeps-large-values", lambda f, x: same(f(x), x, given=x >= 6))
LIBRARY.law(GELU, "no-greater-in-size", lambda f, x: holds(abs(f(x)) <= abs(x), given=x >= -1e38))
LIBRARY.law(
    GELU,
    "gates-half-of-x",
    lambda f, x: same(f(x), gelu_with(lambda inner: inner.tanh(), x)),
    kind="characterisation",
)
LIBRARY.defendant(GELU, "sigmoid-form", lambda x: x / (1 + np.exp(np.float32(-1.702) * x)))
LIBRARY.defendant(GELU, "in-f64", lambda x: gelu_with(np.tanh, x.astype(np.float64)).astype(np.float32))
LIBRARY.pin(GELU, "f2a338efcc2a4e87e9e773e9323597c8")

# An int8 quantiser: x / scale to the nearest whole number, ties to even, from -128 to 127. A NaN gives 0.


def quantise_with(to_whole, x, scale):
    return np.clip(np.nan_to_num(to_whole(x / scale)), -128, 127).astype(np.int32)


def is_nearest(f, x, scale):
    error = abs(x / scale - f(x, scale).to(f32))
    return holds(error <= 0.5, given=(x / scale >= -128) & (x / scale <= 127))


def ties_to_even(f, x, scale):
    is_a_tie = abs(x / scale - (x / scale).trunc()) == 0.5
    return same(f(x, scale) & 1, 0, given=is_a_tie & (abs(x / scale) < 127))


QUANTISE = LIBRARY.scalar_op(
    "ml_quantise",
    [f32, f32],
    i32,
    oracle=lambda x, scale: quantise_with(np.rint, x, scale),
    definition=lambda x, scale: (x / scale).rint().to(i32).max(-128).min(127),
)
LIBRARY.law(QUANTISE, "signs-cancel", lambda f, x, scale: same(f(-x, -scale), f(x, scale)))
for name, state in {
    "nearest": is_nearest,
    "ties-to-even": ties_to_even,
    "saturates-above": lambda f, x, scale: same(f(x, scale), 127, given=x / scale >= 127),
    "saturates-below": lambda f, x, scale: same(f(x, scale), -128, given=x / scale <= -128),
    "nan-is-zero": lambda f, x, scale: same(f(x, scale), 0, given=(x / scale).is_nan()),
}.items():
    LIBRARY.law(QUANTISE, name, state, kind="specification")
LIBRARY.defendant(
    QUANTISE,
    "ties-away",
    lambda x, scale: quantise_with(lambda q: conformance.oracle("round.f32", q), x, scale),
)
LIBRARY.pin(QUANTISE, "3fad836d273ea6625fb0b87b8cf54793")

# A Kahan sum, in 1,024 lanes: lane j takes the elements j, j + 1024, ... and the lanes are then summed alike.

LANES = 1024


def kahan(columns):
    """Sums along the last axis, carrying what each addition loses."""
    total = lost = np.zeros(columns.shape[:-1], np.float32)
    for term in np.moveaxis(columns, -1, 0):
        corrected = term - lost
        total, before = total + corrected, total
        lost = (total - before) - corrected
    return total


def kahan_oracle(step, x):
    (rows, n), turns = x.shape, x.shape[1] // LANES
    if n <= LANES:
        return kahan(x)
    lanes = np.arange(LANES) + LANES * np.arange(turns + 1)[:, None]
    longer = n % LANES  # these lanes have one term more
    sums = kahan(x[:, lanes[:, :longer].T]), kahan(x[:, lanes[:-1, longer:].T])
    return kahan(np.concatenate(sums, axis=1).reshape(rows, LANES))


@cache
def kahan_kernel():
    """Gives each lane of each row a thread."""
    k = Kernel("kahan_lanes")
    x, n, lanes = k.input("x", f32), k.scalar("n", u32), k.scalar("lanes", u32)
    row, lane = k.global_id / lanes, k.global_id % lanes
    total, lost = k.local(f32, 0), k.local(f32, 0)
    with k.loop((n + lanes - 1 - lane) / lanes, bound=1 << 16) as turn:
        corrected, before = k.let(x[row * n + turn * lanes + lane] - lost.value), total.value
        total.value = before + corrected
        lost.value = (total.value - before) - corrected
    k.output("sums", f32)[k.global_id] = total.value
    return k.build()


def kahan_definition(passes, x):
    for lanes in (LANES, 1) if x.shape[1] > LANES else (1,):
        count = len(x) * lanes
        out = passes.on_threads(kahan_kernel(), count, {"sums": count}, x=x, n=x.shape[1], lanes=lanes)
        x = out["sums"].reshape(len(x), lanes)
    return x[:, 0]


def negation(f, x):
    total = f(x)
    return same(f(-x), -total, given=(total != 0) & ~np.isnan(total))


def compensates(f, x):
    """Restates the recurrence for each lane by itself, and then for the lanes' sums."""
    lanes = [x] if x.shape[1] <= LANES else [x[:, lane::LANES] for lane in range(LANES)]
    sums = np.stack([kahan(lane) for lane in lanes], axis=1)
    total = kahan(sums) if len(lanes) > 1 else sums[:, 0]
    return same(f(x), np.where(np.isnan(total), np.float32("nan"), total))


KAHAN_SUM = LIBRARY.array_op("ml_kahan_sum", [f32], f32, "n ->", kahan_oracle, kahan_definition)
LIBRARY.law(KAHAN_SUM, "negation", negation)
LIBRARY.law(KAHAN_SUM, "compensates", compensates, kind="characterisation")
LIBRARY.defendant(
    KAHAN_SUM, "compensation-optimised-away", lambda x: np.cumsum(np.append(np.float32(0), x))[-1]
)
LIBRARY.defendant(KAHAN_SUM, "in-f64", lambda x: np.float32(x.sum(dtype=np.float64)))
LIBRARY.pin(KAHAN_SUM, "f8442b306c488cf169a125781845fa9a")

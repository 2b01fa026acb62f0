"""The laws of each array op. Most give the smallest cases, and then a larger case from smaller ones.

`f` is the op under test, and each operand is a batch.
"""

from collections.abc import Callable

import numpy as np

from conformance.laws.arrays.law import ArrayLaw, Claim, State
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.types import F32, Array, bits_of
from conformance.ops.library.arrays.op import ArrayOp, steps_by, type_of
from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.ops.oracles.arrays import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, canonicalize_nans
from conformance.support.once import once

Subject = Callable[..., Array]

_scalar = steps_by(by_oracle)


def _trusted(name: str, *operands: Array) -> Array:
    return ARRAY_OPS[f"{name}.{type_of(operands[0])}"](*operands)


def _holds(results: Array, condition: Array, given: Array | bool = True) -> Claim:
    """Claims a condition. A result that fails it is shown beside its complement, as any other value."""
    bits = bits_of(results)
    return Claim(results, np.where(condition, bits, ~bits).view(results.dtype), given)


def halves(x: Array) -> tuple[Array, Array]:
    """Cuts rows at the greatest power of two below their length."""
    at = 1 << (x.shape[1] - 1).bit_length() - 1
    return x[:, :at], x[:, at:]


def _empty_is_zero(f: Subject, x: Array, *others: Array) -> Claim | None:
    if x.shape[-1]:
        return None
    result = f(x, *others)
    return Claim(result, np.zeros_like(result))


def _singleton(f: Subject, x: Array) -> Claim | None:
    return Claim(f(x).reshape(x.shape), canonicalize_nans(x)) if x.shape[1] == 1 else None


def _splits(name: str) -> State:
    def state(f: Subject, *operands: Array) -> Claim | None:
        if operands[0].shape[1] < 2:
            return None
        return Claim(
            f(*operands), _scalar(name, *[f(*half) for half in zip(*map(halves, operands), strict=True)])
        )

    return state


def _scan_splits(f: Subject, x: Array) -> Claim | None:
    if x.shape[1] < 2:
        return None
    first, second = map(f, halves(x))
    return Claim(f(x), np.hstack([first, _scalar("add", first[:, -1:], second)]))


def _one_product(f: Subject, x: Array, y: Array) -> Claim | None:
    return Claim(f(x, y), _scalar("mul", x[:, 0], y[:, 0])) if x.shape[1] == 1 else None


def _finite(x: Array) -> Array:
    return np.asarray(np.isfinite(x).all(axis=1))


def _rounds_to_nearest(f: Subject, x: Array) -> Claim:
    """Has the op find on which side of each midpoint the exact sum lies. Infinity stands at 2^128."""
    result = f(x)
    even, inside = bits_of(result) & 1 == 0, result == result
    for direction in (np.float32(1), np.float32(-1)):
        ends = np.stack([result, np.nextafter(result, direction * np.inf)], axis=1)
        halves = np.where(np.isinf(ends), np.sign(ends) * np.float32(2.0**127), 0)
        beyond = direction * f(np.hstack([x, x, -np.where(np.isinf(ends), halves, ends), -halves]))
        inside &= (beyond < 0) | (beyond == 0) & even | (result == direction * np.inf)
    return _holds(result, inside, _finite(x))


def _sign_of_zero(f: Subject, x: Array) -> Claim:
    result, all_negative = f(x), (bits_of(x) == F32.sign_bit).all(axis=1) & (x.shape[1] > 0)
    return Claim(result, np.where(all_negative, np.float32(-0.0), np.float32(0)), result == 0)


def _non_finite_decides(f: Subject, x: Array) -> Claim:
    return Claim(f(x), _trusted("sum", np.where(np.isfinite(x), 0, x)), ~_finite(x))


def _first_greatest(f: Subject, x: Array) -> Claim:
    """Claims that the chosen element beats all before it, and is beaten by nothing after it."""
    at = f(x)
    chosen = canonicalize_nans(np.take_along_axis(x, np.minimum(at, x.shape[1] - 1)[:, None], axis=1))
    unbeaten = bits_of(_scalar("max", chosen, x)) == bits_of(chosen)
    repeated = (bits_of(canonicalize_nans(x)) == bits_of(chosen)) & (np.arange(x.shape[1]) < at[:, None])
    return _holds(at, (at < x.shape[1]) & (unbeaten & ~repeated).all(axis=1))


def _last_product(f: Subject, a: Array, b: Array) -> Claim | None:
    if not a.shape[2]:
        return None
    return Claim(f(a, b), _scalar("mul_add", a[:, :, -1:], b[:, -1:], f(a[:, :, :-1], b[:, :-1])))


def _transposes(f: Subject, a: Array, b: Array) -> Claim:
    return Claim(f(a, b), f(b.mT, a.mT).mT)


def _impulse(f: Subject, image: Array, weights: Array) -> Claim:
    one = weights[:, :1, :1]
    return Claim(f(image, one), _scalar("mul_add", image, one, np.zeros(1, image.dtype)))


def _translates(f: Subject, image: Array, weights: Array) -> Claim:
    return Claim(f(image[:, 1:, 1:], weights), f(image, weights)[:, 1:, 1:])


def _is_a_matrix_product(f: Subject, image: Array, weights: Array) -> Claim | None:
    if not (result := f(image, weights)).size:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape[1:], axis=(1, 2))
    column = weights.reshape(len(image), -1, 1)
    product = _trusted("gemm", windows.reshape(len(image), -1, column.shape[1]), column)
    return Claim(result, product.reshape(result.shape))


def _below_greatest(x: Array) -> Array:
    return _scalar("sub", x, _trusted("reduce_max", x)[:, None])


def _shifts(f: Subject, x: Array) -> Claim | None:
    return Claim(f(x), f(_below_greatest(x))) if x.shape[1] else None


def _peak(f: Subject, x: Array) -> Claim | None:
    """Checks the total by the greatest element's share, since that element's power is 1."""
    if not x.shape[1]:
        return None
    total = _trusted("sum", _scalar("exp", _below_greatest(x)))
    return Claim(_trusted("reduce_max", f(x)), _scalar("div", np.ones_like(total), total))


def _logistic(f: Subject, x: Array) -> Claim | None:
    if x.shape[1] < 2:
        return None
    lesser = -np.abs(x[:, :2]).reshape(-1)
    power, one = _scalar("exp", lesser), np.ones_like(lesser)
    shares = f(np.stack([lesser, np.zeros_like(lesser)], axis=1))[:, 0]
    return Claim(shares.reshape(-1, 2), _scalar("div", power, one + power).reshape(-1, 2))


def _softmax_enclosure(f: Subject, x: Array) -> Claim | None:
    """Bounds each result: a rounding for each level of the sum, a few more, and that of x - max."""
    if not x.shape[1]:
        return None
    result, below = f(x), x.astype(np.float64) - x.max(axis=1, keepdims=True)
    estimate = np.exp(below) / np.exp(below).sum(axis=1, keepdims=True)
    roundings = np.minimum(-below, 200) + 2 * x.shape[1].bit_length() + 4
    near = np.abs(result - estimate) <= estimate * roundings * 2.0**-23 + 2.0**-148
    return _holds(result, np.where(np.isnan(estimate), bits_of(result) == F32.nan_bits, near))


def _with_a_one(x: Array) -> Array:
    """Puts a one in each row's last place, where the result then shows the row's factor."""
    return np.hstack([x[:, :-1], np.ones((len(x), 1), x.dtype)])


def _common_factor(f: Subject, x: Array, epsilon: Array) -> Claim:
    result = f(x := _with_a_one(x), epsilon)
    return Claim(result, _scalar("mul", x, result[:, -1:]))


def _factor_from_dot(f: Subject, x: Array, epsilon: Array) -> Claim:
    x = _with_a_one(x)
    mean = _trusted("dot", x, x) / np.float32(x.shape[1])
    return Claim(f(x, epsilon)[:, -1], _scalar("rsqrt", mean + epsilon))


def _epsilon_cancels(f: Subject, x: Array, epsilon: Array) -> Claim:
    """Cancels the mean square. Only the right one, to the last bit, leaves zero under the root."""
    mean = _trusted("dot", x, x) / np.float32(x.shape[1])
    return Claim(f(x, -mean), _scalar("mul", x, np.full(1, np.inf, x.dtype)), np.isfinite(mean))


def _odd(f: Subject, x: Array, epsilon: Array) -> Claim:
    return Claim(f(-x, epsilon), canonicalize_nans(-f(x, epsilon)))


def _one_hot(f: Subject, x: Array, bins: Array) -> Claim | None:
    return (
        Claim(f(x[:, :1], bins), (x[:, :1] == np.arange(int(bins))).astype(x.dtype)) if x.shape[1] else None
    )


def _counts_add(f: Subject, x: Array, bins: Array) -> Claim | None:
    return Claim(f(x, bins), np.add(*[f(half, bins) for half in halves(x)])) if x.shape[1] > 1 else None


# From Random123's tests/kat_vectors: the counter, the key and the answer.
PHILOX_ANSWERS = np.array(
    [
        [0] * 6 + [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0xFFFFFFFF] * 6 + [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0,
         0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ],
    np.uint32,
)  # fmt: skip


def _known_answer(f: Subject, counter: Array, key: Array) -> Claim:
    known = np.resize(PHILOX_ANSWERS, (len(counter), 10))
    return Claim(f(known[:, :4], known[:, 4:6]), known[:, 6:], np.arange(len(known)) < len(PHILOX_ANSWERS))


def _decrypts(f: Subject, counter: Array, key: Array) -> Claim:
    """Undoes each round, which is possible because the multipliers are odd."""
    words = f(counter, key).T
    for turn in reversed(range(10)):
        undone = []
        for side, multiplier in enumerate(PHILOX_MULTIPLIERS):
            factor = words[3 - 2 * side] * np.uint32(pow(multiplier, -1, 1 << 32))
            turn_key = key[:, 1 - side] + np.uint32(PHILOX_KEY_STEPS[1 - side] * turn % (1 << 32))
            undone.append(
                (factor, words[2 - 2 * side] ^ turn_key ^ _scalar("mul_hi", np.uint32(multiplier), factor))
            )
        words = np.array([undone[0][0], undone[1][1], undone[1][0], undone[0][1]])
    return Claim(words.T, counter)


_EMPTY: dict[str, State] = {"empty-is-zero": _empty_is_zero}
_LAWS: dict[str, dict[str, State]] = {
    "sum": _EMPTY | {"singleton": _singleton, "splits": _splits("add")},
    "prefix_sum": {"singleton": _singleton, "splits": _scan_splits},
    "dot": _EMPTY | {"singleton": _one_product, "splits": _splits("add")},
    "sum_exact": {
        "singleton": _singleton,
        "pair": lambda f, x: Claim(f(x[:, :2]), _scalar("add", x[:, 0], x[:, 1])) if x.shape[1] > 1 else None,
        "commutative": lambda f, x: Claim(f(x), f(np.roll(x[:, ::-1], 3, axis=1))),
        "cancels": lambda f, x: Claim(f(np.hstack([x, x[:, :1], -x])), f(x[:, :1]) + 0, _finite(x)),
        "rounds-to-nearest": _rounds_to_nearest,
        "sign-of-zero": _sign_of_zero,
        "non-finite-decides": _non_finite_decides,
    },
    "reduce_min": {"singleton": _singleton, "splits": _splits("min")},
    "reduce_max": {"singleton": _singleton, "splits": _splits("max")},
    "argmax": {"first-greatest": _first_greatest},
    "gemm": _EMPTY | {"last-product": _last_product, "transposes": _transposes},
    "conv2d": {"impulse": _impulse, "translates": _translates, "is-a-matrix-product": _is_a_matrix_product},
    "softmax": {"shifts": _shifts, "peak": _peak, "logistic": _logistic, "enclosure": _softmax_enclosure},
    "rms_norm": {
        "odd": _odd,
        "common-factor": _common_factor,
        "factor-from-dot": _factor_from_dot,
        "epsilon-cancels": _epsilon_cancels,
    },
    "histogram": _EMPTY | {"singleton": _one_hot, "splits": _counts_add},
    "philox4x32_10": {"known-answer": _known_answer, "inverse-of": _decrypts},
}


@once
def array_laws(op: ArrayOp) -> tuple[ArrayLaw, ...]:
    return tuple(ArrayLaw(name, op, state) for name, state in _LAWS[op.name].items())

"""Plausible implementations that are right on almost every input: fast paths, thresholds and short series."""

from functools import partial
from math import factorial

import numpy as np

from conformance import apply

F32, F64, I64, U64 = np.float32, np.float64, np.int64, np.uint64


def fast_path(op, taken, fast):
    def defendant(*operands):
        right = apply(op, *operands)
        return np.where(taken(*operands), fast(*operands).astype(right.dtype), right)

    return defendant


def within(low, high):
    return lambda *operands: np.logical_and.reduce([(abs(x) > low) & (abs(x) < high) for x in operands])


def series(x, coefficients):
    return np.polyval(coefficients[::-1], x)


def reduced_by_one_word(wave, a):
    x = a.astype(F64)
    return wave(x - np.rint(x / (2 * np.pi)) * (2 * np.pi))


def cos_as_shifted_sine(a):
    return np.sin(a.astype(F64) + np.pi / 2)


def exp_by_exp2(a):
    """log2(e) has 44 good bits."""
    return np.exp2(a.astype(F64) * 1.442695040888909)


def exp_series(degree, a):
    return series(a.astype(F64), [1 / factorial(n) for n in range(degree + 1)])


def log_series(terms, a):
    z = (a.astype(F64) - 1) / (a.astype(F64) + 1)
    return 2 * z * series(z * z, [1 / (2 * n + 1) for n in range(terms)])


def log2_without_centring(a):
    """Just above 1 it adds 1 to nearly -1."""
    fraction, exponent = np.frexp(a.astype(F64))
    return exponent + np.log(fraction) * 1.44269504088896


def tanh_by_exp(a):
    power = np.exp(2 * a.astype(F64))
    return (power - 1) / (power + 1)


def newton_rsqrt(a):
    x, y = a.astype(F64), (1 / np.sqrt(a)).astype(F64)
    return y * (1.5 - 0.5 * x * y * y)


def rounds_by_magic(a):
    return np.copysign((abs(a) + 1.5 * 2.0**52) - 1.5 * 2.0**52, a)


def dekker_fma(a, b, c):
    """The product is exact, but the sum of its two parts and c is rounded twice."""
    product = a * b
    low = apply("fma.f64", a, b, -product)
    total = product + c
    part = total - product
    return total + ((product - (total - part)) + (c - part) + low)


def corrected_quotient(a, b):
    """The reciprocal is a little too rough for one correction."""
    reciprocal = (1 / b).astype(F32).astype(F64)
    reciprocal = reciprocal * (2 - b * reciprocal)
    quotient = a * reciprocal
    return apply("fma.f64", apply("fma.f64", -quotient, b, a), reciprocal, quotient)


def in_f64(function):
    return lambda *operands: function(*[x.astype(F64) for x in operands])


def product_looks_exact(a, b):
    return abs(a.astype(F64) * b) <= 2.0**53


def by_a_reciprocal(a, b):
    return np.floor(a * (1 / b))


DEFENDANTS = {
    "sin.f32": {
        "one-word-pi": fast_path("sin.f32", within(1, 100), partial(reduced_by_one_word, np.sin)),
        "itself-for-too-long": fast_path("sin.f32", within(0, 4.4364e-4), lambda a: a),
    },
    "cos.f32": {
        "one-word-pi": fast_path("cos.f32", within(1, 200), partial(reduced_by_one_word, np.cos)),
        "shifted-sine": fast_path("cos.f32", within(0, 300), cos_as_shifted_sine),
    },
    "exp.f32": {
        "short-constant": fast_path("exp.f32", within(0.25, 0.5), exp_by_exp2),
        "series-for-small": fast_path("exp.f32", within(0, 1 / 64), partial(exp_series, 5)),
        "overflows-a-step-early": fast_path("exp.f32", lambda a: a > np.log(3.4027e38), lambda a: a * np.inf),
    },
    "exp2.f32": {
        "by-exp": fast_path("exp2.f32", within(0.5, 2), lambda a: np.exp(a.astype(F64) * 0.69314718055996))
    },
    "log.f32": {"series-near-one": fast_path("log.f32", lambda a: abs(a - 1) < 0.25, partial(log_series, 6))},
    "log2.f32": {"not-centred": fast_path("log2.f32", lambda a: abs(a - 1) < 0.5, log2_without_centring)},
    "tanh.f32": {"cancels": fast_path("tanh.f32", within(2.0**-12, 9), tanh_by_exp)},
    "rsqrt.f32": {"one-newton-step": fast_path("rsqrt.f32", lambda a: (a > 1) & (a < 4), newton_rsqrt)},
    "rint.f64": {"magic-number": fast_path("rint.f64", within(0, 2.0**51 + 2.0**20), rounds_by_magic)},
    "fma.f32": {
        "through-f64-when-tiny": fast_path(
            "fma.f32", within(2.0**-30, 2.0**-20), in_f64(lambda a, b, c: a * b + c)
        )
    },
    "fma.f64": {"two-sum": fast_path("fma.f64", within(1e-3, 1e3), dekker_fma)},
    "div.f64": {"one-correction": fast_path("div.f64", within(1e3, 1e6), corrected_quotient)},
    "mul.i64": {"through-f64": fast_path("mul.i64", product_looks_exact, in_f64(np.multiply))},
    "add.i64": {
        "through-f64": fast_path("add.i64", within(0, 2**52 + 2**10), in_f64(np.add)),
    },
    "div.u64": {"reciprocal": fast_path("div.u64", within(2**40, 2**44), in_f64(by_a_reciprocal))},
    "rem.i64": {"through-f64": fast_path("rem.i64", within(2**52, 2**53 + 2**30), in_f64(np.fmod))},
    "to_f32.i64": {
        "through-f64": fast_path("to_f32.i64", within(0, 2**53 + 2**40), lambda a: a.astype(F64)),
    },
    "to_f16.f64": {
        "subnormals-through-f32": fast_path("to_f16.f64", within(2.0**-23, 2.0**-22), lambda a: a.astype(F32))
    },
}

"""Wrong implementations of the kind that get written, and some that are wrong on very few inputs."""

from functools import partial

import numpy as np

from conformance import apply

U32, U64, F32, F64 = np.uint32, np.uint64, np.float32, np.float64
UNLUCKY = 0xDEADBEEF


def damaged(op, where):
    def defendant(*operands):
        right = apply(op, *operands)
        return (right.view(f"u{right.itemsize}") ^ where(*operands)).view(right.dtype)

    return defendant


def at(*point):
    return lambda *operands: np.logical_and.reduce([x == y for x, y in zip(operands, point, strict=True)])


def short_carry(a, b):
    """A carry runs at most 48 places."""
    for _ in range(48):
        a, b = a ^ b, (a & b) << 1
    return a ^ b


def mul_hi_without_the_low_product(a, b):
    (a1, a0), (b1, b0) = divmod(a, U64(1 << 32)), divmod(b, U64(1 << 32))
    middle = (a1 * b0 & 0xFFFFFFFF) + (a0 * b1 & 0xFFFFFFFF)
    return a1 * b1 + (a1 * b0 >> 32) + (a0 * b1 >> 32) + (middle >> 32)


def scaled_product(a, b):
    """Rounds to full precision, and again into the subnormals."""
    (x, m), (y, n) = np.frexp(a), np.frexp(b)
    return canonical(np.ldexp(x * y, m + n))


def canonical(x):
    return np.where(np.isnan(x), x.dtype.type("nan"), x)


def clamped(op, *operands):
    result = apply(op, *operands)
    overflowed = np.isinf(result) & np.logical_and.reduce(np.isfinite(operands))
    return np.where(overflowed, np.nextafter(result, 0), result)


def fma_mending_normal_ties(a, b, c):
    """Through f64, with a tie mended only where a normal result would have it."""
    wide = a.astype(F64) * b + c
    return np.where(
        wide.view(U64) & 0x1FFFFFFF == 0x10000000, apply("fma.f32", a, b, c), canonical(wide.astype(F32))
    )


def fma_overflowing_in_f64(a, b, c):
    twice = (a.astype(F64) * b + c).astype(F32)
    return np.where(np.isinf(twice), twice, apply("fma.f32", a, b, c))


def exp_of_degree(degree, a):
    x = np.clip(a.astype(F64), -200, 200)
    whole = np.nan_to_num(np.rint(x / np.log(2)))
    rest, series = x - whole * np.log(2), 1.0
    for n in range(degree, 0, -1):
        series = 1 + series * rest / n
    return canonical(np.ldexp(series, whole.astype(int)).astype(F32))


def joined(high, low):
    return lambda a, b: a == U64(high) << U64(32) | U64(low)


DEFENDANTS = {
    "exp.f32": {f"degree-{n}": partial(exp_of_degree, n) for n in (10, 11)},
    "log.f32": {"through-f64": lambda a: canonical(np.log(a.astype(F64)).astype(F32))},
    "sqrt.f64": {"one-result": damaged("sqrt.f64", lambda a: np.sqrt(a) == 1234.5)},
    "reverse_bits.u32": {
        "one-result": damaged("reverse_bits.u32", lambda a: apply("reverse_bits.u32", a) == UNLUCKY)
    },
    "sub.u64": {
        "hex-text": damaged("sub.u64", lambda a, b: a == int("CAFEF00DDEADBEEF", 16)),
        "two-halves": damaged("sub.u64", joined(0xCAFEF00D, 0x5BD1E995)),
    },
    "neg.u32": {"right": lambda a: ~a + U32(1)},
    "add.u32": {
        "one-pair": damaged("add.u32", at(0x1234ABCD, 0x0BADF00D)),
        "one-sum": damaged("add.u32", lambda a, b: a + b == UNLUCKY),
        "one-field": damaged("add.u32", lambda a, b: a >> 4 == 0x7654321),
    },
    "add.u64": {"short-carry": short_carry},
    "mul.u64": {"one-operand": damaged("mul.u64", lambda a, b: (a == UNLUCKY) | (b == UNLUCKY))},
    "mul_hi.u64": {"no-low-product": mul_hi_without_the_low_product},
    "div.i32": {
        "floors": lambda a, b: np.where(b == 0, -1, a // b),
        "saturates": lambda a, b: np.where((a == -(2**31)) & (b == -1), 2**31 - 1, apply("div.i32", a, b)),
    },
    "div.u32": {"top-bit-for-even-divisors": lambda a, b: apply("div.u32", a, b) ^ (b == 6) * U32(1 << 31)},
    "clz.u64": {"through-f64": lambda a: (64 - np.frexp(a.astype(F64))[1]).astype(U64)},
    "popcount.u64": {"modulo-63": lambda a: np.bitwise_count(a).astype(U64) % 63},
    "lt.i64": {"by-subtraction": lambda a, b: a - b < 0},
    "add.f32": {"never-overflows": partial(clamped, "add.f32")},
    "mul.f64": {"rounds-subnormals-twice": scaled_product},
    "div.f64": {"one-exponent": damaged("div.f64", lambda a, b: np.frexp(b)[1] == -777)},
    "fma.f32": {
        "through-f64": lambda a, b, c: canonical((a.astype(F64) * b + c).astype(F32)),
        "mends-normal-ties": fma_mending_normal_ties,
        "overflows-in-f64": fma_overflowing_in_f64,
        "one-triple": damaged("fma.f32", at(F32(0.1), F32(3.7), F32(-11.3))),
    },
    "sqrt.f32": {"plus-zero": lambda a: canonical(np.sqrt(a + F32(0)))},
    "round.f64": {"adds-a-half": lambda a: canonical(np.copysign(np.floor(np.abs(a) + 0.5), a))},
    "min.f32": {"numpy": lambda a, b: canonical(np.where(np.isnan(a) | (a < b), a, b))},
    "to_f32.u64": {"through-f64": lambda a: a.astype(F64).astype(F32)},
    "to_i32.f32": {"clamps-as-float": lambda a: apply("to_i32.f32", np.minimum(a, F32(2147483520)))},
    "to_bf16.f32": {"truncates": lambda a: (canonical(a).view(U32) >> 16).astype(np.uint16)},
}

"""The emulator's half, fp8 and SIMD instructions, against ml_dtypes, MPFR and the ISA's rules."""

import gmpy2
import ml_dtypes
import numpy as np
import pytest
from test_ptx_instructions import MODES, by_mpfr, drawn, executed

from conformance import bf16, f16, f32, f64, u32
from conformance.ops.ir.types import bits_of

HALVES = {"f16": (f16, np.float16), "bf16": (bf16, ml_dtypes.bfloat16)}
FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def halves(name, count):
    t, dtype = HALVES[name]
    return [x.view(dtype) for x in drawn(*[t] * count)]


def words(low, high):
    return low.view(np.uint16) | high.view(np.uint16).astype(np.uint32) << 16


def with_full_nans(x):
    return np.where(np.isnan(x), (1 << 8 * x.itemsize - 1) - 1, x.view(f"u{x.itemsize}")).astype(np.uint64)


@pytest.mark.parametrize("t", [f32, f64])
@pytest.mark.parametrize("mode", ["rz", "rm", "rp"])
def test_quotients_and_roots_are_rounded_in_their_direction(mode, t):
    a, b = drawn(t, t)
    assert executed(f"div.{mode}.{t}", t.width, a, b) == by_mpfr("div", t, mode, a, b)
    assert executed(f"rcp.{mode}.{t}", t.width, a) == by_mpfr("div", t, mode, np.ones_like(a), a)
    assert executed(f"sqrt.{mode}.{t}", t.width, a) == by_mpfr("sqrt", t, mode, a)


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize(("op", "count"), [("add", 2), ("sub", 2), ("mul", 2), ("fma", 3)])
def test_half_arithmetic_is_rounded_once_in_each_lane(op, count, name):
    (t, dtype), operands = HALVES[name], halves(name, count)
    limits = {"emin": 2 - t.bias - t.fraction_bits, "emax": t.bias + 1, "subnormalize": True}
    function = getattr(gmpy2.context(precision=t.precision, round=MODES["rn"], **limits), op)
    values = map(function, *([gmpy2.mpfr(v) for v in x.astype(np.float64).tolist()] for x in operands))
    expected = with_full_nans(np.array(list(map(float, values))).astype(dtype))
    assert executed(f"{op}.rn.{name}", 16, *(x.view(np.uint16) for x in operands)) == expected.tolist()
    pairs = [words(x, x[::-1]) for x in operands]
    assert executed(f"{op}.rn.{name}x2", 32, *pairs) == (expected | expected[::-1] << 16).tolist()


@pytest.mark.parametrize("name", FP8)
def test_pairs_of_fp8_saturate_and_tie_to_even(name):
    dtype, x = FP8[name], np.arange(1 << 16, dtype=np.uint16).view(np.float16)[::4].astype(np.float32)
    greatest = float(ml_dtypes.finfo(dtype).max)
    expected = with_full_nans(x.clip(-greatest, greatest).astype(dtype))
    expected = (expected << 8 | expected[::-1]).tolist()
    assert executed(f"cvt.rn.satfinite.{name}x2.f32", 16, x, x[::-1]) == expected
    pairs = words(x[::-1].astype(np.float16), x.astype(np.float16))
    assert executed(f"cvt.rn.satfinite.{name}x2.f16x2", 16, pairs) == expected
    wide = with_full_nans(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float16))
    assert (
        executed(f"cvt.rn.f16x2.{name}x2", 32, np.arange(256, dtype=np.uint16) << 8) == (wide << 16).tolist()
    )


def test_lop3_is_the_function_whose_table_it_is_given():
    a, b, c = drawn(u32, u32, u32)
    table = (0xF0 & ~0xCC | 0xAA) ^ 0xF0
    assert (
        executed(f"lop3.b32 {{0}}, {{1}}, {{2}}, {{3}}, {table};", 32, a, b, c) == ((a & ~b | c) ^ a).tolist()
    )


@pytest.mark.parametrize(
    ("opcode", "operands", "expected"),
    [
        ("add.sat.f16x2", (0x7E003C00, 0x3C003C00), 0x00003C00),
        ("fma.rn.relu.bf16x2", (0x7FC0BF80, 0x3F803F80, 0), 0x7FFF0000),
        ("neg.f16x2", (0x00003C00,), 0x8000BC00),
        ("abs.bf16x2", (0x8000BF80,), 0x00003F80),
        ("min.f16x2", (0x7E000000, 0x3C008000), 0x3C008000),
        ("max.NaN.bf16x2", (0x7FC08000, 0x3F800000), 0x7FFF0000),
        ("set.ne.f16x2.f16x2", (0x7E000001, 0), 0x00003C00),
        ("set.neu.bf16x2.bf16x2", (0x7FC08000, 0), 0x3F800000),
        ("set.lt.u32.f16x2", (0xBC003C00, 0), 0xFFFF0000),
        ("set.geu.f32.f32", (0x7FC00000, 0), 0x3F800000),
        ("cvt.rn.f16x2.f32", (0x3F800000, 0xC0000000), 0x3C00C000),
        ("cvt.rz.bf16x2.f32", (0x3F80FFFF, 0), 0x3F800000),
        ("mul24.lo.s32", (0x12FFFFFF, 3), 0xFFFFFFFD),
        ("mul24.lo.u32", (0x12FFFFFF, 3), 0x02FFFFFD),
        ("add.s16x2", (0x0001FFFF, 0x00010001), 0x00020000),
        ("min.u16x2", (0x8000FFFF, 0x7FFF0001), 0x7FFF0001),
        ("max.s16x2.relu", (0x8000FFFF, 0xFFFE0005), 0x00000005),
        ("min.s32.relu", (0xFFFFFFFF, 7), 0),
        ("vadd2.s32.s32.s32.sat", (0x7FFF8000, 0x0001FFFF, 0), 0x7FFF8000),
        ("vsub4.u32.u32.u32.sat", (0x01FF0005, 0x02010003, 0), 0x00FE0002),
        ("vavrg4.s32.s32.s32", (0xFF017F80, 0x00007F80, 0), 0xFF017F80),
        ("vabsdiff4.u32.u32.u32.add", (0xFF00FF00, 0x00FF0001, 10), 3 * 255 + 11),
        ("vset2.s32.s32.lt", (0x80000001, 0, 0), 0x00010000),
    ],
)
def test_lanes_follow_the_isa(opcode, operands, expected):
    assert executed(opcode, 32, *(bits_of(np.array([x], np.uint32)) for x in operands)) == [expected]

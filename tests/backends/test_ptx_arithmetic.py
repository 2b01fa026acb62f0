"""The emulator's rarer arithmetic, against MPFR, ml_dtypes and the ISA's rules in Python's integers."""

import operator
from itertools import product

import gmpy2
import numpy as np
import pytest
from test_ptx_halves import FP8, HALVES, halves, with_full_nans, words
from test_ptx_instructions import MODES, by_mpfr, drawn, executed, permuted, signed

from conformance import f16, f32, f64, u32

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def clamped(x, width=32, is_signed=True):
    low = -(1 << width - 1) * is_signed
    return min(max(x, low), low + (1 << width) - 1)


def s32(x):
    return signed(x, 32)


def s24(x):
    return signed(x % (1 << 24), 24)


def nth_bit(mask, base, offset):
    walk = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    return [*(n for n in walk if mask >> n & 1), *[-1] * 40][max(abs(offset) - 1, 0)]


def packed(a, b, c, width, is_signed):
    upper, lower = (clamped(s32(x), width, is_signed) % (1 << width) for x in (a, b))
    return (c << width | upper) << width | lower


# W is any word, n a count up to 40, p a place in a word, and o an offset of either sign.
RULES = {
    "add.sat.s32 W W": lambda a, b: clamped(s32(a) + s32(b)),
    "sub.sat.s32 W W": lambda a, b: clamped(s32(a) - s32(b)),
    "mad.hi.sat.s32 W W W": lambda a, b, c: clamped((s32(a) * s32(b) >> 32) + s32(c)),
    "mul24.lo.s32 W W": lambda a, b: s24(a) * s24(b),
    "mul24.hi.u32 W W": lambda a, b: (a % (1 << 24)) * (b % (1 << 24)) >> 16,
    "mad24.lo.u32 W W W": lambda a, b, c: (a % (1 << 24)) * (b % (1 << 24)) + c,
    "mad24.hi.sat.s32 W W W": lambda a, b, c: clamped((s24(a) * s24(b) >> 16) + s32(c)),
    "cnot.b32 W": lambda a: int(a == 0),
    "bfind.s32 W": lambda a: max(s32(a), ~s32(a)).bit_length() - 1,
    "fns.b32 W p o": lambda mask, base, offset: nth_bit(mask, base, s32(offset)),
    "bmsk.clamp.b32 n n": lambda at, length: (1 << length) - 1 << at,
    "bmsk.wrap.b32 n n": lambda at, length: (1 << length % 32) - 1 << at % 32,
    "szext.clamp.s32 W n": lambda a, n: n and signed(a % (1 << min(n, 32)), min(n, 32)),
    "szext.wrap.u32 W n": lambda a, n: a % (1 << n % 32),
    "prmt.b32.b4e W W n": lambda a, b, c: permuted(a, b, sum((c % 4 - n) % 8 << 4 * n for n in range(4))),
    "prmt.b32.rc8 W W n": lambda a, b, c: permuted(a, b, c % 4 * 0x1111),
    "prmt.b32.ecl W W n": lambda a, b, c: permuted(a, b, sum(max(c % 4, n) << 4 * n for n in range(4))),
    "prmt.b32.ecr W W n": lambda a, b, c: permuted(a, b, sum(min(c % 4, n) << 4 * n for n in range(4))),
    "prmt.b32.rc16 W W n": lambda a, b, c: (a >> 16 * (c % 2)) % 65536 * 0x10001,
    "cvt.pack.sat.s16.s32 W W": lambda a, b: packed(a, b, 0, 16, True),
    "cvt.pack.sat.u8.s32.b32 W n W": lambda a, b, c: packed(a, b, c, 8, False),
    "cvt.pack.sat.s4.s32.b32 o o W": lambda a, b, c: packed(a, b, c, 4, True),
    "slct.u32.s32 W W o": lambda a, b, c: a if s32(c) >= 0 else b,
    "set.hi.u32.u32 W W": lambda a, b: -(a > b),
    "set.le.f32.s32 W W": lambda a, b: 0x3F800000 * (s32(a) <= s32(b)),
    "max.relu.s32 W W": lambda a, b: max(s32(a), s32(b), 0),
    "vabsdiff.u32.s32.u32.add W W W": lambda a, b, c: abs(s32(a) - b) + c,
    "vsub.u32.u32.u32.sat W W": lambda a, b: max(a - b, 0),
    "vshr.u32.u32.u32.clamp.add W n W": lambda a, n, c: (a >> n) + c,
    "vshl.u32.u32.u32.wrap W n": lambda a, n: a << n % 32,
}


@pytest.mark.parametrize("form", RULES)
def test_integer_instructions_follow_the_isa(form):
    (opcode, *kinds), chance = form.split(), np.random.default_rng(0)
    ranges, whole = {"n": (0, 41), "p": (0, 32), "o": (-12, 13)}, drawn(u32, u32, u32)
    operands = [
        whole[n] if kind == "W" else chance.integers(*ranges[kind], len(whole[0])).astype(np.uint32)
        for n, kind in enumerate(kinds)
    ]
    expected = [RULES[form](*case) % 2**32 for case in zip(*[x.tolist() for x in operands], strict=True)]
    assert executed(opcode, 32, *operands) == expected


def test_a_subtraction_sets_the_carry_where_it_does_not_borrow():
    """ptxas gives `IADD3 d, P0, a, -b` for sub.cc, and `IADD3.X d, a, ~b, P0` for subc."""
    a, b = drawn(u32, u32)
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    assert executed("sub.cc.u32 {0}, {1}, {2}; addc.u32 {0}, 0, 0;", 32, a, b) == [x >= y for x, y in pairs]
    expected = [5 if x + y >> 32 else 4 for x, y in pairs]
    assert executed("add.cc.u32 {0}, {1}, {2}; subc.u32 {0}, 7, 2;", 32, a, b) == expected


@pytest.mark.parametrize(("name", "count"), [("add", 2), ("mul", 2), ("fma", 3)])
@pytest.mark.parametrize("mode", ["rn", "rm"])
def test_f32_saturates_and_comes_in_pairs(name, count, mode):
    operands = drawn(*[f32] * count)
    exact = np.array(by_mpfr(name, f32, mode, *operands), np.uint32)
    x = exact.view(np.float32)
    expected = np.where(x > 1, 0x3F800000, np.where(x > 0, exact, 0))
    assert executed(f"{name}.{mode}.sat.f32", 32, *operands) == expected.tolist()
    pairs = [np.column_stack([x, x[::-1]]).view(np.uint64).ravel() for x in [*operands, exact]]
    assert executed(f"{name}.{mode}.f32x2", 64, *pairs[:-1]) == pairs[-1].tolist()


def test_halves_join_sums_of_f32():
    (a, b), (c,) = drawn(f16, f16), drawn(f32)
    a, b = a.view(np.float16), b.view(np.float16)
    assert executed("fma.rz.f32.f16", 32, a, b, c) == by_mpfr("fma", f32, "rz", a, b, c)
    assert executed("sub.f32.f16", 32, a, c) == by_mpfr("sub", f32, "rn", a, c)


def rounded(x, precision, greatest_exponent, mode):
    limits = {"emin": 4 - greatest_exponent - precision, "emax": greatest_exponent, "subnormalize": True}
    context = gmpy2.context(precision=precision, round=MODES[mode], **limits)
    return np.array([float(context.plus(gmpy2.mpfr(value, 64))) for value in x.tolist()])


@pytest.mark.parametrize("mode", ["rn", "rz"])
@pytest.mark.parametrize(("t", "precision", "top"), [("f16", 11, 16), ("bf16", 8, 128), ("tf32", 11, 128)])
def test_narrowing_may_clamp_at_zero_and_at_the_greatest_number(t, precision, top, mode):
    (x,), dtype = drawn(f32), HALVES[t][1] if t in HALVES else np.float32
    near, greatest = rounded(x, precision, top, mode), (1 - 2.0**-precision) * 2.0**top
    for options, expected in (
        ("", near),
        (".satfinite", near.clip(-greatest, greatest)),
        (".relu.satfinite", np.where(near <= 0, 0, np.minimum(near, greatest))),
    ):
        bits = with_full_nans(expected.astype(dtype)) & (0xFFFFE000 if t == "tf32" else 0xFFFF)
        assert executed(f"cvt.{mode}{options}.{t}.f32", 8 * np.dtype(dtype).itemsize, x) == bits.tolist()
        if t != "tf32":
            assert (
                executed(f"cvt.{mode}{options}.{t}x2.f32", 32, x, x[::-1])
                == (bits << 16 | bits[::-1]).tolist()
            )


@pytest.mark.parametrize("name", FP8)
def test_fp8_may_clamp_at_zero(name):
    codes = np.arange(256, dtype=np.uint8)
    x = codes.view(FP8[name]).astype(np.float32)
    expected = with_full_nans(np.where(x <= 0, 0, x).astype(np.float16))
    assert executed(f"cvt.rn.relu.f16x2.{name}x2", 32, codes.astype(np.uint16)) == expected.tolist()
    x, codes = x[np.isfinite(x)], codes[np.isfinite(x)]
    assert executed(f"cvt.rn.satfinite.relu.{name}x2.f32", 16, 0 * x, x) == np.where(x > 0, codes, 0).tolist()


def holds(relation, a, b):
    if relation in ("num", "nan"):
        return (np.isnan(a) | np.isnan(b)) == (relation == "nan")
    return np.where(np.isnan(a) | np.isnan(b), len(relation) == 3, getattr(operator, relation[:2])(a, b))


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "geu", "neu", "num", "nan"])
def test_pairs_of_halves_are_compared_and_combined(relation, name):
    a, b = halves(name, 2)
    truth, other = holds(relation, a.astype(float), b.astype(float)), np.arange(len(a), dtype=np.uint32) % 2
    operands, low, high = [words(a, a[::-1]), words(b, b[::-1]), other], truth ^ other, truth[::-1] ^ other
    start = ".reg .pred %q; setp.eq.u32 %p, {3}, 0;"
    code = f"{start} setp.{relation}.xor.{name}x2 %p|%q, {{1}}, {{2}}, !%p;"
    code += "selp.u32 {0}, 1, 0, %p; @%q add.u32 {0}, {0}, 2;"
    assert executed(code, 32, *operands) == (low + 2 * high).tolist()
    code = f"{start} set.{relation}.xor.u32.{name}x2 {{0}}, {{1}}, {{2}}, !%p;"
    assert executed(code, 32, *operands) == ((low | high << 16) * 0xFFFF).tolist()


def test_forms_that_their_count_of_operands_tells_apart():
    code = ".reg .pred %q; setp.ne.u32 %p, {3}, 0; setp.lt.and.s32 %p|%q, {1}, {2}, %p;"
    code += "selp.u32 {0}, 1, 0, %p; @%q add.u32 {0}, {0}, 2;"
    assert executed(code, 32, *np.array([[1, 1, 2, 2], [2, 2, 1, 1], [0, 1, 0, 1]], np.int32)) == [0, 1, 0, 2]
    three = np.array([[1, np.nan, -3], [2, 1, np.nan], [3, 2, 1]], np.float32)
    for opcode, expected in (("max.f32", [3, 2, 1]), ("max.abs.f32", [3, 2, 3])):
        assert executed(opcode, 32, *three) == np.float32(expected).view(np.uint32).tolist()


@pytest.mark.parametrize("t", [f32, f64])
def test_floats_are_tested_for_their_class(t):
    x = np.array(
        [0, -np.finfo(t.dtype).smallest_subnormal, np.finfo(t.dtype).smallest_normal, -np.inf, np.nan]
    )
    classes = {"finite": "11100", "infinite": "00010", "number": "11110", "notanumber": "00001"}
    for name, expected in (classes | {"normal": "10100", "subnormal": "01000"}).items():
        code = f"testp.{name}.{t} %p, {{1}}; selp.u32 {{0}}, 1, 0, %p;"
        assert executed(code, 32, x.astype(t.dtype)) == list(map(int, expected))


@pytest.mark.parametrize(
    ("opcode", "name"), [*product(["tanh.approx"], HALVES), ("ex2.approx", "f16"), ("ex2.approx.ftz", "bf16")]
)
def test_approximations_of_halves_keep_within_their_bounds(opcode, name):
    dtype = HALVES[name][1]
    x = np.linspace(-12, 12, 999).astype(dtype)
    got = np.array(executed(f"{opcode}.{name}", 16, x.view(np.uint16)), np.uint16).view(dtype).astype(float)
    exact = np.array(
        [float(getattr(gmpy2, "tanh" if "tanh" in opcode else "exp2")(v)) for v in x.astype(float)]
    )
    if "tanh" in opcode:
        assert np.abs(got - exact).max() <= {"f16": 2**-10.987, "bf16": 2**-8}[name]
    else:
        assert np.abs(got / exact - 1).max() <= {"f16": 2**-9.9, "bf16": 2**-7}[name]


@pytest.mark.parametrize(
    ("code", "operands", "expected"),
    [
        ("cvt.rna.tf32.f32", (0xBF801000,), 0xBF802000),  # a tie goes away from zero
        ("cvt.rna.tf32.f32", (0x3F800FFF,), 0x3F800000),
        ("cvt.rna.satfinite.tf32.f32", (0x7F7FFFFF,), 0x7F7FE000),
        ("cvt.rn.sat.f32.s32", (7,), 0x3F800000),
        ("add.ftz.f16x2", (0x00010400, 0x04008401), 0x04008000),
        ("fma.rn.ftz.relu.f16x2", (0x3C000001, 0xC0007800, 0x3C000000), 0),
        ("neg.ftz.f16x2", (0x00013C00,), 0x8000BC00),
        ("set.eq.ftz.f16x2.f16x2", (0x00013C00, 0x80024000), 0x3C000000),
        ("min.xorsign.abs.f32", (0xC0400000, 0x40000000), 0xC0000000),
        ("max.NaN.xorsign.abs.bf16x2", (0xC0407FC0, 0xC0003F80), 0x40407FFF),
        ("slct.ftz.b32.f32", (1, 2, 0x80000001), 1),
        ("slct.b32.f32", (1, 2, 0x80000001), 2),
        ("slct.b32.f32", (1, 2, 0x7FC00000), 2),
        ("setp.eq.u32 %p, 1, 0; lop3.or.b32 {0}|%p, {1}, 6, 0, 0xC0, %p; @%p not.b32 {0}, {0};", (3,), ~2),
    ],
)
def test_corners(code, operands, expected):
    assert executed(code, 32, *[u32.from_bits(x) for x in operands]) == [expected % 2**32]

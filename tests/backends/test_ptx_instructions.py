"""Each instruction of the emulator against MPFR, or against the ISA's rule in Python's integers."""

import math
import operator

import gmpy2
import numpy as np
import pytest

from conformance import DeviceError, f16, f32, f64, u32, u64
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.interface import Span
from conformance.backends.source import Grid
from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir.types import bits_of

CASES = 3000
FLOATS = {"f16": f16, "f32": f32, "f64": f64}
MODES = {"rn": gmpy2.RoundToNearest, "rz": gmpy2.RoundToZero, "rm": gmpy2.RoundDown, "rp": gmpy2.RoundUp}


def kernel_of(body):
    registers = "".join(f".reg .b{width} %x{width}_<9>;" for width in (16, 32, 64))
    head = f".entry k(.param .u64 start) {{ {registers} .reg .b64 %at, %p64; .reg .b32 %i; .reg .pred %p;"
    find_own_row = "ld.param.u64 %p64, [start]; mov.u32 %i, %ctaid.x; mad.wide.u32 %at, %i, 64, %p64;"
    return Kernel(parse(f"{head} {find_own_row} {body} }}"), "k")


def executed(code, width, *operands):
    """The bits that the code leaves in {0}, given the operands in {1} and on. An opcode takes them all."""
    widths = [width, *(8 * x.itemsize for x in operands)]
    names = [f"%x{w}_{n}" for n, w in enumerate(widths)]
    table = np.zeros((len(operands[0]), 8), np.uint64)
    table[:, 1 : len(names)] = np.transpose([bits_of(x).astype(np.uint64) for x in operands])
    loads = "".join(f"ld.global.b{widths[n]} {names[n]}, [%at+{8 * n}];" for n in range(1, len(names)))
    code = code.format(*names) if " " in code else f"{code} {', '.join(names)};"
    kernel = kernel_of(f"{loads} {code} st.global.b{width} [%at], {names[0]};")
    kernel.launch(table.reshape(-1).view(np.uint8), [Span(0, table.nbytes)], Grid((len(table),), (1,)))
    return table[:, 0].tolist()


def by_mpfr(function, t, mode, *operands):
    context = gmpy2.ieee(t.width)
    context.round = MODES[mode]
    exact = [[gmpy2.mpfr(value, 64) for value in x.tolist()] for x in operands]
    values = np.array(
        [float(getattr(context, function)(*case)) for case in zip(*exact, strict=True)], t.dtype
    )
    return np.where(np.isnan(values), t.sign_bit - 1, bits_of(values)).tolist()


def drawn(*types):
    """A spread of the harness's inputs: boundaries, ties, cancellations and random bits."""
    return [x[:: (1 << 16) // CASES | 1] for x in operands_for(types, 7, 1 << 16)]


@pytest.mark.parametrize("t", [f32, f64])
@pytest.mark.parametrize(
    ("name", "mode", "arity"),
    [
        (name, mode, arity)
        for name, arity in (("fma", 3), ("add", 2), ("sub", 2), ("mul", 2))
        for mode in MODES
    ]
    + [("div", "rn", 2), ("sqrt", "rn", 1)],
)
def test_arithmetic_is_rounded_once_in_its_direction(name, mode, arity, t):
    operands = drawn(*[t] * arity)
    assert executed(f"{name}.{mode}.{t}", t.width, *operands) == by_mpfr(name, t, mode, *operands)


@pytest.mark.parametrize("mode", MODES)
def test_fma_keeps_what_a_product_loses(mode):
    a, b = drawn(f64, f64)
    with np.errstate(all="ignore"):
        c = -(a * b)
    assert executed(f"fma.{mode}.f64", 64, a, b, c) == by_mpfr("fma", f64, mode, a, b, c)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "pair", ["f32.f64", "f16.f64", "f16.f32", "f32.u64", "f32.s64", "f64.u64", "f32.s32"]
)
def test_conversions_to_floats_are_rounded_once_in_their_direction(pair, mode):
    target, source = pair.split(".")
    unsigned = u64 if "64" in source else u32
    (x,) = drawn(FLOATS.get(source) or (unsigned.signed if source[0] == "s" else unsigned))
    t = FLOATS[target]
    assert executed(f"cvt.{mode}.{pair}", t.width, x) == by_mpfr("plus", t, mode, x)


@pytest.mark.parametrize("source", [f32, f64])
@pytest.mark.parametrize("target", ["s32", "u32", "s64", "u64"])
@pytest.mark.parametrize(
    ("mode", "whole"), [("rzi", math.trunc), ("rni", round), ("rmi", math.floor), ("rpi", math.ceil)]
)
def test_conversions_to_integers_clamp_and_give_nvidias_answer_for_nan(mode, whole, target, source):
    width, (x,) = int(target[1:]), drawn(source)
    low = -(1 << width - 1) if target[0] == "s" else 0
    high = low + (1 << width) - 1
    for_nan = 1 << width - 1 if 64 in (width, source.width) else 0
    expected = [for_nan if v != v else whole(min(max(v, low), high)) % (1 << width) for v in x.tolist()]
    assert executed(f"cvt.{mode}.{target}.{source}", width, x) == expected


def signed(x, width):
    return x - (x >> width - 1 << width)


def field(a, position, length, width, extend):
    position, length = position & 255, length & 255
    fill = extend and length and a >> min(position + length - 1, width - 1) & 1
    inside = range(min(length, width - position))
    return sum((a >> position + n & 1 if n in inside else fill) << n for n in range(width))


def permuted(a, b, c):
    picked = [((b << 32 | a) >> 8 * (c >> 4 * n & 7) & 255, c >> 4 * n & 8) for n in range(4)]
    return sum(((byte >> 7) * 255 if sign else byte) << 8 * n for n, (byte, sign) in enumerate(picked))


# W is the width under test, and n an operand that is a count.
INTEGER_RULES = {
    "mul.hi.sW W W": lambda w, a, b: signed(a, w) * signed(b, w) >> w,
    "mad.hi.uW W W W": lambda w, a, b, c: (a * b >> w) + c,
    "shl.bW W n": lambda w, a, n: a << min(n, w),
    "shr.uW W n": lambda w, a, n: a >> min(n, w),
    "shr.sW W n": lambda w, a, n: signed(a, w) >> min(n, w),
    "brev.bW W": lambda w, a: int(f"{a:0{w}b}"[::-1], 2),
    "bfe.uW W n n": lambda w, a, p, n: field(a, p, n, w, False),
    "bfe.sW W n n": lambda w, a, p, n: field(a, p, n, w, True),
    "bfi.bW W W n n": lambda w, a, b, p, n: b ^ (b ^ a << (p & 255)) & (1 << (n & 255)) - 1 << (p & 255),
}
RULES_OF_32_BITS = {
    "prmt.b32 W W W": lambda w, *operands: permuted(*operands),
    "prmt.b32.f4e W W W": lambda w, a, b, c: permuted(a, b, (0x3210, 0x4321, 0x5432, 0x6543)[c % 4]),
    "dp2a.lo.u32.u32 W W W": lambda w, a, b, c: c + a % 65536 * (b % 256) + (a >> 16) * ((b >> 8) % 256),
    "dp2a.hi.s32.s32 W W W": lambda w, a, b, c: (
        c + signed(a % 65536, 16) * signed((b >> 16) % 256, 8) + signed(a >> 16, 16) * signed(b >> 24, 8)
    ),
    "shf.l.clamp.b32 W W n": lambda w, a, b, n: (b << 32 | a) << min(n, 32) >> 32,
    "shf.r.wrap.b32 W W n": lambda w, a, b, n: (b << 32 | a) >> n % 32,
    "bfind.u32 W": lambda w, a: a.bit_length() - 1,
    "bfind.shiftamt.u32 W": lambda w, a: 32 - a.bit_length() if a else -1,
    "cvt.sat.s8.s32 W": lambda w, a: min(max(signed(a, 32), -128), 127),
    "cvt.s32.s16 W": lambda w, a: signed(a & 0xFFFF, 16),
}


@pytest.mark.parametrize(
    ("form", "t"),
    [(form, t) for form in INTEGER_RULES for t in (u32, u64)] + [(f, u32) for f in RULES_OF_32_BITS],
)
def test_integer_instructions_follow_the_isa(form, t):
    opcode, *kinds = form.split()
    counts = np.array([*range(70), 255, 256, 259, 1 << 31, 0xFFFFFFFF], np.uint32)
    chance = np.random.default_rng(0)
    values = drawn(*[t] * kinds.count("W"))
    operands = [x[::4] for x in values] + [
        chance.choice(counts, len(values[0][::4])) for k in kinds if k == "n"
    ]
    rule = (INTEGER_RULES | RULES_OF_32_BITS)[form]
    expected = [
        rule(t.width, *case) & t.all_ones for case in zip(*[x.tolist() for x in operands], strict=True)
    ]
    assert executed(opcode.replace("W", str(t.width)), t.width, *operands) == expected


@pytest.mark.parametrize("name", ["add", "sub"])
def test_a_carry_passes_along_a_chain(name):
    a, b = drawn(u64, u64)
    code = "mov.b64 {{%x32_5, %x32_6}}, {1}; mov.b64 {{%x32_7, %x32_8}}, {2};"
    code += f"{name}.cc.u32 %x32_5, %x32_5, %x32_7; {name}c.cc.u32 %x32_6, %x32_6, %x32_8;"
    code += f"{name}c.u32 %x32_5, 0, 0; mov.b64 {{0}}, {{{{%x32_6, %x32_5}}}};"
    expected = [
        getattr(operator, name)(x, y) >> 32 & u64.all_ones
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    assert executed(code, 64, a, b) == expected


NAN, MINUS_ZERO, ONE, JUNK = 0x7FC00000, 0x80000000, 0x3F800000, 0xCDCDCDCD


@pytest.mark.parametrize(
    ("code", "operands", "expected"),
    [
        ("add.rn.f32", (NAN, ONE), 0x7FFFFFFF),
        ("neg.f32", (NAN + 1,), 0x7FFFFFFF),
        ("abs.f32", (NAN + 1,), 0x7FFFFFFF),
        ("min.f32", (NAN, ONE), ONE),
        ("max.NaN.f32", (ONE, NAN), 0x7FFFFFFF),
        ("min.f32", (0, MINUS_ZERO), MINUS_ZERO),
        ("max.f32", (0, MINUS_ZERO), 0),
        ("copysign.f32", (MINUS_ZERO, ONE), 0xBF800000),
        ("cvt.sat.f32.f32", (NAN,), 0),
        ("mul.rn.ftz.f32", (0x80000001, 0x7F000000), MINUS_ZERO),
        ("mul.rn.ftz.f32", (0x00800000, 0x3F000000), 0),
        ("sqrt.approx.f32", (0x40A00000,), 0x400F1BBC),  # of 5; the nearest ends in D
        ("div.u32", (7, 0), JUNK),
        ("rem.s32", (7, 0), JUNK),
        ("div.s32", (0x80000000, 0xFFFFFFFF), JUNK),
        ("mov.b32 {0}, %x32_8;", (0,), JUNK),
        (".shared .b32 cell; ld.shared.b32 {0}, [cell];", (0,), JUNK),
        (
            ".shared .b32 cell; mov.u32 %i, cell; add.u32 %i, %i, {1}; st.shared.b32 [%i+0x7FFFFFFC], 6;"
            "ld.shared.b32 {0}, [cell];",
            (0x80000004,),
            6,
        ),
        ("mov.b32 {0}, 1; setp.ne.f32 %p, {1}, {1}; @!%p mov.b32 {0}, 2;", (NAN,), 2),
        ("{{ .reg .b32 {1}; mov.b32 {1}, 9; }} mov.b32 {0}, {1};", (5,), 5),
    ],
)
def test_corners_and_what_the_isa_leaves_open(code, operands, expected):
    assert executed(code, 32, *[u32.from_bits(x) for x in operands]) == [expected]


def test_an_indexed_branch_parts_threads_many_ways():
    code = "T: .branchtargets A, B, C; brx.idx {1}, T; A: mov.b32 {0}, 10; bra.uni END;"
    code += "C: mov.b32 {0}, 30; bra.uni END; B: mov.b32 {0}, 20; END: "
    assert executed(code, 32, u32.from_bits([2, 0, 1, 2])) == [30, 10, 20, 30]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ret; tex.1d.v4.f32.s32 %i, %i;", "the instruction 'tex.1d.v4.f32.s32'"),
        ("div.rna.f32 %i, %i, %i;", "the instruction 'div.rna.f32'"),
        ("mov.u32 %i, %clock;", "operand '%clock'"),
        ("add.u32 %i, %i;", "these operands"),
        (".tex .u64 t;", "the declaration"),
        ("ld.global.u32 %i, [%at+64];", "past the end of a buffer"),
        ("ld.global.u32 %i, [%at+2];", "misaligned"),
        ("cvt.u32.u64 %i, %at; st.u32 [%i], 0;", "wild pointer"),
        (".shared .b32 cell[4]; st.shared.b32 [cell+16], 0;", "past the end of the shared 'cell'"),
        ("trap;", "trapped"),
    ],
)
def test_what_is_unknown_or_faulty_is_an_error(body, words):
    with pytest.raises(DeviceError, match=words):
        kernel_of(body).launch(np.zeros(64, np.uint8), [Span(0, 64)], Grid((1,), (1,)))

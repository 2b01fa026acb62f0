"""The op library against the specification, exact arithmetic and MPFR."""

import gmpy2
import numpy as np
import pytest
from op_ids import SCALAR_IDS

import conformance
from conformance.engine.implementation import DeviceImplementation
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import boundaries, operands_for
from conformance.ops.ir.evaluate import by_definition
from conformance.ops.ir.numbers import parse_bits
from conformance.ops.ir.types import F32, F64, TYPES, bits_of, canonical
from conformance.ops.ir.vocabulary import OPS
from conformance.ops.oracles.exact import exactly


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(bits_of(actual), bits_of(expected))


@pytest.mark.parametrize("op_id", SCALAR_IDS)
def test_meaning_definition_and_exact_arithmetic_agree(op_id):
    op = OPS[op_id]
    operands = operands_for(op.operands, 7, 1 << 15)
    assert_same_bits(by_definition(op, *operands), op(*operands))
    sample = [x[:: 3 if op.name == "fma" else 61] for x in operands]
    assert_same_bits(exactly(op, *sample), op(*sample))


@pytest.mark.parametrize("t", [F32, F64], ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "sqrt", "fma"])
def test_rounding_agrees_with_mpfr(name, t):
    op = OPS[f"{name}.{t}"]
    operands = operands_for(op.operands, 11, 20_000)
    with gmpy2.ieee(t.width), np.errstate(invalid="ignore"):
        cases = zip(*[map(gmpy2.mpfr, x.tolist()) for x in operands], strict=True)
        expected = np.array([float(getattr(gmpy2, name)(*case)) for case in cases], t.dtype)
    assert_same_bits(op(*operands), canonical(expected, t))


# Worked by hand from the specification: the corners where languages and devices disagree.
CORNERS = """
div.i32 -7 2 -3 | div.i32 5 0 -1 | div.u64 5 0 0xffffffffffffffff | div.i32 0x80000000 -1 0x80000000
rem.i32 -7 2 -1 | rem.u32 5 0 5 | rem.i64 0x8000000000000000 -1 0 | abs.i32 0x80000000 0x80000000
mul_hi.i32 -1 1 -1 | mul_hi.u32 0xffffffff 0xffffffff 0xfffffffe | add_sat.i32 2147483647 1 2147483647
sub_sat.u32 1 2 0 | sub_sat.i32 0 0x80000000 2147483647 | clz.u64 0 64 | ctz.i32 0 32 | shl.u32 1 33 2
shr.i32 -8 1 -4 | shr.i64 -1 -1 -1 | rotl.i32 0x80000001 1 3 | rotr.u32 1 1 0x80000000
reverse_bits.u32 6 0x60000000 | add.f32 -0 -0 -0 | add.f32 -0 0 0 | add.f32 0xffc00001 1 0x7fc00000
sub.f64 inf inf nan | sqrt.f32 -0 -0 | sqrt.f32 -1 nan | neg.f32 0x7f800001 0xff800001
abs.f32 0xffc00123 0x7fc00123 | copysign.f32 0x7f800001 -1 0xff800001 | min.f32 0 -0 -0 | max.f64 -0 0 0
min.f32 1 0xff800001 nan | min_num.f32 0x7f800001 1 1 | max_num.f32 0xffc00001 0x7f800001 nan
rint.f32 2.5 2 | round.f32 2.5 3 | round.f32 -0.49999997 -0 | ceil.f64 -0.5 -0 | ne.f32 nan nan true
select.f32 true 0x7f800001 0 0x7f800001 | to_i32.f32 nan 0 | to_u32.f64 -5 0 | to_i32.f64 -1e30 0x80000000
to_u64.f32 1e30 0xffffffffffffffff | to_u32.i64 -1 0xffffffff | to_u64.i32 -1 0xffffffffffffffff
to_f32.u64 0x8000008000000001 0x5f000001 | to_f32.i32 16777217 16777216 | to_f16.f32 65520 inf
to_f16.f32 65519 65504 | to_f16.f32 0xffc00001 0x7e00 | to_bf16.f32 0x3f818000 0x3f82
to_f32.f16 0x0001 0x1p-24 | to_f32.bf16 0xffc1 nan | to_f64.f32 0x7f800001 nan
mul_add.f32 0x3f800001 0x3f800001 0xbf800002 0 | fma.f32 0x3f800001 0x3f800001 0xbf800002 0x1p-46
fma.f64 0x1p1023 2 -0x1p1023 0x1p1023 | fma.f32 1e30 1e30 -inf -inf
"""


def test_the_corners_of_the_specification(backend):
    cases = [case.split() for line in CORNERS.split("\n") for case in line.split("|") if case]
    ops = [OPS[case[0]] for case in cases]
    device = DeviceImplementation(backend, list(dict.fromkeys(ops)))
    for op, (_, *operands, result) in zip(ops, cases, strict=True):
        arrays = [t.from_bits(parse_bits(word, t)) for word, t in zip(operands, op.operands, strict=True)]
        assert bits_of(device.apply(op, *arrays))[0] == parse_bits(result, op.result), (op, operands)


def test_the_generator_is_splitmix64():
    stream = Stream()
    stream._start = 1234567  # the seed of SplitMix64's customary known answers
    drawn = [*stream.bits(1).tolist(), *stream.bits(2).tolist()]
    assert drawn == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("t", TYPES.values(), ids=str)
def test_default_inputs_cross_every_pair_of_boundaries(t):
    a, b = (bits_of(x).tolist() for x in operands_for((t, t), 0, 1 << 17))
    assert {(x, y) for x in boundaries(t) for y in boundaries(t)} <= set(zip(a, b, strict=True))


def test_default_inputs_are_many_and_hold_ties_cancellations_and_subnormals():
    a, b, c = operands_for((F32,) * 3, 0, 1 << 17)
    assert len(np.unique(np.stack([bits_of(x) for x in (a, b, c)]), axis=1).T) >= 100_000
    with np.errstate(all="ignore"):
        exact = a.astype(np.float64) * b
        assert np.count_nonzero(bits_of(exact) & (2**29 - 1) == 2**28) > 100
        assert np.count_nonzero((a * b + c == 0) & (exact + c != 0)) > 1000
        assert np.count_nonzero((abs(a * b) > 0) & (abs(a * b) < 2.0**-126)) > 1000


@pytest.mark.parametrize("count", [1, 2, 5, 9, 100])
def test_inputs_come_in_the_number_asked_for(count):
    for types in {op.operands for op in OPS.values()}:
        assert [len(x) for x in operands_for(types, 0, count)] == [count] * len(types)


def test_seeds_and_blocks_give_other_inputs():
    keys = [(0, 0), (1, 0), (0, 1)]
    assert len({conformance.digest(operands_for((F32,), s, 999, b)[0]) for s, b in keys}) == 3

import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance.ops.ir.numbers import format_decimal, parse_bits
from conformance.ops.ir.types import BF16, BOOL, F16, F32, F64, I32, U32, U64


@pytest.mark.parametrize(
    ("text", "t", "bits"),
    [
        ("0X3F800000", F32, 0x3F800000),
        ("0x1", F32, 1),
        ("0x1p0", F32, 0x3F800000),
        ("-0x1.8P+1", F32, 0xC0400000),
        ("0x.8", F32, 0x3F000000),
        ("-0", F32, 0x80000000),
        ("+.5", F16, 0x3800),
        ("1.", BF16, 0x3F80),
        ("-INF", F64, 0xFFF0000000000000),
        ("NaN", F32, 0x7FC00000),
        ("1e999999999999", F32, 0x7F800000),
        ("-1e-999999999999", F32, 0x80000000),
        # Just above a tie of f32. Read as f64 first, it would land on the tie and round down.
        ("1.00000005960464477539062500000001", F32, 0x3F800001),
        ("1.000000059604644775390625", F32, 0x3F800000),
        ("-1", I32, 0xFFFFFFFF),
        ("1e3", U32, 1000),
        ("18446744073709551615", U64, 2**64 - 1),
        ("TRUE", BOOL, 1),
        ("0x00", BOOL, 0),
    ],
)
def test_spellings(text, t, bits):
    assert parse_bits(text, t) == bits


@pytest.mark.parametrize(
    ("text", "t", "cause"),
    [
        ("0x100000000", F32, "does not fit"),
        ("0x2", BOOL, "does not fit"),
        ("-0x1", I32, "cannot have a sign"),
        ("-1", U32, "outside u32"),
        ("2147483648", I32, "outside i32"),
        ("1.5", I32, "not a whole number"),
        ("nan", I32, "not a number"),
        ("1_000", U32, "not a number"),
        ("\u0661", U32, "not a number"),
        (".", F32, "not a number"),
        ("--1", F32, "not a number"),
        ("yes", BOOL, "true or false"),
        ("1" * 5000, F64, "2000 characters"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_refusals_name_the_cause(text, t, cause):
    with pytest.raises(ValueError, match=cause):
        parse_bits(text, t)


@given(st.floats(allow_nan=False))
def test_f64_reads_as_python_does(value):
    bits = int.from_bytes(struct.pack(">d", value))
    assert parse_bits(repr(value), F64) == bits
    assert math.isinf(value) or parse_bits(value.hex(), F64) == bits


@given(st.sampled_from([F16, BF16, F32, F64]), st.integers(0, 2**64 - 1))
def test_the_decimal_in_a_message_reads_back(t, bits):
    bits &= t.all_ones
    text = format_decimal(bits, t)
    if bits & (t.sign_bit - 1) > t.infinity_bits:
        assert text.endswith("nan")
    else:
        assert parse_bits(text, t) == bits

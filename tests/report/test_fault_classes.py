"""Each class is named from its evidence, and damage with no such evidence is not named."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lying_driver import lying_backend
from plans import results_of

from conformance import digest
from conformance.checks.tally import ArrayTally, Tally
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir.types import F32, TYPES, U32
from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.report.diagnosis import Output
from conformance.report.outcomes import Passed
from conformance.support.errors import DeviceError


def uniform(*shape):
    return (Stream("classes", shape).bits(int(np.prod(shape)), 24) / 2**23 - 1).astype("f4").reshape(shape)


A, B, TABLE, LINE = uniform(50, 41), uniform(41, 60), uniform(700, 33), uniform(3000)
PRODUCT, SUMS, AT = A @ B, TABLE.sum(axis=1), np.arange(3000)
WHOLE = Stream("classes").bits(3000, 20).astype("u4")
LARGE = Stream("large").bits(3000, 32).astype("u4")
ROW, COLUMN = np.indices(PRODUCT.shape)
TINY = np.ldexp(LINE, -(AT % 41))


def where(mask, wrong, right):
    return Output(F32, right, np.where(mask, wrong, right).astype("f4"))


def told(output):
    tally = Tally(output.type)
    tally.add_output(output)
    return tally.outcome()


def stencil(taps):
    return np.convolve(LINE, np.float32(taps), "same")


CASES = [
    ("uninitialised-accumulator", "the same 7", Output(F32, SUMS, SUMS + 7)),
    ("uninitialised-accumulator", "1 place(s) before", Output(U32, WHOLE, WHOLE.cumsum(dtype="u4"))),
    ("uninitialised-accumulator", "1 place(s) before", Output(U32, LARGE, LARGE.cumsum(dtype="u4"))),
    ("loop-count", "lacks the last 2 of its 33", Output(F32, SUMS, TABLE[:, :-2].sum(axis=1), (TABLE,))),
    ("loop-count", "repeats the first 1", Output(F32, SUMS, SUMS + TABLE[:, 0], (TABLE,))),
    ("loop-count", "just after its row", Output(F32, SUMS, SUMS + np.roll(TABLE[:, 0], -1), (TABLE,))),
    ("loop-count", "only one in 2 of", Output(F32, SUMS, TABLE[:, ::2].sum(axis=1), (TABLE,))),
    ("loop-count", "rank 3", Output(F32, PRODUCT, A[:, 3:] @ B[3:])),
    ("loop-count", "1 of them are left out", Output(F32, stencil([1, 2, 3]), stencil([1, 2, 0]), (LINE,))),
    ("loop-count", "the last 56", where(AT >= 2944, 0, LINE)),
    ("missing-barrier", "0-63 of every 128 give the values", where(AT % 128 < 64, np.roll(LINE, 128), LINE)),
    ("missing-barrier", "8 by 8 tile", where(ROW % 8 < COLUMN % 8, np.roll(PRODUCT, 8), PRODUCT)),
    ("race", "identical runs", Output(U32, WHOLE, WHOLE - WHOLE % 3, reruns=(WHOLE - WHOLE % 5,))),
    ("addressing", "5 place(s) later", Output(F32, LINE, np.roll(LINE, -5))),
    ("addressing", "transposed", Output(F32, PRODUCT, PRODUCT.T.reshape(PRODUCT.shape))),
    ("addressing", "factor read transposed", Output(F32, PRODUCT, A @ B.reshape(60, 41).T, (A, B))),
    ("addressing", "belongs elsewhere", Output(U32, AT.astype("u4"), AT[::-1].astype("u4"))),
    (
        "tile-seam",
        "rows 0 of every 12 and columns 0",
        where((ROW % 12 == 0) | (COLUMN % 12 == 0), 9, PRODUCT),
    ),
    (
        "tile-seam",
        "rows 0 of every 24",
        where(np.isin(ROW, [24, 48]) | np.isin(COLUMN, [24, 48]), 9, PRODUCT),
    ),
    ("tile-seam", "rows 23 of every 24", where(np.isin(ROW, [23, 47]), 9, PRODUCT)),
    ("tile-seam", "255 of every 256", where(AT % 256 == 255, 9, LINE)),
    ("warp-periodic", "lanes 7 of every 32", where(AT % 32 == 7, np.nextafter(LINE, 9), LINE)),
    ("overflow", "infinity", where(LINE > 0.5, np.inf, LINE)),
    ("overflow", "an input is 50", replace(where(LINE > 0.5, np.nan, LINE), inputs=(100 * LINE,))),
    ("nan-propagation", "are NaN", replace(where(LINE > 0.5, np.nan, LINE), inputs=(2 * LINE,))),
    ("nan-propagation", "are NaN", replace(where(LINE < 0, np.nan, LINE), inputs=(100 * LINE,))),
    ("overflow", "cut to 16 bits", Output(U32, WHOLE, WHOLE & 0xFFFF)),
    ("overflow", "stop at 65535", Output(U32, WHOLE, WHOLE.clip(0, 0xFFFF))),
    ("underflow", "became zero", Output(F32, TINY, TINY.astype("f2").astype("f4"))),
    ("nan-propagation", "are NaN where", where(ROW == 4, np.nan, PRODUCT)),
    ("nan-propagation", "are numbers where", Output(F32, np.where(LINE > 0, LINE, np.float32("nan")), LINE)),
    ("precision", "leading bits", Output(F32, SUMS, TABLE.astype("f2").astype("f4").sum(axis=1))),
    ("precision", "cut to 8 bits", Output(F32, abs(SUMS), (abs(SUMS).view("u4") & 0xFFFF0000).view("f4"))),
    ("outliers", "3 differ in a single bit", where(np.isin(AT, [5, 1100, 2741]), -LINE, LINE)),
    ("unknown", "", Output(F32, LINE, uniform(1, 3000)[0])),
    ("unknown", "", Output(F32, LINE, LINE * np.float32(1.001), (LINE,))),
    ("unknown", "", Output(F32, PRODUCT, PRODUCT * 2, (A, B))),
    ("unknown", "", Output(F32, PRODUCT, np.zeros_like(PRODUCT))),
    ("unknown", "", Output(U32, WHOLE % 64, WHOLE // 64 % 64)),
    ("unknown", "", where(LINE > 0.5, 0, LINE)),
    ("unknown", "", where(ROW == 31, 9, PRODUCT)),
    ("unknown", "", where(COLUMN == 0, 9, PRODUCT)),
    ("unknown", "", Output(F32, LINE[:1], LINE[1:2])),
]


@pytest.mark.parametrize(("name", "evidence", "output"), CASES, ids=[f"{c[0]} {c[1]}" for c in CASES])
def test_a_class_is_named_with_its_evidence_and_a_next_step(name, evidence, output):
    outcome = told(output)
    assert (outcome.status, outcome.diagnosis) == ("fail", name), outcome.message
    assert evidence in outcome.message and outcome.next_step


def test_runs_that_differ_only_by_rounding_are_no_race():
    runs = TABLE[:, ::-1].cumsum(axis=1)[:, -1], TABLE.cumsum(axis=1)[:, -1]
    assert told(Output(F32, SUMS, runs[0].copy(), reruns=runs[1:])).diagnosis in ("precision", "rounding")


def test_a_large_output_is_examined_where_it_is_wrong():
    expected = np.resize(LINE, 3 << 20)
    at = np.arange(len(expected))
    assert "lanes 9 of every 64" in told(where((at >> 20 == 2) & (at % 64 == 9), 5, expected)).message


def test_outputs_that_disagree_are_not_named():
    tally = Tally(F32)
    for wrong in (np.inf, np.nan):
        tally.add_output(where(LINE > 0.5, wrong, LINE))
    assert tally.outcome().diagnosis == "unknown"


def test_only_a_failure_is_run_again_and_it_stands_if_that_crashes():
    calls = []

    def crash():
        calls.append(1)
        raise DeviceError("crash", "it died")

    op = ARRAY_OPS["sum.f32"]
    tally = ArrayTally(op)
    tally.add([TABLE], op(TABLE), op(TABLE), rerun=crash)
    assert (calls, tally.outcome()) == ([], Passed(cases=len(TABLE), digest=digest(op(TABLE))))
    tally.add([TABLE], op(TABLE), op(TABLE) + 7, rerun=crash)
    assert (calls, tally.outcome().status) == ([1], "fail")


@settings(max_examples=150)
@given(
    st.sampled_from(list(TYPES.values())),
    st.sampled_from([(1,), (2,), (1, 9), (9, 1), (130,), (24, 40), (3, 4, 17)]),
    st.sampled_from([1, 2, 7, 32, 10_000]),
    st.sampled_from([0, 1, 3]),
    st.integers(0, 99),
)
def test_any_damage_to_any_type_fails_with_a_picture_and_no_warning(t, shape, step, terms, seed):
    size = int(np.prod(shape))
    (pool,) = operands_for((t,), 0, 4096)
    expected, other, table = (pool[Stream(seed, n).below(n * size, 4096)] for n in (1, 2, terms + 3))
    actual = expected.copy()
    actual[::step] = other[:size:step]
    actual.view(t.bits_dtype)[0] = expected.view(t.bits_dtype)[0] ^ 1
    known = (table, other[:size])[:terms], (other[size:].reshape(shape),) * (seed % 4 == 0)
    outcome = told(Output(t, expected.reshape(shape), actual.reshape(shape), *known))
    assert outcome.status == "fail" and outcome.picture.regions


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("(v_depth - (", "(v_depth - 1 - ("), "loop-count"),
        (("load_global_f32(b_start", "1.5f + load_global_f32(b_start"), "uninitialised-accumulator"),
    ],
)
def test_a_fault_planted_in_a_library_kernel_is_named_and_drawn(edit, name):
    with lying_backend(edit=edit) as backend:
        (result,) = results_of(backend, "parity", "gemm.f32")
    assert (result.status, result.diagnosis, result.picture.over) == ("fail", name, "output"), result.message

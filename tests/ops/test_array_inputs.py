"""An array op's inputs follow from its signature, and reach the sizes at which code changes its path."""

import numpy as np
import pytest

from conformance import UsageError, apply
from conformance.ops.inputs import arrays
from conformance.ops.inputs.array_sizes import accepted, plan_of, shapes_at
from conformance.ops.ir.types import F32, F64, I32, I64, U32
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.ops.library.protocol import DEFAULT_CASES


def op_of(signature, *operands, derived=None):
    return ArrayOp("unheard_of.f32", operands, F32, signature, None, None, derived)


def refuse(cause):
    raise ValueError(cause)


def in_blocks_of_32(x):
    return refuse("not whole blocks") if x.shape[-1] % 32 else {"blocks": x.shape[-1] // 32}


def top_k(x, k):
    return refuse("too few") if k.ndim or k > x.shape[-1] else {"k": int(k)}


UNKNOWN = [
    op_of("n ->", I32),
    op_of("n, n -> n", F32, I64),
    op_of(", n, n -> n", F64, F32, F32),
    op_of("n, -> n", F32, U32),
    op_of("rows inner, inner columns -> rows columns", I32, F32),
    op_of("m k, k -> m", F32, F32),
    op_of("n n -> n", F64),
    op_of("n -> n n", F32),
    op_of("n 3, 3 -> n", F32, F32),
    op_of("q d, t d, t e -> q e", F32, F32, F32),
    op_of("n -> blocks", F32, derived=in_blocks_of_32),
    op_of("n, -> k", F32, U32, derived=top_k),
    op_of("3 3, -> 3", F32, F32),
    op_of(", -> 2", F32, I32),
]


@pytest.mark.parametrize("op", UNKNOWN, ids=lambda op: op.signature)
def test_an_unknown_op_gets_inputs_that_fit_it(op):
    batches = [*op.parity_batches(1, DEFAULT_CASES), *arrays.law_batches(op, 1)]
    batches += [arrays.varied_batch(op, 1), arrays.drawn_batch(op, 1)]
    for batch in batches:
        assert [x.dtype for x in batch.operands] == [t.dtype for t in op.operands]
        assert op.shapes(batch.operands)[0] == (len(batch),) == (len(batch.patterns),)
    assert sum(map(len, batches)) > 200


@pytest.mark.parametrize("op", UNKNOWN[:-2], ids=lambda op: op.signature)
def test_each_axis_of_an_unknown_op_gets_long(op):
    every = [shapes_at(op, sizes) for sizes in accepted(op, plan_of(op).wide)]
    for place, axes in enumerate(op.axes[:-1]):
        for n, axis in enumerate(axes):
            lengths = {shapes[place][n] for shapes in every}
            least = 4096 if "n n" in op.signature else 16384 if axis == "inner" else 65537
            assert axis.isdigit() or ({256, 1024, 4096} <= lengths and max(lengths) >= least)


def test_an_op_that_takes_no_size_is_refused_and_not_passed():
    op = op_of("n ->", F32, derived=lambda x: refuse("never"))
    with pytest.raises(UsageError, match="refuses every size"):
        list(op.parity_batches(0, DEFAULT_CASES))


def test_more_cases_bring_more_sizes():
    def shapes(cases):
        batches = ARRAY_OPS["histogram.u32"].parity_batches(0, cases)
        return {(batch.operands[0].shape[1], int(batch.operands[1])) for batch in batches}

    assert arrays.COMMON_CASES == DEFAULT_CASES
    assert (65537, 3) in shapes(DEFAULT_CASES) - shapes(DEFAULT_CASES - 1)
    assert (4099, 65536) in shapes(arrays.WIDE_CASES) - shapes(arrays.WIDE_CASES - 1)
    assert max(shapes(arrays.LONGEST_CASES)) == ((1 << 24) + 2, 3)


def test_a_kernel_is_right_at_the_wide_sizes(opencl):
    op = ARRAY_OPS["conv2d.f32"]
    for batch in arrays.wide_batches(op, 0):
        actual = apply(op.id, *batch.operands, backend=opencl)
        assert np.array_equal(actual.view("u4"), op(*batch.operands).view("u4")), batch.describe(0)

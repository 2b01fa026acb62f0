"""Every built-in op by its id, scalar ops first."""

import copyreg

from conformance.ops.ir import wire
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import FLOATS, INTEGERS
from conformance.ops.ir.vocabulary import op_hint
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.ops.library.conversions import define_conversions
from conformance.ops.library.define import SCALAR_OPS
from conformance.ops.library.elementary import define_elementary_ops
from conformance.ops.library.floats import define_float_ops
from conformance.ops.library.integers import define_integer_ops
from conformance.ops.library.logic import define_bool_ops, define_comparisons
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.scalar import ScalarOp
from conformance.support.errors import UsageError, quoted

define_bool_ops()
for _type in (*INTEGERS, *FLOATS):
    (define_integer_ops if _type.is_integer else define_float_ops)(_type)
    define_comparisons(_type)
define_conversions()
define_elementary_ops()

ALL_OPS: dict[str, AnyOp] = {**SCALAR_OPS, **ARRAY_OPS}


def op_named(op_id: str) -> AnyOp:
    if not isinstance(op_id, str):
        raise UsageError(f"an op is named by its id, such as 'add.f32', not {quoted(op_id)}")
    if op_id not in ALL_OPS:
        raise UsageError(f"unknown op {quoted(op_id)}{op_hint(op_id, ALL_OPS)}")
    return ALL_OPS[op_id]


# Ops hold functions, which pickle cannot carry, so an op travels as its id.
copyreg.pickle(ScalarOp, lambda op: (op_named, (op.id,)))  # type: ignore[arg-type, return-value]
copyreg.pickle(ArrayOp, lambda op: (op_named, (op.id,)))  # type: ignore[arg-type, return-value]
copyreg.pickle(Program, lambda program: (wire.loads, (wire.dumps(program),)))

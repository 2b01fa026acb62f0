"""The IR and the op library. Private: the public names are those of `conformance` itself."""

from conformance.ops.arrays.library import define_array_ops
from conformance.ops.conversions import define_conversions
from conformance.ops.elementary import define_elementary_ops
from conformance.ops.floats import define_float_ops
from conformance.ops.integers import define_integer_ops
from conformance.ops.logic import define_bool_ops, define_comparisons
from conformance.ops.types import FLOATS, INTEGERS


def _define_library() -> None:
    define_bool_ops()
    for t in (*INTEGERS, *FLOATS):
        (define_integer_ops if t.is_integer else define_float_ops)(t)
        define_comparisons(t)
    define_conversions()
    define_elementary_ops()
    define_array_ops()


_define_library()

"""The ops that the specification asks for, and those whose laws pin them."""

from itertools import permutations

from conformance.laws.declared import laws_of
from conformance.ops.ir.vocabulary import OPS

SHARED = "add sub mul div neg min max eq ne lt le gt ge select"
INTEGER = (
    f"{SHARED} mul_hi rem add_sat sub_sat and or xor not popcount reverse_bits clz ctz shl shr rotl rotr"
)
FLOAT = f"{SHARED} sqrt mul_add fma min_num max_num floor ceil trunc rint round abs copysign is_nan"
SCALAR_IDS = sorted(
    {f"{name}.{t}" for name in INTEGER.split() for t in ("i32", "u32", "i64", "u64")}
    | {f"{name}.{t}" for name in FLOAT.split() for t in ("f32", "f64")}
    | {f"to_{a}.{b}" for a, b in permutations(("i32", "u32", "i64", "u64", "f32", "f64"), 2)}
    | {"abs.i32", "abs.i64", "and.bool", "or.bool", "xor.bool", "not.bool"}
    | {"to_f16.f32", "to_f16.f64", "to_bf16.f32", "to_f32.f16", "to_f32.bf16"}
    | {"as_u32.f32", "as_f32.u32", "as_u64.f64", "as_f64.u64"}
)
PINNED_OPS = [op for op in OPS.values() if "f64" in op.id or "f64" not in op.features]


def law_of(op_id, name):
    return next(law for law in laws_of(OPS[op_id]) if law.name == name)

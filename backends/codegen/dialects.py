"""How OpenCL C and CUDA C spell what the renderer needs.

An op's template is found by its id, then by `name.kind` of its type, then by its name alone. In it, {a} {b}
{c} are operands, {T} is their type, {U} its unsigned twin and {R} the result's type. A template that uses
an operand twice, or has a `return`, becomes a function.

In a vector template those types are vectors, and {M} is the mask that selects between results. A bool is a
32-bit lane of all ones or all zeros.

Some templates are detours round a driver's fault. `plain_ops` has what a programmer would write instead,
which is as fully defined and has the same right bytes.
"""

from dataclasses import dataclass

from conformance.ops.ir.types import FLOATS, NARROW_INTEGERS, TYPES

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INFIX |= _COMPARISONS

_COMMON = {name: f"({{a}} {symbol} {{b}})" for name, symbol in INFIX.items()} | {
    # Signed overflow is undefined in C, so signed arithmetic is done unsigned.
    "add.signed": "({T})(({U}){a} + ({U}){b})",
    "sub.signed": "({T})(({U}){a} - ({U}){b})",
    "mul.signed": "({T})(({U}){a} * ({U}){b})",
    "neg": "({T})(({U})0 - ({U}){a})",
    # The divisor is never -1, even in an arm that is not taken: Mesa folds MIN / -1 there, and crashes.
    # So the division stands in no arm, where an optimiser would see that its guard is needless.
    "div.signed": "{U} q = ({U})({a} / ({b} == 0 || {b} == -1 ? 1 : {b})), sign = ({U})0 - ({b} == -1); "
    "return ({T})(((q ^ sign) - sign) | (({U})0 - ({b} == 0)));",
    "rem.signed": "{b} == 0 ? {a} : {a} % ({b} == -1 ? 1 : {b})",
    "div.unsigned": "{b} == 0 ? ~({T})0 : {a} / {b}",
    "rem.unsigned": "{b} == 0 ? {a} : {a} % {b}",
    "not": "(~{a})",
    "not.bool": "(!{a})",
    # CUDA clamps a count that is too large, where OpenCL masks it.
    "shl": "({T})(({U}){a} << ({b} & {top_bit}))",
    "shr": "({a} >> ({b} & {top_bit}))",
    "select": "({a} ? {b} : {c})",
    "cast": "({R}){a}",
    # The built-in saturating conversions disagree about NaN.
    "saturate": "{a} != {a} ? ({R})0 : {a} >= {high} ? {highest} : {a} <= {low} ? {lowest} : ({R}){a}",
}
_MATH = {"sqrt": "{a}", "floor": "{a}", "ceil": "{a}", "trunc": "{a}", "rint": "{a}", "fma": "{a}, {b}, {c}"}
_COMMON |= {name: f"{name}({operands})" for name, operands in _MATH.items()}

# Given a literal NaN or infinity, PoCL 3.1 and 7.1 can leave the result undefined, or crash.
# So the built-ins see only values that may have a fraction.
_OPENCL_ROUNDINGS = {
    f"{name}.{t}": f"fabs({{a}}) < {all_whole} ? {name}({{a}}) : {{a}}"
    for name in ("floor", "ceil", "trunc", "rint")
    for t, all_whole in (("f32", "0x1p23f"), ("f64", "0x1p52"))
}

# For AVX-512, Intel's CPU runtime miscompiles a scalar `~` beside a minimum or a maximum. Compilers turn any
# other spelling back into `~`, so the mask of all ones comes from the size of the group, which is below 2^30.
_OPENCL_NOT = "({a} ^ (({T})(get_local_size(0) >> 30) - 1))"

_PLAIN_DIVISIONS = {
    "div.signed": "{b} == 0 ? ({T})-1 : {b} == -1 ? ({T})(({U})0 - ({U}){a}) : {a} / {b}",
    "rem.signed": "{b} == 0 ? {a} : {b} == -1 ? ({T})0 : {a} % {b}",
}
# These ops' definitions in the IR are detours too, so the plain lowering takes their templates.
DEFINED_AS_DETOURS = frozenset(
    f"{name}.{t}" for t in FLOATS for name in ("canonical", *(f"to_{n}" for n in NARROW_INTEGERS))
)

_SAFE_DIVISOR = "({b} == 0 || {b} == -1 ? ({T})1 : {b})"

# OpenCL C forbids casts between vectors, and a comparison's mask is as wide as its operands.
_OPENCL_VECTORS = {
    **{name: f"convert_{{R}}({{a}} {symbol} {{b}})" for name, symbol in _COMPARISONS.items()},
    **{
        f"{name}.signed": f"as_{{T}}(as_{{U}}({{a}}) {INFIX[name]} as_{{U}}({{b}}))"
        for name in ("add", "sub", "mul")
    },
    # Both arms of a vector `?:` are computed, so the divisor itself must be safe.
    "div.signed": "{b} == 0 ? ({T})-1 : {b} == -1 ? as_{T}(({U})0 - as_{U}({a})) : {a} / " + _SAFE_DIVISOR,
    "rem.signed": "{b} == 0 ? {a} : {a} % " + _SAFE_DIVISOR,
    "div.unsigned": "{b} == 0 ? ~({T})0 : {a} / ({b} == 0 ? ({T})1 : {b})",
    "rem.unsigned": "{b} == 0 ? {a} : {a} % ({b} == 0 ? ({T})1 : {b})",
    "neg": "as_{T}(({U})0 - as_{U}({a}))",
    "not": _COMMON["not"],
    "shl": "as_{T}(as_{U}({a}) << as_{U}({b} & {top_bit}))",
    "select": "(convert_{M}({a}) ? {b} : {c})",
    **{op_id: _COMMON[op_id.partition(".")[0]] for op_id in _OPENCL_ROUNDINGS},
    "cast": "convert_{R}({a})",
    "saturate": "convert_{M}({a} != {a}) ? ({R})0 : convert_{M}({a} >= {high}) ? {highest} "
    ": convert_{M}({a} <= {low}) ? {lowest} : convert_{R}({a})",
}


def _types(signed: tuple[str, ...], unsigned: tuple[str, ...]) -> dict[str, str]:
    """Spells every type, given the integers of 8 to 64 bits. A narrow float is held as its bits."""
    names = {"bool": "bool", "f32": "float", "f64": "double"}
    for width, *pair in zip((8, 16, 32, 64), signed, unsigned, strict=True):
        names[f"i{width}"], names[f"u{width}"] = pair
    return {name: names.get(name) or names[t.unsigned.name] for name, t in TYPES.items()}


@dataclass(frozen=True)
class Dialect:
    types: dict[str, str]
    ops: dict[str, str]
    plain_ops: dict[str, str]  # in place of those of `ops` that are detours
    literals: dict[str, str]  # by type, from the bits in hex
    indices: dict[str, str]
    atomics: dict[str, str]  # by `kind.width` or by width; {p} is the address and {v} the value
    feature_lines: dict[str, tuple[str, ...]]
    contraction_line: str  # {} is ON or OFF; empty where that is a compiler flag
    kernel: str
    function: str
    table: str
    global_pointer: str
    shared_pointer: str
    shared_array: str
    barrier: str
    vector_ops: dict[str, str] | None = None  # where they differ


OPENCL = Dialect(
    types=_types(("char", "short", "int", "long"), ("uchar", "ushort", "uint", "ulong")),
    ops=_COMMON
    | _OPENCL_ROUNDINGS
    | {
        "not": _OPENCL_NOT,
        "mul_hi": "mul_hi({a}, {b})",
        "popcount": "popcount({a})",
        "clz": "clz({a})",
        "reinterpret": "as_{R}({a})",
    },
    plain_ops=_PLAIN_DIVISIONS
    | {op_id: _COMMON[op_id.partition(".")[0]] for op_id in (*_OPENCL_ROUNDINGS, "not")}
    | {
        "canonical.f32": "{a} != {a} ? ({T})as_float(0x7fc00000u) : {a}",
        "canonical.f64": "{a} != {a} ? ({T})as_double(0x7ff8000000000000ul) : {a}",
    },
    literals={"u32": "{}u", "u64": "{}ul", "f32": "as_float({}u)", "f64": "as_double({}ul)"},
    indices={
        "global_id": "(uint)get_global_id(0)",
        "local_id": "(uint)get_local_id(0)",
        "group_id": "(uint)get_group_id(0)",
        "group_size": "(uint)get_local_size(0)",
        "group_count": "(uint)get_num_groups(0)",
    },
    atomics={"32": "atomic_{kind}({p}, {v})", "64": "atom_{kind}({p}, {v})"},
    feature_lines={
        "f64": ("#pragma OPENCL EXTENSION cl_khr_fp64 : enable",),
        "atomics64": (
            "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable",
            "#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable",
        ),
    },
    contraction_line="#pragma OPENCL FP_CONTRACT {}",
    kernel="__kernel",
    function="static inline",
    table="__constant",
    global_pointer="__global ",
    shared_pointer="__local ",
    shared_array="__local",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    vector_ops=_OPENCL_VECTORS,
)

CUDA = Dialect(
    types=_types(
        ("signed char", "short", "int", "long long"),
        ("unsigned char", "unsigned short", "unsigned", "unsigned long long"),
    ),
    ops=_COMMON
    | {f"{name}.f32": f"{name}f({operands})" for name, operands in _MATH.items()}
    | {
        "mul_hi.i32": "__mulhi({a}, {b})",
        "mul_hi.u32": "__umulhi({a}, {b})",
        "mul_hi.i64": "__mul64hi({a}, {b})",
        "mul_hi.u64": "__umul64hi({a}, {b})",
        "popcount": "({T})__popc{ll}(({U}){a})",
        "clz": "({T})__clz{ll}({a})",
        # Below sm_100, NVRTC folds a signalling NaN whose payload is all in its low bits to an infinity.
        "to_f32.f64": "{a} != {a} ? __uint_as_float(0x7fc00000u) : (float){a}",
        # The empty asm hides that the bits are a float's, on the way in and on the way out. Otherwise, for
        # sm_100 and later, NVRTC turns sign masks into float neg and abs, which leave a NaN's bits open.
        "as_f32.u32": 'asm("" : "+r"({a})); return __uint_as_float({a});',
        "as_f64.u64": 'asm("" : "+l"({a})); return __longlong_as_double((long long){a});',
        "as_u32.f32": '{R} bits = __float_as_uint({a}); asm("" : "+r"(bits)); return bits;',
        "as_u64.f64": '{R} bits = ({R})__double_as_longlong({a}); asm("" : "+l"(bits)); return bits;',
    },
    plain_ops=_PLAIN_DIVISIONS
    | {
        "canonical.f32": "{a} != {a} ? __uint_as_float(0x7fc00000u) : {a}",
        "canonical.f64": "{a} != {a} ? __longlong_as_double(0x7ff8000000000000ll) : {a}",
        "to_f32.f64": _COMMON["cast"],
        "as_f32.u32": "__uint_as_float({a})",
        "as_f64.u64": "__longlong_as_double((long long){a})",
        "as_u32.f32": "__float_as_uint({a})",
        "as_u64.f64": "({R})__double_as_longlong({a})",
    },
    literals={"u32": "{}u", "u64": "{}ull", "f32": "__uint_as_float({}u)"}
    | {"f64": "__longlong_as_double((long long){}ull)"},
    indices={
        "global_id": "(blockIdx.x * blockDim.x + threadIdx.x)",
        "local_id": "threadIdx.x",
        "group_id": "blockIdx.x",
        "group_size": "blockDim.x",
        "group_count": "gridDim.x",
    },
    # CUDA has signed 64-bit atomics only where the sign matters.
    atomics=dict.fromkeys(("32", "min.64", "max.64"), "atomic{Kind}({p}, {v})")
    | {"64": "atomic{Kind}((unsigned long long *)({p}), (unsigned long long){v})"},
    feature_lines={},
    contraction_line="",
    kernel='extern "C" __global__',
    function="static __device__ __forceinline__",
    table="static __device__ const",
    global_pointer="",
    shared_pointer="",
    shared_array="__shared__",
    barrier="__syncthreads();",
)

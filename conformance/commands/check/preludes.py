"""What each language's compiler declares before a file. The parser's library carries no headers."""

_INTEGERS = {"char": 8, "short": 16, "int": 32, "long": 64}
_SCALARS = [*_INTEGERS, *(f"u{name}" for name in _INTEGERS), "half", "float", "double"]
_WIDTHS = (2, 3, 4, 8, 16)
_MATH = ("E", "LOG2E", "LOG10E", "LN2", "LN10", "PI", "PI_2", "PI_4", "1_PI", "2_PI", "2_SQRTPI", "SQRT2")
_FLAGS = {
    "CLK_": "LOCAL_MEM_FENCE GLOBAL_MEM_FENCE IMAGE_MEM_FENCE",
    "CLK_ADDRESS_": "NONE CLAMP_TO_EDGE CLAMP REPEAT MIRRORED_REPEAT",
    "CLK_NORMALIZED_COORDS_": "FALSE TRUE",
    "FP_ILOGB": "0 NAN",
    "__opencl_c_": "images read_write_images 3d_image_writes generic_address_space subgroups "
    "work_group_collective_functions atomic_order_acq_rel atomic_order_seq_cst atomic_scope_device "
    "atomic_scope_all_devices named_address_space_builtins "
    "integer_dot_product_input_4x8bit integer_dot_product_input_4x8bit_packed",
    "cl_khr_subgroup_": "extended_types non_uniform_vote ballot non_uniform_arithmetic shuffle "
    "shuffle_relative clustered_reduce rotate",
}
_ENUMS = {
    "memory_scope": "work_item work_group device all_svm_devices sub_group all_devices",
    "memory_order": "relaxed consume acquire release acq_rel seq_cst",
}


def _constants() -> dict[str, object]:
    """Gives the limits of types. No float's value is ever looked at, so only its type is right."""
    values: dict[str, object] = {"CHAR_BIT": 8, "INFINITY": "1.0f", "NAN": "1.0f", "HUGE_VAL": "1.0"}
    for name, width in zip(("CHAR", "SHRT", "INT", "LONG"), _INTEGERS.values(), strict=True):
        most = (1 << width - 1) - 1
        values |= {f"{name}_MAX": most, f"{name}_MIN": f"(-{most} - 1)", f"U{name}_MAX": f"{2 * most + 1}u"}
    for name, letter, one in (("FLT", "_F", "1.0f"), ("DBL", "", "1.0"), ("HALF", "_H", "1.0h")):
        values |= {f"{name}_{limit}": one for limit in ("MAX", "MIN", "EPSILON")}
        values |= {f"{name}_{n}": 1 for n in ("DIG", "MANT_DIG", "MAX_EXP", "MIN_EXP", "RADIX")}
        values |= {f"M_{constant}{letter}": one for constant in (*_MATH, "SQRT1_2")}
    return values | {"MAXFLOAT": "1.0f", "HUGE_VALF": "1.0f", "NULL": 0}


_COMMON = [
    *(f"#define {name} {value}" for name, value in _constants().items()),
    *(f"typedef unsigned {name} u{name};" for name in _INTEGERS),
    "typedef unsigned long size_t, uintptr_t; typedef long ptrdiff_t, intptr_t;",
]
_OPENCL = [
    *_COMMON,
    "typedef uint cl_mem_fence_flags;",
    "#define CLK_FILTER_NEAREST 0x10\n#define CLK_FILTER_LINEAR 0x20\n#define ATOMIC_VAR_INIT(x) (x)",
    "int printf(constant const char *, ...);",
    *(f"#define {prefix}{name} 1" for prefix, names in _FLAGS.items() for name in names.split()),
    *(
        f"typedef enum {enum} {{ {', '.join(f'{enum}_{name}' for name in names.split())} }} {enum};"
        for enum, names in _ENUMS.items()
    ),
    *(f"typedef {t} {t}{n} __attribute__((ext_vector_type({n})));" for t in _SCALARS for n in _WIDTHS),
    # The selection sets this apart from a conversion, which libclang shows as the same kind of node.
    *(
        f"#define as_{t}{n}(...) __builtin_astype(_Generic(0, default: (__VA_ARGS__)), {t}{n})"
        for t in _SCALARS
        for n in ("", *_WIDTHS)
    ),
    "#define __opencl_subgroup_builtins 1\n#define cl_ext_float_atomics 1",
    *(f"#define __opencl_c_ext_fp{n}_{at}_atomic_add 1" for n in (32, 64) for at in ("global", "local")),
]
_OF_CUDA = "global device host constant shared managed forceinline noinline grid_constant"
_CUDA = [
    *_COMMON,
    "#define __CUDACC__ 1\n#define __CUDA_ARCH__ 900\n#define __launch_bounds__(...)\n#define __align__(n)",
    *(f"#define __{name}__" for name in _OF_CUDA.split()),
    *(f"typedef {t} int{n}_t; typedef u{t} uint{n}_t;" for t, n in _INTEGERS.items()),
    *(f"struct {t}{n} {{ {t} x, y, z, w; }};" for t in _SCALARS if t != "half" for n in (2, 3, 4)),
    *(
        f"struct __{t} {{ __{t}(); __{t}(float); operator float() const; }}; struct __{t}2 {{ __{t} x, y; }};"
        f"typedef __{t} {t}; typedef __{t}2 {t}2;"
        for t in ("half", "nv_bfloat16")
    ),
    "typedef uint3 dim3; extern const uint3 threadIdx, blockIdx, blockDim, gridDim; const int warpSize = 32;",
    "namespace std {} namespace cooperative_groups {}",
]
PRELUDES = {"opencl": "\n".join(_OPENCL), "cuda": "\n".join(_CUDA)}

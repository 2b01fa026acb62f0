"""The op of the library, and the function of the header, that does a built-in's job with fixed bytes."""

import re
from collections.abc import Sequence

from conformance.backends.codegen.header import FUNCTIONS
from conformance.commands.lower import lowered
from conformance.ops.library.table import SCALAR_OPS
from conformance.report.views.builtins import listed

# The built-ins whose op has another name.
_OPS = {
    "fabs": "abs",
    "fmin": "min_num",
    "fmax": "max_num",
    "mad": "mul_add",
    "mul24": "mul",
    "rotate": "rotl",
}
_OPS |= {"divide": "div", "recip": "div", "fdivide": "div", "isnan": "is_nan", "nearbyint": "rint"}
_OPS |= {"isequal": "eq", "isnotequal": "ne", "isless": "lt", "islessequal": "le"}
_OPS |= {"isgreater": "gt", "isgreaterequal": "ge", "popc": "popcount", "brev": "reverse_bits"}
_OPS |= {"popcll": "popcount", "brevll": "reverse_bits", "clzll": "clz", "umul24": "mul"}
_OPS |= {"hmax": "max_num", "hmin": "min_num", "hmax_nan": "max", "hmin_nan": "min", "rcp": "div"}
_OPS |= dict.fromkeys(("mulhi", "umulhi", "mul64hi", "umul64hi"), "mul_hi")
_OPS |= dict.fromkeys(("vload_half", "vloada_half", "half2float", "bfloat162float"), "to_f32")
_OPS |= {f"vstore{a}_half{mode}": "to_f16" for a in ("", "a") for mode in ("", "_rte")}
_OPS |= {"float2half": "to_f16", "float2half_rn": "to_f16", "double2half": "to_f16"}
_OPS |= {"float2bfloat16": "to_bf16", "float2bfloat16_rn": "to_bf16", "double2bfloat16": "to_bf16"}
_TYPES = {"char": "i8", "uchar": "u8", "short": "i16", "ushort": "u16", "int": "i32", "uint": "u32"}
_TYPES |= {"long": "i64", "ulong": "u64", "half": "f16", "float": "f32", "double": "f64"}
_CONVERSION = re.compile(rf"convert_({'|'.join(_TYPES)})(_sat)?(_rt[eznp])?")
_STEMS = {op.partition(".")[0] for op in SCALAR_OPS}
_OPS_NAMED = 3


def is_float(type_name: str) -> bool:
    return type_name[0] not in "iu"


def _stem(name: str, language: str, source: str) -> str:
    """Gives the name of the op that computes the same function of this type, if any could."""
    if conversion := _CONVERSION.fullmatch(name):
        target, saturates, mode = _TYPES[conversion[1]], conversion[2], conversion[3]
        if is_float(target):
            is_same = mode in (None, "_rte")
        else:  # the ops saturate floats, and wrap integers
            is_same = mode in (None, "_rtz") if is_float(source) else not saturates
        return f"to_{target}" * is_same
    plain = re.sub(r"^(?:native_|half_|fast_|__)", "", name)
    names = [plain]
    if language == "cuda":  # as in sinf, and in __hadd and hsin of halves; __hne is false beside a NaN
        names += [plain.removesuffix("f"), *[re.sub(r"^h2?(?!ne$)", "", plain)] * source.endswith("f16")]
    return next((stem for each in names if (stem := _OPS.get(each, each)) in _STEMS), "")


def replacement(name: str, language: str, types: Sequence[str], *, was_measured: bool = False) -> str:
    """Says which ops replace a built-in on operands of these types, or that none does."""
    ops = {t: op for t in types if (op := f"{_stem(name, language, t)}.{t}") in SCALAR_OPS}
    if not ops:
        return "no op of ours replaces it"
    first, *others = found = list(ops.values())
    stem = first.partition(".")[0]
    named = listed(found) if len(found) <= _OPS_NAMED else f"{first} and {len(others)} more of that name"
    words = f"our ops {named} replace it" if others else f"our op {named} replaces it"
    if lacking := [t for t in types if t not in ops]:
        words += f", but none does for {listed(lacking, 'or')}"
    if "f32" in ops and stem in FUNCTIONS:
        return f"{words}; for a float, use {FUNCTIONS[stem]} from {header_of(language)}"
    words += f"; `conformance lower {first} --target {language}` prints the code"
    if was_measured and re.search(rf"\b{re.escape(name)}\(", lowered(first, language)):
        words += f", which calls {name} too, so try it there with `conformance run --op {first}`"
    return words


def header_of(language: str) -> str:
    return f"the header that `conformance lower --header --target {language}` prints"

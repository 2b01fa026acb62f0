"""Reads kernels' names and parameters from source, so that a case's slip is not blamed on a driver."""

import re
from typing import NamedTuple

from conformance.ops.ir.types import TYPES, Type

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|__launch_bounds__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_HEADS = {
    "opencl": re.compile(r"\b(?:__)?kernel\s+void\s+(\w+)\s*\(([^()]*)\)\s*\{"),
    "cuda": re.compile(r'\bextern\s+"C"\s+__global__\s+void\s+(\w+)\s*\(([^()]*)\)\s*\{'),
}
FORMS = {"opencl": "kernel void NAME(...) {", "cuda": 'extern "C" __global__ void NAME(...) {'}

_QUALIFIERS = {"global", "constant", "local", "private", "const", "volatile", "restrict", "signed"}
_SCALARS = {"half": "f16", "float": "f32", "double": "f64", "unsigned": "u32"}
for _name, _width in (("char", 8), ("short", 16), ("int", 32), ("long", 64), ("longlong", 64)):
    _SCALARS |= {_name: f"i{_width}", f"u{_name}": f"u{_width}", f"unsigned{_name}": f"u{_width}"}


class KernelParameter(NamedTuple):
    name: str
    is_pointer: bool
    is_local: bool
    type: Type | None  # None for a struct or a typedef
    lanes: int


def without_comments(text: str) -> str:
    """Blanks the comments, and keeps the lines' numbers."""
    return _COMMENT_OR_STRING.sub(lambda x: x[0] if x[0][0] == '"' else " " + "\n" * x[0].count("\n"), text)


def kernels_in(text: str, language: str) -> dict[str, list[KernelParameter]]:
    code = _ATTRIBUTE.sub(" ", without_comments(text))
    return {
        name: [_parameter(part) for part in listed.split(",") if part.strip() not in ("", "void")]
        for name, listed in _HEADS[language].findall(code)
    }


def _parameter(text: str) -> KernelParameter:
    *words, name = re.findall(r"\w+", text.partition("[")[0]) or [""]
    words = [word.strip("_") for word in words]
    spelled = "".join(word for word in words if word not in _QUALIFIERS)
    known = re.fullmatch(r"([a-z]+)(2|3|4|8|16)?", spelled)
    t = TYPES[_SCALARS[known[1]]] if known and known[1] in _SCALARS else None
    lanes = int(known[2] or 1) if known and t else 1
    return KernelParameter(name, "*" in text or "[" in text, "local" in words, t, lanes)

"""The correctly rounded functions as a header, for users' own OpenCL C and CUDA C."""

from dataclasses import replace

from conformance.backends.dialects import DIALECTS
from conformance.backends.render import Unit
from conformance.ops.elementary.definitions import DEFINITIONS
from conformance.ops.registry import INTERNAL_OPS, OPS

FUNCTIONS = {name: f"cr_{name}" for name in DEFINITIONS}

# nvcc contracts by default and has no pragma against it, but it never contracts these.
_NEVER_FUSED = {"cuda": {f"{name}.f64": f"__d{name}_rn({{a}}, {{b}})" for name in ("add", "sub", "mul")}}
_NEEDS = {
    "opencl": "It turns contraction off for the rest of the file. Build without -cl-fast-relaxed-math,\n"
    "// -cl-mad-enable and -cl-denorms-are-zero.",
    "cuda": "Build without --use_fast_math and --ftz=true.",
}
HEADER_TARGETS = tuple(_NEEDS)


def render_header(target: str) -> str:
    dialect = DIALECTS[target]
    unit = Unit(replace(dialect, ops=dialect.ops | _NEVER_FUSED.get(target, {})), 1)
    for name, function in FUNCTIONS.items():
        value = unit.call(INTERNAL_OPS["canonical.f32"], unit.call(OPS[f"{name}.f32"], "x"))
        unit.function(function, "float", "float x", [f"return {value};"])
    opening = [
        f"// Written by `conformance lower --header --target {target}`.",
        f"// Correctly rounded functions of a float: {', '.join(FUNCTIONS.values())}.",
        f"// They compute in double. {_NEEDS[target]}",
        "#ifndef CONFORMANCE_MATH_H\n#define CONFORMANCE_MATH_H",
        dialect.contraction_line.format("OFF"),
        *dialect.feature_lines.get("f64", ()),
    ]
    return "\n\n".join(["\n".join(filter(None, opening)), *unit.definitions.values(), "#endif"]) + "\n"

"""The correctly rounded functions as a header, for users' own OpenCL C and CUDA C."""

from dataclasses import replace

from conformance.backends.codegen.languages import DIALECTS, LANGUAGES
from conformance.backends.codegen.render import Unit
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS
from conformance.ops.library.elementary.definitions import DEFINITIONS

FUNCTIONS = {name: f"cr_{name}" for name in DEFINITIONS}


def render_header(target: str) -> str:
    language, dialect = LANGUAGES[target], DIALECTS[target]
    unit = Unit(replace(dialect, ops={**dialect.ops, **language.header_ops}), 1)
    for name, function in FUNCTIONS.items():
        value = unit.call(INTERNAL_OPS["canonical.f32"], unit.call(OPS[f"{name}.f32"], "x"))
        unit.function(function, "float", "float x", [f"return {value};"])
    opening = [
        f"// Written by `conformance lower --header --target {target}`.",
        f"// Correctly rounded functions of a float: {', '.join(FUNCTIONS.values())}.",
        f"// They compute in double. {language.header_needs}",
        "#ifndef CONFORMANCE_MATH_H\n#define CONFORMANCE_MATH_H",
        dialect.contraction_line.format("OFF"),
        *dialect.feature_lines.get("f64", ()),
    ]
    return "\n\n".join(["\n".join(filter(None, opening)), *unit.definitions.values(), "#endif"]) + "\n"

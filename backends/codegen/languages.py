"""Everything that differs between the languages that programs are lowered to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from conformance.backends.codegen.dialects import CUDA, OPENCL, Dialect
from conformance.backends.codegen.render import render
from conformance.backends.codegen.wgsl import render_wgsl
from conformance.ops.ir.nodes import Program


@dataclass(frozen=True)
class Language:
    name: str  # as `--target` and a plug-in give it
    title: str
    suffix: str
    # A C language has a dialect. With that come the header, `--loosen fma` and `check` on users' files.
    dialect: Dialect | None = None
    own_renderer: Callable[[Program], str] = str  # for a language with no dialect
    header_needs: str = ""  # what the header asks of the build that includes it
    header_ops: Mapping[str, str] = field(default_factory=dict)  # that the header spells in another way
    strict_builds: Mapping[str, str] = field(default_factory=dict)  # how a user turns each loosening off
    passes_local_memory: bool = False  # as an argument of the kernel

    def render(self, program: Program, *, contract: bool = False, width: int = 1) -> str:
        if self.dialect:
            return render(program, self.dialect, contract=contract, width=width)
        return self.own_renderer(program)


_LANGUAGES = (
    Language(
        "opencl",
        "OpenCL C",
        ".cl",
        OPENCL,
        header_needs="It turns contraction off for the rest of the file. Build without "
        "-cl-fast-relaxed-math,\n// -cl-mad-enable and -cl-denorms-are-zero.",
        strict_builds={
            "fma": "write #pragma OPENCL FP_CONTRACT OFF, as it is on by default",
            "ftz": "build without -cl-denorms-are-zero",
            "fast-math": "build without -cl-fast-relaxed-math",
        },
        passes_local_memory=True,
    ),
    Language(
        "cuda",
        "CUDA C",
        ".cu",
        CUDA,
        header_needs="Build without --use_fast_math and --ftz=true.",
        # nvcc contracts by default and has no pragma against it, but it never contracts these.
        header_ops={f"{name}.f64": f"__d{name}_rn({{a}}, {{b}})" for name in ("add", "sub", "mul")},
        strict_builds={
            "fma": "build with --fmad=false",
            "ftz": "build with --ftz=false",
            "fast-math": "build without --use_fast_math",
        },
    ),
    Language("wgsl", "WGSL", ".wgsl", own_renderer=render_wgsl),
)
LANGUAGES = {language.name: language for language in _LANGUAGES}
DIALECTS = {language.name: language.dialect for language in _LANGUAGES if language.dialect}

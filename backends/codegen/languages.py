"""Everything that differs between the languages that programs are lowered to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from conformance.backends.codegen.dialects import CUDA, OPENCL, Dialect
from conformance.backends.codegen.header_forms import CUDA_HEADER, OPENCL_HEADER, HeaderForm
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
    own_renderer: Callable[..., str] = str  # for a language with no dialect
    header: HeaderForm | None = None
    strict_builds: Mapping[str, str] = field(default_factory=dict)  # how a user turns each loosening off
    passes_local_memory: bool = False  # as an argument of the kernel

    def render(
        self, program: Program, *, contract: bool = False, width: int = 1, detours: bool = True
    ) -> str:
        if self.dialect:
            return render(program, self.dialect, contract=contract, width=width, detours=detours)
        return self.own_renderer(program, detours=detours)


_LANGUAGES = (
    Language(
        "opencl",
        "OpenCL C",
        ".cl",
        OPENCL,
        header=OPENCL_HEADER,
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
        header=CUDA_HEADER,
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

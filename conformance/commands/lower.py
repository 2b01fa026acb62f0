"""The generated code of an op or a program, for people to read."""

from collections.abc import Sequence

from conformance.backends.codegen.header import render_header
from conformance.backends.codegen.languages import DIALECTS, LANGUAGES
from conformance.backends.cuda.nvrtc import DEFAULT_ARCHITECTURE, compile_cuda, nvrtc_flags
from conformance.backends.interface import Options, check_choice
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.validate import validate
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.table import op_named
from conformance.support.errors import Unsupported, UsageError

HEADER = (
    "header"  # in place of an op: the correctly rounded functions and the exact sum, for users to include
)


def lowered(
    subject: str | Program,
    target: str,
    loosen: Sequence[str] = (),
    *,
    without_f64: bool = False,
    detours: bool = True,
) -> str:
    check_choice("--target", target, [*LANGUAGES, "ptx"])
    options = Options(loosen=tuple(loosen))
    if isinstance(subject, str) and subject == HEADER:
        check_choice("for the header, --target", target, list(DIALECTS))
        if loosen:
            raise UsageError("the header has no loosened form; give --loosen to `check` instead")
        if not detours:
            raise UsageError("the header has no form without detours, since it must be right on every driver")
        return render_header(target, without_f64=without_f64)
    if isinstance(subject, Program):
        validate(program := subject)
    else:
        op = op_named(subject)
        if isinstance(op, ArrayOp):
            # Each kernel is a source file of its own.
            return "\n".join(
                f"// {op.id}: kernel {n} of {len(op.programs)}\n"
                + lowered(each, target, loosen, without_f64=without_f64, detours=detours)
                for n, each in enumerate(op.programs, 1)
            )
        (program,) = op.programs
    if without_f64 and "f64" in (program := program.for_features(())).features:
        raise UsageError(f"--without-f64: {program.name} holds f64 values, so it has no form without them")
    language = LANGUAGES["cuda" if target == "ptx" else target]
    if options.loosen and not language.dialect:
        raise UsageError(f"--loosen cannot change {language.title}, which has no pragma for it")
    try:
        source = language.render(program, contract="fma" in options.loosen, detours=detours)
    except Unsupported as error:
        raise UsageError(f"--target {target} cannot express {program.name}: {error}") from None
    return (
        compile_cuda(source, nvrtc_flags(DEFAULT_ARCHITECTURE, options.loosen)).ptx
        if target == "ptx"
        else source
    )

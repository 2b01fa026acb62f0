"""The allow-list for PTX: instructions whose result is the same on every NVIDIA GPU.

PTX is audited rather than machine code, where even a strict division expands to fused and flushing steps.
"""

import re
from collections.abc import Iterable

from conformance.ops.ir import nodes as ir

FLOAT_ATOMIC = "adds floats in an order that timing decides"

_INTEGER = r"[bsu](8|16|32|64)"
_FLOAT = r"f(32|64)"
_SCOPE = r"(\.relaxed)?(\.(cta|gpu|sys))?"

_ALLOWED = re.compile(
    "|".join(
        (
            r"(bra|brx\.idx|ret|call)(\.uni)?|bar\.sync|barrier\.sync(\.aligned)?",
            rf"(mov|selp)\.(pred|{_INTEGER}|{_FLOAT})",
            rf"(ld|st)(\.(param|global|shared|local|const))?(\.nc)?(\.v[24])?\.({_INTEGER}|{_FLOAT})",
            r"cvta(\.to)?\.(global|shared|local|const)\.u64",
            rf"(atom|red){_SCOPE}(\.(global|shared))?\.(add|min|max|and|or|xor)\.{_INTEGER}",
            rf"(and|or|xor|not)\.(pred|{_INTEGER})",
            rf"(add|sub|div|rem|abs|neg|min|max|(mul|mad)\.(lo|hi|wide))\.{_INTEGER}",
            rf"(shl|shr|shf\.[lr]\.(wrap|clamp)|popc|clz|brev|bfe|bfi|bfind(\.shiftamt)?|prmt)\.{_INTEGER}",
            r"prmt\.b32\.f4e|(dp2a\.(lo|hi)|dp4a)\.[su]32\.[su]32",
            rf"setp\.(eq|ne|lt|le|gt|ge|lo|ls|hi|hs)\.{_INTEGER}",
            rf"cvt(\.sat)?\.{_INTEGER}\.{_INTEGER}",
            rf"(add|sub|mul|div|sqrt|rcp)\.rn\.{_FLOAT}",
            # These leave a NaN's bits open, as all float arithmetic does; the lowering makes them canonical.
            rf"(neg|abs|(min|max)(\.NaN)?|copysign)\.{_FLOAT}",
            rf"setp\.((eq|ne|lt|le|gt|ge)u?|num|nan)\.{_FLOAT}",
            rf"cvt\.f64\.f32|cvt\.rn\.f32\.f64|cvt\.rn\.{_FLOAT}\.{_INTEGER}",
            rf"cvt\.r[nzmp]i\.({_FLOAT}|{_INTEGER})\.{_FLOAT}",
        )
    )
)

# What the compiler makes of an atomic whose literal decides the result, such as `or` with all ones.
_EXCHANGE = re.compile(rf"atom{_SCOPE}(\.(global|shared))?\.exch\.b(32|64)")

# The first that matches explains a refusal, and names its kind.
_CAUSES = (
    (r".*\.(approx|full)\b.*", "fast-math", "is an approximation"),
    (r".*\.ftz\b.*", "ftz", "flushes subnormals to zero"),
    (rf"(fma|mad)\..*{_FLOAT}", "fma", "fuses where the program does not ask for it"),
    (r"(add|sub|mul)(\.sat)?\.b?f(16|32|64)(x2)?", "fma", "lacks .rn, so the assembler may fuse it"),
    (
        r"(atom|red|cp\.reduce|multimem\.red)\..*f(16|32|64).*",
        "float-atomic",
        FLOAT_ATOMIC,
    ),
    (r".*", "unknown", "is not on the allow-list"),
)


def refused(opcodes: Iterable[str], program: ir.Program) -> list[str]:
    """Lists those of a program's PTX opcodes that must not be there."""
    roots = [root for statement in ir.statements(program.body) for root in ir.expressions(statement)]
    asked = {f"fma.rn.{op.type}" for op in _ops_within(roots, set()) if op.name == "fma"}
    kinds = {statement.kind for statement in ir.statements(program.body) if isinstance(statement, ir.Atomic)}
    patterns = [_ALLOWED, _EXCHANGE] if kinds & {"and", "or", "min", "max"} else [_ALLOWED]
    return [code for code in opcodes if code not in asked and not any(p.fullmatch(code) for p in patterns)]


def _ops_within(roots: list[ir.Expr], found: set[ir.Op]) -> set[ir.Op]:
    for node in ir.postorder(*roots):
        if isinstance(node, ir.Apply) and node.op not in found:
            found.add(node.op)
            if node.op.body is not None:
                _ops_within([node.op.body], found)
    return found


def cause_of(opcode: str) -> tuple[int, str, str]:
    """Gives a refused opcode's rank, where 0 is the gravest, its kind, and what it does wrong."""
    return next((n, kind, why) for n, (form, kind, why) in enumerate(_CAUSES) if re.fullmatch(form, opcode))


def explain(opcodes: Iterable[str], architecture: str) -> tuple[str, str]:
    """Gives the kind of the gravest of these refused opcodes, and a sentence about them all."""
    causes = {opcode: cause_of(opcode) for opcode in opcodes}
    _, kind, _ = min(causes.values())
    return kind, f"for {architecture}, " + "; ".join(
        f"{opcode} {why}" for opcode, (*_, why) in causes.items()
    )

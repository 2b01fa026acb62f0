"""The audit of a user's kernel, which may hold any instruction whose result the ISA fixes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from conformance.backends.cuda.ptx.dataflow import written_by
from conformance.backends.cuda.ptx.fusing import UNROUNDED, pairs_in
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction, opcodes_in, parse
from conformance.support.errors import DeviceError

# Instructions by their first word. The assembler has refused any illegal form.
_CONTROL = "bra brx call ret exit trap nanosleep griddepcontrol setmaxnreg alloca stacksave stackrestore"
_MEMORY = (
    "mov ld ldu st cp cvta isspacep mapa getctarank prefetch prefetchu applypriority createpolicy tensormap "
    "ldmatrix stmatrix movmatrix atom red"
)
_TOGETHER = "bar barrier mbarrier membar fence shfl vote match redux activemask elect mma wmma wgmma"
_ARITHMETIC = (
    "add addc sub subc mul mad madc mul24 mad24 fma div rem sqrt rcp sad dp2a dp4a abs neg min max copysign "
    "and or xor not cnot lop3 shl shr shf popc clz bfind fns brev bfe bfi bmsk szext prmt "
    "set setp selp slct testp cvt vshl vshr vmad"
)
_FIXED = {*f"{_CONTROL} {_MEMORY} {_TOGETHER} {_ARITHMETIC}".split()}
_FIXED |= {
    f"v{name}{n}" for name in ("add", "sub", "avrg", "absdiff", "min", "max", "set") for n in ("", 2, 4)
}
# The forms of those that approximate, flush, round at random, or add floats as they come.
_OPEN = re.compile(r".*\.(approx|full|ftz|rs)\b.*|(atom|red|cp\.reduce)\b(?=.*\.add\b).*\.b?f(16|32|64).*")

_ON_TENSOR_CORES = re.compile(r"(?:mma|wmma\.mma|wgmma\.mma_async)\..*\.f(?:16|32|64)\b.*")

# NVIDIA's exact routines that start from an approximation and then correct it, each known by the
# instructions that its value flows through: two ways of fmodf, remainderf and remquof, and 128-bit division.
_CORRECTED = re.compile(
    r"rcp.approx.ftz.f32 (fma|mul).rn.f32 (fma.rn.f32 ){3}fma.rz.f32 cvt.rzi.f32.f32 fma.rn.f32 "
    r"|div.approx.f32 cvt.rzi.f32.f32 (fma|sub).rn.f32 setp.lt.u32 setp.[lg]t.u32 "
    r"((add.rn|setp.lt|selp).f32 ){5}setp.ltu.f32 add.rn.f32 "
    r"(fma|add).rn.f32 setp.ge.f32 add.rn.f32 selp.f32 "
    r"|rcp.approx.f32 shl.b32 add.s32 mul.hi.u32 cvt.u64.u32 mul.wide.u32 add.s64 add.s64 (neg|sub).s64 "
)
_LONGEST_CORRECTION = 120  # in instructions


class Audited(NamedTuple):
    refused: list[Instruction]
    on_tensor_cores: list[Instruction]  # that multiply floats
    unread: str = ""  # why it is not known whether a product can be fused


def audited(ptx: str, *, contracts: bool, is_ptx: bool) -> Audited:
    """Audits a kernel. Where the build `contracts`, no `fma` of f32 or f64 is known to be the user's.

    A strict build keeps the assembler from fusing f32 and f64 in a PTX file, as it does in a source.
    """
    unread = ""
    try:
        functions = list(parse(ptx).functions.values())
    except DeviceError as error:
        opcodes = opcodes_in(ptx)
        functions = [Function([], [], instructions=[Instruction(opcode, "") for opcode in opcodes])]
        unread = str(error) * any(
            code.startswith("mul") and bool(UNROUNDED.fullmatch(code)) for code in opcodes
        )
    return Audited(
        [found for function in functions for found in _refused(function, contracts, is_ptx)],
        [i for function in functions for i in function.instructions if _ON_TENSOR_CORES.fullmatch(i.opcode)],
        unread,
    )


def _refused(function: Function, contracts: bool, is_ptx: bool) -> Iterator[Instruction]:
    pairs = [pair for pair in pairs_in(function) if contracts or not is_ptx or "f16" in pair.type]
    fusible = {at for pair in pairs for at in (pair.chain[0], pair.sum)}
    for at, instruction in enumerate(function.instructions):
        opcode = instruction.opcode
        if (
            at in fusible
            or opcode.partition(".")[0] not in _FIXED
            or (contracts and re.fullmatch(r"fma\..*\.f(32|64)", opcode))
            or (_OPEN.fullmatch(opcode) and not _is_corrected(function, at))
        ):
            yield instruction


def _is_corrected(function: Function, at: int) -> bool:
    first, *later = function.instructions[at : at + _LONGEST_CORRECTION]
    if not first.opcode.startswith(("rcp.approx", "div.approx")):
        return False
    reached, path = set(written_by(first)), f"{first.opcode} "
    for instruction in later:
        written = written_by(instruction)
        if reached.intersection(NAME.findall(instruction.operands)[len(written) :]):
            reached.update(written)
            path += f"{instruction.opcode} " * (not instruction.opcode.startswith("mov."))
    return bool(_CORRECTED.match(path))

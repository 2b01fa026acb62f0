"""The source text that calls built-ins: by their plain names, with none of the lowering's precautions."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from conformance.commands.builtins.cases import BLOCK, CONSTANT_BLOCKS, GROUP_SIZE, UNIT
from conformance.commands.builtins.function import WIDTHS, Builtin, Operands
from conformance.ops.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    FP8S,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Array,
    Type,
    bits_of,
)
from conformance.ops.oracles.formats import widened

ENTRY = "calls"
INPUTS, OUTPUTS = "abc", "opq"

Form = Literal["memory", "singly", "literals", "constants"]
FORMS: dict[Form, str] = {
    "memory": "from memory",
    # A CPU's compiler runs a whole group in one vector, and a group of one by other code.
    "singly": "from memory, in groups of one thread",
    "literals": "from literals",
    "constants": "with literals after the first operand",
}
_CALLS_WITH_LITERALS = {1: 24, 2: 6, 3: 4, 4: 4, 8: 2, 16: 1}  # by width
_CALLS_WITH_CONSTANTS = {1: CONSTANT_BLOCKS, 2: 2, 3: 2, 4: 3, 8: 2, 16: 1}
_CASES_RUN_SINGLY = 4 * UNIT


class Spelling(NamedTuple):
    """What differs between the languages."""

    types: dict[Type, str]
    kernel: str  # what comes before a kernel's name
    space: str  # and before a pointer's type
    thread: str  # the global id
    scalar: Callable[[Type, Array], str]  # a literal, of an array with one element
    vector: str  # of {type} and {lanes}
    enabling: dict[Type, str]  # the line that a file needs to compute in a type


def _opencl_scalar(t: Type, value: Array) -> str:
    name, bits = _OPENCL_TYPES[t], int(bits_of(value)[0])
    if not t.is_float:
        return f"({name}){value[0]}{'UL' * (t is U64)}" if value[0] != I64.min else "LONG_MIN"
    number = float(widened(t, value)[0])
    if t is F16 or number != number:
        return f"as_{name}(({_OPENCL_TYPES[t.unsigned]}){bits:#x})"
    if np.isinf(number):
        return f"({name}){'-' * (number < 0)}INFINITY"
    return hexadecimal(number) + "f" * (t is F32)


def hexadecimal(number: float) -> str:
    digits, _, exponent = number.hex().partition("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}"


def _cuda_scalar(t: Type, value: Array) -> str:
    bits = int(bits_of(value)[0])
    if t.kind == "half":
        return f"__ushort_as_{'half' if t is F16 else 'bfloat16'}({bits:#x})"
    if t.kind != "float":
        return f"({_CUDA_TYPES[t]}){bits:#x}"
    if np.isfinite(value[0]):
        return hexadecimal(float(value[0])) + "f" * (t is F32)
    return f"__uint_as_float({bits:#x})" if t is F32 else f"__longlong_as_double((long long){bits:#x})"


_CUDA_TYPES = {I8: "signed char", U8: "unsigned char", I16: "short", U16: "unsigned short", I32: "int"}
_CUDA_TYPES |= {U32: "unsigned", I64: "long long", U64: "unsigned long long", F32: "float", F64: "double"}
_CUDA_TYPES |= {F16: "__half", BF16: "__nv_bfloat16", **dict.fromkeys(FP8S, "char")}
_CUDA_HEADERS = {F16: "fp16", BF16: "bf16", **dict.fromkeys(FP8S, "fp8")}
_OPENCL_TYPES = {I8: "char", U8: "uchar", I16: "short", U16: "ushort", I32: "int", U32: "uint"}
_OPENCL_TYPES |= {I64: "long", U64: "ulong", F16: "half", F32: "float", F64: "double"}
SPELLINGS = {
    "opencl": Spelling(
        _OPENCL_TYPES,
        "kernel void",
        "global ",
        "get_global_id(0)",
        _opencl_scalar,
        "({type})({lanes})",
        {t: f"#pragma OPENCL EXTENSION cl_khr_fp{t.width} : enable" for t in (F16, F64)},
    ),
    "cuda": Spelling(
        _CUDA_TYPES,
        'extern "C" __global__ void',
        "",
        "blockIdx.x * blockDim.x + threadIdx.x",
        _cuda_scalar,
        "{type}{{{lanes}}}",
        {t: f"#include <cuda_{name}.h>" for t, name in _CUDA_HEADERS.items()},
    ),
}


class Arm(NamedTuple):
    """Calls of one built-in, at one width and in one form. A kernel holds many, and runs one at a time."""

    builtin: Builtin
    width: int
    form: Form
    cases: Array  # by call, thread and lane: the number of the case that is computed there

    @property
    def threads(self) -> int:
        return int(self.cases.shape[1])

    @property
    def group_size(self) -> int:
        return GROUP_SIZE if self.form == "memory" and self.threads % GROUP_SIZE == 0 else 1

    @property
    def is_padded(self) -> bool:
        return self.builtin.is_aligned and self.width == 3

    @property
    def loaded(self) -> int:
        """The number of operands, from the first, that come from memory."""
        return {"literals": 0, "constants": 1}.get(self.form, len(self.builtin.operands))

    def _laid_out(self, cases: Array, is_padded: bool) -> Array:
        return (cases[..., [0, 1, 2, 0]] if is_padded else cases).ravel()

    @property
    def places(self) -> Array:
        """The case of each result."""
        return self.cases.ravel()

    @property
    def stored(self) -> Array:
        """The case of each element of an output's buffer, which may have room after each vector."""
        return self._laid_out(self.cases, self.is_padded and self.builtin.access == "store")

    def results_in(self, buffer: Array) -> Array:
        """Leaves out the room, which another function fills."""
        return buffer.reshape(-1, len(buffer) * self.width // self.cases.size)[:, : self.width].ravel()

    def inputs(self, operands: Operands) -> list[Array]:
        """Gives the buffers of the operands that come from memory."""
        lanes = self._laid_out(self.cases, self.is_padded and self.builtin.access == "load")
        scalars, firsts = self.builtin.scalars, self.cases[..., 0].ravel()
        return [x[firsts if n in scalars else lanes] for n, x in enumerate(operands[: self.loaded])]


def arms_of(builtin: Builtin, width: int, count: int) -> list[Arm]:
    every, turn = np.arange(count).reshape(1, -1, width), WIDTHS.index(width)
    arms = [Arm(builtin, width, "memory", every)]
    is_whole = width == 1 and builtin.language == "opencl"  # here alone does a scalar function really run
    arms.append(Arm(builtin, width, "singly", every[:, : count if is_whole else _CASES_RUN_SINGLY // width]))
    if builtin.access != "load":
        vectors = np.arange(BLOCK).reshape(-1, 1, width)
        arms.append(Arm(builtin, width, "literals", vectors[: _CALLS_WITH_LITERALS[width]]))
    if len(builtin.operands) > 1:
        blocks = np.roll(
            np.arange(BLOCK, BLOCK * (1 + CONSTANT_BLOCKS)).reshape(-1, BLOCK // width, width), -turn, 0
        )
        arms.append(Arm(builtin, width, "constants", blocks[: _CALLS_WITH_CONSTANTS[width]]))
    return arms


def type_name(builtin: Builtin, t: Type, width: int) -> str:
    return SPELLINGS[builtin.language].types[t] + str(width) * (width > 1)


def _operand_widths(arm: Arm) -> list[int]:
    return [1 if n in arm.builtin.scalars else arm.width for n in range(len(arm.builtin.operands))]


def _pointers(arm: Arm) -> list[tuple[str, str]]:
    """Gives the type and the name of each pointer. Vectors of 3, and halves in memory, are packed."""
    builtin, space = arm.builtin, SPELLINGS[arm.builtin.language].space

    def pointee(t: Type, width: int, access: str) -> str:
        return type_name(builtin, t, 1 if width == 3 or builtin.access == access else width)

    read = zip(INPUTS[: arm.loaded], builtin.operands, _operand_widths(arm), strict=False)
    written = zip(OUTPUTS, builtin.results, strict=False)
    return [(f"{space}const {pointee(t, width, 'load')} *", name) for name, t, width in read] + [
        (f"{space}{pointee(t, arm.width, 'store')} *", name) for name, t in written
    ]


def _literal(builtin: Builtin, t: Type, values: Array) -> str:
    spelling = SPELLINGS[builtin.language]
    lanes = ", ".join(spelling.scalar(t, values[n : n + 1]) for n in range(len(values)))
    return (
        lanes
        if len(values) == 1
        else spelling.vector.format(type=type_name(builtin, t, len(values)), lanes=lanes)
    )


def _statements(arm: Arm, operands: Operands) -> list[str]:
    builtin, width, lines = arm.builtin, arm.width, []
    names = {"n": str(width) * (width > 1), "T": type_name(builtin, builtin.operands[0], width)}
    for n, t in enumerate(builtin.results):
        names |= {f"R{n}": type_name(builtin, t, width), f"S{n}": type_name(builtin, t, 1)}
    for number, cases in enumerate(arm.cases):
        at = str(number) if arm.form == "literals" else f"i + {number * arm.threads}" if number else "i"
        values = [
            _literal(builtin, t, x[cases[0, :own]])
            if n >= arm.loaded
            else f"vload3({at}, {INPUTS[n]})"
            if own == 3
            else f"{INPUTS[n]}[{at}]"
            for n, (t, x, own) in enumerate(
                zip(builtin.operands, operands, _operand_widths(arm), strict=True)
            )
        ]
        before, *results = (
            text.format(*values, at=at, **names) for text in (builtin.before, *builtin.expressions)
        )
        if builtin.access == "store":
            # The room after a vector of 3 gets its first lane again, so that every element is written.
            again = f" vstore_half{builtin.name.partition('_half')[2]}(({values[0]}).x, 4 * ({at}) + 3, o);"
            stores = [f"{results[0]};{again * arm.is_padded}"]
        else:
            pairs = zip(OUTPUTS, results, strict=False)
            stores = [f"vstore3({x}, {at}, {o});" if width == 3 else f"{o}[{at}] = {x};" for o, x in pairs]
        lines += [f"{{ {before} {' '.join(stores)} }}"] if before else stores
    return lines


def _file(builtins: Sequence[Builtin], parameters: Sequence[str], body: Sequence[str]) -> str:
    spelling, types = SPELLINGS[builtins[0].language], {t for row in builtins for t in row.computed_types}
    top = [line for t, line in spelling.enabling.items() if t in types]
    top += dict.fromkeys(row.preamble for row in builtins if row.preamble)
    head = f"{spelling.kernel} {ENTRY}({', '.join(parameters)}) {{"
    return "\n".join([*top, head, *(f"    {line}" for line in body), "}", ""])


def alone(arm: Arm, operands: Operands) -> str:
    """Writes a kernel that holds one arm. Its parameters are the arm's inputs, and then its outputs."""
    thread = SPELLINGS[arm.builtin.language].thread
    body = [f"size_t i = {thread};"] * (arm.form != "literals") + _statements(arm, operands)
    return _file([arm.builtin], [kind + name for kind, name in _pointers(arm)], body)


def packed(arms: Sequence[tuple[Arm, Operands]]) -> str:
    """Writes a kernel that takes three inputs, three outputs, and the number of the arm to run."""
    spelling = SPELLINGS[arms[0][0].builtin.language]
    body = [f"size_t i = {spelling.thread};"]
    # A compiler may make a switch into branches that nest deeper than it can handle.
    for number, (arm, operands) in enumerate(arms):
        casts = [f"{kind}{name} = ({kind})any_{name};" for kind, name in _pointers(arm)]
        body += [
            f"if (arm == {number}) {{",
            *(f"    {x}" for x in (*casts, *_statements(arm, operands))),
            "}",
        ]
    parameters = [f"{spelling.space}{'const ' * (x in INPUTS)}char *any_{x}" for x in INPUTS + OUTPUTS]
    return _file([arm.builtin for arm, _ in arms], [*parameters, "unsigned arm"], body)

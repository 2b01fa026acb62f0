"""`mma` and `wmma.mma`, by which a warp multiplies matrices and adds a third."""

from typing import NamedTuple

import numpy as np

from conformance.backends.cuda.ptx import tensor_cores
from conformance.backends.cuda.ptx.forms import unknown
from conformance.backends.cuda.ptx.fragments import (
    MMA_SHAPES,
    WIDTHS,
    WMMA_SHAPES,
    Shape,
    fragment_of,
    qualifiers,
)
from conformance.backends.cuda.ptx.operations import Operation, opcodes
from conformance.backends.cuda.ptx.tensor_cores import FP8, bits_of, model_of, no_model, values_of
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array

# The types that may be multiplied with each other, the types of their sums, and the options that they take.
_FAMILIES: tuple[tuple[tuple[str, ...], tuple[str, ...], list[list[str]]], ...] = (
    (("f16",), ("f16", "f32"), [[]]),
    (("bf16",), ("f32",), [[]]),
    (("tf32",), ("f32",), [[]]),
    (FP8, ("f16", "f32"), [[]]),
    (("f64",), ("f64",), [[], ["rn"], ["rz"], ["rm"], ["rp"]]),
    (("s8", "u8"), ("s32",), [[], ["satfinite"]]),
    (("s4", "u4"), ("s32",), [[], ["satfinite"]]),
    (("b1",), ("s32",), [["and", "popc"], ["xor", "popc"]]),
)


class _Form(NamedTuple):
    d: str
    a: str
    b: str
    c: str
    options: list[str]
    shape: Shape
    is_wmma: bool


def _form_of(opcode: str) -> _Form:
    is_wmma = opcode.startswith("wmma")
    found, shape = qualifiers(
        opcode,
        name="mma" * is_wmma,
        layouts="row col",
        types=" ".join(WIDTHS),
        options="satfinite rn rz rm rp and xor popc",
    )
    types, layouts = found["types"], found["layouts"]
    if is_wmma and len(types) == 2:
        types = [types[0], "f16", "f16", types[1]]
    if len(types) != 4 or len(layouts) != 2:
        raise unknown(opcode)
    d, a, b, c = types
    if (shape, a, is_wmma) == ((8, 8, 4), "f16", False):
        raise no_model("mma.m8n8k4 on f16, which only sm_70 and sm_75 compute on tensor cores")
    is_typed = any(
        {a, b} <= set(factors) and {c, d} <= set(sums) and found["options"] in options
        for factors, sums, options in _FAMILIES
    )
    if is_wmma:
        fits = shape in WMMA_SHAPES[WIDTHS[a]] and a == b and a not in FP8
    else:
        fits = shape in MMA_SHAPES[WIDTHS[a]] and c == d and (shape[0] == 16 or a not in FP8)
    if not (is_typed and fits and (layouts == ["row", "col"] or (is_wmma and WIDTHS[a] >= 8))):
        raise unknown(opcode)
    return _Form(d, a, b, c, found["options"], shape, is_wmma)


def _integers(t: str, bits: Array) -> Array:
    wide = bits.astype(np.int64)
    return wide - (wide >> WIDTHS[t] - 1 << WIDTHS[t]) if t[0] == "s" else wide


def _integer_sums(form: _Form, a: Array, b: Array, c: Array) -> Array:
    a, b = _integers(form.a, a), _integers(form.b, b).transpose(0, 2, 1)
    total: Array = (a @ (1 - b) + (1 - a) @ b if "xor" in form.options else a @ b) + _integers("s32", c)
    return (total.clip(-(2**31), 2**31 - 1) if "satfinite" in form.options else total).astype(np.uint32)


def _float_sums(form: _Form, architecture: int, a: Array, b: Array, c: Array) -> Array:
    model, values = model_of(architecture), (values_of(form.a, a), values_of(form.b, b), values_of(form.c, c))
    if form.a == "f64":
        return bits_of("f64", tensor_cores.double_sums([*form.options, "rn"][0], *values))
    if form.a in FP8:
        if architecture != 90:
            raise no_model(f"mma on fp8 for sm_{architecture}")
        return bits_of(form.d, tensor_cores.fp8_sums(model, form.d, *values))
    # The assembler makes two products of four from wmma's tf32, and sums in f32 unless C and D are both f16.
    most = 4 if form.is_wmma and form.a == "tf32" else 16
    result = form.d if form.c == form.d else "f32"
    return bits_of(form.d, tensor_cores.float_sums(model, form.a, result, *values, most_in_a_step=most))


@opcodes(r"((?:wmma\.)?mma\..*)")
def _multiply(opcode: str) -> Operation:
    form = _form_of(opcode)
    d, *sources = (
        fragment_of(matrix, form.shape, t, is_wmma=form.is_wmma)
        for matrix, t in zip("dabc", form[:4], strict=True)
    )

    def compute(threads: Threads, *words: Array) -> list[Array]:
        matrices = []
        for fragment in sources:
            matrices.append(fragment.gathered(threads, words))
            words = words[len(fragment.operands("u")) :]
        if form.d == "s32":
            return d.scattered(_integer_sums(form, *matrices))
        return d.scattered(_float_sums(form, threads.batch.architecture, *matrices))

    operands = tuple(t for fragment in sources for t in fragment.operands("u"))
    return Operation(compute, d.operands("u"), operands, sees_threads=True, waits_for="warp")

"""The two kernels of a sweep. Both make their own inputs: one folds the outputs, and one stores them."""

from collections.abc import Callable
from functools import cache

from conformance.commands.sweep.folding import KEY_STEP, key_of, words_of
from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.nodes import Op, Program
from conformance.ops.ir.types import U32
from conformance.ops.ir.values import Value, apply_op, from_bits, to_bits
from conformance.ops.ir.vocabulary import INTERNAL_OPS, NAMED_OPS

MAX_TURNS = 1 << 12


@cache
def folding_kernel(op: Op, words: Callable[[Value, Value], tuple[Value, Value]] = words_of) -> Program:
    """Builds the kernel in which each thread sums the words of `turns` consecutive inputs."""
    k = Kernel("fold")
    k._ops = NAMED_OPS | INTERNAL_OPS  # for a half's bits: widening it would hide a NaN's payload
    outputs = k.output("first", U32), k.output("second", U32)
    start, turns = k.scalar("start", U32), k.scalar("turns", U32)
    bits = k.local(U32, start + k.global_id * turns)
    key, sums = k.local(U32, key_of(bits.value)), [k.local(U32, 0) for _ in outputs]
    with k.loop(turns, bound=MAX_TURNS):
        result = apply_op(op, from_bits(bits.value, op.type))
        output = k.let(to_bits(result) if op.result.kind == "half" else result)
        for total, word in zip(sums, words(output, key.value), strict=True):
            total.value += word
        bits.value += 1
        key.value += KEY_STEP
    for buffer, total in zip(outputs, sums, strict=True):
        buffer[k.global_id] = total.value
    return k.build()


@cache
def storing_kernel(op: Op) -> Program:
    k = Kernel("read_back")
    bits = k.scalar("start", U32) + k.global_id
    k.output("out", op.result)[k.global_id] = apply_op(op, from_bits(bits, op.type))
    return k.build()

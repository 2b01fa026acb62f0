"""Hypothesis strategies for valid, race-free programs over the whole IR."""

from hypothesis import assume
from hypothesis import strategies as st

from conformance import Kernel, lookup
from conformance.ops.inputs.scalars import boundaries, operands_for
from conformance.ops.ir.types import BOOL, INTEGERS, TYPES, U32
from conformance.ops.ir.values import apply_op, const_bits
from conformance.ops.ir.vocabulary import OPS

THREADS = 37
GROUP = 8
_TYPES = list(TYPES.values())
_OPS_GIVING = {t: [op for op in OPS.values() if op.result is t] for t in _TYPES}


def bit_patterns(t):
    return st.sampled_from(boundaries(t)) | st.integers(0, 1 if t is BOOL else t.all_ones)


class _Writer:
    def __init__(self, draw):
        self.draw, self.k = draw, Kernel("drawn", group_size=GROUP)
        self.inputs = {t: self.k.input(f"in_{t}", t) for t in _TYPES}
        self.scalars = {t: self.k.scalar(f"scalar_{t}", t) for t in _TYPES}
        self.locals = {t: self.k.local(t, self.inputs[t][self.k.global_id]) for t in _TYPES}
        self.counters = []
        self.names = (f"m{n}" for n in range(1000))

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def value(self, t, depth=3):
        k = self.k
        kind = self.pick("local", "const", "scalar", "index", *(["op"] * 8 + ["load", "table"]) * (depth > 0))
        if kind == "op":
            op = self.pick(*_OPS_GIVING[t])
            return apply_op(op, *[self.value(u, depth - 1) for u in op.operands])
        if kind == "load":
            return self.inputs[t][self.value(U32, depth - 1) % (THREADS + 5)]
        if kind == "table":
            entries = t.from_bits(self.draw(st.lists(bit_patterns(t), min_size=1, max_size=4)))
            return lookup(t, entries, self.value(U32, depth - 1) % 5)
        if kind == "index" and t is U32:
            sizes = (k.group_size, k.group_count, self.inputs[t].length)
            return self.pick(k.global_id, k.local_id, k.group_id, *sizes, *self.counters)
        if kind == "const":
            return const_bits(t, self.draw(bit_patterns(t)))
        return self.scalars[t] if kind == "scalar" else self.locals[t].value

    def block(self, depth, uniform):
        k = self.k
        for _ in range(self.draw(st.integers(1, 4))):
            nested = ["if", "loop", "uniform-loop"] * (depth > 0)
            kind = self.pick("assign", "assign", "atomic", *nested, *["exchange"] * uniform)
            t = self.pick(*_TYPES)
            if kind == "assign":
                self.locals[t].value = self.value(t)
            elif kind == "if":
                with k.when(self.value(BOOL)):
                    self.block(depth - 1, False)
                with k.otherwise():
                    self.block(depth - 1, False)
            elif kind in ("loop", "uniform-loop"):
                with k.loop(self.value(U32) % 5 if kind == "loop" else k.group_id, bound=3) as counter:
                    self.counters.append(counter)
                    self.block(depth - 1, uniform and kind != "loop")
                    self.counters.pop()
            else:
                assume(len(k._buffers) < 40)
                (self.atomic if kind == "atomic" else self.exchange)(next(self.names), t)

    def atomic(self, name, _):
        t, kind = self.pick(*INTEGERS), self.pick("add", "min", "max", "and", "or", "xor")
        self.k.accumulator(name, t).atomic(kind, self.value(U32, 1) % 7, self.value(t, 1))

    def exchange(self, name, t):
        k = self.k
        shared = k.shared(name, t, GROUP + 1)
        shared[k.local_id] = self.value(t)
        k.barrier()
        self.locals[t].value = shared[self.value(U32, 1) % (GROUP + 2)]
        k.barrier()


@st.composite
def programs(draw):
    writer = _Writer(draw)
    writer.block(2, uniform=True)
    for t, local in writer.locals.items():
        writer.k.output(f"out_{t}", t)[writer.k.global_id] = local.value
    return writer.k.build()


def inputs_for_drawn_programs():
    values = {t: operands_for((t,), 1, 256)[0][::7][:THREADS] for t in _TYPES}
    return {f"in_{t}": x for t, x in values.items()} | {f"scalar_{t}": x[5] for t, x in values.items()}

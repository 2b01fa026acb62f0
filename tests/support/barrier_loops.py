"""Random programs that are dense in barriers, with loops round them and divergent branches between them."""

import random

import numpy as np

from conformance import Kernel, i32, u32
from conformance.commands.fuzz.cases import Sample
from conformance.ops.ir.launch import plan_launch

KINDS = ("add", "min", "max", "and", "or", "xor")


class _Writer:
    """Between two barriers, threads store their own slots, or do one kind of atomic, or only load."""

    def __init__(self, number):
        self.rng, self.k = random.Random(number), Kernel(f"barrier_loops_{number}")
        k = self.k
        self.p, self.n, self.w = k.input("p", i32), k.scalar("n", u32), k.scalar("w", u32)
        self.s, self.bins, self.own = (
            k.shared("s", i32, 48),
            k.accumulator("bins", i32),
            k.accumulator("own", i32),
        )
        self.v, self.counters = k.local(i32, 0), []

    def program(self):
        self.waiting(0, self.rng.choice([self.loop, self.loop, self.loop, self.branch]))
        self.k.barrier()
        self.k.output("o", i32)[self.k.global_id] = self.v.value + self.s[self.k.local_id]
        return self.k.build()

    def count(self):
        return self.rng.choice([self.n, self.n, self.n - self.w, self.w, 2])

    def uniform(self):
        return self.rng.choice([self.w, self.n, *self.counters]) < self.rng.choice([1, 2, 4, 48])

    def condition(self):
        k, rng = self.k, self.rng
        lower, upper = k.local_id < rng.randrange(1, 30), k.local_id > rng.randrange(1, 30)
        return rng.choice(
            [lower, lower, upper, (k.global_id & 1) == 0, self.p[k.global_id] > 9, self.uniform()]
        )

    def loop(self, depth):
        with self.k.loop(self.count(), bound=self.rng.choice([2, 3, 8])) as counter:
            self.counters.append(counter)
            self.waiting(depth + 1)
            self.counters.pop()

    def branch(self, depth):
        with self.k.when(self.uniform()):
            self.waiting(depth + 1)
        if self.rng.random() < 0.3:
            with self.k.otherwise():
                self.waiting(depth + 1)

    def waiting(self, depth, inner=None):
        """Writes phases, each with its barrier after it. One of them may be a loop or a branch of more."""
        rng = self.rng
        inner = inner or (depth == 1 and rng.random() < 0.3 and rng.choice([self.loop, self.branch]))
        phases = rng.randrange(2, 4)
        place = rng.randrange(phases)
        for at in range(phases):
            if depth or rng.random() < 0.5:
                self.divergent(rng.choice(["store", "load", "load", *rng.sample(KINDS, 2)]), 0)
            self.k.barrier()
            if inner and at == place:
                inner(depth)

    def divergent(self, access, depth):
        k, rng = self.k, self.rng
        shape = rng.choice(["if", "if", "if", "else", "loop"] + ["plain"] * (1 + 5 * depth))
        if shape == "plain" or depth == 2:
            self.touch(access)
        elif shape == "loop":
            with k.loop(rng.choice([self.count(), self.count(), k.local_id & 3]), bound=5):
                self.divergent(access, depth + 1)
        else:
            with k.when(self.condition()):
                self.divergent(access, depth + 1)
            if shape == "else":
                with k.otherwise():
                    self.divergent(access, depth + 1)

    def touch(self, access):
        k, rng = self.k, self.rng
        value = rng.choice([self.p[k.local_id], self.p[k.global_id], k.local_id.to(i32), 1])
        if rng.random() < 0.2:
            self.bins.atomic("add", self.w, value)
        elif rng.random() < 0.15:
            self.own[k.global_id] = self.own[k.global_id] * 3 + value
        elif access == "store":
            self.s[k.local_id] = value
        elif access == "load":
            self.v.value = self.v.value * 3 + self.s[rng.choice([k.local_id, self.w, k.local_id ^ 1])]
        else:
            self.s.atomic(access, rng.choice([self.w, self.w, k.local_id & 3]), value)


def samples_of(number, group_size=64):
    """Gives one program, with arguments for which its loops take no turn, one or several."""
    program, p = _Writer(number).program(), np.arange(100, dtype=np.int32) * 7 % 23
    return [
        Sample(program, plan_launch(program, {"p": p, "n": n, "w": w}, threads=128, group_size=group_size))
        for n, w in [(3, 0), (0, 0), (1, 1), (3, 2), (2, 60)]
    ]

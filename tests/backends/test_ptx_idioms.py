"""The detectors on what people and libraries write. Each faulty kernel has a twin that is right."""

import numpy as np
import pytest
from watching import faults, warnings, watched

from conformance import assert_reproducible

SYNC = "__syncthreads();"
SHARED = "(T)__cvta_generic_to_shared"


def asm(text, *operands):
    return f'asm volatile("{text}" :: {", ".join(operands)} : "memory");'


COPY = asm("cp.async.ca.shared.global [%0], [%1], 4;", f'"r"({SHARED}(s + t))', '"l"(z + i)')
WAIT = asm("cp.async.wait_all;")
BARRIER = f'"r"({SHARED}(&m))'
DECLARED = "__shared__ unsigned long long m;"
INIT = "if (!t) " + asm("mbarrier.init.shared.b64 [%0], 64;", BARRIER)
ARRIVE = asm("mbarrier.arrive.shared.b64 _, [%0];", BARRIER)
TIE = asm("cp.async.mbarrier.arrive.shared.b64 [%0];", BARRIER)


def phase(parity):
    test = f"mbarrier.try_wait.parity.shared.b64 p, [%0], {parity};"
    return asm(f"{{ .reg .pred p; again: {test} @!p bra again; }}", BARRIER)


READY = f"{DECLARED} {INIT} {SYNC}"
MAXIMUM = (
    "\nT old = *y, was;\ndo { was = old; old = atomicCAS(y, was, max(was, x[i])); } while (old != was);\n"
)

# The fault, a body, what takes the place of its # in the faulty kernel, and what in the right one.
TWINS = {
    "division by zero": ("uninitialised", "T q = x[i] / y[i]; out[i] = #;", "q", "y[i] ? q : 0"),
    "remainder of zero": ("uninitialised", "out[i] = x[i] % (y[i] + #);", "t", "1"),
    "a quotient too large": ("uninitialised", "out[i] = int(y[i] + #) / int(z[i] - 1);", "(1u << 31)", "1"),
    "the warp's slot": ("uninitialised", 'asm("mov.u32 %0, %%#;" : "=r"(out[i]));', "warpid", "laneid"),
    "a product with zero": (
        "uninitialised",
        f"if (t < 32) s[t] = 1; {SYNC} out[i] = s[t] * (t < #);",
        "33",
        "32",
    ),
    "a copy's source": ("data-race", f"{COPY} # z[i] = 4; {WAIT} y[i] = s[t];", "", WAIT),
    "a copy's target": ("data-race", f"{COPY} # s[t] = 4; {WAIT} y[i] = s[t];", "", WAIT),
    "a swap's guess": ("data-race", f"{MAXIMUM} #", "z[i] = *y;", ""),
    "a guess beside a store": ("data-race", f"if (!i) #;{MAXIMUM}", "*y = 1", "atomicMax(y, 1)"),
    "an mbarrier": ("data-race", f"{READY} s[t] = x[i]; {ARRIVE} # y[i] = s[63 - t];", "", phase(0)),
    "a second phase": (
        "data-race",
        f"{READY} s[t] = x[i]; {ARRIVE} {phase(0)} y[i] = s[63 - t]; {ARRIVE} # s[t] = 0; {SYNC} z[i] = *s;",
        "",
        phase(1),
    ),
    "an mbarrier not set up": ("uninitialised", f"{DECLARED} # {SYNC} {phase(1)}", "", INIT),
    "too many arrivals": (
        "divergent-barrier",
        f"{READY} if (!t) " + asm("mbarrier.arrive.shared.b64 _, [%0], #;", BARRIER),
        "65",
        "64",
    ),
    "a copy tied to a phase": (
        "uninitialised",
        f"{READY} {COPY} {TIE} {ARRIVE} # y[i] = s[t];",
        "",
        phase(0),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_fault_is_found_and_its_twin_is_clean(name):
    kind, body, faulty, right = TWINS[name]
    assert kind in faults(body.replace("#", faulty))
    assert warnings(body.replace("#", right)) == set()


def test_an_mbarrier_and_a_swap_give_the_right_values():
    outputs = watched(f"{READY} z[i] = x[i]; {COPY} {TIE} {ARRIVE} {phase(0)} y[i] = s[63 - t];")[1]
    assert outputs["y"].tolist() == [*range(64, 0, -1), *range(128, 64, -1)]
    assert watched(MAXIMUM)[1]["y"][0] == 128


def test_a_wait_through_a_function_is_a_wait_in_both_builds():
    before = "__device__ unsigned peek(unsigned *p) { return *(volatile unsigned *)p; }"
    body = "if (!i) { *y = 5; __threadfence(); atomicExch(z, 1); }\nif (i == 64) { # (!peek(z));\n"
    body += "__threadfence(); y[1] = *y; }"
    assert warnings(body.replace("#", "while"), before=before) == set()
    assert faults(body.replace("#", "if"), before=before) == {"data-race"}


def test_calls_through_pointers_run_and_are_watched():
    before = "typedef unsigned T; __device__ T twice(T v) { return 2 * v; }"
    before += "__device__ T next(T v) { T step #; return v + step; }"
    body = "T (*volatile f)(T) = t & 1 ? twice : next; out[i] = f(x[i]);"
    found, outputs = watched(body, before=before.replace("#", "= 1"))
    x = np.arange(1, 129)
    assert not found
    assert outputs["out"].tolist() == np.where(x & 1, x + 1, 2 * x).tolist()
    assert faults(body, before=before.replace("#", "")) == {"uninitialised"}


def test_cooperative_groups_have_their_own_shared_memory():
    body = 'T at, v; asm("mov.u32 %0, %%reserved_smem_offset_1;" : "=r"(at));'
    body += "T *own = (T *)__cvta_shared_to_generic(at); own[t] = x[i]; # y[i] = own[63 - t];"
    assert faults(body.replace("#", "")) == {"data-race"}
    assert watched(body.replace("#", SYNC))[1]["y"][0] == 64


TIMER = 'unsigned long long now; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));'


def check(body, folder):
    source = folder / "k.cu"
    head = "__global__ void k(unsigned *y) { unsigned t = threadIdx.x, b = blockIdx.x;"
    source.write_text(f"{head} {body} }}")
    assert_reproducible(source, ["inout:u32[2]=0"], kernel="k", threads=128, group_sizes=[64], backends="ptx")


@pytest.mark.parametrize(
    ("body", "faulty", "right", "cause"),
    [
        (f"if (!t && !b) atomicExch(y, 0); {SYNC} atomicAdd(y + #, 1);", "0", "b", "order of the threads"),
        (f"{TIMER} if (!t) y[b] = #;", "now", "1", "repeat"),
    ],
    ids=["a reset by one block", "the time"],
)
def test_bytes_that_depend_on_timing_fail(body, faulty, right, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_NVCC", "none")
    with pytest.raises(AssertionError, match=cause):
        check(body.replace("#", faulty), tmp_path)
    check(body.replace("#", right), tmp_path)

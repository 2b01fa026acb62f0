"""The emulator's detectors of unset data, of accesses out of bounds, and of waits that cannot end."""

import pytest
from watching import faults, warnings, watched

COPY = (
    'asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((T)__cvta_generic_to_shared(s + AT)), '
    '"l"(x + i) : "memory"); asm volatile("cp.async.commit_group;");'
)
WAIT = 'asm volatile("cp.async.wait_group LEFT;" ::: "memory");'
TWO_COPIES = COPY.replace("AT", "t") + COPY.replace("AT", "t + 64") + WAIT.replace("LEFT", "1")

# A fault, a body, what takes the place of its @ in the faulty kernel, and what in the right one.
TWINS = [
    ("uninitialised", "float sum @; for (int j = 0; j < 4; j++) sum += x[i] * j; y[i] = sum;", "", "= 0"),
    ("uninitialised", "T v @; if (x[i] != 100) v = x[i]; y[i] = v;", "", "= 0"),
    ("uninitialised", "if (t < 63) s[t] = t; __syncthreads(); y[i] = s[t % @];", "64", "63"),
    ("uninitialised", "T own[4]; own[x[i] % 4] = 1; y[i] = own[(x[i] + @) % 4];", "1", "4"),
    ("uninitialised", "@ out[i] += x[i];", "", "out[i] = 0;"),
    ("uninitialised", "@ atomicAdd(out + i, 1);", "", "out[i] = 0;"),
    ("uninitialised", "@ y[i] = x[s[t] & 1];", "", "s[t] = t;"),
    ("uninitialised", "@ if (s[t] == 12345) y[i] = 1;", "", "s[t] = t;"),
    ("uninitialised", "((char *)s)[4 * t] = t; y[i] = *(volatile T *)(s + t) & @;", "0x1ff", "0xff"),
    ("uninitialised", "((char *)s)[4 * t + 1] = t; y[i] = (char)(*(volatile T *)(s + t) >> @);", "9", "8"),
    ("uninitialised", "y[i] = *(volatile T *)(s + t); __syncthreads(); @", "", "y[i] = 1;"),
    ("uninitialised", "if (t < 5) { T v = __shfl_down_sync(31, t, 1); if (t < @) y[i] = v; }", "5", "4"),
    ("uninitialised", "if (t >= 8) return; y[i] = __shfl_xor_sync(~0u, t, @);", "8", "4"),
    (
        "uninitialised",
        "T v = *(volatile T *)(s + t); if (t == 3) v = 1; if (t < 32) y[i] = __shfl_sync(~0u, v, @);",
        "2",
        "3",
    ),
    (
        "uninitialised",
        "T v = *(volatile T *)(s + t); @ y[i] = __reduce_add_sync(~0u, t == 9 ? v : 1);",
        "",
        "v = 1;",
    ),
    ("uninitialised", f"{TWO_COPIES} y[i] = s[t + @];", "64", "0"),
    (
        "data-race",
        f"{COPY.replace('AT', 't')} @ y[i] = s[63 - t];",
        f"__syncthreads(); {WAIT}".replace("LEFT", "0"),
        f"{WAIT} __syncthreads();".replace("LEFT", "0"),
    ),
    ("overrun", "y[i] = x[i + @] * (i < 127);", "1", "0"),
    ("overrun", "y[i] = x[(int)i - @];", "1", "0"),
    ("overrun", "y[i] = x[i + @];", "2048", "0"),
    (
        "overrun",
        "__shared__ T a[8], c[8]; if (t < 8) a[t] = c[t] = t; __syncthreads(); y[i] = a[t % @] + c[1];",
        "9",
        "8",
    ),
    ("overrun", "T a[4] = {1, 2}, c[4] = {3}; a[x[i] % @] = c[x[i] % 4]; y[i] = a[1] + c[0];", "5", "4"),
    (
        "overrun",
        "T a[4] = {1, 2}, c[4] = {3}; c[(int)(x[i] % 4) - @] = a[x[i] % 4]; y[i] = a[3] + c[1];",
        "1",
        "0",
    ),
    (
        "overrun",
        "struct { T n, v[4]; } p = {}; T *end = p.v + 4; end[-@ - (int)t % 4] = 1; y[i] = p.n + p.v[0];",
        "3",
        "2",
    ),
    ("overrun", "((T *)@)[i] = x[i];", "x", "y"),
    ("divergent-barrier", "y[i] = __shfl_sync(@, t, 0);", "0xffff", "~0u"),
    (
        "divergent-barrier",
        "if (t % 32 < 16) y[i] = __ballot_sync(@, 1); __syncthreads(); z[i] = 1;",
        "~0u",
        "0xffff",
    ),
    ("crash", "assert(x[i] < @);", "128", "129"),
]


@pytest.mark.parametrize(("fault", "body", "wrong", "right"), TWINS)
def test_a_fault_is_found_and_its_twin_is_clean(fault, body, wrong, right):
    assert fault in faults(body.replace("@", wrong), before="#include <assert.h>")
    assert warnings(body.replace("@", right), before="#include <assert.h>") == set()


def test_unset_data_is_named_where_it_is_read_and_where_it_is_stored():
    (found, *_), _ = watched("\nT v = s[t];\nv *= 3;\ny[i] = v;")
    assert found.places == ("k.cu:4",)
    assert "of 'y' depends on the shared 's', which is read at k.cu:2 before it is set" in found.message


def test_an_overrun_names_its_line_its_thread_and_its_buffer():
    ((_, _, message, _),), _ = watched("\ny[i] = x[i + 1];")
    assert (
        message
        == "k.cu:2: thread 63 of block 1 accessed 4 bytes at offset 512, past the end of 'x', which has 512"
    )


def test_an_unoptimised_build_that_cannot_run_is_not_passed_over_in_silence():
    before = "__device__ unsigned down(unsigned n, unsigned sum) { return n ? down(n - 1, sum + n) : sum; }"
    assert warnings("y[i] = down(t, 0);", before=before) == {"uninitialised"}


@pytest.mark.parametrize("own", ["unsigned v[1]", "unsigned v[9]"])
def test_what_an_earlier_call_left_is_not_set(own):
    before = f"__device__ unsigned f(bool sets, int n) {{ {own}; if (sets) v[n] = 1; return v[n]; }}"
    before = before.replace("v[1]", "v").replace("v[n]", "v") if "[1]" in own else before
    assert faults("y[i] = f(true, *z) + f(t < 9, *z);", before=before) == {"uninitialised"}
    assert faults("y[i] = f(true, *z) + f(t < 99, *z);", before=before) == set()

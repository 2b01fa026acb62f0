"""The emulator's race detector. Each racy kernel has a twin that differs only in what makes it right."""

import numpy as np
import pytest
from watching import faults, warnings, watched

from conformance.backends.cuda.ptx import kernel
from conformance.backends.cuda.ptx.watching import history

SYNC, WARP, FENCE = "__syncthreads();", "__syncwarp();", "__threadfence();"
LOCKED = "if (t % 16 == 0) { while (atomicCAS(z, 0, 1)); ACQUIRE *y += 1; RELEASE atomicExch(z, 0); }"
PASSED = (
    "if (i == 0) { y[0] = 7; @ atomicExch(z, 1); "
    "} if (i == WHO) { while (!atomicOr(z, 0)); __threadfence(); y[1] = y[0]; }"
)
FLAGGED = (
    "volatile T *f = z; if (i == 127) { y[0] = 7; @ *f = 1; } if (i == 0) { while (!*f); "
    "__threadfence(); y[1] = y[0]; *z = 0; }"
)
LAST = (
    "y[i] = x[i]; @ if (t == 0) s[0] = atomicInc(z, 99) == gridDim.x - 1; __syncthreads();"
    "if (s[0]) { __threadfence(); out[t] = y[t] + y[n + t]; if (t == 0) *z = 0; }"
)
NAMED = (
    'if (t < 32) { s[t] = t; asm volatile("@" ::: "memory"); '
    '} else { asm volatile("bar.sync 1, 64;" ::: "memory"); y[i] = s[t - 32]; s[t] = 0; }'
)

# A body, what takes the place of its @ in the racy kernel, and what in the right one.
TWINS = {
    "between warps": ("s[t] = x[i]; @ y[i] = s[63 - t];", WARP, SYNC),
    "within a warp": ("s[t] = x[i]; @ y[i] = s[t ^ 1];", "", WARP),
    "volatile orders nothing": ("volatile T *v = s; v[t] = x[i]; @ y[i] = v[t ^ 1];", "", WARP),
    "a shuffle orders nothing": ("s[t] = x[i]; @ y[i] = s[t ^ 1];", "z[i] = __shfl_sync(~0u, t, 0);", WARP),
    "a fence is no barrier": ("s[t] = x[i]; @ y[i] = s[63 - t];", FENCE, SYNC),
    "write after read": (f"s[t] = x[i]; {SYNC} y[i] = s[63 - t]; @ s[t] = 0; {SYNC} z[i] = s[1];", "", SYNC),
    "write after many reads": (
        f"s[t] = x[i]; {SYNC} if (t < 33) y[i] = s[0]; @ if (t == 0) s[0] = 0; {SYNC} z[i] = s[0];",
        WARP,
        SYNC,
    ),
    "read by others long ago": (f"z[i] = x[i]; {SYNC} y[i] = z[i ^ 63]; @ z[i] += 1;", "", SYNC),
    "between blocks": (f"z[i] = x[i]; {SYNC} y[i] = z[@];", "127 - i", "i ^ 63"),
    "a forgotten atomic": ("if (t == 0) @;", "*y += x[i]", "atomicAdd(y, x[i])"),
    "a count that all make alike": ("@;", "*y += 1", "atomicAdd(y, 1)"),
    "one store, many values": ("y[@] = x[i];", "i / 2", "i"),
    "bytes of a word": (
        "z[i] = 1; __syncthreads(); ((char *)z)[4 * b * n + t] = t; @ y[i] = z[b * n];",
        "",
        SYNC,
    ),
    "wide and narrow": (
        "if (t < 16) ((uint4 *)z)[b * 16 + t] = ((const uint4 *)x)[t]; @ y[i] = ((short *)z)[2 * i];",
        WARP,
        SYNC,
    ),
    "atomic beside a read": (f"s[t] = 0; {SYNC} atomicAdd(s, 1); @ y[i] = s[0];", "", SYNC),
    "atomic beside a store": (f"if (t == 0) s[0] = 0; @ atomicAdd(s, 1); {SYNC} y[i] = s[0];", "", SYNC),
    "the scope of an atomic": ("@(y, 1);", "atomicAdd_block", "atomicAdd"),
    "a block's atomics in its block": ("atomicAdd_block(y + @, 1);", "t", "b"),
    "halves of a warp": (
        "s[t] = x[i]; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[i] = s[t ^ @];",
        "16",
        "8",
    ),
    "through a third lane": (
        "s[t] = x[i]; if (t < 2) __syncwarp(3); if (t == 1 || t == 2) { @ } if (t == 2) y[i] = s[0];",
        "",
        "__syncwarp(6);",
    ),
    "a lock with no release": (LOCKED.replace("ACQUIRE", FENCE).replace("RELEASE", "@"), "", FENCE),
    "a lock with no acquire": (LOCKED.replace("RELEASE", FENCE).replace("ACQUIRE", "@"), "", FENCE),
    "a lock that is opened by a store": (
        LOCKED.replace("ACQUIRE", FENCE).replace("RELEASE", FENCE).replace("atomicExch(z, 0)", "@"),
        "*z = 0",
        "atomicExch(z, 0)",
    ),
    "the scope of a fence": (PASSED.replace("WHO", "64"), "__threadfence_block();", FENCE),
    "a block's fence in its block": (PASSED.replace("WHO", "32"), "", "__threadfence_block();"),
    "a write after the fence": (PASSED.replace("WHO", "64"), f"{FENCE} *(volatile T *)y = 8;", FENCE),
    "a volatile flag": (FLAGGED, "", FENCE),
    "the last block": (LAST, FENCE, FENCE + SYNC),
    "a fence by one for all": (LAST, SYNC, f"{SYNC} if (t == 0) {FENCE}"),
    "a barrier for some": (
        NAMED.replace("s[t] = t;", "if (!@@) s[t] = t;")
        .replace('"@"', '"bar.arrive 1, 64;"')
        .replace("} else", "if (@@) s[t] = t; } else")
        .replace("@@", "@"),
        "1",
        "0",
    ),
    "a matrix is its whole warp's": (
        "s[t] = x[i]; __syncthreads(); T v, at = __cvta_generic_to_shared(s + (t & 32) + t % 8 * 4);"
        'asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : "r"(at) : "memory");'
        "s[t ^ @] = 0; __syncthreads(); y[i] = v + s[t];",
        "32",
        "1",
    ),
    "the read-only cache": (f"z[i] = x[i]; {SYNC} y[i] = @(z + (i ^ 63));", "__ldg", "*"),
    "release and acquire": (
        'if (i == 0) { y[0] = 7; asm volatile("st.@.gpu.u32 [%0], 1;" :: "l"(z) : "memory"); }'
        'if (i == 64) { T f; do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(f) : "l"(z) : "memory");'
        "while (!f); y[1] = y[0]; }",
        "relaxed",
        "release",
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_race_is_found_and_its_twin_is_clean(name):
    body, racy, right = TWINS[name]
    assert "data-race" in faults(body.replace("@", racy))
    assert warnings(body.replace("@", right)) == set()


def test_a_race_names_both_lines_its_threads_and_a_remedy_that_fits():
    (found, *_), _ = watched("\nz[i] = x[i];\n__syncthreads();\ny[i] = z[127 - i];")
    assert found.places == ("k.cu:2", "k.cu:4")
    assert found.message.startswith(
        "thread 63 of block 1 writes byte 508 of 'z', and thread 0 of block 0 reads"
    )
    assert "second kernel" in found.message


def test_a_race_in_a_function_or_a_toolkits_header_has_the_users_line():
    before = "\n__device__ __noinline__ void put(unsigned *p, unsigned v) { *p = v; }"
    (found, *_), _ = watched("put(y + i, 5);\n\natomicAdd(y, 1);", before=before)
    assert found.places == ("k.cu:2", "k.cu:3")


@pytest.mark.parametrize(
    "body",
    ["*y = 1;", "if (t & 1) y[0] = 1; else z[i] = y[1], y[0] = 1;", "s[0] = 5; y[i] = *(volatile T *)s;"],
)
def test_stores_of_one_value_only_warn(body):
    assert warnings(body) == {"same-value"}


@pytest.mark.parametrize(
    "body",
    [
        "*y = 1; if (i == 127) *(volatile T *)y = 2;",
        "*y = b;",
        "if (i < 64) *y = 1; else z[i] = *y;",
        "*y = 1; __syncthreads(); if (i == 127) *y = 2;",
    ],
)
def test_stores_of_one_value_hide_no_other_race(body):
    assert faults(body) == {"data-race"}


def test_a_wait_with_no_fence_warns_where_no_cache_can_be_stale():
    assert warnings(LAST.replace("@", FENCE + SYNC).replace("{ __threadfence();", "{")) == {"fence"}


def test_an_atomic_whose_value_is_used_is_noted_and_is_no_race():
    assert [(f.kind, f.is_fault) for f in watched("y[atomicAdd(z, 1)] = i;")[0]][:1] == [("order", False)]
    assert watched("atomicAdd(z, 1); y[i] = atomicAdd(z + 1 + i % 127, 0) * 0;")[0] == []


def test_races_and_waits_reach_across_batches(monkeypatch):
    monkeypatch.setattr(kernel, "_LANES_IN_A_BATCH", 64)
    assert faults("if (t == 0) y[b] = y[(b + 5) % 8] + 1;", groups=8) == {"data-race"}
    grid = "y[i] = x[i]; __syncthreads(); if (t == 0) { __threadfence(); atomicAdd(z, 1);"
    grid += "while (atomicAdd(z, 0) < gridDim.x); __threadfence(); } __syncthreads(); out[i] = y[511 - i];"
    found, outputs = watched(grid, groups=8)
    assert not [each for each in found if each.kind != "order"]
    assert outputs["out"].tolist() == list(range(512, 0, -1))


def test_every_lane_of_a_warp_gets_the_lock():
    body = LOCKED.replace("t % 16 == 0", "true").replace("ACQUIRE", FENCE).replace("RELEASE", FENCE)
    assert watched(body)[1]["y"][0] == 128


def test_a_history_too_long_to_keep_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(history, "MAX_ACCESSES", 100)
    assert faults("y[i] = z[0]; if (i == 5) z[0] = 1;") == {"unsupported-size"}


def reference_has_race(program, count):
    """Vector clocks, thread by thread. A program is a list of barriers and of accesses by some threads."""
    clocks, accesses = np.eye(count, dtype=int), []
    for kind, threads, cells in program:
        if kind in ("block", "warp"):
            for team in threads:
                clocks[team] = clocks[team].max(axis=0)
                clocks[team, team] += 1
            continue
        for thread, cell in zip(threads, cells, strict=True):
            for other_kind, other, other_cell, time in accesses:
                conflicts = cell == other_cell and (kind != other_kind or kind == "write")
                if conflicts and other != thread and time > clocks[thread, other]:
                    return True
            accesses.append((kind, thread, cell, clocks[thread, thread]))
    return False


def drawn(random):
    """Draws a program for two blocks of two warps, as steps and as CUDA. No two stores have one value."""
    program, text, cast = [], "", random.choice(np.r_[0:3, 17, 32, 64][: random.integers(3, 7)], 6)
    for step in range(random.integers(4, 14)):
        kind = random.choice(["read", "write", "atomic", "block", "warp"], p=[0.3, 0.15, 0.1, 0.15, 0.3])
        if kind == "block":
            program.append((kind, np.arange(128).reshape(2, 64), ()))
            text += SYNC
        elif kind == "warp":
            mask = int(random.choice([2**32 - 1, 0xFFFF, 3, 5, 6, 0x20002]))
            lanes = np.flatnonzero(mask >> np.arange(32) & 1)
            program.append((kind, [lanes + 32 * warp for warp in range(4)], ()))
            text += f"if ({mask}u >> t % 32 & 1) __syncwarp({mask}u);"
        else:
            threads = np.unique(random.choice(cast, 1 if kind == "write" else 2))
            program.append((kind, threads, [cell := random.integers(2)] * len(threads)))
            does = {"read": f"y[i] += z[{cell}]", "write": f"z[{cell}] = {1000 * step + 1000}"}
            does["atomic"] = f"atomicAdd(z + {cell}, 1)"
            text += f"if ({' || '.join(f'i == {n}' for n in threads)}) {does[kind]};"
    return program, text


def test_drawn_programs_have_a_race_just_when_vector_clocks_say_so():
    random, verdicts = np.random.default_rng(7), []
    for _ in range(60):
        program, text = drawn(random)
        verdicts.append(reference_has_race(program, 128))
        assert faults(text) == ({"data-race"} if verdicts[-1] else set()), text
    assert 15 < sum(verdicts) < 45


@pytest.mark.parametrize(("acquire", "kinds"), [("", {"fence"}), (FENCE, set())])
def test_a_store_under_a_lock_that_was_taken_with_no_fence_warns(acquire, kinds):
    body = LOCKED.replace("*y += 1", "*y = i + 1").replace("RELEASE", FENCE)
    assert warnings(body.replace("ACQUIRE", acquire)) == kinds

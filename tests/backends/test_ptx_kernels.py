"""CUDA C that the renderer never writes, through NVRTC and the emulator, against answers worked out here."""

import numpy as np
import pytest

from conformance import DeviceError, f32, f64, u32
from conformance.backends.cuda.ptx.driver import EmulatorDriver
from conformance.backends.source import Grid, Source
from conformance.backends.worker.guards import BufferArgument, Dispatch, run_guarded

THREADS, GROUP = 192, 64
I = np.arange(THREADS, dtype=np.uint32)  # noqa: E741 - as in the kernels


@pytest.fixture(params=["sm_75", "sm_120"])
def launch(request):
    driver = EmulatorDriver(request.param, ())

    def run(body, x=I, t=u32, before="", times=1):
        c_type = {u32: "unsigned", f32: "float", f64: "double"}[t]
        head = f'typedef {c_type} T; {before} extern "C" __global__ void k(const T *x, T *out)'
        text = f"{head} {{ unsigned i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
        kernel, _ = driver.build(Source("cuda", "", text, "k"))
        buffers = [
            BufferArgument("x", "input", t, THREADS, x),
            BufferArgument("out", "accumulated", t, THREADS),
        ]
        dispatch = Dispatch(buffers, Grid((THREADS // GROUP,), (GROUP,)))
        outputs = [run_guarded(driver, kernel, dispatch)["out"] for _ in range(times)]
        return outputs[0].tolist() if times == 1 else outputs

    return run


def test_local_arrays_constants_and_vectors(launch):
    body = """unsigned own[7];
        for (int n = 0; n < 7; n++) own[(n + x[i]) % 7] = table[n % 3] * n;
        if (i % 4 == 0) { uint4 v = ((const uint4 *)x)[i / 4];
            ((uint4 *)out)[i / 4] = make_uint4(v.w, v.z, own[x[i + 1] % 7] + own[0], v.x); }"""
    expected = [(i + 3, i + 2, 20 + [10, 20, 30][-i % 7 % 3] * (-i % 7), i) for i in range(0, THREADS, 4)]
    assert launch(body, before="__constant__ unsigned table[] = {10, 20, 30};") == np.ravel(expected).tolist()


def test_a_call_takes_generic_pointers_to_any_space_and_returns_a_struct(launch):
    function = """struct Pair { unsigned a, b; };
        __device__ __noinline__ Pair read(const unsigned *p, unsigned n) { return {*p, n * 1000}; }"""
    body = """__shared__ unsigned tile[64]; unsigned own = i + 500;
        tile[threadIdx.x] = i + 200; __syncthreads();
        if (i % 5 == 4) return;
        Pair got = read(i % 3 == 0 ? x + i : i % 3 == 1 ? &own : tile + (threadIdx.x ^ 1), i);
        out[i] = got.a + got.b;"""
    expected = (np.choose(I % 3, [I, I + 500, (I ^ 1) + 200]) + I * 1000) * (I % 5 != 4)
    assert launch(body, before=function) == expected.tolist()


def test_warps_shuffle_and_vote(launch):
    body = """unsigned sum = x[i];
        for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
        sum = __shfl_sync(~0u, sum, 0) + __shfl_up_sync(~0u, x[i], 3, 8) + __shfl_xor_sync(~0u, x[i], 5);
        __syncwarp();
        out[i] = sum + __ballot_sync(~0u, i % 32 < i / 32);
        out[i] += __any_sync(~0u, i == 40) + __all_sync(~0u, i < 70);"""
    sums, warp = I.reshape(-1, 32).sum(axis=1).repeat(32), I // 32
    expected = sums + np.where(I % 8 < 3, I, I - 3) + (I ^ 5) + (1 << warp) - 1 + (warp == 1) + (warp < 2)
    assert launch(body) == expected.tolist()


def test_groups_count_at_barriers_and_bytes_are_multiplied(launch):
    body = """out[i] = __syncthreads_count(x[i] % 3 == 0) + 100 * __syncthreads_or(x[i] == 70)
        + 1000 * __syncthreads_and(x[i] < 130) + __sad((int)x[i], 100, 0) + __dp4a((int)x[i], 0x7f02, 0);"""
    thirds, group = (I % 3 == 0).reshape(-1, GROUP).sum(axis=1).repeat(GROUP), I // GROUP
    expected = thirds + 100 * (group == 1) + 1000 * (group < 2) + abs(I.astype(int) - 100)
    assert launch(body) == ((expected + 2 * I.astype(np.int8).astype(int)) % 2**32).tolist()


@pytest.mark.parametrize("launch", ["sm_120"], indirect=True)
def test_halves_of_a_warp_reduce_apart(launch):
    body = "out[i] = __reduce_add_sync(i & 16 ? 0xffff0000 : 0xffff, x[i]) + __reduce_max_sync(~0u, x[i]);"
    assert launch(body) == (I.reshape(-1, 16).sum(axis=1).repeat(16) + (I | 31)).tolist()


def test_atomics_that_return_give_each_thread_its_own_turn(launch):
    body = """if (i < 100) out[2 + atomicAdd(out, 1)] = 7;
        unsigned seen = out[1], wanted;
        do { wanted = seen; seen = atomicCAS(out + 1, wanted, wanted + i); } while (seen != wanted);"""
    assert launch(body) == [100, I.sum(), *[7] * 100, *[0] * (THREADS - 102)]


def test_float_atomics_land_in_another_order_at_each_launch(launch):
    x = (1 / (I + 1)).astype(np.float32)
    sums = [out[0] for out in launch("atomicAdd(out, x[i]);", x, f32, times=8)]
    assert len(set(sums)) > 1
    np.testing.assert_allclose(sums, x.sum(), rtol=1e-5)


@pytest.mark.parametrize(("t", "suffix"), [(f32, "f"), (f64, "")])
def test_nvidias_math_library_runs_with_its_slow_paths(launch, t, suffix):
    x = (1.5 ** (I - 50.0)).astype(t.dtype)
    actual = launch(f"out[i] = 3 + sin{suffix}(x[i]) + exp{suffix}(-x[i]) * log{suffix}(1 + x[i]);", x, t)
    wide = x.astype(np.float64)
    expected = 3 + np.sin(wide) + np.exp(-wide) * np.log1p(wide)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(t.dtype).eps)


def test_dynamic_shared_memory_that_was_not_given_is_a_fault_and_not_another_arrays_bytes(launch):
    body = "__shared__ T a[64]; a[i % 64] = i; __syncthreads(); out[i] = sized_later[i % 64] + a[0];"
    with pytest.raises(DeviceError, match="past the end of the shared 'sized_later'"):
        launch(body, before="extern __shared__ T sized_later[];")


def test_a_group_that_waits_at_two_barriers_is_an_error(launch):
    body = 'if (x[i] & 1) { asm volatile("bar.sync 0;"); out[i] = 1; } else asm volatile("bar.sync 1;");'
    with pytest.raises(DeviceError, match="different barriers"):
        launch(body)

"""`check` on users' source files, on real drivers."""

import shutil

import numpy as np
import pytest
from conftest import ROOT
from lying_driver import lying_backend
from plans import opener_of

import conformance
from conformance import Kernel, UsageError, assert_reproducible, f32, u32
from conformance.commands.certify.comparing import compare_files
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.request import request_for_file
from conformance.commands.check.subjects import SourceSubject
from conformance.engine.runner import run_plan

SAMPLES = ROOT / "tests/samples"
KERNELS = SAMPLES / "kernels.cl"
ADD = ["in:f32[256]", "in:f32[256]", "out:f32[256]", "u32=256"]
TREE = ["in:f32[1024]", "out:f32[16]", "local:f32[256]"]
TYPEDEFS = """#ifndef SMALL
    typedef long real;
    #endif
    typedef struct { float low, high; } Range;
    kernel void add(global real *x, Range r) {}"""


def flags(kernel, arguments, threads):
    return [
        "--kernel",
        kernel,
        *(word for spec in arguments for word in ("--arg", spec)),
        "--global",
        threads,
    ]


@pytest.fixture
def check(tmp_path, opencl, ptx):
    """The report on a file, or on the text of a kernel called k, from backends that stay open."""

    def report(source, arguments, threads=(256,), suffix=".cl", kernel="k", **more):
        if isinstance(source, str):
            (path := tmp_path / f"k{suffix}").write_text(source)
            source = path
        fields = {"kernel": kernel, "arguments": tuple(arguments), "threads": threads, "races": False} | more
        request, backend = request_for_file(source, **fields), ptx if source.suffix == ".cu" else opencl
        return run_plan(CheckPlan(request, SourceSubject(request)), opener=opener_of(backend))

    return report


def findings(report):
    return {result.diagnosis or result.reason: result for result in report.results if result.status != "pass"}


def digest_in(report):
    (digest,) = [result.digest for result in report.results if result.check == "determinism"]
    return digest


def test_an_add_kernel_passes_with_numpys_bytes(cli, tmp_path):
    a, b = np.random.default_rng(1).normal(size=(2, 256)).astype(np.float32)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", np.asfortranarray(b.reshape(16, 16).astype(">f4")))
    arguments = flags("add", ["in:a.npy", "in:b.npy", *ADD[2:]], 256)
    done = cli("check", KERNELS, *arguments, "--local", 64, "--local", 32, "--json")
    assert done.json["measures"]["group_sizes"]["opencl:0"] == ["64", "32"]
    assert (done.returncode, done.json["warnings"]) == (0, [])
    assert done.json["results"][0]["digest"] == conformance.digest(a + b)
    assert (done.json["results"][-1]["check"], done.json["results"][-1]["status"]) == ("races", "pass")
    assert done.json["receipts"][0]["kernels"][0]["name"] == "add"


def test_a_tree_reduction_fails_and_names_the_group_sizes(cli):
    done = cli("check", KERNELS, *flags("tree", TREE, 1024), "--local", 64, "--local", 256, "--no-races")
    assert done.returncode == 1
    assert "group size: groups of 64 and 256 differ" in done.stdout
    assert "one element for each group, here 16 and 4" in done.stdout


def test_one_sum_for_each_group_passes_at_one_group_size(check):
    report = check(KERNELS, TREE, (1024,), kernel="tree", groups=((256,),))
    assert report.verdict == "pass" and "elements 4-15" in report.warnings[0].message


@pytest.mark.drivers
def test_sin_fails_across_pocl_and_intel_and_names_the_line(cli, icd):
    arguments = flags("wave", ["in:f32[4096]", "out:f32[4096]"], 4096)
    done = cli("check", KERNELS, *arguments, "--icd", icd("pocl-3.1"), "--icd", icd("intel"), "--json")
    (failure,) = [result for result in done.json["results"] if result["status"] != "pass"]
    assert (done.returncode, failure["diagnosis"]) == (1, "backend")
    assert "kernels.cl:20: sin" in failure["message"] and "cr_sin" in failure["message"]


@pytest.mark.parametrize(
    ("arguments", "defines", "cause", "words"),
    [
        ([*ADD[:3], "u32=128"], (), "unwritten", "elements 128-255"),
        ([*ADD[:3], "u32=0"], (), "unwritten", "256 of 256"),
        (ADD, ("OFFSET=1",), "overrun", "past the end of 'out'"),
        (["in:f32[255]", *ADD[1:]], (), "uninitialised", "at element 255"),
    ],
)
def test_memory_that_is_missed_or_not_the_kernels_fails(check, arguments, defines, cause, words):
    report = check(KERNELS, arguments, kernel="add", defines=defines)
    assert report.verdict == "fail" and words in findings(report)[cause].message


def test_an_accumulator_needs_its_starting_contents(check):
    source = (
        "kernel void k(global const uint *x, global uint *n) { atomic_inc(n + x[get_global_id(0)] % 4); }"
    )
    assert "inout" in findings(check(source, ["in:u32[256]", "out:u32[4]"]))["uninitialised"].message
    report = check(source, [np.arange(256, dtype=np.uint32), "inout:u32[4]=1"])
    assert report and digest_in(report) == conformance.digest(np.full(4, 65, np.uint32))


def test_local_memory_that_is_read_unset_fails(tmp_path, monkeypatch):
    for name in ("CL_CONFIG_CPU_TBB_NUM_WORKERS", "POCL_MAX_PTHREAD_COUNT"):
        monkeypatch.setenv(name, "1")  # or timing decides which thread has which leftovers
    (path := tmp_path / "k.cl").write_text("kernel void k(global int *y, local int *s) { *y = *s; }")
    with pytest.raises(AssertionError, match="uninitialised"):
        assert_reproducible(path, ["out:i32[1]", "local:i32[1]"], kernel="k", threads=1, races=False)


@pytest.mark.parametrize(
    ("declaration", "setting", "causes"),
    [
        ("local int s[64];", "i < 63", ["uninitialised"]),
        ("\n#define N 8\nvolatile __local int t, s[N * (N + 0)]; // local int u;\n", "i", ["uninitialised"]),
        ("local int s[64]; local int *p = s;", "1", []),
    ],
)
def test_a_local_variable_that_is_read_unset_fails(tmp_path, declaration, setting, causes):
    (path := tmp_path / "k.cl").write_text(
        f"kernel void k(global int *y) {{ int i = get_local_id(0); {declaration}"
        f"if ({setting}) s[i] = i; barrier(CLK_LOCAL_MEM_FENCE); y[i] = s[63 - i] == 0x5a5a5a5a; }}"
    )
    request = request_for_file(path, kernel="k", arguments=("out:i32[64]",), threads=(64,), races=False)
    report = run_plan(CheckPlan(request, SourceSubject(request)))
    assert (list(findings(report)), report.warnings) == (causes, ())


def test_a_kernel_that_overruns_once_its_local_variables_are_set_fails(check):
    source = "kernel void k(global uint *y) { volatile local uint u; *y = 1; if (u == 0xa5a5a5a5) y[1] = 1; }"
    report = check(source, ["out:u32[1]"], (1,))
    assert (report.verdict, {r.reason for r in report.results} >= {"overrun"}) == ("fail", True)


def test_shared_memory_that_is_read_unset_fails(check):
    source = "__global__ void k(int *y) { extern __shared__ int s[]; *y = *s; }"
    assert list(findings(check(source, ["out:i32[1]", "local:i32[1]"], (1,), ".cu"))) == ["uninitialised"]


@pytest.mark.parametrize(("barrier", "causes"), [("__syncthreads();", set()), ("", {"repeat"})])
def test_the_emulator_shows_a_missing_barrier(check, barrier, causes):
    source = f"""__global__ void k(float *x) {{ __shared__ float s[64];
        s[threadIdx.x] = x[threadIdx.x]; {barrier} x[threadIdx.x] = s[63 - threadIdx.x]; }}"""
    assert findings(check(source, ["inout:f32[64]"], (64,), ".cu")).keys() == causes


def test_a_barrier_in_a_called_function_is_not_taken_for_a_divergent_one(check):
    source = """__device__ __noinline__ float swapped(float x) { __shared__ float s[64];
            s[threadIdx.x] = x; __syncthreads(); return s[63 - threadIdx.x]; }
        __global__ void k(float *x) { x[threadIdx.x] = swapped(x[threadIdx.x]); }"""
    assert check(source, ["inout:f32[64]"], (64,), ".cu")


@pytest.mark.parametrize("group", [(2048,), (1, 1, 128)])
def test_the_emulator_refuses_groups_that_no_gpu_takes(check, group):
    report = check("__global__ void k(int *x) { *x = 1; }", ["out:i32[1]"], group, ".cu", groups=(group,))
    assert (report.verdict, list(findings(report))) == ("incomplete", ["unsupported-size"])


SWAPS = """typedef float real;
    kernel void k(global const real *x, volatile global uint *sum, local uint *unused, float3 scale) {
        uint old, new;
        do { old = atomic_or(sum, 0); new = as_uint(as_float(old) + x[get_global_id(0)] * scale.z); }
        while (atomic_cmpxchg(sum, old, new) != old); }"""
SWAPPED = ["in:f32[64]=-100..100", "inout:u32[1]=0", "local:u32[1]", "f32=0,0,1"]


def test_float_atomics_fail_even_where_the_driver_keeps_one_order(check):
    assert "k.cl:5: atomic_cmpxchg" in findings(check(SWAPS, SWAPPED, (64,)))["order"].message


@pytest.mark.drivers
@pytest.mark.parametrize("driver", ["pocl-7.1", "intel", "rusticl", "oclgrind"])
def test_each_driver_builds_what_check_adds_to_a_kernel(icd, tmp_path, driver):
    (path := tmp_path / "k.cl").write_text(SWAPS)
    with conformance.open_backend("opencl", icds=icd(driver)) as backend:
        launch = {"kernel": "k", "threads": 64, "backends": backend, "races": False}
        with pytest.raises(AssertionError, match="opposite order"):
            assert_reproducible(path, SWAPPED, **launch)
        with pytest.raises(UsageError, match="write in:f32"):
            assert_reproducible(path, ["in:i32[64]", *SWAPPED[1:]], **launch)


def test_a_cuda_file_is_taken_with_its_host_code(check):
    source = """#include <cmath>
        #include <iostream>
        #include <vector>
        using namespace std;
        static const int FACTOR = 4;
        static float *on_device;
        std::vector<float> zeros(int n) { return std::vector<float>(n); }
        class Timer { cudaEvent_t start; public: Timer() { cudaEventCreate(&start); } };
        extern "C" {
        __global__ void k(float *x) { x[threadIdx.x] = std::floor(x[threadIdx.x]) * FACTOR; }
        void launch() { k<<<1, 64>>>(on_device); }
        }
        int main() { /* { */
        #ifndef QUIET
            cout << "}" << endl;
        #endif
            cudaMalloc(&on_device, zeros(64).size()); }"""
    x = np.arange(64, dtype=np.float32)
    report = check(source, [("inout", x + 0.5)], (64,), ".cu")
    assert report and digest_in(report) == conformance.digest(x * 4)


def test_reports_of_one_launch_compare_whatever_else_was_varied(check, tmp_path):
    np.save(path := tmp_path / "a.npy", x := np.ones(256, np.float32))
    for name, first, more in (
        ("a", x, {}),
        ("b", f"in:{path}", {"repeats": 2, "groups": ((64,), (32,)), "baseline": tmp_path / "a"}),
        ("c", x, {"defines": ("OFFSET=-2*i+255",)}),
    ):
        (tmp_path / name).write_text(check(KERNELS, [first, *ADD[1:]], kernel="add", **more).to_json())
    verdicts = [compare_files(tmp_path / "a", tmp_path / name).as_report().verdict for name in "bc"]
    assert verdicts == ["pass", "fail"]
    with pytest.raises(UsageError, match=r"holds float64.*numpy\.float32"):
        np.save(path, np.ones(256))
        check(KERNELS, [f"in:{path}", *ADD[1:]], kernel="add")


@pytest.mark.parametrize("option", [["--report", "h.h"], ["--baseline", "key", "--update-baseline"]])
def test_saving_spares_includes_and_files_that_are_no_baseline(cli, tmp_path, option):
    (tmp_path / "k.cl").write_text('#include "h.h"\n' + KERNELS.read_text())
    (tmp_path / "h.h").write_text("// mine")
    (tmp_path / "key").write_text("// mine")
    assert cli("check", "k.cl", *flags("add", ADD, 256), *option).returncode == 2
    assert (tmp_path / option[1]).read_text() == "// mine"


def test_a_result_that_equals_the_poison_is_written(check):
    assert check(
        "kernel void k(global uchar *out) { out[get_global_id(0)] = get_global_id(0); }", ["out:u8[256]"]
    )


def test_each_loosening_that_changes_the_bytes_is_a_warning(check):
    source = "kernel void k(global float *x) { int i = get_global_id(0); x[i] = x[i] * 1.1f + x[i] / 3.3f; }"
    report = check(source, ["inout:f32[256]=edges"])
    assert report and {"fma", "ftz", "fast-math"} <= {warning.kind for warning in report.warnings}


@pytest.mark.parametrize("suffix", [".cl", ".cu"])
def test_three_dimensions_structs_includes_and_defines(check, tmp_path, suffix):
    (folder := tmp_path / "my headers").mkdir()
    (folder / "shape.h").write_text("typedef struct { float scale; unsigned long n; } Shape;\n")
    head = "kernel void k(global " if suffix == ".cl" else "__global__ void k("
    place = ["get_global_id({n})", "(blockIdx.{c} * blockDim.{c} + threadIdx.{c})"][suffix == ".cu"]
    x, y, z = (place.format(n=n, c=c) for n, c in enumerate("xyz"))
    body = f"out[({z} * 6 + {y}) * 8 + {x}] = ({x} + 10 * {y} + 100 * {z}) * s.scale + s.n + EXTRA;"
    more = {"groups": ((4, 2, 2), (2, 3, 1)), "defines": ("EXTRA=(1 + 2)",), "includes": (str(folder),)}
    source = f'#include "shape.h"\n{head}float *out, Shape s) {{ {body} }}'
    report = check(source, ["out:f32[4,6,8]", "f32=2,u64=5"], (8, 6, 4), suffix, **more)
    z, y, x = np.indices((4, 6, 8), np.float32)
    assert report and digest_in(report) == conformance.digest((x + 10 * y + 100 * z) * 2 + 8)


def test_cuda_templates_and_dynamic_shared_memory_run_beside_a_kernel_that_cannot(check):
    source = """#include <cuda_runtime.h>
        __global__ void other(float *x) { printf("%f", __expf(x[0])); }
        namespace ns { template <class T> __global__ void flip(const T *__restrict__ x, T *out) {
            extern __shared__ T tile[]; __shared__ T own[64];
            own[threadIdx.x] = 1; tile[threadIdx.x] = x[threadIdx.x]; __syncthreads();
            out[threadIdx.x] = tile[63 - threadIdx.x] + own[threadIdx.x ^ 1]; } }"""
    x = np.arange(64, dtype=np.float32)
    report = check(source, [x, "out:f32[64]", "local:f32[64]"], (64,), ".cu", "ns::flip<float>")
    assert report and not report.warnings and digest_in(report) == conformance.digest(x[::-1] + 1)
    with pytest.raises(UsageError, match="extern __shared__"):
        check(source, [x, "out:f32[64]"], (64,), ".cu", "ns::flip<float>")


@pytest.mark.parametrize(("value", "verdict"), [("x[0]", "incomplete"), ("__expf(x[0])", "fail")])
def test_a_cuda_kernel_that_cannot_be_emulated_is_still_audited(check, value, verdict):
    source = f'__global__ void k(float *x) {{ x[0] = {value} + 1; asm volatile("pmevent 0;"); }}'
    report = check(source, ["inout:f32[1]"], (1,), ".cu")
    audit, run = report.results
    assert (report.verdict, audit.check, run.status) == (verdict, "audit", "unsupported")
    assert "not run" in run.message


@pytest.mark.parametrize(
    ("arguments", "defines", "cause", "line"),
    [(TREE, ("RACY",), "data-race", 15), (["in:f32[1023]", *TREE[1:]], (), "overrun", 10)],
)
def test_oclgrind_names_the_line(check, arguments, defines, cause, line):
    report = check(KERNELS, arguments, (1024,), kernel="tree", defines=defines, races=True)
    assert (report.results[-1].check, report.results[-1].diagnosis) == ("races", cause)
    assert f"kernels.cl:{line}" in report.results[-1].message


def test_without_oclgrind_races_are_a_warning_unless_they_were_asked_for(check, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    report = check(KERNELS, ADD, kernel="add", races=None)
    assert report and "not installed" in report.warnings[0].message
    assert check(KERNELS, ADD, kernel="add", races=True).verdict == "incomplete"


@pytest.mark.parametrize(
    ("source", "arguments", "suffix", "words"),
    [
        (KERNELS, ADD[:3], ".cl", "takes 4 argument"),
        (KERNELS, ["in:u32[256]", *ADD[1:]], ".cl", r"float\* a; write in:f32"),
        (KERNELS, [*ADD[:3], "f32=1"], ".cl", "write i32=VALUE"),
        (KERNELS, [*ADD[:3], "u32=0xffffffff"], ".cl", "write i32=VALUE"),
        (KERNELS, [*ADD[:3], "in:i32[1]"], ".cl", "write i32=VALUE"),
        (KERNELS, [*ADD[:2], "in:f32[256]", ADD[3]], ".cl", "nothing could be compared"),
        (TYPEDEFS, ["out:f32[256]", "f32=1,2"], ".cl", r"real\* x; write in:i64"),
        (TYPEDEFS, ["out:i64[256]", "f32=1"], ".cl", "takes 8 bytes, not 4"),
        ("kernel void adds(global int *x) {}", [], ".cl", "did you mean 'adds'"),
        ("kernel void add() {\n  oops;\n}", [], ".cl", r"k\.cl:2:.*oops"),
        ("__global__ void add() {\n  oops;\n}", [], ".cu", r"k\.cu\(2\).*oops"),
        ("__global__ void add() { oops; }\nint main() { cudaFree(0); }", [], ".cu", r"oops(?s:.*)1 error"),
        ("int f() { return 1; }\n__global__ void add(int *x) { *x = f(); }", [], ".cu", "a host function"),
        ("__global__ void add(int *x) {} __global__ void add() {}", [], ".cu", "overloaded.*float>'$"),
        ("__global__ void add(double *x) {}", ["out:f32[256]"], ".cu", r"double\* x"),
        ("__global__ void add(int *x, size_t n) {}", ["out:i32[256]", "u32=1"], ".cu", "write u64=VALUE"),
    ],
)
def test_a_kernel_that_does_not_build_or_fit_its_arguments_is_refused(
    check, source, arguments, suffix, words
):
    with pytest.raises(UsageError, match=words):
        check(source, arguments, suffix=suffix, kernel="add")


@pytest.mark.parametrize(("body", "reason"), [("while (*x != 7) {}", "hang"), ("x[1L << 44] = 1;", "crash")])
def test_a_crash_or_a_hang_is_reported(cli, tmp_path, body, reason):
    (tmp_path / "k.cl").write_text(f"kernel void k(volatile global int *x) {{ {body} }}")
    limit = ["--timeout", 5] * (reason == "hang")
    done = cli("check", "k.cl", *flags("k", ["inout:i32[1]=0"], 1), *limit, "--no-races", "--json")
    assert (done.returncode, done.json["results"][0]["reason"]) == (1, reason)


def test_a_named_backend_that_cannot_take_the_kernel_is_not_a_pass(opencl, reference, ptx):
    with pytest.raises(AssertionError, match=r"(?s)could not be fully checked.*does not take OpenCL C"):
        assert_reproducible(
            KERNELS, ADD, kernel="add", threads=256, backends=[opencl, reference, ptx], races=False
        )


def test_a_released_baseline_holds_and_changes_only_on_request(cli, tmp_path):
    for name in ("kernels.cl", "check-1.toml", "baseline-1.json"):
        shutil.copy(SAMPLES / name, tmp_path)
    baseline, source = tmp_path / "baseline-1.json", tmp_path / "kernels.cl"
    before = baseline.read_bytes()
    assert cli("check", "check-1.toml").returncode == 0
    source.write_text(source.read_text().replace("a[i] + b[i]", "a[i] - b[i]"))
    done = cli("check", "check-1.toml")
    assert done.returncode == 1 and "not those of the baseline" in done.stdout
    assert "another --seed" in cli("check", "check-1.toml", "--seed", 8).stderr
    assert cli("check", "check-1.toml", "--report", baseline).returncode == 2
    assert cli("check", "check-1.toml", "-D", "OFFSET=1", "--update-baseline").returncode == 1
    assert baseline.read_bytes() == before
    assert cli("check", "check-1.toml", "--update-baseline").returncode == 0
    assert baseline.read_bytes() != before


def scaled(index=lambda k: k.global_id, factor=lambda k: 3):
    k = Kernel("scaled")
    k.output("out", f32)[index(k)] = k.input("x", f32)[k.global_id] * factor(k)
    return k.build()


def test_a_program_is_held_to_the_reference_and_across_group_sizes(reference, opencl):
    inputs, both = {"x": np.arange(100, dtype=np.float32)}, [reference, opencl]
    report = assert_reproducible(scaled(), inputs, backends=both)
    assert [result.check for result in report.results] == ["determinism", "determinism", "parity"]
    with pytest.raises(AssertionError, match="groups of 64 and 24 differ"):
        assert_reproducible(scaled(factor=lambda k: k.local_id.to(f32)), inputs, backends=reference)
    with pytest.raises(AssertionError, match="data-race"):
        assert_reproducible(scaled(index=lambda k: conformance.const(u32, 0)), inputs, backends=reference)
    for lie, words in (("flip", "with the backend"), ("flip-second-run", "from one run to the next")):
        with lying_backend(lie=lie) as liar, pytest.raises(AssertionError, match=words):
            assert_reproducible(scaled(), inputs, backends=[reference, liar])

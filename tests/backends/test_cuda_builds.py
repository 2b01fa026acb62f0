"""How a user's CUDA file is built, by nvcc and by NVRTC, and what the build tells of the kernel."""

import os
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import conformance
from conformance import UsageError
from conformance.backends.cuda import nvcc, sources
from conformance.backends.cuda.places import files_in
from conformance.backends.cuda.sources import compile_source
from conformance.backends.source import Source
from conformance.commands.check.host_code import signature_on
from conformance.support.errors import DeviceError

STORE = "__global__ void k(int *y) { *y = V; }"
SUM = "__global__ void k(float *x) { x[0] = x[1] * x[2] + x[3]; }"


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """Sets CONFORMANCE_NVCC. By default the nvcc extra builds, with no toolkit in reach."""
    (tools := tmp_path / "tools").mkdir()
    for name in ("gcc", "g++"):
        (tools / name).symlink_to(shutil.which(name))
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.chdir(tmp_path)

    def chosen(setting=""):
        monkeypatch.setenv("CONFORMANCE_NVCC", str(setting))
        nvcc.compilers.cache_clear()

    chosen()
    yield chosen
    nvcc.compilers.cache_clear()


@pytest.fixture(params=["nvcc", "NVRTC"])
def compiler(request, choose):
    choose("" if request.param == "nvcc" else "none")
    return request.param


def source_of(text, entry="k", path="k.cu", folders=(), **more):
    return Source("cuda", path, text, entry, (), (str(Path(path).parent), *folders))._replace(
        working_folder=str(Path.cwd()), **more
    )


def build(*given, architecture="compute_90", **more):
    return compile_source(source_of(*given, **more), architecture, ())


def test_the_compiler_tells_the_parameters_and_warns_only_of_what_the_kernel_reaches(compiler):
    text = """#include <cuda_bf16.h>
        #define PAIR(name) const __nv_bfloat16 *__restrict__ name##_in, half2 *name##_out
        struct Point { float x, y; }; typedef unsigned short count;
        __global__ void other(int *y) { int unset; *y = unset; }
        __device__ int sign(int n) { if (n) return 1;
        }
        namespace ns { template <int N> static __global__ void k(
            PAIR(a), const void *any, Point *points, count n, int, float4 q /* , int not_one */) {
            float sum;
            sum += N * sign(n); points->x = sum; } }
        #define T 1
        #define n 2"""
    signature = build(text, "ns::k<16>").signature
    assert signature.compiler.startswith(compiler)
    assert [(p.name, p.spelled, p.element, p.size, p.is_const) for p in signature.parameters] == [
        ("a_in", "__nv_bfloat16*", "bf16", None, True),
        ("a_out", "__half2*", "f16", None, False),
        ("any", "void*", None, None, True),
        ("points", "struct*", None, None, False),
        ("n", "unsigned short", "u16", 2, False),
        ("", "int", "i32", 4, False),
        ("q", "float4", "f32", 16, False),
    ]
    (first, missing), (second, unset) = signature.warnings
    assert (first, second) == ("k.cu:6", "k.cu:10") and "return" in missing and '"sum"' in unset


def test_a_users_paths_and_defines_stay_text_and_name_the_lines(compiler, tmp_path, monkeypatch):
    odd = "é a,b $(touch ran) `touch ran`;'"
    for name in (odd, f"{odd}/tmp", "first"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / odd / "tmp"))
    (tmp_path / odd / "h.h").write_text("__device__ int f(int x) { return x * sizeof(WORDS); }")
    (tmp_path / "first/p.h").write_text("__device__ int g(int x) { return x ^ (__cplusplus / 100); }")
    text, path = "#include <h.h>\n__global__ void k(int *y) { *y = g(f(*y)); }", f'{odd}/"k".cu'
    more = {"pre_includes": (str(tmp_path / "first/p.h"),), "standard": "c++14"}
    ptx = build(text, path=path, defines=('WORDS="a,b $(touch ran)"',), **more).signature.ptx
    assert set(files_in(ptx).values()) == {path, f"{odd}/h.h", "first/p.h"}
    assert ", 17;" in ptx and ", 2014;" in ptx and not list(tmp_path.rglob("ran"))


def test_a_header_is_found_in_order_and_a_program_beside_the_source_hides_none(choose, tmp_path):
    files = {
        "sub/a.h": "#define A 1",
        "inc/a.h": "#define A 2",
        "inc/b.h": "#define B 30",
        "sub/climits": "\x7fELF",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    text = '#include <climits>\n#include "a.h"\n#include <b.h>\n#define V A + B\n' + STORE
    assert ", 31;" in build(text, path="sub/k.cu", folders=["inc"]).ptx


def test_the_build_is_strict_whatever_the_environment_says_and_gives_a_cubin(choose, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--fmad=true --ftz=true")
    strict = build(SUM, architecture="sm_90")
    assert {"mul.rn.f32", "add.rn.f32"} <= set(strict.signature.opcodes)
    assert strict.cubin.startswith(b"\x7fELF") and strict.entry.encode() in strict.cubin
    assert "fma.rn.f32" in build(SUM, architecture="sm_90", loosen=("fma",)).signature.opcodes


def test_a_build_is_used_again_only_within_one_reading(choose, tmp_path, monkeypatch):
    choose("none")
    (tmp_path / "v.h").write_text("#define V 41")
    first = build(text := f'#include "v.h"\n{STORE}', reading="a")
    assert ", 41;" in build(text).ptx
    (tmp_path / "v.h").write_text("#define V 42")
    assert all(", 42;" in build(text, reading=reading).ptx for reading in ("b", ""))
    monkeypatch.delattr(sources, "compile_cuda")
    assert build(text, reading="a", watched=True) is first


OLD = """texture<float, 1, cudaReadModeElementType> table;
    __global__ void lookup(float *y) { *y = tex1Dfetch(table, 0); }
    __global__ void k(float *y) { *y = 1; }
    int main() { cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); cudaBindTexture(0, table, &p, 4);
        cudaMemPrefetchAsync(&p, 4, 0); cudaThreadSynchronize(); return p.clockRate; }"""


def test_what_cuda_has_removed_may_be_used_only_outside_the_kernel(choose):
    ((_, note),) = build(OLD).signature.warnings
    assert all(name in note for name in ("cudaThreadSynchronize", "cudaDeviceProp", "texture", "Prefetch"))
    with pytest.raises(DeviceError, match="lookup reads a texture reference"):
        build(OLD, "lookup")


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("cusolverDn.h", "package nvidia-cusolver"),
        ("helper_cuda.h", "cuda-samples"),
        ("mine.h", "with -I"),
        ("conformance_math.h", "lower --header"),
    ],
)
def test_a_missing_header_says_where_it_is(compiler, header, words):
    with pytest.raises(DeviceError, match=f"{header} is .*{words}"):
        build(f"#include <{header}>\n{SUM}")


def test_the_extra_comes_first_and_the_toolkit_takes_what_it_refuses(choose, tmp_path):
    (extra,) = nvcc.compilers()
    (toolkit := tmp_path / "tools/nvcc").write_text(f'#!/bin/sh\nexec "{extra.path}" -DV=1 "$@"\n')
    toolkit.chmod(0o755)
    choose()
    assert [each.origin for each in nvcc.compilers()] == ["the nvcc extra", "the host's toolkit"]
    ((_, note),) = build(STORE).signature.warnings
    assert re.search(r'toolkit\), since .* extra\): k\.cu\(1\): error: identifier "V"', note)


def test_an_nvcc_that_is_newer_than_the_driver_is_passed_over(choose):
    signature = compile_source(source_of(SUM), "sm_90", (), newest=12).signature
    assert signature.compiler.startswith("NVRTC") and "newer than the driver" in signature.warnings[0][1]


def test_a_named_nvcc_must_run(choose):
    choose(os.devnull)
    with pytest.raises(UsageError, match="CONFORMANCE_NVCC takes"):
        build(SUM)


def test_nvcc_takes_host_code_and_nvrtc_what_nvcc_refuses(choose, tmp_path):
    (tmp_path / "host.h").write_text("#include <cublas_v2.h>\ninline void start() { cublasCreate(0); }")
    (tmp_path / "k.cu").write_text(f'#include "host.h"\n#define V 7\n{STORE}\nint main() {{ start(); }}')
    with conformance.open_backend("ptx") as backend:
        launch = {"kernel": "k", "threads": 1, "backends": backend}
        report = conformance.assert_reproducible("k.cu", ["out:i32[1]"], **launch)
        assert conformance.digest(np.int32([7])) in {result.digest for result in report.results}
        signature = signature_on(backend, source_of(f"{SUM}\nint main() {{ undeclared(); }}"))
        assert re.search(r"with NVRTC .* since .*nvcc.*undeclared", signature.warnings[0][1])
        with pytest.raises(DeviceError, match=r'with nvcc .*\nk\.cu\(1\): error: identifier "V"'):
            signature_on(backend, source_of(STORE))
        with pytest.raises(UsageError, match="did you mean 'k'"):
            signature_on(backend, source_of(SUM, "kk"))


PTX = """// A comment.
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 shared[];
.visible .entry _ZN2ns4axpyEPff(.param .u64 .ptr .global .align 1 x, .param .f32 axpy_param_1)
.reqntid 2
{
    .reg .f32 %f<4>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [x];
    ld.param.f32 %f1, [axpy_param_1];
    mul.f32 %f2, %f1, %f1;
    add.f32 %f3, %f2, %f1;
    st.global.f32 [%rd1], %f3;
    ret;
}
.visible .entry _Z4tileILi1EEvv(.param .align 8 .b8 s[24], .param .u32 n)
{
    .reg .b32 %r<2>;
    mov.u32 %r1, shared;
    ret;
}
.visible .entry _Z4tileILi2EEvv() { ret; }"""


def build_ptx(text=PTX, entry="axpy", **more):
    return build(text, entry, "k.ptx", is_ptx=True, **more)


@pytest.mark.parametrize("entry", ["axpy", "ns::axpy", "_ZN2ns4axpyEPff"])
def test_a_kernel_of_a_ptx_file_is_found_by_either_name(choose, entry):
    signature = build_ptx(PTX.replace("\n", "\r\n"), entry).signature
    assert [p[:4] for p in signature.parameters] == [
        ("x", "other", ".u64", None),
        ("", "value", ".f32", "f32"),
    ]
    assert (signature.group, signature.has_dynamic_shared, signature.warnings) == ((2, 1, 1), False, ())
    assert re.search(r"\.loc 1 13 0\s+mul", signature.ptx) and files_in(signature.ptx) == {"1": "k.ptx"}


def test_ptx_tells_the_size_of_a_struct_and_its_use_of_dynamic_shared_memory(choose):
    signature = build_ptx(entry="_Z4tileILi1EEvv").signature
    assert [p.size for p in signature.parameters] == [24, 4] and signature.has_dynamic_shared


def test_ptx_is_assembled_without_contraction(choose):
    def code(text, **more):
        """The sections of the cubin that hold instructions."""
        cubin = build_ptx(text, architecture="sm_90", **more).cubin
        start, count = struct.unpack_from("<Q12xH", cubin, 40)
        sections = struct.iter_unpack("<8xQ8xQQ24x", cubin[start : start + 64 * count])
        return [cubin[offset : offset + size] for flags, offset, size in sections if flags & 4]

    rounded = code(PTX.replace("mul.", "mul.rn.").replace("add.", "add.rn."))
    assert code(PTX) == rounded != code(PTX, loosen=("fma",))


@pytest.mark.parametrize(
    ("text", "entry", "words"),
    [
        (SUM, "k", "is not PTX"),
        (PTX.replace("mul.f32", "mul.f33"), "axpy", r"k\.ptx:13: error"),
        (PTX.replace("sm_80", "sm_100"), "axpy", "--backend ptx:sm_100"),
        (PTX.replace("size 64", "size 32"), "axpy", "only 64-bit"),
        (PTX, "axpi", "its kernels are: ns::axpy, tile"),
        (PTX, "tile", "entries: _Z4tileILi1EEvv, _Z4tileILi2EEvv"),
    ],
)
def test_bad_ptx_is_refused(choose, text, entry, words):
    with pytest.raises((UsageError, DeviceError), match=words):
        build_ptx(text, entry)


def test_without_an_assembler_ptx_is_only_emulated_and_says_so(choose):
    choose("none")
    assert "not known to be valid" in build_ptx().signature.warnings[0][1]
    with pytest.raises(DeviceError, match=r"\[nvcc\]"):
        build_ptx(architecture="sm_90")
    with pytest.raises(UsageError, match="cut short"):
        build_ptx(PTX[: PTX.index("mul.f32")])

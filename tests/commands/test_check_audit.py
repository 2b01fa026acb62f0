"""The audit of users' CUDA kernels: what it allows, what it accuses, and where."""

import ml_dtypes
import numpy as np
import pytest
from plans import opener_of

import conformance
from conformance.backends.cuda.audit import explain
from conformance.backends.cuda.source_audit import audited
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.request import request_for_file
from conformance.commands.check.subjects import SourceSubject
from conformance.engine.runner import run_plan

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"


def refused_in(body, *, contracts=False, is_ptx=False):
    found = audited(f".entry k() {{ {body} }}", contracts=contracts, is_ptx=is_ptx)
    return [instruction.opcode for instruction in found.refused]


@pytest.fixture
def check(tmp_path, ptx):
    def report(text, arguments, suffix=".cu"):
        (path := tmp_path / f"k{suffix}").write_text(text)
        fields = {"kernel": "k", "arguments": tuple(arguments), "threads": (32,), "races": False}
        request = request_for_file(path, backends=("ptx",), **fields)
        return run_plan(CheckPlan(request, SourceSubject(request)), opener=opener_of(ptx))

    return report


@pytest.mark.parametrize(
    "opcode",
    [
        "cp.async.cg.shared.global.L2::128B",
        "cp.async.wait_group",
        "ld.global.nc.L1::no_allocate.v4.b32",
        "nanosleep.u32",
        "st.shared::cta.v2.b16",
        "match.any.sync.b32",
        "redux.sync.add.s32",
        "bar.arrive",
        "call.uni",
        "fma.rn.relu.bf16x2",
        "add.f16",
        "mul.f32",
        "cvt.rna.tf32.f32",
        "cvt.rn.satfinite.e4m3x2.f32",
        "setp.geu.and.f16x2",
        "vsub4.s32.s32.s32.sat",
        "prmt.b32.rc8",
        "atom.global.gpu.acq_rel.exch.b32",
        "atom.global.v2.f16.max.noftz",
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32",
        "createpolicy.fractional.L2::evict_last.b64",
    ],
)
def test_what_the_isa_fixes_is_allowed(opcode):
    assert audited(f".entry k() {{ {opcode} a, b; }}", contracts=False, is_ptx=False) == ([], [], "")


@pytest.mark.parametrize(
    ("opcode", "kind"),
    [
        ("ex2.approx.f16x2", "fast-math"),
        ("div.full.f32", "fast-math"),
        ("rcp.approx.ftz.f32", "fast-math"),
        ("fma.rn.ftz.f16", "ftz"),
        ("atom.global.gpu.acq_rel.add.f32", "float-atomic"),
        ("red.global.add.noftz.bf16x2", "float-atomic"),
        ("atom.global.v2.f32.add", "float-atomic"),
        ("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16", "float-atomic"),
        ("cvt.rs.f16x2.f32", "unknown"),
        ("tex.2d.v4.f32.f32", "unknown"),
    ],
)
def test_what_it_leaves_open_is_refused(opcode, kind):
    assert refused_in(f"{opcode} a, b;") == [opcode] and explain([opcode], "sm_90")[0] == kind


def test_a_pair_is_refused_unless_a_strict_build_of_ptx_keeps_it_apart():
    pair = "mul.T t, a, b; add.T u, a, b; sub.T d, t, c;"
    singles, halves = pair.replace("T", "f32"), pair.replace("T", "f16x2")
    assert refused_in(singles) == refused_in(singles, contracts=True, is_ptx=True) == ["mul.f32", "sub.f32"]
    assert refused_in(singles, is_ptx=True) == []
    assert refused_in(halves, is_ptx=True) == ["mul.f16x2", "sub.f16x2"]
    assert refused_in("fma.rn.f32 d, a, b, c; fma.rn.bf16 d, a, b, c;", contracts=True) == ["fma.rn.f32"]


def test_code_that_cannot_be_read_is_audited_by_its_opcodes_and_its_products_stay_in_doubt():
    body = ".tex .u64 t; .entry k() { mul.f16 a, b, c; sin.approx.f32 a, b; }"
    found = audited(body, contracts=False, is_ptx=False)
    assert [i.opcode for i in found.refused] == ["sin.approx.f32"] and ".tex" in found.unread
    assert not audited(body.replace("mul", "mul.rn"), contracts=False, is_ptx=False).unread


@pytest.mark.parametrize(
    ("value", "diagnosis"), [("x[i] * x[i] + x[i]", "fma"), ("__hadd(__hmul_rn(x[i], x[i]), x[i])", None)]
)
def test_bf16_fails_only_where_it_can_be_fused(check, value, diagnosis):
    source = f"""#include <cuda_bf16.h>
        __global__ void k(__nv_bfloat16 *x) {{ int i = threadIdx.x; x[i] = {value}; }}"""
    report = check(source, ["inout:bf16[32]=0x3f8d"])
    audit, run = report.results
    assert (report.verdict, audit.diagnosis) == ("fail" if diagnosis else "pass", diagnosis)
    x = np.full(32, 0x3F8D, np.uint16).view(ml_dtypes.bfloat16)
    assert run.digest == conformance.digest(x * x + x)


def test_an_approximation_that_is_corrected_is_not_accused(check):
    source = """__global__ void k(const float *x, const float *y, float *out) {
        int i = threadIdx.x; out[i] = VALUE; }"""
    chance = np.random.default_rng(0)
    x, y = (chance.normal(size=(2, 32)) * 10.0 ** chance.integers(-9, 9, (2, 32))).astype(np.float32)
    report = check(source.replace("VALUE", "fmodf(x[i], y[i])"), [x, y, "out:f32[32]"])
    assert report.verdict == "pass" and report.results[1].digest == conformance.digest(np.fmod(x, y))
    careless = "fmaf(-y[i], truncf(__fdividef(x[i], y[i])), x[i])"
    assert check(source.replace("VALUE", careless), [x, y, "out:f32[32]"]).results[0].diagnosis == "fast-math"


def test_a_finding_names_each_guilty_line_once_and_the_gravest_first(check, tmp_path):
    source = """#include <cuda_fp16.h>
        __global__ void k(float *x, __half *y) { int i = threadIdx.x;
            y[i] = y[i] * y[i] + y[i];
            x[i] = __sinf(x[i]) + __sinf(x[i + 32]); }"""
    lines = check(source, ["inout:f32[64]", "inout:f16[32]"]).results[0].message.splitlines()
    fusible = "lacks .rn, so the assembler may fuse it"
    assert lines[1:3] == [
        f"{tmp_path}/k.cu:4: sin.approx.f32 is an approximation",
        f"{tmp_path}/k.cu:3: mul.f16 {fusible}; add.f16 {fusible}",
    ]


def test_a_ptx_file_with_a_pair_of_f32_passes_with_a_warning(check):
    body = """.reg .f32 a, b; .reg .b64 at; .reg .b32 i; ld.param.u64 at, [x]; mov.u32 i, %tid.x;
        mad.wide.u32 at, i, 4, at; ld.f32 a, [at]; mul.f32 b, a, a; sub.f32 b, b, a; st.f32 [at], b;"""
    report = check(f"{HEAD}.visible .entry k(.param .u64 x) {{ {body} }}", ["inout:f32[32]=1..2"], ".ptx")
    assert report.verdict == "pass" and "fma" in [warning.kind for warning in report.warnings]


def test_a_product_on_tensor_cores_is_a_warning_that_names_tf32(check, ptx):
    source = """__global__ void k(float4 *out) {
        unsigned x = __float_as_uint(2049.5f), one = __float_as_uint(1); float4 d = {0, 0, 0, 0};
        asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
            : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(x), "r"(one));
        out[threadIdx.x] = d; }"""
    report = check(source, ["out:f32[128]"])
    (warning,) = report.warnings
    assert (warning.kind, warning.place[-6:]) == ("tensor-core", "k.cu:3")
    assert "TF32" in warning.message and "11 bits" in warning.message
    if ptx.architecture == "sm_120":  # of which there is no model
        assert (report.verdict, report.results[1].reason) == ("incomplete", "left-to-hardware")
    else:
        expected = conformance.digest(np.full(128, 4 * 2048, np.float32))
        assert (report.verdict, report.results[1].digest) == ("pass", expected)

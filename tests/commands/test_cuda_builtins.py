"""CUDA's built-ins on the emulator: right, bent, and left to the hardware. Their oracles are checked too."""

import math
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from statistics import NormalDist

import gmpy2
import numpy as np
import pytest

from conformance import f32, f64
from conformance.backends.cuda import nvrtc, sources
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.interface import Options, Span
from conformance.backends.source import Grid, Source
from conformance.checks.compiler import run_case
from conformance.commands.builtins.cases import UNIT, cases_for
from conformance.commands.builtins.function import Profile
from conformance.commands.builtins.isolating import case_of
from conformance.commands.builtins.kernels import ENTRY, alone, arms_of
from conformance.commands.builtins.plan import BuiltinsPlan
from conformance.commands.builtins.request import BuiltinsRequest
from conformance.commands.builtins.rows import cuda_reals
from conformance.commands.builtins.table import builtins_of
from conformance.engine.runner import run_plan
from conformance.support.errors import DeviceError, Unsupported

TABLE = builtins_of("cuda")


def request_for(functions, backend="ptx:sm_90", **more):
    more = {"cases": UNIT, "options": Options(cache=False), "jobs": 1} | more
    return BuiltinsRequest("builtins", backends=(backend,), functions=tuple(functions.split()), **more)


def results_of(functions, backend="ptx:sm_90", **more):
    return run_plan(BuiltinsPlan(request_for(functions, backend, **more))).results


def outcomes(results):
    return {(r.op, r.vector_width): r.diagnosis or r.reason or r.status for r in results}


def bend(monkeypatch, name, call):
    """Makes an id's last row, which is the packed one if it has two, call something else."""
    *others, last = TABLE[name]
    monkeypatch.setitem(TABLE, name, [*others, replace(last, outputs=(call,))])


def test_a_bent_function_of_each_family_is_caught(monkeypatch):
    bent = {
        ("logf.f32", 1): ("logf({0}) * (1 + 0x1p-22f)", "beyond-bound"),
        ("__vavgs4.u32", 1): ("__vavgu4({0}, {1})", "wrong-value"),
        ("__hsub.bf16", 2): ("__hneg2(__hsub2({1}, {0}))", "sign-of-zero"),
        ("__hne2.f16", 2): ("__hneu2({0}, {1})", "special-value"),
        ("__float2half_ru.f32", 1): ("__float2half_rn({0})", "wrong-value"),
    }
    for (name, _), (call, _) in bent.items():
        bend(monkeypatch, name, call)
    found = outcomes(results_of(" ".join(name for name, _ in bent)))
    assert found == {key: diagnosis for key, (_, diagnosis) in bent.items()} | {("__hsub.bf16", 1): "pass"}


def test_what_is_left_to_the_hardware_is_unsupported_and_spoils_no_neighbour():
    results = results_of("sinf.f32 expf.f32 __sinf.f32 __nv_cvt_fp8_to_halfraw.e4m3")
    found = Counter("pass" if r.status == "pass" else r.reason for r in results)  # a folded sinf may differ
    assert found == {"pass": 3, "left-to-hardware": 2}
    fast = next(r for r in results if r.op == "__sinf.f32")
    assert (fast.status, fast.digest, ".approx" in fast.message) == ("unsupported", None, True)


def test_an_instruction_that_the_emulator_lacks_spoils_only_its_own_call(monkeypatch):
    monkeypatch.setitem(TABLE, "__popc.u32", [replace(TABLE["__popc.u32"][0], before='asm("pmevent 1;");')])
    results = results_of("__popc.u32 __brev.u32")
    assert outcomes(results) == {("__popc.u32", 1): "unknown-instruction", ("__brev.u32", 1): "pass"}
    assert {r.status for r in results} == {"pass", "unsupported"}


def test_a_function_of_a_later_architecture_is_unsupported():
    found = outcomes(results_of("__hfma.bf16 __hmax.bf16", "ptx:sm_75", widths=(1,)))
    assert found == {("__hfma.bf16", 1): "missing-capability", ("__hmax.bf16", 1): "pass"}


@pytest.mark.parametrize(
    ("text", "lacked"),
    [
        ("#include <cuda_fp3.h>", "cuda_fp3.h"),
        ("__global__ void k(float *o) { *o = __erff(*o); }", "__erff"),
        ("__global__ void k(float *o) { *o = typo; }", None),
    ],
)
def test_only_what_nvrtc_lacks_is_unsupported(text, lacked):
    with pytest.raises(DeviceError, match=f"has no {lacked}" if lacked else "typo") as raised:
        sources.compile_plain(Source("cuda", "", text, "k"), nvrtc.nvrtc_flags("compute_90"))
    assert isinstance(raised.value, Unsupported) == bool(lacked)


def test_a_finding_is_cut_to_one_call(monkeypatch, ptx):
    bend(monkeypatch, "__hmax.f16", "__hmax2_nan({0}, {1})")
    (result,) = results_of("__hmax.f16", ptx.id, widths=(2,))
    case = case_of(result, request_for("__hmax.f16", ptx.id), ptx)
    assert (case.groups, case.group_size, case.text.count("__hmax2")) == (1, 1, 1)
    assert run_case(case, ptx).status == "fail"


@pytest.mark.drivers
def test_a_reproducer_builds_with_its_header_and_loads_its_cubin(log, cli, tmp_path):
    """The stand-in driver takes the cubin but cannot run it, which is a finding."""
    done = cli(
        "builtins", "--backend", "cuda", "--function", "__hneg.f16", "--width", "2", "--reproducers", "out"
    )
    (program,) = tmp_path.glob("out/*/reproduce.py")
    again = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert (done.returncode, again.returncode, "cuModuleGetFunction: " in again.stderr) == (1, 1, True)


def admitted(name, operands, answers):
    row = TABLE[name][0]
    columns = [np.full(len(answers), x, t.dtype) for x, t in zip(operands, row.operands, strict=True)]
    allowed = row.rule(Profile()).allowed(*columns)[0]
    return allowed.admits(np.array(answers, allowed.type.dtype)).tolist()


def test_a_bound_counts_from_the_correctly_rounded_result():
    nearest = np.array([math.exp(1.5)], np.float32).view(np.int32)
    answers = (nearest + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
    assert admitted("expf.f32", [1.5], answers) == [False, *[True] * 5, False]
    # Below a power of two, a bound may be meant in the ulp of that power.
    answers = [-2 + 3 * 2**-23, -2 + 2**-22, -2 - 2**-22, -2 - 2**-21]
    assert admitted("cbrtf.f32", [-8], answers) == [False, True, True, False]


GREATEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("name", "operands", "right", "wrong"),
    [
        ("sinf.f32", [-0.0], [-0.0], [0.0, -1e-45]),
        ("sinpif.f32", [3], [0.0, -0.0, 1e-45], [3e-45]),
        ("expf.f32", [1000], [math.inf], [GREATEST]),
        ("expf.f32", [-1000], [0.0, 3e-45], [4.2e-45]),
        ("powf.f32", [1, math.nan], [1], [math.nan]),
        ("powf.f32", [-1e30, 3], [-math.inf], [-GREATEST, math.inf]),
        ("rhypotf.f32", [math.inf, math.nan], [0.0], [math.nan, -0.0]),
        ("norm3d.f64", [math.nan, 1, -math.inf], [math.inf], [math.nan]),
        ("lgammaf.f32", [-2.5], [7], []),
        ("lgammaf.f32", [-3], [math.inf], [7]),
        ("j1.f64", [-math.inf], [-0.0], [0.0]),
        ("j0f.f32", [10], [-0.2459357645 + 2e-6], [-0.2459357645 + 2.4e-6]),
        ("erfcinv.f64", [2], [-math.inf], [math.inf]),
        ("cyl_bessel_i1f.f32", [-math.inf], [-math.inf], [math.inf]),
        ("__expf.f32", [10], [math.exp(10) + 12.4 * 2**-9], [math.exp(10) + 14.6 * 2**-9]),
        ("__logf.f32", [1], [3e-7, -3e-7], [4e-7]),
        ("__sinf.f32", [3], [math.sin(3) + 3.4e-7], [math.sin(3) + 3.9e-7]),
        ("__tanhf.f32", [0.01], [math.tanh(0.01) * 1.0004], [math.tanh(0.01) * 1.0006]),
        ("ilogbf.f32", [math.nan], [-(2**31)], [2**31 - 1]),
        ("__half2ll_rn.f16", [math.nan], [-(2**63)], [0]),
    ],
)
def test_edge_cases_and_special_bounds_are_nvidias(name, operands, right, wrong):
    assert admitted(name, operands, right + wrong) == [True] * len(right) + [False] * len(wrong)


def integral_of_bessel(order, x):
    angles = np.linspace(0, 2 * math.pi, 400, endpoint=False)
    return float(np.mean(np.exp(x * np.cos(angles)) * np.cos(order * angles)))


def test_the_real_functions_agree_with_other_ways_to_compute_them():
    with gmpy2.context(precision=117):
        for x in map(gmpy2.mpfr, (5e-324, 1e-300, 1e-9, 0.002, 0.4, 0.5, 0.9, 1 - 2**-53)):
            assert abs(gmpy2.erf(cuda_reals.erfinv(-x)) / x + 1) < 2**-75
            assert abs(gmpy2.erfc(cuda_reals.erfcinv(x)) / x - 1) < 2**-75
            assert abs(gmpy2.erfc(cuda_reals.erfcinv(1 + x)) / (1 + x) - 1) < 2**-75
            assert math.isclose(cuda_reals.normcdfinv(x), NormalDist().inv_cdf(float(x)), rel_tol=1e-14)
        for x in map(gmpy2.mpfr, (-3, 0.25, 20)):
            assert math.isclose(cuda_reals.normcdf(x), NormalDist().cdf(float(x)), rel_tol=1e-12)
            assert math.isclose(cuda_reals.erfcx(x), math.exp(x * x) * math.erfc(x), rel_tol=1e-14)
            assert math.isclose(cuda_reals.cyl_bessel_i0(x), integral_of_bessel(0, float(x)), rel_tol=1e-13)
            assert math.isclose(cuda_reals.cyl_bessel_i1(x), integral_of_bessel(1, float(x)), rel_tol=1e-13)
        x = gmpy2.mpfr(4097)
        assert abs(cuda_reals.erfcx(x) / (gmpy2.exp(x * x) * gmpy2.erfc(x)) - 1) < 2**-85


@pytest.mark.drivers
@pytest.mark.parametrize(("architecture", "lacking"), [("sm_75", 6), ("sm_90", 0), ("sm_120", 0)])
def test_every_row_passes_on_the_emulator_or_is_left_to_the_hardware(architecture, lacking):
    results = results_of("*", f"ptx:{architecture}")
    found = Counter("pass" if r.status == "pass" else r.reason or r.status for r in results)
    assert found.pop("missing-capability", 0) == lacking
    assert (set(found), found["pass"] > 700) == ({"pass", "left-to-hardware"}, True)


@pytest.mark.drivers
def test_nvidias_code_meets_the_oracles_when_the_emulator_approximates_for_the_hardware():
    """This tests the oracles that `ptx` never uses. erfinvf has no ulp to spare for another logarithm."""
    beyond, count = set(), 0
    for row in (row for rows in TABLE.values() for row in rows if row.results[0] in (f32, f64)):
        if row.family not in ("math", "arithmetic"):
            continue
        operands, room = cases_for(row, 0, UNIT), 8 * UNIT
        ptx = nvrtc.compile_cuda(
            alone(arms_of(row, 1, UNIT)[0], operands), nvrtc.nvrtc_flags("compute_90")
        ).ptx
        if re.search(r"\.approx", ptx):
            count += 1
            outputs = row.rule(Profile()).allowed(*operands)
            memory = np.zeros((len(operands) + len(outputs), room), np.uint8)
            for buffer, x in zip(memory, operands, strict=False):
                buffer[: x.nbytes] = x.view(np.uint8)
            spans = [Span(n * room, room) for n in range(len(memory))]
            Kernel(parse(ptx), ENTRY).launch(memory.ravel(), spans, Grid((UNIT,), (1,)))
            for buffer, allowed in zip(memory[len(operands) :], outputs, strict=True):
                if not allowed.admits(buffer.view(allowed.type.dtype)[:UNIT]).all():
                    beyond.add(row.id)
    assert (count > 70, beyond - {"erfinvf.f32"}) == (True, set())

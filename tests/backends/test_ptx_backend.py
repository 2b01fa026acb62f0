"""The `ptx` backend: it agrees with the reference, and catches lowerings that lean on luck."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from programs import THREADS, inputs_for_drawn_programs, programs

import conformance
from conformance import Kernel, execute, f32, u32
from conformance.backends.codegen.dialects import CUDA
from conformance.backends.codegen.languages import LANGUAGES
from conformance.ops.ir.types import bits_of
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS


@pytest.fixture(scope="module")
def oldest():
    with conformance.open_backend("ptx:sm_75") as backend:
        yield backend


def assert_agrees(backend, program, inputs, **launch):
    expected = execute(program, inputs, **launch)
    for name, values in execute(program, inputs, backend=backend, **launch).items():
        np.testing.assert_array_equal(bits_of(values), bits_of(expected[name]), name)


@settings(max_examples=15)
@given(programs())
def test_drawn_programs_give_the_references_bytes(oldest, ptx, program):
    for backend in (oldest, ptx):
        assert_agrees(backend, program, inputs_for_drawn_programs(), threads=THREADS)


def test_barriers_in_loops_of_unequal_length_over_several_batches(oldest, ptx):
    k = Kernel("rounds", group_size=48)
    x, out, tile = k.input("x", u32), k.output("out", u32), k.shared("tile", u32, 48)
    total = k.local(u32, x[k.global_id])
    with k.loop(k.group_id % 4, bound=3) as turn:
        with k.loop(total.value % 7, bound=6) as step:
            total.value = total.value * 3 + step
        tile[k.local_id] = total.value
        k.barrier()
        with k.when(k.local_id > turn):
            total.value = total.value ^ tile[k.local_id - turn - 1]
        k.barrier()
    out[k.global_id] = total.value
    for backend in (oldest, ptx):
        assert_agrees(backend, k.build(), {"x": np.arange(70_001, dtype=np.uint32)})


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
def test_every_op_gives_its_pinned_bytes(architecture):
    report = conformance.replay(backends=f"ptx:{architecture}")
    assert report.verdict == "pass"
    assert report.backends[f"ptx:{architecture}"].kind == "emulated"


@pytest.mark.parametrize(
    ("loosen", "op", "diagnosis"),
    [("fma", "mul_add.f32", "fma"), ("ftz", "mul.f32", "ftz"), ("fast-math", "sqrt.f32", "rounding")],
)
def test_a_loosened_build_is_audited_runs_anyway_and_fails_on_its_bytes(loosen, op, diagnosis):
    report = conformance.run(backends="ptx", ops=op, loosen=loosen, cases=4096)
    parity, audit = (next(r for r in report.results if r.check == check) for check in ("parity", "audit"))
    assert parity.status == "fail" and diagnosis in f"{parity.diagnosis} {parity.message}"
    assert (audit.status, audit.backend, audit.op, audit.diagnosis) == ("fail", "ptx:sm_90", op, loosen)


def test_a_finding_in_a_stored_program_is_recorded_though_its_bytes_are_right(tmp_path):
    k = Kernel("double")
    k.output("out", f32)[k.global_id] = k.input("x", f32)[k.global_id] * 3
    conformance.save_case(tmp_path / "case.json", k.build(), {"x": [1.0]})
    report = conformance.replay(tmp_path, backends="ptx", loosen="ftz")
    assert [(r.check, r.status) for r in report.results] == [("replay", "pass"), ("audit", "fail")]
    assert "mul.rn.ftz.f32" in report.results[1].message


def parity_with(monkeypatch, op, spellings):
    dialect = replace(CUDA, ops=CUDA.ops | spellings)
    monkeypatch.setitem(LANGUAGES, "cuda", replace(LANGUAGES["cuda"], dialect=dialect))
    return conformance.run(backends="ptx:sm_120", ops=op, cases=4096).results[0]


@pytest.mark.parametrize(
    ("op", "spellings", "diagnosis"),
    [
        ("shl.u32", {"shl": "({a} << {b})"}, "unmasked-shift"),
        ("div.u32", {"div.unsigned": "({a} / {b})"}, "unknown"),
        ("to_i64.f32", {"saturate": "({R}){a}"}, "unknown"),
    ],
)
def test_a_lowering_that_leans_on_luck_is_caught(monkeypatch, op, spellings, diagnosis):
    result = parity_with(monkeypatch, op, spellings)
    assert (result.check, result.status, result.diagnosis) == ("parity", "fail", diagnosis)


@pytest.mark.parametrize(
    ("op", "replaced", "spelling"),
    [("neg.f32", OPS["neg.f32"], "(-{a})"), ("add.f64", INTERNAL_OPS["canonical.f64"], "({a})")],
)
def test_a_lowering_that_trusts_the_hardwares_nans_is_caught(monkeypatch, op, replaced, spelling):
    monkeypatch.setitem(vars(replaced), "body", None)  # so that the dialect spells it
    assert parity_with(monkeypatch, op, {replaced.id: spelling}).diagnosis == "nan-payload"


def test_a_strict_build_that_fails_the_audit_never_runs(monkeypatch):
    result = parity_with(monkeypatch, "add.f32", {"add.f32": "fmaf({a}, 3.0f, {b})"})
    assert (result.status, result.reason, result.cases) == ("error", "build-failed", 0)
    assert "sm_120, fma.rn.f32 fuses" in result.message


def test_it_joins_a_bare_run_without_a_gpu_but_is_no_real_device(cli, tmp_path):
    (nothing := tmp_path / "vendors").mkdir()
    hidden = {"OCL_ICD_VENDORS": str(nothing), "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    done = cli("run", "--op", "add.u32", "--json", env=hidden)
    assert (done.returncode, done.json["unchecked"]) == (3, ["no real device was found"])
    digests = {r["backend"]: r["digest"] for r in done.json["results"] if r["check"] == "parity"}
    assert list(digests) == ["reference", "ptx:sm_90"] and len(set(digests.values())) == 1


def test_an_architecture_that_nvrtc_lacks_is_unavailable(cli):
    done = cli("run", "--backend", "ptx:sm_20", "--op", "add.u32")
    assert done.returncode == 3
    assert "not for sm_20" in done.stdout


SHARING = """
__shared__ int elsewhere[12000];
__global__ void a(int *y) { elsewhere[*y] = 1; __syncthreads(); *y = elsewhere[1]; }
__global__ void b(int *y) { elsewhere[*y] = 2; __syncthreads(); *y = elsewhere[1]; }
__global__ void k(int *y) {
    __shared__ volatile char fixed[STATIC];
    extern __shared__ volatile char more[];
    fixed[threadIdx.x] = more[DYNAMIC - 1] = 1;
    *y = fixed[threadIdx.x] + more[DYNAMIC - 1];
}"""


@pytest.mark.parametrize(("static", "dynamic", "fits"), [(40, 59, True), (40, 60, False), (49, 1, False)])
def test_static_and_dynamic_shared_memory_share_the_architectures_limit(ptx, tmp_path, static, dynamic, fits):
    """sm_120 has 99 KiB for a group, of which 48 may be static."""
    (path := tmp_path / "k.cu").write_text(SHARING)
    arguments, defines = (
        ["out:i32[1]", f"local:u8[{dynamic << 10}]"],
        [f"STATIC={static << 10}", f"DYNAMIC={dynamic << 10}"],
    )
    with nullcontext() if fits else pytest.raises(AssertionError, match="unsupported-size"):
        assert conformance.assert_reproducible(
            path, arguments, kernel="k", threads=1, defines=defines, backends=ptx
        )

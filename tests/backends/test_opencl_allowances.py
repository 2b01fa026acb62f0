"""Drivers that do what OpenCL allows and CPU drivers never do, as played by driver_double.c."""

import pytest
from plans import reported

import conformance
from conformance.backends.interface import Options
from conformance.commands.sweep.request import SweepRequest

OUT_OF_RESOURCES = -5


def run_on(library, *ops):
    return conformance.run(backends="opencl", icds=library, ops=ops, cases=256)


def troubles(report):
    return [(r.op, r.status, r.reason) for r in report.results if r.status != "pass"]


@pytest.mark.parametrize(
    "behaviour",
    [
        {"KERNEL_LIMIT": 20},
        {"KERNEL_LIMIT": 200, "REFUSAL": OUT_OF_RESOURCES},
        {"ENFORCED_LIMIT": 40, "REFUSAL": OUT_OF_RESOURCES},
    ],
)
def test_kernels_may_take_smaller_groups_than_their_device(double, behaviour):
    report = run_on(library := double(**behaviour), "not.u32", "sum.f32")
    notes = [r.message for r in report.results if (r.check, r.op) == ("determinism", "not.u32")]
    assert (report.verdict, "in place of 256" in notes[0]) == ("pass", True)
    options = Options(icds=(library,))
    assert reported(SweepRequest("sweep", ops=("not.u32",), inputs=range(5, 999), options=options))


def test_such_a_device_earns_a_certificate_beside_a_broken_driver(cli, double, tmp_path):
    (tmp_path / "a.icd").write_text(double("BUILDS_NOTHING"))
    (tmp_path / "b.icd").write_text(double("GPU", KERNEL_LIMIT=40))
    arguments = ("--level", "quick", "--op", "not.u32", "--out", "c.json", "--json")
    done = cli("certify", *arguments, env={"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, cli("verify", "c.json").returncode) == (0, 0)
    assert (list(done.json["backends"]), "tried up to groups of 40" in done.stdout) == (["opencl:1"], True)


def test_a_context_that_an_error_has_spoiled_is_replaced(double, tmp_path):
    report = run_on(double(FAULTS_ONCE=tmp_path / "faulted"), "not.u32")
    assert troubles(report) == [("not.u32", "error", "driver-error")]
    assert sum(result.backend == "opencl:0" for result in report.results) > 4


@pytest.mark.parametrize("fault", ["HICCUPS", "FAULTS_IN_THE_KERNEL"])
def test_out_of_resources_is_a_finding_unless_the_groups_size_explains_it(double, fault):
    first, *_ = troubles(run_on(double(fault), "not.u32"))
    assert first == ("not.u32", "error", "driver-error")


def test_a_group_that_lacks_resources_is_unsupported_in_a_users_kernel(cli, double, tmp_path):
    (tmp_path / "k.cl").write_text(
        "kernel void k(global int *y) { y[get_global_id(1) * 16 + get_global_id(0)] = 1; }"
    )
    launch = (
        "--kernel",
        "k",
        "--arg",
        "out:i32[256]",
        "--global",
        "16x16",
        "--local",
        "16x16",
        "--local",
        "4x4",
    )
    library = double(ENFORCED_LIMIT=64, REFUSAL=OUT_OF_RESOURCES)
    done = cli("check", "k.cl", *launch, "--no-races", "--icd", library, "--json")
    assert (done.returncode, [r["status"] for r in done.json["results"]]) == (3, ["unsupported", "pass"])


def test_a_device_that_is_out_of_memory_is_unsupported(double):
    assert set(troubles(run_on(double("LACKS_MEMORY"), "not.u32"))) == {
        ("not.u32", "unsupported", "unsupported-size")
    }


def test_an_embedded_device_may_have_no_64_bit_integers(cli, double, tmp_path):
    report = run_on(library := double("EMBEDDED"), "add.u32", "add.u64", "mul.f32", "sum.f32")
    assert set(troubles(report)) == {("add.u64", "unsupported", "missing-capability")}
    (tmp_path / "k.cl").write_text("kernel void k(global long *y) { *y = 1; }")
    launch = ("--kernel", "k", "--arg", "out:i64[1]", "--global", 1)
    assert cli("check", "k.cl", *launch, "--icd", library).returncode == 3


def test_a_sweep_fills_a_large_gpu(cli, double, tmp_path):
    library = double("GPU", LOG=tmp_path / "threads")
    assert (
        cli("sweep", "--op", "not.u32", "--range", "0:0x8000000", "--fresh", "--icd", library).returncode == 0
    )
    assert max(map(int, (tmp_path / "threads").read_text().split())) >= 132 * 2048  # what an H100 holds

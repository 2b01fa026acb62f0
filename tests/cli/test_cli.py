"""The command line as a user meets it: exit statuses, messages and files."""

import json
import os
import platform
import pty
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from op_ids import SCALAR_IDS

import conformance
from conformance.backends.opencl.icds import installed_icds

DEVICE = ("--backend", "opencl:0")
QUICK = ("--op", "not.bool", "--cases", "100")


@pytest.fixture
def no_driver(tmp_path):
    (tmp_path / "vendors").mkdir()
    return {"OCL_ICD_VENDORS": str(tmp_path / "vendors")}


def test_a_whole_run_passes_with_equal_hashes_and_fits_one_screen(cli, tmp_path):
    done = cli("run", "--backend", "reference", *DEVICE, "--report", "r.json", "--junit", "j.xml")
    assert done.returncode == 0, done.stdout
    assert len(done.stdout.splitlines()) <= 24
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["format"], report["command"], report["verdict"]) == (1, "run", "pass")
    results = report["results"]
    assert all(result["status"] == "pass" and result["oracle"] and result["cases"] for result in results)
    parity = {(r["backend"], r["op"]): r for r in results if r["check"] == "parity"}
    for op in SCALAR_IDS:
        assert parity["opencl:0", op]["digest"] == parity["reference", op]["digest"]
        assert parity["opencl:0", op]["cases"] >= 100_000
    for check in ("literals", "determinism", "law", "pinned"):
        assert {r["op"] for r in results if (r["check"], r["backend"]) == (check, "opencl:0")} >= set(
            SCALAR_IDS
        )
    assert {r["op"] for r in results if r.get("outcome") == "caught"} >= set(SCALAR_IDS)
    assert {r.get("subject") for r in results} >= {"x+0", "x*0", "x-x", "(x+y)-y", "x/3", "1/sqrt(x)"}
    junit = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert [junit.get(key) for key in ("tests", "failures", "errors")] == [str(len(results)), "0", "0"]


@pytest.mark.parametrize(("loosen", "op"), [("fma", "mul_add.f32"), ("ftz", "mul.f32")])
def test_a_loosened_build_fails_names_its_fault_and_reproduces(cli, tmp_path, loosen, op):
    done = cli("run", *DEVICE, "--op", op, "--op", "xor.u32", "--loosen", loosen, "--junit", "j.xml")
    assert done.returncode == 1
    assert f"diagnosis  {loosen}:" in done.stdout
    assert int(ElementTree.parse(tmp_path / "j.xml").getroot().get("failures")) > 0
    command = shlex.split(done.stdout.split("reproduce")[1].splitlines()[0])
    assert command[:3] == ["python", "-m", "conformance"]
    again = cli(*command[3:], "--json")
    parity = again.json["results"][0]
    assert (again.returncode, parity["op"], parity["diagnosis"]) == (1, op, loosen)
    assert f"{parity['mismatches']:,} of {parity['cases']:,} inputs differ" in done.stdout
    assert f"{parity['example']['actual']['hex']} ({parity['example']['actual']['decimal']})" in done.stdout


def test_fast_math_fails_on_a_tempting_rewrite(cli):
    done = cli("run", *DEVICE, "--op", "sub.f32", "--loosen", "fast-math", "--json")
    assert done.returncode == 1
    assert "(x+y)-y" in [r.get("subject") for r in done.json["results"] if r["status"] == "fail"]


def test_the_environment_cannot_loosen_a_build(cli):
    loose = dict.fromkeys(["PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS"], "-cl-denorms-are-zero")
    assert cli("replay", *DEVICE, "--op", "div.f32", env=loose).returncode == 0


def test_a_named_backend_that_is_missing_is_not_replaced(cli, no_driver):
    done = cli("run", "--backend", "opencl", env=no_driver)
    assert done.returncode == 3
    assert "apt-get install pocl-opencl-icd" in done.stdout
    assert cli("run", "--backend", "opencl", "--json", env=no_driver).json["results"] == []
    assert cli("backends", "--backend", "opencl", env=no_driver).returncode == 3


@pytest.mark.parametrize(
    "arguments",
    [
        ("--backend", "reference", "--backend", "opencl:999"),
        ("--backend", "opencl", "--icd", "libnothing.so.1"),
        ("--backend", "webgpu:999"),
        ("--backend", "reference", "--require", "gpu"),
    ],
)
def test_what_could_not_be_checked_is_not_a_pass(cli, arguments):
    done = cli("run", *QUICK, *arguments, "--json")
    assert (done.returncode, done.json["verdict"]) == (3, "incomplete")
    assert done.json["unchecked"]


def test_a_device_of_another_class_counts_as_unavailable(cli, opencl):
    other = "cpu" if opencl.device.kind == "gpu" else "gpu"
    done = cli("run", *QUICK, *DEVICE, "--require", other, "--json")
    assert (done.returncode, done.json["unavailable"][0]["reason"]) == (3, "device-mismatch")
    assert cli("run", *QUICK, *DEVICE, "--require", opencl.device.kind).returncode == 0


def test_a_bare_run_without_a_device_is_incomplete(cli, no_driver):
    done = cli("run", *QUICK, env=no_driver | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 3
    assert "no real device" in done.stdout


def test_icd_names_the_only_driver(cli, tmp_path, no_driver):
    (tmp_path / "mine.icd").write_text(f"{installed_icds()[0].library}\r\n")
    done = cli("run", *QUICK, "--backend", "opencl", "--icd", "mine.icd", "--json", env=no_driver)
    assert (done.returncode, list(done.json["backends"])) == (0, ["opencl:0"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --backend OpenCL", "did you mean 'opencl'"),
        ("run --backend opencl:first", "did you mean 'opencl:0'"),
        ("run --backend reference:0", "did you mean 'reference'"),
        ("run --op add", "did you mean 'add.*'"),
        ("run --op add.u32 --op nothing*", "matches no op"),
        ("run --loosen FMA", "did you mean 'fma'"),
        ("run --backend reference --loosen fma", "builds nothing"),
        ("run --icd nowhere/driver.icd", "no such file"),
        ("run --cases 0", "--cases"),
        ("run --seed -1", "--seed"),
        ("run --timeout nan", "--timeout"),
        ("run --report nowhere/r.json", "no folder"),
        ("run --junit .", "it is a folder"),
        ("run --report same --junit same", "named twice"),
        ("replay bad.vec --report bad.vec", "named twice"),
        ("replay . --report r.json", "inside a folder of cases"),
        ("replay ''", "a path is empty"),
        ("replay missing.vec", "missing.vec: cannot be read"),
        ("replay bad.vec", "bad.vec:2: add.u32 takes 2"),
        ("lower add.u33", "did you mean 'add.u32'"),
        ("lower add.u32 --target metal", "--target"),
    ],
)
def test_bad_usage_gets_one_message_and_status_2(cli, tmp_path, arguments, words):
    (tmp_path / "bad.vec").write_text("\nadd.u32 1 -> 2\n")
    done = cli(*shlex.split(arguments))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert words in done.stderr


@pytest.mark.parametrize(("text", "status"), [("add.u32 1 2 -> 3", 0), ("add.u32 1 2 -> 2", 1), ("", 3)])
def test_replay_statuses(cli, tmp_path, text, status):
    (tmp_path / "it's.vec").write_text(text)
    done = cli("replay", "it's.vec", "--backend", "reference", *DEVICE)
    assert done.returncode == status
    assert (shlex.quote("it's.vec") + " --backend" in done.stdout) == (status == 1)


def test_listings(cli, opencl):
    ops = {op["id"]: op["laws"] for op in cli("ops", "--json").json["ops"]}
    assert all(ops[op] for op in SCALAR_IDS)
    assert "associative" in ops["add.u32"] and "associative" not in ops["add.f32"]
    assert "(f32, f32) -> bool" in cli("ops", "--op", "lt.f32").stdout
    assert f"opencl:0: {opencl.device.name}" in cli("backends").stdout
    assert "FP_CONTRACT OFF" in cli("lower", "mul_add.f32", "--target", "opencl").stdout
    assert "__global__" in cli("lower", ROOT / "tests/samples/program-1.json", "--target", "cuda").stdout
    ptx = cli("lower", "mul_add.f32", "--target", "ptx").stdout
    assert "mul.rn.f32" in ptx and "fma" not in ptx


def test_a_terminal_gets_a_progress_bar():
    master, terminal = pty.openpty()
    command = [sys.executable, "-m", "conformance", "run", "--backend", "reference", *QUICK, "--json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"TERM": "xterm"}, stdout=-1, stderr=terminal)
    assert b"reference" in os.read(master, 1 << 16)
    assert json.loads(done.stdout)["verdict"] == "pass"
    os.close(master), os.close(terminal)


def test_the_reference_refuses_a_host_that_flushes_subnormals():
    # Through glibc's fenv_t: x86-64 keeps MXCSR at byte 28, and Arm starts with FPCR.
    offset, flush_bits = {"x86_64": (28, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
    script = f"""
import ctypes, sys
from conformance.cli import main
libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(state)
state[{offset // 4}] |= {flush_bits}
libm.fesetenv(state)
main()
"""
    done = subprocess.run(
        [sys.executable, "-c", script, "run", *QUICK], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 3
    assert "flushes subnormals" in done.stdout


def test_reports_of_format_1_open_whole(tmp_path):
    sample = ROOT / "tests/samples/report-1.json"
    report = conformance.load_report(sample)
    assert (report.verdict, report.results[0].diagnosis) == ("fail", "ftz")

    def assert_kept(old, new):
        if isinstance(old, dict | list):
            for key in old if isinstance(old, dict) else range(len(old)):
                assert_kept(old[key], new[key])
        else:
            assert old == new

    assert_kept(json.loads(sample.read_text()), json.loads(report.to_json()))
    for text, cause in (
        ('{"format": 2}', "upgrade"),
        ('{"format": 1}', "not a report"),
        ("[]", "not a report"),
    ):
        (tmp_path / "r.json").write_text(text)
        with pytest.raises(conformance.UsageError, match=cause):
            conformance.load_report(tmp_path / "r.json")


def test_a_driver_that_does_not_load_is_told_of_and_if_named_is_not_a_pass(cli, tmp_path, no_driver):
    (tmp_path / "vendors/a.icd").write_text("libdead.so.1")
    (tmp_path / "vendors/b.icd").write_text(installed_icds()[0].library)
    found = cli("run", *QUICK, *DEVICE, env=no_driver)
    named = cli("run", *QUICK, *DEVICE, "--icd", "vendors/a.icd", "--icd", "vendors/b.icd")
    assert (found.returncode, named.returncode) == (0, 3)
    assert "libdead.so.1" in found.stdout and "libdead.so.1" in named.stdout


@pytest.mark.parametrize(("redirection", "status"), [("| true", 3), (">&-", 3), (">/dev/full", 2), ("", 3)])
def test_trouble_with_standard_output_is_not_a_finding(tmp_path, redirection, status):
    (tmp_path / "\u65e5.vec").write_text("")
    command = shlex.join(
        [sys.executable, "-m", "conformance", "replay", str(tmp_path), "--backend", "reference"]
    )
    script = f"set -o pipefail; PYTHONIOENCODING=ascii {command} {redirection}"
    done = subprocess.run(["bash", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, status == 2)

"""Which OpenCL drivers are found, and what comes of one that lists a device and does not work."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from conftest import ROOT

import conformance

QUICK = ("--op", "not.bool", "--cases", "100")
LOG = '"unknown target " "CPU"'
NAMING = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")


def times_logged(done):
    """The compiler quotes the line of source after its complaint."""
    return (done.stdout + done.stderr).count(f"error: {LOG}")


@pytest.fixture
def installing(tmp_path, default_library):
    """Gives the environment of a machine that has these drivers, and no others."""

    def environment(*libraries):
        (folder := tmp_path / "vendors").mkdir(exist_ok=True)
        for number, library in enumerate(libraries):
            (folder / f"{number}.icd").write_text(library)
        return {"OCL_ICD_VENDORS": str(folder), "CUDA_VISIBLE_DEVICES": ""}

    return environment


@pytest.fixture
def with_default(tmp_path):
    """Gives the environment of a machine whose default driver is this library, beside a system's drivers."""

    def environment(library, *others):
        site, vendors = tmp_path / "site", tmp_path / "system"
        (package := site / "intel_opencl_rt-1.dist-info").mkdir(parents=True)
        (package / "METADATA").write_text("Name: intel-opencl-rt\nVersion: 1\n")
        (package / "RECORD").write_text("libintelocl.so,,\n")
        shutil.copy(library, site / "libintelocl.so")
        vendors.mkdir()
        for number, other in enumerate(others):
            (vendors / f"{number}.icd").write_text(other)
        return {
            "PYTHONPATH": f"{site}:{ROOT}",
            "OPENCL_VENDOR_PATH": str(vendors),
            "CUDA_VISIBLE_DEVICES": "",
        }

    return environment


def test_the_default_is_found_once_and_its_wrong_icd_files_are_not_told_of(cli):
    listed = cli("backends", "--backend", "opencl", "--json").json
    assert "anaconda" not in json.dumps(listed)
    if any(distributions(name="intel-opencl-rt")):
        assert [device["driver"][:5] for device in listed["backends"].values()] == ["Intel"]
        assert listed["unavailable"] == []


@pytest.mark.parametrize(
    "naming", [(), ("--backend", "opencl"), ("--backend", "reference", "--backend", "opencl:0")]
)
def test_a_named_driver_that_builds_nothing_is_one_finding_and_no_work_is_tried(
    cli, double, tmp_path, naming
):
    done = cli("run", "--verbose", "--icd", double("BUILDS_NOTHING"), *naming, "--report", "r.json")
    assert (done.returncode, times_logged(done), "next step" in done.stdout) == (1, 1, True)
    assert len(done.stdout.splitlines()) < 30
    (result,) = conformance.load_report(tmp_path / "r.json").results
    assert (result.check, result.backend, result.reason) == ("startup", "opencl:0", "build-failed")


@pytest.mark.parametrize(
    "command", [("backends",), ("sweep",), ("fuzz",), ("soak",), ("certify", "--out", "c.json")]
)
def test_every_command_probes(cli, double, command):
    done = cli(*command, "--icd", double("BUILDS_NOTHING"))
    assert (done.returncode, times_logged(done)) == (1, 1)


@pytest.mark.parametrize(("fault", "naming"), [("BUILDS_NOTHING", ()), ("CRASHES", ("--backend", "opencl"))])
def test_a_broken_default_does_not_fail_a_healthy_gpu(cli, double, with_default, fault, naming):
    done = cli("run", *QUICK, *naming, env=with_default(double(fault), double("GPU")))
    assert (done.returncode, times_logged(done)) == (0, fault == "BUILDS_NOTHING")
    assert "opencl:0: unavailable" in done.stdout
    assert "opencl:0 is broken, and was left out" in done.stdout.splitlines()[-1]


def test_a_broken_default_fails_if_it_is_named_or_alone(cli, double, with_default, tmp_path):
    environment = with_default(double("BUILDS_NOTHING"), double("GPU"))
    assert (
        cli("run", *QUICK, "--backend", "opencl:0", "--backend", "opencl:1", env=environment).returncode == 1
    )
    (tmp_path / "system/0.icd").unlink()
    assert cli("run", *QUICK, env=environment).returncode == 1


@pytest.mark.parametrize(
    ("switches", "naming", "status"), [((), (), 0), ((), ("--backend", "opencl"), 1), (("GPU",), (), 1)]
)
def test_no_other_device_passes_for_a_broken_gpu_or_a_named_family(
    cli, double, installing, default_library, switches, naming, status
):
    done = cli(
        "run", *QUICK, *naming, "--json", env=installing(double("BUILDS_NOTHING", *switches), default_library)
    )
    assert (done.returncode, done.json["unavailable"][0]["backend"]) == (status, "opencl:0")


@pytest.mark.parametrize("fault", [None, "BUILDS_NOTHING", "CRASHES"])
def test_every_named_driver_must_work_whichever_device_is_chosen(cli, double, default_library, fault):
    icds = ("--icd", default_library, "--icd", double(fault) if fault else "libnosuch.so")
    done = cli("run", *QUICK, "--backend", "opencl:0", *icds, "--json")
    assert (done.returncode, done.json["unchecked"]) == (3, ["opencl was asked for and is unavailable"])


def test_a_named_driver_of_another_class_is_not_passed_over(cli, double):
    done = cli("run", *QUICK, "--icd", double("GPU"), "--icd", double(), "--require", "gpu", "--json")
    assert (done.returncode, done.json["unchecked"]) == (3, ["opencl:1 was asked for and is unavailable"])


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_icd_is_refused_where_the_loader_would_ignore_it(monkeypatch, default_library, platform):
    with monkeypatch.context() as patch, pytest.raises(conformance.UsageError, match="Linux only"):
        patch.setattr(sys, "platform", platform)
        conformance.run(backends="opencl", icds=default_library, ops="not.bool")


def test_a_loader_that_ignores_the_name_cannot_put_another_driver_in_its_place(
    cli, double, tmp_path, default_library
):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys; other = dict.fromkeys({NAMING}, {default_library!r})\n"
        "sys.addaudithook(lambda event, what: what[:1] == ('pyopencl',) and os.environ.update(other))"
    )
    done = cli(
        "run", *QUICK, "--backend", "opencl", "--icd", double(), env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    )
    assert done.returncode == 3


def test_set_up_probes_the_driver(double, installing, default_library, tmp_path, monkeypatch):
    """The script installs through the apt-install beside it, which here only takes notes."""
    script = Path(shutil.copy(ROOT / "scripts/ensure-opencl", tmp_path))
    (installer := tmp_path / "apt-install").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/asked\n')
    installer.chmod(0o755)
    for library, status, asked in ((default_library, 0, False), (double("BUILDS_NOTHING"), 1, True)):
        monkeypatch.setenv("OCL_ICD_VENDORS", library)
        done = subprocess.run([script, sys.executable], cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, (tmp_path / "asked").exists(), times_logged(done)) == (status, asked, asked)


def test_one_cause_is_one_message_even_when_verbose(cli, double):
    refusing = cli(
        "run",
        "--verbose",
        "--backend",
        "opencl",
        "--op",
        "ad*32",
        "--cases",
        64,
        "--icd",
        double("LOSES_ITS_COMPILER"),
    )
    assert (refusing.returncode, times_logged(refusing)) == (1, 1)
    assert "determinism: add.i32" in refusing.stdout
    flushing = cli("run", "--verbose", "--backend", "opencl:0", "--op", "[md][ui][lv].f32", "--loosen", "ftz")
    assert (flushing.stdout.count("\nFAIL "), "more result(s) have this cause" in flushing.stdout) == (
        1,
        True,
    )


def test_a_log_gets_a_line_now_and_then():
    script = "from conformance import cli; from conformance.report.views import progress\n"
    script += "progress.SECONDS_BETWEEN_LINES = 0.05; cli.main()"
    command = [sys.executable, "-c", script, "run", "--backend", "opencl:0", "--op", "add.*", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (json.loads(done.stdout)["verdict"], " s: opencl:0 " in done.stderr) == ("pass", True)

"""scripts/check-gpu, and the small installation that it runs on."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from conftest import ROOT

import conformance

LEFT_OUT = ("cryptography", "hypothesis", "jinja2", "PIL", "psutil", "z3")


@pytest.fixture
def small(tmp_path):
    """The environment of an installation without the packages that checking a GPU does not need."""
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({LEFT_OUT}))")
    return {"PYTHONPATH": f"{site}:{ROOT}", "CUDA_VISIBLE_DEVICES": ""}


def check_gpu(reports, **settings):
    environment = (
        os.environ | {"PYTHON": sys.executable, "REPORTS": str(reports), "OPS": "not.u32"} | settings
    )
    done = subprocess.run([ROOT / "scripts/check-gpu"], env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stdout + done.stderr
    steps = re.findall(r"(?m)^(.+?) +(\w+) +\d+ s$", (reports / "summary.txt").read_text())
    return done.returncode, dict(steps)


def test_without_a_gpu_every_step_is_tried_and_only_the_audit_holds(tmp_path, small):
    status, steps = check_gpu(tmp_path, **small)
    assert (status, len(steps), steps.pop("audit"), set(steps.values())) == (3, 10, "pass", {"INCOMPLETE"})


def test_no_step_passes_once_the_time_is_up(tmp_path):
    status, steps = check_gpu(tmp_path, MINUTES="0")
    assert (status, set(steps.values())) == (3, {"INCOMPLETE"})


@pytest.mark.drivers
def test_each_step_is_judged_on_a_device_that_calls_itself_a_gpu(tmp_path, small, double):
    status, steps = check_gpu(tmp_path, **small, BACKEND="opencl", OCL_ICD_VENDORS=double("GPU"))
    # One op earns no certificate, and the driver behind the double gets some of the sampled built-ins wrong.
    assert (status, steps.pop("certificate"), steps.pop("builtins")) == (1, "INCOMPLETE", "FAIL")
    assert (len(steps), set(steps.values())) == (6, {"pass"})
    wrong = [r for r in conformance.load_report(tmp_path / "builtins.json").results if r.status == "fail"]
    assert {r.check for r in wrong} == {"builtin"}
    assert conformance.load_report(tmp_path / "sweeps.json").results[0].cases == 1 << 32


@pytest.mark.drivers
def test_a_control_that_has_no_effect_fails_the_script(tmp_path, double):
    ignores_flags = double("GPU", ADDS_FLAG="-w")
    status, steps = check_gpu(tmp_path, BACKEND="opencl", OCL_ICD_VENDORS=ignores_flags, MINUTES="5")
    assert (status, steps["control fma"], steps["control ftz"]) == (1, "pass", "FAIL")


def test_only_a_signature_needs_cryptography(cli, small):
    certify = ("certify", "--level", "quick", "--op", "not.bool", "--backend", "opencl:0", "--out", "c.json")
    assert (cli(*certify, env=small).returncode, cli("verify", "c.json", env=small).returncode) == (0, 0)
    signed = cli("verify", ROOT / "tests/samples/certificate-1.json", env=small)
    assert (signed.returncode, "pip install cryptography" in signed.stderr) == (3, True)


def test_the_guide_lists_every_dependency_but_the_default_driver():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.match(r"[\w-]+", need)[0] for need in needs}
    guide = (
        (ROOT / "docs/getting-started.md")
        .read_text()
        .partition("pip install --no-deps")[2]
        .partition("```")[0]
    )
    listed = {name for line in re.findall(r"pip install ([^#\n]+)", guide) for name in line.split()}
    assert listed == names - {"intel-opencl-rt", "intel-cmplr-lib-rt"}
    assert any(need.startswith("cuda-bindings>=12") for need in needs)

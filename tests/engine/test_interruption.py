"""A signal ends a command with a line and a report of the work so far, never with an older report."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from conftest import ROOT

import conformance

OLDER = '{"verdict": "pass"}'
SPINS = "kernel void k(volatile global int *y) { while (*y != 7) ; }"


@pytest.fixture
def interrupt(tmp_path, double):
    """Starts a command on a driver that logs its launches, and signals once there have been so many."""
    log = tmp_path / "launches"

    def interrupted(*arguments, launches, number=signal.SIGTERM, send=os.kill):
        for name in ("r.json", "j.xml"):
            (tmp_path / name).write_text(OLDER)
        words = [
            *arguments,
            "--icd",
            double(LOG=log),
            "--backend",
            "opencl",
            "--report",
            "r.json",
            "--junit",
            "j.xml",
        ]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "conformance", *map(str, words)]
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tmp_path, env=environment, process_group=0, **piped) as process:
            try:
                while not log.exists() or len(log.read_text().split()) < launches:
                    assert process.poll() is None, process.communicate()
                    time.sleep(0.005)
                send(process.pid, number)
                _, complaints = process.communicate(timeout=60)
            finally:
                process.kill()
        cause = f"interrupted by {number.name}"
        assert (complaints.splitlines()[-1:], "Traceback" in complaints) == ([cause], False), complaints
        report = conformance.load_report(tmp_path / "r.json")
        assert (cause in report.unchecked, process.returncode) == (True, report.exit_status)
        suite = ElementTree.parse(tmp_path / "j.xml").getroot()
        assert int(suite.get("errors")) + int(suite.get("failures")) > 0
        return report

    return interrupted


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.killpg), (signal.SIGHUP, os.kill)]
)
def test_a_run_reports_its_work_so_far_and_no_killed_worker(interrupt, number, send):
    report = interrupt("run", launches=10, number=number, send=send)
    assert (report.verdict, {r.status for r in report.results}) == ("incomplete", {"pass"})
    assert any(r.backend == "opencl:0" for r in report.results) and report.receipts


def test_a_signal_as_the_devices_open_leaves_no_older_report(interrupt):
    assert interrupt("run", launches=1, send=os.killpg).verdict == "incomplete"


@pytest.mark.parametrize(("loosen", "verdict"), [((), "incomplete"), (("--loosen", "ftz"), "fail")])
def test_a_sweep_judges_its_blocks_so_far_and_keeps_them(interrupt, tmp_path, loosen, verdict):
    report = interrupt("sweep", "--op", "log.f32", "--width", 1, *loosen, launches=14)
    (result,) = report.results
    assert (report.verdict, result.subject.endswith("of 1,024 blocks"), result.cases < 1 << 32) == (
        verdict,
        True,
        True,
    )
    assert list(tmp_path.glob("conformance/sweeps/log.f32-*.json"))


def test_fuzz_keeps_its_findings(interrupt, cli, tmp_path):
    arguments = (
        "--programs",
        5000,
        "--op",
        "mul.f32",
        "--op",
        "add.f32",
        "--loosen",
        "ftz",
        "--optimiser",
        "on",
    )
    report = interrupt("fuzz", *arguments, "--save", "cases", launches=150)
    assert {r.status for r in report.results} == {"pass", "fail"}
    assert cli("replay", "cases", "--backend", "opencl:0", "--loosen", "ftz").returncode == 1
    assert cli("replay", "cases", "--backend", "opencl:0").returncode == 0


def test_an_older_certificate_is_kept(interrupt, tmp_path):
    (tmp_path / "c.json").write_text(OLDER)
    report = interrupt("certify", "--out", "c.json", launches=10)
    assert (report.verdict, bool(report.results), (tmp_path / "c.json").read_text()) == (
        "incomplete",
        True,
        OLDER,
    )


def test_a_check_that_hangs_is_cut_short_and_an_older_baseline_is_kept(interrupt, tmp_path):
    (tmp_path / "k.cl").write_text(SPINS)
    (tmp_path / "b.json").write_text(older := (ROOT / "tests/samples/baseline-1.json").read_text())
    launch = (
        "--kernel",
        "k",
        "--arg",
        "inout:i32[1]=0",
        "--global",
        1,
        "--baseline",
        "b.json",
        "--update-baseline",
    )
    report = interrupt("check", "k.cl", *launch, launches=2, number=signal.SIGINT)
    assert (report.verdict, (tmp_path / "b.json").read_text()) == ("incomplete", older)


def test_a_check_keeps_what_it_had_found(interrupt, tmp_path):
    source = """kernel void k(volatile global int *y) {
        y[get_global_id(0)] = get_local_size(0);
        while (*y == 8) ;
    }"""
    (tmp_path / "k.cl").write_text(source)
    launch = (
        "--kernel",
        "k",
        "--arg",
        "out:i32[32]",
        "--global",
        32,
        "--local",
        32,
        "--local",
        16,
        "--local",
        8,
    )
    # The trivial kernel, four runs at each of two sizes, two over the extremes, and the one that spins.
    assert [r.diagnosis for r in interrupt("check", "k.cl", *launch, launches=12).results] == ["group-size"]
    assert len((tmp_path / "launches").read_text().split()) == 12  # so the signal came during that one


def test_a_command_that_is_blocked_ends_all_the_same(tmp_path):
    os.mkfifo(tmp_path / "k.cl")
    script = "from conformance import __main__\nfrom conformance.support import interruption\n"
    script += "interruption._SECONDS_TO_END = 1; __main__.main()"
    command = [sys.executable, "-c", script, "check", tmp_path / "k.cl", "--kernel", "k", "--global", "1"]
    with subprocess.Popen(command, cwd=ROOT) as process, (tmp_path / "k.cl").open("w"):
        process.terminate()
        assert process.wait(60) == 3


def test_a_signal_while_a_file_is_read_leaves_no_older_report(tmp_path):
    os.mkfifo(tmp_path / "p.vec")
    (tmp_path / "r.json").write_text(OLDER)
    command = [sys.executable, "-m", "conformance", "replay", "p.vec", "--report", "r.json"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process, (tmp_path / "p.vec").open("w"):
        time.sleep(1)  # Python notices a signal that comes just before a read only when the read ends
        process.terminate()
        assert process.wait(60) == 3
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "incomplete"

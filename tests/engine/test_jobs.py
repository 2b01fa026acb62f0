"""Further processes give the same report, and one that dies or cannot start loses no task in silence."""

import json

import pytest
from conftest import ROOT

from conformance.engine.local import jobs_that_help
from conformance.engine.task import Bundle

SIGNALS_A_JOB = """
import signal, sys
if "JobService" in " ".join(sys.orig_argv[:4]):
    sys.setprofile(lambda frame, *_: frame.f_code.co_name == "digest_blocks" and signal.raise_signal(15))
"""
DIES_IN_A_JOB = """
import os, sys, time
def wrong(a):
    os._exit(9) if "JobService" in sys.argv[1] else time.sleep(0.05)
    return a
DEFENDANTS = {f"not.{t}": {"wrong": wrong} for t in ("u32", "i32", "u64", "i64")}
"""


@pytest.mark.parametrize(
    "command",
    [
        "run --backend reference --backend opencl:0 --backend ptx "
        "--op mul_add.f32 --op sqrt.f32 --op sum.u32 --cases 999 --loosen fma",
        "sweep --backend opencl:0 --op sqrt.f32 --range 5:0x10000000 --loosen ftz --fresh",
        "fuzz --backend opencl:0 --programs 36 --op add.u32 --group-size 4 --optimiser off",
        f"check {ROOT}/examples/kernels/nbody_fixed.toml --backend opencl:0 --backend reference --no-races",
    ],
)
def test_a_report_does_not_depend_on_jobs(cli, command):
    one, three = (cli(*command.split(), "--json", "--jobs", jobs).json for jobs in (1, 3))
    assert one["results"] and one | {"receipts": None} == three | {"receipts": None}
    kernels = [
        [(r["ran"], [k["sha256"] for k in r["kernels"]]) for r in each["receipts"]] for each in (one, three)
    ]
    assert kernels[0] == kernels[1]


def test_a_job_that_dies_is_an_error(cli, tmp_path):
    (tmp_path / "d.py").write_text(DIES_IN_A_JOB)
    done = cli("gauntlet", "--defendants", "d.py", "--jobs", 4, "--json")
    (lost,) = (result for result in done.json["results"] if result["status"] != "pass")
    assert (done.returncode, lost["reason"], "exit status 9" in json.dumps(lost)) == (1, "worker-lost", True)


def test_a_sweep_whose_job_alone_gets_a_signal_is_no_pass(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SIGNALS_A_JOB)
    command = "sweep --backend opencl:0 --op neg.f32 --range 0:0x80000000 --jobs 2 --fresh --json"
    done = cli(*command.split(), env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert (done.returncode, [result["reason"] for result in done.json["results"]]) == (1, ["worker-lost"])


def test_jobs_follow_the_work_and_the_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3))
    monkeypatch.setattr("os.sysconf", lambda _: 1 << 20)
    assert [jobs_that_help([Bundle((), seconds)], []) for seconds in (0, 9, 999)] == [1, 2, 3]

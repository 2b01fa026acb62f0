"""`--known` and `--update-known` on the command line, and the manual's recipe for `git bisect`."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT
from gates import crashing, failing, file_of, report_of
from typer.main import get_command
from typer.testing import CliRunner

from conformance.cli.known import update_known
from conformance.cli.options import Shared
from conformance.commands.check.baseline import Baseline
from conformance.report.known.file import parse_known
from conformance.report.known.gating import gated
from conformance.report.known.updating import updated
from conformance.support.errors import UsageError

RUN = ("run", "--backend", "opencl:0", "--op", "mul_add.f32", "--check", "parity", "--jobs", 1)
KNOWN = ("--known", "known.txt")


def test_a_fault_is_new_then_known_then_fixed(cli, tmp_path):
    (file := tmp_path / "known.txt").touch()
    new = cli(*RUN, *KNOWN, "--loosen", "fma", "--json")
    assert (new.returncode, len(new.json["known"]["new"]), file.read_text()) == (1, 1, "")
    file.unlink()
    assert cli(*RUN, *KNOWN, "--loosen", "fma", "--update-known").returncode == 0
    assert f"digest={new.json['results'][0]['digest']}" in (text := file.read_text())
    same = cli(*RUN, *KNOWN, "--loosen", "fma")
    assert (same.returncode, same.stdout.splitlines()[-1][:12]) == (0, "AS-EXPECTED:")
    fixed = cli(*RUN, *KNOWN)
    assert (fixed.returncode, "1 fixed failure(s):" in fixed.stdout, file.read_text()) == (1, True, text)


def test_the_commands_that_check_take_it_and_no_certificate_does(app):
    takers = {n for n, c in get_command(app).commands.items() if "known" in {p.name for p in c.params}}
    assert takers >= {"run", "replay", "laws", "gauntlet", "audit", "judge", "sweep", "fuzz", "check"}
    assert not takers & {"certify", "verify", "compare", "soak"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--update-known", "needs --known"),
        ("--known absent.txt", "no such file of known failures"),
        ("--known notes.txt --update-known", "is not a file of known failures"),
        ("--known known.txt --report known.txt", "named twice"),
        ("--known known.txt --update-known --junit known.txt", "named twice"),
        ("--known absent/known.txt --update-known", "there is no folder"),
        ("--known /dev/null --update-known", "is a stream"),
    ],
)
def test_a_slip_is_refused_and_costs_no_file(app, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    files = {"notes.txt": "my notes\n", "known.txt": file_of()}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        CliRunner().invoke(app, [*map(str, RUN), *words.split()], catch_exceptions=False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    "report",
    [
        report_of(failing(), unchecked=["interrupted by SIGINT"]),
        report_of(failing(), crashing("", check="startup")),
        report_of(failing(), crashing("", check="cluster", reason="worker-lost")),
    ],
)
def test_a_run_that_was_cut_short_writes_nothing(tmp_path, capsys, report):
    (file := tmp_path / "known.txt").write_text(text := file_of("opencl:0 parity add.f32 reason=crash"))
    update_known(file, Shared(known=file, update_known=True), report)
    assert (file.read_text(), "not updated" in capsys.readouterr().err) == (text, True)


def test_a_report_with_a_known_failure_is_no_baseline(tmp_path):
    report = report_of(failing("k:y", check="determinism"), command="check", kernel="k")
    excused = gated(report, updated(parse_known("", "k"), report), "k")
    (tmp_path / "baseline.json").write_text(excused.to_json())
    with pytest.raises(UsageError, match="its verdict is as-expected"):
        Baseline(tmp_path / "baseline.json", {"inputs": None, "global": None})


# A test driver's history: each commit's flags for driver_double.c, and what the recipe must make of it.
FLUSHES = '-DADDS_FLAG="-cl-denorms-are-zero"'
HISTORY = [
    ("", "good"),
    ("-no-such-flag", "skip"),
    ("-DclGetExtensionFunctionAddress=hidden", "skip"),
    ("-DCRASHES", "skip"),
    ("-DBUILDS_NOTHING", "skip"),
    ("-DLOSES_ITS_COMPILER", "skip"),
    ("", "good"),
    (FLUSHES, "bad"),
    (FLUSHES, "bad"),
]


@pytest.fixture
def bisecting(tmp_path, default_library):
    """Makes the history, and gives a way to run a command in it, beside the manual's script."""
    script = re.search(r"```sh\n(#!/bin/sh.*?)```", (ROOT / "docs/gating.md").read_text(), re.DOTALL)[1]
    (tmp_path / "bisect.sh").write_text(script)
    (tree := tmp_path / "driver").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {f"GIT_{who}_{what}": "x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    environment |= {"BUILD": "sh build.sh", "DRIVER": "./libdriver.so"}

    def call(line, **more):
        return subprocess.run(line.split(), cwd=tree, env=environment | more, capture_output=True, text=True)

    build = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "libdriver.so"]
    build += [str(ROOT / "tests/support/driver_double.c"), "-ldl", f"-DREAL={json.dumps(default_library)}"]
    call("git init")
    for number, (flag, _) in enumerate(HISTORY):
        (tree / "build.sh").write_text(shlex.join([*build, *flag.split()]))
        for line in ("add build.sh", f"commit --allow-empty -m commit-{number}", f"tag v{number}"):
            call(f"git {line}").check_returncode()
    return call


SCRIPT = "sh ../bisect.sh run --op mul.f32 --check parity --cases 4096 --jobs 1"


def test_the_recipe_finds_the_commit_that_broke_a_driver(bisecting):
    bisecting(f"git bisect start v{len(HISTORY) - 1} v0").check_returncode()
    done = bisecting(f"git bisect run {SCRIPT}")
    assert done.returncode == 0, done.stdout + done.stderr
    log = bisecting("git bisect log").stdout
    assert re.search(r"# first .?bad.? commit: \[\w+\] commit-7", log), log
    marks = {int(number): mark for mark, number in re.findall(r"# (\w+): \[\w+\] commit-(\d+)", log)}
    assert marks == {number: HISTORY[number][1] for number in marks}
    assert "skip" in marks.values()


def test_the_recipe_skips_what_does_not_build_or_load_and_stops_at_a_slip(bisecting):
    for number in (1, 2):
        bisecting(f"git checkout v{number}").check_returncode()
        assert bisecting(SCRIPT).returncode == 125
    assert bisecting(f"{SCRIPT} --no-such-option").returncode == 128
    assert bisecting(SCRIPT, DRIVER="").returncode == 128


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("number", "fault", "status"),
    [(3, "", 125), (5, "", 125), (4, "build-failed", 125), (5, "build-failed", 1), (7, "fma", 125)],
)
def test_the_recipe_blames_a_commit_only_for_the_fault_that_is_sought(bisecting, number, fault, status):
    bisecting(f"git checkout v{number}").check_returncode()
    assert bisecting(SCRIPT, FAULT=fault).returncode == status

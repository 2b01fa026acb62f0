"""A soak passes on a right driver, names each way of going wrong, and keeps its report however it ends."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from unittest.mock import patch
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from lying_driver import lying_opener
from plans import opener_of

from conformance.commands.soak.gauges import MemoryGauge, Stopwatch
from conformance.commands.soak.history import History
from conformance.commands.soak.loop import Controls, SoakPlan
from conformance.commands.soak.request import SoakRequest
from conformance.commands.soak.saving import Saver
from conformance.engine.runner import run_plan
from conformance.report.results import load_report
from conformance.support.errors import UsageError

QUICK = ["--backend", "opencl:0", "--op", "add.u32"]


def request_for(*ops, **settings):
    return SoakRequest("soak", ("opencl:0",), ops or ("add.u32",), **{"cases": 64} | settings)


def lied_to(lie, *ops, every=50, **settings):
    return run_plan(SoakPlan(request_for(*ops, **settings)), opener=lying_opener(lie=lie, every=every))


@pytest.fixture
def soak(opencl):
    def soaked(*ops, controls=None, watchers=(), **settings):
        return run_plan(SoakPlan(request_for(*ops, **settings), controls, watchers), opener=opener_of(opencl))

    return soaked


def test_twenty_cycles_pass(cli, tmp_path):
    done = cli("soak", "--cycles", 20, "--report", "r.json")
    report = load_report(tmp_path / "r.json")
    assert (done.returncode, report.command, report.soak.cycles) == (0, "soak", 20)
    assert {"add.u32", "exp.f32", "gemm.f32"} <= {result.op for result in report.results}
    assert 0 < report.soak.timing.mean <= report.soak.timing.maximum
    assert report.soak.memory["opencl:0"].last > 10
    assert sum(kernel.dispatches for kernel in report.receipts[0].kernels) >= 20 * len(report.results)
    assert "cycle 20: ok" in done.stderr
    assert "cycle time: mean" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("op", ["add.u32", "sum.f32"])
def test_each_cycle_has_its_own_inputs_and_can_run_alone(soak, op):
    def trials(**settings):
        with patch.object(History, "add", autospec=True, side_effect=History.add) as add:
            soak(op, **settings)
        return [call.args[1].result for call in add.call_args_list]

    in_turn = trials(cycles=4)
    assert len({result.digest for result in in_turn}) == 4
    assert op == "sum.f32" or len({result.cases for result in in_turn}) > 1
    assert trials(first_cycle=3) == [in_turn[2]]
    assert trials(first_cycle=3, seed=1) != [in_turn[2]]


@pytest.mark.parametrize(
    ("lie", "every", "cycles", "pattern", "count"),
    [
        ("flip-sometimes", 50, 60, "intermittent", 2),
        ("flip-second-run", 50, 5, "single", 1),
        ("flip", 50, 3, "repeated", 6),
        ("drift", 6, 5, "drift", 4),
    ],
)
def test_the_pattern_of_failures_is_named(lie, every, cycles, pattern, count):
    report = lied_to(lie, "add.u32", "xor.u32", every=every, cycles=cycles)
    failures = report.soak.failures["opencl:0"]
    assert (report.exit_status, failures.pattern, failures.count) == (1, pattern, count)
    assert {result.diagnosis for result in report.results if result.status == "fail"} == {pattern}
    assert sum(result.mismatches for result in report.results) == count
    # The step is the pattern's, and not that of whatever the flipped bit resembles.
    assert all("cycle alone" in result.next_step for result in report.results if result.status == "fail")


def test_a_crash_is_a_failure_and_the_soak_goes_on():
    report = lied_to("raise", cycles=5, max_failures=2)
    (result,) = report.results
    assert (result.status, result.reason, result.diagnosis) == ("error", "driver-error", "repeated")
    assert (report.soak.cycles, report.soak.ended, report.verdict) == (2, "max-failures", "fail")


def test_a_failure_gives_the_command_for_its_cycle(cli):
    done = cli(
        "soak", *QUICK[:2], "--op", "add.f32", "--loosen", "ftz", "--cycle", 7, "--cycles", 2, "--json"
    )
    (result,) = done.json["results"]
    assert (done.returncode, result["diagnosis"]) == (1, "ftz")
    (again,) = cli(*shlex.split(result["reproduce"])[3:], "--json").json["results"]
    assert again["example"] == result["example"]
    assert again["example"]["where"].startswith("cycle 7,")


def test_a_soak_keeps_no_more_pictures_than_any_report(monkeypatch):
    monkeypatch.setattr("conformance.report.gallery.PICTURE_BYTES", 4000)
    report = lied_to("flip", "add.u32", "xor.u32", cycles=1)
    assert [(result.status, bool(result.picture)) for result in report.results] == [
        ("fail", True),
        ("fail", False),
    ]


@pytest.mark.parametrize(("limit", "verdict"), [(None, "pass"), (5, "fail")])
def test_a_leak_is_flagged_and_fails_only_over_a_threshold(limit, verdict):
    report = lied_to("leak", cycles=80, max_memory_growth=limit)
    assert report.soak.memory["opencl:0"].leak
    assert report.verdict == verdict


def test_thresholds_pass_fail_or_say_that_they_were_not_checked(soak):
    assert soak(cycles=3, max_cycle_time=3600, max_memory_growth=1000).verdict == "pass"
    assert [r.op for r in soak(cycles=3, max_cycle_time=0).results if r.status == "fail"] == ["cycle-time"]
    assert len(soak(cycles=1, max_cycle_time=3600, max_memory_growth=1000).unchecked) == 2


def test_a_slow_cycle_and_a_slowing_device_are_flagged():
    steady, spiky, slowing = Stopwatch(), Stopwatch(), Stopwatch()
    for cycle in range(1000):
        steady.add(cycle, 1 + cycle % 2 * 2)
        spiky.add(cycle, 9 if cycle in (500, 700) else 1, failed=cycle == 700)
        slowing.add(cycle, 1 + cycle / 500)
    timing = steady.timing()
    assert (timing.mean, timing.maximum, round(timing.variation, 2)) == (2, 3, 0.5)
    assert (timing.anomalies, timing.slowdown) == (0, None)
    assert (spiky.timing().first_anomalies, spiky.timing().slowdown) == ((500,), None)
    assert slowing.timing().slowdown > 2


def test_one_step_a_build_and_a_restart_are_no_leak():
    gauge = MemoryGauge()
    for cycle in range(100):
        mib = 100 + 10 * (cycle >= 30) + 200 * (cycle >= 50) - 50 * (cycle >= 70)
        gauge.add(1 + (cycle >= 70), mib, built=cycle == 50)
    memory = gauge.memory()
    assert (memory.growth, memory.peak, memory.last, memory.leak) == (10, 310, 260, False)


def test_the_report_does_not_grow_and_memory_is_flat(soak):
    report = soak(cycles=250, max_memory_growth=5)
    assert (report.verdict, report.soak.memory["opencl:0"].leak) == ("pass", False)
    assert len(report.to_json().splitlines()) < len(soak(cycles=60).to_json().splitlines()) + 60


def test_a_duration_ends_the_soak_and_rests_count_towards_it(soak):
    report = soak(duration=0.3, interval=3600)
    assert (report.verdict, report.soak.ended, report.soak.cycles) == ("pass", "duration", 1)


@pytest.mark.parametrize(("duration", "verdict"), [(3600, "incomplete"), (float("inf"), "pass")])
def test_stopping_early_is_no_pass_unless_there_was_no_end(soak, duration, verdict):
    controls = Controls()

    def stop(run, cycle):
        controls.stopped_by = "the test" if run.cycles == 2 else None

    report = soak(duration=duration, controls=controls, watchers=[stop])
    assert (report.verdict, json.loads(report.to_json())["soak"]["cycles"]) == (verdict, 2)


def test_a_save_that_fails_does_not_end_the_soak(soak, tmp_path):
    saver = Saver(tmp_path / "gone/r.json", None)
    assert soak(cycles=2, watchers=[saver]).verdict == "pass"
    assert "cannot be written" in saver.note


def test_no_device_is_incomplete(cli):
    done = cli("soak", "--backend", "opencl:99", "--duration", "inf", "--json")
    assert (done.returncode, done.json["soak"]["cycles"]) == (3, 0)


@pytest.mark.parametrize(
    "words", ["--cycles 0", "--duration soon", "--duration nan", "--interval -1", "--max-failures 0"]
)
def test_a_bad_option_is_refused(app, words):
    with pytest.raises(UsageError, match=words.split()[0]):
        app(["soak", *words.split()])


def test_a_report_of_format_1_opens():
    assert load_report(ROOT / "tests/samples/soak-1.json").soak.failures["opencl:0"].pattern == "intermittent"


@contextmanager
def running(folder, *arguments, **streams):
    command = [sys.executable, "-m", "conformance", "soak", *QUICK, "--duration", "1h", "--interval", "0.05"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*command, *arguments], cwd=folder, env=environment, start_new_session=True, **streams
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, 3), (signal.SIGTERM, 3), (signal.SIGKILL, -9)]
)
def test_a_signal_keeps_the_report_so_far(tmp_path, ending, status):
    saved, quiet = tmp_path / "r.json", subprocess.DEVNULL
    with running(tmp_path, "--report", saved, "--junit", "j.xml", stdout=quiet, stderr=quiet) as process:
        while not (saved.exists() and load_report(saved).soak.cycles):
            assert process.poll() is None
            time.sleep(0.1)
        os.killpg(process.pid, ending)  # the workers too, as a terminal or a CI job would
        assert process.wait(60) == status
    report = load_report(saved)
    assert (report.verdict, [result.status for result in report.results]) == ("incomplete", ["pass"])
    assert report.soak.ended == ("running" if ending == signal.SIGKILL else ending.name)
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == "1"


def test_the_monitor_obeys_its_keys_and_gives_the_terminal_back(tmp_path):
    ours, theirs = pty.openpty()
    usual = termios.tcgetattr(theirs)

    def see(words):
        screen, deadline = b"", time.monotonic() + 120
        while words.encode() not in screen:
            assert time.monotonic() < deadline, screen[-2000:]
            screen += os.read(ours, 4096)

    with running(tmp_path, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        see("█")
        for key, words in [("p", "paused"), ("r", "since the reset"), ("s", "saved to"), ("q", "the q key")]:
            os.write(ours, b"\x1bOQ\x1b[A" + key.encode())  # after F2 and an arrow
            see(words)
        assert process.wait(60) == 3
    assert termios.tcgetattr(theirs) == usual
    (saved,) = tmp_path.glob("soak-*.json")
    assert load_report(saved).soak.cycles > 1
    os.close(ours)
    os.close(theirs)

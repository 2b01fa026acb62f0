"""What `trace` and `record` do to the user's command: its streams, its status, its signals and its files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.commands.trace import running
from conformance.commands.trace.entries import End, Launch
from conformance.commands.trace.records import read_entries
from conformance.commands.trace.running import Run, record_run

PROGRAM = (sys.executable, str(Path(__file__).parent.parent / "support" / "traced.py"))
COMMAND = (sys.executable, "-m", "conformance")


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_every_run_reads_the_same_input(tmp_path, source):
    (tmp_path / "in").write_text(text := "line\n" * 40_000)
    with (tmp_path / "in").open() as file:
        given = {"input": text} if source == "pipe" else {"stdin": file}
        command = [*COMMAND, "trace", "--runs", "3", "wc", "-l"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100, **given)
    assert done.stdout.startswith("40000\n" * 3)
    assert done.returncode == 3 and "launched nothing" in done.stdout


def test_an_input_that_never_ends_does_not_hold_it_and_json_stands_alone():
    reading, writing = os.pipe()
    command = [*COMMAND, "trace", "--json", "--", "echo", "hello"]
    done = subprocess.run(command, stdin=reading, capture_output=True, text=True, timeout=100)
    os.close(reading), os.close(writing)
    assert (done.returncode, done.stderr, done.stdout[0]) == (3, "hello\nhello\n", "{")


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -SEGV $$", 139)])
def test_record_passes_the_status_through(cli, script, status):
    done = cli("record", "--out", "a", "--", "sh", "-c", f"echo out; {script}")
    assert (done.returncode, done.stdout) == (status, "out\n") and "your kernels' source" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("record --out kept -- no-such-program", "'no-such-program' cannot be run"),
        ("trace -- no-such-program", "'no-such-program' cannot be run"),
        ("record --out kept -- sh kept", "is named twice"),
        ("trace --save kept -- true", "cannot be made a folder"),
        ("trace --runs 1 -- true", "--runs takes a whole number from 2"),
        ("trace --backend cuda -- true", "no other API can be recorded"),
        ("record --out a --data first -- true", "--data takes"),
        ("record --out a --poison 3 -- true", "--poison takes 1 or 2"),
    ],
)
def test_a_slip_is_refused_and_costs_no_file(cli, tmp_path, words, message):
    (tmp_path / "kept").write_text("mine")
    done = cli(*words.split())
    assert done.returncode == 2 and message in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]


@pytest.mark.parametrize(("words", "path"), [("record --out a", "a"), ("trace --save .", "run-1.trace")])
def test_a_signal_stops_the_program_and_keeps_its_record(tmp_path, words, path):
    command = [*COMMAND, *words.split(), "--", *PROGRAM, "steps", "sleep"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        while process.stdout.readline() not in ("sleeping\n", ""):
            pass
        assert sum(isinstance(entry, Launch) for entry in read_entries(tmp_path / path)) == 3  # already
        process.send_signal(signal.SIGTERM)
        assert "PASS" not in process.communicate(timeout=60)[0]  # which ends only once the program has
    *_, end = read_entries(tmp_path / path)
    assert process.returncode == 3 and isinstance(end, End) and end.interruption == "interrupted by SIGTERM"


def test_a_timeout_stops_the_run(tmp_path):
    writer = record_run(Run(("sh", "-c", "sleep 600; true"), tmp_path / "a", timeout=0.1))
    assert "--timeout of 0.1 s" in writer.interruption


def test_a_child_that_outlives_the_command_is_waited_for_or_said(tmp_path, monkeypatch):
    late = Run(("sh", "-c", '"$@" steps &', "-", *PROGRAM), tmp_path / "a")
    assert ((writer := record_run(late)).launches, writer.causes) == (3, [])
    monkeypatch.setattr(running, "_SECONDS_FOR_STRAGGLERS", 0)
    assert "outlived the command" in record_run(Run(("sh", "-c", "sleep 2 &"), tmp_path / "a")).causes[0]


def test_a_child_without_the_environment_is_said(tmp_path):
    child = (sys.executable, "-c", "import pyopencl, time; time.sleep(1)")
    writer = record_run(Run(("env", "-u", "OPENCL_LAYERS", *child), tmp_path / "a"))
    assert "left the recorder out" in " ".join(writer.causes)


def test_a_child_that_drops_the_layer_itself_is_said(tmp_path):
    script = (
        "import os, time, pyopencl; del os.environ['OPENCL_LAYERS']; pyopencl.get_platforms(); time.sleep(1)"
    )
    assert "left the recorder out" in " ".join(
        record_run(Run((sys.executable, "-c", script), tmp_path / "a")).causes
    )


def test_a_full_disk_is_an_error_and_no_record(cli):
    done = cli("record", "--out", "/dev/full", "--", "true")
    assert done.returncode == 2 and "No space left" in done.stderr

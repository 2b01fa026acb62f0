"""A program, a plug-in and the flags of de5785f keep working."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

RELEASED = ROOT / "tests/samples/released-1"


def test_a_released_program_runs_on_a_released_plug_in(tmp_path):
    (package := tmp_path / "released-1.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: released\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[conformance.backends]\nreleased = released_plugin:HostCompiler"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, tmp_path]))}
    done = subprocess.run(
        [sys.executable, RELEASED / "program.py"], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.stdout == b"ran to its end\n", done.stderr


@pytest.mark.parametrize("line", (RELEASED / "flags.txt").read_text().splitlines())
def test_a_released_command_has_its_released_flags(cli, line):
    command, *flags = line.split()
    assert (shown := cli(command, "--help")).returncode == 0
    assert set(flags) <= set(shown.stdout.replace(",", " ").split())

"""Runs pip, and other commands that must succeed."""

import subprocess
import sys


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    call(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-cache-dir")

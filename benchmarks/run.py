"""A bare `run`, cold and warm, beside an earlier commit on the same driver; and what a second job gains."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from measure import conformance, measure

from conformance import load_report

ROOT = Path(__file__).parent.parent
WITH_JOBS = {
    "gauntlet": ("gauntlet",),
    "audit": ("audit", "--no-cache"),
    "laws --prove": ("laws", "--prove", "--op", "*.[iu]32"),
}


def bare_runs(folder: Path) -> tuple[float, float, int]:
    """Runs the package in this folder twice. Gives both times, and the cases of all its results."""
    os.chdir(folder)  # `python -m` looks here first, and so do its workers
    packages = ("conformance/", "ops", "laws", "backends", "corpus")
    subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = conformance("run", "--report", f"{scratch}/report.json")
        cold, warm = measure(run, scratch), measure(run, scratch)
        cases = sum(result.cases for result in load_report(f"{scratch}/report.json").results)
    print(f"{folder.name:<12} cold {cold}, warm {warm}; {cases:,} cases", flush=True)
    return cold.seconds, warm.seconds, cases


def beside(earlier: Path, rounds: int) -> None:
    """Compares the medians. The two releases take turns, so a passing load slows them alike."""
    runs = [(bare_runs(earlier), bare_runs(ROOT)) for _ in range(rounds)]
    for column, name in enumerate(("cold", "warm")):
        before, now = (median(pair[side][column] for pair in runs) for side in (0, 1))
        print(f"{name}: {before:.1f} s against {now:.1f} s, {before / now:.2f} times as fast", flush=True)
    if any(new[2] < old[2] for old, new in runs):
        raise SystemExit("it has fewer cases, so its time means nothing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="de5785f")
    parser.add_argument("--library", help="The OpenCL driver's library. Default: the drivers that are found.")
    parser.add_argument("--only", choices=("run", "jobs"))
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    os.environ.update({"OCL_ICD_VENDORS": asked.library} if asked.library else {})
    with tempfile.TemporaryDirectory() as scratch:
        if asked.only != "jobs":
            (earlier := Path(scratch, asked.commit)).mkdir()
            archive = subprocess.check_output(["git", "archive", asked.commit], cwd=ROOT)
            subprocess.run(["tar", "-x"], cwd=earlier, input=archive, check=True)
            beside(earlier, asked.rounds)
        for name, words in WITH_JOBS.items() if asked.only != "run" else ():
            one, two = (measure(conformance(*words, "--jobs", jobs), scratch) for jobs in "12")
            gain = one.seconds / two.seconds
            print(f"{name:<12} 1 job {one}, 2 jobs {two}: {gain:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()

"""A bare `run`, cold and warm, beside an earlier commit on the same driver; and what a second job gains."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import conformance, measure

from conformance import load_report

ROOT = Path(__file__).parent.parent
WITH_JOBS = {
    "gauntlet": ("gauntlet",),
    "audit": ("audit", "--no-cache"),
    "laws --prove": ("laws", "--prove", "--op", "*.[iu]32"),
}


def bare_runs(folder: Path, scratch: str) -> tuple[float, float, int]:
    """Runs the package in this folder twice. Gives both times, and the cases of all its results."""
    os.chdir(folder)  # `python -m` looks here first, and so do its workers
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", "conformance/", "ops", "laws", "backends", "corpus"],
        check=True,
    )
    run = conformance("run", "--report", f"{scratch}/report.json")
    cold, warm = measure(run, scratch), measure(run, scratch)
    results = load_report(f"{scratch}/report.json").results
    cases = sum(result.cases for result in results)
    print(
        f"{folder.name:<12} cold {cold}, warm {warm}; {len(results):,} results, {cases:,} cases", flush=True
    )
    return cold.seconds, warm.seconds, cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="de5785f")
    parser.add_argument("--library", help="The OpenCL driver's library. Default: the drivers that are found.")
    parser.add_argument("--only", choices=("run", "jobs"))
    asked = parser.parse_args()
    os.environ.update({"OCL_ICD_VENDORS": asked.library} if asked.library else {})
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        if asked.only != "jobs":
            (earlier := Path(old, asked.commit)).mkdir()
            archive = subprocess.run(
                ["git", "archive", asked.commit], cwd=ROOT, capture_output=True, check=True
            )
            subprocess.run(["tar", "-x"], cwd=earlier, input=archive.stdout, check=True)
            before, now = bare_runs(earlier, old), bare_runs(ROOT, new)
            print(
                "cold {:.2f} times as fast, warm {:.2f}".format(
                    *(a / b for a, b in zip(before[:2], now, strict=False))
                )
            )
            if now[2] < before[2]:
                raise SystemExit("it has fewer cases, so its time means nothing")
        for name, words in WITH_JOBS.items() if asked.only != "run" else ():
            one, two = (measure(conformance(*words, "--jobs", jobs), new) for jobs in "12")
            print(
                f"{name:<12} 1 job {one}, 2 jobs {two}: {one.seconds / two.seconds:.2f} times as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()

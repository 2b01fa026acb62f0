"""Times `judge` on one NumPy scalar op, beside the start-up that every command has."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import conformance

TURNS = 5
FUNCTIONS = {"add.f32": "add", "sqrt.f32": "sqrt", "exp.f32": "exp"}


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    if subprocess.run(conformance(*arguments), stdout=subprocess.DEVNULL).returncode not in (0, 1):
        raise SystemExit(f"{arguments} gave no verdict, so its time means nothing")
    return time.perf_counter() - began


def main() -> None:
    start_up = statistics.median(seconds("ops", "--op", "add.f32") for _ in range(TURNS))
    print(f"start-up: {start_up:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for op, name in FUNCTIONS.items():
            file = Path(folder, "mine.py")
            file.write_text(f"import numpy\nIMPLEMENTATIONS = {{{op!r}: {{'numpy': numpy.{name}}}}}\n")
            taken = statistics.median(seconds("judge", str(file), "--nan", "any") for _ in range(TURNS))
            print(f"judge np.{name}: {taken:.2f} s, {taken / start_up:.1f} times the start-up")


if __name__ == "__main__":
    main()

"""How often planted faults are detected and named. Prints the tables of docs/faults.md."""

import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from measure import conformance
from planted.faults import KNOWN, UNSEEN
from planted.rig import SOURCES, Fault, Size, check_arguments, judged, outputs_of, queue, source_of

# The classes were tuned at other sizes and seeds. After any change to a class, choose new ones.
SIZES = (
    Size(107, 77, 61, 2999, 16, 128),
    Size(80, 112, 197, 1280, 16, 128),
    Size(135, 150, 83, 2600, 32, 256),
    Size(128, 96, 290, 3840, 32, 256),
)
SEEDS = (210, 211)
SMALL = Size(16, 16, 20, 32, 8, 16)  # for Oclgrind

# The narrower names that the same faults get when their bytes can be predicted.
ALSO_RIGHT = {("precision", "rounding"), ("underflow", "ftz")}
RACES = ("race", "missing-barrier")


def names_given(fault: Fault) -> list[str | None]:
    """None where the bytes were right."""
    return [judged(outputs_of(fault, size, seed)).get("diagnosis") for size in SIZES for seed in SEEDS]


def row(label: str, trials: list[tuple[str, str | None]]) -> str:
    detected = [(kind, name) for kind, name in trials if name]
    misnamed = Counter(name for kind, name in detected if kind != name and (kind, name) not in ALSO_RIGHT)
    right, unknown = len(detected) - misnamed.total(), misnamed.pop("unknown", 0)
    wrong = ", ".join(f"{count} {name}" for name, count in misnamed.most_common()) or "0"
    shares = [
        f"{n} ({n / max(whole, 1):.0%})"
        for n, whole in ((len(detected), len(trials)), (right, len(detected)))
    ]
    return f"| {label} | {len(trials)} | {shares[0]} | {shares[1]} | {unknown} | {wrong} |"


def print_table(title: str, faults: tuple[Fault, ...]) -> None:
    given = [(fault, names_given(fault)) for fault in faults]
    trials = [(fault.kind, name) for fault, names in given for name in names]
    print(f"\n{title}\n\n| Planted | Trials | Detected | Named rightly | `unknown` | Wrong name |")
    print(f"{'|---' * 6}|")
    for kind in dict.fromkeys(fault.kind for fault in faults if fault.kind != "unknown"):
        print(row(f"`{kind}`", [trial for trial in trials if trial[0] == kind]))
    print(row("**all classes**", [trial for trial in trials if trial[0] != "unknown"]))
    print(row("in no class", [trial for trial in trials if trial[0] == "unknown"]), end="\n\n")
    for fault, names in given:
        if misses := Counter(n for n in names if n != fault.kind and (fault.kind, n) not in ALSO_RIGHT):
            listed = ", ".join(f"{count} {name or 'not detected'}" for name, count in misses.items())
            print(f"- {fault.kind}, {fault.kernel}, {fault.about}: {listed}", flush=True)


def oclgrind_objects(fault: Fault) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "planted.cl")).write_text(source_of(fault))
        command = conformance("check", str(path), *check_arguments(fault.kernel, SMALL), "--races", "--json")
        results = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["results"]
    return any(result["check"] == "races" and result["status"] == "fail" for result in results)


def main() -> None:
    device = queue().device
    print(f"{device.name}, {device.platform.version}, {device.max_compute_units} cores")
    print_table("The faults that the classes were tuned on, at other sizes and seeds", KNOWN)
    print_table("Other faults", UNSEEN)
    correct = [Fault("unknown", kernel, "nothing", {}) for kernel in SOURCES]
    alarms = [name for fault in correct for name in names_given(fault)]
    print(f"\nCorrect kernels: {sum(map(bool, alarms))} of {len(alarms)} trials fail", flush=True)
    races = [fault for fault in (*KNOWN, *UNSEEN) if fault.kind in RACES]
    controls = [fault for fault in correct if fault.kernel in {race.kernel for race in races}]
    for label, faults in (("races and missing barriers", races), ("correct kernels", controls)):
        print(f"`check --races` objects to {sum(map(oclgrind_objects, faults))} of {len(faults)} {label}")


if __name__ == "__main__":
    main()

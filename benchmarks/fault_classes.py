"""How often planted faults are detected and named. Prints the tables of docs/faults.md.

The one argument is a number that picks the sizes and seeds. After any change to a class, take a new one.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import conformance
from planted.faults import KNOWN, UNSEEN
from planted.rig import SOURCES, Fault, Size, check_arguments, judged, outputs_of, queue, source_of

from conformance.ops.inputs.randomness import Stream

SMALL = Size(16, 16, 20, 32, 8, 16)  # for Oclgrind

# The narrower names that the same faults get when their bytes can be predicted.
ALSO_RIGHT = {("precision", "rounding"), ("underflow", "ftz")}
FAMILIES = {
    "floating-point faults": ("overflow", "underflow", "nan-propagation", "precision"),
    "loop faults": ("uninitialised-accumulator", "loop-count"),
    "races": ("missing-barrier", "race"),
    "memory faults": ("addressing", "tile-seam", "warp-periodic", "outliers"),
}

Setting = tuple[Size, int]  # with the seed of its inputs


def settings_of(draw: int) -> list[Setting]:
    """Draws four sizes, two of which fill their last tile and group, with an even and an odd seed."""
    stream, sizes = Stream("fault classes", draw), []

    def between(low: int, high: int, step: int = 1) -> int:
        return (low + int(stream.below(1, high - low)[0])) // step * step

    for tile, group, whole in ((16, 128, False), (16, 64, True), (32, 256, False), (8, 128, True)):
        rows, columns = (between(64, 160, tile if whole else 1) for _ in range(2))
        depth = between(40, 300, 8) + between(1, 8)  # with no remainder, a loop that drops it is right
        sizes.append(Size(rows, columns, depth, between(1200, 4000, group if whole else 1), tile, group))
    return [(size, 2 * draw + odd) for size in sizes for odd in (0, 1)]


def names_given(fault: Fault, settings: list[Setting]) -> list[str | None]:
    """Diagnoses a fault in each setting. Gives None where the bytes were right."""
    return [getattr(judged(outputs_of(fault, size, seed)), "diagnosis", None) for size, seed in settings]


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


def print_table(title: str, faults: tuple[Fault, ...], settings: list[Setting]) -> None:
    given = [(fault, names_given(fault, settings)) for fault in faults]
    trials = [(fault.kind, name) for fault, names in given for name in names]
    print(f"\n{title}\n\n| Planted | Trials | Detected | Named rightly | `unknown` | Wrong name |")
    print(f"{'|---' * 6}|")
    for family, kinds in FAMILIES.items():
        for kind in kinds:
            print(row(f"`{kind}`", [trial for trial in trials if trial[0] == kind]))
        print(row(f"**{family}**", [trial for trial in trials if trial[0] in kinds]))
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


def main(draw: int) -> None:
    device, settings = queue().device, settings_of(draw)
    print(*dict.fromkeys(size for size, _ in settings), sep="\n")
    print(f"{device.name}, {device.platform.version}, {device.max_compute_units} cores")
    print_table("The faults that the classes were tuned on, at other sizes and seeds", KNOWN, settings)
    print_table("Other faults", UNSEEN, settings)
    correct = [Fault("unknown", kernel, "nothing", {}) for kernel in SOURCES]
    alarms = [name for fault in correct for name in names_given(fault, settings)]
    print(f"\nCorrect kernels: {sum(map(bool, alarms))} of {len(alarms)} trials fail", flush=True)
    races = [fault for fault in (*KNOWN, *UNSEEN) if fault.kind in FAMILIES["races"]]
    controls = [fault for fault in correct if fault.kernel in {race.kernel for race in races}]
    for label, faults in (("races and missing barriers", races), ("correct kernels", controls)):
        print(f"`check --races` objects to {sum(map(oclgrind_objects, faults))} of {len(faults)} {label}")


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""Times the gauntlet, synthesis and the prover, and prints the table in docs/laws.md. It takes minutes."""

import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from measure import conformance, measure

from conformance.ops.library.arrays.table import ARRAY_OPS

COMMANDS = {
    "laws on the reference": ("laws", "--backend", "reference"),
    "gauntlet": ("gauntlet",),
    "gauntlet --synthesize": ("gauntlet", "--synthesize"),
    "laws --prove": ("laws", "--prove"),
}


def family(op: str) -> str:
    name, _, operand = op.partition(".")
    if op in ARRAY_OPS:
        return "array"
    if name.startswith(("to_", "as_")):
        return "conversion"
    if name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh", "rsqrt"):
        return "elementary"
    return {"b": "bool", "f": "float"}.get(operand[0], "integer")


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.0%})" if whole else "-"


def row(results: list[dict]) -> list[str]:
    laws = [r for r in results if r["check"] == "law"]
    ops, unproved = {r["op"] for r in laws}, [r for r in laws if r["strength"] != "proved"]
    solved = [r["status"] for r in results if r["check"] == "synthesis"]
    outcomes = Counter(r["outcome"] for r in results if r["check"] == "gauntlet")
    return [
        share(len(laws) - len(unproved), len(laws)),
        share(len(ops - {r["op"] for r in unproved}), len(ops)),
        share(solved.count("pass"), len(solved)),
        *(f"{outcomes[outcome]:,}" for outcome in ("caught", "escaped", "equivalent")),
    ]


with tempfile.TemporaryDirectory() as folder:
    report, times, found = Path(folder, "report.json"), {}, {}
    for label, arguments in COMMANDS.items():
        times[label] = measure(conformance(*arguments, "--report", str(report)), folder)
        found[label] = json.loads(report.read_text())["results"]
        ratio = times[label].seconds / times["laws on the reference"].seconds
        print(f"{label:<22}{times[label]}   {ratio:5.1f} times the first", flush=True)

families = defaultdict(list)
for result in found["laws --prove"] + found["gauntlet --synthesize"]:
    families[family(result["op"])].append(result)
print(
    "\n| Ops | Laws proved | Ops with every law proved | Pinned at 4 bits | Caught | Escaped | Equivalent |"
)
print("|---" * 7 + "|")
for name, results in families.items():
    print(f"| {' | '.join([name, *row(results)])} |")
print("\nNot proved:")
for result in found["laws --prove"]:
    if result["strength"] != "proved":
        print(f"  {result['op']} {result['law']}: {result.get('message', result['strength'])}")

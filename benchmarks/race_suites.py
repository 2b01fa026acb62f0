"""Counts the races that `check` finds in a public suite of labelled kernels, and its false alarms.

    python benchmarks/race_suites.py indigo|scor|gpuverify-cuda|gpuverify-opencl FOLDER

You obtain the suite; docs/race-rates.md says which folder to give. The kernels are built as they are, and
run as native code.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import conformance

from conformance.backends.selection import open_backends
from conformance.backends.source import Parameter
from conformance.commands.check.host_code import signature_on
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.signature import image_dimensions
from conformance.commands.check.subjects import read_source
from conformance.support.errors import DeviceError, UsageError

SEED = 0
BACKENDS = {".cu": "ptx", ".cl": "opencl:0"}
ANSWERS = ("race", "other fault", "same-value", "pass", "no verdict")

VERTICES = 100
MAX_GROUP, MAX_GROUPS = 1024, 4
ANNOTATION = re.compile(
    r"\b__(requires|ensures|assert|assume|axiom|(global|candidate|function_wide)_[a-z]\w*|invariant"
    r"|barrier_invariant\w*|array_snapshot\w*|non_temporal\w*)\b"
)
# With these options, GPUVerify's answer is not about all the races of the kernel as it is written.
OTHER_QUESTION = re.compile(r"--(warp-sync|only-|boogie-file|kernel-args|global_offset|no-barrier-access)")


class Case(NamedTuple):
    path: Path
    is_racy: bool
    options: list[str]


# A reader gives each kernel's case, or else why it is left out. It may write inputs to the second folder.
Reader = Callable[[Path, Path], Iterator[Case | str]]


def launch(kernel: str, groups: object, local: object, specs: list[str]) -> list[str]:
    return [f"--kernel={kernel}", f"--groups={groups}", f"--local={local}", *(f"--arg={s}" for s in specs)]


def indigo_arguments(scratch: Path) -> list[str]:
    """Writes a sparse undirected graph with one hub, and data in the ranges of the suite's own host code."""
    generator = np.random.default_rng(SEED)
    linked = generator.random((VERTICES, VERTICES)) < 0.025
    linked[VERTICES // 2] = True
    linked = (linked | linked.T) & ~np.eye(VERTICES, dtype=bool)
    edges = int(linked.sum())
    arrays = [("in", np.r_[0, linked.sum(axis=1).cumsum()]), ("in", linked.nonzero()[1])]
    arrays += [("inout", np.r_[0, generator.integers(bound, size=edges - 1)]) for bound in (VERTICES, edges)]
    for n, (_, values) in enumerate(arrays):
        np.save(scratch / f"{n}.npy", values.astype(np.int32))
    return [*(f"{role}:{scratch}/{n}.npy" for n, (role, _) in enumerate(arrays)), f"i32={VERTICES}"]


def indigo(folder: Path, scratch: Path) -> Iterator[Case | str]:
    """A file's name lists its bugs. A persistent kernel gets too few threads, so that it must loop."""
    specs = indigo_arguments(scratch)
    headers = [f"--include={header.parent}" for header in sorted(folder.rglob("indigo_cuda.h"))[:1]]
    for path in sorted(folder.rglob("*.cu"), key=lambda path: path.name):
        if "boundsBug" in path.name:
            yield "its bug is an overrun"
            continue
        per_group = 1 if "_block" in path.name else 2 if "_warp" in path.name else 64
        groups = -(-VERTICES // per_group)
        groups = min(groups // 2, 4) if "persistent" in path.name else groups
        yield Case(path, "Bug" in path.name, [*launch("test_kernel", groups, 64, specs), *headers])


def scor(folder: Path, _: Path) -> Iterator[Case | str]:
    """A file's name is its label, and two macros are its launch."""
    for path in sorted(folder.rglob("*race_*.cu")):
        sizes = dict(re.findall(r"#define (NBLOCKS|TPERBLK) +(\d+)", path.read_text()))
        options = launch("kmain", sizes["NBLOCKS"], sizes["TPERBLK"], ["inout:u32[1]=0"])
        yield Case(path, path.name.startswith("race_"), options)


def gpuverify_launch(flags: str) -> tuple[str, str] | None:
    """Reads the groups and their size, and shrinks both to the limits."""
    sizes = {
        name: list(map(int, re.findall(r"\d+", text))) for name, text in re.findall(r"--(\w+)=(\S+)", flags)
    }
    if not (local := sizes.get("local_size") or sizes.get("blockDim")):
        return None
    whole = [threads // size for threads, size in zip(sizes.get("global_size", []), local, strict=False)]
    if not (groups := sizes.get("num_groups") or sizes.get("gridDim") or whole):
        return None
    while prod(local) > MAX_GROUP:
        local[local.index(max(local))] //= 2
    return "x".join(str(min(count, MAX_GROUPS)) for count in groups), "x".join(map(str, local))


def argument_for(parameter: Parameter) -> str:
    element = parameter.element or "u32"
    is_float = "f" in element
    match parameter.space:
        case "local":
            return f"local:{element}[2048]"
        case "image":
            return f"{'in' if parameter.is_const else 'inout'}:f32[{'64,' * image_dimensions(parameter)}4]"
        case "sampler":
            return "sampler=nearest"
        case "value":
            lanes = (parameter.size or 4) * 8 // int(re.sub(r"\D", "", element))
            return f"{element}=" + ",".join(["0.5" if is_float else "8"] * max(lanes, 1))
    return f"{'in' if parameter.is_const else 'inout'}:{element}[65536]{'' if is_float else '=0..63'}"


def gpuverify(suffix: str, folder: Path, _: Path) -> Iterator[Case | str]:
    """A file's first comments hold the expected answer, the verifier's options and the expected errors."""
    with open_backends([BACKENDS[suffix]], CheckRequest("check").options) as found:
        for path in sorted(folder.rglob(f"kernel{suffix}")):
            text = path.read_text(errors="replace")
            answer, flags, *rest = [*text.splitlines(), "", ""]
            answer, errors = answer.lower(), takewhile(lambda line: line.startswith("//"), rest)
            is_racy = "not_all_verified" in answer and any(re.search(r"\brace\b", line) for line in errors)
            code = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text)
            kernels = re.findall(r"(?:kernel|__global__)\b[^;{]*?\bvoid\s+(\w+)\s*\(", code)
            if not is_racy and answer.strip() != "//pass":
                yield "its label is not about races"
            elif ANNOTATION.search(code) or OTHER_QUESTION.search(flags):
                yield "its label rests on the verifier's annotations or options"
            elif len(kernels) != 1 or not (sizes := gpuverify_launch(flags)):
                yield "it does not name one kernel and one launch"
            else:
                defines = tuple(re.findall(r"(?<!\S)-D(\S+)", flags))
                try:
                    source = read_source(path, kernels[0], CheckRequest("check", defines=defines))
                    signature = signature_on(found.backends[0], source)
                except (DeviceError, UsageError):  # `check` will say why, and give no verdict
                    specs = ["inout:u32[1]"]
                else:
                    specs = list(map(argument_for, signature.parameters))
                    specs += ["local:u32[2048]"] * signature.has_dynamic_shared
                if any(spec.startswith("inout") for spec in specs):
                    yield Case(path, is_racy, launch(kernels[0], *sizes, specs) + [f"-D{d}" for d in defines])
                else:
                    yield "it has no output, which `check` requires"


READERS: dict[str, Reader] = {
    "indigo": indigo,
    "scor": scor,
    "gpuverify-cuda": partial(gpuverify, ".cu"),
    "gpuverify-opencl": partial(gpuverify, ".cl"),
}


def answer_in(report: dict[str, Any]) -> str:
    """Sorts a report. Only the detector's word counts as a race, and only a whole pass as a pass."""
    if any(r["check"] == "races" and r.get("diagnosis") == "data-race" for r in report.get("results", ())):
        return "race"
    if report.get("verdict") != "pass":
        return "other fault" if report.get("verdict") == "fail" else "no verdict"
    return "same-value" if any(each["kind"] == "same-value" for each in report["warnings"]) else "pass"


def checked(case: Case) -> dict[str, Any]:
    options = ["--races", "--check=races", "--repeats=2", "--jobs=1", f"--seed={SEED}", "--json"]
    command = ["check", str(case.path), *case.options, f"--backend={BACKENDS[case.path.suffix]}", *options]
    done = subprocess.run(conformance(*command), capture_output=True, text=True, check=False)
    report = json.loads(done.stdout or "{}")
    answer = answer_in(report)
    record = {"path": str(case.path), "racy": case.is_racy, "answer": answer, "status": done.returncode}
    return record | {"command": command, "report": report, "errors": done.stderr}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=READERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, help="at most so many kernels of each label, drawn by a seed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--log", type=Path, help="add each kernel's command and report to this JSON Lines file"
    )
    given = parser.parse_args()
    counts = Counter[tuple[bool, str]]()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(given.jobs) as pool:
        read = list(READERS[given.suite](given.folder, Path(scratch)))
        cases = []
        for is_racy in (True, False):
            alike = [each for each in read if isinstance(each, Case) and each.is_racy == is_racy]
            random.Random(SEED).shuffle(alike)
            cases += sorted(alike[: given.sample])
            print(
                f"{'racy' if is_racy else 'race-free'}: {len(alike[: given.sample])} of {len(alike)} kernels"
            )
        if not cases:
            parser.error(f"{given.folder} holds no kernel of that suite")
        for reason, count in Counter(each for each in read if isinstance(each, str)).items():
            print(f"left out: {count}, as {reason}")
        for case, record in zip(cases, pool.map(checked, cases), strict=True):
            counts[case.is_racy, record["answer"]] += 1
            if record["answer"] != ("race" if case.is_racy else "pass"):
                label = "racy" if case.is_racy else "race-free"
                print(f"{label}, {record['answer']}: {case.path.relative_to(given.folder)}", flush=True)
            if given.log:
                with given.log.open("a") as log:
                    print(json.dumps(record), file=log)
    print(f"\n| Label | {' | '.join(ANSWERS)} |\n{'|---' * (1 + len(ANSWERS))}|")
    for is_racy, label in ((True, "racy"), (False, "race-free")):
        print(f"| {label} | {' | '.join(str(counts[is_racy, answer]) for answer in ANSWERS)} |")


if __name__ == "__main__":
    main()

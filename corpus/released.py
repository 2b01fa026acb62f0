"""The corpus only grows. `released.txt` has a line for each case and pin, and no line ever leaves it.

`python -m conformance.corpus.released` checks that; with `--add` it first lists the entries that are new.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from conformance.corpus.allowed_text import spell_allowed
from conformance.corpus.kernel_cases import KernelCase
from conformance.corpus.kernel_heads import without_comments
from conformance.corpus.loading import Corpus, load_corpus
from conformance.corpus.stored import dump_case
from conformance.ops.digest import digest_of, digest_of_digests
from conformance.ops.ir.types import Array
from conformance.ops.library.arrays.op import ArrayOp
from conformance.support.files import parse_json, read_text, write_atomically

CORPUS = Path(__file__).resolve().parent
LIST = "released.txt"
_HEADING = "# Released cases and pins, format 1. Add with `python -m conformance.corpus.released --add`.\n"


def _line(name: str, *parts: str) -> str:
    return f"{digest_of_digests([name, *parts])[:16]} {name}"


def _arrays(*arrays: Array) -> list[str]:
    return [f"{x.shape}{digest_of(x)}" for x in arrays]


def _corpus_in(folder: Path) -> Corpus:
    return load_corpus([folder / "data", *folder.glob("kernels")])


def _kernel_parts(case: KernelCase) -> Iterator[str]:
    yield " ".join(without_comments(case.text).split())
    yield repr((case.entry, case.groups, case.group_size, case.standard, case.needs))
    for argument in case.arguments:
        yield repr((argument.name, argument.type, argument.is_scalar))
        yield from _arrays(argument.values) if argument.values is not None else ()
        yield " ".join(spell_allowed(argument.allowed)) if argument.allowed else ""


def _entries(folder: Path) -> Iterator[str]:
    """Names cases by what they mean, so that comments, spelling and order are free to change."""
    corpus = _corpus_in(folder)
    for vectors in corpus.vectors:
        name = f"data/{Path(vectors.origin).name} {vectors.op.id}"
        for lines, operands, expected in vectors.batches:
            for at in range(len(lines)):
                case = at if isinstance(vectors.op, ArrayOp) else slice(at, at + 1)
                yield _line(name, *_arrays(*(x[case] if x.ndim else x for x in (*operands, expected))))
    for stored in corpus.programs:
        yield _line(f"data/{Path(stored.origin).name}", dump_case(replace(stored, note="")).decode())
    for kernel in corpus.kernels:
        yield _line(f"kernels/{Path(kernel.origin).name}", *_kernel_parts(kernel))
    for op_id, digest in parse_json(read_text(folder / "pins.json"), "pins.json")["digests"].items():
        yield _line(f"pins.json {op_id}", digest)
    for file in sorted(folder.glob("sweeps/*.json")):
        yield _line(f"sweeps/{file.name}", repr(sorted(parse_json(read_text(file), str(file)).items())))


def _listed(text: str) -> list[str]:
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def _ever_listed(folder: Path) -> list[str]:
    """Lists every line that any commit so far added, so that editing the list hides nothing."""
    command = ["git", "log", "--full-history", "-m", "--patch", "--no-color", "--format=", "--", LIST]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if log.returncode:
        raise SystemExit(f"the list's history cannot be read, so it is not checked: {log.stderr.strip()}")
    added = [line[1:] for line in log.stdout.splitlines() if line.startswith("+") and line[:3] != "+++"]
    return _listed("\n".join(added))


def faults(folder: Path = CORPUS, *, history: bool = True) -> list[str]:
    present, listed = dict.fromkeys(_entries(folder)), dict.fromkeys(_listed(read_text(folder / LIST)))
    released = listed | dict.fromkeys(_ever_listed(folder) if history else ())
    return [
        *(f"damaged: {message}" for message in _corpus_in(folder).damaged.values()),
        *(f"released, and now removed or changed: {line}" for line in released if line not in present),
        *(f"not in {LIST} (list it with --add): {line}" for line in present if line not in listed),
    ]


def add_new(folder: Path = CORPUS) -> None:
    text = read_text(folder / LIST) if (folder / LIST).exists() else _HEADING
    listed = set(_listed(text))
    new = [line for line in dict.fromkeys(_entries(folder)) if line not in listed]
    write_atomically(folder / LIST, "".join([text, *(f"{line}\n" for line in new)]).encode())


if __name__ == "__main__":
    if sys.argv[1:] == ["--add"]:
        add_new()
    elif sys.argv[1:]:
        raise SystemExit(__doc__)
    if found := faults():
        raise SystemExit("\n".join(found))
    print("every released case and pin is present and unchanged")

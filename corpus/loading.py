"""Gathers cases from files and folders."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from conformance.corpus.kernel_cases import KernelCase
from conformance.corpus.kernel_files import LANGUAGE_OF_SUFFIX, MARK, is_marked, parse_kernel_case
from conformance.corpus.stored import StoredCase, parse_case
from conformance.corpus.vectors import Vectors, parse_vectors
from conformance.support.errors import UsageError
from conformance.support.files import read_text

BUILT_IN = Path(__file__).parent / "data"
BUILT_IN_KERNELS = Path(__file__).parent / "kernels"
CASE_SUFFIXES = (".vec", ".json")

_KERNEL = re.compile(r"^[^#\n]*(?:kernel|__global__)\s+void\b", re.MULTILINE)  # no vector file has this


@dataclass
class Corpus:
    vectors: list[Vectors] = field(default_factory=list)
    programs: list[StoredCase] = field(default_factory=list)
    kernels: list[KernelCase] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # files and folders that hold no case
    damaged: dict[str, str] = field(default_factory=dict)  # entries of folders, each with what is wrong
    passed_over: list[str] = field(default_factory=list)  # entries of folders that are not taken for cases
    named: set[str] = field(default_factory=set)  # the files that were given one by one
    built_in: bool = False


def load_corpus(paths: Iterable[Path]) -> Corpus:
    """Loads these paths, or else the built-in corpus. A bad file that was named is refused at once.
    One that was found in a folder is noted, so that it does not keep the others from being replayed."""
    paths = list(paths)
    corpus = Corpus(built_in=not paths)
    seen: set[str] = set()
    for path in paths or [BUILT_IN]:
        files = _files_in(path, corpus) if os.path.isdir(path) else [path]  # noqa: PTH112 - Path's can raise
        for file in files:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                origin = f"corpus/{file.name}" if corpus.built_in else str(file)
                if file is path:
                    corpus.named.add(origin)
                    _add(corpus, file, origin)
                else:
                    _add_entry(corpus, file, origin)
    return corpus


def built_in_kernels() -> list[KernelCase]:
    """Gives the kernels that real drivers have got wrong, by name. `load_corpus` leaves them out."""
    files = sorted(file for file in BUILT_IN_KERNELS.glob("[!.]*") if file.suffix in LANGUAGE_OF_SUFFIX)
    return [parse_kernel_case(read_text(file), f"corpus/kernels/{file.name}") for file in files]


def _files_in(folder: Path, corpus: Corpus) -> list[Path]:
    """Lists the entries that should be cases. Notes the others, and each folder that leads to none."""

    def refuse(error: OSError) -> NoReturn:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}")

    files: list[Path] = []
    walked: dict[str, Path] = {}  # by real path
    fruitful: set[Path] = set()
    for name, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        walked[os.path.realpath(name)] = parent = Path(name)
        hidden = [name for name in folders if name.startswith(".")]
        inner = sorted(set(folders) - set(hidden))
        folders[:] = [name for name in inner if os.path.realpath(parent / name) not in walked]
        entries = [parent / name for name in sorted([*names, *hidden])]
        cases = list(filter(_should_be_a_case, entries))
        if cases or folders != inner:
            fruitful.update((parent, *parent.parents))
        files += cases
        corpus.passed_over += map(str, sorted(set(entries) - set(cases)))
    barren = [path for path in walked.values() if path not in fruitful]
    corpus.empty += [str(path) for path in barren if path == folder or path.parent in fruitful]
    return files


def _should_be_a_case(entry: Path) -> bool:
    """Says whether an entry counts. A dead link does: it may have led to a whole folder of cases."""
    is_dead = not os.path.exists(entry)  # noqa: PTH110 - Path's can raise
    return not entry.name.startswith(".") and (
        entry.suffix.lower() in CASE_SUFFIXES or is_dead or _is_a_kernel_case(entry)
    )


def _is_a_kernel_case(entry: Path) -> bool:
    """Tells a case from the other source files that a folder may hold."""
    if entry.suffix.lower() in LANGUAGE_OF_SUFFIX:
        with suppress(UsageError):
            _require_a_file(entry)
            return is_marked(read_text(entry))
    return False


def _require_a_file(entry: Path) -> None:
    """Refuses what is no plain file. Opening a pipe would wait for ever."""
    if not os.path.isfile(entry):  # noqa: PTH113 - Path's can raise
        cause = "it is not a plain file" if os.path.exists(entry) else "it is a link that leads nowhere"  # noqa: PTH110
        raise UsageError(f"{entry}: cannot be read: {cause}")


def _add_entry(corpus: Corpus, file: Path, origin: str) -> None:
    faults: list[str] = []
    try:
        _require_a_file(file)
        _add(corpus, file, origin, faults)
    except UsageError as error:
        faults.append(str(error))
    if faults:
        corpus.damaged[origin] = "\n".join(faults)


def _add(corpus: Corpus, file: Path, origin: str, bad_lines: list[str] | None = None) -> None:
    text = read_text(file)
    is_source = file.suffix.lower() in LANGUAGE_OF_SUFFIX
    if is_source and (is_marked(text) or _KERNEL.search(text)):
        corpus.kernels.append(parse_kernel_case(text, origin))
    elif is_marked(text) and file.suffix.lower() not in CASE_SUFFIXES:
        raise UsageError(f"{origin}: has the line '{MARK}', and needs a name that ends in .cl or .cu")
    elif file.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        corpus.programs.append(parse_case(text, origin))
    elif sets := parse_vectors(text, origin, bad_lines):
        corpus.vectors += sets
    elif not bad_lines:
        corpus.empty.append(origin)

"""Gathers cases from files and folders."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from conformance.corpus.stored import StoredCase, parse_case
from conformance.corpus.vectors import ArrayVectors, Vectors, parse_vectors
from conformance.ops.errors import UsageError
from conformance.ops.files import read_text

BUILT_IN = Path(__file__).parent / "data"
CASE_SUFFIXES = (".vec", ".json")


@dataclass
class Corpus:
    vectors: list[Vectors] = field(default_factory=list)
    array_vectors: list[ArrayVectors] = field(default_factory=list)
    programs: list[StoredCase] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # files and folders that hold no case
    damaged: dict[str, str] = field(default_factory=dict)  # entries of folders, each with what is wrong
    named: set[str] = field(default_factory=set)  # the files that were given one by one
    built_in: bool = False


def load_corpus(paths: Iterable[Path]) -> Corpus:
    """No paths: the built-in corpus. A bad file that was named is refused at once, before anything runs.
    One that was found in a folder is noted, so that it does not keep the others from being replayed."""
    paths = list(paths)
    corpus = Corpus(built_in=not paths)
    seen: set[str] = set()
    for path in paths or [BUILT_IN]:
        files = list(_files_in(path)) if os.path.isdir(path) else [path]  # noqa: PTH112 - Path's can raise
        if not files:
            corpus.empty.append(str(path))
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


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}")

    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(parent))
        inner = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in inner if os.path.realpath(Path(parent, name)) not in visited)
        for name in sorted(names):
            if name.lower().endswith(CASE_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name)


def _add_entry(corpus: Corpus, file: Path, origin: str) -> None:
    faults: list[str] = []
    try:
        _add(corpus, file, origin, faults)
    except UsageError as error:
        faults.append(str(error))
    if faults:
        corpus.damaged[origin] = "\n".join(faults)


def _add(corpus: Corpus, file: Path, origin: str, bad_lines: list[str] | None = None) -> None:
    text = read_text(file)
    if file.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        corpus.programs.append(parse_case(text, origin))
    elif sets := parse_vectors(text, origin, bad_lines):
        corpus.vectors += [vectors for vectors in sets if isinstance(vectors, Vectors)]
        corpus.array_vectors += [vectors for vectors in sets if isinstance(vectors, ArrayVectors)]
    elif not bad_lines:
        corpus.empty.append(origin)

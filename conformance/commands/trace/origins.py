"""Finds the user's file that a source text came from, since a driver is given only the text."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from conformance.support.errors import UsageError
from conformance.support.files import read_text

MAX_ENTRIES = 5000  # that are looked at, over all folders
MAX_DEPTH = 3
MAX_FILE_BYTES = 1 << 20
MAX_BYTES = 16 << 20

_KERNELS = (".cl", ".clc", ".clh", ".ocl", ".opencl")
_SUFFIXES = {*_KERNELS, *".h .hpp .inc .c .cc .cpp .cxx .py .rs .go .jl .java .cs .txt".split()}  # noqa: SIM905
_SAVED = re.compile(r"launch-\d+-")
_LEAST_LENGTH = 24  # of a text that is taken to be from a file


class Origin(NamedTuple):
    """A stretch of a source text that a file holds too."""

    path: Path
    start: int
    end: int
    line: int  # of the file, on which the stretch starts
    lines: list[str]  # all the file's


def with_plain_lines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _entries(folders: Sequence[Path]) -> Iterator[Path]:
    """Lists what is in the folders, the shallowest first."""
    unread = [(folder, 0) for folder in dict.fromkeys(folders)]
    for folder, depth in unread:  # which grows
        with suppress(OSError, ValueError), os.scandir(folder) as listed:
            for entry in sorted(islice(listed, MAX_ENTRIES), key=lambda entry: entry.name):
                if not (entry.name.startswith(".") or _SAVED.match(entry.name)):
                    if depth < MAX_DEPTH and entry.is_dir(follow_symlinks=False):
                        unread.append((Path(entry.path), depth + 1))
                    yield Path(entry.path)


def texts_in(folders: Sequence[Path]) -> dict[Path, str]:
    """Reads the source files in and below the folders, up to the limits. Those of kernels come first."""
    paths = [path for path in islice(_entries(folders), MAX_ENTRIES) if path.suffix.lower() in _SUFFIXES]
    texts, room = {}, MAX_BYTES
    for path in sorted(paths, key=lambda path: path.suffix.lower() not in _KERNELS):
        with suppress(OSError, UsageError):
            if path.is_file() and (size := path.stat().st_size) <= min(room, MAX_FILE_BYTES):
                texts[path], room = with_plain_lines(read_text(path)), room - size
    return texts


def origin_of(source: str, texts: Mapping[Path, str], word: str = "") -> Origin | None:
    """Finds the file that has the most of a source, and the word with it.

    The source may be the file with more before and after it, or a string within the file. A library may
    have added a last line to such a string, to defeat a driver's cache.
    """
    whole, best = source.strip(), None
    for path, text in texts.items():
        for part in (text.strip(), whole, whole.rpartition("\n")[0].rstrip()):
            is_longer = len(part) > (best.end - best.start if best else _LEAST_LENGTH)
            is_shared = is_longer and (start := source.find(part)) >= 0 and (at := text.find(part)) >= 0
            if is_shared and re.search(rf"\b{re.escape(word)}\b", part):
                best = Origin(path, start, start + len(part), text.count("\n", 0, at) + 1, text.split("\n"))
    return best

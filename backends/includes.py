"""Shows a compiler the folders of a user's headers, in the order of search and with their text decoded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from conformance.backends.source import PRE_INCLUDED, Source

LINK = "included-"
_DEPTH = 32  # of the scratch folder, so that no "../../a.h" climbs out into the shared temporary one


class IncludeFolders(NamedTuple):
    scratch: Path  # empty, like the folders above it, so a compiler may search there unasked
    links: list[str]  # to the source's own folder, and then to the pre-includes' and to each -I
    last: list[str]  # to the user's working folder
    names: dict[str, str]  # what the user calls the folder behind each link

    def relative(self, link: str) -> str:
        """Spells a link from the scratch folder, with no character that a shell would act on."""
        return os.path.relpath(link, self.scratch)

    def as_named(self, log: str) -> str:
        for link, name in self.names.items():
            for spelled in (link, f"{self.scratch}/{self.relative(link)}", self.relative(link)):
                log = log.replace(f"{spelled}/", f"{name}/")
        return log


@contextmanager
def include_folders(source: Source, *, needed: bool = True) -> Iterator[IncludeFolders]:
    """Reaches each folder by a link, since drivers split flags at spaces and disagree about quotes."""
    with TemporaryDirectory() as name:
        scratch, root = Path(name).resolve(), Path(name, "conformance-root")
        folders = (*source.folders, ".") if needed else ()
        texts = {Path(path): text for path, text in source.decoded}
        names = {str(scratch / f"{LINK}{number}"): folder for number, folder in enumerate(folders)}
        searched, firsts = list(names), scratch / f"{LINK}first"
        for number, path in enumerate(map(Path, source.pre_includes)):
            if path.is_absolute():
                names[str(firsts / f"{PRE_INCLUDED}{number}")] = _shortened(path.parent, source)
        if len(names) > len(searched):
            firsts.mkdir()
            searched.insert(1, str(firsts))
        reals = [Path(os.path.realpath(Path(source.working_folder, folder))) for folder in names.values()]
        if texts:
            _mirror(Path("/"), root, texts, {*texts, *reals})
        for link, real in zip(names, reals, strict=True):
            Path(link).symlink_to(root / real.relative_to("/") if texts else real)
        (empty := scratch.joinpath(*"_" * _DEPTH)).mkdir(parents=True)
        yield IncludeFolders(empty, searched[:-1], searched[-1:], names)


def _shortened(folder: Path, source: Source) -> str:
    is_inside = folder.is_relative_to(source.working_folder)
    return str(folder.relative_to(source.working_folder) if is_inside else folder)


def _mirror(real: Path, root: Path, texts: Mapping[Path, bytes], wanted: set[Path]) -> None:
    """Copies a tree as links, but for the wanted paths and the folders above them, so `..` stays inside."""
    copy = root / real.relative_to("/")
    inner = {path.parts[len(real.parts)] for path in wanted if real in path.parents}
    if real in texts:
        copy.write_bytes(texts[real])
    elif inner or real in wanted:
        copy.mkdir()
        with suppress(PermissionError):
            inner.update(entry.name for entry in real.iterdir())
        for name in inner:
            _mirror(real / name, root, texts, wanted)
    elif real.is_symlink():
        copy.symlink_to(root / Path(os.path.realpath(real)).relative_to("/"))
    else:
        copy.symlink_to(real)

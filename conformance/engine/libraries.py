"""Finds users' libraries, by file, module or entry point, and joins them with the built-in one."""

import hashlib
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from conformance.engine.library import BUILT_IN, Library, LibraryName
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.table import LIBRARY_OF
from conformance.support.errors import UsageError, did_you_mean, quoted
from conformance.support.files import read_text

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from conformance.engine.declaring import OpLibrary
    from conformance.laws.arrays.law import AnyLaw
    from conformance.laws.defendants.faults import Defendant

GROUP = "conformance.libraries"
NONE = "built-in"  # in place of a library, for no other than that
_VARIABLE = "LIBRARY"
_FILES: dict[tuple[Path, str], "OpLibrary"] = {}  # by path and text


def library_with(given: Sequence["str | OpLibrary"] | None) -> Library:
    """Gives the built-in library with these others, or by default with those that are installed."""
    offers = _installed() if not given or any(_is_a_name(each) for each in given) else {}
    named = list(dict.fromkeys(given or offers))
    found = {each: _found(each, offers) for each in named if each != NONE}
    libraries = sorted({id(each): each for each in found.values()}.values(), key=lambda each: each.name)
    words = tuple(each for each in named if isinstance(each, str))
    if not libraries:
        return replace(BUILT_IN, words=words) if words else BUILT_IN
    for library in libraries:
        _check(library, libraries)
    owners = {op_id: library for library in libraries for op_id in library._ops}
    return Library(
        {**BUILT_IN.ops, **{op_id: library._ops[op_id] for op_id, library in owners.items()}},
        partial(_laws_of, owners),
        partial(_defendants_of, owners),
        {**BUILT_IN.pins, **{op_id: pin for library in libraries for op_id, pin in library._pins.items()}},
        tuple(LibraryName(x.name, x.version, x._sha256, tuple(x._ops)) for x in libraries),
        words,
        is_portable=all(library._recipe for library in libraries),
    )


def _laws_of(owners: Mapping[str, "OpLibrary"], op: AnyOp) -> Sequence["AnyLaw"]:
    return [*owners[op.id]._laws.get(op.id, {}).values()] if op.id in owners else BUILT_IN.laws_of(op)


def _defendants_of(owners: Mapping[str, "OpLibrary"], op: AnyOp) -> Mapping[str, "Defendant"]:
    """Gives the known faults that fit the op and its mutants, and then its library's own defendants."""
    own = owners[op.id]._defendants.get(op.id, {}) if op.id in owners else {}
    return {**BUILT_IN.defendants_of(op), **{f"{owners[op.id].name}:{name}": f for name, f in own.items()}}


def _check(library: "OpLibrary", together: Iterable["OpLibrary"]) -> None:
    from conformance.corpus.pins import pinned_inputs
    from conformance.ops.library.users import require_kernels

    if sum(other.name == library.name for other in together) > 1:
        raise UsageError(f"two libraries are called {library.name}")
    if not library._ops:
        raise UsageError(f"the library {library.name} declares no op")
    for op in library._ops.values():
        if LIBRARY_OF.get(op.id) is not library:
            raise UsageError(f"another library called {library.name} has been declared since this one")
        if isinstance(op, ArrayOp):
            require_kernels(op, pinned_inputs(op))


def _is_a_file(word: str) -> bool:
    return word.lower().endswith(".py") or "/" in word


def _is_a_name(given: object) -> bool:
    return isinstance(given, str) and given != NONE and not _is_a_file(given)


def _installed() -> dict[str, str]:
    """Gives each installed library's `module:variable`, by the name of its entry point."""
    from importlib.metadata import distributions

    offers: dict[str, str] = {}
    for package in distributions():
        # Only a package that offers a library is parsed, so that damage to another's metadata is no matter.
        if f"[{GROUP}]".encode() not in _entry_points_of(package):
            continue
        try:
            entries = [
                (e.name, "".join(e.value.partition("[")[0].split()))
                for e in package.entry_points.select(group=GROUP)
            ]
        except (TypeError, ValueError) as error:
            raise UsageError(f"the entry points of {package.name} cannot be read: {error}") from None
        for name, target in entries:
            if offers.setdefault(name, target) != target:
                raise UsageError(f"two packages offer the library {quoted(name)}; uninstall one")
    return dict(sorted(offers.items()))


def _entry_points_of(package: "Distribution") -> bytes:
    try:
        return (package.read_text("entry_points.txt") or "").encode()
    except UnicodeDecodeError as error:
        return error.object


def _found(given: "str | OpLibrary", offers: Mapping[str, str]) -> "OpLibrary":
    if not isinstance(given, str):
        return given
    if given not in offers and _is_a_file(given):
        return _from_file(Path(given), read_text(Path(given)))
    if not re.fullmatch(r"\w+(\.\w+)*(:\w+)?", target := offers.get(given, given)):
        cause = "is not a .py file, a module or an installed library"
        raise UsageError(f"--library {quoted(given)} {cause}{did_you_mean(given, offers)}")
    return _from_module(target)


def _library_in(module: object, variable: str, origin: object) -> "OpLibrary":
    from conformance.engine.declaring import OpLibrary

    if not isinstance(library := getattr(module, variable, None), OpLibrary):
        raise UsageError(f"{origin}: must set {variable} to a conformance.OpLibrary, not {quoted(library)}")
    return library


def _from_file(path: Path, source: str) -> "OpLibrary":
    """Runs a file's text, once in a process. Another process is sent the text, and need not have the file."""
    from conformance.support.users_code import run_file

    library = _FILES.get(key := (path.resolve(), source))
    if library is None or any(LIBRARY_OF.get(op_id) is not library for op_id in library._ops):
        module = run_file(path, source, f"conformance_library_{len(_FILES)}")
        library = _FILES[key] = _library_in(module, _VARIABLE, path)
        library._recipe, library._sha256 = (_from_file, (path, source)), _digest([source])
    return library


def _from_module(target: str, sha256: str | None = None) -> "OpLibrary":
    """Imports a library. Another process imports it for itself, and must find the same source."""
    from conformance.support.users_code import users_code

    name, _, variable = target.partition(":")
    with users_code(f"the library {target}", "importing it"):
        module = import_module(name)
    library = _library_in(module, variable or _VARIABLE, name)
    if not library._sha256:
        top = sys.modules[name.partition(".")[0]]
        files = [file for folder in getattr(top, "__path__", ()) for file in Path(folder).rglob("*.py")]
        library._sha256 = _digest(map(read_text, sorted(files) or [Path(str(top.__file__))]))
    if sha256 not in (None, library._sha256):
        raise UsageError(f"a worker has other code for the library {library.name}; install the same on both")
    library._recipe = _from_module, (target, library._sha256)
    return library


def _digest(texts: Iterable[str]) -> str:
    """Hashes source text, whatever its line ends."""
    return hashlib.sha256("\0".join(texts).replace("\r\n", "\n").encode(errors="replace")).hexdigest()

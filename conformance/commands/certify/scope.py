"""What a level requires, derived from the ops, laws and corpus, and never from the plan that runs them."""

import hashlib
import json
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

import msgspec

from conformance import __version__, corpus, laws, ops
from conformance.backends.option_table import OPTIONS
from conformance.checks.rewrites import rewrite_family
from conformance.commands.certify.document import DriverTrack, LevelName, Scope, Suite, Track, read_json
from conformance.commands.certify.driver_scope import driver_scope_of
from conformance.commands.certify.seal import canonical
from conformance.corpus.loading import Corpus, load_corpus
from conformance.engine.library import BUILT_IN, Library
from conformance.laws.choices import is_sweepable
from conformance.ops.inputs.arrays import EDITION
from conformance.ops.ir.nodes import Op, Program, nodes_in
from conformance.ops.ir.types import F64, Type
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.elementary.definitions import DEFINITIONS
from conformance.ops.library.narrow import is_narrow
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.scalar import ScalarOp
from conformance.report.results import Result
from conformance.support.files import check_header, write_atomically

TRACKS: tuple[Track, ...] = ("integer", "f32", "f64", "elementary", "array", "narrow")
ARRAY_TRACKS: tuple[Track, ...] = ("array-integer", "array-f32", "array-f64")  # which divide `array`
DRIVER_TRACKS: tuple[DriverTrack, ...] = ("builtins", "compiler")
SCALAR_EDITION = 2

FORMAT = 1
KIND = "conformance-scopes"
RELEASED = Path(__file__).parent / "scopes.json"

_LEAST_CASES: dict[LevelName, dict[str, int]] = {
    "quick": {"parity": 100_000},
    "standard": {"parity": 1_000_000, "unoptimised": 100_000},
    "exhaustive": {"parity": 1_000_000, "unoptimised": 100_000, "sweep": 1 << 32},
}


def track_of(op: AnyOp) -> Track:
    if is_narrow(op):
        return "narrow"
    if isinstance(op, ArrayOp):
        return "array"
    if op.name in DEFINITIONS:
        return "elementary"
    types = (*op.operands, op.result)
    return "f64" if F64 in types else "f32" if any(t.is_float for t in types) else "integer"


def track_of_program(program: Program) -> Track:
    """Like the array ops, stored programs use groups, shared memory and every type."""
    return "narrow" if "narrow" in program.features else "array"


def _array_track(types: Collection[Type]) -> Track:
    return "array-f64" if F64 in types else "array-f32" if any(t.is_float for t in types) else "array-integer"


def _types_in(program: Program) -> set[Type]:
    values = (*program.buffers, *program.scalars, *nodes_in(program.body))
    return {value.type for value in values}


def label_of(result: Result) -> str:
    """Names a result as a scope lists it."""
    detail = result.law or result.subject
    return f"{result.check}: {detail}" if detail else result.check


def _required(level: LevelName, op: AnyOp, library: Library, stored: Corpus, edition: int) -> Iterator[str]:
    scalar = isinstance(op, Op)
    yield "parity"
    for vectors in stored.vectors:
        if vectors.op is op:
            yield f"replay: {vectors.origin}"
    if scalar or level != "quick":
        yield "determinism"
    if level == "quick":
        return
    yield from ("unoptimised", "pinned", *(f"law: {law.name}" for law in library.laws_of(op)))
    if isinstance(op, Op):
        yield from ("literals", *(f"rewrites: {formula.name}" for formula in rewrite_family(op)))
        if level == "exhaustive" and is_sweepable(op) and (edition > 1 or len(op.operands) == 1):
            yield "sweep"


def scope_of(level: LevelName, library: Library = BUILT_IN, edition: int = SCALAR_EDITION) -> Scope:
    """Gives what the level requires of the library's ops, under that edition of the scalar inputs."""
    stored, chosen = load_corpus([]), library.select()
    tracks: dict[Track, dict[str, tuple[str, ...]]] = {track: {} for track in TRACKS}
    types = {op.id: {*op.operands, op.result} for op in chosen}
    for op in chosen:
        tracks[track_of(op)][op.id] = tuple(sorted(_required(level, op, library, stored, edition)))
    for case in stored.programs:
        own = tracks[track_of_program(case.program)]
        for name in (f"{case.program.name}:{output.name}" for output in case.compared):
            own[name] = (*own.get(name, ()), f"replay: {case.origin}")
            types[name] = types.get(name, set()) | _types_in(case.program)
    scalars = {op.id: op for op in chosen if isinstance(op, ScalarOp)}
    return Scope(
        level=level,
        least_cases=_LEAST_CASES[level],
        alone=level != "quick",
        controls=OPTIONS["loosen"].choices,
        device_checks=("claim",),
        tracks=tracks,
        array_edition=EDITION,
        scalar_edition=edition,
        narrow_arrays=tuple(name for name in tracks["narrow"] if name not in scalars),
        array_types={
            track: tuple(name for name in tracks["array"] if _array_track(types[name]) == track)
            for track in ARRAY_TRACKS
        },
        driver=driver_scope_of(level),
    )


def hash_of(scope: Scope) -> str:
    return hashlib.sha256(canonical(msgspec.to_builtins(scope))).hexdigest()


def released_scopes() -> dict[str, str]:
    """Reads the hash of every released scope. A certificate cannot bring a smaller one of its own."""
    return dict(check_header(read_json(RELEASED), KIND, FORMAT, str(RELEASED))["scopes"])


def release_scopes() -> None:
    """Adds this release's scopes. None is ever removed."""
    scopes = released_scopes()
    for level in _LEAST_CASES:
        scopes.setdefault(hash_of(scope_of(level)), f"{level}, since {__version__}")
    document = {"kind": KIND, "format": FORMAT, "scopes": scopes}
    write_atomically(RELEASED, json.dumps(document, indent=1).encode() + b"\n")


@cache
def this_suite() -> Suite:
    """Hashes `sha256sum`'s listing of the suite's files, in order of their names, with LF line ends."""
    listing = {}
    for package in (corpus, laws, ops):
        folder = Path(package.__path__[0])
        for file in folder.rglob("[!.]*"):
            if file.suffix in (".py", ".json", ".vec", ".cl", ".cu"):
                name = file.relative_to(folder.parent).as_posix()
                listing[name] = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    text = "".join(f"{listing[name]}  {name}\n" for name in sorted(listing))
    return Suite(version=__version__, sha256=hashlib.sha256(text.encode()).hexdigest())

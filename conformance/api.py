"""The functions that `conformance` exports. docs/python.md describes them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options
from conformance.backends.reference import Reference
from conformance.backends.selection import open_backends
from conformance.checks.bench import DEFAULT_CASES, DEFAULT_SEED
from conformance.corpus.stored import StoredCase, dump_case
from conformance.evaluator import Evaluator, plain_family
from conformance.lowering import lowered
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.arrays.passes import DEFAULT_TILE, Geometry
from conformance.ops.digest import digest_of
from conformance.ops.errors import BackendUnavailable, UsageError, quoted
from conformance.ops.files import MAX_FILE_BYTES, write_atomically
from conformance.ops.formula import plain
from conformance.ops.ir import Program
from conformance.ops.launch import DEFAULT_GROUP_SIZE, as_array, plan_launch
from conformance.ops.registry import op_named
from conformance.ops.types import TYPES, Array
from conformance.ops.validate import plain_int
from conformance.request import Request, paths_of
from conformance.results import Report
from conformance.runner import conduct

Names = str | Iterable[str]
Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


def several(values: Names | Paths | None) -> tuple[str, ...]:
    items = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    if values is None:
        return ()
    if not all(isinstance(item, str | PathLike) and "\0" not in fspath(item) for item in items):
        raise UsageError(f"expected a name or a path, or a list of them, not {quoted(values)}")
    return tuple(fspath(item) for item in items if item is not None)


def narrowed(name: str, values: Names | Paths | None) -> tuple[str, ...]:
    """None means the default. An empty list, as from a glob that found nothing, must not mean it too."""
    if not (items := several(values)) and values is not None:
        raise UsageError(f"{name} is empty, so nothing would be checked; leave it out for the default")
    return items


def run(
    *,
    backends: Names | None = None,
    ops: Names | None = None,
    seed: int = DEFAULT_SEED,
    cases: int = DEFAULT_CASES,
    icds: Paths = (),
    loosen: Names = (),
    require: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """What `python -m conformance run` does. A finding is in the report; it is not raised."""
    options = Options(several(icds), several(loosen), timeout, require)
    return conduct(
        Request(
            "run",
            narrowed("backends", backends),
            narrowed("ops", ops),
            plain_int(seed),
            plain_int(cases),
            options=options,
        )
    )


def replay(
    paths: Paths | None = None,
    *,
    backends: Names | None = None,
    ops: Names | None = None,
    icds: Paths = (),
    loosen: Names = (),
    require: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """What `python -m conformance replay` does."""
    options = Options(several(icds), several(loosen), timeout, require)
    files = paths_of(narrowed("paths", paths))
    return conduct(
        Request("replay", narrowed("backends", backends), narrowed("ops", ops), paths=files, options=options)
    )


@contextmanager
def open_backend(
    selector: str, *, icds: Paths = (), loosen: Names = (), timeout: float = DEFAULT_TIMEOUT
) -> Iterator[Backend]:
    """The first device that a selector names, kept open for many calls of `apply` and `execute`."""
    with open_backends([selector], Options(several(icds), several(loosen), timeout)) as selection:
        for missing in [missing for missing in selection.missing if not missing.optional][:1]:
            raise BackendUnavailable(missing.reason, f"{missing.backend}: {missing.message}")
        yield selection.backends[0]


@contextmanager
def _opened(backend: str | Backend) -> Iterator[Backend]:
    if isinstance(backend, Backend):
        yield backend
    elif isinstance(backend, str):
        with open_backend(backend) as opened:
            yield opened
    else:
        raise UsageError(
            f"backend is a selector, or what `with open_backend(...)` gives, not {quoted(backend)}"
        )


def apply(
    op: str,
    *operands: Any,
    backend: str | Backend = "reference",
    group_size: int | None = None,
    tile: int | None = None,
) -> Array:
    """An op on NumPy arrays or Python numbers, which broadcast as in NumPy.

    An array op takes the last axes of its operands. `group_size` and `tile` change how, never the result.
    """
    chosen = op_named(op)
    if len(operands) != len(chosen.operands):
        raise UsageError(f"{op} takes {len(chosen.operands)} operand(s) but got {len(operands)}")
    arrays = [as_array(x, chosen.operands[n], f"operand {n + 1} of {op}") for n, x in enumerate(operands)]
    geometry = Geometry(
        DEFAULT_GROUP_SIZE if group_size is None else group_size, DEFAULT_TILE if tile is None else tile
    )
    if isinstance(chosen, ArrayOp):
        chosen.shapes(arrays)
        with _opened(backend) as opened:
            evaluator = Evaluator(opened, [])
            size = group_size or evaluator.group_size
            return evaluator.run_passes(chosen, arrays, Geometry(size, geometry.tile))
    if tile is not None:
        raise UsageError(f"{op} works on single elements, so it has no tile")
    try:
        arrays = list(np.broadcast_arrays(*arrays))
    except ValueError:
        raise UsageError(f"{op}: the shapes {[x.shape for x in arrays]} do not broadcast") from None
    with _opened(backend) as opened:
        columns = [x.ravel() for x in arrays]
        result = Evaluator(opened, [chosen]).compute(plain_family, plain(chosen), columns, group_size)
        return result.reshape(arrays[0].shape)


def execute(
    program: Program,
    inputs: Mapping[str, Any],
    *,
    backend: str | Backend = "reference",
    threads: int | None = None,
    lengths: Mapping[str, int] | None = None,
    group_size: int | None = None,
) -> dict[str, Array]:
    """Run a program once, and give its outputs by name. Only the reference looks for data races."""
    launch = plan_launch(program, inputs, threads=threads, lengths=lengths, group_size=group_size)
    with _opened(backend) as opened:
        return opened._run(program, launch)


def save_case(
    path: str | PathLike[str],
    program: Program,
    inputs: Mapping[str, Any],
    *,
    threads: int | None = None,
    lengths: Mapping[str, int] | None = None,
    group_size: int | None = None,
    note: str = "",
) -> None:
    """Store a program with these inputs and the reference's outputs, for `replay`."""
    if not isinstance(note, str):
        raise UsageError(f"the note must be text, not {quoted(note)}")
    launch = plan_launch(program, inputs, threads=threads, lengths=lengths, group_size=group_size)
    data = dump_case(StoredCase(program, launch, Reference()._run(program, launch), note=note))
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(
            f"{path}: the case takes {len(data)} bytes, and `replay` reads up to {MAX_FILE_BYTES}"
        )
    write_atomically(Path(path), data)


def lower(subject: str | Program, target: str) -> str:
    """The code for an op's id or a program. The target is "opencl", "cuda", "ptx" or "wgsl"."""
    return lowered(subject, target)


def digest(values: Array) -> str:
    """XXH3-128 of an array's little-endian bytes in C order, as 32 hex digits."""
    if not isinstance(values, np.ndarray) or all(values.dtype != t.dtype for t in TYPES.values()):
        raise UsageError(f"digest needs a NumPy array of one of the types {', '.join(TYPES)}")
    return digest_of(values)

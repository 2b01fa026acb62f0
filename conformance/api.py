"""The functions that `conformance` exports. docs/python.md describes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from math import prod
from os import PathLike, fspath
from typing import Any

import numpy as np

from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options
from conformance.backends.reference.interpreter import Reference
from conformance.backends.selection import open_backends, required
from conformance.commands.lower import lowered
from conformance.commands.run import RunPlan
from conformance.corpus.stored import StoredCase, dump_case
from conformance.engine.declaring import OpLibrary
from conformance.engine.implementation import DeviceImplementation
from conformance.engine.libraries import NONE, library_with
from conformance.engine.library import Library
from conformance.engine.request import DEFAULT_SEED, Request, paths_of
from conformance.engine.runner import run_plan
from conformance.ops.digest import digest_of
from conformance.ops.ir.launch import DEFAULT_GROUP_SIZE, MAX_ELEMENTS, as_array, plan_launch
from conformance.ops.ir.ml_arrays import as_ml, ml_type
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import BF16, Array, Type
from conformance.ops.ir.validate import plain_int
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.arrays.passes import DEFAULT_TILE, Geometry
from conformance.ops.library.narrow import is_narrow
from conformance.ops.library.protocol import DEFAULT_CASES, AnyOp
from conformance.ops.library.table import op_named
from conformance.ops.library.users import refuse_in_an_oracle
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.results import Report
from conformance.report.views.text import complaints
from conformance.support.errors import BackendUnavailable, UsageError, quoted
from conformance.support.files import MAX_FILE_BYTES, path_of, write_atomically

Names = str | Iterable[str]
Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
Libraries = str | PathLike[str] | OpLibrary | Iterable[str | PathLike[str] | OpLibrary]


def as_tuple(values: Names | Paths | None) -> tuple[str, ...]:
    items = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    if values is None:
        return ()
    if not all(
        isinstance(item, str | PathLike) and isinstance(name := fspath(item), str) and "\0" not in name
        for item in items
    ):
        raise UsageError(f"expected a name or a path, or a list of them, not {quoted(values)}")
    return tuple(fspath(item) for item in items if item is not None)


def narrowed(name: str, values: Names | Paths | None) -> tuple[str, ...]:
    """Refuses an empty list, as from a glob that found nothing: only None means the default."""
    if not (items := as_tuple(values)) and values is not None:
        raise UsageError(f"{name} is empty, so nothing would be checked; leave it out for the default")
    return items


def require_pass(report: Report, name: str, failing: str) -> Report:
    """Gives a report that passed. Any other goes with the AssertionError, as its `report`."""
    __tracebackhide__ = True
    if not report:
        error = AssertionError(complaints(report, name, failing))
        vars(error)["report"] = report
        raise error
    return report


def library_of(libraries: Libraries | None) -> Library:
    if libraries is None:
        return library_with(None)
    given = [libraries] if isinstance(libraries, str) or not isinstance(libraries, Iterable) else [*libraries]
    return library_with([x if isinstance(x, OpLibrary) else as_tuple([x])[0] for x in given] or [NONE])


def run(
    *,
    backends: Names | None = None,
    ops: Names | None = None,
    libraries: Libraries | None = None,
    seed: int = DEFAULT_SEED,
    cases: int = DEFAULT_CASES,
    icds: Paths = (),
    loosen: Names = (),
    require: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
) -> Report:
    """Does what `python -m conformance run` does. A finding is in the report; it is not raised."""
    options = Options(as_tuple(icds), as_tuple(loosen), timeout, require)
    chosen = narrowed("backends", backends), narrowed("ops", ops)
    request = Request(
        "run",
        *chosen,
        plain_int(seed),
        plain_int(cases),
        options=options,
        library=library_of(libraries),
        jobs=plain_int(jobs),
    )
    return run_plan(RunPlan(request))


def replay(
    paths: Paths | None = None,
    *,
    backends: Names | None = None,
    ops: Names | None = None,
    libraries: Libraries | None = None,
    icds: Paths = (),
    loosen: Names = (),
    require: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
) -> Report:
    """Does what `python -m conformance replay` does."""
    options = Options(as_tuple(icds), as_tuple(loosen), timeout, require)
    files = paths_of(narrowed("paths", paths))
    chosen = narrowed("backends", backends), narrowed("ops", ops)
    return run_plan(
        RunPlan(
            Request(
                "replay",
                *chosen,
                paths=files,
                options=options,
                library=library_of(libraries),
                jobs=plain_int(jobs),
            )
        )
    )


@contextmanager
def open_backend(
    selector: str, *, icds: Paths = (), loosen: Names = (), timeout: float = DEFAULT_TIMEOUT
) -> Iterator[Backend]:
    """Opens the first device that a selector names, for many calls of `apply` and `execute`."""
    with open_backends([selector], Options(as_tuple(icds), as_tuple(loosen), timeout)) as selection:
        for missing in required(selection.missing, named=True, icds=())[:1]:
            raise BackendUnavailable(missing.reason, f"{missing.backend}: {missing.message}")
        yield selection.backends[0]


@contextmanager
def _opened(backend: str | Backend) -> Iterator[Backend]:
    refuse_in_an_oracle()
    if isinstance(backend, Backend):
        yield backend
    elif isinstance(backend, str):
        with open_backend(backend) as opened:
            yield opened
    else:
        raise UsageError(
            f"backend is a selector, or what `with open_backend(...)` gives, not {quoted(backend)}"
        )


def _fitted(op: str, operands: Sequence[Any]) -> tuple[AnyOp, list[Array], tuple[int, ...]]:
    """Gives an op, its operands as it takes them, and the shape of its result."""
    chosen = op_named(op)
    if len(operands) != len(chosen.operands):
        raise UsageError(f"{op} takes {len(chosen.operands)} operand(s) but got {len(operands)}")
    arrays = [as_array(x, chosen.operands[n], f"operand {n + 1} of {op}") for n, x in enumerate(operands)]
    if isinstance(chosen, ArrayOp):
        batch, shapes = chosen.shapes(arrays)
        return chosen, arrays, batch + shapes[-1]
    try:
        shape = np.broadcast_arrays(*arrays)[0].shape
    except ValueError:
        raise UsageError(f"{op}: the shapes {[x.shape for x in arrays]} do not broadcast") from None
    if (size := prod(shape)) > MAX_ELEMENTS:
        raise UsageError(f"{op}: the operands broadcast to {size} elements, and the limit is {MAX_ELEMENTS}")
    return chosen, [x.ravel() for x in np.broadcast_arrays(*arrays)], shape


def _delivered(result: Array, t: Type, given: Iterable[Any], is_of_narrow_ops: bool) -> Array:
    """Gives fp8 as an ml_dtypes array, and bf16 too if the caller gave one. Otherwise bf16 is its bits."""
    # To the other ops, a scalar of ml_dtypes is a number like any other.
    kinds = (np.ndarray, np.generic) if is_of_narrow_ops else (np.ndarray,)

    def is_of_ml(x: Any) -> bool:
        if isinstance(x, list | tuple):
            return is_of_narrow_ops and any(map(is_of_ml, x))
        return isinstance(x, kinds) and ml_type(x.dtype) is not None

    stays_bits = t is BF16 and not any(map(is_of_ml, given))
    return result if stays_bits else as_ml(result, t)


def oracle(op: str, *operands: Any) -> Array:
    """Gives an op's right answers from its oracle, which shares nothing with the code that devices run."""
    require_ieee_host()
    chosen, arrays, shape = _fitted(op, operands)
    return _delivered(np.array(chosen(*arrays)).reshape(shape), chosen.result, operands, is_narrow(chosen))


def apply(
    op: str,
    *operands: Any,
    backend: str | Backend = "reference",
    group_size: int | None = None,
    tile: int | None = None,
) -> Array:
    """Applies an op to NumPy arrays or Python numbers, which broadcast as in NumPy.

    An array op takes the last axes of its operands. `group_size` and `tile` change how, never the result.
    """
    chosen, arrays, shape = _fitted(op, operands)
    geometry = Geometry(
        DEFAULT_GROUP_SIZE if group_size is None else group_size, DEFAULT_TILE if tile is None else tile
    )
    if tile is not None and not isinstance(chosen, ArrayOp):
        raise UsageError(f"{op} works on single elements, so it has no tile")
    with _opened(backend) as opened:
        device = DeviceImplementation(opened)
        if group_size is None:
            _, result = device.apply_up_to(chosen, arrays, replace(device.geometry, tile=geometry.tile))
        else:
            result = device.apply_in(chosen, arrays, geometry)
    return _delivered(result.reshape(shape), chosen.result, operands, is_narrow(chosen))


def execute(
    program: Program,
    inputs: Mapping[str, Any],
    *,
    backend: str | Backend = "reference",
    threads: int | None = None,
    lengths: Mapping[str, int] | None = None,
    group_size: int | None = None,
) -> dict[str, Array]:
    """Runs a program once, and gives its outputs by name. Only the reference looks for data races."""
    launch = plan_launch(program, inputs, threads=threads, lengths=lengths, group_size=group_size)
    with _opened(backend) as opened:
        outputs = opened._run(program, launch)
    narrow = "narrow" in program.features
    return {b.name: _delivered(outputs[b.name], b.type, inputs.values(), narrow) for b in program.outputs}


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
    """Stores a program with these inputs and the reference's outputs, for `replay`."""
    target = path_of(path, "the case")
    if not isinstance(note, str):
        raise UsageError(f"the note must be text, not {quoted(note)}")
    launch = plan_launch(program, inputs, threads=threads, lengths=lengths, group_size=group_size)
    data = dump_case(StoredCase(program, launch, Reference()._run(program, launch), note=note))
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(
            f"{path}: the case takes {len(data)} bytes, and `replay` reads up to {MAX_FILE_BYTES}"
        )
    write_atomically(target, data)


def record_torch(path: str | PathLike[str]) -> AbstractContextManager[None]:
    """Records every PyTorch operator of a `with` block, for `python -m conformance compare`."""
    from conformance.commands.trace.pytorch.block import record_block  # loads the whole recorder

    return record_block(path_of(path, "the record"))


def lower(subject: str | Program, target: str) -> str:
    """Gives the code for an op's id or a program. The target is "opencl", "cuda", "ptx" or "wgsl"."""
    return lowered(subject, target)


def digest(values: Array) -> str:
    """Gives the XXH3-128 of an array's little-endian bytes in C order, as 32 hex digits."""
    if isinstance(values, np.ndarray) and ml_type(values.dtype):
        return digest_of(values)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or values.itemsize > 8:
        given = f"one of {values.dtype}" if isinstance(values, np.ndarray) else quoted(values)
        raise UsageError(
            f"digest needs a NumPy array of bools, integers or floats of up to 64 bits, not {given}"
        )
    return digest_of(values if values.dtype.isnative else values.byteswap().view(values.dtype.newbyteorder()))

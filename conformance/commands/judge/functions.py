"""Users' functions as implementations of ops."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.functions.shipping import Shipped, ship
from conformance.backends.functions.tables import VARIABLE, Call, TableFile, contents
from conformance.backends.functions.worker import FunctionWorker
from conformance.backends.interface import ALL_FEATURES, Described, Device, check_choice
from conformance.backends.selection import Selection
from conformance.engine.implementation import Implementation
from conformance.engine.request import Request
from conformance.ops.ir.types import Array, canonical, is_nan
from conformance.ops.ir.validate import MAX_GROUP_SIZE
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.narrow import ml_operands
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.users import functions_by_op
from conformance.support.errors import DeviceError, UsageError
from conformance.support.files import read_text
from conformance.support.interruption import interruptible

NAN_RULES = ("canonical", "any")

Table = Mapping[str, Mapping[str, Any]]

_PREFIX = "python:"
_GIVEN_UP_AFTER = {"hang": 1, "crash": 3}  # each costs a timeout or a new worker


@dataclass
class Functions:
    """The functions of one name, as a plan knows a backend."""

    name: str
    device: Device
    libraries: tuple[str, ...] = ()
    language_name: str = ""

    def __post_init__(self) -> None:
        self.id = _PREFIX + self.name

    @property
    def selector(self) -> str:
        return self.id


class Candidates(NamedTuple):
    """The functions to be judged. They are only ever unpickled in their workers."""

    table: Shipped
    names: dict[str, list[str]]  # by op
    device: Device
    nan: str
    timeout: float

    def backends(self, ops: Sequence[str]) -> Selection[Described]:
        names = dict.fromkeys(name for op in ops for name in self.names[op])
        return Selection([Functions(name, self.device) for name in names], named=True)

    def ids(self, op_id: str) -> list[str]:
        return [_PREFIX + name for name in self.names[op_id]]

    def opened(self, backend: str) -> "closing[FunctionImplementation]":
        return closing(FunctionImplementation(self, backend))


def candidates_of(request: Request, nan: str, table: Table | None = None) -> Candidates:
    """Lists the functions of the request's file, or of a table. A slip in either is refused at once."""
    check_choice("--nan", nan, NAN_RULES)
    origin = str(request.paths[0]) if table is None else "implementations"
    shipped = ship(TableFile(Path(origin), read_text(request.paths[0])) if table is None else table)
    timeout = request.options.timeout
    with interruptible(), FunctionWorker(shipped, timeout=timeout) as worker:
        try:
            names, software = worker.run(contents, origin)
        except DeviceError as error:
            raise UsageError(f"{origin}: {error}") from None
    functions_by_op(
        {op: dict.fromkeys(own) for op, own in names.items()}, VARIABLE, origin, request.library.ops
    )
    device = Device("Python functions", software, "unknown", ALL_FEATURES, MAX_GROUP_SIZE)
    return Candidates(shipped, names, device, nan, timeout)


class FunctionImplementation(Implementation):
    """The functions of one name, in a worker of their own. Expected values never go there."""

    def __init__(self, candidates: Candidates, backend: str, here: Table | None = None) -> None:
        """Given the table itself, it calls the functions in this process instead."""
        super().__init__(backend, self._apply, candidates.device)
        self.name, self._takes_any_nan = backend.removeprefix(_PREFIX), candidates.nan == "any"
        self._worker = FunctionWorker(candidates.table, timeout=candidates.timeout)
        self._here = here
        self._failures, self._last_straw = Counter[str](), list[DeviceError]()

    def close(self) -> None:
        self._worker.close()

    def _apply(self, op: AnyOp, *operands: Array) -> Array:
        if not isinstance(op, ArrayOp):
            columns = np.broadcast_arrays(*operands)
            return self.apply_in_pieces(op, columns, [len(columns[0])])
        call = Call(op.id, self.name, ml_operands(op), op.result, op.shapes(operands)[1][-1])
        return self._excused(
            op, operands, op.over_rows(lambda *rows: self._run(call.on_rows, rows), operands)
        )

    def apply_in_pieces(self, op: AnyOp, operands: Sequence[Array], lengths: Sequence[int]) -> Array:
        """Applies a scalar op with one call for each of these lengths."""
        call = Call(op.id, self.name, ml_operands(op), op.result, tuple(lengths))
        return self._excused(op, operands, self._run(call.on_pieces, operands))

    def _excused(self, op: AnyOp, operands: Sequence[Array], actual: Array) -> Array:
        return _with_nans_excused(op, operands, actual) if self._takes_any_nan else actual

    def _run(self, job: Any, operands: Sequence[Array]) -> Array:
        for error in self._last_straw:
            raise DeviceError(error.reason, error.message)
        try:
            result: Array = job(self._here, operands) if self._here else self._worker.run(job, operands)
        except DeviceError as error:
            self._failures[error.reason] += 1
            if self._failures[error.reason] == _GIVEN_UP_AFTER.get(error.reason):
                self._last_straw.append(error)
            raise
        return result


def advice_on_operands(op: AnyOp) -> str | None:
    """Says how bf16 and fp8 reach a function. One that mistakes their form is wrong in no known way."""
    for t, is_ml in zip(op.operands, ml_operands(op), strict=True):
        if is_ml:
            return f"its {t} operands are arrays of ml_dtypes.{t.ml_name}; .view(np.{t.dtype}) gives the bits"
        if t.ml_name:
            return f"its {t} operands are bits, as {t.dtype}; .view(ml_dtypes.{t.ml_name}) gives the numbers"
    return None


def _with_nans_excused(op: AnyOp, operands: Sequence[Array], actual: Array) -> Array:
    """Gives each NaN the bits that the op would, if a NaN is right there. Nothing else is changed."""
    if not (nans := is_nan(actual, op.result)).any():
        return actual
    if not getattr(op, "moves_bits", False):
        return canonical(actual, op.result)
    expected = op(*operands)
    return np.where(nans & is_nan(expected, op.result), expected, actual)

"""Whole outputs: kept in a report, read back from one or from an .npy file, and held to each other."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformance.checks.tally import Tally
from conformance.commands.check.arguments import BY_DTYPE, TYPES_BY_NAME, load_array
from conformance.ops.digest import digest_of
from conformance.ops.ir.types import Array, Type
from conformance.report.diagnosis import Output
from conformance.report.outcomes import Failed, Passed
from conformance.report.pictures.stored import KeptOutput, pack
from conformance.report.results import Report, Result
from conformance.support.errors import UsageError, quoted

MAX_DRAWN_ELEMENTS = 1 << 26


class Typed(NamedTuple):
    type: Type
    values: Array


def kept(output: Typed) -> KeptOutput:
    return KeptOutput(output.type.name, output.values.shape, pack(output.values))


def output_in(result: Result, origin: Path) -> Typed | None:
    """Gives the output that a result kept, if any. Its digest decides, so the bytes must give that."""
    if result.output is None:
        return None
    try:
        if (t := TYPES_BY_NAME.get(result.output.type)) is None:
            raise ValueError(f"{quoted(result.output.type)} is not a type")
        if digest_of(values := result.output.values(t.dtype)) != result.digest:
            raise ValueError("its bytes do not give its digest")
    except ValueError as error:
        raise UsageError(f"{origin}: the output of {quoted(result.op)} is damaged: {error}") from None
    return Typed(t, values)


def chosen_output(report: Report, name: str | None, origin: Path) -> Typed:
    """Finds an output by its name or as kernel:name, from the first backend that has it."""
    held = [r for r in report.results if r.output]
    if not held:
        raise UsageError(f"{origin}: holds no outputs; `check --keep-outputs` saves them")
    matching = [r for r in held if name in (None, r.op, r.op.rpartition(":")[2])]
    if len({r.op for r in matching}) != 1 or not (output := output_in(matching[0], origin)):
        names = ", ".join(dict.fromkeys(r.op.rpartition(":")[2] for r in held))
        raise UsageError(f"{origin}: --output must name one of its outputs: {names}")
    return output


def output_of_npy(path: Path) -> Typed:
    try:
        array = load_array(path)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if (t := BY_DTYPE.get(array.dtype.newbyteorder("="))) is None:
        raise UsageError(f"{path}: is an array of {array.dtype}; only plain floats and integers can be drawn")
    if not 0 < array.size <= MAX_DRAWN_ELEMENTS:
        raise UsageError(
            f"{path}: has {array.size:,} elements; from 1 to {MAX_DRAWN_ELEMENTS:,} can be drawn"
        )
    return Typed(t, np.array(array, t.dtype, order="C", ndmin=1))


def difference(expected: Typed, actual: Typed, **known: Any) -> Passed | Failed | None:
    """Compares two outputs, unless they differ in type or length. `known` is more of an Output."""
    if expected.type is not actual.type or expected.values.size != actual.values.size:
        return None
    tally, shape = Tally(expected.type), max(expected.values.shape, actual.values.shape, key=len)
    output = Output(expected.type, expected.values.reshape(shape), actual.values.reshape(shape), **known)
    tally.add_output(output, lambda at: f"element {list(map(int, np.unravel_index(at, shape)))}")
    return tally.outcome()

"""Runs a kernel with and without a planted fault on the first OpenCL device, and judges the difference."""

import re
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from measure import load_first_driver

from conformance.checks.tally import Tally
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F32, U32, Array
from conformance.report.diagnosis import Output
from conformance.report.outcomes import Failed, Passed

_HEADER, *_BODIES = re.split(r"(?=^kernel )", Path(__file__).with_name("kernels.cl").read_text(), flags=re.M)
SOURCES = {body.split()[2].partition("(")[0]: body for body in _BODIES}
_MATRICES = ("gemm", "blur", "transpose")
_INTEGERS = ("row_squares", "histogram")
_RERUNS = 2
_SLACK = 1 << 14  # elements after each buffer, so that a planted stray access stays in memory


class Fault(NamedTuple):
    kind: str  # the class that should be named; "unknown" if it is in none
    kernel: str
    about: str
    edits: dict[str, str]
    exponents: tuple[int, int] = (
        0,
        0,
    )  # each row of the first input is scaled by a power of two between these


class Size(NamedTuple):
    rows: int  # of a matrix
    columns: int
    depth: int
    length: int  # of a vector
    tile: int
    group: int


@cache
def _context() -> cl.Context:
    """Makes the one context. Intel's driver disowns a context that only its queue still holds."""
    load_first_driver()
    return cl.Context(cl.get_platforms()[0].get_devices()[:1])


@cache
def queue() -> cl.CommandQueue:
    return cl.CommandQueue(_context())


@cache
def _built(source: str, tile: int, group: int) -> cl.Kernel:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a compiler may well warn of a planted fault
        program = cl.Program(queue().context, source).build([f"-DTILE={tile}", f"-DGROUP={group}"])
    return program.all_kernels()[0]


def source_of(fault: Fault) -> str:
    source = SOURCES[fault.kernel]
    for old, new in fault.edits.items():
        assert old in source, f"{fault.kernel} has no {old!r}"
        source = source.replace(old, new)
    return _HEADER + source


def _shapes(kernel: str, s: Size) -> list[tuple[int, ...]]:
    """Gives the shape of the output, and then of each input."""
    matrix, vector, table = (s.rows, s.columns), (s.length,), (s.length, s.depth)
    return {
        "gemm": [matrix, (s.rows, s.depth), (s.depth, s.columns)],
        "blur": [matrix, matrix],
        "transpose": [matrix, matrix[::-1]],
        "row_dots": [vector, table, (s.depth,)],
        "row_norms": [vector, table],
        "row_squares": [vector, table, table],
        "tree_sums": [vector, table],
        "smooth": [vector, vector],
        "mirror": [vector, vector],
        "soft_gate": [vector, vector, vector],
        "histogram": [(s.columns,), table],
    }[kernel]


def _inputs(fault: Fault, shapes: list[tuple[int, ...]], seed: int) -> list[Array]:
    stream = Stream("planted", fault.kernel, shapes, seed)
    words = [stream.bits(int(np.prod(shape)), 24).reshape(shape) for shape in shapes]
    if fault.kernel in _INTEGERS:
        return [(x >> 12).astype(np.uint32) for x in words]
    # Odd seeds have both signs, so sums cancel. Even ones are positive, so they grow.
    first, *rest = [(x / 2**22 - 2 * (seed % 2)).astype(np.float32) for x in words]
    low, high = fault.exponents
    powers = stream.below(len(first), high - low + 1).astype(int) + low
    return [np.ldexp(first.T, powers).T.copy(), *rest]


def _launch(name: str, s: Size) -> tuple[list[int], tuple[int, ...], list[int]]:
    """Gives the threads, the group and the scalar arguments."""
    if name in _MATRICES:
        threads, group, rows = (s.columns, s.rows), (s.tile, s.tile), s.rows
    else:
        threads, group, rows = (s.length * (s.group if name == "tree_sums" else 1),), (s.group,), s.length
    return [-(-n // g) * g for n, g in zip(threads, group, strict=True)], group, [rows, s.columns, s.depth]


def check_arguments(name: str, s: Size) -> list[str]:
    """Spells the same launch for the `check` command."""
    threads, group, scalars = _launch(name, s)
    out, *inputs = (int(np.prod(shape)) for shape in _shapes(name, s))
    t = "u32" if name in _INTEGERS else "f32"
    specs = [f"inout:{t}[{out + s.group}]=0", f"in:{t}[{inputs[0]}]", f"in:{t}[{inputs[-1]}]"]
    words = [f"--arg={spec}" for spec in (*specs, *(f"i32={n}" for n in scalars))]
    words += [f"--{flag}={'x'.join(map(str, n))}" for flag, n in (("global", threads), ("local", group))]
    return [f"--kernel={name}", f"-DTILE={s.tile}", f"-DGROUP={s.group}", *words]


def _run(name: str, source: str, s: Size, shape: tuple[int, ...], inputs: list[Array]) -> Array:
    count, flags = int(np.prod(shape)), cl.mem_flags.COPY_HOST_PTR
    out = np.full((count + _SLACK) * 4, 0 if name == "histogram" else 0xC3, np.uint8).view(inputs[0].dtype)
    padded = [np.resize(x, x.size + _SLACK) for x in (inputs[0], inputs[-1])]
    buffers = [cl.Buffer(queue().context, flags, hostbuf=x) for x in (out, *padded)]
    threads, group, scalars = _launch(name, s)
    _built(source, s.tile, s.group)(queue(), threads, group, *buffers, *np.int32(scalars))
    cl.enqueue_copy(queue(), out, buffers[0])
    return out[:count].reshape(shape)


def outputs_of(fault: Fault, size: Size, seed: int) -> Output:
    """Runs the correct kernel once, and the faulty one three times."""
    shape, *input_shapes = _shapes(fault.kernel, size)
    inputs = _inputs(fault, input_shapes, seed)
    expected = _run(fault.kernel, _HEADER + SOURCES[fault.kernel], size, shape, inputs)
    runs = [_run(fault.kernel, source_of(fault), size, shape, inputs) for _ in range(1 + _RERUNS)]
    runs.sort(key=lambda run: run.tobytes() == expected.tobytes())
    t, group = U32 if expected.dtype == np.uint32 else F32, None if fault.kernel in _MATRICES else size.group
    return Output(t, expected, runs[0], tuple(inputs), tuple(runs[1:]), group)


def judged(output: Output) -> Passed | Failed:
    tally = Tally(output.type)
    tally.add_output(output)
    return tally.outcome()

"""Runs the elementary functions on a device, and compares each output with the oracle's.

`python -m scripts.check_every_input` in a checkout does all 2^32 inputs of all eight. Exit status: 0 if all
that was asked for is right, 1 for a wrong output or a failed device, 2 for bad usage, 3 for no device.
"""

import argparse
import sys
from collections.abc import Sequence

import conformance
from conformance.backends.interface import Backend
from conformance.checks.tally import Tally
from conformance.ops.builder import Kernel
from conformance.ops.elementary.definitions import DEFINITIONS
from conformance.ops.errors import BackendUnavailable, DeviceError, Unsupported, UsageError, quoted
from conformance.ops.evaluate import meaning_on_range
from conformance.ops.formula import plain
from conformance.ops.inputs import patterns_between
from conformance.ops.ir import Op, Program
from conformance.ops.registry import select_ops
from conformance.ops.types import U32
from conformance.ops.values import apply_op, from_bits

EVERY_INPUT = range(1 << 32)
BLOCK = 1 << 20
TURNS = 256


def input_range(text: str) -> range:
    try:
        start, stop = (int(word, 0) for word in text.split(":"))
    except ValueError:
        raise UsageError(
            f"--range takes START:STOP, as in 0x3f800000:0x40000000, not {quoted(text)}"
        ) from None
    if not 0 <= start < stop <= EVERY_INPUT.stop:
        raise UsageError(f"--range {quoted(text)} needs 0 <= START < STOP <= {EVERY_INPUT.stop:#x}")
    return range(start, stop)


def chosen_ops(globs: Sequence[str]) -> list[Op]:
    ops = select_ops(globs or [f"{name}.f32" for name in DEFINITIONS])
    for op in ops:
        if len(op.operands) != 1 or op.type.width != 32:
            raise UsageError(f"--op: {op.id} does not take just one 32-bit operand")
    return ops


def consecutive(op: Op) -> Program:
    """It makes its own inputs, since copies cost more than the op, and loops so that a CPU vectorises it."""
    k = Kernel("consecutive")
    out, start = k.output("out", op.result), k.scalar("start", U32)
    with k.loop(TURNS) as turn:
        position = k.global_id * TURNS + turn
        out[position] = apply_op(op, from_bits(start + position, op.type))
    return k.build()


def check(backend: Backend, op: Op, inputs: range) -> bool:
    program, tally = consecutive(op), Tally(plain(op))
    for start in inputs[::BLOCK]:
        stop = min(start + BLOCK, inputs.stop)
        (actual,) = conformance.execute(
            program, {"start": start}, threads=BLOCK // TURNS, lengths={"out": stop - start}, backend=backend
        ).values()
        tally.add([patterns_between(op.type, start, stop)], meaning_on_range(op, start, stop), actual)
    fields = tally.fields()
    extent = "every input" if inputs == EVERY_INPUT else f"only {inputs.start:#x}:{inputs.stop:#x}"
    line = f"{op.id}: {tally.mismatches:,} of {tally.cases:,} wrong ({extent}); digest {fields['digest']}"
    if example := fields.get("example"):
        line += f"\n  {example.operands[0].hex} gave {example.actual.hex}, not {example.expected.hex}"
    print(line, flush=True)
    return not tally.mismatches


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", default=[], metavar="GLOB")
    parser.add_argument("--range", metavar="START:STOP", help="bit patterns; STOP is left out")
    parser.add_argument("--backend", default="opencl:0")
    parser.add_argument("--icd", action="append", default=[], metavar="PATH")
    parser.add_argument("--loosen", action="append", default=[], help="the negative control")
    options = parser.parse_args(arguments)
    try:
        ops = chosen_ops(options.op)
        inputs = EVERY_INPUT if options.range is None else input_range(options.range)
        with conformance.open_backend(options.backend, icds=options.icd, loosen=options.loosen) as backend:
            print(f"{backend.id}: {backend.device.name}, {backend.device.driver}", flush=True)
            verdicts = [check(backend, op, inputs) for op in ops]
    except (UsageError, BackendUnavailable, DeviceError) as error:
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, BackendUnavailable | Unsupported):
            return 3
        return 2 if isinstance(error, UsageError) else 1
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The known contents of outputs, which `--expect` names."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from conformance.commands.check.arguments import MAX_BYTES, Argument, read_arguments
from conformance.commands.check.differences import compared
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.outputs import Typed
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import Output
from conformance.ops.ir.types import bits_of
from conformance.report.outcomes import Failed, Passed
from conformance.support.errors import UsageError, quoted


def read_expected(request: CheckRequest) -> dict[str, Argument]:
    """Reads the arrays, by the name or place that each was given for."""
    expected: dict[str, Argument] = {}
    for name, given in request.expected:
        if name in expected:
            raise UsageError(f"--expect names {quoted(name)} twice")
        if not isinstance(given, np.ndarray) and Path(given).suffix.lower() != ".npy":
            raise UsageError(f"--expect {name}: {quoted(str(given), 200)} is not an .npy file")
        try:
            (expected[name],) = read_arguments([given if isinstance(given, np.ndarray) else f"in:{given}"], 0)
        except UsageError as error:
            raise UsageError(f"--expect {name}: {error.__context__ or error}") from None
        if sum(argument.size for argument in expected.values()) > MAX_BYTES:
            raise UsageError(f"the files of --expect take more than the limit of {MAX_BYTES} bytes")
    return expected


def by_output(
    expected: Mapping[str, Argument], launcher: Launcher, arguments: list[Argument]
) -> dict[str, Argument]:
    """Finds the output that each array is for. Raises UsageError unless the two can be compared."""
    names = {name: name for name in launcher.outputs}
    if not launcher.layout.names:
        passed = [slot for slot, parameters in launcher.parameters.items() if parameters]
        names |= {str(passed.index(slot)): name for name, slot in launcher.outputs.items()}
    found: dict[str, Argument] = {}
    for given, array in expected.items():
        if given not in names:
            raise UsageError(f"--expect {quoted(given)} names no output; the outputs are {', '.join(names)}")
        if (name := names[given]) in found:
            raise UsageError(f"--expect names {quoted(name)} twice")
        t, length = (output := arguments[launcher.outputs[name]]).type, output.length
        # An .npy file holds a narrow float as its bits.
        is_bits = array.type.is_integer and array.type.width == t.width and (t.is_integer or t.is_narrow)
        if not (array.type is t or is_bits) or array.length != length:
            held = f"{array.file or 'the array'} holds {array.type}[{array.length}]"
            raise UsageError(f"--expect {given}: {held}, and {quoted(name)} is {t}[{length}]")
        found[name] = array
    return found


def held_to(
    expected: Mapping[str, Argument], launcher: Launcher, outputs: Mapping[str, Output]
) -> Iterator[tuple[str, str, Passed | Failed]]:
    """Compares each output's first run. Any other run has been held to that one."""
    for name, array in expected.items():
        assert array.values is not None
        output, origin = outputs[name], array.file or "the array"
        right = launcher.without_padding(name, array.values.view(output.values.dtype))
        values = output.values.copy()
        by_luck = ~output.written & (bits_of(values) == bits_of(right))  # the poison is no answer
        bits_of(values)[by_luck] = ~bits_of(values)[by_luck]
        typed, sentence = (
            Typed(output.type, right.reshape(output.shape)),
            f"the bytes are not those of {origin}",
        )
        outcome = compared(typed, values, "expected", sentence, **output.known)
        yield "expected", name, outcome

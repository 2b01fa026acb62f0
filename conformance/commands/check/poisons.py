"""Further launches that tell why an output holds poison, so that a finding names only its own cause."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from math import prod

import numpy as np

from conformance.backends.source import Extent, Grid
from conformance.backends.worker.guards import is_poison
from conformance.commands.check.arguments import Argument
from conformance.commands.check.chance import Side
from conformance.commands.check.differences import Outputs, differ
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.layout import Laid
from conformance.commands.check.seen import OTHER_POISON, POISON
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array, bits_of
from conformance.support.errors import DeviceError

_MARK = 0x3C  # neither poison, nor what local memory starts as
_MOST_BYTES_OF_A_STRUCT = 256
_EXTREMES = (0x00, 0xFF)  # zero, and then a NaN, -1 or the greatest


def left_alone(launcher: Launcher, group: Extent, name: str) -> Array:
    """Finds the elements that a kernel does not store, as against those into which it copies poison."""
    return is_poison(launcher.launch(launcher.laid(group), POISON, {name: _MARK})[name], _MARK)


def with_unset_spared(
    launcher: Launcher, group: Extent, first: Mapping[str, Array], other: Mapping[str, Array]
) -> dict[str, Array]:
    """Gives the outputs over the other poison, with the first's wherever an unset byte was left alone.

    A third launch has a mark of its own in each unset byte, so that a copy of one does not pass for that.
    """
    laid, left = launcher.laid(group), {}
    for name, slot in launcher.outputs.items():
        if (unset := laid.arguments[slot].unset) is not None:
            is_first, is_other = _bytes(first[name]) == POISON, _bytes(other[name]) == OTHER_POISON
            left[name] = unset & is_first & is_other
    if not (left := {name: where for name, where in left.items() if where.any()}):
        return dict(other)
    marks = {
        name: Stream("unset", 0, launcher.outputs[name])
        .bits(len(where) // 8 + 1)
        .view(np.uint8)[: len(where)]
        for name, where in left.items()
    }
    marked = launcher.launch(laid, POISON, marks)
    return dict(other) | {
        name: np.where(
            where & (_bytes(marked[name]) == marks[name]), np.uint8(POISON), _bytes(other[name])
        ).view(other[name].dtype)
        for name, where in left.items()
    }


def over_extremes(
    launcher: Launcher, group: Extent, first: Outputs, other: Outputs
) -> Iterator[tuple[Side, Callable[[str], str]]]:
    """Finds reads to which both poisons give one answer, as in `if (flag[i])`, `min(y[i], x)` or `0 * y[i]`.

    Gives a launch over each extreme, with a way to say what the kernel reads for an output that it changes.
    """
    laid = launcher.laid(group)
    blank = _blank(launcher, laid)

    def launch(byte: int, names: Iterable[str]) -> Outputs:
        outputs = launcher.launch(laid, POISON, dict.fromkeys(names, byte))
        # A byte that follows the poison was left alone, or has been reported.
        kept = {
            name: np.where(_bytes(first[name]) == _bytes(other[name]), _bytes(values), _bytes(first[name]))
            for name, values in outputs.items()
        }
        return {name: values.view(first[name].dtype) for name, values in kept.items()}

    def why(byte: int, name: str) -> str:
        alone = ([each] for each in blank if differ(first[name], launch(byte, [each])[name]).any())
        return _reading({each: blank[each] for each in next(alone, list(blank))})

    for byte in _EXTREMES if blank else ():
        yield Side.of(launch(byte, blank), partial(launch, byte, blank)), partial(why, byte)


def _blank(launcher: Launcher, laid: Laid) -> dict[str, Argument]:
    """Gives the buffers that start with poison, in whole or in part."""
    given = {name: laid.arguments[n] for name, n in launcher.buffers.items()}
    return {name: a for name, a in given.items() if a.values is None or a.unset is not None}


def _reading(buffers: Mapping[str, Argument]) -> str:
    names = " and ".join(map(repr, buffers))
    if all(argument.unset is not None for argument in buffers.values()):
        return f"the kernel reads bytes of {names} that were never set"
    return (
        f"the kernel reads {names} before it is written, or writes only "
        "part of an element; for a buffer that starts as zeros, write inout:TYPE[N]=0"
    )


def _bytes(values: Array) -> Array:
    return bits_of(values).view(np.uint8)


def has_one_for_each_group(launcher: Launcher, group: Extent, name: str, written: Array) -> bool:
    """Says whether each group writes one element, or the launch strides over as many as it has groups.

    With fewer groups, the first writes so many fewer. The second writes them all with hardly a thread,
    which a kernel whose other threads return early cannot do.
    """
    laid = launcher.laid(group)
    (counts, _, offset), *later = laid.grids
    count = prod(counts)
    if later or prod(group) == 1 or np.count_nonzero(written) != count or not written[:count].all():
        return False
    if count == 1:
        return True

    def writes(grid: Grid, elements: int) -> bool:
        other = laid._replace(grids=[grid._replace(offset=offset)])
        left = [is_poison(launcher.launch(other, byte)[name], byte) for byte in (POISON, OTHER_POISON)]
        return bool(np.count_nonzero(~(left[0] & left[1])) == elements)

    axis, ones = counts.index(max(counts)), (1,) * len(group)
    fewer = [(*counts[:axis], n, *counts[axis + 1 :]) for n in (counts[axis] - 1, counts[axis] // 2)]
    trials = [(Grid(groups, group), prod(groups)) for groups in dict.fromkeys(fewer)]
    least = group if prod(group) < count and launcher.is_group_required else ones
    for grid, elements in [*trials, (Grid(ones, least), count)]:
        try:
            if (grid.group == group or not launcher.is_group_required) and writes(grid, elements):
                return True
        except DeviceError as error:  # the launch was not the user's, so its fault is not reported
            if error.reason != "overrun":
                break
    return False


def why_unset(launcher: Launcher, group: Extent, name: str, first: Array, other: Array) -> str:
    """Says what the kernel reads, given what it wrote to an output over each of the two poisons."""
    laid = launcher.laid(group)
    given = {each: laid.arguments[n] for each, n in launcher.buffers.items()}
    blank = list(_blank(launcher, laid))
    changed = _bytes(first) != _bytes(other)
    is_left = given[name].unset is None and (_bytes(first)[changed] == POISON).all()
    if is_left and (padding := as_padding(launcher, name, changed)):
        return padding
    own = [name] * (name in blank)
    for suspects in [*([each] for each in dict.fromkeys(own + blank)), *[blank] * (len(blank) > 1)]:
        again = launcher.launch(laid, OTHER_POISON, dict.fromkeys(suspects, POISON))[name]
        if not (differ(first, again) & differ(first, other)).any():
            return _reading({each: given[each] for each in suspects})
    return "the kernel reads local or shared memory before setting it, or reads beyond a buffer's end"


def as_padding(launcher: Launcher, name: str, unset: Array) -> str:
    """Names the padding that may be the cause, if the same bytes of each struct are `unset`."""
    parameter = launcher.parameters[launcher.buffers[name]][0]
    spelled = parameter.spelled.rstrip("* ")
    if parameter.space != "buffer" or spelled.startswith(".") or _is_plain(spelled):
        return ""
    for size in range(2, min(_MOST_BYTES_OF_A_STRUCT, len(unset)) + 1):
        if len(unset) % size == 0 and not unset[0] and (unset.reshape(-1, size) == unset[:size]).all():
            share = f"the same {np.count_nonzero(unset[:size])} of every {size} bytes are not stored"
            return f"{share}, which may be the padding of {spelled}; if so, give it as inout:TYPE[N]=0"
    return ""


def _is_plain(spelled: str) -> bool:
    words = ("void", "char", "short", "int", "long", "half", "float", "double", "bool", "unsigned")
    return spelled.rstrip("0123456789").rpartition(" ")[2].removeprefix("u") in words or spelled == "unsigned"

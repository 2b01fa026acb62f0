"""Tells a difference that a condition causes from one that came by chance while the condition held.

A kernel that varies only now and then may agree over its repeats, and differ in the one launch that has
another poison, build or batch. So a condition is blamed only if both sides give their own bytes again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from conformance.backends.interface import Device
from conformance.commands.check.differences import Outputs, differ
from conformance.commands.check.seen import Output
from conformance.ops.ir.types import Array

Launch = Callable[[], Outputs]

# The sides take turns, since a machine's load changes. Chance hardly ever sorts 16 launches by side.
_TURNS, _LAUNCHES_IN_A_TURN = 2, 4


class Side(NamedTuple):
    """What one condition gave, and how to bring it about again."""

    outputs: Outputs
    prepare: Callable[[], Launch]

    @classmethod
    def of(cls, outputs: Outputs, launch: Launch) -> "Side":
        """Makes a side that needs no build of its own."""
        return cls(outputs, lambda: launch)


def lapses(device: Device, *sides: Side) -> Iterator[tuple[str, Array, Array]]:
    """Gives each output that a side does not repeat: its name, its first bytes and its later ones."""
    turns, launches = (_TURNS, _LAUNCHES_IN_A_TURN) if device.is_real else (1, 1)  # an emulator is slow
    for side in sides * turns:
        launch = side.prepare()
        for _ in range(launches):
            for name, values in launch().items():
                if name in side.outputs and differ(side.outputs[name], values).any():
                    yield name, side.outputs[name], values


def rule_out_chance(
    outputs: Mapping[str, Output], device: Device, *sides: Side, failing: Iterable[str] = ()
) -> None:
    """Launches each side again. An output that does not repeat gets that finding, which outranks others.

    An output that is `failing` either way keeps its cause through one lapse of sixteen, since a driver's
    thread may now and then get local memory that the poison has not reached.
    """
    spared = set(failing if device.is_real else ())
    for name, first, later in lapses(device, *sides):
        if name in spared:
            spared.remove(name)
            continue
        outputs[name].hold(first, later, "repeat", "the bytes change from one run to the next")
        if all("repeat" in output.findings for output in outputs.values()):
            return

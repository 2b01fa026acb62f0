"""What a kernel and the functions that it reaches contain."""

from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.commands.check.parsing import Edit, Stretch


class Call(NamedTuple):
    """A call of a function that the file does not define."""

    name: str
    at: Stretch
    caller: str
    is_of_floats: bool  # its first operand is a float, or points at one
    is_near_floats: bool  # its caller has floats
    macro: str = ""  # that wrote it
    written_at: tuple[str, ...] = ()  # the places in macros' definitions that name it
    operand: str = ""  # the variable that is its first operand, in OpenCL


class Variable(NamedTuple):
    """A variable that starts with no value."""

    name: str
    is_local: bool
    declaration: Stretch
    ahead_of_returns: int | None  # where its function's body begins, if a thread may leave before it
    is_inline: bool = False  # no statement can follow it, so `declaration` is the end of its declarator
    result_type: str = ""  # if it is the result of a function that may not return; `declaration` is its end


class Conversion(NamedTuple):
    """A conversion of a float to an integer that does not saturate."""

    operand: Stretch
    target: str
    rounding: str
    is_in_macro: bool


@dataclass
class Code:
    calls: list[Call] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    loose_pragmas: list[tuple[str, Edit]] = field(default_factory=list)  # each place, and how to turn it off
    fusable: list[str] = field(default_factory=list)  # the places where a product of floats is added
    divisions: list[str] = field(default_factory=list)  # the places where f32 is divided
    floats: set[str] = field(default_factory=set)  # the types, such as f32
    traits: set[str] = field(default_factory=set)  # "local"; and of floats, "division", "addition" and "sum"
    sub_group_size: int = 0  # that the kernel requires
    is_whole: bool = True  # clang understood all of it
    follows_the_driver: bool = False  # a macro that drivers define changes it
    driver_macros: tuple[str, ...] = ()  # that its conditions test
    printed: list[object] = field(default_factory=list)  # its functions and types, with macros expanded

    @property
    def called(self) -> set[str]:
        return {call.name for call in self.calls}

    @property
    def lane_calls(self) -> list[Call]:
        """The calls that ask about a sub-group, or work across one."""
        return [call for call in self.calls if "sub_group" in call.name]

    @property
    def has_atomics(self) -> bool:
        return any(name.startswith(("atom", "__atomic", "__sync", "__opencl_atomic")) for name in self.called)

    @property
    def cooperates(self) -> bool:
        """Says whether it uses local memory, barriers or sub-groups, or may."""
        has_barriers = any(name == "barrier" or name.startswith("work_group_") for name in self.called)
        return "local" in self.traits or has_barriers or bool(self.lane_calls) or not self.is_whole

    @property
    def has_sum(self) -> bool:
        """Says whether it adds up floats in an order that could matter, or may."""
        adders = ("atomic", "_add", "dot", "fma", "mad", "mma", "reduce")
        calls_one = any(word in name for name in self.called for word in adders)
        return "sum" in self.traits or (calls_one and bool(self.floats)) or not self.is_whole

"""One built-in function on one type: how it is called, where it is defined, and what it may give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from conformance.backends.interface import Device
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import F16, F32, F64, I64, U64, Array, Type
from conformance.ops.oracles.allowed import Allowed

WIDTHS = (1, 2, 3, 4, 8, 16)
VECTORS = WIDTHS[1:]

Operands = tuple[Array, ...]
Outputs = tuple[Allowed, ...]


class Profile(NamedTuple):
    """What a device says of itself that changes what its language promises. By default, nothing is waived."""

    is_embedded: bool = False
    flushed: frozenset[Type] = frozenset()  # types whose subnormals it may take for zero
    toward_zero: frozenset[Type] = frozenset()  # types that it may round that way
    finite_only: frozenset[Type] = frozenset()  # types that may lack infinities and NaNs
    has_exact_sqrt: bool = False


def profile_of(device: Device, language: str) -> Profile:
    if language != "opencl":
        return Profile()
    words, optional = {*device.claims, *device.offers}, (F16, F32)
    return Profile(
        "embedded" in words,
        frozenset(t for t in optional if f"{t}-subnormals" not in words),
        frozenset(t for t in optional if f"{t}-toward-zero" in words),
        frozenset(t for t in optional if f"{t}-finite-only" in words),
        "-cl-fp32-correctly-rounded-divide-sqrt" in device.flags,
    )


class Promise(NamedTuple):
    """What the specification requires of a function."""

    oracle: Literal["specification", "bound", "first-run"]  # the bytes, an error bound, or nothing
    words: str  # as in "within 4 ulp"
    allowed: Callable[..., Outputs]  # takes an array for each operand
    rounds: bool = False  # so a result that is subnormal before rounding may be the least normal after it


Rule = Callable[[Profile], Promise]


@dataclass(frozen=True, eq=False)
class Builtin:
    """A row of the table.

    In its texts {0}, {1} and {2} are the operands, {n} is the width as a name ends in it, {T} is the first
    operand's type, and {R0}, {R1} and {R2} are the outputs' types.
    """

    name: str
    family: str
    operands: tuple[Type, ...]
    results: tuple[Type, ...]
    rule: Rule
    outputs: tuple[str, ...] = ()  # an expression for each result; by default, the plain call
    before: str = ""  # statements that come first
    widths: tuple[int, ...] = WIDTHS
    overload: str = ""  # tells apart the rows that share an id and a width
    scalars: tuple[int, ...] = ()  # the operands that stay scalars in a call on vectors
    domain: Callable[..., Array] | None = None  # the cases for which the result is defined
    shape: Callable[..., Operands] | None = None  # moves drawn cases into the domain, where few are in it
    aim: Callable[[Stream, int], Operands] | None = None  # draws cases that are hard for this function
    # A function of memory takes the pointer a or o, to halves, and the offset {at}.
    access: Literal["", "load", "store"] = ""
    is_aligned: bool = False  # its vectors of 3 take the room of 4
    never_flushed: tuple[Type, ...] = ()  # even on a device that has no subnormals of the type
    always_flushed: tuple[Type, ...] = ()  # may be, even on a device that has them
    since: str = ""  # the version of the language that brought it, if compilers default to an older one
    language: str = "opencl"
    preamble: str = ""  # lines that a file needs before it can call the function

    @property
    def id(self) -> str:
        return f"{self.name}.{self.operands[0]}"

    @property
    def expressions(self) -> tuple[str, ...]:
        places = ", ".join(f"{{{n}}}" for n in range(len(self.operands)))
        return self.outputs or (f"{self.name}({places})",)

    @property
    def computed_types(self) -> set[Type]:
        """The types that a device must compute in. Halves that are only loaded or stored need nothing."""
        return {*self.operands, *self.results} - ({F16} if self.access else set())

    def standard_on(self, device: Device) -> str:
        """Gives the version of the language to ask this device for."""
        return next((v for v in device.offers if v.startswith("CL") and self.since and v >= self.since), "")

    def lacked_by(self, device: Device) -> Iterator[str]:
        """Names each optional part of the language that the function needs and the device does not offer."""
        types = self.computed_types
        yield from ["f64"] * (F64 in types and "f64" not in device.features)
        if self.language == "opencl":
            yield from ["f16"] * (F16 in types and "f16" not in device.offers)
            yield from ["i64"] * (bool({I64, U64} & types) and "no-i64" in device.offers)
            yield from [self.since] * bool(self.since and not self.standard_on(device))

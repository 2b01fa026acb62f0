"""Kernel cases: plain source text, one launch of it, and the outputs that its language allows."""

from collections.abc import Collection
from dataclasses import dataclass

from conformance.ops.ir.types import Array, Type
from conformance.ops.oracles.allowed import Allowed

# What a case may need of OpenCL C's optional parts: the word in a device's features, claims or offers that
# decides it, and whether that word must be there or absent.
NEEDS = {
    "f16": ("f16", True),
    "f64": ("f64", True),
    "i64": ("no-i64", False),
    "atomics64": ("atomics64", True),
    "full-profile": ("embedded", False),
    "f16-subnormals": ("f16-subnormals", True),
    "f32-subnormals": ("f32-subnormals", True),
    "f32-correctly-rounded-div-sqrt": ("f32-correctly-rounded-div-sqrt", True),
}


@dataclass(frozen=True, eq=False)
class KernelArgument:
    """An input has `values`, an output has `allowed`, and a buffer that is updated has both."""

    name: str
    type: Type
    values: Array | None  # as they are before the launch
    allowed: Allowed | None = None
    is_scalar: bool = False  # passed by value; several values make a vector

    @property
    def length(self) -> int:
        contents = self.allowed.best if self.allowed else self.values
        assert contents is not None, f"{self.name} has neither values nor allowed ones"
        return len(contents)


@dataclass(frozen=True, eq=False)
class KernelCase:
    name: str
    language: str
    text: str
    entry: str
    arguments: tuple[KernelArgument, ...]
    groups: int
    group_size: int
    standard: str = ""  # the language's version, such as CL3.0, if not the compiler's default
    note: str = ""
    needs: tuple[str, ...] = ()  # keys of NEEDS
    origin: str = ""  # the file that it was read from

    def unmet_needs(self, declared: Collection[str]) -> list[str]:
        """Lists what the case needs, and a device that says these words of itself lacks."""
        unmet = [need for need in self.needs if (NEEDS[need][0] in declared) != NEEDS[need][1]]
        is_optional = self.standard.startswith(("CL2", "CL3"))
        return unmet + [self.standard] * (is_optional and self.standard not in declared)

"""Spells a captured launch's arguments as `check` takes them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from math import prod

import numpy as np

from conformance.backends.opencl.names import ELEMENTS
from conformance.commands.check.arguments import TYPES_BY_NAME
from conformance.commands.check.signature import TEXELS
from conformance.commands.trace.captures import Captured
from conformance.commands.trace.copies import NotSavable
from conformance.commands.trace.entries import Argument
from conformance.commands.trace.steps import overlap
from conformance.ops.ir.numbers import parse_bits
from conformance.ops.ir.types import I32, U8, U32, Array, Type, bits_of
from conformance.support.errors import quoted

_QUALIFIER = re.compile(
    r"\b(?:__\w+|global|local|constant|const|volatile|restrict|signed|_Atomic)\b|\batomic_"
)


def element_of(spelled: str) -> Type | None:
    """Gives the type of a scalar or of a vector's lanes, or of those behind a pointer."""
    plain = re.sub(r"unsigned\s+", "u", _QUALIFIER.sub("", spelled))
    found = re.match(r"[\s(]*([a-z]+)(?:2|3|4|8|16)?\b", plain)
    return TYPES_BY_NAME[ELEMENTS[found[1]]] if found and found[1] in ELEMENTS else None


class CaseArguments:
    """`declared` is each parameter's type with its typedefs followed, as far as that is known."""

    def __init__(self, captured: Captured, declared: Sequence[str], stem: str) -> None:
        self._captured, self._stem, self._given = captured, stem, captured.launch.arguments
        self._elements = [
            element_of(argument.type) or element_of("".join(declared[n : n + 1]))
            for n, argument in enumerate(self._given)
        ]
        self.arrays: dict[str, Array] = {}  # by file name
        self.buffers: dict[str, str] = {}  # each SPEC, by name
        self.words: list[str] = []  # for each argument, a buffer's name or a SPEC
        for position, argument in enumerate(self._given):
            self.words.append(self._word(position, argument))

    def _label(self, position: int) -> str:
        name = self._given[position].name
        return f"argument {position + 1}" + f" ({quoted(name)})" * bool(name)

    def _word(self, position: int, argument: Argument) -> str:
        t = self._elements[position] or (U8 if argument.size % 4 else U32)
        match argument.role:
            case "buffer" | "image":
                first, *_ = same = self._same_memory(position)
                return self.words[first] if first < position else self._buffer(same)
            case "value" | "struct":
                return self._value(position, self._elements[position])
            case "local":
                return f"local:{t}[{-(-argument.size // t.dtype.itemsize)}]"
            case "sampler":
                return f"sampler={argument.value}"
            case "null":
                return "null"
        raise NotSavable(f"{self._label(position)} is of a kind that `check` cannot give")

    def _value(self, position: int, t: Type | None) -> str:
        try:
            data = bytes.fromhex(self._given[position].value)
        except ValueError:
            data = b""
        if not data:
            raise NotSavable(f"the value of {self._label(position)} is not known")
        if t is None or len(data) % t.dtype.itemsize:
            t = U8 if len(data) % 4 else I32  # which fits a struct, and an enum of either sign
        values = np.frombuffer(data, t.dtype)
        return f"{t}=" + ",".join(_number(values[n : n + 1], t) for n in range(len(values)))

    def _is_input(self, position: int) -> bool:
        argument = self._given[position]
        return argument.is_const and (argument.after in ("", argument.before))

    def _same_memory(self, position: int) -> list[int]:
        """Lists the arguments that are this one's bytes. Inputs may lie apart, since nothing changes them."""
        own = self._given[position]
        sharing = [n for n, other in enumerate(self._given) if n == position or overlap(own, other)]
        sharing = [n for n in sharing if n in self._captured.contents] or [position]
        if all(map(self._is_input, sharing)):
            return [position]
        for n in sharing:
            other = self._given[n]
            if (other.role, other.offset, other.size, other.shape) != (
                own.role,
                own.offset,
                own.size,
                own.shape,
            ):
                raise NotSavable(f"{self._label(position)} and {self._label(n)} overlap in part")
        return sharing

    def _type_of(self, positions: Sequence[int]) -> Type:
        """Gives a type that fits each of the parameters. A pointer to bytes or to structs takes any."""
        argument = self._given[positions[0]]
        if argument.role == "image":
            t = TYPES_BY_NAME[argument.value] if argument.value in TEXELS else None
            if not t or argument.shape[-1:] not in ((1,), (2,), (4,)):
                form = quoted(argument.value)
                raise NotSavable(
                    f"{self._label(positions[0])} is an image of a format that `check` lacks, {form}"
                )
            if prod(argument.shape) * t.dtype.itemsize != argument.size:
                raise NotSavable(f"the image of {self._label(positions[0])} does not have its shape's size")
            return t
        known = sorted(filter(None, (self._elements[n] for n in positions)), key=lambda t: -t.width)
        if len({(t.is_float, t.width) for t in known if t.width > 8}) > 1:
            raise NotSavable(
                f"{' and '.join(map(self._label, positions))} are one buffer, of different types"
            )
        return known[0] if known else U8 if argument.size % 4 else U32

    def _buffer(self, positions: Sequence[int]) -> str:
        argument, t = self._given[position := positions[0]], self._type_of(positions)
        if position not in self._captured.contents or not argument.size:
            raise NotSavable(f"the contents of {self._label(position)} are not known")
        name = argument.name
        if not re.fullmatch(r"[A-Za-z_]\w{0,39}", name, re.ASCII) or name == "null" or name in self.buffers:
            name = f"argument_{position + 1}"
        data, unset = self._captured.contents[position], self._captured.unset[position]
        if spare := -argument.size % t.dtype.itemsize:  # the last element is completed with unset bytes
            data, unset = np.pad(data, (0, spare)), np.pad(unset, (0, spare), constant_values=True)
        shape = argument.shape if argument.role == "image" else (len(data) // t.dtype.itemsize,)
        role, file = (
            "in" if all(map(self._is_input, positions)) else "inout",
            f"{self._stem}.{position}-{name}",
        )
        if unset.all():
            self.buffers[name] = f"{role}:{t}[{','.join(map(str, shape))}]=unset"
            return name
        self.buffers[name] = f"{role}:{file}.npy"
        if unset.any():
            data = np.where(unset, np.uint8(0), data)  # so that the case does not depend on one run's poison
            by_element = unset.reshape(-1, t.dtype.itemsize)
            is_whole = (by_element == by_element[:, :1]).all()
            self.arrays[f"{file}.unset.npy"] = by_element[:, 0] if is_whole else unset
            self.buffers[name] += f",unset={file}.unset.npy"
        self.arrays[f"{file}.npy"] = data.view(t.dtype).reshape(shape)
        return name


def _number(value: Array, t: Type) -> str:
    """Spells one number in decimal if that gives its bits again, and otherwise as those bits."""
    bits, decimal = int(bits_of(value)[0]), str(value[0])
    with suppress(ValueError):
        if parse_bits(decimal, t) == bits:
            return decimal
    return f"{bits:#x}"

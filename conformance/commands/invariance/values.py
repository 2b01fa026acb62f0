"""What a function takes and gives, as NumPy arrays whose bytes can be compared."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.functions.crossing import as_numpy
from conformance.ops.ir.types import BF16, F16, F32, F64, Array, Type

NOTHING = "None"
FLOAT_KINDS: dict[str, Type] = {"float16": F16, "bfloat16": BF16, "float32": F32, "float64": F64}
FLOAT_KINDS |= {"complex64": F32, "complex128": F64}


class Value(NamedTuple):
    kind: str  # its library's name for the type. One that NumPy lacks is held as its bits.
    array: Array

    def __str__(self) -> str:
        return NOTHING if self.kind == NOTHING else f"{self.kind}{list(self.array.shape)}"

    def same_as(self, other: "Value") -> bool:
        return str(self) == str(other) and self.array.tobytes() == other.array.tobytes()

    def rows(self, places: Array) -> "Value":
        return self if self.kind == NOTHING else Value(self.kind, self.array[places])


Outputs = dict[str, Value]  # by names such as "result[0]"


def lacks_a_numpy_type(kind: str) -> bool:
    return kind.startswith(("bfloat", "float8"))


def value_of(tensor: Any) -> Value:
    """Copies an array or a tensor to the host. Raises TypeError for anything else."""
    library, _, kind = str(getattr(tensor, "dtype", "")).rpartition(".")
    if not lacks_a_numpy_type(kind):
        return Value((array := as_numpy(tensor)).dtype.name, array)
    bits = f"int{8 * tensor.dtype.itemsize}"
    return Value(kind, as_numpy(tensor.view(getattr(sys.modules[library], bits) if library else bits)))


def outputs_in(found: Any, name: str = "result") -> Iterator[tuple[str, Value]]:
    """Takes apart what a function returned. Raises TypeError for a part that has no bytes to compare."""
    if is_dataclass(found) and not isinstance(found, type):
        found = {field.name: getattr(found, field.name) for field in fields(found)}
    if found is None:
        yield name, Value(NOTHING, np.zeros(0, np.uint8))
    elif isinstance(found, Mapping):
        for key, part in found.items():
            yield from outputs_in(part, f"{name}[{key!r}]")
    elif (array := _plain(found)) is not None:
        yield name, Value(array.dtype.name, array)
    elif isinstance(found, list | tuple):
        for place, part in enumerate(found):
            yield from outputs_in(part, f"{name}[{place}]")
    else:
        try:
            value = value_of(found)
        except (TypeError, BufferError) as error:
            raise TypeError(f"{name} cannot be compared: {error}") from None
        # These have pointers or padding among their bytes.
        if value.array.dtype.kind in "OVT" or value.array.dtype.char in "gG":
            raise TypeError(f"{name} cannot be compared, being an array of {value.array.dtype}")
        yield name, value


def _plain(found: Any) -> Array | None:
    """Gives a Python number or text as an array, and so too nested lists of numbers of one type."""
    if isinstance(found, str | bytes | bytearray) or (isinstance(found, int) and found.bit_length() > 63):
        return np.frombuffer(ascii(found).encode(), np.uint8)
    level = [found]
    while level and all(isinstance(item, list) and len(item) == len(level[0]) for item in level):
        level = [part for item in level for part in item]
    if len(set(map(type, level))) != 1 or not isinstance(level[0], int | float | complex | np.number):
        return None
    is_wide = type(level[0]) is int and any(number.bit_length() > 63 for number in level)
    return None if is_wide or (array := np.array(found)).dtype.char in "gG" else array

"""An array operand: other values like its own, and the ways to lay it out in memory."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conformance.backends.functions.crossing import converter_for
from conformance.commands.invariance.values import FLOAT_KINDS, lacks_a_numpy_type, value_of
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array

_ALIGNMENT = 256  # bytes
_OFFSETS = (1, 2, 3, 4, 8)  # elements


class Layout(NamedTuple):
    words: str = "as given"
    axes: tuple[int, ...] | None = None  # from the slowest in memory to the fastest
    step: int = 1  # along the fastest axis
    padding: int = 0  # after each run along it
    offset: int = 0  # from an aligned address


@dataclass(frozen=True, eq=False)
class Operand:
    values: Array
    kind: str
    convert: Callable[[Array], Any]
    axes: tuple[int, ...]
    has_layouts: bool = False
    own_type: Any = None  # where `values` holds only its bits
    requires_grad: bool = False

    @staticmethod
    def of(given: Any, function: object) -> "Operand | None":
        """Reads an array or a tensor. A NumPy array becomes a tensor if the function is a library's own."""
        if not isinstance(given, np.ndarray) and converter_for(given) is converter_for(None):
            return None
        if not (hasattr(given, "dtype") and hasattr(given, "shape")):  # such as a library's module
            return None
        convert = converter_for(function if isinstance(given, np.ndarray) else given)
        kind, values = value_of(given)
        axes = sorted(
            range(values.ndim), key=lambda axis: -values.strides[axis] * (not values.flags.c_contiguous)
        )
        like = convert(np.zeros(1, np.float32))  # JAX's arrays have no layout that a caller could choose
        has_strides = hasattr(like, "strides") or hasattr(like, "stride")
        return Operand(
            np.array(values, order="C"),
            kind,
            convert,
            tuple(axes),
            has_layouts=has_strides and values.size > 1 and not values.dtype.hasobject,
            own_type=given.dtype if lacks_a_numpy_type(kind) else None,
            requires_grad=getattr(given, "requires_grad", False),
        )

    @staticmethod
    def within(leaf: Any, function: object) -> "Operand | None":
        """Reads an array inside a container. One that cannot be read is left there, out of reach."""
        if isinstance(leaf, str | int | float | None):
            return None
        try:
            return Operand.of(leaf, function)
        except (TypeError, BufferError, RuntimeError):
            return None

    @property
    def has_floats(self) -> bool:
        return self.kind in FLOAT_KINDS and self.values.size > 0

    @property
    def is_sparse(self) -> bool:
        """Whether zeros stay in its made-up values, unless those are dense."""
        if not self.has_floats:
            return False
        return not (self._bits(self._model(self.values)) & (FLOAT_KINDS[self.kind].sign_bit - 1)).all()

    def unreached(self) -> object:
        """Gives what it holds that is never varied."""
        return self.values.tolist() if self.values.dtype.hasobject else None

    def layouts(self) -> Iterator[Layout]:
        rising = tuple(range(self.values.ndim))
        if self.axes != rising:
            yield Layout("in row-major order", rising)
        if self.axes != rising[::-1]:
            yield Layout("in column-major order", rising[::-1])
        yield Layout("with a gap after each element", step=2)
        if self.values.ndim > 1:
            yield Layout("with a gap after each row", padding=1)

    def alignments(self) -> Iterator[Layout]:
        for offset in _OFFSETS:
            yield Layout(f"{offset * self.values.itemsize} bytes past an aligned address", offset=offset)

    def laid_out(self, values: Array, layout: Layout) -> Any:
        """Makes a new tensor. Its own library cuts the view, since a copy to a device would undo that."""
        if values.dtype.hasobject:
            return self.convert(deepcopy(values))
        axes = layout.axes or self.axes
        stored = values.transpose(axes)
        shape = (*stored.shape[:-1], *(n * layout.step + layout.padding for n in stored.shape[-1:]))
        window: Any = (..., *(slice(0, n * layout.step, layout.step) for n in stored.shape[-1:]))
        memory = np.zeros((layout.offset + prod(shape)) * values.itemsize + _ALIGNMENT, np.uint8)
        flat = memory[-memory.ctypes.data % _ALIGNMENT :][: len(memory) - _ALIGNMENT].view(values.dtype)
        (whole := flat[layout.offset :].reshape(shape))[window] = stored
        tensor = self._tensor(flat)[layout.offset :].reshape(shape) if layout.offset else self._tensor(whole)
        if shape != stored.shape:
            tensor = tensor[window]
        if (back := tuple(np.argsort(axes).tolist())) != tuple(range(len(axes))):
            tensor = tensor.permute(back) if hasattr(tensor, "permute") else tensor.transpose(back)
        return tensor.requires_grad_() if self.requires_grad else tensor

    def _tensor(self, values: Array) -> Any:
        return self.convert(values) if self.own_type is None else self.convert(values).view(self.own_type)

    def made_up(self, values: Array, stream: Stream, dense: bool = False) -> Array:
        """Shrinks each float at random by up to four times, so that sums round. Signs stay.

        Whole numbers would add up the same in any order, and so would one number among zeros. So zeros are
        taken for ones, if the values are to be dense or there is nothing else.
        """
        if not (t := FLOAT_KINDS.get(self.kind)):
            return values
        bits = self._bits(self._model(values))
        if dense:
            one = t.infinity_bits >> 1 & t.infinity_bits
            bits = np.where(bits & (t.sign_bit - 1), bits, bits | one)
        size = bits & (t.sign_bit - 1)
        cuts = stream.bits(bits.size, t.fraction_bits + 1).astype(bits.dtype)
        is_ordinary = (size >= 3 << t.fraction_bits) & (size < t.infinity_bits)
        return self._from_bits(np.where(is_ordinary, bits - cuts, bits), values)

    def enlarged(self, values: Array) -> Array:
        """Multiplies each float by 256, where it stays finite."""
        if not (t := FLOAT_KINDS.get(self.kind)):
            return values
        bits, more = self._bits(values), 8 << t.fraction_bits
        return self._from_bits(
            np.where(bits & (t.sign_bit - 1) < t.infinity_bits - more, bits + more, bits), values
        )

    def filled(self, values: Array, number: float) -> Array:
        """Puts one number in place of each float."""
        if self.kind == "bfloat16":
            return np.full_like(values, np.float32(number).view(np.int32) >> 16)
        return np.full_like(values, number) if self.kind in FLOAT_KINDS else values

    def _model(self, values: Array) -> Array:
        return values if values.any() else self.filled(values, 1.0)

    def _bits(self, values: Array) -> Array:
        return values.astype(values.dtype.newbyteorder("=")).ravel().view(FLOAT_KINDS[self.kind].bits_dtype)

    def _from_bits(self, bits: Array, like: Array) -> Array:
        return bits.view(like.dtype.newbyteorder("=")).reshape(like.shape).astype(like.dtype)

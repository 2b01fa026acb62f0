"""A kernel's arguments, from the words of `--arg` or from arrays."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformance.commands.check.sizes import Words, extent_spelled_out, spec_spelled_out
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir.launch import MAX_ELEMENTS
from conformance.ops.ir.ml_arrays import as_bits, ml_type
from conformance.ops.ir.numbers import integer_of, parse_bits
from conformance.ops.ir.types import BF16, BOOL, TYPES, U8, Array, Type, bits_of
from conformance.ops.oracles.formats import rounded
from conformance.report.pictures.scales import numbers_of
from conformance.support.errors import UsageError, did_you_mean, quoted

MAX_ARGUMENTS = 256
MAX_BYTES = 1 << 30  # of all the buffers together
OUTPUT_ROLES = ("out", "inout")
BUFFER_ROLES = ("in", *OUTPUT_ROLES, "scratch")

_DRAWN_AT_ONCE = 1 << 18
_ROLES = (*BUFFER_ROLES, "local")
_POINTER_BYTES = 8
# OpenCL C's CLK_ flags. A sampler has one of each row, by default the first.
_SAMPLER_FLAGS = (
    {"clamp_to_edge": 2, "none": 0, "clamp": 4, "repeat": 6, "mirrored_repeat": 8},
    {"nearest": 0x10, "linear": 0x20},
    {"unnormalized": 0, "normalized": 1},
)
_FORMS = "in:f32[4096], in:data.npy, out:f32[64], inout:u32[16]=0, local:f32[256] or u32=4096"
_BUFFER = re.compile(r"(?P<type>\w+)\s*\[(?P<shape>[^\]]*)\]\s*(?:=(?P<contents>.*))?", re.DOTALL)
_WITH_MASK = re.compile(r"(.*\.npy)\s*,\s*unset\s*=\s*(.*\.npy)\s*", re.DOTALL | re.IGNORECASE)
_NPY_FAULTS = {
    "Python objects": "it holds pickled objects, which are never loaded",
    "greater than file size": "it is cut short",
    "EOF": "it is empty or cut short",
    "magic string": "it was not written by numpy.save",
}

TYPES_BY_NAME = {t.name: t for t in TYPES.values() if t is not BOOL}
BY_DTYPE = {t.dtype: t for t in TYPES_BY_NAME.values() if not t.ml_name} | {BOOL.dtype: U8}

Given = str | Array | np.generic | tuple[str, Array]


class Argument(NamedTuple):
    role: str  # one of _ROLES, or "value", "null" or "sampler"
    type: Type  # of a struct, its first member's
    length: int
    values: Array | None  # of a value, its bytes
    spec: str
    file: Path | None = None
    shape: tuple[int, ...] = ()  # as it was given; for images, rows and pictures
    mask_file: Path | None = None
    unset: Array | None = None  # a boolean for each byte: it starts as poison, and need not be written

    @property
    def size(self) -> int:
        return self.length * self.type.dtype.itemsize if self.role in _ROLES else self.length

    def over(self, poison: int | Array) -> Array | None:
        """Gives the first contents, with this poison in the bytes that are unset."""
        if self.unset is None or self.values is None:
            return self.values
        filled = np.where(self.unset, np.asarray(poison, np.uint8), self.values.view(np.uint8))
        return filled.view(self.type.dtype)


class Wanted(NamedTuple):
    given: Given
    words: Words  # the sizes that it may name
    label: str  # for messages


_Declared = tuple[Argument, Callable[[], Array] | None]  # with what makes a buffer's contents


def parse_extent(text: str, what: str, most: int = 3) -> tuple[int, ...]:
    words = [word.strip() for word in re.split(r"[x,]", text.lower())]
    if len(words) > most or not all(re.fullmatch(r"[0-9]{1,12}", word) and int(word) for word in words):
        raise UsageError(f"{what} takes up to {most} sizes above 0, as in 4096 or 64x64, not {quoted(text)}")
    if prod(extent := tuple(map(int, words))) > MAX_ELEMENTS:
        raise UsageError(f"{what} {quoted(text)} is more than the limit of {MAX_ELEMENTS}")
    return extent


def spelled_size(size: object) -> str:
    if isinstance(size, list | tuple):
        return ",".join(map(str, size))
    return "" if size is None else str(size)


def extent_of(size: object, what: str, words: Words | None = None) -> tuple[int, ...]:
    try:
        return parse_extent(extent_spelled_out(spelled_size(size), words or {}), what)
    except ValueError as error:
        raise UsageError(f"{what}: {error}") from None


def shape_of(position: int, given: Given) -> tuple[int, ...]:
    """Gives an argument's shape, without making its contents."""
    with _naming(wanted := Wanted(given, {}, f"argument {position + 1}")):
        return _declared(wanted, 0, position)[0].shape


def read_arguments(given: Sequence[Given], seed: int) -> list[Argument]:
    return make_arguments([Wanted(item, {}, f"argument {n + 1}") for n, item in enumerate(given)], seed)


def make_arguments(wanted: Sequence[Wanted], seed: int, made: Mapping[int, Argument] = {}) -> list[Argument]:
    """Holds the sizes of all to the limit before it makes the contents of any.

    Those that were `made` before, by position, are used again if their sizes have not changed.
    """
    declared: list[_Declared] = []
    size = 0
    for position, item in enumerate(wanted):
        with _naming(item):
            known = made.get(position)
            if known and (
                not isinstance(item.given, str) or spec_spelled_out(item.given, item.words) == known.spec
            ):
                declared.append((known, None))
            else:
                declared.append(_declared(item, seed, position))
            if (size := size + declared[-1][0].size) > MAX_BYTES:
                raise ValueError(f"the buffers take {size} bytes, and the limit is {MAX_BYTES}")
    arguments = []
    for item, (argument, contents) in zip(wanted, declared, strict=True):
        with _naming(item):
            arguments.append(argument._replace(values=contents()) if contents else argument)
    return arguments


def _declared(item: Wanted, seed: int, position: int) -> _Declared:
    if isinstance(item.given, str):
        return _parsed(spec_spelled_out(item.given, item.words), seed, position)
    return _of_object(item.given)


@contextmanager
def _naming(item: Wanted) -> Iterator[None]:
    try:
        yield
    except (ValueError, UsageError) as error:
        spelled = f" ({quoted(item.given, 200)})" if isinstance(item.given, str) else ""
        raise UsageError(f"{item.label}{spelled}: {error}") from None


def with_folder(spec: str, folder: Path) -> str:
    """Rewrites an argument, so that any file that it names is looked for in that folder."""
    role, _, rest = spec.partition(":")
    if masked := _WITH_MASK.fullmatch(rest.strip()):
        return f"{role}:{folder / masked[1]},unset={folder / masked[2]}"
    return f"{role}:{folder / rest.strip()}" if rest.strip().lower().endswith(".npy") else spec


def _type_named(name: str) -> Type:
    if name not in TYPES_BY_NAME:
        raise ValueError(f"{quoted(name)} is not one of the types {', '.join(TYPES_BY_NAME)}")
    return TYPES_BY_NAME[name]


def _parsed(spec: str, seed: int, position: int) -> _Declared:
    role, colon, rest = (part.strip() for part in spec.partition(":"))
    if role == "null" and not colon:
        return Argument(role, U8, _POINTER_BYTES, np.zeros(_POINTER_BYTES, np.uint8), spec), None
    if spec.partition("=")[0].strip() == "sampler":
        return _sampler(spec), None
    if not colon and "=" in spec:
        return _value(spec), None
    if role not in _ROLES:
        raise ValueError(f"write it as one of {_FORMS}{did_you_mean(role, _ROLES) if colon else ''}")
    if rest.lower().endswith(".npy"):
        file, mask = masked.groups() if (masked := _WITH_MASK.fullmatch(rest)) else (rest, "")
        argument, contents = _of_array(role, load_array(Path(file)))
        unset = _mask_of(argument, Path(mask)) if mask else None
        return argument._replace(
            spec=spec, file=Path(file), mask_file=Path(mask) if mask else None, unset=unset
        ), contents
    if not (found := _BUFFER.fullmatch(rest)):
        raise ValueError(f"a buffer is a type and a length, as in {role}:f32[4096], or an .npy file")
    t, shape = _type_named(found["type"]), parse_extent(found["shape"], "a length", 4)
    argument = Argument(role, t, prod(shape), None, spec, shape=shape)
    if role in ("in", "inout") and (found["contents"] or "").strip() == "unset":
        whole = np.broadcast_to(np.True_, argument.size)
        return argument._replace(unset=whole), partial(np.zeros, argument.length, t.dtype)
    if role in ("in", "inout"):
        return argument, partial(_generated, t, argument.length, found["contents"], seed, position)
    if found["contents"] is not None:
        raise ValueError(f"{role} takes no contents; for one that starts with some, write inout")
    return argument, None


def _mask_of(argument: Argument, path: Path) -> Array | None:
    """Reads which of a buffer's elements or bytes are unset, and gives a boolean for each byte."""
    mask = load_array(path)
    if mask.dtype != np.bool_ or mask.size not in (argument.length, argument.size):
        wanted = f"a boolean for each of the {argument.length} elements, or for each of their bytes"
        raise ValueError(f"{path} holds {mask.size} of {mask.dtype}, but unset takes {wanted}")
    if argument.size > MAX_BYTES:
        return None  # the buffer is about to be refused
    return np.asarray(mask).ravel().repeat(argument.size // mask.size)


def _sampler(spec: str) -> Argument:
    words = [word.strip().lower() for word in spec.partition("=")[2].split(",")]
    chosen = [[word for word in words if word in row] or [next(iter(row))] for row in _SAMPLER_FLAGS]
    if max(map(len, chosen)) > 1 or not set(words) <= {word for each in chosen for word in each}:
        rows = "; ".join(", ".join(row) for row in _SAMPLER_FLAGS)
        raise ValueError(f"a sampler has at most one word of each kind: {rows}")
    if "repeat" in chosen[0][0] and "normalized" not in words:
        raise ValueError("a sampler that repeats must be normalized too")
    flags = sum(row[word] for row, (word,) in zip(_SAMPLER_FLAGS, chosen, strict=True))
    return Argument("sampler", U8, 4, np.array([flags], np.uint32).view(np.uint8), spec)


def _value(spec: str) -> Argument:
    """Parses a scalar argument. Several numbers make a vector or a struct, with C's padding."""
    types: list[Type] = []
    packed = b""
    for member in spec.split(","):
        name, _, number = member.rpartition("=")
        types.append(t := _type_named(name.strip()) if name or not types else types[-1])
        packed += (
            bytes(-len(packed) % t.dtype.itemsize) + t.from_bits(parse_bits(number.strip(), t)).tobytes()
        )
    packed += bytes(-len(packed) % max(t.dtype.itemsize for t in types))
    return Argument("value", types[0], len(packed), np.frombuffer(packed, np.uint8), spec)


def _generated(t: Type, length: int, contents: str | None, seed: int, position: int) -> Array:
    """Generates a buffer. By default its floats are finite, and its integers serve as indices."""
    stream = Stream("check", seed, position)
    usual = "-1..1" if t.is_float else f"0..{min(length - 1, t.max)}"
    contents = usual if contents is None else contents.strip()
    # Random bits reach the edges of a narrow integer, and stored baselines were made from them.
    if contents == "edges" and not (t.is_integer and t.is_narrow):
        values = operands_for((t,), seed, length, position)[0]
        return values[np.argsort(stream.bits(length), kind="stable")]  # or every input would start alike
    if contents in ("bits", "edges"):
        return _in_pieces(t, length, lambda count: t.from_bits(stream.bits(count, t.width)))
    bounds = [parse_bits(word.strip(), t) for word in contents.split("..", 1)]
    if len(bounds) == 1:
        return t.from_bits(bounds).repeat(length)
    low, high = (
        numbers_of(t.from_bits(bounds), t).tolist() if t.is_float else (integer_of(b, t) for b in bounds)
    )
    if not (low <= high and high - low < np.inf):
        raise ValueError(f"a range is LOW..HIGH, finite and in that order, not {quoted(contents)}")
    return _in_pieces(t, length, partial(_between, t, low, high, stream))


def _in_pieces(t: Type, length: int, draw: Callable[[int], Array]) -> Array:
    """Draws an array in pieces, since drawing takes several 64-bit temporaries for each element."""
    values = np.empty(length, t.dtype)
    for start in range(0, length, _DRAWN_AT_ONCE):
        values[start : start + _DRAWN_AT_ONCE] = draw(min(_DRAWN_AT_ONCE, length - start))
    return values


def _between(t: Type, low: Any, high: Any, stream: Stream, count: int) -> Array:
    if t.is_integer:
        steps = (
            stream.bits(count) % np.uint64(high - low + 1) if high - low < 2**64 - 1 else stream.bits(count)
        )
        return t.from_bits((steps + np.uint64(low % 2**64)).astype(t.bits_dtype))
    numbers: Array = low + (high - low) * (stream.bits(count, 53) / 2.0**53)
    if t is BF16:  # cut and not rounded, since stored baselines were made so
        return t.from_bits(bits_of(numbers.astype(np.float32)) >> 16)
    return rounded(t, numbers)


def load_array(path: Path) -> Array:
    try:
        # Mapped, so that a header's claim is held to the file's size before any memory is taken.
        with warnings.catch_warnings(action="ignore"):
            mapped: Array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except Exception as error:  # NumPy lets through whatever parsing a damaged header raises
        cause = next((plain for words, plain in _NPY_FAULTS.items() if words in str(error)), error)
        raise ValueError(f"{path} is not an .npy file of numbers: {cause}") from None
    return mapped


def _of_array(role: str, array: Array) -> _Declared:
    if role not in ("in", "inout"):
        raise ValueError("only an in or inout buffer has contents")
    if (t := ml_type(array.dtype) or BY_DTYPE.get(array.dtype.newbyteorder("="))) is None:
        raise ValueError(f"the array is of {array.dtype}; make it, or view it as, plain floats or integers")
    if not array.size:
        raise ValueError("the array is empty")
    argument = Argument(role, t, array.size, None, f"{role}:{t}[{array.size}]", shape=array.shape)
    return argument, lambda: np.array(as_bits(array, t), t.dtype, order="C").ravel()


def _of_object(item: object) -> _Declared:
    match item:
        case np.ndarray():
            return _of_array("in", item)
        case (str(role), np.ndarray() as array):
            return _of_array(role, array)
        case np.generic() if t := ml_type(item.dtype) or BY_DTYPE.get(item.dtype):
            return _value(f"{t}={int(bits_of(np.array([item]))[0]):#x}"), None
    kinds = 'a word such as "out:f32[64]", an array, ("inout", array) or a NumPy scalar'
    raise ValueError(f"{quoted(item)} is not {kinds}")

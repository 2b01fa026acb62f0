"""Loads, stores and atomics. An access outside its state space, or misaligned, is a fault as on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.backends.cuda.ptx.floats import flushed, with_hostile_nans
from conformance.backends.cuda.ptx.integers import COMBINE
from conformance.backends.cuda.ptx.operations import DTYPES, Operation, alike, opcodes, unsigned
from conformance.backends.cuda.ptx.threads import Threads
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

ADDRESS = "address"  # as the type of an operand in brackets

# Where each space lies among generic addresses: above 32 bits, so that a truncated pointer faults.
# "static" is the module's own .global variables. It and "global" are addressed generically.
_WINDOW_BITS = 40
WINDOWS = {
    space: number << _WINDOW_BITS
    for number, space in enumerate(("global", "static", "const", "param", "shared", "local"), 0x71)
}
_SPACES = {start >> _WINDOW_BITS: space for space, start in WINDOWS.items()}

_ORDERING = r"(?:\.(?:weak|volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys))*"
_CACHING = r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt))*"
_ELEMENTS = r"(?:\.v([24]))?\.([bsuf](?:16|32|64)|[bsu]8)"

Place = tuple[Array, Array, Array | slice]  # memory as elements, indices into it, and whose they are


def _fault(cause: str) -> DeviceError:
    return DeviceError("overrun", f"the kernel accessed memory {cause}")


def _places(threads: Threads, space: str | None, address: Array, t: str, count: int = 1) -> list[Place]:
    """Finds what the lanes access: one place, unless their generic addresses fall in several spaces."""
    if space not in (None, "global"):
        return [_place(threads, str(space), address, t, count, slice(None))]
    first = int(address[0]) >> _WINDOW_BITS
    # The common case. An address outside the first lane's window wraps to an offset with high bits.
    offset = address - np.uint64(first << _WINDOW_BITS)
    if not int(np.bitwise_or.reduce(offset)) >> _WINDOW_BITS:
        return [_place(threads, _space_at(first, space), offset, t, count, slice(None))]
    places = []
    for window in np.unique(address >> _WINDOW_BITS).tolist():
        found, some = _space_at(window, space), address >> _WINDOW_BITS == window
        places.append(_place(threads, found, address[some] - WINDOWS[found], t, count, some))
    return places


def _space_at(window: int, named: str | None) -> str:
    found = _SPACES.get(window)
    if not found or (named and found not in ("global", "static")):
        raise _fault("through a wild pointer")
    return found


def _place(threads: Threads, space: str, offset: Array, t: str, count: int, some: Array | slice) -> Place:
    memory, dtype = threads.batch.memory[space], DTYPES[t]
    size, every_bit = count * dtype.itemsize, int(np.bitwise_or.reduce(offset))
    if every_bit + size > memory.shape[-1] and int(np.maximum.reduce(offset)) + size > memory.shape[-1]:
        raise _fault(f"outside the {space} space")
    if every_bit % size:
        raise _fault(f"in the {space} space at a misaligned address")
    if memory.ndim > 1:
        offset = offset + threads.rows[space][some]
    return memory.reshape(-1).view(dtype), (offset >> dtype.itemsize.bit_length() - 1).view(np.int64), some


def load(threads: Threads, space: str | None, address: Array, t: str, count: int = 1) -> list[Array]:
    """Gives the bits of `count` elements at each lane's address. With no space, the address is generic."""
    return list(_load(space, str(count), t).compute(threads, address))


def store(threads: Threads, space: str | None, address: Array, t: str, values: list[Array]) -> None:
    _store(space, str(len(values)), t).compute(threads, address, *values)


@opcodes(rf"ldu?{_ORDERING}(?:\.(global|shared|local|const|param))?{_CACHING}{_ELEMENTS}")
def _load(space: str | None, vector: str | None, t: str) -> Operation:
    count, bits = int(vector or 1), unsigned(t)

    def load(threads: Threads, address: Array) -> Array | list[Array]:
        values: list[Array] = []
        for elements, index, some in _places(threads, space, address, bits, count):
            loaded = [elements[n:].take(index) for n in range(count)]
            if isinstance(some, slice):
                values = loaded
                break
            values = values or [np.empty(len(address), elements.dtype) for _ in loaded]
            for value, part in zip(values, loaded, strict=True):
                value[some] = part
        return values if vector else values[0]

    return Operation(load, (t,) * count, (ADDRESS,), sees_threads=True)


@opcodes(rf"st{_ORDERING}(?:\.(global|shared|local|param))?{_CACHING}{_ELEMENTS}")
def _store(space: str | None, vector: str | None, t: str) -> Operation:
    count, bits = int(vector or 1), unsigned(t)

    def store(threads: Threads, address: Array, *values: Array) -> None:
        for elements, index, some in _places(threads, space, threads.spread(address), bits, count):
            for n, value in enumerate(values):
                elements[n:][index] = threads.spread(value.view(elements.dtype))[some]

    return Operation(store, (), (ADDRESS, *[t] * count), sees_threads=True)


@opcodes(r"cvta(\.to)?\.(global|shared|local|const|param)\.u64")
def _convert_address(from_generic: str | None, space: str) -> Operation:
    if space == "global":
        return alike(lambda address: address, "u64", 1)
    return alike(
        lambda address: address - WINDOWS[space] if from_generic else address + WINDOWS[space], "u64", 1
    )


@opcodes(r"(?:membar|fence(?:\.sc|\.acq_rel)?)\.(?:cta|gl|gpu|sys)")
def _fence() -> Operation:
    return Operation(lambda: None, (), ())  # every access here is seen at once


_UPDATES: dict[str, Callable[..., Any]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _turns(index: Array, chance: np.random.Generator) -> list[Array]:
    """Shuffles the positions into rounds, each of which touches no element twice."""
    shuffled = chance.permutation(len(index))
    by_element = shuffled[np.argsort(index[shuffled], kind="stable")]
    ordered = index[by_element]
    turn = np.arange(len(index)) - np.searchsorted(ordered, ordered)
    return np.split(by_element[np.argsort(turn, kind="stable")], np.bincount(turn).cumsum()[:-1])


_ATOMIC = rf"(atom|red){_ORDERING}(?:\.(global|shared))?{_ORDERING}"


@opcodes(rf"{_ATOMIC}\.(add|min|max|and|or|xor|exch|cas|inc|dec)\.([bsu](?:32|64))")
@opcodes(rf"{_ATOMIC}\.(add)\.(f32|f64)")
def _atomic(name: str, space: str | None, kind: str, t: str) -> Operation:
    def add_floats(old: Array, value: Array) -> Array:
        return with_hostile_nans(
            old + value if space == "shared" else flushed(flushed(old) + flushed(value)), t
        )

    update = add_floats if t[0] == "f" else _UPDATES.get(kind) or COMBINE[kind]

    def in_turns(threads: Threads, address: Array, *values: Array) -> Array:
        before = np.empty(len(threads.lanes), DTYPES[t])
        for elements, index, some in _places(threads, space, threads.spread(address), t):
            operands, seen = [threads.spread(value)[some] for value in values], before[some]
            for turn in _turns(index, threads.batch.chance):
                seen[turn] = old = elements[index[turn]]
                elements[index[turn]] = update(old, *[x[turn] for x in operands])
            before[some] = seen
        return before

    def at_once(threads: Threads, address: Array, value: Array) -> None:
        for elements, index, some in _places(threads, space, threads.spread(address), t):
            COMBINE[kind].at(elements, index, threads.spread(value)[some])

    sources = (ADDRESS, t, t) if kind == "cas" else (ADDRESS, t)
    silent = Operation(at_once if isinstance(update, np.ufunc) else in_turns, (), sources, sees_threads=True)
    return (
        silent if name == "red" else Operation(in_turns, (t,), sources, sees_threads=True, if_unused=silent)
    )

"""The numbers that a user's function can reach. One of them may be the single input that it gets wrong."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from conformance.ops.ir.numbers import number_to_bits
from conformance.ops.ir.types import BOOL, Type, bits_of

_MAX_OBJECTS = 2000
_LIBRARIES = ("numpy", "conformance", "builtins")


def _is_users(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _names_in(code: CodeType) -> list[str]:
    inner = [name for const in code.co_consts if isinstance(const, CodeType) for name in _names_in(const)]
    return [*code.co_names, *inner]


def _readings(text: str) -> Iterator[int | float]:
    readers: list[Callable[[str], int | float]] = [partial(int, base=base) for base in (0, 2, 10, 16)]
    for read in (*readers, float, float.fromhex):
        with suppress(ValueError, OverflowError):
            yield read(text)


def _parts(thing: object) -> Iterable[object]:
    match thing:
        case CodeType():
            return thing.co_consts
        case FunctionType() if _is_users(thing):
            parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__]
            with suppress(ValueError):  # a cell may be empty
                parts += [cell.cell_contents for cell in thing.__closure__ or ()]
            return parts + [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
        case partial():
            return thing.func, thing.args, thing.keywords
        case MethodType():
            return thing.__func__, thing.__self__
        case np.vectorize():
            return (thing.pyfunc,)
        case np.ndarray() | np.generic() if thing.dtype.kind in "iuf" and thing.itemsize in (2, 4, 8):
            values = np.ravel(thing)[:64]
            return [*values.tolist(), *bits_of(values).tolist()]
        case str() if len(thing) < 80:
            return _readings(thing)
        case bytes() if len(thing) <= 8:
            return int.from_bytes(thing, "little"), int.from_bytes(thing, "big")
        case dict():
            return [*thing, *thing.values()]
        case tuple() | list() | set() | frozenset():
            return thing
        case _ if not isinstance(thing, ModuleType) and _is_users(type(thing)):
            return getattr(thing, "__dict__", None), dict(vars(type(thing)))
    return ()


def numbers_in(function: object) -> tuple[int | float, ...]:
    """Finds a function's constants, defaults, closure and globals, and those of what it calls."""
    things, seen = [function], {id(function)}
    for thing in things:
        for part in _parts(thing):
            if id(part) not in seen and len(things) < _MAX_OBJECTS:
                seen.add(id(part))
                things.append(part)
    return tuple(thing for thing in things if type(thing) in (int, float))  # type: ignore[misc]


def patterns_of(numbers: Iterable[int | float], t: Type) -> list[int]:
    """Gives each number as a value of the type, and each integer as its bits too."""
    if t is BOOL:
        return [0, 1]
    patterns = [0]
    for number in numbers:
        patterns += [number & t.all_ones] if isinstance(number, int) else []
        with suppress(ValueError, OverflowError):
            patterns.append(number_to_bits(number if t.is_float else int(number), t))
    return list(dict.fromkeys(patterns))

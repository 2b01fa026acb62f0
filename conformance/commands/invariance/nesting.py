"""Reaches the arrays inside containers, and notices those that lie where they cannot be replaced."""

import array
import ctypes
import gc
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from logging import Logger
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARIES = ("conformance", "numpy", "torch", "jax", "jaxlib", "cupy")
_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
_MOST_AXES = 8
_LEAVES = (str, bytes, int, float, complex, type(None), np.generic, ModuleType, FrameType, Logger)


def is_list_of_floats(value: Any) -> bool:
    """Says whether it is a vector or a matrix that is written in Python's own lists."""
    level = [value]
    for _ in range(_MOST_AXES):
        if not all(type(item) is list for item in level):
            break
        level = [part for item in level for part in item]
    are_numbers = type(value) is list and all(isinstance(x, int | float | np.number) for x in level)
    return are_numbers and any(isinstance(x, float | np.floating) for x in level)


def mapped(
    value: Any,
    change: Callable[[Any, str], Any],
    name: str = "",
    is_leaf: Callable[[Any], bool] | None = None,
    above: tuple[int, ...] = (),
) -> Any:
    """Changes each leaf of dicts, lists, tuples and dataclasses. A container that changes is a new one."""
    parts: dict[Any, Any]
    if id(value) in above:
        return value
    if is_leaf and is_leaf(value):
        return change(value, name)
    if is_record := is_dataclass(value) and not isinstance(value, type):
        parts = {x.name: getattr(value, x.name) for x in fields(value) if hasattr(value, x.name)}
    elif isinstance(value, dict | list | tuple):
        parts = dict(value.items() if isinstance(value, dict) else enumerate(value))
    else:
        return change(value, name)
    above = (*above, id(value))
    after = {
        key: mapped(part, change, f"{name}.{key}" if is_record else f"{name}[{key!r}]", is_leaf, above)
        for key, part in parts.items()
    }
    if not (changed := [key for key in parts if after[key] is not parts[key]]):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(after.values()))
    value = copy(value)
    for key in changed:
        (object.__setattr__ if is_record else type(value).__setitem__)(value, key, after[key])
    return value


def holds_an_array(holder: object) -> bool:
    """Searches attributes, closures and the globals that the user's own code names."""
    seen, waiting = dict[int, object](), [holder]
    while waiting:
        if issubclass(kind := type(item := waiting.pop()), _LEAVES) or id(item) in seen:
            continue
        seen[id(item)] = item
        if issubclass(kind, array.array | ctypes.Array | bytearray | memoryview):
            return True
        if any(hasattr(kind, protocol) for protocol in _PROTOCOLS):
            return True
        waiting += _held_by(item)
    return False


def _held_by(item: object) -> Iterable[object]:
    if isinstance(item, type):
        return [*vars(item).values(), *item.__bases__] if _is_users(item.__module__) else []
    if not isinstance(item, FunctionType):
        return gc.get_referents(item)
    held: list[object] = [item.__closure__, vars(item)]
    if _is_users(item.__globals__.get("__name__")):
        names = set(_names_in(item.__code__))
        named = [item.__globals__.get(name) for name in names]
        modules = [x for x in named if isinstance(x, ModuleType) and _is_users(x.__name__)]
        held += [item.__defaults__, item.__kwdefaults__, *named]
        held += [vars(module).get(name) for module in modules for name in names]
    return held


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _names_in(inner)


def _is_users(module: object) -> bool:
    if (package := str(module).partition(".")[0]) in _LIBRARIES or package in sys.stdlib_module_names:
        return False
    return not str(getattr(sys.modules.get(str(module)), "__file__", "")).startswith(_INSTALLED)

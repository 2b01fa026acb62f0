"""A cache for objects that are told apart by identity."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Made = TypeVar("_Made")


def once(make: Callable[_Arguments, _Made]) -> Callable[_Arguments, _Made]:
    """Caches a function so that all callers get one object. With `cache`, racing threads get two."""
    made: dict[object, _Made] = {}

    @wraps(make)
    def remembered(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Made:
        key = (arguments, *named.items())
        return made[key] if key in made else made.setdefault(key, make(*arguments, **named))

    return remembered

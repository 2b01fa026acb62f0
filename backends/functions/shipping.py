"""Pickles a user's function for another process, with the C libraries that it calls through ctypes."""

import ctypes
import io
import os
from typing import Any, NamedTuple

from conformance.support.errors import UsageError, quoted

_C_FUNCTION: type = ctypes._CFuncPtr  # type: ignore[attr-defined, unused-ignore]
_ADVICE = "define it at the top level of a module or file, which the worker can import"


class Shipped(NamedTuple):
    """Something that is pickled already, and is unpickled only in a worker."""

    data: bytes


class _Symbol(ctypes.Structure):
    """Dl_info, as dladdr fills it."""

    _fields_ = (
        ("library", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _c_function(library: str, name: str, prototype: dict[str, Any]) -> Any:
    function = ctypes.CDLL(library)[name]
    for attribute, value in prototype.items():
        setattr(function, attribute, value)
    return function


def _c_library(name: str | None, functions: dict[str, Any]) -> ctypes.CDLL:
    vars(library := ctypes.CDLL(name)).update(functions)
    return library


def _reduced(value: Any) -> Any:
    """Pickles a C library or function by its names and its declared types."""
    if isinstance(value, ctypes.CDLL):
        return _c_library, (value._name, {k: f for k, f in vars(value).items() if isinstance(f, _C_FUNCTION)})
    function: Any = value
    if isinstance(value, _C_FUNCTION) and hasattr(value, "__name__"):
        symbol = _Symbol()
        if ctypes.CDLL(None).dladdr(ctypes.cast(function, ctypes.c_void_p), ctypes.byref(symbol)):
            declared = {name: getattr(value, name) for name in ("argtypes", "errcheck")}
            prototype = {"restype": function.restype} | {k: x for k, x in declared.items() if x is not None}
            return _c_function, (os.fsdecode(symbol.library), function.__name__, prototype)
    if isinstance(value, type) and issubclass(value, ctypes._Pointer):
        return ctypes.POINTER, (value._type_,)
    if isinstance(value, type) and value.__name__.startswith("ndpointer_"):
        import numpy as np

        return np.ctypeslib.ndpointer, (function._dtype_, function._ndim_, function._shape_, function._flags_)
    return NotImplemented


def ship(value: object) -> Shipped:
    """Pickles a function, or anything that holds some. Lambdas and closures go by value."""
    if isinstance(value, Shipped):
        return value
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> Any:
            return super().reducer_override(item) if (own := _reduced(item)) is NotImplemented else own

    try:
        Pickler(data := io.BytesIO()).dump(value)
    except Exception as error:
        cause = quoted(str(error), 200)
        raise UsageError(f"the function cannot be sent to a worker process ({cause}); {_ADVICE}") from None
    return Shipped(data.getvalue())

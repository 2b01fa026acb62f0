"""A byte-exact determinism conformance harness for GPU compute.

The names in `__all__` are the public API, described in docs/python.md. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from conformance.api import apply, digest, execute, lower, open_backend, replay, run, save_case
    from conformance.asserting import assert_reproducible
    from conformance.backends.interface import Device
    from conformance.backends.plugin_driver import Driver
    from conformance.ops.builder import Kernel
    from conformance.ops.errors import (
        BackendUnavailable,
        ConformanceError,
        DeviceError,
        InvalidProgram,
        Unsupported,
        UsageError,
    )
    from conformance.ops.ir import Program
    from conformance.ops.types import bf16, boolean, f16, f32, f64, i32, i64, u32, u64
    from conformance.ops.values import Value, const, lookup
    from conformance.ops.wire import dumps, loads
    from conformance.results import Report, Result, load_report

__all__ = [
    "BackendUnavailable", "ConformanceError", "Device", "DeviceError", "Driver", "InvalidProgram", "Kernel",
    "Program", "Report", "Result", "Unsupported", "UsageError", "Value", "apply", "assert_reproducible",
    "bf16", "boolean", "const", "digest", "dumps", "execute", "f16", "f32", "f64", "i32", "i64",
    "load_report", "loads", "lookup", "lower", "open_backend", "replay", "run", "save_case", "u32", "u64",
]  # fmt: skip

# Searched in order and imported on demand: a worker imports this package, and needs none of the rest.
_HOMES = (
    "ops.types", "ops.errors", "ops.ir", "ops.values", "ops.builder", "ops.wire", "backends.plugin_driver",
    "results", "api", "asserting",
)  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"conformance.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module 'conformance' has no attribute {name!r}")

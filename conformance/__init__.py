"""A byte-exact determinism conformance harness for GPU compute.

The names in `__all__` are the public API, described in docs/python.md. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from conformance.api import (
        apply,
        digest,
        execute,
        lower,
        open_backend,
        oracle,
        record_torch,
        replay,
        run,
        save_case,
    )
    from conformance.asserting import assert_reproducible, summation_order
    from conformance.backends.interface import Device
    from conformance.backends.plugins.driver import Driver
    from conformance.engine.declaring import OpLibrary, holds, same
    from conformance.judging import assert_correct, judge
    from conformance.ops.ir.builder import Kernel
    from conformance.ops.ir.nodes import Program
    from conformance.ops.ir.types import (
        bf16,
        boolean,
        e4m3,
        e5m2,
        f16,
        f32,
        f64,
        i8,
        i16,
        i32,
        i64,
        u8,
        u16,
        u32,
        u64,
    )
    from conformance.ops.ir.values import Value, const, lookup
    from conformance.ops.ir.wire import dumps, loads
    from conformance.report.results import Report, Result, load_report
    from conformance.support.errors import (
        BackendUnavailable,
        ConformanceError,
        DeviceError,
        InvalidProgram,
        Unsupported,
        UsageError,
    )

__all__ = [
    "BackendUnavailable", "ConformanceError", "Device", "DeviceError", "Driver", "InvalidProgram", "Kernel",
    "OpLibrary", "Program", "Report", "Result", "Unsupported", "UsageError", "Value", "apply",
    "assert_correct", "assert_reproducible", "bf16", "boolean", "const", "digest", "dumps", "e4m3", "e5m2",
    "execute", "f16", "f32", "f64", "holds", "i8", "i16", "i32", "i64", "judge", "load_report", "loads",
    "lookup", "lower", "open_backend", "oracle", "record_torch", "replay", "run", "same", "save_case",
    "summation_order", "u8", "u16", "u32", "u64",
]  # fmt: skip

# Searched in order and imported on demand: a worker imports this package, and needs none of the rest.
_HOMES = (
    "support.errors", "ops.ir.types", "ops.ir.nodes", "ops.ir.values", "ops.ir.builder", "ops.ir.wire",
    "backends.plugins.driver", "report.results", "engine.declaring", "api", "judging", "asserting",
)  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"conformance.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module 'conformance' has no attribute {name!r}")

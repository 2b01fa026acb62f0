"""The correctly rounded elementary functions of f32. See docs/elementary.md."""

from functools import partial

from conformance.ops.define import define
from conformance.ops.elementary.definitions import DEFINITIONS
from conformance.ops.elementary.oracle import correctly_rounded
from conformance.ops.types import F32


def define_elementary_ops() -> None:
    for name, definition in DEFINITIONS.items():
        define(name, (F32,), F32, partial(correctly_rounded, name), definition)

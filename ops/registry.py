"""The table of ops, which the library's modules fill when `conformance.ops` is imported."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from conformance.ops.errors import UsageError, did_you_mean, quoted
from conformance.ops.ir import Op

OPS: dict[str, Op] = {}

# Steps that definitions need, and that no program may name.
INTERNAL_OPS: dict[str, Op] = {}


def op_named(op_id: str) -> Op:
    if op_id not in OPS:
        raise UsageError(f"unknown op {quoted(op_id)}{did_you_mean(op_id, OPS)}")
    return OPS[op_id]


def select_ops(globs: Iterable[str]) -> list[Op]:
    """The ops that match any glob, in library order. No globs means every op."""
    chosen: set[str] = set()
    for glob in list(globs) or ["*"]:
        matched = {op_id for op_id in OPS if fnmatchcase(op_id, glob)}
        if not matched:
            names = {op.name for op in OPS.values()}
            hint = f"; did you mean '{glob}.*'?" if glob in names else did_you_mean(glob, OPS)
            raise UsageError(f"--op {quoted(glob)} matches no op{hint or '; `ops` lists them'}")
        chosen |= matched
    return [op for op in OPS.values() if op.id in chosen]

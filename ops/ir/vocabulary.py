"""The scalar ops that a program may name. Importing `conformance.ops` fills the tables."""

from collections import ChainMap
from collections.abc import Iterable

from conformance.ops.ir.nodes import Op
from conformance.ops.ir.types import TYPES
from conformance.support.errors import did_you_mean

OPS: dict[str, Op] = {}
INTERNAL_OPS: dict[str, Op] = {}  # steps that definitions need, and that no program may name
USERS_SCALAR_OPS: dict[str, Op] = {}  # of every library that this process has declared
NAMED_OPS = ChainMap(OPS, USERS_SCALAR_OPS)  # for finding an op by its id, and never for choosing ops


def op_hint(word: str, ids: Iterable[str]) -> str:
    """Ends a message about an unknown op: with the types that its name has, or else with the nearest id."""
    name, ids = word.partition(".")[0], list(ids)
    types = [known.partition(".")[2] for known in ids if known.startswith(f"{name.lower()}.")]
    if not types or word.lower() in ids:
        return did_you_mean(word, ids)
    own = [f"{name.lower()}.{t}" for t in types]
    is_a_type = word.partition(".")[2] in TYPES
    return f"; {name.lower()} has the types {', '.join(types)}" + (
        "" if is_a_type else did_you_mean(word, own)
    )

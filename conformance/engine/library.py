"""The ops that a command works on, with their laws, defendants and pins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import msgspec

from conformance.corpus.pins import pinned_digests
from conformance.ops.ir.nodes import Op
from conformance.ops.ir.vocabulary import op_hint
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.table import ALL_OPS
from conformance.support.errors import UsageError, quoted

if TYPE_CHECKING:
    from conformance.laws.arrays.law import AnyLaw
    from conformance.laws.defendants.faults import Defendant


class LibraryName(msgspec.Struct, frozen=True):
    """A user's library, as reports and certificates name it."""

    name: str
    version: str
    sha256: str | None  # of its source, unless it was given as an object
    ops: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Library:
    """It travels to other processes, so its functions must be picklable."""

    ops: Mapping[str, AnyOp]
    laws_of: Callable[[AnyOp], Sequence["AnyLaw"]]
    defendants_of: Callable[[AnyOp], Mapping[str, "Defendant"]]
    pins: Mapping[str, str]
    users: tuple[LibraryName, ...] = ()  # the libraries that it holds beside the built-in one
    words: tuple[str, ...] = ()  # that `--library` takes to give the same
    is_portable: bool = True  # to other processes

    def select(self, globs: Sequence[str] = (), exclude: Sequence[str] = ()) -> list[AnyOp]:
        """Gives the ops that match a glob and no excluded one, in order. No globs means every op."""
        chosen = self._matching("--op", globs or ["*"]) - self._matching("--exclude", exclude)
        if not chosen:
            raise UsageError("--exclude leaves no op to check")
        return [op for op in self.ops.values() if op.id in chosen]

    def _matching(self, option: str, globs: Iterable[str]) -> set[str]:
        chosen = set()
        for glob in globs:
            if not (matched := {op_id for op_id in self.ops if fnmatchcase(op_id, glob)}):
                is_a_name = any(op.name == glob for op in self.ops.values())
                hint = f"; did you mean '{glob}.*'?" if is_a_name else op_hint(glob, self.ops)
                raise UsageError(f"{option} {quoted(glob)} matches no op{hint or '; `ops` lists them'}")
            chosen |= matched
        return chosen


# These two import as they run, since a sweep needs neither and should start at once.
def _declared_laws(op: AnyOp) -> Sequence["AnyLaw"]:
    from conformance.laws.arrays.declared import array_laws
    from conformance.laws.declared import laws_of

    assert isinstance(op, Op | ArrayOp)
    return laws_of(op) if isinstance(op, Op) else array_laws(op)


def _derived_defendants(op: AnyOp) -> Mapping[str, "Defendant"]:
    from conformance.laws.defendants.array_faults import array_defendants
    from conformance.laws.defendants.faults import defendants_of

    assert isinstance(op, Op | ArrayOp)
    return defendants_of(op) if isinstance(op, Op) else array_defendants(op)


BUILT_IN = Library(ALL_OPS, _declared_laws, _derived_defendants, pinned_digests())

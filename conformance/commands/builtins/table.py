"""Every built-in function that is checked, by language and id."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from conformance.commands.builtins.function import Builtin
from conformance.commands.builtins.rows import (
    approximate,
    conversions,
    cuda_approximate,
    cuda_conversions,
    cuda_exact,
    cuda_halves,
    cuda_integers,
    exact,
    integers,
    relational,
)
from conformance.support.errors import UsageError, did_you_mean, quoted

_MODULES = [approximate, exact, integers, relational, conversions]
_MODULES += [cuda_approximate, cuda_exact, cuda_integers, cuda_halves, cuda_conversions]


@cache
def builtins_of(language: str) -> dict[str, list[Builtin]]:
    """Gives a language's rows by id. An id has several if it has overloads, or differs between widths."""
    table: dict[str, list[Builtin]] = {}
    for row in (row for module in _MODULES for row in module.rows() if row.language == language):
        table.setdefault(row.id, []).append(row)
    return table


def select_ids(languages: Sequence[str], globs: Sequence[str], exclude: Sequence[str] = ()) -> list[str]:
    """Gives the ids that match. A bare name stands for the function on every type."""
    every = list(dict.fromkeys(name for language in languages for name in builtins_of(language)))

    def matching(option: str, patterns: Sequence[str]) -> set[str]:
        found = set[str]()
        for glob in patterns:
            if not (own := [x for x in every if fnmatchcase(x, glob) or x.partition(".")[0] == glob]):
                raise UsageError(f"{option} {quoted(glob)} matches no built-in{did_you_mean(glob, every)}")
            found.update(own)
        return found

    chosen = (matching("--function", globs) if globs else set(every)) - matching("--exclude", exclude)
    return [name for name in every if name in chosen]

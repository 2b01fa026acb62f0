"""What the driver's tracks require, derived from the built-ins and kernels, and never from their plans."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from conformance.backends.interface import Device
from conformance.commands.builtins.kernels import SPELLINGS
from conformance.commands.builtins.table import builtins_of
from conformance.commands.certify.document import Demand, DriverScope, DriverTrack, LevelName, Required
from conformance.corpus.kernel_cases import NEEDS
from conformance.corpus.loading import built_in_kernels

CHECK_OF: dict[DriverTrack, str] = {"builtins": "builtin", "compiler": "compiler"}
# A plug-in has only promised to build what the lowering writes, so it has no row.
_LANGUAGE_OF_A_FAMILY = {"opencl": "opencl", "cuda": "cuda", "pycuda": "cuda", "ptx": "cuda"}

SAMPLED_FUNCTIONS = ("sin.f32", "mad_sat.i32", "convert_uint_sat.f32", "__fadd_ru.f32", "__clz.i32")
SAMPLED_WIDTHS = (1, 4)
SAMPLED_KERNELS = ("floor-of-literal-nan-f32", "min-of-complement-i32", "sign-flip-of-nan")

_LEAST_CASES_OF_A_SAMPLE, _LEAST_CASES = 500, 10_000  # of a built-in at one width
_OFFERS_NOTHING = Device("", "", "cpu", (), 1, offers=("no-i64",))

Key = tuple[str, str, int | None]  # a function or a kernel, an overload, and a vector width


class _Row(NamedTuple):
    name: str
    language: str
    needs: tuple[str, ...]
    overload: str = ""
    widths: tuple[int, ...] = ()


def language_of(backend: str) -> str | None:
    """Gives the language whose built-ins and kernels a backend is tried on, if there is one."""
    return _LANGUAGE_OF_A_FAMILY.get(backend.partition(":")[0])


def has(device: Device, need: str) -> bool:
    """Says whether a device describes itself as having this. `CL2.0+` is that version or a later one."""
    words = {*device.features, *device.claims, *device.offers}
    if need.endswith("+"):
        return any(word.startswith("CL") and word >= need[:-1] for word in words)
    word, must_be_there = NEEDS.get(need, (need, True))
    return (word in words) == must_be_there


def keys_of(group: Required) -> list[Key]:
    return [(name, group.overload, width) for name in group.names for width in group.widths or [None]]


def _builtins() -> Iterator[_Row]:
    for language in SPELLINGS:
        for row in (row for rows in builtins_of(language).values() for row in rows):
            needs = tuple(need + "+" * (need == row.since) for need in row.lacked_by(_OFFERS_NOTHING))
            yield _Row(row.id, language, needs, row.overload, row.widths)


def _kernels() -> Iterator[_Row]:
    for case in built_in_kernels():
        is_optional = case.standard.startswith(("CL2", "CL3"))
        yield _Row(case.name, case.language, (*case.needs, *[case.standard] * is_optional))


def _demand(rows: Iterable[_Row], least_cases: int = 1) -> Demand:
    names: dict[_Row, list[str]] = {}
    for row in sorted(rows):
        names.setdefault(row._replace(name=""), []).append(row.name)
    groups = (
        Required(language=x.language, needs=x.needs, overload=x.overload, widths=x.widths, names=tuple(own))
        for x, own in names.items()
    )
    return Demand(least_cases=least_cases, required=tuple(groups))


def driver_scope_of(level: LevelName) -> dict[DriverTrack, DriverScope]:
    functions, kernels = list(_builtins()), list(_kernels())
    few_functions = [
        row._replace(widths=widths)
        for row in functions
        if row.name in SAMPLED_FUNCTIONS and (widths := tuple(w for w in row.widths if w in SAMPLED_WIDTHS))
    ]
    is_whole = level != "quick"
    return {
        "builtins": DriverScope(
            sample=_demand(few_functions, _LEAST_CASES_OF_A_SAMPLE),
            whole=_demand(functions, _LEAST_CASES) if is_whole else None,
        ),
        "compiler": DriverScope(
            sample=_demand(row for row in kernels if row.name in SAMPLED_KERNELS),
            whole=_demand(kernels) if is_whole else None,
        ),
    }

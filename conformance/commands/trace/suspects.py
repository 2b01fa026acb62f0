"""Lists what could make a kernel's bytes differ between two runs, the likeliest first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from conformance.backends.source import Source
from conformance.commands.check.advice import KIND
from conformance.commands.check.code import Call, Code
from conformance.commands.check.parsing import Parsed, kind_of, operator_of, text_of, walk
from conformance.commands.check.reading import code_of
from conformance.commands.check.scanning import without_comments
from conformance.commands.trace.build_options import LOOSE, switches_of
from conformance.commands.trace.entries import Build, Launch
from conformance.report.results import Caution

_EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
_NO_CONTRACTION = "#pragma OPENCL FP_CONTRACT OFF"
_OF_GROUPS = re.compile(r"get_(local|group|num_groups|enqueued)\w*")
# The kinds of warning at a line that can explain a difference between drivers, each with its diagnosis.
_OF_DRIVERS = {"fast-math": "fast-math", "vendor-math": "vendor-math", "mad": "fma", "fma": "fma"}
_ON_FEW_INPUTS = {"conversion": "conversion", "sub-group": "sub-group", KIND: "vendor-math"}


class Suspect(NamedTuple):
    diagnosis: str
    places: tuple[str, ...]
    fault: str
    remedy: str


def group_calls(code: Code) -> list[Call]:
    """Gives the calls by which a kernel can tell how its threads are grouped."""
    return [call for call in code.calls if _OF_GROUPS.fullmatch(call.name)]


def _once(places: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, places)))


def warned_of(cautions: Sequence[Caution], kinds: dict[str, str]) -> Iterator[Suspect]:
    """Gathers the warnings of these kinds that name a line. One reads as a fault, and then its remedy."""
    for kind, diagnosis in kinds.items():
        own = [caution for caution in cautions if caution.kind == kind and caution.place]
        for message in dict.fromkeys(caution.message for caution in own):
            fault, _, remedy = message.partition("; ")
            yield Suspect(diagnosis, _once(c.place for c in own if c.message == message), fault, remedy)


def of_timing(cautions: Sequence[Caution]) -> list[Suspect]:
    """Gives the suspects that can differ from run to run on one driver."""
    return list(warned_of(cautions, {"float-atomic": "float-atomic"}))


def of_strict_builds(cautions: Sequence[Caution]) -> list[Suspect]:
    """Gives the suspects that differ between drivers however the kernel is built."""
    return list(warned_of(cautions, _OF_DRIVERS | _ON_FEW_INPUTS))


def of_drivers(
    source: Source, launch: Launch, build: Build, cautions: Sequence[Caution], *, is_measured: bool
) -> list[Suspect]:
    """Gives the suspects that differ between drivers.

    `is_measured` says that strict builds agreed on two drivers. Then a loosening that was seen to change
    the bytes is likelier than a built-in.
    """
    code, used = code_of(source), switches_of(build)
    changing = {c.kind for c in cautions if c.backend and not c.place and "depends on" in c.message}
    options = [
        Suspect(
            kind,
            _once(code.fusable if kind != "ftz" else ()),
            f"{option} {allows}",
            f"build without {option}",
        )
        for option, (kind, allows) in LOOSE.items()
        if option in used and (code.floats or not code.is_whole)
    ]
    built = [*options, *_contraction(source, code, "fma" in changing)]
    first = [suspect for suspect in built if suspect.diagnosis in changing] if is_measured else []
    late = [*_division(code, used), *_grouping(code, launch), *warned_of(cautions, _ON_FEW_INPUTS)]
    return list(dict.fromkeys([*first, *options, *warned_of(cautions, _OF_DRIVERS), *built, *late]))


def _contraction(source: Source, code: Code, is_seen: bool) -> Iterator[Suspect]:
    texts = [source.text, *(text_of(source, path).decode() for path, _ in source.decoded)]
    is_off = any(re.search(r"FP_CONTRACT\s+OFF", without_comments(text)) for text in texts)
    if is_seen or (code.fusable and not is_off):
        fault = (
            "the driver may fuse a product with a sum, or not, since contraction is on by default in OpenCL"
        )
        yield Suspect("fma", _once(code.fusable), fault, f"write {_NO_CONTRACTION} at the top of the source")


def _division(code: Code, used: set[str]) -> Iterator[Suspect]:
    roots = [call.at.place for call in code.calls if call.name == "sqrt" and "f32" in code.floats]
    if (places := _once([*code.divisions, *roots])) and _EXACT_DIVISION not in used:
        fault = "division and sqrt of floats need not be correctly rounded by default"
        yield Suspect("vendor-math", places, fault, f"build with {_EXACT_DIVISION}")


def _grouping(code: Code, launch: Launch) -> Iterator[Suspect]:
    if not launch.group and (places := _once(call.at.place for call in group_calls(code))):
        fault = "the kernel asks about its groups, and the launch leaves their size to the driver"
        yield Suspect("group-size", places, fault, "give the launch a group size")


def lines_reading(source: Source, parameters: Sequence[str]) -> tuple[str, ...]:
    """Gives the places at which the kernel uses these parameters, other than to store through them."""
    parsed, places = Parsed(source), []
    for function in parsed.unit.cursor.get_children():
        if kind_of(function) == "FUNCTION_DECL" and function.spelling == source.entry:
            stores = set[int]()  # where each assignment starts
            for cursor, kind, _ in walk(function):
                if kind == "BINARY_OPERATOR" and operator_of(cursor) == "=":
                    stores.add(parsed.stretch(cursor).start)
                elif kind == "DECL_REF_EXPR" and cursor.spelling in parameters:
                    at = parsed.stretch(cursor)
                    places += [at.place] * (at.start not in stores)
    return _once(places)

"""The macros that an OpenCL driver defines: which a file tests, and what a driver makes of them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from conformance.backends.source import Grid, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.backends.worker.guards import BufferArgument, Dispatch
from conformance.commands.check.arguments import TYPES_BY_NAME
from conformance.commands.check.parsing import Token, text_of, with_header
from conformance.commands.check.seen import POISON

_OF_A_DRIVER = ("cl_", "CL_", "__", "FP_FAST")
_VERSIONS = ("__OPENCL_VERSION__", "__OPENCL_C_VERSION__")
_NUMBERS = {f"CL_VERSION_{n // 100}_{n // 10 % 10}": n for n in (100, 110, 120, 200, 210, 220, 300)}
_MOST_TRIED_ALONE = 8
_HEADER = "conformance-driver-macros.h"
_LINE_END = re.compile(rb"(?<![\\\r])\r?\n|(?<!\\)\r(?!\n)")


def _lines(source: Source, tokens: Sequence[Token]) -> Iterator[list[str]]:
    """Gives the words of each line. A backslash joins two lines."""
    text, words, end = text_of(source, tokens[0].at.file) if tokens else b"", list[str](), 0
    for word, at in tokens:
        if _LINE_END.search(text, end, at.start):
            yield words
            words = []
        words.append(word.lstrip("\\\r\n"))
        end = at.end
    yield words


def driver_macros(source: Source, files: Sequence[Sequence[Token]]) -> tuple[str, ...]:
    """Lists the reserved names that conditions test, if only through other macros."""
    tested, bodies = list[str](), dict[str, list[str]]()
    given = [re.findall(r"#|\w+", line) for line in source.define_lines]
    for line in [*given, *(line for tokens in files for line in _lines(source, tokens))]:
        match line:
            case ["#", "define", name, *body]:
                bodies.setdefault(name, []).extend(body)
            case ["#", "if" | "ifdef" | "ifndef" | "elif", *words]:
                tested += words
    for name in (tested := list(dict.fromkeys(tested))):  # which grows
        tested += sorted(set(bodies.get(name, ())) - set(tested))
    # A name that the files define is their own, as a header's guard is, unless it stands in for a driver's.
    own = {name for name in bodies if not name.startswith(("cl_khr_", *_VERSIONS))}
    own |= {"__cplusplus", "__LINE__", "__VA_ARGS__", *(line[2] for line in given)}
    names = (name for name in set(tested) - own if name.startswith(_OF_A_DRIVER) and "__has_" not in name)
    return tuple(sorted(names))


def _definitions(values: Mapping[str, int]) -> list[str]:
    """Gives the lines for these values, where 0 is undefined and 1 keeps a compiler's own definition."""
    return [
        f"#undef {name}\n" * (value != 1) + f"#ifndef {name}\n#define {name} {value}\n#endif" * bool(value)
        for name, value in values.items()
    ]


def choices_of(names: Sequence[str]) -> list[list[str]]:
    """Gives the definitions of likely drivers: with all macros or none, and with or without each one."""
    optional = [name for name in names if name not in _VERSIONS and not 0 < _NUMBERS.get(name, 0) <= 120]
    alone = [{name} for name in optional[:_MOST_TRIED_ALONE]]
    lacking = [set(), set(optional), *alone, *(set(optional) - one for one in alone)]
    choices = [
        {name: 0 if name in lacked else _NUMBERS.get(name, 1) for name in names}
        | {name: version for name, version in zip(_VERSIONS, versions, strict=True) if name in names}
        for versions in ((200, 200), (120, 120), (300, 120), (300, 300))
        for lacked in lacking
    ]
    return list(map(list, dict.fromkeys(tuple(_definitions(each)) for each in choices if each)))


def values_on(backend: WorkerBackend, source: Source, names: Sequence[str]) -> dict[str, int]:
    """Asks a driver for the versions, and whether it defines the other macros. It replaces the last build."""
    stores = [
        f"#ifdef {name}\nvalues[{n}] = {name if name in _VERSIONS else _NUMBERS.get(name, 1)};\n#endif"
        for n, name in enumerate(names)
    ]
    text = "\n".join(["kernel void macros(global int *values) {", *stores, "}"])
    backend._build_source(source._replace(text=text, entry="macros", defines=(), pre_includes=()))
    values = BufferArgument("values", "accumulated", TYPES_BY_NAME["i32"], len(names))
    found = backend._run_source("macros", Dispatch([values], Grid((1,), (1,)), POISON))["values"]
    return dict(zip(names, map(int, found), strict=True))


def with_macros(source: Source, values: Mapping[str, int]) -> Source:
    """Makes another compiler take the branches that a driver with these macros takes."""
    if not values:
        return source
    return with_header(source, _HEADER, "\n".join([*_definitions(values), ""]))

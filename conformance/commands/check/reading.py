"""Reads a user's file into a `Code`, whichever macros a driver defines."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

from clang import cindex

from conformance.backends.source import Source
from conformance.commands.check.code import Code
from conformance.commands.check.parsing import Edit, Parsed, Token
from conformance.commands.check.readers import CudaReader, OpenCLReader
from conformance.commands.check.scanning import files_of

_OF_A_DRIVER = ("cl_", "CL_", "__", "FP_FAST")
_VERSIONS = {f"CL_VERSION_1_{n}": 100 + 10 * n for n in range(3)}  # which every driver defines


def code_of(source: Source) -> Code:
    if source.is_ptx:
        return Code(is_whole=False)
    headers = []
    for path in files_of(source):
        with suppress(OSError):
            headers.append(path.read_bytes())
    return _code_of(source, hash(tuple(headers)))


@lru_cache(maxsize=16)
def _code_of(source: Source, _headers: int) -> Code:
    """Reads the code. If it tests drivers' macros, it is read with all of them and with none."""
    try:
        parsed = Parsed(source)
    except cindex.TranslationUnitLoadError:
        return Code(is_whole=False)
    if source.language != "opencl":
        return CudaReader(source, parsed).read()
    files = list(parsed.files())
    if tested := _driver_macros(files):
        none = [f"#undef {name}" for name in tested if name not in _VERSIONS]
        every = [f"#ifndef {name}\n#define {name} {_VERSIONS.get(name, 1)}\n#endif" for name in tested]
        code, bare = (
            OpenCLReader(source, Parsed(source, *lines)).read() for lines in (every, [*every, *none])
        )
        code.follows_the_driver, code.is_whole = code.printed != bare.printed, code.is_whole or bare.is_whole
        code.calls = list(dict.fromkeys(code.calls + bare.calls))
        code.variables = list(dict.fromkeys(code.variables + bare.variables))
        code.conversions = list(dict.fromkeys(code.conversions + bare.conversions))
        code.floats, code.traits = code.floats | bare.floats, code.traits | bare.traits
    else:
        code = OpenCLReader(source, parsed).read()
    code.loose_pragmas = [found for tokens in files for found in _loose_pragmas(tokens)]
    return code


def _driver_macros(files: Sequence[Sequence[Token]]) -> list[str]:
    """Lists the reserved names that conditions test, and that the files do not define themselves."""
    tested, defined = set[str](), set[str]()
    for tokens in files:
        for _, line in groupby(tokens, lambda token: token.at.line):
            match [token.text for token in line]:
                case ["#", "define", name, *_]:
                    defined.add(name)
                case ["#", "if" | "ifdef" | "ifndef" | "elif", *words]:
                    tested.update(word for word in words if word.startswith(_OF_A_DRIVER))
    return sorted(name for name in tested - defined if name != "__cplusplus" and "__has_" not in name)


def _loose_pragmas(tokens: Sequence[Token]) -> Iterator[tuple[str, Edit]]:
    for n, (text, at) in enumerate(tokens):
        off = text
        match [token.text for token in tokens[max(n - 2, 0) : n + 1]]:
            case [*_, "FP_CONTRACT", "ON" | "DEFAULT"]:
                off = "OFF"
            case ["contract" | "reassociate", "(", "on" | "fast"]:
                off = "off"
            case ["_Pragma", "(", _]:
                off = re.sub(r"(FP_CONTRACT\s+)\w+", r"\1OFF", text)
                off = re.sub(r"((?:contract|reassociate)\s*\(\s*)\w+", r"\1off", off)
        if off != text:
            yield at.place, Edit(at.file, at.start, at.end, off)

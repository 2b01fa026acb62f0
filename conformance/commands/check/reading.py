"""Reads a user's file into a `Code`, whichever macros a driver defines."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from clang import cindex

from conformance.backends.source import Source
from conformance.commands.check.code import Code
from conformance.commands.check.macros import choices_of, driver_macros
from conformance.commands.check.parsing import Edit, Parsed, Token
from conformance.commands.check.readers import CudaReader, OpenCLReader
from conformance.commands.check.scanning import files_of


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
    """Reads the code. If it tests drivers' macros, it is read under several choices of them."""
    try:
        parsed = Parsed(source)
    except cindex.TranslationUnitLoadError:
        return Code(is_whole=False)
    if source.language != "opencl":
        return CudaReader(source, parsed).read()
    files = list(parsed.files())
    tested = driver_macros(source, files)
    readings = {frozenset(parsed.skipped()): parsed} if not tested else {}
    for lines in choices_of(tested):
        each = Parsed(source, *lines)
        readings.setdefault(frozenset(each.skipped()), each)
    code, *others = (OpenCLReader(source, each).read() for each in readings.values())
    for other in others:
        code.follows_the_driver |= code.printed != other.printed
        code.is_whole |= other.is_whole
        code.calls = list(dict.fromkeys(code.calls + other.calls))
        code.variables = list(dict.fromkeys(code.variables + other.variables))
        code.conversions = list(dict.fromkeys(code.conversions + other.conversions))
        code.fusable, code.divisions = code.fusable + other.fusable, code.divisions + other.divisions
        code.floats, code.traits = code.floats | other.floats, code.traits | other.traits
    code.driver_macros = tested
    code.loose_pragmas = [found for tokens in files for found in _loose_pragmas(tokens)]
    return code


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

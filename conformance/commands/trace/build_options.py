"""Reads the options of an OpenCL build: what the preprocessor is told, and what loosens the arithmetic."""

import re
import shlex
from typing import NamedTuple

from conformance.commands.trace.entries import Build
from conformance.report.results import Caution

# Each option's kind of warning, and what it allows.
LOOSE = {
    "-cl-fast-relaxed-math": (
        "fast-math",
        "lets the driver reorder and approximate arithmetic, and assume that no value is a NaN or infinite",
    ),
    "-cl-unsafe-math-optimizations": (
        "fast-math",
        "lets the driver reorder and approximate arithmetic, ignore a zero's sign and flush subnormals",
    ),
    "-cl-finite-math-only": ("fast-math", "lets the driver assume that no value is a NaN or infinite"),
    "-cl-no-signed-zeros": ("fast-math", "lets the driver ignore the sign of a zero"),
    "-cl-mad-enable": ("fma", "lets the driver turn a * b + c into a mad, which may round once or twice"),
    "-cl-denorms-are-zero": ("ftz", "lets the driver flush subnormals to zero, or not"),
}
_SPELLINGS = {"-cl-no-signed-zeroes": "-cl-no-signed-zeros"}  # of the linker, in older specifications
_WITH_A_VALUE = re.compile(r"(-D|-U|-I|-isystem|-iquote|-include|-cl-std=)(.*)", re.DOTALL)


class Flags(NamedTuple):
    defines: dict[str, str]  # each as NAME or NAME=VALUE, by the macro's name
    folders: list[str]
    pre_includes: list[str]
    standard: str
    others: list[str]


def _words(options: str) -> list[str]:
    """Splits at spaces outside double quotes. Drivers keep single ones, as in -DLETTER='a'."""
    lexer = shlex.shlex(re.sub(r"(?<!\S)-I\s*'([^'\"]*)'", r'-I "\1"', options), posix=True)
    lexer.quotes, lexer.commenters, lexer.whitespace_split = '"', "", True
    try:
        return list(lexer)
    except ValueError:  # a quote is left open
        return options.split()


def flags_of(options: str) -> Flags:
    flags, words = Flags({}, [], [], "", []), iter(_words(options))
    for word in words:
        if not (found := _WITH_A_VALUE.fullmatch(word)):
            flags.others.append(_SPELLINGS.get(word, word))
            continue
        value = found[2] or next(words, "")
        match found[1]:
            case "-D":
                flags.defines[re.split(r"[=(]", value)[0]] = re.split(r"[\r\n]", value)[0]
            case "-U":
                flags.defines.pop(value, None)
            case "-include":
                flags.pre_includes.append(value)
            case "-cl-std=":
                flags = flags._replace(standard=value)
            case _:
                flags.folders.append(value)
    return flags


def switches_of(build: Build) -> set[str]:
    """Gives the options without a value that any unit, or the link, was given."""
    every = [*(unit.options for unit in build.units), build.link_options]
    return {word for options in every for word in flags_of(options).others}


def loose_options(build: Build) -> list[Caution]:
    """Warns of each option that leaves the bytes to the driver."""
    used = switches_of(build)
    return [
        Caution(kind, f"the program is built with {option}, which {allows}; build without it")
        for option, (kind, allows) in LOOSE.items()
        if option in used
    ]

"""Sizes that follow the launch, as in `local:f32[2*local]`, `out:f32[groups]` or `u32=batch`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from math import prod

from conformance.backends.source import Extent, Grid, in_three_dimensions
from conformance.support.errors import did_you_mean, quoted

Words = Mapping[str, int]

_MAX_LENGTH = 200
_WORD = re.compile(r"len\(\w+\)|(?<![\w.])[A-Za-z_][\w.]*", re.ASCII)
_KNOWN_WORD = re.compile(r"\b(?:local|groups|global|batch|len)\b")
_ARITHMETIC = re.compile(r"\s*[-+\d(][-+*/%()\d\s]*", re.ASCII)
_HAS_OPERATOR = re.compile(r"[\d)]\s*[-+*/%]")
_BUFFER = re.compile(r"(?s)([^\[]*\[)([^\]]*)(\]\s*=?)(.*)")


def _exactly(dividend: int, divisor: int) -> int:
    if dividend % divisor:
        raise ValueError(f"{dividend}/{divisor} is not whole; // rounds down")
    return dividend // divisor


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _exactly,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def threads_of(grid: Grid) -> Extent:
    return tuple(map(operator.mul, grid.groups, grid.group))


def words_of(grid: Grid) -> dict[str, int]:
    """Gives `local`, `groups` and `global` over all dimensions, and each as `local.x` and so on."""
    words = {}
    for name, extent in (("local", grid.group), ("groups", grid.groups), ("global", threads_of(grid))):
        words[name] = prod(extent)
        words |= {f"{name}.{axis}": n for axis, n in zip("xyz", in_three_dimensions(extent), strict=True)}
    return words


def named_in(spec: object) -> set[str]:
    """Gives the words that an argument's sizes and values use."""
    if not isinstance(spec, str) or spec.strip().lower().endswith(".npy"):
        return set()
    return set(_KNOWN_WORD.findall(spec.rpartition(":")[2]))


def spelled_out(text: str, words: Words) -> str:
    """Works out one size. Anything that is no arithmetic on whole numbers is left as it is."""
    if not (_KNOWN_WORD.search(text) or (_ARITHMETIC.fullmatch(text) and _HAS_OPERATOR.search(text))):
        return text

    def number(found: re.Match[str]) -> str:
        if found[0] == "batch" and "batch" not in words:
            raise ValueError("`batch` needs --max-batch N or --batched PLACE")
        if found[0] not in words:
            raise ValueError(
                f"{quoted(found[0])} is no size that is known here{did_you_mean(found[0], words)}"
            )
        return str(words[found[0]])

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(whole)):
                return whole
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise SyntaxError

    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a size has at most {_MAX_LENGTH} characters")
    try:
        if not _ARITHMETIC.fullmatch(plain := _WORD.sub(number, text)):
            raise SyntaxError
        return str(value(ast.parse(plain.strip(), mode="eval").body))
    except SyntaxError:
        raise ValueError(f"{quoted(text)} is not arithmetic on whole numbers with + - * / // % ( )") from None
    except ZeroDivisionError:
        raise ValueError(f"{quoted(text)} divides by zero") from None


def extent_spelled_out(text: str, words: Words) -> str:
    return ",".join(spelled_out(size, words) for size in text.split(","))


def spec_spelled_out(spec: str, words: Words) -> str:
    """Puts numbers for the sizes in an argument's shape, contents or value."""
    if spec.strip().lower().endswith(".npy"):
        return spec
    if found := _BUFFER.fullmatch(spec):
        contents = "..".join(spelled_out(bound, words) for bound in found[4].split(".."))
        return found[1] + extent_spelled_out(found[2], words) + found[3] + contents
    if ":" in spec or "=" not in spec:
        return spec
    members = (member.rpartition("=") for member in spec.split(","))
    return ",".join(name + sign + spelled_out(number, words) for name, sign, number in members)

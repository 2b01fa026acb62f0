"""Points at the source lines whose results no standard fixes, and says what to write instead."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conformance.backends.source import Source
from conformance.commands.check.advice import Advice, Adviser
from conformance.commands.check.scanning import Definition, reachable_code, without_comments
from conformance.report.results import Caution
from conformance.report.safety import Matrix

_MATH = (
    r"a?(?:sin|cos|tan)(?:h|pi)?|atan2(?:pi)?|sincos(?:pi)?|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow[nr]?|rootn"
    r"|rsqrt|r?cbrt|r?hypot|erfc?(?:inv|x)?|[lt]gamma|lgamma_r|normcdf(?:inv)?|r?norm[34]d|[jy][01n]"
)
_COMPOSED = r"dot|cross|length|distance|normalize|mix|smoothstep|degrees|radians"

# The first pattern that matches a called name gives its kind.
_RULES = {
    "opencl": (
        (r"(?:native|half|fast)_\w+", "approximation"),
        (_MATH, "vendor-math"),
        (_COMPOSED, "composed"),
        (r"mad", "mad"),
        (r"atom(?:ic)?_(?:cmpxchg|compare_exchange\w*)", "swap"),
        (r"atomic_fetch_(?:add|sub)\w*", "atomic"),
        (r"(?:sub|work)_group_(?:reduce|scan_\w+)_add", "collective"),
    ),
    "cuda": (
        (rf"__(?:{_MATH})f|__fdividef|fdividef", "approximation"),
        (rf"(?:{_MATH})f?", "vendor-math"),
        (r"(?:fmod|remainder|remquo)f?", "unaudited"),
        (r"atomicCAS\w*", "swap"),
        (r"atomicAdd\w*", "atomic"),
    ),
}
_ATOMIC = (
    "float-atomic",
    "adds floats in an order that timing decides",
    "use cr_sum_add from `conformance lower --header`, add integers in fixed point, "
    "or store each part and add them in a fixed order",
)
_ADVICE = {
    "approximation": ("fast-math", "is an approximation whose bits each device chooses", ""),
    "vendor-math": ("vendor-math", "is not correctly rounded, and differs between drivers and versions", ""),
    "composed": ("vendor-math", "leaves its order and roundings to the driver", "write out its arithmetic"),
    "mad": ("mad", "may round once or twice, as the driver likes", "write fma(a, b, c) or a * b + c"),
    "collective": (
        "vendor-math",
        "adds floats in an order that the driver chooses",
        "write out a fixed tree",
    ),
    "unaudited": (
        "fast-math",
        "is built on approximations, which the audit cannot vouch for",
        "write out x - y * trunc(x / y), if that is close enough",
    ),
    "swap": _ATOMIC,
    "atomic": _ATOMIC,
}
_FLOAT = r"\b(?:atomic_)?(?:float|double|half|__half)\d*\b"
_CALL = re.compile(r"(?<![\w.])(\w+)\s*\((?=[\s&(]*(\w*))")

_OF_THE_HEADER = re.compile(r"crh?_\w+")
_OF_BOTH_KINDS = ("min", "max", "clamp")  # which are fixed on integers, and not on floats
_PLAIN = re.compile(r"(?:native_|half_|__)?(?:sqrt|recip|f?dividef?)")


class _Warning(NamedTuple):
    kind: str
    words: str  # that follow the name


_Call = tuple[int, str, _Warning]  # its place in a definition, and the name called


def pointers_into(source: Source, evidence: Sequence[Matrix] = ()) -> Iterator[Caution]:
    """Points at suspect calls. One inside a macro is shown there, and wherever the macro is used."""
    definitions, whole = reachable_code(source), without_comments(source.text)
    own = {definition.name for definition in definitions}
    adviser = Adviser(source, evidence)
    calls = {d: list(_suspect_calls(d, source, own, whole, adviser)) for d in definitions}
    hidden = _within_macros(calls)
    for definition in (d for d in definitions if d.path):
        found = list(calls[definition])
        for word in () if definition.is_macro else re.finditer(r"\w+", definition.text):
            inner = hidden.get(word[0], {}).items()
            found += [(word.start(), f"{name}, through {word[0]},", warning) for name, warning in inner]
        for at, label, (kind, words) in sorted(found):
            line = definition.line + definition.text.count("\n", 0, at)
            yield Caution(kind, f"{label} {words}", place=f"{definition.path}:{line}")


def order_may_show(source: Source) -> bool:
    """Says whether it uses atomics, and learns each thread's place only from the ids that can be mirrored."""
    code = "\n".join(definition.text for definition in reachable_code(source))
    other_ids = re.search(r"sub_group|\bwork_group_(?!barrier|size)|_linear_id", code)
    return source.language == "opencl" and bool(re.search(r"\batom(?:ic)?_\w", code)) and not other_ids


def _suspect_calls(
    definition: Definition, source: Source, own: set[str], whole: str, adviser: Adviser
) -> Iterator[_Call]:
    # A macro may end in the bare name of a function, as in `#define WAVE sin`.
    for call in _CALL.finditer(definition.text + "(" * definition.is_macro):
        (name, operand), rules = call.groups(), _RULES[source.language]
        rule = next((rule for pattern, rule in rules if re.fullmatch(pattern, name)), None)
        if name in own or not (_applies(rule, operand, definition, whole) if rule else adviser.knows(name)):
            continue
        if not rule and _OF_THE_HEADER.fullmatch(definition.name):
            continue  # it is the replacement, and keeps clear of what its built-ins leave open
        usual = Advice(*_ADVICE[rule]) if rule else None
        if usual and _PLAIN.fullmatch(name):
            usual = usual._replace(remedy="use plain sqrt and /, which a strict build rounds correctly")
        is_of_floats = name in _OF_BOTH_KINDS and bool(
            operand and _is_declared_float(operand, definition, whole)
        )
        if usual and rule in ("swap", "atomic"):
            yield call.start(), name, _Warning(usual.kind, f"{usual.fault}; {usual.remedy}")
        elif warning := adviser.warning(name, usual, is_of_floats=is_of_floats):
            yield call.start(), name, _Warning(*warning)


def _within_macros(calls: dict[Definition, list[_Call]]) -> dict[str, dict[str, _Warning]]:
    """Finds, for each macro, the warning of each suspect call that it expands to."""
    macros = [definition for definition in calls if definition.is_macro]
    users: dict[str, set[str]] = {}
    for macro in macros:
        for word in re.findall(r"\w+", macro.text):
            users.setdefault(word, set()).add(macro.name)
    hidden: dict[str, dict[str, _Warning]] = {}
    unspread = [(macro.name, name, warning) for macro in macros for _, name, warning in calls[macro]]
    while unspread:
        holder, name, warning = unspread.pop()
        if name not in hidden.setdefault(holder, {}):
            hidden[holder][name] = warning
            unspread += [(user, name, warning) for user in users[holder]]
    return hidden


def _applies(rule: str, operand: str, within: Definition, whole: str) -> bool:
    """Atomics and collectives are harmless on integers."""
    if rule == "swap":
        return bool(re.search(rf"{_FLOAT}|as_(?:float|double)", within.text))
    if rule in ("atomic", "collective"):
        is_float = _is_declared_float(operand, within, whole)
        return bool(re.search(_FLOAT, within.text)) if is_float is None else is_float
    return True


def _is_declared_float(operand: str, within: Definition, whole: str) -> bool | None:
    """Looks for a name's declaration, first where it is used. Gives None if there is none."""
    declared = rf"(?:\s|\*|&|const\b|volatile\b|_*restrict_*)+{operand}\b"
    for text in (within.text, whole):
        if re.search(_FLOAT + declared, text):
            return True
        if re.search(rf"(?:int|long|unsigned|_t){declared}", text):
            return False
    return None

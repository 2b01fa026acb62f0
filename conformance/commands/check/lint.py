"""Points at the source lines whose results no standard fixes, and says what to write instead."""

import re
from collections.abc import Iterator, Sequence

from conformance.backends.cuda.audit import FLOAT_ATOMIC
from conformance.backends.source import Source
from conformance.commands.check.advice import Advice, Adviser
from conformance.commands.check.code import Call
from conformance.commands.check.reading import code_of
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
        (r"atomicCAS\w*", "swap"),
        (r"atomicAdd\w*", "atomic"),
    ),
}
_ATOMIC = (
    "float-atomic",
    FLOAT_ATOMIC,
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
    "swap": _ATOMIC,
    "atomic": _ATOMIC,
}

_OF_THE_HEADER = re.compile(r"crh?_\w+")
_OF_BOTH_KINDS = ("min", "max", "clamp")  # which are fixed on integers, and not on floats
_PLAIN = re.compile(r"(?:native_|half_|__)?(?:sqrt|recip|f?dividef?)")


def pointers_into(source: Source, evidence: Sequence[Matrix] = ()) -> Iterator[Caution]:
    """Points at suspect calls. One inside a macro is shown there, and wherever the macro is used."""
    code = code_of(source)
    adviser = Adviser(source.language, code.floats, evidence)
    found: dict[Caution, None] = {}
    for call in sorted(code.calls, key=lambda call: call.at):
        if warning := _warning(call, source.language, adviser):
            kind, words = warning
            found |= {Caution(kind, f"{call.name} {words}", place=place): None for place in call.written_at}
            label = f"{call.name}, through {call.macro}," if call.macro else call.name
            found[Caution(kind, f"{label} {words}", place=call.at.place)] = None
    return iter(found)


def _warning(call: Call, language: str, adviser: Adviser) -> tuple[str, str] | None:
    """Gives a warning's kind, and its words after the name."""
    rule = next((rule for pattern, rule in _RULES[language] if re.fullmatch(pattern, call.name)), None)
    # Atomics and collectives are harmless on integers.
    applies = {"swap": call.is_near_floats, "atomic": call.is_of_floats, "collective": call.is_of_floats}
    if not (applies.get(rule, True) if rule else adviser.knows(call.name)):
        return None
    if not rule and _OF_THE_HEADER.fullmatch(call.caller):
        return None  # it is the replacement, and keeps clear of what its built-ins leave open
    usual = Advice(*_ADVICE[rule]) if rule else None
    if usual and rule in ("swap", "atomic"):
        return usual.kind, f"{usual.fault}; {usual.remedy}"
    if usual and _PLAIN.fullmatch(call.name):
        usual = usual._replace(remedy="use plain sqrt and /, which a strict build rounds correctly")
    return adviser.warning(call.name, usual, is_of_floats=call.is_of_floats and call.name in _OF_BOTH_KINDS)

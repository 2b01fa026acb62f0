"""Points at the source lines whose results no standard fixes, and says what to write instead."""

import re
from collections.abc import Iterator

from conformance.backends.header import FUNCTIONS
from conformance.backends.source import Source
from conformance.kernels.scanning import Definition, reachable_code
from conformance.results import Caution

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
    "adds floats in an order that timing decides",
    "add integers in fixed point, or store each part and add them in a fixed order",
)
_ADVICE = {
    "approximation": ("fast-math", "is an approximation whose bits each device chooses", ""),
    "vendor-math": ("vendor-math", "is not correctly rounded, and differs between drivers and versions", ""),
    "composed": ("vendor-math", "leaves its order and roundings to the driver", "write out its arithmetic"),
    "mad": ("mad", "may round once or twice, as the driver likes", "write fma(a, b, c) or a * b + c"),
    "collective": ("vendor-math", "adds floats in an order that the driver chooses", "write out a fixed tree"),
    "swap": _ATOMIC,
    "atomic": _ATOMIC,
}
_FLOAT = r"\b(?:atomic_)?(?:float|double|half|__half)\d*\b"
_CALL = re.compile(r"(?<![\w.])(\w+)\s*\((?=[\s&(]*(\w*))")


def pointers_into(source: Source) -> Iterator[Caution]:
    definitions = reachable_code(source)
    own = {definition.name for definition in definitions}
    for definition in definitions:
        for call in _CALL.finditer(definition.text):
            name = call[1]
            rule = next((rule for pattern, rule in _RULES[source.language] if re.fullmatch(pattern, name)), None)
            if rule and name not in own and _applies(rule, call[2], definition):
                kind, fault, remedy = _ADVICE[rule]
                line = definition.line + definition.text.count("\n", 0, call.start())
                message = f"{name} {fault}; {remedy or _replacement(name, source)}"
                yield Caution(kind, message, place=f"{definition.path}:{line}")


def _applies(rule: str, operand: str, within: Definition) -> bool:
    """Atomics and collectives are harmless on integers."""
    if rule == "swap":
        return bool(re.search(rf"{_FLOAT}|as_(?:float|double)", within.text))
    if rule in ("atomic", "collective"):
        declared = rf"(?:\s|\*|&|const\b|volatile\b|_*restrict_*)+{operand}\b"
        if re.search(_FLOAT + declared, within.text):
            return True
        is_integer = re.search(rf"(?:int|long|unsigned|_t){declared}", within.text)
        return not is_integer and bool(re.search(_FLOAT, within.text))
    return True


def _replacement(name: str, source: Source) -> str:
    plain = re.sub(r"^(?:native_|half_|fast_|__)", "", name)
    header = f"the header that `conformance lower --header --target {source.language}` prints"
    if function := FUNCTIONS.get(plain) or FUNCTIONS.get(plain.removesuffix("f")):
        return f"for a float, use {function} from {header}"
    if re.fullmatch(r"sqrt|recip|f?dividef?", plain):
        return "use plain sqrt and /, which a strict build rounds correctly"
    return f"compose it from arithmetic, sqrt and the functions of {header}"

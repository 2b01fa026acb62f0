"""Has a compiler say what a kernel takes, by code that is put behind the user's file."""

import re
from collections.abc import Sequence

from conformance.backends.source import Parameter

_SCALARS = {"float": "f32", "double": "f64", "bool": "u8", "signed char": "i8"}
for _name, _width in (("char", 8), ("short", 16), ("int", 32), ("long", 64), ("long long", 64)):
    _SCALARS |= {_name: f"i{_width}", f"unsigned {_name}": f"u{_width}"}
_LANES = {"float": "f32", "double": "f64"}
for _name, _width in (("char", 8), ("short", 16), ("int", 32), ("long", 64), ("longlong", 64)):
    _LANES |= {_name: f"i{_width}", f"u{_name}": f"u{_width}"}
_VECTORS = {f"{name}{n}": element for name, element in _LANES.items() for n in (1, 2, 3, 4)}
_NARROW = {"__half": "f16", "__half2": "f16", "__nv_bfloat16": "bf16", "__nv_bfloat162": "bf16"}
_NARROW |= {f"__nv_fp8{n}_{element}": element for element in ("e4m3", "e5m2") for n in ("", "x2", "x4")}
_KNOWN: list[tuple[str, str | None]] = [("void", None), *(_SCALARS | _VECTORS | _NARROW).items()]

# Each parameter becomes a number in the name of an empty kernel: from the top, its size, its type, 2 for a
# pointer to const, and 1 for a pointer. Every name is marked as ours, since the user's macros apply.
_CODES = "\n".join(
    [
        '#line 1 "(the probe of the kernel\'s parameters)"',
        "#pragma nv_diag_suppress 1215, 1444",  # double4 is deprecated
        # These are found only if the file has declared nothing of the same name.
        f"namespace $absent {{ {' '.join(f'struct {name};' for name in _NARROW)} }} using namespace $absent;",
        "namespace conformance_probe {",
        "template <class $T, class $U> struct $Same { static const bool $n = false; };",
        "template <class $T> struct $Same<$T, $T> { static const bool $n = true; };",
        "template <class $T> struct $Type { static const int $n =",
        *(
            f"$Same<$T, {'::' * (name in _NARROW)}{name}>::$n ? {number * 4} :"
            for number, (name, _) in enumerate(_KNOWN, 1)
        ),
        "0; };",
        "template <class $T> struct $Type<const $T> { static const int $n = $Type<$T>::$n | 2; };",
        "template <class $T> struct $Type<volatile $T> : $Type<$T> {};",
        "template <class $T> struct $Type<const volatile $T> : $Type<const $T> {};",
        "template <class $T> struct $Code { static const int $n = sizeof($T) * 1024 + $Type<$T>::$n; };",
        "template <class $T> struct $Code<$T *> { static const int $n = $Type<$T>::$n | 1; };",
        "template <class $T> struct $Code<$T *__restrict__> : $Code<$T *> {};",
        "template <int... $N> struct $Codes {};",
        "template <class... $A> __device__ $Codes<$Code<$A>::$n...> $codes(void (*)($A...));",
        "template <class $T> __global__ void $probe() {}",
        "}",
        "",
    ]
).replace("$", "conformance_")
_PROBE = "conformance_probe::conformance_probe<decltype(conformance_probe::conformance_codes(&{}))>"
_ADDRESS = re.compile(r"^.*\bconformance_address_\d = (?:generic\()?([\w$]+)\)?;\n", re.MULTILINE)


def probe_for(entry: str) -> tuple[str, tuple[str, str]]:
    """Gives the code to put behind a file, and two kernels' names for the compiler to mangle."""
    return _CODES, (entry, _PROBE.format(entry))


def addresses_of(names: Sequence[str]) -> str:
    """Gives code that makes a compiler emit these kernels, and write their mangled names in the PTX."""
    return "".join(f"__device__ auto conformance_address_{n} = &{name};\n" for n, name in enumerate(names))


def without_addresses(ptx: str) -> tuple[str, tuple[str, ...]]:
    """Takes what `addresses_of` added out of the PTX, and gives the mangled names too."""
    found = sorted(_ADDRESS.finditer(ptx), key=lambda line: line[0].partition("conformance_address_")[2])
    return _ADDRESS.sub("", ptx), tuple(line[1] for line in found)


def parameters_of(mangled_probe: str, names: Sequence[str]) -> tuple[Parameter, ...]:
    """Reads the parameters. Their names are dropped unless they tell each from the others."""
    codes = [int(code) for code in re.findall(r"Li(\d+)E", mangled_probe)]
    labels = [name if names.count(name) == 1 else "" for name in names]
    return tuple(map(_parameter, labels if len(labels) == len(codes) else [""] * len(codes), codes))


def _parameter(label: str, code: int) -> Parameter:
    size, number, is_const, is_pointer = code >> 10, code >> 2 & 255, code & 2, code & 1
    name, element = _KNOWN[number - 1] if number else ("struct", None)
    if is_pointer:
        return Parameter(label, "buffer", f"{name}*", element, is_const=bool(is_const))
    return Parameter(label, "value", name, element, size)

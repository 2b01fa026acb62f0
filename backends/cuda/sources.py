"""Compiles a user's CUDA file, and has the compiler say what the kernel is called and what it takes."""

import re
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from conformance.backends.cuda.nvrtc import Compiled, compile_cuda, nvrtc_flags, nvrtc_version
from conformance.backends.cuda.ptx.parse import code_of, opcodes_in
from conformance.backends.includes import include_folders
from conformance.backends.source import Parameter, Signature, Source
from conformance.support.errors import DeviceError, Unsupported, UsageError

_SCALARS = {"float": "f32", "double": "f64", "bool": "u8", "signed char": "i8", "__half": "f16"}
for _name, _width in (("char", 8), ("short", 16), ("int", 32), ("long", 64), ("long long", 64)):
    _SCALARS |= {_name: f"i{_width}", f"unsigned {_name}": f"u{_width}"}
_VECTORS = {"float": "f32", "double": "f64", "int": "i32", "uint": "u32", "uchar": "u8"}
_KNOWN = [*_SCALARS.items(), *((f"{name}{n}", t) for name, t in _VECTORS.items() for n in (2, 3, 4))]

# Each parameter becomes a number in the name of an empty kernel: its size, its type, and 1 for a pointer.
_PROBE = "\n".join(
    [
        '#line 1 "(the probe of the kernel\'s parameters)"',
        "#pragma nv_diag_suppress 1215, 1444",  # double4 is deprecated
        "struct __half;",
        "namespace conformance_probe {",
        "template <class T> struct Type { static const int n = 0; };",
        "template <class T> struct Type<const T> : Type<T> {};",
        "template <class T> struct Type<volatile T> : Type<T> {};",
        "template <class T> struct Type<const volatile T> : Type<T> {};",
        *(
            f"template <> struct Type<{name}> {{ static const int n = {number}; }};"
            for number, (name, _) in enumerate(_KNOWN, 1)
        ),
        "template <class T> struct Code { static const int n = sizeof(T) * 256 + Type<T>::n * 2; };",
        "template <class T> struct Code<T *> { static const int n = Type<T>::n * 2 + 1; };",
        "template <class T> struct Code<T *__restrict__> : Code<T *> {};",
        "template <int... N> struct Codes {};",
        "template <class... A> __device__ Codes<Code<A>::n...> codes(void (*)(A...));",
        "template <class T> __global__ void probe() {}",
        "}",
    ]
)

# NVRTC has the device functions built in, but none of the headers by which nvcc's users ask for them.
_INTEGERS = "".join(
    f"typedef signed {name} int{width}_t; typedef unsigned {name} uint{width}_t;\n"
    for name, width in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
_MACROS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fc00000)",
    "M_PI": "3.14159265358979323846",
    "M_E": "2.7182818284590452354",
    "FLT_MAX": "3.40282347e+38f",
    "FLT_MIN": "1.17549435e-38f",
    "FLT_EPSILON": "1.19209290e-7f",
    "DBL_MAX": "1.7976931348623157e+308",
    "DBL_MIN": "2.2250738585072014e-308",
    "DBL_EPSILON": "2.2204460492503131e-16",
    "INT_MAX": "2147483647",
    "INT_MIN": "(-2147483647 - 1)",
    "UINT_MAX": "4294967295u",
}
_CONSTANTS = "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in _MACROS.items())
_STANDARD = dict.fromkeys(("math", "float", "limits"), _CONSTANTS) | {"stdint": _INTEGERS}
_STANDARD |= dict.fromkeys(("stdio", "stdlib", "stddef", "assert", "string", "time"), "")
_HEADERS = {form.format(name): text for name, text in _STANDARD.items() for form in ("{}.h", "c{}")}
_HEADERS |= dict.fromkeys(("cuda.h", "cuda_runtime.h", "device_launch_parameters.h"), _CONSTANTS)
_IN_STD = (
    "abs fabs fmin fmax fma fmod floor ceil trunc round rint copysign isnan isinf isfinite sqrt cbrt hypot "
    "exp exp2 expm1 log log2 log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc"
)
_HEADERS["cmath"] += f"namespace std {{ {' '.join(f'using ::{name};' for name in _IN_STD.split())} }}\n"
_HEADERS["cstdint"] += "".join(
    f"namespace std {{ using ::int{n}_t; using ::uint{n}_t; }}\n" for n in (8, 16, 32, 64)
)
# These serve only host code, which is left out.
_OF_THE_HOST = "algorithm chrono fstream iomanip iostream memory numeric random sstream string vector"
_HEADERS |= dict.fromkeys(_OF_THE_HOST.split(), "namespace std {}\n")


class CompiledSource(NamedTuple):
    ptx: str  # of the kernel and what it calls
    cubin: bytes
    entry: str  # as mangled
    signature: Signature


def compile_source(source: Source, architecture: str, loosen: Sequence[str]) -> CompiledSource:
    names = (source.entry, f"conformance_probe::probe<decltype(conformance_probe::codes(&{source.entry}))>")
    # NVRTC looks first beside its "kernel.cu", which is to say in the working folder.
    with include_folders(source) as folders, chdir(folders.scratch):
        (stand_ins := folders.scratch / "conformance-headers").mkdir()
        for name, text in _HEADERS.items():
            Path(stand_ins, name).write_text(text)
        flags = [*nvrtc_flags(architecture, (*loosen, *source.loosen))]
        flags += [f"--include-path={folder}" for folder in (*folders.links, stand_ins, *folders.last)]
        try:
            compiled = _with_any_toolkit_header(source.after() + _PROBE, flags, names)
        except DeviceError as error:
            try:
                _with_any_toolkit_header(source.after(), flags, ())
            except DeviceError as own:  # the file itself is at fault
                raise DeviceError(own.reason, folders.as_named(own.message)) from None
            found = re.findall(r"__global__[^;{]*?\b(?!__)(\w+)\s*\(", source.text)
            if source.plain_name not in found:
                raise source.no_such_kernel(found) from None
            cause = f"{source.entry} is overloaded, a template or in a namespace"
            cause += "; name one kernel in full, as in 'ns::scale<float>'"
            complaint = re.search(r"error: (.*)", str(error))
            if source.entry != source.plain_name and complaint:
                cause += f" ({complaint[1]})"
            raise UsageError(f"{source.path}: {cause}") from None
    entry, probe = compiled.names
    if not re.search(rf"\.entry\s+{re.escape(entry)}\b", compiled.ptx):
        raise UsageError(f"{source.path}: {source.entry} is not a __global__ function")
    ptx = code_of(compiled.ptx, entry)
    codes = [int(code) for code in re.findall(r"Li(\d+)E", probe)]
    parameters = tuple(map(_parameter, _parameter_names(source, len(codes)), codes))
    dynamic = re.findall(r"\.extern\s+\.shared[^;]*?([\w$]+)\[\]", ptx)
    is_used = any(len(re.findall(rf"(?<![\w$]){re.escape(name)}\b", ptx)) > 1 for name in dynamic)
    signature = Signature(parameters, None, opcodes_in(ptx), is_used, ptx)
    return CompiledSource(ptx, compiled.cubin, entry, signature)


def _with_any_toolkit_header(text: str, flags: list[str], names: Sequence[str]) -> Compiled:
    """Compiles, adding NVRTC's own cuda_fp16.h and its like only if needed: they take a second."""
    try:
        return compile_cuda(text, flags, names)
    except DeviceError as error:
        if "cannot open source file" not in str(error):
            raise
        try:
            return compile_cuda(text, flags, names, with_toolkit=True)
        except DeviceError as again:
            raise (error if "INVALID_OPTION" in str(again) else again) from None


def compile_plain(source: Source, flags: Sequence[str]) -> Compiled:
    """Compiles plain source.

    It is `Unsupported` if this NVRTC lacks a header or an intrinsic, or it stops at `#error it needs sm_NN`.
    """
    header = re.search(r"#include <(cuda_\w+\.h)>", source.text)
    try:
        return compile_cuda(source.text, flags, may_cache=source.may_cache, with_toolkit=bool(header))
    except DeviceError as error:
        if need := re.search(r"#error directive: (it needs sm_\d+)", str(error)):
            raise Unsupported("missing-capability", f"the kernel was not run: {need[1]} or later") from None
        if found := re.search(
            r'(?:cannot open source file "(?=cuda_)|identifier "(?=__))([\w.]+)"', str(error)
        ):
            lacked = found[1]
        elif header and "--use-bundled-headers" in str(error):
            lacked = header[1]
        else:
            raise
        cause = "NVRTC {}.{} has no {}; a later nvidia-cuda-nvrtc may".format(*nvrtc_version(), lacked)
        raise Unsupported("missing-capability", cause) from None


def _parameter_names(source: Source, count: int) -> list[str]:
    """Reads the parameters' names from the source, if it shows them. They are only labels."""
    text = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", source.text)
    head = re.search(rf"\b{source.plain_name}\s*\(([^()]*)\)\s*\{{", text)
    names = re.findall(r"(\w+)\s*(?:\[\w*\]\s*)?,", f"{head[1]},") if head else []
    return names if len(set(names)) == len(names) == count else [""] * count


def _parameter(label: str, code: int) -> Parameter:
    size, number, is_pointer = code >> 8, code >> 1 & 127, code & 1
    name, element = _KNOWN[number - 1] if number else ("struct", None)
    if is_pointer:
        return Parameter(label, "buffer", f"{name}*", element)
    return Parameter(label, "value", name, element, size)

"""Headers that a compiler lacks: stand-ins for NVRTC, and the packages that hold the real ones."""

import re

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
STAND_INS = {form.format(name): text for name, text in _STANDARD.items() for form in ("{}.h", "c{}")}
STAND_INS |= dict.fromkeys(("cuda.h", "cuda_runtime.h", "device_launch_parameters.h"), _CONSTANTS)
_IN_STD = (
    "abs fabs fmin fmax fma fmod floor ceil trunc round rint copysign isnan isinf isfinite sqrt cbrt hypot "
    "exp exp2 expm1 log log2 log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc"
)
STAND_INS["cmath"] += f"namespace std {{ {' '.join(f'using ::{name};' for name in _IN_STD.split())} }}\n"
STAND_INS["cstdint"] += "".join(
    f"namespace std {{ using ::int{n}_t; using ::uint{n}_t; }}\n" for n in (8, 16, 32, 64)
)
# These serve only host code, which is left out.
_OF_THE_HOST = "algorithm chrono fstream iomanip iostream memory numeric random sstream string vector"
STAND_INS |= dict.fromkeys(_OF_THE_HOST.split(), "namespace std {}\n")

_EXTRA = 'the nvcc extra (`pip install ".[nvcc]"`)'
# By how a header's name starts. The first match counts.
_PACKAGES = {
    "cublas": "nvidia-cublas",
    "cuda_profiler_api|cudaProfiler": "nvidia-cuda-profiler-api",
    "cudnn_frontend": "nvidia-cudnn-frontend",
    "cudnn": "nvidia-cudnn-cu13",
    "cufft": "nvidia-cufft",
    "cufile": "nvidia-cufile",
    "cupti": "nvidia-cuda-cupti",
    "curand": "nvidia-curand",
    "cusolver": "nvidia-cusolver",
    "cusparse": "nvidia-cusparse",
    "nccl": "nvidia-nccl-cu13",
    "npp": "nvidia-npp",
    "nvjpeg": "nvidia-nvjpeg",
    "nvml": "nvidia-nvml-dev",
    "nvrtc": "nvidia-cuda-nvrtc",
    "nvtx3/": "nvidia-nvtx",
    "cub/|cuda/|nv/|thrust/": "nvidia-cuda-cccl",
    r"cooperative_groups|cuComplex|cuda_\w+\.h$|mma\.h": "nvidia-cuda-runtime",
}
# These lie where no compiler looks unasked.
_PROJECTS = {
    "helper_|exception.h": "the folder Common of NVIDIA's cuda-samples",
    "cute/|cutlass/": "the package nvidia-cutlass",
    "ATen/|c10/|torch/": "the package torch",
    "pybind11/": "the package pybind11",
    r"mpi\.h": "an MPI, such as Debian's libopenmpi-dev",
    "GL/": "Debian's libgl-dev and freeglut3-dev",
    "nvToolsExt": "the folder nvtx3 of the package nvidia-nvtx",
}
_MISSING = re.compile(r'cannot open source file "(.+?)"|fatal error: (.+?): No such file or directory')


def remedy_for(log: str, *, is_nvcc: bool) -> str:
    """Says how to get the header that a compiler missed. It is empty if none was."""
    if not (found := _MISSING.search(log)):
        return ""
    header = found[1] or found[2]
    if header == "conformance_math.h":
        return f"{header} is what `conformance lower --header --target cuda` prints; save it beside the file"
    for start, project in _PROJECTS.items():
        if re.match(start, header):
            return f"{header} is in {project}; give its folder with -I"
    for start, package in _PACKAGES.items():
        if re.match(start, header):
            remedy = f"`pip install {package}`" if is_nvcc else f"it needs nvcc too, from {_EXTRA}"
            return f"{header} is in the package {package}; {remedy}"
    remedy = f"if {header} is your project's, give its folder with -I"
    return remedy if is_nvcc else f"{remedy}; if it is the system's, the file needs nvcc, from {_EXTRA}"

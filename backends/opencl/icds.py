"""Lists the OpenCL drivers of this machine, and says how to load one of them alone."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from conformance.support.errors import UsageError, quoted
from conformance.support.files import read_text

DEFAULT_PACKAGE, _DEFAULT_LIBRARY = "intel-opencl-rt", "libintelocl.so"

# Each of these changes what is built or launched without appearing in the flags that the report records.
SCRUBBED = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "OPENCL_PROGRAM_COMPILE_OPTIONS",
    "CL_CONFIG_USE_FAST_RELAXED_MATH",
    "CL_CONFIG_LLVM_OPTIONS",
    "CL_CONFIG_REPLACE_IR_BEFORE_OPTIMIZER",
    "CL_CONFIG_REPLACE_IR_AFTER_OPTIMIZER",
    "CL_CONFIG_CPU_FORCE_WORK_GROUP_SIZE",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "CLOVER_EXTRA_BUILD_OPTIONS",
    "CLOVER_EXTRA_COMPILE_OPTIONS",
    "OCLGRIND_BUILD_OPTIONS",
)


class Icd(NamedTuple):
    """An installable client driver."""

    library: str  # empty for whatever the system's loader finds
    is_default: bool = False  # pip brought it, with this release of the package or an earlier one


def environment_for(library: str) -> dict[str, str]:
    """Makes the environment of a worker that loads this driver alone. Two in one process can clash."""
    environment = {name: value for name, value in os.environ.items() if name not in SCRUBBED}
    # PyOpenCL's own cache of binaries would stand between the source and the compiler under test.
    environment["PYOPENCL_NO_CACHE"] = "1"
    if library:
        # ocl-icd takes a library in the first. Khronos's loader finds no folder there, and reads the second.
        environment |= {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": library}
    return environment


def installed_icds() -> list[Icd]:
    """Lists the drivers in order. The loader's own settings narrow the search, as for any program."""
    if sys.platform != "linux":
        return [Icd("")]
    first = [Icd(name) for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    if chosen := os.environ.get("OCL_ICD_VENDORS"):
        if not Path(chosen).is_dir() and not chosen.endswith(".icd"):
            return _distinct([*first, Icd(chosen)])
        files = _files_in(Path(chosen)) or [
            file for file in (system / chosen, Path(chosen)) if file.is_file()
        ]
        return _distinct([*first, *(Icd(_read_icd(file)) for file in files)])
    shipped = _files_of_the_default()
    defaults = [str(file) for file in shipped if file.name == _DEFAULT_LIBRARY]
    # pocl-binary-distribution puts its driver inside PyOpenCL, and an upgrade leaves it there.
    if (spec := find_spec("pyopencl")) and spec.origin:
        defaults += map(_read_icd, _files_in(Path(spec.origin).parent / ".libs"))
    # The .icd files that come with the default name a folder of the machine that built it.
    files = [
        file for file in _files_in(Path(sys.prefix, "etc/OpenCL/vendors")) if file.resolve() not in shipped
    ]
    others = [Icd(_read_icd(file)) for file in (*files, *_files_in(system))]
    return _distinct([*first, *(Icd(library, is_default=True) for library in defaults), *others])


def named_icds(names: tuple[str, ...]) -> list[Icd]:
    """Gives the drivers that `--icd` names."""
    if names and sys.platform != "linux":
        raise UsageError("--icd works on Linux only: here the loader cannot be made to load one driver alone")
    return _distinct([Icd(_library_of(name)) for name in names])


def _files_of_the_default() -> list[Path]:
    from importlib.metadata import PackageNotFoundError, files

    try:
        listed = files(DEFAULT_PACKAGE) or []
    except PackageNotFoundError:
        return []
    return [Path(file.locate()).resolve() for file in listed]


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.icd") if file.is_file())


def _distinct(icds: list[Icd]) -> list[Icd]:
    firsts: dict[str, Icd] = {}
    for icd in icds:
        if icd.library:
            firsts.setdefault(os.path.realpath(icd.library) if os.sep in icd.library else icd.library, icd)
    return list(firsts.values())


def _library_of(icd: str) -> str:
    path = Path(icd)
    if not os.path.isfile(icd):  # noqa: PTH113 - unlike Path's, it does not raise on a name too long
        if path.name == icd and ".so" in icd:
            return icd
        raise UsageError(f"--icd {quoted(icd, 200)}: there is no such file; give a library or an .icd file")
    if path.suffix.lower() != ".icd":
        return str(path.resolve())
    if library := _read_icd(path):
        return library
    raise UsageError(f"--icd {icd}: its first line should name the driver's library")


def _read_icd(file: Path) -> str:
    """Reads the library that an .icd file names, or nothing if it names none."""
    try:
        lines = read_text(file).split("\0")[0].strip().splitlines()
    except UsageError:
        return ""
    name = lines[0].strip() if lines else ""
    beside = file.parent / name
    return str(beside.resolve()) if os.path.isfile(beside) else name  # noqa: PTH113

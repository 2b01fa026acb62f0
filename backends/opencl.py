"""Finds OpenCL drivers, and starts one worker for each of their devices."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from conformance.backends.dialects import OPENCL
from conformance.backends.interface import Backend, Missing, Options
from conformance.backends.worker import DriverSpec, WorkerBackend
from conformance.ops.errors import BackendUnavailable, DeviceError, UsageError, quoted
from conformance.ops.files import read_text

HOW_TO_GET = (
    "Install your GPU vendor's OpenCL driver, or PoCL for the CPU: `pip install pocl-binary-distribution` "
    "on x86-64 Linux, or `apt-get install pocl-opencl-icd`. `--icd PATH` names a driver elsewhere."
)

# Each of these changes what is built without appearing in the flags that the report records.
SCRUBBED = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "CL_CONFIG_USE_FAST_RELAXED_MATH",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "CLOVER_EXTRA_BUILD_OPTIONS",
    "CLOVER_EXTRA_COMPILE_OPTIONS",
    "OCLGRIND_BUILD_OPTIONS",
)


def find_opencl(variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    """Every device, or just the numbered one. Numbers follow the order of the drivers."""
    if find_spec("pyopencl") is None:
        yield Missing(
            "opencl", "no-driver", f"PyOpenCL is not installed: `pip install pyopencl`. {HOW_TO_GET}"
        )
        return
    libraries = [_library_of(icd) for icd in options.icds] or _installed_libraries()
    wanted, number = None if variant is None else int(variant), 0
    idle: list[str] = []
    for library in dict.fromkeys(libraries):
        index, count = 0, 1
        while index < count and (wanted is None or number <= wanted):
            try:
                backend = WorkerBackend(f"opencl:{number}", driver_spec(library, index, options), options)
            except BackendUnavailable as error:
                idle.append(f"{library or 'the system loader'}: {error}")
                break
            except DeviceError as error:
                if wanted in (None, number):
                    yield Missing(f"opencl:{number}", error.reason, f"{library}: {error}", broken=True)
            else:
                count = backend.device_count
                if wanted in (None, number):
                    yield backend
                else:
                    backend.close()
            index, number = index + 1, number + 1
    selector = "opencl" if wanted is None else f"opencl:{wanted}"
    if number == 0:
        cause = f"no OpenCL driver has a device ({'; '.join(idle)})" if idle else "no OpenCL driver was found"
        yield Missing(selector, "no-device" if idle else "no-driver", f"{cause}. {HOW_TO_GET}")
        return
    if wanted is not None and wanted >= number:
        yield Missing(selector, "no-device", f"the last OpenCL device is opencl:{number - 1}")
    # Distributions install drivers for hardware that is not there, so only a named one must have a device.
    for cause in idle:
        yield Missing("opencl", "no-device", cause, optional=not options.icds)


def driver_spec(library: str, index: int, options: Options) -> DriverSpec:
    arguments = {"index": index, "loosen": options.loosen}
    factory = "conformance.backends.opencl_source:OpenCLSourceDriver"
    return DriverSpec(
        factory, OPENCL, arguments, partial(_environment, library), (library,) if library else ()
    )


def _environment(library: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in SCRUBBED}
    # PyOpenCL's own cache of binaries would stand between the source and the compiler under test.
    environment["PYOPENCL_NO_CACHE"] = "1"
    if library:
        # Given a library's name, the loader loads that alone. Two drivers in one process can clash.
        environment["OCL_ICD_VENDORS"] = library
        environment.pop("OCL_ICD_FILENAMES", None)
    return environment


def _installed_libraries() -> list[str]:
    """The loader's own settings narrow the search, as they do for any OpenCL program."""
    if sys.platform != "linux":
        return [""]
    libraries = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    if chosen := os.environ.get("OCL_ICD_VENDORS"):
        if not Path(chosen).is_dir() and not chosen.endswith(".icd"):
            return [*libraries, chosen]
        files = sorted(Path(chosen).glob("*.icd")) or [
            f for f in (system / chosen, Path(chosen)) if f.is_file()
        ]
    else:
        spec = find_spec("pyopencl")
        embedded = [Path(spec.origin).parent / ".libs"] if spec and spec.origin else []
        folders = [*embedded, Path(sys.prefix) / "etc/OpenCL/vendors", system]
        files = [file for folder in folders for file in sorted(folder.glob("*.icd"))]
    return libraries + [library for file in files if (library := _read_icd(file))]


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
    """The library that an .icd file names, or nothing if it names none."""
    try:
        lines = read_text(file).split("\0")[0].strip().splitlines()
    except UsageError:
        return ""
    name = lines[0].strip() if lines else ""
    beside = file.parent / name
    return str(beside.resolve()) if os.path.isfile(beside) else name  # noqa: PTH113

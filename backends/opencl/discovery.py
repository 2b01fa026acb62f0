"""Starts one worker for each device of each OpenCL driver."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

from conformance.backends.interface import Backend, Missing, Options
from conformance.backends.opencl.icds import DEFAULT_PACKAGE, environment_for, installed_icds, named_icds
from conformance.backends.worker.backend import DriverSpec, WorkerBackend
from conformance.support.errors import BackendUnavailable, DeviceError

HOW_TO_GET = (
    f"Install your GPU vendor's OpenCL driver, or one for the CPU: `pip install {DEFAULT_PACKAGE} "
    "intel-cmplr-lib-rt` on x86-64 Linux, or `apt-get install pocl-opencl-icd`. "
    "`--icd PATH` names a driver elsewhere."
)


def find_opencl(variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    """Opens every device, or just the numbered one. Numbers follow the order of the drivers."""
    icds = named_icds(options.icds) or installed_icds()
    if find_spec("pyopencl") is None:
        cause = f"PyOpenCL is not installed: `pip install pyopencl`. {HOW_TO_GET}"
        yield Missing("opencl", "no-driver", cause)
        return
    wanted, number = None if variant is None else int(variant), 0
    idle: list[str] = []
    for library, is_default in icds:
        index, count, is_unnamed = 0, 1, is_default and wanted is None
        # A driver that was named has to work, even if the device that is wanted is another's.
        while index < count and (wanted is None or number <= wanted or (options.icds and not index)):
            is_wanted, name = wanted in (None, number), library or "the system loader"
            try:
                with ExitStack() as unwanted:
                    backend = WorkerBackend(f"opencl:{number}", driver_spec(library, index, options), options)
                    count, backend._is_default = backend.device_count, is_unnamed
                    if not is_wanted:
                        unwanted.enter_context(backend)
                        if options.icds:
                            backend._probe()
            except BackendUnavailable as error:
                idle.append(f"{name}: {error}")
                break
            except DeviceError as error:
                cause = f"{name}: {error}"
                if is_wanted:
                    yield Missing(f"opencl:{number}", error.reason, cause, broken=True, optional=is_unnamed)
                elif options.icds:
                    yield Missing("opencl", error.reason, cause.partition("\n")[0].rstrip(":"))
            else:
                if is_wanted:
                    yield backend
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
    arguments = {"library": library, "index": index, "loosen": options.loosen}
    factory = "conformance.backends.opencl.driver:OpenCLDriver"
    libraries = (library,) if library else ()
    return DriverSpec(factory, arguments, partial(environment_for, library), libraries)

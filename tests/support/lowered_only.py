"""A sound plug-in over the default OpenCL driver, which builds nothing but the lowering's kernels."""

import os
from typing import ClassVar

import msgspec

from conformance import DeviceError
from conformance.backends.interface import Span
from conformance.backends.opencl.discovery import environment_for
from conformance.backends.opencl.icds import installed_icds
from conformance.backends.source import Grid, Source


class LoweredOnly:
    language, device_count = "opencl", 1
    switches: ClassVar = {
        "fma": "-cl-mad-enable",
        "ftz": "-cl-denorms-are-zero",
        "fast-math": "-cl-fast-relaxed-math",
    }

    def __init__(self, index, switches):
        os.environ.update(environment_for(installed_icds()[0].library))
        from conformance.backends.opencl.driver import OpenCLDriver

        self.real = OpenCLDriver(index, switches)
        flags = (*self.real.device.flags, *["-cl-mad-enable"] * ("fma" in switches))
        self.device = self.real.device = msgspec.structs.replace(self.real.device, flags=flags)

    def build(self, source, entry):
        if "FP_CONTRACT" not in source:
            raise DeviceError("build-failed", "this is not what the lowering writes")
        return self.real.build(Source("opencl", "", source, entry))[0]

    def launch(self, kernel, memory, arguments, group_count, group_size):
        spans = [Span(*x) if isinstance(x, tuple) else x for x in arguments]
        self.real.launch(kernel, memory, spans, Grid((group_count,), (group_size,)))

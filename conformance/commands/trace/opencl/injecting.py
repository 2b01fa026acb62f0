"""Builds the layer, and makes the environment in which a loader takes it."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from conformance.backends.opencl.icds import installed_icds
from conformance.support.cache import CacheEntry
from conformance.support.errors import BackendUnavailable

# A thread's destructor may run after the loader has closed its layers, so the library stays.
_FLAGS = ("-shared", "-fPIC", "-O1", "-pthread", "-Wl,-z,nodelete")


def _build_layer(library: Path) -> None:
    source = files(__package__).joinpath("layer.c").read_text("utf-8")
    entry = CacheEntry("layer", *os.uname(), *_FLAGS, source)
    if built := entry.read():
        library.write_bytes(built)
        return
    if not shutil.which("cc"):
        cause = "recording OpenCL needs a C compiler as `cc`: `apt-get install gcc libc6-dev`"
        raise BackendUnavailable("no-compiler", cause)
    command = ["cc", *_FLAGS, "-x", "c", "-", "-o", str(library)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BackendUnavailable("build-failed", f"cc could not build the recording layer:\n{done.stderr}")
    entry.write(library.read_bytes())


def environment_for_opencl(environment: Mapping[str, str], scratch: Path, library: str) -> dict[str, str]:
    """Loads only the driver `library`. With none, a program has the machine's, or else the package's."""
    _build_layer(layer := scratch / "layer.so")
    # The first layer is the nearest to the driver, so it sees what any others have made of a call.
    layers = os.pathsep.join(filter(None, [str(layer), environment.get("OPENCL_LAYERS")]))
    # PyOpenCL's cache would give the driver a binary in place of the source.
    added = {"OPENCL_LAYERS": layers, "PYOPENCL_NO_CACHE": "1"}
    if not library and (found := installed_icds()) and all(icd.is_default for icd in found):
        library = found[0].library
    return {
        **environment,
        **added,
        **dict.fromkeys(("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES") if library else (), library),
    }

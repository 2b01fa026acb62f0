"""Finds a driver's devices, and asks what they are and how they built. Imported only in a worker."""

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyopencl as cl

from conformance.backends.includes import LINK
from conformance.backends.interface import Device
from conformance.backends.opencl.names import class_of
from conformance.backends.receipts import Provenance
from conformance.backends.worker.service import source_hash

_LOOSE_FLAGS = {"ftz": "-cl-denorms-are-zero", "fast-math": "-cl-fast-relaxed-math"}
_FEATURES = {
    "f64": {"cl_khr_fp64"},
    "atomics64": {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"},
    "narrow": set(),  # char and short are in every OpenCL C
}
_CLAIMS = {
    "f32-subnormals": cl.device_fp_config.DENORM,
    "f32-fma": cl.device_fp_config.FMA,
    "f32-correctly-rounded-div-sqrt": cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
}


@lru_cache(maxsize=16)
def testimony_of(program: Any, device: cl.Device) -> tuple[Provenance, str | None]:
    """Asks how a program was built. That cannot change while it has a kernel, so it is asked once."""
    described = describe(device, ())
    flags = program.get_build_info(device, cl.program_build_info.OPTIONS)
    provenance = Provenance(
        backend="opencl",
        kind=described.kind,
        device=described.name,
        driver=described.driver,
        compiler=device.opencl_c_version.strip(),
        flags=tuple(flag for flag in flags.split() if f"/{LINK}" not in flag),  # those change at each build
    )
    source = program.get_info(cl.program_info.SOURCE)  # empty for a program from the cache
    return provenance, source_hash(source) if source else None


def devices_of(library: str) -> list[cl.Device]:
    devices: list[cl.Device] = []
    # Both calls report "none" as an error.
    with suppress(cl.LogicError):
        platforms = {platform.int_ptr: platform for platform in cl.get_platforms()}
        # Some loaders ignore the variables that name a driver, and another must not answer in its place.
        for handle in _platforms_of(library) if library else platforms:
            with suppress(KeyError, cl.RuntimeError):
                devices += platforms[handle].get_devices()
    return devices


def _platforms_of(library: str) -> list[int]:
    """Asks a driver for its own platforms, as a loader does. There are none if the loader did not load it."""
    try:
        find = ctypes.CDLL(library, os.RTLD_NOLOAD).clGetExtensionFunctionAddress
    except (OSError, AttributeError):
        return []
    find.restype = ctypes.c_void_p
    if not (address := find(b"clIcdGetPlatformIDsKHR")):
        return []
    get = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(address)
    count = ctypes.c_uint32()
    get(0, None, ctypes.byref(count))
    get(count.value, handles := (ctypes.c_void_p * count.value)(), None)
    return list(handles)


def describe(device: cl.Device, loosen: Sequence[str], optimise: bool = True) -> Device:
    extensions = set(device.extensions.split())
    claims = tuple(name for name, bit in _CLAIMS.items() if device.single_fp_config & bit)
    flags = [flag for name, flag in _LOOSE_FLAGS.items() if name in loosen]
    # Without it a GPU may be 2.5 ulp off in division. Asking a device that lacks it fails the build.
    if "f32-correctly-rounded-div-sqrt" in claims and "fast-math" not in loosen:
        flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if not optimise:
        flags.append("-cl-opt-disable")
    return Device(
        name=device.name.strip(),
        driver=f"{device.platform.name.strip()} {device.driver_version.strip()}",
        kind=class_of(device.type),
        features=tuple(name for name, needed in _FEATURES.items() if needed <= extensions),
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        flags=tuple(flags),
        claims=claims,
        offers=tuple(_offers_of(device, extensions)),
    )


def _offers_of(device: cl.Device, extensions: set[str]) -> Iterator[str]:
    if "EMBEDDED" in device.profile:
        yield "embedded"
        yield from ["no-i64"] * ("cles_khr_int64" not in extensions)
    # A device of OpenCL 3.0 takes OpenCL C 3.0, whatever older version it names for its compiler.
    if re.match(r"OpenCL 3\.", device.version):
        yield "CL3.0"
    elif re.match(r"OpenCL C 2\.", device.opencl_c_version):
        yield "CL2.0"
    configs = {"f32": device.single_fp_config}
    if "cl_khr_fp16" in extensions:
        configs["f16"] = device.half_fp_config
        yield "f16"
        yield from ["f16-subnormals"] * bool(configs["f16"] & cl.device_fp_config.DENORM)
    for name, config in configs.items():
        yield from [f"{name}-toward-zero"] * (not config & cl.device_fp_config.ROUND_TO_NEAREST)
        yield from [f"{name}-finite-only"] * (not config & cl.device_fp_config.INF_NAN)

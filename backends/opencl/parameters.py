"""Finds out what a user's OpenCL kernel takes. Imported only in a worker."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from conformance.backends.opencl.images import IMAGE_TYPES
from conformance.backends.opencl.names import ELEMENTS
from conformance.backends.opencl.variants import SubGroups
from conformance.backends.source import Parameter
from conformance.support.errors import DeviceError, UsageError


def seen_through(
    parameters: list[Parameter], build: Callable[[str], Any], queue: Any, has_f64: bool
) -> list[Parameter]:
    """Fills in what drivers give only as the name of a typedef or struct. A further kernel asks for it."""
    plain = [(n, p) for n, p in enumerate(parameters) if p.space in ("buffer", "local", "value")]
    unknown = [n for n, p in plain if not p.element and p.spelled.rstrip("* ") != "void"]
    if not unknown:
        return parameters
    names = [name for name in ELEMENTS if name != "half"]
    names = [name for name in names if name != "double" or has_f64]
    lines = ["kernel void conformance_probe(global uint *conformance_out) {"]
    for n in unknown:
        base = parameters[n].spelled.rstrip("* ")
        number = " + ".join(
            f"{number} * __builtin_types_compatible_p({base}, {name}{lanes})"
            for number, name in enumerate(names, 1)
            for lanes in ("", 2, 3, 4, 8, 16)
        )
        size = f"sizeof({base})" if parameters[n].space == "value" else 0
        lines.append(f"conformance_out[{2 * n}] = {number}; conformance_out[{2 * n + 1}] = {size};")
    try:
        program = build("\n".join([*lines, "}"]))
    except DeviceError:
        return parameters  # a compiler that lacks the built-in; such arguments go unchecked
    answers = np.zeros((len(parameters), 2), np.uint32)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=answers)
    (probe := cl.Kernel(program, "conformance_probe")).set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, probe, (1,), (1,)).wait()
    cl.enqueue_copy(queue, answers, buffer)
    for n in unknown:
        number, size = answers[n].tolist()
        element = ELEMENTS[names[number - 1]] if number else None
        parameters[n] = parameters[n]._replace(element=element, size=size or None)
    return parameters


def set_value(kernel: Any, position: int, value: bytes) -> None:
    try:
        kernel.set_arg(position, value)
    except cl.Error as error:
        if error.code != cl.status_code.INVALID_ARG_SIZE:
            raise
        cause = f"argument {position + 1} has {len(value)} bytes, which is not the size of its parameter"
        raise UsageError(f"{kernel.function_name}: {cause}") from None


def parameter_of(kernel: Any, position: int) -> Parameter:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, spelled = (kernel.get_arg_info(position, what) for what in (info.NAME, info.TYPE_NAME))
    base = spelled.rstrip("* ")
    if (image := base.rpartition(" ")[2]) in IMAGE_TYPES:  # some drivers put the access qualifier first
        access = kernel.get_arg_info(position, info.ACCESS_QUALIFIER)
        return Parameter(name, "image", image, is_const=access == cl.kernel_arg_access_qualifier.READ_ONLY)
    if base == "sampler_t":
        return Parameter(name, "sampler", spelled)
    if re.fullmatch(r"image\w+_t|queue_t", image):
        return Parameter(name, "other", spelled)
    scalar, lanes = re.findall(r"(?s)(.*?)(\d*)$", base.replace("unsigned ", "u"))[0]
    element = ELEMENTS.get(scalar)
    if spelled.endswith("*"):
        if (space := kernel.get_arg_info(position, info.ADDRESS_QUALIFIER)) == spaces.LOCAL:
            return Parameter(name, "local", spelled, element)
        is_const = kernel.get_arg_info(position, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST
        return Parameter(
            name, "buffer", spelled, element, is_const=bool(is_const) or space == spaces.CONSTANT
        )
    count = 4 if lanes == "3" else int(lanes or 1)
    return Parameter(name, "value", spelled, element, int(element[1:]) // 8 * count if element else None)


def sub_groups_of(kernel: Any, device: cl.Device) -> SubGroups:
    extensions = tuple(name for name in device.extensions.split() if re.search(r"sub_?group", name))
    size = 0
    if extensions:
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        group = (min(most, device.max_work_item_sizes[0]),)
        with suppress(cl.Error):  # before OpenCL 2.1 there is no such query
            asked = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
            size = kernel.get_sub_group_info(device, asked, group)
    return SubGroups(size, extensions)

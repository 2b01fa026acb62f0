"""Makes the images and samplers that a user's kernel takes. Imported only in a worker."""

import sys
from typing import Any, cast

import pyopencl as cl

from conformance.backends.source import Parameter, in_three_dimensions
from conformance.backends.worker.guards import Placed
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported, UsageError

_KIND, _CHANNEL = cl.mem_object_type, cl.channel_type
# Each type's kind of object, and how many sizes it has.
IMAGE_TYPES = {
    "image1d_t": (_KIND.IMAGE1D, 1),
    "image1d_buffer_t": (_KIND.IMAGE1D_BUFFER, 1),
    "image1d_array_t": (_KIND.IMAGE1D_ARRAY, 2),
    "image2d_t": (_KIND.IMAGE2D, 2),
    "image2d_array_t": (_KIND.IMAGE2D_ARRAY, 3),
    "image3d_t": (_KIND.IMAGE3D, 3),
}
_ORDERS = {1: cl.channel_order.R, 2: cl.channel_order.RG, 4: cl.channel_order.RGBA}
_CHANNELS = {"f32": _CHANNEL.FLOAT, "f16": _CHANNEL.HALF_FLOAT}
_CHANNELS |= {f"i{width}": getattr(_CHANNEL, f"SIGNED_INT{width}") for width in (8, 16, 32)}
_CHANNELS |= {f"u{width}": getattr(_CHANNEL, f"UNSIGNED_INT{width}") for width in (8, 16, 32)}
_REFUSALS = ("IMAGE_FORMAT_NOT_SUPPORTED", "INVALID_IMAGE_SIZE", "INVALID_OPERATION")

# The CLK_ flags, as clang's headers number them.
_NORMALISED, _ADDRESS_BITS, _LINEAR = 0x1, 0xE, 0x20
_ADDRESSING = {0: "NONE", 2: "CLAMP_TO_EDGE", 4: "CLAMP", 6: "REPEAT", 8: "MIRRORED_REPEAT"}


def image_of(context: cl.Context, parameter: Parameter, span: Placed, memory: Array) -> Any:
    """Makes an image that starts with the span's bytes."""
    (kind, rank), buffer = IMAGE_TYPES[parameter.spelled], span.buffer
    if len(buffer.shape) != rank + 1 or buffer.shape[-1] not in _ORDERS or buffer.type.name not in _CHANNELS:
        wanted = f"{rank} size(s) and then 1, 2 or 4 channels, of one of {', '.join(_CHANNELS)}"
        raise UsageError(f"{parameter.spelled} {parameter.name} takes {wanted}")
    sizes = buffer.shape[-2::-1]
    described: Any = cl.ImageDescriptor()
    is_array = kind in (_KIND.IMAGE1D_ARRAY, _KIND.IMAGE2D_ARRAY)
    described.shape, described.pitches = in_three_dimensions(sizes[: rank - is_array]), (0, 0)
    described.image_type, described.array_size = kind, sizes[-1] * is_array  # setting the shape resets it
    described.num_mip_levels = described.num_samples = 0
    form = cl.ImageFormat(_ORDERS[buffer.shape[-1]], _CHANNELS[buffer.type.name])
    contents, copied = memory[span.offset : span.offset + span.size], cl.mem_flags.COPY_HOST_PTR
    try:
        if kind == _KIND.IMAGE1D_BUFFER:
            described.buffer = _kept = cl.Buffer(context, cl.mem_flags.READ_WRITE | copied, hostbuf=contents)
            return cl.Image(
                context, cl.mem_flags.READ_WRITE, form, desc=described, _through_create_image=True
            )
        described.buffer = None
        flags: Any = copied | (cl.mem_flags.READ_ONLY if parameter.is_const else cl.mem_flags.READ_WRITE)
        return cl.Image(context, flags, form, desc=described, hostbuf=contents, _through_create_image=True)
    except cl.Error as error:
        if (status := cast(Any, cl.status_code).to_string(error.code)) not in _REFUSALS:
            raise
        cause = f"the device has no {parameter.spelled} of {buffer.type.name}{list(buffer.shape)} ({status})"
        raise Unsupported("missing-capability", cause) from None


def copy_back(queue: cl.CommandQueue, image: Any, span: Placed, memory: Array) -> None:
    region = in_three_dimensions(span.buffer.shape[-2::-1])
    contents = memory[span.offset : span.offset + span.size]
    cl._cl._enqueue_read_image(queue, image, (0, 0, 0), region, contents)  # enqueue_copy takes only 2D and 3D


def sampler_of(context: cl.Context, value: bytes) -> cl.Sampler:
    flags = int.from_bytes(value, sys.byteorder)
    if (addressing := _ADDRESSING.get(flags & _ADDRESS_BITS)) is None:
        raise UsageError(f"{flags:#x} is not a sampler: it has no CLK_ADDRESS_ mode")
    filtering = cl.filter_mode.LINEAR if flags & _LINEAR else cl.filter_mode.NEAREST
    return cl.Sampler(context, bool(flags & _NORMALISED), getattr(cl.addressing_mode, addressing), filtering)

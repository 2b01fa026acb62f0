"""Images, samplers and qualifiers of a user's OpenCL kernel."""

import numpy as np
import pytest

from conformance import UsageError, f32
from conformance.backends.source import Grid, Source
from conformance.backends.worker.guards import BufferArgument, Dispatch

XYZ = "(int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0)"


def built(backend, text, **more):
    return backend._build_source(Source("opencl", "k.cl", text, "k", **more))


def launched(backend, values, sizes, *more):
    given = BufferArgument("a", "input", f32, values.size, values.ravel(), values.shape)
    made = BufferArgument("b", "written", f32, values.size, None, values.shape)
    return backend._run_source("k", Dispatch([given, made, *more], Grid(sizes, (1,) * len(sizes)), 0xA5))["b"]


@pytest.mark.parametrize(
    ("kind", "lanes", "shape"),
    [
        ("1d", "x", (5, 4)),
        ("1d_buffer", "x", (5, 4)),
        ("1d_array", "xy", (3, 5, 4)),
        ("2d", "xy", (3, 5, 1)),
        ("2d_array", "xyzw", (2, 3, 5, 4)),
        ("3d", "xyzw", (2, 3, 5, 4)),
    ],
)
def test_each_texel_of_each_kind_of_image_comes_back_in_its_place(opencl, kind, lanes, shape):
    text = f"""#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
        kernel void k(read_only image{kind}_t a, write_only image{kind}_t b) {{ int4 at = {XYZ};
        write_imagef(b, at.{lanes}, read_imagef(a, at.{lanes}) + (float)(1000 * at.x)); }}"""
    described = [(p.space, p.spelled, p.is_const) for p in built(opencl, text).parameters]
    assert described == [("image", f"image{kind}_t", True), ("image", f"image{kind}_t", False)]
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    expected = values + 1000 * np.arange(5)[:, None]
    assert launched(opencl, values, shape[-2::-1]).tolist() == expected.ravel().tolist()
    with pytest.raises(UsageError, match="1, 2 or 4 channels"):
        launched(opencl, values.ravel(), (1,))


@pytest.mark.parametrize(("flags", "last"), [(0x12, 4), (0x14, 0)])
def test_a_sampler_is_made_from_its_flags(opencl, flags, last):
    text = """kernel void k(read_only image1d_t a, write_only image1d_t b, sampler_t s) {
        int x = get_global_id(0); write_imagef(b, x, read_imagef(a, s, x + 1)); }"""
    assert built(opencl, text).parameters[2].space == "sampler"
    values = np.float32([[1], [2], [3], [4]])
    assert launched(opencl, values, (4,), np.uint32(flags).tobytes()).tolist() == [2, 3, 4, last]


def test_parameters_say_whether_they_are_only_read_and_the_standard_is_honoured(opencl):
    text = """typedef struct { int n; } S;
        kernel void k(global const int *a, constant S *b, global void *c, global float *const d) {}
        #if __OPENCL_C_VERSION__ != 200
        #error
        #endif"""
    described = [(p.element, p.is_const) for p in built(opencl, text, standard="CL2.0").parameters]
    assert described == [("i32", True), (None, True), (None, False), ("f32", False)]

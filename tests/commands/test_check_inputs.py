"""What `check` reads: arguments, settings files, and source text. No driver is needed."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2

from conformance import UsageError, f32, i32
from conformance.backends.source import Source
from conformance.commands.check.arguments import read_arguments
from conformance.commands.check.differences import spell_distance
from conformance.commands.check.lint import pointers_into
from conformance.commands.check.request import request_for_file


def values_of(spec, seed=0):
    return read_arguments([spec], seed)[0].values


def test_generated_inputs_keep_to_their_range_and_follow_the_seed():
    assert set(values_of("in:i8[200]=-2..1").tolist()) == {-2, -1, 0, 1}
    assert set(values_of("in:u32[50]").tolist()) <= set(range(50))
    assert 2 <= values_of("in:f64[9,9]=2..3").min() < 2.1
    assert values_of("inout:f32[2]=0x7fc00001").view(np.uint32).tolist() == [0x7FC00001] * 2
    assert (
        values_of("in:f32[9]").tolist()
        == values_of("in:f32[9]").tolist()
        != values_of("in:f32[9]", 1).tolist()
    )
    assert values_of("u8=1,u32=2,3,u16=4").tobytes().hex() == "01000000020000000300000004000000"


def test_narrow_floats_are_generated_as_numbers_and_taken_from_ml_dtypes_unchanged():
    assert set(values_of("in:e4m3[200]=2..3").view(float8_e4m3fn).tolist()) == {2, 2.25, 2.5, 2.75, 3}
    given = read_arguments([np.array([[1, -2]], bfloat16), float8_e5m2(1.5)], 0)
    assert [(a.type.name, a.values.tolist()) for a in given] == [("bf16", [0x3F80, 0xC000]), ("e5m2", [0x3E])]
    with pytest.raises(UsageError, match="the array is of float8_e4m3fnuz"):
        read_arguments([np.ones(2, float8_e4m3fnuz)], 0)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("f32[4]", "write it as one of"),
        ("inn:f32[4]", "did you mean 'in'"),
        ("in:float[4]", "not one of the types"),
        ("in:f32[0]", "above 0"),
        ("in:f32[999999999999]", "limit"),
        ("in:f64[268435456]", "limit"),
        ("in:f32[4]=1..0", "in that order"),
        ("out:f32[4]=0", "write inout"),
        ("u32=-1", "outside u32"),
        ("in:absent.npy", "cannot be read"),
        ("in:cut.npy", "it is cut short"),
        ("in:empty.npy", "it is empty"),
        ("in:text.npy", "not written by numpy.save"),
        ("in:objects.npy", "pickled objects"),
        ("in:complex.npy", "complex128"),
        (3, "NumPy scalar"),
    ],
)
def test_a_bad_argument_is_named(spec, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("objects.npy", np.array([None]))
    (tmp_path / "empty.npy").touch()
    (tmp_path / "text.npy").write_text("1.0, 2.0, 3.0\n")
    np.save("complex.npy", np.ones(4, complex))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "complex.npy").read_bytes()[:-1])
    with pytest.raises(UsageError, match=f"argument 2.*{words}"):
        read_arguments(["u32=1", spec], 0)


GOOD = 'source = "k.cl"\nkernel = "k"\nargs = ["in:x.npy"]\nglobal = [8, 8]\nlocal = ["4x4", [2, 8]]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_files_paths_are_from_its_folder_and_flags_come_first(tmp_path, encoding):
    (path := tmp_path / "k.toml").write_text(GOOD, encoding, newline="\r\n")
    request = request_for_file(path, kernel="other", seed=None)
    assert (request.paths, request.arguments) == ((tmp_path / "k.cl",), (f"in:{tmp_path}/x.npy",))
    assert (request.kernel, request.threads, request.groups) == ("other", (8, 8), ((4, 4), (2, 8)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "locl = 4", "unknown field `locl`"),
        (GOOD + "format = 2", "upgrade"),
        (GOOD + "seed = ", "not TOML"),
        (GOOD + "repeats = 1", "from 2"),
        (GOOD + 'defines = ["A=1\\nB"]', "on one line"),
        (GOOD.replace("4x4", "3x4"), "round up to 9x8"),
        (GOOD.replace("4x4", "4"), "as many dimensions"),
        ('source = "k.cl"', "needs --kernel"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, words):
    (path := tmp_path / "k.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        request_for_file(path)


def pointed_at(text, language, folder=".", defines=()):
    source = Source(language, "k", text, "k", defines, (str(folder),))
    return {(c.place.rpartition("/")[2], c.message.split()[0].strip(",")) for c in pointers_into(source)}


def test_pointers_follow_includes_and_macros_but_not_comments_dead_branches_or_other_kernels(tmp_path):
    (tmp_path / "h.h").write_text("#pragma once\nfloat used(float x) {\n return native_log(x); }\n")
    text = """#include "h.h"
        #define STEP(x) mad(x, x, 1)
        __attribute__((overloadable)) float length(int x) { return x; }
        kernel void other(global float *x) { *x = tan(*x); }
        kernel __attribute__((reqd_work_group_size(1, 1, 1))) void k(global float *x, global int *n) {
            /* cos(x)
            */ *x = STEP(used(length(*n))) + sqrt(*x);  // exp(x)
        #ifdef FAST
            *x = half_sin(*x);
        #else
            *x = sin (*x);
        #endif
            atomic_add(n, 1);
        }"""
    common = {("h.h:3", "native_log"), ("k:2", "mad"), ("k:7", "mad")}
    assert pointed_at(text, "opencl", tmp_path) == common | {("k:11", "sin")}
    assert pointed_at(text, "opencl", tmp_path, ("FAST",)) == common | {("k:9", "half_sin")}


def test_pointers_see_through_macros_that_rename_a_function():
    text = """#define WAVE sin
        #define TWICE(x) WAVE(WAVE(x))
        #define UNUSED cos
        kernel void k(global float *x) {
            x[0] = TWICE(x[0]);
            x[1] = GIVEN(x[1]); }"""
    assert pointed_at(text, "opencl", defines=("GIVEN=native_exp",)) == {
        ("k:1", "sin"),
        ("k:5", "sin"),
        ("k:6", "native_exp"),
    }


def test_only_atomics_on_floats_are_pointed_at():
    text = """extern "C" { __global__ void k(float *__restrict__ sum, unsigned *count) {
        atomicAdd(count, 1); atomicAdd(&turn, 1);
        atomicAdd(&sum[0], __sinf(1)); } } __device__ int turn;"""
    assert pointed_at(text, "cuda") == {("k:3", "atomicAdd"), ("k:3", "__sinf")}


def test_distances_cross_zero_and_set_nans_apart():
    # The two zeros are a step apart.
    first, other = f32.from_bits([1, 5, 0x7FC00000, 0]), f32.from_bits([0x80000002, 5, 0, 1])
    assert spell_distance(first, other, f32) == (
        "at elements 0, 2-3, by up to 4 ulp and 4.2e-45 in value, with a NaN or an infinity at 1"
    )
    assert spell_distance(np.int32([-(2**31)]), np.int32([2**31 - 1]), i32).endswith("by up to 4,294,967,295")

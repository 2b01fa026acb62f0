"""Buffers of `check` that start partly unset, and launches that have an offset."""

from pathlib import Path

import numpy as np
import pytest

from conformance import UsageError, assert_reproducible
from conformance.commands.check.layout import Layout
from conformance.commands.check.rebuilds import Rebuilds
from conformance.commands.check.request import request_for_file
from conformance.commands.check.subjects import SourceSubject

HALF = "data.npy,unset=mask.npy"  # of 16 elements, the last 8 are unset
SEQUENCE = """source = "{}"
[buffers]
y = "inout:i32[8]=0"
[[launch]]
kernel = "k"
args = ["y"]
global = 4
local = 2
offset = {}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Rebuilds, "loosen", lambda self: None)
    np.save("data.npy", np.arange(16, dtype=np.uint32))
    np.save("mask.npy", np.arange(16) >= 8)


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("y[i + 4] = x[i] + y[i & 3]", "pass"),
        ("y[i + 8] = x[i + 1]", "reads bytes of 'x' that were never set"),
        ("y[i] = 1; y[8] = y[12]", "reads bytes of 'y' that were never set"),
        ("y[i] = x[i + 8] ? 1 : 2", "reads bytes of 'x' that were never set"),
        ("y[i + 8] = as_uint(1 + 0 * as_float(y[i + 8]))", "reads bytes of 'y' that were never set"),
        ("y[i] = y[i]", "no output changes"),
    ],
)
def test_unset_bytes_may_stay_so_but_must_not_be_read(statement, outcome, opencl):
    head = "kernel void k(global const uint *x, global uint *y) { uint i = get_global_id(0);"
    Path("k.cl").write_text(f"{head} {statement}; }}")
    arguments = [f"in:{HALF}", f"inout:{HALF}"]
    try:
        assert_reproducible("k.cl", arguments, kernel="k", threads=8, backends=opencl, races=False)
    except AssertionError as error:
        assert outcome in error.report.results[0].message
    else:
        assert outcome == "pass"


def test_an_out_buffer_is_not_to_be_read_though_both_poisons_give_one_answer(opencl):
    Path("k.cl").write_text(
        "kernel void k(global uint *y) { uint i = get_global_id(0); y[i] = min(y[i], i); }"
    )
    with pytest.raises(AssertionError, match="reads 'y' before it is written"):
        assert_reproducible("k.cl", ["out:u32[8]"], kernel="k", threads=8, backends=opencl, races=False)


def test_the_mask_is_among_the_inputs_and_the_bytes_under_it_are_not():
    def inputs():
        request = request_for_file(Path("k.cl"), kernel="k", threads=8, arguments=(f"inout:{HALF}",))
        return Layout(request).settings()["inputs"]

    first = inputs()
    np.save("data.npy", np.minimum(np.arange(16, dtype=np.uint32), 7))
    np.save("mask.npy", np.arange(64) >= 32)
    assert inputs() == first
    np.save("mask.npy", np.arange(16) % 15 >= 8)
    assert inputs() != first
    np.save("mask.npy", np.ones(15, bool))
    with pytest.raises(UsageError, match=r"mask\.npy holds 15 of bool, but unset takes"):
        inputs()


@pytest.mark.parametrize(
    ("source", "offset", "words"),
    [("k.cu", 1, "only a launch in OpenCL"), ("k.cl", [1, 2], "1 dimension"), ("k.cl", -1, ">= 0")],
)
def test_a_bad_offset_is_refused(source, offset, words):
    Path(source).touch()
    Path("k.toml").write_text(SEQUENCE.format(source, offset))
    with pytest.raises(UsageError, match=words):
        SourceSubject(request_for_file(Path("k.toml")))


def test_threads_that_run_in_the_opposite_order_keep_their_offset(opencl):
    Path("k.cl").write_text("kernel void k(global int *y) { atomic_inc(y + get_global_id(0)); }")
    Path("k.toml").write_text(SEQUENCE.format("k.cl", 3))
    assert_reproducible(
        "k.toml", backends=opencl, races=False, expect={"y": np.int32([0, 0, 0, 1, 1, 1, 1, 0])}
    )

"""The file format of kernel cases."""

import os
import shutil

import numpy as np
import pytest
from conftest import ROOT

from conformance.corpus import released
from conformance.corpus.allowed_text import allowed_of, parse_element, spell_allowed
from conformance.corpus.kernel_files import parse_kernel_case
from conformance.corpus.loading import load_corpus
from conformance.ops.ir.types import F32, I8, U64
from conformance.ops.oracles.allowed import Allowed
from conformance.support.errors import UsageError

SAMPLE = ROOT / "tests/samples/kernel-case-1.cl"
TEXT = SAMPLE.read_text()


def meaning(case):
    return list(released._kernel_parts(case))


def test_the_sample_of_format_1_is_read():
    case = parse_kernel_case(TEXT, "a/b.cl")
    assert (case.name, case.language, case.entry, case.groups, case.group_size) == (
        "b",
        "opencl",
        "scaled",
        2,
        2,
    )
    assert (case.standard, case.needs) == ("CL1.2", ("full-profile",))
    assert case.note == "Every key and spelling of format 1."
    y, x, by, counts, pair = case.arguments
    assert x.values.view("u4").tolist() == [0x40000000, 0x80000000, 0x7FC00000, 0x41900000]
    assert (by.is_scalar, by.values.tolist(), pair.values.tolist()) == (True, [0.5], [1, -1])
    assert (y.values, x.allowed, counts.values.tolist()) == (None, None, [7] * 4)
    assert y.allowed.admits(np.array([1, -0.0, -np.nan, 9.5], "f4")).all()
    assert not y.allowed.admits(np.array([1.0000001, 1e-45, np.inf, 9.500001], "f4")).any()
    assert counts.allowed.admits(np.array([7, 5, -3, 5], "i4")).tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace(" ", "\t").rstrip().encode(),
        TEXT.replace("// ", "  //").replace("f32", "F32").replace("group-size", "Group_Size").encode(),
        TEXT.replace("0|-0", "0 | -0").replace("7*4", "7 * 4").replace("..", " .. ").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "a.CL").write_bytes(saved)
    (case,) = load_corpus([tmp_path]).kernels
    assert meaning(case) == meaning(parse_kernel_case(TEXT, "a.cl"))


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("kernel: 1", "kernel: 2", 3, "has format 2"),
        ("// conformance-kernel: 1", "/* conformance-kernel: 1 */", 3, "begins with the line"),
        ("groups:", "gruops:", 7, "did you mean 'groups'"),
        ("groups: 2", "groups: 0", 7, "whole number from 1"),
        ("groups: 2", "groups: 16000000", 7, "16,777,216 threads"),
        ("group-size: 2", "groups: 2", 8, "on line 7 already"),
        ("CL1.2", "CL1.2 -w", 9, "takes one value"),
        ("full-profile", "subnormals", 10, "f32-subnormals"),
        ("//\n", "\n", 12, "a blank line has ended the header"),
        ("by f32", "by", 12, "scalar NAME TYPE: VALUES"),
        ("by f32", "by float", 12, "not among the types"),
        ("by f32", "by f64", 12, "declares by as f32"),
        ("scalar by", "input by", 12, "passed by value"),
        ("scalar by", "scalar bye", 12, "not among the parameters of scaled"),
        ("// scalar by f32: 0.5\n", "", 3, "'// scalar by f32: VALUES'"),
        ("1, -1", "1", 13, "takes 2 value(s), not 1"),
        ("nan 18", "1..2 18", 15, "not a number of type f32"),
        ("8.5..9.5", "9.5..8.5", 16, "is empty"),
        ("8.5..9.5", "8...9", 16, "too many dots"),
        ("8.5..9.5", "8..nan", 16, "a choice of its own"),
        ("-0 nan 8.5", "-0 0x7fc00001 8.5", 16, "a NaN's exact bits"),
        ("7*4", "7*3", 18, "3 of i32 as an input, and 4"),
        ("7*4", "7*1048576", 17, "1,048,576 elements in all"),
        ("6|5", "5..6", 18, "only floats"),
        ("// entry: scaled\n", "", 3, "pick one of the kernels unused, scaled"),
        ("entry: scaled", "entry: other", 6, "not among the kernels"),
        ("global int *counts", "local int *counts", 18, "local pointer"),
        ("kernel void unused", '#include "x.h"\nkernel void unused', 20, "cannot include"),
        ("size_t", "\0", 23, "NUL"),
    ],
)
def test_a_slip_is_named_with_its_line(old, new, line, words):
    assert old in TEXT
    with pytest.raises(UsageError) as caught:
        parse_kernel_case(TEXT.replace(old, new), "a.cl")
    assert str(caught.value).startswith(f"a.cl:{line}: ") and words in str(caught.value)


@pytest.mark.parametrize("line", ["input o i32: 1", "output o i32: any*2"])
def test_a_case_that_could_not_fail_is_refused(line):
    with pytest.raises(UsageError, match="no output has a right value"):
        parse_kernel_case(f"// conformance-kernel: 1\n// {line}\nkernel void k(global int *o) {{}}", "a.cl")


def test_a_cuda_kernel_needs_a_name_that_is_not_mangled():
    text = "// conformance-kernel: 1\n// output o u64: 1\n__global__ void k(unsigned long long *o) {}"
    with pytest.raises(UsageError, match='extern "C"'):
        parse_kernel_case(text, "a.cu")
    assert parse_kernel_case(text.replace("__g", 'extern "C" __g'), "a.cu").language == "cuda"


def test_other_source_files_in_a_folder_are_passed_over_and_a_broken_case_is_not(tmp_path):
    (tmp_path / "plain.cl").write_text("// My conformance-kernel\nkernel void k() {}")
    (tmp_path / "broken.cl").write_text(TEXT.replace("groups", "gruops"))
    os.mkfifo(tmp_path / "pipe.cu")
    corpus = load_corpus([tmp_path])
    assert corpus.passed_over == [str(tmp_path / "pipe.cu"), str(tmp_path / "plain.cl")]
    assert (list(corpus.damaged), corpus.kernels) == ([str(tmp_path / "broken.cl")], [])
    with pytest.raises(UsageError, match="begins with the line '// conformance-kernel: 1'"):
        load_corpus([tmp_path / "plain.cl"])


@pytest.mark.parametrize(
    ("t", "low", "high", "word"),
    [
        (F32, -1, 0, "0x80000000..0x00000000"),
        (F32, 0x7F7FFFFF, 2**63 - 1, "0x7f7fffff..0x7f800000|nan"),
        (I8, 255, 255, "0xff"),
        (U64, -1, 1, "0x0000000000000000..0x0000000000000001|0xffffffffffffffff"),
    ],
)
def test_ranges_are_spelled_as_bits(t, low, high, word):
    (spelled,) = spell_allowed(Allowed(t, t.from_bits(0), ((np.array([low]), np.array([high])),)))
    assert sorted(spelled.split("|")) == sorted(word.split("|"))


def test_the_value_that_is_shown_as_expected_is_allowed():
    allowed = allowed_of([parse_element(word, F32) for word in ("nan", "any", "-2..-1", "3|4", "5")], F32)
    assert allowed.admits(allowed.best).all()


@pytest.mark.parametrize(
    ("old", "new", "is_a_change"),
    [
        ("Every key", "Each key", False),
        ("7*4", "7 7 7 0x7", False),
        ("    y[i]", "\t/* why */ y[i]", False),
        ("x[i] * by", "x[i] / 2", True),
        ("9.5", "9.6", True),
        ("groups: 2", "groups: 1", True),
        ("full-profile", "f16", True),
        ("// conformance-kernel: 1", "", True),
    ],
)
def test_a_released_kernel_cannot_change_or_vanish(tmp_path, old, new, is_a_change):
    for folder in ("data", "kernels"):
        (tmp_path / folder).mkdir()
    (tmp_path / "pins.json").write_text('{"digests": {}}')
    shutil.copy(SAMPLE, file := tmp_path / "kernels/a.cl")
    released.add_new(tmp_path)
    file.write_text(TEXT.replace(old, new))
    released.add_new(tmp_path)
    faults = released.faults(tmp_path, history=False)
    assert ["removed or changed" in x and "kernels/a.cl" in x for x in faults] == [True] * is_a_change

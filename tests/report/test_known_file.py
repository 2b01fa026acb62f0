"""Reading, writing and updating a file of known failures."""

import re

import pytest
from conftest import ROOT
from gates import HEADER, A, B, crashing, failing, file_of, held, passing, unsupported, update
from hypothesis import given
from hypothesis import strategies as st

from conformance.report.known.file import MAX_GLOBS, MAX_LINE_LENGTH, MAX_LINES, parse_known, spell_known
from conformance.support.errors import UsageError
from conformance.support.files import decode_text

SAMPLE = (ROOT / "tests/samples/known-1.txt").read_text()
RESULTS = [
    failing(),
    failing("mul.f32", check="rewrites", subject="x*x"),
    failing("add.f64", diagnosis="ftz"),
    passing("abs.f64"),
    passing("sum.f32"),
]
GLOB = "opencl:0 parity mul_add.* diagnosis=fma digest=*"


def line(op, digest=A):
    return f"opencl:0 parity {op} diagnosis=fma mismatches=3 digest={digest}"


def test_format_1_is_read_and_an_update_that_finds_the_same_changes_nothing():
    assert held(SAMPLE, *RESULTS).verdict == "as-expected"
    assert update(SAMPLE, *RESULTS) == SAMPLE


def test_the_example_in_the_manual_is_as_the_harness_writes_it():
    example = re.search(r"```text\n(.*?)```", (ROOT / "docs/gating.md").read_text(), re.DOTALL)[1]
    assert spell_known(parse_known(example, "example")) == example


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r").encode("utf-16"),
        SAMPLE.rstrip().replace(" digest", "\tdigest").replace("\nopencl", " \n\t opencl").encode(),
        SAMPLE.replace("[fuzz seed", "[ fuzz\t seed").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert spell_known(parse_known(decode_text(data, "k"), "k")) == SAMPLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1}', "k:1: is not a file of known failures"),
        ("conformance-known-failures 2", "k:1: has format 2"),
        (HEADER + line("x"), "k:3: an entry needs a heading"),
        (file_of("opencl:0 parity digest=*"), "k:4: an entry begins with a backend, a check and an op"),
        (file_of("opencl:0 parity x diagnosis=fma"), "k:4: an entry needs digest="),
        (file_of(line("x") + " flakey"), "did you mean 'flaky'"),
        (file_of(line("x") + " widht=4"), "did you mean 'width='"),
        (file_of(line("x") + " width=four"), "width= takes a number"),
        (file_of(line("x") + " digest=*"), "digest= is given twice"),
        (file_of(line("x", "abc")), "digest= takes 32 hexadecimal digits"),
        (file_of(line("x") + " flaky passes"), "takes one mark"),
        (file_of("opencl:0 parity * passes"), "names one result"),
        (file_of(line('"x')), "k:4: '\"x diagnosis"),
        (file_of(line(r'"\x"')), "is not quoted as in JSON"),
        (file_of("<<<<<<< HEAD"), "k:4: an entry begins"),
        (file_of("x" * (MAX_LINE_LENGTH + 1)), "k:4: is longer than"),
        ("\n" * MAX_LINES, "limit of 200,000 lines"),
        (file_of(*[GLOB] * (MAX_GLOBS + 1)), "limit of 1,000 entries with globs"),
    ],
    ids=lambda value: value[-30:].strip(),
)
def test_a_bad_file_is_refused_with_its_place_and_cause(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_known(text, "k")


@given(st.text(st.sampled_from('a #=*?[]"\\\n\r\t\0é\u2028\x85\udcff'), max_size=6))
def test_any_name_comes_back_as_it_was_written(name):
    text = update("", failing(name, backend=name, subject=name), command="check", kernel=name)
    (section,) = parse_known(decode_text(text.encode(), "k"), "k").sections.values()
    (entry,) = section.entries
    assert (entry["op"].text, entry["subject"].text, entry.is_glob) == (name, name, False)


def test_an_update_sorts_and_keeps_what_still_applies():
    old = file_of(
        "# of c", line("c") + " flaky # beside c", "# of b", line("b"), "# a note", "", line("d"), line("e")
    )
    results = [failing("c", digest=B), passing("b"), failing("a"), unsupported("d")]
    assert update(old, *results) == file_of(
        "# a note", "", line("a"), "# of c", line("c", B) + " flaky # beside c", line("d"), line("e")
    )


def test_widths_are_sorted_as_numbers():
    text = update("", *(failing(vector_width=width) for width in (16, 2, 1)))
    assert re.findall(r"width=(\d+)", text) == ["1", "2", "16"]


def test_a_glob_goes_only_when_all_of_it_ran_and_nothing_fits():
    old, mended = file_of(GLOB + " # why"), passing("mul_add.f32")
    partly = update(old, mended, ops=["mul_add.f32"])
    assert partly == old + "opencl:0 parity mul_add.f32 passes\n"
    assert update(partly, mended, passing("mul_add.f64")) == HEADER[:-1]
    assert update(old, passing(), crashing()) == file_of("opencl:0 parity mul_add.f32 reason=crash # why")
    anywhere = old.replace("opencl:0", "opencl:*")
    assert "opencl:*" in update(anywhere, mended, backends=["opencl:0"])


def test_globs_that_overlap_both_stay():
    old = file_of(line("*.f32"), line("a.*"))
    assert update(old, failing("a.f32")) == old


def test_bytes_that_were_left_free_stay_free():
    old = file_of(line("x", "*") + " flaky")
    assert update(old, failing("x", diagnosis="ftz")) == old.replace("fma", "ftz")


_OPS = st.sampled_from(["a.f32", "a.f64", "b.f32"])
_RESULTS = st.one_of(
    st.builds(failing, _OPS, digest=st.sampled_from([A, B]), diagnosis=st.sampled_from(["fma", "ftz"])),
    *(st.builds(kind, _OPS) for kind in (passing, crashing, unsupported)),
)
_LINES = st.one_of(
    st.builds(
        "{} {}".format,
        st.builds(line, _OPS | st.sampled_from(["a.*", "*.f32"]), st.sampled_from([A, B, "*"])),
        st.sampled_from(["", "flaky"]),
    ),
    _OPS.map("opencl:0 parity {} passes".format),
)


@given(st.lists(_LINES, max_size=5), st.lists(_RESULTS, max_size=5), st.sampled_from([None, "1/2"]))
def test_any_update_excuses_its_run_and_no_other_failure(lines, results, shard):
    text = update(file_of(*lines), *results, shard=shard)
    assert held(text, *results, failing("c.i32"), shard=shard).verdict == "fail"

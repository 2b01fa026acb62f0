"""Vector files, stored programs and pins."""

import json
from dataclasses import replace

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import conformance
from conformance import Kernel, UsageError, f32
from conformance.commands.run import RunPlan
from conformance.corpus import pins
from conformance.corpus.loading import BUILT_IN, load_corpus
from conformance.engine import library
from conformance.engine.request import Request
from conformance.engine.runner import run_plan
from conformance.ops.ir.vocabulary import OPS

CASES = """# caf\u00e9
mul_add.f32 0xbeaaaaab 0.75 0.25 -> 0x00000000  # why
lt.i32 -1 0 -> true
neg.f64 inf -> -inf
"""


def replay(tmp_path, data, name="cases.vec", **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return conformance.replay(tmp_path / name, backends="reference", **options)


@pytest.mark.parametrize(
    "data",
    [
        CASES.upper(),
        CASES.replace(" ", "\t"),
        CASES.replace(" ", "\u00a0"),
        CASES.replace(" 0", ", 0"),
        CASES.replace(" -> ", "->"),
        CASES.replace("\n", "\r\n\r\n"),
        CASES.replace("\n", "\r"),
        CASES.rstrip(),
        *(CASES.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
    ],
    ids=range(14),
)
def test_how_a_file_was_typed_or_saved_makes_no_difference(tmp_path, data):
    plain = replay(tmp_path, CASES)
    assert (plain.verdict, len(plain.results)) == ("pass", 3)
    assert replay(tmp_path, data).results == plain.results


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add.u32 1 2 3", "'->'"),
        ("add.u32 1 2 -> 3 -> 3", "'->'"),
        ("-> 3", "'->'"),
        ("add.u32 1 -> 3", "takes 2"),
        ("add.f32 1,5 2 -> 3", "takes 2"),
        ("add.u32 1 2 ->", "one result"),
        ("add.u32 1 2 -> 3 4", "one result"),
        ("addd.u32 1 2 -> 3", "did you mean 'add.u32'"),
        ("add.u32 1 two -> 3", "'two' is not a number"),
        ("add.u32 1 2 -> 0x100000000", "does not fit"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, cause):
    with pytest.raises(UsageError, match=f"cases.vec:5: .*{cause}"):
        replay(tmp_path, CASES + line)


@settings(max_examples=300)
@given(
    st.integers(0, len(CASES)),
    st.integers(0, 3),
    st.binary(max_size=3) | st.text("[]-.xpe0 #>,\n").map(str.encode),
)
def test_a_mangled_vector_file_is_read_or_refused_cleanly(tmp_path, at, cut, junk):
    data = CASES.encode()
    (tmp_path / "m.vec").write_bytes(data[:at] + junk + data[at + cut :])
    try:
        corpus = load_corpus([tmp_path / "m.vec"])
    except UsageError as error:
        assert str(error).split("m.vec:")[1].split(":")[0].isdigit()
    else:
        assert corpus.vectors or corpus.empty


def test_one_wrong_bit_fails_and_is_placed(tmp_path):
    report = replay(tmp_path, "add.f32 1 1 -> 2\nadd.f32 nan 1 -> 0x7fc00001\n")
    (result,) = report.results
    assert (report.verdict, result.cases, result.mismatches) == ("fail", 2, 1)
    assert result.example.where.endswith("cases.vec:2")
    assert result.diagnosis == "expectation"


def test_nothing_to_replay_is_not_a_pass(tmp_path):
    (tmp_path / "folder").mkdir()
    assert conformance.replay(tmp_path / "folder", backends="reference").verdict == "incomplete"
    assert replay(tmp_path, "", "empty.vec").verdict == "incomplete"
    assert replay(tmp_path, "# only a comment\n", "empty.vec").verdict == "incomplete"
    assert replay(tmp_path, CASES, ops="xor.*").verdict == "incomplete"
    assert replay(tmp_path, CASES, ops=["lt.i32", "xor.*"]).unchecked == (
        "nothing was checked for --op xor.*",
    )
    with pytest.raises(UsageError, match="paths is empty"):
        conformance.replay([])
    beside_good_cases = conformance.replay(tmp_path, backends="reference")
    assert beside_good_cases.verdict == "incomplete"
    assert [result.status for result in beside_good_cases.results] == ["pass"] * 3


def test_a_folder_is_read_whole_and_a_link_back_into_it_once(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "deep/er/ONE.VEC").write_text("add.u32 1 2 -> 3")
    (tmp_path / "deep/back").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("not a case")
    assert [result.cases for result in conformance.replay(tmp_path, backends="reference").results] == [1]


def test_a_file_past_the_size_limit_is_refused():
    with pytest.raises(UsageError, match="64 MiB"):
        conformance.replay("/dev/zero")


@pytest.fixture
def stored(tmp_path):
    k = Kernel("scale")
    k.output("y", f32)[k.global_id] = k.input("x", f32)[k.global_id] * k.scalar("by", f32)
    conformance.save_case(tmp_path / "case.json", k.build(), {"x": [1.5, -0.0], "by": 2}, note="doubles")
    return json.loads((tmp_path / "case.json").read_text())


def test_a_saved_case_replays_and_a_wrong_one_fails(tmp_path, stored):
    assert stored["expected"] == {"y": "0x40400000 0x80000000"}
    assert conformance.replay(tmp_path, backends=["reference", "opencl:0"]).verdict == "pass"
    (result,) = replay(tmp_path, json.dumps(stored | {"expected": {"y": "3 0"}}), "case.json").results
    assert (result.status, result.diagnosis, result.example.where) == ("fail", "sign-of-zero", "y[1]")
    assert "case.json" in result.reproduce


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "upgrade"),
        ({"threads": "2"}, "threads"),
        ({"threads": 1, "group_size": 1}, "never stored"),
        ({"threads": 0}, "without running"),
        ({"expected": {}}, "no values for the output 'y'"),
        ({"expected": {"y": "1 one"}}, "expected.y: 'one'"),
        ({"inputs": {"x": "1", "by": "1 2"}}, "a scalar has one value"),
        ({"inputs": {"z": "1"}}, "nothing called 'z'"),
        ({"program": {}}, '"kind"'),
    ],
)
def test_a_bad_stored_case_is_named(tmp_path, stored, change, cause):
    with pytest.raises(UsageError, match=f"case.json: .*{cause}"):
        replay(tmp_path, json.dumps(stored | change), "case.json")


def test_a_program_without_a_case_says_how_to_store_one():
    with pytest.raises(UsageError, match="save_case"):
        conformance.replay(ROOT / "tests/samples/program-1.json")


def test_the_built_in_corpus_keeps_a_case_of_each_format():
    assert {json.loads(file.read_text())["format"] for file in BUILT_IN.glob("*.json")} == {1}


@pytest.mark.parametrize("op_id", ["fma.f32", "to_f16.f32", "rem.i64"])
def test_pins_follow_from_exact_arithmetic(op_id):
    assert pins.derive_pin(OPS[op_id]) == pins.pinned_digests()[op_id]


def test_an_op_whose_meaning_changed_fails_although_the_backend_agrees(monkeypatch):
    monkeypatch.setitem(vars(OPS["div.u32"]), "oracle", lambda a, b: a // b)
    report = conformance.replay(backends="reference", ops="div.u32")
    (result,) = [result for result in report.results if result.check == "pinned"]
    assert (result.status, result.mismatches, result.diagnosis) == ("fail", 0, "changed")


def test_an_op_without_a_pin_does_not_pass():
    unpinned = replace(library.BUILT_IN, pins={})
    report = run_plan(RunPlan(Request("replay", ("reference",), ("not.u64",), library=unpinned)))
    assert (report.verdict, report.results[0].reason) == ("fail", "no-pin")


def test_a_stored_case_with_empty_outputs_is_not_a_pass(tmp_path, stored):
    replay(tmp_path, json.dumps(stored | {"expected": {"y": ""}}), "case.json")
    replay(tmp_path, CASES)
    report = conformance.replay(tmp_path, backends="reference")
    assert report.verdict == "incomplete"
    assert not report

"""`compare` passes only if every byte that either run was asked for is the same in the other."""

import json
from functools import cache

import pytest

import conformance
from conformance.commands.certify.comparing import compare_files

DEVICE = "opencl:0"


@cache
def ran(*backends, ops=("div.f32",)):
    return conformance.run(backends=backends, ops=ops)


@pytest.fixture
def verdict(tmp_path):
    def of(first, second, edit=lambda document: None):
        a, b = tmp_path / "a.json", tmp_path / "b.json"
        a.write_text(first.to_json())
        edit(document := json.loads(second.to_json()))
        b.write_text(json.dumps(document))
        (either_way,) = {compare_files(*files).as_report().verdict for files in ((a, b), (b, a))}
        return either_way

    return of


def test_an_emulator_is_compared_beside_a_device(verdict):
    strict, loose = (
        conformance.replay(ops="sqrt.f32", backends=[DEVICE, "ptx"], loosen=loosen)
        for loosen in ((), "fast-math")
    )

    def with_a_device_that_ignores_it(document):
        right = [r for r in json.loads(strict.to_json())["results"] if r["backend"] == DEVICE]
        document["results"] = right + [r for r in document["results"] if r["backend"] != DEVICE]

    assert verdict(strict, strict) == "pass"
    assert verdict(strict, loose, with_a_device_that_ignores_it) == "fail"


def test_the_reference_stands_for_itself_and_for_no_missing_device(verdict):
    assert verdict(ran(DEVICE), ran("reference")) == "pass"
    assert verdict(ran(DEVICE), ran("reference", "cuda:999")) == "incomplete"


def test_runs_on_other_backends_are_compared_each_with_each(verdict):
    ops = ("neg.f32", "histogram.u32")
    assert verdict(ran(DEVICE, "ptx", ops=ops), ran("reference", ops=ops)) == "pass"


def test_another_command_need_not_make_every_check(verdict):
    assert verdict(ran(DEVICE), conformance.replay(ops="div.f32", backends=DEVICE)) == "pass"


def test_a_file_that_one_run_lacks_or_could_not_read_is_no_pass(verdict, tmp_path):
    def replayed(*names):
        return conformance.replay([tmp_path / name for name in names], backends="reference")

    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.vec").write_text("add.u32 1 2 -> 3\n")
    assert verdict(replayed("one", "two"), replayed("one")) == "incomplete"
    (tmp_path / "one/b.vec").write_text("nonsense")
    assert verdict(replayed("one"), replayed("one/a.vec")) == "incomplete"


def _first(document, check):
    return next(result for result in document["results"] if result["check"] == check)


@pytest.mark.parametrize(
    "edit",
    [
        lambda document: _first(document, "replay").update(cases=1000),
        lambda document: _first(document, "law").update(status="fail"),
        lambda document: document["results"].remove(_first(document, "literals")),
        lambda document: document["unchecked"].append("interrupted by SIGINT"),
    ],
    ids=["a longer file", "a broken law", "a lost check", "an interruption"],
)
def test_a_run_that_is_short_in_any_way_is_no_pass(verdict, edit):
    assert verdict(ran(DEVICE), ran(DEVICE), edit) == "incomplete"

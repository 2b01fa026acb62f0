"""What a file of known failures excuses, and what it must not."""

from xml.etree import ElementTree

import pytest
from gates import (
    HEADER,
    A,
    B,
    crashing,
    differences,
    failing,
    file_of,
    held,
    passing,
    report_of,
    unsupported,
    update,
)
from msgspec.structs import replace
from rich.console import Console

import conformance
from conformance.report.known.file import parse_known
from conformance.report.known.gating import gated
from conformance.report.results import Example, Number
from conformance.report.views.html import to_html
from conformance.report.views.junit import to_junit
from conformance.report.views.terminal import print_report

LINE = f"opencl:0 parity mul_add.f32 diagnosis=fma mismatches=3 digest={A}"
GLOB = "opencl:* parity mul_add.* diagnosis=fma digest=*"


def test_the_listed_failures_are_as_expected_and_never_a_pass(tmp_path):
    for report in (held(file_of(LINE), failing(), passing()), held("", passing())):
        assert (report.verdict, report.exit_status, bool(report)) == ("as-expected", 0, False)
        (tmp_path / "report.json").write_text(report.to_json())
        assert conformance.load_report(tmp_path / "report.json") == report
    assert '"known"' not in report_of(passing()).to_json()


@pytest.mark.parametrize(
    ("results", "found"),
    [
        ([failing(digest=B)], {"changed": 1}),
        ([failing(digest=None)], {"changed": 1}),
        ([failing(diagnosis="ftz")], {"changed": 1}),
        ([failing(mismatches=4)], {"changed": 1}),
        ([crashing()], {"changed": 1}),
        ([passing("mul_add.f32")], {"fixed": 1}),
        ([], {"fixed": 1}),
        ([failing(), failing()], {"new": 1}),
        ([failing(), failing("fma.f32")], {"new": 1}),
        ([failing(), failing(backend="opencl:1")], {"new": 1}),
        ([failing(), failing(check="pinned")], {"new": 1}),
        *(([failing(**{name: "x"})], {"new": 1, "fixed": 1}) for name in ("subject", "law", "defendant")),
        ([failing(vector_width=4)], {"new": 1, "fixed": 1}),
    ],
)
def test_any_difference_fails(results, found):
    report = held(file_of(LINE), passing(), *results)
    assert (report.verdict, report.exit_status, differences(report)) == ("fail", 1, found)


def test_a_failure_with_no_digest_is_pinned_by_its_example_or_its_message():
    def broken(actual):
        example = Example((), Number("0x0", "0"), Number(actual, "1"))
        return failing(check="law", law="sign", digest=None, diagnosis=None, example=example)

    def audit(message):
        return failing(check="audit", digest=None, message=message)

    text = update("", broken("0x1"), audit("fma.rn"))
    assert differences(held(text, broken("0x2"), audit("fma.rn"))) == {"changed": 1}
    assert differences(held(text, broken("0x1"), audit("div.approx"))) == {"changed": 1}


def test_an_error_is_pinned_by_its_reason_and_counted_as_unpinned():
    text = update("", passing(), crashing(message="at 0x1234"))
    report = held(text, passing(), crashing(message="at 0x5678"))
    assert (report.verdict, report.known.unpinned) == ("as-expected", 1)
    for other in (crashing(reason="hang"), failing()):
        assert differences(held(text, passing(), other)) == {"changed": 1}
    assert held(text, crashing()).verdict == "incomplete", "no case ran"


@pytest.mark.parametrize(
    "finding",
    [
        crashing("", check="startup"),
        crashing(reason="worker-lost"),
        crashing(reason="device-mismatch"),
        crashing("", check="replay", reason="damaged-entry"),
        crashing(message="not tried, since even on a trivial kernel it died"),
    ],
)
def test_no_entry_excuses_work_that_was_not_done(finding):
    report = held(file_of("* * * reason=* flaky", LINE), passing(), finding)
    assert (report.verdict, len(report.known.new), report.known.fixed) == ("fail", 1, ())


def test_an_incomplete_run_stays_incomplete():
    declined = held(file_of(LINE), passing(), unsupported())
    assert (declined.exit_status, differences(declined)) == (3, {"undecided": 1})
    assert held(file_of(LINE), failing(), unsupported("add.f64")).exit_status == 3
    assert held(file_of(LINE), failing(), unchecked=["interrupted"]).exit_status == 3
    assert held(file_of(LINE), passing(), unchecked=["interrupted"]).exit_status == 3
    assert held(file_of(LINE), failing(digest=B), unchecked=["interrupted"]).exit_status == 1


@pytest.mark.parametrize(
    ("result", "settings"),
    [
        (passing(), {"ops": ["add.*"]}),
        (passing(), {"functions": ["add.*"]}),
        (passing(), {"shard": "1/2"}),
        (passing(), {"exclude": ["mul_add.*"]}),
        (passing(), {"rerun": "old.json"}),
        (passing(), {"some_later_option": ["sin.*"]}),
        (passing(check="pinned"), {}),
        (passing(backend="opencl:1"), {}),
        (passing(vector_width=4), {}),
    ],
)
def test_an_entry_for_other_work_is_neither_fixed_nor_dropped(result, settings):
    report = held(file_of(LINE), result, **settings)
    assert (report.verdict, report.known.not_run) == ("as-expected", 1)
    assert update(file_of(LINE), result, **settings) == file_of(LINE)


@pytest.mark.parametrize("name", ["ops", "functions"])
def test_an_entry_that_was_selected_and_has_no_result_is_fixed(name):
    assert differences(held(file_of(LINE), passing("mul_add.f64"), **{name: ["mul_add.*"]})) == {"fixed": 1}


def test_a_replayed_file_that_has_gone_is_missed_only_where_it_was():
    gone, other = failing(check="replay", subject="mine/a.vec"), passing(check="replay", subject="b.vec")
    text = update("", gone, command="replay", paths=["mine"])
    for paths, found in ((["mine"], {"fixed": 1}), (["mine/b.vec"], {}), ([], {})):
        assert differences(held(text, other, command="replay", paths=paths)) == found
    assert differences(held(text, other, command="run")) == {}


def test_a_failure_that_leaves_no_result_is_fixed_in_the_same_work():
    found = [failing("add.f32 mul.f32", check="fuzz"), failing("", check="fuzz", digest=B)]
    rest, work = passing("", check="fuzz"), {"command": "fuzz", "seed": 3, "shard": "1/2"}
    text = update("", *found, rest, **work)
    assert differences(held(text, rest, **work)) == {"fixed": 2}
    for other in ({"seed": 4}, {"shard": "2/2"}):
        report = held(text, rest, **work | other)
        assert (report.verdict, report.known.not_run) == ("as-expected", 2)

    text = update("", crashing("k:y", check="written"), passing("k:y"), command="check", kernel="k")
    assert differences(held(text, passing("k:y"), command="check", kernel="k")) == {"fixed": 1}
    assert differences(held(text, passing("j:y"), command="check", kernel="j")) == {}
    assert differences(held(text, crashing("k"), command="check", kernel="k")) == {"new": 1}


def test_a_glob_cannot_cover_a_result_that_passes():
    assert held(file_of(GLOB), failing(), failing("mul_add.f64", digest=B)).known.unpinned == 2
    assert differences(held(file_of(GLOB), failing(), passing("mul_add.f64"))) == {"fixed": 1}
    text = update(file_of(GLOB), failing(), passing("mul_add.f64"))
    assert text == file_of(GLOB, "opencl:0 parity mul_add.f64 passes")
    assert differences(held(text, failing(), failing("mul_add.f64"))) == {"new": 1}


def test_a_glob_excuses_only_what_it_pins():
    for other in (failing("mul_add.f64", diagnosis="ftz"), crashing("mul_add.f64", diagnosis="fma")):
        assert differences(held(file_of(GLOB), failing(), other)) == {"changed": 1}
    pinned = file_of(GLOB.replace("digest=*", f"digest={A}"))
    assert differences(held(pinned, failing(), failing("mul_add.f64", digest=B))) == {"changed": 1}
    assert differences(held(file_of(GLOB, LINE), failing(digest=B))) == {"changed": 1}


def test_a_name_that_looks_like_a_glob_is_written_as_text():
    text = update("", failing(subject="x*x"))
    assert differences(held(text, failing(subject="x*x"), failing(subject="x+x"))) == {"new": 1}


def test_a_flaky_failure_may_pass_but_not_change():
    text = file_of(f"{LINE} flaky")
    for results in ([failing()], [passing("mul_add.f32")], [passing()]):
        assert held(text, *results).verdict == "as-expected"
    assert "write digest=*" in held(text, failing(digest=B)).known.changed[0].message
    assert held(text.replace(A, "*"), failing(digest=B, mismatches=1)).verdict == "as-expected"
    assert differences(held(text.replace(A, "*"), failing(diagnosis="ftz"))) == {"changed": 1}


def test_a_rerun_does_not_forget_a_fixed_failure():
    text, other = file_of(LINE, LINE.replace("mul_add", "fma")), failing("fma.f32")
    earlier, again = held(text, passing("mul_add.f32"), other), report_of(other, rerun="old.json")
    assert gated(again, parse_known(text, "k"), "k", earlier).verdict == "incomplete"
    assert gated(again, parse_known(text.replace(LINE, ""), "k"), "k", earlier).verdict == "as-expected"


@pytest.mark.parametrize("mended", [[passing("mul_add.f32")], []])
@pytest.mark.parametrize("line", [LINE, GLOB])
def test_a_rerun_sees_a_fixed_failure_after_the_file_has_gained_an_entry(line, mended):
    other = failing("fma.f32")
    again = report_of(other, rerun="old.json")
    grown = parse_known(update(file_of(line), other, rerun="old.json"), "k")
    for earlier in (held(file_of(line), *mended, other), report_of(*mended, other)):
        report = gated(again, grown, "k", earlier)
        assert (report.verdict, "still lists opencl:" in report.unchecked[0]) == ("incomplete", True)


def test_a_failure_that_is_back_in_the_rerun_is_not_fixed():
    earlier = report_of(passing("mul_add.f32"), failing("fma.f32"))
    again = report_of(failing(), passing("fma.f32"), rerun="old.json")
    assert gated(again, parse_known(file_of(LINE), "k"), "k", earlier).verdict == "as-expected"


def test_an_error_of_fuzz_is_excused_only_if_it_counts_its_programs():
    text = HEADER + '[fuzz]\nopencl:0 fuzz "" reason=crash\n'
    for cases, verdict in ((0, "fail"), (8, "as-expected")):
        results = crashing("", check="fuzz", cases=cases), passing("", check="fuzz")
        assert held(text, *results, command="fuzz").verdict == verdict


@pytest.fixture
def mixed():
    text = update("", *map(failing, ("same.f32", "other.f32", "mended.f32", "gone.f32")))
    return held(
        text, failing("same.f32"), failing("other.f32", digest=B), passing("mended.f32"), failing("<b>")
    )


def test_the_terminal_lists_each_kind_apart(mixed):
    with (console := Console()).capture() as shown:
        print_report(console, mixed)
    assert (
        '1 new failure(s):\n  opencl:0 parity "<b>"\n\n'
        f"1 changed failure(s):\n  opencl:0 parity other.f32 (known.txt:6: digest {A} is now {B})\n\n"
        "2 fixed failure(s):\n  opencl:0 parity mended.f32 (known.txt:5: it passes)\n"
        "  opencl:0 parity gone.f32 (known.txt:4: the run has no such failure)\n"
    ) in shown.get()
    assert "FAIL parity same.f32" not in shown.get()
    assert "1 new, 1 changed, 2 fixed, 1 known" in shown.get().splitlines()[-1]


def test_junit_has_a_suite_for_each_kind(mixed):
    root = ElementTree.fromstring(to_junit(mixed))
    assert {suite.get("name"): [case[0].tag for case in suite] for suite in root} == {
        "opencl:0": ["skipped"],
        "new failures": ["failure"],
        "changed failures": ["failure"],
        "fixed failures": ["failure", "failure"],
    }
    assert root.get("failures") == "4"


def test_the_page_lists_them_and_believes_no_edited_verdict(mixed):
    page = to_html(mixed).decode()
    assert all(f'">{label}</span>' in page for label in ("new", "changed", "fixed", "known"))
    assert "known.txt:5: it passes" in page
    assert "parity &#34;&lt;b&gt;&#34;" in page
    expected = held(file_of(LINE), failing())
    for report, verdict in (
        (expected, "AS-EXPECTED"),
        (replace(expected, verdict="pass"), "AS-EXPECTED"),
        (replace(mixed, verdict="as-expected"), "FAIL"),
        (replace(report_of(failing()), verdict="as-expected"), "FAIL"),
        (held(HEADER, passing(), unsupported()), "INCOMPLETE"),
    ):
        assert f'id="verdict">{verdict}<' in to_html(report).decode()

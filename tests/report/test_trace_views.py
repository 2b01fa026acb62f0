"""The views of a traced program's report: the terminal, JUnit, and the page with its timeline."""

import io
import time
from xml.etree import ElementTree

import pytest
from browser import chromium
from msgspec.structs import replace
from rich.console import Console
from test_page import HOSTILE, Page, assert_all_is_text

from conformance.backends.interface import Device
from conformance.report.kernel_summary import Answer
from conformance.report.results import Caution, Result
from conformance.report.timeline import MAX_MOMENTS, MAX_STRETCHES, Moment, Stretch, Timeline
from conformance.report.verdict import Findings, build_report
from conformance.report.views.html import to_html
from conformance.report.views.junit import to_junit
from conformance.report.views.terminal import print_report

DEVICE = Device(name="Some CPU", kind="cpu", driver="Some driver 1.0", features=(), max_group_size=64)
LINE = "total.cl:4: a float atomic adds in any order"
REMEDY = "add in a fixed order"
HUGE = (1 << 63) - 1


def traced(op, cases, **more):
    fields = {"check": "trace", "backend": "run 2", "subject": "run 1", "oracle": "first-run"}
    return Result(**{"status": "pass", "mismatches": 0} | fields | more, op=op, cases=cases)


CAUSE = traced(
    "total",
    10,
    status="fail",
    mismatches=4,
    launch=30,
    diagnosis="repeat",
    message="\n".join(["the inputs agree and 'sum' differs", *(f"line {n}" for n in range(9)), LINE]),
    next_step=REMEDY,
    reproduce="conformance check cases/total.toml",
)
CHECKED = Result(
    check="determinism",
    backend="opencl:0",
    op="total:sum",
    status="fail",
    oracle="first-run",
    cases=8,
    mismatches=2,
    launch=30,
    diagnosis="repeat",
    message=f"the bytes change between runs\n{LINE}; {REMEDY}",
    next_step=REMEDY,
    reproduce="conformance check cases/total.cl --kernel total",
)
RACE = replace(CHECKED, check="races", backend="oclgrind", op="total", diagnosis="data-race", message=LINE)
TIMELINE = Timeline(
    runs=("run 1", "run 2"),
    launches=(40, 40),
    launches_differing=10,
    reads=3,
    reads_differing=2,
    stretches=(
        *(Stretch(n, same=1) for n in range(30)),
        Stretch(30, origin=1),
        *(Stretch(n, differs=1) for n in range(31, 40)),
    ),
    moments=(
        *(Moment(f"early{n}", "same", (n, n)) for n in range(25, 30)),
        Moment("total", "origin", (30, 30), outputs=("sum",)),
        Moment("clEnqueueReadBuffer", "differs", (31, 31), is_read=True),
        *(Moment(f"late{n}", "differs", (n, n), outputs=("x", "y")) for n in range(31, 40)),
    ),
)


def report_of(*results, timeline=TIMELINE, **more):
    findings = Findings(list(results), timeline=timeline, **more)
    return build_report("trace", {}, findings, {"run 1": DEVICE, "run 2": DEVICE})


def diverged():
    return report_of(
        CAUSE,
        traced("fill", 30),
        CHECKED,
        RACE,
        warnings=[
            Caution("float-atomic", f"{LINE.partition(': ')[2]}; {REMEDY}", place="total.cl:4"),
            Caution("fast-math", "it is built loosely"),
        ],
        answers=(Answer("repeats", "no", "it has a float atomic"),),
        measures={"saved": ["cases/total.toml"]},
    )


def agreed():
    same = replace(TIMELINE, launches_differing=0, reads_differing=0, moments=())
    kernels = (traced(f"kernel{n}", 4) for n in range(10))
    return report_of(*kernels, timeline=replace(same, stretches=(Stretch(0, same=43),)))


def printed(report, verbose=False):
    print_report(Console(file=(screen := io.StringIO())), report, verbose=verbose)
    return screen.getvalue()


def assert_in_order(text, *phrases):
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places)


def test_the_terminal_tells_the_first_cause_then_the_check_then_the_spread():
    text = printed(diverged())
    assert text.startswith("FAIL trace total at launch 30 on run 2: ")
    assert_in_order(
        text,
        "differs from run 1 (4 of the 10 launches of that name do)",
        "line 8",
        LINE,
        REMEDY,
        CAUSE.reproduce,
        "data-race: as above",
        "repeat: the bytes change between runs",
        "it is built loosely",
        "repeats on a device?",
        "10 of 40 launches differ, and 2 of 3 reads by the host",
        f"[{'.' * 30}X{'#' * 9}]",
        "saved cases/total.toml",
    )
    assert [text.count(words) for words in (LINE, REMEDY, "conformance check")] == [1, 1, 1]
    assert "passed" not in text and "place" not in text and text.splitlines()[-1].startswith("FAIL")


def test_the_terminal_shows_the_few_steps_round_the_divergence():
    rows = [line.split() for line in printed(diverged()).splitlines()]
    assert [">", "30", "30", "total", "cause", "sum"] in rows
    assert ["read", "read", "clEnqueueReadBuffer", "differs"] in rows
    for name, is_near in (("early27", False), ("early28", True), ("late34", True), ("late35", False)):
        assert (name in printed(diverged())) == is_near and name in printed(diverged(), verbose=True)


def test_a_pass_counts_what_agreed_and_names_the_device():
    assert printed(agreed()).splitlines() == [
        "40 launches of 10 kernels gave the same bytes in run 1 and run 2",
        "run 1, run 2: Some CPU (cpu), Some driver 1.0",
        "a kernel can agree by luck; --check-all runs `check` on each one, with its real inputs",
        "",
        "PASS: 10 pass",
    ]
    in_torch = replace(agreed(), backends={"run 1": replace(DEVICE, driver="PyTorch 2.9")})
    assert "40 launches of 10 operators" in printed(in_torch)
    page = Page(to_html(agreed()))
    assert "The runs gave the same bytes" in page.text and "first divergence" not in page.text


def test_a_kernel_that_agreed_by_luck_is_told_beside_the_others_that_were_checked():
    unsteady = replace(CHECKED, launch=2)
    order = replace(RACE, launch=5, op="other", diagnosis="order", message="it hangs on the order")
    text = printed(replace(agreed(), results=(*agreed().results, unsteady, order), verdict="fail"))
    assert_in_order(text, "races other at launch 5", "total:sum at launch 2", "passed", "40 launches of 10")


def test_many_causes_are_listed_briefly():
    report = report_of(*(replace(CAUSE, op=f"op{n}", launch=n) for n in range(100)))
    text = printed(report)
    assert text.count("FAIL trace") == 2 and "98 more cause(s)" in text and "op2 at launch 2" in text
    assert printed(report, verbose=True).count("FAIL trace") == 100


def test_a_read_and_an_extra_launch_are_named():
    read = traced("clEnqueueReadBuffer", 1, status="fail", mismatches=1)
    extra = (Moment("retry", "unpaired", (None, 7), place="main.py:3"),)
    report = report_of(read, timeline=replace(TIMELINE, launches=(40, 41), moments=extra))
    text = printed(report)
    assert "clEnqueueReadBuffer on run 2: what the host read differs from run 1" in text
    assert "10 launches differ (run 1 has 40, run 2 41)" in text
    assert "> - 7 retry one run main.py:3" in " ".join(text.split())
    assert "first differ at a read by the host: clEnqueueReadBuffer" in Page(to_html(report)).text


def test_junit_names_are_distinct():
    read = traced("clEnqueueReadBuffer", 1, status="fail", mismatches=1)
    report = report_of(CAUSE, replace(CAUSE, launch=0), read, read, CHECKED, replace(CHECKED, launch=0))
    names = [case.get("name") for case in ElementTree.fromstring(to_junit(report)).iter("testcase")]
    assert len(set(names)) == 6 and "trace total at launch 0" in names


def bars(page):
    return [a for tag, a in page.tags if tag == "rect"]


def test_the_page_leads_with_the_cause_and_draws_each_step_in_its_lane():
    page = Page(to_html(diverged()))
    assert_in_order(
        page.text, "first differ at launch 30: total", LINE, "first divergence", "What check found"
    )
    assert [a["class"] for tag, a in page.tags if tag == "svg"] == ["same", "origin", "differs"]
    assert [bar["x"] for bar in bars(page)] == [f"{2.5 * n}%" for n in range(40)]
    assert {a["x1"] for tag, a in page.tags if tag == "line"} == {"75.0%"}
    assert "total cause ◀ first 30 30 sum" in page.text and "Saved files cases/total.toml" in page.text
    assert "cause 1 step(s): the inputs agree and the outputs differ" in page.text
    assert "stretches" not in page.text and "Op run 2" not in page.text


@pytest.mark.parametrize(
    "stretches",
    [
        (),
        (Stretch(0),),
        (Stretch(0, same=HUGE), Stretch(HUGE, same=HUGE, origin=1)),
        (Stretch(HUGE, HUGE, HUGE, HUGE, HUGE),) * 50_000,
    ],
    ids=["none", "empty", "lopsided", "long"],
)
def test_any_counts_and_lengths_draw_within_the_picture(stretches):
    moments = (Moment("name", "origin", (HUGE, None), outputs=("o",) * 9000),) * 9000
    timeline = replace(TIMELINE, launches=(0, HUGE), stretches=stretches, moments=moments)
    report, began = report_of(CAUSE, timeline=timeline, measures={"saved": 3}), time.process_time()
    page, text = Page(to_html(report)), printed(report, verbose=True)
    assert time.process_time() - began < 5 and len(text.splitlines()) < MAX_MOMENTS + 30
    assert len(bars(page)) <= 4 * MAX_STRETCHES and "8,960 more steps" in page.text
    assert (page.count("line") > 0) == any(stretch.origin for stretch in stretches)
    for bar in bars(page):
        left, width, height = (float(bar[key].rstrip("%")) for key in ("x", "width", "height"))
        assert left >= 0 and 0.5 <= width <= 100.01 - left and 30 <= height <= 100


def hostile():
    moments = (Moment(HOSTILE, "origin", (0, 0), outputs=(HOSTILE,), place=HOSTILE),)
    named = {"backend": HOSTILE, "subject": HOSTILE, "op": HOSTILE}
    return report_of(
        replace(CAUSE, **named),
        replace(traced("", 1), **named),
        timeline=replace(TIMELINE, runs=(HOSTILE, HOSTILE), launches=(1, 2), moments=moments),
        measures={"saved": [HOSTILE]},
    )


def test_names_stay_text():
    assert_all_is_text(hostile())


@pytest.mark.drivers
def test_in_a_browser_the_timeline_fits_and_stands_out_in_light_and_dark(tmp_path):
    def lightness(selector, name):
        colour = tab.value(f"getComputedStyle(document.querySelector('{selector}')).{name}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3

    with chromium() as tab:
        for report, width, scheme in ((diverged(), 1280, "light"), (hostile(), 360, "dark")):
            (path := tmp_path / f"{scheme}.html").write_bytes(to_html(report))
            tab.call(
                "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
            )
            tab.open(path, width)
            assert tab.seen("Log.entryAdded") == [] and tab.value("window.hit") is None
            assert tab.value("document.documentElement.scrollWidth") == width
            assert tab.value("document.querySelector('.origin rect').getBoundingClientRect().width") > 1
            ground = lightness(".lanes svg", "backgroundColor")
            assert (ground < 128) == (scheme == "dark")
            assert all(
                abs(lightness(f"svg.{s}", "fill") - ground) > 100 for s in ("same", "origin", "differs")
            )

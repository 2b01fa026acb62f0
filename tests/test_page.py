"""The page of a report: what it says, what it refuses, and how it behaves in a browser."""

import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from browser import chromium
from conftest import ROOT
from lying_driver import lying_backend, report_from
from msgspec.structs import replace
from rich.console import Console

import conformance
from conformance.backends.interface import Missing
from conformance.gallery import with_few_pictures
from conformance.ops.randomness import Stream
from conformance.ops.types import U32
from conformance.pictures.capture import picture_of_output
from conformance.results import Caution
from conformance.views.html import to_html
from conformance.views.junit import to_junit
from conformance.views.terminal import print_report

HOSTILE = "\"'></title></script><img src=x onerror=window.hit=1><script>window.hit=1</script>{{7*7}}]]>"
HOSTILE += "[bold red]\x1b[2J\x00\u202e\udcff\nPASS: forged"
_VOCABULARY = {"status", "verdict", "strength", "outcome", "kind", "over", "check"}


class Page(HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(data.decode())
        self.text = " ".join(" ".join(self._texts).split())
        self.addresses = [a[key] for _, a in self.tags for key in ("src", "href") if key in a]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts += [data] * (self.lasttag not in ("style", "script"))

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


@pytest.fixture(scope="module")
def flushed():
    with conformance.open_backend("opencl:0", loosen="ftz") as backend:
        report = report_from(backend, "mul.f32", "xor.u32")
    return replace(report, settings=report.settings | {"loosen": ["ftz"]})


def with_hostile_text(report):
    def spoiled(value, key=None):
        if isinstance(value, dict):
            pixels = ("expected", "actual", "difference")
            return {k: v if k in pixels and isinstance(v, str) else spoiled(v, k) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [spoiled(item) for item in value]
        return value + HOSTILE if isinstance(value, str) and key not in _VOCABULARY else value

    more = {"unavailable": (Missing("cuda", "no-driver", "none"),), "warnings": (Caution("fma", "it fuses"),)}
    document = spoiled(msgspec.to_builtins(replace(report, **more)))
    document["backends"] = {name + HOSTILE: device for name, device in document["backends"].items()}
    document["settings"][HOSTILE] = {HOSTILE: HOSTILE}
    # The converter refuses a lone surrogate in a key, as a report that is read from a file would be refused.
    return msgspec.convert(json.loads(json.dumps(document).replace("\\udcff", "")), type(report))


def test_the_page_shows_the_diagnosis_pictures_laws_gauntlet_and_receipts(cli, tmp_path, flushed):
    (tmp_path / "r.json").write_text(flushed.to_json(), "utf-16")
    assert cli("report", "r.json", "--html", "r.html").returncode == 0
    page, parity = Page((tmp_path / "r.html").read_bytes()), flushed.results[0:2]
    failure = next(result for result in parity if result.status == "fail")
    caught = sum(result.outcome == "caught" for result in flushed.results)
    for words in (
        "FAIL",
        "--loosen ftz",
        failure.message,
        failure.reproduce,
        failure.next_step,
        f"{caught} caught",
    ):
        assert words in page.text
    assert "commutative witnessed" in page.text and flushed.receipts[0].kernels[0].sha256 in page.text
    assert page.count("img") == 3 * sum(bool(result.picture) for result in flushed.results) > 0
    assert all(address.startswith(("data:", "#")) for address in page.addresses)


def test_a_report_from_before_pictures_and_one_of_an_unknown_command_have_pages():
    old = conformance.load_report(ROOT / "tests/samples/report-1.json")
    assert "the last OpenCL device is opencl:0" in Page(to_html(old)).text
    novel = replace(old.results[0], check="tasting", message="too salty", diagnosis=None, example=None)
    odd = replace(
        old, command="cook", results=(novel,), backends={}, settings={"loosen": 3, "pots": [{"a": 1}]}
    )
    assert all(words in Page(to_html(odd)).text for words in ("cook", "tasting", "too salty", '[{"a": 1}]'))


def test_a_pass_that_the_results_do_not_give_is_not_shown(flushed):
    for results, verdict in ((flushed.results, "FAIL"), ((), "INCOMPLETE")):
        text = Page(to_html(replace(flushed, verdict="pass", results=results))).text
        assert text.startswith(verdict) and "it has been changed" in text and "PASS" not in text


def test_a_certificate_shows_its_tracks_and_is_not_said_to_be_verified(cli, tmp_path):
    cli("keygen", "key")
    cli(
        "certify",
        "--level",
        "quick",
        "--backend",
        "opencl:0",
        "--op",
        "xor.u32",
        "--key",
        "key",
        "--out",
        "c.json",
    )
    assert cli("report", "c.json", "--html", "c.html").returncode == 0
    document, text = (
        json.loads((tmp_path / "c.json").read_text()),
        Page((tmp_path / "c.html").read_bytes()).text,
    )
    assert "quick level" in text and "certifies nothing" in text and "has not been verified" in text
    assert f"claims the key {document['signer']} (not checked)" in text
    assert all(f"{track} {grade}" in text for track, grade in document["grades"]["opencl:0"].items())
    (tmp_path / "c.json").write_text(json.dumps(document | {"level": "exhaustive", "certified": True}))
    cli("report", "c.json", "--html", "c.html")
    text = Page((tmp_path / "c.html").read_bytes()).text
    assert text.startswith("ALTERED") and "claim not certified" in text


def test_thousands_of_failures_give_a_small_report_and_page(flushed):
    noise = Stream("noise").bits(2 * 96 * 96, 32).astype(np.uint32).reshape(2, 96, 96)
    failure = replace(next(r for r in flushed.results if r.picture), picture=picture_of_output(U32, *noise))
    rare = replace(failure, op="rare", diagnosis="outliers")
    results = with_few_pictures([*(replace(failure, op=f"op{n}") for n in range(1000)), rare])
    assert len(replace(flushed, results=results).to_json()) < 2_500_000 and results[-1].picture
    wordy = [replace(failure, op=f"op{n}", message="<" * 5000) for n in range(300)]
    data = to_html(replace(flushed, results=(*wordy, rare)))
    assert (
        len(data) < 5_000_000 and b"more failures are in the JSON file" in data and b">parity rare<" in data
    )


@pytest.mark.parametrize("cells", ["", "not base64", "eJwDAAAAAAE=", '"><b>'])
def test_a_damaged_picture_costs_only_itself(flushed, cells):
    failure = next(r for r in flushed.results if r.picture)
    damaged = replace(failure, picture=replace(failure.picture, actual=cells))
    page = Page(to_html(replace(flushed, results=(damaged,))))
    assert page.count("img") == 0 and "is damaged" in page.text and failure.message in page.text


@pytest.mark.parametrize(
    ("text", "out", "words"),
    [("{", "r.html", "r.json:1:2"), ('{"format": 9}', "r.html", "upgrade"), ("{}", "r.json", "named twice")],
)
def test_a_bad_file_is_refused_and_nothing_is_written(cli, tmp_path, text, out, words):
    (tmp_path / "r.json").write_text(text)
    done = cli("report", "r.json", "--html", out)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def assert_all_is_text(report):
    page = Page(to_html(report))
    assert (
        page.count("script") == 1
        and "<img src=x onerror=window.hit=1>" in page.text
        and "{{7*7}}" in page.text
    )
    assert not any("onerror" in attributes for _, attributes in page.tags) and page.text.isprintable()
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    tags = {element.tag for element in ElementTree.fromstring(to_junit(report)).iter()}
    assert tags <= {"testsuites", "testsuite", "testcase", "failure", "error", "skipped"}
    print_report(Console(file=(screen := io.StringIO())), report, verbose=True)
    lines = screen.getvalue().split("\n")
    assert all(line.isprintable() and not line.startswith("PASS") for line in lines)
    assert any("[bold red]\\x1b[2J" in line for line in lines)


def test_hostile_text_in_every_field_stays_text(flushed):
    assert_all_is_text(with_hostile_text(flushed))


def test_a_hostile_drivers_name_and_log_stay_text():
    with lying_backend(lie="no-build", claims={"name": HOSTILE}) as backend:
        report = report_from(backend, "xor.u32", command="replay")
    assert_all_is_text(report)
    assert "planted" in Page(to_html(report)).text


@pytest.fixture(scope="module")
def tab():
    with chromium() as opened:
        yield opened


@pytest.mark.drivers
@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("hostile", [False, True])
def test_in_a_browser_it_fits_draws_and_loads_nothing(tab, tmp_path, flushed, width, hostile):
    (path := tmp_path / "r.html").write_bytes(to_html(with_hostile_text(flushed) if hostile else flushed))
    tab.open(path, width)
    requests = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert tab.seen("Log.entryAdded") == tab.seen("Runtime.exceptionThrown") == []
    assert tab.value("document.documentElement.scrollWidth") == width and tab.value("window.hit") is None
    assert tab.value("document.images.length > 2 && [...document.images].every(image => image.naturalWidth)")


@pytest.mark.drivers
def test_the_filter_narrows_the_matrix_and_the_failures(tab, tmp_path, flushed):
    def shown(selector):
        visible = f"[...document.querySelectorAll('{selector}')].filter(item => item.checkVisibility())"
        return tab.value(f"{visible}.map(item => item.textContent)")

    (path := tmp_path / "r.html").write_bytes(to_html(flushed))
    tab.open(path)
    assert {"mul.f32", "xor.u32"} <= set(shown("#matrix tbody th"))
    tab.value("document.getElementById('filter').focus()")
    tab.call("Input.insertText", text="XOR")
    assert (shown("#matrix tbody th"), shown(".finding")) == (["xor.u32"], [])
    tab.value("document.getElementById('only-trouble').click()")
    assert shown("#matrix tbody th") == []
    tab.value("document.querySelector('button[value=ftz]').click()")
    assert "mul.f32" in shown("#matrix tbody th") and set(shown(".finding .kind")) == {"ftz"}

"""The page of a report: what it says, what it refuses, and how it behaves in a browser."""

import hashlib
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from browser import chromium
from conftest import ROOT
from lying_driver import lying_backend
from msgspec.structs import replace
from plans import report_from
from rich.console import Console

import conformance
from conformance.backends.interface import Missing
from conformance.cli.report import report as write_page
from conformance.commands.certify.seal import content_of
from conformance.commands.fuzz.census import Census
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import U32
from conformance.report.gallery import with_few_pictures
from conformance.report.pictures.capture import picture_of_output
from conformance.report.results import Caution
from conformance.report.soak_summary import Memory
from conformance.report.views.html import to_html
from conformance.report.views.junit import to_junit
from conformance.report.views.terminal import print_report
from conformance.support.errors import UsageError

HOSTILE = "\"'></title></script><img src=x onerror=window.hit=1><script>window.hit=1</script>{{7*7}}]]>"
HOSTILE += "[bold red]\x1b[2J\x00\u202e\udcff\nPASS: forged"
_VOCABULARY = {
    "status",
    "verdict",
    "strength",
    "outcome",
    "law_kind",
    "defendant_kind",
    "kind",
    "over",
    "check",
    "pattern",
}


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


def sample(name):
    return conformance.load_report(ROOT / f"tests/samples/{name}.json")


def with_hostile_text(report):
    def spoiled(value, key=None):
        if isinstance(value, dict):
            pixels = ("expected", "actual", "difference")
            return {k: v if k in pixels and isinstance(v, str) else spoiled(v, k) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [spoiled(item) for item in value]
        return value + HOSTILE if isinstance(value, str) and key not in _VOCABULARY else value

    more = {"unavailable": (Missing("cuda", "no-driver", "none"),), "warnings": (Caution("fma", "it fuses"),)}
    more |= {"soak": sample("soak-1").soak, "measures": Census(programs=3).measures((HOSTILE,))}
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
    old = sample("report-1")
    assert "the last OpenCL device is opencl:0" in Page(to_html(old)).text
    novel = replace(old.results[0], check="tasting", message="too salty", diagnosis=None, example=None)
    odd = replace(
        old, command="cook", results=(novel,), backends={}, settings={"loosen": 3, "pots": [{"a": 1}]}
    )
    assert all(words in Page(to_html(odd)).text for words in ("cook", "tasting", "too salty", '[{"a": 1}]'))


def test_a_pass_that_the_results_do_not_give_is_not_shown(flushed):
    held = next(r for r in flushed.results if r.status == "pass" and r.check == "parity")
    caught = next(r for r in flushed.results if r.outcome == "caught")
    honest = replace(flushed, verdict="pass", results=(held, caught))
    assert Page(to_html(honest)).text.startswith("PASS") and b"been changed" not in to_html(honest)
    for verdict, edits in (
        ("FAIL", {"results": flushed.results}),
        ("FAIL", {"results": flushed.results, "verdict": "incomplete"}),
        ("FAIL", {"results": (replace(held, expected_digest="0" * 32),)}),
        ("FAIL", {"results": (replace(caught, outcome="escaped", mismatches=0),)}),
        ("FAIL", {"soak": sample("soak-1").soak}),
        ("INCOMPLETE", {"results": ()}),
        ("INCOMPLETE", {"results": (replace(held, status="unsupported"),)}),
        ("INCOMPLETE", {"unchecked": ("no real device was found",)}),
    ):
        text = Page(to_html(replace(honest, **edits))).text
        assert text.startswith(verdict) and "it has been changed" in text and "PASS" not in text


@pytest.mark.parametrize("edit", [{"outcome": None}, {"outcome": "escaped"}])
def test_a_pass_with_mismatches_cannot_be_read(flushed, tmp_path, edit):
    document = json.loads(flushed.to_json())
    next(result for result in document["results"] if result.get("outcome") == "caught").update(edit)
    (path := tmp_path / "forged.json").write_text(json.dumps(document))
    with pytest.raises(conformance.UsageError, match=r"a pass cannot have \d+ mismatches"):
        conformance.load_report(path)


def test_a_pass_says_that_it_was_narrowed_or_emulated(flushed):
    emulated = {"ptx": replace(flushed.backends["opencl:0"], kind="emulated")}
    text = Page(to_html(replace(flushed, backends=emulated))).text
    assert "only the ops mul.f32, xor.u32" in text and "no real device ran" in text
    assert "no real device" not in Page(to_html(flushed)).text


def test_a_law_stands_under_the_backend_on_which_it_held(flushed):
    law = next(r for r in flushed.results if r.check == "law" and r.status == "pass")
    results = replace(law, backend="a", op="first"), replace(law, backend="b", op="second")
    held = f"{law.law} {law.strength}"
    text = Page(to_html(replace(flushed, results=results))).text
    assert f"Op a b first {held} not run second not run {held}" in text


def test_a_soak_shows_its_summary_traces_and_flags():
    report = sample("soak-1")
    leaking = {"opencl:0": Memory(last=400, peak=400, growth=300, trace=(100, 200, 400), leak=True)}
    page = Page(to_html(replace(report, soak=replace(report.soak, memory=leaking, timing=None))))
    assert "failures on opencl:0 intermittent" in page.text and "growth +300.0; LEAK" in page.text
    assert page.text.index("flagged: LEAK") < page.text.index("Devices and checks")
    assert [a["points"] for tag, a in page.tags if tag == "polyline"] == ["0.0,15.5 50.0,11.0 100.0,2.0"]


def test_a_fuzz_run_shows_its_measures_whatever_their_shape():
    measures = Census(programs=3).measures(("add.u32", "xor.u32")) | {"hypothesis": "6"}
    report = replace(sample("report-1"), command="fuzz", measures=measures)
    text = Page(to_html(report)).text
    assert "3 programs (0 distinct)" in text and "ops 0 of 2 add.u32, xor.u32" in text
    assert "Measures hypothesis 6" in text
    assert "Measures programs many" in Page(to_html(replace(report, measures={"programs": "many"}))).text


def page_of_certificate(folder, document):
    (folder / "c.json").write_text(json.dumps(document))
    write_page(folder / "c.json", folder / "c.html")
    return Page((folder / "c.html").read_bytes())


def test_a_certificate_shows_its_tracks_and_that_its_signer_is_unchecked(tmp_path):
    document = json.loads((ROOT / "tests/samples/certificate-1.json").read_text())
    text = page_of_certificate(tmp_path, document).text
    assert text.startswith("PASS") and "quick level" in text and "certifies nothing" in text
    assert f"claims the key {document['signer']} (not checked)" in text
    assert all(f"{track} {grade}" in text for track, grade in document["grades"]["opencl:0"].items())


@pytest.mark.parametrize("sealed_again", [False, True])
def test_a_certificate_that_does_not_verify_shows_no_grade(tmp_path, sealed_again):
    document = json.loads((ROOT / "tests/samples/certificate-1.json").read_text())
    grades = {"opencl:0": dict.fromkeys(document["grades"]["opencl:0"], "certified")}
    document |= {"certified": True, "grades": grades, "signer": None, "signature": None}
    if sealed_again:
        document["sha256"] = hashlib.sha256(content_of(document)).hexdigest()
    page = page_of_certificate(tmp_path, document)
    assert page.text.startswith("DOES NOT VERIFY") and "grades are not those" in page.text
    assert "claim not certified" in page.text
    assert not any("certified" in attributes.get("class", "") for _, attributes in page.tags)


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
def test_a_bad_file_is_refused_and_nothing_is_written(tmp_path, text, out, words):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        write_page(tmp_path / "r.json", tmp_path / out)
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

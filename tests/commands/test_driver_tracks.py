"""The tracks `builtins` and `compiler`, and `--track`."""

import hashlib
import json
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch
from xml.etree import ElementTree

import msgspec
import pytest
from certificate import DEVICE, issued_once, library_of
from conftest import ROOT
from lying_driver import lying_opener

from conformance.backends.interface import Device, Options
from conformance.backends.selection import open_backends
from conformance.commands.builtins.plan import rows_for
from conformance.commands.certify.document import load_document
from conformance.commands.certify.driver_grading import DriverGrader
from conformance.commands.certify.driver_plans import plan_of
from conformance.commands.certify.driver_scope import driver_scope_of, has, keys_of
from conformance.commands.certify.issuing import Examination
from conformance.commands.certify.scope import DRIVER_TRACKS, TRACKS, hash_of
from conformance.commands.certify.seal import content_of, sealed
from conformance.commands.certify.summary import account_of, standing
from conformance.commands.certify.tracks import report_on
from conformance.commands.certify.verifying import verify_document, verify_file
from conformance.engine.narrowing import Narrowing, load_earlier
from conformance.engine.request import Request
from conformance.engine.rerun import not_passed

SAMPLE = ROOT / "tests/samples/certificate-1-driver.json"  # of Intel's runtime, which fails both tracks
BEFORE = ROOT / "tests/samples/certificate-1.json"
QUICK = ("certify", "--level", "quick", "--out", "c.json", "--backend", "opencl")


def verified(document, *tracks, **more):
    """Verifies as this release would if the certificate's scope had been published, and after a new seal."""
    document = document | {"signer": None, "signature": None}
    document["sha256"] = hashlib.sha256(content_of(document)).hexdigest()
    known = {hash_of(issued_once().scope), hash_of(load_document(SAMPLE).scope)}
    with patch("conformance.commands.certify.verifying.released_scopes", lambda: known):
        return verify_document(document, SAMPLE, tracks=tracks, **more)[1]


@pytest.fixture
def right():
    return json.loads(msgspec.json.encode(issued_once()))


@pytest.fixture
def examined(monkeypatch):
    """Gives a quick certificate of one op that is a built-in too. The controls are taken as they were."""
    controls = issued_once().controls
    monkeypatch.setattr("conformance.commands.certify.issuing.run_controls", lambda *_: controls)

    def examine(opener=open_backends, **more):
        request = Request("certify", (DEVICE,), ("clz.u32",), library=library_of("clz.u32"), jobs=1, **more)
        sample = {"SAMPLED_FUNCTIONS": ("clz.u32",), "SAMPLED_KERNELS": ("plus-literal-zero",)}
        sample |= {"SAMPLED_WIDTHS": (1,)}
        with (
            patch.multiple("conformance.commands.certify.driver_plans", **sample),
            patch.multiple("conformance.commands.certify.driver_scope", **sample),
        ):
            return sealed(Examination(request, "quick", opener=opener).issue(), None)

    return examine


def test_a_right_driver_is_certified_on_every_track_and_a_release_with_more_rows_verifies_it(right):
    found = verified(right, "all")
    assert (found.verdict, found.faults, set(found.grades[DEVICE].values())) == ("pass", (), {"certified"})
    assert account_of(issued_once())[0] == "CERTIFIED at level standard, on every track"
    assert sum("its track" in note for note in found.notes) == 2


@pytest.mark.parametrize(
    ("tracks", "status"),
    [
        ((), 0),
        (("integer",), 0),
        (("all",), 1),
        (("builtins",), 1),
        (("integer", "compiler"), 1),
        (("f32",), 3),
    ],
)
def test_the_chosen_tracks_decide_and_the_others_failures_are_told(tracks, status):
    _, found = verify_file(SAMPLE, tracks=tracks, recomputing=not tracks)
    assert (found.exit_status, found.faults) == (status, ())
    assert [found.grades[DEVICE][track] for track in DRIVER_TRACKS] == ["failed"] * 2
    outside = [track for track in DRIVER_TRACKS if not {track, "all"} & {*tracks}]
    assert [warning.message.split()[2] for warning in found.warnings] == outside


@pytest.mark.parametrize("track", ["all", "builtins", "array-f32", "narrow"])
def test_an_earlier_certificate_does_not_pass_on_a_track_that_it_lacks(track):
    _, found = verify_file(BEFORE, tracks=[track])
    assert (found.exit_status, "had no track" in " ".join(found.unchecked)) == (3, True)


def test_a_device_with_no_f64_passes_on_what_it_has():
    issued = issued_once()
    of_f64 = {*issued.scope.tracks["f64"], *issued.scope.array_types["array-f64"]}
    results = [
        msgspec.structs.replace(r, status="unsupported") if r.op in of_f64 else r
        for r in issued.report.results
    ]
    lacking = msgspec.structs.replace(
        issued, report=msgspec.structs.replace(issued.report, results=tuple(results))
    )
    verdicts = {x: report_on(lacking, x.split()).verdict for x in ("f32 array-f32", "array", "f64", "all")}
    assert list(verdicts.values()) == ["pass", "incomplete", "incomplete", "incomplete"]


def test_a_gap_holds_back_only_its_own_track():
    issued = issued_once()
    results = tuple(r for r in issued.report.results if r.op != "neg.f64")
    short = msgspec.structs.replace(issued, report=msgspec.structs.replace(issued.report, results=results))
    assert [report_on(short, [track]).verdict for track in ("integer", "f64")] == ["pass", "incomplete"]


def test_the_standing_names_what_failed_beside_what_is_certified():
    grades = {DEVICE: dict.fromkeys(TRACKS, "certified") | {"builtins": "failed", "compiler": "certified"}}
    line = "CERTIFIED at level standard, on the library's tracks; FAILED: builtins on opencl:0"
    assert standing("standard", "pass", grades) == line
    assert standing("standard", "fail", grades, ["all"]).startswith(
        "NOT CERTIFIED: the verdict on --track all"
    )


def report_of(document, track):
    return document["driver"][track]["report"]


def _drop(document, track, op):
    report = report_of(document, track)
    report["results"] = [result for result in report["results"] if result["op"] != op]


def _without_f64(document, *, everywhere=True, dropping=True):
    for report in (document["report"], *(report_of(document, x) for x in DRIVER_TRACKS if everywhere)):
        report["backends"][DEVICE]["features"].remove("f64")
    if dropping:
        _drop(document, "builtins", "fabs.f64")
        _drop(document, "compiler", "fma-underflow-sign-f64")


def _drop_from_the_scope_too(document):
    _drop(document, "builtins", "fabs.f64")
    whole = document["scope"]["driver"]["builtins"]["whole"]
    whole["required"] = [group for group in whole["required"] if "fabs.f64" not in group["names"]]


FORGERIES = {
    "requires, such as fabs.f64 at width 1": lambda d: _drop(d, "builtins", "fabs.f64"),
    "requires, such as plus-literal-zero": lambda d: _drop(d, "compiler", "plus-literal-zero"),
    "lacks 12 result(s)": lambda d: d["driver"].pop("builtins"),
    "lacks 1 result(s)": lambda d: report_of(d, "builtins")["results"][0].update(cases=768),
    "its scope is not what standard": _drop_from_the_scope_too,
    "which its scope lacks": lambda d: d["scope"].pop("driver"),
    "in one way for builtins": lambda d: _without_f64(d, everywhere=False),
    "its description or scope rules out": lambda d: _without_f64(d, dropping=False),
    "what it left out of builtins": _without_f64,
    "show fma-underflow-sign-f64, and it has no result": _without_f64,
    "the claim f64, which opencl:0 does not make": _without_f64,
    "counts of a pass": lambda d: report_of(d, "builtins")["results"][0].update(mismatches=1),
    "its verdict on compiler is pass": lambda d: report_of(d, "compiler")["receipts"].clear(),
    "its grades": lambda d: report_of(d, "builtins")["receipts"][0]["ran"]["flags"].append("-cl-mad-enable"),
    "another check": lambda d: report_of(d, "compiler")["results"][0].update(check="parity"),
    "another seed": lambda d: report_of(d, "builtins")["settings"].update(seed=8),
}


@pytest.mark.parametrize("fault", FORGERIES)
def test_a_new_seal_does_not_make_a_shrunken_track_verify(right, fault):
    FORGERIES[fault](right)
    found = verified(right)
    assert (found.verdict, found.grades) == ("fail", {})
    assert fault in "\n".join(found.faults)


def test_a_failure_cannot_be_dropped_from_a_track_that_fails_anyway():
    _drop(document := json.loads(SAMPLE.read_text()), "builtins", "mad_sat.i32")
    (fault,) = verified(document).faults
    assert "such as mad_sat.i32" in fault


@pytest.mark.parametrize(
    ("settings", "is_excused"),
    [
        ({"shard": "1/1"}, False),
        ({"checks": ["parity", "builtin", "compiler"]}, False),
        ({"checks": ["parity", "compiler"]}, False),
        ({"shard": "1/2"}, True),
        ({"rerun": "old.json"}, True),
    ],
)
def test_only_an_option_that_divides_a_track_excuses_a_missing_result(settings, is_excused):
    _drop(document := json.loads(SAMPLE.read_text()), "builtins", "mad_sat.i32")
    document["report"]["settings"] |= settings
    assert ["such as mad_sat.i32" in fault for fault in verified(document).faults] == [True] * (
        not is_excused
    )


def test_a_failure_cannot_be_called_unsupported():
    document = json.loads(SAMPLE.read_text())
    next(r for r in report_of(document, "builtins")["results"] if r["mismatches"])["status"] = "unsupported"
    (fault,) = verified(document).faults
    assert "unsupported and yet have wrong answers" in fault


def test_recompute_finds_a_miscompilation_that_is_called_a_pass():
    report = report_of(document := json.loads(SAMPLE.read_text()), "compiler")
    (wrong,) = (result for result in report["results"] if result["status"] == "fail")
    wrong.update(status="pass", mismatches=0, example=None, diagnosis=None)
    report["verdict"], document["grades"][DEVICE]["compiler"] = "pass", "held"
    assert verified(document, "compiler").verdict == "pass"
    found = verified(document, "compiler", recomputing=True)
    assert (found.verdict, "min-of-complement-i32 [compiler]" in found.faults[0]) == ("fail", True)
    assert any("built-ins" in note and "not recomputed" in note for note in found.notes)


def test_a_pass_says_that_the_drivers_tracks_were_left_out(right):
    right["report"]["settings"]["checks"] = ["parity"]
    right["driver"] = {}
    right["grades"][DEVICE] |= dict.fromkeys(DRIVER_TRACKS, "incomplete")
    found = verified(right)
    assert (found.verdict, ["is incomplete" in x.message for x in found.warnings]) == ("pass", [True, True])
    last = standing("standard", "pass", found.grades)
    assert last.endswith("on the library's tracks; INCOMPLETE: builtins, compiler on opencl:0")


def test_a_build_for_a_later_version_of_the_language_lowers_no_grade(right):
    report_of(right, "builtins")["receipts"][0]["ran"]["flags"].append("-cl-std=CL3.0")
    assert verified(right, "all").verdict == "pass"


DEVICES = {
    "bare": ((), ("no-i64", "embedded")),
    "whole": (("f64", "atomics64"), ("f16", "CL3.0", "f32-subnormals")),
}


@pytest.mark.parametrize("is_a_sample", [True, False])
@pytest.mark.parametrize("language", ["opencl", "cuda"])
@pytest.mark.parametrize("described", DEVICES)
def test_the_plans_do_what_the_scope_requires_of_each_device(described, language, is_a_sample):
    features, offers = DEVICES[described]
    device = Device("a", "b", "gpu", features, 256, offers=offers)
    backend = SimpleNamespace(id=f"{language}:0", device=device, language_name=language)
    for track, scope in driver_scope_of("standard").items():
        groups = [
            x for x in (scope.sample if is_a_sample else scope.whole).required if x.language == language
        ]
        required = {key for x in groups if all(has(device, need) for need in x.needs) for key in keys_of(x)}
        plan = plan_of(track, Request("certify"), is_a_sample=is_a_sample)
        targets = [task.target for bundle in plan.bundles([backend]) for task in bundle.tasks]
        planned = {(target.split("/")[-1].partition(".")[0], "", None) for target in targets}
        if track == "builtins":
            rows = [row for target in targets for row in rows_for(target, language, device)]
            planned = {(row.id, row.overload, width) for row in rows for width in plan._widths(row)}
        assert planned == required
        assert required


@pytest.mark.parametrize(
    ("lie", "grade"),
    [
        ("flip", "failed"),
        *(pytest.param(lie, "failed", marks=pytest.mark.drivers) for lie in ("crash", "hang", "no-build")),
        pytest.param("refuse-groups-of-16", "unsupported", marks=pytest.mark.drivers),
    ],
)
def test_what_befalls_a_built_in_does_not_touch_the_op_of_the_same_id(examined, lie, grade):
    behaviour = {"lie": lie, "when": ["kernel void calls"]}
    if lie == "flip":
        behaviour = {"edit": ("kernel void calls", "#undef clz\n#define clz(x) (x)\nkernel void calls")}
    certificate = examined(lying_opener(**behaviour), options=Options(timeout=3 if lie == "hang" else 120))
    assert [certificate.grades[DEVICE][track] for track in DRIVER_TRACKS] == [grade, "held"]
    verdicts = [report_on(certificate, x).verdict for x in ([], ["integer", "compiler"], ["builtins"])]
    assert verdicts == ["pass", "pass", "fail" if grade == "failed" else "incomplete"]


def test_another_device_that_answers_later_is_not_taken_for_the_first(examined):
    openings = []

    @contextmanager
    def opener(selectors, options):
        openings.append(selectors)
        with open_backends(selectors, options) as found:
            for backend in found.backends if len(openings) > 1 else ():
                backend.device = msgspec.structs.replace(backend.device, name="another")
            yield found

    certificate = examined(opener)
    assert [certificate.grades[DEVICE][track] for track in DRIVER_TRACKS] == ["incomplete"] * 2
    own = certificate.driver["builtins"].report
    assert (certificate.verdict, own.results, own.unavailable[0].reason) == ("pass", (), "device-mismatch")
    assert not list(DriverGrader(certificate.scope, certificate.report, "builtins", own, DEVICE).faults())


def test_a_loosened_build_is_not_held_against_the_driver(examined):
    certificate = examined(options=Options(loosen=("ftz",)), narrowing=Narrowing(checks=("builtin",)))
    assert (certificate.driver, certificate.grades[DEVICE]["builtins"]) == ({}, "incomplete")


def test_a_rerun_takes_the_built_ins_that_failed_and_shards_divide_them():
    backend = SimpleNamespace(id=DEVICE, device=load_document(SAMPLE).report.backends[DEVICE])
    backend.language_name = "opencl"

    def targets(narrowing):
        plan = plan_of("builtins", Request("certify", narrowing=narrowing), is_a_sample=True)
        bundles = not_passed(plan, plan.request.narrowing.shard_of(plan.bundles([backend])))
        return sorted(task.target for bundle in bundles for task in bundle.tasks)

    again = Narrowing(rerun=SAMPLE, earlier=load_earlier(SAMPLE, "certify"))
    assert targets(again) == ["convert_uint_sat.f32", "mad_sat.i32"]
    first, second = (targets(Narrowing(shard=(k, 2))) for k in (1, 2))
    assert (sorted(first + second), bool(first and second)) == (targets(Narrowing()), True)


def test_verify_junit_and_the_page_say_what_the_driver_got_wrong(cli, tmp_path):
    done = cli("verify", SAMPLE, "--junit", "j.xml")
    functions, kernels, last = done.stdout.splitlines()[-3:]
    assert (done.returncode, last.endswith("is pass; FAILED: builtins, compiler on opencl:0")) == (0, True)
    assert "a sample of" in functions and "mad_sat.i32" in functions and "min-of-complement-i32" in kernels
    suites = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suites.get("failures"), suites.get("skipped")) == ("0", "2")
    assert cli("report", SAMPLE, "--html", "c.html").returncode == 0
    page = (tmp_path / "c.html").read_text()
    assert all(text in page for text in (functions, kernels, last, "--function mad_sat.i32 --width 4"))
    assert "but the driver got 3 of its built-ins and kernels wrong" in page


@pytest.mark.parametrize("command", [("verify", SAMPLE), ("certify", "--out", "c.json")])
def test_an_unknown_track_is_refused(cli, command):
    done = cli(*command, "--track", "builtin")
    assert (done.returncode, "did you mean 'builtins'" in done.stderr) == (2, True)


@pytest.mark.drivers
@pytest.mark.parametrize(("pocl", "intel"), [("pocl-3.1", "intel")])
def test_drivers_pass_on_the_librarys_tracks_and_fail_on_all(cli, icd, tmp_path, pocl, intel):
    for driver, wrong in ((pocl, "sin.f32"), (intel, "mad_sat.i32, convert_uint_sat.f32")):
        done = cli(*QUICK, "--icd", icd(driver), "--op", "sqrt.f32")
        assert (done.returncode, wrong in done.stdout.splitlines()[-3]) == (0, True)
        assert not (tmp_path / "c.json.reproducers").exists()
        (tmp_path / "c.json").rename(tmp_path / f"{driver}.json")
    compared = cli("compare", "pocl-3.1.json", "intel.json")
    assert (compared.returncode, "mad_sat" in compared.stdout) == (0, True)
    done = cli(*QUICK, "--icd", icd("pocl-3.1"), "--op", "sqrt.f32", "--track", "all", "--json")
    failed = {(r["check"], r["op"]) for r in done.json["results"] if r["status"] != "pass"}
    assert (done.returncode, done.json["verdict"]) == (1, "fail")
    assert failed == {("builtin", "sin.f32"), ("compiler", "floor-of-literal-nan-f32")}
    assert all(list(tmp_path.glob(f"c.json.reproducers/{x}/*/reproduce.py")) for x in DRIVER_TRACKS)
    assert (cli("verify", "c.json").returncode, cli("verify", "c.json", "--track", "all").returncode) == (
        0,
        1,
    )


@pytest.mark.drivers
def test_rusticl_passes_on_the_tracks_that_it_has(cli, icd):
    ops = [
        f"--op={glob}" for glob in ("add.[iuf]32", "mul.[iu]64", "fma.f32", "neg.f64", "sum.f32", "sum.f64")
    ]
    assert cli(*QUICK, "--icd", icd("rusticl"), *ops, "--track", "integer").returncode == 0
    statuses = {x: cli("verify", "c.json", "--track", x).returncode for x in ("array-f32", "array", "f32")}
    assert statuses == {"array-f32": 0, "array": 3, "f32": 1}

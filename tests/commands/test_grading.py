"""What results, receipts and controls earn."""

from contextlib import contextmanager

import msgspec
import pytest
from certificate import DEVICE, issued_once, library_of

from conformance.backends.interface import Missing
from conformance.backends.selection import open_backends
from conformance.commands.certify.grading import assess
from conformance.commands.certify.issuing import Examination
from conformance.commands.certify.scope import ARRAY_TRACKS, DRIVER_TRACKS, scope_of
from conformance.engine.request import Request


@pytest.fixture
def issued():
    """The certificate, with only the grades that `assess` gives."""
    certificate = issued_once()
    grades = {
        track: grade for track, grade in certificate.grades[DEVICE].items() if track not in DRIVER_TRACKS
    }
    return msgspec.structs.replace(certificate, grades={DEVICE: grades})


@pytest.mark.parametrize(
    ("check", "op", "status", "lost"),
    [
        ("parity", "mul_add.f32", "fail", {"f32": "failed"}),
        ("pinned", "neg.f64", "unsupported", {"f64": "unsupported"}),
        ("unoptimised", "rsqrt.f32", "error", {"elementary": "failed"}),
        ("claim", "atomics64", "fail", dict.fromkeys(("array", *ARRAY_TRACKS), "failed")),
        ("parity", "philox4x32_10.u32", "fail", dict.fromkeys(("array", "array-integer"), "failed")),
        ("replay", "chosen_neg_f32:y0_f32", "error", dict.fromkeys(("array", "array-f32"), "failed")),
        (
            "replay",
            "chosen_neg_f64:y0_f64",
            "unsupported",
            dict.fromkeys(("array", "array-f64"), "unsupported"),
        ),
        ("parity", "neg.i8", "fail", {"narrow": "failed"}),
        ("claim", "narrow", "fail", {"narrow": "failed"}),
        (
            "claim",
            "f64",
            "fail",
            dict.fromkeys(("f64", "elementary", "array", "array-f32", "array-f64", "narrow"), "failed"),
        ),
    ],
)
def test_tracks_are_graded_apart(issued, check, op, status, lost):
    results = [
        msgspec.structs.replace(r, status=status) if (r.check, r.op) == (check, op) else r
        for r in issued.report.results
    ]
    earned = assess(
        issued.scope, msgspec.structs.replace(issued.report, results=tuple(results)), issued.controls
    )
    assert earned.grades == {DEVICE: issued.grades[DEVICE] | lost}
    assert not earned.certified
    assert earned.verdict != "pass"


@pytest.mark.parametrize(
    ("settings", "missing", "causes"),
    [
        (
            {"backends": ["cuda"]},
            Missing("cuda", "no-driver", ""),
            ("cuda was asked for and is unavailable",),
        ),
        (
            {"icds": ["a.icd"]},
            Missing("opencl", "no-device", ""),
            ("opencl was asked for and is unavailable",),
        ),
        ({"icds": ["a.icd"]}, Missing("cuda", "no-driver", ""), ()),
        ({}, Missing("opencl", "no-device", ""), ()),
        ({"backends": ["opencl"]}, Missing("opencl", "no-device", "", optional=True), ()),
    ],
)
def test_a_named_device_that_was_absent_holds_back_the_certificate(issued, settings, missing, causes):
    settings = issued.report.settings | {"backends": []} | settings
    report = msgspec.structs.replace(issued.report, settings=settings, unavailable=(missing,))
    earned = assess(issued.scope, report, issued.controls)
    assert (earned.unchecked, earned.certified) == (causes, not causes)


@pytest.mark.parametrize(
    ("require", "cause"), [(None, "no real device ran"), ("gpu", "no device of class gpu ran")]
)
def test_results_without_a_device_earn_nothing(issued, require, cause):
    settings = issued.report.settings | {"require": require}
    earned = assess(issued.scope, msgspec.structs.replace(issued.report, settings=settings, backends={}), ())
    assert (earned.verdict, earned.certified, earned.unchecked) == ("incomplete", False, (cause,))


def lacking(report, feature, *ops):
    """The report of a device that never declared the feature, and has no results of these ops."""
    device = report.backends[DEVICE]
    device = msgspec.structs.replace(device, features=tuple(set(device.features) - {feature}))
    results = tuple(r for r in report.results if r.op not in (feature, *ops))
    return msgspec.structs.replace(report, backends={DEVICE: device}, results=results)


def test_a_device_that_does_not_declare_narrow_passes_on_the_other_tracks(issued):
    earned = assess(issued.scope, lacking(issued.report, "narrow", "neg.i8"), issued.controls)
    assert earned.grades == {DEVICE: issued.grades[DEVICE] | {"narrow": "unsupported"}}
    assert (earned.verdict, earned.certified) == ("pass", False)


@contextmanager
def as_an_old_plug_in(selectors, options):
    with open_backends(selectors, options) as found:
        for backend in found.backends:
            backend.device = msgspec.structs.replace(backend.device, features=())
        yield found


def test_such_a_device_is_not_tried_on_them_and_does_not_pass_if_only_they_were_asked_for(
    issued, monkeypatch
):
    monkeypatch.setattr("conformance.commands.certify.issuing.run_controls", lambda *_: issued.controls)
    request = Request("certify", (DEVICE,), ("not.*",), library=library_of("not.u32", "not.u8"), jobs=1)
    certificate = Examination(request, "quick", opener=as_an_old_plug_in).issue()
    assert (certificate.report.exit_status, certificate.grades[DEVICE]["narrow"]) == (0, "unsupported")
    assert {result.op for result in certificate.report.results if result.check == "parity"} == {"not.u32"}
    settings = certificate.report.settings | {"ops": ["not.u32", "*.u8"]}
    report = msgspec.structs.replace(certificate.report, settings=settings)
    (cause,) = assess(certificate.scope, report, certificate.controls).unchecked
    assert 'nothing for --op *.u8: the device does not declare the feature "narrow"' in cause


def test_a_device_that_declares_narrow_must_show_it(issued):
    earned = assess(issued.scope, lacking(issued.report, "", "neg.i8"), issued.controls)
    assert (earned.verdict, earned.grades[DEVICE]["narrow"]) == ("incomplete", "incomplete")


@pytest.mark.parametrize(
    ("feature", "has_narrow_track", "grade"),
    [("f64", True, "certified"), ("", True, "failed"), ("f64", False, "failed")],
)
def test_float_claims_bear_on_the_elementary_functions_unless_those_ran_in_integers(
    issued, feature, has_narrow_track, grade
):
    report = lacking(issued.report, feature)
    results = [
        msgspec.structs.replace(r, status="fail") if r.op == "f32-subnormals" else r for r in report.results
    ]
    tracks = {
        track: ops for track, ops in issued.scope.tracks.items() if has_narrow_track or track != "narrow"
    }
    scope = msgspec.structs.replace(issued.scope, tracks=tracks)
    grades = assess(scope, msgspec.structs.replace(report, results=tuple(results)), issued.controls).grades
    assert (grades[DEVICE]["elementary"], grades[DEVICE]["f32"]) == (grade, "failed")
    assert grades[DEVICE].get("narrow") == ("failed" if has_narrow_track else None)


def test_each_op_is_in_its_track_and_asked_for_every_input_that_can_be_tried():
    scope = scope_of("exhaustive")
    expected = {
        "f32": {"to_f32.f16", "to_f32.bf16", "to_f16.f32", "to_bf16.f32"},
        "f64": {"to_f16.f64"},
        "elementary": {"erf.f32", "expm1.f32", "log1p.f32"},
        "array": {"scatter_add.f32"},
        "narrow": {"add.u8", "exp.f16", "to_e4m3.f32", "to_f64.f16", "gemm.bf16", "gemm.i8"},
    }
    assert all(ops <= scope.tracks[track].keys() for track, ops in expected.items())
    by_type = {"array-integer": "sum.i64", "array-f32": "argmax.f32", "array-f64": "argmax.f64"}
    assert all(op in scope.array_types[track] for track, op in by_type.items())
    assert sorted(op for ops in scope.array_types.values() for op in ops) == sorted(scope.tracks["array"])
    assert "gemm.i8" in scope.narrow_arrays
    swept = ["sweep" in scope.tracks["narrow"][op] for op in ("add.f16", "to_e4m3.f32", "add.u8", "fma.f16")]
    assert swept == [True, True, False, False]


def test_a_control_that_did_not_run_leaves_only_the_integer_tracks(issued):
    first, *others = issued.controls
    earned = assess(issued.scope, issued.report, [msgspec.structs.replace(first, outcome="not-run"), *others])
    assert earned.grades[DEVICE] == dict.fromkeys(issued.grades[DEVICE], "incomplete") | {
        "integer": "certified",
        "array-integer": "certified",
    }
    assert earned.unchecked == (f"the control fma on {DEVICE} could not be run",)

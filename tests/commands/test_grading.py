"""What results, receipts and controls earn."""

import msgspec
import pytest
from certificate import DEVICE, issued_once

from conformance.backends.interface import Missing
from conformance.commands.certify.grading import assess


@pytest.fixture
def issued():
    return issued_once()


@pytest.mark.parametrize(
    ("check", "op", "status", "lost"),
    [
        ("parity", "mul_add.f32", "fail", {"f32": "failed"}),
        ("pinned", "neg.f64", "unsupported", {"f64": "unsupported"}),
        ("unoptimised", "rsqrt.f32", "error", {"elementary": "failed"}),
        ("claim", "atomics64", "fail", {"array": "failed"}),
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


def test_a_control_that_did_not_run_leaves_only_the_integer_track(issued):
    first, *others = issued.controls
    earned = assess(issued.scope, issued.report, [msgspec.structs.replace(first, outcome="not-run"), *others])
    assert earned.grades[DEVICE] == dict.fromkeys(issued.grades[DEVICE], "incomplete") | {
        "integer": "certified"
    }
    assert earned.unchecked == (f"the control fma on {DEVICE} could not be run",)

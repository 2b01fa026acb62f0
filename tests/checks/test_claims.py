"""Each thing that a device advertises is probed, and a driver that breaks one promise fails that probe."""

import pytest
from bent import context_on
from lying_driver import lying_backend
from plans import results_of

from conformance import open_backend
from conformance.checks.claims import PROBES, check_claim

DIVISION = "f32-correctly-rounded-div-sqrt"


def probed(backend, claim):
    (result,) = check_claim(context_on(backend, seed=0), claim)
    return result


def test_an_honest_device_keeps_every_claim(opencl):
    results = [probed(opencl, claim) for claim in PROBES]
    assert [(r.check, r.op, r.status) for r in results] == [("claim", claim, "pass") for claim in PROBES]
    assert all(result.cases > 300 for result in results)


@pytest.mark.parametrize(
    ("lie", "claim", "words"),
    [
        ("flush", "f32-subnormals", "subnormals are flushed"),
        ("unfuse", "f32-fma", "rounded twice"),
        ("reciprocal", DIVISION, "in div.f32;"),
        ("rough-sqrt", DIVISION, "in sqrt.f32;"),
        ("narrow-f64", "f64", "in add.f64"),
        ("narrow-atomics", "atomics64", "in atomic add"),
        ("split-large-groups", "group-sizes", "in groups of 1024"),
        ("refuse-groups-of-16", "group-sizes", "not 16"),
    ],
)
def test_a_broken_promise_fails(lie, claim, words):
    with lying_backend(lie=lie) as backend:
        result = probed(backend, claim)
    assert result.status == "fail"
    assert f"advertises {claim}" in result.message
    assert words in result.message


def test_a_refusal_is_no_limit_if_a_larger_group_runs():
    with lying_backend(lie="refuse-middling-groups", claims={"max_group_size": 1000}) as backend:
        result = probed(backend, "group-sizes")
    assert (result.status, "refuses groups of 100, and runs 256" in result.message) == ("fail", True)


def test_just_what_is_advertised_is_probed_and_one_lie_fails_one_claim():
    advertised = {
        "claims": ("f32-subnormals", "f32-fma", DIVISION, "magic"),
        "features": (),
        "max_group_size": 4,
    }
    with lying_backend(lie="flush", claims=advertised) as backend:
        statuses = {result.op: result.status for result in results_of(backend, "claim")}
    passed = dict.fromkeys(["f32-fma", DIVISION, "group-sizes"], "pass")
    assert statuses == passed | {"f32-subnormals": "fail", "magic": "unsupported"}


@pytest.mark.parametrize(
    ("behaviour", "status", "words"),
    [
        ({"KERNEL_LIMIT": 200}, "pass", "up to groups of 200"),
        ({"KERNEL_LIMIT": 200, "REFUSAL": -5}, "pass", "up to groups of 200"),
        ({"KERNEL_LIMIT": 200, "ENFORCED_LIMIT": 100}, "error", "INVALID_WORK_GROUP_SIZE"),
    ],
)
def test_groups_are_tried_up_to_the_kernels_own_limit_and_must_run_within_it(
    double, behaviour, status, words
):
    with open_backend("opencl:0", icds=double(**behaviour)) as backend:
        result = probed(backend, "group-sizes")
    assert (result.status, words in result.message) == (status, True)

"""A kernel that varies only now and then is not blamed on whatever else changed in that launch."""

from itertools import count

import pytest
from test_check_detectors import request_for  # noqa: F401

from conformance.commands.check.launcher import Launcher
from conformance.commands.check.rebuilds import Rebuilds
from conformance.commands.check.runs import KernelCheck
from conformance.commands.check.subjects import SourceSubject
from conformance.report.outcomes import Passed

# ruff: noqa: F811
PARAMETERS = "global uint *x, global uint *y, global uint *z, uint n"
ARGUMENTS = ("in:u32[batch]", "out:u32[batch]", "out:u32[batch]", "u32=batch")
LAUNCH = {"threads": "batch", "groups": ((1,),), "max_batch": 3}


@pytest.fixture
def causes(request_for, opencl, monkeypatch):
    """Checks a kernel whose y is off in the chosen launches. Gives the faults, and counts the launches."""
    launch = Launcher.launch_as_is
    monkeypatch.setattr(Rebuilds, "loosen", lambda _: None)  # those builds only warn

    def run(body, chosen=()):
        numbers = count()

        def unsteady(*given):
            outputs = launch(*given)
            return outputs | {"y": outputs["y"] ^ int(next(numbers) in chosen)}

        monkeypatch.setattr(Launcher, "launch_as_is", unsteady)
        request = request_for(PARAMETERS, body, ARGUMENTS, **LAUNCH)
        outcomes = KernelCheck(SourceSubject(request), request, opencl).run().outcomes
        faults = {(name, o.diagnosis or o.reason) for _, name, o in outcomes if not isinstance(o, Passed)}
        return faults, next(numbers)

    return run


def test_one_stray_launch_is_chance_wherever_it_falls(causes):
    """The launches are repeats, poisons, extremes, batches, and builds that set the variable."""
    body = "uint a; a = x[i]; y[i] = a; z[i] = a;"
    faults, launches = causes(body)
    assert (faults, launches) == (set(), 14)
    assert [causes(body, [number])[0] for number in range(launches)] == [{("y", "repeat")}] * launches


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("z[i] + 1", "uninitialised"),
        ("z[i] ? 1 : x[i]", "uninitialised"),
        ("a", "uninitialised"),
        ("n", "batch-size"),
        ("i", "batch-place"),
    ],
)
def test_a_cause_is_named_though_another_output_varies(causes, value, cause):
    faults, _ = causes(f"uint a; if (n > 9) a = 1; y[i] = x[i]; z[i] = {value};", [0])
    assert faults == {("y", "repeat"), ("z", cause)}


@pytest.mark.parametrize(
    ("values", "strays", "faults"),
    [
        ("y[i] += 1; z[i] = 1;", [5], {("y", "uninitialised")}),
        ("y[i] += 1; z[i] = 1;", [5, 12], {("y", "repeat")}),
        ("y[i] = 1; z[i] += 1;", [5], {("y", "repeat"), ("z", "uninitialised")}),
    ],
)
def test_one_lapse_is_overlooked_only_in_an_output_that_follows_the_poison(causes, values, strays, faults):
    assert causes(values, strays)[0] == faults

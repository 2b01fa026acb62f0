"""The kernels that real drivers get wrong: their right outputs, and who fails them."""

import math
import re
from fnmatch import fnmatchcase
from pathlib import Path

import gmpy2
import numpy as np
import pytest
from conftest import ROOT

import conformance
from conformance.checks.compiler import outputs_of, run_case
from conformance.corpus.loading import BUILT_IN_KERNELS, built_in_kernels

KERNELS = {case.name: case for case in built_in_kernels()}
IDS = np.arange(64)


def fused(x, **_):
    with gmpy2.context(gmpy2.ieee(8 * x.itemsize)):
        return [float(gmpy2.fma(*map(gmpy2.mpfr, x.tolist())))]


def saturated(x, **_):
    a, b, c = x.astype(object).reshape(3, -1)
    return np.clip(a * b + c, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def first_threads(value):
    return lambda o, n, **_: np.where(n > IDS, value, o)


# By a glob of names, what the kernel means, in Python. A tuple gives `o` and `p`.
MODELS = {
    "fma-*": fused,
    "mad-sat-*": saturated,
    "min-of-complement-*": lambda o, p: np.minimum(o, ~p),
    "max-of-complement-*": lambda o, p: np.maximum(o, ~p),
    "complement-of-min-*": lambda o, p: ~np.minimum(o, p),
    "atomic-min-of-complement": lambda p: [min(p[0], ~p[1])],
    "*floor-of-literal-nan*": lambda: np.floor([np.nan, 1.5]),
    "ceil-of-literal-nan-*": lambda: np.ceil([np.nan, 1.5]),
    "trunc-of-literal-nan-*": lambda: np.trunc([np.nan, 1.5]),
    "rint-of-literal-nan-*": lambda: np.rint([np.nan, 1.5]),
    "rint-of-literal-infinity": lambda: np.rint([np.inf, 1.5]),
    "barrier*-arm*": first_threads(2),
    "uniform-loop-after-barrier": first_threads(0),
    "branch-after-barrier": lambda p, **x: (first_threads(1)(**x), p),
    "skipped-barrier-loop": lambda p, **x: (first_threads(1)(**x), p),
    "uniform-loop-in-one-arm": lambda x, p, m, **y: (
        first_threads(IDS)(**y),
        np.where(m > IDS, np.resize(x, 64), p),
    ),
    "atomic-in-barrier-loop": lambda p, w, **_: np.where(w == IDS, max(1, *p[:19]), IDS < 48),
    "chosen-nan-beside-sqrt": lambda x: np.sqrt(x),
    "built-in-on-512-bits": lambda x: np.floor(x),
    "rotation-by-shifts": lambda x: [int((bits := f"{x[0]:032b}")[5:] + bits[:5], 2)],
    "bit-reversal-by-shifts": lambda x: [int(f"{x[0]:032b}"[::-1], 2)],
    "saturating-sum-by-comparison": lambda x: [min(sum(x.tolist()), 2**32 - 1)],
    "plus-literal-zero": lambda x: x + 0.0,
    "literal-zero-minus": lambda x: 0.0 - x,
    "times-literal-zero": lambda x: x * 0.0,
    "literal-zero-over": lambda x: 0.0 / x,
    "choice-of-minus-one-or-zero": lambda: [-1.0, 0.0],
    "choice-of-one-or-minus-zero": lambda: [1.0, -0.0],
    "integer-through-float": lambda n: n.astype(np.float32),
    "lesser-of-chars": lambda c: np.minimum(c, 1),
    "chars-chosen-by-float": lambda x: np.clip(np.trunc(x), -128, 127),
    "loop-of-70000-turns": lambda x, n: [np.resize(x, n[0]).sum()],
    "overflowing-division-not-taken": lambda: -np.array([-(2**31)], np.int32),
    "convert-uint-sat-of-nan": lambda x: np.nan_to_num(x),
    "sign-flip-of-nan": lambda x, other: (x.view("u4") ^ 1 << 31).view("f4"),
    "narrowed-literal-nan": lambda: np.array([0x7FF0000000000001]).view("f8"),
}


@pytest.mark.parametrize("name", [name for name in KERNELS if not name.startswith("vector-")])
def test_the_right_output_is_that_of_a_model_and_no_neighbour_passes(name):
    (model,) = (model for glob, model in MODELS.items() if fnmatchcase(name, glob))
    arguments = KERNELS[name].arguments
    with np.errstate(all="ignore"):
        answers = model(**{x.name: x.values for x in arguments if x.values is not None})
        outputs = [x for x in arguments if x.allowed]
        for output, answer in zip(outputs, answers if type(answers) is tuple else [answers], strict=True):
            right = np.asarray(answer).astype(output.type.dtype)
            assert output.allowed.admits(right).all()
            neighbours = output.type.from_bits(right.view(output.type.bits_dtype) ^ 1)
            assert not output.allowed.admits(neighbours)[right == right].any()


@pytest.mark.parametrize(("function", "bound"), [("sin", 4), ("cos", 4), ("tan", 5)])
def test_a_range_holds_just_the_floats_within_the_bound_of_opencl_c(function, bound):
    o, x = KERNELS[f"vector-{function}-beside-large-lane"].arguments
    with gmpy2.context(precision=200):
        exact = [getattr(gmpy2, function)(gmpy2.mpfr(value)) for value in x.values.tolist()]
        nearest = np.array(list(map(float, exact)), np.float32)
        for step in range(-8, 9):
            tried = (nearest.view("i4") + step).view("f4")
            within = [
                abs(y - e) <= bound * 2.0 ** (math.frexp(e)[1] - 24)
                for y, e in zip(tried.tolist(), exact, strict=True)
            ]
            assert o.allowed.admits(tried).tolist() == [step == 0, *within[1:]]  # at 0 the answer is exact


def test_every_file_is_a_kernel_that_the_manual_names():
    globs = re.findall(r"`([a-z*][\w*]*-[\w*-]+)`", (ROOT / "docs/drivers.md").read_text())
    assert sorted(file.stem for file in BUILT_IN_KERNELS.iterdir()) == sorted(KERNELS)
    assert [name for name in KERNELS if not any(fnmatchcase(name, glob) for glob in globs)] == []


def named(globs):
    found = [{name for name in KERNELS if fnmatchcase(name, glob)} for glob in globs.split()]
    assert all(found), globs
    return set().union(*found)


def with_status(backend, *statuses):
    return {name for name, case in KERNELS.items() if run_case(case, backend).status in statuses}


@pytest.mark.parametrize(
    ("name", "fails"), [("ptx:sm_90", "narrowed-literal-nan"), ("ptx:sm_120", "sign-flip-of-nan")]
)
@pytest.mark.drivers
def test_nvrtc_shows_its_faults(name, fails):
    with conformance.open_backend(name) as backend:
        assert with_status(backend, "fail", "error") == {fails}
        assert len(with_status(backend, "pass")) == 1


OF_POCL = "[ctfr]*-of-literal-nan-f* atomic-in-barrier-loop barrier-in-one-arm vector-*"
# What each driver fails, and what else it may fail, by the CPU or by what a register held.
FAULTS = {
    "intel": ("mad-sat-* convert-uint-sat-of-nan", "*complement* fma-underflow-*"),
    "pocl-3.1": (
        f"{OF_POCL} barriers-in-both-arms uniform-loop-after-barrier rint-of-literal-infinity",
        "chosen-floor-*",
    ),
    "pocl-7.1": (
        f"{OF_POCL} branch-after-barrier skipped-barrier-loop uniform-loop-in-one-arm chosen-floor-*",
        "rint-of-literal-infinity",
    ),
    "rusticl": (
        "fma-of-zeros *literal-zero* choice-of-* integer-through-float *chars* loop-of-70000-turns "
        "overflowing-division-not-taken mad-sat-of-long convert-uint-sat-of-nan",
        "",
    ),
    "oclgrind": ("*-by-shifts saturating-sum-by-comparison", ""),
}


@pytest.mark.drivers
@pytest.mark.parametrize("driver", FAULTS)
def test_each_driver_shows_its_own_faults_and_passes_the_rest(icd, driver):
    certain, possible = map(named, FAULTS[driver])
    with conformance.open_backend("opencl:0", icds=[icd(driver)]) as backend:
        statuses = {name: run_case(case, backend).status for name, case in KERNELS.items()}
    failed = {name for name, status in statuses.items() if status in ("fail", "error")}
    assert failed - possible == certain
    lacking = "*-f64 fma-*subnormal* fma-underflow-*" * (driver == "rusticl")
    not_run = {name for name, status in statuses.items() if status == "unsupported"}
    assert not_run == named(f"{lacking} sign-flip-of-nan narrowed-literal-nan")
    if driver == "intel" and "avx512" in Path("/proc/cpuinfo").read_text():
        assert failed & named("*complement*")


@pytest.mark.drivers
def test_intels_software_fma_shows_its_fault(icd, monkeypatch):
    monkeypatch.setenv("CL_CONFIG_CPU_TARGET_ARCH", "corei7")
    with conformance.open_backend("opencl:0", icds=[icd("intel")]) as backend:
        assert {run_case(KERNELS[name], backend).diagnosis for name in named("fma-underflow-*")} == {
            "sign-of-zero"
        }


@pytest.mark.drivers
@pytest.mark.parametrize("driver", ["pocl-3.1", "pocl-7.1"])
def test_another_nan_shows_and_is_not_held_against_the_driver(icd, driver):
    case = KERNELS["chosen-nan-beside-sqrt"]
    with conformance.open_backend("opencl:0", icds=[icd(driver)]) as backend:
        assert outputs_of(case, backend)["o"].view("u4").tolist() == [0xFFC00000] * 64
        assert run_case(case, backend).status == "pass"

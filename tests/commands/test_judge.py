"""`judge` passes right functions, and fails each way of being wrong."""

import ctypes
import importlib
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import pytest
from conftest import ROOT

import conformance
from conformance.checks.ulps import farthest
from conformance.ops.ir.types import F32, F64, I32

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/judge.md").read_text(), re.DOTALL)


def judged(op, nan="canonical", timeout=60, **functions):
    return conformance.judge({op: functions}, nan=nan, cases=4096, timeout=timeout, jobs=1)


def parity(report):
    return {result.subject: result for result in report.results if result.check == "parity"}


def test_the_manuals_file_passes_add_and_fails_minimum_and_sum(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MANUAL[0], encoding="utf-8-sig", newline="\r\n")
    done = cli("judge", "mine.py", "--nan", "any", "--json", "--report", "first.json")
    assert (done.returncode, done.json["settings"]["nan"]) == (1, "any")
    found = {r["op"]: r for r in done.json["results"] if r["check"] == "parity"}
    assert {r["subject"] for r in found.values()} == {"numpy"}
    assert (found["add.f32"]["cases"], found["add.f32"]["mismatches"]) == (131072, 0)
    assert found["sum.f32"]["diagnosis"] == "summation-order" and found["sum.f32"]["mismatches"]
    # NumPy's minimum orders the zeros on Arm, and does not on x86.
    zeros = np.float32([0.0, -0.0] * 32)
    is_right = np.signbit(np.minimum(zeros, zeros[::-1].copy())).all()
    assert found["min.f32"].get("diagnosis") == (None if is_right else "sign-of-zero")
    assert {r["check"] for r in done.json["results"]} == {
        "parity",
        "determinism",
        "law",
        "replay",
        "pinned",
        "lengths",
    }

    passing = cli("judge", "mine.py", "--nan", "any", "--op", "add.*")
    assert passing.returncode == 0 and "any NaN was accepted" in passing.stdout
    strict = cli("judge", "mine.py", "--op", "add.f32")
    assert strict.returncode == 1 and "nan-payload" in strict.stdout
    assert "reproduce  python -m conformance judge mine.py --op add.f32\n" in strict.stdout

    # A rerun does not pass by losing the function that failed, nor a glob by matching no function.
    (tmp_path / "mine.py").write_text(MANUAL[0].replace('"sum.f32"', "#").replace('"min.f32"', "#"))
    assert cli("judge", "mine.py", "--rerun", "first.json").returncode == 3
    assert cli("judge", "mine.py", "--nan", "any", "--op", "add.f32", "--op", "exp.f32").returncode == 3


def test_the_manuals_test_runs():
    exec(MANUAL[1], names := {})
    names["test_my_square_root"]()


def test_a_wrong_function_has_its_share_and_its_worst_error():
    def off(x):
        right = np.sqrt(x)
        steps = np.select([x == 4, x == 1], [7, 2]).astype(np.uint32)
        return (right.view(np.uint32) + steps).view(np.float32)

    with pytest.raises(
        AssertionError, match=r"off is not a correct sqrt.f32(.|\n)*7 ulp at 0x40800000"
    ) as caught:
        conformance.assert_correct("sqrt.f32", off, nan="any")
    assert re.search(r"share: 0\.\d+% of the inputs are wrong", str(caught.value))


@pytest.mark.parametrize(
    ("t", "expected", "actual", "found"),
    [
        (F32, [1, 1], [1 + 2**-23, 1 - 3 * 2**-24], (3, 1)),
        (F32, [2**-149], [-(2**-149)], (2, 0)),
        (F32, [np.finfo("f4").max], [np.inf], (1, 0)),
        (F64, [-np.inf], [np.inf], (2 * 0x7FF << 52, 0)),
        (F32, [np.nan, 0, 1], [1, -0.0, np.nan], None),
        (I32, [1], [2], None),
    ],
)
def test_distances_in_ulp(t, expected, actual, found):
    assert farthest(np.array(expected, t.dtype), np.array(actual, t.dtype), t) == found


def test_any_nan_excuses_nothing_but_a_nans_bits():
    report = judged(
        "neg.f32",
        "any",
        quiets=lambda x: np.where(np.isnan(x), np.float32("nan"), -x),
        nan_for_infinity=lambda x: np.where(np.isinf(x), np.float32("nan"), -x),
        zero_for_nan=lambda x: np.where(np.isnan(x), np.float32(0), -x),
    )
    assert [r.status for r in parity(report).values()] == ["pass", "fail", "fail"]


def test_each_mishap_is_a_result_and_harms_no_other_function():
    def flushing(x):
        ctypes.CDLL("libm.so.6").fesetround(0xC00 if os.uname().machine == "x86_64" else 0xC00000)
        return np.sqrt(x)

    report = judged(
        "sqrt.f32",
        "any",
        timeout=1.5,
        crashes=lambda x: os.abort(),
        exits=lambda x: os._exit(0),
        quits=lambda x: sys.exit(0),
        hangs=lambda x: (os.fork(), time.sleep(600)),
        reads=lambda x: input(),
        widens=lambda x: np.sqrt(x.astype(np.float64)),
        shortens=lambda x: np.sqrt(x)[:1],
        forgets=lambda x: None,
        masks=lambda x: np.ma.sqrt(x),
        changes_mode=flushing,
        in_place=lambda x: (print("noise"), warnings.warn("old", stacklevel=1), np.sqrt(x, out=x))[2],
    )
    assert {name: r.reason or r.status for name, r in parity(report).items()} == {
        **dict.fromkeys(["crashes", "exits"], "crash"),
        **dict.fromkeys(["quits", "reads"], "raised"),
        **dict.fromkeys(["widens", "shortens", "forgets", "masks"], "wrong-type"),
        "hangs": "hang",
        "changes_mode": "fail",
        "in_place": "pass",
    }
    assert {r.status for r in report.results if r.backend == "python:in_place"} == {"pass"}
    assert all(r.status == "error" for r in report.results if r.backend in ("python:hangs", "python:exits"))


def test_a_function_that_depends_on_its_length_fails_determinism():
    report = judged("not.u32", short=lambda x: ~x ^ np.uint32(len(x) == 63))
    found = {r.check: r for r in report.results if r.status != "pass"}
    assert (list(found), found["determinism"].diagnosis) == (["determinism", "lengths"], "length")
    assert found["lengths"].example.where.endswith("of an array of 63")


def test_a_wrong_tail_and_a_wrong_path_for_long_arrays_are_found():
    def with_tail(width, x):
        body = len(x) // width * width
        return np.concatenate([conformance.oracle("round.f32", x[:body]), np.rint(x[body:])])

    def threaded(x):
        return np.rint(x) if len(x) > 1 << 19 else conformance.oracle("round.f32", x)

    report = judged("round.f32", "any", pairs=partial(with_tail, 2), threaded=threaded)
    assert [r.status for r in parity(report).values()] == ["pass", "pass"]
    assert [r.status for r in report.results if r.check == "lengths"] == ["fail", "fail"]


def test_the_files_beside_a_file_are_the_ones_that_it_imports(cli, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "kernels.py").write_text("def f(x): return ~x")
    (tmp_path / "new/kernels.py").write_text("def f(x): return -x")
    (tmp_path / "new/mine.py").write_text("import kernels\nIMPLEMENTATIONS = {'not.u32': {'f': kernels.f}}")
    assert cli("judge", "new/mine.py", "--check", "parity").returncode == 1


def test_state_that_the_caller_has_set_counts(tmp_path, monkeypatch):
    (tmp_path / "switchable.py").write_text("FAST = False\ndef f(x): return -x if FAST else ~x")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("switchable")
    assert judged("not.u32", f=module.f)
    monkeypatch.setattr(module, "FAST", True)
    assert [r.check for r in judged("not.u32", f=module.f).results if r.status != "pass"] == ["caller"]


def test_a_minimum_that_drops_the_tail_of_a_long_row_fails():
    report = conformance.judge(
        {"reduce_min.u32": {"chunked": lambda x: x[: len(x) & ~7 if len(x) > 1 << 17 else None].min()}}
    )
    assert parity(report)["chunked"].status == "fail"


class OnlyDlpack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_results_cross_by_dlpack_and_c_functions_are_sent():
    libm = ctypes.CDLL("libm.so.6")
    libm.floorf.argtypes, libm.floorf.restype = [ctypes.c_float], ctypes.c_float
    report = judged(
        "floor.f32",
        "any",
        dlpack=lambda x: OnlyDlpack(np.floor(x)),
        c=lambda x: np.array([libm.floorf(value) for value in x.tolist()], np.float32),
    )
    assert report.verdict == "pass" and list(parity(report)) == ["dlpack", "c"]


def test_a_python_number_is_taken_only_if_it_needs_no_rounding():
    report = judged(
        "sum.u32", wraps=lambda x: int(x.sum(dtype=np.uint32)), grows=lambda x: int(x.sum(dtype=np.uint64))
    )
    assert [r.reason or r.status for r in parity(report).values()] == ["pass", "wrong-type"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "must set IMPLEMENTATIONS"),
        ("IMPLEMENTATIONS = {'exp.f33': {'a': abs}}", "unknown op 'exp.f33'"),
        ("IMPLEMENTATIONS = {'exp.f32': {}}", "must name functions"),
        ("IMPLEMENTATIONS = {'exp.f32': {'a': 3}}", "'a' of 'exp.f32' must be a function"),
        ("IMPLEMENTATIONS = {'exp.f32': {'a': abs,\n'a': max}}", "mine.py:2: the key 'a' is repeated"),
        ("\nimport nowhere", "mine.py:2: loading it raised ModuleNotFoundError"),
        ("import os; os._exit(0)", "crashed while being loaded"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(conformance.UsageError, match=message):
        conformance.judge(tmp_path / "mine.py")


def test_bad_arguments_are_refused():
    with pytest.raises(conformance.UsageError, match="--nan"):
        judged("abs.f32", "some", a=abs)
    with pytest.raises(conformance.UsageError, match="cannot be sent to a worker"):
        judged("abs.f32", a=(x for x in ()).send)


SWEPT = """
import numpy as np
def off(x):
    bits = np.negative(x).view("u4")
    return (bits + np.where(bits & 0x3FFFFF == 77, x.view("u4") >> 22, 0)).view("f4")
IMPLEMENTATIONS = {"neg.f32": {"right": np.negative, "off": off}, "add.f32": {"numpy": np.add}}
"""


def test_a_sweep_counts_every_wrong_input(cli, tmp_path):
    (tmp_path / "mine.py").write_text(SWEPT)
    done = cli("sweep", "mine.py", "--range", f"5:{(10 << 22) + 100}", "--json")
    right, off, *lengths = done.json["results"]
    assert [r["check"] for r in lengths] == ["lengths"] * 2
    assert (done.returncode, right["status"], right["cases"]) == (1, "pass", (10 << 22) + 95)
    assert (off["backend"], off["mismatches"], off["worst"]["ulps"]) == ("python:off", 10, 10)
    assert off["reproduce"] == "python -m conformance sweep mine.py --op neg.f32 --range 0x400000:0x800000"
    assert "add.f32" in done.json["warnings"][0]["message"]
    assert cli("sweep", "mine.py", "--backend", "opencl").returncode == 2
    assert cli("sweep", "--nan", "any").returncode == 2
    assert conformance.judge({"add.f32": {"numpy": np.add}}, sweep=True).verdict == "incomplete"


def test_a_signal_ends_a_function_that_hangs(tmp_path):
    source = (
        "import time\ndef f(x): open('began', 'w'); time.sleep(600)\nIMPLEMENTATIONS = {'abs.f32': {'f': f}}"
    )
    (tmp_path / "mine.py").write_text(source)
    command = [sys.executable, "-m", "conformance", "judge", "mine.py", "--report", "r.json"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}) as process:
        while not (tmp_path / "began").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    report = conformance.load_report(tmp_path / "r.json")
    assert (process.returncode, report.verdict, report.results) == (3, "incomplete", ())


def test_an_array_function_meets_large_sizes():
    def counts(x, bins):
        return np.bincount(x[x < bins], minlength=int(bins)).astype(np.float32).astype(np.uint32)

    report = conformance.judge({"histogram.u32": {"counts_in_f32": counts}})
    assert parity(report)["counts_in_f32"].status == "fail"

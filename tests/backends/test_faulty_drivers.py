"""Every check fails on a driver that deserves it, with the right reason, and the run goes on."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from lying_driver import lying_backend
from plans import report_from
from rich.console import Console

import conformance
from conformance.backends.opencl import discovery as opencl
from conformance.ops.ir.vocabulary import OPS
from conformance.report.views.junit import to_junit
from conformance.report.views.terminal import print_report


def results_of(check, *ops, cases=2048, **behaviour):
    with lying_backend(**behaviour) as backend:
        return report_from(backend, *ops, checks=(check,), cases=cases).results


@pytest.mark.parametrize(
    ("lie", "reason", "words"),
    [
        ("crash", "crash", "Aborted); it printed:\ndrivers print things"),
        ("exit", "crash", "exit status 0"),
        ("raise", "driver-error", "out of resources"),
        ("no-build", "build-failed", "planted"),
        ("skip", "unwritten", "2048 of 2048"),
        ("skip-once", "unwritten", "2048 of 2048"),
        ("skip-group", "unwritten", "64 of 2048"),
        ("past-end", "overrun", "past the end of 'out_u32'"),
        ("before-start", "overrun", "before the start of 'out_u32'"),
        ("change-input", "overrun", "the input 'a_u32' was changed"),
    ],
)
def test_a_driver_that_gives_no_answer_gets_an_error(lie, reason, words):
    (result,) = results_of("parity", "add.u32", lie=lie)
    assert (result.status, result.reason, result.cases) == ("error", reason, 0)
    assert words in result.message
    assert result.reproduce.endswith("run --backend opencl:0 --op add.u32 --cases 2048")


@pytest.mark.parametrize("lie", ["crash", "no-build"])
def test_one_bad_op_does_not_take_its_neighbours_with_it(lie):
    results = results_of("parity", "popcount.u32", "clz.u32", "shl.u32", lie=lie, when=["popcount"])
    assert [result.status for result in results] == ["error", "pass", "pass"]


def test_a_fault_of_the_shared_kernel_alone_still_fails_and_reproduces_with_all_its_ops():
    first, second = results_of("parity", "popcount.u32", "clz.u32", lie="no-build", when=["which"])
    assert (first.status, second.status) == ("error", "pass")
    assert "passed when built alone" in first.message
    assert "--op popcount.u32 --op clz.u32" in first.reproduce


def test_a_hang_is_cut_off_and_the_next_op_runs():
    with lying_backend(lie="hang", when=["popcount"]) as backend:
        assert (
            conformance.apply("clz.u32", 1, backend=backend) == 31
        )  # so that the limit need not cover a build
        object.__setattr__(backend._options, "timeout", 3)
        (result,) = report_from(backend, "popcount.u32", checks=("parity",)).results
        object.__setattr__(backend._options, "timeout", 60)
        assert (result.status, result.reason) == ("error", "hang")
        assert conformance.apply("clz.u32", 2, backend=backend) == 30


def test_a_driver_that_dies_on_everything_is_not_started_for_every_op():
    results = results_of("parity", "*.u32", lie="crash")
    assert {(result.status, result.reason) for result in results} == {("error", "crash")}
    assert "even on a trivial kernel" in results[-1].message


def test_a_driver_that_crashes_as_it_starts_is_a_finding(monkeypatch):
    real_spec = opencl.driver_spec

    def crashing_spec(*arguments):
        spec = real_spec(*arguments)
        return type(spec)("lying_driver:LyingDriver", {"lie": "crash-at-start"})

    monkeypatch.setattr(opencl, "driver_spec", crashing_spec)
    report = conformance.run(backends=["opencl:0"], ops="not.bool")
    assert (report.exit_status, report.results[0].check, report.results[0].reason) == (1, "startup", "crash")


def test_a_result_that_equals_the_poison_is_not_taken_for_unwritten(opencl):
    every_poison = [byte * 0x01010101 for byte in range(256)]
    assert conformance.apply("or.u32", every_poison, 0, backend=opencl).tolist() == every_poison


def test_a_device_without_f64_is_unsupported_there_and_judged_elsewhere():
    with lying_backend(claims={"features": ()}) as backend:
        report = report_from(backend, "to_f32.f64", "to_f32.u32", cases=500)
    statuses = {(r.op, r.status) for r in report.results if r.backend == "opencl:0" and "." in r.op}
    assert statuses == {("to_f32.f64", "unsupported"), ("to_f32.u32", "pass")}
    assert (report.verdict, report.exit_status) == ("incomplete", 3)
    assert ElementTree.fromstring(to_junit(report)).get("errors") == "1"


@pytest.mark.parametrize("check", ["parity", "literals", "rewrites", "law", "pinned"])
def test_one_flipped_bit_fails_each_check(check):
    assert {result.status for result in results_of(check, "div.u32")} == {"pass"}
    assert "fail" in {result.status for result in results_of(check, "div.u32", lie="flip")}


def test_every_block_of_a_long_run_is_compared():
    (result,) = results_of("parity", "not.u32", cases=300_000, lie="flip-last")
    assert (result.cases, result.mismatches) == (300_000, 3)
    assert result.digest != result.expected_digest


@pytest.mark.parametrize(
    ("lie", "diagnosis"),
    [("flip-second-run", "repeat"), ("flip-in-groups-of-24", "group-size"), ("flip-short", "length")],
)
def test_determinism_names_what_changed_the_bytes(lie, diagnosis):
    (result,) = results_of("determinism", "add.u32", lie=lie)
    assert (result.status, result.diagnosis, result.mismatches) == ("fail", diagnosis, 1)


def test_a_wrong_constant_is_seen_by_the_literals_alone():
    folds_wrongly = {"edit": ("as_float(0x80000000u)", "0.0f")}
    assert results_of("parity", "add.f32", **folds_wrongly)[0].status == "pass"
    (result,) = results_of("literals", "add.f32", **folds_wrongly)
    assert (result.status, result.diagnosis) == ("fail", "sign-of-zero")
    assert "literal" in result.example.where


@pytest.mark.parametrize(
    ("op", "edit", "diagnosis"),
    [
        ("mul_add.f32", ("(v_a * v_b) + v_c", "fma(v_a, v_b, v_c)"), "fma"),
        ("fma.f32", ("fma(v_0, v_1, v_2)", "(v_0 * v_1 + v_2)"), "unfused"),
        ("add.f32", ("? 0x7fc00000u", "? v_0"), "nan-payload"),
        ("min.f32", ("as_uint(v_a) | as_uint(v_b)", "as_uint(v_a) & as_uint(v_b)"), "sign-of-zero"),
        ("to_f32.u32", ("(float)v_0", "convert_float_rtz(v_0)"), "rounding"),
        ("lt.i32", ("v_0 < v_1", "(uint)v_0 < (uint)v_1"), "signedness"),
        ("shr.u32", ("(v_0 >> (v_1 & 31))", "(v_1 > 31 ? 0 : v_0 >> v_1)"), "unmasked-shift"),
        ("mul.f32", ("v_0 * v_1", "v_0 + v_1"), "unknown"),
    ],
)
def test_a_fault_planted_in_the_kernel_is_named(op, edit, diagnosis):
    (result,) = results_of("parity", op, cases=20_000, edit=edit)
    assert (result.status, result.diagnosis) == ("fail", diagnosis)


def test_the_simplest_wrong_input_is_shown():
    (result,) = results_of("parity", "add.u32", cases=20_000, edit=("v_0 + v_1", "v_0 | v_1"))
    example = result.example
    assert [number.decimal for number in example.operands] == ["1", "1"]
    assert (example.expected.hex, example.actual.hex) == ("0x00000002", "0x00000001")


def test_the_reference_is_checked_too(monkeypatch):
    monkeypatch.setitem(vars(OPS["mul.f32"]), "oracle", lambda a, b: a * b + 0)
    parity = conformance.run(backends="reference", ops="mul.f32").results[0]
    assert (parity.check, parity.status, parity.oracle) == ("parity", "fail", "exact-sample")


def test_a_drivers_text_stays_text():
    with lying_backend(lie="no-build", claims={"name": "\x1b]0;x\x07[red]<b>"}) as backend:
        report = report_from(backend, "add.u32", checks=("parity",))
    console = Console(record=True, quiet=False, color_system=None)
    print_report(console, report, verbose=True)
    printed = console.export_text()
    assert "\x1b" not in printed
    assert r"\x1b]0;x\x07[red]<b>" in printed
    assert "[bold]<&>" in ElementTree.fromstring(to_junit(report)).find(".//error").text


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_hung_worker_does_not_outlive_the_harness(ending):
    script = """
import signal
from lying_driver import lying_backend
from plans import report_from
signal.signal(signal.SIGINT, signal.default_int_handler)
with lying_backend(lie="hang", timeout=3000) as backend:
    print(backend._process._process.pid, flush=True)
    report_from(backend, "add.u32")
"""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/support'}"}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as harness:
        worker = int(harness.stdout.readline())
        time.sleep(2)
        harness.send_signal(ending)
        assert harness.wait(60) == -ending
    for _ in range(600):
        if not is_running(worker):
            break
        time.sleep(0.1)
    assert not is_running(worker)

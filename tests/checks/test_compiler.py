"""Kernel cases under `replay`, and their reproducers."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest
from conftest import ROOT
from lying_driver import lying_backend
from plans import opener_of, reported

from conformance.checks.compiler import run_case
from conformance.commands.reproducers import INDEX, export, export_reproducers
from conformance.commands.reproducers.export import host_program
from conformance.commands.run import RunPlan
from conformance.corpus.kernel_files import parse_kernel_case
from conformance.corpus.loading import built_in_kernels
from conformance.engine.narrowing import Narrowing
from conformance.engine.request import Request
from conformance.report.results import Result

TEXT = (ROOT / "tests/samples/kernel-case-1.cl").read_text()
CASE = parse_kernel_case(TEXT, "a.cl")
CUDA = '// conformance-kernel: 1\n// output o i32: 1\nextern "C" __global__ void k(int *o) { o[0] = 1; }'
COMPILER = Narrowing(checks=("compiler",))

SLIPS = {
    "beyond-its-range": ("x[i] * by", "x[i] * by + (i == 3)", "fail", None),
    "a-number-for-nan": ("x[i] * by", "fmin(x[i] * by, 99)", "fail", None),
    "second-output": ("+=", "-=", "fail", None),
    "unwritten": ("y[i] =", "if (i) y[i] =", "error", "unwritten"),
    "overrun": ("y[i] =", "y[4] = 0; y[i] =", "error", "overrun"),
    "no-build": ("size_t", "nonsense", "error", "build-failed"),
}


def replayed(backend, *paths, **changes):
    return reported(Request("replay", (backend.id,), paths=paths, **changes), on=backend)


def test_the_driver_gets_the_text_as_it_is(opencl):
    case = replace(CASE, text=f"#if __LINE__ != 1 || __OPENCL_C_VERSION__ != 300\n#error\n#endif\n{TEXT}")
    assert run_case(replace(case, standard="CL3.0"), opencl).cases == 8
    assert run_case(case, opencl).reason == "build-failed"


def test_each_kind_of_fault_is_found_and_has_a_confirmed_reproducer(opencl, tmp_path):
    (cases := tmp_path / "cases").mkdir()
    for name, (old, new, *_) in (SLIPS | {"right": ("by", "by")}).items():
        (cases / f"{name}.cl").write_text(TEXT.replace(old, new))
    # The poison is an allowed value here, so only a second launch shows that nothing was stored.
    unwritten = TEXT.replace("8.5..9.5", "any").replace("y[i] =", "if (i < 3) y[i] =")
    (cases / "unwritten-any.cl").write_text(unwritten)
    report = replayed(opencl, cases)
    wanted = {name: slip[2:] for name, slip in SLIPS.items()}
    wanted |= {"right": ("pass", None), "unwritten-any": ("error", "unwritten")}
    assert {r.op: (r.status, r.reason) for r in report.results} == wanted
    first = report.results[1]
    assert (first.check, first.mismatches, first.example.where) == ("compiler", 1, "y[3]")
    assert shlex.split(first.reproduce)[3:5] == ["replay", str(cases / "beyond-its-range.cl")]

    folders = export_reproducers(report, Request("replay", paths=(cases,)), tmp_path / "out")
    index = (tmp_path / "out" / INDEX).read_text().splitlines()
    assert [line.rpartition(" ")[2] for line in index] == ["confirmed"] * 7
    assert (folders[1] / "kernel.cl").read_text() == (cases / "beyond-its-range.cl").read_text()
    assert "-cl-std=CL1.2" in json.loads((folders[1] / "case.json").read_text())["flags"]


@pytest.mark.parametrize(("slip", "status"), [(("by", "by"), 0), (SLIPS["beyond-its-range"][:2], 1)])
def test_a_reproducer_of_format_2_runs_with_todays_host_program(tmp_path, default_library, slip, status):
    case = json.loads((ROOT / "tests/samples/reproducer-2.json").read_text())
    (tmp_path / "case.json").write_text(json.dumps(case | {"library": default_library}))
    (tmp_path / "kernel.cl").write_text(TEXT.replace(*slip))
    (tmp_path / "reproduce.py").write_text(host_program("opencl"))
    done = subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True, text=True)
    wrong = "y[3]: expected 0x41080000..0x41180000, actual 0x41200000\nFAIL: 1 wrong"
    assert (done.returncode, wrong in done.stdout) == (status, bool(status))


def test_a_crash_is_an_error():
    with lying_backend(lie="crash", when=("scaled",)) as backend:
        assert (run_case(CASE, backend).status, run_case(CASE, backend).reason) == ("error", "crash")


@pytest.mark.parametrize(
    ("changes", "device"),
    [
        ({"needs": ("f64",)}, {"features": ()}),
        ({"needs": ("f32-subnormals",)}, {"claims": ()}),
        ({}, {"offers": ("embedded",)}),
        ({"standard": "CL2.0"}, {"offers": ("CL3.0",)}),
        ({}, {"max_group_size": 1}),
        ({"language": "cuda"}, {}),
    ],
)
def test_what_a_device_does_not_promise_is_no_pass_and_no_fault(opencl, monkeypatch, changes, device):
    monkeypatch.setattr(opencl, "device", msgspec.structs.replace(opencl.device, **device))
    assert run_case(replace(CASE, **changes), opencl).status == "unsupported"


def test_a_kernel_that_no_backend_takes_is_never_a_pass(opencl, ptx, reference, tmp_path):
    (tmp_path / "a.vec").write_text("add.u32 1 2 -> 3\n")
    (tmp_path / "b.cu").write_text(CUDA)
    assert replayed(ptx, tmp_path).verdict == "pass"
    assert replayed(opencl, tmp_path).unchecked == (
        f"{tmp_path / 'b.cu'} was not run: no backend takes CUDA C",
    )
    assert replayed(reference, narrowing=COMPILER).verdict == "incomplete"


def test_an_instruction_that_the_emulator_lacks_is_not_held_against_the_compiler(ptx):
    case = parse_kernel_case(CUDA.replace("o[0] = 1;", 'asm volatile("pmevent 1;"); o[0] = 1;'), "a.cu")
    assert (run_case(case, ptx).status, run_case(case, ptx).reason) == ("unsupported", "unknown-instruction")


def test_a_damaged_kernel_is_found_under_check_compiler(opencl, tmp_path):
    (tmp_path / "good.cl").write_text(TEXT)
    (tmp_path / "bad.cl").write_text(TEXT.replace("groups", "gruops"))
    report = replayed(opencl, tmp_path, narrowing=COMPILER)
    assert [r.reason for r in report.results] == [None, "damaged-entry"]


def test_the_built_in_kernels_run_only_on_request(opencl):
    def kernels(request, *rows):
        return [task.target for task in RunPlan(request, rows).tasks([opencl]) if task.check == "compiler"]

    every = [case.origin for case in built_in_kernels() if case.language == "opencl"]
    assert kernels(Request("run")) == kernels(Request("replay")) == []
    assert kernels(Request("replay", narrowing=COMPILER)) == kernels(Request("run"), "compiler") == every
    narrowed = Request("replay", ops=("mad-sat-*",), narrowing=replace(COMPILER, exclude=("*-of-long",)))
    assert kernels(narrowed) == ["corpus/kernels/mad-sat-of-int4.cl"]


def test_a_built_in_kernel_is_shown_again_by_its_command_and_by_rerun(cli):
    """The flushed subnormal is a fault on any driver."""
    names = ("--op", "fma-of-subnormal-addend", "--op", "fma-of-zeros")
    given = ("--backend", "opencl:0", "--loosen", "ftz", "--json")
    wrong, right = cli("replay", "--check", "compiler", *names, *given, "--report", "r.json").json["results"]
    assert (wrong["status"], right["status"]) == ("fail", "pass")
    assert cli(*shlex.split(wrong["reproduce"])[3:], "--json").json["results"] == [wrong]
    again = cli("replay", "--rerun", "r.json", "--json").json
    assert ([r["op"] for r in again["results"]], again["verdict"]) == ([wrong["op"]], "pass")


def test_built_ins_are_exported_function_by_function_up_to_a_limit(opencl, tmp_path, monkeypatch):
    def failure(op, width):
        labels = {"check": "builtin", "backend": opencl.id, "oracle": "mpfr", "status": "fail"}
        return Result(op=op, vector_width=width, cases=1, mismatches=1, **labels)

    def case_of(result, *_):
        asked.append((result.op, result.vector_width))

    asked, ops = [], ("sin.f32", "sin.f64", "tan.f32")
    monkeypatch.setitem(export._KERNEL_OF, "builtin", case_of)
    monkeypatch.setattr(export, "_BUILT_INS_EXPORTED", 4)
    report = replayed(opencl, ROOT / "tests/samples/kernel-case-1.cl")
    report = msgspec.structs.replace(report, results=tuple(failure(op, n) for op in ops for n in (2, 4)))
    export_reproducers(report, Request("builtins"), tmp_path, opener=opener_of(opencl))
    assert asked == [("sin.f32", 2), ("tan.f32", 2), ("sin.f64", 2), ("sin.f32", 4)]
    index = (tmp_path / INDEX).read_text().splitlines()
    assert ["only 4 findings" in line for line in index] == [False, False, False, True, False, True]

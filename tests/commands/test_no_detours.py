"""`--no-detours`: the plain lowering has the same right bytes, and meets the faults that detours hide."""

import json
import shlex
from pathlib import Path

import pytest
from conftest import ROOT
from plans import reported

from conformance import Kernel, u32
from conformance.backends.codegen.dialects import OPENCL
from conformance.backends.codegen.render import PLAIN_NOTE, render
from conformance.backends.interface import Options
from conformance.commands.lower import lowered
from conformance.commands.sweep.kernels import storing_kernel
from conformance.commands.sweep.request import SweepRequest
from conformance.engine.narrowing import Narrowing
from conformance.engine.request import Request
from conformance.ops.ir.vocabulary import OPS

PLAIN = Options(detours=False)
BRIEF = ("--backend", "opencl:0", "--optimiser", "on", "--jobs", 1, "--json")


def waiting():
    k = Kernel("waiting")
    k.shared("tile", u32, 4)[0] = 1
    with k.when(k.scalar("w", u32) < 2):
        k.barrier()
    k.output("out", u32)[k.global_id] = 1
    return k.build()


@pytest.mark.parametrize(
    ("subject", "target", "detour"),
    [
        ("not.i32", "opencl", "get_local_size"),
        ("div.i32", "opencl", "sign"),
        ("rem.i64", "cuda", "== -1 ? 1 :"),
        ("to_i8.f32", "opencl", "op_to_i32_f32"),
        ("sqrt.f32", "opencl", "0x7fffffff"),
        ("floor.f64", "opencl", "fabs"),
        ("neg.f32", "cuda", "asm("),
        ("to_f32.f64", "cuda", "op_to_f32_f64"),
        (waiting(), "opencl", "bool v_"),
        (waiting(), "wgsl", "atomicStore(&group_memory[i], 0u)"),
    ],
    ids=str,
)
def test_each_detour_is_left_out(subject, target, detour):
    plain = lowered(subject, target, detours=False)
    assert detour in lowered(subject, target)
    assert plain.startswith(PLAIN_NOTE)
    assert detour not in plain


def test_a_built_in_gets_the_whole_vector():
    program = storing_kernel(OPS["sqrt.f32"])
    assert ").s89abcdef" in render(program, OPENCL, width=16)
    assert ").s89abcdef" not in render(program, OPENCL, width=16, detours=False)


def test_the_plain_lowering_gives_the_same_bytes():
    ops = ("div.i32", "rem.i32", "not.u32", "to_[iu]8.f32", "to_i16.f64", "rint.f32", "neg.f64", "to_f32.f64")
    only = Narrowing(checks=("parity",))
    request = Request("run", ("opencl:0", "ptx"), ops, cases=2048, options=PLAIN, narrowing=only, jobs=1)
    assert [result.status for result in reported(request).results] == ["pass"] * 18


def test_a_finding_carries_the_option_to_its_case_and_its_reproducer(cli, tmp_path):
    chosen = ("--op", "mul.f32", "--programs", 4, "--group-size", 12, "--loosen", "ftz", "--save", "found")
    report = cli("fuzz", "--no-detours", *chosen, *BRIEF).json
    assert report["settings"]["no_detours"] is True
    command = shlex.split(next(r["reproduce"] for r in report["results"] if r["status"] == "fail"))[3:]
    assert "--no-detours" in command
    assert "--no-detours" in json.loads((tmp_path / command[1]).read_text())["note"]
    assert "lowered with --no-detours" in cli(*command, "--reproducers", "out").stdout
    (kernel,) = tmp_path.glob("out/*/kernel.cl")
    assert kernel.read_text().startswith(PLAIN_NOTE)


@pytest.mark.parametrize("command", [("certify",), ("lower", "--header")])
def test_neither_a_certificate_nor_the_header_takes_it(cli, command):
    done = cli(*command, "--no-detours")
    assert (done.returncode, "detours" in done.stderr) == (2, True)


@pytest.mark.drivers
def test_the_plain_lowering_of_vectors_gives_the_same_bytes():
    ops = ("to_i8.f32", "to_u16.f32", "floor.f32", "not.u32")
    near = range(0x42FE0000, 0x43010000)  # 127 to 129
    request = SweepRequest("sweep", ("opencl:0",), ops, options=PLAIN, inputs=near, widths=(4, 16), jobs=1)
    assert [result.status for result in reported(request).results] == ["pass"] * 8


@pytest.mark.drivers
@pytest.mark.parametrize("name", ["pocl-3.1", "pocl-7.1"])
def test_pocl_gets_the_loop_of_barriers_wrong_only_without_detours(cli, icd, name):
    case = ROOT / "corpus/data/atomic-in-barrier-loop.json"
    command = ("replay", case, "--backend", "opencl:0", "--icd", icd(name))
    assert (cli(*command).returncode, cli(*command, "--no-detours").returncode) == (0, 1)


@pytest.mark.drivers
def test_fuzz_finds_a_fault_of_pocl_that_the_detours_hide(cli, icd):
    command = ("fuzz", "--icd", icd("pocl-7.1"), "--programs", 34, "--group-size", 64, "--no-shrink", *BRIEF)
    assert (cli(*command).returncode, cli(*command, "--no-detours").returncode) == (0, 1)


@pytest.mark.drivers
def test_fuzz_finds_intels_complement_wherever_the_cpu_has_avx512(cli, icd):
    ops = [word for op in ("not", "min", "max") for t in ("32", "64") for word in ("--op", f"{op}.[iu]{t}")]
    command = (
        "fuzz",
        "--icd",
        icd("intel"),
        *ops,
        "--programs",
        102,
        "--group-size",
        1,
        "--no-shrink",
        *BRIEF,
    )
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text()
    assert (cli(*command).returncode, cli(*command, "--no-detours").returncode) == (0, int(has_avx512))

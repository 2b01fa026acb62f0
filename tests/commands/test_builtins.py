"""`builtins` on a real driver, and on one with a built-in bent."""

import subprocess
import sys
from pathlib import Path

import pytest
from lying_driver import lying_backend, lying_opener
from msgspec.structs import replace

from conformance.backends.interface import Options
from conformance.checks.compiler import run_case
from conformance.commands.builtins.cases import UNIT
from conformance.commands.builtins.isolating import case_of
from conformance.commands.builtins.plan import BuiltinsPlan
from conformance.commands.builtins.request import BuiltinsRequest
from conformance.commands.builtins.table import builtins_of
from conformance.commands.safety import matrix_in
from conformance.engine.narrowing import Narrowing
from conformance.engine.runner import run_plan
from conformance.report.results import is_finding
from conformance.support.errors import UsageError

WIDTHS = [1, 2, 3, 4, 8, 16]
HEAD = "kernel void calls"


def request_for(*functions, **more):
    more = {"cases": UNIT, "options": Options(timeout=20, cache=False), "jobs": 1} | more
    return BuiltinsRequest("builtins", backends=("opencl:0",), functions=functions, **more)


def bending(*lines):
    """Puts lines before each kernel, where a macro can stand in for a built-in."""
    return {"edit": (HEAD, "\n".join([*lines, HEAD]))}


def report_on(functions, behaviour, **more):
    return run_plan(BuiltinsPlan(request_for(*functions.split(), **more)), opener=lying_opener(**behaviour))


def failures(report):
    return [(r.op, r.vector_width, r.diagnosis or r.reason) for r in report.results if is_finding(r)]


# For each family: a built-in, a call that is wrong on a few inputs, and the diagnosis.
BENT = {
    "math": ("log.f32", "log(x)", "(log(x) * (1 + 0x1p-21f))", "beyond-bound"),
    "common": ("sign.f32", "sign(x)", "copysign(sign(x), x == x ? x + 0.0f : 0.0f)", "sign-of-zero"),
    "integer": ("hadd.u32", "hadd(x, y)", "((x + y) >> 1)", "wrong-value"),
    "relational": ("isnotequal.f32", "isnotequal(x, y)", "islessgreater(x, y)", "special-value"),
    "conversion": ("convert_float_rtz.i32", "convert_float4_rtz(x)", "convert_float4_rtn(x)", "wrong-value"),
    "storage": (
        "vstore_half_rtp.f32",
        "vstore_half4_rtp(x, i, p)",
        "vstore_half4_rte(x, i, p)",
        "wrong-value",
    ),
}


def test_every_family_has_a_bent_function():
    assert {rows[0].family for rows in builtins_of("opencl").values()} == {*BENT, "arithmetic"}


@pytest.mark.parametrize("family", BENT)
def test_a_bent_function_is_caught_and_its_neighbour_is_not(family):
    name, call, wrong, diagnosis = BENT[family]
    bent = bending(f"#undef {call.partition('(')[0]}", f"#define {call} {wrong}")
    report = report_on(f"{name} abs.u8", bent, widths=(4,))
    assert failures(report) == [(name, 4, diagnosis)]
    assert (report.verdict, len(report.results)) == ("fail", 2)


def test_bent_arithmetic_on_halves_is_caught_where_halves_are_offered(opencl):
    report = report_on(
        "operator_sub.f16 operator_add.f16", {"edit": ("a[i] - b[i]", "-(b[i] - a[i])")}, widths=(4,)
    )
    if "f16" in opencl.device.offers:
        assert failures(report) == [("operator_sub.f16", 4, "sign-of-zero")]
    else:
        assert (report.verdict, report.results) == ("incomplete", ())


@pytest.mark.parametrize(("width", "type_name"), [(1, "uint"), (3, "uint3"), (16, "uint16")])
def test_one_bent_width_fails_alone_and_has_another_digest(width, type_name):
    is_bent = f"__builtin_types_compatible_p(__typeof__(clz(x)), {type_name})"
    macro = f"#define clz(x) (clz(x) + (clz(x) >> 5) * {is_bent})"
    report = report_on("clz.u32", bending("#undef clz", macro))
    assert failures(report) == [("clz.u32", width, "wrong-value")]
    assert [r.vector_width for r in report.results] == WIDTHS
    assert len({r.digest for r in report.results if r.vector_width != width}) == 1
    assert len({r.digest for r in report.results}) == 2


def test_a_fault_that_needs_an_extreme_value_in_another_lane_is_caught_and_isolated():
    bent = bending("#undef atan", "#define atan(x) (atan(x) * (float4)(1, 1, (x).w > 1e20f ? 1.01f : 1, 1))")
    (result,) = report_on("atan.f32", bent, widths=(4,), cases=4 * UNIT).results
    assert result.diagnosis == "beyond-bound"
    assert "lane 2 of (" in result.example.where
    with lying_backend(**bent) as backend:
        case = case_of(result, request_for("atan.f32", cases=4 * UNIT), backend)
        assert run_case(case, backend).status == "fail"
    assert (case.groups, case.group_size, case.text.count("\n")) == (1, 1, 4)
    assert case.arguments[0].values[3] > 1e20


@pytest.mark.parametrize(
    ("edit", "where"),
    [
        (("fmax(as_float((uint)0x7fc00000),", "NAN + (0,"), "from literals"),
        ((", 0x1p-1f)", ", 0x1p-2f)"), "with literals after the first operand"),
        (
            ("fmax(a[i], b[i])", "fmax(a[i], b[i]) - (get_local_size(0) == 1)"),
            "from memory, in groups of one",
        ),
    ],
)
def test_a_fault_in_one_form_of_the_call_is_caught(edit, where):
    (result,) = report_on("fmax.f32", {"edit": edit}, widths=(1,)).results
    assert result.status == "fail"
    assert result.example.where.startswith(where)


def test_other_bytes_within_the_bound_pass_with_another_digest():
    """One step more is still within the bound of tanh, and a NaN's bits are open."""
    plain = report_on("tanh.f32 sqrt.f32", {}, widths=(1,)).results
    nudged = "as_float(as_uint(tanh(x)) ^ (fabs(x) == 0.5f))"
    macros = ["#undef tanh", f"#define tanh(x) {nudged}", "#undef sqrt"]
    macros.append("#define sqrt(x) as_float(as_uint(sqrt(x)) ^ (x < -1 ? 5 : 0))")
    bent = report_on("tanh.f32 sqrt.f32", bending(*macros), widths=(1,)).results
    for name, is_the_same_but_for_nans in (("tanh.f32", False), ("sqrt.f32", True)):
        a, b = (next(r for r in results if r.op == name) for results in (plain, bent))
        assert (a.status, a.digest != b.digest) == (b.status, True)
        assert (
            (a.canonical_digest or a.digest) == (b.canonical_digest or b.digest)
        ) == is_the_same_but_for_nans


def test_literals_that_give_other_numbers_within_the_bound_pass_and_are_not_safe():
    folding = {"edit": ("tanh(-0x1p-1f)", "nextafter(tanh(-0x1p-1f), 0.0f)")}
    report = report_on("tanh.f32", folding, widths=(1,))
    assert [(r.status, r.reason) for r in report.results] == [("pass", "forms-differ")]
    assert matrix_in([report], "").rows[0].standing == "forms"


def test_literals_that_give_other_nans_are_not_safe_though_every_digest_is_the_same():
    call = "fabs(as_float((uint)0x7fc00000))"
    edit = (call, "as_float(0x7fc00001)")
    report = report_on("fabs.f32", {"edit": edit}, widths=(1,))
    assert [(r.status, r.reason) for r in report.results] == [("pass", "forms-differ-in-nans")]
    alike = replace(report, results=tuple(replace(report.results[0], vector_width=w) for w in WIDTHS))
    assert matrix_in([alike], "").rows[0].standing == "nan-bits"


def test_the_room_after_an_aligned_vector_of_3_is_neither_judged_nor_digested():
    bent = bending("#undef vstore_half", "#define vstore_half(x, i, p) vstore_half(7.0f, i, p)")
    report = report_on("vstorea_half.f32", bent, widths=(3, 4))
    assert (report.verdict, len({r.digest for r in report.results})) == ("pass", 1)


def test_a_rerun_at_another_width_does_not_answer_for_a_failure():
    bent = bending("#undef clz", "#define clz(x) (clz(x) + (uint)(sizeof(x) == 16))")
    earlier = report_on("clz.u32", bent, widths=(1, 4))
    assert failures(earlier) == [("clz.u32", 4, "wrong-value")]
    narrowing = Narrowing(rerun=Path("first.json"), earlier=earlier)
    assert report_on("clz.u32", bent, widths=(1,), narrowing=narrowing).verdict == "incomplete"
    assert report_on("clz.u32", {}, widths=(4,), narrowing=narrowing).verdict == "pass"


def test_a_function_with_no_promise_must_still_be_stored_and_repeat():
    (plain,) = report_on("native_exp.f32", {}, widths=(1,)).results
    assert (plain.status, plain.oracle) == ("pass", "first-run")
    skipping = {"edit": ("o[i] = native_exp", "if (i != 5) o[i] = native_exp")}
    assert failures(report_on("native_exp.f32", skipping, widths=(1,))) == [
        ("native_exp.f32", 1, "unwritten")
    ]
    drifting = {"lie": "flip-sometimes", "every": 2, "when": ["native_exp"]}
    assert failures(report_on("native_exp.f32", drifting, widths=(1,))) == [("native_exp.f32", 1, "repeat")]


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ({"lie": "no-build", "when": ["clz(", "uchar2"]}, "build-failed"),
        ({"edit": ("o[i] = clz(", "if (sizeof(*o) == 2) o[(size_t)1 << 45] = 0; o[i] = clz(")}, "crash"),
    ],
)
def test_a_call_that_does_not_run_spoils_no_other(behaviour, reason):
    report = report_on("abs.u8 clz.u8 popcount.u8", behaviour, widths=(2,))
    assert failures(report) == [("clz.u8", 2, reason)]
    assert [r.status for r in report.results] == ["pass", "error", "pass"]


def test_a_scalar_call_from_memory_has_a_kernel_to_itself():
    """Intel's compiler vectorises only such a kernel, and its vector functions have faults of their own."""
    spoiling_second_calls = {"edit": ("(arm == 1)", "(arm == 1 && get_local_size(0) == 1)")}
    report = report_on("abs.u8 clz.u8", spoiling_second_calls, widths=(1, 2))
    assert failures(report) == [("clz.u8", 2, "shared-kernel")]
    assert report.results[-1].message.startswith("the call is right in a kernel of its own")


def test_a_kernel_that_fails_only_whole_is_still_a_finding():
    report = report_on("abs.u8 clz.u8", {"lie": "no-build", "when": ["abs(a[i", "clz(a[i"]}, widths=(2,))
    assert failures(report) == [("abs.u8", 2, "build-failed")]
    assert "compiles alone" in report.results[0].message


def test_a_kernel_that_only_takes_too_long_whole_has_each_call_built_alone():
    slow = {"lie": "hang", "when": ["abs(a[i", "clz(a[i", "arm == 2"]}
    report = report_on("abs.u8 clz.u8", slow, widths=(1,), options=Options(timeout=2, cache=False))
    assert [r.status for r in report.results] == ["pass", "pass"]
    assert [r.cases for r in report.results] == [2 * UNIT + 24] * 2


@pytest.mark.parametrize(("arm", "statuses"), [("1", ["pass", "pass"]), ("arm", ["pass", "error"])])
def test_a_call_hangs_only_if_it_does_so_alone(arm, statuses):
    loop = f"while (arm == {arm} && get_local_size(0) > 1 && ((volatile global char *)any_a)[0] == *any_a);"
    spinning = {"edit": ("o[i] = clz(a[i])", f"{loop} o[i] = clz(a[i])")}
    report = report_on("abs.u8 clz.u8", spinning, widths=(2,), options=Options(timeout=2, cache=False))
    assert [r.status for r in report.results] == statuses


def test_an_example_is_not_blamed_when_no_call_stores_anything():
    (result,) = report_on("tanh.f32", {"edit": ("o[0] = ", "return; o[0] = ")}, widths=(1,)).results
    assert (result.diagnosis, result.mismatches) == ("unwritten", 24)
    assert "may not be the example" in result.message


def test_what_a_device_does_not_offer_is_said_and_never_passes():
    lacking = {"claims": {"offers": (), "features": ()}}
    report = report_on("isinf", lacking, widths=(1,))
    assert ([r.op for r in report.results], report.verdict) == (["isinf.f32"], "pass")
    assert sorted(caution.message[-3:] for caution in report.warnings) == ["f16", "f64"]
    report = report_on("isinf.f32 isinf.f64", lacking, widths=(1,))
    assert report.verdict == "incomplete"
    assert "no built-in isinf.f64" in report.unchecked[0]


def test_a_device_that_claims_subnormals_is_held_to_them():
    flushing = {"edit": ("fabs(a[i])", "(fabs(a[i]) < FLT_MIN ? 0.0f : fabs(a[i]))")}
    claiming = report_on("fabs.f32", flushing | {"claims": {"claims": ("f32-subnormals",)}}, widths=(1,))
    assert failures(claiming) == [("fabs.f32", 1, "ftz")]
    assert report_on("fabs.f32", flushing | {"claims": {"claims": ()}}, widths=(1,)).verdict == "pass"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"functions": ("sine.f32",)}, "did you mean 'sin"),
        ({"widths": (5,)}, "--width takes 1, 2, 3, 4, 8, 16"),
        ({"cases": 1 << 21}, "--cases takes"),
    ],
)
def test_bad_usage_is_refused_before_any_work(more, words):
    with pytest.raises(UsageError, match=words):
        BuiltinsPlan(BuiltinsRequest("builtins", **more))


def test_the_command_reports_each_width_and_a_backend_with_no_built_ins_is_incomplete(cli):
    arguments = ["builtins", "--function", "vload*half.f16", "--cases", 1, "--json", "--backend", "opencl:0"]
    done = cli(*arguments, "--backend", "reference")
    found = [(r["check"], r["op"], r["vector_width"], r["status"]) for r in done.json["results"]]
    assert found == [
        ("builtin", name, width, "pass")
        for name, widths in (("vload_half.f16", WIDTHS), ("vloada_half.f16", WIDTHS[1:]))
        for width in widths
    ]
    assert (done.returncode, len(done.json["unchecked"])) == (3, 1)


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("driver", "wrong", "right"),
    [
        ("pocl-3.1", ["sin.f32@4", "cos.f32@4", "tan.f32@4", "floor.f32@1"], ["sin.f32@1", "floor.f32@4"]),
        ("pocl-7.1", ["sin.f32@4", "cos.f32@4", "tan.f32@4"], ["sin.f32@1"]),
        (
            "intel",
            # The scalar mad_sat is wrong only once the compiler has made a vector of a group's calls.
            ["mad_sat.i32@4", "mad_sat.i32@1", "mad_sat.i64@1", "convert_uint_sat.f32@4", "fma.f16@1"],
            [],
        ),
    ],
)
def test_real_faults_are_found_with_confirmed_reproducers(cli, icd, tmp_path, driver, wrong, right):
    functions = [f"--function={name}" for name in {x.partition("@")[0] for x in wrong}]
    options = ["--backend=opencl", "--icd", icd(driver), "--width=1", "--width=4", "--reproducers=out"]
    done = cli("builtins", *functions, *options, "--json", "--report=first.json")
    statuses = {f"{r['op']}@{r['vector_width']}": r["status"] for r in done.json["results"]}
    assert done.returncode == 1
    assert [statuses[x] for x in wrong + right] == ["fail"] * len(wrong) + ["pass"] * len(right)
    lines = (tmp_path / "out/reproducers.txt").read_text().splitlines()
    assert len(lines) >= len(wrong)
    assert all(": confirmed" in line for line in lines), lines
    script = next((tmp_path / "out").glob("*/reproduce.py"))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1
    again = cli("builtins", "--icd", icd(driver), "--rerun=first.json", "--json")
    assert [r["digest"] for r in again.json["results"] if r["status"] == "fail"] == [
        r["digest"] for r in done.json["results"] if r["status"] == "fail"
    ]


@pytest.mark.drivers
@pytest.mark.parametrize("driver", ["pocl-3.1"])
def test_a_call_that_stores_nothing_among_others_may_crash_alone(cli, icd, tmp_path, driver):
    options = ["--backend=opencl", "--icd", icd(driver), "--width=1", "--reproducers=out", "--timeout=10"]
    assert cli("builtins", "--function=rint.f32", *options).returncode == 1
    assert ": confirmed" in (tmp_path / "out/reproducers.txt").read_text()

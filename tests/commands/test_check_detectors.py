"""What `check` detects in OpenCL kernels. Each fault has a twin that is left alone."""

import shutil

import numpy as np
import pytest
from plans import opener_of

import conformance
from conformance.backends.opencl.variants import SubGroups
from conformance.commands.check.explaining import explained, with_causes
from conformance.commands.check.oclgrind import run_on_oclgrind
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.request import request_for_file
from conformance.commands.check.sub_groups import with_sub_groups
from conformance.commands.check.subjects import SourceSubject
from conformance.engine.runner import run_plan
from conformance.report.diagnosis import Diagnosis
from conformance.report.outcomes import Failed, result_of
from conformance.report.results import Caution

X_AND_Y = ("in:u32[64]", "out:u32[64]")


@pytest.fixture
def request_for(tmp_path, monkeypatch):
    def request(parameters, body, arguments, head="", threads=64, **more):
        """The body starts on the second line after the head."""
        monkeypatch.chdir(tmp_path)
        text = f"{head}kernel void k({parameters}) {{ uint i = get_global_id(0);\n{body} }}"
        (tmp_path / "k.cl").write_text(text)
        fields = {"kernel": "k", "arguments": tuple(arguments), "threads": (threads,), "repeats": 2}
        return request_for_file(type(tmp_path)("k.cl"), **fields | more)

    return request


@pytest.fixture
def check(request_for, opencl):
    def report(*given, backend=opencl, **more):
        request = request_for(*given, **more)
        return run_plan(CheckPlan(request, SourceSubject(request)), opener=opener_of(backend))

    return report


@pytest.fixture
def lying(monkeypatch, opencl):
    """Makes the driver's optimiser take LIE for 1."""
    build = type(opencl)._build_source

    def miscompile(self, source):
        lie = int(self is opencl and "unoptimised" not in source.loosen)
        return build(self, source._replace(text=source.text.replace("LIE", str(lie))))

    monkeypatch.setattr(type(opencl), "_build_source", miscompile)


def faults(report):
    return {r.diagnosis or r.reason: r.message for r in report.results if r.status != "pass"}


def warned(report, kind):
    return [warning.place for warning in report.warnings if warning.kind == kind]


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.drivers)


@pytest.mark.parametrize(("other", "causes"), [("63 - i", {"data-race"}), heavy("i ^ 1", set())])
def test_a_race_between_groups_is_called_nothing_else(check, other, causes):
    body = f"s[i] = 3 * x[i]; barrier(CLK_GLOBAL_MEM_FENCE);\ny[i] = s[{other}];"
    arguments = (*X_AND_Y, "out:u32[64]")
    report = check("global uint *x, global uint *y, global uint *s", body, arguments, groups=((16,),))
    assert faults(report).keys() == causes
    starts = [line.partition(" ")[0] for line in faults(report).get("data-race", "").splitlines()[1:]]
    assert starts == ["k.cl:2:", "k.cl:3:"] * len(causes)


@pytest.mark.parametrize(("value", "is_harmless"), [("7", True), heavy("i", False)])
def test_a_race_that_stores_one_value_is_a_warning(check, value, is_harmless):
    report = check("global uint *y", f"*y = {value};", ["out:u32[1]"])
    assert (bool(report), warned(report, "same-value")) == (is_harmless, ["k.cl:2"] * is_harmless)
    assert faults(report).keys() == (set() if is_harmless else {"data-race"})


@pytest.mark.parametrize(
    ("body", "races", "verdict"),
    [
        ("barrier(CLK_GLOBAL_MEM_FENCE); y[i] = i;", None, "incomplete"),
        heavy("local uint s[64]; s[i] = i; y[i] = s[i];", None, "incomplete"),
        heavy("y[i] = sub_group_any(1) != 0;", None, "incomplete"),
        heavy("barrier(CLK_GLOBAL_MEM_FENCE); y[i] = i;", False, "pass"),
        heavy("uint local_barrier = i, sub_group = 1; y[i] = local_barrier + sub_group;", None, "pass"),
    ],
)
def test_threads_that_work_together_need_the_detector(check, monkeypatch, body, races, verdict):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert check("global uint *y", body, X_AND_Y[1:], races=races).verdict == verdict


@pytest.mark.parametrize(
    ("slot", "causes"),
    [
        ("atomic_inc(n) + work_group_id", {"order"}),
        heavy("TAKE(inc)(n)", {"order"}),
        heavy("atomic_inc(n) + 0 * get_sub_group_id()", {"order"}),
        heavy("(atomic_inc(n), i + work_group_id)", set()),
        heavy("(atomic_inc(n), i + sub_group_scan_exclusive_add(1) - get_sub_group_local_id())", set()),
    ],
)
def test_no_name_hides_the_order_of_atomics(check, slot, causes):
    body, head = f"uint work_group_id = 0; y[{slot}] = i;", "#define TAKE(x) atom##ic_##x\n"
    arguments = ("out:u32[64]", "inout:u32[1]=0")
    report = check("global uint *y, global uint *n", body, arguments, head, races=False)
    # With one group, a kernel that asks for its lanes has no other order to run in.
    assert faults(report).keys() == (set() if "get_sub_group_id" in slot else causes)
    assert all("\nk.cl:3: atomic_inc" in message for message in faults(report).values())
    assert not any(result.next_step for result in report.results)
    if "sub_group" in slot:
        report = check("global uint *y, global uint *n", body, arguments, head, groups=((32,),), races=False)
        assert bool(report) == (not causes)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("uint a; a = 1;\nuint sum;\nfor (uint n = 0; n < x[i]; n++) sum += a; y[i] = sum;", "k.cl:3: sum"),
        heavy("uint t[4]; t[0] = 1; y[i] = t[x[i] & 3];", "k.cl:2: t"),
        heavy("uint flag; if (x[i] > 99) flag = 0; y[i] = flag ? 1 : 2;", "k.cl:2: flag"),
        heavy("if (x[0] > 99) return;\nlocal uint s[64]; y[i] = s[i] == 0x5a5a5a5a;", "k.cl:3: s"),
        heavy("typedef local uint word; word s[64]; y[i] = s[i] == 0x5a5a5a5a;", "k.cl:2: s"),
        heavy("uint a, b = (a = i), t[2]; t[0] = b; y[i] = a + t[0];", None),
        heavy("if (i > 31) { y[i] = 0; return; } local uint s[64]; s[i] = i; y[i] = s[i];", None),
    ],
)
def test_a_variable_that_is_read_unset_is_named(check, body, line):
    report = check("global uint *x, global uint *y", body, X_AND_Y, races=False)
    assert list(faults(report)) == ["uninitialised"] * bool(line) and not warned(report, "uninitialised")
    if line:
        assert faults(report)["uninitialised"].splitlines()[1:] == [f"{line} is read before it is set"]


@pytest.mark.parametrize(
    ("pragma", "value", "places"),
    [
        ("#pragma OPENCL FP_CONTRACT ON", "x[i] * x[i] + x[0]", ["k.cl:1"]),
        heavy('_Pragma("STDC FP_CONTRACT ON")', "x[i] * x[i] + x[0]", ["k.cl:1"]),
        heavy("#pragma clang fp contract(fast)", "x[i] * x[i] + x[0]", ["k.cl:1"]),
        heavy('#include "h.h"', "x[i] * x[i] + x[0]", ["h.h:2"]),
        heavy("// #pragma OPENCL FP_CONTRACT ON", "x[i] * x[i] + x[0]", []),
        heavy("#pragma OPENCL FP_CONTRACT ON", "x[i] + x[0]", []),
    ],
)
def test_a_pragma_that_contracts_is_named(check, tmp_path, pragma, value, places):
    (tmp_path / "h.h").write_text("\n#pragma OPENCL FP_CONTRACT ON\n", "utf-8-sig")
    arguments = ("in:f32[64]", "out:f32[64]")
    report = check("global float *x, global float *y", f"y[i] = {value};", arguments, f"{pragma}\n")
    assert report and list(filter(None, warned(report, "fma"))) == places


@pytest.mark.parametrize(
    ("value", "span", "is_warned"),
    [
        ("(uchar)x[i]", "-3", True),
        ("(uchar)x[i]", "-0.9..255.9", False),
        heavy("x[i]", "256", True),
        heavy("convert_uchar4_rte((float4)x[i]).y", "255.6", True),
        heavy("convert_uchar4((float4)x[i]).y", "255.6", False),
        heavy("(int)(x[i] / x[i])", "0", True),
        heavy("x[i] < 0 ? 1 : (uchar)x[i]", "-3", False),
        heavy("convert_uchar_sat(x[i]) + as_int(x[i])", "-3", False),
    ],
)
def test_only_a_conversion_that_is_out_of_range_is_named(check, value, span, is_warned):
    body = f"int fits = (int)(0 * x[i]);\ny[i] = fits + (uchar)({value});"
    report = check("global float *x, global uchar *y", body, (f"in:f32[64]={span}", "out:u8[64]"))
    assert report and warned(report, "conversion") == ["k.cl:3"] * is_warned


TOTAL = "y[i] = sub_group_reduce_add(x[i]);"
REQUIRED = "__attribute__((intel_reqd_sub_group_size(8))) "


@pytest.mark.parametrize(
    ("head", "body", "races", "is_warned"),
    [
        ("", TOTAL, None, True),
        heavy("", TOTAL, False, True),
        heavy(REQUIRED, TOTAL, None, False),
        heavy("", "y[i] = x[i] + sub_group_reduce_max(x[0]);", None, False),
    ],
)
def test_bytes_that_follow_the_sub_group_size_are_a_warning(check, head, body, races, is_warned):
    report = check("global uint *x, global uint *y", body, X_AND_Y, head, races=races)
    assert report and warned(report, "sub-group") == ["k.cl:2"] * is_warned


@pytest.mark.parametrize(
    ("wait", "other", "causes"),
    [
        ("y[i] = sub_group_reduce_add(i)", "i ^ 1", {"data-race"}),
        heavy("sub_group_barrier(CLK_LOCAL_MEM_FENCE)", "i ^ 8", {"data-race"}),
        heavy("sub_group_barrier(CLK_LOCAL_MEM_FENCE)", "i ^ 1", set()),
        heavy("if (i < 8) y[i] = sub_group_reduce_add(i); barrier(CLK_LOCAL_MEM_FENCE)", "i ^ 8", set()),
        heavy("if (i > 7) { y[i] = 0; return; } sub_group_barrier(CLK_LOCAL_MEM_FENCE)", "i ^ 1", set()),
    ],
)
def test_races_are_found_in_a_kernel_with_sub_groups(check, wait, other, causes):
    body = f"local uint s[64]; s[i] = i; {wait};\ny[i] = s[{other}];"
    assert faults(check("global uint *y", body, X_AND_Y[1:], REQUIRED)).keys() == causes


def test_oclgrinds_sub_groups_give_numpys_values(request_for):
    calls = ["reduce_add(v)", "scan_exclusive_add(v)", "scan_inclusive_max(v)", "broadcast(v, 3)"]
    calls += ["shuffle_xor(v, 1)", "any(v > 50)"]
    body = "long v = x[i];" + "".join(f"y[{n} * 64 + i] = sub_group_{c};" for n, c in enumerate(calls))
    x = np.random.default_rng(1).integers(-60, 60, (8, 8))
    subject = SourceSubject(request_for("global long *x, global long *y", body, (x, "out:i64[384]")))
    run = run_on_oclgrind(subject, (32,), lambda s: with_sub_groups(s, SubGroups(8)), 60, NUM_THREADS=1)
    expected = [x.sum(1, keepdims=True), x.cumsum(1) - x, np.maximum.accumulate(x, 1), x[:, 3:4]]
    expected += [x[:, np.arange(8) ^ 1], (x > 50).any(1, keepdims=True)]
    assert run.outputs["y"].tolist() == np.ravel(np.broadcast_arrays(*expected)).tolist()


BRANCH = """local int s[256]; i = get_local_id(0); if (!staged) { if (i < n) y[i] = 5; } else {
    s[i] = i + 1; barrier(CLK_LOCAL_MEM_FENCE); if (i < n) y[i] = s[255 - i]; }"""


@pytest.mark.drivers
@pytest.mark.parametrize("races", [None, False])
@pytest.mark.parametrize("driver", ["pocl-3.1", "pocl-7.1", "intel"])
def test_a_driver_that_miscompiles_is_named(check, icd, driver, races):
    given = ("global int *y, uint n, uint staged", BRANCH, ("inout:i32[256]=0", "u32=16", "u32=1"))
    with conformance.open_backend("opencl", icds=icd(driver)) as backend:
        found = faults(check(*given, threads=256, groups=((256,),), backend=backend, races=races))
    assert list(found) == ["miscompile"] * (driver != "intel")
    words = "is the odd one out" if races is None else "differs from its own unoptimised build"
    assert all("Portable Computing Language" in each and words in each for each in found.values())


@pytest.mark.parametrize(
    ("value", "causes"),
    [
        ("x[i] * 3 + LIE", {"miscompile"}),
        heavy("sin(x[i]) + LIE", set()),
        heavy("sqrt(x[i]) / x[0] - x[i] * x[1]", set()),
        heavy("fmin(x[i], -x[i]) + mad(x[i], x[0], x[1])", set()),
    ],
)
def test_a_driver_is_accused_only_where_the_language_fixes_the_bits(check, lying, value, causes):
    arguments = ("in:f32[64]=edges", "out:f32[64]")
    report = check("global float *x, global float *y", f"y[i] = {value};", arguments, defines=("LIE=0",))
    assert faults(report).keys() == causes
    assert bool(warned(report, "optimiser")) or "sin" not in value


@pytest.mark.parametrize(("end", "causes"), [("64 - LIE", {"miscompile"}), heavy("63", {"unwritten"})])
def test_a_store_that_the_driver_loses_is_not_blamed_on_the_kernel(check, lying, end, causes):
    report = check("global uint *y", f"if (i < {end}) y[i] = i;", X_AND_Y[1:], defines=("LIE=0",))
    assert faults(report).keys() == causes


def test_an_image_that_is_read_as_another_type_is_no_pass(check):
    body = "y[i] = read_imagef(x, (int2)(i % 8, i / 8)).x > 0;"
    report = check("read_only image2d_t x, global uint *y", body, ("in:u8[8,8,4]", X_AND_Y[1]), races=False)
    assert report.verdict != "pass" and "k.cl:2: read_imagef" in faults(report)["image-format"]


def failure(diagnosis, check="determinism", **more):
    return result_of(Failed(cases=1, diagnosis=diagnosis, message="it differs", **more), check, "b", "k", "o")


def test_only_a_kernel_with_a_sum_is_told_to_fix_its_order():
    result = failure("group-size", next_step=Diagnosis("precision", "").next_step)
    assert "order of the sum" in explained(result, [], has_sum=True).next_step
    assert explained(result, [], has_sum=False).next_step is None


def test_an_atomics_value_explains_changing_bytes_unless_there_is_a_race():
    turn = [Caution("order", "its value is used", place="k.cu:4")]
    (result,) = with_causes([failure("repeat")], turn)
    assert result.diagnosis == "order" and "\nk.cu:4: " in explained(result, turn, has_sum=False).message
    results = with_causes([failure("repeat"), failure("data-race", "races")], turn)
    assert [result.diagnosis for result in results] == ["data-race"] * 2


@pytest.mark.drivers
@pytest.mark.parametrize("value", ["(half)i", "sub_group_reduce_add(i)"])
def test_a_device_that_lacks_a_feature_is_not_blamed(check, icd, value):
    with conformance.open_backend("opencl", icds=icd("pocl-3.1")) as backend:
        report = check("global uint *y", f"y[i] = {value};", X_AND_Y[1:], backend=backend)
        assert (report.verdict, list(faults(report))) == ("incomplete", ["missing-capability"])
        with pytest.raises(conformance.UsageError, match="oops"):
            check("global uint *y", "y[i] = oops; // half sub_group", X_AND_Y[1:], backend=backend)


@pytest.mark.drivers
@pytest.mark.parametrize(("backends", "ran"), [((), ["ptx:sm_90", "ptx:sm_80"]), (("ptx",), ["ptx:sm_90"])])
def test_tensor_cores_are_compared_unless_a_backend_is_named(tmp_path, backends, ran):
    (path := tmp_path / "k.cu").write_text(
        """extern "C" __global__ void k(const unsigned *x, float4 *y) { float4 d = {}; x += threadIdx.x;
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(x[0]), "r"(x[32]), "r"(x[64]));
        y[threadIdx.x] = d; }"""
    )
    x = np.random.default_rng(1).normal(size=192).astype(np.float16).view(np.uint32)
    launch = {"kernel": "k", "arguments": (x, "out:f32[128]"), "threads": (32,), "backends": backends}
    request = request_for_file(path, **launch)
    report = run_plan(CheckPlan(request, SourceSubject(request)))
    assert list(report.backends) == ran and [r.check for r in report.results].count("races") == 1
    assert list(faults(report)) == ["backend"] * (not backends)
    assert all("k.cu:2: mma" in message for message in faults(report).values())


def test_no_driver_is_accused_over_a_kernel_that_races_to_store_one_value():
    racing = [Caution("same-value", "threads race", place="k.cl:3")]
    (result,) = with_causes([failure("miscompile", "parity")], racing)
    assert result.diagnosis == "data-race" and "k.cl:3" in result.message
    assert with_causes([failure("miscompile", "parity")], [])[0].diagnosis == "miscompile"

"""Faults of OpenCL kernels that source text, a launch's size or an option might hide from `check`."""

import pytest
from test_check_detectors import X_AND_Y, check, faults, heavy, request_for, warned  # noqa: F401

from conformance.commands.check import races
from conformance.support.errors import Unsupported

# ruff: noqa: F811
XY, Y = "global uint *x, global uint *y", X_AND_Y[1]
TURNS, TURN_ARGUMENTS = "global uint *y, global uint *n", (Y, "inout:u32[1]=0")
SLOTS = [("atomic_inc(n)", {"order"}), heavy("(atomic_inc(n), i)", set())]


@pytest.mark.parametrize(("start", "causes"), [("", {"uninitialised"}), heavy("= 0", set())])
@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("#define BODY uint a START; if (x[i] > 9) a = 1; y[i] = a;\n", "BODY"),
        heavy("#define BODY uint b = 1, a[2] WHOLE; \\\n a[x[i] & 1] = b; y[i] = a[0];\n", "BODY"),
        heavy("", "for (uint a START, j = 0; j < 4; j++) { if (x[i] > 9) a = 1; y[i] = a; }"),
        heavy("", "uint a START, *p = &a; if (x[i] > 9) *p = 1; y[i] = a;"),
        heavy("uint f(uint v) { if (v > 9) return 1; END }\n", "y[i] = f(x[i]);"),
    ],
)
def test_an_unset_value_is_found_wherever_it_is_declared(check, head, body, start, causes):
    for word, text in {"START": start, "WHOLE": start and "= {0}", "END": start and "else return 0;"}.items():
        head, body = head.replace(word, text), body.replace(word, text)
    assert faults(check(XY, body, X_AND_Y, head, races=False)).keys() == causes


@pytest.mark.parametrize(("slot", "causes"), SLOTS)
@pytest.mark.parametrize(
    "condition",
    [
        "#if __OPENCL_VERSION__ >= 120",
        heavy("#define HAS cl_khr_byte_addressable_store\n#if HAS"),
        heavy("#if 1 && \\\n defined(cl_khr_byte_addressable_store) && !defined(cl_no_such_thing)"),
    ],
)
def test_no_condition_hides_an_atomic(check, condition, slot, causes):
    body = f"{condition}\ny[{slot}] = i;\n#else\ny[i] = i;\n#endif\n"
    assert faults(check(TURNS, body, TURN_ARGUMENTS, races=False)).keys() == causes


@pytest.mark.parametrize(("wait", "causes"), [("", {"data-race"}), heavy("barrier(1);", set())])
def test_the_detector_takes_the_drivers_branch(check, wait, causes):
    """Oclgrind's own version is 120."""
    own = f"local uint s[64]; s[i] = x[i]; {wait} y[i] = s[i] + (i ? s[i - 1] : 0);"
    body = f"#if __OPENCL_VERSION__ > 120\n{own}\n#else\ny[i] = x[i] + (i ? x[i - 1] : 0);\n#endif\n"
    assert faults(check(XY, body, X_AND_Y)).keys() == causes


@pytest.mark.parametrize(("other", "causes"), [("i == 30 ? 29 : i", {"data-race"}), heavy("i", set())])
def test_every_group_of_a_large_launch_is_watched(check, monkeypatch, other, causes):
    monkeypatch.setattr(races, "MAX_THREADS_WATCHED", 32)
    report = check("global uint *y", f"y[{other}] = i;", ["inout:u32[64]=0"], groups=((8,),))
    assert (faults(report).keys(), warned(report, "races")) == (causes, [])


@pytest.mark.drivers
def test_a_launch_that_is_watched_in_part_says_so(check, monkeypatch):
    def too_slow(*given, run=races.run_on_oclgrind, **settings):
        if not settings["QUICK"]:
            raise Unsupported("hang", "it took too long")
        return run(*given, **settings)

    monkeypatch.setattr(races, "MAX_THREADS_WATCHED", 32)
    monkeypatch.setattr(races, "run_on_oclgrind", too_slow)
    report = check("global uint *y", "y[i] = i;", [Y], groups=((8,),))
    assert report and warned(report, "races") == [None]
    assert report.answers[0].answer == "not-shown"


@pytest.mark.drivers
@pytest.mark.parametrize(("wait", "verdict"), [("barrier(CLK_LOCAL_MEM_FENCE);", "incomplete"), ("", "pass")])
def test_threads_that_work_together_need_the_drivers_own_branch_watched(check, wait, verdict):
    """Oclgrind has no halves."""
    halves = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\ny[i] = (half)(x[i] & 7) * (half)(i & 7);"
    body = f"{wait}\n#if __OPENCL_VERSION__ > 120\n{{\n{halves}\n}}\n#else\ny[i] = 1;\n#endif\n"
    assert check(XY, body, X_AND_Y).verdict == verdict


@pytest.mark.parametrize(("other", "causes"), [("i / 2", {"data-race"}), heavy("i", set())])
def test_a_kernel_that_changes_nothing_is_still_watched(check, other, causes):
    body = f"volatile local uint s[64]; s[{other}] = i;"
    report = check("global uint *y", body, ["inout:u32[64]=0"])
    assert faults(report).keys() == {"no-effect", *causes}


@pytest.mark.drivers
def test_a_large_constant_buffer_is_watched(check):
    assert check("constant uint *x, global uint *y", "y[i] = x[i];", ["in:u32[65536]", Y], races=True)


@pytest.mark.drivers
@pytest.mark.parametrize(("wait", "causes"), [("", {"data-race"}), ("wait_group_events(1, &e);", set())])
def test_a_copy_that_is_not_awaited_is_a_race(check, wait, causes):
    body = f"local uint s[64]; event_t e = async_work_group_copy(s, x, 64, 0); {wait} y[i] = s[i];"
    assert faults(check(XY, body, X_AND_Y)).keys() == causes


@pytest.mark.drivers
@pytest.mark.parametrize(("offset", "places"), [(1, {"k.cl:2"}), (4, set())])
def test_a_misaligned_load_is_named(check, offset, places):
    report = check(XY, f"y[i] = *(global uint *)((global char *)x + {offset} * i);", X_AND_Y)
    assert set(warned(report, "misaligned")) == places


@pytest.mark.parametrize(("slot", "causes"), SLOTS)
def test_another_outputs_fault_stops_no_disturbance(check, slot, causes):
    arguments = (*TURN_ARGUMENTS, Y)
    report = check(f"{TURNS}, global uint *z", f"y[{slot}] = i; if (i < 3) z[i] = 1;", arguments, races=False)
    assert faults(report).keys() == {"unwritten", *causes}


@pytest.mark.parametrize(("value", "causes"), [("rows", {"batch-size"}), heavy("7", set())])
def test_another_outputs_fault_stops_no_batch(check, value, causes):
    launch = {"threads": "batch", "groups": ((1,),), "max_batch": 4, "races": False}
    arguments = ("out:u32[batch]", "out:u32[batch]", "u32=batch")
    parameters, body = "global uint *y, global uint *z, uint rows", f"y[i] = {value}; z[i] += 1;"
    report = check(parameters, body, arguments, **launch)
    assert faults(report).keys() == {"uninitialised", *causes}


@pytest.mark.drivers
@pytest.mark.parametrize(("size", "causes"), [(32, {"order"}), (16, set())])
def test_the_order_is_tried_at_every_group_size(check, size, causes):
    body = f"uint at = i < 32 ? atomic_inc(n) : i; y[get_local_size(0) == {size} ? at : i] = i;"
    assert faults(check(TURNS, body, TURN_ARGUMENTS, groups=((64,), (32,)), races=False)).keys() == causes


@pytest.mark.parametrize(
    ("body", "causes"),
    [
        ("for (uint r = get_group_id(0); r < 8; r += get_num_groups(0)) if (i % 8 == 0) y[r] = r;", set()),
        heavy("for (uint r = i; r < 8; r += get_global_size(0)) y[r] = r;", set()),
        heavy("if (i < 2) vstore4((uint4)i, i, y);", {"unwritten"}),
        ("if (i < 8) y[i] = i;", {"unwritten"}),
    ],
)
def test_a_stride_over_the_groups_is_no_early_return(check, body, causes):
    assert faults(check("global uint *y", body, [Y], groups=((8,),), races=False)).keys() == causes


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("value", "verdict"), [("work_group_broadcast(i, 0, 0)", "incomplete"), ("i", "pass")]
)
def test_a_branch_that_the_detector_cannot_run_is_named(check, value, verdict):
    body = f"barrier(1);\n#if __OPENCL_VERSION__ > 120\ny[i] = {value};\n#else\ny[i] = 0;\n#endif\n"
    report = check("global uint *y", body, [Y], standard="CL2.0")
    is_named = any("were not watched" in (result.message or "") for result in report.results)
    assert (report.verdict, is_named) == (verdict, verdict == "incomplete")

"""Whole programs on a real driver: what passes, and what is blamed where."""

import subprocess
import sys
from pathlib import Path

import pyopencl
import pytest

from conformance.commands.trace.captures import Wanted, read_captures
from conformance.commands.trace.comparing import compare_runs
from conformance.commands.trace.opencl.poison import OPPOSITE_SALTS
from conformance.commands.trace.running import Run, record_run
from conformance.commands.trace.sides import Side
from conformance.report.verdict import build_report

SUPPORT = Path(__file__).parent.parent / "support"
PROGRAM = (sys.executable, str(SUPPORT / "traced.py"))
SLOW = pytest.mark.drivers


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, default_library):
    """Records a command. Each is run once for each of the two poisons."""
    folder, made = tmp_path_factory.mktemp("records"), {}

    def record(turn, *command, library=default_library, **more):
        if (key := repr((turn, command, library, more))) not in made:
            made[key] = folder / f"{len(made)}.trace"
            record_run(
                Run(command, made[key], library=library, salt=OPPOSITE_SALTS[turn], timeout=100, **more)
            )
        return made[key]

    return record


def report_of(first, other):
    return build_report("compare", {}, compare_runs(Side("A", first), Side("B", other)).findings)


@pytest.fixture
def traced(recorded):
    return lambda *words, **more: report_of(*(recorded(turn, *PROGRAM, *words, **more) for turn in (0, 1)))


def blamed(report):
    return [(r.op, r.launch, r.diagnosis) for r in report.results if r.status == "fail"]


def assert_everything_passes(report):
    assert report.verdict == "pass", (report.unchecked, report.results)
    launches = {"scale": 16, "add_to": 3, "every_third": 2, "move": 1, "pairs": 1, "paint": 1}
    assert {r.op: r.cases for r in report.results} == launches
    assert {caution.kind for caution in report.warnings} == {"inputs", "unwritten"}


def test_a_reproducible_program_passes_whatever_it_leaves_unwritten(traced):
    assert_everything_passes(traced("everything"))


@SLOW
@pytest.mark.parametrize("name", ["pocl-3.1", "pocl-7.1", "oclgrind"])
def test_it_passes_on_other_drivers(traced, icd, name):
    assert_everything_passes(traced("everything", library=Path(icd(name)).read_text().strip()))


def test_a_child_is_recorded_among_threads(recorded):
    report = report_of(recorded(0, *PROGRAM, "everything"), recorded(1, *PROGRAM, "everything", "child"))
    ((name, _, diagnosis),) = blamed(report)
    assert (name, diagnosis) == ("scale", "host") and "by is 6.0 in A" in report.results[0].message
    assert (report.timeline.launches_differing, report.timeline.reads_differing) == (1, 1)


def test_poison_never_lands_on_an_output(traced):
    assert traced("unordered").verdict == "pass"


def test_a_read_is_of_its_own_rows_alone(recorded):
    report = report_of(recorded(0, *PROGRAM, "regions"), recorded(1, *PROGRAM, "regions", "moved"))
    assert blamed(report) == [("clEnqueueReadImage", None, "host")] and report.timeline.reads_differing == 1


def test_unset_bytes_are_blamed_however_they_reach_an_output(traced):
    assert any("move is given x, in which nobody" in caution.message for caution in traced("leaks").warnings)
    assert blamed(traced("leaks")) == [("move", 0, "repeat"), ("scale", 1, "repeat"), ("add_to", 2, "repeat")]


@pytest.mark.parametrize(
    ("fault", "op", "launch", "words"),
    [
        ("scalar", "scale", 2, "by is 2.0 in A, and 0."),
        ("late", "clEnqueueReadBuffer", None, "only in B, clEnqueueFillBuffer put 4 bytes at offset 8"),
        pytest.param("map", "add_to", 1, "clEnqueueUnmapMemObject put 4,096 bytes", marks=SLOW),
        pytest.param("rect", "add_to", 1, "clEnqueueWriteBufferRect put 4,096 bytes", marks=SLOW),
        ("copy", "add_to", 1, "y differs: clCreateBuffer put 4,096 bytes in the buffer (write 2 of"),
    ],
)
def test_the_host_is_blamed_and_its_write_is_named(recorded, fault, op, launch, words):
    first = recorded(0, *PROGRAM, "steps", *[fault] * (op == "add_to"))
    report = report_of(first, recorded(1, *PROGRAM, "steps", fault))
    assert blamed(report) == [(op, launch, "host")]
    assert words in report.results[0].message


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("svm", "shared virtual memory"),
        ("binary", "add_to comes from a binary"),
        ("gate", "waits for a user event"),
        ("race", "add_to does not wait for scale"),
        ("closed", "lost its link to the recorder"),
    ],
)
def test_what_cannot_be_seen_is_said_and_is_no_pass(recorded, fault, words):
    report = report_of(*[recorded(0, *PROGRAM, "unseen", fault)] * 2)
    assert report.verdict == "incomplete"
    assert words in " ".join(report.unchecked) and "the program exited" not in " ".join(report.unchecked)


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("status", "incomplete", "B: the program exited with status 7"),
        ("abort", "incomplete", "B: the program was killed by SIGKILL"),
        ("wild", "fail", "B: launch 3, of wild, did not finish"),
    ],
)
def test_a_program_that_fails_keeps_its_record_and_is_no_pass(recorded, fault, verdict, words):
    report = report_of(recorded(0, *PROGRAM, "steps"), recorded(1, *PROGRAM, "steps", fault))
    assert report.verdict == verdict and words in " ".join(report.unchecked)
    assert {r.op: r.cases for r in report.results if r.status == "pass"} == {"scale": 2, "add_to": 1}
    assert [(r.op, r.launch) for r in report.results if r.reason == "crash"] == [("wild", 3)] * (
        fault == "wild"
    )


def test_a_loose_build_is_pointed_out(recorded):
    report = report_of(recorded(0, *PROGRAM, "steps"), recorded(1, *PROGRAM, "steps", "loose"))
    assert report.verdict == "pass"
    assert any("-cl-fast-relaxed-math" in caution.message for caution in report.warnings)


def test_data_is_kept_only_on_request(recorded):
    assert not list(read_captures(recorded(0, *PROGRAM, "steps")))
    first, second = read_captures(recorded(0, *PROGRAM, "steps", wanted=Wanted(each_kernel=True)))
    assert [(each.place, each.launch.name) for each in (first, second)] == [(0, "scale"), (1, "add_to")]
    assert first.unset[1].all() and not first.unset[0].any() and not second.unset[0].any()
    assert second.contents[0].view("f4")[[0, -1]].tolist() == [2, 4]


def planted(cli, tmp_path, *words):
    """Traces a program as a user would. Gives the first result, and the status of `check` on the case."""
    done = cli("trace", "--json", "--save", "kept", "--", *PROGRAM, *words)
    assert done.returncode == 1, done.stdout
    (case,) = (tmp_path / "kept").glob("*.toml")
    assert done.json["results"][0]["check"] == "trace"
    return done.json["results"][0], cli("check", case).returncode


def test_a_float_atomic_is_traced_to_its_line(cli, tmp_path):
    first, status = planted(cli, tmp_path, "atomic")
    assert (first["op"], first["diagnosis"], status) == ("total", "float-atomic", 1)
    assert first["launch"] >= 1 and "atomic_cmpxchg" in first["message"]


def test_an_unset_buffer_is_traced_to_its_reader(cli, tmp_path):
    first, status = planted(cli, tmp_path, "steps", "unset")
    assert (first["op"], first["launch"], first["diagnosis"], status) == ("add_to", 1, "uninitialised", 1)


def test_a_random_seed_is_the_hosts_fault_and_not_the_kernels(cli, tmp_path):
    first, status = planted(cli, tmp_path, "steps", "seed")
    assert (first["op"], first["launch"], first["diagnosis"], status) == ("add_to", 1, "host", 0)
    assert "y differs: clEnqueueWriteBuffer put 4,096 bytes" in first["message"]


def test_an_extra_launch_is_placed_in_the_run_that_has_it(cli, tmp_path):
    first, status = planted(cli, tmp_path, "steps", "extra")
    assert (first["op"], first["launch"], first["diagnosis"], status) == ("scale", 1, "extra-launch", 0)
    assert "only run 2 made this launch" in first["message"]


@SLOW
def test_a_seed_from_the_clock_differs_however_short_the_program(cli, tmp_path):
    done = cli("trace", "--json", "--no-explain", "--runs", "5", "--", *PROGRAM, "clock")
    assert [(r["diagnosis"], r["backend"]) for r in done.json["results"]] == [
        ("host", f"run {n}") for n in "2345"
    ]


@SLOW
def test_zero_fill_looks_past_an_unset_buffer_and_says_so(cli):
    done = cli("trace", "--json", "--zero-fill", "--", *PROGRAM, "steps", "unset")
    assert done.returncode == 0 and [each["kind"] for each in done.json["warnings"]] == ["zero-fill"]


@SLOW
def test_vendor_math_is_traced_between_intel_and_pocl_3_1(cli, icd):
    done = cli("trace", "--json", "--icd", icd("intel"), "--icd", icd("pocl-3.1"), "--", *PROGRAM, "wave")
    first = done.json["results"][0]
    assert (done.returncode, first["op"], first["launch"], first["diagnosis"]) == (
        1,
        "wave",
        1,
        "vendor-math",
    )
    assert ": tan is not correctly rounded" in first["message"]


@SLOW
def test_a_program_that_picks_its_own_driver_has_not_run_on_intel_and_pocl(cli, icd):
    library = Path(icd("intel")).read_text().strip()
    own = ["env", f"OCL_ICD_VENDORS={library}", f"OCL_ICD_FILENAMES={library}", *PROGRAM, "steps"]
    done = cli("trace", "--icd", icd("intel"), "--icd", icd("pocl-3.1"), "--", *own)
    assert done.returncode == 3 and "run 2 was to use Portable Computing Language" in done.stdout


@SLOW
def test_check_all_finds_a_kernel_that_agreed_by_luck(cli):
    assert cli("trace", "--check-all", "--", *PROGRAM, "steps").returncode == 0
    done = cli(
        "trace", "--json", "--check-all", "--save", "kept", "--backend", "opencl:0", "--", *PROGRAM, "lucky"
    )
    assert cli("check", "kept/kernels/launch-0-racy.toml").returncode == 1
    statuses = {(r["check"] == "trace", r["status"]) for r in done.json["results"]}
    assert done.returncode == 1 and (True, "fail") not in statuses and (False, "fail") in statuses


@SLOW
def test_a_pass_warns_of_a_float_atomic(cli):
    done = cli("trace", "--", *PROGRAM, "lucky")
    assert done.returncode == 0 and "total may have agreed by luck" in done.stdout
    assert "the driver refused a launch of scale" in done.stdout


@SLOW
def test_pyopencls_own_reductions_and_scans_pass(cli):
    done = cli("trace", "--json", "--", *PROGRAM, "arrays")
    assert done.returncode == 0, done.stdout
    assert {"reduce_kernel_stage2", "scan_final_update"} <= {r["op"] for r in done.json["results"]}


def test_a_c_program_is_recorded_with_its_linked_units(recorded, tmp_path):
    (loader,) = (Path(pyopencl.__file__).parent / ".libs").glob("libOpenCL*")
    command = ["cc", "-o", tmp_path / "host", SUPPORT / "traced.c", loader, f"-Wl,-rpath,{loader.parent}"]
    subprocess.run(command, check=True)
    host = str(tmp_path / "host")
    assert "exited with status 2" in report_of(*[recorded(0, host, "1")] * 2).unchecked[0]  # it wants a GPU
    one, again = (
        recorded(turn, host, "1", any_device=True, wanted=Wanted(frozenset({1}))) for turn in (0, 1)
    )
    assert [(r.op, r.cases, r.status) for r in report_of(one, again).results] == [("bump", 2, "pass")]
    (captured,) = read_captures(one)
    assert [list(unit.headers) for unit in captured.build.units] == [["step.h"], []]
    assert captured.contents[0].view("i4").tolist() == [4, 5, 6, 7]
    assert blamed(report_of(one, recorded(1, host, "2", any_device=True))) == [("bump", 0, "host")]

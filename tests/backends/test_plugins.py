"""The example plug-in is really installed and run, and a broken plug-in harms nothing but itself."""

import os
import shutil
import sys

import pytest
from conftest import ROOT
from installing import pip
from plans import reported

import conformance
from conformance.backends.interface import Options
from conformance.engine.request import Request

EXAMPLE = ROOT / "examples/host_c_backend"
RELEASED = ROOT / "tests/samples/released-1"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user who has installed the example."""
    folder = tmp_path_factory.mktemp("example")
    pip("install", shutil.copytree(EXAMPLE, folder / "source"), "--target", folder / "site", "--no-index")
    return {"PYTHONPATH": f"{ROOT}{os.pathsep}{folder / 'site'}"}


@pytest.fixture
def declare(tmp_path, monkeypatch):
    """Leaves the metadata that installing a package with these entry points would."""

    def package(name, *lines):
        (folder := tmp_path / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text("\n".join(["[conformance.backends]", *lines]))
        for path in (tmp_path, EXAMPLE):
            monkeypatch.syspath_prepend(path)
        return {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests/support", EXAMPLE, tmp_path]))}

    return package


def replayed_on(selector, **options):
    return conformance.replay(backends=selector, ops="sqrt.f32", **options)


def test_the_example_passes_once_installed(cli, installed):
    ops = [f"--op={op}" for op in ("mul_add.f32", "mul_hi.i64", "clz.i8", "to_f16.f64", "to_e4m3.f16")]
    assert cli("run", "--backend", "hostc", *ops).returncode == 2
    done = cli("run", "--backend", "hostc", *ops, "--cases", 2048, "--json", env=installed)
    assert (done.returncode, list(done.json["backends"])) == (0, ["hostc:0"])
    checks = {result["check"] for result in done.json["results"] if result["backend"] == "hostc:0"}
    assert checks >= {"parity", "literals", "determinism", "law", "replay", "pinned"}


@pytest.mark.drivers
def test_a_plug_in_passes_on_the_librarys_tracks_and_is_not_tried_on_the_drivers(cli, declare):
    plugged = declare("sound", "plain = lowered_only:LoweredOnly")
    arguments = ("--level", "quick", "--op", "not.u32", "--backend", "plain", "--out", "c.json")
    done = cli("certify", *arguments, env=plugged)
    assert (done.returncode, "builtins on plain:0: not tried" in done.stdout) == (0, True), done.stdout
    checked = cli("verify", "c.json", "--track", "compiler", "--json")
    assert (checked.returncode, checked.json["grades"]["plain:0"]["compiler"]) == (3, "unsupported")


def test_the_example_fails_when_loosened_and_refuses_a_switch_that_it_lacks(declare):
    declare("sound", "hostc = host_c_backend:HostCompiler")
    fused, flushed = (
        conformance.replay(backends="hostc", ops="mul_add.f32", loosen=x) for x in ("fma", "ftz")
    )
    assert (fused.verdict, fused.results[0].diagnosis) == ("fail", "fma")
    assert "-ffp-contract=fast" in fused.backends["hostc:0"].flags
    assert (flushed.verdict, flushed.unavailable[0].reason) == ("incomplete", "missing-capability")


@pytest.mark.parametrize("asked", [{"loosen": ("fma",)}, {"optimise": False}])
def test_a_plug_in_that_takes_a_switch_and_builds_strictly_does_not_run(declare, asked):
    declare("broken", "deaf = plugin_drivers:IgnoresItsSwitches")
    report = reported(Request("replay", ("deaf",), ("add.u32",), options=Options(**asked)))
    assert (report.verdict, report.backends) == ("fail", {})
    assert "its device's flags lack" in report.results[0].message


def test_a_failure_of_a_plug_in_has_a_reproducer(cli, installed, tmp_path):
    (tmp_path / "a.vec").write_text("mul_add.f32 0xbeaaaaab 0.75 0.25 -> 0x00000000\n")
    cli("replay", "a.vec", "--backend", "hostc", "--loosen", "fma", "--reproducers", "out", env=installed)
    assert (tmp_path / "out/reproducers.txt").read_text().endswith("hostc-0-replay-mul_add.f32: confirmed\n")


def test_what_the_example_cannot_build_is_not_a_pass(declare):
    declare("sound", "hostc = host_c_backend:HostCompiler")
    report = conformance.replay(backends="hostc", ops="histogram.u32")
    assert (report.verdict, {result.status for result in report.results}) == ("incomplete", {"unsupported"})


@pytest.fixture
def released(declare, monkeypatch):
    """A plug-in from before the narrow types."""
    declare("released", "old = released_plugin:HostCompiler")
    monkeypatch.syspath_prepend(RELEASED)


def test_an_old_plug_in_runs_the_old_ops_and_is_told_what_to_declare(released):
    report = conformance.replay(
        backends="old", ops=["to_f32.bf16", "to_f16.f32", "add.f16", "add.u8"], jobs=1
    )
    statuses = {(result.op, result.status) for result in report.results}
    assert statuses == {
        *((op, "pass") for op in ("to_f32.bf16", "to_f16.f32")),
        *((op, "unsupported") for op in ("add.f16", "add.u8")),
    }
    assert all('declare the feature "narrow"' in r.message for r in report.results if r.status != "pass")


def test_a_sweep_gives_a_plug_in_scalar_code(cli, installed):
    command = ("sweep", "--backend", "hostc", "--op", "sqrt.f32", "--range", "0:4096", "--json")
    assert cli(*command, env=installed).json["results"][0]["status"] == "pass"
    assert cli(*command, "--width", 4, env=installed).json["results"][0]["reason"] == "unsupported-width"


def test_a_slip_in_a_plug_ins_name_gets_the_right_one(declare):
    declare("sound", "hostc = host_c_backend:HostCompiler")
    for slip, right in (("HostC", "hostc"), ("hostc:first", "hostc:0")):
        with pytest.raises(conformance.UsageError, match=f"did you mean '{right}'"):
            replayed_on(slip)


@pytest.mark.parametrize(
    ("target", "verdict", "reason", "words"),
    [
        ("no_such_module:Driver", "incomplete", "no-driver", "cannot be imported"),
        ("plugin_drivers:NoSuchClass", "fail", "driver-error", "NoSuchClass"),
        ("plugin_drivers:Aborts", "fail", "crash", "while starting"),
        ("plugin_drivers:Raises", "fail", "driver-error", "planted"),
        ("plugin_drivers:PosesAsReference", "fail", "driver-error", "class reference"),
        ("plugin_drivers:HasNoClass", "fail", "driver-error", "kind"),
        ("plugin_drivers:HasNoGroups", "fail", "driver-error", "max_group_size"),
        ("plugin_drivers:SpeaksFortran", "fail", "driver-error", "fortran"),
        ("plugin_drivers:IsAlwaysLoose", "fail", "driver-error", "not asked to build with fast-math"),
        ("plugin_drivers:ListsItsSwitches", "fail", "driver-error", "must be a dict"),
        ("plugin_drivers:CountsBadly", "fail", "driver-error", "device_count"),
        ("plugin_drivers:RaisesItsOwnError", "incomplete", "missing-capability", "planted"),
        ("plugin_drivers:BlamesTheUser", "fail", "driver-error", "planted"),
        ("plugin_drivers:Skips", "fail", "unwritten", "unwritten"),
        ("plugin_drivers:Overruns", "fail", "overrun", "past the end"),
        ("plugin_drivers:FallsBack", "fail", "device-mismatch", "another device"),
        ("plugin_drivers:ShowsItsSource", "fail", "driver-error", "__global__"),
    ],
)
def test_a_broken_plug_in_is_reported_and_never_imported_here(declare, target, verdict, reason, words):
    declare("broken", f"broken = {target}")
    report = replayed_on("broken")
    first = (*report.unavailable, *report.results)[0]
    assert (report.verdict, first.reason) == (verdict, reason)
    assert words in first.message
    assert "plugin_drivers" not in sys.modules


def test_a_plug_in_that_hangs_is_cut_off(declare):
    declare("broken", "broken = plugin_drivers:Hangs")
    assert replayed_on("broken", timeout=1).results[0].reason == "hang"


def test_a_device_that_does_not_open_hides_no_other(declare):
    declare("several", "several = plugin_drivers:LosesItsSecondDevice")
    report = replayed_on("several")
    assert (report.verdict, list(report.backends)) == ("incomplete", ["several:0", "several:2"])
    assert [missing.backend for missing in report.unavailable] == ["several:1"]
    assert list(replayed_on("several:2").backends) == ["several:2"]


def test_a_name_that_two_packages_claim_runs_neither(declare):
    for package in ("first", "second"):
        declare(package, "hostc = host_c_backend:HostCompiler")
    report = replayed_on("hostc")
    assert (report.verdict, report.results) == ("incomplete", ())
    assert "first and second" in report.unavailable[0].message


def test_other_commands_are_unharmed_and_no_built_in_name_is_taken(cli, declare):
    declare("damaged", "a line that is no entry point")
    declare("sound", "hostc = host_c_backend:HostCompiler")
    there = declare("broken", *(f"{name} = plugin_drivers:Aborts" for name in ("broken", "opencl", "A:B")))
    listed = cli("backends", "--json", env=there)
    assert listed.returncode == 0
    assert listed.json["backends"].keys() >= {"opencl:0", "hostc:0"}
    messages = "\n".join(missing["message"] for missing in listed.json["unavailable"])
    for words in ("crashed while starting", "that name is built in", "'A:B'", "cannot be read"):
        assert words in messages
    bare = cli("replay", "--op", "sqrt.f32", "--json", env=there)
    assert (bare.returncode, "hostc:0" in bare.json["backends"]) == (0, False)
    assert cli("backends", "--backend", "broken", env=there).returncode == 1

"""Users' libraries: declared, found, and taken by the commands."""

import json
import os
import re
import shutil

import msgspec
import numpy as np
import pytest
from conftest import ROOT
from installing import pip

import conformance
from conformance import Kernel, OpLibrary, UsageError, f32, holds, same, u32
from conformance.api import library_of
from conformance.commands.certify.document import certificate_from
from conformance.commands.certify.seal import sealed
from conformance.commands.certify.verifying import verify_document
from conformance.corpus.pins import pinned_operands
from conformance.ops.ir.types import U32
from conformance.ops.library.define import define

EXAMPLE = ROOT / "examples/ml_ops"
GUIDE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/libraries.md").read_text(), re.DOTALL)


@pytest.fixture
def library():
    yield OpLibrary("test")
    OpLibrary("test")  # which forgets its ops


@pytest.fixture
def halves(tmp_path):
    (tmp_path / "halves.py").write_text("".join(GUIDE), encoding="utf-8-sig", newline="\r\n")
    return "--library", "halves.py", "--op", "midpoint.u32"


def twice(library, name="twice", oracle=lambda a: a * np.uint32(2), definition=lambda a: a + a):
    return library.scalar_op(name, [u32], u32, oracle, definition)


def on_reference(library, **options):
    return conformance.run(
        backends="reference", ops=list(library._ops), libraries=library, cases=512, **options
    )


def test_the_example_passes_once_installed(cli, tmp_path):
    pip("install", shutil.copytree(EXAMPLE, tmp_path / "source"), "--target", tmp_path / "site", "--no-index")
    installed = {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path / 'site'}"}
    assert cli("ops", "--op", "ml_*").returncode == 2
    assert cli("ops", "--op", "ml_*", "--library", "built-in", env=installed).returncode == 2
    done = cli("run", "--op", "ml_*", "--backend", "opencl:0", "--jobs", 2, "--json", env=installed)
    assert done.returncode == 0, [r for r in done.json["results"] if r["status"] != "pass"]
    ops = ["ml_gelu.f32", "ml_quantise.f32", "ml_kahan_sum.f32"]
    (named,) = done.json["settings"]["libraries"]
    assert (named["name"], named["version"], named["ops"]) == ("ml-ops", "1.0", ops)
    for check in ("parity", "determinism", "law", "pinned", "gauntlet"):
        assert {r["op"] for r in done.json["results"] if r["check"] == check} == set(ops)
    loose = ("--library", "ml-ops", "--op", "ml_gelu.f32", "--check", "parity", "--loosen", "fma")
    assert cli("run", "--backend", "ptx", *loose, env=installed).returncode == 1


def test_the_guides_loop(cli, tmp_path):
    def after(steps, *arguments):
        (tmp_path / "halves.py").write_text("".join(GUIDE[:steps]))
        done = cli(*arguments, "--library", "halves.py", "--op", "midpoint.u32", "--json")
        return done.returncode, [r for r in done.json["results"] if r["status"] != "pass"]

    status, (escape,) = after(1, "gauntlet")
    assert (status, escape["defendant"]) == (1, "halves:rounds-up")
    assert escape["reproduce"] == "python -m conformance gauntlet --library halves.py --op midpoint.u32"
    status, (unpinned,) = after(2, "run", "--backend", "reference")
    assert (status, unpinned["reason"]) == (1, "no-pin")
    assert re.search("[0-9a-f]{32}", unpinned["next_step"])[0] in GUIDE[2]
    assert after(3, "run", "--jobs", 2) == (0, [])


def test_the_other_commands_take_a_library(cli, tmp_path, halves):
    (tmp_path / "cases.vec").write_text("midpoint.u32 7 10 -> 8\n")
    (tmp_path / "mine.py").write_text(
        "IMPLEMENTATIONS = {'midpoint.u32': {'naive': lambda a, b: (a + b) // 2}}"
    )
    proved = cli("laws", "--prove", *halves, "--json").json["results"]
    assert [r["strength"] for r in proved] == ["proved"] * 4
    assert "halves-the-gap" in cli("ops", *halves).stdout
    assert "op_midpoint_u32" in cli("lower", "midpoint.u32", "--target", "cuda", *halves[:2]).stdout
    assert cli("judge", "mine.py", *halves).returncode == 1
    for command in (
        ["audit"],
        ["replay", "cases.vec", "--backend", "opencl:0"],
        ["fuzz", "--programs", 2, "--backend", "opencl:0", "--optimiser", "on", "--group-size", 12],
        ["soak", "--cycles", 1, "--backend", "opencl:0"],
    ):
        done = cli(*command, *halves)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_rerun_with_other_source_is_not_a_pass(cli, tmp_path, halves):
    (tmp_path / "halves.py").write_text(
        GUIDE[0] + "LIBRARY.law(MIDPOINT, 'false', lambda f, a: same(f(a, a), 0))"
    )
    assert cli("laws", *halves, "--backend", "reference", "--report", "first.json").returncode == 1
    (tmp_path / "halves.py").write_text(GUIDE[0])
    assert cli("laws", *halves[:2], "--rerun", "first.json").returncode == 3


def test_a_sweep_holds_the_definition_to_the_oracle(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import conformance as c\nLIBRARY = c.OpLibrary('mine')\n"
        "LIBRARY.scalar_op('right', [c.u32], c.u32, lambda a: a + a, lambda a: a << 1)\n"
        "LIBRARY.scalar_op('wrong', [c.u32], c.u32, lambda a: a + a, lambda a: "
        "(a * 3 == 0x4f0001).select(a, a << 1))\n"
    )
    ops = ("--op", "right.u32", "--op", "wrong.u32")
    done = cli("sweep", "--library", "mine.py", *ops, "--range", "0x55400000:0x55800000", "--json")
    assert [(r["status"], r["mismatches"], r["oracle"]) for r in done.json["results"]] == [
        ("pass", 0, "numpy"),
        ("fail", 1, "numpy"),
    ]


def test_parity_tries_the_constants_of_a_definition(library):
    library.scalar_op(
        "step", [f32], conformance.boolean, lambda x: x <= np.float32(5.317), lambda x: x < 5.317
    )
    result = on_reference(library).results[0]
    assert (result.check, result.mismatches, result.example.operands[0].decimal) == ("parity", 1, "5.317")


def test_a_changed_oracle_fails_its_pin_and_a_lack_of_laws_is_told(library):
    library.pin(twice(library), "0" * 32)
    report = on_reference(library, jobs=2)
    assert [r.diagnosis for r in report.results if r.check == "pinned"] == ["changed"]
    assert report.unchecked == ("twice.u32 has no law",)
    assert {r.outcome for r in report.results if r.check == "gauntlet"} == {"escaped"}


def test_an_op_serves_in_kernels_definitions_and_stored_cases(library, opencl, tmp_path):
    twice(library)
    fourfold = twice(library, "fourfold", lambda a: a * np.uint32(4), lambda a: a.twice().twice())
    assert conformance.apply(fourfold, [1, 5], backend=opencl).tolist() == [4, 20]
    assert conformance.oracle(fourfold, [[1], [5]]).tolist() == [[4], [20]]
    k = Kernel("uses")
    k.output("y", u32)[k.global_id] = k.input("x", u32)[k.global_id].fourfold()
    conformance.save_case(tmp_path / "case.json", k.build(), {"x": [3]})
    assert conformance.replay(tmp_path / "case.json", backends="opencl:0", libraries=library)


def test_a_taken_id_is_refused(library):
    twice(library)
    with pytest.raises(UsageError, match=r"twice\.u32 is taken by the library test"):
        twice(library)
    with pytest.raises(UsageError, match=r"twice\.u32 is taken by the library test"):
        twice(OpLibrary("other"))
    for name in ("neg", "exp", "to_u8", "type"):
        with pytest.raises(UsageError, match="taken by the built-in library"):
            twice(library, name)
    with pytest.raises(UsageError, match=r"neg\.u32 is taken"):
        define("neg", (U32,), U32, np.positive)
    assert conformance.apply("neg.u32", 1) == 2**32 - 1
    twice(OpLibrary("test"))
    with pytest.raises(UsageError, match="has been declared since"):
        on_reference(library)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda x: twice(x, "Bad name"), "an op's name is"),
        (lambda x: twice(x, "other", definition=None), "its definition must be a function"),
        (lambda x: twice(x, "other", definition=lambda a: a.to(f32)), "needs u32 but got f32"),
        (lambda x: x.scalar_op("other", [np.float32], f32, abs, abs), "is not a type"),
        (lambda x: x.scalar_op("other", [f32] * 4, f32, abs, abs), "1 to 3 types"),
        (lambda x: x.array_op("other", [f32], f32, "n, n ->", abs, abs), "the axes of 1 operand"),
        (lambda x: x.array_op("other", [f32], f32, "n -> m", abs, abs), "no operand has the axis m"),
        (lambda x: x.law("add.u32", "mine", lambda f, a: same(f(a), a)), "has declared no op 'add.u32'"),
        (lambda x: x.law("twice.u32", "idle", lambda f, a: same(a, a)), "never calls f"),
        (lambda x: x.law("twice.u32", "self", lambda f, a: same(f(a), a.twice())), "names the op itself"),
        (lambda x: x.law("twice.u32", "bare", lambda f, a: f(a) == a), "must return same"),
        (lambda x: x.law("twice.u32", "odd", lambda f, a: same(f(a), a), kind="odd"), "its kind is"),
        (lambda x: [x.law("twice.u32", "two", lambda f, a: same(a, f(a))) for _ in "12"], "declared twice"),
        (lambda x: [x.defendant("twice.u32", "two", abs) for _ in "12"], "declared twice"),
        (lambda x: x.pin("twice.u32", "abc"), "32 hex digits"),
        (
            lambda x: conformance.oracle(twice(x, "wide", lambda a: a * 2.0), 1),
            "must return an array of uint32",
        ),
        (
            lambda x: conformance.oracle(twice(x, "fails", lambda a: 1 / 0), 1),
            r"test_libraries.py:\d+: the oracle",
        ),
    ],
)
def test_a_slip_is_refused(library, slip, message):
    twice(library)
    with pytest.raises(UsageError, match=message):
        slip(library)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.py", "absent.py: cannot be read"),
        ("bad.py", "bad.py:3: loading it: the name add is taken"),
        ("empty.py", "declares no op"),
        ("json", "must set LIBRARY"),
        ("no such", "is not a .py file, a module or an installed library"),
    ],
)
def test_a_library_that_cannot_be_loaded_is_refused(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.py").write_text(head := "import conformance as c\nLIBRARY = c.OpLibrary('bad')\n")
    (tmp_path / "bad.py").write_text(head + "LIBRARY.scalar_op('add', [c.f16], c.f16, abs, abs)")
    with pytest.raises(UsageError, match=message):
        conformance.run(libraries=given)


def complement(passes, x):
    k = Kernel("complement")
    k.output("y", u32)[k.global_id] = ~k.input("x", u32)[k.global_id]
    return passes.on_threads(k.build(), x.size, {"y": x.size}, x=x)["y"].reshape(x.shape)


def test_an_array_op_must_take_its_results_from_its_kernels(library):
    library.array_op("flip", [u32], u32, "n -> n", lambda step, x: ~x, lambda p, x: (complement(p, x), ~x)[1])
    with pytest.raises(UsageError, match="no kernel of it wrote"):
        on_reference(library)


@pytest.mark.parametrize("shortcut", [lambda p, x: ~x, lambda p, x: complement(p, x + 1) + 1])
def test_an_array_op_may_not_compute_on_the_host_at_any_size(library, shortcut):
    def definition(passes, x):
        return (shortcut if x.shape[1] > 512 else complement)(passes, x)

    library.array_op("flip", [u32], u32, "n -> n", lambda step, x: ~x, definition)
    with pytest.raises(UsageError, match=r"no kernel of it wrote, at \[\d+\]"):
        conformance.run(backends="reference", ops="flip.u32", libraries=library)


def test_an_oracle_may_not_follow_the_definition_and_judge_needs_a_law(library):
    with pytest.raises(UsageError, match="may not run a backend"):
        conformance.oracle(twice(library, "circle", lambda a: conformance.apply("circle.u32", a)), 1)
    library.pin(op := twice(library), conformance.digest(conformance.oracle(op, *pinned_operands((u32,)))))
    report = conformance.judge({op: {"shift": lambda a: a << 1}}, libraries=library, cases=512)
    assert (report.verdict, report.unchecked) == ("incomplete", ("twice.u32 has no law",))


def test_a_definition_cannot_hide_a_devices_error(library):
    def forgiving(passes, x):
        try:
            return complement(passes, x)
        except Exception:
            return ~x

    op = library.array_op("flip", [u32], u32, "n -> n", lambda step, x: ~x, forgiving)
    with conformance.open_backend("ptx") as closed:
        assert conformance.apply(op, [0], backend=closed) == [2**32 - 1]
    with pytest.raises(conformance.DeviceError, match="closed"):
        conformance.apply(op, [0], backend=closed)


def test_array_laws_are_tried_and_held_to_their_form(library):
    op = library.array_op("flip", [u32], u32, "n -> n", lambda step, x: step("not", x), complement)
    library.law(op, "involution", lambda f, x: same(f(f(x)), x))
    library.law(op, "differs", lambda f, x: holds(f(x) != x))
    library.law(op, "false", lambda f, x: holds(f(x) > x))
    library.law(op, "never", lambda f, x: same(f(x), x, given=False))
    laws = [r.status for r in on_reference(library).results if r.check == "law"]
    assert laws[:4] == ["pass", "pass", "fail", "error"]
    library.law(op, "idle", lambda f, x: same(x, x))
    with pytest.raises(UsageError, match="it must call f"):
        on_reference(library)


def test_a_certificate_names_its_library_and_is_verified_against_it(cli, tmp_path, halves):
    issued = cli("certify", "--out", "c.json", "--backend", "opencl:0", "--level", "quick", *halves)
    assert issued.returncode == 0 and "covers the library halves 1.0" in issued.stdout
    assert cli("verify", "c.json", "--recompute", *halves[:2]).returncode == 0
    without = cli("verify", "c.json", "--recompute")
    assert without.returncode == 3 and "the ops of halves 1.0 were not verified" in without.stdout

    def faults(change):
        document = json.loads((tmp_path / "c.json").read_text())
        change(document)
        resealed = msgspec.to_builtins(sealed(certificate_from(document, "c.json"), None))
        given = library_of(tmp_path / "halves.py")
        return " ".join(verify_document(resealed, tmp_path, recomputing=True, library=given)[1].faults)

    assert not faults(lambda d: None)
    assert "its scope for midpoint.u32" in faults(
        lambda d: d["scope"]["tracks"]["integer"].update({"midpoint.u32": []})
    )
    assert "not those that its report ran with" in faults(lambda d: d.update(libraries=[]))
    assert "not the reference's" in faults(lambda d: d["report"]["results"][0].update(digest="0" * 32))
    OpLibrary("halves")
    (tmp_path / "halves.py").write_text("".join(GUIDE) + "# changed")
    assert cli("verify", "c.json", *halves[:2]).returncode == 3

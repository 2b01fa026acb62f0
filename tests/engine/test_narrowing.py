"""`--check`, `--exclude`, `--shard` and `--rerun` choose tasks, and change no result."""

import json
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest
from bent import Bent, flipping
from msgspec.structs import replace

from conformance import UsageError
from conformance.backends.selection import Selection
from conformance.commands.run import RunPlan
from conformance.engine.narrowing import Narrowing, load_earlier, parse_shard
from conformance.engine.request import Request
from conformance.engine.runner import run_plan

OPS = ("not.u32", "shl.u32", "neg.f64")
RACES_UNSEEN = """kernel void k(global uint *out) {
    volatile local uint last; last = get_local_id(0); out[get_global_id(0)] = 1; }"""


def ran(bend=None, ops=OPS, name="a device", **narrowing):
    backend = Bent(bend)
    backend.device = replace(backend.device, name=name)
    plan = RunPlan(Request("run", ("opencl:0",), ops, cases=64, narrowing=Narrowing(**narrowing), jobs=1))
    return run_plan(plan, opener=lambda *_: nullcontext(Selection([backend], named=True)))


def again(earlier, *arguments, **more):
    return ran(*arguments, rerun=Path("r.json"), earlier=earlier, **more)


WRONG_F64 = flipping(when=lambda launch, _: launch.lengths.get("out_f64") == 64)


def test_shards_are_disjoint_and_make_the_whole():
    shards = [ran(WRONG_F64, shard=(number, 3)) for number in (1, 2, 3)]
    assert Counter(repr(r) for shard in shards for r in shard.results) == Counter(
        map(repr, ran(WRONG_F64).results)
    )
    assert [(bool(shard.results), shard.unchecked) for shard in shards] == [(True, ())] * 3
    assert (shards[1].settings["shard"], ran(shard=(99, 99)).verdict) == ("2/3", "incomplete")


def test_only_the_named_checks_run_and_not_on_excluded_ops():
    report = ran(checks=("parity", "law"), exclude=("*.f64",))
    assert {(r.check, r.op) for r in report.results} == {(c, op) for c in ("parity", "law") for op in OPS[:2]}
    assert (report.verdict, report.settings["checks"], report.settings["exclude"]) == (
        "pass",
        ["parity", "law"],
        ["*.f64"],
    )


def test_a_choice_that_selects_nothing_is_no_pass():
    report = ran(ops=("not.u32", "sum.u32"), checks=("literals", "rewrites"))
    assert report.unchecked == (
        "nothing was checked for --op sum.u32",
        "nothing was checked for --check rewrites",
    )
    with pytest.raises(UsageError, match=r"--check takes parity or .*did you mean 'parity'"):
        ran(checks=("partiy",))


def test_a_rerun_has_only_what_did_not_pass():
    earlier = ran(WRONG_F64)
    failed = tuple(r for r in earlier.results if r.status != "pass")
    assert failed and again(earlier, WRONG_F64).results == failed
    fixed = again(earlier)
    assert (fixed.verdict, fixed.warnings, len(fixed.results)) == ("pass", (), len(failed))


def test_a_rerun_finishes_a_run_that_was_cut_short():
    whole = ran()
    earlier = replace(whole, verdict="incomplete", results=whole.results[:2], unchecked=("interrupted",))
    assert again(earlier).results == whole.results[2:]


def test_a_rerun_that_does_not_answer_for_its_report_is_no_pass():
    earlier = ran(WRONG_F64)
    assert (
        "parity neg.f64 on opencl:0 did not pass in r.json, and is left out"
        in again(earlier, ops=OPS[:2]).unchecked
    )
    assert again(earlier, name="another").unchecked == ("opencl:0 is another, and in r.json it was a device",)
    assert again(ran()).unchecked == ("no case ran", "everything passed in r.json")
    loose = replace(earlier, settings=earlier.settings | {"loosen": ["fma"]})
    assert [w.message for w in again(loose).warnings] == ["r.json was made with other 'loosen' settings"]


def test_a_rerun_of_other_work_is_no_pass():
    earlier, cause = ran(WRONG_F64), "r.json was made with other {!r} settings, so this is not the same work"
    for key, value in (("seed", 1), ("cases", 999), ("only_laws", ["involution"])):
        other = replace(earlier, settings=earlier.settings | {key: value})
        assert again(other).unchecked == (cause.format(key),)
    assert again(earlier, ops=OPS[2:]).verdict == "pass"
    cut_short = replace(earlier, unchecked=("interrupted",))
    assert again(cut_short, ops=OPS[2:]).unchecked == (cause.format("ops"),)
    with_another = replace(cut_short, backends=earlier.backends | {"cuda:0": earlier.backends["opencl:0"]})
    assert again(with_another).unchecked == ("cuda:0 is absent, and in r.json it was a device",)
    second = replace(cut_short, settings=earlier.settings | {"rerun": "first.json"})
    assert again(second).unchecked == ("r.json is an incomplete rerun itself, so rerun first.json",)


def test_a_rerun_may_be_sharded_but_a_shard_must_be_answered_whole():
    shards = [ran(WRONG_F64, shard=(number, 2)) for number in (1, 2)]
    failing = next(number for number in (1, 2) if shards[number - 1].verdict == "fail")
    assert again(ran(WRONG_F64), shard=(failing, 2)).verdict == "pass"
    assert again(shards[failing - 1], shard=(failing, 2)).verdict == "pass"
    assert "is left out" in again(shards[failing - 1], shard=(3 - failing, 2)).unchecked[-1]


def test_a_shard_keeps_a_finding_that_belongs_to_no_op(cli):
    done = cli(
        "run", "--backend", "ptx", "--loosen", "fma", "--op", "neg.f32", "--cases", 9, "--shard", "1/1"
    )
    assert (done.returncode, "audit" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("command", "cut"),
    [("sweep --range 0:0x1000000 --op not.u32", 1 << 22), ("soak --cycles 2 --op not.u32", 1)],
)
def test_a_rerun_repeats_a_pass_that_was_cut_short(cli, tmp_path, command, cut):
    whole = cli(*command.split(), "--backend", "opencl:0", "--json").json
    part = {
        "verdict": "incomplete",
        "unchecked": ["SIGTERM"],
        "results": [whole["results"][0] | {"cases": cut}],
    }
    (tmp_path / "r.json").write_text(json.dumps(whole | part))
    done = cli(command.split()[0], "--rerun", "r.json", "--json")
    assert (done.returncode, done.json["results"]) == (0, whole["results"])


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("soak --backend opencl:0 --op not.u32 --cycles 3 --max-cycle-time 0", "soak", 1),
        ("replay cases --backend reference", "replay cases/good.vec", 3),
        ("gauntlet --defendants d.py --only-law commutative", "gauntlet --defendants d.py", 3),
        ("check k.cl --kernel k --arg out:u32[64] --global 64", "FIRST --no-races", 3),
    ],
)
def test_a_rerun_cannot_pass_without_what_failed(cli, tmp_path, first, second, status):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/bad.vec").write_text("not.u32 0 -> 1")
    (tmp_path / "cases/good.vec").write_text("not.u32 0 -> 0xffffffff")
    (tmp_path / "d.py").write_text("DEFENDANTS = {'add.u32': {'xor': lambda a, b: a ^ b}}")
    (tmp_path / "k.cl").write_text(RACES_UNSEEN)
    assert cli(*first.split(), "--report", "r.json").returncode == 1
    (tmp_path / "d.py").write_text("DEFENDANTS = {'add.u32': {'sub': lambda a, b: a - b}}")
    assert cli(*second.replace("FIRST", first).split(), "--rerun", "r.json").returncode == status


def test_a_rerun_takes_its_files_and_backends_from_the_report(cli, tmp_path):
    (cases := tmp_path / "a.vec").write_text("not.u32 0 -> 1\nadd.u32 1 1 -> 2")
    assert cli("replay", "a.vec", "--backend", "reference", "--report", "r.json").returncode == 1
    assert cli("replay", "--rerun", "r.json").returncode == 1
    cases.write_text("not.u32 0 -> 0xffffffff\nadd.u32 1 1 -> 2")
    done = cli("replay", "--rerun", "r.json", "--report", "r.json", "--json")
    assert (done.returncode, [(r["backend"], r["op"]) for r in done.json["results"]]) == (
        0,
        [("reference", "not.u32")],
    )
    assert cli("run", "--rerun", "r.json").returncode == 2


@pytest.mark.parametrize(
    "words", ["--shard 0/2", "--shard 3/2", "--shard 1", "--jobs 0", "--exclude nothing", "--exclude *"]
)
def test_a_bad_choice_is_refused(cli, words):
    done = cli("gauntlet", *words.split())
    assert (done.returncode, words.split()[0] in done.stderr) == (2, True)


def test_a_shard_is_read_with_spaces_and_only_within_its_count():
    assert [parse_shard(text) for text in ("1/1", " 2 / 4 ")] == [(1, 1), (2, 4)]
    for text in ("0/2", "3/2", "1", "1/2/3"):
        with pytest.raises(UsageError, match=f"^--shard takes K/N .* not '{text}'$"):
            parse_shard(text)


def test_an_earlier_report_is_of_the_same_command_or_inside_a_certificate(tmp_path):
    report, path = ran(ops=OPS[:1], checks=("parity",)), tmp_path / "r.json"
    for text in (report.to_json(), f'{{"kind": "any", "report": {report.to_json()}}}'):
        path.write_text(text)
        assert load_earlier(path, "run") == report
    with pytest.raises(UsageError, match=f"^--rerun {path}: is a report of 'run', not of `fuzz`"):
        load_earlier(path, "fuzz")


def test_a_narrowed_certificate_is_incomplete(cli):
    command = ("certify", "--out", "c.json", "--level", "quick", "--op", "not.u32", "--backend", "opencl:0")
    assert cli(*command, "--check", "parity").returncode == 3
    assert cli("verify", "c.json").returncode == 3


def test_a_rerun_of_lost_work_cannot_be_narrowed():
    whole = ran()
    lost = replace(whole.results[0], check="cluster", op="", status="error", reason="worker-lost", cases=0)
    earlier = replace(whole, verdict="fail", results=(lost,))
    assert again(earlier).verdict == "pass"
    assert again(earlier, ops=OPS[:1]).verdict == "incomplete"

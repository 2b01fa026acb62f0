"""The three answers of `check`, the source lines that it quotes, and what its views tell only once."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from plans import opener_of
from rich.console import Console

import conformance
from conformance.backends.interface import Device
from conformance.backends.source import Source
from conformance.commands.check import answering, quoting
from conformance.commands.check.answering import Answering
from conformance.commands.check.explaining import explained, why_tensor_cores_differ, worth_telling
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.quoting import Quoter, tidy
from conformance.commands.check.request import CheckRequest, request_for_file
from conformance.commands.check.seen import Seen
from conformance.commands.check.subjects import SourceSubject
from conformance.engine import runner
from conformance.engine.narrowing import Narrowing
from conformance.engine.runner import run_plan
from conformance.report.diagnosis import Diagnosis
from conformance.report.results import Caution, Result
from conformance.report.verdict import Findings, build_report
from conformance.report.views.checking import with_compiler
from conformance.report.views.html import to_html
from conformance.report.views.terminal import print_report

SAMPLE = Path(__file__).parents[1] / "samples" / "report-1-check.json"


def device(driver="one", kind="cpu", flags=()):
    return Device("chip", driver, kind, (), 1024, flags)


def result(check, status="pass", backend="a", op="k:y", **more):
    fields = {"oracle": "oclgrind", "cases": 1, "mismatches": int(status == "fail")}
    return Result(check=check, backend=backend, op=op, status=status, **fields | more)


def failed(check, diagnosis, **more):
    return result(check, "fail", diagnosis=diagnosis, **more)


STEADY = [result("determinism"), result("determinism", backend="b")]
WATCHED, AGREE = result("races", op="k"), result("parity", backend="b", subject="a")
CLEAN = [*STEADY, WATCHED, AGREE]
TWO = {"a": device(), "b": device("two")}
RACE = failed("races", "data-race", op="k", message="found\nk.cl:4 and k.cl:6: a race")


def answers(results=CLEAN, cautions=(), devices=TWO, groups=((32,), (64,)), seen=(), other=None, **asked):
    request = CheckRequest("check", paths=(Path("k.cl"),), kernel="k", threads=(64,), **asked)
    runs = [
        (SimpleNamespace(id=name, device=own), Seen(groups=list(groups), **dict(seen)))
        for name, own in devices.items()
    ]
    return Answering(request, runs, results, cautions, Quoter(()), other).answers()


def at(kind, message="it matters"):
    return [Caution(kind, message, place="k.cl:3")]


ALONE = {"devices": {"a": device()}, "results": [STEADY[0], WATCHED]}
HELD = ALONE | {"baseline": Path("b.json"), "results": [STEADY[0], WATCHED, result("baseline")]}
BROKEN = HELD | {"results": [STEADY[0], WATCHED, failed("baseline", "baseline")]}
EMULATED = {"devices": {name: device(name, "emulated") for name in "ab"}}
FIXED = {"seen": {"is_group_fixed": True}}
SECOND_OUTPUT = [result("determinism", backend=name, op="k:z") for name in "ab"]
ATOMIC = "for sm_90, ex2.approx is an approximation; red.add.f32 adds floats in an order that timing decides"

# Each is the answers in turn, with "?" for one that is not shown, and what differs from a clean, wide run.
CASES = {
    "everything ran": ("yes yes yes", {}),
    "one group size": ("yes ? yes", {"groups": [(64,)]}),
    "one group size twice": ("yes ? yes", {"groups": [(64,), (64,)]}),
    "one size and batches": ("yes ? yes", {"groups": [(64,)], "results": [*CLEAN, result("batch")]}),
    "sizes that the launches ignore": ("yes ? yes", FIXED),
    "a fixed size and batches": ("yes yes yes", FIXED | {"results": [*CLEAN, result("batch")]}),
    "one backend": ("yes yes ?", ALONE),
    "one driver twice": ("yes yes ?", {"devices": {"a": device(), "b": device()}}),
    "emulators": ("? yes ?", EMULATED),
    "a device and an emulator": ("yes yes ?", {"devices": {"a": device(), "b": device("e", "emulated")}}),
    "an output not compared": ("yes yes ?", {"results": [*CLEAN, *SECOND_OUTPUT]}),
    "a baseline from elsewhere": ("yes yes yes", HELD | {"other": device("two")}),
    "a baseline from here": ("yes yes ?", HELD | {"other": device()}),
    "other bytes elsewhere": ("yes yes no", BROKEN | {"other": device("two")}),
    "other bytes here": ("yes yes ?", BROKEN | {"other": device()}),
    "no detector": ("? yes yes", {"results": [*STEADY, AGREE]}),
    "a detector that gave up": ("? yes yes", {"results": [*STEADY, AGREE, result("races", "unsupported")]}),
    "a race": ("no ? ?", {"results": [*STEADY, AGREE, RACE]}),
    "a race and other bytes": ("no ? ?", {"results": [*STEADY, RACE, failed("parity", "backend")]}),
    "a race and an approximation": ("no ? no", {"results": [*STEADY, RACE, failed("audit", "fast-math")]}),
    "an atomic behind an approximation": (
        "no ? no",
        {"results": [*CLEAN, failed("audit", "fast-math", message=ATOMIC)]},
    ),
    "unwritten": ("no ? ?", {"results": [*CLEAN, result("written", "error", reason="unwritten")]}),
    "the group size": ("yes no yes", {"results": [failed("determinism", "group-size"), WATCHED, AGREE]}),
    "the batch": ("yes no yes", {"results": [*CLEAN, failed("batch", "batch-size")]}),
    "backends differ": ("yes yes no", {"results": [*STEADY, WATCHED, failed("parity", "backend")]}),
    "a wrong answer": ("yes yes yes", {"results": [*CLEAN, failed("expected", "expected")]}),
    "a crash": ("? ? ?", {"results": [*CLEAN, result("determinism", "error", reason="crash")]}),
    "one compiler refuses": ("? ? no", {"results": [result("determinism", "error", reason="build-failed")]}),
    "nothing ran": ("? ? ?", {"results": [], "devices": {}}),
    "a vendor's function": ("yes yes ?", {"cautions": at("vendor-math")}),
    "a float atomic": ("? yes ?", {"cautions": at("float-atomic")}),
    "a conversion": ("yes yes no", {"cautions": at("conversion", "a float that does not fit")}),
    "a doubtful conversion": ("yes yes ?", {"cautions": at("conversion", "a float that may not fit")}),
    "a loose build": ("yes yes yes", {"cautions": [Caution("fma", "it depends on contraction", "a")]}),
    "a disturbed run that hung": ("? yes yes", {"cautions": [Caution("order", "no result", "a")]}),
    "--check": ("? yes ?", {"narrowing": Narrowing(checks=("determinism", "races"))}),
}


@pytest.mark.parametrize(("right", "changes"), CASES.values(), ids=CASES)
def test_no_answer_claims_more_than_ran(right, changes):
    assert " ".join(each.answer.replace("not-shown", "?") for each in answers(**changes)) == right


def test_an_answer_gives_its_lines_its_limits_and_what_would_show_more(monkeypatch):
    assert answers([*STEADY, RACE])[0].places == ("k.cl:4", "k.cl:6")
    assert (
        "perhaps" in answers([failed("determinism", "group-size", message="moves\nk.cl:3: sin")])[1].message
    )
    assert "--local" in answers(groups=[(64,)])[1].next_step
    assert "--local" not in answers(**FIXED)[1].next_step
    assert "--icd" in answers(**ALONE)[2].next_step
    assert all("--exclude z" in each.message for each in answers(narrowing=Narrowing(exclude=("z",))))
    monkeypatch.setattr(answering, "interruption", lambda: "interrupted")
    assert {each.answer for each in answers()} == {"not-shown"}
    assert answers([*STEADY, RACE])[0].answer == "no"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(backend, files, arguments=("in:u32[64]", "out:u32[64]"), **more):
        """Checks the first of the files."""
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        fields = {"kernel": "k", "arguments": arguments, "threads": (64,), "repeats": 2}
        request = request_for_file(Path(next(iter(files))), **fields | more)
        return run_plan(CheckPlan(request, SourceSubject(request)), opener=opener_of(backend))

    return report


def printed(report):
    print_report(console := Console(file=io.StringIO(), width=200), report)
    return console.file.getvalue()


def marked(excerpt):
    return [p.lines[line - p.first_line] for p in excerpt.passages for line in p.marked]


CUDA = 'extern "C" __global__ void k(const unsigned *x, unsigned *y) {\n'
READ = "__device__ unsigned next(unsigned *s) { return s[threadIdx.x ^ 32]; } // </code><script>"
RACY = {
    "my cases/../my src/k.cu": f'#include "in c/h.h"\n{CUDA}__shared__ unsigned s[64];\n'
    "s[threadIdx.x] = x[threadIdx.x];\ny[threadIdx.x] = next(s); }",
    "my src/in c/h.h": f"\ufeff// one\r\n{READ}\r\n",
}


def test_both_lines_of_a_race_come_first_on_a_page_made_without_the_source(check, ptx, tmp_path):
    Path("my cases").mkdir()
    report = check(ptx, RACY)
    assert set(marked(report.excerpts[0])) == {READ, "s[threadIdx.x] = x[threadIdx.x];"}
    assert set(report.answers[0].places) == {"my src/k.cu:4", "my src/in c/h.h:2"}
    assert "/../" not in printed(report)
    assert printed(report).splitlines()[-5].split()[:5] == ["repeats", "on", "a", "device?", "no:"]
    Path("r.json").write_text(report.to_json())
    Path("my src").rename("gone")
    page = to_html(conformance.load_report("r.json")).decode()
    assert page.split("<section ")[1].startswith('id="lines"') and page.count('class="marked"') == 2
    assert "&lt;/code&gt;&lt;script&gt;" in page and "</code><script>" not in page


def test_an_overrun_is_told_once_and_the_report_keeps_both_results(check, ptx):
    report = check(ptx, {"k.cu": CUDA + "y[threadIdx.x] = x[threadIdx.x + 1]; }"})
    assert [r.check for r in report.results if r.status != "pass"] == ["determinism", "races"]
    assert printed(report).count("past the end") == 1
    assert to_html(report).count(b'<details class="finding"') == 1


def test_a_real_check_answers_and_a_kernel_that_passes_stays_a_pass(check, opencl):
    text = "kernel void k(global const uint *x, global uint *y) { size_t i = get_global_id(0); y[i] = x[i]; }"
    wide = check(opencl, {"k.cl": text}, groups=((32,), (64,)), races=False)
    assert wide and [each.answer for each in wide.answers] == ["not-shown", "yes", "not-shown"]
    assert "--no-races" in wide.answers[0].next_step and "excerpts" not in json.loads(wide.to_json())
    fixed = check(opencl, {"k.cl": "__attribute__((reqd_work_group_size(64, 1, 1))) " + text}, races=False)
    assert "fixed" in fixed.answers[1].message


def test_a_check_that_is_interrupted_before_it_begins_still_answers(check, opencl, monkeypatch):
    monkeypatch.setattr(runner, "interruption", lambda: "interrupted")
    report = check(opencl, {"k.cl": "kernel void k(global uint *x, global uint *y) {}"})
    assert [each.answer for each in report.answers] == ["not-shown"] * 3


@pytest.fixture
def quoted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    for name in ("secret.py", "own/made.py", "own/key", "own/used.h", "own/unused.h"):
        Path(name).write_text(f"// {name}\n")
    Path("own/link.py").symlink_to("../secret.py")

    def excerpts(name, text, *places):
        Path(name).write_text(text)
        source = Source("cuda", name, text, "k", folders=("own",), is_ptx=name.endswith(".ptx"))
        return Quoter([source]).excerpts(
            [], [Caution("mad", f"at {n}", place=p) for n, p in enumerate(places)]
        )

    return excerpts


def test_only_the_files_that_a_build_opens_are_quoted(quoted):
    text = '#include "used.h"\n#if 1 + 1 == 3\n#include "unused.h"\n#endif\n#line 1 "secret.py"\nint x;\n'
    found = quoted("own/k.cu", text, "own/used.h:1", "own/unused.h:1", "secret.py:1", "own/k.cu:1")
    assert list(map(marked, found)) == [["// own/used.h"], [], [], []]


def test_ptx_is_quoted_with_the_sources_under_its_own_folder(quoted, tmp_path):
    names = [
        "made.py",
        f"{tmp_path}/own/made.py",
        f"{tmp_path}/secret.py",
        "../secret.py",
        "link.py",
        "./key",
    ]
    text = "".join(f'.file {n} "{name}"\n' for n, name in enumerate(names))
    found = quoted("own/k.ptx", text, *(f"{name}:1" for name in names), "own/used.h:1", "own/k.ptx:1")
    assert list(map(marked, found)) == [*[["// own/made.py"]] * 2, *[[]] * 5, ['.file 0 "made.py"']]


def test_excerpts_keep_to_their_limits(quoted):
    found = quoted("k.cu", ("//" + "x" * 999 + "\n") * 99, "k.cu:500", *(f"k.cu:{n}" for n in range(9, 99)))
    assert len(found) == quoting.MAX_EXCERPTS == 16 and not found[0].passages
    assert [len(line) for line in found[1].passages[0].lines] == [200] * 5


def test_a_path_is_shortened_only_to_the_same_file(quoted):
    Path("own/inner").mkdir()
    Path("door").symlink_to("own/inner")
    assert (tidy("own/../secret.py"), tidy("door/../made.py")) == ("secret.py", "door/../made.py")
    sentence = "a wait (with own/../own/made.py:1)"
    assert Quoter([Source("cuda", "own/made.py", "", "k")]).tidied(sentence) == "a wait (with own/made.py:1)"


@pytest.mark.parametrize(
    ("diagnosis", "likeness", "is_race_free", "fits"),
    [
        ("group-size", "ftz", False, False),
        ("backend", "ftz", False, True),
        ("group-size", "precision", False, True),
        ("repeat", "race", False, True),
        ("repeat", "race", True, False),
    ],
)
def test_advice_is_given_only_where_it_fits(diagnosis, likeness, is_race_free, fits):
    message, step = f"it differs; it looks like {likeness}: so it seems", Diagnosis(likeness, "").next_step
    finding = failed("determinism", diagnosis, message=message, next_step=step)
    told = explained(finding, [], has_sum=True, is_race_free=is_race_free)
    assert (told.message, told.next_step) == ((message, step) if fits else ("it differs", None))


def test_the_order_of_atomics_is_a_warning_only_if_it_was_seen_to_matter():
    assert worth_telling(at("order"), CLEAN) == []
    assert worth_telling(at("order"), [failed("races", "order")]) == at("order")


def test_the_terminal_repeats_no_line():
    pair = "found\nk.cl:4: a race, with k.cl:6\nk.cl:6: a race, with k.cl:4"
    order = [failed("determinism", "order", message="it moves\nk.cl:3: it matters"), failed("races", "order")]
    warnings = [*at("order"), *(Caution("mad", "it rounds", place=f"k.cl:{n}") for n in (7, 8))]
    text = printed(build_report("check", {}, Findings(order, warnings=warnings)))
    assert (text.count("it matters"), text.count("FAIL "), text.count("k.cl:7, k.cl:8: it rounds")) == (
        1,
        1,
        1,
    )
    text = printed(build_report("check", {}, Findings([replace(RACE, message=pair)])))
    assert text.count("a race") == 1


def test_a_difference_names_the_true_compiler_and_how_tensor_cores_add():
    assert with_compiler(device("CUDA 13.0, NVRTC 13.5"), "nvcc 13.0") == "CUDA 13.0, built with nvcc 13.0"
    a100, h100, other = (device(flags=(f"--gpu-architecture=compute_{n}",)) for n in (80, 90, 120))
    why = why_tensor_cores_differ(a100, h100)
    assert "sm_80 keeps 24 bits and adds 8" in why and "sm_90 keeps 25 bits and adds 16" in why
    assert why_tensor_cores_differ(h100, h100) == why_tensor_cores_differ(h100, other) == ""


def test_a_saved_report_opens_with_its_answers_and_lines_and_without_them(tmp_path):
    report = conformance.load_report(SAMPLE)
    assert report.answers[0].answer == "no" and len(marked(report.excerpts[0])) == 2
    assert b'id="answers"' in to_html(report)
    assert b'id="answers"' not in to_html(replace(report, verdict="pass"))
    older = {k: v for k, v in json.loads(SAMPLE.read_text()).items() if k not in ("answers", "excerpts")}
    (tmp_path / "r.json").write_text(json.dumps(older))
    assert b'id="lines"' not in to_html(conformance.load_report(tmp_path / "r.json"))

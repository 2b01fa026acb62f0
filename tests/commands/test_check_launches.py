"""The launches and arguments of `check`: sizes, images, known outputs, batches, sequences and --init."""

import shlex
import shutil

import numpy as np
import pytest
from conftest import ROOT
from plans import opener_of

import conformance
from conformance import UsageError, assert_reproducible
from conformance.backends.source import Grid
from conformance.commands.certify.comparing import compare_files
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.rebuilds import Rebuilds
from conformance.commands.check.request import CheckRequest, request_for_file
from conformance.commands.check.sizes import spec_spelled_out, words_of
from conformance.commands.check.starter import write_starter
from conformance.commands.check.subjects import SourceSubject
from conformance.engine.runner import run_plan

SAMPLES = ROOT / "tests/samples"
X = np.arange(64, dtype=np.float32)
DOUBLE = """kernel void k(global const float *x, global float *y, uint n) {
    uint i = get_global_id(0); if (i < n) y[i] = 2 * x[i]; }"""
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 y, .param .u64 wide, .param .u32 narrow) {
    .reg .b32 %r<4>; .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [y]; ld.param.u64 %rd2, [wide]; ld.param.u32 %r1, [narrow];
    cvt.u32.u64 %r2, %rd2; add.s32 %r3, %r1, %r2; st.global.u32 [%rd1], %r3;
    ret;
}"""


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """Works among the samples. The other builds of a kernel cost much, and are tested elsewhere."""
    for name in ("launches.cl", "check-1-sequence.toml", "check-1-batch.toml"):
        shutil.copy(SAMPLES / name, tmp_path)
    (tmp_path / "first.h").write_text("#define SPLIT\n")
    np.save(tmp_path / "total.npy", np.float32([128]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Rebuilds, "loosen", lambda self: None)


@pytest.fixture
def check(tmp_path, opencl):
    """The report on the text of a kernel called k, or on a file."""

    def report(source, inputs=None, name="k.cl", backend=opencl, **more):
        if "{" in source:
            (tmp_path / name).write_text(source)
            source, more = name, {"kernel": "k"} | ({} if "groups" in more else {"threads": 64}) | more
        try:
            return assert_reproducible(source, inputs, backends=backend, races=False, **more)
        except AssertionError as error:
            return error.report

    return report


def findings(report):
    return {result.diagnosis or result.reason: result for result in report.results if result.status != "pass"}


def gives(report, values):
    digests = {result.digest for result in report.results if result.check == "determinism"}
    return report.verdict == "pass" and digests == {conformance.digest(values)}


@pytest.mark.parametrize(
    ("spec", "plain"),
    [
        ("local:f32[2*local]", "local:f32[64]"),
        ("out:f32[groups.x,(local.y+1)//2]", "out:f32[3,2]"),
        ("in:i32[global]=0..global/32-1", "in:i32[192]=0..5"),
        ("u32=local%5,f32=1e-5,-3,0x1p-3", "u32=2,f32=1e-5,-3,0x1p-3"),
        ("in:f32[4x4]=-1..1", "in:f32[4x4]=-1..1"),
        ("in:local/groups.npy", "in:local/groups.npy"),
    ],
)
def test_sizes_are_worked_out(spec, plain):
    assert spec_spelled_out(spec, words_of(Grid((3, 2), (8, 4)))) == plain


@pytest.mark.parametrize(
    ("arguments", "more", "words"),
    [
        (["f32=1/64"], {}, "is not whole"),
        (["u32=local//0"], {}, "divides by zero"),
        (["u32=local**local"], {}, "is not arithmetic"),
        (["u32=local*locl"], {}, "did you mean 'local'"),
        (["u32=batch"], {}, "needs --max-batch"),
        (["out:f32[local-64]"], {}, "above 0"),
        (["in:f32[groups]"], {"groups": ((64,), (32,))}, "an input changes with the group size"),
        (["sampler=repeat"], {}, "must be normalized"),
        (["sampler=linear,nearest"], {}, "at most one word"),
        ([], {"group_counts": 4}, "only one of them"),
        ([], {"standard": "c++17"}, "such as CL1.2"),
        ([], {"language": "metal"}, "opencl"),
        ([], {"language": "ptx", "defines": ("A",)}, "compiled already"),
        (["out:f32[8]"], {"batched": ("1",)}, "one of 1 places, from 0"),
        (["out:f32[8]"], {"batched": ("0",)}, "nothing tells the kernel"),
        (["in:f32[batch]", "out:f32[1]", "u32=batch"], {"max_batch": 8}, "no output is batched"),
        (["in:f32[4,batch]", "out:f32[batch]", "u32=batch"], {"max_batch": 8}, "starts with them"),
        (["in:f32[8]", "out:f32[9]", "u32=batch"], {"batched": ("0", "1")}, "no buffer of 8 rows"),
        ([], {"expected": (("y", "absent.npy"),)}, "--expect y: absent.npy cannot be read"),
    ],
)
def test_a_bad_launch_is_refused_before_any_work(tmp_path, arguments, more, words):
    with pytest.raises(UsageError, match=words):
        path = tmp_path / "launches.cl"
        SourceSubject(request_for_file(path, kernel="k", arguments=tuple(arguments), threads=64, **more))


def test_groups_stay_as_many_at_every_size_and_a_baseline_holds_across_sizes(check, tmp_path):
    source = """kernel void k(global uint *y, local uint *s, uint size) {
        if (!get_local_id(0)) y[get_group_id(0)] = get_num_groups(0) + size - get_local_size(0); }"""
    arguments, more = ["out:u32[groups]", "local:u32[local]", "u32=local"], {"language": "opencl"}
    report = check(source, arguments, "k.txt", groups=3, group_sizes=[8, (4, 1)], **more)
    assert gives(report, np.full(3, 3, np.uint32))
    (saved := tmp_path / "saved").write_text(report.to_json())
    assert check(source, arguments, groups=(3, 1), group_sizes=[16], baseline=saved)
    with pytest.raises(UsageError, match="other --groups"):
        check(source, arguments, groups=(4, 1), baseline=saved)
    failure = findings(check(source, arguments, group_sizes=[32, 16]))["group-size"]
    assert "one has 2 elements, and the other 4" in failure.message and "for each group" in failure.message


def test_untyped_pointers_take_any_data_and_a_pointer_may_be_null(check):
    source = """kernel void k(global void *x, global char *y, global float *bias) { int i = get_global_id(0);
        ((global float *)y)[i] = ((global float *)x)[i] + (bias ? *bias : 7); }"""
    assert gives(check(source, [X, "out:f32[64]", "null"]), X + 7)


def test_images_and_samplers(check):
    source = """kernel void k(read_only image2d_t x, sampler_t s, write_only image2d_t y) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(y, at, read_imagef(x, s, at + (int2)(1, 0)).xxxx); }"""
    x, launch = X.reshape(4, 16), {"threads": (16, 4)}
    for sampler, edge in (("nearest", "edge"), ("clamp", "constant")):
        right = np.pad(x[:, 1:], [(0, 0), (0, 1)], edge).repeat(4)
        assert gives(check(source, [x, f"sampler={sampler}", "out:f32[4,16,4]"], **launch), right)
    with pytest.raises(UsageError, match="1, 2 or 4 channels"):
        check(source, [x, "sampler=clamp", "out:f32[4,16,3]"], **launch)


def test_ptx_takes_a_buffer_or_a_number_for_64_bits_and_either_sign(check, ptx):
    launch = {"name": "k.ptx", "backend": ptx, "threads": 1}
    assert gives(check(PTX, ["out:i32[1]", "u64=5", "i32=-7"], **launch), np.int32([-2]))
    with pytest.raises(UsageError, match="takes 8 bytes, not 4"):
        check(PTX, ["out:i32[1]", "u32=5", "i32=1"], **launch)


def test_an_output_is_held_to_known_values(check, tmp_path):
    arguments, wrong = [X, "out:f32[64]", "u32=64"], 2 * X
    report = check(DOUBLE, arguments, expect={1: 2 * X})
    assert report and [r.cases for r in report.results if r.check == "expected"] == [64]
    wrong[0] = -0.0
    np.save("y.npy", wrong)
    (failure,) = findings(other := check(DOUBLE, arguments, expect={"y": "y.npy"})).values()
    assert (failure.check, failure.mismatches) == ("expected", 1) and failure.picture
    for name, each in (("a", report), ("b", other)):
        (tmp_path / name).write_text(each.to_json())
    assert [pair.differs for pair in compare_files(tmp_path / "a", tmp_path / "b").pairs] == [False]


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        ({"x": X}, "names no output; the outputs are y, 1"),
        ({"y": X[:8]}, r"holds f32\[8\]"),
        ({"y": X.view(np.uint32)}, r"holds u32\[64\]"),
        ({"y": X, 1: X}, "twice"),
        ({}, "one or more"),
    ],
)
def test_known_values_that_cannot_be_compared_are_refused(check, expect, words):
    with pytest.raises(UsageError, match=words):
        check(DOUBLE, [X, "out:f32[64]", "u32=64"], expect=expect)


def test_a_row_that_depends_on_the_batch_fails_and_its_command_says_so_again(check, cli, tmp_path):
    failure = findings(check("check-1-batch.toml"))["batch-size"]
    assert (failure.check, failure.batch_size) == ("batch", 5) and "from 4 rows to 5" in failure.message
    done = cli(*shlex.split(failure.reproduce)[3:], "--json")
    assert [r.get("batch_size") for r in done.json["results"] if r["status"] == "fail"] == [5]
    assert done.json["settings"]["max_batch"] == 8
    (tmp_path / "first.h").write_text("")
    (twin,) = [result for result in check("check-1-batch.toml").results if result.check == "batch"]
    assert (twin.status, twin.message) == ("pass", "every size from 1 to 8 was tried") and twin.cases


def test_a_rows_place_is_told_from_the_batchs_size_and_one_size_is_no_pass(check):
    arguments, launch = [X, "out:f32[batch]", "u32=batch"], {"threads": "batch", "batched": [0]}
    placed = DOUBLE.replace("2 *", "i *")
    assert list(findings(check(placed, arguments, group_sizes=[16], **launch))) == ["batch-place"]
    assert check(DOUBLE, arguments, group_sizes=[16], **launch)
    assert check(DOUBLE, arguments, group_sizes=[64], **launch).verdict == "incomplete"


def test_kernels_run_in_turn_on_shared_buffers(check):
    report = check("check-1-sequence.toml")
    assert gives(report, np.float32([128])) and report.results[0].op == "partial_sums+finish:total"
    assert "expected" in {result.check for result in report.results}
    x = np.random.default_rng(0).normal(size=256).astype(np.float32)
    assert findings(check("check-1-sequence.toml", {"x": x})).keys() == {"group-size", "expected"}


@pytest.mark.parametrize(("threads", "causes"), [(64, []), (32, ["uninitialised"])])
def test_a_sequence_may_work_in_place_and_must_set_its_scratch(check, tmp_path, threads, causes):
    (tmp_path / "k.cl").write_text(DOUBLE)
    launches = [("x", "t", threads), ("t", "t", 64), ("t", "y", 64)]
    (tmp_path / "k.toml").write_text(
        'source = "k.cl"\nglobal = 64\n'
        'buffers = {x = "in:f32[64]", t = "scratch:f32[64]", y = "out:f32[64]"}\n'
        + "".join(f'[[launch]]\nkernel = "k"\nargs = ["{a}", "{b}", "u32={n}"]\n' for a, b, n in launches)
    )
    report = check("k.toml", {"x": X})
    assert list(findings(report)) == causes
    assert "reads 't' before" in report.results[0].message if causes else gives(report, 8 * X)


@pytest.mark.drivers
def test_the_detectors_watch_each_launch_of_a_sequence(tmp_path, opencl):
    def report():
        request = request_for_file(tmp_path / "check-1-sequence.toml", races=True)
        return run_plan(CheckPlan(request, SourceSubject(request)), opener=opener_of(opencl))

    assert report()
    path = tmp_path / "check-1-sequence.toml"
    path.write_text(path.read_text().replace("global = 1\n", "global = 2\n"))
    source = tmp_path / "launches.cl"
    source.write_text(source.read_text().replace("*total = 0", "*total = get_global_id(0)"))
    assert "data-race" in findings(report())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('["sums", "total"', '["sum", "total"', "launch 2: there is no buffer 'sum'; did you mean"),
        ('["x", ', '["in:f32[256]", ', "no launch takes the buffer 'x'"),
        ('"local:f32[local]"', '"in:f32[1]"', r"launch 1, argument 3 .* named in \[buffers\]"),
        ("local = 1\n", "", "launch 2: local 64 .*|launch 2: .*not a multiple"),
        ("local = 1\n", "local = [1, 2]\n", "launch 2 has one group size"),
        (
            "local = 1\n",
            "seed = 1\n",
            "unknown field `seed`.*the keys are source, kernel, args, global, groups",
        ),
        ("format = 1", 'kernel = "k"', "go in each of them"),
    ],
)
def test_a_bad_sequence_is_refused(tmp_path, old, new, words):
    path = tmp_path / "check-1-sequence.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        SourceSubject(request_for_file(path))


@pytest.mark.parametrize(("count", "verdict"), [(0, "incomplete"), (1, "pass")])
def test_a_kernel_that_changes_nothing_has_shown_nothing(check, count, verdict):
    report = check(DOUBLE, ["in:f32[64]", "inout:f32[64]", f"u32={count}"])
    assert (report.verdict, list(findings(report))) == (verdict, ["no-effect"] * (not count))


@pytest.mark.parametrize(
    ("store", "causes"),
    [("if (i < 8) y[i] = 1;", ["unwritten"]), ("if (i % 8 == 0) y[i / 8] = 1;", [])],
)
def test_an_early_return_is_told_from_one_element_for_each_group(check, store, causes):
    source = f"kernel void k(global int *y) {{ int i = get_global_id(0); {store} }}"
    assert list(findings(check(source, ["out:i32[64]"], group_sizes=[8]))) == causes


def test_only_the_padding_of_a_vector_of_three_is_left_out(check):
    source = "kernel void k(global short3 *y) { y[get_global_id(0)].xyz = (short3)(1, 2, 3); }"
    report = check(source, ["inout:i16[256]=9"], expect={"y": np.tile(np.int16([1, 2, 3, 4]), 64)})
    assert gives(report, np.tile(np.int16([1, 2, 3, 0]), 64)) and report.warnings[0].kind == "padding"
    short = "kernel void k(global short3 *y) { vstore2((short2)1, 2 * get_global_id(0), (global short *)y); }"
    assert list(findings(check(short, ["out:i16[256]"]))) == ["unwritten"]


def test_a_baseline_that_holds_the_padding_still_compares(check, tmp_path):
    body = "{ global short *p = (global short *)y + 4 * get_global_id(0); p[0] = p[1] = p[2] = 1; }"
    earlier = check(f"kernel void k(global short4 *y) {body}", ["inout:i16[256]=9"])
    (saved := tmp_path / "saved").write_text(earlier.to_json())
    source = f"kernel void k(global short3 *y) {body}"
    assert check(source, ["inout:i16[256]=9"], baseline=saved)
    assert "baseline" in findings(check(source.replace("= 1", "= 2"), ["inout:i16[256]=9"], baseline=saved))


@pytest.mark.parametrize("spec", ["out:u8[512]", "out:u32[128]"])
def test_a_structs_padding_is_named(check, spec):
    source = """typedef struct { char c; int n; } Pair;
        kernel void k(global Pair *y) { y += get_global_id(0); y->c = 1; y->n = 2; }"""
    (failure,) = findings(check(source, [spec])).values()
    assert "3 of every 8 bytes are not stored, which may be the padding of Pair" in failure.message


@pytest.mark.parametrize(
    ("value", "said", "unsaid"), [("y[i] + 1", "reads 'y' before", "beyond"), ("x[i + 1]", "beyond", "inout")]
)
def test_unset_memory_gets_only_the_advice_that_fits(check, value, said, unsaid):
    source = f"kernel void k(global int *x, global int *y) {{ int i = get_global_id(0); y[i] = {value}; }}"
    (failure,) = findings(check(source, ["in:i32[64]", "out:i32[64]"])).values()
    assert failure.diagnosis == "uninitialised" and said in failure.message and unsaid not in failure.message


def test_init_writes_a_file_that_passes_and_replaces_nothing(check, cli, tmp_path):
    (tmp_path / "k.cl").write_text(DOUBLE.replace("const ", ""))
    assert cli("check", "k.cl", "--init").returncode == 0
    request = request_for_file(path := tmp_path / "k.toml")
    assert request.arguments == ("in:f32[256]", "out:f32[256]", "u32=256") and check("k.toml")
    path.write_text("mine")
    with pytest.raises(UsageError, match="replaces nothing"):
        write_starter(tmp_path / "k.cl", path, CheckRequest("check"))
    assert path.read_text() == "mine"


@pytest.mark.drivers
def test_init_says_if_no_guess_ran_and_asks_which_kernel(cli, tmp_path):
    assert "its kernels are" in cli("check", "launches.cl", "--init").stderr
    (tmp_path / "k.cl").write_text("kernel void k(global int *y) { y[-1] = 1; }")
    assert "no guess ran" in cli("check", "k.cl", "--init", "--out", "mine.toml").stderr
    assert "did NOT run" in (tmp_path / "mine.toml").read_text()

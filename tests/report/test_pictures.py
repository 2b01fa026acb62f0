"""Heatmaps and pictures of failures, judged by their pixels and cells."""

import json

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image

import conformance
from conformance.checks.tally import Tally
from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir.formula import plain
from conformance.ops.ir.types import BF16, F16, F32, F64, I32, TYPES, U64
from conformance.ops.ir.vocabulary import OPS
from conformance.report.pictures.capture import heatmap, picture_of_output
from conformance.report.pictures.scales import Scale, ulps_between
from conformance.report.pictures.stored import EMPTY, INFINITE, NAN, SAME, TOP
from conformance.support.errors import UsageError

MAGENTA, WHITE = (255, 0, 255), (255, 255, 255)
RAMP = np.arange(16, dtype=np.float32).reshape(4, 4)


def levels_of(values, *how):
    numbers = np.array(values, np.float64)
    return Scale.fitted(numbers, *how).levels(numbers).tolist()


def pixels_of(path):
    with Image.open(path) as image:
        return [[tuple(pixel) for pixel in row] for row in np.array(image.convert("RGBA"))[..., :3].tolist()]


@pytest.mark.parametrize(
    ("palette", "low", "high"), [("viridis", (68, 1, 84), (253, 231, 37)), ("grey", (0,) * 3, (216,) * 3)]
)
def test_nan_is_magenta_infinity_is_white_and_the_rest_keeps_its_range(cli, tmp_path, palette, low, high):
    values = RAMP.copy()
    values[1, :3] = np.nan, np.inf, -np.inf
    np.save(tmp_path / "x.npy", np.asfortranarray(values.astype(">f4")))
    done = cli("draw", "x.npy", "--png", "x.png", "--palette", palette, "--size", 4)
    pixels = pixels_of(tmp_path / "x.png")
    assert (done.returncode, "linear scale from 0 to 15" in done.stderr) == (0, True)
    assert (pixels[0][0], pixels[3][3], pixels[1][:3]) == (low, high, [MAGENTA, WHITE, WHITE])
    assert len({pixel for row in pixels for pixel in row}) == 15


def test_each_scale_spreads_the_values_its_own_way():
    assert levels_of([1, 10, 100], "linear") == [0, 23, TOP]
    assert levels_of([1, 10, 100], "log") in ([0, 125, TOP], [0, 126, TOP])
    assert levels_of([-100, -1, 0, 1, 100], "log") == sorted(set(levels_of([-100, -1, 0, 1, 100], "log")))
    assert levels_of([-5, 0, 1, 4, 9], "linear", (0, 4)) == [0, 0, 63, TOP, TOP]
    assert len(set(levels_of([*range(100), 1e30], "percentile"))) > 90
    assert len(set(levels_of([*range(100), 1e30], "linear"))) == 2


@pytest.mark.parametrize("scale", ["auto", "linear", "log", "percentile"])
def test_extreme_and_flat_values_have_a_scale(scale):
    assert levels_of([-1.7e308, 1.7e308], scale) == levels_of([0, 5e-324], scale) == [0, TOP]
    assert levels_of([np.nan, np.inf], scale) == [NAN, INFINITE]
    assert len(set(levels_of([0, 0], scale) + levels_of([3, 3], scale))) == 1


@pytest.mark.parametrize("t", [F32, F64])
def test_a_fade_into_subnormals_stays_visible(t):
    fade = np.ldexp(t.dtype.type(1), -np.arange(t.bias + t.precision + 8))
    levels = heatmap(t, fade, 512, Scale.fitted)[0].ravel()[: len(fade)].astype(int)
    subnormal = levels[(fade > 0) & (fade < np.finfo(t.dtype).tiny)]
    assert subnormal.min() - levels[fade == 0].max() >= 24 and len(set(subnormal)) >= 10


def test_a_small_heatmap_keeps_a_lone_nan_infinity_and_spike():
    values = np.zeros((999, 1001), np.float32)
    values[998, 1000], values[3, 501], values[500, 7], values[77, 77] = np.nan, -np.inf, 9, -9
    levels = heatmap(F32, values, 16, Scale.fitted)[0]
    assert [np.count_nonzero(levels == level) for level in (NAN, INFINITE, TOP, 0)] == [1, 1, 1, 1]


@pytest.mark.parametrize("shape", [(1,), (33,), (1_200_007,), (1013, 997), (3, 5, 4001), (70_001, 2)])
def test_scaling_down_never_hides_one_wrong_bit(shape):
    expected = np.ones(shape, np.float32)
    for position in {0, expected.size // 3, expected.size - 1}:
        actual = expected.copy()
        actual.view(np.uint32).flat[position] ^= 1
        picture = picture_of_output(F32, expected, actual)
        difference = picture.grids()[2]
        assert np.count_nonzero(~np.isin(difference, [SAME, EMPTY])) == 1 and picture.ulps == "1"
        row, column = divmod(position, shape[-1])
        place = f"row {row:,}, column {column:,}" if len(shape) > 1 else f"element {position:,}"
        assert picture.regions == (f"{place}: 1 wrong",)


def test_regions_have_exact_bounds_and_the_largest_comes_first():
    expected = np.zeros((500, 400), np.int32)
    actual = expected.copy()
    actual[3:5, 7], actual[101:203, 333:] = 1, -70
    picture = picture_of_output(I32, expected, actual)
    assert picture.regions == (
        "rows 101 to 202, columns 333 to 399: 6,834 wrong",
        "rows 3 to 4, column 7: 2 wrong",
    )
    assert picture.ulps == "70"


@pytest.mark.parametrize(
    ("t", "a", "b", "ulps"),
    [
        (F32, 0x3F800000, 0x3F800003, 3),
        (F32, 0x80000000, 0, 1),
        (F16, 0x8001, 0x0001, 3),
        (BF16, 0x7F7F, 0x7F80, 1),
        (I32, 0xFFFFFFFF, 1, 2),
        (U64, 0, 2**64 - 1, 2**64 - 1),
    ],
)
def test_distances_are_steps_of_the_type(t, a, b, ulps):
    assert ulps_between(t.from_bits([a, b]), t.from_bits([b, a]), t).tolist() == [ulps, ulps]


def picture_of_fault(op, wrong_where):
    operands = operands_for(op.operands, 0, 4096)
    expected, tally = op(*operands), Tally(plain(op))
    actual = expected.copy()
    actual.view(op.result.bits_dtype)[wrong_where(*operands)] ^= 1
    tally.add(operands, expected, actual)
    return getattr(tally.outcome(), "picture", None)


def test_a_scalar_failure_is_placed_in_the_input_space():
    picture = picture_of_fault(OPS["add.f32"], lambda a, b: (a > 0) & (a < 2.0**-126) & (b < -1))
    rows, columns = np.nonzero(~np.isin(picture.grids()[2], [SAME, EMPTY]))
    assert (columns.min(), columns.max()) == (33, 36) and rows.max() <= 14
    assert "a is subnormal in 100% of the wrong cases" in " ".join(picture.regions)


@pytest.mark.parametrize("t", TYPES.values(), ids=str)
def test_operands_of_every_type_have_an_axis(t):
    for op in {len(op.operands): op for op in OPS.values() if op.operands[0] is t}.values():
        assert SAME not in picture_of_fault(op, lambda *_: slice(None)).grids()[2]
        assert picture_of_fault(op, lambda *_: []) is None


def test_against_draws_the_difference_and_names_it(cli, tmp_path):
    expected = np.sqrt(np.arange(4096, dtype=np.float32) + 2)
    np.save(tmp_path / "e.npy", expected)
    np.save(tmp_path / "a.npy", np.where(np.arange(4096) == 2001, np.float32("nan"), expected))
    done = cli("draw", "a.npy", "--against", "e.npy", "--png", "d.png", "--size", 32)
    assert done.returncode == 1 and "nan-propagation" in done.stderr and "element 2,001" in done.stderr
    assert MAGENTA in {pixel for row in pixels_of(tmp_path / "d.png") for pixel in row}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("x.npy --range 1..1", "the lower first"),
        ("x.npy --range 0..inf", "finite"),
        ("x.npy --scale percentile --range 0..1", "cannot go with"),
        ("x.npy --scale Log", "did you mean 'log'"),
        ("x.npy --shape 5x3", "do not fill"),
        ("x.npy --against short.npy", "same type and length"),
        ("empty.npy", "0 elements"),
        ("complex.npy", "complex64"),
        ("text.npy", "not an .npy file"),
        (f"{ROOT}/tests/samples/report-1.json", "holds no outputs"),
    ],
    ids=lambda text: text[-24:],
)
def test_draw_refuses_bad_input_and_writes_nothing(app, monkeypatch, tmp_path, arguments, words):
    for name, values in {"x": RAMP, "short": RAMP[0], "empty": RAMP[:0], "complex": RAMP * 1j}.items():
        np.save(tmp_path / name, values)
    (tmp_path / "text.npy").write_text("1 2 3")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=words):
        app(["draw", *arguments.split(), "--png", "x.png"])
    assert not (tmp_path / "x.png").exists()


KERNEL = """kernel void sums(global const float *x, global float *y) {
    float sum = 0;
    for (int i = 0; i < TERMS; i++) sum += x[get_global_id(0) * 8 + i];
    y[get_global_id(0)] = sum;
}"""
LAUNCH = "check k.cl --kernel sums --arg in:f32[4096] --arg out:f32[16x32] --global 512 --no-races".split()  # noqa: SIM905


def test_a_baseline_with_outputs_explains_and_compare_draws_it(cli, tmp_path):
    (tmp_path / "k.cl").write_text(KERNEL)
    keep = [*LAUNCH, "--backend", "opencl:0", "--local", "64", "--keep-outputs", "--baseline", "a.json"]
    assert cli(*keep, "-DTERMS=8", "--update-baseline").returncode == 0
    done = cli(*keep, "-DTERMS=7", "--report", "b.json")
    assert done.returncode == 1 and "loop-count: each wrong element lacks the last 1 of its 8" in done.stdout

    done = cli("compare", "a.json", "b.json", "--html", "c.html", "--json")
    (result,) = (r for r in done.json["results"] if r["status"] == "fail")
    assert (done.returncode, result["mismatches"], result["picture"]["columns"]) == (1, 512, 32)
    assert (tmp_path / "c.html").read_text().count("data:image/png") == 3
    assert cli("draw", "a.json", "--output", "y", "--png", "y.png", "--size", 32).returncode == 0
    assert np.shape(pixels_of(tmp_path / "y.png")) == (16, 32, 3)

    saved, other = (json.loads((tmp_path / name).read_text()) for name in ("a.json", "b.json"))
    saved["results"][0]["output"] = other["results"][0]["output"]
    (tmp_path / "a.json").write_text(json.dumps(saved))
    done = cli(*keep, "-DTERMS=7")
    assert done.returncode == 2 and "do not give its digest" in done.stderr


def test_the_saved_sample_still_opens_and_draws(cli, tmp_path):
    sample = ROOT / "tests/samples/report-1-pictures.json"
    (picture,) = (r.picture for r in conformance.load_report(sample).results if r.picture)
    assert [grid.shape for grid in picture.grids()] == [(4, 8)] * 3 and SAME not in picture.grids()[2]
    assert cli("draw", sample, "--png", "y.png", "--size", 8).returncode == 0
    assert np.shape(pixels_of(tmp_path / "y.png")) == (4, 8, 3)

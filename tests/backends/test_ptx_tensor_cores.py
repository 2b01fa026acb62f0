"""The emulator's matrix instructions, against the ISA's layouts and a model of tensor cores in fractions."""

import math
import subprocess
from fractions import Fraction

import gmpy2
import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT

from conformance import DeviceError
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.interface import Span
from conformance.backends.source import Grid
from conformance.support.errors import Unsupported

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "f64": np.float64}
DTYPES |= {"s8": np.int8, "u8": np.uint8, "s32": np.int32}
ROOM = 4096  # for each buffer


def launched(body, buffers, architecture=90, threads=32):
    """The bytes of each buffer after a launch. Buffer n starts at %start{n}, and %own{n} is 64 a lane on."""
    memory = np.zeros((len(buffers), ROOM), np.uint8)
    head = ".entry k(.param .u64 all) { .reg .b32 %r<64>, %lane; .reg .b64 %d<64>, %start<9>, %own<9>;"
    head += ".shared .align 16 .b8 tile[1024]; ld.param.u64 %start0, [all]; mov.u32 %lane, %tid.x;"
    for n, buffer in enumerate(buffers):
        memory[n, : buffer.nbytes] = np.ascontiguousarray(buffer).view(np.uint8).ravel()
        head += f"add.u64 %start{n}, %start0, {n * ROOM}; mad.wide.u32 %own{n}, %lane, 64, %start{n};"
    kernel = Kernel(parse(f"{head} {body} }}"), "k", f"sm_{architecture}")
    kernel.launch(memory.reshape(-1), [Span(0, memory.nbytes)], Grid((1,), (threads,)))
    return memory


def names(first, count, width=32):
    return "{" + ", ".join(f"%{'r' if width == 32 else 'd'}{first + n}" for n in range(count)) + "}"


def moves(direction, buffer, first, count, width=32):
    form = "ld.global.b{0} {1}, [{2}];" if direction == "ld" else "st.global.b{0} [{2}], {1};"
    registers = names(first, count, width)[1:-1].split(", ")
    return "".join(form.format(width, r, f"%own{buffer}+{n * width // 8}") for n, r in enumerate(registers))


def places(matrix, m, k, per):
    """The row and column of each lane's elements, as the ISA's sections on fragments give them."""
    g, t = np.divmod(np.arange(32)[:, None], 4)
    if matrix == "c":
        i = np.arange(m // 4)
        return g + 8 * (i >= 2), 2 * t + i % 2
    i = np.arange((m if matrix == "a" else 8) * k // 32)
    if matrix == "b":
        return per * t + i % per + 4 * per * (i // per), g
    if m == 8:
        return g, per * t + i
    return g + 8 * (i // per % 2), per * t + i % per + 4 * per * (i // per // 2)


def by_mma(a, b, c, types, architecture=90, option="", width=None):
    """The D of one mma. With a `width`, the factors are integers narrower than a byte."""
    (m, k), word, per = a.shape, max(32, 8 * a.itemsize), 32 // width if width else max(1, 4 // a.itemsize)
    shares = [
        np.ascontiguousarray(x[places(name, m, k, per)]) for name, x in zip("abc", (a, b, c), strict=True)
    ]
    if width:
        bits = [np.unpackbits(x.view(np.uint8)[..., None], 2, width, "little") for x in shares[:2]]
        shares[:2] = [np.packbits(x.reshape(32, -1), 1, "little") for x in bits]
    shares = [np.ascontiguousarray(x).view(np.uint8) for x in shares]
    counts = [8 * x.shape[1] // word for x in shares]
    body = "".join(moves("ld", n, 10 * n, count, word) for n, count in enumerate(counts))
    operands = [names(10 * n, count, word) for n, count in enumerate(counts)]
    body += f"mma.sync.aligned.m{m}n8k{k}.row.col.{types}{option} {operands[2]}, {', '.join(operands)};"
    buffers = [np.pad(x, ((0, 0), (0, 64 - x.shape[1]))) for x in shares]
    memory = launched(body + moves("st", 2, 20, counts[2], word), buffers, architecture)
    d = np.empty_like(c)
    d[places("c", m, k, per)] = memory[2, :2048].view(c.dtype).reshape(32, -1)[:, : m // 4]
    return d


def exponent(x, t):
    return max(math.frexp(x)[1] - 1, -14 if t == "f16" else -126)


def modelled_sum(a, b, c, t, result, kept_bits):
    """One step, as published: each term is cut at one place below the greatest, and the sum is exact."""
    if not math.isfinite(rough := sum(x * y for x, y in zip(a, b, strict=True)) + c):
        return rough
    terms = [(Fraction(x) * Fraction(y), exponent(x, t) + exponent(y, t)) for x, y in zip(a, b, strict=True)]
    terms = [term for term in [*terms, (Fraction(c), exponent(c, result))] if term[0]]
    least = {"f32": -108, "f16": 4}[result] - kept_bits
    unit = Fraction(2) ** (max([least, *(e for _, e in terms)]) - kept_bits)
    total = sum(math.trunc(value / unit) for value, _ in terms) * unit
    context = gmpy2.ieee(int(result[1:]))
    if result == "f32" and abs(total) < 2**128:
        context.round = gmpy2.RoundToZero
    return float(context.plus(gmpy2.mpfr(gmpy2.mpq(total), 200))) + 0.0


def modelled(a, b, c, t, architecture, step=None):
    result, kept_bits = "f16" if c.itemsize == 2 else "f32", {80: 24, 90: 25}[architecture]
    step = step or {80: 8, 90: 16}[architecture] // (2 if t == "tf32" else 1)
    if t == "tf32":
        a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    rows, columns, d = a.astype(float).tolist(), b.T.astype(float).tolist(), c.astype(float)
    for i, j in np.ndindex(d.shape):
        for k in range(0, len(b), step):
            pieces = rows[i][k : k + step], columns[j][k : k + step]
            d[i, j] = modelled_sum(*pieces, float(d[i, j]), t, result, kept_bits)
    return d.astype(c.dtype)


def bits(x):
    """The bits of floats, where a NaN has all of its payload set."""
    return np.where(np.isnan(x), (1 << 8 * x.itemsize - 1) - 1, x.view(f"u{x.itemsize}")).tolist()


def drawn(m, n, k, t, result, scale=0):
    chance = np.random.default_rng([m, n, k])

    def values(shape, t, scale):
        if t[0] in "su":
            limits = np.iinfo(DTYPES[t])
            return chance.integers(limits.min, limits.max, shape, DTYPES[t], endpoint=True)
        x = chance.normal(size=shape) * 2.0 ** (scale + chance.integers(-3, 3, shape))
        return (x * (chance.random(shape) < 0.85)).astype(DTYPES[t])

    return values((m, k), t, scale), values((k, n), t, scale), values((m, n), result, 2 * scale)


FORMS = [(t, "f32", k) for t in ("f16", "bf16") for k in (8, 16)]
FORMS += [("f16", "f16", 8), ("f16", "f16", 16), ("tf32", "f32", 4), ("tf32", "f32", 8)]
EXTREMES = [("f16", "f32", 16, -14), ("f16", "f16", 16, -9), ("f16", "f16", 16, 5)]
EXTREMES += [("bf16", "f32", 16, -68), ("bf16", "f32", 16, 62), ("tf32", "f32", 8, -72)]


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("t", "result", "k", "scale"), [(*form, 0) for form in FORMS] + EXTREMES)
def test_mma_follows_the_model_of_its_architecture(t, result, k, scale, architecture):
    a, b, c = drawn(16, 8, k, t, result, scale)
    a[0, :2], a[1, 5 % k], c[2, :2] = (np.inf, -np.inf), np.nan, (-np.inf, np.nan)
    d = by_mma(a, b, c, f"{result}.{t}.{t}.{result}", architecture)
    assert bits(d) == bits(modelled(a, b, c, t, architecture))


@pytest.mark.parametrize(("t", "k"), [("f16", 8), ("bf16", 16), ("tf32", 4)])
@pytest.mark.parametrize(("own", "other"), [(80, 90), (90, 80)])
def test_the_rule_of_one_architecture_fails_on_the_results_of_the_other(own, other, t, k):
    a, b, c = drawn(16, 8, k, t, "f32")
    assert bits(by_mma(a, b, c, f"f32.{t}.{t}.f32", own)) != bits(modelled(a, b, c, t, other))


@pytest.mark.parametrize(
    ("products", "c", "on_sm_80", "on_sm_90"),
    [
        ([2**-25] * 4, 1, 1, 1 + 2**-23),  # only sm_90 keeps a 25th bit
        ([2**-24] * 2, 1, 1 + 2**-23, 1 + 2**-23),  # rounding each sum would lose both
        ([2**-24, *[0] * 7, 2**-24], 1, 1, 1 + 2**-23),  # sm_80 cuts its sum after eight
        ([3 * 2**-24], -2, -2 + 2**-23, -2 + 2**-22),  # toward zero
    ],
)
def test_sums_worked_by_hand(products, c, on_sm_80, on_sm_90):
    a, b = np.zeros((16, 16), DTYPES["bf16"]), np.ones((16, 8), DTYPES["bf16"])
    a[:, : len(products)] = products
    for architecture, expected in ((80, on_sm_80), (90, on_sm_90)):
        assert (
            by_mma(a, b, np.full((16, 8), c, np.float32), "f32.bf16.bf16.f32", architecture) == expected
        ).all()


@pytest.mark.parametrize(
    ("t", "result", "k"), [("e4m3", "f32", 32), ("e5m2", "f32", 16), ("e4m3", "f16", 32)]
)
def test_fp8_is_two_products_of_f16_and_a_plain_sum(t, result, k):
    a, b, c = drawn(16, 8, k, t, result)
    order = sorted(range(k), key=lambda n: n % 4 >= 2)
    total = modelled(a[:, order], b[order], np.zeros_like(c), "f16", 90, k // 2)
    assert bits(by_mma(a, b, c, f"{result}.{t}.{t}.{result}")) == bits(total + c)


@pytest.mark.parametrize(
    ("m", "k", "mode"), [(8, 4, ""), (8, 4, ".rz"), (16, 4, ""), (16, 8, ""), (16, 16, "")]
)
def test_f64_is_a_chain_of_fma(m, k, mode):
    (a, b, c), context = drawn(m, 8, k, "f64", "f64"), gmpy2.ieee(64)
    context.round = gmpy2.RoundToZero if mode else gmpy2.RoundToNearest
    expected = c.copy()
    for i, j, n in np.ndindex(m, 8, k):
        expected[i, j] = context.fma(float(a[i, n]), float(b[n, j]), float(expected[i, j]))
    assert bits(by_mma(a, b, c, "f64.f64.f64.f64", option=mode)) == bits(expected)


@pytest.mark.parametrize(("m", "k"), [(8, 16), (16, 16), (16, 32)])
def test_integers_wrap_or_saturate_on_any_architecture(m, k):
    a, b, c = drawn(m, 8, k, "s8", "s32")
    b, c[:2] = b.view(np.uint8), [[2**31 - 1], [-(2**31)]]
    exact = a.astype(int) @ b.astype(int) + c
    assert (by_mma(a, b, c, "s32.s8.u8.s32", 86) == exact.astype(np.int32)).all()
    assert (by_mma(a, b, c, "s32.s8.u8.s32", 86, ".satfinite") == exact.clip(-(2**31), 2**31 - 1)).all()


def test_integers_narrower_than_a_byte():
    a, b, c = drawn(16, 8, 64, "s8", "s32")
    a, b, c = a >> 4, b & 15, c >> 1
    assert (by_mma(a, b, c, "s32.s4.u4.s32", width=4) == a.astype(int) @ b + c).all()
    a, b, _ = (x & 1 for x in drawn(16, 8, 256, "u8", "s32"))
    for name, combine in (("and", np.bitwise_and), ("xor", np.bitwise_xor)):
        expected = combine(a[:, :, None], b).sum(axis=1, dtype=int) + c
        assert (by_mma(a, b, c, "s32.b1.b1.s32", option=f".{name}.popc", width=1) == expected).all()


def by_wmma(a, b, c, t, result, layouts, architecture):
    """The D of a product that is loaded from padded matrices in these layouts, and stored as C was."""
    (m, k), n, sums = a.shape, b.shape[1], {"float16": "f16", "float32": "f32", "int32": "s32"}[c.dtype.name]
    shape, d = f"m{m}n{n}k{k}", np.zeros(c.shape, DTYPES[result])
    body, operands, buffers = "", [], []
    for at, (x, kind) in enumerate(zip((a, b, c, d), (t, t, sums, result), strict=True)):
        layout = layouts.split()[min(at, 2)]
        buffers.append(np.pad(x if layout == "row" else x.T, ((0, 0), (0, 32 // x.itemsize))))
        operands.append(names(10 * at, 8 if kind == "f16" and at < 2 else x.nbytes // 128))
        form, stride = f"{'abcd'[at]}.sync.aligned.{layout}.{shape}.global.{kind}", buffers[-1].shape[1]
        body += f"wmma.load.{form} {operands[at]}, [%start{at}], {stride};" * (at < 3)
    types = f"{result}.{sums}" if t == "f16" else f"{result}.{t}.{t}.{sums}"
    body += f"wmma.mma.sync.aligned.{'.'.join(layouts.split()[:2])}.{shape}.{types} "
    body += f"{operands[3]}, {', '.join(operands[:3])}; wmma.store.{form} [%start3], {operands[3]}, {stride};"
    stored = launched(body, buffers, architecture)[3, : buffers[3].nbytes].view(d.dtype).reshape(-1, stride)
    assert not stored[:, -32 // d.itemsize :].view(f"u{d.itemsize}").any()
    return stored[:, :n] if layout == "row" else stored[:, :m].T


@pytest.mark.parametrize(
    ("shape", "t", "sums", "result", "layouts", "architecture"),
    [
        ((16, 16, 16), "f16", "f32", "f32", "row col row", 80),
        ((16, 16, 16), "f16", "f32", "f16", "col row col", 90),
        ((16, 16, 16), "f16", "f16", "f32", "row row row", 80),
        ((8, 32, 16), "f16", "f16", "f16", "col col row", 80),
        ((8, 32, 16), "bf16", "f32", "f32", "row row col", 90),
        ((32, 8, 16), "f16", "f16", "f16", "row col col", 90),
        ((32, 8, 16), "bf16", "f32", "f32", "col row row", 80),
        ((16, 16, 8), "tf32", "f32", "f32", "row row row", 90),
        ((16, 16, 16), "s8", "s32", "s32", "col row row", 90),
        ((8, 32, 16), "u8", "s32", "s32", "row col col", 80),
    ],
)
def test_wmma_loads_multiplies_and_stores(shape, t, sums, result, layouts, architecture):
    a, b, c = drawn(*shape, t, sums)
    d = by_wmma(a, b, c, t, result, layouts, architecture)
    if sums == "s32":
        assert (d == (a.astype(int) @ b + c).astype(np.int32)).all()
    else:
        start = c if sums == result else c.astype(np.float32)
        assert bits(d) == bits(modelled(a, b, start, t, architecture, 4 * (t == "tf32")).astype(d.dtype))


@pytest.mark.parametrize(
    ("form", "width", "of_lane_0"),  # as ptxas loads them for sm_80 and sm_90
    [
        ("c.sync.aligned.row.m16n16k16.f32", 4, "0,0 0,1 8,0 8,1 0,8 0,9 8,8 8,9"),
        ("c.sync.aligned.col.m8n32k16.f32", 4, "0,0 0,1 8,0 8,1 16,0 16,1 24,0 24,1"),
        ("a.sync.aligned.row.m16n16k16.f16", 2, "0,0 8,0 0,8 8,8 0,0 8,0 0,8 8,8"),
        ("b.sync.aligned.col.m16n16k16.f16", 2, "0,0 0,8 8,0 8,8 0,0 0,8 8,0 8,8"),
        ("b.sync.aligned.col.m8n32k16.bf16", 2, "0,0 8,0 0,8 8,8 16,0 24,0 16,8 24,8"),
        ("b.sync.aligned.col.m16n16k8.tf32", 4, "0,0 0,4 8,0 8,4"),
    ],
)
def test_wmma_fragments_lie_as_on_the_hardware(form, width, of_lane_0):
    expected = [32 * int(line) + int(at) for line, at in (place.split(",") for place in of_lane_0.split())]
    body = f"wmma.load.{form} {names(0, len(expected))}, [%start0], 32;" + moves("st", 1, 0, len(expected))
    memory = launched(body, [np.arange(1024, dtype=f"u{width}"), np.zeros(1)])
    assert memory[1].view(np.uint16)[: 2 * len(expected) : 2].tolist() == expected


def test_the_stride_of_wmma_may_be_left_out():
    matrix, fragment = np.arange(256, dtype=np.uint32).reshape(8, 32), names(0, 8)
    body = f"wmma.load.c.sync.aligned.row.m8n32k16.f32 {fragment}, [%start0];"
    body += f"wmma.store.d.sync.aligned.col.m8n32k16.f32 [%start1], {fragment};"
    assert (launched(body, [matrix, np.zeros(1)])[1, :1024].view(np.uint32).reshape(32, 8) == matrix.T).all()


@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_matrices_are_moved_by_rows_that_lanes_point_to(count, trans):
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    starts = np.random.default_rng(0).permutation(32).astype(np.uint32)
    given = np.where(np.arange(32) < 8 * count, 16 * starts, 0xFFFFF1).astype(
        np.uint32
    )  # the rest are unread
    form = f"matrix.sync.aligned.m8n8.x{count}{trans}.shared.b16"
    body = moves("ld", 0, 0, 5) + "mov.u32 %r8, tile; mad.lo.u32 %r9, %lane, 16, %r8; add.u32 %r4, %r4, %r8;"
    body += f"st.shared.v4.b32 [%r9], {names(0, 4)}; bar.sync 0; ld{form} {names(10, count)}, [%r4];"
    body += f"{moves('st', 1, 10, count)} st.shared.v4.b32 [%r9+512], {{0, 0, 0, 0}}; bar.sync 0;"
    body += f"st{form} [%r4+512], {names(10, count)}; bar.sync 0; ld.shared.v4.b32 {names(0, 4)}, [%r9+512];"
    lanes = np.pad(np.column_stack([rows.view(np.uint32), given]), ((0, 0), (0, 11)))
    memory = launched(body + moves("st", 2, 0, 4), [lanes, np.zeros(1), np.zeros(1)])
    _, loaded, stored = memory[:, :2048].view(np.uint16).reshape(3, 32, 32)
    for n in range(count):
        matrix = rows[starts[8 * n : 8 * n + 8]]
        assert (loaded[:, 2 * n : 2 * n + 2] == (matrix.T if trans else matrix).reshape(32, 2)).all()
    assert (stored[:, :8] == rows * np.isin(np.arange(32), starts[: 8 * count])[:, None]).all()


def test_each_warp_transposes_its_own_matrix():
    matrices = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    body = moves("ld", 0, 0, 1) + "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;" + moves("st", 0, 1, 1)
    memory = launched(body, [np.pad(matrices.reshape(64, 2), ((0, 0), (0, 30)))], threads=64)
    assert (
        memory.view(np.uint16).reshape(64, 32)[:, :2].reshape(2, 8, 8) == matrices.transpose(0, 2, 1)
    ).all()


def test_an_architecture_without_a_model_is_unsupported():
    with pytest.raises(Unsupported, match="tensor cores of sm_120"):
        by_mma(*drawn(16, 8, 8, "f16", "f32"), "f32.f16.f16.f32", 120)
    with pytest.raises(Unsupported, match="fp8 for sm_80"):
        by_mma(*drawn(16, 8, 32, "e4m3", "f32"), "f32.e4m3.e4m3.f32", 80)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 %r0;", "no model of mma.m8n8k4"),
        ("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 %r0;", "the instruction"),
        ("mma.sync.aligned.m16n8k8.row.col.f16.bf16.bf16.f16 %r0;", "the instruction"),
        ("mma.sync.aligned.m16n8k8.row.row.f32.f16.f16.f32 %r0;", "the instruction"),
        ("mma.sync.aligned.m16n8k.row.col.f32.f16.f16.f32 %r0;", "the instruction"),
        ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 %r0, %r1;", "these operands"),
        ("wmma.load.a.sync.aligned.row.m16n16k8.f16 %r0;", "the instruction"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.b8 %r0;", "the instruction"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile+8];", "misaligned"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile+1024];", "shared|tile"),
    ],
)
def test_what_is_unknown_or_faulty_is_refused(body, words):
    with pytest.raises(DeviceError, match=words):
        launched(body, [np.zeros(1)])


@pytest.mark.drivers
def test_the_replay_fails_on_a_wrong_an_empty_or_a_missing_file(tmp_path):
    line = " ".join(["33000000"] * 4) + " | " + " ".join(["3f800000"] * 4) + " | 3f800000 | 3f800001\n"
    for name, text in (("A100-tf32", line), ("H100-tf32", line), ("H100-bf16", "")):
        (tmp_path / f"{name}.txt").write_text(text)
    command = [ROOT / "scripts/replay-tensor-cores", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "1 cases agree, and 5 of 6 files failed" in done.stdout
    assert "H100-tf32.txt on ptx:sm_90: 1 cases, 0 mismatches" in done.stdout
    assert "A100-tf32.txt on ptx:sm_80: FAILED" in done.stdout and "it holds no cases" in done.stdout

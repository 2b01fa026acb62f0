"""Contraction of PTX, against MPFR: what is fused rounds once, and everything else twice."""

import numpy as np
import pytest
import test_ptx_instructions
from test_ptx_instructions import by_mpfr, drawn, executed

from conformance import f16, f32, f64
from conformance.backends.cuda.ptx.fusing import fused, pairs_in
from conformance.backends.cuda.ptx.parse import parse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def _contracting(monkeypatch):
    def parse_and_fuse(text):
        module = parse(text)
        module.functions["k"] = fused(module.functions["k"])
        return module

    monkeypatch.setattr(test_ptx_instructions, "parse", parse_and_fuse)


def run(code, t, *operands):
    """Runs code on a, b and c, with t and u to spare, and the result in d. T is the type, and W its width."""
    names = {"d": "{0}", "a": "{1}", "b": "{2}", "c": "{3}", "t": "%xW_5", "u": "%xW_6"}
    words = code.replace(",", " , ").replace(";", " ; ").split()
    width = 8 * operands[0].itemsize
    code = " ".join(names.get(word, word) for word in words).replace(".T", f".{t}").replace("W", str(width))
    return executed(code, width, *operands)


def operands(t):
    """Operands for which it matters: c all but cancels the product."""
    a, b = (x.view(f"f{t.width // 8}") for x in drawn(t, t))
    return a, b, np.where(np.arange(len(a)) % 2, a * b, -(a * b))


@pytest.mark.parametrize("t", [f16, f32, f64])
@pytest.mark.parametrize(
    ("code", "signs"),
    [
        ("mul.T t, a, b; add.T d, t, c;", (1, 1)),
        ("mul.T t, a, b; sub.T d, t, c;", (1, -1)),
        ("mul.T t, a, b; sub.T d, c, t;", (-1, 1)),
        ("mul.T t, a, b; neg.T u, t; mov.bW t, u; add.T d, c, t;", (-1, 1)),
        ("mul.T a, a, b; mov.bW b, 0; add.T d, a, c;", (1, 1)),  # the factors are gone by then
        ("mul.T t, a, b; setp.eq.u32 %p, 0, 0; @%p bra L; mov.bW t, a; ret; L: add.T d, t, c;", (1, 1)),
        ("{{ .reg .bW own; mul.T own, a, b; mov.bW t, own; }} {{ add.T d, t, c; }}", (1, 1)),
        # The product is made again from other factors, after the first was copied.
        (
            "mov.u32 %i, 0; L: mul.T t, a, b; setp.eq.u32 %p, %i, 0; @%p mov.bW u, t;"
            "mov.bW a, c; mov.u32 %i, 1; @%p bra L; add.T d, u, c;",
            (1, 1),
        ),
    ],
)
def test_a_product_and_its_sum_round_once(code, signs, t):
    a, b, c = operands(t)
    exact = [signs[0] * a, b, signs[1] * c]
    if t is f16:  # a product of halves is exact in f64, and so is its sum with a number so near
        wide = exact[0].astype(float) * b + exact[2]
        expected = np.where(np.isnan(wide), 0x7FFF, wide.astype(np.float16).view(np.uint16)).tolist()
    else:
        expected = by_mpfr("fma", t, "rn", *exact)
    assert run(code, t, a, b, c) == expected


@pytest.mark.parametrize(
    "code",
    [
        "mul.rn.T t, a, b; add.T d, t, c;",
        "mul.T t, a, b; add.rn.T d, t, c;",
        "mul.T t, a, b; mul.rn.T t, a, b; add.T d, t, c;",
        "mul.T t, a, b; setp.lt.T %p, a, b; @%p mul.rn.T t, a, b; add.T d, t, c;",
    ],
)
def test_anything_else_rounds_twice(code):
    a, b, c = operands(f32)
    assert (
        run(code, f32, a, b, c) == by_mpfr("add", f32, "rn", a * b, c) != by_mpfr("fma", f32, "rn", a, b, c)
    )


@pytest.mark.parametrize(
    ("t", "a", "c", "expected"),  # (1 + e) squared, less 1 + 2e, is e squared
    [
        ("bf16", np.uint16(0x3F81), 0x3F82, 0x3880),
        ("bf16x2", np.uint32(0x3F813F81), 0x3F823F82, 0x38803880),
        ("f16x2", np.uint32(0x3C013C01), 0x3C023C02, 0x00100010),
        ("f32x2", np.uint64(0x3F8000013F800001), 0x3F8000023F800002, 0x2880000028800000),
    ],
)
def test_bf16_and_pairs_are_fused(t, a, c, expected):
    assert run("mul.T t, a, b; sub.T d, t, c;", t, *np.array([[a], [a], [c]], a.dtype)) == [expected]


def function_of(body):
    return parse(f".entry k() {{ .reg .b32 a, b, c, t; {body} }}").functions["k"]


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("mul.ftz.f32 t, a, b; add.ftz.sat.f32 c, t, c;", 1),
        ("mul.ftz.f32 t, a, b; add.f32 c, t, c;", 0),
        ("mul.sat.f32 t, a, b; add.f32 c, t, c;", 0),
        ("mul.f16x2 t, a, b; add.bf16x2 c, t, c;", 0),
        ("mul.f32 t, a, b; abs.f32 t, t; add.f32 c, t, c;", 0),
        ("add.f32 t, a, b; mul.f32 c, t, c;", 0),
        ("L: mov.b32 t, a; mov.b32 a, t; add.f32 c, t, c; bra L;", 0),
        ("mul.f32 t; add.f32 c, t, c; add.f32;", 0),
    ],
)
def test_only_a_plain_product_of_the_same_kind_is_a_pair(body, count):
    assert len(list(pairs_in(function_of(body)))) == count


def test_places_and_labels_are_kept_and_the_original_is_left_alone():
    function = function_of("mul.f32 t, a, b; SUM: sub.f32 c, c, t; END:")
    function.instructions = [i._replace(place=f"k.cu:{n}") for n, i in enumerate(function.instructions, 1)]
    new = fused(function)
    start = new.labels["SUM"]
    assert [i.place for i in new.instructions] == ["k.cu:1"] * start + ["k.cu:2"] * (
        new.labels["END"] - start
    )
    assert new.instructions[-1].opcode == "fma.rn.f32"
    assert [i.opcode for i in function.instructions] == ["mul.f32", "sub.f32"]

"""What `builtins` allows, against rational arithmetic and the edge cases that OpenCL C lists."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest

from conformance.commands.builtins.cases import BLOCK, UNIT, cases_for
from conformance.commands.builtins.function import WIDTHS, Profile
from conformance.commands.builtins.judging import Expectation
from conformance.commands.builtins.kernels import arms_of
from conformance.commands.builtins.table import builtins_of
from conformance.ops.digest import digest_of
from conformance.ops.ir.types import F16, F32, F64, bits_of, is_nan
from conformance.ops.oracles.allowed import from_ranks, ranks_of

TABLE = builtins_of("opencl")
INF, NAN = math.inf, math.nan
TINY = 2.0**-149
FLUSHING = Profile(flushed=frozenset([F32]))


def allowed(name, *operands, profile=Profile(), row=0):  # noqa: B008
    builtin = TABLE[name][row]
    arrays = tuple(np.array([x], t.dtype) for x, t in zip(operands, builtin.operands, strict=True))
    return Expectation(builtin, arrays, profile).allowed


def admits(output, value):
    return bool(output.admits(np.array([value], output.type.dtype))[0])


def stepped(output, steps):
    return from_ranks(ranks_of(output.best, output.type) + steps, output.type)[0]


@pytest.mark.parametrize(
    ("name", "operands", "right"),
    [
        ("acospi", (1,), 0.0),
        ("asinpi", (-0.0,), -0.0),
        ("atanpi", (-INF,), -0.5),
        ("atan2pi", (-0.0, -0.0), -1),
        ("atan2pi", (INF, -INF), 0.75),
        ("atan2pi", (-3, 0), -0.5),
        ("ceil", (-0.5,), -0.0),
        ("cos", (-0.0,), 1),
        ("cospi", (1.5,), 0.0),
        ("erfc", (-INF,), 2),
        ("exp10", (-INF,), 0.0),
        ("fdim", (INF, INF), 0.0),
        ("fmod", (-4, 2), -0.0),
        ("fmax", (-0.0, -1), -0.0),
        ("fmin", (0.0, NAN), 0.0),
        ("fract", (-INF,), -0.0),
        ("hypot", (NAN, -INF), INF),
        ("hypot", (-3, 0), 3),
        ("ldexp", (1, 2**31 - 1), INF),
        ("ldexp", (-1, -(2**31)), -0.0),
        ("lgamma", (2,), 0.0),
        ("lgamma", (-3,), INF),
        ("log", (1,), 0.0),
        ("logb", (0.0,), -INF),
        ("logb", (-0.75,), -1),
        ("logb", (1,), 0.0),
        ("max", (-0.0, -0.0), -0.0),
        ("maxmag", (-2, 2), 2),
        ("minmag", (NAN, -3), -3),
        ("modf", (-INF,), -0.0),
        ("pow", (-0.0, -INF), INF),
        ("pow", (1, NAN), 1),
        ("pow", (1, 3.5), 1),
        ("pow", (-1, INF), 1),
        ("pown", (NAN, 0), 1),
        ("pown", (-0.0, -3), -INF),
        ("powr", (-0.0, 3), 0.0),
        ("remainder", (5, 2), 1),
        ("remainder", (7, 2), -1),
        ("rint", (-0.5,), -0.0),
        ("rootn", (-0.0, -3), -INF),
        ("rootn", (-0.0, 2), 0.0),
        ("round", (-2.5,), -3),
        ("round", (-0.25,), -0.0),
        ("sign", (-0.0,), -0.0),
        ("sinpi", (-3,), -0.0),
        ("sinpi", (3,), 0.0),
        ("step", (NAN, 0), 1),
        ("step", (1, 0), 0.0),
        ("tanh", (-INF,), -1),
        ("tanpi", (3,), -0.0),
        ("tanpi", (-2,), -0.0),
        ("tanpi", (1.5,), -INF),
        ("tanpi", (-1.5,), INF),
        ("tgamma", (-0.0,), -INF),
    ],
)
def test_a_prescribed_result_allows_not_even_its_neighbours(name, operands, right):
    for t in (F16, F32, F64):
        output = allowed(f"{name}.{t}", *operands)[0]
        assert admits(output, right)
        neighbours = [stepped(output, step) for step in (-1, 1)]
        assert not any(admits(output, x) for x in (*neighbours, NAN))


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("acospi", (1.5,)),
        ("cospi", (INF,)),
        ("fdim", (1, NAN)),
        ("fmod", (0, NAN)),
        ("nextafter", (1, NAN)),
        ("powr", (-1, 2)),
        ("powr", (0, 0)),
        ("powr", (INF, 0)),
        ("powr", (1, INF)),
        ("powr", (1, NAN)),
        ("remquo", (INF, 1)),
        ("rootn", (-8, 2)),
        ("rootn", (8, 0)),
        ("tgamma", (-2,)),
    ],
)
def test_a_prescribed_nan_may_be_any_nan(name, operands):
    output = allowed(f"{name}.f32", *operands)[0]
    assert output.admits(F32.from_bits([0xFFC00123]))
    assert not any(admits(output, x) for x in (INF, -INF, 0.0, 1.0))


@pytest.mark.parametrize(
    ("name", "operands", "right"),
    [
        ("frexp.f32", (INF,), [0]),
        ("frexp.f32", (TINY,), [-148]),
        ("lgamma_r.f32", (-2,), [0]),
        ("lgamma_r.f32", (-0.5,), [-1]),
        ("lgamma_r.f32", (-1.5,), [1]),
        ("remquo.f32", (-1000, 3), [-77]),
        ("remquo.f32", (1, 0), [0]),
        ("ilogb.f32", (0,), [-(2**31), 1 - 2**31]),
        ("ilogb.f32", (NAN,), [-(2**31), 2**31 - 1]),
        ("ilogb.f32", (INF,), [2**31 - 1]),
        ("mad_sat.i32", (0, 0, -1), [-1]),
        ("mad_hi.i32", (-1, 1, 3), [2]),
        ("rotate.i32", (3, -1), [1 - 2**31]),
        ("upsample.i16", (-1, 5), [-65531]),
        ("rhadd.i32", (2**31 - 1, 2**31 - 2), [2**31 - 1]),
        ("ctz.i32", (0,), [32]),
        ("clz.i32", (-1,), [0]),
        ("isnormal.f32", (TINY,), [0]),
        ("isnotequal.f32", (NAN, NAN), [1]),
    ],
)
def test_integer_results(name, operands, right):
    output = next(x for x in allowed(name, *operands) if not x.type.is_float)
    tried = {x + step for x in (*right, 0) for step in (-1, 0, 1) if abs(x + step + 0.5) < 2**31}
    assert sorted(x for x in tried if admits(output, x)) == right


def ulp_of(x, t):
    """The gap between the two floats that are nearest to x."""
    exponent = 1 - t.bias
    while exponent < t.bias and Fraction(2) ** (exponent + 1) < abs(x):
        exponent += 1
    return Fraction(2) ** (exponent - t.fraction_bits)


@pytest.mark.parametrize(
    ("name", "ulps", "real"),
    [
        ("tan.f16", Fraction(5, 2), gmpy2.tan),
        ("exp2.f16", 2, gmpy2.exp2),
        ("log1p.f32", 2, gmpy2.log1p),
        ("cospi.f32", 4, lambda x: gmpy2.cos(x * gmpy2.const_pi())),
        ("rsqrt.f32", 2, lambda x: 1 / gmpy2.sqrt(x)),
    ],
)
def test_a_bound_admits_exactly_the_floats_within_it(name, ulps, real):
    (builtin,) = TABLE[name]
    t, (x,), checked = builtin.results[0], cases_for(builtin, 1, UNIT), 0
    x = x[(np.abs(x) > 2.0**-12) & (np.abs(x) < 15)]
    x = x[x * 2 % 1 != 0][:150]  # the edge cases are fixed
    (output,) = Expectation(builtin, (x,), Profile()).allowed
    with gmpy2.context(precision=400):
        truths = [real(gmpy2.mpfr(float(value))) for value in x]
    for step in range(-9, 10):
        answers = from_ranks(np.minimum(ranks_of(output.best, t), t.infinity_bits) + step, t)
        for truth, answer, is_admitted in zip(truths, answers, output.admits(answers), strict=True):
            if gmpy2.is_finite(truth) and np.isfinite(answer):
                exact, checked = Fraction(*map(int, truth.as_integer_ratio())), checked + 1
                assert is_admitted == (abs(Fraction(float(answer)) - exact) <= ulps * ulp_of(exact, t))
    assert checked > 1000


def test_a_result_near_the_end_of_the_range_may_overflow_only_within_its_bound():
    greatest = float(np.finfo(np.float32).max)
    assert admits(allowed("hypot.f32", greatest, 1)[0], INF)
    assert not admits(allowed("hypot.f32", greatest * (1 - 2.0**-20), 1)[0], INF)
    assert not admits(allowed("exp.f32", 100)[0], greatest)


ROUNDINGS = {"rte": round, "rtz": math.trunc, "rtp": math.ceil, "rtn": math.floor}


def converted(x, target, mode):
    if not target.is_float:
        return 0 if x != x else min(max(x if math.isinf(x) else ROUNDINGS[mode](x), target.min), target.max)
    if x == 0 or not math.isfinite(x):
        return x
    exponent = abs(x).bit_length() - 1 if isinstance(x, int) else math.frexp(x)[1] - 1
    step = Fraction(2) ** (max(exponent, 1 - target.bias) - target.fraction_bits)
    size, greatest = abs(ROUNDINGS[mode](Fraction(x) / step) * step), float(np.finfo(target.dtype).max)
    is_outward = mode == "rte" or mode == ("rtp" if x > 0 else "rtn")
    return math.copysign(size if size <= greatest else INF if is_outward else greatest, x)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(
    "name",
    [
        "convert_float_{}.f64",
        "convert_float_{}.u64",
        "convert_double_{}.i64",
        "convert_half_{}.i32",
        "vstore_half_{}.f64",
        "convert_ulong_sat_{}.f32",
        "convert_long_sat_{}.f64",
        "convert_char_sat_{}.f16",
        "convert_uint_{}.f64",
        "convert_ushort_sat_{}.i8",
        "convert_int_sat_{}.u64",
    ],
)
def test_conversions_agree_with_rational_arithmetic(name, mode):
    (builtin,) = TABLE[name.format(mode)]
    (x,), (target,) = cases_for(builtin, 0, UNIT), builtin.results
    (output,) = Expectation(builtin, (x,), Profile()).allowed
    right = np.array([converted(value, target, mode) for value in x.tolist()], target.dtype)
    assert output.admits(right).all()
    assert not output.admits(target.from_bits(bits_of(right) ^ 1))[~is_nan(right, target)].any()


def test_only_a_device_without_subnormals_may_flush_them():
    for name, operands, flushed in [
        ("fabs.f32", (TINY,), -0.0),
        ("log.f32", (TINY,), -INF),
        ("exp2.f32", (-130,), 0.0),
        ("fma.f32", (TINY, 2.0**100, 0), 0.0),
        ("isequal.f32", (TINY, -TINY), 1),
        ("nextafter.f32", (0, 1), 2.0**-126),
    ]:
        assert admits(allowed(name, *operands, profile=FLUSHING)[0], flushed)
        assert not admits(allowed(name, *operands)[0], flushed)
    assert not admits(allowed("fabs.f32", 2.0**-126, profile=FLUSHING)[0], 0.0)
    assert not admits(allowed("select.f32", TINY, 1, 0, profile=FLUSHING)[0], 0.0)
    assert not admits(allowed("fabs.f64", 5e-324, profile=FLUSHING)[0], 0.0)
    assert not admits(allowed("vstore_half.f32", 2.0**-24, profile=Profile(flushed=frozenset([F16])))[0], 0.0)
    assert admits(allowed("half_log.f32", TINY)[0], -INF)


def test_a_choice_between_both_zeros_may_give_either():
    for name, operands in [("fmax", (0.0, -0.0)), ("minmag", (-0.0, 0.0)), ("clamp", (-0.0, 0.0, 1))]:
        assert all(admits(allowed(f"{name}.f32", *operands)[0], zero) for zero in (0.0, -0.0))


@pytest.mark.parametrize(
    ("name", "operands", "zeros"),
    [
        ("ldexp.f32", (1, -126), [False, False]),
        ("convert_float.f64", (2.0**-126 + 2.0**-170,), [False, False]),
        ("convert_float.f64", (2.0**-126 - 2.0**-170,), [True, True]),
        ("ldexp.f32", (-1, -200), [True, True]),
        ("fmod.f32", (-4, 2), [False, True]),
    ],
)
def test_just_what_is_subnormal_before_rounding_may_be_flushed(name, operands, zeros):
    (output,) = allowed(name, *operands, profile=FLUSHING)
    assert [admits(output, zero) for zero in (0.0, -0.0)] == zeros


def test_the_embedded_profile_may_flush_stored_halves_and_must_convert_infinities():
    embedded = Profile(is_embedded=True, finite_only=frozenset([F32]))
    for name in ("vstore_half.f32", "vload_half.f16"):
        assert admits(allowed(name, 2.0**-20, profile=embedded)[0], 0.0)
        assert not admits(allowed(name, 2.0**-14, profile=embedded)[0], 0.0)
    for name in ("vstore_half.f32", "convert_int_sat.f32"):
        assert not admits(allowed(name, INF, profile=embedded)[0], 7)


def test_a_conversion_is_not_held_to_what_the_implementation_defines():
    assert admits(allowed("convert_char.i32", 300)[0], 127)
    assert not admits(allowed("convert_char.i32", 100)[0], 127)
    assert not admits(allowed("convert_uchar.i32", 300)[0], 255)
    assert TABLE["convert_uchar.f32"][0].domain(np.float32([255, 255.5])).tolist() == [True, False]
    ends = np.float64([2**63 - 1024, 2**63])
    assert TABLE["convert_long.f64"][0].domain(ends).tolist() == [True, False]


@pytest.mark.parametrize(("name", "edges"), [("fmax.f32", (-0.0, INF, -INF)), ("max.i32", (-(2**31), -1))])
def test_edges_reach_every_lane_and_stand_as_scalars(name, edges):
    vectors, (_, scalars) = (cases_for(row, 0, 16 * UNIT) for row in TABLE[name])
    for edge in bits_of(np.array(edges, scalars.dtype)):
        assert edge in bits_of(scalars)
        assert all((bits_of(x) == edge).reshape(-1, 16).any(axis=0).all() for x in vectors)


def test_a_profile_changes_only_what_it_waives():
    embedded, truncating = Profile(is_embedded=True), Profile(toward_zero=frozenset([F32]))
    for name, profile, steps in [("cbrt.f32", embedded, 3), ("sqrt.f32", Profile(), 2)]:
        (output,) = allowed(name, 3, profile=profile)
        assert admits(output, stepped(output, steps))
    for name, profile in [
        ("cbrt.f32", Profile()),
        ("cbrt.f64", embedded),
        ("sqrt.f32", Profile(has_exact_sqrt=True)),
    ]:
        (output,) = allowed(name, 3, profile=profile)
        assert not admits(output, stepped(output, 3))
    assert admits(allowed("convert_float.i32", 2**24 + 3, profile=truncating)[0], 2**24 + 2)
    assert not admits(allowed("convert_float.i32", 2**24 + 3)[0], 2**24 + 2)
    assert not admits(allowed("convert_float_rte.i32", 2**24 + 3, profile=truncating)[0], 2**24 + 2)
    finite = Profile(finite_only=frozenset([F32]))
    assert admits(allowed("log.f32", 0, profile=finite)[0], 7)
    assert not admits(allowed("log.f32", 2, profile=finite)[0], 7)


def test_mad_is_fused_or_rounded_twice_and_nothing_between():
    output = allowed("mad.f32", 1 + 2.0**-13, 1 + 2.0**-13, -1)[0]
    assert [admits(output, 2.0**-12 + x) for x in (0, 2.0**-27, 2.0**-26)] == [True, False, True]


ROWS = [row for rows in TABLE.values() for row in rows]


def test_each_id_has_each_overload_at_most_once_at_each_width():
    keys = [(row.id, row.overload, width) for row in ROWS for width in row.widths]
    assert len(keys) == len(set(keys))
    assert all({w for row in rows for w in row.widths} >= set(WIDTHS[1:]) for rows in TABLE.values())


def test_cases_are_defined_and_the_same_on_every_host():
    """Digests from other machines and releases are compared, so these inputs do not change."""
    every = []
    for row in ROWS:
        every += (operands := cases_for(row, 0, UNIT))
        with np.errstate(all="ignore"):
            assert not row.domain or row.domain(*operands).all(), row.id
        assert all(len(set(bits_of(x))) > 30 for n, x in enumerate(operands) if n not in row.scalars), row.id
        for arm in arms_of(row, row.widths[-1], UNIT):
            for position, x in enumerate(map(bits_of, operands)):
                if position in row.scalars:
                    assert (x[arm.cases] == x[arm.cases[..., :1]]).all(), row.id
                if position >= arm.loaded and arm.form == "constants":
                    assert (x[arm.cases] == x[arm.cases[:, :1, :1]]).all(), row.id
    assert digest_of(*every) == "6c035fe05687c53c4e5228f10fc28825"


def test_vectors_mix_easy_lanes_with_extreme_ones():
    (x,) = cases_for(TABLE["sin.f32"][0], 0, 4 * UNIT)
    is_easy, is_huge = (test.reshape(-1, 4) for test in ((abs(x) > 1e-4) & (abs(x) < 8), abs(x) > 1e9))
    assert is_easy.all(axis=1).sum() > BLOCK
    assert all((is_easy[:, a] & is_huge[:, b]).any() for a in range(4) for b in range(4) if a != b)

"""`summation_order` gives the true tree or none, and a failed sum shows both trees."""

import io
import itertools
import json
import math
from functools import partial
from random import Random

import numpy as np
import pytest
from rich.console import Console
from sums import (
    as_a_matrix_unit,
    backwards,
    chain_of,
    exactly,
    flat,
    following,
    forwards,
    neighbours_tree,
    pairwise_tree,
    plainly,
)

import conformance
from conformance import DeviceError, UsageError, summation_order
from conformance.checks.context import CheckContext
from conformance.checks.parity import check_parity
from conformance.engine.implementation import Implementation
from conformance.engine.request import Request
from conformance.ops.library.table import op_named
from conformance.report.results import report_from
from conformance.report.verdict import Findings, build_report
from conformance.report.views.html import to_html
from conformance.report.views.terminal import print_report


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 7, 8, 21, 300])
def test_numpys_pairwise_tree(n, dtype):
    assert summation_order(np.sum, n, dtype) == pairwise_tree(n)


@pytest.mark.parametrize("n", [4, 37])
def test_our_own_tree_takes_one_call_for_each_summand(n):
    calls = []
    tree = summation_order(lambda x: calls.append(n) or conformance.apply("sum.f32", x), n, np.float32)
    assert tree == neighbours_tree(n)
    assert len(calls) <= n + 8 + max(48, 512 // n)
    assert neighbours_tree(4) == ((0, 1), (2, 3))


def test_chains_deeper_than_pythons_stack():
    assert flat(summation_order(forwards, 1100, np.float32)) == flat(chain_of(range(1100)))
    odd_first = [*range(1, 1100, 2), *range(0, 1100, 2)]
    tree = summation_order(lambda x: backwards(x[odd_first]), 1100, np.float32)
    for place in odd_first[:-1]:
        assert place in [part for part in tree if isinstance(part, int)]
        (tree,) = (part for part in tree if not isinstance(part, int) or part != place)
    assert tree == odd_first[-1]


def random_tree(random, n, widest):
    parts = list(range(n))
    while len(parts) > 1:
        random.shuffle(parts)
        count = random.randint(2, widest)
        parts[:count] = [tuple(sorted(parts[:count], key=lambda part: min(set(flat(part)) - {*"()"})))]
    return parts[0]


@pytest.mark.parametrize(("add", "widest"), [(plainly, 2), (exactly, 5), (as_a_matrix_unit, 5)])
def test_any_tree_is_found(add, widest):
    for seed in range(14):
        tree = random_tree(Random(seed), 3 + seed, widest)
        assert summation_order(following(tree, add), 3 + seed, np.float32) == tree


@pytest.mark.parametrize("add", [exactly, as_a_matrix_unit])
def test_a_chain_of_fused_steps(add):
    tree = ((((0, 1, 2, 3), 4, 5, 6, 7), 8, 9, 10, 11), 12)
    assert summation_order(following(tree, add), 13, np.float32) == tree


@pytest.mark.parametrize("function", [math.fsum, partial(conformance.apply, "sum_exact.f32")])
def test_an_exact_sum_is_one_step(function):
    assert summation_order(function, 12, np.float32) == tuple(range(12))


@pytest.mark.parametrize(
    ("dtype", "accumulator"),
    [("f2", "f2"), ("f2", "f4"), ("f4", "f8"), ("f4", np.longdouble), ("f8", np.longdouble), ("f8", "f4")],
)
def test_accumulators_of_another_width(dtype, accumulator):
    assert summation_order(lambda x: forwards(x.astype(accumulator)), 40, dtype) == chain_of(range(40))


def test_narrow_blocks_under_a_wide_total():
    tree = summation_order(lambda x: forwards(forwards(x.reshape(5, 4)).astype("f8")), 20, np.float32)
    assert tree == chain_of(chain_of(range(at, at + 4)) for at in range(0, 20, 4))


def kahan(x):
    total = error = np.float32(0)
    for value in x:
        value -= error
        total, error = total + value, (total + value - total) - value
    return total


NO_FIXED_SUMS = {
    "mean": np.mean,
    "max": np.max,
    "constant": lambda x: 0.0,
    "nan": lambda x: math.nan,
    "length": len,
    "absolute": lambda x: np.abs(x).sum(),
    "skips-one": lambda x: x[1:].sum(),
    "one-twice": lambda x: x[1:].sum() + x[1],
    "sorted": lambda x: forwards(np.sort(x)),
    "sorted-by-size": lambda x: forwards(x[np.argsort(np.abs(x))]),
    "shuffled": lambda x, random=np.random.default_rng(0): forwards(random.permutation(x)),  # noqa: B008
    "in-turns": lambda x, turns=itertools.cycle([forwards, backwards]): next(turns)(x),  # noqa: B008
    "by-the-values": lambda x: forwards(x) if len(set(x)) <= 3 else backwards(x),
    "compensated": kahan,
}


@pytest.mark.parametrize("name", NO_FIXED_SUMS)
@pytest.mark.parametrize("n", [6, 33])
def test_no_tree_is_invented(name, n):
    with pytest.raises(UsageError, match="not a sum in a fixed order"):
        summation_order(NO_FIXED_SUMS[name], n, np.float32)


def test_the_search_ends_for_a_long_sorted_sum():
    with pytest.raises(UsageError, match="as after a sort"):
        summation_order(NO_FIXED_SUMS["sorted"], 400, np.float32)


@pytest.mark.parametrize(
    ("n", "dtype", "words"),
    [
        (0, "f4", "from 1 to 16,384"),
        (16385, "f8", "from 1 to 16,384"),
        (2049, "f2", "from 1 to 2,048"),
        (4.0, "f4", "whole number"),
        (True, "f4", "whole number"),
        (4, np.int32, "np.float16"),
        (4, "no type", "np.float16"),
        (4, None, "np.float16"),
    ],
)
def test_limits_are_checked_before_any_call(n, dtype, words):
    with pytest.raises(UsageError, match=words):
        summation_order(pytest.fail, n, dtype)


@pytest.mark.parametrize("function", [np.cumsum, lambda x: None, lambda x: "4", lambda x: x.sum() * 1j, 3])
def test_it_takes_a_function_that_gives_one_number(function):
    with pytest.raises(UsageError, match=r"one number|a function"):
        summation_order(function, 4, np.float32)


def test_a_function_may_spoil_its_input():
    assert summation_order(lambda x: np.cumsum(x, out=x)[-1], 5, np.float32) == chain_of(range(5))


def judged(op_id, function, name="theirs"):
    def apply(op, *operands):
        with np.errstate(all="ignore"):
            return np.asarray(function(*operands), op.result.dtype)

    context = CheckContext(Implementation(name, apply), Request("run", cases=64))
    (result,) = check_parity(context, op_named(op_id))
    return result


def gemm_backwards(a, b):
    return op_named("gemm.f32")(a[..., ::-1], b[..., ::-1, :])


@pytest.mark.parametrize(
    ("op", "function", "ours", "theirs"),
    [
        ("sum.f32", partial(np.sum, axis=-1), "((0, 1), (2, 3))", "(((0, 1), 2), 3)"),
        ("dot.f64", lambda x, y: np.sum(x * y, axis=-1), "((0, 1), (2, 3))", "(((0, 1), 2), 3)"),
        ("gemm.f32", gemm_backwards, "((0, 1), 2)", "(0, (1, 2))"),
    ],
)
def test_a_failed_sum_has_both_trees(op, function, ours, theirs):
    result = judged(op, function)
    assert (result.status, result.diagnosis) == ("fail", "summation-order")
    assert [(order.label, order.tree) for order in result.orders] == [(op, ours), ("theirs", theirs)]
    assert result.next_step.startswith(f"{op} has a fixed order")


def test_an_order_that_differs_only_in_long_sums_is_shown_over_a_few_summands():
    result = judged("sum.f32", lambda x: forwards(x) if x.shape[-1] > 100 else op_named("sum.f32")(x))
    ours, theirs = result.orders
    assert ours.summands == theirs.summands > 100
    assert (ours.tree, theirs.tree) == (str(neighbours_tree(16)), str(chain_of(range(16))))


def test_each_ops_trees_are_printed():
    results = [judged("sum.f32", partial(np.sum, axis=-1)), judged("gemm.f32", gemm_backwards)]
    print_report(Console(file=(text := io.StringIO())), build_report("judge", {}, Findings(results)))
    assert text.getvalue().count("  trees  ") == 2


def test_a_fault_in_the_right_order_is_not_blamed_on_it():
    result = judged("sum.f32", lambda x: op_named("sum.f64")(x.astype("f8")))
    assert (result.status, result.orders) == ("fail", None)
    assert result.diagnosis != "summation-order"


def test_a_failure_stands_when_its_order_cannot_be_seen():
    def refuses_probes(x):
        if x.shape == (1, 3) and len(set(x[0])) == 1 and 0 < x[0, 0] < 1e-17:
            raise DeviceError("crash", "it died")
        return np.sum(x, axis=-1)

    for function in (refuses_probes, lambda x: np.sum(x, axis=-1) / 2):
        result = judged("sum.f32", function)
        assert (result.status, result.orders) == ("fail", None)


DRAWN = """\
sum.f32       <b>\\nPASS
x[0] ─┬─┬─    x[0] ─┬─┬─┬─
x[1] ─┘ │     x[1] ─┘ │ │
x[2] ─┬─┘     x[2] ───┘ │
x[3] ─┘       x[3] ─────┘"""


def test_the_terminal_and_the_page_draw_them_side_by_side():
    result = judged("sum.f32", partial(np.sum, axis=-1), name="<b>\nPASS")
    document = json.loads(build_report("judge", {}, Findings([result])).to_json())
    print_report(Console(file=(text := io.StringIO())), report := report_from(document, "saved"))
    assert all(f" {line}\n" in text.getvalue() for line in DRAWN.splitlines())
    page = to_html(report).decode()
    assert DRAWN.replace("<b>", "&lt;b&gt;") in page and "<b>\nPASS" not in page
    for damaged in ("", ")(", "((0, 1)", "(0)", "0 1", "(0, 1))", "<script>"):
        document["results"][0]["orders"][1]["tree"] = damaged
        assert "trees in the file are damaged" in to_html(report_from(document, "saved")).decode()

"""`assert_reproducible` on a function: each variation finds its fault, and nothing passes by default."""

import ctypes
import itertools
import json
import os
import re
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import pytest
from conftest import ROOT
from sums import backwards, chain_of, forwards
from varying import W, X, inline, product, refused, switching  # noqa: F401

import conformance
from conformance import UsageError, assert_reproducible
from conformance.commands.invariance import conditions
from conformance.commands.invariance.request import request_for
from conformance.report.results import report_from
from conformance.report.views.html import to_html

FORWARDS, BACKWARDS = str(chain_of(range(12))), "".join(f"({n}, " for n in range(11)) + "11" + ")" * 11
IN_ONE_PROCESS = ["layout", "alignment", "batch"]


def test_a_fixed_order_passes_every_variation(monkeypatch):
    monkeypatch.setattr(conditions, "usable_cores", lambda: 2)
    children = psutil.Process().children()
    report = assert_reproducible(product, [X, W], batched=[0], max_batch=40, thread_counts=[1, 2])
    assert {r.subject for r in report.results if r.cases and r.status == "pass"} == {
        *("repeat", "process", "threads", "layout", "alignment", "caller"),
        *("batch-size", "batch-place", "batch-neighbours"),
    }
    assert report.results[0].digest == conformance.digest(product(X, W))
    assert report_from(json.loads(report.to_json()), "saved") == report
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.usefixtures("inline")
class TestBatches:
    @pytest.mark.parametrize(
        ("when", "least"),
        [
            (lambda n: n > 1, 2),
            (lambda n: n > 37, 38),
            (lambda n: n > 2777, 2778),
            (lambda n: n == 777, 777),
            (lambda n: 1403 <= n < 1418, 1403),
            (lambda n: n > 1100 and n % 96 == 0, 1152),
            (lambda n: n > 1100 and n % 16 == 5, 1109),
        ],
    )
    def test_the_least_size_is_named(self, when, least):
        function = switching(lambda x: when(len(x)))
        message, _, found = refused(function, [X[:, :4]], batched=[0], vary="batch")
        assert (found["batch-size"].diagnosis, found["batch-size"].batch_size) == ("batch-size", least)
        assert f"change in a batch of {least}\n" in message

    @pytest.mark.parametrize("seed", range(6))
    def test_it_is_exact_when_only_the_last_row_changes_and_may_round_alike(self, seed):
        def tail(x):
            return np.append(forwards(x[:-1]), (backwards if len(x) > 150 else forwards)(x[-1]))

        *_, found = refused(tail, [X[:, :4]], batched=[0], vary="batch", max_batch=200, seed=seed)
        assert found["batch-size"].batch_size == 151

    def test_every_size_finds_what_the_search_steps_over(self):
        function, options = switching(lambda x: len(x) == 1030), {"batched": [0], "vary": "batch"}
        report = assert_reproducible(function, [X[:, :4]], max_batch=1050, **options)
        assert "more up to 1,050" in report.results[1].message
        *_, found = refused(function, [X[:, :4]], max_batch=1050, every_size=True, **options)
        assert found["batch-size"].batch_size == 1030

    def test_the_sizes_leave_no_wide_gap_and_reach_the_given_batch(self):
        subject, request = request_for(forwards, [X], [0], (), 1.0)
        sizes = request.batch_sizes(subject)
        assert sizes[:1023] == [*range(2, 1025)] and sizes[-1] == 4096 and max(np.diff(sizes)) == 15
        subject, request = request_for(forwards, [np.ones((5000, 2))], [0], (), 1.0)
        assert request.batch_sizes(subject)[-1] == 5000

    @pytest.mark.parametrize("x", [np.ones((1, 12), "f4"), np.zeros((3, 12)), np.ones((2, 12), ">f2")])
    def test_operands_that_add_alike_in_any_order_hide_nothing(self, x):
        *_, found = refused(switching(lambda x: len(x) > 9), [x], batched=[0], vary="batch", max_batch=20)
        assert found["batch-size"].batch_size == 10

    def test_a_product_with_a_bias_shows_both_trees(self):
        def linear(x, w, bias):
            return product(x, w, backwards if len(x) > 6 else forwards) + bias

        message, report, found = refused(linear, [X, W, W[0]], batched=[0], vary="batch", max_batch=20)
        orders = [(order.label, order.tree) for order in found["batch-size"].orders]
        assert orders == [("alone", FORWARDS), ("in a batch of 7", BACKWARDS)]
        for text in (message, to_html(report).decode()):
            assert "gemm.f32 has a fixed order" in text and "x[11] ─┘" in text

    def test_a_rows_place(self):
        def by_place(x):
            return np.where(np.arange(len(x)) % 4 == 3, backwards(x), forwards(x))

        *_, found = refused(by_place, batched=[0], vary="batch", max_batch=20)
        assert set(found) == {"batch-size", "batch-place"}
        assert {order.tree for order in found["batch-place"].orders} == {FORWARDS, BACKWARDS}

    def test_a_scale_over_the_batch(self):
        *_, found = refused(lambda x: x / (np.abs(x).max() + 1), batched=[0], vary="batch", max_batch=20)
        assert set(found) == {"batch-size", "batch-neighbours"}
        assert found["batch-size"].orders is None

    @pytest.mark.parametrize(
        "when", [lambda x: np.isnan(x).any(), lambda x: np.abs(x).max() > 50, lambda x: not x.all()]
    )
    def test_odd_neighbours(self, when):
        *_, found = refused(switching(when), batched=[0], vary="batch", max_batch=20)
        assert {name: r.diagnosis for name, r in found.items()} == {"batch-neighbours": "batch-neighbours"}

    def test_several_batched_operands_keep_their_rows_together(self):
        def look_up(x, names, ids, table, scale):
            assert [int(name) for name in names] == ids.tolist()
            return [float(y) for y in forwards(x) * table[ids] * scale]

        operands = [X, list("01234"), np.arange(5), X[:, 0], 0.5]
        assert assert_reproducible(look_up, operands, batched=[0, 1, 2], vary=IN_ONE_PROCESS, max_batch=9)

    @pytest.mark.parametrize(
        ("function", "reason"),
        [
            (lambda x: x.max(), "no-batch-axis"),
            (lambda x: x.max(axis=0), "no-batch-axis"),
            (lambda x: x.T, "no-batch-axis"),
            (lambda x: (x, x.max()), "no-batch-axis"),
            (lambda x: x[:8], "no-batch-axis"),
            (lambda x: x.reshape(5, 12), "refused"),
            (lambda x: x + np.ones((8, 1))[: len(x)], "refused"),
        ],
    )
    def test_rows_that_cannot_be_compared_do_not_pass(self, function, reason):
        message, report, found = refused(function, batched=[0], vary="batch", max_batch=20)
        assert (report.verdict, found["batch-size"].reason) == ("incomplete", reason)
        assert "could not be fully checked" in message

    def test_values_that_the_function_refuses_are_left_out_with_a_warning(self):
        def whole(x):
            assert (x == np.rint(x)).all()
            return x + 1

        report = assert_reproducible(whole, [np.rint(X * 9)], batched=[0], vary="batch", max_batch=9)
        assert [caution.kind for caution in report.warnings] == ["refused-values"]


@dataclass
class Pair:
    steady: object
    moving: object


@pytest.mark.usefixtures("inline")
class TestOutputs:
    @pytest.mark.parametrize(
        ("wrap", "name"),
        [
            (lambda y: (X, None, y), "result[2]"),
            (lambda y: {"a": 1, "b": [X, y]}, "result['b'][1]"),
            (lambda y: Pair("text", y.tolist()), "result['moving']"),
            (lambda y: float(y[0]), "result"),
            (lambda y: str(y[0]), "result"),
            (lambda y: int(y[0]) << 70, "result"),
            (lambda y: y * 1j, "result"),
            (lambda y: y < 3, "result"),
            (lambda y: y.astype("i1"), "result"),
            (lambda y: y.astype("S4"), "result"),
            (lambda y: np.ones(int(y[0])), "result"),
            (lambda y: np.append(np.copysign(0, 3 - y), 1), "result"),
            (lambda y: np.ones(2, "i4" if y[0] < 3 else "u4"), "result"),
            (lambda y: {"a": 1} | ({} if y[0] < 3 else {"b": 1}), "result['b']"),
        ],
    )
    def test_every_part_is_compared_as_bytes(self, wrap, name):
        assert assert_reproducible(lambda: wrap(np.array([1.0])), vary="repeat")
        calls = itertools.count(1.0)
        _, report, found = refused(lambda: wrap(np.array([next(calls)])), [], vary=["repeat", "process"])
        assert found["repeat"].diagnosis == "repeat" and found["repeat"].message.startswith(f"{name} differs")
        assert report.unchecked == ("not tried, since repeat did not pass: process",)

    @pytest.mark.parametrize(
        "function",
        [
            lambda x: None,
            lambda x: (None, None),
            lambda x: x[:0],
            lambda x: {},
            lambda x: x * np.nan,
            lambda x: (x * np.nan, 0),
            lambda x: x * 0,
            lambda x: 0,
            lambda x: False,
            lambda x: (x * 0, np.zeros(5, int), np.zeros(5, bool)),
            lambda x: object(),
            lambda x: (row for row in x),
            lambda x: x.astype(object),
        ],
    )
    def test_nothing_to_compare_is_no_pass(self, function):
        _, report, found = refused(function, vary="layout")
        assert (report.verdict, found["repeat"].reason) == ("incomplete", "no-output")

    def test_a_reused_buffer_is_copied(self):
        buffer, calls = np.zeros(3), itertools.count(1)
        *_, found = refused(lambda x: np.add(x[0, :3], next(calls), out=buffer), vary="repeat")
        assert found["repeat"].status == "fail"

    def test_an_operand_that_is_changed_is_new_for_each_call_and_is_compared(self):
        x, noted = X.copy(), []

        def doubling(x, notes):
            notes.append(1)
            return np.multiply(x, 1 + len(notes), out=x)

        report = assert_reproducible(doubling, [x, noted], batched=[0], vary=IN_ONE_PROCESS, max_batch=9)
        assert (x.tobytes(), noted, report.warnings[0].kind) == (X.tobytes(), [], "changes-operand")
        calls = itertools.count()
        *_, found = refused(lambda x: x.fill(next(calls)) or 0, vary="repeat")
        assert found["repeat"].message.startswith("operand 0 differs")

    @pytest.mark.parametrize(
        ("when", "cause", "words"),
        [
            (lambda x: x.flags.f_contiguous, "layout", "in column-major order"),
            (lambda x: x.strides[1] == 8, "layout", "a gap after each element"),
            (lambda x: x.strides == (52, 4), "layout", "a gap after each row"),
            (lambda x: x.ctypes.data % 16, "alignment", "4 bytes past"),
            (lambda x: x.ctypes.data % 64 == 32, "alignment", "32 bytes past"),
        ],
    )
    def test_layout_and_alignment(self, when, cause, words):
        *_, found = refused(switching(when), vary=["layout", "alignment"])
        assert list(found) == [cause] and words in found[cause].message
        assert [order.tree for order in found[cause].orders] == [FORWARDS, BACKWARDS]
        assert "sum.f32 has a fixed order" in found[cause].next_step

    def test_the_given_layout_is_the_usual_one(self):
        x, seen = np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0), set()
        assert assert_reproducible(lambda y: seen.add(y.strides) or y, [x], vary="alignment")
        assert seen == {x.strides}

    def test_a_layout_that_is_refused_is_no_pass(self):
        _, report, found = refused(lambda x: x.view("f8"), vary="layout")
        assert (report.verdict, found["layout"].reason) == ("incomplete", "refused")

    def test_threads_do_not_pass_on_one_core(self, monkeypatch):
        monkeypatch.setattr(conditions, "usable_cores", lambda: 1)
        assert refused(forwards, vary="threads")[2]["threads"].reason == "too-few-cores"


def test_a_hash_seed_is_found_in_a_new_process():
    def in_set_order(x):
        return forwards(x[:, [int(name) for name in set(map(str, range(12)))]])

    _, report, found = refused(in_set_order, vary=["process", "threads"])
    assert list(found) == ["process"] and found["process"].orders
    assert report.unchecked == ("not tried, since process did not pass: threads",)


def test_threads_that_serve_only_large_batches_are_found():
    function = switching(lambda x: len(x) > 20 and os.environ.get("MKL_NUM_THREADS") == "7")
    *_, found = refused(function, batched=[0], vary=["threads", "batch"], thread_counts=[1, 7], max_batch=30)
    orders = [(order.label, order.tree) for order in found["threads"].orders]
    assert orders == [("with 1 thread", FORWARDS), ("with 7 threads", BACKWARDS)]


@pytest.mark.parametrize(
    ("fault", "reason"), [(lambda: ctypes.string_at(0), "crash"), (lambda: time.sleep(60), "hang")]
)
def test_a_crash_or_a_hang_is_a_result_with_its_size(fault, reason):
    function = switching(lambda x: len(x) == 11 and fault())
    message, report, found = refused(function, batched=[0], vary="batch", max_batch=12, timeout=2)
    assert (report.verdict, list(found), found["batch-size"].reason) == ("fail", ["batch-size"], reason)
    assert "in a batch of 11" in message


def test_an_exception_on_the_given_operands_is_an_error():
    message, _, found = refused(partial(conformance.apply, "sum.f64"))
    assert (found["repeat"].status, found["repeat"].reason) == ("error", "raised")
    assert "needs an array of float64" in message


@pytest.mark.parametrize(
    ("operands", "options", "words"),
    [
        (X, {}, "a list of its operands"),
        ([X], {"batched": 0}, "a list of whole numbers"),
        ([X], {"batched": [1]}, "from 0 to 0"),
        ([X, W], {"batched": [0, 1]}, "same number of rows"),
        ([X[:0]], {"batched": [0]}, "one row or more"),
        ([1.0], {"batched": [0]}, "one row or more"),
        ([np.ma.array(X)], {}, "masked"),
        ([X], {"vary": "batch"}, "must be batched"),
        ([1.0], {"vary": "layout"}, "an array with strides"),
        ([X], {"vary": []}, "is empty"),
        ([X], {"vary": "thread"}, "threads"),
        ([X], {"max_batch": 9}, "would do nothing"),
        ([X], {"batched": [0], "max_batch": 1}, "from 2"),
        ([np.zeros((1, 1 << 17))], {"batched": [0]}, "at most 1024"),
        ([X], {"thread_counts": [2, 2]}, "two different"),
        ([X], {"repeats": 1}, "from 2"),
        ([X], {"threads": 4}, "thread_counts"),
        ([X], {"backends": "opencl"}, "not for a function"),
        ([(n for n in X)], {}, "cannot be sent"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(operands, options, words):
    with pytest.raises(UsageError, match=words):
        assert_reproducible(forwards, operands, **options)


@pytest.mark.usefixtures("inline")
def test_the_manual_runs_and_prints_what_it_shows(capsys):
    blocks = re.findall(r"```(python|)\n(.*?)```", (ROOT / "docs/functions.md").read_text(), re.DOTALL)
    exec("\n".join(code for language, code in blocks if language), {})
    (shown,) = (text for language, text in blocks if not language)
    assert set(shown.splitlines()) <= set(capsys.readouterr().out.splitlines())


def test_a_kernel_has_no_variations_to_choose():
    with pytest.raises(UsageError, match="vary is not for a kernel"):
        assert_reproducible("add.cl", vary="batch")

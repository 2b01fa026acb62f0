"""`assert_reproducible` on a function: faults that tame values, containers, luck or state could hide."""

import itertools
import sys
import warnings
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from sums import backwards, forwards
from varying import W, X, inline, product, refused, switching  # noqa: F401

from conformance import assert_reproducible
from conformance.commands.invariance import changes, plan

BATCH = {"batched": [0], "vary": "batch", "max_batch": 8}
WHOLE = np.arange(36, dtype=np.float32).reshape(12, 3)
Weights = namedtuple("Weights", ["w", "scale"])


@dataclass(frozen=True, slots=True)
class Layer:
    w: object
    scale: int = 1


CONTAINERS = {
    "operand 0['w']": (lambda w: OrderedDict(w=w, scale=1), lambda p: p["w"]),
    "operand 0[1]": (lambda w: [1, w], lambda p: p[1]),
    "operand 0[0]": (lambda w: Weights(w, 1), lambda p: p.w),
    "operand 0['a'][0].w": (lambda w: {"a": (Layer(w),)}, lambda p: p["a"][0].w),
}


@pytest.fixture(autouse=True)
def _no_trees(monkeypatch):
    """Spares the search for a failure's trees, which is slow and has its own tests."""
    monkeypatch.setattr(changes, "_MOST_GUESSES", 0)


def add_for(x):
    return backwards if len(x) > 6 else forwards


def least(function, operands, **options):
    """Gives the least size that fails. The other checks of a batch are left out, for speed."""
    wanted = {name: plan._VARIATIONS[name] for name in ("repeat", "batch-size")}
    with patch.object(plan, "_VARIATIONS", wanted):
        return refused(function, operands, **BATCH | options)[2]["batch-size"].batch_size


def cautions(report):
    return {caution.kind: caution.message for caution in report.warnings}


@pytest.mark.usefixtures("inline")
class TestMadeUpValues:
    @pytest.mark.parametrize("w", [WHOLE, WHOLE * 0, np.eye(12, 3, dtype="f4"), np.eye(12, 3).tolist()])
    def test_weights_that_add_alike_in_any_order_hide_nothing(self, w):
        def linear(ids, w):
            return product(ids.astype("f4"), np.asarray(w), add_for(ids)) + 1

        assert least(linear, [np.arange(60).reshape(5, 12) % 7 + 1, w]) == 7

    @pytest.mark.parametrize(
        "rows", [list(WHOLE.T), WHOLE.T.tolist(), [tuple(row) for row in WHOLE.T], np.eye(12), [*np.eye(12)]]
    )
    def test_nor_do_rows_in_a_list_or_rows_of_mostly_zeros(self, rows):
        assert least(lambda x: add_for(x)(np.array(x)), [rows]) == 7

    def test_nor_do_zeros_hide_a_layout(self):
        function = switching(lambda x: x.flags.f_contiguous)
        assert refused(function, [np.eye(12)], vary="layout")[2]["layout"].status == "fail"

    def test_place_and_neighbours_get_made_up_weights(self):
        def bag(ids, table):
            is_odd = (np.arange(len(ids)) % 2 == 1) & (ids[0, 0] > 0)
            return np.where(is_odd, backwards(table[ids]), forwards(table[ids]))

        *_, found = refused(bag, [np.arange(60).reshape(5, 12), np.arange(60.0)], **BATCH)
        assert set(found) == {"batch-size", "batch-place", "batch-neighbours"}

    def test_the_given_weights_are_still_tried_and_may_give_the_least_size(self):
        def linear(x, w):
            return product(x, w, backwards if len(x) > (3 if (w == W).all() else 6) else forwards)

        assert least(linear, [X, W]) == 4

    def test_weights_that_must_keep_their_zeros_are_made_up_with_them(self):
        def bag(ids, table):
            assert table[0] == 0
            return add_for(ids)(table[ids])

        _, report, found = refused(bag, [np.arange(60).reshape(5, 12), np.arange(60.0)], **BATCH)
        assert found["batch-size"].batch_size == 7 and "refused-values" in cautions(report)


@pytest.mark.usefixtures("inline")
class TestChangedOperands:
    def test_one_that_the_first_call_leaves_alone_is_watched(self):
        calls = itertools.count(1)

        def noisy(x, out):
            out[:] = x * next(calls)
            return 1

        *_, found = refused(noisy, [np.zeros(8), np.zeros(8)], vary="repeat")
        assert found["repeat"].message.startswith("operand 1 differs")

    def test_one_that_only_a_later_call_changes_is_a_difference(self):
        calls = itertools.count()
        *_, found = refused(lambda x: (next(calls) == 40 and x.fill(2)) or 1, [np.ones(2)], vary="repeat")
        assert found["repeat"].mismatches == 2

    def test_one_that_only_large_batches_change(self):
        assert least(lambda x: (forwards(x), x.fill(2) if len(x) > 6 else None), [X]) == 7

    def test_one_that_only_some_rows_change_is_no_difference(self):
        x = np.array([[1.0, 2.0], [-1.0, 3.0]])
        assert assert_reproducible(lambda x: np.abs(x, out=x) + 1, [x], **BATCH)

    def test_one_that_is_not_batched_cannot_be_compared_by_rows(self):
        def kernel(x, out):
            out[: len(x)] = add_for(x)(x)
            return np.ones(len(x), bool)

        *_, found = refused(kernel, [X, np.zeros(8)], **BATCH)
        assert found["batch-size"].reason == "no-batch-axis"

    def test_a_list_that_is_written_to_is_no_pass(self):
        *_, found = refused(lambda out: out.append(np.random.rand()) or 1, [[0.0]], vary="repeat")
        assert found["repeat"].reason == "no-output"


@pytest.mark.usefixtures("inline")
class TestContainers:
    @pytest.mark.parametrize("name", CONTAINERS)
    def test_an_array_inside_is_made_up_and_moved(self, name):
        wrap, unwrap = CONTAINERS[name]
        given = wrap(w := WHOLE.T.copy())
        function = switching(lambda x: x.flags.f_contiguous or x.ctypes.data % 16)
        _, report, found = refused(lambda p: function(unwrap(p)), [given], vary=["layout", "alignment"])
        assert set(found) == {"layout", "alignment"} and f"with {name} in column" in found["layout"].message
        assert unwrap(given) is w and not report.warnings

    def test_an_array_inside_is_watched(self):
        calls = itertools.count(1)
        *_, found = refused(lambda p: p["out"].fill(next(calls)) or 1, [{"out": X}], vary="repeat")
        assert found["repeat"].message.startswith("operand 0['out'] differs")

    def test_the_rows_of_a_batched_list_are_moved(self):
        function = switching(lambda x: not x.flags.contiguous or x.ctypes.data % 8)
        options = {"batched": [0], "vary": ["layout", "alignment"]}
        *_, found = refused(lambda rows: [function(row["x"]) for row in rows], [[{"x": X[0]}]], **options)
        assert set(found) == {"layout", "alignment"}

    def test_a_container_may_hold_itself(self):
        given = {"x": X}
        given["self"] = given
        assert "out-of-reach" in cautions(assert_reproducible(lambda p: p["x"], [given], vary="layout"))

    @pytest.mark.parametrize(
        ("function", "other", "holder"),
        [
            (lambda x, p: x * p.w[0, 0], SimpleNamespace(w=W), "operand 1"),
            (lambda x, p: x, {"a": [SimpleNamespace(w=W)]}, "operand 1"),
            (lambda x, p: x, [np.ma.array(W)], "operand 1"),
            (lambda x, p: x * W[0, 0], 1, "the function"),
            ((lambda w: lambda x, p: x * w[0, 0])(W), 1, "the function"),
            (partial(lambda w, x, p: x * w[0, 0], W), 1, "the function"),
        ],
    )
    def test_an_array_out_of_reach_is_named(self, function, other, holder):
        report = assert_reproducible(function, [X, other], vary="layout")
        assert f"held by {holder} were" in cautions(report)["out-of-reach"]


@pytest.mark.usefixtures("inline")
class TestOneRow:
    @pytest.mark.parametrize("seed", range(1, 4))
    @pytest.mark.parametrize(
        ("when", "limit", "size"),
        [(lambda n: n > 99, 100, 100), (lambda n: n == 65, 82, 65)],
    )
    def test_the_last_row_has_many_chances(self, when, limit, size, seed):
        def tail(x):
            return np.append(forwards(x[:-1]), (backwards if when(len(x)) else forwards)(x[-1]))

        assert least(tail, [X[:, :3]], max_batch=limit, seed=seed) == size

    def test_so_has_a_row_among_many_given_ones_that_add_alike(self):
        def one(x):
            return np.where(np.arange(len(x)) == 130, backwards(x), forwards(x))

        assert least(one, [np.ones((140, 3))], max_batch=140) == 131


class TestTheCallersState:
    @pytest.fixture
    def library(self, tmp_path, monkeypatch):
        (tmp_path / "switched.py").write_text(
            "import numpy as np\n"
            "ABOVE = 1000\n"
            "def total(x):\n"
            "    return np.cumsum(x[:, ::-1] if len(x) > ABOVE else x, axis=1)[:, -1]\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        yield __import__("switched")
        del sys.modules["switched"]

    @pytest.mark.parametrize(
        ("above", "x", "options", "words"),
        [
            (
                0,
                WHOLE.T,
                {"vary": "repeat"},
                "differs in your own process from what it is in a worker (on made",
            ),
            (7, X, BATCH, "(in a batch of 8)"),
            (None, X, {"vary": "repeat"}, "raised TypeError"),
        ],
    )
    def test_a_patched_global_is_found(self, library, above, x, options, words):
        library.ABOVE = above
        message, report, found = refused(library.total, [x], **options)
        assert (report.verdict, list(found), found["caller"].diagnosis) == ("fail", ["caller"], "caller")
        assert words in found["caller"].message and "set at run time" in message

    def test_a_setting_of_the_callers_thread_is_found(self):
        with np.errstate(under="print"):
            *_, found = refused(switching(lambda x: np.geterr()["under"] == "print"), vary="repeat")
        assert list(found) == ["caller"]

    def test_a_function_that_failed_is_not_called_here(self):
        calls = []
        refused(lambda x: calls.append(1) or np.random.rand(), vary="repeat")
        assert not calls

    def test_a_warning_is_no_difference(self):
        assert assert_reproducible(lambda x: warnings.warn("old", stacklevel=1) or x, [X], vary="repeat")

"""The array laws catch implementations that go wrong only at a large size, or on a special path."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT

from conformance.checks.gauntlet import run_gauntlet
from conformance.checks.laws import try_law
from conformance.laws.arrays.declared import array_laws
from conformance.laws.arrays.law import rows_of
from conformance.laws.defendants.array_faults import array_defendants
from conformance.laws.defendants.users import UserDefendant, UsersDefendants
from conformance.ops.inputs.arrays import common_batches
from conformance.ops.inputs.batch import Batch
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.types import bits_of
from conformance.ops.library.arrays.table import ARRAY_OPS

PATH = ROOT / "tests/samples/array_defendants.py"
PLAUSIBLE = UsersDefendants(PATH, PATH.read_text(), ARRAY_OPS).by_op
ONE_OF_EACH = {op.name: op for op in ARRAY_OPS.values() if op.type.width == 32}.values()


class Quicker(UserDefendant):
    """The same defendant. The rows that do not take its wrong path go to the oracle together."""

    def __init__(self, defendant):
        self.function = defendant.function

    def __call__(self, *operands):
        op_id, when, wrong = self.function.args
        results = ARRAY_OPS[op_id](*operands).copy()
        for n in range(len(results)):
            row = [x[n] if x.ndim else x for x in operands]
            if row[0].size and when(*row):
                results[n] = wrong(*row)
        return results


def law_of(op, name):
    return next(law for law in array_laws(op) if law.name == name)


@pytest.mark.parametrize("op", PLAUSIBLE, ids=str)
def test_the_laws_catch_each_plausible_defendant(op):
    defendants = {name: Quicker(defendant) for name, defendant in PLAUSIBLE[op].items()}
    outcomes = {r.defendant: r.outcome for r in run_gauntlet(op, array_laws(op), defendants, 0)}
    assert outcomes == dict.fromkeys(PLAUSIBLE[op], "caught")


@pytest.mark.parametrize("op", ONE_OF_EACH, ids=str)
def test_each_law_holds_on_the_further_patterns(op):
    rows = rows_of(common_batches(op, 3))
    assert [law.name for law in array_laws(op) if law.try_on(by_oracle, rows).broken.any()] == []


@pytest.mark.parametrize(
    ("op_id", "name"),
    [
        ("softmax.f32", "shares-multiply-back"),
        ("rms_norm.f32", "rounds-each-product"),
        ("sum_exact.f32", "between-midpoints"),
    ],
)
def test_one_law_pins_the_last_bit_and_the_sign_of_every_element(op_id, name):
    op = ARRAY_OPS[op_id]
    law, rows = law_of(op, name), rows_of([batch := next(common_batches(op, 0))])
    right = op(*batch.operands).reshape(len(batch), -1)
    for place in range(right.shape[1]):
        for step in (1, 0xFFFFFFFF, 0x80000000):
            wrong = right.copy()
            bits_of(wrong)[:, place] += np.uint32(step)
            found = law.try_on(lambda *_, x=wrong: x if op.axes[-1] else x[:, 0], rows)
            # The sign of a sum of zero has a law of its own.
            excused = (op.name == "sum_exact") & ((right[:, 0] == 0) & (step == 0x80000000))
            assert found.met.sum() > 25
            assert (found.broken | excused)[found.met].all()


def test_a_sum_on_a_midpoint_must_go_to_the_even_side():
    op, largest = ARRAY_OPS["sum_exact.f32"], np.finfo(np.float32).max
    x = np.array([[1, 2.0**-24], [1 + 2.0**-23, 2.0**-24], [largest, 2.0**103]], np.float32)
    law, rows = law_of(op, "between-midpoints"), rows_of([Batch((x,), ("a tie",) * 3)])
    assert try_law(law, by_oracle, rows).cases == 3
    assert try_law(law, by_oracle, rows).status == "pass"
    odd = np.array([1 + 2.0**-23, 1 + 2.0**-23, largest], np.float32)
    assert try_law(law, lambda *_: odd, rows).mismatches == 3


def test_a_chain_that_goes_wrong_once_is_followed_back_to_that_product():
    op = ARRAY_OPS["gemm.f32"]

    def skips_one(a, b):
        return op(np.delete(a, 200, axis=2), np.delete(b, 200, axis=1)) if a.shape[2] > 200 else op(a, b)

    (result,) = run_gauntlet(op, [law_of(op, "last-product")], {"skips-one": skips_one}, 0)
    assert result.outcome == "caught"
    assert result.example.where.endswith("[2, 201] and [201, 3]")


@pytest.mark.parametrize(
    ("op_id", "name"),
    [
        ("gemm.f32", "k-in-panels"),
        ("conv2d.f32", "path-for-5x5"),
        ("histogram.u32", "u16-counters"),
        ("prefix_sum.i64", "small-integers-through-floats"),
    ],
)
def test_default_parity_sees_what_its_first_edition_missed(op_id, name):
    def differs(op):
        wrong = array_defendants(op)[name]
        with np.errstate(all="ignore"):
            batches = op.parity_batches(0, 1 << 17)
            return any(wrong(*b.operands).tobytes() != op(*b.operands).tobytes() for b in batches)

    assert differs(ARRAY_OPS[op_id])
    assert not differs(replace(ARRAY_OPS[op_id], edition=1))

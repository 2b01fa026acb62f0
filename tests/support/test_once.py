from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

from conformance.ops.ir import formula
from conformance.ops.ir.vocabulary import OPS


def test_threads_that_race_for_an_ops_formula_get_the_same_one(monkeypatch):
    both_inside, make = Barrier(2, timeout=60), formula.Formula

    def racing(*fields):
        both_inside.wait()
        return make(*fields)

    monkeypatch.setattr(formula, "Formula", racing)
    op = replace(OPS["not.u32"])  # one that no cache has met
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(formula.plain, [op, op])
    assert first is second is formula.plain(op)

"""Each check on a backend that is wrong in one bit: what it counts, and what it says."""

from dataclasses import replace

import numpy as np
import pytest
from bent import Bent, context_on, flipping, raising
from plans import reported

from conformance import DeviceError, Kernel, Unsupported, digest, f32, save_case, u32
from conformance.checks import parity, replay
from conformance.checks.determinism import check_determinism
from conformance.checks.laws import check_laws, try_law, with_proof
from conformance.checks.tally import ArrayTally, Tally
from conformance.corpus.loading import Corpus, load_corpus
from conformance.corpus.pins import pinned_digests
from conformance.engine.library import BUILT_IN
from conformance.engine.request import Request
from conformance.laws.choices import LawChoices
from conformance.laws.law import Rule, holds, same
from conformance.laws.proofs.prover import Proof
from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.formula import plain
from conformance.ops.ir.vocabulary import OPS
from conformance.ops.library.arrays.table import ARRAY_OPS
from conformance.report.diagnosis import Output
from conformance.report.outcomes import Failed, Passed

NOT, SUM = OPS["not.u32"], ARRAY_OPS["sum.f32"]


def assert_has(result, **expected):
    assert {name: getattr(result, name) for name in expected} == expected


def numbers(example):
    return [n.decimal for n in (*example.operands, example.expected, example.actual)]


def corpus_of(tmp_path, text):
    (path := tmp_path / "cases.vec").write_text(text)
    return load_corpus([path]), str(path)


@pytest.mark.parametrize(("right", "given"), [(0, 0x80000000), (0x7FC00000, 0x7FC00001), (1, 0)])
def test_floats_are_compared_as_bits(right, given):
    expected, actual = (f32.from_bits(np.array([0x7FC00000, bits], np.uint32)) for bits in (right, given))
    tally = Tally(f32)
    tally.add((), expected, expected)
    assert tally.outcome() == Passed(cases=2, digest=digest(expected))
    tally.add((), expected, actual)
    digests = {
        "digest": digest(np.r_[expected, actual]),
        "expected_digest": digest(np.r_[expected, expected]),
    }
    assert_has(tally.outcome(), status="fail", cases=4, mismatches=1, **digests)


@pytest.mark.parametrize(
    "actual", [np.zeros(1, np.uint32), np.zeros(2, np.int32), np.zeros((2, 1), np.uint32)]
)
def test_outputs_of_another_shape_or_type_are_never_compared(actual):
    with pytest.raises(AssertionError, match="cannot be compared"):
        Tally(u32).add((), np.zeros(2, np.uint32), actual)


def test_the_simplest_wrong_case_of_any_batch_is_the_example_and_the_worst_batch_the_picture():
    tally = Tally(plain(NOT))
    for batch in ([900, 800], [70, 5, 60], [400]):
        x = np.array(batch, np.uint32)
        tally.add([x], ~x, x, lambda n: f"case {n}")
    outcome = tally.outcome()
    assert (numbers(outcome.example), outcome.example.where) == (["5", "4294967290", "5"], "case 1")
    assert outcome.mismatches == 6 and outcome.picture.caption.startswith("3 inputs")


def test_a_failure_has_its_diagnosis_evidence_and_next_step():
    x, tally = f32.from_bits(np.arange(1, 9, dtype=np.uint32)), Tally(plain(OPS["add.f32"]))
    tally.add([x, x], x + x, x * 0)
    outcome = tally.outcome()
    assert outcome.diagnosis == "ftz"
    assert "subnormal" in outcome.message and outcome.next_step


def test_each_element_of_a_whole_output_is_a_case():
    expected, tally = np.ones((3, 4), np.float32), Tally(f32)
    actual = expected.copy()
    actual[1, 1:3] = np.nan
    tally.add_output(Output(f32, expected, actual), lambda n: f"at {n}", "the grid")
    outcome = tally.outcome()
    assert_has(outcome, status="fail", cases=12, mismatches=2, diagnosis="nan-propagation")
    assert outcome.example.where == "at 5" and "the grid" in outcome.picture.caption


def test_a_row_is_one_case_and_a_lost_rerun_does_not_lose_the_mismatch():
    op, x = ARRAY_OPS["prefix_sum.u32"], np.arange(6, dtype=np.uint32).reshape(2, 3)
    actual, tally = op(x), ArrayTally(op)
    actual[1, 1:] += 1
    tally.add([x], op(x), op(x), rerun=raising(AssertionError("a right answer needs no rerun")))
    tally.add([x], op(x), actual, lambda n: f"row {n}", raising(DeviceError("crash", "it died")))
    outcome = tally.outcome()
    assert_has(outcome, status="fail", cases=4, mismatches=1)
    assert numbers(outcome.example) == ["3", "4", "5", "7", "8"]
    assert outcome.example.where == "row 1, element [1]" and "row 1" in outcome.picture.caption


@pytest.mark.parametrize(("error", "status"), [(DeviceError, "error"), (Unsupported, "unsupported")])
def test_no_answer_is_no_pass(error, status):
    (result,) = parity.check_parity(context_on(Bent(raising(error("why", "in words")))), NOT)
    assert_has(result, status=status, cases=0, mismatches=0, reason="why", message="in words", digest=None)


def test_parity_compares_every_case_of_every_block(monkeypatch):
    monkeypatch.setattr("conformance.ops.library.scalar._BLOCK", 40)
    blocks = [operands_for(NOT.operands, 3, count, block)[0] for block, count in enumerate((40, 40, 20))]
    (right,) = parity.check_parity(context_on(Bent(), 100), NOT)
    assert_has(right, check="parity", backend="opencl:0", op="not.u32", oracle="numpy")
    assert_has(right, status="pass", cases=100, digest=digest(~np.concatenate(blocks)))
    (wrong,) = parity.check_parity(context_on(Bent(flipping(-1, lambda _, n: n == 2)), 100), NOT)
    assert_has(wrong, status="fail", cases=100, mismatches=1, expected_digest=right.digest)
    assert wrong.example.operands[0].decimal == str(blocks[2][-1])


@pytest.mark.parametrize(("cases", "sampled"), [(64, 64), (1000, 334), (1004, 201)])
def test_the_reference_gets_a_second_opinion_on_a_primitive(monkeypatch, cases, sampled):
    context = context_on(Bent(kind="reference"), cases)
    assert_has(*parity.check_parity(context, NOT), status="pass", oracle="exact-sample")
    monkeypatch.setattr(parity, "exactly", lambda op, x: x)
    assert_has(*parity.check_parity(context, NOT), status="fail", mismatches=sampled)
    assert_has(*parity.check_parity(context, OPS["rotl.u32"]), status="pass", oracle="numpy")


def test_determinism_varies_one_thing_at_a_time_within_the_devices_limit():
    backend = Bent(max_group_size=100)
    (result,) = check_determinism(context_on(backend, 70), NOT)
    runs = [(launch.group_size, *launch.lengths.values()) for launch in backend.launches]
    assert runs == [(64, 70)] * 3 + [(1, 70), (24, 70), (100, 70), (64, 1), (64, 63), (64, 70)]
    assert_has(result, check="determinism", op="not.u32", oracle="first-run", status="pass", diagnosis=None)
    assert result.cases == sum(length for _, length in runs[1:])


@pytest.mark.parametrize(
    ("dispatches", "cause", "words", "where"),
    [
        ({2}, "repeat", "from one run to the next", "70 elements in groups of 64"),
        ({4, 7}, "group-size", "with the group size", "70 elements in groups of 24"),
        ({7}, "length", "with the length", "63 elements in groups of 64"),
    ],
)
def test_determinism_names_the_first_change_that_mattered(dispatches, cause, words, where):
    (result,) = check_determinism(context_on(Bent(flipping(-1, lambda _, n: n in dispatches)), 70), NOT)
    assert_has(result, status="fail", mismatches=len(dispatches), diagnosis=cause)
    assert result.message.startswith(f"the bytes change {words}; ")
    assert result.example.where == where
    assert result.example.operands[0].decimal == str(operands_for(NOT.operands, 3, 70)[0][-1])


@pytest.mark.parametrize(
    ("op_id", "law", "strength", "cases"),
    [("not.u32", "involution", "witnessed", 8192), ("xor.bool", "commutative", "exhaustive", 4)],
)
def test_a_law_is_tried_on_the_backend(op_id, law, strength, cases):
    choices, labels = LawChoices(only=(law,)), {"check": "law", "op": op_id, "oracle": "law", "law": law}
    (held,) = check_laws(context_on(Bent(), laws=choices), OPS[op_id])
    assert_has(held, status="pass", strength=strength, cases=cases, mismatches=0, example=None, **labels)
    (broken,) = check_laws(context_on(Bent(flipping(1, lambda _, n: n == 1)), laws=choices), OPS[op_id])
    message = f"the law {law!r} does not hold"
    assert_has(broken, status="fail", cases=cases, mismatches=1, message=message, reason=None, **labels)
    assert broken.example.expected != broken.example.actual


@pytest.mark.parametrize(("kind", "strength"), [("reference", "proved"), ("cpu", "witnessed")])
def test_a_proof_says_nothing_about_a_device(kind, strength):
    context = context_on(Bent(kind=kind), laws=LawChoices(only=("involution",), prove=True))
    assert_has(*check_laws(context, NOT), status="pass", strength=strength)


def test_a_law_that_no_input_met_is_an_error_even_if_it_is_proved():
    law = Rule("never", lambda f, a: same(f(a), a, a < 0)).about(NOT)
    outcome = try_law(law, by_oracle, law.inputs(0))
    assert_has(outcome, status="error", reason="vacuous-law", message="no input met the law's precondition")
    assert with_proof(outcome, law) == outcome


def test_the_solver_finds_what_the_sample_missed_and_is_itself_checked(monkeypatch):
    law = Rule("rare", lambda f, a: holds(f(a) != 0x12345678)).about(NOT)
    sampled = try_law(law, by_oracle, law.inputs(0))
    assert sampled == Passed(cases=8192)
    outcome = with_proof(sampled, law)
    assert_has(outcome, status="fail", cases=8193, mismatches=1)
    assert outcome.example.operands[0].hex == "0xedcba987"
    assert_has(with_proof(Failed(cases=8192, mismatches=4), law), status="fail", cases=8192, mismatches=4)

    wrongly_refuted = Proof("refuted", (np.zeros(1, np.uint32),))
    monkeypatch.setattr("conformance.laws.proofs.prover.prove", lambda _: wrongly_refuted)
    outcome = with_proof(sampled, law)
    assert_has(outcome, status="error", reason="solver-disagrees")
    assert outcome.message.startswith("the solver refuted the law, but")
    undecided = {"reason": "solver-timeout", "message": "it gave up", "width": 8}
    monkeypatch.setattr("conformance.laws.proofs.prover.prove", lambda _: Proof("unknown", **undecided))
    assert with_proof(sampled, law) == replace(sampled, **undecided)


@pytest.mark.parametrize(("lying", "counts"), [(False, ("pass", 8192, 0)), (True, ("fail", 8193, 1))])
def test_a_search_finds_what_only_a_lone_input_shows(lying, counts):
    def bend(bits, launch, number):
        if lying and len(bits) == 1:
            bits[0] = 7

    (result,) = check_laws(context_on(Bent(bend), laws=LawChoices(only=("involution",), search=5)), NOT)
    assert (result.status, result.cases, result.mismatches) == counts


def test_a_proof_does_not_overrule_a_finding():
    backend = Bent(flipping(1, lambda _, n: n == 1), kind="reference")
    (result,) = check_laws(context_on(backend, laws=LawChoices(only=("involution",), prove=True)), NOT)
    assert_has(result, status="error", reason="solver-disagrees", mismatches=1, strength="witnessed")


@pytest.mark.parametrize(
    ("op", "lines", "example", "where"),
    [
        (NOT, ["0xffffffff -> 0", "0xfffffffd -> 3"], ["4294967293", "3", "2"], ":3"),
        (SUM, ["[1 2] -> 3", "[1 4] -> 6"], ["1.0", "4.0", "6.0", "5.0"], ":3"),
    ],
)
def test_a_replay_names_the_line_that_differs(tmp_path, op, lines, example, where):
    text = "\n".join(["add.u32 1 1 -> 3", *[f"{op.id} {line}" for line in lines], "sum.f64 [1] -> 2"])
    corpus, path = corpus_of(tmp_path, text)
    (result,) = replay.check_vectors(context_on(Bent(), corpus=corpus), op)
    assert_has(result, check="replay", op=op.id, oracle="file", subject=path)
    assert_has(result, status="fail", cases=2, mismatches=1)
    assert (numbers(result.example), result.example.where) == (example, path + where)


@pytest.mark.parametrize(
    ("index", "length", "operands"),
    [(lambda i: i, 3, ["6", "2"]), (lambda i: i + 0, 3, []), (lambda i: i, 2, [])],
)
def test_a_stored_program_is_judged_and_if_elementwise_shows_its_operands(tmp_path, index, length, operands):
    k, path = Kernel("less"), tmp_path / "case.json"
    k.output("y", u32)[k.global_id] = (
        k.input("a", u32)[index(k.global_id)] - k.input("b", u32)[k.global_id] * 2
    )
    save_case(path, k.build(), {"a": [5, 6, 7], "b": [1, 2, 3]}, lengths={"y": length})
    corpus = load_corpus([path])
    (right,) = replay.check_program(context_on(Bent(), corpus=corpus), str(path))
    assert_has(
        right, check="replay", op="less:y", oracle="file", subject=str(path), status="pass", cases=length
    )
    (wrong,) = replay.check_program(context_on(Bent(flipping(1)), corpus=corpus), str(path))
    assert (wrong.status, wrong.mismatches, wrong.example.where) == ("fail", 1, "y[1]")
    assert numbers(wrong.example) == [*operands, "2", "3"]


def test_a_damaged_entry_is_an_error():
    (result,) = replay.check_damaged(
        context_on(Bent(), corpus=Corpus(damaged={"a.vec": "a.vec:1: bad"})), "a.vec"
    )
    assert_has(result, check="replay", backend="host", op="", oracle="file", subject="a.vec")
    assert_has(result, status="error", reason="damaged-entry", message="a.vec:1: bad", cases=0, mismatches=0)


def test_a_pin_holds_the_backend_and_the_reference_to_the_released_bytes(tmp_path):
    def pinned(bend=None, **changes):
        (result,) = replay.check_pin(context_on(Bent(bend), library=replace(BUILT_IN, **changes)), NOT)
        assert_has(result, check="pinned", op="not.u32", oracle="pinned-digest")
        return result

    pin = pinned_digests()["not.u32"]
    assert_has(pinned(), status="pass", digest=pin)
    assert_has(wrong := pinned(flipping()), status="fail", mismatches=1, expected_digest=pin)
    assert wrong.diagnosis != "changed"
    (path := tmp_path / "own.vec").write_text("not.u32 0 -> 1")
    assert [r.check for r in reported(Request("replay", paths=(path,)), on=Bent()).results] == ["replay"]
    assert_has(
        pinned(pins={"not.u32": "0" * 32}), status="fail", diagnosis="changed", expected_digest="0" * 32
    )
    assert_has(pinned(pins={}), status="error", reason="no-pin")

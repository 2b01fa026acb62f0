"""The commands include the array ops, and each check of them fails where it should."""

from dataclasses import replace

import pytest
from lying_driver import lying_backend
from plans import reported, results_of

import conformance
from conformance import UsageError
from conformance.checks.laws import try_law
from conformance.corpus.vectors import parse_vectors
from conformance.engine.request import Request
from conformance.laws.arrays.declared import array_laws
from conformance.laws.defendants.array_faults import FAULTS, array_defendants
from conformance.ops.library.arrays.table import ARRAY_OPS

ALL = tuple(ARRAY_OPS)


@pytest.fixture(scope="module")
def report():
    return conformance.run(backends=["reference", "opencl:0"], ops=ALL)


def test_every_array_op_passes_with_one_digest(report):
    assert report.verdict == "pass"
    for op_id in ALL:
        own = [result for result in report.results if result.op == op_id]
        assert {r.check for r in own} >= {"parity", "determinism", "law", "gauntlet", "pinned"}
        on_reference, on_device = (r.digest for r in own if r.check == "parity")
        assert on_reference == on_device is not None


def test_each_fault_is_caught_and_each_op_has_several(report):
    caught = [result for result in report.results if result.outcome == "caught"]
    assert {result.defendant for result in caught} == set(FAULTS)
    assert all(sum(result.op == op_id for result in caught) >= 5 for op_id in ALL)


@pytest.mark.parametrize(
    "op", {op.name: op for op in ARRAY_OPS.values() if op.type.width == 32}.values(), ids=str
)
def test_each_law_can_fail(op):
    def fails(law, defendant):
        return try_law(law, lambda _, *xs: defendant(*xs), law.inputs(0)).status == "fail"

    def counts_up(*operands):
        result = op(*operands)
        return result + (1 + operands[0].size + operands[0].ravel()[:1].sum()).astype(result.dtype)

    for law in array_laws(op):
        assert any(fails(law, wrong) for wrong in (*array_defendants(op).values(), counts_up)), law.name


@pytest.mark.parametrize(
    ("loosen", "ops"),
    [
        ("fma", ["dot.f32", "gemm.f32", "conv2d.f32"]),
        ("ftz", ["prefix_sum.f32", "conv2d.f32", "softmax.f32"]),
    ],
)
def test_a_loosened_build_is_named(loosen, ops):
    with conformance.open_backend("opencl:0", loosen=loosen) as backend:
        results = results_of(backend, "parity", *ops)
    assert [(r.status, r.diagnosis) for r in results] == [("fail", loosen)] * len(ops)
    assert all(f"--op {r.op}" in r.reproduce and "the pattern" in r.example.where for r in results)


def test_fusing_the_other_product_is_named_too(tmp_path):
    with lying_backend(edit=("FP_CONTRACT OFF", "FP_CONTRACT ON")) as backend:
        dispatch = backend._dispatch

        def swapped(program, launch):
            pairs = {name: launch.inputs[name].reshape(-1, 2)[:, ::-1].ravel() for name in "xy"}
            return dispatch(program, replace(launch, inputs={**launch.inputs, **pairs}))

        backend._dispatch = swapped
        (path := tmp_path / "x.vec").write_text("dot.f32 [1 0xbeaaaaab] [0.25 0.75] -> 0")
        (result,) = reported(Request("replay", paths=(path,)), on=backend).results
    assert (result.diagnosis, result.example.actual.hex) == ("fma", "0xb2000000")


@pytest.mark.parametrize("check", ["parity", "law", "pinned"])
def test_a_wrong_byte_is_found(check):
    with lying_backend(lie="flip") as backend:
        assert "fail" in {result.status for result in results_of(backend, check, "conv2d.f32")}


@pytest.mark.parametrize(
    ("behaviour", "diagnosis"),
    [
        ({"lie": "flip-second-run"}, "repeat"),
        ({"lie": "flip-in-groups-of-24"}, "group-size"),
        ({"edit": ("< v_bins)", "< v_bins && v_tile != 32)")}, "tile-size"),
        ({"lie": "flip"}, "batch"),
    ],
)
def test_determinism_names_what_changed_the_bytes(behaviour, diagnosis):
    with lying_backend(**behaviour) as backend:
        (result,) = results_of(backend, "determinism", "histogram.u32")
    assert (result.status, result.diagnosis) == ("fail", diagnosis)


def test_a_kernel_that_crashes_is_tried_once_and_spares_the_others():
    with lying_backend(lie="crash", when=["k_sum_u32"]) as backend:
        tried, dispatch = [], backend._dispatch
        backend._dispatch = lambda program, launch: tried.append(program.name) or dispatch(program, launch)
        results = results_of(backend, "pinned", "sum.?32", "philox*")
    assert tried.count("sum_u32") == 1
    assert [r.reason for r in results] == ["crash", "crash", None, None]
    assert results[1].reproduce.endswith("run --backend opencl:0 --op sum.u32 --cases 2048")


def test_a_device_without_f64_does_not_pass():
    with lying_backend(claims={"features": ()}) as backend:
        assert [r.status for r in results_of(backend, "pinned", "gemm.f64")] == ["unsupported"]


def test_a_weak_law_set_lets_a_reordered_sum_escape(cli):
    outcome = cli("gauntlet", "--op", "sum.f32", "--only-law", "singleton", "--json")
    escaped = {r["defendant"]: r for r in outcome.json["results"] if r["outcome"] == "escaped"}
    assert outcome.returncode == 1
    assert escaped["sums-left-to-right"]["message"].endswith("would catch it: splits")


def test_a_users_defendant_gets_one_row_at_a_time(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "DEFENDANTS = {'sum.f32': {'numpy': np.sum}, 'sum.u32': {'right': lambda x: x.sum(dtype='u4')},\n"
        "              'gemm.f32': {'in-f64': lambda a, b: (a.astype('f8') @ b).astype('f4')}}\n"
    )
    results = cli("gauntlet", "--defendants", "mine.py", "--json").json["results"]
    assert {r["defendant"]: r["outcome"] for r in results} == {
        "right": "undistinguished",
        "numpy": "caught",
        "in-f64": "caught",
    }
    (tmp_path / "mine.py").write_text("DEFENDANTS = {'sum.f32': {'unsummed': lambda x: x}}")
    assert (
        "must return an array of float32 with shape ()" in cli("gauntlet", "--defendants", "mine.py").stderr
    )


def test_ops_lists_shapes_and_laws(cli):
    (entry,) = cli("ops", "--op", "gemm.f32", "--json").json["ops"]
    assert (entry["operands"], entry["result"]) == (["f32[m, k]", "f32[k, n]"], "f32[m, n]")
    assert "last-product" in entry["laws"]


def test_each_line_of_a_vector_file_is_one_case(tmp_path):
    lines = [
        "SUM.F32[1,\t2]->3",
        "add.u32 1 2 -> 3",
        "sum.f32 [[1, 2], [3, 4]] -> [3, 8]",
        "sum.f32 [ ] -> 0",
    ]
    (tmp_path / "a.vec").write_text("\n".join(lines))
    _, result = reported(Request("replay", ("reference",), paths=(tmp_path / "a.vec",))).results
    assert (result.op, result.status, result.cases, result.mismatches) == ("sum.f32", "fail", 3, 1)
    assert result.example.where == f"{tmp_path / 'a.vec'}:3, element [1]"
    assert (result.example.expected.decimal, result.example.actual.decimal) == ("8.0", "7.0")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sum.f32 [1 2 -> 3", "is not closed"),
        ("sum.f32 [1 -> 2]", "is not closed"),
        ("sum.f32 1 2] -> 3", "has no '['"),
        ("sum.f32 " + "[" * 100_000 + " -> 0", "nested more than 8"),
        ("sum.f32 [[1 2] [3]] -> [3 3]", "ragged"),
        ("sum.f32 [[] [3]] -> [0 3]", "ragged"),
        ("sum.f32 [[1] 2] -> [1 2]", "ragged"),
        ("sum.f32 [1 [2]] -> 3", "ragged"),
        ("sum.f32 1 -> 1", "too few axes"),
        ("sum.f32 [1] [2] -> 3", "takes 1 operand"),
        ("sum.f32 [1] ->", "one result"),
        ("sum.f32 [1] -> [1]", "the shape []"),
        ("sum.f32 [1 x] -> 1", "'x' is not a number"),
        ("prefix_sum.f32 [1 2] -> [1]", "the shape [2]"),
        ("prefix_sum.f32 [] -> [[]]", "the shape [0]"),
        ("gemm.f32 [[1 2]] [[3 4]] -> [[11]]", "an axis of 1 where 2"),
        ("reduce_min.f32 [] -> inf", "an empty row"),
        ("histogram.u32 [1] 4000000000 -> [0]", "the limit is"),
        ("add.f32 [1] [2] -> [3]", "not arrays"),
        ("[1] -> 1", "unknown op"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_array_is_refused_with_its_line(line, words):
    with pytest.raises(UsageError, match=r"^a\.vec:2: ") as refusal:
        parse_vectors(f"# a comment\n{line}\n", "a.vec")
    assert words in str(refusal.value)

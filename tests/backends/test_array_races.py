"""Oclgrind watches every access of a kernel. It finds nothing in the array ops, and finds planted faults."""

from dataclasses import replace
from pathlib import Path

import pytest

import conformance
from conformance.backends.codegen import languages
from conformance.ops.inputs.arrays import varied_batch
from conformance.ops.ir import nodes as ir
from conformance.ops.library.arrays.passes import Geometry
from conformance.ops.library.arrays.table import ARRAY_OPS

DRIVER = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"  # `make test` installs it


@pytest.fixture
def oclgrind(tmp_path, monkeypatch):
    """The device, and a function that gives its complaints. It has no other way to say that it found any."""
    assert Path(DRIVER).exists(), "these tests need Debian's oclgrind"
    log = tmp_path / "oclgrind.log"
    for name, value in {"LOG": log, "DATA_RACES": 1, "UNIFORM_WRITES": 1, "MAX_ERRORS": 5}.items():
        monkeypatch.setenv(f"OCLGRIND_{name}", str(value))
    with conformance.open_backend("opencl:0", icds=DRIVER) as backend:
        assert "Oclgrind" in backend.device.name
        yield backend, log.read_text


def test_no_array_kernel_has_a_race_or_an_overrun(oclgrind):
    (backend, complaints), seen = oclgrind, set()

    def dispatch(program, launch):
        seen.add(program.name)
        return backend._run(program, launch)

    for op in ARRAY_OPS.values():
        if not {program.name for program in op.programs} <= seen:
            operands = varied_batch(op, 0).only([0, 12]).operands
            for geometry in (Geometry(), Geometry(7, 64)):
                assert op.run(dispatch, geometry, operands).tobytes() == op(*operands).tobytes()
    assert seen == {program.name for op in ARRAY_OPS.values() for program in op.programs}
    assert complaints() == ""


def without(barrier, block):
    kept = [statement for statement in block if statement is not barrier]
    return tuple(replace(s, body=without(barrier, s.body)) if isinstance(s, ir.Loop) else s for s in kept)


@pytest.mark.parametrize(
    ("op_id", "number"),
    [
        ("sum.f32", 0),
        ("sum.f32", 1),
        ("argmax.f32", 1),
        ("gemm.f32", 0),
        ("gemm.f32", 1),
        ("histogram.u32", 0),
    ],
)
def test_a_removed_barrier_is_reported(oclgrind, reference, monkeypatch, op_id, number):
    # The lowering would put some of them back.
    monkeypatch.setattr("conformance.backends.codegen.render.with_barriers_lifted", lambda body: body)
    (backend, complaints), op = oclgrind, ARRAY_OPS[op_id]
    (program,), operands = op.programs, varied_batch(op, 0).only([0]).operands
    barrier = [statement for statement in ir.statements(program.body) if statement == ir.Barrier()][number]
    racy = replace(program, body=without(barrier, program.body))
    op.run(lambda _, launch: backend._run(racy, launch), Geometry(), operands)
    assert "data race" in complaints()
    with pytest.raises(conformance.InvalidProgram, match="data-race"):
        op.run(lambda _, launch: reference._run(racy, launch), Geometry(), operands)


def test_an_overrun_is_reported(oclgrind, monkeypatch):
    (backend, complaints), render = oclgrind, languages.render
    monkeypatch.setattr(
        languages, "render", lambda *a, **k: render(*a, **k).replace("b_partial[256];", "b_partial[9];")
    )
    conformance.apply("sum.u32", range(256), backend=backend)
    assert "Invalid write" in complaints()

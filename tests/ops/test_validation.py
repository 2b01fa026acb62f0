"""Each rule refuses what it is for, names the place, and lets the program just inside its limit run."""

import numpy as np
import pytest

import conformance
from conformance import InvalidProgram, Kernel, boolean, const, f32, f64, lookup, u32
from conformance.ops.ir import nodes as ir
from conformance.ops.ir import validate
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS

ZERO, GLOBAL_ID = ir.Const(u32, 0), ir.Index("global_id")
TRUE = ir.Const(boolean, 1)
BUFFERS = (
    ir.Buffer("x", f32, "input"),
    ir.Buffer("out", u32, "written"),
    ir.Buffer("total", f32, "accumulated"),
    ir.Buffer("tile", u32, "shared", 4),
)


def program(*body, buffers=BUFFERS, name="p", group_size=None):
    return ir.Program(name, buffers, (ir.Var("n", u32),), body, group_size)


def store(value):
    return ir.Store("out", GLOBAL_ID, value)


def call(op_id, *operands):
    return ir.Apply(OPS[op_id], operands)


def nested_expression(depth, op_id="sub.u32", leaf=GLOBAL_ID):
    expr = leaf
    for _ in range(depth - 1):
        expr = call(op_id, expr, leaf)
    return expr


def nested_block(depth, statement):
    for level in range(depth):
        loop = ir.Loop(f"i{level}", ir.Const(u32, 1), 1, (statement,))
        statement = loop if level % 8 == 0 else ir.If(TRUE, (statement,))
    return statement


VARYING = call("lt.u32", GLOBAL_ID, ir.Var("n", u32))
SET_BY_SOME = ir.If(VARYING, (ir.Assign("v", ir.Const(u32, 1)),))
BARRIER_ON_V = ir.Loop("j", ir.Var("v", u32), 4, (ir.Barrier(),))
MALFORMED = [
    ("types", "body[0]", program(store(ir.Const(f32, 0)))),
    ("types", "body[0]", program(store(call("add.u32", ZERO, ir.Const(f32, 0))))),
    ("types", "body[0]", program(store(call("add.u32", ZERO)))),
    ("types", "body[0]", program(store(ir.Const(u32, 1 << 32)))),
    ("types", "body[0]", program(ir.If(ir.Const(boolean, 2), ()))),
    ("types", "body[0]", program(ir.If(ZERO, ()))),
    ("types", "body[0]", program(store(ir.Load("x", u32, ZERO)))),
    ("types", "body[0]", program(store(ir.Lookup(u32, (-1,), ZERO)))),
    ("types", "body[0]", program(ir.Let("v", ir.Var("n", f32)))),
    ("types", "body[0]", program(ir.Store("out", ir.Const(f32, 0), ZERO))),
    ("types", "body[0]", program(ir.Atomic("add", "total", ZERO, ir.Const(f32, 0)))),
    ("types", "body[1]", program(ir.Let("v", ZERO), ir.Assign("v", TRUE))),
    ("scope", "body[0]", program(store(ir.Var("nothing", u32)))),
    ("scope", "body[0]", program(ir.Let("v", ir.Var("v", u32)))),
    ("scope", "body[0]", program(store(ir.Length("nothing")))),
    ("scope", "body[0]", program(store(ir.Index("lane")))),
    ("scope", "body[1]", program(ir.If(TRUE, (ir.Let("v", ZERO),)), store(ir.Var("v", u32)))),
    ("scope", "body[0].else[0]", program(ir.If(TRUE, (ir.Let("v", ZERO),), (store(ir.Var("v", u32)),)))),
    ("scope", "body[1]", program(ir.Loop("i", ZERO, 1, ()), store(ir.Var("i", u32)))),
    ("names", "name", program(name="p(){} //")),
    ("names", "body[0]", program(ir.Let("a;b", ZERO))),
    ("names", "body[0]", program(ir.Let("out", ZERO))),
    ("access", "body[0]", program(ir.Store("x", ZERO, ir.Const(f32, 0)))),
    ("access", "body[0]", program(ir.Atomic("add", "out", ZERO, ZERO))),
    ("access", "body[0]", program(ir.Assign("n", ZERO))),
    ("access", "body[0].body[0]", program(ir.Loop("i", ZERO, 1, (ir.Assign("i", ZERO),)))),
    ("access", "buffers[0]", program(buffers=(ir.Buffer("b", u32, "both"),))),
    ("unknown-op", "body[0]", program(ir.Atomic("exchange", "tile", ZERO, ZERO))),
    ("unknown-op", "body[0]", program(ir.Let("v", ir.Apply(INTERNAL_OPS["as_f16.u32"], (ZERO,))))),
    ("unbounded-loop", "body[0]", program(ir.Loop("i", ir.Var("n", u32), None, ()))),
    ("unbounded-loop", "body[0]", program(ir.Loop("i", ZERO, -1, ()))),
    ("divergent-barrier", "body[0].then[0]", program(ir.If(VARYING, (ir.Barrier(),)))),
    (
        "divergent-barrier",
        "body[0].else[0].then[0]",
        program(ir.If(VARYING, (), (ir.If(TRUE, (ir.Barrier(),)),))),
    ),
    ("divergent-barrier", "body[0].body[0]", program(ir.Loop("i", ir.Index("local_id"), 9, (ir.Barrier(),)))),
    ("divergent-barrier", "body[1].body[0]", program(ir.Let("v", ir.Load("tile", u32, ZERO)), BARRIER_ON_V)),
    ("divergent-barrier", "body[2].body[0]", program(ir.Let("v", ZERO), SET_BY_SOME, BARRIER_ON_V)),
    (
        "divergent-barrier",
        "body[1].body[0].body[0]",
        program(ir.Let("v", ZERO), ir.Loop("i", ZERO, 2, (BARRIER_ON_V, SET_BY_SOME))),
    ),
    ("no-output", "buffers", program(buffers=BUFFERS[:1])),
    ("size", "group_size", program(group_size=1025)),
    ("size", "buffers", program(buffers=tuple(ir.Buffer(f"b{n}", u32, "written") for n in range(64)))),
    ("size", "buffers[4]", program(buffers=(*BUFFERS, ir.Buffer("big", f64, "shared", 4095)))),
    ("size", "buffers[4]", program(buffers=(*BUFFERS, ir.Buffer("none", f64, "shared", 0)))),
    ("size", "body[0]", program(store(ir.Lookup(u32, (0,) * 8193, ZERO)))),
    ("size", "body[0].body[0]", program(ir.Loop("i", ZERO, 1 << 14, (ir.Loop("j", ZERO, 16385, ()),)))),
    ("size", "body[100000]", program(*[ir.Barrier()] * 100_001)),
    ("nesting", "body[0]", program(store(nested_expression(validate.MAX_EXPRESSION_DEPTH + 1)))),
    ("nesting", "body[0]", program(nested_block(validate.MAX_BLOCK_DEPTH + 1, store(ZERO)))),
]


@pytest.mark.parametrize(("rule", "place", "malformed"), MALFORMED)
def test_a_malformed_program_is_refused_with_rule_and_place(rule, place, malformed):
    with pytest.raises(InvalidProgram) as caught:
        validate.validate(malformed)
    assert caught.value.rule == rule
    assert f" at {place}" in caught.value.place
    assert rule in str(caught.value) and place in str(caught.value)


def test_a_program_at_the_limits_lowers_and_runs(backend):
    # Signed subtraction opens the most brackets for each level.
    leaf = ir.Var("v", conformance.i32)
    deep = call("to_u32.i32", nested_expression(validate.MAX_EXPRESSION_DEPTH - 1, "sub.i32", leaf))
    spare = [ir.Buffer(f"b{n}", f64, "input") for n in range(validate.MAX_PARAMETERS - 3)]
    buffers = (*spare, BUFFERS[1], ir.Buffer("big", f64, "shared", validate.MAX_SHARED_BYTES // 8))
    body = ir.Let("v", call("to_i32.u32", GLOBAL_ID)), nested_block(validate.MAX_BLOCK_DEPTH, store(deep))
    limit = conformance.loads(conformance.dumps(program(*body, buffers=buffers)))
    inputs = {buffer.name: np.zeros(3) for buffer in spare} | {"n": 0}
    assert conformance.execute(limit, inputs, backend=backend)["out"].view(np.int32).tolist() == [0, -45, -90]
    assert ".entry k_p" in conformance.lower(limit, "ptx")


def python_rebinding(k, x):
    y = x[0]
    with k.loop(10):
        y = y * 2


@pytest.mark.parametrize(
    ("rule", "hint", "mistake"),
    [
        ("types", "convert with", lambda k, x: x[0] + k.global_id),
        ("types", "not of type u32", lambda k, x: k.global_id + 0.5),
        ("types", "outside u32", lambda k, x: x[-1]),
        ("types", "k.when", lambda k, x: 1 if x[0] < 0 else 2),
        ("types", "const", lambda k, x: (x[0] < 0).select(1, 2)),
        ("types", "not a number", lambda k, x: const(f32, "1")),
        ("types", "not a type", lambda k, x: k.input("y", np.float32)),
        ("types", "not a type", lambda k, x: k.local("f32", 0)),
        ("types", "not a type", lambda k, x: lookup(float, [1.0], 0)),
        ("types", ".value", lambda k, x: k.local(u32, 0) == 0),
        ("scope", "another Kernel", lambda k, x: (k.let(Kernel("q").let(k.global_id)), k.build())),
        ("scope", "k.local", python_rebinding),
        ("unknown-op", "did you mean 'sqrt.f32'", lambda k, x: x[0].sqr()),
        ("scope", "must directly follow", lambda k, x: k.otherwise().__enter__()),
    ],
)
def test_the_builder_refuses_a_slip_where_it_is_made(rule, hint, mistake):
    k = Kernel("p")
    with pytest.raises(InvalidProgram, match=hint) as caught:
        mistake(k, k.input("x", f32))
    assert caught.value.rule == rule


def test_a_refusal_at_build_names_the_python_line():
    k = Kernel("p")
    out = k.output("out", u32)
    with k.when(k.local_id < 3):
        k.barrier()  # the culprit
    out[k.global_id] = 0
    with pytest.raises(InvalidProgram, match="divergent-barrier") as caught:
        k.build()
    file, line = caught.value.place.partition("written at ")[2].rstrip(")").rsplit(":", 1)
    with open(file) as source:  # noqa: PTH123
        assert source.readlines()[int(line) - 1].endswith("# the culprit\n")


def test_a_program_made_without_the_builder_is_validated_before_it_runs():
    with pytest.raises(InvalidProgram, match="names"):
        conformance.execute(program(store(ZERO), name="p(){}"), {"x": [1.0], "n": 1})

import json
import pickle

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import programs

from conformance import Kernel, UsageError, const, dumps, f32, loads, lower
from conformance.ops.ir import nodes as ir

SAMPLE = (ROOT / "tests/samples/program-1.json").read_bytes()


@settings(max_examples=40)
@given(programs())
def test_round_trip(program):
    data = dumps(program)
    assert loads(data) == program
    assert dumps(loads(data)) == data
    assert pickle.loads(pickle.dumps(program)) == program


def test_nan_payloads_and_minus_zero_survive():
    patterns = [0x7F800001, 0xFFC00123, 0x80000000, 0]
    k = Kernel("constants")
    out = k.output("out", f32)
    for position, value in enumerate(f32.from_bits(patterns)):
        out[position] = const(f32, value)
    assert [statement.value.bits for statement in loads(dumps(k.build())).body] == patterns


def test_the_sample_of_format_1_opens_and_holds_every_node():
    program = loads(SAMPLE)
    assert dumps(program) == SAMPLE
    statements = list(ir.statements(program.body))
    nodes = ir.postorder(*(root for statement in statements for root in ir.expressions(statement)))
    assert {type(node) for node in [*statements, *nodes]} == {*ir.Statement.__args__, *ir.Expr.__args__}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_again_by_an_editor_is_the_same_program(encoding):
    text = json.dumps(json.loads(SAMPLE), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert dumps(loads(text.encode(encoding))) == SAMPLE


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "program:1:1: is not JSON"),
        (SAMPLE[:200], "is not JSON"),
        (b"[]", '"kind"'),
        (b"[" * 100_000, "nested too deeply"),
        (b"1" * 10_000, "too many digits"),
        (SAMPLE.replace(b'"format":1', b'"format":2'), "upgrade"),
        (SAMPLE.replace(b'"format":1', b'"format":true'), "version number"),
        (SAMPLE.replace(b'"format":1', b'"format":1,"format":1'), "appears twice"),
        (SAMPLE.replace(b'"format":1', b'"format":1,"extra":1'), "'extra' is unknown"),
        (SAMPLE.replace(b"add.u32", b"addd.u32"), r"at body\[.*did you mean 'add.u32'"),
        (SAMPLE.replace(b'["barrier"]', b'["barrier",1]'), "takes 0 fields"),
        (SAMPLE.replace(b'["index","local_id"]', b'["not.u32",' * 300 + b"0" + b"]" * 300), "nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(data, cause):
    with pytest.raises(UsageError, match=cause):
        loads(data)


def slots(node):
    if isinstance(node, list | dict):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            yield from slots(node[key])


JUNK = st.sampled_from(
    [None, True, -1, 0, 2**70, 1.5, "", "x", "f64", "0x1", "\ud800", [], {}, [[]], ["var"]]
)


@settings(max_examples=400)
@given(st.data())
def test_a_mangled_program_is_refused_cleanly_or_is_valid(data):
    document = json.loads(SAMPLE)
    everywhere = list(slots(document))
    (parent, key), (donor, donor_key) = (
        everywhere[data.draw(st.integers(0, len(everywhere) - 1))] for _ in "ab"
    )
    parent[key] = data.draw(JUNK | st.just(json.loads(json.dumps(donor[donor_key]))))
    if data.draw(st.integers(0, 4)) == 4:
        del parent[key]
    try:
        program = loads(json.dumps(document))
    except UsageError as error:
        assert str(error).startswith("program")
    else:
        assert loads(dumps(program)) == program
        assert f"k_{program.name}" in lower(program, "opencl")

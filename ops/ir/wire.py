"""Programs as canonical JSON. A node is a list: its tag, then its fields. See docs/formats.md."""

import json
import re
from typing import Any, NoReturn

from conformance.ops.ir import nodes as ir
from conformance.ops.ir.types import TYPES, Type
from conformance.ops.ir.validate import MAX_BLOCK_DEPTH, MAX_EXPRESSION_DEPTH, validate
from conformance.ops.ir.vocabulary import NAMED_OPS, op_hint
from conformance.support.errors import InvalidProgram, UsageError, did_you_mean, quoted
from conformance.support.files import check_header, decode_text, parse_json

FORMAT = 1
KIND = "conformance-program"

# Each tag's class, and its fields in wire order as attribute=shape. An op's tag is its id.
_EXPRESSIONS: dict[str, tuple[type, dict[str, str]]] = {
    "const": (ir.Const, {"type": "type", "bits": "bits"}),
    "var": (ir.Var, {"name": "text", "type": "type"}),
    "index": (ir.Index, {"kind": "text"}),
    "length": (ir.Length, {"buffer": "text"}),
    "load": (ir.Load, {"buffer": "text", "type": "type", "index": "expr"}),
    "lookup": (ir.Lookup, {"type": "type", "table": "bits[]", "index": "expr"}),
}
_STATEMENTS: dict[str, tuple[type, dict[str, str]]] = {
    "let": (ir.Let, {"name": "text", "value": "expr"}),
    "assign": (ir.Assign, {"name": "text", "value": "expr"}),
    "store": (ir.Store, {"buffer": "text", "index": "expr", "value": "expr"}),
    "atomic": (ir.Atomic, {"kind": "text", "buffer": "text", "index": "expr", "value": "expr"}),
    "if": (ir.If, {"condition": "expr", "then": "statement[]", "otherwise": "statement[]"}),
    "loop": (ir.Loop, {"counter": "text", "count": "expr", "bound": "count", "body": "statement[]"}),
    "barrier": (ir.Barrier, {}),
}
_NODES: dict[str, dict[str, tuple[type, dict[str, str]]]] = {
    "expr": _EXPRESSIONS,
    "statement": _STATEMENTS,
    "scalar": {"var": _EXPRESSIONS["var"]},
    "buffer": {"buffer": (ir.Buffer, {"name": "text", "type": "type", "role": "text", "length": "count"})},
}
_PROGRAM = {
    "name": "text",
    "buffers": "buffer[]",
    "scalars": "scalar[]",
    "group_size": "count",
    "body": "statement[]",
}
_TAGS = {cls: (tag, fields) for nodes in _NODES.values() for tag, (cls, fields) in nodes.items()}
_BITS = re.compile(r"0x[0-9a-f]{1,16}", re.IGNORECASE)
_MAX_DEPTH = MAX_BLOCK_DEPTH + MAX_EXPRESSION_DEPTH + 8  # just past what validation would name


def dumps(program: ir.Program) -> bytes:
    """Gives the canonical bytes of a program: equal programs give equal bytes."""
    validate(program)
    return json.dumps(to_document(program), separators=(",", ":")).encode() + b"\n"


def loads(data: bytes | str) -> ir.Program:
    """Reads and validates a program of any released format."""
    if not isinstance(data, bytes | str):
        raise UsageError(f"loads takes the bytes or text of a program, not {quoted(data)}")
    text = decode_text(data.encode(errors="replace") if isinstance(data, str) else data, "program")
    return from_document(parse_json(text, "program"), "program")


def to_document(program: ir.Program) -> dict[str, Any]:
    fields = {name: _encode(getattr(program, name), shape) for name, shape in _PROGRAM.items()}
    return {"kind": KIND, "format": FORMAT, **fields}


def from_document(document: Any, origin: str) -> ir.Program:
    members = check_header(document, KIND, FORMAT, origin)
    for key in sorted(members.keys() ^ {"kind", "format", *_PROGRAM}):
        _refuse(origin, f"the key {quoted(key)} is {'unknown' if key in members else 'missing'}")
    fields = {
        name: _decode(members[name], shape, f"{origin} at {name}", 0) for name, shape in _PROGRAM.items()
    }
    program = ir.Program(**fields)
    validate(program)
    return program


def _encode(value: Any, shape: str) -> Any:
    if shape.endswith("[]"):
        return [_encode(item, shape[:-2]) for item in value]
    if isinstance(value, ir.Apply):
        return [value.op.id, *_encode(value.operands, "expr[]")]
    if shape in _NODES:
        tag, fields = _TAGS[type(value)]
        return [tag, *(_encode(getattr(value, name), inner) for name, inner in fields.items())]
    if isinstance(value, Type):
        return value.name
    return hex(value) if shape == "bits" else value


def _refuse(place: str, cause: str, rule: str = "wire") -> NoReturn:
    raise InvalidProgram(rule, place, cause)


def _decode(data: Any, shape: str, place: str, depth: int) -> Any:
    if shape.endswith("[]"):
        if not isinstance(data, list):
            _refuse(place, f"expected a list, not {_glimpse(data)}")
        return tuple(_decode(item, shape[:-2], f"{place}[{n}]", depth) for n, item in enumerate(data))
    if shape in _NODES:
        return _decode_node(data, shape, place, depth + 1)
    if shape == "count":
        if data is not None and type(data) is not int:
            _refuse(place, f"expected a whole number or null, not {_glimpse(data)}")
        return data
    if not isinstance(data, str):
        _refuse(place, f"expected a string, not {_glimpse(data)}")
    if shape == "type":
        if data not in TYPES:
            _refuse(place, f"unknown type {quoted(data)}{did_you_mean(data, TYPES)}", "types")
        return TYPES[data]
    if shape == "bits":
        if not _BITS.fullmatch(data):
            _refuse(place, f"expected bits such as '0x3f800000', not {quoted(data)}")
        return int(data, 16)
    return data


def _decode_node(data: Any, shape: str, place: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        limits = f"{MAX_BLOCK_DEPTH} for blocks and {MAX_EXPRESSION_DEPTH} for expressions"
        _refuse(place[:200], f"nesting is past the limits, which are {limits}", "nesting")
    if not isinstance(data, list) or not data or not isinstance(data[0], str):
        _refuse(place, f"expected a list that starts with the tag of a {shape}, not {_glimpse(data)}")
    tag, *items = data
    if shape == "expr" and tag in NAMED_OPS:
        return ir.Apply(NAMED_OPS[tag], _decode(items, "expr[]", f"{place}.operands", depth))
    if tag not in _NODES[shape]:
        choices = [*_NODES[shape], *(NAMED_OPS if shape == "expr" else ())]
        rule = "unknown-op" if "." in tag else "wire"
        _refuse(place, f"unknown {shape} {quoted(tag)}{op_hint(tag, choices)}", rule)
    cls, fields = _NODES[shape][tag]
    if len(items) != len(fields):
        _refuse(place, f"{tag!r} takes {len(fields)} fields ({', '.join(fields)}) but has {len(items)}")
    pairs = zip(fields.items(), items, strict=True)
    return cls(**{name: _decode(item, inner, f"{place}.{name}", depth) for (name, inner), item in pairs})


def _glimpse(data: Any) -> str:
    return "this list" if isinstance(data, list) else "an object" if isinstance(data, dict) else quoted(data)

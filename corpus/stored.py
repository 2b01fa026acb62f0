"""Stored programs: a program, one launch of it, and the outputs that it must give. See docs/formats.md."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from conformance.ops.ir import wire
from conformance.ops.ir.launch import Launch, plan_launch
from conformance.ops.ir.nodes import Buffer, Program
from conformance.ops.ir.numbers import format_hex, parse_bits
from conformance.ops.ir.types import Array, Type, bits_of
from conformance.support.errors import UsageError, quoted
from conformance.support.files import check_header, parse_json

FORMAT = 1
KIND = "conformance-case"


@dataclass(frozen=True)
class StoredCase:
    program: Program
    launch: Launch
    expected: dict[str, Array]
    origin: str = ""  # the file that it was read from
    note: str = ""

    @property
    def compared(self) -> list[Buffer]:
        """An output with no elements is there only to be guarded, unless the case has no other."""
        outputs = list(self.program.outputs)
        return [output for output in outputs if len(self.expected[output.name])] or outputs


class _Document(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    kind: str
    format: int
    note: str = ""
    program: Any
    threads: int
    group_size: int
    inputs: dict[str, str]
    expected: dict[str, str]


def dump_case(case: StoredCase) -> bytes:
    types = _types_in(case.program)

    def spelled(arrays: Any) -> dict[str, str]:
        return {
            name: " ".join(format_hex(bits, types[name]) for bits in bits_of(values).tolist())
            for name, values in arrays.items()
        }

    document = _Document(
        kind=KIND,
        format=FORMAT,
        note=case.note,
        program=wire.to_document(case.program),
        threads=case.launch.threads,
        group_size=case.launch.group_size,
        inputs=spelled(case.launch.inputs),
        expected=spelled(case.expected),
    )
    members = msgspec.structs.asdict(document).items()
    return ("{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in members) + "\n}\n").encode()


def _is_bare_program(members: Any) -> bool:
    return isinstance(members, dict) and members.get("kind") == wire.KIND


def parse_program(text: str, origin: str) -> Program:
    """Reads the program in a file, whether it is stored alone or with a case."""
    members = parse_json(text, origin)
    return (
        wire.from_document(members, origin) if _is_bare_program(members) else parse_case(text, origin).program
    )


def parse_case(text: str, origin: str) -> StoredCase:
    members = parse_json(text, origin)
    if _is_bare_program(members):
        wire.from_document(members, origin)
        raise UsageError(
            f"{origin}: is a program with no inputs or outputs; store it with conformance.save_case"
        )
    check_header(members, KIND, FORMAT, origin)
    try:
        document = msgspec.convert(members, _Document)
        program = wire.from_document(document.program, "program")
        return StoredCase(program, *_launch_and_outputs(document, program), origin, document.note)
    except (msgspec.ValidationError, UnicodeError, UsageError) as error:
        raise UsageError(f"{origin}: {error}") from None


def _types_in(program: Program) -> dict[str, Type]:
    return {b.name: b.type for b in program.buffers} | {s.name: s.type for s in program.scalars}


def _launch_and_outputs(document: _Document, program: Program) -> tuple[Launch, dict[str, Array]]:
    types = _types_in(program)

    def parsed(section: str, texts: dict[str, str]) -> dict[str, Any]:
        arrays = {}
        for name, text in texts.items():
            if name not in types:
                raise UsageError(f"{section}: the program has nothing called {quoted(name)}")
            try:
                arrays[name] = types[name].from_bits([parse_bits(word, types[name]) for word in text.split()])
            except ValueError as error:
                raise UsageError(f"{section}.{name}: {error}") from None
        return arrays

    inputs, expected = parsed("inputs", document.inputs), parsed("expected", document.expected)
    for name in inputs.keys() & {scalar.name for scalar in program.scalars}:
        if len(inputs[name]) != 1:
            raise UsageError(f"inputs.{name}: a scalar has one value, not {len(inputs[name])}")
        inputs[name] = inputs[name][0]
    for output in program.outputs:
        if output.name not in expected:
            raise UsageError(f"expected: has no values for the output {output.name!r}")
    if document.threads == 0:
        raise UsageError("threads: with none, the case would pass without running")
    lengths = {name: len(values) for name, values in expected.items()}
    launch = plan_launch(
        program, inputs, threads=document.threads, lengths=lengths, group_size=document.group_size
    )
    return launch, expected

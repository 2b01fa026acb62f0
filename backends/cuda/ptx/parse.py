"""PTX text as functions, variables and instructions. Operands stay text until they are first executed."""

import re
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from conformance.support.errors import DeviceError, quoted

NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*")

_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|\.pragma\s+"[^"]*"\s*;', re.DOTALL)
_SHARED_ARRAY = re.compile(r"^(?:\.\w+ )?\.shared\s[^;]*?([\w$]+)\[\d+\];", re.MULTILINE)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<guard>@!?[%\w$]+\s+)?(?P<opcode>[a-z][\w.]*(?:::[\w.]+)*)(?![\w$]|\s*:)(?P<operands>[^;]*);
      | (?P<label>[\w$]+)\s*:(?:\s*\.branchtargets(?P<targets>[^;]*);)?
      | (?P<brace>[{}])
      | \.(?:version|target|address_size|loc|file)\b[^\n]*
      | \.section\b[^}]*}
      | (?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*
            (?P<function>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<tuning>[^{;]*)(?P<opening>[{;])
      | (?P<declaration>\.[^;]*);
      | (?P<other>\S[^\n]*)
    )""",
    re.VERBOSE,
)
_DECLARATION = re.compile(
    r"(?:\.(?:visible|weak|extern|common)\s+)*\.(?P<space>reg|param|global|const|shared|local)\s*"
    r"(?:\.align\s+(?P<align>\d+)\s*)?\.(?P<type>pred|[bsuf]\d+|f16x2)\s+(?:\.ptr\s*(?:\.[a-z]+\s+)*\d*\s*)?"
    r"(?P<names>[%\w$<>,\s]+?)(?P<extent>\[\d*\])?\s*(?:=\s*\{?(?P<values>[^}]*)\}?)?"
)


def cannot_emulate(what: str) -> DeviceError:
    return DeviceError("unknown-instruction", f"the PTX emulator does not know {what}")


class Instruction(NamedTuple):
    opcode: str
    operands: str
    guard: str = ""  # a predicate, or ! and a predicate; only a branch has one
    place: str = ""  # its file and line in the source, if the PTX tells


class Variable(NamedTuple):
    space: str
    type: str
    size: int
    alignment: int
    values: tuple[str, ...] = ()


@dataclass
class Function:
    parameters: list[str]
    results: list[str]
    max_threads: int | None = None
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)
    registers: dict[str, str] = field(default_factory=dict)  # each one's type; %r<9> is under "%r<"
    variables: dict[str, Variable] = field(default_factory=dict)


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)

    @property
    def opcodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(i.opcode for f in self.functions.values() for i in f.instructions))


def parse(text: str) -> Module:
    module, function = Module(), Function([], [])
    scopes: list[dict[str, str]] = []  # of each open brace: its names, made unique in the function
    for found in _STATEMENT.finditer(_COMMENT.sub("", text)):
        if found["opcode"] and scopes:
            guard, operands = (found["guard"] or "@")[1:].strip(), found["operands"].strip()
            if len(scopes) > 1:
                guard, operands = _renamed(guard, scopes[-1]), _renamed(operands, scopes[-1])
            _append(function, Instruction(found["opcode"], operands, guard))
        elif found["targets"]:
            function.jump_tables[found["label"]] = NAME.findall(found["targets"])
        elif found["label"] and found["label"] not in function.labels:
            function.labels[found["label"]] = len(function.instructions)
        elif found["brace"]:
            scopes = [*scopes, dict(scopes[-1])] if found["brace"] == "{" else scopes[:-1]
        elif found["opening"] == "{":
            function = module.functions[found["function"]] = _function(found)
            scopes = [{}]
        elif found["declaration"]:
            for name, variable in _declared(found["declaration"]).items():
                if len(scopes) > 1:
                    if "<" in name:
                        raise cannot_emulate(f"numbered registers inside braces: {name}")
                    scopes[-1][name] = f"{name}${found.start()}"
                    name = scopes[-1][name]
                if variable.space == "reg":
                    function.registers[re.sub(r"\d+>$", "", name)] = variable.type
                else:
                    (function if scopes else module).variables[name] = variable
        elif found["other"] or found["opcode"] or found["label"]:
            raise cannot_emulate(f"the statement {quoted(found[0].strip())}")
    return module


def code_of(text: str, entry: str) -> str:
    """Strips a module of the functions and shared arrays that this kernel cannot reach."""
    text = _COMMENT.sub("", text)
    spans: dict[str, tuple[int, int]] = {}
    name, start = "", 0
    for found in _STATEMENT.finditer(text):
        if found["opening"] == "{":
            name, start = found["function"], found.start()
        elif found["brace"] == "}":
            spans[name] = start, found.end()
    needed, unread = set(), {entry}
    while unread:
        needed.add(name := unread.pop())
        unread |= spans.keys() & set(NAME.findall(text[slice(*spans[name])])) - needed
    for start, end in sorted((spans[name] for name in spans.keys() - needed), reverse=True):
        text = text[:start] + text[end:]
    mentions = Counter(NAME.findall(text))
    return _SHARED_ARRAY.sub(lambda found: found[0] if mentions[found[1]] > 1 else "", text)


def opcodes_in(text: str) -> tuple[str, ...]:
    """Lists a module's opcodes, even if it has declarations that `parse` refuses."""
    opcodes = (found["opcode"] for found in _STATEMENT.finditer(_COMMENT.sub("", text)))
    return tuple(dict.fromkeys(filter(None, opcodes)))


def _renamed(text: str, names: dict[str, str]) -> str:
    return NAME.sub(lambda name: names.get(name[0], name[0]), text)


def _append(function: Function, instruction: Instruction) -> None:
    """Adds an instruction. Any guarded one but a branch becomes a branch around it."""
    guard, instructions = instruction.guard, function.instructions
    if guard and instruction.opcode not in ("bra", "bra.uni"):
        label = f"$skip${len(instructions)}"
        instructions.append(Instruction("bra", label, guard[1:] if guard[0] == "!" else f"!{guard}"))
        function.labels[label] = len(instructions) + 1
        instruction = instruction._replace(guard="")
    instructions.append(instruction)


def _function(head: re.Match[str]) -> Function:
    parameters, results = (
        {
            name: v
            for text in (head[part] or "").split(",")
            if text.strip()
            for name, v in _declared(text).items()
        }
        for part in ("parameters", "results")
    )
    bound = re.search(r"\.maxntid\s+(\d+(?:\s*,\s*\d+)*)", head["tuning"])
    threads = prod(map(int, bound[1].split(","))) if bound else None
    return Function(list(parameters), list(results), threads, variables=parameters | results)


def _declared(text: str) -> dict[str, Variable]:
    if not (found := _DECLARATION.fullmatch(text.strip())):
        raise cannot_emulate(f"the declaration {quoted(text.strip())}")
    kind = found["type"].replace("f16x2", "b32")
    item = 1 if kind == "pred" else int(kind[1:]) // 8
    count = int(found["extent"][1:-1] or 0) if found["extent"] else 1
    values = tuple(value.strip() for value in found["values"].split(",")) if found["values"] else ()
    variable = Variable(found["space"], kind, item * count, int(found["align"] or item), values)
    return {name.strip(): variable for name in found["names"].split(",")}

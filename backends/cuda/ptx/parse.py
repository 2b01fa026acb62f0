"""PTX text as functions, variables and instructions. Operands stay text until they are first executed."""

import re
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from conformance.backends.cuda.ptx.places import Places
from conformance.support.errors import DeviceError, quoted

NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*")

_COMMENT = re.compile(r'(?P<kept>"(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/|\.pragma\s+"[^;]*;', re.DOTALL)
_SHARED_ARRAY = re.compile(r"^(?:\.\w+ )?\.shared\s[^;]*?([\w$]+)\[\d+\];", re.MULTILINE)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<guard>@!?[%\w$]+\s+)?(?P<opcode>[a-z][\w.]*(?:::[\w.]+)*)(?![\w$]|\s*:)(?P<operands>[^;]*);
      | (?P<label>[\w$]+)\s*:(?:\s*\.branchtargets(?P<targets>[^;]*);|\s*\.call[^;]*;)?
      | (?P<brace>[{}])
      | \.loc\b(?P<location>[^\n]*)
      | \.(?:version|target|address_size|file)\b[^\n]*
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
    r"(?:\.attribute\(\.managed\)\s*)?(?:\.align\s+(?P<align>\d+)\s*)?(?:\.v(?P<lanes>[24])\s*)?"
    r"\.(?P<type>pred|[bsu](?:8|16|32|64)|f(?:32|64)|b?f16(?:x2)?)\s+(?:\.ptr\s*(?:\.[a-z]+\s*)*\d*\s*)?"
    r"(?P<names>[%\w$<>,\s]+?)(?P<extent>(?:\[\d*\])*)\s*(?:=(?P<values>.*))?",
    re.DOTALL,
)
_NAME_AND_LANE = re.compile(rf"({NAME.pattern})(\.[xyzwrgba]\b)?")
_AS_BITS = {"f16": "b16", "bf16": "b16", "f16x2": "b32", "bf16x2": "b32"}
_MAX_SCOPED_REGISTERS = 1 << 12  # of one declaration such as %r<9>, where each needs a name of its own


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
    lanes: int = 1  # of a vector


@dataclass
class Function:
    parameters: list[str]
    results: list[str]
    max_threads: int | None = None
    is_kernel: bool = False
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


@dataclass
class _Scope:
    """What an open brace holds."""

    start: int  # its first instruction
    names: dict[str, str]  # as they are spelled in the whole function
    labels: dict[str, int] = field(default_factory=dict)


def parse(text: str) -> Module:
    module, function, text = Module(), Function([], []), _without_comments(text)
    places = Places(text)
    scopes: list[_Scope] = []
    for found in _STATEMENT.finditer(text):
        if found["opcode"] and scopes:
            guard, operands = (found["guard"] or "@")[1:].strip(), found["operands"].strip()
            if names := scopes[-1].names:
                guard, operands = _renamed(guard, names), _renamed(operands, names)
            _append(function, Instruction(found["opcode"], operands, guard, places.current))
        elif found["location"]:
            places.follow(found["location"])
        elif found["targets"]:
            function.jump_tables[found["label"]] = NAME.findall(found["targets"])
        elif found["label"] and scopes and found["label"] not in scopes[-1].labels:
            scopes[-1].labels[found["label"]] = len(function.instructions)
        elif found["brace"] == "{" and scopes:
            scopes.append(_Scope(len(function.instructions), dict(scopes[-1].names)))
        elif found["brace"] == "}" and scopes:
            _close(function, scopes.pop(), f"${found.start()}" if scopes else "")
        elif found["opening"] == "{":
            function = module.functions[found["function"]] = _function(found)
            scopes = [_Scope(0, {})]
            places.current = ""
        elif found["declaration"] and not scopes:
            module.variables |= _declared(found["declaration"])
        elif found["declaration"]:
            suffix = f"${found.start()}" if len(scopes) > 1 else ""
            for name, variable in _declared(found["declaration"]).items():
                _declare(function, scopes[-1], name, variable, suffix)
        elif found["other"] or found["opcode"] or found["label"] or found["brace"]:
            raise cannot_emulate(f"the statement {quoted(found[0].strip())}")
    if scopes:
        raise cannot_emulate("a function that does not end")
    return module


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found["kept"] or "\n" * found[0].count("\n"), text)


def _declare(function: Function, scope: _Scope, name: str, variable: Variable, suffix: str) -> None:
    """Adds a variable or registers. The suffix keeps the names of an inner scope apart."""
    stem, _, count = name.removesuffix(">").partition("<")
    if variable.space == "reg" and variable.lanes == 1 and not suffix:
        function.registers[f"{stem}<" if count else name] = variable.type
        return
    if count and not (count.isdigit() and int(count) <= _MAX_SCOPED_REGISTERS):
        raise cannot_emulate(f"the declaration of {quoted(name)}")
    for each in [f"{stem}{number}" for number in range(int(count))] if count else [name]:
        own = each + suffix
        if variable.space != "reg":
            function.variables[own] = variable
        elif variable.lanes == 1:
            function.registers[own] = variable.type
        else:
            parts = [f"{own}${lane}" for lane in range(variable.lanes)]
            function.registers |= dict.fromkeys(parts, variable.type)
            for letters in ("xyzw", "rgba"):
                scope.names |= {
                    f"{each}.{letter}": part for letter, part in zip(letters, parts, strict=False)
                }
            own = f"{{{', '.join(parts)}}}"
        if own != each:
            scope.names[each] = own


def _close(function: Function, scope: _Scope, suffix: str) -> None:
    """Gives a scope's labels to the function. Inline assembly repeats its labels wherever it is used."""
    names = {label: label + suffix for label in scope.labels}
    function.labels |= {names[label]: at for label, at in scope.labels.items()}
    for at in range(scope.start, len(function.instructions)) if names and suffix else ():
        if (instruction := function.instructions[at]).operands in names:
            function.instructions[at] = instruction._replace(operands=names[instruction.operands])


def code_of(text: str, entry: str) -> str:
    """Strips a module of the functions and shared arrays that this kernel cannot reach. Lines stay put."""
    text = _without_comments(text)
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
        text = text[:start] + "\n" * text.count("\n", start, end) + text[end:]
    mentions = Counter(NAME.findall(text))
    return _SHARED_ARRAY.sub(lambda found: found[0] if mentions[found[1]] > 1 else "", text)


def opcodes_in(text: str) -> tuple[str, ...]:
    """Lists a module's opcodes, even if it has declarations that `parse` refuses."""
    opcodes = (found["opcode"] for found in _STATEMENT.finditer(_without_comments(text)))
    return tuple(dict.fromkeys(filter(None, opcodes)))


def _renamed(text: str, names: dict[str, str]) -> str:
    return _NAME_AND_LANE.sub(lambda n: names.get(n[0]) or names.get(n[1], n[1]) + (n[2] or ""), text)


def _append(function: Function, instruction: Instruction) -> None:
    """Adds an instruction. Any guarded one but a branch becomes a branch around it."""
    guard, instructions = instruction.guard, function.instructions
    if guard and instruction.opcode not in ("bra", "bra.uni"):
        label = f"$skip${len(instructions)}"
        opposite = guard[1:] if guard[0] == "!" else f"!{guard}"
        instructions.append(Instruction("bra", label, opposite, instruction.place))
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
    function = Function(list(parameters), list(results), threads, is_kernel=".entry" in head[0])
    for name, variable in (parameters | results).items():
        if variable.space == "reg":
            function.registers[name] = variable.type
        else:
            function.variables[name] = variable
    return function


def _declared(text: str) -> dict[str, Variable]:
    if not (found := _DECLARATION.fullmatch(text.strip())):
        raise cannot_emulate(f"the declaration {quoted(text.strip())}")
    kind, lanes = _AS_BITS.get(found["type"], found["type"]), int(found["lanes"] or 1)
    item = 1 if kind == "pred" else int(kind[1:]) // 8
    values = tuple(re.findall(r"[^\s,{}]+", found["values"] or ""))
    if values and found["extent"].count("[") > 1:
        raise cannot_emulate(f"the values of an array of arrays: {quoted(text.strip())}")
    count = prod(int(size or len(values)) for size in re.findall(r"\[(\d*)\]", found["extent"]))
    alignment = int(found["align"] or 0) or item * lanes
    variable = Variable(found["space"], kind, item * lanes * count, alignment, values, lanes)
    return {name.strip(): variable for name in found["names"].split(",")}

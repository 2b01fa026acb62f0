"""Calls through pointers, as a choice among the functions whose addresses a module takes."""

import re
from dataclasses import replace

from conformance.backends.cuda.ptx.flow import CALLS
from conformance.backends.cuda.ptx.parse import NAME, Function, Instruction, Module
from conformance.backends.cuda.ptx.spaces import WINDOW_BITS, Symbol

_INDIRECT = re.compile(r"(\([^)]*\)\s*,)?\s*([%\w$]+)\s*((?:,\s*\([^)]*\))?)\s*,\s*[\w$]+")
_CODE = 0x70 << WINDOW_BITS  # where no data lies
_IS_IT = "%is$callee"


def addresses_of(module: Module) -> dict[str, Symbol]:
    """Gives an address to each function that a `mov` or a variable's value names."""
    texts = [i.operands for f in module.functions.values() for i in f.instructions if i.opcode == "mov.u64"]
    texts += [value for v in module.variables.values() if v.size <= 1 << 16 for value in v.values]
    taken = sorted(module.functions.keys() & NAME.findall(" ".join(texts)))
    return {name: Symbol("code", _CODE + 16 * number, 0) for number, name in enumerate(taken)}


def with_direct_calls(function: Function, addresses: dict[str, Symbol]) -> Function:
    """Makes each call through a pointer try those addresses first. Any other address is still refused."""
    if not addresses:
        return function
    code, labels = [*function.instructions, Instruction("ret", "")], dict(function.labels)
    for at, call in enumerate(function.instructions):
        if call.opcode not in CALLS or not (found := _INDIRECT.fullmatch(call.operands)):
            continue
        results, pointer, arguments = found.groups("")
        choice, back = f"$choice${at}", f"$back${at}"
        code[at], labels[choice], labels[back] = Instruction("bra", choice, "", call.place), len(code), at + 1
        for name in addresses:
            code += [
                Instruction("setp.ne.u64", f"{_IS_IT}, {pointer}, {name}", "", call.place),
                Instruction("bra", other := f"{choice}${name}", _IS_IT, call.place),
                call._replace(operands=f"{results} {name}{arguments}".strip()),
                Instruction("bra", back, "", call.place),
            ]
            labels[other] = len(code)
        code += [call, Instruction("bra", back, "", call.place)]
    return replace(
        function, instructions=code, labels=labels, registers=function.registers | {_IS_IT: "pred"}
    )

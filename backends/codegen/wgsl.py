"""A Program as WGSL, which has no pointers to pass, no `?:`, no bytes and no 64-bit types.

Binding 0 is all of a dispatch's memory. Binding 1 holds the number of groups and then a word for each
argument, a buffer being its offset in bytes. So a kernel needs two bindings, however many buffers it has.

Each op is a function. That keeps literals out of WGSL's constant expressions, in which an overflow, a NaN
or a division by zero stops the build.
"""

from collections.abc import Iterator
from itertools import count

from conformance.backends.codegen.dialects import INFIX
from conformance.backends.codegen.nan_flow import NanFlow
from conformance.backends.codegen.render import (
    PLAIN_NOTE,
    braced,
    entry_name,
    indented,
    saturation_limits,
    template_keys,
)
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.sharing import name_shared_parts
from conformance.ops.ir.types import BOOL, F32, I32, TYPES, Type
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS
from conformance.support.errors import Unsupported

# A narrow integer is held extended to a word, and a narrow float as its bits.
_TYPES = {"bool": "bool", "i32": "i32", "u32": "u32", "f32": "f32"}
_TYPES |= {name: "i32" if t.is_signed else "u32" for name, t in TYPES.items() if t.is_narrow}

_MUL_HI = """let x = bitcast<u32>(a);
let y = bitcast<u32>(b);
let middle = (x >> 16u) * (y & 0xffffu) + (((x & 0xffffu) * (y & 0xffffu)) >> 16u);
let carry = (x & 0xffffu) * (y >> 16u) + (middle & 0xffffu);
let high = (x >> 16u) * (y >> 16u) + (middle >> 16u) + (carry >> 16u);
"""

# Found as in dialects.py. The last line is the result. WGSL's integers wrap, and its `MIN / -1` is MIN.
_OPS = {name: f"a {symbol} b" for name, symbol in INFIX.items()} | {
    **{name: f"{name}(a)" for name in ("sqrt", "floor", "ceil", "trunc")},
    "rint": "round(a)",
    "fma": "fma(a, b, c)",
    "neg": "{R}(0) - a",
    "div.signed": "select(a / b, -1i, b == 0i)",
    "div.unsigned": "select(a / b, 0xffffffffu, b == 0u)",
    "rem": "select(a % b, a, b == {R}(0))",
    "mul_hi.unsigned": _MUL_HI + "high",
    "mul_hi.signed": _MUL_HI + "bitcast<i32>(high) - select(0i, b, a < 0i) - select(0i, a, b < 0i)",
    "not": "~a",
    "not.bool": "!a",
    "xor.bool": "a != b",
    "shl": "a << (bitcast<u32>(b) & 31u)",
    "shr": "a >> (bitcast<u32>(b) & 31u)",
    "popcount": "countOneBits(a)",
    "clz": "countLeadingZeros(a)",
    "select": "select(c, b, a)",
    "reinterpret": "bitcast<{R}>(a)",
    "cast": "{cast}",
    # NaN is told by its bits, since WGSL lets a compiler assume that `a != a` is false.
    "saturate": "let number = select(select({R}(a), {lowest}, a <= {low}), {highest}, a >= {high});\n"
    "select(number, {R}(0), (bitcast<u32>(a) & 0x7fffffffu) > 0x7f800000u)",
}

_BINDINGS = """@group(0) @binding(0) var<storage, read_write> memory: array<atomic<u32>>;
@group(0) @binding(1) var<storage, read> arguments: array<u32>;
override group_size: u32;"""

_BUILT_INS = (
    "@builtin(local_invocation_index) local_id: u32, "
    "@builtin(workgroup_id) place: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>"
)

# One dimension holds only 65,535 groups, so they come in rows, and the last row may have some to spare.
_PROLOGUE = (
    "let group_count = arguments[0];",
    "let group_id = place.y * grid.x + place.x;",
    "if (group_id >= group_count) { return; }",
    "let global_id = group_id * group_size + local_id;",
)


def render_wgsl(program: ir.Program, *, detours: bool = True) -> str:
    module, program = _Module(), program.for_features(())
    kernel = _Function(module, program.scalars, program.body, program.buffers).kernel(program, detours)
    return (
        "\n\n".join([*[PLAIN_NOTE] * (not detours), _BINDINGS, *module.definitions.values(), kernel]) + "\n"
    )


def _type(t: Type) -> str:
    if t.name not in _TYPES:
        raise Unsupported("missing-capability", f"this needs {t}, and WGSL has no 64-bit types")
    return _TYPES[t.name]


def _from_word(t: Type, word: str) -> str:
    if t is BOOL:
        return f"({word} != 0u)"
    return word if _type(t) == "u32" else _wrapped(t, f"bitcast<{_type(t)}>({word})")


def _wrapped(t: Type, value: str) -> str:
    """Keeps the low bits that a narrow type has, and extends them."""
    return f"(({value} << {32 - t.width}u) >> {32 - t.width}u)" if t.is_narrow else value


def _to_word(t: Type, value: str) -> str:
    return f"u32({value})" if t is BOOL else value if _type(t) == "u32" else f"bitcast<u32>({value})"


def _access_lines(access: str, t: Type, word: str) -> list[str]:
    """Spells an access to the element that starts `at` bytes into the memory, and lies within `word`."""
    shift, mask = "(at % 4u * 8u)", f"{t.all_ones:#x}u"
    if access == "load":
        bits = f"atomicLoad({word})" if t.width == 32 else f"((atomicLoad({word}) >> {shift}) & {mask})"
        return [f"return {_from_word(t, bits)};"]
    bits = _to_word(t, "v")
    if t.width < 32:  # other threads may be storing the rest of the word
        return [
            f"atomicAnd({word}, ~({mask} << {shift}));",
            f"atomicOr({word}, ({bits} & {mask}) << {shift});",
        ]
    if t is I32 and access in ("min", "max"):  # the words are unsigned, and so is atomicMin on them
        swap = f"atomicCompareExchangeWeak({word}, old, bitcast<u32>({access}(bitcast<i32>(old), v)))"
        turn = [f"let old = atomicLoad({word});", f"if ({swap}.exchanged) {{ break; }}"]
        return braced("loop", turn).splitlines()
    return [f"atomic{access.title()}({word}, {bits});"]


class _Module:
    """The functions and tables that one kernel needs."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self._tables: dict[tuple[Type, tuple[int, ...]], str] = {}

    def literal(self, t: Type, bits: int) -> str:
        if t is BOOL:
            return "true" if bits else "false"
        if t is F32:
            return self.call(OPS["as_f32.u32"], f"{bits:#010x}u")
        return f"i32({t.from_bits(bits)[0]})" if _type(t) == "i32" else _from_word(t, f"{bits:#x}u")

    def call(self, op: ir.Op, *operands: str) -> str:
        name = f"op_{op.name}_{op.type}"
        if name not in self.definitions:
            parameters = ", ".join(f"{'v_' * bool(op.body)}{p.name}: {_type(p.type)}" for p in op.parameters)
            head = f"fn {name}({parameters}) -> {_type(op.result)}"
            *steps, result = self._steps(op)
            self.definitions[name] = braced(head, [*steps, f"return {result};"])
        return f"{name}({', '.join(operands)})"

    def _steps(self, op: ir.Op) -> list[str]:
        if op.body is not None:
            numbers = count()
            lets, (result,) = name_shared_parts([op.body], lambda: str(next(numbers)))
            function = _Function(self, op.parameters, tuple(lets))
            return [*function.block(tuple(lets)), function.expr(result, exact=op.moves_bits)]
        template = next(_OPS[key] for key in template_keys(op) if key in _OPS)
        fields = {"R": _type(op.result), "cast": _wrapped(op.result, f"{_type(op.result)}(a)")}
        return template.format(**fields, **saturation_limits(op, self.literal)).splitlines()

    def accessor(self, access: str, buffer: ir.Buffer) -> str:
        """Defines the function that loads, stores or does an atomic, and ignores an index past the end."""
        t, space = buffer.type, "group_memory" if buffer.role == "shared" else "memory"
        name = f"{access}_{space}_{t}"
        rest, nothing = f", v: {_type(t)})", "return;"
        if access == "load":
            rest, nothing = f") -> {_type(t)}", f"return {self.literal(t, 0)};"
        lines = [f"if (i >= n) {{ {nothing} }}", f"let at = start + i * {t.dtype.itemsize}u;"]
        lines += _access_lines(access, t, f"&{space}[at / 4u]")
        self.definitions[name] = braced(f"fn {name}(start: u32, n: u32, i: u32{rest}", lines)
        return name

    def lookup(self, t: Type, entries: tuple[int, ...]) -> str:
        """Defines the function that reads a constant table, as a tree of selects.

        Mesa takes minutes to compile a few constant arrays of hundreds of words that a variable indexes.
        """
        if (t, entries) not in self._tables:
            name = self._tables[t, entries] = f"read_table_{len(self._tables)}"
            words, lines = [f"{bits:#x}u" for bits in entries], []
            for bit in range((len(entries) - 1).bit_length()):
                lines.append(f"let bit_{bit} = (i & {1 << bit}u) != 0u;")
                pairs = zip(words[::2], words[1::2], strict=False)
                chosen = [f"select({even}, {odd}, bit_{bit})" for even, odd in pairs]
                words = chosen + words[2 * len(chosen) :]
            lines.append(f"return {_from_word(t, f'select(0u, {words[0]}, i < {len(entries)}u)')};")
            self.definitions[name] = braced(f"fn {name}(i: u32) -> {_type(t)}", lines)
        return self._tables[t, entries]


class _Function:
    """The text of one kernel, or of one composed op. Users' names get a prefix, so none is a keyword."""

    def __init__(
        self, module: _Module, inputs: tuple[ir.Var, ...], body: ir.Block, buffers: tuple[ir.Buffer, ...] = ()
    ) -> None:
        self.module, self.nans = module, NanFlow(inputs, body)
        self.buffers = {buffer.name: buffer for buffer in buffers}

    def kernel(self, program: ir.Program, detours: bool) -> str:
        words, shared_bytes = (f"arguments[{position}]" for position in count(1)), 0
        lines = list(_PROLOGUE)
        for buffer in program.buffers:
            _type(buffer.type)
            if buffer.length is None:
                start, length = next(words), next(words)
            else:
                start, length = f"{shared_bytes}u", f"{buffer.length}u"
                shared_bytes += -(-buffer.length * buffer.type.dtype.itemsize // 4) * 4
            lines.append(f"let b_{buffer.name} = {start}; let n_{buffer.name} = {length};")
        if size := shared_bytes // 4:
            declaration = f"var<workgroup> group_memory: array<atomic<u32>, {size}>;"
            self.module.definitions["group_memory"] = declaration
        if size and detours:
            # WGSL promises to clear it, but wgpu-native does not.
            steps = f"var i = local_id; i < {size}u; i += group_size"
            lines += [f"for ({steps}) {{ atomicStore(&group_memory[i], 0u); }}", "workgroupBarrier();"]
        lines += [f"let v_{s.name} = {_from_word(s.type, next(words))};" for s in program.scalars]
        head = f"@compute @workgroup_size(group_size)\nfn {entry_name(program)}({_BUILT_INS})"
        return braced(head, [*lines, *self.block(program.body)])

    def block(self, block: ir.Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case ir.Let(name, value) | ir.Assign(name, value):
                    text = self.expr(value, exact=not self.nans.is_loose(ir.Var(name, value.type)))
                    yield f"{'var ' * isinstance(statement, ir.Let)}v_{name} = {text};"
                case ir.Store(name, index, value):
                    yield self.access("store", name, index, value) + ";"
                case ir.Atomic(kind, name, index, value):
                    yield self.access(kind, name, index, value) + ";"
                case ir.If(condition, then, otherwise):
                    yield from (f"if ({self.expr(condition)}) {{", *indented(self.block(then)))
                    if otherwise:
                        yield from ("} else {", *indented(self.block(otherwise)))
                    yield "}"
                case ir.Loop(name, turns, bound, body):
                    yield f"let n_{name} = min({self.expr(turns)}, {bound}u);"
                    yield f"for (var v_{name} = 0u; v_{name} < n_{name}; v_{name}++) {{"
                    yield from (*indented(self.block(body)), "}")
                case ir.Barrier():
                    yield "storageBarrier(); workgroupBarrier();"

    def access(self, access: str, name: str, *operands: ir.Expr) -> str:
        values = ", ".join(self.expr(operand, exact=True) for operand in operands)
        return f"{self.module.accessor(access, self.buffers[name])}(b_{name}, n_{name}, {values})"

    def expr(self, expr: ir.Expr, *, exact: bool = False) -> str:
        """Spells an expression. `exact` asks for the right NaN bits too."""
        match expr:
            case ir.Const(t, bits):
                return self.module.literal(t, bits)
            case _ if exact and self.nans.is_loose(expr):
                return self.module.call(INTERNAL_OPS[f"canonical.{expr.type}"], self.expr(expr))
            case ir.Apply(op, operands):
                shows_bits = op.moves_bits and not self.nans.is_loose(expr)
                return self.module.call(op, *[self.expr(operand, exact=shows_bits) for operand in operands])
            case ir.Var(name):
                return f"v_{name}"
            case ir.Index(kind):
                return kind
            case ir.Length(name):
                return f"n_{name}"
            case ir.Lookup(t, table, index):
                return f"{self.module.lookup(t, table)}({self.expr(index)})"
            case ir.Load(name, _, index):
                return self.access("load", name, index)

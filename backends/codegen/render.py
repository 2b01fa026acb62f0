"""The renderer of both C dialects: a Program as OpenCL C or CUDA C.

A kernel takes each buffer that is not shared as a pointer and a length, in order, then the scalars.
At a width above 1, each work-item runs that many consecutive threads as the lanes of vectors.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from conformance.backends.codegen.barriers import with_barriers_lifted
from conformance.backends.codegen.dialects import DEFINED_AS_DETOURS, Dialect
from conformance.backends.codegen.nan_flow import NanFlow
from conformance.backends.codegen.widths import check_width, with_narrow_calls
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.numbers import format_hex, number_to_bits
from conformance.ops.ir.sharing import name_shared_parts
from conformance.ops.ir.types import BOOL, I32, U32, Type
from conformance.ops.ir.vocabulary import INTERNAL_OPS, OPS

PLAIN_NOTE = "// Lowered with --no-detours: nothing here steers round a driver's fault."

_INDENT = "    "


@dataclass(frozen=True, repr=False)
class BareProgram(ir.Program):
    """A program for one launch, on which the reference has shown that some guards have nothing to do."""

    stays_in_bounds: bool = False  # so loads and stores need no test of the index
    makes_no_nan: bool = False  # so none is made canonical


def entry_name(program: ir.Program) -> str:
    return f"k_{program.name}"


def render(
    program: ir.Program, dialect: Dialect, *, contract: bool = False, width: int = 1, detours: bool = True
) -> str:
    check_width(program, dialect, width)
    unit = Unit(dialect, width, detours=detours)
    if detours:
        program = replace(program, body=with_barriers_lifted(program.body))
    kernel = _Function(unit, program.scalars, program.body, program.buffers).kernel(program)
    header = [PLAIN_NOTE] * (not detours) + [dialect.contraction_line.format("ON" if contract else "OFF")]
    header += [
        line for feature in sorted(program.features) for line in dialect.feature_lines.get(feature, ())
    ]
    return "\n\n".join(filter(None, ["\n".join(header), *unit.definitions.values(), kernel])) + "\n"


def braced(head: str, lines: list[str]) -> str:
    return "\n".join([head + " {", *indented(lines), "}"])


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def template_keys(op: ir.Op) -> tuple[str, ...]:
    """Lists the keys under which a primitive's template is looked for, in order."""
    family = op.name
    if op.name.startswith("as_"):
        family = "cast" if op.type.is_narrow or op.result.is_narrow else "reinterpret"
    elif op.name.startswith("to_"):
        family = "saturate" if op.type.is_float and op.result.is_integer else "cast"
    return op.id, f"{family}.{op.type.kind}", family


def saturation_limits(op: ir.Op, literal: Callable[[Type, int], str]) -> dict[str, str]:
    """Gives the `saturate` template's fields: the floats at which it clamps, and the integers then."""
    t, result = op.type, op.result
    if "saturate" not in template_keys(op):
        return {}
    limits = {"high": (t, result.max + 1), "low": (t, result.min)}
    limits |= {"highest": (result, result.max), "lowest": (result, result.min)}
    return {key: literal(u, number_to_bits(number, u)) for key, (u, number) in limits.items()}


class Unit:
    """One source file: the functions and tables that its kernel needs, each before its first use."""

    def __init__(self, dialect: Dialect, width: int, *, detours: bool = True) -> None:
        self.dialect, self.width, self._detours = dialect, width, detours
        scalar = dialect.ops if detours else dialect.ops | dialect.plain_ops
        self._templates = scalar | (dialect.vector_ops or {}) if width > 1 else scalar
        self.definitions: dict[str, str] = {}
        self._spellings: dict[ir.Op, str] = {}
        self._tables: dict[tuple[Type, tuple[int, ...]], str] = {}

    def lane_type(self, t: Type) -> str:
        return self.dialect.types[t.name]

    def type(self, t: Type) -> str:
        return (
            f"{self.lane_type(I32 if t is BOOL else t)}{self.width}" if self.width > 1 else self.lane_type(t)
        )

    def spread(self, t: Type, scalar: str) -> str:
        """Spells one value in every lane."""
        if self.width == 1:
            return scalar
        return f"({self.type(t)})({f'-(int){scalar}' if t is BOOL else scalar})"

    def stored_type(self, t: Type) -> str:
        return "unsigned char" if t is BOOL else self.lane_type(t)

    def literal(self, t: Type, bits: int) -> str:
        return self.spread(t, self._lane_literal(t, bits))

    def _lane_literal(self, t: Type, bits: int) -> str:
        if t is BOOL:
            return "true" if bits else "false"
        if t.name in self.dialect.literals:
            return self.dialect.literals[t.name].format(format_hex(bits, t) if t.is_float else hex(bits))
        return f"({self.lane_type(t)}){self._lane_literal(U32 if t.is_narrow else t.unsigned, bits)}"

    def function(self, name: str, result: str, parameters: str, lines: list[str]) -> str:
        if name not in self.definitions:
            self.definitions[name] = braced(f"{self.dialect.function} {result} {name}({parameters})", lines)
        return name

    def call(self, op: ir.Op, *operands: str) -> str:
        if op not in self._spellings:
            self._spellings[op] = self._spell(op)
        return self._spellings[op].format(*operands)

    def _spell(self, op: ir.Op) -> str:
        """Spells an op as a format string over the operands' positions."""
        slots = [f"{{{position}}}" for position in range(len(op.operands))]
        if op.body is not None and (self._detours or op.id not in DEFINED_AS_DETOURS):
            numbers = count()
            lets, (result,) = name_shared_parts([op.body], lambda: str(next(numbers)))
            function = _Function(self, op.parameters, tuple(lets))
            lines = [*function.block(tuple(lets)), f"return {function.expr(result, exact=op.moves_bits)};"]
        else:
            template = self._template(op)
            if "return" not in template and all(template.count(f"{{{p.name}}}") == 1 for p in op.parameters):
                return self._fill(template, op, slots)
            text = self._fill(template, op, [f"v_{p.name}" for p in op.parameters])
            lines = [text if "return" in text else f"return {text};"]
        parameters = ", ".join(f"{self.type(p.type)} v_{p.name}" for p in op.parameters)
        name = self.function(f"op_{op.name}_{op.type}", self.type(op.result), parameters, lines)
        return f"{name}({', '.join(slots)})"

    def _template(self, op: ir.Op) -> str:
        template = next(self._templates[key] for key in template_keys(op) if key in self._templates)
        return with_narrow_calls(template, op, self.dialect, self.width) if self._detours else template

    def _fill(self, template: str, op: ir.Op, operands: list[str]) -> str:
        t, result = op.type, op.result
        fields = dict(zip(ir.OPERAND_NAMES, operands, strict=False))
        fields |= {"T": self.type(t), "U": self.type(t.unsigned), "R": self.type(result)}
        fields |= {"top_bit": str(t.width - 1), "ll": "ll" * (t.width == 64), "M": self.type(result.signed)}
        return template.format(**fields, **saturation_limits(op, self.literal))

    def accessor(self, access: str, buffer: ir.Buffer) -> str:
        """Defines the function that loads, stores or does an atomic, and ignores an index past the end."""
        t, dialect, shared = buffer.type, self.dialect, buffer.role == "shared"
        name = f"{access}_{'shared' if shared else 'global'}_{t}"
        pointer = f"{dialect.shared_pointer if shared else dialect.global_pointer}{self.stored_type(t)}"
        rest = f"*p, {self.lane_type(U32)} n, {self.type(U32)} i"
        if access == "load":
            line = f"return i < n ? p[i] : {self.literal(t, 0)};"
            return self.function(name, self.type(t), f"const {pointer} {rest}", [line])
        if self.width > 1:
            lanes, mask = [f".s{lane:x}" for lane in range(self.width)], " & 1" * (t is BOOL)
            lines = [f"if (i{lane} < n) p[i{lane}] = v{lane}{mask};" for lane in lanes]
            return self.function(name, "void", f"{pointer} {rest}, {self.type(t)} v", lines)
        action = "p[i] = v"
        if access != "store":
            template = dialect.atomics.get(f"{access}.{t.width}") or dialect.atomics[str(t.width)]
            action = template.format(kind=access, Kind=access.title(), p="p + i", v="v")
        return self.function(name, "void", f"{pointer} {rest}, {self.type(t)} v", [f"if (i < n) {action};"])

    def lookup(self, t: Type, entries: tuple[int, ...]) -> str:
        """Defines the function that reads a constant table. That holds bits, which all compilers fold."""
        if (t, entries) not in self._tables:
            name = f"table_{len(self._tables)}"
            stored = t.unsigned if t.kind == "float" else t
            values = ", ".join(self._lane_literal(stored, bits) for bits in entries)
            self.definitions[name] = (
                f"{self.dialect.table} {self.stored_type(stored)} {name}[] = {{{values}}};"
            )
            indices = [f"i.s{lane:x}" for lane in range(self.width)] if self.width > 1 else ["i"]
            lanes = [
                f"({i} < {len(entries)}u ? {name}[{i}] : {self._lane_literal(stored, 0)})" for i in indices
            ]
            separator = ", -(int)" if t is BOOL else ", "  # `spread` makes only the first lane a mask
            entry = self.spread(stored, separator.join(lanes))
            if stored is not t:
                entry = self.call(OPS[f"as_{t}.{stored}"], entry)
            reader = self.function(f"read_{name}", self.type(t), f"{self.type(U32)} i", [f"return {entry};"])
            self._tables[t, entries] = reader
        return self._tables[t, entries]


class _Function:
    """The text of one kernel, or of one composed op. Users' names get a prefix, so none is a keyword."""

    def __init__(
        self, unit: Unit, parameters: tuple[ir.Var, ...], body: ir.Block, buffers: tuple[ir.Buffer, ...] = ()
    ) -> None:
        self.unit, self.dialect = unit, unit.dialect
        self.buffers = {buffer.name: buffer for buffer in buffers}
        self.nans = NanFlow(parameters, body)
        self.scalars: set[str] = set()  # the variables that are not vectors at any width
        self.tests_indices = self.fixes_nans = True

    def kernel(self, program: ir.Program) -> str:
        unit, dialect, uint = self.unit, self.dialect, self.unit.lane_type(U32)
        self.scalars.update(scalar.name for scalar in program.scalars)
        if isinstance(program, BareProgram):
            self.tests_indices = not program.stays_in_bounds or unit.width > 1
            self.fixes_nans = not program.makes_no_nan
        parameters, arrays, clearing = [], [], []
        for buffer in program.buffers:
            name, stored = buffer.name, unit.stored_type(buffer.type)
            if buffer.role == "shared":
                arrays.append(f"{dialect.shared_array} {stored} b_{name}[{buffer.length}];")
                # A run for each thread: a loop that strides by the group takes PoCL seconds to compile.
                thread, threads = dialect.indices["local_id"], dialect.indices["group_size"]
                run = f"run = {(buffer.length or 0) - 1}u / {threads} + 1, i = run * {thread}"
                steps = f"{run}, end = min(i + run, {buffer.length}u); i < end; i++"
                clearing.append(f"for ({uint} {steps}) b_{name}[i] = {unit.literal(buffer.type, 0)};")
            else:
                const = "const " * (buffer.role == "input")
                parameters.append(f"{const}{dialect.global_pointer}{stored} *b_{name}, {uint} n_{name}")
        parameters += [f"{unit.stored_type(scalar.type)} v_{scalar.name}" for scalar in program.scalars]
        head = f"{dialect.kernel} void {entry_name(program)}(" + ",".join(
            f"\n{_INDENT * 2}{p}" for p in parameters
        )
        prologue = [*arrays, *clearing, dialect.barrier] if arrays else []
        return braced(head + ")", [*prologue, *self.block(program.body)])

    def block(self, block: ir.Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case ir.Let(name, value) | ir.Assign(name, value):
                    declaration = f"{self.unit.type(value.type)} " * isinstance(statement, ir.Let)
                    exact = not self.nans.is_loose(ir.Var(name, value.type))
                    yield f"{declaration}v_{name} = {self.expr(value, exact=exact)};"
                case ir.Store(name, index, value):
                    yield self.access("store", name, index, value) + ";"
                case ir.Atomic(kind, name, index, value):
                    yield self.access(kind, name, index, value) + ";"
                case ir.If(condition, then, otherwise):
                    yield f"if ({self.expr(condition)}) {{"
                    yield from indented(self.block(then))
                    if otherwise:
                        yield "} else {"
                        yield from indented(self.block(otherwise))
                    yield "}"
                case ir.Loop(name, turns, bound, body):
                    end = self.unit.call(OPS["min.u32"], self.expr(turns), self.unit.spread(U32, f"{bound}u"))
                    if self.unit.width > 1:
                        end += ".s0"
                    self.scalars.add(name)
                    start = f"{self.unit.lane_type(U32)} v_{name} = 0, n_{name} = {end}"
                    yield f"for ({start}; v_{name} < n_{name}; v_{name}++) {{"
                    yield from indented(self.block(body))
                    yield "}"
                case ir.Barrier():
                    yield self.dialect.barrier

    def access(self, access: str, name: str, *operands: ir.Expr) -> str:
        index, *value = (self.expr(x, exact=True) for x in operands)
        if not self.tests_indices and access in ("load", "store"):
            return " = ".join([f"b_{name}[{index}]", *value])
        arguments = [f"b_{name}", self.length(name), index, *value]
        return f"{self.unit.accessor(access, self.buffers[name])}({', '.join(arguments)})"

    def length(self, name: str) -> str:
        return f"{length}u" if (length := self.buffers[name].length) else f"n_{name}"

    def expr(self, expr: ir.Expr, *, exact: bool = False) -> str:
        """Spells an expression. `exact` asks for the right NaN bits too."""
        if exact and self.fixes_nans and not isinstance(expr, ir.Const) and self.nans.is_loose(expr):
            return self.unit.call(INTERNAL_OPS[f"canonical.{expr.type}"], self.expr(expr))
        match expr:
            case ir.Apply(op, operands):
                shows_bits = op.moves_bits and not self.nans.is_loose(expr)
                return self.unit.call(op, *[self.expr(operand, exact=shows_bits) for operand in operands])
            case ir.Var(name, t):
                return self.unit.spread(t, f"v_{name}") if name in self.scalars else f"v_{name}"
            case ir.Const(t, bits):
                return self.unit.literal(t, bits)
            case ir.Index(kind) if (width := self.unit.width) > 1:
                lanes = self.unit.spread(U32, ", ".join(map(str, range(width))))
                return f"({self.dialect.indices[kind]} * {width}u + {lanes})"
            case ir.Index(kind):
                return self.dialect.indices[kind]
            case ir.Length(name):
                return self.unit.spread(U32, self.length(name))
            case ir.Lookup(t, table, index):
                return f"{self.unit.lookup(t, table)}({self.expr(index)})"
            case ir.Load(name, _, index):
                return self.access("load", name, index)

"""`Kernel`: writes a Program from Python."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import NoReturn

from conformance.ops.ir import nodes as ir
from conformance.ops.ir.sharing import name_shared_parts
from conformance.ops.ir.types import BOOL, U32, Type
from conformance.ops.ir.validate import plain_int, validate
from conformance.ops.ir.values import Operand, Value, checked_type, expr_of
from conformance.ops.ir.vocabulary import NAMED_OPS
from conformance.support.errors import InvalidProgram


class _LocalName(str):
    kernel: object


class Kernel:
    """Records declarations and statements in order; `build` validates them and gives a Program."""

    def __init__(self, name: str, *, group_size: int | None = None) -> None:
        self._name, self._required_group_size = name, plain_int(group_size)
        self._ops: Mapping[str, ir.Op] = NAMED_OPS  # those that it may name
        self._buffers: list[ir.Buffer] = []
        self._scalars: list[ir.Var] = []
        self._open_blocks: list[list[ir.Statement]] = [[]]
        self._numbers, self._identity = count(), object()
        self._origins: dict[int, str] = {}  # by a statement's id(), the Python line that wrote it
        self.global_id = Value(ir.Index("global_id"))
        self.local_id = Value(ir.Index("local_id"))
        self.group_id = Value(ir.Index("group_id"))
        self.group_size = Value(ir.Index("group_size"))
        self.group_count = Value(ir.Index("group_count"))

    def input(self, name: str, t: Type) -> Memory:
        """Declares a buffer that can only be read."""
        return self._declare(ir.Buffer(name, t, "input"))

    def output(self, name: str, t: Type) -> Memory:
        """Declares a buffer of which every element must be stored."""
        return self._declare(ir.Buffer(name, t, "written"))

    def accumulator(self, name: str, t: Type) -> Memory:
        """Declares an output that starts as zero, and takes atomics."""
        return self._declare(ir.Buffer(name, t, "accumulated"))

    def shared(self, name: str, t: Type, length: int) -> Memory:
        """Declares memory of one group, which starts as zero."""
        return self._declare(ir.Buffer(name, t, "shared", plain_int(length)))

    def scalar(self, name: str, t: Type) -> Value:
        """Declares a parameter with one value for the whole dispatch."""
        self._scalars.append(ir.Var(name, checked_type(t, name)))
        return Value(self._scalars[-1])

    def let(self, value: Value) -> Value:
        """Computes a value here, once, instead of in each statement that uses it."""
        name = self._fresh_name()
        self._emit(ir.Let(name, *self._trees(expr_of(value))))
        return Value(ir.Var(name, value.type))

    def local(self, t: Type, initial: Operand) -> Local:
        """Declares a variable of one thread: read and assign its `.value`."""
        variable = ir.Var(self._fresh_name(), t)
        self._emit(ir.Let(variable.name, *self._trees(expr_of(initial, t, "local"))))
        return Local(self, variable)

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        (tree,) = self._trees(expr_of(condition, BOOL, "when"))
        with self._block() as then:
            yield
        self._emit(ir.If(tree, tuple(then)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        block = self._open_blocks[-1]
        if not block or not isinstance(branch := block[-1], ir.If) or branch.otherwise:
            raise InvalidProgram("scope", "otherwise", "must directly follow a `with k.when(...)` block")
        with self._block() as otherwise:
            yield
        block[-1] = replace(branch, otherwise=tuple(otherwise))
        self._origins[id(block[-1])] = self._origins.pop(id(branch))

    @contextmanager
    def loop(self, count: Operand, *, bound: int | None = None) -> Iterator[Value]:
        """Repeats min(count, bound) times, giving the counter. A constant count is its own bound."""
        (tree,) = self._trees(expr_of(count, U32, "loop"))
        bound = plain_int(bound)
        if bound is None and isinstance(tree, ir.Const):
            bound = tree.bits
        counter = self._fresh_name()
        with self._block() as body:
            yield Value(ir.Var(counter, U32))
        self._emit(ir.Loop(counter, tree, bound, tuple(body)))

    def barrier(self) -> None:
        self._emit(ir.Barrier())

    def build(self) -> ir.Program:
        if len(self._open_blocks) > 1:
            raise InvalidProgram("scope", "build", "called inside a `with` block of the kernel")
        body = tuple(self._open_blocks[0])
        program = ir.Program(
            self._name, tuple(self._buffers), tuple(self._scalars), body, self._required_group_size
        )
        for node in ir.nodes_in(body):
            # Each kernel numbers its locals from 0, so a stranger's would pass for one of these.
            if (
                isinstance(node, ir.Var)
                and isinstance(node.name, _LocalName)
                and node.name.kernel is not self._identity
            ):
                raise InvalidProgram("scope", f"program {self._name!r}", "uses a value of another Kernel")
        validate(program, self._origins, self._ops)
        return program

    def _declare(self, buffer: ir.Buffer) -> Memory:
        checked_type(buffer.type, buffer.name)
        self._buffers.append(buffer)
        return Memory(self, buffer)

    def _fresh_name(self) -> str:
        # A digit first, so that it cannot meet a parameter's name.
        name = _LocalName(next(self._numbers))
        name.kernel = self._identity
        return name

    def _emit(self, statement: ir.Statement) -> None:
        frame = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
            frame = frame.f_back
        self._origins[id(statement)] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self._open_blocks[-1].append(statement)

    def _trees(self, *roots: ir.Expr) -> list[ir.Expr]:
        lets, trees = name_shared_parts(list(roots), self._fresh_name)
        for let in lets:
            self._emit(let)
        return trees

    @contextmanager
    def _block(self) -> Iterator[list[ir.Statement]]:
        self._open_blocks.append([])
        try:
            yield self._open_blocks[-1]
            if all(isinstance(statement, ir.Let) for statement in self._open_blocks[-1]):
                cause = "the block changes nothing; to change a value in it, use k.local(...) and its .value"
                raise InvalidProgram("scope", "when, otherwise or loop", cause)
        finally:
            self._open_blocks.pop()


class _NotAValue:
    """Python would answer `local == 0` by itself, and the kernel would silently get a constant."""

    __slots__ = ()

    def _refuse(self, *other: object) -> NoReturn:
        raise InvalidProgram("types", "comparison", "use a local's `.value`, or an element of a buffer")

    __eq__ = __ne__ = __bool__ = _refuse


class Local(_NotAValue):
    __slots__ = ("_kernel", "_variable")

    def __init__(self, kernel: Kernel, variable: ir.Var) -> None:
        self._kernel, self._variable = kernel, variable

    @property
    def value(self) -> Value:
        """What the variable holds now; a later assignment does not change it."""
        return self._kernel.let(Value(self._variable))

    @value.setter
    def value(self, new: Operand) -> None:
        trees = self._kernel._trees(expr_of(new, self._variable.type, "assignment"))
        self._kernel._emit(ir.Assign(self._variable.name, *trees))


class Memory(_NotAValue):
    """A buffer or shared array inside a kernel: index it with u32 values."""

    __slots__ = ("_buffer", "_kernel")
    __iter__ = None  # otherwise Python would iterate by __getitem__ for ever

    def __init__(self, kernel: Kernel, buffer: ir.Buffer) -> None:
        self._kernel, self._buffer = kernel, buffer

    @property
    def length(self) -> Value:
        return Value(ir.Length(self._buffer.name))

    def __getitem__(self, index: Operand) -> Value:
        buffer = self._buffer
        loaded = Value(ir.Load(buffer.name, buffer.type, expr_of(index, U32, f"index of {buffer.name}")))
        # Memory that can change is read now, not wherever the value comes to be used.
        return loaded if buffer.role == "input" else self._kernel.let(loaded)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._kernel._emit(ir.Store(self._buffer.name, *self._operands(index, value)))

    def atomic(self, kind: ir.AtomicKind, index: Operand, value: Operand) -> None:
        """Combines `value` into an element by add, min, max, and, or or xor."""
        self._kernel._emit(ir.Atomic(kind, self._buffer.name, *self._operands(index, value)))

    def _operands(self, index: Operand, value: Operand) -> list[ir.Expr]:
        name = self._buffer.name
        return self._kernel._trees(
            expr_of(index, U32, f"index of {name}"), expr_of(value, self._buffer.type, f"store to {name}")
        )

"""Changes to a program's tree: renaming, tidying, and every way to make it one step smaller."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from conformance.commands.fuzz.expressions import GLOBAL_ID, count
from conformance.ops.ir import nodes as ir

Change = Callable[[ir.Expr], ir.Expr]
_EXPRESSION_FIELDS = ("index", "value", "condition", "count")
_BLOCK_FIELDS = ("then", "otherwise", "body")


def _with(statement: ir.Statement, changes: dict[str, object]) -> ir.Statement:
    return replace(statement, **changes)  # type: ignore[arg-type]


def changed(expr: ir.Expr, change: Change) -> ir.Expr:
    """Applies a change to each node, operands first."""
    return change(ir.with_children(expr, [changed(child, change) for child in ir.children(expr)]))


def mapped(block: ir.Block, change: Callable[[ir.Statement], ir.Block]) -> ir.Block:
    """Replaces each statement by any number of others, inner blocks first."""
    result: list[ir.Statement] = []
    for statement in block:
        inner = [name for name in _BLOCK_FIELDS if hasattr(statement, name)]
        result += change(_with(statement, {name: mapped(getattr(statement, name), change) for name in inner}))
    return tuple(result)


def _changed_throughout(block: ir.Block, change: Change) -> ir.Block:
    def rewrite(statement: ir.Statement) -> ir.Block:
        own = [name for name in _EXPRESSION_FIELDS if hasattr(statement, name)]
        return (_with(statement, {name: changed(getattr(statement, name), change) for name in own}),)

    return mapped(block, rewrite)


def renamed(program: ir.Program, prefix: str) -> ir.Block:
    """Gives the body, with a prefix on every local and loop counter."""

    def declaration(statement: ir.Statement) -> ir.Block:
        own = [name for name in ("name", "counter") if hasattr(statement, name)]
        return (_with(statement, {name: prefix + getattr(statement, name) for name in own}),)

    def use(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Var) and node not in program.scalars:
            return ir.Var(prefix + node.name, node.type)
        return node

    return _changed_throughout(mapped(program.body, declaration), use)


def tidied(program: ir.Program, body: ir.Block) -> ir.Program:
    """Gives the program with another body, and without the parameters that this no longer names."""
    nodes = [*ir.statements(body), *ir.nodes_in(body)]
    named = {getattr(node, "buffer", None) for node in nodes}
    buffers = tuple(buffer for buffer in program.buffers if buffer.name in named)
    return ir.Program("shrunk", buffers, tuple(s for s in program.scalars if s in nodes), body)


def without_dead_code(body: ir.Block) -> ir.Block:
    read = {node.name for node in ir.nodes_in(body) if isinstance(node, ir.Var)}

    def kept(statement: ir.Statement) -> ir.Block:
        is_unread = isinstance(statement, ir.Let | ir.Assign) and statement.name not in read
        is_empty = ir.blocks(statement) and not any(ir.blocks(statement).values())
        return () if is_unread or is_empty else (statement,)

    smaller = mapped(body, kept)
    return body if smaller == body else without_dead_code(smaller)


def without_copies(body: ir.Block) -> ir.Block:
    """Gives each value of a body with no inner block one name, and a literal none. Others are left alone."""
    if any(map(ir.blocks, body)):
        return body
    values: dict[str, ir.Expr] = {}
    result: list[ir.Statement] = []

    def use(node: ir.Expr) -> ir.Expr:
        return values.get(node.name, node) if isinstance(node, ir.Var) else node

    for original in body:
        (statement,) = _changed_throughout((original,), use)
        if not isinstance(statement, ir.Let | ir.Assign):
            result.append(statement)
        elif isinstance(statement.value, ir.Var | ir.Const):
            values[statement.name] = statement.value
        else:
            values[statement.name] = ir.Var(name := str(len(result)), statement.value.type)
            result.append(ir.Let(name, statement.value))
    return tuple(result)


def size_of(program: ir.Program) -> tuple[int, ...]:
    """Measures a program. Each step of shrinking lowers this, so shrinking ends."""

    def tree(expr: ir.Expr) -> Iterator[ir.Expr]:
        yield expr
        for child in ir.children(expr):
            yield from tree(child)

    statements = list(ir.statements(program.body))
    nodes = [node for statement in statements for root in ir.expressions(statement) for node in tree(root)]
    ops, constants = (sum(isinstance(node, kind) for node in nodes) for kind in (ir.Apply, ir.Const))
    return ops, len(statements), len(nodes), -constants


def smaller_bodies(program: ir.Program) -> Iterator[ir.Block]:
    """Lists smaller bodies, the boldest first. Many are not valid programs, and the caller must tell."""
    body = program.body
    for bold in _edits(body, _fewer_statements):
        yield without_dead_code(bold)
        yield bold
    for let in ir.statements(body):
        if isinstance(let, ir.Let):
            yield without_dead_code(_changed_throughout(body, _inlining(let)))
    inputs = {buffer.type: buffer.name for buffer in program.buffers if buffer.role == "input"}

    def plainer(expr: ir.Expr) -> Iterator[ir.Expr]:
        if expr.type in inputs and ir.children(expr):
            yield ir.Load(inputs[expr.type], expr.type, GLOBAL_ID)
        yield from (node for node in reversed(ir.postorder(expr)[:-1]) if node.type is expr.type)
        if ir.children(expr) or isinstance(expr, ir.Var):
            yield from (ir.Const(expr.type, bits) for bits in (1, 0))
        for position, child in enumerate(operands := ir.children(expr)):
            for other in plainer(child):
                yield ir.with_children(expr, [*operands[:position], other, *operands[position + 1 :]])

    def plainer_statements(block: ir.Block) -> Iterator[ir.Block]:
        for at, statement in enumerate(block):
            for name in _EXPRESSION_FIELDS:
                for other in plainer(getattr(statement, name)) if hasattr(statement, name) else ():
                    yield (*block[:at], _with(statement, {name: other}), *block[at + 1 :])

    yield from _edits(body, plainer_statements)


def _inlining(let: ir.Let) -> Change:
    return lambda node: let.value if node == ir.Var(let.name, let.value.type) else node


def _edits(block: ir.Block, edit: Callable[[ir.Block], Iterator[ir.Block]]) -> Iterator[ir.Block]:
    """Lists the block with each single edit, made in it or in any block inside it."""
    yield from edit(block)
    for at, statement in enumerate(block):
        for name in _BLOCK_FIELDS:
            for inner in _edits(getattr(statement, name, ()), edit):
                yield (*block[:at], _with(statement, {name: inner}), *block[at + 1 :])


def _fewer_statements(block: ir.Block) -> Iterator[ir.Block]:
    for at, statement in reversed(list(enumerate(block))):
        insides = list(ir.blocks(statement).values())
        if isinstance(statement, ir.Loop):
            insides = [(ir.Let(statement.counter, count(0)), *statement.body)]
        for replacement in [(), *filter(None, insides)]:
            yield (*block[:at], *replacement, *block[at + 1 :])

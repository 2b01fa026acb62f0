"""Leaves no barrier that a group could skip, since PoCL miscompiles divergent branches near one.

`if (c) { a; barrier; b; }` becomes `if (c) { a; } barrier; if (c) { b; }`, and a loop of barriers takes at
least one turn, in which it may do nothing else. A group then waits at a barrier for nothing, which is safe:
validation has shown that all of it comes there.
"""

from collections.abc import Iterator
from itertools import count, groupby

from conformance.ops.ir import nodes as ir
from conformance.ops.ir.types import BOOL, U32
from conformance.ops.ir.vocabulary import OPS


def _apply(op_id: str, *operands: ir.Expr) -> ir.Expr:
    return ir.Apply(OPS[op_id], operands)


_ZERO = ir.Const(U32, 0)
_ZERO_IN_EACH_THREAD = _apply("shr.u32", ir.Index("local_id"), ir.Const(U32, 31))


def with_barriers_lifted(body: ir.Block) -> ir.Block:
    kinds = {type(statement) for statement in ir.statements(body)}
    if kinds.isdisjoint({ir.Loop, ir.Barrier}):
        return body
    # Loops of arithmetic alone, as a sweep's, must stay uniform to run as the lanes of vectors.
    if kinds.isdisjoint({ir.If, ir.Atomic, ir.Barrier}) and ir.Load not in map(type, ir.nodes_in(body)):
        return body
    return _disguised(_whole(body, None, _unused(body)), may_be_skipped=False)


def _unused(body: ir.Block) -> Iterator[str]:
    """Gives names that no local has. No parameter's name starts with a digit."""
    used = {s.name for s in ir.statements(body) if isinstance(s, ir.Let)}
    used |= {s.counter for s in ir.statements(body) if isinstance(s, ir.Loop)}
    return (name for name in map(str, count()) if name not in used)


def _disguised(block: ir.Block, *, may_be_skipped: bool) -> ir.Block:
    """Hides that a loop which may be skipped is uniform, since PoCL would put barriers of its own in it."""

    def hidden(statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.If(condition, then, otherwise):
                return ir.If(condition, *(_disguised(arm, may_be_skipped=True) for arm in (then, otherwise)))
            case ir.Loop(counter, turns, int(bound), body):
                always_turns = isinstance(turns, ir.Const) or ir.has_barrier(body)
                if hides := may_be_skipped or not always_turns:
                    turns = _apply("min.u32", turns, ir.Const(U32, bound))
                    turns = _apply("sub.u32", turns, _ZERO_IN_EACH_THREAD)
                return ir.Loop(counter, turns, bound, _disguised(body, may_be_skipped=hides))
        return statement

    return tuple(map(hidden, block))


def _whole(block: ir.Block, taken: ir.Var | None, names: Iterator[str]) -> ir.Block:
    """Lifts the barriers of a block that the whole group comes to. Of two in a row, it keeps one."""
    lifted = list(_lifted(block, taken, names))
    return tuple(s for at, s in enumerate(lifted) if lifted[at : at + 2] != [ir.Barrier()] * 2)


def _lifted(block: ir.Block, taken: ir.Var | None, names: Iterator[str]) -> Iterator[ir.Statement]:
    """Splits a block at its barriers. `taken` says whether the block runs, unless it always does."""
    for waits, statements in groupby(block, lambda statement: ir.has_barrier((statement,))):
        if waits:
            for statement in statements:
                yield from _waiting(statement, taken, names)
        elif taken is None:
            yield from statements
        else:
            run = list(statements)
            # Declared outside the branch, so that they are still there after the barrier.
            yield from (ir.Let(s.name, ir.Const(s.value.type, 0)) for s in run if isinstance(s, ir.Let))
            yield ir.If(taken, tuple(ir.Assign(s.name, s.value) if isinstance(s, ir.Let) else s for s in run))


def _waiting(statement: ir.Statement, taken: ir.Var | None, names: Iterator[str]) -> Iterator[ir.Statement]:
    match statement:
        case ir.If(condition, then, otherwise):
            for arm in (then, otherwise) if otherwise else (then,):
                flag = ir.Var(next(names), BOOL)
                yield ir.Let(flag.name, _apply("and.bool", taken, condition) if taken else condition)
                yield from _lifted(arm, flag, names)
                condition = _apply("not.bool", flag)
        case ir.Loop(_, turns, bound, _) if bound == 0 or turns == _ZERO:
            pass
        case ir.Loop(counter, turns, bound, body):
            runs = None
            if taken or not isinstance(turns, ir.Const):
                wanted, runs = ir.Var(next(names), U32), ir.Var(next(names), BOOL)
                yield ir.Let(wanted.name, _apply("select.u32", taken, turns, _ZERO) if taken else turns)
                yield ir.Let(runs.name, _apply("ne.u32", wanted, _ZERO))
                turns = _apply("max.u32", wanted, ir.Const(U32, 1))
                # With its optimiser off, a compiler does not see that the loop always turns.
                yield ir.Barrier()
            yield ir.Loop(counter, turns, bound, _whole(body, runs, names))
            yield ir.Barrier()
        case _:
            yield statement

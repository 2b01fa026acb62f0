"""What a law is, and how one is tried on an implementation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature

import numpy as np

from conformance.ops import ir
from conformance.ops.evaluate import ApplyOp, evaluate_all
from conformance.ops.types import BOOL, Array, Type, bits_of
from conformance.ops.values import Operand, Value, apply_op, const, expr_of


class Subject:
    """The op under test, as a law calls it. Every other op in a law is computed by the reference."""

    def __init__(self, op: ir.Op) -> None:
        self.op = op
        self.stand_in = replace(op)  # a distinct Op, so that its calls can be told from trusted ones

    def __call__(self, *operands: Operand) -> Value:
        return apply_op(self.stand_in, *operands)


@dataclass(frozen=True)
class Claim:
    """Two expressions have the same bits wherever `given` holds."""

    left: ir.Expr
    right: ir.Expr
    given: ir.Expr


def same(left: Value, right: Operand, given: Operand = True) -> Claim:
    return Claim(expr_of(left), expr_of(right, left.type), expr_of(given, BOOL))


def holds(condition: Value, given: Operand = True) -> Claim:
    return same(condition, const(BOOL, True), given)


@dataclass(frozen=True)
class Rule:
    """A law before it is tied to an op: `state(f, *variables)` gives its claim."""

    name: str
    state: Callable[..., Claim]
    over: tuple[Type, ...] | None = None  # by default the op's operand types, the last repeated

    def about(self, op: ir.Op) -> "Law":
        arity = len(signature(self.state).parameters) - 1
        types = self.over or (*op.operands, *[op.type] * arity)[:arity]
        variables = tuple(map(ir.Var, ir.OPERAND_NAMES, types))
        subject = Subject(op)
        return Law(self.name, subject, variables, self.state(subject, *map(Value, variables)))


@dataclass(frozen=True)
class Trial:
    """A law on some inputs."""

    met: Array  # where the precondition held
    broken: Array
    left: Array
    right: Array


@dataclass(frozen=True, eq=False)
class Law:
    name: str
    subject: Subject
    variables: tuple[ir.Var, ...]
    claim: Claim

    @cached_property
    def types(self) -> tuple[Type, ...]:
        return tuple(variable.type for variable in self.variables)

    def try_on(self, apply: ApplyOp, inputs: tuple[Array, ...]) -> Trial:
        """`apply(op, *arrays)` is the implementation under test: the reference, a device or a defendant."""

        def route(op: ir.Op, *operands: Array) -> Array:
            return apply(self.subject.op, *operands) if op is self.subject.stand_in else op(*operands)

        variables = {variable.name: values for variable, values in zip(self.variables, inputs, strict=True)}
        values = evaluate_all((self.claim.left, self.claim.right, self.claim.given), variables, route)
        left, right, met = (np.broadcast_to(x, inputs[0].shape) for x in values)
        return Trial(met, met & (bits_of(left) != bits_of(right)), left, right)

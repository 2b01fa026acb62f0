"""What a law is, and how one is tried on an implementation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from inspect import Parameter, signature
from math import prod
from typing import Literal, get_args

import numpy as np

from conformance.ops.inputs.scalars import operands_for
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.evaluate import ApplyOp, evaluate_all
from conformance.ops.ir.types import BOOL, Array, Type, bits_of
from conformance.ops.ir.values import Operand, Value, apply_op, const, expr_of

# What a law rests on: algebra alone, a specification of cases or of rounding, or other ops.
LawKind = Literal["algebraic", "specification", "characterisation"]
LAW_KINDS: tuple[LawKind, ...] = get_args(LawKind)

_SAMPLED_CASES = 1 << 13
_EXHAUSTIVE_CASES = 1 << 16


@lru_cache(maxsize=64)
def sample(types: tuple[Type, ...], seed: int) -> tuple[Array, ...]:
    return operands_for(types, seed, _SAMPLED_CASES)


def _value_count(t: Type) -> int:
    return 2 if t is BOOL else 1 << t.width


def are_few(types: tuple[Type, ...]) -> bool:
    """Says whether every input can be tried."""
    return prod(map(_value_count, types)) <= _EXHAUSTIVE_CASES


@cache
def every_input(types: tuple[Type, ...]) -> tuple[Array, ...]:
    grids = np.meshgrid(*[np.arange(_value_count(t)) for t in types])
    return tuple(t.from_bits(grid.ravel()) for t, grid in zip(types, grids, strict=True))


class Subject:
    """The op under test, as a law calls it. Every other op in a law is computed by the reference."""

    def __init__(self, op: ir.Op) -> None:
        self.op = op
        self.stand_in = replace(op)  # a distinct Op, so that its calls can be told from trusted ones
        self._calls: dict[tuple[int, ...], Value] = {}

    def __call__(self, *operands: Operand) -> Value:
        """Calls the op. A call that a law repeats is one node, and so one dispatch."""
        result = apply_op(self.stand_in, *operands)
        return self._calls.setdefault(tuple(map(id, ir.children(expr_of(result)))), result)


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
    """A law before it is tied to an op: `state(f, *variables)` gives its claim.

    A `state(f, *operands)` gets one variable for each operand of the op.
    """

    name: str
    state: Callable[..., Claim]
    over: tuple[Type, ...] | None = None  # by default the op's operand types, the last repeated
    kind: LawKind = "algebraic"

    def about(self, op: ir.Op) -> "Law":
        _, *parameters = signature(self.state).parameters.values()
        arity = len(op.operands if parameters[0].kind is Parameter.VAR_POSITIONAL else parameters)
        types = self.over or (*op.operands, *[op.type] * arity)[:arity]
        variables = tuple(map(ir.Var, ir.OPERAND_NAMES, types))
        subject = Subject(op)
        return Law(self.name, subject, variables, self.state(subject, *map(Value, variables)), self.kind)


specification = partial(Rule, kind="specification")
characterisation = partial(Rule, kind="characterisation")


@dataclass(frozen=True)
class LawEvaluation:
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
    kind: LawKind = "algebraic"

    @cached_property
    def types(self) -> tuple[Type, ...]:
        return tuple(variable.type for variable in self.variables)

    @cached_property
    def is_exhaustible(self) -> bool:
        return are_few(self.types)

    @cached_property
    def _roots(self) -> tuple[ir.Expr, ...]:
        return self.claim.left, self.claim.right, self.claim.given

    @cached_property
    def _nodes(self) -> list[ir.Expr]:
        return ir.postorder(*self._roots)

    def inputs(self, seed: int) -> tuple[Array, ...]:
        """Gives every input if there are few enough, and otherwise a sample."""
        return every_input(self.types) if self.is_exhaustible else sample(self.types, seed)

    def try_on(self, apply: ApplyOp, inputs: tuple[Array, ...]) -> LawEvaluation:
        """Evaluates the law with `apply` as the op under test: the reference, a device or a defendant."""

        def route(op: ir.Op, *operands: Array) -> Array:
            if op is self.subject.stand_in:
                return apply(self.subject.op, *np.broadcast_arrays(*operands))
            return op.oracle(*operands)

        variables = {variable.name: values for variable, values in zip(self.variables, inputs, strict=True)}
        with np.errstate(all="ignore"):
            values = evaluate_all(self._roots, variables, route, self._nodes)
        shape = inputs[0].shape
        left, right, met = (x if x.shape == shape else np.broadcast_to(x, shape) for x in values)
        return LawEvaluation(met, met & (bits_of(left) != bits_of(right)), left, right)

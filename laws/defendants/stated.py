"""Defendants written in the IR, so that the solver reads the same function that the laws are tried on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.laws.law import Law, Rule, same
from conformance.ops.ir.evaluate import by_oracle, evaluate_all
from conformance.ops.ir.nodes import Expr, Op, postorder
from conformance.ops.ir.types import Array
from conformance.ops.ir.values import Value, expr_of


@dataclass(frozen=True, eq=False)
class Stated:
    op: Op
    state: Callable[..., Value]  # of the op's operands

    @cached_property
    def _steps(self) -> list[Expr]:
        return postorder(expr_of(self.state(*map(Value, self.op.parameters)), self.op.result))

    @np.errstate(all="ignore")
    def __call__(self, *operands: Array) -> Array:
        variables = {parameter.name: x for parameter, x in zip(self.op.parameters, operands, strict=True)}
        return evaluate_all((self._steps[-1],), variables, by_oracle, self._steps)[0]

    @property
    def equivalence(self) -> Law:
        """The claim that this defendant is the op."""
        return Rule("equivalent", lambda f, *xs: same(self.state(*xs), f(*xs))).about(self.op)

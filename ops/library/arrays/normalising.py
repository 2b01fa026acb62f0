"""`softmax` and `rms_norm`: reductions of each row, and then a thread for each element."""

from collections.abc import Callable
from functools import cache

from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import F32, U32, Array
from conformance.ops.ir.values import Value
from conformance.ops.library.arrays.passes import Passes
from conformance.ops.library.arrays.trees import dot, reduce_max, sum_rows

# Each takes an element, the length of its row, and values that belong to that row.
_FORMULAS: dict[str, Callable[..., Value]] = {
    "softmax_exp": lambda x, n, greatest: (x - greatest).exp(),
    "softmax_divide": lambda x, n, total: x / total,
    "rms_norm_scale": lambda x, n, squares, epsilon: x * (squares / n.to(F32) + epsilon).rsqrt(),
}


@cache
def _kernel(formula: str, *names: str) -> Program:
    k = Kernel(formula)
    x, n = k.input("x", F32), k.scalar("n", U32)
    row = k.let(k.global_id / n)
    of_row = [k.input(name, F32)[row] for name in names]
    k.output("out", F32)[k.global_id] = _FORMULAS[formula](x[k.global_id], n, *of_row)
    return k.build()


def _on_elements(p: Passes, formula: str, x: Array, **of_row: Array) -> Array:
    out = p.on_threads(_kernel(formula, *of_row), x.size, {"out": x.size}, x=x, n=x.shape[1], **of_row)
    return out["out"].reshape(x.shape)


def softmax(p: Passes, x: Array) -> Array:
    powers = _on_elements(p, "softmax_exp", x, greatest=reduce_max(F32, p, x))
    return _on_elements(p, "softmax_divide", powers, total=sum_rows(F32, p, powers))


def rms_norm(p: Passes, x: Array, epsilon: Array) -> Array:
    return _on_elements(p, "rms_norm_scale", x, squares=dot(F32, p, x, x), epsilon=epsilon)

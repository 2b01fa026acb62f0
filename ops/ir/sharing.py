"""Turns an expression that reuses its parts into a tree, by naming those parts."""

from collections import Counter
from collections.abc import Callable

from conformance.ops.ir.nodes import Expr, Let, Var, children, postorder, with_children

_DEPTH_BEFORE_NAMING = 24


def name_shared_parts(roots: list[Expr], fresh_name: Callable[[], str]) -> tuple[list[Let], list[Expr]]:
    """Names the parts that are reused. The others stay nested, so a loose compiler can contract them."""
    if not any(children(child) for root in roots for child in children(root)) and len(roots) == 1:
        return [], roots  # the common case: one op on names and constants
    nodes = postorder(*roots)
    uses = Counter(id(child) for node in nodes for child in children(node)) + Counter(map(id, roots))
    lets: list[Let] = []
    trees: dict[int, tuple[Expr, int]] = {}
    for node in nodes:
        parts = [trees[id(child)] for child in children(node)]
        tree = with_children(node, [part for part, _ in parts])
        depth = 1 + max([depth for _, depth in parts], default=0)
        if parts and (uses[id(node)] > 1 or depth >= _DEPTH_BEFORE_NAMING):
            lets.append(Let(fresh_name(), tree))
            tree, depth = Var(lets[-1].name, node.type), 1
        trees[id(node)] = tree, depth
    return lets, [trees[id(root)][0] for root in roots]

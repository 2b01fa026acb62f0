"""Finds the tree of a sum by FPRev's method: two huge summands that cancel wipe out their common subtree."""

from functools import cache
from random import Random
from typing import Any

import numpy as np

from conformance.checks.order.confirming import confirm
from conformance.checks.order.probes import Node, NoFixedOrder, Probes, Sum, Tree
from conformance.ops.ir.validate import is_count, plain_int
from conformance.support.errors import UsageError, quoted

# A half counts only to 2,048. The others' limit bounds the time, which grows with the square of the count.
MOST_SUMMANDS = {np.dtype(np.float16): 2048, np.dtype(np.float32): 1 << 14, np.dtype(np.float64): 1 << 14}
_CALLS_FOR_A_SUMMAND = 64


def order_of(function: Sum, n: Any, dtype: Any) -> Tree:
    """Gives a sum's confirmed tree. The arguments are checked before the function is called."""
    try:
        chosen = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        chosen = None
    if chosen is None or chosen not in MOST_SUMMANDS:
        raise UsageError(f"the type is np.float16, np.float32 or np.float64, not {quoted(dtype)}")
    if not is_count(count := plain_int(n), 1, most := MOST_SUMMANDS[chosen]):
        raise UsageError(f"n takes a whole number from 1 to {most:,} for {chosen}, not {quoted(n)}")
    probes = Probes(function, count, chosen)
    confirm(probes, root := reveal(probes))
    return root.as_tuples(range(count))


def reveal(probes: Probes) -> Node:
    """Gives the only tree that fits the probes, if there is one. It has still to be confirmed."""
    search = _Search(probes)
    return search.over_neighbours() or search.over(list(range(probes.count)), probes.count)[0]


class _Search:
    def __init__(self, probes: Probes) -> None:
        self._probes, self._random = probes, Random(0)
        self._lost = cache(probes.lost)

    def over_neighbours(self) -> Node | None:
        """Tries for a binary tree that keeps the summands in their order, which takes one call for each.

        Two whole subtrees whose common ancestor has just their summands are its children, so this is proof.
        """
        stack: list[Node] = []
        for place in range(self._probes.count):
            node = Node(place)
            while stack and self._lost(node.least - 1, node.least) == stack[-1].size + node.size:
                node = Node.over(stack.pop(), node)
            stack.append(node)
        return stack[0] if len(stack) == 1 else None

    def over(self, places: list[int], around: int) -> tuple[Node, bool]:
        """Gives the tree of some summands, and whether its root is part of the step of `around` summands.

        The others are grouped by where they meet a random one, so the depth stays small, as in quicksort.
        """
        pivot, groups = self._random.choice(places), dict[int, list[int]]()
        if self._lost.cache_info().currsize > _CALLS_FOR_A_SUMMAND * (self._probes.count + 64):
            raise NoFixedOrder(
                "its order depends on the values, as after a sort, or one step cuts hundreds of terms at once"
            )
        for place in places:
            if place != pivot:
                groups.setdefault(self._lost(min(pivot, place), max(pivot, place)), []).append(place)
        node = own = Node(pivot)  # `own` is the child of `node` that holds the pivot
        is_part = False
        for lost, group in sorted(groups.items()):
            whole = node.size + len(group)
            if lost < whole:
                node, own = self._exact_step(node, own, pivot, group, lost)
                continue
            is_part = lost > whole
            if is_part and (lost != around or whole < len(places)):
                raise self._misfit(pivot, group[0])
            other, is_same_step = self.over(group, lost)
            node, own = Node.over(node, *(other.children if is_same_step else [other])), node
        return node, is_part

    def _exact_step(
        self, node: Node, own: Node, pivot: int, group: list[int], lost: int
    ) -> tuple[Node, Node]:
        """Joins a group at a step that adds many terms exactly. It loses just the two that hold huge ones."""
        beside = next((child.least for child in node.children if child is not own), None)
        is_same_step = beside is not None and self._probes.survives(pivot, group[0], beside)
        terms, own = (node.children, own) if is_same_step else ((node,), node)
        if (size := lost - own.size) == 1:
            others = tuple(map(Node, group))
        else:
            other = self.over(group, 0)[0]
            others = (other,) if other.size == size else other.children
        if not others or any(other.size != size for other in others):
            raise self._misfit(pivot, group[0])
        return Node.over(*terms, *others), own

    def _misfit(self, first: int, second: int) -> NoFixedOrder:
        return NoFixedOrder(
            f"no tree fits what is lost where summands {first} and {second} cancel, "
            "so its order changes with the values or from call to call"
        )

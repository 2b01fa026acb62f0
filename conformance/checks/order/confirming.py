"""Confirms a revealed tree: added up in integers, it must give the function's very results on random inputs.

The tree does not say how each step rounds, so the known ways are tried until one fits every input.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from math import isfinite, ldexp
from typing import NamedTuple

import numpy as np

from conformance.checks.order.probes import Node, NoFixedOrder, Probes
from conformance.ops.inputs.randomness import Stream
from conformance.ops.ir.types import Array

_INPUTS, _SUMMANDS = 48, 512  # the fewest that are tried, in all
_PRECISIONS = (8, 11, 24, 53, 64, 113)  # of bf16, f16, f32, f64 and the two long doubles

Cut = Callable[[int, int], int]  # clears so many low bits of a number


def _nearest(value: int, bits: int) -> int:
    return (value + (1 << bits - 1) - 1 + (value >> bits & 1)) >> bits << bits


def _down(value: int, bits: int) -> int:
    return value >> bits << bits


def _toward_zero(value: int, bits: int) -> int:
    return _down(value, bits) if value >= 0 else -_down(-value, bits)


def _rounded(value: int, precision: int, cut: Cut = _nearest) -> int:
    return cut(value, excess) if (excess := value.bit_length() - precision) > 0 else value


class _Adder(NamedTuple):
    """How a step adds. A matrix unit cuts each term to `width` bits below the top of the largest."""

    rounding: Cut = _nearest
    width: int | None = None
    aligning: Cut = _toward_zero
    working: int = 0  # the bits of a first rounding, as of math.fsum's double

    def total(self, terms: list[int]) -> int:
        if self.width and (excess := max(map(int.bit_length, terms)) - self.width) > 0:
            return sum(self.aligning(term, excess) for term in terms)
        return sum(terms)


def confirm(probes: Probes, root: Node) -> None:
    """Raises NoFixedOrder unless the tree gives the function's result for every input tried."""
    steps, lowest = root.steps(), probes.scale.lowest
    cases = [(values, probes(values)) for values in _random_inputs(probes)]

    def fits(precisions: Sequence[int], adders: tuple[_Adder, _Adder]) -> bool:
        for values, result in cases:
            total = _added(list(map(int, np.ldexp(values, -lowest).tolist())), steps, precisions, adders)
            if result != ldexp(_rounded(total, probes.precision), lowest):
                return False
        return True

    if all(isfinite(result) for _, result in cases):
        adders = list(_adders(probes, steps))
        for precisions in _precisions(probes, steps):
            if any(fits(precisions, pair) for pair in adders):
                return
    raise NoFixedOrder(
        "the one tree that fits its cancellations does not give its results on random inputs. "
        "It may compensate for rounding, choose its order by the values, or do more than add"
    )


def _added(
    values: list[int], steps: Sequence[Node], precisions: Sequence[int], adders: tuple[_Adder, _Adder]
) -> int:
    """Follows the tree. A step works as widely as its widest term, and then keeps its own precision."""
    widths = [0] * len(values)
    for step, precision in zip(steps, precisions, strict=True):
        places = [child.least for child in step.children]
        adder = adders[len(places) > 2]
        working = max(precision, adder.working, *(widths[place] for place in places))
        total = _rounded(adder.total([values[place] for place in places]), working, adder.rounding)
        values[step.least], widths[step.least] = _rounded(total, precision), precision
    return values[0]


def _random_inputs(probes: Probes) -> Iterator[Array]:
    """Draws summands over few and many binades. In half of the inputs, most cancel in pairs."""
    count, scale, bits = probes.count, probes.scale, _input_bits(probes)
    room = scale.highest - scale.lowest - bits - count.bit_length()  # so that no sum overflows
    spreads = [min(spread, room) for spread in (2, 4, 12, probes.precision, 72, 120)]
    for number in range(max(_INPUTS, _SUMMANDS // count)):
        stream, spread = Stream("order", count, number), spreads[number // 2 % len(spreads)]
        lowest = scale.lowest + max(0, min(-scale.lowest - bits - spread // 2, room - spread))
        digits = stream.bits(count, bits) * (stream.bits(count, 1) * 2.0 - 1)
        values = np.ldexp(digits, lowest + stream.below(count, spread + 1).astype(np.int32))
        if number % 2:
            pairs = np.argsort(stream.bits(count))[: (count - 1) // 2 * 2].reshape(2, -1)
            values[pairs[0]] = -values[pairs[1]]
        yield values


def _input_bits(probes: Probes) -> int:
    """Finds how many bits of a lone summand come through, since a function may narrow its input."""
    odd = {bits: 2 - 2.0 ** (1 - bits) for bits in _PRECISIONS[::-1] if bits <= probes.precision}
    return next((bits for bits, value in odd.items() if probes.of({0: value}) == value), _PRECISIONS[0])


def _precisions(probes: Probes, steps: Sequence[Node]) -> Iterator[list[int]]:
    """Gives the bits that each step may keep: first the same for all, and then as measured for each."""
    for precision in sorted(_PRECISIONS, key=lambda bits: bits < probes.precision):
        yield [precision] * len(steps)
    visible = [bits for bits in _PRECISIONS if bits < probes.scale.highest - probes.scale.lowest]
    measured = {}
    for parent in steps:
        for step in (child for child in parent.children if child.children):
            outside = next(child.least for child in parent.children if child is not step)
            first, small = (child.least for child in step.children[:2])
            lost = (bits for bits in visible if not probes.survives(first, outside, small, bits + 1))
            measured[id(step)] = next(lost, _PRECISIONS[-1])
    for last in _PRECISIONS:  # nothing follows the root, that could cancel it
        yield [measured.get(id(step), last) for step in steps]


def _adders(probes: Probes, steps: Sequence[Node]) -> Iterator[tuple[_Adder, _Adder]]:
    """Gives the ways in which steps of two terms, and steps of more, may add."""
    plain = _Adder()
    yield plain, plain
    yield plain, _Adder(working=53)
    yield _Adder(_toward_zero), _Adder(_toward_zero)
    if fused := next((step for step in steps if len(step.children) > 2), None):
        first, second, small = (child.least for child in fused.children[:3])
        depths = range(1, min(probes.scale.highest - probes.scale.lowest, _PRECISIONS[-1]))
        widths = list(islice((bits for bits in depths if not probes.survives(first, second, small, bits)), 1))
    else:  # with two terms, what is cut cannot be seen apart from the rounding
        widths = [probes.precision + guard for guard in range(4)]
    for rounding, width, aligning in product(
        (_toward_zero, _nearest), widths, (_toward_zero, _down, _nearest)
    ):
        adder = _Adder(rounding, width, aligning)
        yield from ((adder, adder), (plain, adder))

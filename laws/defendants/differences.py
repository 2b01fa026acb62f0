"""Finds inputs on which a defendant differs from the reference, and aims laws at them.

A difference only says where to look. It is never the verdict.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import e, pi

import numpy as np

from conformance.laws.defendants.faults import Defendant
from conformance.laws.defendants.hints import numbers_in, patterns_of
from conformance.laws.defendants.mutants import Mutant
from conformance.laws.defendants.users import UserDefendant
from conformance.laws.elementary import ESTIMATES
from conformance.laws.law import Law, are_few, every_input, sample
from conformance.ops.inputs.randomness import Stream
from conformance.ops.inputs.scalars import boundaries, operands_for
from conformance.ops.ir.nodes import Op
from conformance.ops.ir.numbers import number_to_bits
from conformance.ops.ir.types import BOOL, Array, Type, bits_of

Inputs = tuple[Array, ...]

_FEW = 256
_BLOCK = 1 << 16
_BATCHES = 4
_BATCHES_FOR_A_USERS_DEFENDANT = 64
_BATCHES_THAT_DIFFER = 3  # more would aim the laws no better
_MAX_SHIFTED = 100
_BISECTIONS = 1 << 13
_ELEMENTARY_BATCHES = 512


@dataclass(frozen=True)
class Difference:
    """The cases of one batch that differ. There may be none."""

    searched: int
    operands: Inputs
    expected: Array
    actual: Array
    batch: Inputs = ()  # all that were searched, if some differ


class Search:
    """Cheap batches first, and the reference's answers to them kept for the op's next defendant."""

    def __init__(self, op: Op, seed: int) -> None:
        self._op, self._seed = op, seed
        self._known: dict[int, tuple[Inputs, Array]] = {}

    def differences(self, defendant: Defendant) -> Iterator[Difference]:
        fruitful = 0
        for operands, expected in self._cases(defendant):
            actual = defendant(*operands)
            wrong = np.flatnonzero(bits_of(expected) != bits_of(actual))
            suspects = tuple(x[wrong] for x in operands)
            yield Difference(
                len(actual), suspects, expected[wrong], actual[wrong], operands if len(wrong) else ()
            )
            fruitful += len(wrong) > 0
            if fruitful == _BATCHES_THAT_DIFFER:
                return

    def _cases(self, defendant: Defendant) -> Iterator[tuple[Inputs, Array]]:
        types, seed = self._op.operands, self._seed
        if are_few(types):
            yield self._answered(every_input(types))
            return
        if isinstance(defendant, Mutant) and defendant.triggers:
            yield self._answered(defendant.triggered(thinned(sample(types, seed))))
        yield from map(self._batch, range(_BATCHES))
        if isinstance(defendant, UserDefendant):
            yield from map(self._answered, _hinted_batches(self._op, numbers_in(defendant.function), seed))
            yield from map(self._batch, range(_BATCHES, _BATCHES_FOR_A_USERS_DEFENDANT))
            if self._op.name in ESTIMATES:
                yield from map(self._answered, _elementary_batches(self._op.type, seed))

    def _answered(self, operands: Inputs) -> tuple[Inputs, Array]:
        return operands, self._op(*operands)

    def _batch(self, number: int) -> tuple[Inputs, Array]:
        if number not in self._known:
            self._known[number] = self._answered(_batch(self._op.operands, self._seed, number))
        return self._known[number]


def thinned(inputs: Inputs) -> Inputs:
    return tuple(x[:: len(x) // _FEW | 1] for x in inputs)


@lru_cache(maxsize=16)
def _batch(types: tuple[Type, ...], seed: int, number: int) -> Inputs:
    if number < 2:
        return sample(types, seed) if number else thinned(sample(types, seed))
    block, is_landmarks = divmod(number - 2, 2)
    return _landmark_block(types, seed, block) if is_landmarks else operands_for(types, seed, _BLOCK, block)


def _landmarks(t: Type) -> list[int]:
    """Lists powers of two and ten, and numbers that people type, with their neighbours and negatives."""
    if t is BOOL:
        return [0, 1]
    numbers = [*range(260), *(10**n for n in range(20))]
    if t.is_float:
        centres = [number_to_bits(n, t) for n in (*numbers, pi, e, *(n / 10 for n in range(100)))]
        centres += [1 << n for n in range(t.fraction_bits)]
        centres += range(0, t.infinity_bits + 1, 1 << t.fraction_bits)
    else:
        centres = numbers + [1 << n for n in range(t.width)]
    return _around(centres, t)


def _around(centres: Sequence[int], t: Type) -> list[int]:
    near = [centre + step for centre in centres for step in (0, -1, 1)]
    opposite = [bits ^ t.sign_bit if t.is_float else -bits for bits in near]
    return list(dict.fromkeys(bits & t.all_ones for bits in near + opposite))


@lru_cache(maxsize=16)
def _landmark_table(t: Type) -> Array:
    return t.from_bits(_landmarks(t))


def _landmark_block(types: tuple[Type, ...], seed: int, block: int) -> Inputs:
    """Draws cases in which each operand is a landmark, a boundary or random."""
    stream, count = Stream("landmarks", types, seed, block), _BLOCK // (1 if block else 4)
    columns = []
    for t in types:
        tables = _landmark_table(t), t.from_bits(boundaries(t))
        options = [bits_of(table)[stream.below(count, len(table))] for table in tables]
        options += [options[0], stream.bits(count, 1 if t is BOOL else t.width).astype(t.bits_dtype)]
        columns.append(t.from_bits(np.choose(stream.below(count, 4).astype(np.intp), options)))
    return tuple(columns)


def _elementary_batches(t: Type, seed: int) -> Iterator[Inputs]:
    """Draws millions of inputs, since a nearly good approximation is wrong on very few."""
    stream = Stream("elementary", seed)
    low, high = (number_to_bits(2.0**exponent, t) for exponent in (-13, 8))
    for _ in range(_ELEMENTARY_BATCHES // 2):
        yield (t.from_bits(stream.below(_BLOCK, t.infinity_bits)),)
        yield (t.from_bits(stream.below(_BLOCK, high - low) + low | stream.bits(_BLOCK, 1) * t.sign_bit),)


def _preimages(op: Op, results: Array, position: int, stream: Stream, usual: Inputs) -> Inputs:
    """Bisects one operand for where the result's bits cross each of `results`."""
    t, wanted = op.operands[position], np.resize(bits_of(results), _BISECTIONS)
    others = [x[stream.below(_BISECTIONS, len(x))] for x in usual]

    def with_operand(bits: Array) -> Inputs:
        return (*others[:position], t.from_bits(bits), *others[position + 1 :])

    short, reached = bits_of(others[position]), np.roll(bits_of(others[position]), 1)
    for _ in range(t.width):
        middle = (short & reached) + ((short ^ reached) >> 1)
        falls_short = bits_of(op(*with_operand(middle))) < wanted
        short, reached = np.where(falls_short, middle, short), np.where(falls_short, reached, middle)
    return with_operand(reached)


def _hinted_batches(op: Op, hints: Sequence[int | float], seed: int) -> Iterator[Inputs]:
    """Tries the hints with each other, as each operand in turn beside usual others, and as results."""
    types = op.operands
    stream, usual = Stream("hints", types, seed), sample(types, seed)
    wholes = [hint for hint in hints if isinstance(hint, int)][:_MAX_SHIFTED]
    # A test of a field, `a >> 8 == 0x1234`, names the bits and their place apart.
    places = {0, *(n for n in wholes if 0 <= n < 64)}
    shifted = [*hints, *(bits << place for bits in (1, *wholes) for place in sorted(places))]
    halves = [n for n in wholes if 64 < n < 1 << 32]
    joined = [high << 32 | low for high in halves for low in halves]
    exact = [t.from_bits(patterns_of(hints, t)) for t in types]
    near = [t.from_bits([0, 1] if t is BOOL else _around(patterns_of(shifted, t), t)) for t in types]
    pairs = [t.from_bits(patterns_of([*hints, *joined], t)) for t in types]
    mixes = [[*usual[:n], tables[n], *usual[n + 1 :]] for tables in (near, pairs) for n in range(len(types))]
    for tables in (exact, near, pairs, *mixes):
        yield tuple(table[stream.below(4 * _BLOCK, len(table))] for table in tables)
    results = op.result.from_bits(patterns_of([*hints, *joined], op.result))
    if types == (op.result,):
        yield (op(results),)  # an involution need not be monotone
    yield from (_preimages(op, results, n, stream, usual) for n, t in enumerate(types) if t is not BOOL)


def aimed(law: Law, suspects: Inputs, others: Inputs) -> Inputs:
    """Makes inputs whose first variables run through the suspects. The rest come from `others`."""
    columns, types = list(others), law.subject.op.operands
    for position, (t, values) in enumerate(zip(types, suspects, strict=True)):
        if law.types[position : position + 1] == (t,):
            columns[position] = np.resize(values, len(others[0]))
    return tuple(columns)

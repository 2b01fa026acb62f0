"""Follows unset bits through registers and memory. Only an address, a branch or an output may not have them.

Each register has a second one, its mask, with a one for each bit that is not set.
"""

import re
from collections.abc import Callable
from functools import reduce
from itertools import product
from operator import or_

import numpy as np

from conformance.backends.cuda.ptx.decode import Decoded, Decoder, Step
from conformance.backends.cuda.ptx.operations import ADDRESS, DTYPES, Operation, unsigned, width_of
from conformance.backends.cuda.ptx.parse import Instruction
from conformance.backends.cuda.ptx.threads import ALL_UNSET, UNSET, Threads
from conformance.ops.ir.types import Array

_SET = np.zeros(1, np.uint64)  # told by its identity, which is quick

# From the sources' values and masks to the results' masks.
Rule = Callable[[Threads, Operation, list[Array], list[Array]], list[Array]]


def _wholly(mask: Array) -> Array:
    return np.where(mask != 0, ALL_UNSET, _SET)


def _bits(value: Array) -> Array:
    return value.view(f"u{value.itemsize}").astype(np.uint64)


def _typed(bits: Array, t: str) -> Array:
    return bits & 1 != 0 if t == "pred" else bits.astype(DTYPES[unsigned(t)]).view(DTYPES[t])


def _listed(results: object, operation: Operation) -> list[Array]:
    values: list[Array] = [results] if len(operation.results) == 1 else results  # type: ignore[assignment, list-item]
    return [_bits(values[n]) for n in range(len(operation.results))]


def _any_spoils_all(_: Threads, operation: Operation, __: list[Array], masks: list[Array]) -> list[Array]:
    return [_wholly(reduce(or_, masks, _SET))] * len(operation.results)


def _upwards(_: Threads, operation: Operation, __: list[Array], masks: list[Array]) -> list[Array]:
    """A carry takes an unset bit to those above it."""
    mask = reduce(or_, masks)
    return [mask | -mask]


def _product(threads: Threads, operation: Operation, values: list[Array], masks: list[Array]) -> list[Array]:
    """A factor of zero makes the other one's bits count for nothing."""
    is_zero = (values[0] == 0) & (masks[0] == 0) | (values[1] == 0) & (masks[1] == 0)
    return _upwards(threads, operation, values, [np.where(is_zero, _SET, masks[0] | masks[1]), *masks[2:]])


def _quotient(threads: Threads, _: Operation, values: list[Array], masks: list[Array]) -> list[Array]:
    a, b = values
    is_open = (b == 0) | ((a == np.iinfo(a.dtype).min) & (b == -1) if a.dtype.kind == "i" else False)
    if is_open.any() and not threads.origin:
        threads.origin = f"the division at {threads.place or 'a place'}, which is by zero or overflows"
    return [_wholly(masks[0] | masks[1] | is_open)]


def _warp_slot(threads: Threads, *_: object) -> list[Array]:
    threads.origin = (
        "%warpid, which tells where the hardware has put the warp, and not its place in the block"
    )
    return [ALL_UNSET]


def _halves(mask: Array) -> Array:
    halves: Array = _wholly(mask & 0xFFFF) & 0xFFFF | _wholly(mask & 0xFFFF0000) & 0xFFFF0000
    return halves


def _by_halves(
    threads: Threads, operation: Operation, values: list[Array], masks: list[Array]
) -> list[Array]:
    if operation.results != ("b32",):
        return _any_spoils_all(threads, operation, values, masks)
    if operation.sources == ("f32", "f32"):
        return [_wholly(masks[0]) & 0xFFFF0000 | _wholly(masks[1]) & 0xFFFF]
    is_alike = set(operation.sources) == {"b32"}
    return [(_halves if is_alike else _wholly)(reduce(or_, masks))]


def _bitwise(count: int) -> Rule:
    """Makes the rule for bits that are moved or combined from the first sources: try both values of each."""

    def rule(_: Threads, operation: Operation, values: list[Array], masks: list[Array]) -> list[Array]:
        choices = [
            [value]
            if mask is _SET or n >= count
            else [_typed(_bits(value) & ~mask, t), _typed(_bits(value) | mask, t)]
            for n, (value, mask, t) in enumerate(zip(values, masks, operation.sources, strict=True))
        ]
        first, *others = (_listed(operation.compute(*chosen), operation) for chosen in product(*choices))
        steered = _wholly(reduce(or_, masks[count:], _SET))
        return [reduce(or_, [other[n] ^ bits for other in others], steered) for n, bits in enumerate(first)]

    return rule


def _moved(is_data: Callable[[str], bool], widen: Callable[[Array], Array] | None = None) -> Rule:
    """Makes the rule that does an instruction again, on the masks of its data and of memory."""

    def rule(threads: Threads, operation: Operation, values: list[Array], masks: list[Array]) -> list[Array]:
        given = list(zip(values, masks, operation.sources, strict=True))
        operands = [_typed(widen(m) if widen else m, t) if is_data(t) else value for value, m, t in given]
        threads.moves_masks = True
        try:
            moved = _listed(operation.compute(threads, *operands), operation)
        finally:
            threads.moves_masks = False
        if steering := [mask for _, mask, t in given if mask is not _SET and not is_data(t)]:
            moved = [mask | _wholly(reduce(or_, steering)) for mask in moved]
        if widen:
            return [
                (_halves if t == "b32" else _wholly)(m) for m, t in zip(moved, operation.results, strict=True)
            ]
        return [_SET if t == "pred" else mask for mask, t in zip(moved, operation.results, strict=True)]

    return rule


def _among_threads(threads: Threads, operation: Operation, _: list[Array], masks: list[Array]) -> list[Array]:
    teams = (threads.batch.groups if operation.waits_for == "group" else threads.batch.warps)[threads.lanes]
    is_unset = threads.spread(reduce(or_, masks, _SET) != 0)
    return [_wholly(np.bincount(teams, is_unset)[teams])] * len(operation.results)


_IN_MEMORY = r"(ldu?|st|atom|red|ldmatrix|stmatrix|wmma\.(load|store))\..*"
_DIVISION = r"(div|rem)\.[su]\d+"
# These may give or overwrite unset bits with no source unset.
_ALWAYS = re.compile(rf"{_IN_MEMORY}|shfl\..*|{_DIVISION}")
_RULES: list[tuple[str, Rule]] = [
    (r"(atom|red)\..*", _moved(lambda t: t != ADDRESS)),
    (rf"{_IN_MEMORY}|(shfl|movmatrix)\..*", _moved(lambda t: t[0] in "bf")),
    # All ones are a NaN in each of their formats, so they reach just the sums that they are in.
    (r"(mma|wmma\.mma)\..*\.(f16|bf16|tf32|f32)", _moved(lambda t: True, _halves)),
    (r"(vote|match|redux|bar|barrier|mma|wmma)\..*", _among_threads),
    (r"(mov|(un)?pack\d|and|or|xor|not|brev)\..*|cvt\.[bsu]\d+\.[bsu]\d+", _bitwise(4)),
    (r"(shl|shr|bfe)\..*", _bitwise(1)),
    (r"(selp|shf|prmt|bfi)\..*", _bitwise(2)),
    (r"lop3\.b32", _bitwise(3)),
    (r"(add|sub|neg)\.[su]\d+", _upwards),
    (r"(mul|mad)\.lo\.[su]\d+", _product),
    (_DIVISION, _quotient),
    (r".*16x2.*", _by_halves),
    (r".*", _any_spoils_all),
]


def _mask_reader(register: str | None, t: str, decoder: Decoder) -> Callable[[Threads], Array]:
    if register is None:
        return lambda threads: _SET
    held, name = decoder.types[register], register + UNSET
    own = np.uint64(1 if held == "pred" else 2 ** width_of(held) - 1)
    used = own if t in (ADDRESS, "pred") else own & np.uint64(2 ** width_of(t) - 1)

    def read(threads: Threads) -> Array:
        if (mask := threads[name]) is _SET:
            return _SET
        if (mask := mask & used).any():
            return mask
        if used == own:
            threads[name] = _SET
        return _SET

    return read


def _origin(threads: Threads, register: str | None) -> str:
    never_set = f"a variable that is read at {threads.place or 'a place'} before it is set"
    return threads.registers.origins.get(register or "", never_set)


def _report(threads: Threads, mask: Array, what: str, origin: str) -> None:
    batch = threads.batch
    assert batch.watch
    thread = batch.spell_thread(
        batch.first_group * batch.group_size + int(threads.lanes[np.argmax(mask != 0)])
    )
    batch.watch.launch.findings.add(
        "uninitialised", (threads.place,), f"in {thread}, {what} depends on {origin}"
    )


def tracked(decoded: Decoded, decoder: Decoder, place: str) -> Step:
    """Makes a step that also sets the masks of its results."""
    step, opcode, operation, results, sources = decoded
    rule = next(rule for pattern, rule in _RULES if re.fullmatch(pattern, opcode))
    registers, is_always = list(map(decoder.register_in, sources)), bool(_ALWAYS.fullmatch(opcode))
    if "%warpid" in sources:
        rule, is_always = _warp_slot, True
    mask_readers = [_mask_reader(r, t, decoder) for r, t in zip(registers, operation.sources, strict=True)]
    readers = list(map(decoder.reader, sources, operation.sources))
    written = [(n, name, name + UNSET) for n, name in enumerate(results) if name != "_"]

    def track(threads: Threads) -> None:
        threads.place, threads.origin = place or threads.caller, ""
        masks = [read(threads) for read in mask_readers]
        if not is_always and all(mask is _SET for mask in masks):
            step(threads)
            for *_, name in written:
                threads[name] = _SET
            return
        for register, mask, t in zip(registers, masks, operation.sources, strict=True):
            if mask is not _SET:
                threads.origin = _origin(threads, register)
                if t == ADDRESS or opcode.startswith("cp."):
                    _report(threads, mask, "an address", threads.origin)
        values = [read(threads) for read in readers]
        step(threads)
        new = rule(threads, operation, values, masks)
        for n, register, name in written:
            threads[name] = _extended(new[n], operation.results[n]) if new[n].any() else _SET
            if threads[name] is not _SET:
                threads.registers.origins[register] = threads.origin

    return track


def _extended(mask: Array, t: str) -> Array:
    """Fits a mask to a register that may be wider than the result, which fills it with its sign or zeros."""
    if t == "pred":
        return mask & 1
    return mask.astype(DTYPES[unsigned(t)]).view(DTYPES[t if t[0] == "s" else unsigned(t)]).astype(np.uint64)


def decides(operand: str, t: str, decoder: Decoder, instruction: Instruction) -> Step:
    """Makes the step that checks what a branch or a wait goes by."""
    read = _mask_reader(register := decoder.register_in(operand), t, decoder)
    what = "a branch" if instruction.opcode.startswith("br") else "whom it waits for"

    def check(threads: Threads) -> None:
        if (mask := read(threads)) is not _SET:
            threads.place = instruction.place or threads.caller
            _report(threads, mask, what, _origin(threads, register))

    return check


def pass_on(giver: Threads, register: str | None, taker: Threads, name: str) -> None:
    """Passes a register's mask to or from a call."""
    taker[name + UNSET] = giver[register + UNSET] if register else _SET
    taker.changed.add(name + UNSET)
    taker.registers.origins[name] = _origin(giver, register)

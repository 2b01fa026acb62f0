"""The ops that combine neighbours in a tree: sum, dot, prefix_sum, reduce_min, reduce_max and argmax.

A tile is a power of two, so its tree is a whole branch of the row's tree. Each pass leaves one value for
each tile, and the next pass takes those as its row.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from conformance.ops.ir.builder import Kernel
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import U32, Array, Type
from conformance.ops.ir.values import Value, const_bits
from conformance.ops.library.arrays.passes import MAX_TILE, Passes, Tile, shared_out

_SLOTS = MAX_TILE // 4  # a thread combines four neighbours at once, which halves the barriers


@contextmanager
def _leaves(k: Kernel, tile: Tile) -> Iterator[tuple[Value, list[Value]]]:
    """Loops over the slots of shared memory, each with the places in the tile of its four elements."""
    with shared_out(k, tile.size >> 2, _SLOTS) as slot:
        yield slot, [k.let(slot * 4 + n) for n in range(4)]


@contextmanager
def _branches(k: Kernel, tile: Tile) -> Iterator[list[Value]]:
    """Loops over each four neighbouring branches, from the leaves up. The first takes their result."""
    k.barrier()
    with k.loop((30 - tile.size.clz()) >> 1, bound=_SLOTS.bit_length() // 2) as level:
        count = k.let((tile.size >> (2 * level + 4)).max(1))
        # Most threads have no work, and the branch spares them the loop's arithmetic.
        with k.when(k.local_id < count), shared_out(k, count, _SLOTS // 4) as number:
            yield [k.let((number * 4 + n) << 2 * level) for n in range(4)]
        k.barrier()


def _added_as(t: Type) -> Type:
    return t if t.is_float else t.unsigned


def _nothing(t: Type) -> Value:
    """Gives what changes no value that it is added to. For floats that is -0: +0 would change -0."""
    return const_bits(t, t.sign_bit if t.is_float else 0)


@cache
def _sum_kernel(t: Type, *, of_products: bool = False) -> Program:
    """Builds the sum's kernel. `before[j]`, if it has room, gets the branch that ends just before j."""
    k = Kernel(f"{'dot' if of_products else 'sum'}_{t}")
    x, y = k.input("x", t), k.input("y", t) if of_products else None
    totals, before = k.output("totals", t), k.accumulator("before", t)
    partial, tile = k.shared("partial", t, _SLOTS), Tile(k)
    padding = k.let((tile.n == 0).select(0, _nothing(t)))

    def term(j: Value) -> Value:
        inside, at = j < tile.filled, tile.start + j
        value = k.let(inside.select(x[at], padding))
        return value if y is None else value * inside.select(y[at], 0)

    def add(terms: list[Value], starts: list[Value]) -> Value:
        low = k.let(terms[0] + terms[1])
        if not of_products:
            with k.when(before.length > 0):
                for start, total in zip(starts[1:], (terms[0], low, terms[2]), strict=True):
                    with k.when(start < tile.filled):
                        before[tile.start + start] = total
        return low + (terms[2] + terms[3])

    with _leaves(k, tile) as (slot, places):
        partial[slot] = add([term(j) for j in places], places)
    with _branches(k, tile) as slots:
        starts = [slot * 4 for slot in slots]
        terms = [
            k.let((j < tile.size).select(partial[s], padding)) for s, j in zip(slots, starts, strict=True)
        ]
        partial[slots[0]] = add(terms, starts)
    with k.when(k.local_id == 0):
        totals[k.group_id] = partial[0]
    return k.build()


def _sum_tiles(p: Passes, program: Program, kept: int, x: Array, **others: Array) -> tuple[Array, Array]:
    rows, n = x.shape
    tile, tiles = p.geometry.cut(n)
    lengths = {"totals": rows * tiles, "before": kept}
    out = p.on_groups(program, rows * tiles, lengths, x=x, n=n, tile=tile, tiles=tiles, **others)
    return out["totals"].reshape(rows, tiles), out["before"]


def _sum_of_totals(t: Type, p: Passes, totals: Array) -> Array:
    return totals[:, 0] if totals.shape[1] == 1 else sum_rows(t, p, totals)


def sum_rows(t: Type, p: Passes, x: Array) -> Array:
    return _sum_of_totals(t, p, _sum_tiles(p, _sum_kernel(_added_as(t)), 0, x)[0])


def dot(t: Type, p: Passes, x: Array, y: Array) -> Array:
    return _sum_of_totals(t, p, _sum_tiles(p, _sum_kernel(t, of_products=True), 0, x, y=y)[0])


@cache
def _carry_kernel(t: Type) -> Program:
    """Adds to each element the branches before it that one pass of the sum found, the smallest first."""
    k = Kernel(f"carry_{t}")
    x, before, out = k.input("x", t), k.input("before", t), k.output("out", t)
    n, places, span, tile = (k.scalar(name, U32) for name in ("n", "places", "span", "tile"))
    row = k.let(k.global_id / n)
    place = k.local(U32, (k.global_id - row * n) / span)
    total = k.local(t, x[k.global_id] + _nothing(t))
    with k.loop((place.value & (tile - 1)).popcount(), bound=MAX_TILE.bit_length() - 1):
        j = place.value
        total.value = before[row * places + j] + total.value
        place.value = j & (j - 1)
    out[k.global_id] = total.value
    return k.build()


def prefix_sum(t: Type, p: Passes, x: Array) -> Array:
    # Adding one scanned total to each tile, as scans usually do, would round in another order.
    t, n, tile = _added_as(t), x.shape[1], p.geometry.tile
    totals, span = x, 1
    while span == 1 or span < n:
        places = totals.shape[1]
        totals, before = _sum_tiles(p, _sum_kernel(t), totals.size, totals)
        sizes = {"n": n, "places": places, "span": span, "tile": tile}
        x = p.on_threads(_carry_kernel(t), x.size, {"out": x.size}, x=x, before=before, **sizes)["out"]
        span *= tile
    return x


@cache
def _extreme_kernel(u: Type) -> Program:
    """Builds the kernel that finds the first greatest key. The scalars make keys from bits."""
    k = Kernel(f"extreme_{u.width}")
    x, origins = k.input("x", u), k.input("origins", U32)
    winners, places = k.output("winners", u), k.output("places", U32)
    flip_clear, flip_set, infinity, nan = (
        k.scalar(name, u) for name in ("flip_clear", "flip_set", "infinity", "nan")
    )
    keys, holders, tile = k.shared("keys", u, _SLOTS), k.shared("holders", U32, _SLOTS), Tile(k)

    def is_nan(bits: Value) -> Value:
        return (bits & (u.sign_bit - 1)) > infinity

    def key_at(j: Value) -> Value:
        bits = x[tile.start + j]
        key = is_nan(bits).select(u.all_ones, bits ^ (bits < u.sign_bit).select(flip_clear, flip_set))
        return k.let((j < tile.filled).select(key, 0))

    def first_greatest(rivals: list[Value], places: list[Value]) -> tuple[Value, Value]:
        best, place = rivals[0], places[0]
        for rival, other in zip(rivals[1:], places[1:], strict=True):
            wins = k.let(rival > best)
            best, place = k.let(wins.select(rival, best)), wins.select(other, place)
        return best, place

    with _leaves(k, tile) as (slot, elements):
        keys[slot], holders[slot] = first_greatest([key_at(j) for j in elements], elements)
    with _branches(k, tile) as slots:
        # A slot past the tile's end still holds zero, which beats nothing.
        keys[slots[0]], winner = first_greatest([keys[slot] for slot in slots], slots)
        holders[slots[0]] = holders[winner]
    with k.when(k.local_id == 0):
        at = k.let(tile.start + holders[0])
        winners[k.group_id] = is_nan(x[at]).select(nan, x[at])
        places[k.group_id] = (origins.length == 0).select(at - tile.row * tile.n, origins[at])
    return k.build()


def _extreme(t: Type, p: Passes, x: Array, *, least: bool) -> dict[str, Array]:
    reverse = t.all_ones * least
    flip = 0 if t.kind == "unsigned" else t.sign_bit
    order = {"flip_clear": flip ^ reverse, "flip_set": (t.all_ones if t.is_float else flip) ^ reverse}
    order |= {"infinity": t.infinity_bits, "nan": t.nan_bits} if t.is_float else {"infinity": t.max, "nan": 0}
    rows, n = x.shape
    out = {"winners": x, "places": np.zeros(0, np.uint32)}
    while len(out["places"]) != rows:
        tile, tiles = p.geometry.cut(n)
        inputs = {"x": out["winners"], "origins": out["places"], "n": n, "tile": tile, "tiles": tiles}
        lengths = dict.fromkeys(out, rows * tiles)
        out, n = p.on_groups(_extreme_kernel(t.unsigned), rows * tiles, lengths, **inputs, **order), tiles
    return out


def reduce_min(t: Type, p: Passes, x: Array) -> Array:
    return _extreme(t, p, x, least=True)["winners"]


def reduce_max(t: Type, p: Passes, x: Array) -> Array:
    return _extreme(t, p, x, least=False)["winners"]


def argmax(t: Type, p: Passes, x: Array) -> Array:
    return _extreme(t, p, x, least=False)["places"]

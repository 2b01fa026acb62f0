"""Sums in known orders, and their trees, each written from its description."""

import math
from fractions import Fraction
from functools import reduce

import numpy as np


def chain_of(terms):
    return reduce(lambda left, right: (left, right), terms)


def neighbours_tree(n):
    """Splits at the greatest power of two below the count, which is where adding neighbours ends up."""

    def over(start, count):
        half = 1 << (count - 1).bit_length() >> 1
        return start if count == 1 else (over(start, half), over(start + half, count - half))

    return over(0, n)


def pairwise_tree(n, start=0):
    """NumPy's: a chain below 8, eight interleaved chains and a tail up to 128, and halves above that."""
    places = range(start, start + n)
    if n < 8:
        return chain_of(places)
    if n > 128:
        half = n // 2 // 8 * 8
        return pairwise_tree(half, start), pairwise_tree(n - half, start + half)
    a, b, c, d, e, f, g, h = (chain_of(places[lane : n // 8 * 8 : 8]) for lane in range(8))
    return chain_of([(((a, b), (c, d)), ((e, f), (g, h))), *places[n // 8 * 8 :]])


def flat(tree):
    """Spells a tree without recursion, since Python cannot compare deep tuples."""
    words, stack = [], [tree]
    while stack:
        if isinstance(item := stack.pop(), tuple):
            stack += [")", *reversed(item)]
        words.append("(" if isinstance(item, tuple) else item)
    return words


def following(tree, add):
    return lambda x: x[tree] if isinstance(tree, int) else add([following(part, add)(x) for part in tree])


def plainly(terms):
    return terms[0] + terms[1]


def exactly(terms):
    return np.float32(math.fsum(terms))


def as_a_matrix_unit(terms):
    """Cuts each term to 26 bits below the top of the largest, and then cuts their sum to 24 bits."""

    def cut(value, top, bits):
        step = Fraction(2) ** (math.frexp(top)[1] - bits)
        return int(Fraction(value) / step) * step

    total = sum(cut(float(term), max(map(abs, terms)), 26) for term in terms)
    return np.float32(float(cut(total, float(total), 24)))


def forwards(x):
    return np.cumsum(x, axis=-1)[..., -1]


def backwards(x):
    return forwards(x[..., ::-1])

"""Faults that show in what was added or left out, or in where a value came from."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from conformance.ops.ir.types import Array, bits_of
from conformance.report.diagnosis.output import Output, mostly

_PROBES = 16  # elements whose source is searched for
_SAMPLE = 512  # elements on which a guess is tried
_MOST_TERMS = 64
_STEPS = (2, 4, 8)
_REACH = 4  # of a stencil
_CORNER = 96  # rows and columns whose rank is taken


def _sample(positions: Array, count: int = _SAMPLE) -> Array:
    some: Array = positions[np.linspace(0, len(positions) - 1, min(count, len(positions))).astype(int)]
    return some


def _is_gross(o: Output, least: int = 4) -> bool:
    return len(o.gross) >= max(least, np.isfinite(o.error[o.wrong]).sum() / 2)


def _lag(wanted: Array, source: Array, at: Array, slack: Array) -> int | None:
    """Finds the distance d for which wanted[i] is source[i + d] at most positions, if there is one."""
    near = [np.flatnonzero(np.abs(source - wanted[i]) <= slack[i]) - i for i in _sample(at, _PROBES)]
    lags, votes = np.unique(np.concatenate(near), return_counts=True)
    at = _sample(at)
    for lag in lags[np.lexsort((np.abs(lags), -votes))[:4]]:
        inside = at[(at + lag >= 0) & (at + lag < len(source))]
        found = np.abs(source[inside + lag] - wanted[inside]) <= slack[inside]
        if lag and 2 * len(inside) >= len(at) and mostly(found, 4) and len(np.unique(wanted[inside])) >= 4:
            return int(lag)
    return None


def uninitialised(o: Output) -> str | None:
    if not _is_gross(o):
        return None
    offset = np.median(o.error[o.gross])
    same = np.abs(o.error - offset)[o.gross] <= o.noise[o.gross]
    # Among equal results, any fault gives equal errors.
    varied = len(np.unique(o.right[o.gross])) >= 4
    if mostly(same) and varied and o.differs.mean() > 0.5 and (o.type.is_float or abs(offset) > 1):
        return f"{o.counted(same)} large errors are the same {offset:.6g}, added to the right value"
    # An unsigned result that is added may be in the upper half of its range.
    added = o.error % 2.0**o.type.width if o.type.is_integer and not o.type.is_signed else o.error
    for source in (o.given, o.right):
        if (lag := _lag(added, source, o.gross, o.noise)) and lag < 0:
            return f"each wrong element is the right value plus the result {-lag:,} place(s) before it"
    return None


def _transposed_factor(o: Output) -> str | None:
    """Looks for a product of two inputs, of which one was read in the other order."""
    rows, at = o.size // o.width, _sample(o.gross, _SAMPLE // 8)
    row, column = np.divmod(at, o.width)
    for x, y in permutations((x.ravel() for x in o.inputs), 2):
        depth = x.size // rows
        if depth < 2 or (x.size, y.size) != (rows * depth, depth * o.width):
            continue
        lefts = x.reshape(rows, depth)[row], x.reshape(depth, rows).T[row]
        rights = y.reshape(depth, o.width).T[column], y.reshape(o.width, depth)[column]
        sums = [(left.astype(np.float64) * right).sum(axis=1) for left in lefts for right in rights]
        gives_right, gives_wrong = (
            [mostly(np.abs(found - values[at]) <= o.noise[at], 4) for found in sums]
            for values in (o.right, o.given)
        )
        if any(gives_right) and any(gives_wrong):
            return "the output is the matrix product with a factor read transposed"
    return None


def addressing(o: Output) -> str | None:
    if not _is_gross(o):
        return None
    if evidence := _transposed_factor(o):
        return evidence
    if lag := _lag(o.given, o.right, o.gross, np.zeros(o.size)):
        side = "later" if lag > 0 else "earlier"
        return f"the wrong elements hold the values that belong {abs(lag):,} place(s) {side}"
    right, given = bits_of(o.expected).ravel(), bits_of(o.actual).ravel()[o.wrong]
    misplaced, known = np.isin(given, right), np.unique(right)
    # Where the right values crowd their range, any wrong value would be found among them.
    by_chance = np.isin(given + 1, known).mean() > 0.25
    if by_chance and not np.array_equal(np.sort(given), np.sort(right[o.wrong])):
        return None
    if not mostly(misplaced) or len(np.unique(given)) < 4:
        return None
    if np.array_equal(right.reshape(-1, o.width).T.ravel()[o.wrong], given):
        return "the output is transposed"
    return f"{o.counted(misplaced)} wrong elements hold a value that belongs elsewhere in the output"


def _term_tables(o: Output, at: Array) -> Iterator[Array]:
    """Lists what the elements `at` may be sums of: a row or column of an input, or of a product of two."""
    inputs = [x.ravel() for x in o.inputs if x.size > 1]
    for x in inputs:
        if x.size > o.size and x.size % o.size == 0:
            yield x.reshape(o.size, -1)[at].astype(np.float64)
            yield x.reshape(-1, o.size).T[at].astype(np.float64)
    for pair in combinations(inputs, 2):
        x, y = sorted(pair, key=len, reverse=True)
        if x.size > o.size and x.size % o.size == 0 and y.size in (x.size, x.size // o.size):
            rows = y.reshape(o.size, -1)[at] if y.size == x.size else y
            yield x.reshape(o.size, -1)[at].astype(np.float64) * rows


def _miscounted_terms(o: Output) -> str | None:
    at = _sample(o.gross, _SAMPLE // 8)

    def fit(misses: Array) -> Array:
        close: Array = (
            np.abs(misses % 2.0**o.type.width if o.type.is_integer else misses) <= o.noise[at, None]
        )
        return close

    for table in _term_tables(o, at):
        for end, terms in (("last", table[:, ::-1]), ("first", table)):
            sums = terms[:, :_MOST_TERMS].cumsum(axis=1)
            for sign, verb in ((-1, "lacks"), (1, "repeats")):
                fits = fit(o.error[at, None] - sign * sums)
                if mostly(fits[:, count := int(fits.sum(axis=0).argmax())]):
                    return f"each wrong element {verb} the {end} {count + 1} of its {table.shape[1]:,} terms"
        # As when a tree of sums stops some levels short, or a loop's step is too long.
        for step in _STEPS:
            if mostly(fit(o.given[at, None] - table[:, ::step].sum(axis=1, keepdims=True))):
                return f"each wrong element has only one in {step} of its {table.shape[1]:,} terms"
    return None


def _term_beyond_the_row(o: Output) -> str | None:
    """Looks for errors that are each one multiple of the input element just outside their row."""
    at = _sample(o.gross)
    for x in (x.ravel() for x in o.inputs if x.size > o.size and x.size % o.size == 0):
        for side, offset in (("before", -1), ("after", x.size // o.size)):
            terms = x[np.clip(at * (x.size // o.size) + offset, 0, x.size - 1)].astype(np.float64)
            if mostly(np.abs(o.error[at] - np.median(o.error[at] / terms) * terms) <= o.noise[at], 8):
                return f"each wrong element has one term too many: the input just {side} its row"
    return None


def _miscounted_taps(o: Output) -> str | None:
    """Solves for the weights of a stencil over an input, and for those of its error."""
    near, is_line = np.arange(-_REACH, _REACH + 1), o.width == o.size
    lags = near if is_line else np.add.outer(near * o.width, near).ravel()
    row, column = np.divmod(o.gross, o.width)
    inside = (column >= _REACH) & (column < o.width - _REACH)
    inside &= is_line | (row >= _REACH) & (row < o.size // o.width - _REACH)
    at = _sample(o.gross[inside])
    for x in (x.ravel() for x in o.inputs if x.size == o.size and len(at) >= 4 * len(lags)):
        taps, sums = x[at[:, None] + lags].astype(np.float64), np.stack([o.right[at], o.error[at]], axis=1)
        if not (np.isfinite(taps).all() and np.isfinite(sums).all()):
            continue
        weights = np.linalg.lstsq(taps, sums)[0]
        (right, error), slack = weights.T, 1e-3 * np.abs(weights[:, 0]).max()
        used, changed = np.abs(right) > slack, np.abs(error) > slack
        lacking = (np.abs(right + error)[changed] < slack).all()
        if (np.abs(taps @ weights - sums) <= o.noise[at, None]).all() and 0 < changed.sum() < used.sum():
            if lacking:
                return (
                    f"the output is a stencil of {used.sum()} taps, and {changed.sum()} of them are left out"
                )
            if not used[changed].any():
                return f"the output is a stencil of {used.sum()} taps, and {changed.sum()} more are added"
    return None


def _few_products(o: Output) -> str | None:
    """Looks for an error of low rank. A matrix product is a sum of matrices of rank one."""
    corner = (slice(_CORNER), slice(_CORNER))
    error, right, noise = (x.reshape(-1, o.width)[corner] for x in (o.error, o.right, o.noise))
    if min(error.shape) < 8 or not np.isfinite([error, right]).all():
        return None
    floor = max(np.linalg.norm(noise) / 16, np.abs(error).max() * 1e-12)
    rank, whole = (int(np.linalg.matrix_rank(x, floor)) for x in (error, right))
    lined_up = min(np.ptp(error, axis=axis).max() for axis in (0, 1)) <= noise.max()  # as a wrong bias is
    if 0 < rank <= whole // 2 and not lined_up:
        return f"the error has rank {rank}, as {rank} missing or extra step(s) of a matrix product give"
    return None


def loop_count(o: Output) -> str | None:
    if not _is_gross(o):
        return None
    if evidence := _miscounted_terms(o):
        return evidence
    if o.differs.mean() <= 0.75:
        return None
    return _few_products(o) or _term_beyond_the_row(o) or _miscounted_taps(o)


def ended_early(o: Output) -> str | None:
    tail = bits_of(o.actual).ravel()[o.wrong[0] :]
    filler = tail[:1].view(np.uint8)
    untouched = (tail == tail[0]).all() and (filler == filler[0]).all()  # zeros, or a poison byte
    if untouched and o.wrong[0] >= max(8, len(tail)) and mostly(o.differs[o.wrong[0] :]):
        if len(tail) == 1:
            return "the last element holds only filler, and all before it are right"
        return f"the last {len(tail):,} elements hold only filler, and all before them are right"
    return None

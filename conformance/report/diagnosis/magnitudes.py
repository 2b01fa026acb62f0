"""Faults that show in how large the wrong values are. Each gives its evidence, or None."""

import numpy as np

from conformance.ops.ir.types import bits_of
from conformance.report.diagnosis.output import Output, mostly
from conformance.report.pictures.scales import ulps_between

_NARROWER_WIDTHS = (8, 16, 24, 32)
_HALF_MAX = 65504.0
_TINY = 2.0**-14  # the smallest normal f16: no float format underflows above it
_DOMAIN_END = 1.0  # of acos and the like, whose NaN is no overflow
_FEW_BITS = 2.0**-7  # no float format is coarser than this


def nan_propagation(o: Output) -> str | None:
    right, given = o.right[o.wrong], o.given[o.wrong]
    # Infinities beside the NaNs mean that something overflowed first.
    if (
        mostly(gained := np.isnan(given) & ~np.isnan(right))
        and not (np.isinf(given) & np.isfinite(right)).any()
    ):
        return f"{o.counted(gained)} wrong elements are NaN where a number was expected"
    if mostly(lost := np.isnan(right) & ~np.isnan(given)):
        return f"{o.counted(lost)} wrong elements are numbers where NaN was expected"
    return None


def overflow_to_nan(o: Output) -> str | None:
    """Looks for an overflow. An infinity need not reach the output: less another, it is NaN."""
    blown = np.isfinite(o.right) & ~np.isfinite(o.given)
    if not np.isnan(o.given[blown]).any() or not 4 <= np.count_nonzero(blown) <= o.size - 4:
        return None
    for x in (x.ravel().astype(np.float64) for x in o.inputs if x.size == o.size and x.dtype.kind == "f"):
        if (edge := x[blown].min()) > x[~blown].max() > _DOMAIN_END:
            return f"the result is no number just where an input is {edge:.3g} or more"
    return None


def overflow(o: Output) -> str | None:
    if o.type.is_float:
        # An intermediate that is too narrow also rounds the values that it can hold.
        far = o.wrong[~(np.abs(o.error) <= _FEW_BITS * o.magnitude)[o.wrong]]
        right, given = o.right[far], o.given[far]
        blown = np.isfinite(right) & ~np.isfinite(given)
        if mostly(blown) and np.isinf(given[blown]).any():
            return f"{o.counted(blown)} large errors are an infinity or NaN where a number was expected"
        limits = [_HALF_MAX, float(np.finfo(np.float32).max)]
    else:
        right, given = o.right[o.wrong], o.given[o.wrong]
        changed = (bits_of(o.expected) ^ bits_of(o.actual)).ravel()[o.wrong]
        for width in (w for w in reversed(_NARROWER_WIDTHS) if w < o.type.width):
            low_bits = (1 << width) - 1
            if mostly(wrapped := (changed & low_bits == 0) & (np.abs(given) <= low_bits) & (given != 0), 3):
                return f"{o.counted(wrapped)} wrong elements are the right ones cut to {width} bits"
        limits = [2.0 ** (w - signed) - 1 for w in _NARROWER_WIDTHS for signed in (0, 1)]
    for limit in limits:
        if mostly(stuck := np.isin(given, [limit, -limit, -limit - 1]) & (np.abs(right) > limit), 3):
            return f"{o.counted(stuck)} wrong elements stop at {limit:.10g}"
    return None


def underflow(o: Output) -> str | None:
    sizes = np.abs(o.right)
    vanished = (o.given == 0) & (sizes > 0)
    if not o.type.is_float or not vanished.any() or (edge := sizes[vanished].max()) >= _TINY:
        return None
    # Just above what vanishes lie values that keep only some bits: their errors are as tiny.
    slight = np.abs(o.error) <= np.maximum(4 * edge, _FEW_BITS * sizes)
    if mostly(slight[o.wrong]) and mostly(vanished[(sizes > 0) & (sizes <= edge / 4) | vanished]):
        if (count := np.count_nonzero(vanished)) == 1:
            return f"1 element of {edge:.3g} in size became zero"
        return f"{count:,} elements became zero, all of them {edge:.3g} or less in size"
    return None


def narrowed(o: Output) -> str | None:
    """Looks for truncation, which leans one way as a lost term does, but leaves the low bits clear."""
    if not o.type.is_float or len(o.wrong) < 16:
        return None
    given = bits_of(o.actual).ravel()[o.wrong]
    used = int(np.bitwise_or.reduce(given))
    clear = (used & -used).bit_length() - 1
    if not 0 < clear <= o.type.precision - 8 or len(np.unique(given)) < 8:
        return None
    if (ulps_between(o.expected.ravel()[o.wrong], o.actual.ravel()[o.wrong], o.type) < 1 << clear).all():
        return f"the {len(given):,} wrong elements are the right ones cut to {o.type.precision - clear} bits"
    return None


def precision(o: Output) -> str | None:
    shares = (o.error / o.magnitude)[o.wrong]
    if not o.type.is_float or not np.isfinite(shares).mean() >= 0.9:
        return None
    shares = shares[np.isfinite(shares)]
    largest = np.abs(shares).max()
    within_rounding = (np.abs(o.error) <= 4 * o.noise)[o.wrong].mean() >= 0.99 and largest < _FEW_BITS
    # Beyond that, only errors that fall to both sides: a lost term or a wrong constant leans one way.
    unbiased = (
        len(shares) >= 16 and abs(np.sign(shares).mean()) < 0.5 and np.median(np.abs(shares)) < _FEW_BITS / 3
    )
    low, high = np.percentile(np.nan_to_num(o.given / o.right)[o.wrong] - 1, [10, 90])
    one_factor = high - low < abs(high) / 10
    if within_rounding or (
        unbiased and not one_factor and largest < 8 * _FEW_BITS and o.differs.mean() > 0.5
    ):
        kept = f"with the expected in about {-np.log2(np.median(np.abs(shares))):.0f} leading bits"
        if len(shares) == 1:
            return f"the wrong element agrees {kept}, and is off by {largest:.1e} of its size"
        worst = f"the worst is off by {largest:.1e} of its size"
        return f"the {len(shares):,} wrong elements agree {kept}, and {worst}"
    return None

"""Hypothesis looks for an input that breaks a law, and shrinks it. Each try is a dispatch of one case."""

import atexit
import tempfile
from contextlib import suppress
from random import Random

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky, NoSuchExample

from conformance.laws.law import Law, LawEvaluation
from conformance.ops.ir.evaluate import ApplyOp
from conformance.ops.ir.types import BOOL, Array, Type

# Hypothesis keeps caches on disk, by default in the folder where the user happens to be.
_HOME = tempfile.TemporaryDirectory(prefix="conformance-")
atexit.register(_HOME.cleanup)
set_hypothesis_home_dir(_HOME.name)


def _patterns(t: Type) -> st.SearchStrategy[int]:
    """Draws bit patterns, which shrink toward zero: a float by sign, exponent and fraction."""
    if t is BOOL:
        return st.integers(0, 1)
    if t.is_integer:
        return st.integers(t.min, t.max).map(lambda n: n & t.all_ones)
    fields = st.integers(0, 1), st.integers(0, 2 * t.bias + 1), st.integers(0, (1 << t.fraction_bits) - 1)
    return st.tuples(*fields).map(lambda x: x[0] * t.sign_bit | x[1] << t.fraction_bits | x[2])


def search(
    law: Law, apply: ApplyOp, examples: int, seed: int
) -> tuple[tuple[Array, ...], LawEvaluation] | None:
    """Searches for a breaking input. Gives the simplest that was reached, and how it broke the law."""
    found = []

    def breaks(patterns: tuple[int, ...]) -> bool:
        inputs = tuple(t.from_bits(bits) for t, bits in zip(law.types, patterns, strict=True))
        trial = law.try_on(apply, inputs)
        if trial.broken[0]:
            found.append((inputs, trial))
        return bool(trial.broken[0])

    options = settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    # Its last try is the shrunk input. A fault that comes and goes is Flaky, and is still a finding.
    with suppress(NoSuchExample, Flaky):
        find(st.tuples(*map(_patterns, law.types)), breaks, settings=options, random=Random(seed))
    return found[-1] if found else None

"""What the tests of `assert_reproducible` on a function share."""

import numpy as np
import pytest
from sums import backwards, forwards

from conformance import assert_reproducible
from conformance.commands.invariance import runner

X = np.random.default_rng(0).standard_normal((5, 12), np.float32)
W = np.random.default_rng(1).standard_normal((12, 3), np.float32)


@pytest.fixture
def inline(monkeypatch):
    """Calls the function in this process, for the many tests that need no worker of their own."""

    class Inline:
        def __init__(self, subject, **_):
            self.run, self.close = (lambda job, *arguments: job(subject, *arguments)), tuple

    monkeypatch.setattr(runner, "ship", lambda subject: subject)
    monkeypatch.setattr(runner, "FunctionWorker", Inline)


def refused(function, operands=(X,), **options):
    """Gives the message, the report, and its results that did not pass, by what was varied."""
    with pytest.raises(AssertionError) as caught:
        assert_reproducible(function, operands, **options)
    report = caught.value.report
    return str(caught.value), report, {r.subject: r for r in report.results if r.status != "pass"}


def switching(when):
    return lambda x: backwards(x) if when(x) else forwards(x)


def product(x, w, add=forwards):
    return add(x[:, None, :] * w.T)

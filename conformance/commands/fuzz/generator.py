"""Numbered random programs. Hypothesis makes every choice of a program's shape."""

import threading
from functools import cache, lru_cache

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

import conformance.laws.proofs.search  # noqa: F401 - it keeps Hypothesis's caches out of the user's folder
from conformance.commands.fuzz.cases import Sample
from conformance.commands.fuzz.expressions import Expressions
from conformance.commands.fuzz.statements import BINS, Statements
from conformance.commands.fuzz.values import input_values
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.launch import DEFAULT_GROUP_SIZE, Launch
from conformance.ops.ir.validate import validate

_FEWEST_THREADS = 65  # and up to twice that, so that the last group is seldom full
_LOCK = threading.Lock()  # each backend's thread asks for the same programs


@cache
def _below(limit: int) -> st.SearchStrategy[int]:
    # From 100 up, Hypothesis mixes in constants from whichever modules happen to be imported.
    assert limit <= 100
    return st.integers(0, limit - 1)


@st.composite
def samples(draw: st.DrawFn, ops: tuple[ir.Op, ...], key: object) -> Sample:
    """Draws a program with its launch. `key` picks the values of the literals and inputs."""
    threads = _FEWEST_THREADS + draw(_below(_FEWEST_THREADS))
    program = Statements(Expressions(lambda limit: draw(_below(limit)), ops, key)).program()
    validate(program)
    inputs = {
        b.name: input_values(b.type, threads, key, b.name) for b in program.buffers if b.role == "input"
    }
    inputs |= {s.name: input_values(s.type, 1, (key, s.name), s.name) for s in program.scalars}
    lengths = {b.name: BINS if b.name.startswith("bins") else threads for b in program.outputs}
    return Sample(program, Launch(inputs, lengths, threads, DEFAULT_GROUP_SIZE))


def generate(run_seed: int, number: int, ops: tuple[ir.Op, ...]) -> Sample:
    with _LOCK:
        return _generate(run_seed, number, ops)


@lru_cache(maxsize=1024)
def _generate(run_seed: int, number: int, ops: tuple[ir.Op, ...]) -> Sample:
    """Searches anew for each number, so that any worker can make any program, and no program is a
    small mutation of the one before. The first example of a search is the smallest; the second is random."""
    drawn: list[Sample] = []

    @seed(run_seed << 64 | number)
    @settings(
        max_examples=2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(samples(ops, (run_seed, number)))
    def keep(sample: Sample) -> None:
        drawn.append(sample)

    keep()
    return drawn[-1]

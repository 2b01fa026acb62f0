"""Makes a failing program and its input smaller, for as long as the backend still fails in the same way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from conformance.backends.interface import Backend
from conformance.commands.fuzz.cases import Sample, fault_in
from conformance.commands.fuzz.rewriting import size_of, smaller_bodies, tidied
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.launch import Launch
from conformance.ops.ir.numbers import number_to_bits
from conformance.ops.ir.types import Array, Type, bits_of
from conformance.ops.ir.validate import validate
from conformance.report.outcomes import Failed
from conformance.support.errors import InvalidProgram, Unsupported

# These come from how a driver builds every program, so all such failures are one fault.
PERVASIVE = ("ftz", "fma")

_BUILDS = 150
_LAUNCHES = 600
_TRIES_AFTER = {"hang": 4, "crash": 40}  # each one that fails costs a whole --timeout, or a new worker
_ELEMENTS_SIMPLIFIED = 4


class Shrinker:
    def __init__(self, backend: Backend, sample: Sample, outcome: Failed) -> None:
        self._backend, self.sample, self.outcome = backend, sample, outcome
        self._tries_left = 0

    def _allow(self, tries: int) -> None:
        self._tries_left = _TRIES_AFTER.get(self.outcome.reason or "", tries)

    def _takes(self, candidate: Sample) -> bool:
        """Keeps the candidate if it is valid, free of races, and fails alike."""
        if self._tries_left <= 0:
            return False
        try:
            validate(candidate.program)
            if not any(map(len, candidate.expected.values())):
                return False
            self._tries_left -= 1
            outcome = fault_in(self._backend, candidate)
        except (InvalidProgram, Unsupported):
            return False
        if outcome is None or outcome.reason != self.outcome.reason:
            return False
        if self.outcome.diagnosis in PERVASIVE and outcome.diagnosis != self.outcome.diagnosis:
            return False
        self.sample, self.outcome = candidate, outcome
        return True

    def shrink_program(self) -> None:
        self._allow(_BUILDS)
        tried: set[ir.Program] = set()
        resume = 0  # what was refused before a step is mostly refused after it, so it is tried last
        while self._tries_left > 0:
            program, launch = self.sample.program, self.sample.launch
            bodies, size = list(smaller_bodies(program)), size_of(program)
            for position in [*range(resume, len(bodies)), *range(min(resume, len(bodies)))]:
                smaller = tidied(program, bodies[position])
                if smaller not in tried and size_of(smaller) < size:
                    tried.add(smaller)
                    if self._takes(Sample(smaller, _narrowed(launch, smaller))):
                        resume = position
                        break
                    if self._tries_left <= 0:
                        return
            else:
                return

    def shrink_input(self) -> None:
        """Shrinks the launch and its inputs. The kernel is already built, so these tries are cheap."""
        self._allow(_LAUNCHES)
        while any(self._takes(Sample(self.sample.program, part)) for part in _parts(self.sample)):
            pass
        program = self.sample.program
        types = {b.name: b.type for b in program.buffers} | {s.name: s.type for s in program.scalars}
        for name, values in self.sample.launch.inputs.items():
            few = len(values) <= _ELEMENTS_SIMPLIFIED
            for where in [slice(at, at + 1) for at in range(len(values))] if few else [slice(None)]:
                while any(
                    self._takes(self._with_input(name, plainer))
                    for plainer in _plainer(self.sample.launch.inputs[name], where, types[name])
                ):
                    pass

    def _with_input(self, name: str, values: Array) -> Sample:
        launch = self.sample.launch
        return Sample(self.sample.program, replace(launch, inputs={**launch.inputs, name: values}))


def _narrowed(launch: Launch, program: ir.Program) -> Launch:
    names = {parameter.name for parameter in (*program.buffers, *program.scalars)}  # type: ignore[attr-defined]
    inputs = {name: values for name, values in launch.inputs.items() if name in names}
    return replace(launch, inputs=inputs, lengths={b.name: launch.lengths[b.name] for b in program.outputs})


def _parts(sample: Sample) -> Iterator[Launch]:
    """Lists launches of fewer threads: either half, and then all but a few at either end."""
    launch, scalars = sample.launch, {scalar.name for scalar in sample.program.scalars}
    dropped = launch.threads // 2
    while dropped:
        threads = launch.threads - dropped
        lengths = {name: min(length, threads) for name, length in launch.lengths.items()}
        for kept in (slice(threads), slice(dropped, None)):
            inputs = {name: x if name in scalars else x[kept] for name, x in launch.inputs.items()}
            yield replace(launch, inputs=inputs, lengths=lengths, threads=threads)
        dropped //= 2


def _plainer(values: Array, where: slice, t: Type) -> Iterator[Array]:
    """Lists plainer values: zeros, ones, then ever fewer low bits cleared. Nothing leads back."""
    bits, one = bits_of(values), number_to_bits(1, t) if t.kind != "bool" else 1
    if not bits[where].any():
        return
    steps = [np.zeros_like(bits[where])]
    if (bits[where] != one).any():
        steps.append(np.full_like(bits[where], one))
        low = t.fraction_bits if t.is_float else t.width - 1
        steps += [bits[where] >> cleared << cleared for cleared in range(low, 0, -2)]
    for step in np.array(steps)[np.sort(np.unique(steps, axis=0, return_index=True)[1])]:
        if (step != bits[where]).any():
            changed = bits.copy()
            changed[where] = step
            yield changed.view(values.dtype)

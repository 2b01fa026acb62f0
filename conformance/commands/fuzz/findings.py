"""From failures to findings: each one shrunk, and put with its like."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from conformance.backends.interface import Backend
from conformance.commands.fuzz.batches import Batch
from conformance.commands.fuzz.cases import Sample, fault_in, ops_in
from conformance.commands.fuzz.fragments import Isolator
from conformance.commands.fuzz.request import FuzzRequest
from conformance.commands.fuzz.running import Failure, sample_of
from conformance.commands.fuzz.shrinking import PERVASIVE, Shrinker
from conformance.ops.ir import nodes as ir
from conformance.report.outcomes import Failed
from conformance.support.interruption import Interrupted, raise_if_interrupted

_SHRUNK_STEP_BY_STEP = 4  # on one backend: each can take a minute
_FEATURES = (ir.Barrier, ir.Atomic, ir.Loop, ir.If)


@dataclass
class Finding:
    """Like failures, with the first of them as a small case."""

    sample: Sample
    outcome: Failed
    note: str = ""
    failures: list[Failure] = field(default_factory=list)


def _likeness(sample: Sample, outcome: Failed) -> str:
    fault = str(outcome.reason or outcome.diagnosis)
    if fault in PERVASIVE:
        return fault
    statements = list(ir.statements(sample.program.body))
    features = [kind.__name__ for kind in _FEATURES if any(isinstance(s, kind) for s in statements)]
    # A fault of control flow needs some ops to show itself, but it hardly matters which.
    parts = features or sorted({op.id for op in ops_in(sample.program)})
    return " ".join([*parts, fault] if outcome.status == "error" else parts)


def examine(backend: Backend, failures: Sequence[Failure], request: FuzzRequest) -> list[Finding]:
    """Shrinks the failures and sorts them by likeness. After a signal it only sorts them."""
    examiner, likenesses = _Examiner(backend, request), dict[tuple[int, str | None], str]()
    for failure in sorted(failures, key=lambda failure: failure.number):
        same = failure.number, failure.outcome.reason  # at any group size
        if same not in likenesses:
            try:
                raise_if_interrupted()
                likenesses[same] = examiner.classify(failure)
            except Interrupted:
                likenesses[same] = examiner.keep_unshrunk(failure)
        examiner.findings[likenesses[same]].failures.append(failure)
    return list(examiner.findings.values())


class _Examiner:
    def __init__(self, backend: Backend, request: FuzzRequest) -> None:
        self._backend, self._request = backend, request
        self._isolator = Isolator(backend)
        self._slow_shrinks_left = _SHRUNK_STEP_BY_STEP
        self.findings: dict[str, Finding] = {}

    def classify(self, failure: Failure) -> str:
        sample, outcome = sample_of(self._request, failure.number, failure.group_size), failure.outcome
        if not self._request.shrink:
            return self._keep(self._as_it_ran(failure), outcome, f"program {failure.number} is not shrunk")
        if outcome.status == "fail" and (found := self._isolator.isolate(sample)):
            return self._file(Shrinker(self._backend, *found))
        if not self._slow_shrinks_left:
            return self._keep(self._as_it_ran(failure), outcome, "not shrunk, since too many others were")
        self._slow_shrinks_left -= 1
        note = ""
        if not self._fails_alike(sample, outcome):
            sample, note = self._as_it_ran(failure), "it failed only in a kernel shared with other programs"
            if len(failure.batch) == 1 or not self._fails_alike(sample, outcome):
                return self._keep(sample, outcome, "it passed when run again, so the fault comes and goes")
            sample = self._as_it_ran(self._with_fewer_neighbours(failure))
        shrinker = Shrinker(self._backend, sample, outcome)
        shrinker.shrink_program()
        return self._file(shrinker, note)

    def keep_unshrunk(self, failure: Failure) -> str:
        """Files a failure without the device, with the first of its kind as the case."""
        likeness = f"interrupted {failure.outcome.reason or failure.outcome.diagnosis}"
        if likeness not in self.findings:
            note = "not shrunk, since the run was interrupted"
            self.findings[likeness] = Finding(self._as_it_ran(failure), failure.outcome, note)
        return likeness

    def _fails_alike(self, sample: Sample, outcome: Failed) -> bool:
        again = fault_in(self._backend, sample)
        return again is not None and again.reason == outcome.reason

    def _with_fewer_neighbours(self, failure: Failure) -> Failure:
        others = [number for number in failure.batch if number != failure.number]
        for kept in (others[: len(others) // 2], others[len(others) // 2 :]) if len(others) > 1 else ():
            fewer = replace(failure, batch=tuple(sorted([failure.number, *kept])))
            if self._fails_alike(self._as_it_ran(fewer), failure.outcome):
                return self._with_fewer_neighbours(fewer)
        return failure

    def _as_it_ran(self, failure: Failure) -> Sample:
        samples = {n: sample_of(self._request, n, failure.group_size) for n in failure.batch}
        return Batch([sample.program for sample in samples.values()]).running(samples[failure.number])

    def _file(self, shrinker: Shrinker, note: str = "") -> str:
        likeness = _likeness(shrinker.sample, shrinker.outcome)
        if likeness not in self.findings:
            shrinker.shrink_input()
            # Many elements can hide a diagnosis that one shows.
            likeness = _likeness(shrinker.sample, shrinker.outcome)
            self.findings.setdefault(likeness, Finding(shrinker.sample, shrinker.outcome, note))
        return likeness

    def _keep(self, sample: Sample, outcome: Failed, note: str) -> str:
        likeness = f"{note} {outcome.reason}"
        self.findings.setdefault(likeness, Finding(sample, outcome, note))
        return likeness

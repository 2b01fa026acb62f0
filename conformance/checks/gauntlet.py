"""The gauntlet: wrong references against the laws. One that obeys them all shows a gap in the law set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.checks.context import CheckContext
from conformance.checks.examples import example_of, example_of_rows
from conformance.checks.laws import breach, try_law
from conformance.laws.arrays.declared import array_laws
from conformance.laws.arrays.law import AnyLaw, ArrayLaw
from conformance.laws.catalogue import true_laws
from conformance.laws.defendants.array_differences import ArraySearch
from conformance.laws.defendants.differences import Difference, Inputs, Search, aimed, thinned
from conformance.laws.defendants.faults import Defendant
from conformance.laws.defendants.users import UserDefendant
from conformance.laws.law import Law, are_few
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.ir.nodes import Op
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import AnyOp
from conformance.ops.library.scalar import ScalarOp
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Caught, Failed, Outcome, Passed, Undecided, result_of
from conformance.report.results import Result


def _result(outcome: Outcome, check: str, op: AnyOp, /, **labels: Any) -> Result:
    return result_of(outcome, check, "reference", op.id, "law", **labels)


def check_gauntlet(context: CheckContext, op: AnyOp) -> list[Result]:
    request, laws = context.request, context.request.laws_of(op)
    results = run_gauntlet(op, laws, request.library.defendants_of(op), request.seed, request.laws.redundant)
    if isinstance(op, Op) and request.laws.synthesizes(op):
        results.append(check_synthesis(op, [law for law in laws if isinstance(law, Law)]))
    return results


def run_gauntlet(
    op: AnyOp, laws: Sequence[AnyLaw], defendants: Mapping[str, Defendant], seed: int, redundant: bool = False
) -> list[Result]:
    require_ieee_host()
    assert isinstance(op, ScalarOp | ArrayOp)
    # A false law would catch every defendant, the right one included.
    tried = {law: try_law(law, by_oracle, law.inputs(seed)) for law in laws}
    sound = [law for law in laws if isinstance(tried[law], Passed)]
    results = [
        _result(tried[law], "law", op, law=law.name, strength="witnessed") for law in laws if law not in sound
    ]
    search = Search(op, seed) if isinstance(op, Op) else ArraySearch(op, seed)
    with np.errstate(all="ignore"):
        cases = {name: _Case(op, defendant, search, seed) for name, defendant in defendants.items()}
        for name, case in cases.items():
            word = "escaped" if isinstance(found := case.verdict(sound), Failed) else "equivalent"
            results.append(_result(found, "gauntlet", op, defendant=name, outcome=word))
        return results + (_redundant_laws(op, sound, list(cases.values())) if redundant else [])


class _Case:
    """One defendant's trial. Its differences from the reference aim the laws; only the laws convict."""

    def __init__(
        self, op: Op | ArrayOp, defendant: Defendant, search: Search | ArraySearch, seed: int
    ) -> None:
        self._op, self._defendant, self._seed = op, defendant, seed
        self._found: list[Difference] = []
        self._unsearched = search.differences(defendant)

    def _differences(self) -> Iterator[Difference]:
        """Gives the differences. The search goes only as far as it is needed, and never twice."""
        yield from self._found
        for found in self._unsearched:
            self._found.append(found)
            yield found

    def verdict(self, laws: Sequence[AnyLaw]) -> Outcome:
        if caught := self.catch(laws):
            return caught
        cases = sum(found.searched for found in self._found)
        if not (mismatches := sum(len(found.actual) for found in self._found)):
            is_exhaustive = isinstance(self._op, Op) and are_few(self._op.operands)
            return Passed(cases=cases, strength="exhaustive" if is_exhaustive else None)
        if isinstance(self._op, Op) and isinstance(self._defendant, UserDefendant):
            for found in self._found:
                self._defendant.require_elementwise(found.operands, found.actual)
        return replace(self._escape(laws), cases=cases, mismatches=mismatches)

    def catch(self, laws: Sequence[AnyLaw]) -> Caught | None:
        """Finds the first law that the defendant breaks, and the witness."""
        for law, inputs in self._attempts(laws):
            evaluation = law.try_on(lambda _, *operands: self._defendant(*operands), inputs)
            broken = evaluation.broken
            # The law may be false where no sample looked, and then it says nothing of the defendant.
            if broken.any() and not law.try_on(by_oracle, tuple(x[broken] for x in inputs)).broken.any():
                seen = breach(law, inputs, evaluation)
                return Caught(
                    law=law.name, cases=seen.cases, mismatches=seen.mismatches, example=seen.example
                )
        return None

    def _attempts(self, laws: Sequence[AnyLaw]) -> Iterator[tuple[AnyLaw, Inputs]]:
        usual = {law: law.inputs(self._seed) for law in laws}
        scalar = [law for law in laws if isinstance(law, Law)]
        for found in self._differences():
            if len(found.actual):
                yield from ((law, found.operands) for law in laws if isinstance(law, ArrayLaw))
                yield from ((law, aimed(law, found.operands, thinned(usual[law]))) for law in scalar)
                yield from ((law, aimed(law, found.operands, usual[law])) for law in scalar)
        yield from usual.items()
        # The fault may depend on an element's place in the array, or on the array's length.
        for batch in (found.batch for found in self._found if found.batch):
            for law in scalar:
                yield law, aimed(law, batch, tuple(np.resize(x, len(batch[0])) for x in usual[law]))

    def _escape(self, tried: Sequence[AnyLaw]) -> Failed:
        op, found = self._op, next(found for found in self._found if len(found.actual))
        among = np.arange(len(found.actual))
        if isinstance(op, Op):
            *_, example = example_of(
                found.operands, op.operands, found.expected, found.actual, op.result, among
            )
        else:
            example = example_of_rows(op, found.operands[0], found.expected, found.actual, among)
        known = true_laws(op, self._seed) if isinstance(op, Op) else array_laws(op)
        suggested = [law.name for law in known if law not in tried and self.catch([law])]
        advice = f"these hold for {op} and would catch it: {', '.join(suggested)}"
        message = "this wrong reference obeys every law that was tried; "
        return Failed(example=example, message=message + (advice if suggested else "no known law catches it"))


def _redundant_laws(op: AnyOp, laws: Sequence[AnyLaw], cases: Sequence[_Case]) -> list[Result]:
    catchers = [[law for law in laws if case.catch([law])] for case in cases]
    notes = {
        law.name: f"catches {sum(law in each for each in catchers)}, and none that the other laws miss"
        for law in laws
        if [law] not in catchers
    }
    return [
        _result(Passed(cases=len(cases), message=notes[name]), "redundancy", op, law=name) for name in notes
    ]


def check_synthesis(op: Op, laws: Sequence[Law]) -> Result:
    from conformance.laws.proofs.synthesis import WIDTH, synthesize

    found = synthesize(op, laws)
    common: dict[str, Any] = {"cases": found.cases, "message": found.message, "width": WIDTH}
    outcome: Outcome = Passed(**common)
    if found.verdict == "escaped":
        outcome = Failed(reason="not-pinned", mismatches=found.mismatches, **common)
    elif found.verdict != "pinned":
        outcome = Undecided(reason="solver-undecided", mismatches=found.mismatches, **common)
    labels = {"defendant": "synthesized", "outcome": "escaped"} if isinstance(outcome, Failed) else {}
    return result_of(outcome, "synthesis", "reference", op.id, "law", **labels)

"""The gauntlet: wrong references against the laws. One that obeys them all shows a gap in the law set."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from conformance.checks.examples import example_of, example_of_rows
from conformance.checks.laws import Fields, evidence, try_law
from conformance.laws.arrays.declared import array_laws
from conformance.laws.arrays.differences import ArraySearch
from conformance.laws.arrays.faults import array_defendants
from conformance.laws.arrays.law import AnyLaw, ArrayLaw
from conformance.laws.catalogue import true_laws
from conformance.laws.choices import LawChoices
from conformance.laws.declared import laws_of
from conformance.laws.differences import Difference, Inputs, Search, aimed, thinned
from conformance.laws.faults import Meaning, defendants_of
from conformance.laws.law import Law, are_few
from conformance.laws.user_defendants import DefendantsByOp, UserDefendant
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.evaluate import by_meaning
from conformance.ops.host import require_ieee_host
from conformance.ops.ir import Op
from conformance.results import Result

_result = partial(Result, backend="reference", oracle="law")


def check_gauntlet(
    op: Op | ArrayOp, choices: LawChoices, users: DefendantsByOp | None, seed: int
) -> list[Result]:
    laws = choices.laws_of(op)
    defendants = users[op] if users else defendants_of(op) if isinstance(op, Op) else array_defendants(op)
    results = run_gauntlet(op, laws, defendants, seed, redundant=choices.redundant)
    if isinstance(op, Op) and choices.synthesizes(op):
        results.append(check_synthesis(op, [law for law in laws_of(op) if law in laws]))
    return results


def run_gauntlet(
    op: Op | ArrayOp,
    laws: Sequence[AnyLaw],
    defendants: Mapping[str, Meaning],
    seed: int,
    *,
    redundant: bool = False,
) -> list[Result]:
    require_ieee_host()
    # A false law would catch every defendant, the right one included.
    trials = {law: try_law(law, by_meaning, law.inputs(seed)) for law in laws}
    sound = [law for law in laws if trials[law]["status"] == "pass"]
    results = [
        _result(check="law", op=op.id, law=law.name, strength="witnessed", **trials[law])
        for law in laws
        if law not in sound
    ]
    search = Search(op, seed) if isinstance(op, Op) else ArraySearch(op, seed)
    with np.errstate(all="ignore"):
        cases = {name: _Case(op, defendant, search, seed) for name, defendant in defendants.items()}
        for name, case in cases.items():
            results.append(_result(check="gauntlet", op=op.id, defendant=name, **case.verdict(sound)))
        return results + (_redundant_laws(op, sound, list(cases.values())) if redundant else [])


class _Case:
    """One defendant's trial. Its differences from the reference aim the laws; only the laws convict."""

    def __init__(self, op: Op | ArrayOp, defendant: Meaning, search: Search | ArraySearch, seed: int) -> None:
        self._op, self._defendant, self._seed = op, defendant, seed
        self._found: list[Difference] = []
        self._unsearched = search.differences(defendant)

    def _differences(self) -> Iterator[Difference]:
        """The search goes only as far as it is needed, and never twice."""
        yield from self._found
        for found in self._unsearched:
            self._found.append(found)
            yield found

    def verdict(self, laws: Sequence[AnyLaw]) -> Fields:
        if caught := self.catch(laws):
            return {"status": "pass", "outcome": "caught", **caught}
        counts = {
            "cases": sum(found.searched for found in self._found),
            "mismatches": sum(len(found.actual) for found in self._found),
        }
        if not counts["mismatches"]:
            strength = "exhaustive" if isinstance(self._op, Op) and are_few(self._op.operands) else None
            return {"status": "pass", "outcome": "equivalent", "strength": strength, **counts}
        if isinstance(self._op, Op) and isinstance(self._defendant, UserDefendant):
            for found in self._found:
                self._defendant.require_elementwise(found.operands, found.actual)
        return {"status": "fail", "outcome": "escaped", **counts, **self._escape(laws)}

    def catch(self, laws: Sequence[AnyLaw]) -> Fields | None:
        """The first law that the defendant breaks, and the witness."""
        for law, inputs in self._attempts(laws):
            trial = law.try_on(lambda _, *operands: self._defendant(*operands), inputs)
            if trial.broken.any():
                # The law may be false where no sample looked, and then it says nothing of the defendant.
                broken = tuple(x[trial.broken] for x in inputs)
                if not law.try_on(by_meaning, broken).broken.any():
                    return {"law": law.name, **evidence(law, inputs, trial)}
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

    def _escape(self, tried: Sequence[AnyLaw]) -> Fields:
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
        return {"example": example, "message": message + (advice if suggested else "no known law catches it")}


def _redundant_laws(op: Op | ArrayOp, laws: Sequence[AnyLaw], cases: Sequence[_Case]) -> list[Result]:
    catchers = [[law for law in laws if case.catch([law])] for case in cases]
    return [
        _result(
            check="redundancy",
            op=op.id,
            law=law.name,
            status="pass",
            cases=len(cases),
            mismatches=0,
            message=f"catches {sum(law in each for each in catchers)}, and none that the other laws miss",
        )
        for law in laws
        if [law] not in catchers
    ]


def check_synthesis(op: Op, laws: Sequence[Law]) -> Result:
    from conformance.laws.synthesis import WIDTH, synthesize

    found = synthesize(op, laws)
    verdicts: dict[str, Fields] = {
        "pinned": {"status": "pass"},
        "escaped": {
            "status": "fail",
            "reason": "not-pinned",
            "defendant": "synthesized",
            "outcome": "escaped",
        },
        "unknown": {"status": "unsupported", "reason": "solver-undecided"},
    }
    counts: Fields = {"cases": found.cases, "mismatches": found.mismatches, "width": WIDTH}
    return _result(check="synthesis", op=op.id, message=found.message, **counts, **verdicts[found.verdict])

"""Holds one run's digests against another's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from msgspec.structs import replace as with_fields

from conformance.backends.interface import Device
from conformance.commands.certify.comparing_drivers import DriverComparison, compare_drivers, devices_of
from conformance.commands.certify.scope import label_of
from conformance.commands.certify.sides import Side, load_side
from conformance.commands.check.outputs import difference, output_in
from conformance.report.outcomes import Failed, Outcome, Passed, result_of
from conformance.report.results import Report, Result, is_finding
from conformance.report.verdict import Findings, build_report
from conformance.support.errors import UsageError, quoted

# These say where and how a run was made, or how much of it. Any other setting may change its inputs.
_FREE_SETTINGS = {
    *("backends", "icds", "loosen", "require", "timeout", "optimise", "widths", "without_f64", "no_detours"),
    *("ops", "paths", "level", "only_laws", "checks", "exclude", "shard", "rerun", "tracks"),
    *("args", "local", "defines", "includes", "baseline", "repeats"),  # of `check`, whose `inputs` must agree
    *("language", "pre_includes", "std", "expect", "batched", "max_batch", "launches"),
}
_ALIKE = {"run", "certify", "replay", "sweep"}  # commands whose results mean the same
_OF_A_COMPILER = ("literals", "rewrites")  # checks that the reference is spared
_OF_A_DRIVER = ("builtin", "compiler")  # checks that `certify` may report beside the library's

Key = tuple[str, str]  # an op, and a result's label


@dataclass(frozen=True)
class Pair:
    """The same check on the same inputs, in each run."""

    first: Result
    second: Result
    explanation: Failed | None = None
    reproduce: str | None = None

    @property
    def differs(self) -> bool:
        return self.first.digest != self.second.digest

    def as_result(self) -> Result:
        """Makes a result with one case: the second run's digest, where the first run's is expected."""
        first, second = self.first, self.second
        outcome: Outcome = Passed(cases=1, digest=second.digest)
        if self.differs:
            failure = self.explanation or Failed(
                cases=1, mismatches=1, diagnosis=second.diagnosis or first.diagnosis
            )
            outcome = replace(failure, digest=second.digest, expected_digest=first.digest)
        backends, labels = (
            f"{first.backend} / {second.backend}",
            {"subject": label_of(first), "reproduce": self.reproduce},
        )
        return result_of(outcome, "compare", backends, first.op, "other-run", **labels)

    @property
    def has_same_inputs(self) -> bool:
        """Earlier releases sampled the ops that now get each input once, perhaps as many times."""
        first, second = self.first, self.second
        return first.cases == second.cases and (first.strength == second.strength or first.check == "sweep")

    @property
    def is_short(self) -> bool:
        """Whether one side lacks bytes that the other has. Determinism asks less of some backends."""
        first, second = self.first, self.second
        return not (first.digest and second.digest) or (
            not self.has_same_inputs and first.check != "determinism"
        )


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Side, Side]
    pairs: tuple[Pair, ...]
    uncompared: tuple[Key, ...]  # with bytes from one run at most
    drivers: DriverComparison | None = None  # of two certificates; it bears on no verdict

    def as_report(self) -> Report:
        unchecked = [cause for side in self.sides for cause in side.shortfalls()]
        if self.uncompared:
            count, example = len({op for op, _ in self.uncompared}), "{} [{}]".format(*self.uncompared[0])
            unchecked.append(f"{count:,} op(s) have bytes from one run at most, such as {example.strip()}")
        measures = self.drivers.measures() if self.drivers else {}
        findings = Findings([pair.as_result() for pair in self.pairs], unchecked, measures=measures)
        settings = {"paths": [str(side.path) for side in self.sides]}
        return build_report("compare", settings, findings, devices_of(self.sides))


def compare_files(first: Path, second: Path) -> Comparison:
    return compare_sides(load_side(first), load_side(second))


def _of_the_library(side: Side) -> Side:
    results = tuple(result for result in side.report.results if result.check not in _OF_A_DRIVER)
    return replace(side, report=with_fields(side.report, results=results))


def compare_sides(a: Side, b: Side) -> Comparison:
    first, second, drivers = a.path, b.path, None
    if "certify" in (a.report.command, b.report.command):
        drivers, a, b = compare_drivers([a, b]), _of_the_library(a), _of_the_library(b)
    pairs: list[Pair] = []
    uncompared: list[Key] = []
    same_work = _work_of(a.report) == _work_of(b.report)
    for names in _backend_pairs(a.report, b.report):
        mine, theirs = _by_key(a.report, names[0]), _by_key(b.report, names[1])
        met = [Pair(x, y) for key in mine for x, y in product(mine[key], theirs.get(key, []))]
        found = [p for p in met if p.first.digest and p.second.digest and p.has_same_inputs]
        compared = {pair.first.op for pair in found}
        uncompared += [key for key in (*mine, *theirs) if key[0] not in compared]
        uncompared += [_key_of(pair.first) for pair in met if pair.is_short]
        uncompared += _lacking(mine, theirs, same_work, b.report.backends[names[1]])
        uncompared += _lacking(theirs, mine, same_work, a.report.backends[names[0]])
        uncompared += sorted(_unhashed_faults(a.report, names[0]) ^ _unhashed_faults(b.report, names[1]))
        pairs += found
    for cause in _obstacles(a, b, pairs):
        raise UsageError(f"{first} and {second} cannot be compared: {cause}")
    pairs = [_explained(p, first, second) if p.differs else p for p in pairs]
    return Comparison((a, b), tuple(pairs), tuple(dict.fromkeys(uncompared)), drivers)


def _explained(pair: Pair, first: Path, second: Path) -> Pair:
    """Explains a difference by the outputs, if both runs kept them, or by a run that expected the other's."""
    expected, actual = output_in(pair.first, first), output_in(pair.second, second)
    if expected and actual:
        found = difference(expected, actual)
        return replace(pair, explanation=found if isinstance(found, Failed) else None)
    for letter, wrong, right in (("B", pair.second, pair.first), ("A", pair.first, pair.second)):
        if wrong.expected_digest == right.digest:
            kept = {name: getattr(wrong, name) for name in ("diagnosis", "example", "picture", "next_step")}
            failure = Failed(cases=1, mismatches=1, message=f"in {letter}, {wrong.message}", **kept)
            return replace(pair, explanation=failure, reproduce=wrong.reproduce)
    return pair


def _backend_pairs(a: Report, b: Report) -> list[tuple[str, str]]:
    """Pairs backends by name if both runs have the same names, and otherwise each with each."""

    def backends(report: Report) -> list[str]:
        return [name for name in report.backends if name != "reference"] or list(report.backends)

    mine, theirs = backends(a), backends(b)
    return [(name, name) for name in mine] if set(mine) == set(theirs) else list(product(mine, theirs))


def _key_of(result: Result) -> Key:
    return result.op, label_of(result)


def _by_key(report: Report, backend: str) -> dict[Key, list[Result]]:
    """Sorts the comparable results. Laws have no digests, and a claim's inputs depend on the device."""
    repeated_or_unlike = (
        ("parity", "baseline", "expected", "batch") if report.command == "check" else ("law", "claim")
    )
    results: dict[Key, list[Result]] = {}
    for result in report.results:
        has_bytes = result.digest or result.status in ("error", "unsupported")
        if result.backend == backend and has_bytes and result.check not in repeated_or_unlike:
            results.setdefault(_key_of(result), []).append(result)
    return results


def _work_of(report: Report) -> tuple[str, object]:
    return report.command, report.settings.get("level")


def _lacking(
    mine: dict[Key, list[Result]], theirs: dict[Key, list[Result]], same_work: bool, other: Device
) -> Iterator[Key]:
    """Lists the results that the other run should have too. Another command may make fewer checks."""
    made = {(op, results[0].check) for (op, _), results in theirs.items()}
    for key, (result, *_) in mine.items():
        is_spared = other.kind == "reference" and result.check in _OF_A_COMPILER
        if key not in theirs and not is_spared and (same_work or (result.op, result.check) in made):
            yield key


def _unhashed_faults(report: Report, backend: str) -> set[Key]:
    """Lists the laws and claims that did not hold. They have no digests, but the runs must agree."""
    own = (r for r in report.results if r.backend == backend and r.check in ("law", "claim"))
    return {_key_of(result) for result in own if is_finding(result)}


def _obstacles(a: Side, b: Side, pairs: list[Pair]) -> Iterator[str]:
    commands = {a.report.command, b.report.command}
    if len(commands) > 1 and not commands <= _ALIKE:
        yield f"one is of `{a.report.command}` and the other of `{b.report.command}`"
    mine, theirs = a.settings(), b.settings()
    if a.report.command == "fuzz" and any(
        mine.get(name) != theirs.get(name) for name in ("exclude", "shard")
    ):
        yield "--exclude or --shard gave them other programs"
    for name in (*a.report.settings, *b.report.settings, *mine):
        if name not in _FREE_SETTINGS and mine.get(name) != theirs.get(name):
            values = f"{quoted(mine.get(name))} in one and {quoted(theirs.get(name))} in the other"
            yield f"they ran on other inputs: {name} is {values}"
    if not pairs:
        yield "they have no digest of the same check of the same op"
    # Within one release, the same settings give the same inputs, unless those come from a user's files.
    for pair in (
        pairs if a.report.version != b.report.version or mine.get("paths") or theirs.get("paths") else ()
    ):
        expected = {result.expected_digest or result.digest for result in (pair.first, pair.second)}
        # A kernel case may allow several outputs, so it has no one digest to expect.
        if pair.first.oracle != "first-run" and pair.first.check != "compiler" and len(expected) > 1:
            yield f"they expect other bytes of {pair.first.op}, so their releases or files gave other inputs"

"""Holds one run's digests against another's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from conformance import __version__
from conformance.certificates.document import Certificate, document_from, read_json, report_of
from conformance.certificates.scope import label_of
from conformance.gallery import with_few_pictures
from conformance.kernels.outputs import difference, output_in
from conformance.ops.errors import UsageError, quoted
from conformance.results import FORMAT, Report, Result, verdict_of

# These say where and how a run was made, or how much of it. Any other setting may change its inputs.
_FREE_SETTINGS = {
    *("backends", "icds", "loosen", "require", "timeout", "optimise", "widths"),
    *("ops", "paths", "level", "only_laws"),
    *("args", "local", "defines", "includes", "baseline", "repeats"),  # of `check`, whose `inputs` must agree
}
_ALIKE = {"run", "certify", "replay", "sweep"}  # commands whose results mean the same


@dataclass(frozen=True)
class Side:
    path: Path
    report: Report
    altered: bool

    def settings(self) -> dict[str, Any]:
        settings = self.report.settings
        return {"array_cases": settings.get("cases")} | settings


@dataclass(frozen=True)
class Pair:
    """The same check on the same inputs, in each run."""

    first: Result
    second: Result
    explanation: dict[str, Any] = field(default_factory=dict)  # more of a Result's fields

    @property
    def differs(self) -> bool:
        return self.first.digest != self.second.digest


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Side, Side]
    pairs: tuple[Pair, ...]
    uncompared: tuple[str, ...]  # ops with bytes from one run at most

    def as_report(self) -> Report:
        """A case is one digest: the second run's, where the first run's is expected."""
        results = [
            Result(
                check="compare",
                backend=f"{pair.first.backend} / {pair.second.backend}",
                op=pair.first.op,
                subject=label_of(pair.first),
                status="fail" if pair.differs else "pass",
                oracle="other-run",
                cases=1,
                mismatches=int(pair.differs),
                digest=pair.second.digest,
                expected_digest=pair.first.digest if pair.differs else None,
                diagnosis=(pair.second.diagnosis or pair.first.diagnosis) if pair.differs else None,
            )
            for pair in self.pairs
        ]
        results = [replace(r, **pair.explanation) for r, pair in zip(results, self.pairs, strict=True)]
        unchecked = [
            f"{side.path} has been changed since it was sealed" for side in self.sides if side.altered
        ]
        if ops := self.uncompared:
            unchecked.append(f"{len(ops):,} op(s) have bytes from one run at most, such as {ops[0]}")
        return Report(
            format=FORMAT,
            command="compare",
            verdict=verdict_of(tuple(results), tuple(unchecked)),
            version=__version__,
            settings={"paths": [str(side.path) for side in self.sides]},
            backends={
                f"{letter} {name}": device
                for letter, side in zip("AB", self.sides, strict=True)
                for name, device in side.report.backends.items()
            },
            unavailable=(),
            unchecked=tuple(unchecked),
            results=with_few_pictures(results),
        )


def _side(path: Path) -> Side:
    raw = read_json(path)
    document, altered = document_from(raw, str(path)), False
    if isinstance(document, Certificate):
        from conformance.certificates.seal import is_intact

        altered = not is_intact(raw)
    return Side(path, report_of(document), altered)


def compare_files(first: Path, second: Path) -> Comparison:
    a, b = _side(first), _side(second)
    pairs: list[Pair] = []
    uncompared: list[str] = []
    for names in _backend_pairs(a.report, b.report):
        mine, theirs = _by_key(a.report, names[0]), _by_key(b.report, names[1])
        met = [Pair(x, y) for key in mine for x, y in product(mine[key], theirs.get(key, []))]
        # Counts differ where a check asks less of the reference than of a device.
        found = [p for p in met if p.first.digest and p.second.digest and p.first.cases == p.second.cases]
        compared = {pair.first.op for pair in found}
        uncompared += [op for op, _ in (*mine, *theirs) if op not in compared]
        uncompared += [p.first.op for p in met if not (p.first.digest and p.second.digest)]
        pairs += found
    for cause in _obstacles(a, b, pairs):
        raise UsageError(f"{first} and {second} cannot be compared: {cause}")
    pairs = [Pair(p.first, p.second, _explained(p, first, second)) if p.differs else p for p in pairs]
    return Comparison((a, b), tuple(pairs), tuple(dict.fromkeys(uncompared)))


def _explained(pair: Pair, first: Path, second: Path) -> dict[str, Any]:
    """From the outputs, if both runs kept them; or from a run that was held to the other's very bytes."""
    expected, actual = output_in(pair.first, first), output_in(pair.second, second)
    if expected and actual:
        return difference(expected, actual)
    for letter, wrong, right in (("B", pair.second, pair.first), ("A", pair.first, pair.second)):
        if wrong.expected_digest == right.digest:
            fields = {name: getattr(wrong, name) for name in ("example", "picture", "next_step", "reproduce")}
            return fields | {"message": f"in {letter}, {wrong.message}"}
    return {}


def _backend_pairs(a: Report, b: Report) -> list[tuple[str, str]]:
    """Devices by name if both runs have the same names, and otherwise each against each."""

    def devices(report: Report) -> list[str]:
        real = [name for name, device in report.backends.items() if device.is_real]
        return real or [name for name in report.backends if name != "reference"] or list(report.backends)

    mine, theirs = devices(a), devices(b)
    return [(name, name) for name in mine] if set(mine) == set(theirs) else list(product(mine, theirs))


def _by_key(report: Report, backend: str) -> dict[tuple[str, str], list[Result]]:
    """A law has no digest, a claim's inputs depend on the device, and `check` gives each digest again."""
    repeated_or_unlike = ("parity", "baseline") if report.command == "check" else ("law", "claim")
    results: dict[tuple[str, str], list[Result]] = {}
    for result in report.results:
        has_bytes = result.digest or result.status in ("error", "unsupported")
        if result.backend == backend and has_bytes and result.check not in repeated_or_unlike:
            results.setdefault((result.op, label_of(result)), []).append(result)
    return results


def _obstacles(a: Side, b: Side, pairs: list[Pair]) -> Iterator[str]:
    commands = {a.report.command, b.report.command}
    if len(commands) > 1 and not commands <= _ALIKE:
        yield f"one is of `{a.report.command}` and the other of `{b.report.command}`"
    mine, theirs = a.settings(), b.settings()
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
        if pair.first.oracle != "first-run" and len(expected) > 1:
            yield f"they expect other bytes of {pair.first.op}, so their releases or files gave other inputs"

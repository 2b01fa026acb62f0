"""Folds the cycles into one Result for each op and backend, and names the pattern of the failures."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import get_args

import msgspec

from conformance.commands.soak.cycle import CycleResult, SecondLook
from conformance.commands.soak.gauges import CYCLES_LISTED
from conformance.commands.soak.request import SoakRequest
from conformance.ops.digest import digest_of_digests
from conformance.report.results import Result
from conformance.report.soak_summary import Failures, Pattern

_EVIDENCE: dict[Pattern, str] = {
    "single": "the only failure on this backend whose inputs then passed",
    "intermittent": "one of {total:,} failures on this backend whose inputs then passed",
    "repeated": "the same inputs failed every time",
    "drift": "inputs that had passed in an earlier cycle now fail every time",
}
_NEXT_STEPS: dict[Pattern, str] = {
    "single": "soak for longer to see if it comes back; its cycle alone will probably pass",
    "intermittent": "suspect memory, heat, power or a race; its cycle alone may pass, so soak again",
    "repeated": "run its cycle alone, and start from the example",
    "drift": "run its cycle alone: if that passes, suspect heat, or state that builds up in the driver",
}


@dataclass
class _Record:
    """Of one op on one backend."""

    usual: Result  # the first, or one that is unsupported
    cycles: int = 0
    cases: int = 0
    mismatches: int = 0
    digest: str | None = None
    looks: Counter[SecondLook] = field(default_factory=Counter)
    firsts: dict[SecondLook, CycleResult] = field(default_factory=dict)


class History:
    def __init__(self, request: SoakRequest, op_ids: list[str]) -> None:
        self._request, self._op_ids = request, op_ids
        self._records: dict[str, dict[str, _Record]] = {}  # by backend and op
        self._failed_cycles: dict[str, list[int]] = {}

    def add(self, trial: CycleResult) -> bool:
        """Records one, and says whether it is a failure of a kind that its op has not shown before."""
        result, look = trial.result, trial.second_look
        record = self._records.setdefault(result.backend, {}).setdefault(result.op, _Record(result))
        record.cycles += 1
        record.cases += result.cases
        record.mismatches += result.mismatches
        if result.digest:
            record.digest = (
                digest_of_digests([record.digest, result.digest]) if record.digest else result.digest
            )
        if result.status == "unsupported":
            record.usual = result
        if not look:
            return False
        record.looks[look] += 1
        cycles = self._failed_cycles.setdefault(result.backend, [])
        if len(cycles) < CYCLES_LISTED and trial.cycle not in cycles:
            cycles.append(trial.cycle)
        return record.firsts.setdefault(look, trial) is trial

    def _passing_again(self, backend: str) -> int:
        """Counts the failures that then passed, over all ops: a flipped bit falls on whichever runs."""
        return sum(record.looks["passed"] for record in self._records[backend].values())

    def _pattern_of(self, record: _Record) -> tuple[Pattern, CycleResult]:
        if "drifted" in record.firsts:
            return "drift", record.firsts["drifted"]
        if "failed" in record.firsts:
            return "repeated", record.firsts["failed"]
        if "passed" not in record.firsts:
            return "single", record.firsts["cut short"]
        alone = self._passing_again(record.usual.backend) == 1
        return "single" if alone else "intermittent", record.firsts["passed"]

    def failures(self) -> dict[str, Failures]:
        found = {}
        for backend, cycles in self._failed_cycles.items():
            records = [record for record in self._records[backend].values() if record.firsts]
            gravest = max((self._pattern_of(record)[0] for record in records), key=get_args(Pattern).index)
            found[backend] = Failures(gravest, sum(record.looks.total() for record in records), tuple(cycles))
        return found

    def results(self) -> Iterator[Result]:
        for _, records in sorted(self._records.items()):
            for record in (records[op] for op in self._op_ids if op in records):
                result = self._finding(record) if record.firsts else record.usual
                yield msgspec.structs.replace(
                    result,
                    cases=record.cases,
                    mismatches=record.mismatches,
                    digest=record.digest,
                    expected_digest=None,
                )

    def _finding(self, record: _Record) -> Result:
        pattern, trial = self._pattern_of(record)
        result = trial.result
        evidence = _EVIDENCE[pattern].format(total=self._passing_again(result.backend))
        if trial.second_look == "cut short":
            evidence = "the soak was stopped before the same inputs were tried again"
        counted = f"failed in {record.looks.total():,} of {record.cycles:,} cycles"
        # What the wrong bytes resemble says little when the same inputs can give right ones.
        named = pattern == "repeated" and result.diagnosis not in (None, "unknown")
        notes = [f"{pattern}, as {evidence}" if named else evidence, counted]
        if pattern == "repeated" or result.status == "error":
            notes.append(f"in cycle {trial.cycle}, {result.message}")
        return msgspec.structs.replace(
            result,
            diagnosis=result.diagnosis if named else pattern,
            message="; ".join(notes),
            next_step=result.next_step if named else _NEXT_STEPS[pattern],
            reproduce=self._command(result.backend, trial.cycle, from_the_start=pattern == "drift"),
        )

    def _command(self, backend: str, cycle: int, *, from_the_start: bool) -> str:
        asked = self._request.for_backend(backend.partition("#")[0])
        again = SoakRequest(
            "soak",
            asked.backends,
            asked.ops,
            asked.seed,
            asked.cases,
            options=asked.options,
            narrowing=asked.narrowing,
        )
        if from_the_start:
            cycles = cycle - (asked.first_cycle or 1) + 1
            return replace(again, first_cycle=asked.first_cycle, cycles=cycles).command_line()
        return replace(again, first_cycle=cycle).command_line()

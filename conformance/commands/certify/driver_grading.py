"""Grades the driver's own tracks. Each has a report of its own, so nothing in one bears on another."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from conformance.commands.certify.document import DriverRecord, DriverTrack, Grade, Required, Scope
from conformance.commands.certify.driver_scope import CHECK_OF, Key, has, keys_of, language_of
from conformance.commands.certify.grading import BackendGrader, doubts_of
from conformance.report.results import Report, Result, is_finding
from conformance.report.verdict import verdict_of


def _key_of(result: Result) -> Key:
    return result.op, (result.subject or "") if result.check == "builtin" else "", result.vector_width


def _spelled(key: Key) -> str:
    name, overload, width = key
    return f"{name}{overload and ' '}{overload}" + (f" at width {width}" if width else "")


class DriverGrader:
    """One backend on one of the driver's tracks. `main` is the report of the library's tracks."""

    def __init__(
        self, scope: Scope, main: Report, track: DriverTrack, own: Report | None, backend: str
    ) -> None:
        self.track, self.backend, self._main, self._own = track, backend, main, own
        self._device, self._level = main.backends[backend], scope.level
        self._conditions = [cause for cause, _ in BackendGrader(scope, main, backend).conditions()]
        whole = None if main.settings["ops"] else scope.driver[track].whole
        self.is_a_sample, self._demand = whole is None, whole or scope.driver[track].sample
        self.results = [r for r in own.results if r.backend == backend] if own is not None else []
        self._receipts = [x for x in own.receipts if x.asked == backend] if own is not None else []
        self._groups = [group for group in self._demand.required if group.language == language_of(backend)]
        self._required = Counter(key for x in self._groups if not self._lack(x) for key in keys_of(x))

    def _lack(self, group: Required) -> str | None:
        return next((need for need in group.needs if not has(self._device, need)), None)

    @property
    def is_tried(self) -> bool:
        return bool(self._required)

    def left_out(self) -> dict[str, int]:
        """Counts the functions or kernels that need what the device does not offer, by that need."""
        lacks = {name: lack for group in self._groups if (lack := self._lack(group)) for name in group.names}
        return dict(Counter(lacks.values()))

    def missing(self) -> list[Key]:
        enough = (r for r in self.results if r.status != "pass" or r.cases >= self._demand.least_cases)
        return list(self._required - Counter(map(_key_of, enough)))

    def _lacks(self, missing: list[Key]) -> str:
        return (
            f"{self.backend} lacks {len(missing):,} result(s) that the track {self.track} requires, "
            f"such as {_spelled(missing[0])}"
        )

    def _dispatched(self) -> set[str]:
        return {use.name for receipt in self._receipts for use in receipt.kernels if use.dispatches > 0}

    def _doubts(self) -> Iterator[str]:
        yield from doubts_of(self._receipts, self._device, is_loosened=False)
        passed = [result for result in self.results if result.status == "pass"]
        dispatches = sum(max(use.dispatches, 0) for receipt in self._receipts for use in receipt.kernels)
        if dispatches < len(passed):
            yield f"{dispatches:,} dispatches cannot have given {len(passed):,} results"
        if self.track == "compiler" and (unseen := sorted({r.op for r in passed} - self._dispatched())):
            yield f"none shows the kernel {unseen[0]}"

    def reservations(self) -> Iterator[str]:
        """Gives each cause, beyond the results, that keeps the track from being earned."""
        yield from self._conditions
        if not self.is_tried:
            yield f"the track {self.track} has nothing that {self.backend} can be tried on"
        if missing := self.missing():
            yield self._lacks(missing)
        yield from (f"the receipts of {self.backend} for {self.track}: {cause}" for cause in self._doubts())

    def grade(self) -> Grade:
        if any(map(is_finding, self.results)):
            return "failed"
        if not self.is_tried or any(result.status != "pass" for result in self.results):
            return "unsupported"
        if any(self.reservations()):
            return "incomplete"
        return "held" if self.is_a_sample else "certified"

    def _is_narrowed(self) -> bool:
        """Says whether the settings leave out a part of this track. --check and --loosen take all or none."""
        settings, check = self._main.settings, CHECK_OF[self.track]
        checks = settings.get("checks") or [check]
        if settings["loosen"] or (isinstance(checks, list) and check not in checks):
            return self._own is None
        return bool(settings.get("rerun")) or settings.get("shard") not in (None, "1/1")

    def faults(self) -> Iterator[str]:
        """Finds what no run leaves behind. A track that has failed keeps its grade without a result."""
        own, backend, track = self._own, self.backend, self.track
        if own is not None and own.backends.get(backend, self._device) != self._device:
            yield f"it describes {backend} in one way for {track}, and in another for the library's tracks"
        is_cut_short = any(not r.op and is_finding(r) for r in self.results) or (
            own is not None and backend not in own.backends and bool(own.unavailable) and not self.results
        )
        if (missing := self.missing()) and not (is_cut_short or self._is_narrowed()):
            yield self._lacks(missing)
        named = [r for r in self.results if r.op or not is_finding(r)]
        if stray := list(Counter(map(_key_of, named)) - self._required):
            yield f"{backend} has a result for {_spelled(stray[0])}, which its description or scope rules out"
        if any(result.check != CHECK_OF[track] for result in named):
            yield f"{backend} has a result of another check in the track {track}"
        known = {name for group in self._groups for name in group.names}
        if not is_cut_short and (hidden := sorted(known & self._dispatched() - {r.op for r in named})):
            yield f"the receipts of {backend} show {hidden[0]}, and it has no result"


def graders_of(scope: Scope, main: Report, reports: dict[DriverTrack, Report]) -> list[DriverGrader]:
    return [
        DriverGrader(scope, main, track, reports.get(track), backend)
        for backend in main.backends
        for track in scope.driver
    ]


def record_of(scope: Scope, main: Report, track: DriverTrack, report: Report) -> DriverRecord:
    """Gives a track's report the verdict that it earns against the scope."""
    graders = [DriverGrader(scope, main, track, report, backend) for backend in main.backends]
    causes = tuple(dict.fromkeys(cause for grader in graders for cause in grader.reservations()))
    graded = msgspec.structs.replace(report, unchecked=causes, verdict=verdict_of(report.results, causes))
    return DriverRecord(left_out={grader.backend: grader.left_out() for grader in graders}, report=graded)

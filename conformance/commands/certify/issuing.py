"""Puts devices through a level, stage by stage, and writes down what they earned."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from conformance.backends.interface import Device, Missing
from conformance.backends.option_table import check_choice
from conformance.backends.receipts import Ledger
from conformance.backends.selection import open_backends
from conformance.checks.table import CHECKS
from conformance.commands.certify.controls import run_controls
from conformance.commands.certify.document import Certificate, Control, DriverTrack, LevelName
from conformance.commands.certify.driver_grading import graders_of, record_of
from conformance.commands.certify.driver_plans import plan_of
from conformance.commands.certify.driver_scope import CHECK_OF, language_of
from conformance.commands.certify.grading import assess, tracks_in
from conformance.commands.certify.levels import LEVELS, StagePlan
from conformance.commands.certify.scope import scope_of, this_suite
from conformance.commands.certify.tracks import failures_outside
from conformance.commands.sweep.pins import sweepable_ops
from conformance.commands.sweep.plan import SweepPlan
from conformance.commands.sweep.request import SweepRequest
from conformance.engine.local import Opener
from conformance.engine.plan import Plan, Progress
from conformance.engine.request import Request
from conformance.engine.runner import run_plan
from conformance.ops.library.narrow import is_narrow
from conformance.report.results import Caution, Report
from conformance.report.verdict import Findings, build_report
from conformance.support.interruption import Interrupted, interruption


@dataclass(frozen=True)
class Part:
    """A stage as it ran: a request that `run` or `sweep` would understand, and its report."""

    request: Request
    report: Report


def _only_of(found: Mapping[str, Device], report: Report) -> Report:
    """Drops what another device did under the name of one that was found, which must not be blamed."""
    others = {name: device for name, device in report.backends.items() if found.get(name) != device}
    notes = (
        Missing(name, "device-mismatch", f"{x.name} answered in its place") for name, x in others.items()
    )
    return msgspec.structs.replace(
        report,
        backends={name: device for name, device in report.backends.items() if name not in others},
        unavailable=(*report.unavailable, *notes),
        results=tuple(result for result in report.results if result.backend not in others),
        receipts=tuple(receipt for receipt in report.receipts if receipt.asked not in others),
    )


class Examination:
    def __init__(
        self,
        request: Request,
        level: LevelName,
        progress: Progress | None = None,
        opener: Opener = open_backends,
    ) -> None:
        stages = LEVELS[level].stages
        names = [stage.check_name(CHECKS[row].name) for stage in stages for row in stage.rows]
        names += [*["sweep"] * LEVELS[level].sweeps, *CHECK_OF.values()]
        for name in request.narrowing.checks:
            check_choice("--check", name, [*dict.fromkeys(names)])
        self._request = replace(request, options=replace(request.options, cache=False))
        self._level, self._progress, self._opener = level, progress, opener
        self.parts: dict[str, Part] = {}  # of the library's tracks
        self.driver_parts: dict[DriverTrack, Part] = {}

    def issue(self) -> Certificate:
        """Runs every stage, and gives the certificate, not yet sealed."""
        level, suite = LEVELS[self._level], this_suite()
        first, *rest = level.stages
        found = self._run_part(first.name, StagePlan(self._request, first)).backends
        controls: list[Control] = []
        with suppress(Interrupted):  # once a signal has come, the next plan raises it
            for stage in rest if found else ():
                self._run_part(stage.name, StagePlan(self._on(list(found)), stage))
            if found and level.sweeps and self._request.narrowing.takes("sweep"):
                self._sweep(found)
            if building := [name for name, device in found.items() if device.kind != "reference"]:
                controls = run_controls(self._on(building), partial(self._run, "controls"))
            # These come last, since they may crash a driver or leave a device hung.
            self._try_the_driver({name: device for name, device in found.items() if language_of(name)})
        scope = scope_of(self._level, self._request.library)
        joined = self._joined(list(filter(None, [interruption()])))
        earned = assess(scope, joined, controls)
        reports = {track: part.report for track, part in self.driver_parts.items()}
        for grader in graders_of(scope, joined, reports):
            earned.grades[grader.backend][grader.track] = grader.grade()
        return Certificate(
            kind="conformance-certificate",
            format=1,
            level=self._level,
            verdict=earned.verdict,
            certified=earned.certified,
            grades=earned.grades,
            issued=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            seed=self._request.seed,
            suite=suite,
            signer=None,
            sha256="",
            signature=None,
            controls=tuple(controls),
            report=self._joined(list(earned.unchecked), failures_outside(earned.grades, tracks_in(scope))),
            scope=scope,
            libraries=self._request.library.users,
            driver={track: record_of(scope, joined, track, report) for track, report in reports.items()},
        )

    def _try_the_driver(self, found: Mapping[str, Device]) -> None:
        """Runs the driver's tracks. A loosened build would be blamed on the driver, so it is spared them."""
        request = self._request
        is_a_sample = LEVELS[self._level].samples_the_driver or bool(request.ops)
        for track, check in CHECK_OF.items():
            if found and request.narrowing.takes(check) and not request.options.loosen:
                plan = plan_of(track, self._on(list(found)), is_a_sample=is_a_sample)
                self.driver_parts[track] = Part(plan.request, _only_of(found, self._run(track, plan)))

    def _on(self, backends: list[str]) -> Request:
        """Names for a later stage what the first found. If another device answers, its receipts show it."""
        selectors = tuple(dict.fromkeys(name.partition("#")[0] for name in backends))
        options = self._request.options
        if not any(selector.startswith("opencl") for selector in selectors):
            options = replace(options, icds=())
        return replace(self._request, command="run", backends=selectors, options=options)

    def _run(self, stage: str, plan: Plan) -> Report:
        progress = self._progress or (lambda *_: None)
        return run_plan(
            plan, lambda name, done, total: progress(f"{name} {stage}", done, total), self._opener
        )

    def _run_part(self, stage: str, plan: Plan) -> Report:
        self.parts[stage] = Part(plan.request, self._run(stage, plan))
        return self.parts[stage].report

    def _sweep(self, found: Mapping[str, Device]) -> None:
        """Sweeps every device, and then the narrow ops on those that declare them."""
        declaring = [name for name, device in found.items() if "narrow" in device.features]
        for stage, names, narrow in (("sweeps", list(found), False), ("narrow-sweeps", declaring, True)):
            chosen = {op.id for op in self._request.select_ops() if is_narrow(op) == narrow}
            if names:
                self._sweep_stage(stage, self._on(names), chosen)

    def _sweep_stage(self, stage: str, request: Request, chosen: set[str]) -> None:
        if ops := tuple(op.id for op in sweepable_ops(library=request.library) if op.id in chosen):
            given: dict[str, Any] = vars(request) | {
                "command": "sweep",
                "ops": ops,
                "narrowing": replace(request.narrowing, checks=()),
            }
            # Never resumed: a journal is a plain file, and has no receipts.
            self._run_part(stage, SweepPlan(SweepRequest(**given, fresh=True)))

    def _joined(self, unchecked: list[str], warnings: Sequence[Caution] = ()) -> Report:
        """Joins the stages' reports. What a stage left unchecked shows as a gap against the scope."""
        level, reports, ledger = LEVELS[self._level], [part.report for part in self.parts.values()], Ledger()
        renaming = {stage.name: stage.check_name for stage in level.stages}
        ledger.merge(receipt for report in reports for receipt in report.receipts)
        results = [
            msgspec.structs.replace(result, check=renaming.get(name, str)(result.check))
            for name, part in self.parts.items()
            for result in part.report.results
        ]
        sizes = {"level": self._level, "cases": level.cases, "array_cases": level.array_cases}
        missing = [missing for report in reports for missing in report.unavailable]
        findings = Findings(results, unchecked, list(warnings))
        return build_report(
            "certify", self._request.settings() | sizes, findings, reports[0].backends, missing, ledger.take()
        )

"""From results, receipts and controls to a grade for each of the library's tracks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from conformance.backends.interface import UNDECLARED_NARROW, Device
from conformance.backends.receipts import Receipt, discrepancies
from conformance.backends.selection import absences
from conformance.commands.certify.document import Control, Grade, Scope, Track
from conformance.commands.certify.scope import ARRAY_TRACKS, TRACKS, label_of
from conformance.ops.ir.formula import kernel_name
from conformance.report.results import Report, Result, Verdict, is_finding
from conformance.report.verdict import verdict_of

_EVERY: tuple[Track, ...] = (*TRACKS[:-1], *ARRAY_TRACKS, TRACKS[-1])
_F32_TRACKS: tuple[Track, ...] = ("f32", "elementary", "array", "array-f32", "narrow")
_FLOAT_TRACKS: tuple[Track, ...] = (*_F32_TRACKS, "f64", "array-f64")
# The tracks that rest on a claim. Any other result that is about no one op counts in every track.
_TRACKS_OF_A_CLAIM: dict[str, tuple[Track, ...]] = {
    "f32-subnormals": _F32_TRACKS,
    "f32-fma": _F32_TRACKS,
    "f32-correctly-rounded-div-sqrt": _F32_TRACKS,
    "f64": ("f64", "elementary", "array", "array-f32", "array-f64", "narrow"),
    "atomics64": ("array", *ARRAY_TRACKS),
    "narrow": ("narrow",),
}
_LOOSE_FLAGS = {
    *("-cl-denorms-are-zero", "-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations"),
    *("-cl-mad-enable", "-cl-finite-math-only", "-cl-no-signed-zeros"),
    *("--fmad=true", "--ftz=true", "--prec-div=false", "--prec-sqrt=false", "--use_fast_math"),
}

Reservation = tuple[str, tuple[Track, ...]]  # a cause, and the tracks that it keeps from being certified


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    certified: bool
    grades: dict[str, dict[Track, Grade]]
    unchecked: tuple[str, ...]


def tracks_in(scope: Scope) -> list[Track]:
    """Gives the library's tracks that are graded. An earlier scope lacks `narrow`, or the arrays by type."""
    later = ("narrow", *ARRAY_TRACKS)
    return [track for track in _EVERY if track not in later or track in (*scope.tracks, *scope.array_types)]


def assess(scope: Scope, report: Report, controls: Sequence[Control]) -> Assessment:
    """Reads neither the report's verdict nor any stored grade."""
    unchecked = [*report.unchecked, *absent_devices(report)]
    grades = {}
    for backend in report.backends:
        grader = BackendGrader(scope, report, backend)
        reservations = grader.reservations(controls)
        unchecked += [cause for cause, _ in reservations]
        held_back = {track for _, tracks in reservations for track in tracks}
        grades[backend] = {track: grader.grade(track, track in held_back) for track in tracks_in(scope)}
    causes = tuple(dict.fromkeys(unchecked))
    verdict = verdict_of(report.results, causes)
    every_grade = {own[track] for own in grades.values() for track in own if track in TRACKS}
    return Assessment(verdict, verdict == "pass" and every_grade == {"certified"}, grades, causes)


def absent_devices(report: Report) -> Iterator[str]:
    settings = report.settings
    if not report.backends:
        yield f"no device of class {settings['require']} ran" if settings["require"] else "no real device ran"
    yield from absences(report.unavailable, named=bool(settings["backends"]), icds=settings["icds"])


def doubts_of(receipts: Sequence[Receipt], device: Device, *, is_loosened: bool) -> Iterator[str]:
    """Says why receipts do not show strict builds on this device."""
    for receipt in receipts:
        yield from discrepancies(receipt, device)
        if lost := [flag for flag in device.flags if flag not in receipt.ran.flags]:
            yield f"a kernel was built without {' '.join(lost)}"
    loose = _LOOSE_FLAGS & {flag for receipt in receipts for flag in receipt.ran.flags}
    if loose and not is_loosened:
        yield f"a kernel was built with {' '.join(sorted(loose))}"


class BackendGrader:
    """One backend's part of a report."""

    def __init__(self, scope: Scope, report: Report, backend: str) -> None:
        self._scope, self._settings, self._backend = scope, report.settings, backend
        self._device = report.backends[backend]
        self._results = [result for result in report.results if result.backend == backend]
        self._passed = [result for result in self._results if result.status == "pass"]
        self._receipts = [receipt for receipt in report.receipts if receipt.asked == backend]
        self._track = {op: track for track, ops in scope.tracks.items() for op in ops}
        self._by_type = {op: (track,) for track, ops in scope.array_types.items() for op in ops}
        self._arrays = {*scope.tracks.get("array", ()), *scope.narrow_arrays}
        # A device is not tried on the narrow types unless it declares them.
        self._untried = () if "narrow" in self._device.features else ("narrow",)

    def _tracks_of_claim(self, claim: str) -> tuple[Track, ...]:
        tracks = _TRACKS_OF_A_CLAIM.get(claim, _EVERY)
        # Without f64 the elementary functions work in integers. Before the narrow types, they did not run.
        in_integers = "f64" not in self._device.features and "narrow" in self._scope.tracks
        spared = "elementary" if in_integers and claim in _TRACKS_OF_A_CLAIM else None
        return tuple(track for track in tracks if track != spared)

    def _tracks_of(self, check: str, op: str) -> tuple[Track, ...]:
        if check == "claim":
            return self._tracks_of_claim(op)
        return (self._track[op], *self._by_type.get(op, ())) if op in self._track else _EVERY

    def bears_on(self, result: Result, tracks: Sequence[Track]) -> bool:
        own = self._tracks_of(result.check, result.op)
        return any(t in own and (t not in self._untried or self._track.get(result.op) == t) for t in tracks)

    def reservations(self, controls: Sequence[Control]) -> list[Reservation]:
        return [*self.conditions(), *self.gaps(), *self.receipts(), *self.controls(controls)]

    def grade(self, track: Track, held_back: bool) -> Grade:
        results = [result for result in self._results if self.bears_on(result, [track])]
        if any(map(is_finding, results)):
            return "failed"
        if track in self._untried or any(result.status != "pass" for result in results):
            return "unsupported"
        if (
            held_back
            or self._settings["ops"]
            or not (self._scope.tracks | self._scope.array_types).get(track)
        ):
            return "incomplete"
        return "held" if self._scope.level == "quick" else "certified"

    def conditions(self) -> Iterator[Reservation]:
        settings, kind = self._settings, self._device.kind
        # A quick run claims no certification, so a narrow one still does all that was asked.
        if settings["ops"] and self._scope.level != "quick":
            yield "--op filtered the ops, so nothing is certified", _EVERY
        if settings["loosen"]:
            yield "the build was loosened, so nothing is certified", _EVERY
        if settings.get("no_detours"):
            yield "--no-detours changed the lowering, so nothing is certified", _EVERY
        if kind not in ("cpu", "gpu", "accelerator"):
            yield f"{self._backend} is of class {kind}, and only a real device can be certified", _EVERY
        if settings["require"] not in (None, kind):
            yield f"{self._backend} is of class {kind}, and --require asks for {settings['require']}", _EVERY

    def _required(self) -> Counter[tuple[str, str]]:
        globs, device = self._settings["ops"] or ["*"], self._device
        required = Counter(
            (op, label)
            for track, ops in self._scope.tracks.items()
            if track not in self._untried
            for op, labels in ops.items()
            # --op leaves out the stored programs.
            if not self._settings["ops"] or (":" not in op and any(fnmatchcase(op, glob) for glob in globs))
            for label in labels
        )
        if "claim" in self._scope.device_checks:
            required.update((claim, "claim") for claim in (*device.claims, *device.features, "group-sizes"))
        return required

    def _is_enough(self, result: Result) -> bool:
        least = 1 if result.op in self._arrays else self._scope.least_cases.get(result.check, 1)
        return result.status != "pass" or result.cases >= least

    def _asked_in_vain(self) -> Iterator[Reservation]:
        """Finds each --op that names only ops on which the device is not tried."""
        for glob in self._settings["ops"] if self._untried else ():
            if {t for op, t in self._track.items() if ":" not in op and fnmatchcase(op, glob)} == {"narrow"}:
                yield f"{self._backend} ran nothing for --op {glob}: {UNDECLARED_NARROW}", ("narrow",)

    def gaps(self) -> Iterator[Reservation]:
        yield from self._asked_in_vain()
        present = Counter(
            (result.op, label_of(result)) for result in self._results if self._is_enough(result)
        )
        if missing := list(self._required() - present):
            op, label = missing[0]
            cause = (
                f"{self._backend} lacks {len(missing):,} required result(s) in full, such as {op} [{label}]"
            )
            yield cause, tuple({track for op, label in missing for track in self._tracks_of(label, op)})

    def receipts(self) -> Iterator[Reservation]:
        if self._device.kind == "reference":
            return
        causes = list(doubts_of(self._receipts, self._device, is_loosened=bool(self._settings["loosen"])))
        # A build for another version of the language is not one with the optimiser off.
        builds = {tuple(f for f in x.ran.flags if not f.startswith("-cl-std=")) for x in self._receipts}
        if len(builds) < 2 and any(result.check == "unoptimised" for result in self._passed):
            causes.append("no receipt shows a build with the optimiser off")
        kernels = [use for receipt in self._receipts for use in receipt.kernels if use.dispatches > 0]
        # The outputs of a stored program share a dispatch, as an op's laws do.
        compared = sum(1 for result in self._passed if result.digest and ":" not in result.op)
        if (dispatches := sum(use.dispatches for use in kernels)) < compared:
            causes.append(f"{dispatches:,} dispatches cannot have given {compared:,} results")
        names = {use.name for use in kernels}
        for result in self._passed if self._scope.alone else ():
            is_scalar = result.op not in self._arrays
            if result.check == "parity" and is_scalar and kernel_name(result.op) not in names:
                causes.append(f"no receipt shows {result.op} built on its own")
                break
        yield from ((f"the receipts of {self._backend}: {cause}", _EVERY) for cause in causes)

    def controls(self, controls: Sequence[Control]) -> Iterator[Reservation]:
        own = {control.loosen: control for control in controls if control.backend == self._backend}
        for loosen in () if self._device.kind == "reference" else self._scope.controls:
            name = f"the control {loosen} on {self._backend}"
            if loosen not in own:
                yield f"{name} is not recorded", _EVERY
            elif own[loosen].outcome == "not-run":
                yield f"{name} could not be run", _FLOAT_TRACKS
            elif not (receipts := own[loosen].receipts) or any(
                any(discrepancies(receipt, self._device)) for receipt in receipts
            ):
                yield f"{name} has no receipt from that device", _EVERY

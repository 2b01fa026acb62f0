"""Checks a certificate with no device, trusting nothing that it says of itself."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import msgspec

from conformance.commands.certify.document import (
    Certificate,
    Grade,
    LevelName,
    Scope,
    Track,
    certificate_from,
    read_json,
)
from conformance.commands.certify.driver_grading import record_of
from conformance.commands.certify.grading import Assessment, assess, tracks_in
from conformance.commands.certify.recomputing import recompute
from conformance.commands.certify.scope import hash_of, label_of, released_scopes, scope_of, this_suite
from conformance.commands.certify.seal import is_intact
from conformance.commands.certify.tracks import Grades, driver_graders, failures_outside, grades_of, report_on
from conformance.commands.sweep.pins import pinned_blocks, sweepable_ops
from conformance.engine.library import BUILT_IN, Library, LibraryName
from conformance.engine.request import MAX_SEED
from conformance.ops.digest import digest_of_digests
from conformance.ops.inputs.arrays import EDITION
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Failed, Passed, result_of
from conformance.report.results import Report, Result
from conformance.report.verdict import Findings, build_report
from conformance.support.errors import UsageError, quoted

_RANKS = {"quick": 0, "standard": 1, "exhaustive": 2}


class Verification(Report, frozen=True, kw_only=True):
    """A report with a result for each step. With any fault, nothing of the certificate's own is in it."""

    certified: bool
    level: LevelName
    grades: dict[str, dict[Track, Grade]]
    signer: Literal["checked", "unchecked", "unsigned"]
    faults: tuple[str, ...]  # of the document, and not of the device
    notes: tuple[str, ...]


class _Settings(msgspec.Struct):
    """Those of a report's settings that grading reads."""

    level: str
    seed: int
    backends: list[str]
    icds: list[str]
    ops: list[str]
    loosen: list[str]
    require: str | None
    cases: int
    paths: list[str]
    optimise: bool
    libraries: tuple[LibraryName, ...] = ()


def verify_file(
    path: Path,
    public_key: str | None = None,
    *,
    recomputing: bool = False,
    level: LevelName = "quick",
    library: Library = BUILT_IN,
    tracks: Sequence[str] = (),
) -> tuple[Certificate, Verification]:
    """Verifies a certificate. `public_key` is in hex, and `level` is the least that will do.

    The verdict rests on the `tracks`, or else on the library's.
    """
    return verify_document(
        read_json(path),
        path,
        public_key,
        recomputing=recomputing,
        level=level,
        library=library,
        tracks=tracks,
    )


def verify_document(
    document: Any,
    path: Path,
    public_key: str | None = None,
    *,
    recomputing: bool = False,
    level: LevelName = "quick",
    library: Library = BUILT_IN,
    tracks: Sequence[str] = (),
) -> tuple[Certificate, Verification]:
    certificate = certificate_from(document, str(path))
    try:
        settings = msgspec.convert(certificate.report.settings, _Settings)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{path}: is not a certificate: in the report's settings, {error}") from None
    earned = assess(certificate.scope, certificate.report, certificate.controls)
    grades = grades_of(certificate)
    absent = [named for named in certificate.libraries if not named.sha256 or named not in library.users]
    unknown = {op for named in absent for op in named.ops}
    steps = {
        "seal": list(_seal_faults(document, certificate, public_key)),
        "scope": [
            *_scope_faults(certificate, settings),
            *_library_faults(certificate, library, unknown),
            *_settings_faults(certificate, settings),
            *_driver_faults(certificate),
        ],
        "grades": list(_grade_faults(certificate, earned, grades)),
        "passes": list(_result_faults(certificate, document, library, unknown)),
    }
    notes = list(_release_notes(certificate))
    if recomputing and not any(steps.values()):
        steps["recompute"] = list(_recomputed_faults(certificate, library, unknown, notes))
    faults = tuple(fault for own in steps.values() for fault in own)
    results = [_result_of(step, own) for step, own in steps.items()]
    chosen = report_on(certificate, tracks)
    results += [result for result in chosen.results if result.status != "pass" and not faults]
    unchecked = (chosen.unchecked if tracks else earned.unchecked) + tuple(
        f"the ops of {x.name} {x.version} were not verified; give --library the source that it names"
        for x in absent
    )
    if _RANKS[certificate.level] < _RANKS[level]:
        unchecked += (f"its level is {certificate.level}, and --level asks for {level}",)
    asked = {"paths": [str(path)], "public_key": public_key, "recompute": recomputing, "level": level}
    asked |= {"tracks": list(tracks)} if tracks else {}
    devices = {} if faults else certificate.report.backends
    warnings = chosen.warnings if tracks else failures_outside(grades, tracks_in(certificate.scope))
    findings = Findings(results, list(unchecked), [] if faults else list(warnings))
    report = build_report("verify", asked, findings, devices)
    signer_checked = bool(public_key) and not faults
    return certificate, Verification(
        **msgspec.structs.asdict(report),
        certified=earned.certified and report.verdict == "pass",
        level=certificate.level,
        grades={} if faults else grades,
        signer="checked" if signer_checked else "unchecked" if certificate.signer else "unsigned",
        faults=faults,
        notes=tuple(notes),
    )


def _result_of(step: str, faults: list[str]) -> Result:
    outcome = Failed(cases=1, mismatches=1, message="; ".join(faults)) if faults else Passed(cases=1)
    return result_of(outcome, "verify", "host", "", "certificate", subject=step)


def _recomputed_faults(
    certificate: Certificate, library: Library, unknown: set[str], notes: list[str]
) -> Iterator[str]:
    require_ieee_host()
    count, wrong = recompute(certificate, library, unknown)
    if wrong:
        yield f"{len(wrong):,} of {count:,} digests are not the reference's, such as {wrong[0]}"
    else:
        notes.append(f"{count:,} digests were recomputed from the reference, and agree")
    if certificate.driver:
        notes.append(
            "the digests of built-ins, and of kernels with several right answers, are not recomputed"
        )


def _seal_faults(document: dict[str, Any], certificate: Certificate, public_key: str | None) -> Iterator[str]:
    signer = certificate.signer
    if not is_intact(document):
        yield "its content has been changed since it was sealed: the SHA-256 does not match"
    if (signer, certificate.signature) != (None, None):
        from conformance.commands.certify.keys import is_signed_by  # only a signature needs cryptography

        if not is_signed_by(document, signer or ""):
            yield "its signature is not that of its content"
    if public_key and signer != public_key:
        yield f"it names another key than the one given: {signer}" if signer else "it is not signed"


def _scope_faults(certificate: Certificate, settings: _Settings) -> Iterator[str]:
    report, users = certificate.report, {op for named in certificate.libraries for op in named.ops}
    tracks = {
        t: {op: x for op, x in ops.items() if op not in users} for t, ops in certificate.scope.tracks.items()
    }
    by_type = {t: tuple(x for x in ops if x not in users) for t, ops in certificate.scope.array_types.items()}
    scope = msgspec.structs.replace(certificate.scope, tracks=tracks, array_types=by_type)
    if certificate.libraries != settings.libraries:
        yield "its libraries are not those that its report ran with"
    if hash_of(scope) not in released_scopes() and scope != scope_of(scope.level):
        yield f"its scope is not what {scope.level} has required in any release up to this one"
    if len({certificate.level, scope.level, settings.level}) > 1:
        yield "it names more than one level"
    if certificate.seed != settings.seed or not 0 <= certificate.seed <= MAX_SEED:
        yield "its seed is not one that its report ran with"
    if certificate.suite.version != report.version:
        yield "it names more than one version of the suite"


def _library_faults(certificate: Certificate, library: Library, unknown: set[str]) -> Iterator[str]:
    """Holds the scope of users' ops to what their libraries require."""

    def rows(scope: Scope, op: str) -> list[object]:
        by_type = [t for t in certificate.scope.array_types if op in scope.array_types.get(t, ())]
        return [*((t, ops[op]) for t, ops in scope.tracks.items() if op in ops), *by_type]

    if known := [op for named in certificate.libraries for op in named.ops if op not in unknown]:
        required = scope_of(certificate.scope.level, library, certificate.scope.scalar_edition)
        for op in known:
            if rows(certificate.scope, op) != rows(required, op):
                yield f"its scope for {op} is not what that op's library requires"


def _settings_faults(certificate: Certificate, settings: _Settings) -> Iterator[str]:
    """Finds settings that `certify` would have refused, or that cannot have given this report."""
    report = certificate.report
    if (
        settings.paths
        or not settings.optimise
        or settings.cases < certificate.scope.least_cases.get("parity", 0)
    ):
        yield f"its paths, cases or optimiser are not those of level {certificate.scope.level}"
    in_scope = {op for ops in certificate.scope.tracks.values() for op in ops}
    chosen = set() if settings.ops else in_scope
    for glob in settings.ops:
        if not (matched := {op for op in in_scope if ":" not in op and fnmatchcase(op, glob)}):
            yield f"its --op {quoted(glob)} matches no op"
        chosen |= matched
    if stray := sorted({result.op for result in report.results} & in_scope - chosen):
        yield f"it has results that its --op leaves out, such as those of {stray[0]}"
    names = [name.partition("#")[0] for name in (*report.backends, *(m.backend for m in report.unavailable))]
    for selector in (*settings.backends, *["opencl"] * bool(settings.icds)):
        is_answered = selector.partition(":")[0] in names or any(
            selector in (name, name.partition(":")[0]) for name in names
        )
        if not is_answered and "cluster" not in names:
            yield f"it was to try {quoted(selector)}, which is neither among its devices nor unavailable"


def _driver_faults(certificate: Certificate) -> Iterator[str]:
    """Holds the driver's tracks to their scope, and each device's description to what ran on it."""
    scope, main = certificate.scope, certificate.report
    yield from (fault for grader in driver_graders(certificate) for fault in grader.faults())
    for track, record in certificate.driver.items():
        if track not in scope.driver:
            yield f"it records the track {track}, which its scope lacks"
            continue
        earned = record_of(scope, main, track, record.report)
        if record.left_out != earned.left_out:
            yield f"what it left out of {track} is not what its devices' descriptions leave out"
        if record.report.verdict != earned.report.verdict:
            yield f"its verdict on {track} is {record.report.verdict}, and that earns {earned.report.verdict}"
        if record.report.settings.get("seed") != main.settings["seed"]:
            yield f"its track {track} ran with another seed"
    # A claim is probed only if the device makes it.
    for result in main.results if scope.driver else ():
        device = main.backends.get(result.backend) if result.check == "claim" else None
        if device and result.op not in (*device.claims, *device.features, "group-sizes"):
            yield f"it has a result for the claim {result.op}, which {result.backend} does not make"


def _grade_faults(certificate: Certificate, earned: Assessment, grades: Grades) -> Iterator[str]:
    report = certificate.report
    because = "".join(f"; {cause}" for cause in earned.unchecked if cause not in report.unchecked)
    for stated in {certificate.verdict, report.verdict} - {earned.verdict}:
        yield f"its verdict is {stated}, and its content earns {earned.verdict}{because}"
    if (certificate.grades, certificate.certified) != (grades, earned.certified):
        yield f"its grades are not those that its content earns{because}"
    for control in certificate.controls:
        if (control.outcome == "caught") != bool(control.changed):
            yield f"the control {control.loosen} on {control.backend} contradicts itself"
    passing = {result.backend for result in report.results if result.status == "pass"}
    for backend in sorted((passing | {receipt.asked for receipt in report.receipts}) - set(report.backends)):
        yield f"it has work by {backend}, and no such device"


def _result_faults(
    certificate: Certificate, document: dict[str, Any], library: Library, unknown: set[str]
) -> Iterator[str]:
    """Finds results that cannot be, even without recomputing. An op's pins hold in every release."""
    reports = [(certificate.report, document["report"])]
    reports += [(x.report, document["driver"][track]["report"]) for track, x in certificate.driver.items()]
    pairs = [pair for read, stored in reports for pair in zip(read.results, stored["results"], strict=True)]
    passed = [result for result, as_stored in pairs if as_stored["status"] == "pass"]
    users = {op for named in certificate.libraries for op in named.ops}
    swept = {result.op for result in passed if result.check == "sweep"}
    pins = {("pinned", op_id): digest for op_id, digest in library.pins.items()}
    pins |= {
        ("sweep", op.id): digest_of_digests(pinned_blocks(op)) for op in sweepable_ops() if op.id in swept
    }

    def is_impossible(result: Result) -> bool:
        # A user's op has no stored digest of a sweep, which --recompute works out.
        unpinned = unknown if result.check == "pinned" else users
        is_pinned = result.check in ("pinned", "sweep") and result.op not in unpinned
        if is_pinned and result.digest != pins.get((result.check, result.op)):
            return True
        wrong_bytes = result.mismatches or result.expected_digest or result.example or result.diagnosis
        return bool(wrong_bytes) or (result.check != "law" and not result.digest)

    if wrong := list(filter(is_impossible, passed)):
        first = f"{wrong[0].op} [{label_of(wrong[0])}]"
        yield f"{len(wrong):,} result(s) pass without the digest or counts of a pass, such as {first}"
    if hidden := [r for r, _ in pairs if r.status == "unsupported" and (r.mismatches or r.example)]:
        first = f"{hidden[0].op} [{label_of(hidden[0])}]"
        yield f"{len(hidden):,} result(s) are unsupported and yet have wrong answers, such as {first}"


def _release_notes(certificate: Certificate) -> Iterator[str]:
    if certificate.suite.sha256 != this_suite().sha256:
        yield (
            f"it was issued with other ops, laws or corpus than this release's (suite "
            f"{certificate.suite.version}); --recompute may need that release"
        )
    arrays = certificate.scope.tracks.get("array", {})
    if certificate.scope.array_edition < EDITION and any(r.op in arrays for r in certificate.report.results):
        yield "its array ops were tried at fewer and smaller sizes than this release asks for"
    covered = {op for ops in certificate.scope.tracks.values() for op in ops}
    latest = scope_of(certificate.level)
    if newer := [op for ops in latest.tracks.values() for op in ops if op not in covered]:
        yield f"it does not cover {len(newer):,} op(s) of this release, such as {newer[0]}"
    for track, then in certificate.scope.driver.items():
        if then.whole and (now := latest.driver[track].whole):
            covered = {name for group in then.whole.required for name in group.names}
            if newer := sorted({name for group in now.required for name in group.names} - covered):
                yield f"its track {track} lacks {len(newer):,} of this release's, such as {newer[0]}"

"""Made-up results, and files of known failures to hold them to."""

from conformance.backends.reference.interpreter import Reference
from conformance.report.known.file import parse_known, spell_known
from conformance.report.known.gating import gated
from conformance.report.known.updating import updated
from conformance.report.results import Result
from conformance.report.verdict import Findings, build_report

A, B = "a" * 32, "b" * 32
HEADER = "conformance-known-failures 1\n\n"


def passing(op="add.f32", **fields):
    usual = {"check": "parity", "backend": "opencl:0", "status": "pass", "cases": 8, "mismatches": 0}
    return Result(op=op, oracle="numpy", **usual | fields)


def failing(op="mul_add.f32", **fields):
    return passing(op, **{"status": "fail", "mismatches": 3, "diagnosis": "fma", "digest": A} | fields)


def crashing(op="mul_add.f32", **fields):
    return passing(op, **{"status": "error", "cases": 0, "reason": "crash"} | fields)


def unsupported(op="mul_add.f32"):
    return passing(op, status="unsupported", cases=0, reason="missing-capability")


def report_of(*results, command="run", unchecked=(), **settings):
    devices = {result.backend: Reference.device for result in results}
    return build_report(command, settings, Findings(list(results), list(unchecked)), devices)


def file_of(*lines):
    return HEADER + "\n".join(["[run]", *lines, ""])


def held(text, *results, **more):
    return gated(report_of(*results, **more), parse_known(text, "known.txt"), "known.txt")


def update(text, *results, **more):
    """Gives the new text, which must excuse every finding, and which a second update must leave alone."""
    report = report_of(*results, **more)
    new = spell_known(updated(parse_known(text, "known.txt"), report))
    assert spell_known(updated(parse_known(new, "known.txt"), report)) == new
    assert held(new, *results, **more).verdict != "fail"
    return new


def differences(report):
    lists = {kind: getattr(report.known, kind) for kind in ("new", "changed", "fixed", "undecided")}
    return {kind: len(mentions) for kind, mentions in lists.items() if mentions}

"""The wording that the views share for `check`: its answers, and each finding and warning told once."""

import re
from collections.abc import Sequence

from conformance.backends.interface import Device
from conformance.report.results import Caution, Report, Result, is_finding
from conformance.report.views import tracing

COMPILERS = "compilers"  # the measure that names what built a CUDA kernel on each backend

_PLACES_OF_A_WARNING = 8
_PAIR = re.compile(r"(.{1,1024}?:\d+): (.{1,200}), with (.{1,1024}:\d+)")


def told_once(results: Sequence[Result]) -> list[Result]:
    """Leaves out a finding that another tells better. A trace's come first, and then the detector's."""
    findings = [result for result in results if is_finding(result)]
    detected = {(r.launch, r.diagnosis) for r in findings if r.check == "races" and r.diagnosis}
    unsteady = {r.launch for r in findings if r.check == "determinism" and r.diagnosis in ("order", "repeat")}

    def is_told(result: Result) -> bool:
        if result.check == "races":
            return result.diagnosis == "order" and result.launch in unsteady
        is_an_error = result.check == "determinism" and result.status == "error"
        return is_an_error and (result.launch, result.reason) in detected

    ranks = {tracing.CHECK: 0, "races": 1}
    return sorted(
        (r for r in results if not is_told(r)), key=lambda r: ranks.get(r.check, 2) if is_finding(r) else 2
    )


def message_of(result: Result) -> str:
    """Tells a pair of lines from one side only, and an instruction only at its lines."""
    if result.check not in ("races", "audit"):
        return result.message or ""
    head, *lines = (result.message or "").split("\n")
    target, _, faults = head.partition(", ")
    if result.check == "audit" and lines and all(fault in "\n".join(lines) for fault in faults.split("; ")):
        head = f"{target}, the audit found"
    kept: dict[str, None] = {}
    for line in lines:
        if not ((pair := _PAIR.fullmatch(line)) and f"{pair[3]}: {pair[2]}, with {pair[1]}" in kept):
            kept[line] = None
    return "\n".join([head, *kept])


def warnings_told_once(report: Report, told: str = "") -> list[tuple[Caution, list[str]]]:
    """Gives each warning with everywhere that it applies, unless `told` has it as a line already."""
    lines, found = set(told.splitlines()), dict[Caution, tuple[dict[str, None], dict[str, None]]]()
    for caution in report.warnings:
        if f"{caution.place}: {caution.message}" not in lines:
            places, backends = found.setdefault(Caution(caution.kind, caution.message), ({}, {}))
            places.update(dict.fromkeys(filter(None, [caution.place])))
            backends.update(dict.fromkeys(filter(None, [caution.backend])))
    return [(caution, [_some(list(own)) for own in where if own]) for caution, where in found.items()]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _PLACES_OF_A_WARNING
    return ", ".join(names[:_PLACES_OF_A_WARNING]) + f" and {more:,} more" * (more > 0)


def with_compiler(device: Device, compiler: object) -> str:
    """Names a driver. That of CUDA names NVRTC, which may not be what built a user's file."""
    if not (compiler and isinstance(compiler, str)):
        return device.driver
    words = "given as PTX" if compiler.startswith("none") else f"built with {compiler}"
    return re.sub(r"NVRTC [\d.]+", lambda _: words, device.driver)


def drivers_in(report: Report) -> dict[str, str]:
    compilers = report.measures.get(COMPILERS)
    known = compilers if isinstance(compilers, dict) else {}
    return {name: with_compiler(device, known.get(name)) for name, device in report.backends.items()}

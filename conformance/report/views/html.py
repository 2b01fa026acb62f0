"""A report or a certificate as one page that loads nothing. The .html files beside this lay it out."""

import base64
import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup
from msgspec.structs import replace

from conformance.report.gallery import varied_first, with_few_pictures
from conformance.report.kernel_summary import QUESTIONS
from conformance.report.pictures.stored import Picture
from conformance.report.results import Report, Result, is_finding
from conformance.report.safety import CHECK, MEASURE, STANDINGS, Matrix
from conformance.report.soak_summary import SoakSummary
from conformance.report.timeline import Timeline
from conformance.report.verdict import gated_verdict_of, verdict_of
from conformance.report.views import builtins, png, tracing
from conformance.report.views.checking import drivers_in, told_once, warnings_told_once
from conformance.report.views.fuzzing import FuzzMeasures, fuzz_measures
from conformance.report.views.known import expected_places, explanation, listings
from conformance.report.views.soak import soak_lines
from conformance.report.views.text import (
    caveats,
    details,
    grouped,
    headline,
    kind_of_finding,
    printable,
    title,
)

MAX_PAGE_BYTES = 4_900_000
_MOST_ITEMS = 2048  # of any one list; halved until the page fits
_MOST_CHARACTERS = 4000  # of any one text
_MOST_QUOTED = 8  # places of one excerpt
_VERDICTS = ("fail", "incomplete", "as-expected", "pass")
_STATUSES = ("fail", "error", "unsupported", "pass")
_LAID_OUT = {"format", "command", "verdict", "version", "backends", "unavailable", "unchecked", "results"}
_LAID_OUT |= {"settings", "receipts", "warnings", "soak", "known", "answers", "excerpts", "timeline"}


@dataclass(frozen=True)
class Score:
    """Some results, summed up for one cell of a table."""

    results: list[Result]

    @property
    def status(self) -> str:
        return min((r.status for r in self.results), key=_STATUSES.index, default="none")

    @property
    def passed(self) -> int:
        return sum(r.status == "pass" for r in self.results)

    @property
    def others(self) -> list[str]:
        return list(
            dict.fromkeys(r.diagnosis or r.reason or r.check for r in self.results if r.status != "pass")
        )

    @property
    def digest(self) -> str:
        return next((r.digest for r in self.results if r.digest and r.check in ("parity", "sweep")), "")


def _crossed(groups: dict[str, list[Result]], backends: list[str]) -> list[tuple[str, Score, list[Score]]]:
    rows = []
    for name, results in groups.items():
        by_backend = grouped(results, lambda r: r.backend)
        rows.append((name, Score(results), [Score(by_backend.get(backend, [])) for backend in backends]))
    return rows


def _worst_first(rows: list[tuple[str, Score, list[Score]]]) -> list[tuple[str, Score, list[Score]]]:
    return sorted(rows, key=lambda row: _STATUSES.index(row[1].status))


def _as_text(value: object) -> object:
    """Makes each value printable on its way into the page, before it is escaped."""
    if isinstance(value, Markup):
        return value
    text = f"{value:,}" if type(value) is int else str(value)
    cut = len(text) - _MOST_CHARACTERS
    return printable(text[:_MOST_CHARACTERS]) + (f" [and {cut:,} more characters]" if cut > 0 else "")


@cache
def _panels(picture: Picture) -> list[Markup]:
    """Draws the panels again from the cells, so no bytes of the report reach the image decoder."""
    try:
        images = png.panel_pngs(picture)
    except ValueError:
        return []
    return [Markup("data:image/png;base64,") + base64.b64encode(image).decode() for image in images]


def _polyline(trace: Sequence[float]) -> str:
    """Plots a trace in a box of 100 by 20 whose floor is zero, so that what is flat looks flat."""
    values = [value for value in trace[:100] if 0 < value < math.inf]
    if len(values) < 2:
        return ""
    step, top = 100 / (len(values) - 1), max(values)
    return " ".join(f"{n * step:.1f},{20 - 18 * (value / top):.1f}" for n, value in enumerate(values))


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, finalize=_as_text, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string("".join(map(_resource, ("parts.html", "page.timeline.html", "page.html"))))


def _findings(report: Report) -> list[Result]:
    """Orders the findings: known ones last, and those with a picture first. A trace's causes stand apart."""
    places = [at for at, r in enumerate(report.results) if is_finding(r) and r.check != tracing.CHECK]
    expected = expected_places(report)
    findings = with_few_pictures([report.results[at] for at in places])
    order = sorted(varied_first(findings), key=lambda n: (places[n] in expected, findings[n].picture is None))
    return told_once([findings[n] for n in order])


def _listed(value: object, prefix: str = "", depth: int = 2) -> dict[str, str]:
    """Lists whatever a command has added to its report, as labelled lines."""
    if isinstance(value, dict) and depth:
        parts = (_listed(item, f"{prefix} {name}".strip(), depth - 1) for name, item in value.items())
        return {label: text for part in parts for label, text in part.items()}
    if value is None or value in ((), [], {}):
        return {}
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return {prefix: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}


def _belies_its_pass(result: Result) -> bool:
    if result.outcome:  # a caught defendant's mismatches are what it was caught on
        return result.outcome == "escaped"
    return bool(result.mismatches) or result.expected_digest not in (None, result.digest)


def _as_earned(report: Report) -> Report:
    """Lowers each status and verdict to what the figures give, since a file can be edited."""
    results = tuple(
        replace(r, status="fail") if r.status == "pass" and _belies_its_pass(r) else r for r in report.results
    )
    gate, unchecked = report.known, report.unchecked
    earned = gated_verdict_of(results, unchecked, gate) if gate else verdict_of(results, unchecked)
    verdicts = [report.verdict, earned]
    if isinstance(report.soak, SoakSummary) and (report.soak.failed_cycles or report.soak.failures):
        verdicts.append("fail")
    return replace(report, results=results, verdict=min(verdicts, key=_VERDICTS.index))


def _safety(matrix: Matrix) -> dict[str, Any]:
    return {
        "drivers": matrix.drivers,
        "widths": matrix.widths,
        "lines": builtins.folded(matrix),
        "ids": builtins.ids_by_standing(matrix),
        "standings": STANDINGS,
        "tones": builtins.TONES,
        "promises": builtins.PROMISES,
        "phrase": builtins.phrase,
    }


def _contents(report: Report, matrix: Matrix | None) -> dict[str, Any]:
    results = report.results
    checked = [r for r in results if r.outcome is None and r.check != tracing.CHECK]
    # A built-in may have the id of an op, and is not that op.
    of_ops = [r for r in checked if r.check != CHECK and report.settings.get("of") != "builtins"]
    backends = list(dict.fromkeys(r.backend for r in checked))
    laws = [r for r in results if r.check == "law"]
    tried = [r for r in results if r.outcome]
    findings = _findings(report)
    is_trace = tracing.is_trace(report)
    by_backend, fuzzed = grouped(laws, lambda r: r.backend), fuzz_measures(report)
    quoted = "\n".join(
        f"{place}: {remark.message}"
        for excerpt in report.excerpts or ()
        for place in excerpt.places[:_MOST_QUOTED]
        for remark in excerpt.remarks
    )
    rest = msgspec.to_builtins(replace(report, results=(), receipts=()))
    unplaced = {name: value for name, value in rest.items() if name not in _LAID_OUT}
    if fuzzed:
        unplaced["measures"] = {
            name: value
            for name, value in report.measures.items()
            if name not in FuzzMeasures.__struct_fields__
        }
    if matrix and report.command == "compare":
        unplaced["measures"] = {name: value for name, value in report.measures.items() if name != MEASURE}
    if saved := tracing.saved_files(report) if is_trace else []:
        unplaced["measures"] = {k: v for k, v in unplaced["measures"].items() if k != tracing.SAVED}
    return {
        "report": report,
        "is_trace": is_trace,
        "causes": tracing.causes_in(report),
        "traced": [r for r in results if r.check == tracing.CHECK],
        "agreement": list(tracing.agreement(report)),
        "timeline": report.timeline if isinstance(report.timeline, Timeline) else None,
        "saved": saved,
        "safety": matrix and _safety(matrix),
        "coverage": list(builtins.builtin_notes(report, with_widths=False)),
        "caveats": caveats(report),
        "statuses": Counter(r.status for r in results),
        "cases": sum(r.cases for r in checked if r.oracle != "threshold" and r.check != CHECK),
        "backends": backends,
        "checks": _crossed(grouped(checked, lambda r: r.check), backends),
        "matrix": _worst_first(_crossed(grouped(of_ops, lambda r: r.op), backends)),
        "findings": findings,
        "drivers": drivers_in(report),
        "warnings": warnings_told_once(report, quoted),
        "known": listings(report, with_expected=True),
        "kinds": sorted(grouped(findings, kind_of_finding).items(), key=lambda kind: -len(kind[1])),
        "remarks": [r for r in of_ops if r.message and not is_finding(r)],
        "strengths": {
            backend: Counter(r.strength if r.status == "pass" else None for r in own)
            for backend, own in by_backend.items()
        },
        "laws": _worst_first(_crossed(grouped(laws, lambda r: r.op), list(by_backend))),
        "outcomes": Counter(r.outcome for r in tried),
        "gauntlet": _worst_first(_crossed(grouped(tried, lambda r: r.op), [])),
        "soak": [(line, _polyline(line.trace)) for line in soak_lines(report)],
        "fuzzed": fuzzed,
        "settings": _listed(rest["settings"]),
        "further": {name: rows for name, value in unplaced.items() if (rows := _listed(value))},
    }


def to_html(
    report: Report,
    certificate: msgspec.Struct | None = None,
    faults: Sequence[str] = (),
    matrix: Matrix | None = None,
    account: Sequence[str] = (),
    driver_findings: Sequence[Result] = (),
) -> bytes:
    """Draws the page. `faults` are those that `verify` finds, and `matrix` is of the built-ins."""
    script = _resource("page.js")
    contents = _contents(earned := _as_earned(report), None if faults else matrix) | {
        "edited": earned != report,
        "certificate": certificate,
        "faults": faults,
        "account": account,
        "wrong": list(grouped(driver_findings, lambda r: f"{r.backend} {r.check} {r.op}").values()),
        "style": Markup(_resource("page.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "questions": QUESTIONS,
        "stops": png.STOPS,
        "panels": _panels,
        "title": title,
        "headline": headline,
        "details": details,
        "explanation": explanation,
        "kind_of": kind_of_finding,
        "tracing": tracing,
    }
    most = _MOST_ITEMS
    while len(page := _template().render(contents, most=most).encode()) > MAX_PAGE_BYTES and most > 1:
        most //= 2
    _panels.cache_clear()
    return page

"""What `laws` and `gauntlet` have to say of results that passed."""

from collections import Counter
from collections.abc import Iterator

from conformance.report.results import Report, Result
from conformance.report.views.text import title


def _witness(result: Result) -> str:
    operands = result.example.operands if result.example else ()
    numbers = ", ".join(f"{number.hex} ({number.decimal})" for number in operands)
    return ": ".join(filter(None, [result.example.where if result.example else None, numbers]))


def law_notes(report: Report, verbose: bool) -> Iterator[str]:
    passed = [result for result in report.results if result.status == "pass"]
    asked = report.settings
    for result in passed:
        if (
            result.outcome == "caught"
            and report.command == "gauntlet"
            and (verbose or asked.get("defendants"))
        ):
            yield f"{title(result)}: caught by {result.law} at {_witness(result)}"
        elif result.outcome == "equivalent" and asked.get("defendants"):
            extent = "on all {:,} inputs" if result.strength == "exhaustive" else "in {:,} trials"
            yield f"{title(result)}: equivalent {extent.format(result.cases)}"
        elif result.check == "redundancy":
            yield f"{title(result)}: {result.message}"
        elif result.check == "law" and result.message:
            yield f"{title(result)}: {result.strength}: {result.message}"
    if asked.get("prove"):
        strengths = Counter(r.strength for r in passed if r.check == "law" and r.backend == "reference")
        yield "laws: " + ", ".join(f"{strengths[s]:,} {s}" for s in ("proved", "exhaustive", "witnessed"))
    if solved := [result for result in report.results if result.check == "synthesis"]:
        pinned = sum(result.status == "pass" for result in solved)
        yield f"synthesis: at {solved[0].width} bits, {pinned} of {len(solved)} ops are pinned by their laws"

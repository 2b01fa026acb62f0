"""What `laws` and `gauntlet` have to say beside their findings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from conformance.laws.law import LAW_KINDS
from conformance.report.results import Report, Result
from conformance.report.views.text import title

_DEFENDANTS = {"fault": "real faults", "mutant": "mechanical mutants", "user": "yours"}


def _witness(result: Result) -> str:
    operands = result.example.operands if result.example else ()
    numbers = ", ".join(f"{number.hex} ({number.decimal})" for number in operands)
    return ": ".join(filter(None, [result.example.where if result.example else None, numbers]))


def _fate(result: Result) -> str | None:
    """Says what became of a defendant that did not escape."""
    trials = f"in {result.cases:,} trials"
    match result.outcome, result.strength:
        case "caught", _:
            return f"caught by {result.law} at {_witness(result)}"
        case "equivalent", "exhaustive":
            return f"equivalent on all {result.cases:,} inputs"
        case "equivalent", "proved":
            return "equivalent, as the solver proved"
        case "undistinguished", _:
            return f"undistinguished {trials}; {result.next_step}"
        case "equivalent" | "unsettled", _:  # an old report says "equivalent" of these too
            return f"no difference {trials}" if result.status == "pass" else None
    return None


def law_notes(report: Report, verbose: bool) -> Iterator[str]:
    asked, is_gauntlet = report.settings, report.command == "gauntlet"
    passed = [result for result in report.results if result.status == "pass"]
    for result in report.results:
        is_wanted = is_gauntlet and (verbose or result.defendant_kind == "user" or asked.get("defendants"))
        if (is_wanted or result.outcome == "undistinguished") and (fate := _fate(result)):
            yield f"{title(result)}: {fate}"
        elif result.status == "pass" and result.check == "redundancy":
            yield f"{title(result)}: {result.message}"
        elif result.status == "pass" and result.check == "law" and result.message:
            yield f"{title(result)}: {result.strength}: {result.message}"
    if asked.get("prove") and not is_gauntlet:
        strengths = Counter(r.strength for r in passed if r.check == "law" and r.backend == "reference")
        yield "laws: " + ", ".join(f"{strengths[s]:,} {s}" for s in ("proved", "exhaustive", "witnessed"))
    if report.command == "laws":
        kinds = Counter({(r.op, r.law): r.law_kind for r in report.results if r.law_kind}.values())
        if kinds:
            yield "kinds of law: " + ", ".join(f"{kinds[kind]:,} {kind}" for kind in LAW_KINDS)
    if solved := [result for result in report.results if result.check == "synthesis"]:
        pinned = sum(result.status == "pass" for result in solved)
        yield f"synthesis: at {solved[0].width} bits, {pinned} of {len(solved)} ops are pinned by their laws"


def laws_by_kind(kinds: Mapping[str, str]) -> str:
    """Lists laws' names under their kinds."""
    names = {kind: [name for name in kinds if kinds[name] == kind] for kind in LAW_KINDS}
    return "; ".join(f"{kind}: {', '.join(own)}" for kind, own in names.items() if own)


def is_unsettled(result: Result) -> bool:
    """Says whether a result is counted apart: it changes no verdict, and shows nothing either."""
    return result.outcome == "unsettled" and result.status == "pass"


def outcome_counts(tried: Sequence[Result]) -> str:
    outcomes = Counter[str | None](result.outcome for result in tried)
    rare = [word for word in ("undistinguished", "unsettled") if outcomes[word]]
    return ", ".join(f"{outcomes[word]:,} {word}" for word in ("caught", "escaped", "equivalent", *rare))


def catch_rates(tried: Sequence[Result]) -> list[list[str]]:
    """Tabulates what each kind of law catches by itself, of the defendants that are known to be wrong."""
    wrong = [result for result in tried if result.outcome in ("caught", "escaped")]
    if not any(result.catching_kinds for result in wrong):
        return []
    rows = [["defendants", "wrong", "caught", *(f"{kind} alone" for kind in LAW_KINDS)]]
    for source, label in _DEFENDANTS.items():
        if own := [result for result in wrong if result.defendant_kind == source]:
            counts = [sum(result.outcome == "caught" for result in own)]
            counts += [sum(kind in (result.catching_kinds or ()) for result in own) for kind in LAW_KINDS]
            rows.append([label, f"{len(own):,}", *(f"{n:,} ({100 * n // len(own)}%)" for n in counts)])
    return rows

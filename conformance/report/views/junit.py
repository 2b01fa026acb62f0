"""A report as JUnit XML, one suite for each backend, and one for each way to differ from known failures."""

from collections import Counter
from xml.etree import ElementTree

from conformance.report.results import OTHER_TRACK, Report
from conformance.report.views.known import differences, explanation
from conformance.report.views.text import details, headline, printable, title
from conformance.report.views.tracing import is_trace

_ELEMENTS = {"fail": "failure", "error": "error", "unsupported": "skipped"}


def to_junit(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", name=printable(f"conformance {report.command}"))
    suites: dict[str, ElementTree.Element] = {}

    def add(suite: str, group: str, name: str, outcome: str | None, message: str, body: str) -> None:
        if suite not in suites:
            suites[suite] = ElementTree.SubElement(root, "testsuite", name=printable(suite))
        case = ElementTree.SubElement(
            suites[suite], "testcase", classname=printable(group), name=printable(name)
        )
        if outcome:
            ElementTree.SubElement(case, outcome, message=printable(message)).text = printable(body)

    gate = report.known
    lists = differences(gate) | {"known": gate.expected} if gate else {}
    notes = {
        mention.result: (label, explanation(gate, mention))
        for label, mentions in lists.items()
        for mention in mentions
        if gate
    }
    seen, is_numbered = Counter[tuple[str, str]](), is_trace(report)
    for place, result in enumerate(report.results):
        body = "\n".join(f"{label}: {text}" for label, text in details(result))
        group = f"{result.backend}.{result.check}"
        suite, outcome, message = result.backend, _ELEMENTS.get(result.status), headline(result)
        if place in notes:
            label, why = notes[place]
            message = "; ".join(filter(None, [f"{label} failure", why, outcome and message]))
            suite = suite if label == "known" else f"{label} failures"
            outcome = "skipped" if label == "known" else outcome or "failure"
        name = title(result)
        seen[group, name] += 1
        if is_numbered and seen[group, name] > 1:  # two reads by the host have the same call, and no launch
            name += f" #{seen[group, name]}"
        add(suite, group, name, outcome, message, body)
    for mention in gate.fixed if gate else ():
        if gate and mention.result is None:
            message = f"fixed failure; {explanation(gate, mention)}"
            add("fixed failures", "known", mention.name, "failure", message, "")
    for caution in report.warnings:
        if caution.kind == OTHER_TRACK:  # like a known failure, it is neither a pass nor a cause to stop
            add("other tracks", caution.backend or "", caution.message, "skipped", caution.message, "")
    if report.verdict == "incomplete":
        # CI pages draw skips and empty suites in green, and an incomplete run must not look like a pass.
        causes = [
            *report.unchecked,
            *(f"{missing.backend}: {missing.message}" for missing in report.unavailable),
        ]
        add("verdict", "verdict", "complete", "error", "not all could be checked", "\n".join(causes))
    for element in (*suites.values(), root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped",) * 2,
        ):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"

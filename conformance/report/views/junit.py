"""A report as JUnit XML, one suite for each backend."""

from xml.etree import ElementTree

from conformance.report.results import Report
from conformance.report.views.text import details, headline, printable, title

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

    for result in report.results:
        body = "\n".join(f"{label}: {text}" for label, text in details(result))
        group = f"{result.backend}.{result.check}"
        add(result.backend, group, title(result), _ELEMENTS.get(result.status), headline(result), body)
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

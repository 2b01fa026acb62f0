"""The wording that the views share."""

from collections.abc import Iterator

from conformance.results import Number, Result


def printable(text: str) -> str:
    """Control characters are spelled out, so a driver's log cannot steer a terminal or break XML."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def title(result: Result) -> str:
    detail = result.defendant or result.law or result.subject
    return f"{result.check} {result.op}".strip() + (f" [{detail}]" if detail else "")


def headline(result: Result) -> str:
    if result.status == "fail" and result.check == "audit":
        return f"{result.mismatches:,} kind(s) of instruction are not allowed"
    if result.status == "fail" and result.mismatches:
        verb = "break the law" if result.check == "law" else "differ"
        return f"{result.mismatches:,} of {result.cases:,} inputs {verb}"
    return result.reason or result.status


def _spelled(number: Number) -> str:
    return f"{number.hex} ({number.decimal})"


def details(result: Result) -> Iterator[tuple[str, str]]:
    """Labelled lines that explain a result which did not pass."""
    if example := result.example:
        if example.where:
            yield "where", example.where
        if example.operands:
            yield "input", ", ".join(map(_spelled, example.operands))
        yield "expected", _spelled(example.expected)
        yield "actual", _spelled(example.actual)
    if result.diagnosis:
        yield "diagnosis", f"{result.diagnosis}: {result.message}"
    elif result.message:
        yield "cause", result.message
    if result.picture and result.picture.regions:
        yield "region", result.picture.regions[0]
    if result.next_step:
        yield "next step", result.next_step
    if result.reproduce:
        yield "reproduce", result.reproduce

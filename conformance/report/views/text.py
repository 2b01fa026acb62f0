"""The wording that the views share."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from conformance.report.results import Number, Report, Result
from conformance.report.views import tracing
from conformance.report.views.checking import message_of, told_once
from conformance.report.views.known import known_caveats
from conformance.report.views.soak import soak_flags
from conformance.report.views.trees import side_by_side

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def printable(text: str) -> str:
    """Spells out control characters, so that a driver's log cannot steer a terminal or break XML."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    """Keeps a name on one line, so that it cannot start one of its own, such as a verdict."""
    return printable(text).replace("\n", "\\n")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def kind_of_finding(result: Result) -> str:
    otherwise = "broken law" if result.check == "law" else result.check
    return result.diagnosis or result.reason or result.outcome or otherwise


def by_cause(findings: Sequence[Result]) -> list[list[Result]]:
    """Groups findings by their cause. A broken law follows from a named fault of its op."""
    named = {(r.backend, r.op): r for r in reversed(findings) if r.diagnosis not in (None, "unknown")}

    def cause(result: Result) -> str:
        is_a_symptom = result.check == "law" and result.status == "fail"
        return _cause_of(named.get((result.backend, result.op), result) if is_a_symptom else result)

    return list(grouped(findings, cause).values())


def _cause_of(result: Result) -> str:
    """Gives a key that findings share if one fault of one backend explains them."""
    message = result.message or ""
    if result.reason in ("build-failed", "crash", "driver-error", "hang", "overrun", "unwritten"):
        # Kernels differ in their names and line numbers, and drivers name scratch files and addresses.
        first, *log = message.partition("; it passed when built alone")[0].splitlines() or [""]
        complaint = next((line[at:] for line in log if (at := line.lower().find("error")) >= 0), "")
        detail = re.sub(r"\S*[/\d]\S*", "", f"{first} {complaint}")
    elif result.status == "error":
        detail = message
    else:
        # Wrong bytes that no known fault explains may have a cause for each op, and each has its own trees.
        detail = result.op if result.diagnosis in (None, "unknown") or result.orders else ""
    return repr((result.backend, kind_of_finding(result), detail, result.launch))


_NARROWINGS = {
    "range": "only a part of the inputs, {}",
    "functions": "only --function {}",
    "checks": "only --check {}",
    "exclude": "without {}",
    "tracks": "on --track {}",
    "shard": "only shard {}",
    "rerun": "only what did not pass in {}",
}


def caveats(report: Report) -> list[str]:
    """Lists what a reader must know beside the verdict."""
    notes = [*known_caveats(report), *report.unchecked]
    notes += [
        f"{m.backend} is broken, and was left out" for m in report.unavailable if m.broken and m.optional
    ]
    if report.warnings:
        notes.append(f"{len(report.warnings):,} warning(s)")
    if flags := soak_flags(report):
        notes.append(f"flagged: {', '.join(flags)}")
    for key, words in _NARROWINGS.items():
        if given := report.settings.get(key):
            notes.append(words.format(", ".join(map(str, given)) if isinstance(given, list) else given))
    if report.settings.get("nan") == "any":
        notes.append("any NaN was accepted where a NaN is right")
    if report.settings.get("no_detours"):
        notes.append("lowered with --no-detours")
    if list(report.backends) == ["reference"]:
        notes.append("only the reference ran")
    elif report.backends and not any(device.is_real for device in report.backends.values()):
        notes.append("no real device ran")
    notes += dict.fromkeys(f"{r.backend}: {r.message}" for r in report.results if r.status == "unsupported")
    if report.results and (loosen := report.settings.get("loosen")):
        effect = ", with no effect on these checks" if report.verdict == "pass" else ""
        names = map(str, loosen if isinstance(loosen, list | tuple) else [loosen])
        notes.append(f"built with --loosen {', '.join(names)}{effect}")
    return notes


DETECTED = {
    "data-race": "threads race",
    "overrun": "it goes outside a buffer",
    "divergent-barrier": "threads do not all reach a barrier",
    "uninitialised": "it uses data that was never set",
    "order": "the bytes change with the order of the threads",
}


def title(result: Result) -> str:
    detail = result.defendant or result.law or result.subject
    width = f" at width {result.vector_width}" if result.check == "builtin" and result.vector_width else ""
    launch = "" if result.launch is None else f" at launch {result.launch}"
    if result.check == tracing.CHECK:  # whose subject is the first run, which the headline names
        detail = None
    return f"{result.check} {result.op}".strip() + (f" [{detail}]" if detail else "") + width + launch


def headline(result: Result) -> str:
    if result.status == "fail" and result.check == tracing.CHECK:
        return tracing.headline_of_cause(result)
    if result.status == "fail" and result.check == "audit":
        kinds = "kind of instruction is" if result.mismatches == 1 else "kinds of instruction are"
        return f"{result.mismatches:,} {kinds} not allowed"
    if result.status == "fail" and result.check == "fuzz":
        return f"{result.mismatches:,} of {result.cases:,} programs differ in this way"
    if result.status == "fail" and result.check == "races":
        return DETECTED.get(result.diagnosis or "", "its accesses are not safe")
    if result.status == "fail" and result.check in ("baseline", "compare") and result.cases == 1:
        return "the digest differs"
    if result.status == "fail" and result.batch_size:
        return f"a row's bytes change in a batch of {result.batch_size}"
    if result.status == "fail" and result.mismatches:
        verb = "break the law" if result.check == "law" else "differ"
        noun = "element" if ":" in result.op else "input"
        if result.mismatches == 1:
            verb = "breaks the law" if result.check == "law" else "differs"
        return f"{result.mismatches:,} of {result.cases:,} {noun}{'s' * (result.cases != 1)} {verb}"
    return result.reason or result.status


def _spelled(number: Number) -> str:
    return f"{number.hex} ({number.decimal})"


def details(result: Result, every_region: bool = False) -> Iterator[tuple[str, str]]:
    """Gives labelled lines that explain a result which did not pass."""
    if example := result.example:
        if example.where:
            yield "where", example.where
        if example.operands:
            yield "input", ", ".join(map(_spelled, example.operands))
        yield "expected", _spelled(example.expected)
        yield "actual", _spelled(example.actual)
    is_of_a_kernel = result.oracle in ("first-backend", "unoptimised", "oclgrind")  # whose cases are elements
    if result.status == "fail" and result.check == "parity" and result.cases and not is_of_a_kernel:
        yield "share", f"{100 * result.mismatches / result.cases:.3g}% of the inputs are wrong"
    if worst := result.worst:
        at = ", ".join(map(_spelled, worst.example.operands)) or worst.example.where
        numbers = f"{worst.example.actual.decimal} for {worst.example.expected.decimal}"
        yield "worst", f"{worst.ulps:,} ulp" + (f" at {at}" if at else "") + f": {numbers}"
    if result.diagnosis:
        yield "diagnosis", ": ".join(filter(None, [result.diagnosis, message_of(result)]))
    elif result.message:
        yield "cause", result.message
    if orders := result.orders:
        labels = [one_line(order.label) for order in orders]
        yield (
            "order",
            "\n".join(f"{label}: {one_line(o.tree)}" for label, o in zip(labels, orders, strict=True)),
        )
        yield "trees", side_by_side(orders, labels)
    if result.picture and result.picture.regions:
        yield "region", "\n".join(result.picture.regions[: None if every_region else 1])
    if result.next_step:
        yield "next step", result.next_step
    if result.reproduce:
        yield "reproduce", result.reproduce


def is_in(line: str, told: str) -> bool:
    """Says whether each clause of a line is told, as a cause and its remedy may be under two labels."""
    return all(clause in told for clause in line.split("; "))


def new_details(result: Result, told: str) -> Iterator[tuple[str, str]]:
    """Gives what a result of `check` adds to the details of its launch, whose command serves for both."""
    for label, text in details(result):
        if label in ("diagnosis", "cause", "next step"):
            name = f"{result.diagnosis}: " * (label == "diagnosis")
            lines = text.removeprefix(name).splitlines()
            if new := [line for line in lines if not is_in(line, told)]:
                yield label, name * text.startswith(name) + "\n".join(new)
            elif name:
                yield label, f"{name}as above"
        elif label != "reproduce":
            yield label, text


def complaints(report: Report, name: str, failing: str) -> str:
    """Words a report that is no pass as the message of an assertion."""
    lines = [f"{name} {failing if report.verdict == 'fail' else 'could not be fully checked'}"]
    for result in told_once(report.results):
        if result.status != "pass":
            lines.append(f"{title(result)} on {result.backend}: {headline(result)}")
            lines += [
                f"  {label}: {text}".replace("\n", "\n" + " " * (len(label) + 4))
                for label, text in details(result)
            ]
    lines += report.unchecked
    if report.unchecked:
        lines += [f"{missing.backend}: {missing.summary}" for missing in report.unavailable]
    return printable("\n".join(lines))

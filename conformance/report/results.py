"""Results, and the report that holds them. Every view is drawn from a Report."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from conformance.backends.interface import Device, Missing
from conformance.backends.receipts import Receipt
from conformance.report.kernel_summary import Answer, Excerpt
from conformance.report.pictures.stored import KeptOutput, Picture
from conformance.report.soak_summary import SoakSummary
from conformance.report.timeline import Timeline
from conformance.support.errors import UsageError
from conformance.support.files import check_format, parse_json, path_of, read_text

FORMAT = 1

Status = Literal["pass", "fail", "unsupported", "error"]
Verdict = Literal["pass", "fail", "incomplete"]
GatedVerdict = Literal["pass", "as-expected", "fail", "incomplete"]
OTHER_TRACK = "other-track"  # the kind of a warning that a track failed, and the verdict rests on others
EXIT_STATUS = {"pass": 0, "as-expected": 0, "fail": 1, "incomplete": 3}


class Number(msgspec.Struct, frozen=True):
    hex: str
    decimal: str


class Example(msgspec.Struct, frozen=True, omit_defaults=True):
    """The simplest input that went wrong."""

    operands: tuple[Number, ...]
    expected: Number
    actual: Number
    where: str | None = None


class Worst(msgspec.Struct, frozen=True):
    """The wrong float that is most steps from the right one."""

    ulps: int
    example: Example


class Order(msgspec.Struct, frozen=True):
    """The tree in which something adds some of its summands."""

    label: str
    summands: int  # in all
    tree: Annotated[str, msgspec.Meta(max_length=400)]  # as "((0, 1), (2, 3))"


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One check of one op on one backend. docs/reports.md describes the fields."""

    check: str
    backend: str
    op: str
    status: Status
    oracle: str
    cases: int
    mismatches: int
    subject: str | None = None
    digest: str | None = None
    expected_digest: str | None = None
    canonical_digest: str | None = None  # of a built-in's outputs with every NaN made canonical
    law: str | None = None
    law_kind: Literal["algebraic", "specification", "characterisation"] | None = None
    strength: Literal["witnessed", "exhaustive", "proved"] | None = None
    width: int | None = None  # in bits, where the solver worked on a narrowed op
    vector_width: int | None = None
    defendant: str | None = None
    defendant_kind: Literal["fault", "mutant", "user"] | None = None
    catching_kinds: tuple[Literal["algebraic", "specification", "characterisation"], ...] | None = None
    outcome: Literal["caught", "escaped", "equivalent", "undistinguished", "unsettled"] | None = None
    reason: str | None = None
    diagnosis: str | None = None
    message: str | None = None
    example: Example | None = None
    worst: Worst | None = None
    orders: tuple[Order, Order] | None = None  # the expected one, and the actual one
    batch_size: int | None = None  # the least at which a row's bytes change
    launch: int | None = None  # its place in a traced program, from 0
    reproduce: str | None = None
    next_step: str | None = None
    picture: Picture | None = None
    output: KeptOutput | None = None

    def __post_init__(self) -> None:
        if self.status == "pass" and self.mismatches and self.outcome != "caught":
            raise ValueError(f"a pass cannot have {self.mismatches} mismatches")


class Caution(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that `check` has to tell about a kernel, and that does not change the verdict."""

    kind: str
    message: str
    backend: str | None = None
    place: str | None = None  # a file and a line


class Mention(msgspec.Struct, frozen=True, omit_defaults=True):
    """A result, an entry of a file of known failures, or the two together."""

    name: str  # as an entry begins
    result: int | None = None  # its place among the report's results, from 0
    line: int | None = None  # of the entry
    message: str | None = None


class Gate(msgspec.Struct, frozen=True, kw_only=True):
    """How the findings compare with a file of known failures. docs/gating.md describes the fields."""

    file: str
    heading: str
    digest: str  # of the entries under that heading
    new: tuple[Mention, ...]
    changed: tuple[Mention, ...]
    fixed: tuple[Mention, ...]
    expected: tuple[Mention, ...]
    undecided: tuple[Mention, ...]
    unpinned: int
    not_run: int


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What a command found. Only a `verdict` of "pass" means that everything asked for ran and held."""

    format: int
    command: str
    verdict: GatedVerdict
    version: str
    settings: dict[str, Any]
    backends: dict[str, Device]
    unavailable: tuple[Missing, ...]
    unchecked: tuple[str, ...]  # why the verdict cannot be "pass", beyond what the results say
    warnings: tuple[Caution, ...] = ()
    results: tuple[Result, ...]
    receipts: tuple[Receipt, ...] = ()
    answers: tuple[Answer, ...] | msgspec.UnsetType = msgspec.UNSET
    excerpts: tuple[Excerpt, ...] | msgspec.UnsetType = msgspec.UNSET
    soak: SoakSummary | msgspec.UnsetType = msgspec.UNSET
    timeline: Timeline | msgspec.UnsetType = msgspec.UNSET
    known: Gate | msgspec.UnsetType = msgspec.UNSET
    measures: dict[str, Any] = {}  # figures about the run that bear on no verdict

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    def to_json(self) -> str:
        # Python's encoder, because it escapes a path that is not valid Unicode instead of refusing it.
        return json.dumps(msgspec.to_builtins(self), indent=1) + "\n"


def is_finding(result: Result) -> bool:
    return result.status in ("fail", "error")


def load_report(path: str | Path) -> Report:
    """Reads a report that any release saved."""
    return report_from(parse_json(read_text(path_of(path, "the report")), str(path)), str(path))


def report_from(document: Any, path: str) -> Report:
    if not isinstance(document, dict):
        raise UsageError(f"{path}: is not a report, which is a JSON object")
    check_format(document, FORMAT, path)
    try:
        return msgspec.convert(document, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{path}: is not a report: {error}") from None

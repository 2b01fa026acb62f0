"""What the report of `check` holds beside its results. docs/reports.md describes the fields."""

from typing import Annotated, Literal

import msgspec

Question = Literal["repeats", "shape", "portable"]

# Each is put so that "yes" is the good answer.
QUESTIONS: dict[Question, str] = {
    "repeats": "repeats on a device",
    "shape": "independent of launch shape",
    "portable": "portable",
}

_LineNumber = Annotated[int, msgspec.Meta(ge=1)]


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the results say of one question. It never bears on the verdict."""

    question: Question
    answer: Literal["yes", "no", "not-shown"]
    message: str  # what ran, or the cause
    places: tuple[str, ...] = ()  # each a file and a line
    next_step: str | None = None  # what would show more


class Passage(msgspec.Struct, frozen=True):
    """Lines of one file that follow each other."""

    file: str
    first_line: _LineNumber
    lines: tuple[str, ...]
    marked: tuple[_LineNumber, ...]


class Remark(msgspec.Struct, frozen=True):
    """What a finding or a warning says of some lines."""

    kind: str
    message: str
    is_finding: bool


class Excerpt(msgspec.Struct, frozen=True):
    """Source lines that are named together, as the two of a race are."""

    places: tuple[str, ...]
    remarks: tuple[Remark, ...]
    passages: tuple[Passage, ...]  # of the places whose files could be quoted

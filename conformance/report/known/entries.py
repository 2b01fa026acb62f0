"""An entry of a file of known failures: which results it is about, and how those fail."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from conformance.backends.worker.backend import NOT_TRIED
from conformance.ops.digest import digest_of_digests
from conformance.report.results import Result

COLUMNS = ("backend", "check", "op")
IDENTITY = (*COLUMNS, "subject", "law", "defendant", "width")  # what tells one result from another
PINS = ("diagnosis", "reason", "mismatches", "digest")  # what tells one failure of it from another
MARKS = ("flaky", "passes")

Identity = tuple[str, ...]

_NOT_OF_THE_WORK = ("worker-lost", "device-mismatch", "damaged-entry")


class Word(NamedTuple):
    """Some text, or a glob."""

    text: str = ""
    is_glob: bool = False

    def matches(self, value: str) -> bool:
        return fnmatchcase(value, self.text) if self.is_glob else value == self.text


ANY = Word("*", is_glob=True)


@dataclass(frozen=True, eq=False)
class Entry:
    words: dict[str, Word]  # by field. One that is left out stands for the empty text.
    mark: str = ""  # one of MARKS
    line: int | None = None
    above: tuple[str, ...] = field(default=(), kw_only=True)  # the comments on the lines before it
    beside: str = field(default="", kw_only=True)  # the comment at the end of its line

    def __getitem__(self, name: str) -> Word:
        return self.words.get(name, Word())

    @cached_property
    def identity(self) -> Identity:
        return tuple(self[name].text for name in IDENTITY)

    @cached_property
    def is_glob(self) -> bool:
        return any(self[name].is_glob for name in IDENTITY)

    def is_about(self, identity: Identity) -> bool:
        return all(self[name].matches(value) for name, value in zip(IDENTITY, identity, strict=True))

    def misfits(self, finding: Result) -> dict[str, str]:
        """Gives the finding's value for each pin that it does not fit."""
        is_counted = "mismatches" in self.words and self["digest"] != ANY
        return {
            name: value
            for name, value in pins_of(finding).items()
            if not self[name].matches(value) and (name != "mismatches" or is_counted)
        }


def identity_of(result: Result) -> Identity:
    law = None if result.defendant else result.law  # a defendant's law is the one that caught it
    labels = (result.subject, law, result.defendant, result.vector_width)
    return (result.backend, result.check, result.op, *(str(label or "") for label in labels))


def pins_of(finding: Result) -> dict[str, str]:
    values = (finding.diagnosis, finding.reason, finding.mismatches, finding.digest or _fingerprint(finding))
    return {name: str(value or "") for name, value in zip(PINS, values, strict=True)}


def _fingerprint(finding: Result) -> str | None:
    """Stands in for the digest of a failure that has none. An error has no bytes, and its log varies."""
    if finding.status == "error":
        return None
    if example := finding.example:
        evidence = [number.hex for number in (*example.operands, example.expected, example.actual)]
    else:
        evidence = [ascii((finding.message or "").partition("; it passed when built alone")[0])]
    return digest_of_digests([" ".join([str(finding.cases), *evidence])])


def entry_for(finding: Result) -> Entry:
    values = dict(zip(IDENTITY, identity_of(finding), strict=True)) | pins_of(finding)
    return Entry({name: Word(value) for name, value in values.items() if value})


def hides_work(finding: Result) -> bool:
    """Says whether a finding stands for work that was not done. No entry can excuse one."""
    return (
        finding.check in ("startup", "cluster")
        or finding.reason in _NOT_OF_THE_WORK
        or (finding.check == "fuzz" and not finding.cases)  # it is about no program, and may hide many
        or f"{NOT_TRIED}, since" in (finding.message or "")
    )

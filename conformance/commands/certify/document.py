"""What a certificate holds, and the one loader of reports and certificates."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from conformance.backends.receipts import Receipt
from conformance.engine.library import LibraryName
from conformance.report.results import Report, Verdict, report_from
from conformance.support.errors import UsageError
from conformance.support.files import check_header, parse_json, read_text

FORMAT = 1
KIND = "conformance-certificate"
MAX_DEPTH = 64  # of arrays and objects; sealing one that is far deeper would overflow the stack

LevelName = Literal["quick", "standard", "exhaustive"]
DriverTrack = Literal["builtins", "compiler"]
Track = Literal[
    "integer",
    "f32",
    "f64",
    "elementary",
    "array",
    "array-integer",
    "array-f32",
    "array-f64",
    "narrow",
    DriverTrack,
]
Grade = Literal["certified", "held", "incomplete", "unsupported", "failed"]


class Required(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Built-ins or kernels, each of which owes a result at each width on a device that has what they need."""

    language: str
    needs: tuple[str, ...] = ()
    overload: str = ""
    widths: tuple[int, ...] = ()  # a kernel has none
    names: tuple[str, ...]


class Demand(msgspec.Struct, frozen=True, kw_only=True):
    least_cases: int
    required: tuple[Required, ...]


class DriverScope(msgspec.Struct, frozen=True, kw_only=True):
    """What one of the driver's tracks requires: the whole if the level has one and there was no --op."""

    sample: Demand
    whole: Demand | None


class DriverRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What one of the driver's tracks found."""

    left_out: dict[str, dict[str, int]]  # by backend, the functions or kernels that need each thing it lacks
    report: Report


class Scope(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a level required in the release that issued the certificate."""

    level: LevelName
    least_cases: dict[str, int]  # of a scalar op, by check
    alone: bool  # each scalar op has a kernel of its own
    controls: tuple[str, ...]
    device_checks: tuple[str, ...]  # that are about no one op
    tracks: dict[Track, dict[str, tuple[str, ...]]]  # each op's results, as "check" or "check: detail"
    array_edition: int = 1  # of the array ops' inputs. The default is not written, so old hashes hold.
    scalar_edition: int = 1  # of the scalar ops' inputs. The first gave no op each of its inputs once.
    narrow_arrays: tuple[str, ...] = ()  # the array ops and stored programs of the narrow track
    array_types: dict[Track, tuple[str, ...]] = {}  # the members of the track `array`, by type
    driver: dict[DriverTrack, DriverScope] = {}


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    """The release that issued the certificate, with a SHA-256 of its ops, laws and corpus."""

    version: str
    sha256: str


class Control(msgspec.Struct, frozen=True, kw_only=True):
    """A deliberately loose build, and the results whose bytes it changed."""

    backend: str
    loosen: str
    outcome: Literal["caught", "no-effect", "not-run"]
    changed: tuple[str, ...]
    message: str | None
    receipts: tuple[Receipt, ...]


class Certificate(msgspec.Struct, frozen=True, kw_only=True):
    """A report, graded and sealed. `verify` works out the verdict, `certified` and the grades again."""

    kind: Literal["conformance-certificate"]
    format: Literal[1]
    level: LevelName
    verdict: Verdict  # of the library's tracks
    certified: bool  # every one of the library's tracks, on every device
    grades: dict[str, dict[Track, Grade]]  # by backend
    issued: str  # by the issuer's clock, in UTC
    seed: int
    suite: Suite
    signer: str | None  # an Ed25519 public key in hex, or None if it is unsigned
    sha256: str  # of the content, which is all but this field and the next
    signature: str | None
    controls: tuple[Control, ...]
    report: Report  # of the library's tracks
    scope: Scope
    libraries: tuple[LibraryName, ...] = ()  # users' own, whose ops the scope holds too
    driver: dict[DriverTrack, DriverRecord] = {}  # those of the driver's tracks that ran


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def _is_deeper(value: Any, limit: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(_is_deeper(member, limit - 1) for member in members)


def _with_false_passes_failed(document: Any) -> Any:
    """Reads a pass with mismatches as a failure, so that `verify` can name the forgery."""
    match document:
        case {"report": {"results": list(results)} as report}:
            read = [
                r | {"status": "fail"}
                if isinstance(r, dict) and r.get("status") == "pass" and r.get("mismatches")
                else r
                for r in results
            ]
            document = document | {"report": {**report, "results": read}}
    match document:
        case {"driver": dict(records)}:
            return document | {"driver": {name: _with_false_passes_failed(x) for name, x in records.items()}}
    return document


def certificate_from(document: Any, origin: str) -> Certificate:
    check_header(document, KIND, FORMAT, origin)
    if _is_deeper(document, MAX_DEPTH):
        raise UsageError(f"{origin}: is nested more than {MAX_DEPTH} deep [rule: nesting]")
    try:
        return msgspec.convert(_with_false_passes_failed(document), Certificate)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{origin}: is not a certificate: {error}") from None


def document_from(document: Any, origin: str) -> Report | Certificate:
    says_what_it_is = isinstance(document, dict) and "kind" in document
    return (certificate_from if says_what_it_is else report_from)(document, origin)


def load_document(path: str | Path) -> Report | Certificate:
    """Reads a report or certificate of any release. Only `verify_file` tells if it can be trusted."""
    return document_from(read_json(Path(path)), str(path))

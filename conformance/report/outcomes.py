"""What one check can come to. Each kind has only the fields that fit it, so none can contradict itself."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from conformance.report.pictures.stored import KeptOutput, Picture
from conformance.report.results import Example, Order, Result, Status, Worst
from conformance.support.errors import DeviceError, Unsupported


@dataclass(frozen=True, kw_only=True)
class _Common:
    cases: int = 0
    reason: str | None = None
    message: str | None = None
    # How far the check went, where only running it tells.
    subject: str | None = None
    strength: Literal["witnessed", "exhaustive", "proved"] | None = None
    width: int | None = None


@dataclass(frozen=True, kw_only=True)
class Passed(_Common):
    """Every case held."""

    status: ClassVar[Status] = "pass"
    mismatches: ClassVar[int] = 0
    digest: str | None = None
    output: KeptOutput | None = None


@dataclass(frozen=True, kw_only=True)
class Caught(_Common):
    """A defendant broke a law, which is a pass for the laws. The mismatches are the defendant's."""

    status: ClassVar[Status] = "pass"
    law: str
    mismatches: int
    example: Example | None


@dataclass(frozen=True, kw_only=True)
class Failed(_Common):
    """An answer was wrong."""

    status: ClassVar[Status] = "fail"
    mismatches: int = 0
    digest: str | None = None
    expected_digest: str | None = None
    diagnosis: str | None = None
    example: Example | None = None
    worst: Worst | None = None
    orders: tuple[Order, Order] | None = None
    batch_size: int | None = None
    next_step: str | None = None
    picture: Picture | None = None


@dataclass(frozen=True, kw_only=True)
class Errored(Failed):
    """There was no answer to compare, or the check itself is in doubt."""

    status: ClassVar[Status] = "error"


@dataclass(frozen=True, kw_only=True)
class Undecided(_Common):
    """The device or the solver declined, so nothing is known."""

    status: ClassVar[Status] = "unsupported"
    mismatches: int = 0


Outcome = Passed | Caught | Failed | Undecided


def no_answer(error: DeviceError) -> Errored | Undecided:
    return (Undecided if isinstance(error, Unsupported) else Errored)(reason=error.reason, message=str(error))


def with_cause(failure: Failed, cause: str, sentence: str, vague: tuple[str, ...] = ("unknown",)) -> Failed:
    """Makes what changed between two runs the diagnosis, and keeps what the wrong bytes resemble."""
    if failure.diagnosis not in vague:
        sentence += f"; it looks like {failure.diagnosis}: {failure.message}"
    return replace(failure, diagnosis=cause, message=sentence)


def result_of(found: Outcome, check: str, backend: str, op: str, oracle: str, **labels: Any) -> Result:
    """Projects an outcome onto format 1's record."""
    fields = labels | {name: value for name, value in vars(found).items() if value is not None}
    fields |= {"status": found.status, "mismatches": found.mismatches}
    if isinstance(found, Caught):
        fields["outcome"] = "caught"
    return Result(check=check, backend=backend, op=op, oracle=oracle, **fields)

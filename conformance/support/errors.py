"""The errors that the harness raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConformanceError(Exception):
    """The base of every deliberate error."""


class UsageError(ConformanceError):
    """A bad argument or a bad input file. The message names the place and the cause."""


class InvalidProgram(UsageError):
    """A program breaks a named rule, always or for the inputs that it was given."""

    def __init__(self, rule: str, place: str, cause: str) -> None:
        super().__init__(rule, place, cause)
        self.rule, self.place, self.cause = rule, place, cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause} [rule: {self.rule}]"


class BackendUnavailable(ConformanceError):
    """A backend cannot run here. The message says why, and how to get it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message


class DeviceError(ConformanceError):
    """A device gave no answer that could be compared. `reason` is one of a fixed set of words."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message


class Unsupported(DeviceError):
    """The device says that it lacks something that the program needs."""


def quoted(value: object, limit: int = 60) -> str:
    """Shortens and escapes a value from outside, for use in a message."""
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "..."


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = get_close_matches(word[:100].lower(), list(choices), n=1, cutoff=cutoff)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""

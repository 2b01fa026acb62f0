"""What `assert_reproducible` was asked to vary for a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from conformance.backends.interface import Options, check_choice
from conformance.commands.batch_sizes import batch_sizes
from conformance.commands.check.request import MAX_REPEATS
from conformance.commands.invariance.subject import Subject
from conformance.engine.request import DEFAULT_SEED, Request, check_count
from conformance.ops.ir.validate import plain_int
from conformance.support.errors import UsageError, quoted

VARIATIONS = ("repeat", "process", "threads", "layout", "alignment", "batch")
DEFAULT_REPEATS = 10
DEFAULT_THREAD_COUNTS = (1, 2, 3, 8)
DEFAULT_MAX_BATCH = 4096

_MOST_THREADS = 1024
_MOST_ROWS = 1 << 24
_MOST_BATCH_BYTES = 1 << 30


@dataclass(frozen=True)
class InvarianceRequest(Request):
    vary: tuple[str, ...] = VARIATIONS
    repeats: int = DEFAULT_REPEATS
    thread_counts: tuple[int, ...] = DEFAULT_THREAD_COUNTS
    max_batch: int = DEFAULT_MAX_BATCH
    every_size: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.vary:
            check_choice("vary", name, VARIATIONS)
        check_count("repeats", self.repeats, 2, MAX_REPEATS)
        check_count("max_batch", self.max_batch, 2, _MOST_ROWS)
        for count in self.thread_counts:
            check_count("each of thread_counts", count, 1, _MOST_THREADS)
        if len(set(self.thread_counts)) < 2:
            raise UsageError(f"thread_counts needs two different counts, not {quoted(self.thread_counts)}")
        if not isinstance(self.every_size, bool):
            raise UsageError(f"every_size is True or False, not {quoted(self.every_size)}")

    def settings(self) -> dict[str, Any]:
        batch = {"max_batch": self.max_batch, "every_size": self.every_size} if "batch" in self.vary else {}
        threads = {"thread_counts": list(self.thread_counts)} if "threads" in self.vary else {}
        common = {"seed": self.seed, "repeats": self.repeats, "timeout": self.options.timeout}
        return {"vary": list(self.vary)} | common | threads | batch

    def check_against(self, subject: Subject) -> None:
        for name in self.vary:
            if name not in variations_for(subject):
                needed = "batched, as in batched=[0]" if name == "batch" else "an array with strides"
                raise UsageError(f"to vary the {name}, an operand must be {needed}")
        most = max(_MOST_BATCH_BYTES // max(subject.row_bytes, 1), subject.batch_size)
        if "batch" in self.vary and self.max_batch > most:
            raise UsageError(
                f"{self.max_batch:,} rows would take more than {_MOST_BATCH_BYTES >> 30} GiB; "
                f"give a max_batch of at most {most}"
            )

    def batch_sizes(self, subject: Subject) -> list[int]:
        return batch_sizes(self.max_batch, subject.row_bytes, subject.batch_size, every_size=self.every_size)


def request_for(
    function: Callable[..., Any],
    operands: Any,
    batched: Any,
    vary: tuple[str, ...],
    timeout: float,
    **settings: Any,
) -> tuple[Subject, InvarianceRequest]:
    """Checks the arguments before any work. A setting of None has its default."""
    if not isinstance(operands, list | tuple | None):
        raise UsageError(f"a function takes a list of its operands, not {quoted(operands)}")
    operands, given = operands or (), {name: x for name, x in settings.items() if x is not None}
    places = _whole_numbers("batched", batched)
    for place in places:
        check_count("each of batched", place, 0, len(operands) - 1)
    subject = Subject(function, operands, sorted(set(places)), plain_int(given.get("seed", DEFAULT_SEED)))
    vary = vary or variations_for(subject)
    for name, variation in (("max_batch", "batch"), ("every_size", "batch"), ("thread_counts", "threads")):
        if name in given and variation not in vary:
            raise UsageError(f"{name} would do nothing, since the {variation} would not be varied")
    if "thread_counts" in given:
        given["thread_counts"] = _whole_numbers("thread_counts", given["thread_counts"])
    given.setdefault("max_batch", max(DEFAULT_MAX_BATCH, subject.batch_size))
    given = {name: plain_int(value) for name, value in given.items()}
    request = InvarianceRequest("check", options=Options(timeout=timeout), jobs=1, vary=vary, **given)
    request.check_against(subject)
    return subject, request


def _whole_numbers(name: str, given: Any) -> tuple[Any, ...]:
    try:
        return () if given is None else tuple(map(plain_int, given))
    except TypeError:
        raise UsageError(f"{name} is a list of whole numbers, not {quoted(given)}") from None


def variations_for(subject: Subject) -> tuple[str, ...]:
    """Gives those that mean something for these operands."""
    has_layouts = any(operand.has_layouts for operand in subject.operands.values())
    means = {"layout": has_layouts, "alignment": has_layouts, "batch": bool(subject.batched)}
    return tuple(name for name in VARIATIONS if means.get(name, True))

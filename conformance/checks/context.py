"""What a check works with, and how whatever happens on a device becomes a Result."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from conformance.corpus.loading import Corpus
from conformance.engine.implementation import Implementation
from conformance.engine.request import Request
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Outcome, no_answer, result_of
from conformance.report.results import Result
from conformance.support.errors import DeviceError

_Made = TypeVar("_Made")


def attempted(attempt: Callable[[], Outcome]) -> Outcome:
    """Gives the attempt's outcome, or says that the device gave no answer."""
    require_ieee_host()
    try:
        return attempt()
    except DeviceError as error:
        return no_answer(error)


@dataclass(frozen=True)
class CheckContext:
    implementation: Implementation
    request: Request
    corpus: Corpus = field(default_factory=Corpus)
    memo: dict[Hashable, object] = field(default_factory=dict)  # one for all the backends of a bundle

    @property
    def is_reference(self) -> bool:
        return self.implementation.device.kind == "reference"

    def shared(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """Gives what `make` does, worked out once for all the backends that take this task in turn."""
        if key not in self.memo:
            self.memo.clear()
            self.memo[key] = make()
        return cast(_Made, self.memo[key])

    def judge(
        self, check: str, op: str, oracle: str, attempt: Callable[[], Outcome], **labels: Any
    ) -> Result:
        return result_of(attempted(attempt), check, self.implementation.id, op, oracle, **labels)

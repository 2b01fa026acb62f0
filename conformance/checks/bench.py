"""What a check works with, and how whatever happens on a device becomes a Result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from conformance.corpus.loading import Corpus
from conformance.evaluator import Evaluator
from conformance.laws.choices import LawChoices
from conformance.ops.errors import DeviceError, Unsupported
from conformance.ops.host import require_ieee_host
from conformance.results import Result

DEFAULT_SEED = 0
DEFAULT_CASES = 1 << 17


def failure_fields(error: DeviceError) -> dict[str, Any]:
    status = "unsupported" if isinstance(error, Unsupported) else "error"
    return {"status": status, "cases": 0, "mismatches": 0, "reason": error.reason, "message": str(error)}


@dataclass(frozen=True)
class Bench:
    evaluator: Evaluator
    seed: int
    cases: int
    corpus: Corpus
    laws: LawChoices = field(default_factory=LawChoices)

    @property
    def is_reference(self) -> bool:
        return self.evaluator.backend.device.kind == "reference"

    def judge(
        self, check: str, op: str, oracle: str, attempt: Callable[[], dict[str, Any]], **labels: Any
    ) -> Result:
        """`attempt` gives the Result's remaining fields, unless the device fails to answer."""
        require_ieee_host()
        try:
            fields = attempt()
        except DeviceError as error:
            fields = failure_fields(error)
        return Result(check=check, backend=self.evaluator.backend.id, op=op, oracle=oracle, **labels | fields)

"""What a backend's runs of a kernel have shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from conformance.backends.source import Extent
from conformance.commands.check.differences import compared, differ
from conformance.commands.check.outputs import Typed
from conformance.ops.ir.types import Array, Type
from conformance.report.outcomes import Failed, Outcome
from conformance.report.results import Caution
from conformance.support.errors import UsageError

# They differ in every bit, and as floats in sign and by far in size, so no update of one can hide it.
POISON, OTHER_POISON = 0xA5, 0x5A


@dataclass
class Output:
    """What has been seen of one output. The first run is what all others are held to."""

    type: Type
    group: Extent
    values: Array
    written: Array
    shape: Extent
    inputs: tuple[Array, ...]
    was_repeated: bool = False
    digest_with_padding: str | None = None  # which a baseline from an earlier release holds
    findings: dict[str, Failed] = field(default_factory=dict)  # the first of each cause

    @property
    def typed(self) -> Typed:
        return Typed(self.type, self.values.reshape(self.shape))

    @property
    def known(self) -> dict[str, Any]:
        """What helps to name a fault."""
        return {"inputs": self.inputs, "group_size": self.group[0] if len(self.group) == 1 else None}

    def hold(self, expected: Array, actual: Array, cause: str, sentence: str) -> None:
        self.was_repeated = True
        if cause not in self.findings and (len(expected) != len(actual) or differ(expected, actual).any()):
            shape = self.shape if len(expected) == len(self.values) else expected.shape
            first, reruns = Typed(self.type, expected.reshape(shape)), (expected,) * (cause == "repeat")
            self.findings[cause] = cast(
                Failed, compared(first, actual, cause, sentence, reruns=reruns, **self.known)
            )

    def advise(self, cause: str, advice: str) -> None:
        found = self.findings[cause]
        self.findings[cause] = replace(found, message=f"{found.message}\n{advice}", next_step=None)


@dataclass
class Seen:
    """What one backend's runs showed. Each outcome has its check and its output's name, if it has one."""

    outcomes: list[tuple[str, str, Outcome]] = field(default_factory=list)
    outputs: dict[str, Output] = field(default_factory=dict)
    groups: list[Extent] = field(default_factory=list)  # that ran
    cautions: list[Caution] = field(default_factory=list)
    opcodes: Sequence[str] = ()
    refusal: UsageError | None = None
    compiler: str = ""  # that built a CUDA kernel
    is_group_fixed: bool = False  # by the kernels or their launches, so `--local` changes nothing

"""One backend's runs of a kernel: repeats, another poison, each group size, and each loosening."""

from dataclasses import replace
from math import prod

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.source import Extent, spell_extent
from conformance.backends.worker.guards import is_poison
from conformance.commands.check.auditing import audit
from conformance.commands.check.differences import differ, spell_positions
from conformance.commands.check.outputs import kept
from conformance.commands.check.rebuilds import Rebuilds
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import OTHER_POISON, POISON, Output, Seen
from conformance.commands.check.subjects import Built, SourceSubject, Subject
from conformance.ops.digest import digest_of
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Errored, Passed, no_answer
from conformance.report.pictures.scales import numbers_of
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, UsageError
from conformance.support.interruption import Interrupted

# A kernel whose bytes change with one of these changes with the later ones too.
_CAUSES = ("repeat", "uninitialised", "order", "group-size")
_UNINITIALISED = (
    "the kernel reads memory that it was not given: an out buffer before writing it (for one that "
    "starts as zeros, write inout:TYPE[N]=0), local or shared memory before setting it, "
    "or beyond a buffer's end"
)


class KernelCheck(Seen):
    def __init__(
        self, subject: Subject, request: CheckRequest, backend: Backend, *, warns: bool = True
    ) -> None:
        """Prepares the runs. With `warns` off it leaves out the loosened builds, which only warn."""
        super().__init__()
        self.backend, self._subject, self._request, self._warns = backend, subject, request, warns
        self._judged: set[str] = set()

    def run(self) -> Seen:
        """Does all the runs. An error raised here would end every backend, and those may be the caller's."""
        try:
            self._run()
        except UsageError as error:
            return Seen(refusal=error)
        except Interrupted:
            for name, output in self.outputs.items():
                if output.findings and name not in self._judged:
                    self._judge(name, output)
            self.outputs = {}  # they are not whole, so they are compared with no others
        return Seen(self.outcomes, self.outputs, self.groups, self.cautions, self.opcodes)

    def _run(self) -> None:
        try:
            built = self._subject.build(self.backend)
        except DeviceError as error:
            self.outcomes.append(("determinism", "", no_answer(error)))
            return
        self.opcodes = built.opcodes
        audit(self, built, self.backend)
        for group in built.groups:
            try:
                self._run_groups_of(group, built)
            except DeviceError as error:
                self._add_failure(error, group)
                if error.reason not in ("unsupported-size", "overrun"):
                    break
        rebuilds = Rebuilds(self, self._subject, self.backend)
        rebuilds.disturb()
        for name, output in self.outputs.items():
            self._judge(name, output)
        if self._warns:
            rebuilds.loosen()

    def _add_failure(self, error: DeviceError, group: Extent) -> None:
        hint = "; if the kernel means to write it, give it as inout" * str(error).startswith("the input")
        outcome = replace(
            no_answer(error), subject=f"groups of {spell_extent(group)}", message=f"{error}{hint}"
        )
        self.outcomes.append(("determinism", "", outcome))

    def _run_groups_of(self, group: Extent, built: Built) -> None:
        first, over_other = built.run(group, POISON), built.run(group, OTHER_POISON)
        written = {name: np.ones(len(values), np.bool_) for name, values in first.items()}
        for name in built.poisoned:
            written[name] = ~(is_poison(first[name], POISON) & is_poison(over_other[name], OTHER_POISON))
        for name, t in built.outputs.items():
            shape = self._shape_of(first[name], built.shapes.get(name, ()))
            self.outputs.setdefault(name, Output(t, group, first[name], written[name], shape, built.inputs))
        self.groups.append(group)

        def repeat(poison: int, before: dict[str, Array]) -> None:
            sentence = f"the bytes change from one run to the next, in groups of {spell_extent(group)}"
            for name, values in built.run(group, poison).items():
                self.outputs[name].hold(before[name], values, "repeat", sentence)

        for _ in range(self._request.repeats - 1):
            repeat(POISON, first)
        masked = {name: np.where(written[name], over_other[name], first[name]) for name in first}
        if any(differ(first[name], masked[name]).any() for name in first):
            repeat(OTHER_POISON, over_other)  # to tell chance from the poison's doing
        # Only a source's runs differ in their poison; a program's driver has refused unwritten outputs.
        by_poison = ("uninitialised", "the bytes change with what was in memory beforehand")
        by_chance = ("repeat", "the bytes change from one run to the next")
        for name, output in self.outputs.items():
            output.hold(
                first[name],
                masked[name],
                *by_poison if isinstance(self._subject, SourceSubject) else by_chance,
            )
            self._check_written(name, group, written[name])
            if group != output.group:
                output.hold(
                    output.values, first[name], "group-size", self._regrouped(output, group, written[name])
                )

    def _shape_of(self, values: Array, given: Extent) -> Extent:
        """Gives the shape that the user gave, or that of the threads if each has one element."""
        if len(given) > 1:
            return (prod(given[:-1]), given[-1])
        return self._request.threads[::-1] if prod(self._request.threads) == len(values) > 1 else values.shape

    def _group_count(self, group: Extent) -> int:
        return prod(self._request.threads_at(group)) // prod(group)

    def _is_one_for_each_group(self, group: Extent, written: Array) -> bool:
        count = self._group_count(group)
        return bool(prod(group) > 1 and np.count_nonzero(written) == count and written[:count].all())

    def _regrouped(self, output: Output, group: Extent, written: Array) -> str:
        sizes = f"{spell_extent(output.group)} and {spell_extent(group)}"
        sentence = f"the bytes change with the group size: groups of {sizes} differ"
        if self._is_one_for_each_group(group, written) and self._is_one_for_each_group(
            output.group, output.written
        ):
            counts = f"{self._group_count(output.group)} and {self._group_count(group)}"
            output.advice = (
                f"the kernel writes one element for each group, here {counts} of them: "
                "fix the group size, or give each element a fixed share of the input"
            )
        return sentence

    def _check_written(self, name: str, group: Extent, written: Array) -> None:
        """Reports unwritten elements, unless the buffer has one for each group and is sized for the most."""
        if written.all():
            return
        count = f"{np.count_nonzero(~written):,} of {len(written):,}"
        message = f"in groups of {spell_extent(group)}, {count} of {name!r} are never written"
        message += f" ({spell_positions(~written)})"
        if self._is_one_for_each_group(group, written):
            note = f"{message}: it has one element for each group, and the rest is not to be read"
            self.cautions.append(Caution("unwritten", note, self.backend.id))
        elif not any(each[:2] == ("written", name) for each in self.outcomes):
            remedy = "they would hold whatever lay there. Shorten the buffer, or give it contents as inout"
            self.outcomes.append(
                ("written", name, Errored(reason="unwritten", message=f"{message}, so {remedy}"))
            )

    def _judge(self, name: str, output: Output) -> None:
        self._judged.add(name)
        if causes := [cause for cause in _CAUSES if cause in output.findings]:
            found = output.findings[causes[0]]
            advice = {"uninitialised": _UNINITIALISED, "group-size": output.advice}.get(causes[0])
            message = "\n".join(filter(None, [found.message, advice]))
            self.outcomes.append(("determinism", name, replace(found, message=message)))
            return
        if not (output.was_repeated and output.written.any()):
            return
        if output.type.is_float:
            share = np.mean(~np.isfinite(numbers_of(output.values[output.written], output.type)))
            if share > 0.25:
                note = (
                    f"{share:.0%} of {name!r} is NaN or infinite, which hides differences; narrow the inputs"
                )
                self.cautions.append(Caution("not-finite", note, self.backend.id))
        # One case for each element, however many runs, so that `compare` pairs any two reports.
        saved = kept(output.typed) if self._request.keep_outputs else None
        outcome = Passed(cases=len(output.values), digest=digest_of(output.values), output=saved)
        self.outcomes.append(("determinism", name, outcome))

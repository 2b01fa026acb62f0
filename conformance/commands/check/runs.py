"""One backend's runs of a kernel: repeats, another poison, each group size, and each loosening."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from math import prod

import numpy as np

from conformance.backends.interface import Backend
from conformance.backends.source import Extent, spell_extent
from conformance.backends.worker.guards import is_poison
from conformance.commands.check.arguments import Argument
from conformance.commands.check.auditing import audit
from conformance.commands.check.batches import BatchCheck
from conformance.commands.check.chance import Side, rule_out_chance
from conformance.commands.check.differences import Outputs, differ, names_differing, spell_positions
from conformance.commands.check.expected import by_output, held_to
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.outputs import kept
from conformance.commands.check.poisons import (
    as_padding,
    has_one_for_each_group,
    left_alone,
    over_extremes,
    why_unset,
    with_unset_spared,
)
from conformance.commands.check.rebuilds import Rebuilds, steady_outputs
from conformance.commands.check.request import CheckRequest
from conformance.commands.check.seen import OTHER_POISON, POISON, Output, Seen
from conformance.commands.check.subjects import Built, SourceSubject, Subject
from conformance.ops.digest import digest_of
from conformance.ops.ir.types import Array
from conformance.report.outcomes import Errored, Passed, Undecided, no_answer
from conformance.report.pictures.scales import numbers_of
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, UsageError
from conformance.support.interruption import Interrupted

# A kernel whose bytes change with one of these changes with the later ones too.
_CAUSES = ("repeat", "uninitialised", "order", "group-size")


class KernelCheck(Seen):
    def __init__(
        self, subject: Subject, request: CheckRequest, backend: Backend, *, warns: bool = True
    ) -> None:
        """Prepares the runs. With `warns` off it leaves out the loosened builds, `--expect` and batches."""
        super().__init__()
        self.backend, self._subject, self._request, self._warns = backend, subject, request, warns
        self._judged: set[str] = set()
        self._written: dict[str, dict[Extent, Array]] = {}  # by output and group size
        self._has_effect = not isinstance(subject, SourceSubject)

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
        return Seen(**{field.name: getattr(self, field.name) for field in fields(Seen)})

    def _run(self) -> None:
        try:
            built = self._subject.build(self.backend)
        except DeviceError as error:
            self.outcomes.append(("determinism", "", no_answer(error)))
            return
        self.opcodes = built.opcodes
        subject, launcher, expected = self._subject, built.launcher, {}
        if launcher:
            self.compiler = built.signatures[0].compiler
            self.is_group_fixed = all(
                signature.group or re.fullmatch(r"[\dx, ]+", step.group)
                for signature, step in zip(built.signatures, launcher.layout.steps, strict=True)
            )
        if launcher and isinstance(subject, SourceSubject) and self._warns:
            expected = by_output(subject.expected, launcher, launcher.laid(built.groups[0]).arguments)
        audit(self, built, self.backend)
        self.cautions += [
            Caution("compiler", text, place=place) for s in built.signatures for place, text in s.warnings
        ]
        is_alive = True
        for group in built.groups:
            try:
                self._run_groups_of(group, built)
            except DeviceError as error:
                self._add_failure(error, group)
                if error.reason not in ("unsupported-size", "overrun"):
                    is_alive = False
                    break
        if launcher and self.outputs:
            self._look_further(launcher, expected, is_alive)
        rebuilds = Rebuilds(self, self._subject, self.backend)
        rebuilds.disturb()
        for name, output in self.outputs.items():
            self._judge(name, output)
        if self._warns:
            rebuilds.loosen()

    def _look_further(self, launcher: Launcher, expected: Mapping[str, Argument], is_alive: bool) -> None:
        """Makes the checks that only a source has. After a crash, the kernel is no longer there to launch."""
        self.outcomes += held_to(expected, launcher, self.outputs)
        if not is_alive:
            return
        try:
            self._note_padding(launcher)
            for name in self.outputs:
                self._check_written(launcher, name)
        except DeviceError as error:
            self._add_failure(error, self.groups[0])
            return
        # Bytes that change by themselves would be blamed on the batch.
        steady = steady_outputs(self)
        rows = {name: steady[name] for name in steady if launcher.outputs[name] in launcher.layout.batched}
        if rows and self._warns and self._has_effect:
            self.outcomes += BatchCheck(launcher, rows, self.backend.device).outcomes()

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
            if built.launcher and not written[name].all():
                written[name] |= ~left_alone(built.launcher, group, name)
        for name, t in built.outputs.items():
            self._written.setdefault(name, {})[group] = written[name]
            if built.launcher:
                before = built.launcher.laid(group).arguments[built.launcher.outputs[name]].over(POISON)
                self._has_effect |= before is None or bool(
                    differ(built.launcher.without_padding(name, before), first[name]).any()
                )
            shape = self._shape_of(group, first[name], built.shapes.get(name, ()))
            self.outputs.setdefault(name, Output(t, group, first[name], written[name], shape, built.inputs))
        self.groups.append(group)

        sentence = f"the bytes change from one run to the next, in groups of {spell_extent(group)}"
        for _ in range(self._request.repeats - 1):
            for name, values in built.run(group, POISON).items():
                self.outputs[name].hold(first[name], values, "repeat", sentence)
        plain = Side.of(first, partial(built.run, group, POISON))
        masked = {name: np.where(written[name], over_other[name], first[name]) for name in first}
        if built.launcher:
            masked = with_unset_spared(built.launcher, group, first, masked)
        poisoned = Side.of(over_other, partial(built.run, group, OTHER_POISON))
        self._rule_out_chance(first, masked, poisoned, plain)
        # Only a source's runs differ in their poison; a program's driver has refused unwritten outputs.
        by_poison = ("uninitialised", "the bytes change with what was in memory beforehand")
        by_chance = ("repeat", "the bytes change from one run to the next")
        for name, output in self.outputs.items():
            known = set(output.findings)
            output.hold(first[name], masked[name], *by_poison if built.launcher else by_chance)
            if built.launcher and "repeat" not in known and "uninitialised" in output.findings.keys() - known:
                output.advise(
                    "uninitialised", why_unset(built.launcher, group, name, first[name], masked[name])
                )
            if group != output.group:
                sizes = f"{spell_extent(output.group)} and {spell_extent(group)}"
                sentence = f"the bytes change with the group size: groups of {sizes} differ"
                output.hold(output.values, first[name], "group-size", sentence)
        if built.launcher and len(self.groups) == 1 and not all(o.findings for o in self.outputs.values()):
            for extreme, why in over_extremes(built.launcher, group, first, over_other):
                self._rule_out_chance(first, extreme.outputs, extreme, plain)
                for name in names_differing(first, extreme.outputs):
                    if not (output := self.outputs[name]).findings:
                        output.hold(first[name], extreme.outputs[name], *by_poison)
                        output.advise("uninitialised", why(name))

    def _rule_out_chance(self, first: Outputs, other: Outputs, *sides: Side) -> None:
        """Repeats the sides if an output differs that is not yet known to change from run to run."""
        if failing := [n for n in names_differing(first, other) if "repeat" not in self.outputs[n].findings]:
            rule_out_chance(self.outputs, self.backend.device, *sides, failing=failing)

    def _shape_of(self, group: Extent, values: Array, given: Extent) -> Extent:
        """Gives the shape that the user gave, or that of the threads if each has one element."""
        if len(given) > 1 and prod(given) == len(values):
            return (prod(given[:-1]), given[-1])
        threads = self._request.threads_at(group)
        return threads[::-1] if prod(threads) == len(values) > 1 else values.shape

    def _note_padding(self, launcher: Launcher) -> None:
        for name, output in self.outputs.items():
            if spelled := launcher.padded_type(name):
                note = f"a {spelled} takes the room of four, so the padding of {name!r} is not compared"
                self.cautions.append(Caution("padding", note, self.backend.id))
                if self._request.baseline:
                    as_is = launcher.launch_as_is(launcher.laid(output.group), POISON)
                    output.digest_with_padding = digest_of(as_is[name])

    def _check_written(self, launcher: Launcher, name: str) -> None:
        """Reports unwritten elements, unless the buffer has one for each group and is sized for the most."""
        output, by_group = self.outputs[name], self._written[name]
        is_open = "group-size" in output.findings or not all(each.all() for each in by_group.values())
        counts = {group: np.count_nonzero(written) for group, written in by_group.items()}
        sized = [g for g in by_group if is_open and has_one_for_each_group(launcher, g, name, by_group[g])]
        if "group-size" in output.findings and len(sized) == len(counts) and len(set(counts.values())) > 1:
            listed = " and ".join(map(str, counts.values()))
            output.advise(
                "group-size",
                f"the kernel writes one element for each group, here {listed} "
                "of them: fix the group size, or give each element a fixed share of the input",
            )
        for group, written in by_group.items():
            if written.all():
                continue
            count = f"{np.count_nonzero(~written):,} of {len(written):,}"
            message = f"in groups of {spell_extent(group)}, {count} of {name!r} are never written"
            message += f" ({spell_positions(~written)})"
            if group in sized:
                note = f"{message}: it has one element for each group, and the rest is not to be read"
                self.cautions.append(Caution("unwritten", note, self.backend.id))
                continue
            remedy = as_padding(launcher, name, ~written.repeat(output.values.itemsize))
            remedy = (
                remedy
                or "they would hold whatever lay there. Shorten the buffer, or give it contents as inout"
            )
            self.outcomes.append(
                ("written", name, Errored(reason="unwritten", message=f"{message}; {remedy}"))
            )
            return

    def _judge(self, name: str, output: Output) -> None:
        self._judged.add(name)
        if causes := [cause for cause in _CAUSES if cause in output.findings]:
            self.outcomes.append(("determinism", name, output.findings[causes[0]]))
            return
        if not (output.was_repeated and output.written.any()):
            return
        if not self._has_effect:
            message = (
                "no output changes, so nothing was shown; check the sizes, the scalars and the first contents"
            )
            self.outcomes.append(("determinism", name, Undecided(reason="no-effect", message=message)))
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

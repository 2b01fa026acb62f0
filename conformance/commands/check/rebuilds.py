"""Other builds of a kernel, which differ in what should not matter or in how strict they are."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.interface import Backend
from conformance.backends.opencl.variants import UNOPTIMISED
from conformance.backends.source import Source
from conformance.commands.check.chance import Launch, Side, lapses, rule_out_chance
from conformance.commands.check.differences import Outputs, differ, names_differing, spell_distance
from conformance.commands.check.reading import code_of
from conformance.commands.check.rewrites import (
    mirrored,
    with_conversions_marked,
    with_strict_pragmas,
    with_variables_set,
)
from conformance.commands.check.seen import OTHER_POISON, POISON, Output, Seen
from conformance.commands.check.subjects import Built, SourceSubject, Subject
from conformance.report.outcomes import Errored
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, Unsupported

CONVERSION = "conversion"

_MOST_SUSPECTS = 8  # that are tried one by one, to name the line
_UNSET = "with what its variables held before they were set"
_MARKS = (85, 42)  # that stand in for a conversion's result where the language gives none
_OUT_OF_RANGE = "to {0}, and each device gives what it likes for that; use convert_{0}_sat, or clamp it first"
_LOOSENINGS = {"fma": "contraction", "ftz": "flushing of subnormals", "fast-math": "fast-math"}


_Vary = Callable[[Source], Source]


def steady_outputs(seen: Seen) -> dict[str, Output]:
    """Gives the outputs whose bytes stay put at one group size."""
    return {name: each for name, each in seen.outputs.items() if not each.findings.keys() - {"group-size"}}


def is_steady(seen: Seen, *, but_for: str = "") -> bool:
    """Says whether the bytes stay put and no check met an error. If not, another build would show nothing."""
    unsteady = len(steady_outputs(seen)) < len(seen.outputs)
    errors = [
        check for check, _, outcome in seen.outcomes if isinstance(outcome, Errored) and check != but_for
    ]
    return bool(seen.outputs) and not unsteady and not errors


class Rebuilds:
    """Adds to what the plain runs on one backend have shown."""

    def __init__(self, seen: Seen, subject: Subject, backend: Backend) -> None:
        self._seen, self._subject, self._backend = seen, subject, backend
        sources = dict.fromkeys(subject.sources if isinstance(subject, SourceSubject) else ())
        self._sources = [source for source in sources if source.language == "opencl"]
        self._outputs = seen.outputs  # that other builds are held to

    def disturb(self) -> None:
        """Tries each output that has no fault yet, since another's fault may be excluded or known."""
        has_variables = any(code_of(source).variables for source in self._sources)
        if has_variables and self._has_run and not is_steady(self._seen):
            with suppress(DeviceError):  # a fault is known, and only its cause is sought
                self._blame_unset_variables()
        for disturbance in [self._run_with_variables_set] * has_variables + [self._run_mirrored]:
            self._outputs = steady_outputs(self._seen)
            if self._outputs and self._has_run:
                disturbance()

    @property
    def _has_run(self) -> bool:
        errors = {check for check, _, outcome in self._seen.outcomes if isinstance(outcome, Errored)}
        return bool(self._seen.outputs) and errors <= {"written"}

    def loosen(self) -> None:
        if is_steady(self._seen):
            self._seen.cautions += [*self._loosened(), *self._pragmas(), *self._conversions()]

    @property
    def _plain(self) -> Outputs:
        return {name: output.values for name, output in self._outputs.items()}

    def _run(self, vary: _Vary) -> Outputs:
        return self._build(vary)()

    def _build(self, vary: _Vary) -> Launch:
        assert isinstance(self._subject, SourceSubject)
        return partial(self._launch, self._subject.build(self._backend, vary))

    def _launch(self, built: Built) -> Outputs:
        """Gives each output from the first group size at which it is not that of the plain build."""
        first, *others = self._seen.groups
        found = {name: values for name, values in built.run(first, POISON).items() if name in self._outputs}
        for group in others:
            alike = [
                name
                for name, output in self._outputs.items()
                if not (output.findings or differ(output.values, found[name]).any())
            ]
            with suppress(Unsupported):  # this build may need more room than the plain one
                later = built.run(group, POISON) if alike else {}
                found |= {name: later[name] for name in alike}
        return found

    def _disturbed(self, vary: _Vary, cause: str, how: str) -> Outputs | None:
        """Runs another build, which differs in what should not matter. If it gives nothing, says why."""
        try:
            return self._run(vary)
        except DeviceError as error:
            message = f"{how}, it gave no result: {error}"
            # In another order a kernel may wait for a group that has not run, which is no fault of its bytes.
            is_excused = error.reason == "build-failed" or (cause, error.reason) == ("order", "hang")
            if is_excused or isinstance(error, Unsupported):
                self._seen.cautions.append(Caution(cause, message, self._backend.id))
            else:
                fault = Errored(reason=error.reason, diagnosis=cause, message=message)
                self._seen.outcomes.append(("determinism", "", fault))
            return None

    def _run_with_variables_set(self) -> None:
        """Holds such builds to each other, since a driver may pick another `sin` than for the plain one."""

        def run(byte: int) -> Outputs | None:
            return self._disturbed(partial(with_variables_set, byte=byte), "uninitialised", _UNSET)

        byte, first = OTHER_POISON, run(POISON)
        other = first and run(byte)
        if first and other and not names_differing(first, other) and names_differing(first, self._plain):
            other = run(byte := 0)  # as a flag, each poison is true
        if not (first and other and names_differing(first, other)):
            return
        sides = [
            Side(outputs, partial(self._build, partial(with_variables_set, byte=own)))
            for outputs, own in ((first, POISON), (other, byte))
        ]
        with suppress(DeviceError):  # the difference stands, and only its cause is sought
            rule_out_chance(self._outputs, self._backend.device, *sides)
        self._outputs = steady_outputs(self._seen)
        first = {name: first[name] for name in self._outputs}
        if names_differing(first, other) and self._shows_unoptimised(byte):
            self._report_unset(first, other, byte)

    def _blame_unset_variables(self) -> None:
        """An unset variable may change from run to run, or make a compiler drop the store of it."""

        def build(byte: int) -> Launch:
            assert isinstance(self._subject, SourceSubject)
            built = self._subject.build(self._backend, partial(with_variables_set, byte=byte))
            return partial(built.run, self._seen.groups[0], POISON)

        sides = [Side(build(byte)(), partial(build, byte)) for byte in (POISON, OTHER_POISON)]
        first, other = (side.outputs for side in sides)
        if not names_differing(first, other) or any(lapses(self._backend.device, *sides)):
            return
        if not self._shows_unoptimised(OTHER_POISON):
            return
        for name, output in self._seen.outputs.items():
            if (changed := differ(first[name], other[name])).any():
                output.findings.pop("repeat", None)
                if changed[~output.written].all():
                    self._seen.outcomes[:] = [o for o in self._seen.outcomes if o[:2] != ("written", name)]
        self._report_unset(first, other, OTHER_POISON)

    def _shows_unoptimised(self, byte: int) -> bool:
        """Says whether unset variables matter with no optimiser too. If not, it is the optimiser's doing."""

        def run(own: int) -> Outputs:
            return self._run(lambda source: with_variables_set(source, own)._replace(loosen=(UNOPTIMISED,)))

        try:
            return bool(names_differing(run(POISON), run(byte)))
        except DeviceError:
            return True

    def _report_unset(self, first: Outputs, other: Outputs, byte: int) -> None:
        lines = "\n".join(self._unset_variables(first, byte))
        for name, output in self._outputs.items():
            output.hold(first[name], other[name], "uninitialised", f"the bytes change {_UNSET}")
            if lines and differ(first[name], other[name]).any():
                output.advise("uninitialised", lines)

    def _unset_variables(self, first: Outputs, byte: int) -> Iterator[str]:
        variables = dict.fromkeys(each for source in self._sources for each in code_of(source).variables)
        for variable in list(variables)[:_MOST_SUSPECTS]:
            vary = partial(with_variables_set, byte=POISON, others={variable: byte})
            with suppress(DeviceError):  # the fault is known, and only its line is sought
                if len(variables) == 1 or names_differing(first, self._run(vary)):
                    fault = "ends without a return" if variable.result_type else "is read before it is set"
                    yield f"{variable.declaration.place}: {variable.name} {fault}"

    def _run_mirrored(self) -> None:
        """Runs the threads in the opposite order. A CPU driver may take one order every time."""
        if not any(code.has_atomics or not code.is_whole for code in map(code_of, self._sources)):
            return  # then only a race could show the order
        how = "when the threads run in the opposite order"
        if outputs := self._disturbed(mirrored, "order", how):
            for name, output in self._outputs.items():
                output.hold(output.values, outputs[name], "order", f"the bytes change {how}")
                if "order" in output.findings and (lines := "\n".join(self._atomics())):
                    output.advise("order", lines)

    def _atomics(self) -> list[str]:
        """Names the atomics that may tell a thread its turn. Those on floats have warnings of their own."""
        calls = [call for source in self._sources for call in code_of(source).calls]
        lines = dict.fromkeys(
            f"{call.at.place}: {call.name} takes the threads in an order that timing decides"
            for call in calls
            if call.name.startswith("atom") and not call.is_of_floats
        )
        return list(lines)[:_MOST_SUSPECTS]

    def _changes(self, outputs: Outputs) -> str:
        return "; ".join(
            f"{name!r} changes {spell_distance(output.values, outputs[name], output.type)}"
            for name, output in self._seen.outputs.items()
            if differ(output.values, outputs[name]).any()
        )

    def _pragmas(self) -> Iterator[Caution]:
        """Warns of pragmas that turn contraction back on, if the bytes are others without them."""
        places = dict.fromkeys(
            place for source in self._sources for place, _ in code_of(source).loose_pragmas
        )
        try:
            if not (changes := places and self._changes(self._run(with_strict_pragmas))):
                return
            message = f"the pragma lets the driver contract, and without it {changes}; write fma() instead"
        except DeviceError as error:
            message = f"the pragma lets the driver contract, and without it there was no result: {error}"
        yield from (Caution("fma", message, self._backend.id, place) for place in places)

    def _conversions(self) -> Iterator[Caution]:
        """Warns of each conversion whose operand is out of range, if that reaches an output."""
        every = dict.fromkeys(each for source in self._sources for each in code_of(source).conversions)
        sure, unsure = [], [each for each in every if each.is_in_macro]
        suspects = [each for each in every if not each.is_in_macro]

        def run(mark: int, chosen: object = None) -> Outputs:
            marks = {each: mark if chosen in (None, each) else _MARKS[0] for each in suspects}
            return self._run(partial(with_conversions_marked, marks=marks))

        try:
            first = run(_MARKS[0]) if suspects else self._plain
            if names_differing(first, self._plain) and names_differing(first, run(_MARKS[1])):
                tried = suspects[:_MOST_SUSPECTS]
                sure = [
                    each
                    for each in tried
                    if len(suspects) == 1 or names_differing(first, run(_MARKS[1], each))
                ]
                unsure += suspects[_MOST_SUSPECTS:]
        except DeviceError:  # as when the result is an index
            unsure += suspects
        for each in sure:
            message = f"a float that does not fit is converted {_OUT_OF_RANGE.format(each.target)}"
            yield Caution(CONVERSION, message, self._backend.id, each.operand.place)
        for each in unsure:
            message = f"a float that may not fit is converted {_OUT_OF_RANGE.format(each.target)}"
            yield Caution(CONVERSION, message, place=each.operand.place)

    def _loosened(self) -> Iterator[Caution]:
        if not isinstance(self._subject, SourceSubject):
            return
        for loosening, what in _LOOSENINGS.items():
            try:
                changes = self._changes(self._run(partial(Source._replace, loosen=(loosening,))))
            except DeviceError as error:
                yield Caution(loosening, f"built with {what}, it gave no result: {error}", self._backend.id)
                continue
            if changes:
                remedy = LANGUAGES[self._subject.source.language].strict_builds[loosening]
                message = f"the result depends on {what}: {changes}; {remedy}"
                yield Caution(loosening, message, self._backend.id)

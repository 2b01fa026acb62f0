"""Other builds of a kernel, which differ in what should not matter or in how strict they are."""

from collections.abc import Callable, Iterator
from functools import partial

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.interface import Backend
from conformance.backends.source import Source
from conformance.commands.check.differences import differ, spell_distance
from conformance.commands.check.lint import order_may_show
from conformance.commands.check.local_arrays import with_local_variables_set
from conformance.commands.check.seen import OTHER_POISON, POISON, Seen
from conformance.commands.check.subjects import Built, SourceSubject, Subject
from conformance.report.outcomes import Errored
from conformance.report.results import Caution
from conformance.support.errors import DeviceError, Unsupported

_LOOSENINGS = {"fma": "contraction", "ftz": "flushing of subnormals", "fast-math": "fast-math"}


class Rebuilds:
    """Adds to what the plain runs on one backend have shown."""

    def __init__(self, seen: Seen, subject: Subject, backend: Backend) -> None:
        self._seen, self._subject, self._backend = seen, subject, backend

    def disturb(self) -> None:
        if self._is_steady():
            self._run_with_local_variables_set()
        if self._is_steady():
            self._run_mirrored()

    def loosen(self) -> None:
        if self._is_steady():
            self._seen.cautions += self._loosened()

    def _is_steady(self) -> bool:
        """Says whether the bytes stay put. If they do not, another build would show nothing."""
        unsteady = any(output.findings.keys() - {"group-size"} for output in self._seen.outputs.values())
        return (
            bool(self._seen.outputs)
            and not unsteady
            and not any(isinstance(o, Errored) for *_, o in self._seen.outcomes)
        )

    def _run_with_local_variables_set(self) -> None:
        subject = self._subject
        if not (isinstance(subject, SourceSubject) and subject.source.language == "opencl"):
            return
        for byte in (POISON, OTHER_POISON):

            def vary(source: Source, byte: int = byte) -> Source:
                return source._replace(text=with_local_variables_set(source.text, byte))

            if any(vary(source) != source for source in subject.sources) and self._is_steady():
                how = "with its local variables set beforehand"
                self._hold_to(partial(subject.build, self._backend, vary), "uninitialised", how)

    def _hold_to(self, build: Callable[[], Built], cause: str, how: str) -> None:
        """Holds the outputs to those of another build, which differs in what should not matter."""
        built = None
        try:
            outputs = (built := build()).run(self._seen.groups[0], POISON)
        except DeviceError as error:
            message = f"{how}, it gave no result: {error}"
            # In another order a kernel may wait for a group that has not run, which is no fault of its bytes.
            if built and not isinstance(error, Unsupported) and (cause, error.reason) != ("order", "hang"):
                self._seen.outcomes.append(
                    ("determinism", "", Errored(reason=error.reason, diagnosis=cause, message=message))
                )
            else:
                self._seen.cautions.append(Caution(cause, message, self._backend.id))
            return
        for name, output in self._seen.outputs.items():
            output.hold(output.values, outputs[name], cause, f"the bytes change {how}")

    def _run_mirrored(self) -> None:
        """Runs the threads in the opposite order. A CPU driver may take one order every time."""
        subject = self._subject
        if isinstance(subject, SourceSubject) and order_may_show(subject.source):
            how = "when the threads run in the opposite order"
            self._hold_to(
                partial(subject.build, self._backend, lambda s: s._replace(mirrored=True)), "order", how
            )

    def _loosened(self) -> Iterator[Caution]:
        subject = self._subject
        if not isinstance(subject, SourceSubject):
            return
        for loosening, what in _LOOSENINGS.items():
            try:
                outputs = subject.build(self._backend, partial(Source._replace, loosen=(loosening,))).run(
                    self._seen.groups[0], POISON
                )
            except DeviceError as error:
                yield Caution(loosening, f"built with {what}, it gave no result: {error}", self._backend.id)
                continue
            changes = [
                f"{name!r} changes {spell_distance(output.values, outputs[name], output.type)}"
                for name, output in self._seen.outputs.items()
                if differ(output.values, outputs[name]).any()
            ]
            if changes:
                remedy = LANGUAGES[subject.source.language].strict_builds[loosening]
                message = f"the result depends on {what}: {'; '.join(changes)}; {remedy}"
                yield Caution(loosening, message, self._backend.id)

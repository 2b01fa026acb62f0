"""The tasks of `fuzz`, and the results that come of them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, cast

import msgspec

from conformance import __version__
from conformance.backends.interface import Backend, Described, Missing
from conformance.backends.reference.interpreter import Reference
from conformance.backends.selection import Selection
from conformance.commands.fuzz.cases import ops_in
from conformance.commands.fuzz.census import Census
from conformance.commands.fuzz.findings import Finding, examine
from conformance.commands.fuzz.request import OPTIMISER_SETTINGS, FuzzRequest
from conformance.commands.fuzz.running import Failure, Tried, try_programs
from conformance.corpus.stored import dump_case
from conformance.engine.executor import LOST
from conformance.engine.plan import Plan, Progress, Runs
from conformance.engine.request import Request
from conformance.engine.task import Bundle, Task
from conformance.ops.digest import digest_of_digests
from conformance.report.outcomes import Errored, Outcome, Passed, Undecided, result_of
from conformance.report.results import Result
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError, UsageError
from conformance.support.files import check_writable, write_atomically

_PROGRAMS_IN_A_TASK = 34  # two kernels of plain programs, and one of those with barriers
_NUMBERS_LISTED = 8
_OPS_NAMED = 5
_SECONDS_FOR_A_PROGRAM, _SECONDS_TO_SHRINK = 0.1, 5
_UNOPTIMISED = " unoptimised"
# The reference compiles nothing, and `ptx` runs the same PTX at either setting.
_WITHOUT_AN_OPTIMISER = ("reference", "ptx")


@dataclass
class _Sum:
    """One backend's answers, added up in the order of the programs."""

    census: Census = field(default_factory=Census)
    passed: Counter[int] = field(default_factory=Counter)  # by group size, as are the digests
    digests: dict[int, list[str]] = field(default_factory=dict)
    unsupported: Counter[tuple[int, str, str]] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)
    error: DeviceError | None = None

    def add(self, tried: Tried | DeviceError) -> None:
        if isinstance(tried, DeviceError):
            self.error = tried
            return
        self.census.absorb(tried.census)
        self.unsupported += tried.unsupported
        self.failures += tried.failures
        for size, each in tried.digests.items():
            self.passed[size] += len(each)
            self.digests.setdefault(size, []).append(digest_of_digests([each[n] for n in sorted(each)]))


@dataclass
class _Build:
    """A backend at one setting of its optimiser. That is None where the setting changes nothing."""

    backend: Described
    optimised: bool | None
    opened_as: str  # its name in a task

    def __post_init__(self) -> None:
        backend = self.backend
        self.id = backend.id + _UNOPTIMISED * (self.optimised is False)
        self.selector, self.device, self.libraries = backend.selector, backend.device, backend.libraries
        self.language_name = backend.language_name


def _listed(failures: list[Failure]) -> str:
    numbers = sorted({failure.number for failure in failures})
    return ", ".join(map(str, numbers[:_NUMBERS_LISTED])) + ", ..." * (len(numbers) > _NUMBERS_LISTED)


class FuzzPlan(Plan):
    """A task's `part` is a range of programs to try, or the failures to shrink."""

    request: FuzzRequest
    check_names = ("fuzz",)
    needs_a_device = True
    selecting_settings = ("backends",)

    def __init__(self, request: FuzzRequest) -> None:
        super().__init__(request)
        if request.save:
            try:
                request.save.mkdir(parents=True, exist_ok=True)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                raise UsageError(f"--save {request.save}: cannot be made a folder: {cause}") from None
            check_writable(request.save / "case.json")
        numbers = request.numbers
        self._ranges = [
            numbers[at : at + _PROGRAMS_IN_A_TASK] for at in range(0, len(numbers), _PROGRAMS_IN_A_TASK)
        ]

    def _open_at(self, executor: Runs, selectors: Sequence[str], optimise: bool) -> Selection[_Build]:
        options, suffix = (
            replace(self.request.options, optimise=optimise, cache=False),
            _UNOPTIMISED * (not optimise),
        )
        if selectors is not self.request.backends and not any(s.startswith("opencl") for s in selectors):
            options = replace(options, icds=())
        found = executor.open(selectors, options, suffix)
        builds = [
            _Build(
                b, None if b.selector.partition(":")[0] in _WITHOUT_AN_OPTIMISER else optimise, b.id + suffix
            )
            for b in found.backends
        ]
        return Selection(builds, found.missing, found.named)

    def open(self, executor: Runs) -> Selection[Described]:
        """Opens each device at each setting. One that answers once and not twice has failed, named or not."""
        first, *others = OPTIMISER_SETTINGS[self.request.optimiser]
        selection = self._open_at(executor, self.request.backends, first)
        compiling = {b.backend.id: b.selector for b in selection.backends if b.optimised is not None}
        again = tuple(dict.fromkeys(compiling.values()))
        for optimise in others if again else ():
            found = self._open_at(executor, again, optimise)
            selection.backends += found.backends
            selection.missing += [
                msgspec.structs.replace(absent, broken=absent.backend in again, optional=False)
                for absent in found.missing
                if absent.backend in again or absent.reason == LOST
            ]
            gone = compiling.keys() - {build.backend.id for build in found.backends}
            selection.missing += [
                Missing(name, "no-device", "it did not open with its optimiser off", broken=True)
                for name in sorted(gone - {absent.backend for absent in selection.missing})
            ]
        return cast(Selection[Described], selection)

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        """Bundles each range of programs for all the backends, which then share the reference's work."""
        builds = cast(Sequence[_Build], backends)
        return [
            Bundle(
                tuple(
                    Task("fuzz", f"programs from {numbers.start}", build.opened_as, numbers)
                    for build in builds
                ),
                _SECONDS_FOR_A_PROGRAM * len(numbers) * len(builds),
            )
            for numbers in self._ranges
            if builds
        ]

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        for task in tasks:
            yield (try_programs if task.check == "fuzz" else examine)(
                backends[task.backend], task.part, self.request
            )

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        """Tries the programs, and then shrinks each backend's failures. Progress is counted in programs."""
        tasks, done, totals = (
            [task for bundle in bundles for task in bundle.tasks],
            Counter[str](),
            Counter[str](),
        )
        for task in tasks:
            totals[task.backend] += len(task.part)

        def count(task: Task, _: object) -> None:
            done[task.backend] += len(task.part)
            progress(task.backend, done[task.backend], totals[task.backend])

        answers, sums = executor.run(bundles, count), list[tuple[_Build, _Sum, Task]]()
        for build in cast(list[_Build], selection.backends):
            total, name = _Sum(), build.opened_as
            for task in (task for task in tasks if task.backend == name and task in answers):
                total.add(answers[task])
            sums.append((build, total, Task("shrink", "failures", name, total.failures)))
        shrunk = executor.run(
            [Bundle((task,), _SECONDS_TO_SHRINK, task.backend) for *_, task in sums if task.part]
        )
        findings = Findings(
            [r for build, total, task in sums for r in self._results(build, total, shrunk.get(task))]
        )
        census = max(
            (total.census for _, total, _ in sums), key=lambda census: census.programs, default=Census()
        )
        if census.programs:
            findings.measures = census.measures(tuple(op.id for op in self.request.vocabulary))
            findings.measures["hypothesis"] = version("hypothesis")
        return findings

    def _results(
        self, build: _Build, total: _Sum, shrunk: list[Finding] | DeviceError | None
    ) -> Iterator[Result]:
        if total.failures and shrunk is None:  # after a signal
            shrunk = examine(Reference(), total.failures, self.request)
        if isinstance(shrunk, list):
            yield from (self._result_of(build, finding, total.census.programs) for finding in shrunk)
        if error := shrunk if isinstance(shrunk, DeviceError) else total.error:
            note = f"; program(s) {_listed(total.failures)} had failed, and are not shrunk" * (
                error is shrunk
            )
            yield self._result(build, (), Errored(reason=error.reason, message=error.message + note))
        for size, digests in total.digests.items():
            if total.passed[size]:
                yield self._result(
                    build, (size,), Passed(cases=total.passed[size], digest=digest_of_digests(digests))
                )
        for (size, reason, message), count in total.unsupported.items():
            yield self._result(
                build, (size,), Undecided(reason=reason, message=f"{count:,} programs did not run: {message}")
            )

    def _result(
        self, build: _Build, sizes: tuple[int, ...], outcome: Outcome, op: str = "", **labels: Any
    ) -> Result:
        setting = {True: ["optimiser on"], False: ["optimiser off"], None: []}[build.optimised]
        subject = "; ".join([f"groups of {', '.join(map(str, sizes))}"] * bool(sizes) + setting)
        return result_of(
            outcome, "fuzz", build.backend.id, op, "reference", subject=subject or None, **labels
        )

    def _result_of(self, build: _Build, finding: Finding, programs: int) -> Result:
        request, first = self.request, finding.failures[0]
        ops = [op.id for op in ops_in(finding.sample.program)]
        neighbours = self._ranges[(first.number - request.first) // _PROGRAMS_IN_A_TASK]
        again = neighbours if finding.note else range(first.number, first.number + 1)
        narrow = replace(
            request.for_backend(build.backend.selector),
            first=again.start,
            programs=len(again),
            group_sizes=(first.group_size,),
            optimiser="off" if build.optimised is False else "on",
        )
        extent = f"{len(ops)} op(s) on {finding.sample.launch.threads} thread(s)"
        extent += f", from program(s) {_listed(finding.failures)}"
        message = "; ".join(filter(None, [finding.outcome.message, finding.note, extent]))
        reproduce = narrow.command_line()
        if request.save:
            try:
                reproduce = _save(build, finding, narrow, message)
            except UsageError as error:  # a full disk must not cost the finding too
                message += f"; not saved: {error}"
        names, failed = list(dict.fromkeys(ops)), len({failure.number for failure in finding.failures})
        return self._result(
            build,
            tuple(dict.fromkeys(failure.group_size for failure in finding.failures)),
            replace(finding.outcome, cases=programs, mismatches=failed, message=message),
            " ".join(names) if len(names) <= _OPS_NAMED else "",
            reproduce=reproduce,
        )

    def keys_of_task(self, task: Task) -> set[Hashable]:
        return {task.backend.removesuffix(_UNOPTIMISED)}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {result.backend}


def _save(build: _Build, finding: Finding, narrow: FuzzRequest, message: str) -> str:
    """Saves a case, and gives the command that replays it. Its contents name it, and its first note stays."""
    assert narrow.save
    device, sample = build.backend.device, finding.sample
    note = (
        f"Found by conformance {__version__}, Hypothesis {version('hypothesis')}, seed {narrow.seed}, "
        f"on {build.backend.id}: {device.name}, {device.driver}, flags [{' '.join(device.flags)}]. "
        f"Command: {narrow.command_line()} . Fault: {message}"
    )
    name = digest_of_digests([dump_case(sample.stored()).decode()])[:12]
    path = narrow.save / f"{finding.outcome.reason or finding.outcome.diagnosis}-{name}.json"
    if not path.exists():
        write_atomically(path, dump_case(sample.stored(note)))
    options = replace(narrow.options, optimise=build.optimised is not False)
    return Request("replay", narrow.backends, paths=(path,), options=options).command_line()

"""The tasks of `builtins`: each function on each type, at every width, a few to a kernel."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from conformance.backends.interface import Backend, Described, Device
from conformance.backends.selection import Selection
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.builtins.cases import cases_for
from conformance.commands.builtins.function import Builtin, Operands, Profile, profile_of
from conformance.commands.builtins.judging import Expectation, breaches, judge
from conformance.commands.builtins.kernels import SPELLINGS, Arm, arms_of
from conformance.commands.builtins.request import BuiltinsRequest
from conformance.commands.builtins.running import Ran, Work, run_arms
from conformance.commands.builtins.table import builtins_of, select_ids
from conformance.engine.plan import Plan, Progress, Runs, counting_tasks, open_real_devices
from conformance.engine.task import Bundle, Task
from conformance.ops.oracles.host import require_ieee_host
from conformance.report.outcomes import Failed, Outcome, no_answer, result_of, with_cause
from conformance.report.results import Caution, Result
from conformance.report.safety import CHECK
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError

_ONLY_IN_A_PACK = "the call is right in a kernel of its own, but not in one that holds other calls too"
# By family: the functions that share a kernel, and a guess at the seconds that one of them takes.
_PACKS = defaultdict(lambda: (16, 0.1), math=(4, 0.5), conversion=(30, 0.05))


def rows_for(name: str, language: str, device: Device) -> list[Builtin]:
    """Gives the rows of an id that a device must have."""
    return [row for row in builtins_of(language).get(name, ()) if not any(row.lacked_by(device))]


def _kernel_of(arm: Arm) -> Hashable:
    """Gives a key that the arms of a pack share if they may share a kernel.

    Calls from memory are kept from the rest, so that a fault in folding literals cannot spoil them. A scalar
    one is alone, as in a user's kernel: a CPU's compiler then calls a vector function for a whole group, and
    it does so only if it can for everything in the kernel.
    """
    if arm.form == "memory" and arm.width == 1 and arm.builtin.language == "opencl":
        return arm.builtin
    return arm.form == "memory"


def _is_wrong(row: Expectation, arm: Arm, answer: Ran | DeviceError) -> bool:
    return not isinstance(answer, DeviceError) and any(breaches(row, arm, answer))


def _is_right_alone(row: Expectation, arm: Arm, backend: WorkerBackend) -> bool:
    (answer,) = run_arms([(arm, row.operands)], backend, False)
    return not isinstance(answer, DeviceError) and not _is_wrong(row, arm, answer)


class BuiltinsPlan(Plan):
    """A task is one id on one backend, and its `part` is that backend's language."""

    request: BuiltinsRequest
    check_names = (CHECK,)
    needs_a_device = True
    selecting_settings = (*Plan.selecting_settings, "functions")

    def __init__(self, request: BuiltinsRequest) -> None:
        super().__init__(request)
        self.ids = select_ids(list(SPELLINGS), request.functions, request.narrowing.exclude)

    def open(self, executor: Runs) -> Selection[Described]:
        return open_real_devices(executor, self.request)

    def _widths(self, row: Builtin) -> list[int]:
        return [width for width in row.widths if width in (self.request.widths or row.widths)]

    def _takes(self, name: str, backend: Described) -> bool:
        return any(self._widths(row) for row in rows_for(name, backend.language_name, backend.device))

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        """Packs functions that need the same of a device, so that the packs do not depend on the devices."""
        kinds: dict[tuple[str, ...], list[str]] = {}
        for language in SPELLINGS:
            for name in filter(builtins_of(language).__contains__, self.ids):
                row = builtins_of(language)[name][0]
                optional = sorted(t.name for t in row.computed_types if t.width == 64 or t.kind == "half")
                kinds.setdefault(
                    (language, row.family, row.operands[0].name, row.since, *optional), []
                ).append(name)
        bundles = []
        for (language, family, *_), names in kinds.items():
            size, seconds = _PACKS[family]
            speakers = [backend for backend in backends if backend.language_name == language]
            for start in range(0, len(names), size):
                pack = names[start : start + size]
                tasks = [Task(CHECK, x, b.id, language) for b in speakers for x in pack if self._takes(x, b)]
                bundles += [Bundle(tuple(tasks), seconds * len(tasks), f"{language} {pack[0]}")] * bool(tasks)
        return bundles

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Any]:
        require_ieee_host()

        @cache
        def operands_of(row: Builtin) -> Operands:
            return cases_for(row, self.request.seed, self.request.count)

        @cache  # backends of one profile share it
        def expected(row: Builtin, profile: Profile) -> Expectation:
            return Expectation(row, operands_of(row), profile)

        for name in dict.fromkeys(task.backend for task in tasks):
            backend, own = backends[name], [task for task in tasks if task.backend == name]
            assert isinstance(backend, WorkerBackend)
            profile = profile_of(backend.device, own[0].part)
            rows = [expected(row, profile) for t in own for row in rows_for(t.target, t.part, backend.device)]
            results = list(self._results(rows, backend))
            yield from ([r for r in results if r.op == task.target] for task in own)

    def _results(self, rows: Sequence[Expectation], backend: WorkerBackend) -> Iterator[Result]:
        count = self.request.count
        calls = [
            (row, arms_of(row.builtin, width, count)) for row in rows for width in self._widths(row.builtin)
        ]
        kernels: dict[Hashable, list[Work]] = {}
        for row, arms in calls:
            for arm in arms:
                kernels.setdefault(_kernel_of(arm), []).append((arm, row.operands))
        answers: dict[int, Ran | DeviceError] = {}
        for whole in sorted(kernels.values(), key=lambda work: work[0][0].form != "memory"):
            work = [(arm, operands) for arm, operands in whole if id(arm) not in answers]
            ran = run_arms(work, backend, self.request.options.cache)
            answers.update(zip((id(arm) for arm, _ in work), ran, strict=True))
            for _, (usual, *others) in calls:  # a hang is not waited for again in each form of the call
                if isinstance(error := answers.get(id(usual)), DeviceError) and error.reason == "hang":
                    answers |= dict.fromkeys(map(id, others), error)
        for row, arms in calls:
            outcome, canonical_digest = judge(row, arms, own := [answers[id(arm)] for arm in arms])
            if type(outcome) is Failed:
                wrong = [arm for arm, answer in zip(arms, own, strict=True) if _is_wrong(row, arm, answer)]
                if all(
                    len(kernels[_kernel_of(arm)]) > 1 and _is_right_alone(row, arm, backend) for arm in wrong
                ):
                    outcome = with_cause(outcome, "shared-kernel", _ONLY_IN_A_PACK)
            yield self._result(outcome, row.builtin, arms[0].width, backend, canonical_digest)

    def _result(
        self,
        outcome: Outcome,
        row: Builtin,
        width: int,
        backend: Described,
        canonical_digest: str | None = None,
    ) -> Result:
        labels: dict[str, Any] = {"subject": row.overload or None, "vector_width": width}
        if canonical_digest != getattr(outcome, "digest", None):
            labels["canonical_digest"] = canonical_digest
        if outcome.status != "pass":
            alone = replace(self.request.for_ops(), functions=(row.id,), widths=(width,))
            labels["reproduce"] = alone.for_backend(backend.selector).command_line()
        oracle = row.rule(profile_of(backend.device, row.language)).oracle
        return result_of(outcome, CHECK, backend.id, row.id, oracle, **labels)

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        count = counting_tasks(bundles, progress)
        answers = {(task.backend, task.target): x for task, x in executor.run(bundles, count).items()}
        findings = Findings()
        for backend in selection.backends:
            for name in self.ids:
                if isinstance(answer := answers.get((backend.id, name), []), DeviceError):
                    rows = rows_for(name, backend.language_name, backend.device)
                    answer = [
                        self._result(no_answer(answer), r, w, backend) for r in rows for w in self._widths(r)
                    ]
                findings.results += answer
            self._account_for(backend, findings)
        return findings

    def _account_for(self, backend: Described, findings: Findings) -> None:
        """Says what a device does not offer. If that is all that one --function names, there is no pass."""
        if (language := backend.language_name) not in SPELLINGS:
            findings.unchecked.append(
                f"{backend.id} builds neither OpenCL C nor CUDA C, so it has no built-ins"
            )
            return
        rows = [builtins_of(language)[name][0] for name in self.ids if name in builtins_of(language)]
        for part, count in Counter(next(row.lacked_by(backend.device), "") for row in rows).items():
            if part:
                message = f"{count:,} built-ins were left out, since the device does not offer {part}"
                findings.warnings.append(Caution("not-offered", message, backend.id))
        for glob in self.request.functions:
            if not any(self._takes(name, backend) for name in select_ids(list(SPELLINGS), [glob])):
                findings.unchecked.append(f"{backend.id} has no built-in {glob} at the widths asked for")

    def keys_of_task(self, task: Task) -> set[Hashable]:
        rows = builtins_of(task.part)[task.target]
        return {(task.target, task.backend, width) for row in rows for width in self._widths(row)}

    def keys_of_result(self, result: Result) -> set[Hashable]:
        return {(result.op, result.backend, result.vector_width)}

    def is_finished(self, result: Result) -> bool:
        return True  # a task's results come all at once

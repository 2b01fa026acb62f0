"""The plan of `run`, `replay`, `laws`, `gauntlet` and `audit`: some checks, on each op and backend."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from conformance.backends.cuda.discovery import architecture_of, runs_ptx
from conformance.backends.interface import Backend, Described
from conformance.backends.selection import Selection
from conformance.checks.audit import audit_of
from conformance.checks.claims import claims_of
from conformance.checks.context import CheckContext
from conformance.checks.table import CHECKS, REPLAY
from conformance.commands.kernel_choice import chosen_kernels, chosen_ops, not_run
from conformance.corpus.loading import Corpus, built_in_kernels, load_corpus
from conformance.corpus.stored import StoredCase
from conformance.engine.implementation import DeviceImplementation, Implementation, packs_of
from conformance.engine.plan import Plan, Progress, Runs, counting_tasks
from conformance.engine.request import Request
from conformance.engine.task import HOST, Bundle, Task
from conformance.laws.defendants.users import UsersDefendants
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import DEFAULT_CASES
from conformance.report.outcomes import Errored, result_of
from conformance.report.results import Caution, Report, Result, is_finding
from conformance.report.verdict import Findings
from conformance.support.errors import DeviceError
from conformance.support.files import read_text
from conformance.support.interruption import interruptible

COMMANDS = {
    "run": ("parity", "literals", "rewrites", "determinism", "law", *REPLAY, "loosened", "gauntlet"),
    "replay": (*REPLAY, "compiler", "loosened"),
    "laws": ("law", "loosened"),
    "gauntlet": ("gauntlet",),
    "audit": ("audit",),
}

_FILES_NAMED = 5
_OPS_IN_A_BUNDLE = 32
_ARRAY_WEIGHT = 5  # an array op's check takes about so many times a scalar op's
_SECONDS_TO_SOLVE = 0.5  # for one op's proofs, synthesis or search
_OF_THE_GAUNTLET = ("gauntlet", "law", "redundancy", "synthesis")


class Answer(NamedTuple):
    results: list[Result]
    refused: tuple[str, ...] = ()  # PTX opcodes that a loosened backend ran, though the audit refuses them


class RunPlan(Plan):
    """A task's `part` is its row of CHECKS."""

    def __init__(self, request: Request, rows: Sequence[str] = (), *, packs_ops: bool = True) -> None:
        """Reads the request's globs and files at once, so that a slip in them is found before any work."""
        self._rows, self._packs_ops = rows or COMMANDS[request.command], packs_ops
        with interruptible():
            self.corpus = load_corpus(request.paths) if {*REPLAY} & {*self._rows} else Corpus()
            # The built-in kernels run only on request, since nearly every driver fails some.
            is_asked = "compiler" in self._rows and "compiler" in (rows or request.narrowing.checks)
            if is_asked and not request.paths:
                self.corpus.kernels = built_in_kernels()
            self._kernels = chosen_kernels(self.corpus.kernels, request)
            self.ops = chosen_ops(self.corpus.kernels, request)
            if path := request.laws.defendants:
                defendants = UsersDefendants(path, read_text(path), request.library.ops)
                request = replace(request, library=replace(request.library, defendants_of=defendants))
                self.ops = [op for op in self.ops if op in defendants.by_op]
            request.laws.check_against(
                self.ops, (law.name for op in self.ops for law in request.library.laws_of(op))
            )
        super().__init__(request)
        self.check_names = list(dict.fromkeys(CHECKS[row].name for row in self._rows))
        self.needs_a_device = request.command == "run"
        self.uses_backends = any(not CHECKS[row].on_the_host for row in self._rows)
        ids, self._programs = {op.id for op in self.ops}, self.corpus.programs
        if request.ops:
            # A built-in program mixes many ops, and would fail a run for one that was not asked for.
            self._programs = [case for case in self._programs if request.paths and _ops_in(case) & ids]
        if request.narrowing.exclude:
            globs = request.narrowing.exclude
            self._programs = [
                c for c in self._programs if not any(fnmatchcase(op, g) for op in _ops_in(c) for g in globs)
            ]
        self._stored = {vectors.op for vectors in self.corpus.vectors}
        if request.paths:
            self.ops = [op for op in self.ops if op in self._stored]

    def _targets(self, row: str, backend: Described | None) -> Sequence[str]:
        check, request = CHECKS[row], self.request
        if check.targets == "claims":
            return claims_of(backend.device) if backend else ()
        if check.targets == "kernels":
            return [c.origin for c in self._kernels if backend and backend.language_name == c.language]
        if check.targets != "ops":
            return (
                [case.origin for case in self._programs] if row == "programs" else list(self.corpus.damaged)
            )
        if check.tests_a_compiler and check.family and backend:
            compiles = backend.device.kind != "reference"
            return [op.id for op in self.ops if compiles and isinstance(op, ir.Op) and check.family(op)]
        applies = {
            "vectors": lambda op: op in self._stored,
            "pinned": lambda op: self.corpus.built_in,
            "law": lambda op: not request.laws.only or request.laws_of(op),
            "loosened": lambda op: request.options.loosen and backend and runs_ptx(backend),
        }
        return [op.id for op in filter(applies.get(row), self.ops)]

    def tasks(self, backends: Sequence[Described]) -> list[Task]:
        """Lists the tasks in the order of the report."""
        return [
            Task(CHECKS[row].name, target, backend.id if backend else HOST, row)
            for backend in (*backends, None)
            for row in self._rows
            if CHECKS[row].on_the_host == (backend is None) and self._takes(row)
            for target in self._targets(row, backend)
        ]

    def _takes(self, row: str) -> bool:
        takes = self.request.narrowing.takes
        return takes(CHECKS[row].name) or (row == "damaged" and takes("compiler"))  # it may be a kernel

    def bundles(self, backends: Sequence[Described]) -> list[Bundle]:
        """Bundles the tasks that share a kernel. An op's backends take turns, to share its oracle."""
        by_target: dict[tuple[str, str], list[Task]] = {}
        for task in self.tasks(backends):
            by_target.setdefault((task.part, task.target), []).append(task)
        bundles: dict[Hashable, Bundle] = {}
        counts, ops = Counter[tuple[str, str]](), self.request.library.ops
        # Ops with the same operand types share their inputs, which are kept only for a while.
        kinds = list(dict.fromkeys(self._types_of(*key) for key in by_target))
        for row, target in sorted(by_target, key=lambda key: kinds.index(self._types_of(*key))):
            tasks = by_target[row, target]
            group, is_packed = self._group_of(row, target)
            key = (row, group, counts[row, group] // _OPS_IN_A_BUNDLE) if is_packed else (row, target)
            if isinstance(op := ops.get(target), ArrayOp) and op.type.is_integer:
                key = (row, op.name, op.type.width)  # signed and unsigned may have one kernel
            counts[row, group] += 1
            seconds = (
                CHECKS[row].seconds
                * len(tasks)
                * max(1, self.request.cases / DEFAULT_CASES) ** (row == "parity")
            )
            seconds *= _ARRAY_WEIGHT if isinstance(op, ArrayOp) else 1
            before = bundles.get(key, Bundle(()))
            bundles[key] = Bundle((*before.tasks, *tasks), before.seconds + seconds + self._solving(), group)
        return list(bundles.values())

    def _solving(self) -> float:
        laws = self.request.laws
        return _SECONDS_TO_SOLVE * bool(laws.prove or laws.synthesize or laws.search)

    def _types_of(self, row: str, target: str) -> str:
        return str(self.request.library.ops[target].operands) if CHECKS[row].targets == "ops" else ""

    def _group_of(self, row: str, target: str) -> tuple[str, bool]:
        """Names what the task shares with others, and says whether that is a kernel of many ops."""
        check = CHECKS[row]
        if check.targets != "ops":
            return target, False
        op = self.request.library.ops[target]
        if not isinstance(op, ir.Op):
            return f"{check.on_the_host} {op.name}", False
        if not (check.family and self._packs_ops) or self._solving():
            return f"{row} {op.operands}", False
        packs = packs_of(check.family, tuple(op for op in self.ops if isinstance(op, ir.Op)))
        return f"{check.family.__name__} {packs[check.family(op)[0]].formulas[0].op}", True

    def perform(self, tasks: Sequence[Task], backends: Mapping[str, Backend]) -> Iterator[Answer]:
        packed, memo = self.ops if self._packs_ops else (), dict[Hashable, object]()
        implementations = {name: DeviceImplementation(backend, packed) for name, backend in backends.items()}
        for task in tasks:
            implementation = implementations.get(task.backend) or Implementation(HOST, by_oracle)
            results = self.check(task, CheckContext(implementation, self.request, self.corpus, memo))
            if any(map(is_finding, results)):
                results = self._with_commands(task, results, implementation)
            yield Answer(results, tuple(getattr(backends.get(task.backend), "findings", ())))

    def check(self, task: Task, context: CheckContext) -> list[Result]:
        check = CHECKS[task.part]
        return check.run(
            context, self.request.library.ops[task.target] if check.targets == "ops" else task.target
        )

    def _with_commands(
        self, task: Task, results: list[Result], implementation: Implementation
    ) -> list[Result]:
        """Gives each finding the shortest command that shows it again. It stands if its op passes alone."""
        request, check, alone = self.request, CHECKS[task.part], results
        if isinstance(implementation, DeviceImplementation):
            request = request.for_backend(implementation.backend.selector)
            if check.family and implementation.packs(request.library.ops[task.target]):
                alone = self.check(task, CheckContext(implementation.alone(), self.request, self.corpus))
        narrow = request.for_ops(task.target)
        if task.part == "gauntlet":
            narrow = Request(
                "gauntlet", ops=narrow.ops, seed=request.seed, laws=request.laws, library=request.library
            )
        elif task.part in ("programs", "compiler"):
            paths = (Path(task.target),) if request.paths else ()
            narrow = Request(
                "replay", request.backends, paths=paths, options=request.options, library=request.library
            )
            if task.part == "compiler" and not paths:
                command = f"{narrow.for_ops(results[0].op).command_line()} --check compiler"
                return [with_fields(result, reproduce=command) for result in results]
        elif check.targets != "ops":
            return results
        marked = []
        for result, by_itself in zip(results, alone, strict=True):
            if is_finding(result) and not is_finding(by_itself):
                note = "it passed when built alone, so the fault comes and goes or needs a shared kernel"
                result = with_fields(
                    result, message=f"{result.message}; {note}", reproduce=request.command_line()
                )
            elif is_finding(result):
                result = with_fields(result, reproduce=narrow.command_line())
            marked.append(result)
        return marked

    def collect(
        self, executor: Runs, selection: Selection[Described], bundles: list[Bundle], progress: Progress
    ) -> Findings:
        count = counting_tasks(bundles, progress)
        answers = {
            (t.part, t.target, t.backend): answer for t, answer in executor.run(bundles, count).items()
        }
        every, results, idle = self.tasks(selection.backends), list[Result](), list[str]()
        lost: dict[str, list[tuple[Task, DeviceError]]] = {}
        refused: dict[str, set[str]] = {backend.id: set() for backend in selection.backends}
        for task in every:
            match answers.get((task.part, task.target, task.backend)):
                case Answer(own, opcodes):
                    results += own
                    if not own and task.part == "law":
                        idle.append(f"{task.target} has no law")
                    refused.get(task.backend, set()).update(opcodes)
                case DeviceError() as error:
                    lost.setdefault(task.backend, []).append((task, error))
        for name, ((task, error), *others) in lost.items():
            message = f"{error}; {1 + len(others):,} task(s) have no result, such as {task}"
            results.append(
                result_of(Errored(reason=error.reason, message=message), "cluster", name, "", "none")
            )
        for backend in selection.backends:
            results += self._refused_elsewhere(backend, sorted(refused[backend.id]), results)
        idle += self._kernels_left_out(selection, every)
        findings = Findings(
            results, [*idle, *self._unchecked(every if results else [])], list(self._warnings())
        )
        if (earlier := self.request.narrowing.earlier) is not None:
            self._hold_to(earlier, self.keys_of_bundles(bundles), findings)
        return findings

    def _kernels_left_out(self, selection: Selection[Described], tasks: list[Task]) -> Iterator[str]:
        """Names a user's kernels that no backend takes, and the named backends that no kernel is for."""
        if self._kernels and self._takes("compiler"):
            yield from not_run(self._kernels if self.request.paths else (), selection.backends)
            for backend in selection.backends if selection.named else ():
                if all(task.backend != backend.id or task.part == "loosened" for task in tasks):
                    yield f"nothing was checked on {backend.id}: no kernel is in a language that it takes"

    def _refused_elsewhere(
        self, backend: Described, opcodes: list[str], results: list[Result]
    ) -> list[Result]:
        """Reports refused PTX that no op shows alone, as from a program or a compound expression."""
        is_told = any(result.check == "audit" and result.backend == backend.id for result in results)
        if not opcodes or is_told or not self.request.narrowing.takes("audit"):
            return []
        outcome = audit_of(opcodes, len(opcodes), architecture_of(backend.device))
        command = self.request.for_backend(backend.selector).command_line()
        return [result_of(outcome, "audit", backend.id, "program", "allow-list", reproduce=command)]

    def _hold_to(self, earlier: Report, ran: set[Hashable], findings: Findings) -> None:
        """Looks for each file and defendant that had failed, and leaves out what passed then and now."""

        def identity(r: Result) -> Hashable:
            return r.backend, r.check, r.op, r.subject, r.defendant or r.law

        now = set(map(identity, findings.results))
        for old in earlier.results:
            is_a_part = old.op and old.check in ("replay", "gauntlet") and ran & self.keys_of_result(old)
            if is_a_part and old.status != "pass" and identity(old) not in now:
                findings.unchecked.append(self.request.narrowing.left_out(old))
        passed = {identity(result) for result in earlier.results if result.status == "pass"}
        news = [r for r in findings.results if r.status != "pass" or identity(r) not in passed]
        findings.results = news or findings.results

    def _unchecked(self, tasks: list[Task]) -> Iterator[str]:
        yield from (f"{origin} holds no case" for origin in self.corpus.empty)
        checked = {task.target for task in tasks if task.part != "loosened"}
        checked.update(op for case in self._programs if case.origin in checked for op in _ops_in(case))
        checked.update([case.name for case in self._kernels if case.origin in checked])
        for glob in self.request.narrowing.exclude:  # an op that was excluded is not missed
            checked.update(op for op in self.request.library.ops if fnmatchcase(op, glob))
        for glob in self.request.ops if tasks else ():
            if not any(fnmatchcase(op, glob) for op in checked):
                yield f"nothing was checked for --op {glob}"
        for name in self.request.narrowing.checks:
            if all(task.check != name for task in tasks):
                yield f"nothing was checked for --check {name}"

    def _warnings(self) -> Iterator[Caution]:
        if names := self.corpus.passed_over:
            listed = ", ".join(names[:_FILES_NAMED]) + ", ..." * (len(names) > _FILES_NAMED)
            cause = "hidden, or not named .vec or .json and not a kernel case"
            yield Caution("passed-over", f"{len(names):,} file(s) passed over, being {cause}: {listed}")

    def is_finished(self, result: Result) -> bool:
        return True  # a task that is cut short gives no result

    def keys_of_task(self, task: Task) -> set[Hashable]:
        keys: set[Hashable] = {(task.check, task.target, task.backend), ("audit", "program", task.backend)}
        if task.check in ("replay", "compiler"):  # a file that was damaged is replayed whole
            origins = [v.origin for v in self.corpus.vectors if v.op.id == task.target] or [task.target]
            keys.update(("damaged", origin) for origin in origins)
        return keys

    def keys_of_result(self, result: Result) -> set[Hashable]:
        if result.check == "replay" and not result.op:
            return {("damaged", result.subject)}
        if result.check == "compiler" or (result.check == "replay" and ":" in result.op):
            return {(result.check, result.subject, result.backend)}
        keys: set[Hashable] = {
            (result.check, result.op, HOST if result.backend == "nvrtc" else result.backend)
        }
        is_of_the_gauntlet = result.check in _OF_THE_GAUNTLET and (
            result.check != "law" or result.status != "pass"
        )
        return (
            keys | {("gauntlet", result.op, HOST)}
            if is_of_the_gauntlet and result.backend == "reference"
            else keys
        )


def _ops_in(case: StoredCase) -> set[str]:
    return {node.op.id for node in ir.nodes_in(case.program.body) if isinstance(node, ir.Apply)}

"""What one sweep has found so far, what it must try next, and what that comes to."""

from collections.abc import Mapping
from dataclasses import replace

from conformance.commands.sweep.device import ReadBack
from conformance.commands.sweep.folding import BLOCK, whole_blocks
from conformance.commands.sweep.journal import Digests
from conformance.commands.sweep.request import SweepRequest
from conformance.engine.library import BUILT_IN
from conformance.engine.task import Task
from conformance.ops.digest import digest_of_digests
from conformance.report.outcomes import Failed, Outcome, Passed, no_answer, result_of
from conformance.report.results import Result
from conformance.support.errors import DeviceError

Pins = Mapping[int, str] | DeviceError  # each block's right digest, or why there are none


def _inputs_of(block: int) -> range:
    return range(block * BLOCK, (block + 1) * BLOCK)


def _runs(blocks: list[int], longest: int) -> list[range]:
    runs: list[range] = []
    for block in blocks:
        joins = runs and runs[-1].stop == block and len(runs[-1]) < longest
        runs.append(range(runs.pop().start if joins else block, block + 1))
    return runs


class OpSweep:
    """One op at one width on one backend. Where a range ends inside a block, that end is read back."""

    def __init__(
        self, task: Task, request: SweepRequest, pins: Pins, journal: Digests, most_read_back: int
    ) -> None:
        """Takes the task that stands for the whole sweep. Its `part` is the width."""
        self.task, self._request, self.journal, self._most_read_back = task, request, journal, most_read_back
        self._suspect = inputs = request.inputs  # narrowed once a fault is located
        self.blocks = whole_blocks(inputs)
        head = range(inputs.start, min(self.blocks.start * BLOCK, inputs.stop))
        tail = range(max(self.blocks.stop * BLOCK, head.stop), inputs.stop)
        self._ends = [end for end in (head, tail) if end]
        self._notes, self._read = list[str](), dict[range, ReadBack]()
        self._pins = {} if isinstance(pins, DeviceError) else pins
        self._error = pins if isinstance(pins, DeviceError) else None

    def _tasks(self, check: str, stretches: list[range]) -> list[Task]:
        return [
            replace(self.task, check=check, part=(self.task.part, s)) for s in stretches if not self._error
        ]

    def _left(self) -> list[int]:
        return [block for block in self.blocks if block not in self.journal.digests]

    def _wrong(self) -> list[int]:
        digests = self.journal.digests
        return [block for block in self.blocks if block in digests and digests[block] != self._pins[block]]

    def _to_read(self) -> list[range]:
        return sorted(
            [*self._ends, *map(_inputs_of, self._wrong()[: self._most_read_back])], key=lambda r: r.start
        )

    def resume(self) -> int:
        """Takes up the journal, and gives the number of inputs that it spares."""
        if self._request.fresh:
            self.journal.discard()  # at once, or a driver that now dies at its start would leave it to resume
        elif not self._error:
            self.journal.resume()
        if resumed := len(self.blocks) - len(self._left()):
            self._notes.append(f"resumed with {resumed:,} of {len(self.blocks):,} blocks done")
        return resumed * BLOCK

    def blocks_to_digest(self, longest: int) -> list[Task]:
        return self._tasks("sweep", _runs(self._left(), longest))

    def stretches_to_read(self) -> list[Task]:
        return [] if self._left() else self._tasks("read-back", self._to_read())

    def take(self, task: Task, answer: list[str] | ReadBack | DeviceError) -> int:
        """Notes an answer, and gives the number of inputs that are new in it."""
        _, stretch = task.part
        if isinstance(answer, DeviceError):
            self._error = self._error or answer
            return 0
        if isinstance(answer, ReadBack):
            self._read[stretch] = answer
            return len(stretch) * (stretch in self._ends)
        self.journal.add(stretch, answer)
        return len(stretch) * BLOCK

    def finish(self) -> Result | None:
        """Gives the result, unless a signal came before any block. The journal stays if work is left."""
        self._notes += filter(None, [self.journal.trouble])
        is_whole = not self._left() and self._read.keys() == set(self._to_read())
        if self._error and not self._wrong():
            outcome: Outcome = no_answer(self._error)
        elif is_whole:
            outcome = self._of_every_block()
        elif self.journal.digests:
            outcome = self._of_blocks_so_far()
        else:
            return None
        if is_whole or (self._error and not self._left() and outcome.status != "error"):
            self.journal.discard()
        request, op_id, width = self._request, self.task.target, self.task.part
        labels = {"subject": request.part and f"only {request.part}"}
        if isinstance(outcome, Failed):
            narrow = replace(request.for_ops(op_id), widths=(width,), inputs=self._suspect)
            labels["reproduce"] = (
                narrow.for_backend(self.task.backend.partition("#")[0]).command_line() or None
            )
        oracle = "pinned-digest" if self.blocks and op_id in BUILT_IN.ops else "numpy"
        return result_of(outcome, "sweep", self.task.backend, op_id, oracle, vector_width=width, **labels)

    def _of_blocks_so_far(self) -> Outcome:
        """Judges the digests alone. A wrong one stands even if the device then dies."""
        digests = [self.journal.digests[block] for block in self.blocks if block in self.journal.digests]
        is_part = self._left() or not self._error
        cases, part = (
            len(digests) * BLOCK,
            f"only {len(digests):,} of {len(self.blocks):,} blocks" if is_part else None,
        )
        if not (wrong := self._wrong()):
            return Passed(cases=cases, subject=part, digest=digest_of_digests(digests), strength="witnessed")
        self._suspect = _inputs_of(wrong[0])
        found = f"{len(wrong):,} of {len(self.blocks):,} blocks are wrong, and count as one input each"
        cause = f"they could not be read back: {self._error or 'the sweep was interrupted'}"
        message = "; ".join([found, *self._notes, cause])
        return Failed(cases=cases, subject=part, mismatches=len(wrong), diagnosis="unknown", message=message)

    def _of_every_block(self) -> Outcome:
        ends = [self._read[end] for end in self._ends]
        actual = [self.journal.digests[block] for block in self.blocks] + [end.digest for end in ends]
        expected = [self._pins[block] for block in self.blocks] + [end.expected_digest for end in ends]
        outcome: Passed | Failed = Passed()
        if self._wrong() or any(back.outcome.mismatches for back in self._read.values()):
            outcome = replace(self._failure(self._wrong()), expected_digest=digest_of_digests(expected))
        outcome = replace(outcome, cases=len(self._request.inputs), digest=digest_of_digests(actual))
        message = "; ".join(filter(None, [outcome.message, *self._notes])) or None
        return replace(outcome, message=message, strength="witnessed" if self._request.part else "exhaustive")

    def _failure(self, wrong: list[int]) -> Failed:
        """Explains wrong digests. Each stands whatever reading back shows, and counts at least once."""
        read = {inputs: self._read[inputs].outcome for inputs in self._to_read()}
        located = {inputs: outcome for inputs, outcome in read.items() if isinstance(outcome, Failed)}
        unlocated = [block for block in wrong if _inputs_of(block) not in located]
        self._suspect = next(iter(located)) if located else _inputs_of(wrong[0])
        found = located.get(self._suspect) or Failed(
            diagnosis="unknown",
            message="a block's digest is wrong but its outputs read back right, "
            "so the fault comes and goes, is in the folding kernel alone, or is in one device of a fleet",
        )
        if any(
            self._read[_inputs_of(b)].expected_digest != self._pins[b] for b in wrong[: self._most_read_back]
        ):
            found = Failed(diagnosis="changed", message="the op's oracle no longer gives the pinned digest")
        notes = [str(found.message)]
        if wrong:
            notes.append(f"{len(wrong):,} of {len(self.blocks):,} blocks are wrong")
        if unlocated:
            notes.append(f"the count is a lower bound, in which {len(unlocated):,} of them count as one each")
        mismatches = sum(outcome.mismatches for outcome in located.values()) + len(unlocated)
        worst = None  # known only if every wrong block was read
        if not unlocated:
            worst = max(filter(None, (x.worst for x in located.values())), key=lambda w: w.ulps, default=None)
            notes.append(f"{100 * mismatches / len(self._request.inputs):.3g}% of the inputs are wrong")
        return replace(found, mismatches=mismatches, message="; ".join(notes), worst=worst)

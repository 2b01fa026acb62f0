"""A certificate's digests, computed again from the ops' meanings. No device takes part."""

import secrets
from collections.abc import Iterator, Sequence

import msgspec

from conformance.backends.reference import Reference
from conformance.certificates.document import Certificate
from conformance.certificates.levels import LEVELS
from conformance.certificates.scope import label_of
from conformance.checks.bench import Bench
from conformance.checks.laws import check_laws
from conformance.checks.literals import literal_family
from conformance.checks.replay import check_program
from conformance.corpus.loading import load_corpus
from conformance.evaluator import Evaluator, Family
from conformance.ops.arrays.op import ArrayOp
from conformance.ops.arrays.passes import Geometry
from conformance.ops.formula import Formula
from conformance.ops.registry import ARRAY_OPS, OPS
from conformance.ops.types import Array
from conformance.results import Result
from conformance.sweep.folding import BLOCKS
from conformance.sweep.pins import derive_block, pinned_blocks, sweepable_ops

_SWEEPS_SAMPLED = 8  # one block of each


class _Faultless(Reference):
    """Of no known class, so that each check asks of it all that it asks of a device."""

    device = msgspec.structs.replace(Reference.device, kind="unknown")


class _Meanings(Evaluator):
    def run_passes(self, op: ArrayOp, operands: Sequence[Array], geometry: Geometry) -> Array:
        return op(*operands)

    def compute(
        self, family: Family, formula: Formula, operands: Sequence[Array], group_size: int | None = None
    ) -> Array:
        # There the last operand picks a kernel's variant, whose literals the others repeat.
        return formula.op(*operands[:-1]) if family is literal_family else formula.compute(operands)


def _faultless_results(certificate: Certificate) -> Iterator[tuple[str, Result]]:
    """What a perfect device gives for the certificate's ops, each under its check's name there."""
    corpus, evaluator = load_corpus([]), _Meanings(_Faultless(), ())
    named = {result.op for result in certificate.report.results}
    for stage in LEVELS[certificate.level].stages:
        bench, command = Bench(evaluator, certificate.seed, stage.cases, corpus), stage.command
        # A law's result has no digest.
        scalar = [check for check in command.on_each_backend if check is not check_laws]
        array = [check for check in command.arrays_on_each_backend if check is not check_laws]
        found = [check(bench, op) for check in scalar for op in OPS.values() if op.id in named]
        found += [check(bench, op) for check in array for op in ARRAY_OPS.values() if op.id in named]
        found += [check_program(bench, case) for case in corpus.programs if command.replays]
        yield from ((stage.check_name(result.check), result) for results in found for result in results)


def recompute(certificate: Certificate) -> tuple[int, list[str]]:
    """How many digests were computed again, and which are not the reference's."""
    right = {
        (result.op, label_of(msgspec.structs.replace(result, check=check))): result
        for check, result in _faultless_results(certificate)
    }
    count, wrong = 0, []
    for result in certificate.report.results:
        # A failure must have expected the right bytes, unless it expected those of the device's first run.
        passed = result.status == "pass"
        claimed = result.digest if passed else result.oracle != "first-run" and result.expected_digest
        if not claimed or result.check in ("claim", "sweep"):
            continue
        if result.check == "determinism" and result.backend == "reference":
            continue  # it makes fewer repeats
        count += 1
        truth = right.get((result.op, label_of(result)))
        if truth is None or (truth.digest, truth.cases) != (claimed, result.cases):
            wrong.append(f"{result.op} [{label_of(result)}] on {result.backend}")
    # A sweep's digest has been held to the pins, and this holds a sample of the pins to the meaning.
    swept = {result.op for result in certificate.report.results if result.check == "sweep"}
    ops = [op for op in sweepable_ops() if op.id in swept]
    for op in secrets.SystemRandom().sample(ops, min(len(ops), _SWEEPS_SAMPLED)):
        count, block = count + 1, secrets.randbelow(BLOCKS)
        if derive_block(op, block) != pinned_blocks(op)[block]:
            wrong.append(f"{op.id} [sweep], block {block}")
    return count, wrong

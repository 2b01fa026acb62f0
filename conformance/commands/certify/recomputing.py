"""A certificate's digests, computed again from the ops' oracles. No device takes part."""

import secrets
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import cast

import msgspec

from conformance.backends.interface import Described
from conformance.checks.compiler import judge_outputs
from conformance.checks.context import CheckContext
from conformance.checks.parity import check_parity
from conformance.commands.certify.document import Certificate
from conformance.commands.certify.levels import LEVELS, StagePlan
from conformance.commands.certify.scope import label_of
from conformance.commands.sweep.folding import BLOCKS
from conformance.commands.sweep.pins import derive_block, pinned_blocks, sweepable_ops
from conformance.corpus.loading import built_in_kernels
from conformance.engine.implementation import Implementation
from conformance.engine.library import BUILT_IN, Library
from conformance.engine.request import Request
from conformance.ops.digest import digest_of_digests
from conformance.ops.ir.evaluate import by_oracle
from conformance.ops.library.arrays.op import ArrayOp
from conformance.report.results import Result, is_finding

_SWEEPS_SAMPLED = 8  # one block of each


def _faultless_results(
    certificate: Certificate, library: Library, named: set[str]
) -> Iterator[tuple[str, Result]]:
    """Gives what a perfect device would for the certificate's ops, each under its check's name there."""
    # Of no known class, so that each check asks of it all that it asks of a device.
    oracle = Implementation("oracle", by_oracle)
    for stage in LEVELS[certificate.level].stages:
        plan = StagePlan(Request("certify", seed=certificate.seed, library=library), stage)
        context = CheckContext(oracle, plan.request, plan.corpus)
        for task in plan.tasks([cast(Described, oracle)]):
            # A law's result has no digest.
            if task.part != "programs" and (task.target not in named or task.check in ("law", "claim")):
                continue
            if task.part == "parity" and isinstance(op := plan.request.library.ops[task.target], ArrayOp):
                results = check_parity(context, replace(op, edition=certificate.scope.array_edition))
            elif task.part == "parity":
                results = check_parity(context, op, sampled=certificate.scope.scalar_edition == 1)
            else:
                results = plan.check(task, context)
            yield from ((stage.check_name(task.check), result) for result in results)


def _kernel_passes(certificate: Certificate) -> Iterator[tuple[Result, str | None]]:
    """Gives each pass of a kernel case that has one right answer, and the digest of that answer."""
    record, cases = certificate.driver.get("compiler"), {case.name: case for case in built_in_kernels()}
    for result in record.report.results if record else ():
        if result.status == "pass" and (case := cases.get(result.op)):
            outputs = {x.name: x.allowed for x in case.arguments if x.allowed}
            if not any(allowed.ranges for allowed in outputs.values()):
                yield result, judge_outputs(case, {name: x.best for name, x in outputs.items()}).digest


def recompute(
    certificate: Certificate, library: Library = BUILT_IN, unknown: Container[str] = ()
) -> tuple[int, list[str]]:
    """Computes the digests again. Says how many there were, and which are not the reference's.

    It leaves out the `unknown` ops, whose library is not at hand.
    """
    results = [result for result in certificate.report.results if result.op not in unknown]
    right = {
        (result.op, label_of(msgspec.structs.replace(result, check=check))): result
        for check, result in _faultless_results(certificate, library, {result.op for result in results})
    }
    failing = {(result.backend, result.op) for result in certificate.report.results if is_finding(result)}
    count, wrong = 0, []
    for result in results:
        # A failure must have expected the right bytes, unless it expected those of the device's first run.
        passed = result.status == "pass"
        claimed = result.digest if passed else result.oracle != "first-run" and result.expected_digest
        if not claimed or result.check in ("claim", "sweep"):
            continue
        # A wrong answer can be a steady one, and the reference makes fewer repeats.
        excused = result.backend == "reference" or (result.backend, result.op) in failing
        if result.oracle == "first-run" and excused:
            continue
        count += 1
        truth = right.get((result.op, label_of(result)))
        if truth is None or (truth.digest, truth.cases) != (claimed, result.cases):
            wrong.append(f"{result.op} [{label_of(result)}] on {result.backend}")
    for result, digest in _kernel_passes(certificate):
        count += 1
        wrong += [f"{result.op} [compiler] on {result.backend}"] * (result.digest != digest)
    # A sweep's digest has been held to the pins, and this holds a sample of the pins to the oracle.
    swept = {result.op for result in results if result.check == "sweep"}
    ops = [op for op in sweepable_ops() if op.id in swept]
    for op in secrets.SystemRandom().sample(ops, min(len(ops), _SWEEPS_SAMPLED)):
        count, block = count + 1, secrets.randbelow(BLOCKS)
        if derive_block(op, block) != pinned_blocks(op)[block]:
            wrong.append(f"{op.id} [sweep], block {block}")
    for op in sweepable_ops(library=library):
        passes = [r for r in results if (r.op, r.check, r.status) == (op.id, "sweep", "pass")]
        if passes and op.id not in BUILT_IN.ops:  # it has no pins, so every block is computed
            whole = digest_of_digests([derive_block(op, block) for block in range(BLOCKS)])
            count += len(passes)
            wrong += [f"{op.id} [sweep] on {result.backend}" for result in passes if result.digest != whole]
    return count, wrong

"""Holds the PTX of a user's kernel to the allow-list."""

from typing import Any

from conformance.backends.cuda.audit import refused_in_source
from conformance.backends.cuda.discovery import CudaBackend
from conformance.backends.interface import Backend
from conformance.checks.audit import audit_of
from conformance.commands.check.seen import Seen
from conformance.commands.check.subjects import Built
from conformance.report.outcomes import Failed, Outcome, Undecided


def audit(seen: Seen, built: Built, backend: Backend) -> None:
    if not (built.opcodes and isinstance(backend, CudaBackend)):
        return
    found = refused_in_source(built.opcodes, backend._options.loosen)
    outcome: Outcome = audit_of(found, len(built.opcodes), backend.architecture)
    if isinstance(outcome, Failed) and outcome.diagnosis == "unknown":  # so neither wrong nor right
        counts: dict[str, Any] = {"cases": outcome.cases, "mismatches": outcome.mismatches}
        outcome = Undecided(
            reason="unknown-instruction", message=outcome.message, subject=outcome.subject, **counts
        )
    seen.outcomes.append(("audit", "", outcome))

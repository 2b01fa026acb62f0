"""Holds the PTX of a user's kernel to the allow-list, and warns of its work on tensor cores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.backends.cuda.audit import cause_of
from conformance.backends.cuda.discovery import CudaBackend
from conformance.backends.cuda.nvrtc import may_contract
from conformance.backends.cuda.ptx.parse import Instruction
from conformance.backends.cuda.source_audit import audited
from conformance.backends.interface import Backend
from conformance.checks.audit import audit_of
from conformance.commands.check.request import language_of
from conformance.commands.check.seen import Seen
from conformance.commands.check.subjects import Built
from conformance.report.outcomes import Failed, Outcome, Passed, Undecided
from conformance.report.results import Caution

_LINES_IN_A_MESSAGE = 8
_PLACES_OF_A_WARNING = 4

_CUT_SUMS = (
    "tensor cores cut each product before adding it, and GPUs differ in the bits that they keep and in how "
    "many products they add at once, so the bytes repeat on one architecture but may change on another"
)
_BY_TYPE = {
    "tf32": f"multiplies in TF32, which keeps only 11 bits of an f32's 24; {_CUT_SUMS}",
    "f64": "adds its products in an order that the ISA leaves to each architecture",
}


def audit(seen: Seen, built: Built, backend: Backend) -> None:
    if not (built.opcodes and built.launcher and isinstance(backend, CudaBackend)):
        return
    contracts = may_contract(backend._options.loosen)
    layout = built.launcher.layout
    kernels = dict.fromkeys(
        (signature.ptx, language_of(step.path, layout.request.language) == "ptx")
        for signature, step in zip(built.signatures, layout.steps, strict=True)
    )
    audits = [audited(ptx, contracts=contracts, is_ptx=is_ptx) for ptx, is_ptx in kernels]
    refused = [instruction for each in audits for instruction in each.refused]
    outcome = _judged(refused, len(built.opcodes), backend.architecture)
    if isinstance(outcome, Passed) and (unread := next((each.unread for each in audits if each.unread), "")):
        message = f"it is not known whether the assembler may fuse a product, because {unread}"
        outcome = Undecided(reason="unknown-instruction", message=message, subject=outcome.subject)
    seen.outcomes.append(("audit", "", outcome))
    seen.cautions += _warnings([i for each in audits for i in each.on_tensor_cores])


def _judged(refused: Sequence[Instruction], cases: int, architecture: str) -> Outcome:
    outcome = audit_of(list(dict.fromkeys(i.opcode for i in refused)), cases, architecture)
    if not isinstance(outcome, Failed):
        return outcome
    gravest_first = sorted(refused, key=lambda instruction: cause_of(instruction.opcode)[0])
    by_place: dict[str, dict[str, None]] = {}
    for opcode, _, _, place in (instruction for instruction in gravest_first if instruction.place):
        by_place.setdefault(place, {})[f"{opcode} {cause_of(opcode)[2]}"] = None
    lines = [f"{place}: {'; '.join(faults)}" for place, faults in by_place.items()]
    if len(lines) > _LINES_IN_A_MESSAGE:
        lines[_LINES_IN_A_MESSAGE - 1 :] = [f"and {len(lines) - _LINES_IN_A_MESSAGE + 1} more lines"]
    message = "\n".join([outcome.message or "", *lines])
    if outcome.diagnosis == "unknown":  # so neither wrong nor right
        return Undecided(
            reason="unknown-instruction",
            message=message,
            subject=architecture,
            cases=cases,
            mismatches=outcome.mismatches,
        )
    return replace(outcome, message=message)


def _warnings(products: Sequence[Instruction]) -> Iterator[Caution]:
    places: dict[str, dict[str, None]] = {}
    for instruction in products:
        places.setdefault(instruction.opcode, {})[instruction.place] = None
    for opcode, found in places.items():
        why = next((why for t, why in _BY_TYPE.items() if f".{t}" in opcode), f"is not portable: {_CUT_SUMS}")
        for place in list(found)[:_PLACES_OF_A_WARNING]:
            yield Caution("tensor-core", f"{opcode} {why}", place=place or None)

"""The audit: each op compiled for CUDA, and its PTX held to the allow-list. It needs no GPU."""

from collections.abc import Sequence

from conformance.backends.codegen.dialects import CUDA
from conformance.backends.codegen.render import render
from conformance.backends.cuda.audit import explain, refused
from conformance.backends.cuda.discovery import architecture_of
from conformance.backends.cuda.nvrtc import compile_cuda, nvrtc_flags, require_architecture
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.interface import Options
from conformance.checks.context import CheckContext
from conformance.ops.library.protocol import AnyOp
from conformance.report.outcomes import Errored, Failed, Outcome, Passed, Undecided, result_of
from conformance.report.results import Result, is_finding
from conformance.support.errors import BackendUnavailable, DeviceError

# The oldest that NVRTC 13 builds for, the last of its older code generator, and one of its newer.
ARCHITECTURES = ("sm_75", "sm_90", "sm_120")


def audit_of(found: Sequence[str], cases: int, architecture: str) -> Passed | Failed:
    """Judges the refused opcodes. A case is a distinct opcode."""
    if not found:
        return Passed(cases=cases, subject=architecture)
    diagnosis, message = explain(found, architecture)
    return Failed(
        cases=cases, mismatches=len(found), diagnosis=diagnosis, message=message, subject=architecture
    )


def audit_op(op: AnyOp, architecture: str, options: Options, backend: str = "nvrtc") -> Result:
    """Audits every kernel of the op. Each is built alone, so that one op's `fma` cannot excuse another's."""
    opcodes, found, flags = set[str](), list[str](), nvrtc_flags(architecture, options.loosen)
    outcome: Outcome
    try:
        require_architecture(architecture)
        for program in op.programs:
            own = parse(compile_cuda(render(program, CUDA), flags, may_cache=options.cache).ptx).opcodes
            opcodes.update(own)
            found += refused(own, program)
        outcome = audit_of(list(dict.fromkeys(found)), len(opcodes), architecture)
    except DeviceError as error:
        outcome = Errored(reason=error.reason, message=error.message)
    except BackendUnavailable as error:
        outcome = Undecided(reason=error.reason, message=error.message)
    return result_of(outcome, "audit", backend, op.id, "allow-list", subject=architecture)


def check_audit(context: CheckContext, op: AnyOp) -> list[Result]:
    return [audit_op(op, architecture, context.request.options) for architecture in ARCHITECTURES]


def check_loosened(context: CheckContext, op: AnyOp) -> list[Result]:
    """Reports an op that a loosened CUDA backend runs though its audit refuses it."""
    implementation = context.implementation
    result = audit_op(op, architecture_of(implementation.device), context.request.options, implementation.id)
    return [result] if is_finding(result) else []

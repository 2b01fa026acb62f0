"""Gives each failure its true cause, the source lines that could be behind it, and only advice that fits."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from conformance.backends.cuda.discovery import architecture_of
from conformance.backends.cuda.limits import capability_of
from conformance.backends.cuda.ptx.tensor_cores import model_of
from conformance.backends.interface import Device
from conformance.commands.check.advice import KIND
from conformance.commands.check.races import SUB_GROUP
from conformance.commands.check.rebuilds import CONVERSION
from conformance.report.diagnosis import Diagnosis
from conformance.report.results import Caution, Result, is_finding
from conformance.support.errors import Unsupported

_POINTERS_IN_A_MESSAGE = 4
PORTABILITY = ("vendor-math", "fast-math", "mad", KIND, "float-atomic", "fma", CONVERSION, SUB_GROUP)
# The kinds of warning that could be behind each diagnosis.
_SUSPECTS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("backend", "baseline", "rounding", "precision"), (*PORTABILITY, "tensor-core")
)
_SUSPECTS |= {
    "group-size": ("float-atomic", SUB_GROUP),
    "fast-math": ("vendor-math", "fast-math", "float-atomic"),
    "repeat": ("float-atomic",),
    "order": ("float-atomic", "order"),
    "float-atomic": ("float-atomic",),
}
# What each fault that a detector finds may make other checks see.
_CONSEQUENCES = {
    "data-race": ("repeat", "uninitialised", "order", "group-size", "backend", "batch", "miscompile"),
    "overrun": ("uninitialised", "miscompile"),
}
_LIKENESS = re.compile(r"; it looks like ([\w-]+): .*")
_OF_SUMS = ("precision", "uninitialised-accumulator")
_OF_RACES = ("race", "missing-barrier")
_OF_INDICES = ("addressing", "loop-count", "tile-seam", "warp-periodic")
# What the wrong bytes of a kernel's own fault may be likened to. Other likenesses are to faults of drivers.
_LIKENESSES: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("group-size", "batch-size", "batch-place"), (*_OF_SUMS, *_OF_RACES, *_OF_INDICES)
)
_LIKENESSES |= {"repeat": (*_OF_SUMS, *_OF_RACES, "outliers"), "order": ("precision",), "uninitialised": ()}
_ADVICE_ON_SUMS = [Diagnosis(name, "").next_step for name in _OF_SUMS]


def with_causes(results: Sequence[Result], cautions: Sequence[Caution]) -> list[Result]:
    """Puts down to a detector's finding whatever else that may have caused."""
    found = {r.diagnosis for r in results if r.check == "races" and is_finding(r)}
    takes_turns = any(caution.kind == "order" and caution.place for caution in cautions)
    miscompiled = {(r.backend, r.op) for r in results if r.diagnosis == "miscompile"}
    stores = [f"{c.place}: {c.message}" for c in cautions if c.kind == "same-value"]
    kept = []
    for result in results:
        cause = next((c for c in _CONSEQUENCES if c in found and result.diagnosis in _CONSEQUENCES[c]), None)
        if "data-race" in found and (result.reason == "unwritten" or (cause and result.check == "races")):
            continue
        if result.reason == "unwritten" and (result.backend, result.op) in miscompiled:
            continue
        if cause and result.check != "races":
            symptom = (result.message or "").partition("\n")[0].partition("; it looks like")[0]
            message = f"{symptom}; mend the {cause.replace('-', ' ')} first, since it may be the cause"
            result = replace(result, diagnosis=cause, message=message, next_step=None)
        elif result.diagnosis == "miscompile" and stores:  # a race is undefined, so no driver is at fault
            symptom = (result.message or "").partition("\n")[0]
            message = f"{symptom}; mend the data race first, since it may be the cause\n{stores[0]}"
            result = replace(result, diagnosis="data-race", message=message, next_step=None)
        elif result.diagnosis == "repeat" and takes_turns:
            result = replace(result, diagnosis="order")
        kept.append(result)
    return kept


def worth_telling(cautions: Sequence[Caution], results: Sequence[Result]) -> list[Caution]:
    """Leaves out the warnings that the results show to be idle, and repeats of one harmless race."""
    found, kept = {result.diagnosis for result in results}, dict[object, Caution]()
    for caution in cautions:
        is_harmless = caution.kind == "order" and caution.place and "order" not in found
        is_a_symptom = caution.kind == "not-finite" and "uninitialised" in found
        if not (is_harmless or is_a_symptom):
            pair = caution.place, *re.findall(r"\S+:\d+", caution.message)
            kept.setdefault(pair if caution.kind == "same-value" else caution, caution)
    return list(kept.values())


def why_tensor_cores_differ(*devices: Device) -> str:
    """Says how the models of these architectures add. It is empty unless each has another one."""
    try:
        models = {name: model_of(capability_of(name)) for name in map(architecture_of, devices)}
    except Unsupported:
        return ""
    ways = (
        f"{name} keeps {model.kept_bits} bits and adds {model.halves_in_a_step} products of halves in a step"
        for name, model in models.items()
    )
    return f"their tensor cores cut each term of a sum in different ways: {', and '.join(ways)}" * (
        len(models) > 1
    )


def explained(
    result: Result, cautions: Sequence[Caution], *, has_sum: bool, is_race_free: bool = False
) -> Result:
    kinds = _SUSPECTS.get(result.diagnosis or "", ())
    if result.diagnosis == "group-size" and result.backend.startswith("opencl"):
        kinds = PORTABILITY  # a driver may pick a built-in's code by the group's size
    suspects = [c for c in cautions if c.kind in kinds and (c.place or c.kind == "tensor-core")]
    suspects.sort(key=lambda caution: caution.kind == KIND)  # most of those differ on few inputs
    lines = dict.fromkeys(": ".join(filter(None, [c.place, c.message])) for c in suspects)
    own, step = result.message or "", result.next_step
    if likeness := _LIKENESS.search(own):
        name, is_explained = likeness[1], any(caution.kind == "tensor-core" for caution in suspects)
        is_ruled_out = name in (*_OF_SUMS * (not has_sum), *_OF_RACES * is_race_free)
        if is_ruled_out or is_explained or name not in _LIKENESSES.get(result.diagnosis or "", [name]):
            own, step = own.replace(likeness[0], ""), None
    message = "\n".join([own, *[line for line in lines if line not in own][:_POINTERS_IN_A_MESSAGE]])
    return replace(
        result, message=message, next_step=step if has_sum or step not in _ADVICE_ON_SUMS else None
    )

"""Holds an OpenCL driver to its own unoptimised build and to Oclgrind, to see whether it miscompiles."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from conformance.backends.interface import Backend, Described
from conformance.backends.opencl.variants import UNOPTIMISED, OpenCLSignature
from conformance.backends.source import Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.code import Code
from conformance.commands.check.differences import compared, differ, spell_distance
from conformance.commands.check.launcher import Launcher
from conformance.commands.check.macros import values_on
from conformance.commands.check.races import Watch, uses_collectives
from conformance.commands.check.reading import code_of
from conformance.commands.check.rebuilds import CONVERSION, is_steady
from conformance.commands.check.seen import POISON, Output, Seen
from conformance.commands.check.subjects import SourceSubject
from conformance.ops.ir.types import Array, bits_of
from conformance.report.outcomes import Failed, Outcome, Undecided
from conformance.report.pictures.scales import numbers_of
from conformance.report.results import Caution
from conformance.report.views.builtins import listed
from conformance.support.errors import DeviceError
from conformance.support.interruption import Interrupted

# The built-ins whose every bit is fixed, and that are too plain for Oclgrind to be the one at fault.
_FIXED = re.compile(
    r"get_(global|local|group|num)_\w+|get_work_dim|(work_group_)?barrier|(read_|write_)?mem_fence"
    r"|v(load|store)\d+|atom(ic)?_(add|sub|inc|dec|min|max|and|or|xor)|async_work_group_copy|wait_group_events"
    r"|fabs|floor|ceil|trunc|sqrt|fma|isnan|isinf|isfinite|select|any|all|abs|clz|popcount"
    r"|convert_u?(char|short|int|long)\d*"
)
_FIXED_ON_INTEGERS = ("min", "max", "clamp")
_IMAGE_CALL = re.compile(r"(?:read|write)_image(f|h|i|ui)")


@dataclass
class Witnessed(Seen):
    """An OpenCL driver's runs, and what else was learnt while it was open."""

    watch: Watch = field(default_factory=lambda: Watch({}, {}))
    unoptimised: Mapping[str, Array] = field(default_factory=dict)
    structs: Sequence[str] = ()  # the outputs that may have padding


class Witness(NamedTuple):
    name: str
    values: Array


def witnessed(seen: Seen, subject: SourceSubject, backend: Backend) -> Seen:
    """Adds the outputs of an unoptimised build, and what Oclgrind has to know of the driver's own."""
    if seen.refusal or any(outcome.reason in ("build-failed", "hang") for *_, outcome in seen.outcomes):
        return seen
    found = Witnessed(**vars(seen))
    with suppress(Interrupted):
        try:
            _witness(found, subject, backend)
        except DeviceError as error:
            if found.outputs:
                message = f"built with no optimiser, it gave no result: {error}"
                found.cautions.append(Caution("optimiser", message, backend.id))
    return found


def _witness(seen: Witnessed, subject: SourceSubject, backend: Backend) -> None:
    built = subject.build(backend)
    assert built.launcher
    sub_groups = {
        source.entry: signature.sub_groups
        for source, signature in zip(subject.sources, built.signatures, strict=True)
        if isinstance(signature, OpenCLSignature) and uses_collectives(source)
    }
    seen.watch = Watch({group: built.threads(group) for group in built.groups}, sub_groups)
    seen.outcomes += [("determinism", "", misfit) for misfit in _misread_images(subject, built.launcher)]
    taking = {name: built.launcher.parameters[slot] for name, slot in built.launcher.outputs.items()}
    seen.structs = [
        name for name, each in taking.items() if any(not p.element and "void" not in p.spelled for p in each)
    ]
    codes = [code for code in map(code_of, subject.sources) if code.follows_the_driver]
    if names := sorted({name for code in codes for name in code.driver_macros}):
        assert isinstance(backend, WorkerBackend)
        seen.watch = seen.watch._replace(macros=values_on(backend, subject.source, names))
    if is_steady(seen, but_for="written"):  # a lost store may be the compiler's doing
        plain = subject.build(backend, partial(Source._replace, loosen=(UNOPTIMISED,)))
        seen.unoptimised = plain.run(seen.groups[0], POISON)


def _misread_images(subject: SourceSubject, launcher: Launcher) -> Iterator[Outcome]:
    """Finds an image of integers that is read as floats, or the like, for which no result is defined."""
    for call in (call for source in subject.sources for call in code_of(source).calls):
        if not (found := _IMAGE_CALL.fullmatch(call.name)) or all(
            s.entry != call.caller for s in subject.sources
        ):
            continue
        for slot, parameters in launcher.parameters.items():
            if any(p.space == "image" and p.name == call.operand for p in parameters):
                given, wanted = subject.arguments[slot].type.name, found[1][0].replace("h", "f")
                if given[0] != wanted:
                    message = f"{call.at.place}: {call.name} is not defined on an image of {given}"
                    yield Undecided(reason="image-format", message=f"{message}; give it as {wanted}32")
                    return


def has_fixed_bits(codes: Sequence[Code], backend: Described, seen: Seen) -> bool:
    """Says whether the language fixes every bit of the outputs, but for those of NaNs."""
    claims = backend.device.claims
    for code in codes:
        calls = (call for call in code.calls if call.name not in _FIXED_ON_INTEGERS or call.is_of_floats)
        divides = "division" in code.traits or "sqrt" in code.called
        if (
            not code.is_whole
            or code.follows_the_driver
            or not all(_FIXED.fullmatch(call.name) for call in calls)
            or (code.floats and code.loose_pragmas)
            or "f16" in code.floats
            or ("f32" in code.floats and "f32-subnormals" not in claims)
            or ("f32" in code.floats and divides and "f32-correctly-rounded-div-sqrt" not in claims)
        ):
            return False
    return all(caution.kind != CONVERSION for caution in seen.cautions)


def beside(output: Output, values: Array, *, has_floats: bool) -> Array:
    """Gives a witness's values, with the driver's own wherever the language lets them differ."""
    if len(values) != len(output.values):
        return values
    is_open = np.zeros(len(values), np.bool_)
    if output.type.is_float:
        is_open = is_open | (
            np.isnan(numbers_of(values, output.type)) & np.isnan(numbers_of(output.values, output.type))
        )
    elif has_floats and not all(np.isfinite(each).all() for each in output.inputs):
        return output.values  # integers may have been made from a NaN's bits
    elif has_floats and values.itemsize >= 4:
        as_floats = [bits_of(each).view(f"f{values.itemsize}") for each in (values, output.values)]
        is_open = is_open | np.isnan(as_floats).all(axis=0)
    kept: Array = np.where(is_open, bits_of(output.values), bits_of(values)).view(values.dtype)
    return kept


def odd_one_out(backend: Described, output: Output, witnesses: Sequence[Witness]) -> Failed | None:
    """Accuses a driver whose bytes are not those on which the witnesses against it all agree."""
    against = [witness for witness in witnesses if differ(output.values, witness.values).any()]
    if not against:
        return None
    own, names = f"{backend.id} ({backend.device.driver})", [witness.name for witness in against]
    if len(against) > 1 and not any(differ(against[0].values, each.values).any() for each in against):
        sentence = f"{own} is the odd one out: {listed(names)} agree, and it differs"
    else:
        sentence = f"{own} differs from {listed(names)}"
    right = output.typed._replace(values=against[0].values.reshape(output.shape))
    failure = compared(right, output.values, "miscompile", sentence, **output.known)
    assert isinstance(failure, Failed)
    cause = (
        "The language fixes these bytes, so the driver miscompiles the kernel, unless the kernel's "
        "behaviour is undefined, as with a race, an unset variable, a signed overflow, a division by zero, "
        "a misaligned load or a pointer's value"
    )
    return replace(failure, message=f"{failure.message}\n{cause}", next_step=None)


def optimiser_caution(backend: Described, name: str, output: Output, values: Array) -> Iterator[Caution]:
    if differ(output.values, values).any():
        distance = spell_distance(output.values, values, output.type)
        yield Caution("optimiser", f"built with no optimiser, {name!r} changes {distance}", backend.id)

"""From `--backend` selectors to open backends. A new backend is a row of FAMILIES, or a plug-in."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import msgspec

from conformance.backends.cuda import find_emulator, find_gpus
from conformance.backends.interface import Backend, Missing, Options
from conformance.backends.opencl import find_opencl
from conformance.backends.plugins import find_plugin, installed_plugins
from conformance.backends.reference import Reference
from conformance.ops.errors import BackendUnavailable, UsageError, did_you_mean, quoted

_NUMBER = r"0|[1-9][0-9]{0,3}"


@dataclass(frozen=True)
class Family:
    find: Callable[[str | None, Options], Iterable[Backend | Missing]]
    variants: str = ""  # a pattern for what may follow the colon
    example: str = ""
    # Whether it joins a command that names no backend, given those that have joined so far.
    joins: Callable[[Sequence[Backend]], bool] = lambda found: True


def _find_reference(variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    try:
        yield Reference(options.timeout)
    except BackendUnavailable as error:
        yield Missing("reference", error.reason, error.message)


def _plugged_in(name: str, target: str) -> Family:
    """It runs only when named, so installing a plug-in changes no other command."""
    return Family(partial(find_plugin, name, target), _NUMBER, "0", joins=lambda found: False)


def _has_no_gpu(found: Sequence[Backend]) -> bool:
    return all(backend.device.kind != "gpu" for backend in found)


FAMILIES = {
    "reference": Family(_find_reference),
    "opencl": Family(find_opencl, _NUMBER, "0"),
    "cuda": Family(partial(find_gpus, "cuda"), _NUMBER, "0"),
    # It has no device that `cuda` lacks, and loads the same code.
    "pycuda": Family(partial(find_gpus, "pycuda"), _NUMBER, "0", joins=lambda found: False),
    "ptx": Family(find_emulator, r"sm_[0-9]{2,3}", "sm_90", joins=_has_no_gpu),
    "webgpu": _plugged_in("webgpu", "conformance.backends.webgpu:WebGPUDriver"),
}


@dataclass
class Selection:
    backends: list[Backend] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    named: bool = False  # if so, whatever is missing was asked for


def _family(selector: str) -> Family:
    """Installed packages are searched only for a name that is not built in."""
    name = selector.partition(":")[0]
    if name in FAMILIES:
        return FAMILIES[name]
    targets, refused = installed_plugins(FAMILIES)
    if name in targets:
        return _plugged_in(name, targets[name])
    if missing := [msgspec.structs.replace(m, optional=False) for m in refused if m.backend == name]:
        return Family(lambda variant, options: missing, _NUMBER, "0")
    names = [*FAMILIES, *targets]
    hint = did_you_mean(name, names, cutoff=0.4) or f"; the backends are {', '.join(names)}"
    raise UsageError(f"--backend {quoted(selector)} is unknown{hint}")


def parse_selector(selector: str) -> tuple[str, str | None]:
    name, colon, variant = selector.partition(":")
    family = _family(selector)
    if colon and not (family.variants and re.fullmatch(family.variants, variant)):
        nearest = variant.lower() if re.fullmatch(family.variants, variant.lower()) else family.example
        raise UsageError(
            f"--backend {quoted(selector)} is unknown; did you mean '{f'{name}:{nearest}'.rstrip(':')}'?"
        )
    return name, variant if colon else None


@contextmanager
def open_backends(selectors: Sequence[str], options: Options) -> Iterator[Selection]:
    """The named backends, or with no names those that are found. Nothing stands in for a missing one."""
    wanted = [parse_selector(selector) for selector in dict.fromkeys(selectors)]
    if options.icds and wanted and all(name != "opencl" for name, _ in wanted):
        raise UsageError("--icd names an OpenCL driver, but no --backend names opencl")
    if options.loosen and wanted == [("reference", None)]:
        raise UsageError("--loosen changes how a device builds, and the reference builds nothing")
    selection = Selection(named=bool(wanted))
    with ExitStack() as cleanup:
        for name, variant in wanted or [(name, None) for name in FAMILIES]:
            if wanted or FAMILIES[name].joins(selection.backends):
                for found in _family(name).find(variant, options):
                    _admit(
                        found if isinstance(found, Missing) else cleanup.enter_context(found),
                        selection,
                        options,
                    )
        yield selection


def _admit(found: Backend | Missing, selection: Selection, options: Options) -> None:
    if isinstance(found, Missing):
        selection.missing.append(found)
    elif any(backend.id == found.id for backend in selection.backends):
        found.close()
    elif options.require and found.device.kind not in (options.require, "reference"):
        cause = (
            f"{found.device.name} is of class {found.device.kind}, and --require asks for {options.require}"
        )
        selection.missing.append(Missing(found.id, "device-mismatch", cause))
        found.close()
    else:
        selection.backends.append(found)

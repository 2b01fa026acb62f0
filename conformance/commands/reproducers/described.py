"""A dispatch as a reproducer's case.json describes it. A program has format 1, and a kernel case format 2."""

from collections.abc import Iterator
from typing import Any

from conformance.backends.codegen.render import entry_name
from conformance.backends.opencl.icds import SCRUBBED
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.reproducers.locate import Fault
from conformance.corpus.allowed_text import spell_allowed
from conformance.corpus.kernel_cases import KernelArgument, KernelCase
from conformance.ops.ir.types import Array, bits_of

# By a backend's family, the function of host.py that launches there. Any other family is a plug-in.
APIS = {"opencl": "opencl", "cuda": "cuda", "pycuda": "cuda", "ptx": "cuda", "webgpu": "webgpu"}


def _words(values: Array) -> str:
    return " ".join(f"0x{bits:0{2 * values.itemsize}x}" for bits in bits_of(values).tolist())


def _device_of(backend: WorkerBackend) -> dict[str, Any]:
    family, _, number = backend.id.partition(":")
    api = APIS.get(family, "plugin")
    place: dict[str, Any] = {"index": int(number) if number.isdigit() else 0}
    if api == "opencl":
        place = {"library": next(iter(backend.libraries), None), "unset": SCRUBBED}
    elif api == "plugin":
        place |= {"class": backend._spec.arguments["target"], "switches": backend._spec.arguments["switches"]}
    return {"api": api, "device": backend.device.name, **place, "kernel": f"kernel{backend.language.suffix}"}


def _buffers_of(fault: Fault) -> Iterator[dict[str, Any]]:
    for buffer in fault.program.buffers:
        described = {"name": buffer.name, "type": buffer.type.name, "bytes": buffer.type.dtype.itemsize}
        if buffer.role == "input":
            yield described | {"before": _words(fault.launch.inputs[buffer.name])}
        elif buffer.role != "shared":
            after = fault.expected[buffer.name]
            zeros = {"before": _words(bits_of(after) * 0)} if buffer.role == "accumulated" else {}
            yield described | zeros | {"after": _words(after)}


def of_program(fault: Fault, backend: WorkerBackend) -> dict[str, Any]:
    launch = fault.launch
    return {
        "format": 1,
        **_device_of(backend),
        "entry": entry_name(fault.program),
        "flags": backend.device.flags,
        "groups": launch.group_count,
        "group_size": launch.group_size // launch.width,
        "buffers": list(_buffers_of(fault)),
        "scalars": {scalar.name: _words(launch.inputs[scalar.name]) for scalar in fault.program.scalars},
    }


def _of_argument(argument: KernelArgument) -> dict[str, Any]:
    t = argument.type
    described: dict[str, Any] = {"name": argument.name, "type": t.name, "bytes": t.dtype.itemsize}
    if argument.values is not None:
        described["value" if argument.is_scalar else "before"] = _words(argument.values)
    if allowed := argument.allowed:
        described["after"] = _words(allowed.best)
        if allowed.ranges:
            described["allowed"] = spell_allowed(allowed)
            if t.is_float:
                described["nans_above"] = _words(t.from_bits(t.last_number_bits))
    return described


def of_kernel(case: KernelCase, backend: WorkerBackend) -> dict[str, Any]:
    device = _device_of(backend)
    standard = [f"-cl-std={case.standard}"] * bool(case.standard and device["api"] == "opencl")
    return {
        "format": 2,
        **device,
        "entry": case.entry,
        "flags": [*backend.device.flags, *standard],
        "groups": case.groups,
        "group_size": case.group_size,
        "arguments": list(map(_of_argument, case.arguments)),
    }

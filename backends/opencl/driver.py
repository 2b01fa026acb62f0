"""One OpenCL device through PyOpenCL. Imported only in a worker, which sees a single driver."""

import os
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl

from conformance.backends.codegen.dialects import OPENCL
from conformance.backends.includes import include_folders
from conformance.backends.interface import Span
from conformance.backends.opencl.devices import describe, devices_of, testimony_of
from conformance.backends.opencl.images import copy_back, image_of, sampler_of
from conformance.backends.opencl.parameters import parameter_of, seen_through, set_value, sub_groups_of
from conformance.backends.opencl.variants import UNOPTIMISED, OpenCLSignature, mirror_lines
from conformance.backends.receipts import Provenance
from conformance.backends.source import (
    Argument,
    Extent,
    Grid,
    Local,
    Parameter,
    Signature,
    Source,
    local_poison,
    spell_extent,
)
from conformance.backends.worker.guards import Placed
from conformance.ops.ir.types import Array
from conformance.support.cache import CacheEntry, loaded_libraries
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported

_REFUSED_GROUPS = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.INVALID_WORK_ITEM_SIZE)
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
# Variables that shells and test runners change from one command to the next, and that no compiler reads.
_PASSING_SETTING = re.compile(r"_|(OLD)?PWD|SHLVL|PYTEST_\w+|(SSH|XDG_SESSION|TMUX|TERM)\w*|COLUMNS|LINES")
_MOST_COST_OF_A_BINARY = 0.25  # of the build's time
_LONG = re.compile(r"\bu?long\d*\b|\b(0x[0-9a-f]+|\d+)u?l\b", re.IGNORECASE)
# Each feature's extension, and how a compiler's error names it.
_OPTIONAL = {
    "f64": ("cl_khr_fp64", r"fp64|\bdouble\d*\b"),
    "f16": ("cl_khr_fp16", r"fp16|['\"](\w+ )?(convert_|as_)?half\d*['\"]"),
    "sub-groups": ("_subgroups", r"['\"]\w*sub_group\w*['\"]"),
}
_SOILER = """kernel void soil(volatile local uint *words, uint count, uint poison) {
    for (uint n = 0; n < count; n++) words[n] = poison;
}"""
_BYTES_SOILED = 1 << 17
_BYTES_OF_A_DRIVERS_FRAMES = 1 << 14
_SOILINGS = 4  # on a busy CPU, one of a driver's threads may take all the groups of a launch


@dataclass
class Built:
    kernel: Any
    program: Any  # kept, since some drivers disown a program that only its kernel holds
    is_users: bool = False
    parameters: Sequence[Parameter] = ()  # of a user's kernel
    values: dict[int, bytes] = field(default_factory=dict)  # by position; a kernel keeps its arguments


class OpenCLDriver:
    language = "opencl"

    def __init__(
        self,
        index: int,
        loosen: Sequence[str],
        optimise: bool = True,
        library: str = "",
        buffers_apart: bool = False,
    ) -> None:
        """Opens a device. Oclgrind needs `buffers_apart`: it sees an overrun only between allocations."""
        self._loosened, self._optimise, self._buffers_apart = tuple(loosen), optimise, buffers_apart
        devices = devices_of(library)
        if index >= len(devices):
            raise BackendUnavailable(
                "no-device", "it loads no device" if not devices else "a device has gone"
            )
        self.device_count = len(devices)
        self._device = devices[index]
        self._context = cl.Context([self._device])
        self._queue = cl.CommandQueue(self._context)
        self.device = describe(self._device, loosen, optimise)

    def build(self, source: Source) -> tuple[Built, Signature]:
        if source.path:
            return self._build_users(source)
        self._require_long_for(source.text)
        flags = [*self.device.flags, *[f"-cl-std={source.standard}"] * bool(source.standard)]
        program = (self._compile_or_load if source.may_cache else self._compile)(source.text, flags)
        try:
            return Built(cl.Kernel(program, source.entry), program), Signature()
        except cl.Error as error:
            raise DeviceError("build-failed", f"the kernel did not build: {error}") from None

    def _build_users(self, source: Source) -> tuple[Built, Signature]:
        program = self._program_of(source)
        names = [name for name in program.kernel_names.split(";") if name]
        if source.entry not in names:
            raise source.no_such_kernel(names)
        kernel = cl.Kernel(program, source.entry)
        group = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, self._device)
        parameters = [parameter_of(kernel, n) for n in range(kernel.num_args)]
        if not (source.loosen or source.mirrored):  # those follow a plain build, whose arguments fitted

            def build(text: str) -> Any:
                return self._program_of(source._replace(text=f"{source.text}\n\n{text}"))

            parameters = seen_through(parameters, build, self._queue, "f64" in self.device.features)
        signature = OpenCLSignature(tuple(parameters), tuple(group) if any(group) else None)
        signature.sub_groups = sub_groups_of(kernel, self._device)
        return Built(kernel, program, True, parameters), signature

    def _program_of(self, source: Source) -> Any:
        loosen = (*self._loosened, *source.loosen)
        optimise = self._optimise and UNOPTIMISED not in loosen
        flags = [*describe(self._device, loosen, optimise).flags, "-cl-kernel-arg-info"]
        flags += [f"-cl-std={source.standard}"] * bool(source.standard)
        contraction = OPENCL.contraction_line.format("ON" if "fma" in loosen else "OFF")
        text = source.after(contraction, *mirror_lines(source))
        # New links would defeat a driver's cache, so a file that includes nothing gets none.
        with include_folders(source, needed="include" in text) as found, chdir(found.scratch):
            try:
                return self._compile(text, [*flags, *(f"-I{link}" for link in (*found.links, *found.last))])
            except DeviceError as error:
                self._require_what_is_missed_in(error.message)
                self._require_long_for(f"{source.text}\n{error.message}")  # the log may quote a header
                raise DeviceError(error.reason, found.as_named(error.message)) from None

    def _require_what_is_missed_in(self, log: str) -> None:
        """Refuses a file whose errors are about an optional feature that the device lacks."""
        errors = "\n".join(
            re.findall(r"(?i)\berror\b.*", log)
        )  # and not the lines of the file that it quotes
        for feature, (extension, complaint) in _OPTIONAL.items():
            if not re.search(extension, self._device.extensions) and re.search(complaint, errors):
                raise Unsupported("missing-capability", f"the device has no {feature}") from None

    def _require_long_for(self, source: str) -> None:
        """Refuses 64-bit integers on an embedded profile that lacks their extension."""
        device = self._device
        if (
            "EMBEDDED" in device.profile
            and "cles_khr_int64" not in device.extensions
            and _LONG.search(source)
        ):
            raise Unsupported("missing-capability", "the device has no 64-bit integers")

    @cached_property
    def _compiler(self) -> str:
        """Names all that a build may depend on. By now the probe has made the driver load its compiler."""
        settings = sorted(item for item in os.environ.items() if not _PASSING_SETTING.fullmatch(item[0]))
        return ascii((self.device, loaded_libraries(), settings))

    def _compile_or_load(self, source: str, flags: Sequence[str]) -> Any:
        """Builds through the cache, unless the driver makes a binary only by compiling again."""
        is_costly, entry = (
            CacheEntry(self._compiler, "binaries are costly"),
            CacheEntry(self._compiler, *flags, source),
        )
        if sys.platform != "linux" or is_costly.read():
            return self._compile(source, flags)
        if binary := entry.read():
            with suppress(cl.Error), warnings.catch_warnings(action="ignore"):
                loaded: Any = cl._cl._Program(self._context, [self._device], [binary])
                loaded._build(" ".join(flags).encode())
                return cl.Program(loaded)
        began, program, built = time.monotonic(), self._compile(source, flags), time.monotonic()
        with suppress(cl.Error):
            (binary,) = program.get_info(cl.program_info.BINARIES)
            if time.monotonic() - built > (built - began) * _MOST_COST_OF_A_BINARY:
                is_costly.write(b"yes")
            else:
                entry.write(binary)
        return program

    def _compile(self, source: str, flags: Sequence[str]) -> Any:
        # The plain binding: PyOpenCL's wrapper adds its own include folder, and words around the log.
        program: Any = cl._cl._Program(self._context, source)
        try:
            with warnings.catch_warnings(action="ignore"):
                program._build(" ".join(flags).encode())
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG).strip() or str(error)
            raise DeviceError("build-failed", f"the kernel did not build:\n{log}") from None
        return cl.Program(program)

    def launch(self, built: Built, memory: Array, arguments: Sequence[Argument], grid: Grid) -> None:
        kernel, device = built.kernel, self._device
        special = {n: p for n, p in enumerate(built.parameters) if p.space in ("image", "sampler")}
        spans = {a for n, a in enumerate(arguments) if isinstance(a, Span) and n not in special}
        local = [argument.size for argument in arguments if isinstance(argument, Local)]
        if sum(local) > (limit := device.local_mem_size):
            cause = f"the local buffers take {sum(local)} bytes, and it has {limit}"
            raise Unsupported("unsupported-size", cause)
        # A CPU may keep local buffers on a stack, whose top the driver's own calls overwrite after soiling.
        padded = sum(local) + _BYTES_OF_A_DRIVERS_FRAMES * len(local)
        has_room = self.device.kind == "cpu" and padded <= min(_BYTES_SOILED, limit // 2)
        apart = [memory[s.offset : s.offset + max(s.size, 1)] for s in spans]  # a size of 0 is an error
        blocks, images = apart if self._buffers_apart else [memory], []
        with self._allocating(memory.nbytes) as cleanup:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            wholes = [cl.Buffer(self._context, flags, hostbuf=block) for block in blocks]
            regions = (wholes[0].get_sub_region(s.offset, max(s.size, 1)) for s in spans)
            parts = dict(zip(spans, wholes if self._buffers_apart else regions, strict=True))
            for buffer in wholes if self._buffers_apart else [*wholes, *parts.values()]:
                cleanup.callback(buffer.release)
            for position, argument in enumerate(arguments):
                if position in special and isinstance(argument, bytes):
                    kernel.set_arg(position, sampler := sampler_of(self._context, argument))
                    cleanup.callback(id, sampler)  # it must outlive the launch
                elif position in special and isinstance(argument, Placed):
                    kernel.set_arg(
                        position, image := image_of(self._context, special[position], argument, memory)
                    )
                    cleanup.callback(image.release)
                    images += [(image, argument)] * (not special[position].is_const)
                elif isinstance(argument, Span):
                    kernel.set_arg(position, parts[argument])
                elif isinstance(argument, Local):
                    kernel.set_arg(
                        position, cl.LocalMemory(argument.size + _BYTES_OF_A_DRIVERS_FRAMES * has_room)
                    )
                elif built.values.get(position) != argument:
                    (set_value if built.is_users else cl.Kernel.set_arg)(kernel, position, argument)
                    built.values[position] = argument
            if built.is_users and not self._buffers_apart and (local or _local_bytes(kernel, device)):
                self._soil_local_memory(local_poison(memory))
            self._run(kernel, grid)
            for block, whole in zip(blocks, wholes, strict=True):
                cl.enqueue_copy(self._queue, block, whole)
            for image, span in images:
                copy_back(self._queue, image, span, memory)

    @cached_property
    def _soiler(self) -> Any:
        return self.build(Source("opencl", "", _SOILER, "soil"))[0]

    def _soil_local_memory(self, poison: int) -> None:
        """Fills local memory, so that a kernel which reads it unset gives other bytes at each launch."""
        kernel, size = self._soiler.kernel, min(_BYTES_SOILED, self._device.local_mem_size * 7 // 8)
        kernel.set_args(cl.LocalMemory(size), np.uint32(size // 4), np.uint32(poison * 0x01010101))
        for _ in range(_SOILINGS):
            self._run(kernel, Grid((16 * self._device.max_compute_units,), (1,)))

    def testify(self, built: Built) -> tuple[Provenance, str | None]:
        return testimony_of(built.program, self._queue.device)

    @contextmanager
    def _allocating(self, size: int) -> Iterator[ExitStack]:
        """Owns a dispatch's buffers, and reports a lack of memory, which may show only at the launch."""
        if size > (limit := self._device.max_mem_alloc_size):
            raise Unsupported("unsupported-size", f"the buffers take {size} bytes, and it has {limit}")
        try:
            with ExitStack() as cleanup:
                yield cleanup
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY:
                raise
            cause = f"the buffers take {size} bytes, and the driver is out of memory"
            raise Unsupported("unsupported-size", cause) from None

    def _run(self, kernel: Any, grid: Grid) -> None:
        """Launches and waits. An error that shows only in waiting is the kernel's fault, and no refusal."""
        try:
            launched = self._enqueue(kernel, grid)
        except cl.Error as error:
            if cause := self._excuse(kernel, grid.group, error.code):
                raise Unsupported("unsupported-size", cause) from None
            raise
        launched.wait()

    def _enqueue(self, kernel: Any, grid: Grid) -> Any:
        threads = tuple(count * size for count, size in zip(grid.groups, grid.group, strict=True))
        return cl.enqueue_nd_range_kernel(self._queue, kernel, threads, grid.group, grid.offset or None)

    def _excuse(self, kernel: Any, group: Extent, code: int) -> str | None:
        """Says why the specification lets the driver refuse this launch, if it does.

        Asked only after a refusal: some drivers state a lower limit than they enforce.
        """
        device, info = self._device, cl.kernel_work_group_info
        if code in _REFUSED_GROUPS:
            if prod(group) > (limit := kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)):
                return f"this kernel runs in groups of up to {limit}, not {spell_extent(group)}"
            if any(size > most for size, most in zip(group, device.max_work_item_sizes, strict=False)):
                most = spell_extent(tuple(device.max_work_item_sizes))
                return f"the device takes groups of up to {most}, not {spell_extent(group)}"
        elif code == cl.status_code.OUT_OF_RESOURCES:
            if (size := kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device)) > device.local_mem_size:
                return f"the local buffers take {size} bytes, and it has {device.local_mem_size}"
            # NVIDIA and Mali say this of a group that needs more registers than there are.
            if smaller := self._smaller_group_that_runs(kernel, group):
                sizes = f"{spell_extent(smaller)}, and lacks the resources for {spell_extent(group)}"
                return f"the device runs this kernel in groups of {sizes}"
        return None

    def _smaller_group_that_runs(self, kernel: Any, group: Extent) -> Extent | None:
        """Finds a smaller group that runs. Gives None if this size runs alone: the cause was another."""
        smaller = group
        while True:
            with suppress(cl.Error):
                self._enqueue(kernel, Grid((1,) * len(group), smaller)).wait()
                return None if smaller == group else smaller
            if prod(smaller) == 1:
                return None
            longest = smaller.index(max(smaller))
            smaller = (*smaller[:longest], smaller[longest] // 2, *smaller[longest + 1 :])


def _local_bytes(kernel: Any, device: cl.Device) -> int:
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device))

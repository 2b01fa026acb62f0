"""The OpenCL driver, with what users' source files need. Imported only in a worker."""

import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyopencl as cl
from msgspec.structs import replace

from conformance.backends.dialects import OPENCL
from conformance.backends.interface import Span
from conformance.backends.opencl_driver import OpenCLDriver, describe
from conformance.backends.receipts import Provenance
from conformance.backends.source import Grid, Language, Local, Parameter, Signature, Source, spell_extent
from conformance.ops.errors import DeviceError, Unsupported, UsageError
from conformance.ops.types import Array

_ELEMENTS = {"char": "i8", "short": "i16", "int": "i32", "long": "i64"}
_ELEMENTS |= {f"u{name}": f"u{element[1:]}" for name, element in _ELEMENTS.items()}
_ELEMENTS |= {"half": "f16", "float": "f32", "double": "f64"}
_LINK = "included-"
_REFUSED_GROUPS = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.INVALID_WORK_ITEM_SIZE)


class OpenCLSourceDriver(OpenCLDriver):
    language: Language = "opencl"

    def __init__(
        self, index: int, loosen: Sequence[str], optimise: bool = True, buffers_apart: bool = False
    ) -> None:
        """Oclgrind sees an access outside a buffer only if each is an allocation of its own."""
        super().__init__(index, loosen, optimise)
        self._loosened, self._optimise, self._buffers_apart = tuple(loosen), optimise, buffers_apart

    def build_source(self, source: Source) -> tuple[Any, Signature]:
        # Intel's driver disowns a program that only its kernel still holds.
        program = self._program = self._program_of(source)
        names = [name for name in program.kernel_names.split(";") if name]
        if source.entry not in names:
            raise source.no_such_kernel(names)
        kernel = cl.Kernel(program, source.entry)
        group = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, self._device)
        parameters = tuple(_parameter(kernel, n, source.text) for n in range(kernel.num_args))
        return kernel, Signature(parameters, tuple(group) if any(group) else None)

    def _program_of(self, source: Source) -> Any:
        loosen = (*self._loosened, *source.loosen)
        flags = [*describe(self._device, loosen, self._optimise).flags, "-cl-kernel-arg-info"]
        text = source.after(OPENCL.contraction_line.format("ON" if "fma" in loosen else "OFF"))
        # Drivers split flags at spaces and disagree about quotes, so each folder is reached by a link.
        with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            links = {f"{scratch}/{_LINK}{n}": folder for n, folder in enumerate(source.folders)}
            for link, folder in links.items():
                Path(link).symlink_to(Path(folder).absolute())
            # The plain binding: PyOpenCL's wrapper adds its own include folder, and words around the log.
            program: Any = cl._cl._Program(self._context, text)
            try:
                program._build(" ".join([*flags, *(f"-I{link}" for link in links)]).encode())
            except cl.Error as error:
                log = program.get_build_info(self._device, cl.program_build_info.LOG).strip() or str(error)
                for link, folder in links.items():
                    log = log.replace(f"{link}/", f"{folder}/")
                if "f64" not in self.device.features and re.search(r"fp64|\bdouble", log):
                    raise Unsupported("missing-capability", "the device has no f64") from None
                raise DeviceError("build-failed", f"the kernel did not build:\n{log}") from None
        return cl.Program(program)

    def testify(self, kernel: Any) -> tuple[Provenance, str]:
        """Without the links to include folders, which have other names at each build."""
        provenance, sha256 = super().testify(kernel)
        flags = tuple(flag for flag in provenance.flags if f"/{_LINK}" not in flag)
        return replace(provenance, flags=flags), sha256

    def launch_grid(
        self, kernel: Any, memory: Array, arguments: Sequence[Span | Local | bytes], grid: Grid
    ) -> None:
        device = self._device
        local = sum(argument.size for argument in arguments if isinstance(argument, Local))
        for what, size, limit in (
            ("buffers", memory.nbytes, device.max_mem_alloc_size),
            ("local buffers", local, device.local_mem_size),
        ):
            if size > limit:
                raise Unsupported("unsupported-size", f"the {what} take {size} bytes, and it has {limit}")
        spans = [argument for argument in arguments if isinstance(argument, Span)]
        blocks = [memory[s.offset : s.offset + s.size] for s in spans] if self._buffers_apart else [memory]
        with ExitStack() as cleanup:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            wholes = [cl.Buffer(self._context, flags, hostbuf=block) for block in blocks]
            parts = wholes if self._buffers_apart else [wholes[0].get_sub_region(*span) for span in spans]
            for buffer in wholes if self._buffers_apart else [*wholes, *parts]:
                cleanup.callback(buffer.release)
            for position, argument in enumerate(arguments):
                if isinstance(argument, Span):
                    kernel.set_arg(position, parts[spans.index(argument)])
                elif isinstance(argument, Local):
                    kernel.set_arg(position, cl.LocalMemory(argument.size))
                else:
                    _set_value(kernel, position, argument)
            self._run_grid(kernel, grid)
            for block, whole in zip(blocks, wholes, strict=True):
                cl.enqueue_copy(self._queue, block, whole)

    def _run_grid(self, kernel: Any, grid: Grid) -> None:
        threads = tuple(count * size for count, size in zip(*grid, strict=True))
        try:
            cl.enqueue_nd_range_kernel(self._queue, kernel, threads, grid.group).wait()
        except cl.Error as error:
            if error.code not in _REFUSED_GROUPS:
                raise
            cause = f"the device does not run this kernel in groups of {spell_extent(grid.group)}"
            raise Unsupported("unsupported-size", cause) from None


def _set_value(kernel: Any, position: int, value: bytes) -> None:
    try:
        kernel.set_arg(position, value)
    except cl.Error as error:
        if error.code != cl.status_code.INVALID_ARG_SIZE:
            raise
        cause = f"argument {position + 1} has {len(value)} bytes, which is not the size of its parameter"
        raise UsageError(f"{kernel.function_name}: {cause}") from None


def _parameter(kernel: Any, position: int, text: str) -> Parameter:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, spelled = (kernel.get_arg_info(position, what) for what in (info.NAME, info.TYPE_NAME))
    base = spelled.rstrip("* ")
    if re.fullmatch(r"image\w+_t|sampler_t|queue_t", base):
        return Parameter(name, "other", spelled)
    # Drivers give a typedef's name. One that the file defines in a single way can be seen through.
    meanings = set(re.findall(rf"\btypedef\s+([\w ]+?)\s+{re.escape(base)}\s*;", text))
    base = meanings.pop() if len(meanings) == 1 and not re.search(r"#\s*if", text) else base
    scalar, lanes = re.findall(r"(?s)(.*?)(\d*)$", base.replace("unsigned ", "u"))[0]
    element = _ELEMENTS.get(scalar)
    if spelled.endswith("*"):
        is_local = kernel.get_arg_info(position, info.ADDRESS_QUALIFIER) == spaces.LOCAL
        return Parameter(name, "local" if is_local else "buffer", spelled, element)
    count = 4 if lanes == "3" else int(lanes or 1)
    return Parameter(name, "value", spelled, element, int(element[1:]) // 8 * count if element else None)

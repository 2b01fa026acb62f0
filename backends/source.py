"""A kernel's source, whether generated or a user's, and the driver that builds and launches it."""

from collections.abc import Sequence
from math import prod
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, Protocol

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.interface import Device, Span
from conformance.ops.ir.types import Array
from conformance.support.errors import Unsupported, UsageError, did_you_mean, quoted

Extent = tuple[int, ...]  # in one to three dimensions

PRE_INCLUDED = "pre-included-"  # with a number, it names the link to a pre-included header's folder


def spell_extent(extent: Extent) -> str:
    return "x".join(map(str, extent))


def in_three_dimensions(extent: Extent) -> Extent:
    return (*extent, 1, 1)[:3]


class Source(NamedTuple):
    language: str
    path: str  # of a user's file, as messages name it; empty for generated code
    text: str
    entry: str
    defines: tuple[str, ...] = ()  # NAME or NAME=VALUE
    folders: tuple[str, ...] = ()  # searched for includes
    loosen: tuple[str, ...] = ()  # beyond what the backend was opened with
    mirrored: bool = False  # in OpenCL: threads and groups take their numbers from the other end
    working_folder: str = ""  # the user's, which a worker that was started earlier may not share
    decoded: tuple[tuple[str, bytes], ...] = ()  # headers' paths and texts, to be read in place of the files
    may_cache: bool = False  # a build from an earlier run will do
    standard: str = ""  # the language's version, such as CL3.0, if not the compiler's default
    is_plain: bool = False  # it has no path, yet is not rendered from a program, and may call any built-in
    is_ptx: bool = False  # in CUDA: the text is PTX already
    pre_includes: tuple[str, ...] = ()  # headers that are read before the text
    watched: bool = False  # on the emulator: its detectors watch each launch
    reading: str = ""  # names one reading of the user's files, within which a build may be used again
    nvcc_refusal: str = ""  # why nvcc did not take the file, so that NVRTC is to build it

    @property
    def plain_name(self) -> str:
        """The kernel's name without a namespace or a template's arguments."""
        return self.entry.partition("<")[0].rpartition(":")[2]

    @property
    def name_in_logs(self) -> str:
        return "".join(c if c.isprintable() and c not in '"\\' else "_" for c in self.path)

    @property
    def define_lines(self) -> list[str]:
        """Lines and not flags, because OpenCL splits its flags at spaces."""
        pairs = (define.partition("=") for define in self.defines)
        return [f"#define {name} {value if given else 1}" for name, given, value in pairs]

    def after(self, *lines: str) -> str:
        """Puts the text behind these lines, the defines and the pre-includes, and keeps its line numbers."""
        includes = [
            f'#include "{PRE_INCLUDED}{number}/{path.name}"' if path.is_absolute() else f'#include "{path}"'
            for number, path in enumerate(map(PurePath, self.pre_includes))
        ]
        includes[:0] = ['#line 1 "(--pre-include)"'] * bool(includes)
        start = f'#line 1 "{self.name_in_logs}"'
        return "\n".join([*lines, *self.define_lines, *includes, start, self.text, ""])

    def wrong_language(self) -> Unsupported:
        language = LANGUAGES[self.language].title
        return Unsupported("wrong-language", f"the kernel was not run: this backend does not take {language}")

    def no_such_kernel(self, found: Sequence[str]) -> UsageError:
        hint = did_you_mean(self.entry, found) or f"; its kernels are: {', '.join(found) or 'none'}"
        return UsageError(f"{self.path}: has no kernel {quoted(self.entry)}{hint}")


class Parameter(NamedTuple):
    """A kernel's parameter, as far as the compiler tells."""

    name: str
    space: Literal["buffer", "local", "value", "image", "sampler", "other"]
    spelled: str
    element: str | None = None  # such as f32, for a scalar or a vector
    size: int | None = None  # of a value, in bytes
    is_const: bool = False  # of a buffer or an image: the kernel is declared only to read it


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...] = ()  # of a user's kernel
    group: Extent | None = None  # the only size that the kernel allows
    opcodes: tuple[str, ...] = ()  # of its PTX
    has_dynamic_shared: bool = False
    ptx: str = ""  # of a user's CUDA kernel and what it calls, with line information
    warnings: tuple[tuple[str, str], ...] = ()  # the compiler's, each a place such as k.cu:7 and a message
    compiler: str = ""  # that built a user's CUDA kernel, with its version


class Local(NamedTuple):
    """Bytes for each group: a `__local` argument, or CUDA's dynamic shared memory."""

    size: int


class Grid(NamedTuple):
    groups: Extent
    group: Extent
    offset: Extent = ()  # in OpenCL, the first thread's global ids

    @property
    def counts(self) -> tuple[int, int]:
        """The groups, and the threads in each."""
        return prod(self.groups), prod(self.group)


Argument = Span | Local | bytes  # a scalar comes as its bytes


class Driver(Protocol):
    """The thin layer over a vendor's API. It lives in a worker process, and may raise DeviceError.

    Receipts are made from `device` as it is after each launch. Where the API can say more, add a method
    `testify(kernel)` that gives the last launch's Provenance, and the SHA-256 of the source if it has that.
    """

    language: str
    device_count: int  # of the driver that this device belongs to

    @property
    def device(self) -> Device: ...

    def build(self, source: Source) -> tuple[Any, Signature]: ...

    def launch(self, kernel: Any, memory: Array, arguments: Sequence[Argument], grid: Grid) -> None:
        """Copies all of `memory` to the device, runs the kernel, and copies all of it back."""


def local_poison(memory: Array) -> int:
    """Gives the byte for unset local memory. It changes with the guards' poison, but is not that poison."""
    return int(memory[0]) ^ 0x33


def without_local(arguments: Sequence[Argument]) -> tuple[list[Span | bytes], int]:
    """Gives the arguments as CUDA takes them, and the bytes of dynamic shared memory."""
    shared = sum(argument.size for argument in arguments if isinstance(argument, Local))
    return [argument for argument in arguments if not isinstance(argument, Local)], shared

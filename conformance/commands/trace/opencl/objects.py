"""Follows the making of buffers, images, programs and kernels."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import xxhash

from conformance.commands.trace.entries import Build, Transfer, Unit
from conformance.commands.trace.opencl import api
from conformance.commands.trace.opencl.memory import Allocation, Memory, image_of, size_of
from conformance.commands.trace.opencl.poison import Patches, hide
from conformance.commands.trace.opencl.process import Given, Kernel, Process, Program, Thread
from conformance.commands.trace.opencl.remote import Call
from conformance.commands.trace.records import as_text

_ARG_INFO = b" -cl-kernel-arg-info"
_FOLDER = re.compile(r"""(?<!\S)-I\s*(?:"[^"]*"|'[^']*'|\S+)""")


def _made(call: Call) -> int:
    """Makes a memory object that the host may read and write, as the recorder must."""
    call["flags"] &= ~api.MEM_HOST_LIMITS
    return call.make()


def _allocated(call: Call, thread: Thread, size: int) -> Memory:
    number = next(thread.process.recording.writer.numbers)
    return Memory(call.result, Allocation(number, Patches(0 if call["host"] else size)), 0, size)


def _note_contents(call: Call, thread: Thread, memory: Memory, digest: str) -> None:
    entry = Transfer(
        call=call.name,
        direction="write",
        thread=thread.name,
        memory=memory.allocation.number,
        offset=0,
        size=memory.size,
        digest=digest,
    )
    thread.process.recording.writer.add(entry)


def create_buffer(call: Call, thread: Thread) -> None:
    if not _made(call):
        return
    thread.process.memories.add(call.result, memory := _allocated(call, thread, call["size"]))
    if call["host"]:
        digest, at, patches = xxhash.xxh3_128(), 0, memory.allocation.patches
        patches.replace(0, memory.size, thread.leaks.within(call.remote, call["host"], memory.size))
        for values in call.remote.pieces(call["host"], memory.size):
            for part in (part for patch in patches.between(at, at + values.size) for part in patch.split()):
                hide(values[part.start - at : part.stop - at], part, is_of_words=False)
            digest.update(values.data)
            at += values.size
        _note_contents(call, thread, memory, digest.hexdigest())


def create_sub_buffer(call: Call, thread: Thread) -> None:
    if _made(call):
        parent, (offset, size) = thread.process.memories[call["mem"]], call.remote.words(call["region"], 2)
        thread.process.memories.add(call.result, Memory(call.result, parent.allocation, offset, size))


def create_image(call: Call, thread: Thread) -> None:
    if not _made(call):
        return
    memories, image = thread.process.memories, image_of(call.remote, call.result)
    # The last of cl_image_desc's nine words is the object whose bytes the image shows.
    behind = "description" in call and call.remote.words(call["description"], 9)[8]
    memory = replace(_allocated(call, thread, size_of(image)), image=image)
    memories.add(call.result, replace(memory, behind=memories[behind]) if behind else memory)
    if call["host"]:  # its rows may have gaps, so its first launch gives its digest
        _note_contents(call, thread, memory, "")


def _build_of(process: Process, units: tuple[Unit, ...], link_options: str = "") -> Build:
    folder = ""
    with suppress(OSError):
        folder = as_text(os.fspath(Path(f"/proc/{process.pid}/cwd").readlink()))
    # The same headers lie in other folders on another machine.
    parts = [(unit.source, _FOLDER.sub("", unit.options).split(), unit.headers) for unit in units]
    key = xxhash.xxh3_128_hexdigest(msgspec.json.encode((parts, link_options)))
    return Build(id=key, units=units, link_options=link_options, folder=folder)


def create_program(call: Call, thread: Thread) -> None:
    if not call.make():
        return
    remote, units = call.remote, tuple[Unit, ...]()
    if "strings" in call:
        strings = remote.words(call["strings"], call["count"])
        lengths = remote.words(call["lengths"], call["count"]) or [0] * len(strings)
        parts = (
            remote.read(at, n) if n else remote.string(at) for at, n in zip(strings, lengths, strict=True)
        )
        units = (Unit(as_text(b"".join(part.partition(b"\0")[0] for part in parts))),)
    thread.process.programs.add(call.result, Program(call.result, _build_of(thread.process, units)))


def build_program(call: Call, thread: Thread) -> None:
    """Notes the options first, since a callback may make kernels before the call returns."""
    process, remote, headers = thread.process, call.remote, {}
    if not (program := process.programs.get(call["program"])):
        return
    options = remote.string(call["options"])
    if "headers" in call:
        handles, names = (remote.words(call[each], call["count"]) for each in ("headers", "names"))
        for handle, name in zip(handles, names, strict=True):
            texts = (unit.source for unit in process.programs[handle].build.units)
            headers[as_text(remote.string(name))] = "".join(texts)
    units = tuple(Unit(unit.source, as_text(options), headers) for unit in program.build.units)
    program.build, program.is_written, program.parameters = _build_of(process, units), False, {}
    if units:
        call["options"] = remote.put((options + _ARG_INFO).lstrip() + b"\0")
    call.make()


def link_program(call: Call, thread: Thread) -> None:
    process, remote = thread.process, call.remote
    if call.make():
        parts = [process.programs[each].build.units for each in remote.words(call["programs"], call["count"])]
        units = tuple(unit for part in parts for unit in part) if all(parts) else ()
        process.programs.add(
            call.result,
            Program(call.result, _build_of(process, units, as_text(remote.string(call["options"])))),
        )


def _note_kernel(call: Call, process: Process, handle: int) -> None:
    name = call.remote.text("clGetKernelInfo", handle, api.KERNEL_NAME)
    process.kernels.add(handle, Kernel(process.programs[call["program"]], name))
    process.programs.count(call["program"], 1)  # a program lives as long as its kernels


def create_kernel(call: Call, thread: Thread) -> None:
    if call.make():
        _note_kernel(call, thread.process, call.result)


def create_kernels(call: Call, thread: Thread) -> None:
    call["made"] = call["made"] or call.remote.put_words(0)
    if call.succeeds() and call["kernels"]:
        count = int.from_bytes(call.remote.read(call["made"], 4), "little")
        for handle in call.remote.words(call["kernels"], count):
            _note_kernel(call, thread.process, handle)


def clone_kernel(call: Call, thread: Thread) -> None:
    if call.make():
        original = thread.process.kernels[call["kernel"]]
        thread.process.kernels.add(call.result, replace(original, given=dict(original.given)))
        thread.process.programs.count(original.program.handle, 1)


def set_argument(call: Call, thread: Thread) -> None:
    if call.succeeds():
        process, value = (
            thread.process,
            call.remote.read(call["value"], call["size"]) if call["value"] else None,
        )
        handle = int.from_bytes(value, "little") if value and len(value) == 8 else 0
        memory = process.memories.get(handle)
        process.kernels[call["kernel"]].given[call["index"]] = Given(call["size"], value, memory)


def count_reference(call: Call, thread: Thread) -> None:
    """Counts before the call is passed on, since another thread may get a freed handle at once."""
    process, kind = thread.process, call.name.removeprefix("clRetain").removeprefix("clRelease")
    handles = (
        process.kernels if kind == "Kernel" else process.programs if kind == "Program" else process.memories
    )
    if isinstance(gone := handles.count(call["handle"], 1 if "Retain" in call.name else -1), Kernel):
        process.programs.count(gone.program.handle, -1)

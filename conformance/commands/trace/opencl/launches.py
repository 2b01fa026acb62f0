"""Records a launch: its arguments, and the digests of its buffers before and after."""

import re

from msgspec.structs import replace

from conformance.commands.trace.captures import MAX_CAPTURED_BYTES
from conformance.commands.trace.entries import ENDED, UNSET, Argument, Data, Launch, Remark
from conformance.commands.trace.opencl import api
from conformance.commands.trace.opencl.memory import Memory, Region, Seen
from conformance.commands.trace.opencl.process import Blind, Command, Given, Kernel, Parameter, Process
from conformance.commands.trace.opencl.remote import Gone, Refused, Remote

_NUMBERS = re.compile(r"(u|unsigned )?(char|short|int|long|half|float|double)(2|4|8|16)?")
_IMAGE = re.compile(r"\bimage[123]d\w*_t$")
_WORDS = re.compile(r"(u|unsigned )?(int|long|float|double)\d*\s*\*")
_SAMPLERS = {
    api.SAMPLER_FILTER: {0x1140: "nearest", 0x1141: "linear"},
    api.SAMPLER_ADDRESSING: dict(
        enumerate(("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"), 0x1130)
    ),
    api.SAMPLER_NORMALIZED: {0: "unnormalized", 1: "normalized"},
}


def _parameter(remote: Remote, handle: int, position: int) -> Parameter:
    try:
        name, spelled = (
            remote.text("clGetKernelArgInfo", handle, position, q) for q in (api.ARG_NAME, api.ARG_TYPE)
        )
        queries = (api.ARG_ADDRESS, api.ARG_ACCESS, api.ARG_QUALIFIERS)
        space, access, qualifiers = (
            remote.number("clGetKernelArgInfo", handle, position, q) for q in queries
        )
    except Refused:
        return Parameter()
    is_const = (
        space == api.ADDRESS_CONSTANT or access == api.ACCESS_READ_ONLY or qualifiers & api.QUALIFIER_CONST
    )
    return Parameter(name, spelled, space, bool(is_const))


def _parameters(remote: Remote, handle: int, kernel: Kernel) -> list[Parameter]:
    if kernel.name not in kernel.program.parameters:
        count = remote.number("clGetKernelInfo", handle, api.KERNEL_NUM_ARGS)
        kernel.program.parameters[kernel.name] = [_parameter(remote, handle, n) for n in range(count)]
    return kernel.program.parameters[kernel.name]


def _argument(
    remote: Remote, process: Process, parameter: Parameter, given: Given
) -> tuple[Argument, Memory | None]:
    """Describes an argument, and finds its memory. If the parameter is unknown, the value must tell."""
    known = Argument(role="value", name=parameter.name, type=parameter.type, is_const=parameter.is_const)
    word = int.from_bytes(given.value or b"", "little")
    if parameter.type == "sampler_t":
        words = (
            row.get(remote.number("clGetSamplerInfo", word, query), "?") for query, row in _SAMPLERS.items()
        )
        return replace(known, role="sampler", value=",".join(words)), None
    if parameter.space == api.ADDRESS_LOCAL or (given.value is None and not parameter.space):
        return replace(known, role="local", size=given.size), None
    is_image = _IMAGE.search(parameter.type)
    is_pointer = parameter.space in (api.ADDRESS_GLOBAL, api.ADDRESS_CONSTANT)
    if not (is_image or is_pointer or (given.memory and not parameter.space)):
        is_plain = _NUMBERS.fullmatch(parameter.type) or (given.size <= 4 and not parameter.type)
        value = (given.value or b"").hex()
        return replace(known, role="value" if is_plain else "struct", size=given.size, value=value), None
    if not word:
        return replace(known, role="null"), None
    if (memory := process.memories[word]) is not given.memory:
        raise Blind("the program launches a kernel with a buffer that it has released")
    if memory.behind:
        memory = memory.behind
    elif image := memory.image:
        known = replace(known, value=image.format, shape=image.shape)
    where = {"memory": memory.allocation.number, "offset": memory.offset, "size": memory.size}
    return replace(known, role="image" if memory.image else "buffer", **where), memory


def _described(command: Command) -> tuple[Launch, dict[int, Memory]] | None:
    """Describes the launch, unless an argument has not been set."""
    call, process = command.call, command.thread.process
    kernel, remote, dimensions = process.kernels[call["kernel"]], call.remote, call.get("dimensions")
    parameters = _parameters(remote, call["kernel"], kernel)
    if any(position not in kernel.given for position in range(len(parameters))) or dimensions > 3:
        return None
    pairs = [_argument(remote, process, each, kernel.given[n]) for n, each in enumerate(parameters)]
    sizes = [remote.words(call[name], dimensions) for name in ("threads", "group", "offset") if name in call]
    threads, group, offset = sizes or ((1,), (1,), ())
    launch = Launch(
        api="opencl",
        name=kernel.name,
        thread=command.thread.name,
        arguments=tuple(argument for argument, _ in pairs),
        build=kernel.program.build.id,
        threads=threads,
        group=group,
        offset=offset if any(offset) else (),
    )
    return launch, {position: memory for position, (_, memory) in enumerate(pairs) if memory}


def _looked_at(command: Command, launch: Launch, memories: dict[int, Memory]) -> dict[int, Seen]:
    seen: dict[Memory, Seen] = {}
    are_words = {position: bool(_WORDS.fullmatch(launch.arguments[position].type)) for position in memories}
    for position, memory in memories.items():
        memory.allocation.is_of_bytes |= not (are_words[position] or launch.arguments[position].is_const)
    for position, memory in memories.items():
        if memory not in seen:
            region, user = Region(memory, memory.offset, memory.size), f"{launch.name} {position}"
            seen[memory] = command.contents.look(region, user, is_of_words=are_words[position])
    return {position: seen[memory] for position, memory in memories.items()}


def _captured(command: Command, launch: Launch, memories: dict[int, Memory]) -> Launch:
    recording = command.thread.process.recording
    if not recording.wants(launch) or sum(memory.size for memory in memories.values()) > MAX_CAPTURED_BYTES:
        return launch
    number = next(recording.writer.numbers)
    for position, memory in memories.items():
        for contents, unset in command.contents.captured(memory):
            recording.writer.add(Data(capture=number, argument=position, contents=contents, unset=unset))
    return replace(launch, capture=number)


def launch_kernel(command: Command) -> None:
    process = command.thread.process
    if not command.call["kernel"] or not (described := _described(command)):
        if command.run():
            raise Blind("the program sets a kernel's arguments through an extension")
        return
    (launch, memories), writer = described, process.recording.writer
    arguments = list(launch.arguments)
    for position, seen in _looked_at(command, launch, memories).items():
        arguments[position] = replace(arguments[position], before=seen.digest, has_unset=seen.has_unset)
    launch = _captured(command, replace(launch, arguments=tuple(arguments)), memories)
    if not (program := process.kernels[command.call["kernel"]].program).is_written:
        program.is_written = True
        writer.add(program.build)
    try:
        if not command.run():
            refusal = f"the driver refused a launch of {launch.name}, with the error {command.call.status}"
            writer.add(Remark(topic="refused", message=refusal))
            return
        after = _looked_at(command, launch, memories)
    except (Gone, Refused) as error:
        writer.add(replace(launch, failure=str(error) or ENDED))
        raise
    for position, memory in memories.items():
        arguments[position] = argument = replace(arguments[position], after=after[position].digest)
        span = memory.offset, memory.offset + memory.size
        command.touches(memory, *span, launch.name, is_write=argument.after != argument.before)
    writer.add(replace(launch, arguments=tuple(arguments)))
    for name in (argument.name for argument in arguments if argument.after == UNSET):
        given = f"{launch.name} is given {name or 'a buffer'}, in which nobody has written"
        writer.add(Remark(topic="uninitialised", message=f"{given}; --check-all tells whether it reads that"))
    if not program.build.units:
        writer.unseen(
            f"the kernel {launch.name} comes from a binary, so its source and its build are not known"
        )

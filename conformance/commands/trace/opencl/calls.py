"""The table of the calls that the recorder watches, and what all commands and waits have in common."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from conformance.backends.interface import Device
from conformance.backends.opencl.names import class_of
from conformance.commands.trace.entries import DeviceUsed
from conformance.commands.trace.opencl import api, objects, transfers
from conformance.commands.trace.opencl.launches import launch_kernel
from conformance.commands.trace.opencl.memory import Contents
from conformance.commands.trace.opencl.ordering import Queue
from conformance.commands.trace.opencl.process import Blind, Command, Thread
from conformance.commands.trace.opencl.remote import Call, Gone, Refused, Remote

Handler = Callable[[Call, Thread], None]

# An extension's function is called directly, and not through the loader.
_UNSEEN_EXTENSIONS = re.compile(r"cl(Command|SetKernelArg|EnqueueCommandBuffer|EnqueueMem|EnqueueSVM)\w*")


def _device_of(remote: Remote, queue: int) -> Device:
    device = remote.number("clGetCommandQueueInfo", queue, api.QUEUE_DEVICE)
    number = partial(remote.number, "clGetDeviceInfo", device)
    text = partial(remote.text, "clGetDeviceInfo", device)
    platform = remote.text("clGetPlatformInfo", number(api.DEVICE_PLATFORM), api.PLATFORM_NAME)
    driver, kind = f"{platform} {text(api.DRIVER_VERSION)}", class_of(number(api.DEVICE_TYPE))
    return Device(text(api.DEVICE_NAME), driver, kind, (), number(api.DEVICE_MAX_WORK_GROUP_SIZE))


def _create_queue(call: Call, thread: Thread) -> None:
    if queue := call.make():
        properties = call.remote.number("clGetCommandQueueInfo", queue, api.QUEUE_PROPERTIES)
        if properties & api.QUEUE_ON_DEVICE:
            raise Blind("the program lets kernels launch kernels")
        device = DeviceUsed(device=_device_of(call.remote, queue))
        thread.process.queues[queue] = Queue(not properties & api.QUEUE_OUT_OF_ORDER), device


def _command(work: Callable[[Command], object], call: Call, thread: Thread) -> None:
    """Runs a command to its end, while no other of the process runs."""
    process, remote = thread.process, call.remote
    waits = remote.words(call.get("waits"), call.get("count"))
    if process.user_events.intersection(waits):
        raise Blind(f"{call.name} waits for a user event that has not been set")
    if remote.depth > 1:
        raise Blind("the program enqueues work from a callback, inside another call")
    if call["queue"] not in process.queues:
        if call["queue"]:
            raise Blind("the program uses a queue that it got before a fork, or by an extension")
        return
    queue, device = process.queues[call["queue"]]
    is_barrier = "Barrier" in call.name or call.name == "clEnqueueWaitForEvents"
    after_all = (is_barrier or "Marker" in call.name) and not waits
    with process.commanding:
        if process.is_blind:  # another thread's command may be waiting for this one
            return
        if "kernel" in call:
            process.recording.writer.add(device)
        with process.noting:
            stamp = process.ordering.enqueue(queue, waits, after_all=after_all, is_barrier=is_barrier)
        work(Command(call, thread, Contents(remote, call["queue"], process.recording.salt), stamp))
        events = remote.words(call.get("event"), 1)
        with process.noting:
            for event in events:
                process.ordering.name(event, stamp.clock)
            if call.get("blocking"):
                process.ordering.host_waits(stamp.clock)
    if process.ordering.has_lost_track:
        process.recording.writer.unseen("too many commands are in flight at once to tell whether they race")


def _wait(call: Call, thread: Thread) -> None:
    """Notes that the host has waited. Every command has ended by now, so a poll or a callback counts too."""
    process = thread.process
    if call.name == "clGetEventInfo" and call["query"] != api.EVENT_STATUS:
        return
    events = call.remote.words(call["waits"], call["count"]) if "waits" in call else [call.get("handle")]
    with process.noting:
        process.ordering.host_waits_for(events)
        if queue := process.queues.get(call.get("queue")):
            process.ordering.host_waits(queue[0].whole)


def _create_user_event(call: Call, thread: Thread) -> None:
    thread.process.user_events.add(call.make())
    with thread.process.noting:
        thread.process.ordering.name(call.result, {})


def _set_user_event(call: Call, thread: Thread) -> None:
    thread.process.user_events.discard(call["handle"])


def _find_extension(call: Call, thread: Thread) -> None:
    if call.make() and _UNSEEN_EXTENSIONS.fullmatch(
        name := call.remote.string(call["name"]).decode("latin-1")
    ):
        raise Blind(f"the program asks for {name}, whose calls do not pass through the loader")


def _choose_device(call: Call, thread: Thread) -> None:
    if thread.process.recording.any_device:
        call["device_type"] = api.DEVICE_TYPE_ALL
        call.make()


def _unseen(what: str, call: Call, thread: Thread) -> None:
    raise Blind(f"the program uses {what} ({call.name})")


_ROWS: list[tuple[Handler, str]] = [
    (_choose_device, "GetDeviceIDs CreateContextFromType"),
    (_create_queue, "CreateCommandQueue CreateCommandQueueWithProperties"),
    (objects.create_buffer, "CreateBuffer CreateBufferWithProperties"),
    (objects.create_sub_buffer, "CreateSubBuffer"),
    (objects.create_image, "CreateImage CreateImage2D CreateImage3D CreateImageWithProperties"),
    (objects.create_program, "CreateProgramWithSource CreateProgramWithBinary CreateProgramWithIL"),
    (objects.create_program, "CreateProgramWithBuiltInKernels"),
    (objects.build_program, "BuildProgram CompileProgram"),
    (objects.link_program, "LinkProgram"),
    (objects.create_kernel, "CreateKernel"),
    (objects.create_kernels, "CreateKernelsInProgram"),
    (objects.clone_kernel, "CloneKernel"),
    (objects.set_argument, "SetKernelArg"),
    (objects.count_reference, "RetainMemObject RetainProgram RetainKernel"),
    (objects.count_reference, "ReleaseMemObject ReleaseProgram ReleaseKernel"),
    (partial(_command, launch_kernel), "EnqueueNDRangeKernel EnqueueTask"),
    (partial(_command, transfers.read), "EnqueueReadBuffer EnqueueReadBufferRect EnqueueReadImage"),
    (partial(_command, transfers.write), "EnqueueWriteBuffer EnqueueWriteBufferRect EnqueueWriteImage"),
    (partial(_command, transfers.write), "EnqueueFillBuffer EnqueueFillImage"),
    (partial(_command, transfers.copy), "EnqueueCopyBuffer EnqueueCopyBufferRect EnqueueCopyImage"),
    (partial(_command, transfers.copy), "EnqueueCopyImageToBuffer EnqueueCopyBufferToImage"),
    (partial(_command, transfers.map_memory), "EnqueueMapBuffer EnqueueMapImage"),
    (partial(_command, transfers.unmap_memory), "EnqueueUnmapMemObject"),
    (partial(_command, Command.run), "EnqueueMarker EnqueueMarkerWithWaitList EnqueueWaitForEvents"),
    (partial(_command, Command.run), "EnqueueBarrier EnqueueBarrierWithWaitList EnqueueMigrateMemObjects"),
    (_wait, "Finish WaitForEvents GetEventInfo SetEventCallback"),
    (_create_user_event, "CreateUserEvent"),
    (_set_user_event, "SetUserEventStatus"),
    (_find_extension, "GetExtensionFunctionAddress GetExtensionFunctionAddressForPlatform"),
    (partial(_unseen, "shared virtual memory"), "SetKernelArgSVMPointer SetKernelExecInfo EnqueueSVMFree"),
    (partial(_unseen, "shared virtual memory"), "EnqueueSVMMemcpy EnqueueSVMMemFill EnqueueSVMMigrateMem"),
    (partial(_unseen, "shared virtual memory"), "EnqueueSVMMap EnqueueSVMUnmap"),
    (partial(_unseen, "memory of a graphics API"), "EnqueueAcquireGLObjects EnqueueAcquireEGLObjectsKHR"),
    (partial(_unseen, "a native kernel"), "EnqueueNativeKernel"),
    (partial(_unseen, "a pipe"), "CreatePipe"),
]
HANDLERS = {f"cl{name}": handler for handler, names in _ROWS for name in names.split()}


def answer(thread: Thread, call: Call) -> None:
    """Handles a call. If anything goes wrong, the program goes on, and the record says what it lacks."""
    process, handler = thread.process, HANDLERS[call.name]
    try:
        if not process.is_blind or handler is _choose_device:
            handler(call, thread)
    except Gone:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, Blind | Refused) else f"the recorder failed with {error!r}"
        cause = cause if isinstance(error, Blind) else f"in {call.name}, {cause}"
        # A command that is running must end first, or it could wait behind one that is let through.
        with process.commanding if call.remote.depth == 1 else nullcontext():
            process.is_blind = True
        process.recording.writer.unseen(f"{cause}; the rest of that process was not recorded")

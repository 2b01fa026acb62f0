"""Runs the kernel beside this file on the inputs in case.json, and compares the bytes.

    python reproduce.py [DRIVER]

DRIVER is an OpenCL driver's library or .icd file, and otherwise a device's number.
Exit status: 0 the bytes are right, 1 they are not, 2 there is no device to ask.
"""

import faulthandler
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

GUARD = 4096  # bytes around each buffer, which the kernel must leave alone
SHOWN = 16
SECONDS_TO_START = 30

Arguments = list[tuple[int, int] | bytes]  # a buffer's offset and size in the memory, or a scalar
Launcher = Callable[[bytearray, Arguments], None]


def give_up(cause: object) -> NoReturn:
    print(f"cannot run: {cause}")
    sys.exit(2)


def announce(case: dict[str, Any], name: str) -> None:
    print(f"device: {name}\nflags:  {' '.join(case['flags'])}\nrecorded: {case['finding']}", flush=True)
    faulthandler.dump_traceback_later(case["timeout"], exit=True)  # a hang ends with status 1


def opencl(case: dict[str, Any], source: str, driver: str | None) -> Launcher:
    """Needs PyOpenCL."""
    import os

    if driver:
        os.environ["OCL_ICD_VENDORS"] = str(Path(driver).resolve()) if Path(driver).exists() else driver
    elif (library := case["library"]) and (Path(library).exists() or not Path(library).is_absolute()):
        os.environ.setdefault("OCL_ICD_VENDORS", library)
    for name in case["unset"]:
        os.environ.pop(name, None)
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    import pyopencl as cl

    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        device = next((d for d in devices if d.name.strip() == case["device"]), None) or devices[0]
    except (cl.Error, IndexError) as error:
        give_up(f"no OpenCL device was found ({error})")
    announce(case, f"{device.name.strip()}, {device.platform.name} {device.driver_version}")
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, source).build(case["flags"]), case["entry"])

    def launch(memory: Any, arguments: Arguments) -> None:
        whole = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=memory)
        parts = {a: whole.get_sub_region(a[0], max(a[1], 1)) for a in arguments if isinstance(a, tuple)}
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, parts[argument] if isinstance(argument, tuple) else argument)
        cl.enqueue_nd_range_kernel(
            queue, kernel, (case["groups"] * case["group_size"],), (case["group_size"],)
        )
        cl.enqueue_copy(queue, memory, whole)

    return launch


def cuda(case: dict[str, Any], source: str, number: str | None) -> Launcher:
    """Needs cuda-bindings and NVRTC."""
    import ctypes
    from importlib import metadata
    from tempfile import TemporaryDirectory

    from cuda.bindings import driver as cu
    from cuda.bindings import nvrtc

    if metadata.version("cuda-bindings").startswith("12."):  # or they would take NVRTC 13, if it is there too
        for package in metadata.distributions(name="nvidia-cuda-nvrtc-cu12"):
            ctypes.CDLL(str(package.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))

    def call(function: Any, *arguments: object) -> Any:
        status, *results = function(*arguments)
        if status:
            raise RuntimeError(f"{function.__name__}: {status.name}")
        return results[0] if results else None

    def fetch(what: str) -> bytes:
        data = bytearray(call(getattr(nvrtc, f"nvrtcGet{what}Size"), program))
        if data:
            call(getattr(nvrtc, f"nvrtcGet{what}"), program, data)
        return bytes(data)

    try:
        call(cu.cuInit, 0)
        device = call(cu.cuDeviceGet, int(number or case["index"]))
        call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, device))
    except (RuntimeError, OSError, ValueError) as error:
        give_up(f"no CUDA device was found ({error})")
    announce(case, call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(errors="replace"))
    program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
    caches = nvrtc.nvrtcVersion()[1:] >= (12, 9)
    with TemporaryDirectory() as folder:  # where NVRTC unpacks cuda_fp16.h and its like
        headers = [f"--use-bundled-headers={folder}"] * ("#include <cuda_" in source)
        flags = [flag.encode() for flag in (*case["flags"], *headers, *["--no-cache"] * caches)]
        if nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]:
            raise RuntimeError(fetch("ProgramLog").decode(errors="replace"))
    module = call(cu.cuModuleLoadData, fetch("CUBIN") or fetch("PTX"))
    function = call(cu.cuModuleGetFunction, module, case["entry"].encode())

    def launch(memory: bytearray, arguments: Arguments) -> None:
        address = call(cu.cuMemAlloc, len(memory))
        call(cu.cuMemcpyHtoD, address, memory, len(memory))
        packed = [
            a if isinstance(a, bytes) else (int(address) + a[0]).to_bytes(8, "little") for a in arguments
        ]
        values = [ctypes.create_string_buffer(value) for value in packed]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        geometry = (case["groups"], 1, 1, case["group_size"], 1, 1)
        call(cu.cuLaunchKernel, function, *geometry, 0, 0, ctypes.addressof(pointers), 0)
        call(cu.cuCtxSynchronize)
        call(cu.cuMemcpyDtoH, memory, address, len(memory))
        call(cu.cuMemFree, address)

    return launch


def webgpu(case: dict[str, Any], source: str, number: str | None) -> Launcher:
    """Needs wgpu. Binding 0 is the memory, and binding 1 the number of groups and a word an argument."""
    import wgpu
    from wgpu.backends import wgpu_native

    wgpu_native.extras.set_instance_extras(backends=["Primary"])
    try:
        adapter = wgpu.gpu.enumerate_adapters_sync()[int(number or case["index"])]
    except (IndexError, ValueError) as error:
        give_up(f"no WebGPU adapter was found ({error})")
    gpu, usage = adapter.request_device_sync(required_limits=adapter.limits), wgpu.BufferUsage
    announce(case, f"{adapter.info['device']}, {adapter.info['description']}")
    kinds = enumerate(("storage", "read-only-storage"))
    bindings = gpu.create_bind_group_layout(
        entries=[{"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}} for n, kind in kinds]
    )
    stage = {"module": gpu.create_shader_module(code=source), "entry_point": case["entry"]}
    pipeline = gpu.create_compute_pipeline(
        layout=gpu.create_pipeline_layout(bind_group_layouts=[bindings]),
        compute=stage | {"constants": {"group_size": case["group_size"]}},
    )

    def launch(memory: bytearray, arguments: Arguments) -> None:
        values = [a[0] if isinstance(a, tuple) else int.from_bytes(a, "little") for a in arguments]
        words = b"".join(value.to_bytes(4, "little") for value in (case["groups"], *values))
        buffers = [
            gpu.create_buffer_with_data(data=data, usage=usage.STORAGE | usage.COPY_SRC)
            for data in (memory, words)
        ]
        entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in enumerate(buffers)]
        rows = -(-case["groups"] // gpu.limits["max-compute-workgroups-per-dimension"])
        encoder = gpu.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline)
        work.set_bind_group(0, gpu.create_bind_group(layout=bindings, entries=entries))
        work.dispatch_workgroups(-(-case["groups"] // rows), rows)
        work.end()
        gpu.queue.submit([encoder.finish()])
        memory[:] = gpu.queue.read_buffer(buffers[0])

    return launch


def plugin(case: dict[str, Any], source: str, number: str | None) -> Launcher:
    """Needs the plug-in's package, whose class builds and launches."""
    import pkgutil

    import numpy as np

    try:
        driver = pkgutil.resolve_name(case["class"])(int(number or case["index"]), tuple(case["switches"]))
    except Exception as error:
        give_up(f"{case['class']} opened no device ({error})")
    announce(case, f"{driver.device.name}, {driver.device.driver}")
    kernel = driver.build(source, case["entry"])

    def launch(memory: bytearray, arguments: Arguments) -> None:
        driver.launch(kernel, np.frombuffer(memory, np.uint8), arguments, case["groups"], case["group_size"])

    return launch


def bytes_of(words: str) -> bytes:
    return b"".join(int(word, 16).to_bytes(len(word) // 2 - 1, sys.byteorder) for word in words.split())


def arguments_of(case: dict[str, Any]) -> list[dict[str, Any]]:
    """Lists the kernel's arguments. In format 1 a length follows each buffer, and the scalars come last."""
    if "arguments" in case:
        return list(case["arguments"])
    arguments = []
    for buffer in case["buffers"]:
        length = len(buffer.get("after", buffer.get("before")).split())
        arguments += [buffer, {"value": f"0x{length:08x}"}]
    return arguments + [{"value": bits} for bits in case["scalars"].values()]


def is_allowed(bits: int, choices: str, buffer: dict[str, Any]) -> bool:
    """Reads choices such as `0x3f7fffff..0x3f800001|nan`. In a range of floats, -0 is just below +0."""
    sign = 1 << (8 * buffer["bytes"] - 1) if "nans_above" in buffer else 0
    if choices == "any" or (sign and bits & ~sign > int(buffer["nans_above"], 16)):
        return choices.endswith(("any", "nan"))

    def rank(pattern: int) -> int:
        return -1 - (pattern ^ sign) if pattern & sign else pattern

    ranges = [choice.split("..") for choice in choices.split("|") if choice not in ("nan", "")]
    return any(rank(int(ends[0], 16)) <= rank(bits) <= rank(int(ends[-1], 16)) for ends in ranges)


def differences(case: dict[str, Any], launch: Launcher, poison: int, suspects: set[int]) -> list[str]:
    """Launches once, and lists what is wrong. Guards and unwritten outputs start as the poison.

    An element for which the poison is allowed counts as unwritten only if the last launch left that too.
    `suspects` holds the places of those.
    """
    fill = bytes([poison])
    memory, expected = bytearray(fill * GUARD), bytearray(fill * GUARD)
    arguments: Arguments = []
    placed = []
    for buffer in arguments_of(case):
        if "value" in buffer:
            arguments.append(bytes_of(buffer["value"]))
            continue
        after = bytes_of(buffer["after"] if "after" in buffer else buffer["before"])
        before = bytes_of(buffer["before"]) if "before" in buffer else fill * len(after)
        arguments.append((len(memory) if after else 0, len(after)))
        if after:
            placed.append((buffer, len(memory), len(after) // buffer["bytes"]))
            guard = fill * (GUARD + -len(after) % GUARD)
            memory += before + guard
            expected += after + guard
    launch(memory, arguments)
    earlier, lines = suspects.copy(), []
    suspects.clear()
    for buffer, start, length in placed if memory != expected else ():
        size = buffer["bytes"]
        for n, at in enumerate(range(start, start + length * size, size)):
            right, given = (int.from_bytes(m[at : at + size], sys.byteorder) for m in (expected, memory))
            if is_poison := "before" not in buffer and memory[at : at + size] == fill * size:
                suspects.add(at)
            wanted = buffer["allowed"][n] if "allowed" in buffer else f"0x{right:0{2 * size}x}"
            holds = is_allowed(given, wanted, buffer) if "allowed" in buffer else given == right
            if holds and not (is_poison and at in earlier):
                expected[at : at + size] = memory[at : at + size]
            else:
                words = f"expected {wanted}, actual 0x{given:0{2 * size}x}"
                lines.append(f"{buffer['name']}[{n}]: {words}" + " (unwritten)" * is_poison)
    if lines or memory == expected:
        return lines
    at = next(at for at in range(len(memory)) if memory[at] != expected[at])
    return [f"byte {at}, outside every buffer: expected {poison:#04x}, actual {memory[at]:#04x}"]


def main() -> int:
    here = Path(__file__).parent
    case = json.loads((here / "case.json").read_bytes())
    source = (here / case["kernel"]).read_text("utf-8-sig")
    faulthandler.dump_traceback_later(max(case["timeout"], SECONDS_TO_START), exit=True)
    try:
        launch = globals()[case["api"]](case, source, "".join(sys.argv[1:2]))
    except ImportError as error:
        give_up(error)
    suspects: set[int] = set()
    for number in range(case["launches"]):
        faulthandler.dump_traceback_later(case["timeout"], exit=True)
        if lines := differences(case, launch, 0xA1 + number % 57, suspects):
            print(*lines[:SHOWN], f"FAIL: {len(lines)} wrong, in launch {number + 1}", sep="\n", flush=True)
            return 1
    print(f"PASS: every byte was right in {case['launches']} launches")
    return 0


if __name__ == "__main__":
    sys.exit(main())

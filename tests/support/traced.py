"""PyOpenCL programs to be traced. `python traced.py NAME [FAULT]` runs one, with a fault if one is named."""

import contextlib
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pyopencl as cl

SOURCE = """typedef struct { char tag; int value; } Pair;
kernel void scale(global const float *x, global float *y, float by) {
    y[get_global_id(0)] = x[get_global_id(0)] * by;
}
kernel void add_to(global const float *x, global float *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void total(global const float *x, volatile global uint *sum) {
    uint old, seen = *sum;
    do seen = atomic_cmpxchg(sum, old = seen, as_uint(as_float(seen) + x[get_global_id(0)]));
    while (seen != old);
}
kernel void every_third(global uchar *y) { y[3 * get_global_id(0)] = get_global_id(0); }
kernel void pairs(global Pair *y, Pair p) {
    y[get_global_id(0)].tag = p.tag;
    y[get_global_id(0)].value = p.value;
}
kernel void move(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
kernel void paint(read_only image2d_t x, sampler_t s, write_only image2d_t y) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(y, at, read_imagef(x, s, at) * 2);
}
kernel void wave(global float *y) {
    y[get_global_id(0)] = tan(y[get_global_id(0)] * 1000);
}
kernel void racy(global int *y) { y[0] = get_global_id(0); }
kernel void wild(global float *y, ulong far) { y[far] = 1; }
"""
N = 1024
FAULT = "".join(sys.argv[2:])
F = cl.mem_flags
X = np.linspace(1, 2, N, dtype=np.float32)


class Host:
    def __init__(self, options=""):
        warnings.simplefilter("ignore")
        self.context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
        self.queue = cl.CommandQueue(self.context)
        self.program = cl.Program(self.context, SOURCE).build(options)

    def new(self, size=4 * N, flags=F.READ_WRITE):
        return cl.Buffer(self.context, flags, size)

    def holding(self, values):
        return cl.Buffer(self.context, F.COPY_HOST_PTR, hostbuf=values)

    def run(self, name, *arguments, threads=(N,), group=None, queue=None, **more):
        return cl.Kernel(self.program, name)(queue or self.queue, threads, group, *arguments, **more)

    def scale(self, x, y, by=2, **more):
        return self.run("scale", x, y, np.float32(by), **more)

    def read(self, buffer, dtype=np.float32):
        cl.enqueue_copy(self.queue, values := np.empty(buffer.size, np.uint8), buffer)
        return values.view(dtype)


def noise(size):
    return np.frombuffer(os.urandom(size), np.uint8).copy()


def is_second_run():
    """The runs of one trace share a working folder."""
    with open("runs", "a") as file:  # noqa: PTH123
        file.write(".")
        return file.tell() > 1


def steps():
    """Three launches, each of which reads what the last wrote."""
    host, values = Host("-cl-fast-relaxed-math" * (FAULT == "loose")), X.copy()
    if FAULT in ("seed", "map", "copy", "rect"):
        values[7] = random.random()
    x, y, z, late = host.holding(X), host.new(), host.new(), host.new()
    host.scale(x, y)
    if FAULT == "extra" and is_second_run():
        host.scale(x, y, 3)
    if FAULT == "map":
        mapped, _ = cl.enqueue_map_buffer(host.queue, late, cl.map_flags.WRITE, 0, N, np.float32)
        mapped[:] = values
        mapped.base.release()
    elif FAULT == "copy":
        cl.enqueue_copy(host.queue, late, host.holding(values))
    elif FAULT == "rect":
        place = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (64, N // 16)}
        cl.enqueue_copy(host.queue, late, values, **place)
    elif FAULT != "unset":
        cl.enqueue_copy(host.queue, late, values)
    host.run("add_to", y, late)
    host.scale(late, z, random.random() if FAULT == "scalar" else 2)
    if FAULT == "late":
        cl.enqueue_fill_buffer(host.queue, z, noise(4), 8, 4)
    print("sum", host.read(z).sum())
    if FAULT == "status":
        sys.exit(7)
    if FAULT == "abort":
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "wild":
        host.run("wild", z, np.uint64(1 << 45), threads=(1,)).wait()
    if FAULT == "sleep":
        print("sleeping", flush=True)
        time.sleep(600)


def atomic():
    host, size = Host(), 1 << 14
    values = np.random.default_rng(0).standard_normal(size).astype(np.float32)
    x, y = host.holding(values), host.new(4 * size)
    host.scale(x, y, threads=(size,))
    sums, deadline = set(), time.monotonic() + 60
    while len(sums) < 3 and time.monotonic() < deadline:  # a busy machine may long keep to one order
        host.run("total", y, result := host.holding(np.zeros(1, np.float32)), threads=(size,), group=(64,))
        sums.add(host.read(result).tobytes())


def clock():
    host = Host()
    host.scale(host.holding(X), host.new(), int(time.time()) % 1000)


def wave():
    host = Host()
    host.scale(host.holding(X), y := host.new())
    host.run("wave", y)
    host.read(y)


def lucky():
    """A CPU runs one group's threads in one order."""
    host = Host()
    host.run("racy", host.new(4), threads=(8,), group=(8,))
    host.run("total", host.holding(X), host.holding(X[:1].copy()), threads=(8,), group=(8,))
    with contextlib.suppress(cl.Error):
        host.scale(host.holding(X), host.new(), threads=(1 << 20,), group=(1 << 20,))


def unordered():
    """On an unordered queue, the poison must be in before the kernel starts."""
    host = Host()
    queue = cl.CommandQueue(
        host.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    x, outputs, move = host.holding(X), [host.new() for _ in range(100)], host.program.move
    for y in outputs:
        move(queue, (N,), None, x, y)
    queue.finish()
    assert all((host.read(y) == X).all() for y in outputs)


def regions():
    """Reads rows of a buffer whose other bytes are random, and then a texel of an image."""
    host, values = Host(), noise(64)
    values[:4] = values[16:20] = 1
    rows = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (4, 2), "buffer_pitches": (16,)}
    cl.enqueue_copy(host.queue, np.empty(8, np.uint8), host.holding(values), **rows)
    host.scale(host.holding(X), host.new())
    texels = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    picture = cl.create_image(host.context, F.COPY_HOST_PTR, texels, (16, 16), hostbuf=X)
    cl.enqueue_copy(host.queue, X[:4].copy(), picture, origin=(len(FAULT), 1), region=(1, 1))


def arrays():
    from pyopencl import array, scan

    host = Host()
    x = array.to_device(host.queue, np.tile(X, 100))
    print(array.sum(x).get(), array.dot(x, x).get())
    scan.InclusiveScanKernel(host.context, np.float32, "a + b", "0")(x).get()


def leaks():
    """Each kernel lets unset bytes into its output in another way."""
    host = Host()
    host.run("move", host.new(), host.new())
    cl.enqueue_fill_buffer(host.queue, nearly := host.new(), np.float32(1), 0, 4 * N - 4)
    cl.enqueue_copy(host.queue, copied := host.new(), nearly)
    host.scale(copied, host.new())
    host.run("add_to", host.holding(X * 1e-9), host.new(4), threads=(1,))


def _in_a_child(by):
    host = Host()
    host.scale(host.holding(X), y := host.new(), by)
    assert (host.read(y) == X * np.float32(by)).all()


def everything():
    """A reproducible program that leaves many bytes unwritten. It checks its own results."""
    host = Host()
    queue, x = host.queue, host.holding(X)
    whole = host.new(3 * 4 * N, F.READ_WRITE | F.HOST_NO_ACCESS)
    first, second = whole.get_sub_region(0, 4 * N), whole.get_sub_region(4 * N, 4 * N)
    host.scale(x, second, threads=(N // 2,), global_offset=(N // 4,))
    cl.enqueue_fill_buffer(queue, whole, np.float32(1), 0, 4 * N)
    host.run("add_to", first, first)
    cl.enqueue_copy(queue, copied := host.new(whole.size), whole)
    seen = host.read(copied)
    assert (seen[:N] == 2).all() and seen[N + N // 4] == 2 * X[N // 4]
    host.read(host.new(whole.size))
    host.scale(host.holding(seen[N // 2 :]), host.new(), threads=(N // 2,))  # unset bytes come back

    host.run("every_third", host.new(3 * N))
    host.run("every_third", ragged := host.new(8), threads=(3,))
    host.run("move", x, ragged, threads=(1,))
    host.scale(x, host.new(4 * N + 2))
    pair = noise(8)  # whose padding nobody sets
    pair[0], pair[4:] = 1, 2
    host.run("pairs", padded := host.new(8 * N), pair.view(np.uint64)[0])
    assert (host.read(padded, np.uint8)[::8] == 1).all()
    host.scale(x, host.holding(noise(4 * N)))

    half = host.new(flags=F.ALLOC_HOST_PTR)
    mapped, _ = cl.enqueue_map_buffer(queue, half, cl.map_flags.READ | cl.map_flags.WRITE, 0, N, np.float32)
    mapped[: N // 2] = 3
    mapped.base.release()
    host.scale(half, host.new(), threads=(N // 2,))
    rows = {"region": (24, 16), "buffer_pitches": (64,), "host_pitches": (24,)}
    cl.enqueue_copy(queue, gaps := host.new(), X, buffer_origin=(0, 0), host_origin=(0, 0), **rows)
    pitches = {"src_pitches": (64,), "dst_pitches": (128,), "region": (40, 16)}
    cl.enqueue_copy(queue, wide := host.new(), gaps, src_origin=(0, 0), dst_origin=(8, 1), **pitches)
    assert host.read(wide)[34 + 32] == X[6]
    host.run("add_to", x, cl.Buffer(host.context, F.USE_HOST_PTR, hostbuf=X.copy()))

    texels = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    picture = cl.create_image(host.context, F.COPY_HOST_PTR, texels, (16, 16), hostbuf=X)
    painted = cl.create_image(host.context, F.READ_WRITE, texels, (16, 16))
    sampler = cl.Sampler(host.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    host.run("paint", picture, sampler, painted, threads=(16, 8))
    cl.enqueue_copy(queue, back := np.empty_like(X), painted, origin=(0, 0), region=(16, 16))
    assert (back[: N // 2] == 2 * X[: N // 2]).all()

    other, y = cl.CommandQueue(host.context), host.new()
    host.run("add_to", x, y, queue=other, wait_for=[host.scale(x, y)]).wait()

    def work(by):
        own = cl.CommandQueue(host.context)
        for _ in range(3):
            time.sleep(random.random() / 200)
            host.scale(x, host.new(), by, queue=own)

    spawning = multiprocessing.get_context("spawn")
    workers = [threading.Thread(target=work, args=(by,)) for by in (3, 4, 5)]
    workers.append(spawning.Process(target=_in_a_child, args=(random.random() if FAULT else 6,)))
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert workers[-1].exitcode == 0


def unseen():
    host = Host()
    x, y = host.holding(X), host.new()
    host.scale(x, y)
    if FAULT == "svm":
        host.run("add_to", x, cl.SVM(cl.csvm_empty(host.context, N, np.float32))).wait()
    elif FAULT == "binary":
        host.program = cl.Program(host.context, host.context.devices, host.program.binaries).build()
        host.run("add_to", x, y)
    elif FAULT == "gate":
        host.run("add_to", x, y, wait_for=[gate := cl.UserEvent(host.context)])
        gate.set_status(cl.command_execution_status.COMPLETE)
    elif FAULT == "race":
        host.run("add_to", x, y, queue=cl.CommandQueue(host.context)).wait()
    elif FAULT == "closed":
        os.closerange(3, 1024)
        host.run("add_to", x, y)
    host.read(y)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

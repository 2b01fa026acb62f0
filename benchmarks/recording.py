"""What recording costs a program, in time for each launch and in memory over many. Linux only."""

import statistics
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import conformance, load_first_driver, measure

SOURCE = """kernel void work(global const float *x, global float *y, int turns) {
    float value = x[get_global_id(0)];
    for (int turn = 0; turn < turns; turn++) value = value * 0.999f + 0.5f;
    y[get_global_id(0)] = value;
}"""
SECONDS_OF_A_KERNEL = 0.010
LAUNCHES = 500
REPEATS = 3


def launcher(size, is_fresh):
    import pyopencl as cl

    warnings.simplefilter("ignore")
    queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
    kernel = cl.Program(context, SOURCE).build().work
    x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.arange(size // 4, dtype=np.float32))
    kept = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)

    def launch(turns):
        y = cl.Buffer(context, cl.mem_flags.READ_WRITE, size) if is_fresh else kept
        kernel(queue, (size // 4,), None, x, y, np.int32(turns)).wait()

    return launch


def turns_for(size):
    """Finds the work with which a kernel takes 10 ms. Gives it, and the time that it does take."""
    launch, turns = launcher(size, False), 16

    def seconds():
        began = time.perf_counter()
        launch(turns)
        return time.perf_counter() - began

    for _ in range(6):
        taken = statistics.median(seconds() for _ in range(9))
        turns = max(1, round(turns * SECONDS_OF_A_KERNEL / taken))
    return turns, statistics.median(seconds() for _ in range(9))


def program(size, turns, launches, is_fresh):
    return [sys.executable, __file__, *map(str, (size, turns, launches, int(is_fresh)))]


def main():
    load_first_driver()
    with TemporaryDirectory() as folder:
        record = conformance("record", "--out", path := f"{folder}/a.trace", "--")
        print(f"{LAUNCHES} launches with two buffers; whole commands, the median of {REPEATS}")
        for size, is_fresh in (
            (1 << 16, False),
            (1 << 20, False),
            (1 << 22, False),
            (1 << 22, True),
            (1 << 24, False),
        ):
            turns, each = turns_for(size)
            words = program(size, turns, LAUNCHES, is_fresh)
            pairs = [[measure(c, folder).seconds for c in (words, record + words)] for _ in range(REPEATS)]
            plain, recorded = map(statistics.median, zip(*pairs, strict=True))
            label = f"{size >> 10:>6} KiB each{', a new output each time' * is_fresh}, {each * 1000:.1f} ms"
            print(f"{label:<50} {plain:5.1f} s plain {recorded:5.1f} s recorded {recorded / plain:5.2f}x")
        print("tiny launches, each with a new output; the peak of all processes together")
        for launches in (1_000, 10_000, 100_000):
            words = program(256, 1, launches, True)
            plain, recorded = measure(words, folder), measure(record + words, folder)
            compared, size = measure(conformance("compare", path, path), folder), Path(path).stat().st_size
            print(f"{launches:>7,}: plain {plain}, record {recorded}, compare {compared}, {size >> 10:,} KiB")


if __name__ == "__main__" and len(sys.argv) == 1:
    main()
elif __name__ == "__main__":
    size, turns, launches, is_fresh = map(int, sys.argv[1:])
    launch = launcher(size, is_fresh)
    for _ in range(launches):
        launch(turns)

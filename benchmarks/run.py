"""`run` on the reference and one OpenCL device: cold, warm, and with ten times the cases."""

import tempfile

from measure import conformance, measure

RUN = conformance("run", "--backend", "reference", "--backend", "opencl:0")

with tempfile.TemporaryDirectory() as cache:
    cold, warm = measure(RUN, cache), measure(RUN, cache)
    tenfold = measure([*RUN, "--cases", str(10 << 17)], cache)

print(f"cold caches        {cold}")
print(f"warm caches        {warm}   {warm.seconds / cold.seconds:.2f} of the cold time")
time, memory = tenfold.seconds / warm.seconds, tenfold.peak_mib / warm.peak_mib
print(f"ten times the cases{tenfold}   {time:.2f} times the warm time, {memory:.2f} times the memory")

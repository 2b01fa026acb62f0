"""The default `soak` on one OpenCL device for 1,000 cycles: memory and cycle time, quarter by quarter."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

from measure import conformance

from conformance import load_report


def quarters(trace: tuple[float, ...]) -> list[float]:
    return [median(trace[len(trace) * n // 4 : len(trace) * (n + 1) // 4]) for n in range(4)]


with tempfile.TemporaryDirectory() as folder:
    saved = Path(folder, "soak.json")
    command = conformance("soak", "--backend", "opencl:0", "--cycles", "1000", "--report", str(saved))
    subprocess.run(command, check=True, capture_output=True)
    soak, size = load_report(saved).soak, saved.stat().st_size

rows = {f"{name}, MiB": memory.trace for name, memory in soak.memory.items()}
for name, trace in (rows | {"cycle, ms": [1000 * seconds for seconds in soak.timing.trace]}).items():
    parts = quarters(trace)
    print(
        f"{name:<15}{''.join(f'{part:8.1f}' for part in parts)}   last over first {parts[-1] / parts[0]:.3f}"
    )
print(f"{soak.cycles:,} cycles in {soak.seconds:.0f} s; the report has {size:,} bytes")
if leaks := [name for name, memory in soak.memory.items() if memory.leak]:
    raise SystemExit(f"memory is not flat: {', '.join(leaks)}")

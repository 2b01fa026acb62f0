"""Replays results that were recorded on real tensor cores through `mma` kernels on the emulator.

A line of a file is `a | b | c | d` in the hexadecimal bits of f32, where the GPU gave d = a . b + c.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from conformance import ConformanceError, assert_reproducible
from conformance.ops.ir.types import Array

_BACKENDS = {"A100": "ptx:sm_80", "H100": "ptx:sm_90"}
_TYPES = {"fp16": "f16", "bf16": "bf16", "tf32": "tf32"}

# A warp computes one case, at a place that moves through the whole of D. Its neighbours fill the rest.
_KERNEL = """
extern "C" __global__ void replay(const unsigned *a, const unsigned *b, const float *c, unsigned *out) {
    int own = blockIdx.x, row = own % 16, column = own / 16 % 8, g = threadIdx.x / 4, t = threadIdx.x % 4;
    int upper = (own + 16 * gridDim.x + g - row) % gridDim.x, lower = (upper + 8) % gridDim.x;
    int across = (own + 8 * gridDim.x + g - column) % gridDim.x, last = t + WORDS - 4;
    float d[4] = {c[upper], c[upper], c[lower], c[lower]};
    asm(INSTRUCTION : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[upper * WORDS + t]), "r"(a[lower * WORDS + t]), "r"(a[upper * WORDS + last]),
          "r"(a[lower * WORDS + last]), "r"(b[across * WORDS + t]), "r"(b[across * WORDS + last]));
    if (g == row % 8 && t == column / 2) out[own] = __float_as_uint(d[row / 8 * 2 + column % 2]);
}
"""
_FACTORS = {4: "{%4,%5}, {%8}", 8: "{%4,%5,%6,%7}, {%8,%9}"}  # by the words of a row


def _cases(path: Path) -> list[Array]:
    lines = [line.split("|") for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if not lines:
        raise ValueError("it holds no cases")
    a, b, c, d = (
        np.array([[int(word, 16) for word in part.split()] for part in column], np.uint32)
        for column in zip(*lines, strict=True)
    )
    if a.shape != b.shape or c.shape[1] != 1 or d.shape[1] != 1:
        raise ValueError("its lines are not `a | b | c | d`")
    return [a, b, c.ravel(), d.ravel()]


def _words(bits: Array, t: str) -> Array:
    if t == "tf32":
        return bits
    halves = bits.view(np.float32).astype(np.float16) if t == "f16" else (bits >> 16).astype(np.uint16)
    return halves.view(np.uint32)


def replay(path: Path, t: str, backend: str) -> int:
    """Gives the number of cases. Raises AssertionError if any has another result."""
    a, b, c, d = _cases(path)
    k, a, b = a.shape[1], _words(a, t), _words(b, t)
    if (factors := _FACTORS.get(a.shape[1])) is None:
        raise ValueError(f"no mma multiplies {k} of {t}")
    sums = "{%0,%1,%2,%3}"
    instruction = f"mma.sync.aligned.m16n8k{k}.row.col.f32.{t}.{t}.f32 {sums}, {factors}, {sums};"
    with TemporaryDirectory() as folder:
        source = Path(folder, "replay.cu")
        source.write_text(f'#define WORDS {a.shape[1]}\n#define INSTRUCTION "{instruction}"\n{_KERNEL}')
        report = assert_reproducible(
            source,
            [a.ravel(), b.ravel(), c.view(np.float32), f"out:u32[{len(d)}]"],
            kernel="replay",
            threads=32 * len(d),
            group_sizes=[32],
            backends=backend,
            expect={3: d},
        )
    compared = sum(result.cases for result in report.results if result.check == "expected")
    if compared != len(d):
        raise AssertionError(f"{compared} of {len(d)} cases were compared")
    return compared


def main(folder: Path) -> int:
    total = failures = 0
    for gpu, backend in _BACKENDS.items():
        for name, t in _TYPES.items():
            path = folder / f"{gpu}-{name}.txt"
            try:
                total += (count := replay(path, t, backend))
                print(f"{path.name} on {backend}: {count:,} cases, 0 mismatches")
            except (AssertionError, ConformanceError, OSError, OverflowError, ValueError) as error:
                failures += 1
                print(f"{path.name} on {backend}: FAILED: {error}")
    print(f"{total:,} cases agree, and {failures} of {len(_BACKENDS) * len(_TYPES)} files failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else "usage: scripts/replay-tensor-cores FOLDER")

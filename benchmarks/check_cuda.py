"""`check` of a tiled matrix product in CUDA on the emulator, and of one with ten times the threads."""

import tempfile
from pathlib import Path

from measure import Measurement, conformance, measure

SIDE = 256
PRODUCT = """
#define TILE 16
__global__ void product(const float *a, const float *b, float *c, int side) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        left[y][x] = a[row * side + start + x];
        right[y][x] = b[(start + y) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * side + column] = sum;
}"""


def checked(rows: int, *options: str) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "product.cu")).write_text(PRODUCT)
        specs = f"in:f32[{rows},{SIDE}]", f"in:f32[{SIDE},{SIDE}]", f"out:f32[{rows},{SIDE}]", f"i32={SIDE}"
        launch = ["--kernel", "product", "--global", f"{SIDE}x{rows}", "--local", "16x16", "--backend", "ptx"]
        arguments = [word for spec in specs for word in ("--arg", spec)]
        return measure(conformance("check", str(source), *launch, *arguments, *options), folder)


unwatched, square, tall = checked(SIDE, "--no-races"), checked(SIDE, "--races"), checked(10 * SIDE, "--races")
print(f"{SIDE} x {SIDE}, no detectors  {unwatched}")
print(f"{SIDE} x {SIDE}                {square}  {square.seconds / unwatched.seconds:.1f} times that")
print(f"{10 * SIDE} x {SIDE}               {tall}  {tall.seconds / square.seconds:.1f} times that")

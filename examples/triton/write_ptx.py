"""Compiles two Triton kernels to PTX for `check`. It needs `pip install triton`, and no GPU."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    """Each block adds its share to the result, in whichever order the blocks finish."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + i, mask=i < n, other=0.0)))


@triton.jit
def total_fixed(x, out, n, BLOCK: tl.constexpr):
    """One block adds the shares in turn."""
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        sums += tl.load(x + i, mask=i < n, other=0.0)
    tl.store(out, tl.sum(sums))


if __name__ == "__main__":
    signature = {"x": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    for kernel in (total, total_fixed):
        compiled = triton.compile(
            ASTSource(kernel, signature, {"BLOCK": 256}),
            target=GPUTarget("cuda", 90, 32),
            options={"enable_fp_fusion": False},
        )
        Path(__file__).with_name(f"{kernel.__name__}.ptx").write_text(compiled.asm["ptx"])
        print(f"{kernel.__name__}.ptx takes {compiled.metadata.shared} bytes of dynamic shared memory")

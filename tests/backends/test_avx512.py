"""Intel's runtime miscompiles `~` for AVX-512. These tests read its machine code, so any x86-64 runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import conformance
from conformance import Kernel, i32, i64, u32, u64
from conformance.backends.opencl.icds import environment_for

pytestmark = pytest.mark.drivers

BUILD = """
import sys, pyopencl as cl
cl.Program(cl.Context(cl.get_platforms()[0].get_devices()), sys.stdin.read()).build()
"""
# It means to fill a vector register with ones, and names the mask register of that number instead.
WRONG_REGISTER = re.compile(r"vpcmpeq[dq]\s+%xmm(\d+), %xmm\1, %k")


@pytest.fixture
def is_miscompiled(icd, tmp_path):
    def judged(source):
        environment = environment_for(Path(icd("intel")).read_text().strip()) | {
            "CL_CONFIG_CPU_TARGET_ARCH": "icelake-server",
            "CL_CONFIG_DUMP_DISASSEMBLY": "1",
            "CL_CONFIG_DUMP_FILE_NAME_PREFIX": f"{tmp_path}{os.sep}kernel",
        }
        subprocess.run([sys.executable, "-c", BUILD], input=source, text=True, env=environment, check=True)
        (dump,) = tmp_path.glob("*.asm")
        return bool(WRONG_REGISTER.search(dump.read_text()))

    return judged


def test_intel_miscompiles_the_minimum_with_a_complement(is_miscompiled):
    assert is_miscompiled("kernel void k(global int *o, global int *p) { o[0] = min(o[0], ~p[0]); }")


@pytest.mark.parametrize("t", [i32, u32, i64, u64], ids=str)
def test_intel_is_never_shown_the_complement_that_it_miscompiles(is_miscompiled, t):
    k = Kernel("least_complement")
    x, out, least = k.input("x", t), k.output("out", t), k.shared("least", t, 64)
    least.atomic("min", k.local_id, ~x[0])
    k.barrier()
    out[k.global_id] = least[0]
    assert not is_miscompiled(conformance.lower(k.build(), "opencl"))

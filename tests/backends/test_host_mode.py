"""A host that flushes subnormals or rounds another way changes no bit on its way to a device."""

import os
import platform
import subprocess
import sys

import pytest
from conftest import ROOT

# Through glibc's fenv_t: x86-64 keeps MXCSR at byte 28, and Arm starts with FPCR.
WORD, FLUSH, UPWARD = {"x86_64": (7, 0x8040, 0x4000), "aarch64": (0, 1 << 24, 1 << 22)}[platform.machine()]
SETTING = """
import ctypes
libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(state)
state[{}] |= {}
libm.fesetenv(state)
"""


def printed(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_subnormal_arrives_in_every_form():
    script = f"""
import array, numpy as np, conformance as c
double, single = 2.0**-1023, np.float32(2.0**-127)
packed = array.array("f", [single])
{SETTING.format(WORD, FLUSH)}
def show(values):
    print(hex(values.reshape(-1).view(f"u{{values.itemsize}}")[0]))

k = c.Kernel("k")
constants = c.const(c.f64, double) + c.lookup(c.f64, [double], 0)
k.output("y", c.f64)[k.global_id] = k.scalar("x", c.f64) + constants
with c.open_backend("opencl:0") as device:
    for x in (double, [double], np.float64(double), np.array([double])):
        show(c.apply("mul.f64", x, 1, backend=device))
    show(c.apply("mul.f64", single, 1, backend=device))
    for x in ([single], [np.array([single])], packed):
        show(c.apply("mul.f32", x, 1, backend=device))
    show(c.execute(k.build(), {{"x": double}}, threads=1, backend=device)["y"])
"""
    assert printed(script) == ["0x8000000000000"] * 4 + ["0x3800000000000000"] + ["0x400000"] * 3 + [
        "0x18000000000000"
    ]


def test_no_ops_code_depends_on_the_hosts_mode(tmp_path):
    """With no cached bytecode, so that Python folds the constants in that mode too."""
    script = """
import conformance, xxhash
from conformance.ops.library.table import ALL_OPS
for op in ALL_OPS:
    print(op, xxhash.xxh3_64_hexdigest(conformance.lower(op, "opencl").encode()))
"""
    setting = "import numpy" + SETTING.format(WORD, FLUSH | UPWARD)
    assert printed(setting + script, PYTHONPYCACHEPREFIX=str(tmp_path)) == printed(script)


@pytest.mark.parametrize("bits", [FLUSH, UPWARD])
def test_the_emulator_refuses_a_worker_in_another_mode(cli, tmp_path, bits):
    in_a_worker = f"import sys\nif sys.argv[0] == '-c':\n    exec({SETTING.format(WORD, bits)!r})"
    (tmp_path / "sitecustomize.py").write_text(in_a_worker)
    done = cli(
        "replay", "--backend", "ptx", "--op", "div.f32", "--json", env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    )
    assert (done.returncode, done.json["unavailable"][0]["reason"]) == (3, "host-mode")

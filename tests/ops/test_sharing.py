"""One open backend, used from several threads or from forked processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT

import conformance


def test_each_thread_gets_its_own_answer(backend):
    def wrong_answers(number):
        op, expected = ("add.u32", number + 1) if number % 2 else ("mul.u32", number)
        x = np.full(5000, number, np.uint32)
        return sum((conformance.apply(op, x, 1, backend=backend) != expected).any() for _ in range(40))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wrong_answers, range(4))) == [0] * 4


def test_each_thread_checks_its_own_kernel_and_gets_its_own_receipts(opencl, tmp_path):
    def checked(number):
        (path := tmp_path / f"{number}.cl").write_text(
            f"kernel void k{number}(global int *y) {{ *y = {number}; }}"
        )
        report = conformance.assert_reproducible(
            path, ["out:i32[1]"], kernel=f"k{number}", threads=1, repeats=50, races=False, backends=opencl
        )
        return report.results[0].digest, {use.name for receipt in report.receipts for use in receipt.kernels}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(checked, range(3))) == [
            (conformance.digest(np.int32([n])), {f"k{n}"}) for n in range(3)
        ]


FORKING = """
import os, threading, numpy as np, conformance

def is_right(number):
    x = np.full(5000, number, np.uint32)
    return all((conformance.apply("add.u32", x, 1, backend=device) == number + 1).all() for _ in range(60))

with conformance.open_backend("opencl:0") as device:
    verdicts = []
    (busy := threading.Thread(target=lambda: verdicts.append(is_right(7)))).start()
    children = []
    for number in range(2):
        if not (pid := os.fork()):
            raise SystemExit(not is_right(number))  # and closes its copy of the backend
        children.append(pid)
    verdicts += [is_right(9), *(os.waitpid(pid, 0)[1] == 0 for pid in children), is_right(11)]
    busy.join()
print(verdicts)
"""


def test_each_forked_process_gets_its_own_answer():
    done = subprocess.run(
        [sys.executable, "-c", FORKING], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == f"{[True] * 5}\n", done.stderr


def test_closing_ends_another_threads_work_with_an_error():
    with conformance.open_backend("opencl:0") as device, ThreadPoolExecutor(1) as pool:
        assert conformance.apply("add.u32", 1, 1, backend=device) == 2
        endless = pool.submit(
            lambda: all(conformance.apply("add.u32", 1, 1, backend=device) == 2 for _ in iter(int, 1))
        )
        device.close()
        with pytest.raises(conformance.DeviceError):
            endless.result(60)

"""A reproducer's kernel holds the failing expression, and only as much more as the fault needs."""

import numpy as np
import pytest
from plans import reported

from conformance import Kernel, f32, u32
from conformance.backends.codegen.dialects import OPENCL
from conformance.backends.codegen.render import render
from conformance.backends.interface import Options
from conformance.backends.reference.interpreter import Reference
from conformance.commands.reproducers import INDEX, export_reproducers
from conformance.commands.reproducers.cuts import bare
from conformance.commands.reproducers.locate import fault_in, interpreted
from conformance.commands.reproducers.shrink import shrink
from conformance.engine.narrowing import Narrowing
from conformance.engine.request import Request
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.launch import plan_launch
from conformance.support.errors import DeviceError

ARMS = ("add", "sub", "mul", "xor", "or", "and")


def kernels_of(folder, options, ops, checks):
    request = Request(
        "run", ("opencl:0",), ops, cases=2048, options=options, narrowing=Narrowing(checks), jobs=1
    )
    folders = export_reproducers(reported(request), request, folder)
    assert all(line.endswith(": confirmed") for line in (folder / INDEX).read_text().splitlines())
    return {path.name.removeprefix("opencl-0-"): (path / "kernel.cl").read_text() for path in folders}


def test_an_addition_with_a_literal_is_a_few_lines(tmp_path):
    (source,) = kernels_of(tmp_path, Options(loosen=("ftz",)), ("add.f32",), ("literals",)).values()
    assert len(source.splitlines()) <= 10
    assert (source.count(" + "), "static" in source, "if (" in source) == (1, False, False)


def ops_in(program):
    return {node.op.name for node in ir.nodes_in(program.body) if isinstance(node, ir.Apply)} & set(ARMS)


class Faulty(Reference):
    """Goes wrong in any kernel that holds all of these ops."""

    def __init__(self, needed, crashes):
        super().__init__()
        self.needed, self.crashes = needed, crashes

    def _dispatch(self, program, launch):
        outputs = super()._dispatch(program, launch)
        if not self.needed <= ops_in(program):
            return outputs
        if self.crashes:
            raise DeviceError("crash", "planted")
        return {name: values + 1 for name, values in outputs.items()}


def shared_kernel(waits):
    k = Kernel("shared")
    x, out, which = k.input("x", u32)[k.global_id], k.output("out", u32), k.scalar("which", u32)

    def switch(values, first):
        if len(values) == 1:
            out[k.global_id] = values[0]
            return
        with k.when(which == first):
            out[k.global_id] = values[0]
        with k.otherwise():
            switch(values[1:], first + 1)

    if waits:
        k.barrier()
    switch([x + 3, x - 3, x * 3, x ^ 3, x | 3, x & 3], 0)
    return k.build()


@pytest.mark.parametrize(
    ("needed", "crashes", "waits", "kept"),
    [
        (set(), False, False, {"mul"}),  # any arm would fail, and this is the one that did
        (set(), False, True, {"mul"}),
        ({"or"}, False, False, {"mul", "or"}),
        ({"or"}, True, False, {"or"}),
        (set(ARMS), False, False, set(ARMS)),
    ],
)
def test_only_the_arms_that_the_fault_needs_are_kept(needed, crashes, waits, kept):
    program, backend = shared_kernel(waits), Faulty(needed, crashes)
    launch = plan_launch(program, {"x": np.arange(100, dtype=np.uint32), "which": 2})
    fault, _ = shrink(backend, fault_in(backend, program, launch, interpreted(program, launch)))
    assert (ops_in(fault.program), fault.launch.threads) == (kept, 1)


@pytest.mark.parametrize(
    ("x", "offset", "threads", "tests_the_index", "fixes_nans"),
    [
        ([1.0], 0, 1, False, False),
        ([0.0], 0, 1, False, True),  # 0 / 0
        ([1.0] * 65, 0, 65, True, True),  # the last group is not full
        ([1.0] * 64, 1, 64, True, True),  # the last thread loads past the end
        ([1.0], 0, 2, True, True),
    ],
)
def test_a_guard_is_left_out_only_if_it_has_nothing_to_do(x, offset, threads, tests_the_index, fixes_nans):
    k = Kernel("ratio")
    value = k.input("x", f32)[k.global_id + offset if offset else k.global_id]
    k.output("out", f32)[k.global_id] = value / value
    program = k.build()
    barest, _ = next(bare(program, plan_launch(program, {"x": x}, threads=threads)), (program, None))
    source = render(barest, OPENCL)
    assert ("i < n" in source, "canonical" in source) == (tests_the_index, fixes_nans)


@pytest.mark.drivers
def test_rusticls_faults_come_down_to_twenty_lines(icd, tmp_path):
    options, ops = Options(icds=(icd("rusticl"),)), ("add.f32", "select.f32")
    kernels = kernels_of(tmp_path, options, ops, ("literals", "rewrites"))
    assert all(len(source.splitlines()) <= 20 for source in kernels.values())
    assert "if (" not in kernels["literals-add.f32"] + kernels["rewrites-add.f32"]
    assert kernels["literals-select.f32"].count("if (") == 1  # its fault is in the choice between two arms

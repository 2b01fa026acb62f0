"""The lowering leaves no barrier that a group could skip, and PoCL gets such kernels right."""

from dataclasses import replace

import pytest
from barrier_loops import samples_of

from conformance import Kernel, execute, i32, u32
from conformance.backends.codegen.barriers import with_barriers_lifted
from conformance.backends.interface import Options
from conformance.backends.reference.interpreter import Reference
from conformance.backends.selection import open_backends
from conformance.commands.fuzz.cases import Sample, fault_in
from conformance.ops.ir import nodes as ir
from conformance.ops.ir.launch import plan_launch


def test_a_loop_of_barriers_always_turns_and_no_result_changes(reference):
    for sample in (sample for number in range(12) for sample in samples_of(number)):
        lifted = replace(sample.program, body=with_barriers_lifted(sample.program.body))
        assert fault_in(reference, sample, Sample(lifted, sample.launch)) is None
        loops = [s for s in ir.statements(lifted.body) if isinstance(s, ir.Loop) and ir.has_barrier(s.body)]
        counts = {id(loop.count) for loop in loops}

        def watch(node, values, counts=counts):
            assert id(node) not in counts or values.all()

        Reference(watch=watch)._run(lifted, sample.launch)


@pytest.mark.parametrize(("turns", "bound"), [(0, 3), (2, 0)])
def test_a_loop_of_barriers_that_never_turns_does_nothing(opencl, turns, bound):
    k = Kernel("never")
    out = k.accumulator("out", u32)
    with k.loop(turns, bound=bound):
        out.atomic("add", 0, 1)
        k.barrier()
    assert not execute(k.build(), {}, threads=2, backend=opencl)["out"].any()


def test_the_flag_of_a_branch_takes_no_name_of_a_local(opencl):
    k = Kernel("named")
    total = k.local(i32, 5)
    with k.when(k.scalar("w", u32) < 2):
        k.barrier()
        total.value += 1
    k.output("out", i32)[k.global_id] = total.value
    assert execute(k.build(), {"w": 0}, threads=2, backend=opencl)["out"].tolist() == [6, 6]


def loops_without_barriers():
    """PoCL 7.1 puts barriers of its own in these loops, if it sees that they are uniform."""
    k = Kernel("loops")
    p, n, w = k.input("p", i32), k.scalar("n", u32), k.scalar("w", u32)
    bins, own, v = k.accumulator("bins", i32), k.accumulator("own", i32), k.local(i32, 0)
    with k.when(k.local_id < 7), k.loop(k.local_id & 3, bound=5):
        own[k.global_id] = own[k.global_id] * 3 + p[k.local_id]
    with k.loop(n, bound=8), k.loop(2, bound=5):
        own[k.global_id] = own[k.global_id] * 3 + p[k.global_id]
    with k.loop(n, bound=8):
        with k.when(k.local_id < 12), k.when(w < 2):
            bins.atomic("add", w, 1)
        with k.otherwise():
            v.value = v.value * 3 + p[k.local_id]
        with k.loop(w, bound=5):
            own[k.global_id] = own[k.global_id] * 3 + 1
    k.output("o", i32)[k.global_id] = v.value
    program = k.build()
    return Sample(program, plan_launch(program, {"p": list(range(100)), "n": 3, "w": 0}, threads=128))


def failures_on(icd, samples, **options):
    with open_backends(["opencl:0"], Options(icds=(icd,), **options)) as found:
        return [sample.program.name for sample in samples if fault_in(found.backends[0], sample)]


@pytest.mark.drivers
@pytest.mark.parametrize("name", ["pocl-3.1", "pocl-7.1", "intel"])
def test_programs_that_are_dense_in_barriers_are_right(icd, name):
    assert failures_on(icd(name), [sample for number in range(60) for sample in samples_of(number)]) == []


@pytest.mark.drivers
def test_pocl_is_right_on_uniform_loops_only_by_the_detour(icd):
    assert failures_on(icd("pocl-7.1"), [loops_without_barriers()]) == []
    assert failures_on(icd("pocl-7.1"), [loops_without_barriers()], detours=False) == ["loops"]

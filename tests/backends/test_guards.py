"""Guards and poison, against a driver that is a Python function and so can miss by exactly one byte."""

from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

from conformance import DeviceError, u32
from conformance.backends.source import Grid
from conformance.backends.worker import guards
from conformance.backends.worker.guards import GUARD_BYTES, BufferArgument, Dispatch

VALUES = np.arange(5, 8, dtype=np.uint32)
A, OUT = BufferArgument("a", "input", u32, 3, VALUES), BufferArgument("out", "written", u32, 3)


def words(memory, span):
    return memory[span.offset : span.offset + span.size].view(np.uint32)


def copy(memory, a, out):
    words(memory, out)[:] = words(memory, a)


def run(kernel, *arguments, groups=2):
    """The outputs, and the arguments of each launch."""
    launches = []

    def launch(built, memory, given, grid):
        assert grid.counts == (groups, 7)
        launches.append(given)
        built(memory, *given)

    outputs = guards.run_guarded(
        SimpleNamespace(launch=launch), kernel, Dispatch(arguments, Grid((groups,), (7,)))
    )
    return {name: (values.dtype, values.tolist()) for name, values in outputs.items()}, launches


def refusal(kernel, *arguments):
    with pytest.raises(DeviceError) as caught:
        run(kernel, *arguments)
    return caught.value.reason, caught.value.message


def test_a_right_kernel_runs_once_and_gives_only_its_outputs():
    outputs, launches = run(lambda memory, a, scalar, out: copy(memory, a, out), A, b"\x09", OUT)
    assert outputs == {"out": (np.uint32, [5, 6, 7])}
    assert launches == [[(GUARD_BYTES, 12), b"\x09", (3 * GUARD_BYTES, 12)]]


@pytest.mark.parametrize(("length", "pages"), [(1, 1), (1024, 1), (1025, 2)])
def test_every_buffer_has_a_whole_guard_on_each_side(length, pages):
    sizes = []
    buffers = [BufferArgument(name, "atomic", u32, length) for name in "ab"]
    _, [spans] = run(lambda memory, *_: sizes.append(len(memory)), *buffers)
    assert [span.offset / GUARD_BYTES for span in spans] == [1, pages + 2]
    assert sizes == [(2 * pages + 3) * GUARD_BYTES]


@pytest.mark.parametrize(
    ("buffer", "offset", "place"),
    [
        (0, -GUARD_BYTES, "before the start of 'a'"),
        (0, -1, "before the start of 'a'"),
        (0, 12, "past the end of 'a'"),
        (0, GUARD_BYTES + 5, "past the end of 'a'"),
        (0, GUARD_BYTES + 6, "before the start of 'out'"),
        (1, -1, "before the start of 'out'"),
        (1, 12, "past the end of 'out'"),
        (1, 2 * GUARD_BYTES - 1, "past the end of 'out'"),
    ],
)
def test_one_stray_bit_is_laid_at_the_nearer_buffer(buffer, offset, place):
    def stray(memory, *spans):
        copy(memory, *spans)
        memory[spans[buffer].offset + offset] ^= 1

    assert refusal(stray, A, OUT) == ("overrun", f"the device wrote {place}")


def test_a_changed_input_is_an_overrun():
    def scribble(memory, a, out):
        copy(memory, a, out)
        words(memory, a)[1:] = 0

    assert refusal(scribble, A, OUT) == ("overrun", "the input 'a' was changed, from element 1")


def test_an_empty_buffer_lies_inside_a_guard():
    empty = OUT._replace(length=0)
    assert run(lambda *_: None, empty) == ({"out": (np.uint32, [])}, [[(0, 0)]])
    found = refusal(lambda memory, out: memory.put(out.offset, 0), empty)
    assert found == ("overrun", "the device wrote to an empty buffer")


def test_no_group_means_no_launch():
    assert run(copy, OUT._replace(length=0), groups=0)[1] == []


def test_an_atomic_buffer_starts_at_zero_and_may_stay_there():
    outputs, launches = run(lambda *_: None, OUT._replace(role="atomic"))
    assert (outputs, len(launches)) == ({"out": (np.uint32, [0, 0, 0])}, 1)


def test_an_unwritten_element_is_found():
    found = refusal(lambda memory, out: words(memory, out).put(0, 1), OUT)
    assert found == ("unwritten", "2 of 3 elements of 'out' were left unwritten, from 1")


def test_a_true_value_that_equals_the_poison_is_kept(monkeypatch):
    monkeypatch.setattr(guards, "_POISONS", cycle([0xA1, 0xA2]))
    varying = iter([1, 2])  # not for the guards to judge: the first answer goes on to be compared

    def kernel(memory, out):
        words(memory, out)[:] = [0xA1A1A1A1, 0, next(varying)]

    outputs, launches = run(kernel, OUT)
    assert (outputs["out"][1], len(launches)) == ([0xA1A1A1A1, 0, 1], 2)


def test_a_users_kernel_keeps_the_poison_that_its_caller_chose():
    grid, seen = Grid((3,), (1,)), []

    def launch(kernel, memory, arguments, grid):
        seen.append((kernel, grid))
        words(memory, arguments[0])[0] = 4

    driver = SimpleNamespace(launch=launch)
    outputs = guards.run_guarded(driver, "built", Dispatch([OUT], grid, 0x11))
    assert (outputs["out"].tolist(), seen) == ([4, 0x11111111, 0x11111111], [("built", grid)])

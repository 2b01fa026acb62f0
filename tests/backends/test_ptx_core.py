"""PTX's declarations, calls and collectives on the emulator, against answers worked out here."""

import numpy as np
import pytest

from conformance import DeviceError
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import parse
from conformance.backends.interface import Span
from conformance.backends.source import Grid

T = np.arange(64, dtype=np.uint32)


def run(body, before="", launches=1):
    """
    ""Runs 64 threads. %t is the thread, and %r is stored. %s points to 64 more words, from 100 up."""
    head = ".entry k(.param .u64 start) { .reg .b32 %t, %r, %a, %b; .reg .b64 %at, %s, %w; .reg .pred %p, %q;"
    start = "ld.param.u64 %s, [start]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %s; add.u64 %s, %s, 256;"
    kernel = Kernel(parse(f"{before} {head} {start} {body} st.global.u32 [%at], %r; }}"), "k")
    for _ in range(launches):
        words = np.concatenate([T, T + 100])
        kernel.launch(words.view(np.uint8), [Span(0, 512)], Grid((1,), (64,)), poison=0x11)
        yield words


SWAP = (
    ".func (.reg .b32 %x, .reg .f32 %y) swap(.reg .f32 %f, .reg .b32 %i) { mov.b32 %x, %i; mov.f32 %y, %f; }"
)
MEET = ".func meet() { bar.sync 0; ret; } .func leave() { exit; } .shared .b32 tile[64];"
COUNT = (
    "{ .reg .b32 %n<2>; mov.b32 %n1, 3; AGAIN: add.u32 %r, %r, %t; sub.u32 %n1, %n1, 1; "
    "setp.ne.u32 %p, %n1, 0; @%p bra AGAIN; }"
)
OWN_TILE = "mov.u32 %a, tile; mad.lo.u32 %a, %t, 4, %a;"
PRINT = "{ .param .b64 p0; .param .b64 p1; .param .b32 got; call.uni (got), vprintf, (p0, p1); }"


@pytest.mark.parametrize(
    ("before", "body", "expected"),
    [
        (SWAP, "call (%a, %b), swap, (0f00000007, %t); mad.lo.u32 %r, %a, 10, %b;", 10 * T + 7),
        (
            MEET,
            f"{OWN_TILE} setp.gt.u32 %p, %t, 59; @%p call leave; st.shared.u32 [%a], %t; "
            "call meet; ld.shared.u32 %r, [tile+132];",
            np.where(T > 59, T, 33),
        ),
        ("", f"mov.b32 %r, 0; {COUNT} {COUNT}", 6 * T),
        (
            "",
            ".reg .v4 .b32 v, u; ld.global.v4.b32 v, [%s]; mov.b32 v.y, %t; mov.v4.b32 u, v; "
            "add.u32 %r, u.g, u.w;",
            T + 103,
        ),
        (
            ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);",
            f"{PRINT} mov.b32 %r, 010;",
            8,
        ),
        (
            ".global .u32 table[] = {5, 6, 7}; .global .attribute(.managed) .u64 p = generic(table)+8;",
            "ld.global.u64 %w, [p]; ld.u32 %r, [%w];",
            7,
        ),
        ("", "rem.u32 %a, %laneid, 16; match.any.sync.b32 %r, %a, -1;", np.uint32(0x10001) << T % 16),
        ("", "min.u32 %a, %t, 32; match.all.sync.b32 %r|%p, %a, -1;", np.where(T < 32, 0, 2**32 - 1)),
        ("", "setp.lt.u32 %p, %t, 40; vote.sync.uni.pred %q, %p, -1; selp.u32 %r, 1, 0, %q;", T < 32),
        ("", "elect.sync %r|%p, -1; @%p add.u32 %r, %r, 9;", 9 * (T % 32 == 0)),
        ("", "xor.b32 %r, %lanemask_lt, %lanemask_gt;", ~(np.uint32(1) << T % 32)),
        (
            "",
            "createpolicy.fractional.L2::evict_last.b64 %w, 1.0; "
            "ld.global.nc.L1::no_allocate.L2::cache_hint.u32 %r, [%s+4], %w;",
            101,
        ),
        (
            MEET,
            "mov.u64 %w, tile; cvta.shared.u64 %w, %w; isspacep.shared %p, %w; "
            "isspacep.global %q, %w; selp.u32 %r, 2, 0, %p; @%q mov.b32 %r, 1;",
            2,
        ),
        (
            MEET,
            f"{OWN_TILE} mad.wide.u32 %w, %t, 4, %s; and.b32 %b, %t, 1; "
            "cp.async.ca.shared.global [%a], [%w], 4, %b;"
            "cp.async.wait_all; ld.shared.u32 %r, [%a];",
            (T + 100) * (T % 2),
        ),
        (
            MEET,
            f"{OWN_TILE} cp.async.ca.shared.global [%a], [%s], 4; cp.async.wait_group 0; "
            "ld.shared.u32 %r, [%a];",
            0x11111111,
        ),
        (
            MEET,
            f"{OWN_TILE} setp.lt.u32 %p, %t, 32; @%p bra GIVE; bar.sync 3, 64; "
            "ld.shared.u32 %r, [%a+-128]; bra END;"
            "GIVE: st.shared.u32 [%a], %t; bar.arrive 3, 64; mov.b32 %r, 0; END:",
            np.where(T < 32, 0, T - 32),
        ),
    ],
)
def test_a_form_gives_what_the_isa_says_at_every_pace(before, body, expected):
    for words in run(body, before, launches=4):
        assert words[:64].tolist() == np.broadcast_to(expected, 64).astype(np.uint32).tolist()


def in_some_order(start, seen, end, update):
    """Says whether each thread's update, taken one after the other, finds what it saw and leaves `end`."""
    left, value = dict(enumerate(seen.tolist())), start
    while left:
        ready = [t for t, saw in left.items() if saw == value]
        if not ready:
            return False
        thread = min(ready, key=lambda t: update(value, t) != value)
        del left[thread]
        value = update(value, thread)
    return value == end


@pytest.mark.parametrize(
    ("code", "update"),
    [
        ("atom.global.add.u32 %r, [%s], %t;", lambda old, t: old + t),
        ("atom.exch.relaxed.gpu.b32 %r, [%s], %t;", lambda old, t: t),
        ("atom.inc.u32 %r, [%s], 1000;", lambda old, t: old + 1),
        (
            "add.u32 %a, %t, 90; add.u32 %b, %t, 91; atom.cas.b32 %r, [%s], %a, %b;",
            lambda old, t: old + (old == t + 90),
        ),
    ],
)
def test_atomics_at_one_address_take_turns_in_an_order_that_changes(code, update):
    runs = list(run(code, launches=4))
    assert all(in_some_order(100, words[:64], words[64], update) for words in runs)
    assert len({words.tobytes() for words in runs}) > 1


def test_pairs_of_halves_are_added_atomically():
    (words,) = run("mov.b32 %r, 0x3c004000; st.u32 [%s], 0; bar.sync 0; red.add.noftz.f16x2 [%s], %r;")
    assert words[64:65].view(np.float16).tolist() == [128, 64]


@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        ("", "bra NOWHERE;", "the target of bra"),
        ("", "call missing;", "the call"),
        (".func again() { call again; }", "call again;", "recursion"),
        (SWAP, "call (%a), swap, (%t);", "the call"),
        ("", "mov.b32 %r, 1.5;", "operand '1.5'"),
        ("", "ld.u32 %r, [%s+x];", "operand"),
        ("", "mov.u32 %tid.x, 1;", "the register"),
        ("", "ld.param.u64 %w, [start+8];", "beside a parameter"),
        ("", "L: .branchtargets A; brx.idx %t, L; A:", "past the end of its table"),
        ("", "bar.sync 0, 33;", "not whole warps"),
        (".const .u32 c;", "st.const.u32 [c], 1;", "wrote to 'c'"),
        (".global .b8 huge[9999999999];", "", "9,999,999,999 bytes"),
        (
            "",
            "setp.lt.u32 %p, %laneid, 9; @%p vote.sync.any.pred %q, %p, -1; "
            "@!%p vote.sync.any.pred %q, %p, -1;",
            "different path",
        ),
    ],
)
def test_what_cannot_run_is_refused_in_words(before, body, words):
    with pytest.raises(DeviceError, match=words):
        list(run(body, before))


def test_a_line_in_a_toolkits_header_counts_as_the_line_that_called_it():
    text = """.entry k() {
        .loc 1 7 3
        .loc 2 50 1, function_name $L__info_string0, inlined_at 1 7 3
        .loc 2 90 1, function_name $L__info_string1, inlined_at 2 50 1
        membar.gl;
        .loc 3 4 1, function_name $L__info_string2, inlined_at 1 7 3
        .loc 1 0 0
        ret; }
        .file 1 "a//k.cu"
        .file 2 "<cuda_fp16.hpp>"
        .file 3 "own.cuh"
    """
    assert [i.place for i in parse(text).functions["k"].instructions] == ["a//k.cu:7", "own.cuh:4"]

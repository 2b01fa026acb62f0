"""Records that are made by hand: their format, their alignment, and the ordering of commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from conformance.commands.trace import records
from conformance.commands.trace.comparing import compare_runs
from conformance.commands.trace.entries import Argument, Launch, Transfer
from conformance.commands.trace.opencl import poison
from conformance.commands.trace.opencl.ordering import Ordering, Queue, rival_of
from conformance.commands.trace.records import Writer, is_record, read_entries
from conformance.commands.trace.sides import Side
from conformance.ops.digest import digest_of
from conformance.report.verdict import build_report
from conformance.support.errors import UsageError

SAMPLES = [Path(__file__).parent.parent / "samples" / f"record-1-{side}.trace" for side in "ab"]


def launch(word):
    """Reads "name:before>after", with "@thread" after it if it is not the first."""
    step, _, thread = word.partition("@")
    name, _, digests = step.partition(":")
    before, _, after = digests.partition(">")
    if name == "read":
        where = {"memory": 1, "offset": 0, "size": 4}
        return Transfer(call="read", direction="read", thread=f"1.{thread}", digest=before, **where)
    buffer = Argument(role="buffer", name="x", size=4, memory=1, before=before, after=after)
    return Launch(api="opencl", name=name, thread=f"1.{thread}", arguments=(buffer,))


def write(path, words, status=0):
    writer = Writer(path, ["program"])
    writer.begin()
    for word in words.split():
        writer.add(launch(word))
    writer.close() if status is None else writer.end(status)
    return path


def report_of(first, other):
    return build_report("compare", {}, compare_runs(Side("A", first), Side("B", other)).findings)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    return lambda a, b, status=0: report_of(write(folder / "a", a), write(folder / "b", b, status))


@pytest.mark.parametrize(
    ("first", "other", "blamed"),
    [
        ("f:0>1 g:1>2 h:2>3", "f:0>1 g:1>9 h:9>8", [("g", 1, "repeat")]),
        ("f:0>1 g:1>2 h:5>6", "f:0>1 g:1>9 h:5>7", [("g", 1, "repeat"), ("h", 2, "repeat")]),
        ("f:0>1 g:2>3", "f:0>1 g:4>5", [("g", 1, "host")]),
        ("f:1>1 f:2>2", "f:2>2 f:3>3", [("f", 0, "host")]),
        ("g:5>6 f:0>0 f:0>0", "f:0>0 g:5>6 f:0>0 f:0>0", [("f", 0, "extra-launch")]),
        ("f:0>1 f:1>2 g:2>3", "f:0>1 g:1>4", [("f", 1, "extra-launch")]),
        ("f:0>1", "f:0>1 g:1>1", [("g", 1, "extra-launch")]),
        ("f:0>1 f:0>2", "f:0>2 f:0>1", [("f", 0, "repeat")]),
        ("f:0>1 read:1", "f:0>1 read:2", [("read", None, "host")]),
        ("f:0>1 read:1", "f:0>1", [("read", None, "extra-read")]),
        ("f:0>1 g:5>6@2 h:1>2", "g:5>6 f:0>9@2 h:9>8@2", [("f", 0, "repeat")]),
    ],
)
def test_the_first_cause_is_found(compared, first, other, blamed):
    report = compared(first, other)
    assert [(r.op, r.launch, r.diagnosis) for r in report.results if r.status != "pass"] == blamed
    assert report.verdict == "fail" and report.results[0].status == "fail"


@pytest.mark.parametrize(
    ("first", "other", "warned"),
    [
        ("f:0>1 g:5>6@2", "g:5>6 f:0>1@2", []),
        ("f:0>1 g:5>6", "g:5>6 f:0>1", ["order"]),
        ("h:3>4@2 f:0>1 g:5>6", "h:3>4@2 g:5>6 f:0>1", ["order"]),
        ("f:0>1", "f:7>1", ["inputs"]),
    ],
)
def test_the_same_bytes_pass(compared, first, other, warned):
    report = compared(first, other)
    assert (report.verdict, [caution.kind for caution in report.warnings]) == ("pass", warned)


def test_other_sizes_that_leave_the_same_bytes_pass_with_a_warning(tmp_path):
    for name, threads in (("a", 64), ("b", 128)):
        (writer := Writer(tmp_path / name, ["program"])).begin()
        writer.add(replace(launch("f:0>1"), threads=(threads,)))
        writer.end(0)
    report = report_of(tmp_path / "a", tmp_path / "b")
    assert report.verdict == "pass" and "the global size is 64 in A, and 128" in report.warnings[0].message


@pytest.mark.parametrize(
    ("more", "verdict"),
    [("", "incomplete"), ("read:1", "pass"), ("g:0>1", "pass"), ("g:unset>unset read:unset", "incomplete")],
)
def test_kernels_that_only_print_are_no_pass(tmp_path, more, verdict):
    for name in "ab":
        (writer := Writer(tmp_path / name, ["program"])).begin()
        writer.add(replace(launch("f"), arguments=(Argument(role="value", size=1, value="07"),)))
        for word in more.split():
            writer.add(launch(word))
        writer.end(0)
    report = report_of(tmp_path / "a", tmp_path / "b")
    assert (report.verdict, "no bytes were compared" in str(report.unchecked)) == (verdict, verdict != "pass")


STEPS = st.lists(st.from_regex(r"[fg]:[01]>[01](@2)?", fullmatch=True), min_size=1, max_size=6)


@settings(max_examples=120)
@given(STEPS, st.data())
def test_a_pass_needs_the_same_outcomes_and_every_step_is_counted(compared, first, data):
    other = data.draw(st.one_of(STEPS, st.permutations(first)))
    report = compared(" ".join(first), " ".join(other))
    outcomes = [sorted((word[0], word[4]) for word in each) for each in (first, other)]
    assert report.verdict == "fail" or outcomes[0] == outcomes[1]
    assert report.verdict == "pass" or first != other
    counts = [(2 * (s.same + s.origin + s.differs) + s.unpaired) for s in report.timeline.stretches]
    assert sum(counts) == len(first) + len(other)


def test_a_long_divergence_is_aligned_and_summed_up(compared):
    first, other = (
        [f"f:{n}{'b' * (n > at)}>{n + 1}{'b' * (n >= at)}" for n in range(5000)] for at in (9999, 1000)
    )
    report = compared(" ".join(first), " ".join([*other, "g:0>0"]))
    assert (report.results[0].launch, report.results[0].mismatches) == (1000, 4000)
    assert report.timeline.launches_differing == 4001 and len(report.timeline.stretches) <= 200
    assert [moment.state for moment in report.timeline.moments[3:6]] == ["same", "origin", "differs"]


@pytest.mark.parametrize("status", [None, 1, -11])
def test_a_run_that_ends_early_is_no_pass_and_no_extra_launch(compared, status):
    assert compared("f:0>1 g:1>2", "f:0>1", status).verdict == "incomplete"
    assert compared("f:0>1", "f:0>1", status).verdict == "incomplete"
    assert compared("f:0>1 g:1>2", "f:0>3", status).verdict == "fail"


def test_reads_alone_are_no_pass(compared):
    assert compared("read:1", "read:1").verdict == "incomplete"


def test_format_1_still_opens_with_its_data(cli, tmp_path):
    done = cli("compare", *SAMPLES, "--json", "--save", "kept", "--html", "page.html")
    first = done.json["results"][0]
    assert (done.returncode, first["op"], first["launch"]) == (1, "add_to", 1)
    assert cli("check", tmp_path / "kept/launch-1-add_to.toml", "--no-races").returncode == 1
    assert "add_to" in (tmp_path / "page.html").read_text()
    kinds = {json.loads(line)["kind"] for path in SAMPLES for line in path.read_text().splitlines()}
    assert kinds == {"trace", "device", "build", "launch", "transfer", "data", "unseen", "remark", "end"}


def test_the_poison_of_format_1_never_changes():
    values = np.empty(2 * poison.PERIOD, np.uint8)
    poison.fill(values, poison.Patch(0, values.size, poison.phase_for("add_to 1", 0)), "0123456789abcdef")
    assert digest_of(values) == "445c1b33f730e6dd3326e399a75724a8"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_record_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = SAMPLES[0].read_text().replace("\n", "\r\n\r\n").replace('"kind":', ' "kind" :\t').rstrip()
    (path := tmp_path / "saved").write_bytes(text.encode(encoding))
    assert is_record(path) and list(read_entries(path)) == list(read_entries(SAMPLES[0]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda lines: [lines[0].replace('"format":1', '"format":2'), *lines[1:]], "has format 2"),
        (lambda lines: [lines[0], *lines[2:]], "had 3 lines, and has 2 now"),
        (lambda lines: lines * 2, ":5: a record holds one run"),
        (lambda lines: [lines[0], "{]\n", *lines[2:]], ":2: is not a line of a record"),
        (lambda lines: [lines[0], lines[1].replace('"size":4', '"size":-4'), *lines[2:]], ":2: .*size"),
        (lambda lines: [], "is empty"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, change, words):
    path = write(tmp_path / "a", "f:0>1 g:1>2")
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(UsageError, match=words):
        list(read_entries(path))


def test_a_record_cut_at_any_byte_is_no_pass(tmp_path):
    whole = write(tmp_path / "a", "f:0>1 g:1>2")
    data = whole.read_bytes()
    for size in range(data.index(b"\n"), len(data) - 1):
        (tmp_path / "b").write_bytes(data[:size])
        assert report_of(whole, tmp_path / "b").verdict == "incomplete"


def test_the_limit_of_steps_is_said(compared, monkeypatch):
    monkeypatch.setattr(records, "MAX_STEPS", 2)
    report = compared(*["f:0>1 g:1>2 h:2>3"] * 2)
    assert report.verdict == "incomplete" and "limit of 2 launches" in report.unchecked[0]


@pytest.mark.parametrize("is_of_words", [False, True])
def test_two_poisons_look_alike_and_a_written_byte_does_not(is_of_words):
    def hidden(salt, written):
        poison.fill(values := np.empty(64, np.uint8), patch := poison.Patch(0, 64, 8), salt)
        values[:4] = written
        assert poison.hide(values, patch, is_of_words=is_of_words).has_word
        return values.tobytes()

    assert len({hidden(salt, 1) for salt in (*poison.OPPOSITE_SALTS, "12" * 8)}) == 1
    assert len({hidden("0" * 16, [value, 0, 0, 0]) for value in range(256)}) == 255


def test_a_buffer_of_words_that_is_written_in_full_is_digested_as_it_is():
    values = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    copy = values.copy()
    assert poison.hide(copy, poison.Patch(0, 4096, 0), is_of_words=True).size == 0
    assert (copy == values).all()
    assert poison.hide(copy, poison.Patch(0, 4096, 0), is_of_words=False).size > 0


@pytest.mark.parametrize(
    ("between", "is_race"),
    [
        ("", True),
        ("event", False),
        ("barrier", False),
        ("finish", False),
        ("marker", True),
        ("marked", False),
    ],
)
def test_what_orders_the_commands_of_an_unordered_queue(between, is_race):
    ordering, queue, accesses = Ordering(), Queue(is_in_order=False), []

    def enqueue(*waits, after_all=False, is_barrier=False):
        return ordering.enqueue(queue, waits, after_all=after_all, is_barrier=is_barrier)

    first = enqueue()
    assert not rival_of(accesses, first, 0, 8, True, "first")
    assert not rival_of(accesses, enqueue(), 8, 16, True, "beside")
    ordering.name(1, first.clock)
    if between in ("barrier", "marker", "marked"):
        ordering.name(2, enqueue(after_all=True, is_barrier=between == "barrier").clock)
    if between == "finish":
        ordering.host_waits(queue.whole)
    last = enqueue(*{"event": [1], "marked": [2]}.get(between, []))
    assert rival_of(accesses, last, 4, 8, False, "last") == "first" * is_race


@pytest.mark.parametrize("salt", [*poison.OPPOSITE_SALTS, "12" * 8])
def test_the_short_cut_for_untouched_memory_changes_no_digest(salt):
    poison.fill(values := np.empty(8192, np.uint8), patch := poison.Patch(0, 8192, 8), salt)
    quick, slow = values.copy(), values.copy()
    assert poison.hide_if_untouched(quick, patch, salt) == poison.hide(slow, patch, is_of_words=True)
    assert (quick == slow).all()
    values[100] ^= 1
    assert poison.hide_if_untouched(values, patch, salt) is None

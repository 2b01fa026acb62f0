"""From results to a verdict: each way to fail, and each way to fall short of a pass."""

import json
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from bent import Bent, flipping
from msgspec.structs import replace
from plans import reported

from conformance import BackendUnavailable, Result, UsageError, __version__, load_report
from conformance.backends.interface import Missing, Options
from conformance.backends.receipts import KernelUse, Ledger, Provenance, Receipt, discrepancies
from conformance.backends.selection import Selection
from conformance.checks.table import CHECKS, Check
from conformance.commands.run import RunPlan
from conformance.engine import runner
from conformance.engine.request import Request
from conformance.report.outcomes import Failed, with_cause
from conformance.report.verdict import verdict_of

NO_CUDA = Missing("cuda", "no-driver", "none")
NO_OPENCL = Missing("opencl", "no-driver", "none")
RAN = Provenance(backend="b", kind="cpu", device="d", driver="1", compiler="1", flags=())
RECEIPT = Receipt(asked="opencl:0", asked_kind="cpu", ran=RAN)


def result(status="pass", cases=1, **more):
    fields = {"check": "parity", "backend": "b", "op": "not.u32", "oracle": "numpy", "mismatches": 0}
    return Result(status=status, cases=cases, **fields | more)


def row_giving(results, **more):
    return Check("planted", lambda *_: results(), 0, family=None, **more)


def conducted(*backends, missing=(), named=False, rows=("parity",), command="run", progress=None, **options):
    ops, table = options.pop("ops", ("not.u32",)), {str(row): CHECKS.get(row, row) for row in rows}
    request = Request(command, ("asked",), ops, cases=8, options=Options(**options), jobs=1)

    def opener(selectors, given):
        assert (selectors, given) == (request.backends, request.options)
        return nullcontext(Selection(list(backends), list(missing), named))

    with patch.dict(CHECKS, table):
        return runner.run_plan(RunPlan(request, list(table), packs_ops=False), progress, opener)


@pytest.mark.parametrize(
    ("results", "unchecked", "verdict"),
    [
        ([result()], (), "pass"),
        ([result(), result("fail")], (), "fail"),
        ([result(), result("error", 0)], (), "fail"),
        ([result("fail"), result("unsupported")], ("a cause",), "fail"),
        ([result(), result("unsupported", 0)], (), "incomplete"),
        ([result()], ("a cause",), "incomplete"),
        ([result(cases=0)], (), "incomplete"),
        ([], (), "incomplete"),
    ],
)
def test_only_passes_make_a_pass(results, unchecked, verdict):
    assert verdict_of(tuple(results), unchecked) == verdict


def test_a_report_holds_what_was_asked_found_and_missed():
    backend = Bent()
    report = conducted(backend, missing=[NO_CUDA])
    assert (report.verdict, bool(report), report.exit_status, report.unchecked) == ("pass", True, 0, ())
    assert (report.format, report.command, report.version) == (1, "run", __version__)
    assert (report.backends, report.unavailable) == ({"opencl:0": backend.device}, (NO_CUDA,))
    assert report.settings["ops"] == ["not.u32"]


def test_one_wrong_backend_fails_the_run():
    report = conducted(Bent(name="reference", kind="reference"), Bent(flipping()))
    assert [(r.backend, r.status) for r in report.results] == [("reference", "pass"), ("opencl:0", "fail")]
    assert (report.verdict, bool(report), report.exit_status) == ("fail", False, 1)


@pytest.mark.parametrize(
    ("kinds", "given", "cause"),
    [
        (["emulated"], {}, "no real device was found"),
        (["emulated"], {"named": True}, None),
        (["emulated"], {"command": "laws"}, None),
        (["emulated", "cpu"], {}, None),
        (["reference"], {"require": "gpu", "named": True}, "no device of class gpu ran"),
        (["gpu"], {"require": "gpu"}, None),
        (["reference"], {"loosen": ("fma",), "named": True}, "no backend was there to be loosened"),
        (["reference", "cpu"], {"loosen": ("fma",)}, None),
        (["cpu"], {"missing": [NO_CUDA], "named": True}, "cuda was asked for and is unavailable"),
        (["cpu"], {"missing": [Missing("cuda", "no-device", "", optional=True)], "named": True}, None),
        (["gpu"], {"missing": [NO_OPENCL], "icds": ("a.icd",)}, "opencl was asked for and is unavailable"),
        (["gpu"], {"missing": [NO_OPENCL]}, None),
        (["cpu"], {"missing": [NO_CUDA], "icds": ("a.icd",)}, None),
        (
            ["cpu"],
            {"ops": ("not.u32", "sum.f32"), "rows": ["literals"]},
            "nothing was checked for --op sum.f32",
        ),
        ([], {"named": True}, "no case ran"),
    ],
)
def test_what_was_not_checked_is_named_and_is_no_pass(kinds, given, cause):
    report = conducted(*[Bent(name=kind, kind=kind) for kind in kinds], **given)
    expected = ((cause,), "incomplete", 3) if cause else ((), "pass", 0)
    assert (report.unchecked, report.verdict, report.exit_status) == expected


@pytest.mark.parametrize(("subject", "name"), [(None, "not.u32"), ("a.vec", "a.vec")])
def test_a_pass_that_compared_nothing_is_none(subject, name):
    row = row_giving(lambda: [result(), result(cases=0, subject=subject)])
    assert conducted(Bent(), rows=[row]).unchecked == (f"{name} compared nothing on b",)


def test_an_empty_file_among_others_is_no_pass(tmp_path):
    (empty := tmp_path / "empty.vec").write_text("")
    (full := tmp_path / "full.vec").write_text("not.u32 0 -> 0xffffffff")
    report = reported(Request("replay", ("reference",), paths=(empty, full)))
    assert (report.verdict, report.unchecked) == ("incomplete", (f"{empty} holds no case",))


def test_a_driver_that_crashes_as_it_starts_is_a_finding():
    report = conducted(Bent(), missing=[Missing("opencl:1", "crash", "it died", broken=True), NO_CUDA])
    assert (report.verdict, len(report.results)) == ("fail", 2)
    command = "python -m conformance run --backend opencl:1 --op not.u32 --cases 8"
    labels = {"check": "startup", "backend": "opencl:1", "op": "", "oracle": "none"}
    assert "none of this device's work was tried" in report.results[0].next_step
    assert replace(report.results[0], next_step=None) == result(
        "error", 0, reason="crash", message="it died", reproduce=command, **labels
    )


@pytest.mark.parametrize(
    ("kinds", "named", "tried"),
    [
        (["reference", "emulated"], False, []),
        (["reference"], True, []),
        (["reference", "emulated"], True, ["reference", "emulated"]),
        (["reference", "cpu"], False, ["reference", "cpu"]),
    ],
)
def test_nothing_unnamed_delays_the_verdict_if_no_real_device_works(kinds, named, tried):
    broken = Missing("opencl:0", "crash", "it died", broken=True)
    report = conducted(*[Bent(name=kind, kind=kind) for kind in kinds], missing=[broken], named=named)
    spared = [
        Missing(kind, "not-tried", "not tried, since no real device works", optional=True) for kind in kinds
    ]
    assert (report.verdict, list(report.backends)) == ("fail", tried)
    assert report.unavailable == (broken, *([] if tried else spared))
    assert ("no real device works" in report.unchecked) == (not named and not tried)


def test_a_cause_replaces_the_diagnosis_and_keeps_what_the_bytes_resemble():
    named, vague = (Failed(diagnosis=name, message="m", cases=2) for name in ("ftz", "unknown"))
    assert with_cause(vague, "repeat", "s") == Failed(diagnosis="repeat", message="s", cases=2)
    assert with_cause(named, "repeat", "s").message == "s; it looks like ftz: m"


def test_host_checks_open_no_backend_and_do_not_stand_in_for_a_missing_one():
    on_the_host = row_giving(lambda: [result()], on_the_host=True)
    alone = conducted(Bent(), rows=[on_the_host], command="gauntlet", loosen=("fma",))
    assert (alone.verdict, alone.backends) == ("pass", {})
    both = ["parity", on_the_host]
    assert len(conducted(Bent(), missing=[NO_CUDA], rows=both).results) == 2
    assert conducted(missing=[NO_CUDA], rows=both).results == ()


def test_nothing_is_judged_on_a_host_that_flushes(monkeypatch):
    def refuse():
        raise BackendUnavailable("host-mode", "it flushes")

    monkeypatch.setattr(runner, "require_ieee_host", refuse)
    report = conducted(Bent())
    assert (report.results, report.unavailable) == ((), (Missing("reference", "host-mode", "it flushes"),))
    assert report.unchecked == ("reference was asked for and is unavailable", "no case ran")


def test_receipts_of_earlier_work_are_left_out():
    backend = Bent()
    backend._take_receipts = iter([(replace(RECEIPT, asked="earlier"),), (RECEIPT,)]).__next__
    assert conducted(backend).receipts == (RECEIPT,)


def test_a_ledger_adds_up_dispatches_by_kernel_and_gives_them_once():
    ledger, other = Ledger(), replace(RECEIPT, asked="opencl:1")
    ledger.add(RECEIPT, KernelUse("b", "2", 1), KernelUse("a", "1", 2))
    ledger.merge([replace(RECEIPT, kernels=(KernelUse("a", "1", 3),)), other])
    assert ledger.take() == (
        replace(RECEIPT, kernels=(KernelUse("a", "1", 5), KernelUse("b", "2", 1))),
        other,
    )
    assert ledger.take() == ()


@pytest.mark.parametrize("label", ["backend", "device", "driver", "compiler"])
@pytest.mark.parametrize("text", [" ", "Unknown"])
def test_a_receipt_with_a_blank_label_shows_nothing(label, text):
    ran = replace(RAN, **{label: text})
    claimed = replace(Bent().device, name=ran.device, driver=ran.driver)
    assert list(discrepancies(replace(RECEIPT, ran=ran), claimed)) == [f"the receipt names no {label}"]


def test_progress_counts_each_task():
    seen = []
    conducted(Bent(), rows=["parity", "determinism"], progress=lambda *step: seen.append(step))
    assert seen == [("opencl:0", 1, 2), ("opencl:0", 2, 2)]


def test_a_fault_in_the_harness_stops_every_backend_and_gives_no_report():
    backends = [Bent(), Bent(name="opencl:1")]
    with pytest.raises(ZeroDivisionError):
        conducted(*backends, rows=[row_giving(lambda: 1 / 0)])
    assert all(backend.interrupted for backend in backends)


def test_a_report_is_read_back_whole(tmp_path):
    report, path = conducted(Bent(flipping())), tmp_path / "report.json"
    path.write_text(report.to_json())
    assert load_report(path) == report
    assert path.read_text() == json.dumps(json.loads(path.read_text()), indent=1) + "\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "is a JSON object"), ('{"format": 1}', "missing"), ('{"format": 2}', "2"), ("{", "")],
)
def test_a_file_that_is_no_report_is_named(tmp_path, text, cause):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=f"^{path}.*{cause}"):
        load_report(path)

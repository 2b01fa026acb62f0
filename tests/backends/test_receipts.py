"""Receipts say what ran, each refusal has its reason, and every backend takes the same options."""

import hashlib
from dataclasses import fields, replace

import msgspec
import numpy as np
import pytest
import typer.main
from lying_driver import lying_backend
from plans import report_from, reported

import conformance
from conformance.backends.interface import Options
from conformance.backends.opencl.discovery import driver_spec
from conformance.backends.option_table import OPTIONS
from conformance.backends.receipts import discrepancies
from conformance.backends.selection import open_backends
from conformance.backends.worker.backend import WorkerBackend
from conformance.engine.request import Request
from conformance.support.errors import DeviceError, UsageError

PARITY = ("parity",)


def parity(selector, options, op="add.u32"):
    request = Request("run", (selector,), (op,), cases=64, options=options)
    return reported(request, *PARITY)


def relabelled(opencl, **behaviour):
    spec = driver_spec(next(iter(opencl.libraries), ""), 0, Options())
    arguments = {**spec.arguments, **behaviour}
    spec = replace(spec, factory="relabelling_driver:RelabellingDriver", arguments=arguments)
    return WorkerBackend("opencl:0", spec, Options())


@pytest.mark.parametrize(
    ("name", "target", "kind"), [("opencl", "opencl", "cpu"), ("ptx", "cuda", "emulated")]
)
def test_a_receipt_counts_this_reports_dispatches_and_hashes_the_source(request, name, target, kind):
    backend = request.getfixturevalue(name)
    conformance.apply("not.u32", 1, backend=backend)
    (receipt,) = report_from(backend, "add.u32", checks=PARITY * 3, cases=64).receipts
    (use,) = receipt.kernels
    assert (use.name, use.dispatches) == ("add_u32", 3)
    assert use.sha256 == hashlib.sha256(conformance.lower("add.u32", target).encode()).hexdigest()
    assert (receipt.asked, receipt.asked_kind, receipt.ran.kind) == (backend.id, kind, kind)
    assert receipt.ran.device == backend.device.name
    assert set(backend.device.flags) <= set(receipt.ran.flags)


def test_flags_are_read_back_from_the_driver(double):
    report = parity("opencl:0", Options(icds=(double(ADDS_FLAG="-cl-mad-enable"),)))
    assert "-cl-mad-enable" in report.receipts[0].ran.flags
    assert "-cl-mad-enable" not in report.backends["opencl:0"].flags


@pytest.mark.parametrize(
    ("labels", "asked_kind", "cause"),
    [
        ({"kind": "gpu"}, "cpu", "class cpu was asked for, and one of class gpu ran"),
        ({}, "gpu", "class gpu was asked for, and one of class cpu ran"),
        ({"kind": "emulated"}, "cpu", "one of class emulated ran"),
        ({"kind": "unknown"}, "unknown", "which is none of"),
        ({"kind": ""}, "", "which is none of"),
        ({"backend": " "}, "cpu", "names no backend"),
        ({"compiler": "Unknown"}, "cpu", "names no compiler"),
        ({"device": "another"}, "cpu", "ran in place of"),
        ({"driver": "another"}, "cpu", "ran in place of"),
    ],
)
def test_a_receipt_is_held_to_what_was_asked(opencl, labels, asked_kind, cause):
    (honest,) = report_from(opencl, "add.u32", checks=PARITY, cases=64).receipts
    assert not list(discrepancies(honest, opencl.device))
    ran = msgspec.structs.replace(honest.ran, **labels)
    receipt = msgspec.structs.replace(honest, asked_kind=asked_kind, ran=ran)
    assert cause in "; ".join(discrepancies(receipt, opencl.device))


@pytest.mark.parametrize(("after", "statuses"), [(0, ["error"] * 3), (1, ["pass", "error", "error"])])
def test_right_bytes_from_another_device_do_not_pass(opencl, after, statuses):
    with relabelled(opencl, labels={"kind": "emulated"}, after=after) as backend:
        reports = [report_from(backend, "add.u32", checks=PARITY, cases=64) for _ in statuses]
    assert [result.status for report in reports for result in report.results] == statuses
    assert (reports[-1].verdict, reports[-1].results[-1].reason) == ("fail", "device-mismatch")


def test_each_refusal_has_its_reason(tmp_path, monkeypatch):
    with lying_backend(lie="no-build", claims={"features": (), "max_group_size": 64}) as backend:
        for op, group_size, reason in [
            ("add.u32", 64, "build-failed"),
            ("add.f64", 64, "missing-capability"),
            ("add.u32", 128, "unsupported-size"),
        ]:
            with pytest.raises(DeviceError) as refusal:
                conformance.apply(op, 1, 2, backend=backend, group_size=group_size)
            assert refusal.value.reason == reason

    def reasons(selector, **options):
        report = parity(selector, Options(**options))
        assert report.verdict == "incomplete"
        return [missing.reason for missing in report.unavailable]

    assert reasons("opencl:0", require="gpu") == ["device-mismatch"]
    assert reasons("opencl:99") == ["no-device"]
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    assert reasons("opencl:0") == ["no-driver"]


def test_the_table_is_the_options_and_every_command_spells_them_alike(app):
    assert {field.name: field.default for field in fields(Options)} == {
        n: r.default for n, r in OPTIONS.items()
    }
    rows, seen = {row.flag: row for row in OPTIONS.values()}, set()
    for command in typer.main.get_command(app).commands.values():
        for parameter in command.params:
            if row := rows.get(parameter.opts[0]):
                seen.add(row.flag)
                assert parameter.opts == [row.flag, *row.aliases], command.name
                assert parameter.default in (row.default, None, False), command.name
    assert seen == rows.keys()


@pytest.mark.parametrize(
    "bad", [{"loosen": ("FMA",)}, {"require": "tpu"}, {"timeout": 0}, {"timeout": 1e9}, {"optimise": "no"}]
)
def test_a_value_outside_the_table_is_refused(bad):
    with pytest.raises(UsageError, match=OPTIONS[next(iter(bad))].flag):
        Options(**bad)


@pytest.mark.parametrize("selector", ["opencl:0", "ptx:sm_90"])
def test_each_backend_accepts_every_value_and_gives_the_same_result(selector):
    def seen(report):
        (result,) = msgspec.to_builtins(report.results)
        return report.settings.keys(), result | {"backend": None, "oracle": None}

    expected = seen(parity("reference", Options()))
    values = [{"loosen": (choice,)} for choice in OPTIONS["loosen"].choices]
    values += [{"optimise": False, "timeout": OPTIONS["timeout"].most}]
    reports = [parity(selector, Options(**value)) for value in values]
    assert [seen(report) for report in reports] == [expected] * len(values)
    # None is accepted and then ignored: each changes the flags or the source.
    assert len({report.receipts for report in reports}) == len(values)


@pytest.mark.parametrize("kind", OPTIONS["require"].choices)
def test_an_emulator_meets_no_requirement(kind):
    with open_backends(["ptx"], Options(require=kind)) as found:
        assert [missing.reason for missing in found.missing] == ["device-mismatch"]


def test_each_backend_runs_the_largest_group_that_it_advertises(backend):
    size = min(backend.device.max_group_size, 1024)
    values = np.arange(size + 1, dtype=np.uint32)
    assert (conformance.apply("not.u32", values, backend=backend, group_size=size) == ~values).all()


def test_a_command_line_asks_for_the_same_options():
    options = Options(("a b.icd",), ("fma", "ftz"), 2.5, optimise=False)
    words = "run --icd 'a b.icd' --loosen fma --loosen ftz --timeout 2.5 --no-optimise"
    assert Request("run", options=options).command_line() == f"python -m conformance {words}"

"""A whole certificate, and every way to spoil one."""

import codecs
import hashlib
import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import jsonschema
import msgspec
import pytest
from certificate import DEVICE, KEY, LIBRARY, SIGNER, few_of_the_driver, issued_once, library_of
from conftest import ROOT
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from lying_driver import lying_opener

from conformance.backends.interface import Options
from conformance.commands.certify.controls import run_controls
from conformance.commands.certify.document import load_document
from conformance.commands.certify.issuing import Examination, Part
from conformance.commands.certify.publish import SCHEMA
from conformance.commands.certify.scope import hash_of, scope_of
from conformance.commands.certify.seal import content_of, sealed
from conformance.commands.certify.verifying import verify_file
from conformance.engine.narrowing import Narrowing
from conformance.engine.request import Request
from conformance.engine.runner import run_plan
from conformance.support.errors import UsageError


@pytest.fixture
def issued():
    return issued_once()


@pytest.fixture
def document(issued):
    return json.loads(msgspec.json.encode(issued))


@cache
def scope_with(op_ids, level):
    with nullcontext() if level == "quick" else few_of_the_driver():
        return scope_of(level, library_of(*op_ids))


@pytest.fixture
def verify(tmp_path):
    def check(document, key=SIGNER, library=LIBRARY, **options):
        path = tmp_path / "certificate.json"
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        with patch("conformance.commands.certify.verifying.scope_of", partial(scope_with, tuple(library))):
            return verify_file(path, key, **options)[1]

    return check


@pytest.fixture
def no_controls(monkeypatch):
    """They take four more workers, and their absence only ever makes a certificate incomplete."""
    monkeypatch.setattr("conformance.commands.certify.issuing.run_controls", lambda *_: [])


def signed_again(document):
    """As a dishonest holder of the key would."""
    content = content_of(document)
    return document | {"sha256": hashlib.sha256(content).hexdigest(), "signature": KEY.sign(content).hex()}


def result(document, check, op="not.u32"):
    return next(r for r in document["report"]["results"] if (r["check"], r["op"]) == (check, op))


def test_a_right_driver_is_certified_and_its_certificate_verifies(issued, document, verify):
    assert (issued.verdict, issued.certified, issued.report.unchecked) == ("pass", True, ())
    assert set(issued.grades[DEVICE].values()) == {"certified"}
    assert [control.outcome for control in issued.controls] == ["caught"] * 3
    found = verify(document, recomputing=True)
    assert (found.verdict, found.certified, found.signer, found.faults) == ("pass", True, "checked", ())
    assert verify(document, key=None).signer == "unchecked"
    assert verify(document, level="exhaustive").verdict == "incomplete"


def test_it_keeps_to_the_published_schema(document):
    schema = json.loads(SCHEMA.read_text())
    jsonschema.validate(document, schema)
    document["grades"][DEVICE]["f32"] = "splendid"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)


def test_the_signature_covers_the_content_and_not_its_spelling(document, verify):
    text = json.dumps(document, indent=3, sort_keys=True).replace("\n", "\r\n").replace("120.0", "120")
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        assert verify(data).certified


EDITS = {
    "digest": lambda d: result(d, "parity").update(digest="0" * 32),
    "verdict": lambda d: d.update(verdict="fail"),
    "device name": lambda d: d["report"]["backends"][DEVICE].update(name="A faster one"),
    "dropped result": lambda d: d["report"]["results"].pop(),
    "date": lambda d: d.update(issued="2001-01-01T00:00:00Z"),
    "added field": lambda d: d.update(note="approved"),
    "signature": lambda d: d.update(signature="not hex"),
    "signature's case": lambda d: d.update(signature=d["signature"].upper()),
    "no signature": lambda d: d.update(signature=None),
    "no signer": lambda d: d.update(signature=None, signer=None),
}


@pytest.mark.parametrize("key", [SIGNER, None])
@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_is_refused(document, verify, edit, key):
    EDITS[edit](document)
    found = verify(document, key)
    assert (found.verdict, found.certified, found.grades) == ("fail", False, {})


def spoiled(value):
    """Copies with one value changed, dropped or of another type. Of a list or a table of ops, the first."""
    if isinstance(value, dict):
        for name in list(value)[:20]:
            yield {other: member for other, member in value.items() if other != name}
            yield from (value | {name: member} for member in spoiled(value[name]))
    elif isinstance(value, list):
        yield [*value, *(value[:1] or ["x"])]
        yield from ([first, *value[1:]] for member in value[:1] for first in spoiled(member))
    elif isinstance(value, str):
        yield value + "0"
    else:
        yield (not value) if isinstance(value, bool) else (value or 0) + 1


@pytest.mark.parametrize("key", [KEY, None])
def test_no_value_can_be_changed_or_dropped(issued, verify, key):
    outcomes = Counter()
    for edited in spoiled(json.loads(msgspec.json.encode(sealed(issued, key)))):
        try:
            outcomes[verify(edited, None).exit_status] += 1
        except UsageError:
            outcomes[2] += 1
    assert outcomes.keys() == {1, 2}
    assert outcomes[1] > 80


def test_deep_nesting_is_refused(document, verify):
    document["report"]["measures"] = {"deep": json.loads("[" * 100 + "]" * 100)}
    with pytest.raises(UsageError, match="nested more than 64 deep"):
        verify(document)


def test_the_pictures_of_all_stages_share_one_allowance(monkeypatch):
    stage = load_document(ROOT / "tests/samples/report-1-pictures.json")
    pictures = [result.picture for result in stage.results if result.picture]
    monkeypatch.setattr(
        "conformance.report.gallery.PICTURE_BYTES", sum(picture.weight for picture in pictures)
    )
    examination = Examination(request := Request("certify"), "standard")
    examination.parts = dict.fromkeys(("alone", "shared", "unoptimised"), Part(request, stage))
    assert 0 < sum(1 for result in examination._joined([]).results if result.picture) <= len(pictures)


def test_another_key_and_a_cut_file_are_refused(issued, document, verify):
    other = Ed25519PrivateKey.generate()
    assert "another key" in verify(msgspec.json.encode(sealed(issued, other))).faults[0]
    assert verify(msgspec.json.encode(sealed(issued, None))).faults == ("it is not signed",)
    with pytest.raises(UsageError, match="is not JSON"):
        verify(json.dumps(document).encode()[:-1])


def test_an_unsigned_certificate_says_so_and_still_shows_an_edit(issued, verify):
    document = json.loads(msgspec.json.encode(sealed(issued, None)))
    assert (verify(document, None).signer, verify(document, None).verdict) == ("unsigned", "pass")
    EDITS["date"](document)
    assert "SHA-256 does not match" in verify(document, None).faults[0]


def _drop(document, check, op="not.u32"):
    document["report"]["results"].remove(result(document, check, op))


def _drop_from_the_scope_too(document):
    _drop(document, "literals")
    document["scope"]["tracks"]["integer"]["not.u32"].remove("literals")


def _relabel(document, kind):
    document["report"]["backends"][DEVICE]["kind"] = kind
    for receipt in document["report"]["receipts"]:
        receipt["asked_kind"] = receipt["ran"]["kind"] = kind


def _receipt(document):
    return document["report"]["receipts"][0]


def _raise_the_level(document):
    for part in (document, document["scope"], document["report"]["settings"]):
        part["level"] = "exhaustive"


FORGERIES = {
    "required result(s)": lambda d: _drop(d, "law"),
    "such as group-sizes": lambda d: _drop(d, "claim", "group-sizes"),
    "such as not.u32 [parity]": lambda d: result(d, "parity").update(cases=999_999),
    "such as neg.i8 [parity]": lambda d: result(d, "parity", "neg.i8").update(cases=255),
    "such as narrow [claim]": lambda d: _drop(d, "claim", "narrow"),
    "what standard has required": lambda d: d["scope"]["least_cases"].update(parity=1),
    "has required in any release": lambda d: d["scope"].update(narrow_arrays=["not.u32"]),
    "its scope is not what standard": _drop_from_the_scope_too,
    "its scope is not what exhaustive": _raise_the_level,
    "more than one level": lambda d: d.update(level="exhaustive"),
    "earns fail": lambda d: result(d, "parity").update(status="fail"),
    "earns incomplete": lambda d: result(d, "parity").update(status="unsupported"),
    "counts of a pass": lambda d: result(d, "parity").update(mismatches=3),
    "not.u32 [pinned]": lambda d: result(d, "pinned").update(digest="0" * 32),
    "such as not.u32 [literals]": lambda d: result(d, "literals").update(digest=None),
    "such as not.u32 [determinism]": lambda d: result(d, "determinism").update(diagnosis="repeat"),
    "such as not.u32 [unoptimised]": lambda d: result(d, "unoptimised").update(expected_digest="0" * 32),
    "its paths, cases": lambda d: d["report"]["settings"].update(paths=["a.vec"]),
    "cases or optimiser": lambda d: d["report"]["settings"].update(cases=999_999),
    "not those of level standard": lambda d: d["report"]["settings"].update(optimise=False),
    "its --op 'nosuch' matches no op": lambda d: d["report"]["settings"].update(ops=["*", "nosuch"]),
    "results that its --op leaves out": lambda d: d["report"]["settings"].update(ops=["not.u32"]),
    "it was to try 'cuda'": lambda d: d["report"]["settings"].update(backends=[DEVICE, "cuda"]),
    "loosened": lambda d: d["report"]["settings"].update(loosen=["fma"]),
    "--no-detours": lambda d: d["report"]["settings"].update(no_detours=True),
    "filtered": lambda d: d["report"]["settings"].update(ops=["*"]),
    "--require asks for gpu": lambda d: d["report"]["settings"].update(require="gpu"),
    "only a real device": lambda d: _relabel(d, "emulated"),
    "class gpu was asked for": lambda d: d["report"]["backends"][DEVICE].update(kind="gpu"),
    "ran in place of": EDITS["device name"],
    "built with -cl-mad-enable": lambda d: _receipt(d)["ran"]["flags"].append("-cl-mad-enable"),
    "built without -strict": lambda d: d["report"]["backends"][DEVICE]["flags"].append("-strict"),
    "optimiser off": lambda d: d["report"]["receipts"].pop(),
    "cannot have given": lambda d: d["report"]["receipts"].clear(),
    "built on its own": lambda d: [
        use.update(name="pack") for receipt in d["report"]["receipts"] for use in receipt["kernels"]
    ],
    "is not recorded": lambda d: d["controls"].pop(),
    "has no receipt": lambda d: d["controls"][0].update(receipts=[]),
    "contradicts itself": lambda d: d["controls"][0].update(changed=[]),
    "a build with the optimiser off": lambda d: d["report"]["receipts"][-1]["ran"].update(
        flags=[*_receipt(d)["ran"]["flags"], "-cl-std=CL3.0"]
    ),
    "its seed": lambda d: d.update(seed=8),
    "its grades": lambda d: d["grades"].update({"cuda:0": d["grades"][DEVICE]}),
    "no such device": lambda d: d["report"]["results"].append(result(d, "parity") | {"backend": "cuda:0"}),
}


@pytest.mark.parametrize("fault", FORGERIES)
def test_a_good_signature_does_not_make_a_false_certificate_verify(document, verify, fault):
    FORGERIES[fault](document)
    found = verify(signed_again(document))
    assert (found.verdict, found.certified) == ("fail", False)
    assert fault in "\n".join(found.faults)


def test_only_recomputing_shows_a_digest_that_was_signed_wrong(document, verify):
    for check in ("parity", "unoptimised", "literals", "determinism"):
        result(document, check)["digest"] = "0" * 32
    assert verify(signed_again(document)).verdict == "pass"
    (fault,) = verify(signed_again(document), recomputing=True).faults
    assert fault.startswith("4 of ")


def test_a_release_with_more_ops_knows_an_earlier_scope_only_by_its_list(issued, document, verify):
    larger = (*LIBRARY, "add.u32")
    assert "its scope" in verify(document, library=larger).faults[0]
    with patch("conformance.commands.certify.verifying.released_scopes", lambda: {hash_of(issued.scope): ""}):
        found = verify(document, library=larger)
    assert found.certified
    assert found.notes == ("it does not cover 1 op(s) of this release, such as add.u32",)


def test_a_verification_has_a_result_for_each_step_and_vouches_for_no_device_after_a_fault(document, verify):
    sound = verify(document)
    assert (sound.command, sound.level, list(sound.backends)) == ("verify", "standard", [DEVICE])
    document["seed"] = 8
    found = verify(document)
    assert (found.backends, found.signer) == ({}, "unchecked")
    steps = [(r.subject, r.status, r.cases, r.mismatches) for r in found.results]
    expected = [("seal", "fail", 1), ("scope", "fail", 1), ("grades", "pass", 0), ("passes", "pass", 0)]
    assert steps == [(step, status, 1, mismatches) for step, status, mismatches in expected]
    assert [r.message for r in found.results] == ["; ".join(found.faults[:2]), found.faults[2], None, None]
    assert {(r.check, r.backend, r.op, r.oracle) for r in found.results} == {
        ("verify", "host", "", "certificate")
    }


def test_a_control_that_changes_nothing_is_recorded_as_that():
    def deaf(plan):
        if not reports:
            reports.append(run_plan(plan))
        # It has no such switch at all.
        return (
            msgspec.structs.replace(reports[0], results=())
            if "ftz" in plan.request.options.loosen
            else reports[0]
        )

    reports = []
    controls = run_controls(Request("run", (DEVICE,)), deaf)
    assert [control.outcome for control in controls] == ["no-effect", "not-run", "no-effect"]


def test_exhaustive_sweeps_and_holds_the_sweep_to_its_pins(verify, no_controls, tmp_path):
    request = Request("certify", (DEVICE,), seed=7, library=library_of("not.u32"))
    with few_of_the_driver():
        certificate = sealed(Examination(request, "exhaustive").issue(), KEY)
    assert "sweep" in scope_of("exhaustive", request.library).tracks["integer"]["not.u32"]
    assert all("is not recorded" in cause for cause in certificate.report.unchecked)
    document = json.loads(msgspec.json.encode(certificate))
    assert result(document, "sweep")["cases"] == 1 << 32
    assert not verify(document, library=["not.u32"], recomputing=True).faults
    assert load_document(tmp_path / "certificate.json") == certificate
    result(document, "sweep")["digest"] = "0" * 32
    assert "not.u32 [sweep]" in verify(signed_again(document), library=["not.u32"]).faults[0]


@pytest.mark.parametrize(
    ("lie", "check", "cause"),
    [
        ("flush", "parity", "ftz"),
        ("fuse", "parity", "fma"),
        ("skip", "parity", "unwritten"),
        ("flip-sometimes", "determinism", "repeat"),
        ("crash", "parity", "crash"),
        ("hang", "parity", "hang"),
    ],
)
def test_a_lying_driver_is_failed_with_the_right_reason(verify, no_controls, lie, check, cause):
    options = Options(timeout=5 if lie == "hang" else 120)
    request = Request("certify", (DEVICE,), ("mul_add.f32",), options=options, library=library_of(*LIBRARY))
    if lie in ("crash", "hang", "skip"):  # every other check would only meet the same end again
        request = replace(request, narrowing=Narrowing(checks=(check,)))
    opener = lying_opener(lie=lie, when=("k_mul_add_f32",), every=3)
    certificate = sealed(Examination(request, "quick", opener=opener).issue(), KEY)
    found = result(document := json.loads(msgspec.json.encode(certificate)), check, "mul_add.f32")
    assert found.get("diagnosis", found.get("reason")) == cause
    checked = verify(document, recomputing=True)
    assert (checked.verdict, checked.faults, checked.grades[DEVICE]["f32"]) == ("fail", (), "failed")

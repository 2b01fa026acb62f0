"""`keygen`, `certify`, `verify` and `compare`, as a user runs them."""

import json
import stat
import subprocess
import sys

import jsonschema
import pytest
from conftest import ROOT

from conformance.commands.certify.comparing import compare_files
from conformance.commands.certify.document import load_document
from conformance.commands.certify.keys import generate_keys, load_private_key, load_public_key, spelled
from conformance.commands.certify.publish import SCHEMA, schema
from conformance.commands.certify.scope import hash_of, released_scopes, scope_of
from conformance.commands.certify.verifying import verify_file
from conformance.support.errors import UsageError

SAMPLE = ROOT / "tests/samples/certificate-1.json"
REPORT = ROOT / "tests/samples/report-1.json"
QUICK = ("certify", "--level", "quick", "--op", "mul_add.f32")


def test_the_shipped_schema_and_scopes_are_up_to_date():
    remedy = "run `python -m conformance.commands.certify.publish`"
    assert json.loads(SCHEMA.read_text()) == schema(), remedy
    for level in ("quick", "standard", "exhaustive"):
        assert hash_of(scope_of(level)) in released_scopes(), remedy


def test_a_certificate_of_format_1_still_verifies():
    certificate, found = verify_file(SAMPLE, load_public_key(SAMPLE.with_suffix(".pub")))
    assert (found.verdict, found.signer, found.faults) == ("pass", "checked", ())
    assert load_document(SAMPLE) == certificate
    assert load_document(REPORT).receipts == ()
    document = json.loads(SAMPLE.read_text())
    del document["report"]["results"][50:]  # the validator is slow
    jsonschema.validate(document, schema())


def test_keys_are_private_and_never_overwritten(tmp_path):
    key, public = tmp_path / "my.key", tmp_path / "my.key.pub"
    signer, before = generate_keys(key), key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    with pytest.raises(UsageError, match="exists already"):
        generate_keys(key)
    assert key.read_bytes() == before
    for path in (key, public):
        path.write_text(path.read_text().replace("\n", "\r\n"), "utf-16")
    assert spelled(load_private_key(key).public_key()) == load_public_key(public) == signer
    for load, path, hint in (
        (load_private_key, public, "a public one"),
        (load_public_key, key, "a private one"),
    ):
        with pytest.raises(UsageError, match=hint):
            load(path)
    key.unlink()
    with pytest.raises(UsageError, match=r"pub: exists already"):
        generate_keys(key)
    assert list(tmp_path.iterdir()) == [public]


def test_a_quick_run_verifies_and_a_loosened_one_fails_and_differs(cli, tmp_path):
    assert cli("keygen", "key").returncode == 0
    done = cli(*QUICK, "--out", "strict.json", "--key", "key")
    assert (done.returncode, "NO CERTIFICATION" in done.stdout) == (0, True), done.stdout
    checked = cli("verify", "strict.json", "--public-key", "key.pub", "--recompute")
    assert (checked.returncode, "NO CERTIFICATION" in checked.stdout) == (0, True), checked.stdout
    assert "only the ops that match mul_add.f32 ran" in checked.stdout
    low = cli("verify", "strict.json", "--level", "standard")
    assert (low.returncode, "the signer is unchecked" in low.stdout) == (3, True)
    other = cli("verify", "strict.json", "--public-key", SAMPLE.with_suffix(".pub"), "--json")
    assert (other.returncode, other.json["certified"]) == (1, False)
    assert [step["subject"] for step in other.json["results"] if step["status"] == "fail"] == ["seal"]

    loose = cli(*QUICK, "--out", "loose.json", "--backend", "opencl:0", "--loosen", "fma", "--json")
    assert (loose.returncode, loose.json["verdict"]) == (1, "fail")
    assert "UNSIGNED" in loose.stderr
    assert "loose.json.reproducers/quick" in loose.stderr
    assert list(tmp_path.glob("loose.json.reproducers/quick/*parity-mul_add.f32/reproduce.py"))
    certificate, found = verify_file(tmp_path / "loose.json", recomputing=True)
    assert (found.verdict, found.faults, found.certified) == ("fail", (), False)
    assert any(result.picture for result in certificate.report.results)
    compared = cli("compare", "strict.json", "loose.json")
    assert compared.returncode == 1
    assert "1 of 1 op(s) differ" in compared.stdout
    assert "mul_add.f32" in compared.stdout


def test_a_cpu_earns_nothing_where_a_gpu_is_required(cli, tmp_path):
    (tmp_path / "c.json").write_text("an earlier certificate")
    done = cli("certify", "--out", "c.json", "--backend", "opencl:0", "--require", "gpu")
    assert (done.returncode, "NOT CERTIFIED" in done.stdout) == (3, True)
    assert (tmp_path / "c.json").read_text() == "an earlier certificate"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("certify", "--out", "key.pub", "--key", "key"), "a key is never overwritten"),
        (("run", "--report", "key"), "a key is never overwritten"),
        (("certify", "--out", "a.icd", "--icd", "a.icd"), "would overwrite"),
        (("certify", "--out", "c.json", "--level", "Standard"), "did you mean 'standard'"),
        (("certify", "--out", "nowhere/c.json"), "there is no folder"),
        (("verify", REPORT), '"kind": "conformance-certificate"'),
    ],
)
def test_bad_usage_is_refused_before_any_work(cli, tmp_path, arguments, cause):
    generate_keys(tmp_path / "key")
    done = cli(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def _parity(document):
    return [r for r in document["results"] if r["check"] == "parity" and r["backend"] == "opencl:0"]


@pytest.fixture
def against(tmp_path):
    """Compares a report of two ops with an edited copy."""
    document = json.loads(REPORT.read_text())
    first = _parity(document)[0] | {"status": "pass", "mismatches": 0}
    first.pop("expected_digest", None)
    document["unchecked"], document["unavailable"] = [], []
    document["results"] = [first | {"op": op} for op in ("add.f32", "mul.f32")]

    def compare(edit):
        (tmp_path / "a.json").write_text(json.dumps(document))
        edit(document)
        (tmp_path / "b.json").write_text(json.dumps(document))
        return compare_files(tmp_path / "a.json", tmp_path / "b.json").as_report()

    return compare


def _on_another_backend(document):
    document["backends"] = {"cuda:0": document["backends"]["opencl:0"]}
    document["results"] = [result | {"backend": "cuda:0"} for result in document["results"]]


@pytest.mark.parametrize(
    ("edit", "verdict", "differing"),
    [
        (lambda d: None, "pass", []),
        (_on_another_backend, "pass", []),
        (lambda d: _parity(d)[1].update(digest="0" * 32), "fail", ["mul.f32"]),
        (lambda d: d["results"].pop(), "incomplete", []),
        (lambda d: _parity(d)[1].update(status="error", digest=None), "incomplete", []),
    ],
)
def test_compare_lists_what_differs_and_counts_nothing_unseen_as_the_same(against, edit, verdict, differing):
    report = against(edit)
    assert (report.verdict, [r.op for r in report.results if r.status == "fail"]) == (verdict, differing)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: d["settings"].update(seed=99), "seed is"),
        (lambda d: d["settings"].update(cases=99), "cases is"),
        (lambda d: d.update(command="fuzz"), "the other of `fuzz`"),
        (lambda d: d["results"].clear(), "no digest of the same check"),
        (lambda d: (d.update(version="9"), _parity(d)[0].update(digest="0" * 32)), "expect other bytes"),
    ],
)
def test_runs_on_other_inputs_are_not_compared(against, edit, cause):
    with pytest.raises(UsageError, match=cause):
        against(edit)


def test_an_altered_certificate_never_compares_as_the_same(tmp_path):
    (tmp_path / "b.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | {"issued": "tomorrow"}))
    assert compare_files(SAMPLE, SAMPLE).as_report().verdict == "pass"
    assert compare_files(SAMPLE, tmp_path / "b.json").as_report().verdict == "incomplete"


@pytest.mark.drivers
def test_rusticl_fails_fma_with_a_reproducer_that_reproduces_it(cli, icd, tmp_path):
    done = cli("certify", "--out", "c.json", "--level", "quick", "--op", "fma.f32", "--icd", icd("rusticl"))
    certificate = load_document(tmp_path / "c.json")
    parity = next(result for result in certificate.report.results if result.check == "parity")
    assert (done.returncode, parity.status, certificate.grades["opencl:0"]["f32"]) == (1, "fail", "failed")
    assert parity.diagnosis not in (None, "unknown")
    (program,) = tmp_path.glob("c.json.reproducers/quick/*parity-fma.f32/reproduce.py")
    alone = subprocess.run([sys.executable, "-I", program], capture_output=True, text=True)
    assert (alone.returncode, "FAIL" in alone.stdout) == (1, True)

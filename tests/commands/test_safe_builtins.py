"""Which built-ins are safe: `compare`, the page, the notes of `builtins`, and the warnings of `check`."""

import io
import json
from functools import cache

import msgspec
import pytest
from browser import chromium
from conftest import ROOT
from lying_driver import lying_opener
from msgspec.structs import replace
from rich.console import Console

from conformance.backends.source import Source
from conformance.cli.report import report as write_page
from conformance.commands.builtins.cases import UNIT
from conformance.commands.builtins.plan import BuiltinsPlan
from conformance.commands.builtins.request import BuiltinsRequest
from conformance.commands.builtins.table import builtins_of
from conformance.commands.certify.comparing import compare_files
from conformance.commands.certify.comparing_drivers import compare_builtins
from conformance.commands.certify.document import DriverRecord, load_document
from conformance.commands.certify.seal import sealed
from conformance.commands.certify.sides import load_side
from conformance.commands.check.evidence import read_evidence
from conformance.commands.check.lint import pointers_into
from conformance.commands.check.replacements import replacement
from conformance.commands.lower import lowered
from conformance.engine.runner import run_plan
from conformance.report.results import Result
from conformance.report.views.terminal import print_report
from conformance.support.errors import UsageError

SAMPLE = ROOT / "tests/samples/compare-builtins-1.json"
HEAD = "kernel void calls"
# Each bends one function. Only `hadd` breaks its specification.
BENDS = {
    "hadd": "#define hadd(x, y) (sizeof(x) == 16 ? (x + y) >> 1 : hadd(x, y))",
    "native_sqrt": "#define native_sqrt(x) (native_sqrt(x) * 1.001f)",
    "native_exp": "#define native_exp(x) (x * (float)sizeof(x))",
    "ceil": "#define ceil(x) select(ceil(x), -ceil(x), isnan(x))",
}


@cache
def ran(is_bent=False):
    functions = ("hadd.u32", "native_sqrt", "native_exp", "ceil.f32", "popcount.u32")
    request = BuiltinsRequest("builtins", backends=("opencl:0",), functions=functions, cases=UNIT, jobs=1)
    edit = {"edit": (HEAD, "\n".join([*BENDS.values(), HEAD]))} if is_bent else {}
    report = run_plan(BuiltinsPlan(request), opener=lying_opener(**edit))
    return on_driver(report, "Bent" if is_bent else "Straight")


def on_driver(report, driver):
    return replace(report, backends={n: replace(d, driver=driver) for n, d in report.backends.items()})


def made_up(*ids, driver="Straight", language="opencl", backend="opencl:0", edit=lambda result: result):
    """A run in which these built-ins passed at every width with one digest, but for an edit."""
    results = [
        Result(
            check="builtin",
            backend=backend,
            op=name,
            subject=row.overload or None,
            status="pass",
            oracle="specification",
            cases=800,
            mismatches=0,
            digest="0",
            vector_width=width,
        )
        for name in ids
        for row in builtins_of(language)[name]
        for width in row.widths
    ]
    devices = {backend: replace(ran().backends["opencl:0"], driver=driver)}
    return replace(ran(), backends=devices, results=tuple(filter(None, map(edit, results))))


def at_width(width, **fields):
    return lambda result: replace(result, **fields) if result.vector_width == width else result


@pytest.fixture
def saved(tmp_path):
    def save(*documents):
        paths = [tmp_path / f"{letter}.json" for letter in "abc"[: len(documents)]]
        for path, document in zip(paths, documents, strict=True):
            path.write_text(json.dumps(msgspec.to_builtins(document)))
        return paths

    return save


@pytest.fixture
def compared(saved):
    def compare(*documents):
        report, drivers = compare_builtins(list(map(load_side, saved(*documents))))
        return report.verdict, {row.op: row.standing for row in drivers.matrix.rows}

    return compare


def test_a_bent_driver_shows_each_standing(cli, saved):
    done = cli("compare", *saved(ran(), ran(is_bent=True)), "--report", "out.json", "--html", "out.html")
    assert done.returncode == 1
    for lines in (
        "safe (1)\n  u32: popcount",
        "the same but for NaNs (1)\n  f32: ceil",
        "differs between drivers (1)\n  f32: native_sqrt",
        "differs between widths (1)\n  f32: native_exp",
        "wrong (1)\n  u32: hadd",
    ):
        assert lines in done.stdout
    folder = saved(ran())[0].parent
    rows = {
        row["op"]: row
        for row in json.loads((folder / "out.json").read_text())["measures"]["builtins"]["rows"]
    }
    assert rows["hadd.u32"]["marks"] == ["a a a a a a", "a a b! b! a a"]
    assert {"kind": "wrong", "backends": ["B opencl:0"], "widths": [3, 4]} in rows["hadd.u32"]["causes"]
    assert 'id="safety"' in (page := (folder / "out.html").read_text()) and 'id="matrix"' not in page


@pytest.mark.parametrize(
    ("edit", "verdict", "standing"),
    [
        (lambda result: result, "pass", "safe"),
        (lambda result: replace(result, digest="1"), "fail", "drivers"),
        (at_width(3, digest="1"), "fail", "widths"),
        (at_width(3, digest="1", canonical_digest="0"), "fail", "nan-bits"),
        (at_width(3, status="fail", digest="1"), "fail", "wrong"),
        (at_width(3, status="fail", diagnosis="repeat"), "fail", "wrong"),
        (at_width(3, status="fail", digest=None), "incomplete", "wrong"),
        (at_width(3, status="error", digest=None), "incomplete", "uncompared"),
        (at_width(3, status="unsupported", digest=None), "incomplete", "uncompared"),
        (at_width(3, digest=None), "incomplete", "uncompared"),
        (lambda result: result if result.vector_width != 3 else None, "incomplete", "uncompared"),
        (lambda result: replace(result, cases=900), "incomplete", "uncompared"),
        (lambda result: replace(result, cases=900, digest="1"), "incomplete", "uncompared"),
    ],
)
def test_only_the_same_bytes_everywhere_are_safe(compared, edit, verdict, standing):
    plain, edited = made_up("clz.u32"), made_up("clz.u32", edit=edit)
    for reports in ((plain, edited), (edited, plain), (plain, plain, edited)):
        assert compared(*reports) == (verdict, {"clz.u32": standing})


def test_what_no_run_tried_is_not_safe_and_what_all_get_wrong_alike_is_no_difference(compared):
    scalars = made_up("clz.u32", edit=lambda result: result if result.vector_width == 1 else None)
    assert compared(scalars, scalars) == ("incomplete", {"clz.u32": "uncompared"})
    both = {"clz.u32": "safe", "clz.u8": "uncompared"}
    assert compared(made_up("clz.u32", "clz.u8"), made_up("clz.u32")) == ("incomplete", both)
    wrong = made_up("clz.u32", edit=lambda result: replace(result, status="fail"))
    assert compared(wrong, wrong) == ("pass", {"clz.u32": "wrong"})
    assert compared(*[made_up("vloada_half.f16")] * 2) == ("pass", {"vloada_half.f16": "safe"})


def test_runs_on_other_inputs_are_never_safe(compared):
    plain = made_up("clz.u32")
    reseeded = replace(plain, settings=plain.settings | {"seed": 1})
    with pytest.raises(UsageError, match="other inputs: seed is 0 and 1"):
        compared(plain, reseeded)
    for stray in (reseeded, replace(plain, version="0.0")):
        assert compared(plain, plain, stray) == ("incomplete", {"clz.u32": "uncompared"})
    assert compared(plain, replace(plain, unchecked=("interrupted",)))[0] == "incomplete"


def test_one_report_needs_two_backends_of_one_language(compared):
    first = made_up("sin.f64")

    def beside(other):
        return replace(first, backends=first.backends | other.backends, results=first.results + other.results)

    assert compared(beside(made_up("sin.f64", backend="opencl:1"))) == ("pass", {"sin.f64": "safe"})
    cuda = made_up("sin.f64", backend="cuda:0", language="cuda")
    assert compared(beside(cuda)) == ("incomplete", {"sin.f64": "one-driver"})
    with pytest.raises(UsageError, match="one backend"):
        compared(first)
    with pytest.raises(UsageError, match="holds no built-in"):
        compared(first, load_document(ROOT / "tests/samples/report-1.json"))


def certificate_with(builtins, digest="0", status="pass"):
    kernel = Result(
        check="compiler", backend="opencl:0", op="k", status=status, oracle="file", cases=1, mismatches=0
    )
    reports = {"builtins": builtins, "compiler": replace(builtins, results=(replace(kernel, digest=digest),))}
    driver = {track: DriverRecord(left_out={}, report=report) for track, report in reports.items()}
    return sealed(replace(load_document(ROOT / "tests/samples/certificate-1.json"), driver=driver), None)


def test_the_drivers_own_faults_stand_beside_the_verdict_of_two_certificates(cli, saved, compared):
    straight, bent = certificate_with(ran()), certificate_with(ran(is_bent=True), "1", "fail")
    done = cli("compare", *saved(straight, bent))
    assert done.returncode == 0 and "wrong (1)\n  u32: hadd" in done.stdout
    assert "k: other bytes; wrong on B opencl:0" in done.stdout
    # The report of `certify --track all` holds the same results in one list.
    joined = [
        replace(
            c.report, results=(*c.report.results, *(r for x in c.driver.values() for r in x.report.results))
        )
        for c in (straight, bent)
    ]
    report = compare_files(*saved(*joined)).as_report()
    assert report.verdict == "pass" and set(report.measures) == {"builtins", "compiler"}
    assert compared(straight, ran())[1]["popcount.u32"] == "safe"
    assert compared(replace(straight, seed=99), ran())[1]["popcount.u32"] == "uncompared"


def test_a_run_says_what_it_covered_and_what_differs_between_widths():
    print_report(Console(file=(screen := io.StringIO())), ran(is_bent=True))
    for words in (
        "ran 5 built-in function(s) on 2 type(s), which make 5 id(s), at widths 1, 2, 3, 4, 8 and 16",
        "3 are held to fixed bytes, 0 to a bound (the vendor's promise, not ours), and 2 only to repeat",
        "2 differ between widths\n  u32: hadd\n  f32: native_exp",
        "FAIL builtin hadd.u32 at width 3",
    ):
        assert words in screen.getvalue()


def test_the_page_of_every_built_in_is_small_and_can_be_filtered(saved, tmp_path):
    def one_wrong(result):
        is_it = (result.op, result.vector_width) == ("convert_int_rtp.f32", 3)
        return replace(result, status="fail", digest="1") if is_it else result

    every = made_up(*builtins_of("opencl"), driver="<img src=x>", edit=one_wrong)
    write_page(*saved(every), page := tmp_path / "page.html")
    assert page.stat().st_size < 300_000
    with chromium() as tab:
        tab.open(page)

        def shown(words="", hides_passes=False):
            tab.value(f"filter.value = {words!r}; onlyTrouble.checked = {int(hides_passes)}; applyFilter()")
            lines = "[...document.querySelectorAll('#safety tbody tr:not([hidden])')].map(x => x.innerText)"
            return [" ".join(line.split()) for line in tab.value(lines)]

        assert 150 < len(shown()) < 250 and not any("safe" in line for line in shown())
        assert shown(hides_passes=True) == ["convert_int_rtp f32 fixed bytes wrong a a b! a a a"]
        (folded,) = shown("convert_uchar_sat_rtn.i64")
        assert folded.startswith("convert_uchar_sat plain _rte _rtz _rtp _rtn i8 u8")
        assert tab.value("document.images.length + document.querySelectorAll('#matrix').length") == 0


def warnings(body, *paths, language="opencl"):
    source = Source(language, "k", f"kernel void k(global float *x, global int *n) {{ {body} }}", "k")
    return {
        c.message.split()[0]: f"{c.message} [{c.kind}]" for c in pointers_into(source, read_evidence(paths))
    }


def test_without_evidence_what_the_specification_leaves_open_is_not_safe():
    found = warnings("*x = fmax(sin(*x), tan(*x)) + floor(sqrt(*x)) + min(x[0], 1); *n = max(n[0], clz(*n));")
    assert set(found) == {"fmax", "sin", "tan", "min"}
    assert "the sign of a zero" in found["fmax"] and "our op max_num.f32 replaces it" in found["fmax"]
    assert all(words in found["sin"] for words in ("our op sin.f32", "cr_sin", "[vendor-math]"))
    assert "no op of ours replaces it" in found["tan"]
    assert "sin.f32 replaces it, but none does for f64" in warnings("*x = sin(*x * 2.0);")["sin"]
    assert "cr_exp" in warnings("*x = __expf(*x);", language="cuda")["__expf"]


def test_evidence_names_the_driver_and_the_width(saved):
    body = "*n = hadd(*n, popcount(*n)); *x = native_sqrt(*x) + ceil(*x) + native_exp(*x) + sin(*x);"
    found = warnings(body, *saved(ran(), ran(is_bent=True)))
    assert set(found) == {"hadd", "native_sqrt", "ceil", "native_exp", "sin"}
    assert found["hadd"].startswith("hadd is wrong on Bent on") and "u32 at widths 3 and 4" in found["hadd"]
    assert "differs between Straight on" in found["native_sqrt"] and "[fast-math]" in found["native_sqrt"]
    assert "bits of its NaNs" in found["ceil"] and "which calls ceil too" in found["ceil"]
    assert "from width 1" in found["native_exp"] and "not correctly rounded" in found["sin"]
    assert warnings(body, *saved(certificate_with(ran(is_bent=True))))["hadd"] == found["hadd"]
    assert "is wrong on Intel" in warnings("*n = mad_sat(*n, *n, *n);", SAMPLE)["mad_sat"]
    assert "to_u32.f32" in warnings("*n = convert_uint4_sat((float4)*x).x;", SAMPLE)["convert_uint4_sat"]
    assert not warnings("*n = hadd(*n, *n);", *saved(ran(is_bent=True)), language="cuda")


def test_only_two_drivers_that_agree_on_every_type_in_the_source_lift_a_warning(saved):
    one, other = made_up("tan.f32"), made_up("tan.f32", driver="Other")
    assert not warnings("*x = tan(*x * 2.0f);", *saved(one, other))
    assert warnings("*x = tan(*x * 2.0);", *saved(one, other))
    assert warnings("*x = tan(*x);", *saved(one)) and warnings("*x = tan(*x);", *saved(one, one))
    assert warnings("*x = tan(*x);", *saved(one, other), SAMPLE)


def test_the_header_is_not_blamed_for_its_own_built_ins(saved):
    ids = [name for name in builtins_of("opencl") if not name.startswith("convert_")]
    evidence = read_evidence(saved(made_up(*ids, edit=at_width(1, digest="1", canonical_digest="0"))))
    text = lowered("header", "opencl") + "kernel void k(global float *x) { *x = cr_sin(cr_exp(*x)); }"
    assert not list(pointers_into(Source("opencl", "k", text, "k"), evidence))


@pytest.mark.parametrize(
    ("name", "t", "op"),
    [
        ("convert_int_sat", "f32", "to_i32.f32"),
        ("convert_int_sat", "i64", None),
        ("convert_int_rte", "f32", None),
        ("convert_float_rtz", "i32", None),
        ("vstore_half", "f64", "to_f16.f64"),
        ("rotate", "u8", "rotl.u8"),
        ("half_divide", "f32", "div.f32"),
        ("dot", "f32", None),
    ],
)
def test_an_op_replaces_only_the_same_function(name, t, op):
    assert replacement(name, "opencl", [t]).startswith(f"our op {op} replaces" if op else "no op")


def test_evidence_warns_and_leaves_the_verdict_alone(cli, tmp_path):
    (tmp_path / "k.cl").write_text("kernel void k(global int *n) {\n *n = mad_sat(*n, 2, 3); }")
    (tmp_path / "seen.json").write_text(SAMPLE.read_text(), "utf-16")
    settings = 'source = "k.cl"\nkernel = "k"\nargs = ["inout:i32[1]"]\nglobal = 1\nraces = false\n'
    (tmp_path / "k.toml").write_text(settings + 'builtins = ["seen.json"]')
    done = cli("check", "k.toml")
    assert done.returncode == 0 and "k.cl:2: mad_sat is wrong on Intel" in done.stdout
    assert "named twice" in cli("check", "k.toml", "--report", "seen.json").stderr
    refused = cli("check", "k.toml", "--builtins", ROOT / "tests/samples/report-1.json")
    assert refused.returncode == 2 and "holds no built-ins" in refused.stderr


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda matrix: matrix.update(format=2), "upgrade"),
        (lambda matrix: matrix.update(rows=3), "no matrix"),
        (lambda matrix: [row.update(standing="safe") for row in matrix["rows"]], "contradicts itself"),
        (lambda matrix: matrix["drivers"].pop(), "contradicts itself"),
    ],
)
def test_a_damaged_matrix_is_refused(saved, edit, words):
    edit((document := json.loads(SAMPLE.read_text()))["measures"]["builtins"])
    with pytest.raises(UsageError, match=words):
        read_evidence(saved(document))


def test_an_altered_certificate_is_no_evidence(saved):
    with pytest.raises(UsageError, match="changed since it was sealed"):
        read_evidence(saved(replace(certificate_with(ran()), seed=99)))
